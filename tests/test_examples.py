"""The scripts and the notebooks under `examples/`."""

import json
import re
import shutil

import numpy as np
import pytest
from cases import ROOT, run_python

from glassnet import SGD, Layer, Network

NOTEBOOK_PATHS = sorted(ROOT.glob("examples/*.ipynb"))
parametrize_notebooks = pytest.mark.parametrize("path", NOTEBOOK_PATHS, ids=lambda path: path.name)

# By line prefix: the cost followed by the 7 weights, or the 7 components of the gradient.
EXPECTED_LECTURE_OUTPUT = {
    "start": [12.678077, 0.1, 2, 0.1, -2, 3, 0.1, 0.1],
    "gradient": [0.066162, 0.025303, 0.070682, 0.028392, 3.742268, 2.741326, 1.137889],
    "after 1 ": [4.261671, 0.066919, 1.987349, 0.064659, -2.014196, 1.128866, -1.270663, -0.468945],
    "after 300": [
        0.418921,
        -6.618653,
        9.041238,
        3.436564,
        -11.766914,
        4.38049,
        -9.78924,
        -9.784952,
    ],
    "best": [0.501329, -70 / 9, 10, -30 / 9, 10, -50 / 9, -10, 10],
}


def parse_floats(text):
    return [float(match) for match in re.findall(r"-?\d+\.\d+", text)]


def test_lecture_script_prints_reference_values():
    lines = run_python(ROOT / "examples/lecture.py").stdout.splitlines()
    for prefix, expected in EXPECTED_LECTURE_OUTPUT.items():
        (line,) = (line for line in lines if line.startswith(prefix))
        np.testing.assert_allclose(parse_floats(line), expected, rtol=0, atol=1e-6)
    assert "classes 0 0 1 1 0 0" in lines
    assert lines[-1].startswith("4 of")


def test_trace_matches_lecture_forward_pass():
    rounded_weights = np.round(EXPECTED_LECTURE_OUTPUT["after 300"][1:], 2)
    network = Network.of_sizes([1, 2, 1], "sigmoid", "sigmoid", weights=rounded_weights)
    hidden, output = network.trace([0.55])
    actual = [*hidden.activations[0], *output.sums[0], *output.activations[0]]
    np.testing.assert_allclose(actual, [0.1614, 0.0459, 2.3508, 0.9130], atol=5e-5)


def test_single_neuron_cannot_separate_lecture_data():
    x = [0.1, 0.2, 0.5, 0.6, 0.8, 1.0]
    y = [0, 0, 1, 1, 0, 0]
    neuron = Network([Layer(1, 1, "sigmoid")], reduction="sum", dtype="float64", seed=0)
    neuron.train(x, y, epochs=10_000, optimizer=SGD(0.5))
    assert neuron.loss(x, y) == pytest.approx(3.814870, abs=1e-6)
    assert not neuron.predict(x).any()


def test_article_script_outperforms_linear_regression_and_saves_plot(tmp_path):
    plot_path = tmp_path / "plot.png"
    result = run_python(ROOT / "examples/article.py", plot_path)
    linear_rmse, network_rmse, noise_std = parse_floats(result.stdout)
    assert network_rmse < linear_rmse / 3
    assert network_rmse < 1.2 * noise_std
    assert plot_path.read_bytes().startswith(b"\x89PNG")


def read_code_cells(path):
    cells = json.loads(path.read_text("utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


@parametrize_notebooks
def test_notebook_runs_and_prints_its_stored_text(path, tmp_path, monkeypatch, capsys):
    """The cells run in this process, which is faster than a kernel. They contain assertions."""
    shutil.copytree(ROOT / "examples/data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    number_pattern = re.compile(r"[ +-]*[\d.]+")  # numbers depend on the processor
    for cell in read_code_cells(path):
        with np.printoptions():
            exec(compile("".join(cell["source"]), f"{path.name}:{cell['id']}", "exec"), namespace)
        expected = "".join("".join(output.get("text", "")) for output in cell["outputs"])
        assert number_pattern.split(capsys.readouterr().out) == number_pattern.split(expected)


@parametrize_notebooks
def test_notebook_is_stored_executed_with_images_and_without_warnings(path):
    cells = read_code_cells(path)
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert not [item for item in outputs if "traceback" in item or item.get("name") == "stderr"]
    mime_types = {mime_type for output in outputs for mime_type in output.get("data", ())}
    assert mime_types - {"text/html", "text/plain"} == {"image/png"}
    assert path.stat().st_size < 500_000
