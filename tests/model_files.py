"""Helpers for the tests of saving and export."""

import json
import sys
from hashlib import sha256

import numpy as np
import onnx
import pytest
import safetensors.numpy

import glassnet

# Two sorted classes, in each dtype that scikit-learn accepts.
LABELS = [
    np.array([False, True]),
    np.array([-3, 7], np.int8),
    np.array([1, 2**63], np.uint64),
    np.array([1, 2], np.float32),
    np.array(["01", "tensor"]),
    np.array(["no", "sí"], object),
    np.array(["2020-01-01", "2021-06-30"], "datetime64[D]"),
]


def reload_model(model, directory):
    """Save `model` in `directory`, and return the loaded copy."""
    model.save(directory / "model.glassnet")
    return glassnet.load(directory / "model.glassnet")


def edit_model_file(path, edit_fields):
    """Call `edit_fields` on the JSON of a model file, and write it back with a correct digest."""
    with safetensors.safe_open(path, "numpy") as file:
        version, _, description = file.metadata()["glassnet"].split(" ", 2)
        tensors = {name: file.get_tensor(name) for name in sorted(file.keys())}
    fields = json.loads(description)
    edit_fields(fields)
    description = json.dumps(fields)
    content = b"".join([description.encode(), *(tensor.tobytes() for tensor in tensors.values())])
    metadata = {"glassnet": f"{version} {sha256(content).hexdigest()} {description}"}
    path.write_bytes(safetensors.numpy.save(tensors, metadata))


def create_onnx_session(model, directory):
    """Export `model` to `directory`, check the graph, and open it in ONNX Runtime."""
    if sys.version_info >= (3, 15):
        pytest.importorskip("onnxruntime", reason="ONNX Runtime has no build for Python 3.15")
    import onnxruntime

    path = directory / "model.onnx"
    model.to_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path)


def predict_table_with_onnx(model, directory, frame):
    """Return the output `prediction` of a table model's graph for the pandas `frame`."""
    session = create_onnx_session(model, directory)
    inputs = {item.name: frame[item.name].to_numpy() for item in session.get_inputs()}
    return session.run(["prediction"], inputs)[0]


def assert_onnx_matches(model, directory, x, *expected_outputs, precision=None):
    """Assert that the graph of `model` maps `x` to `expected_outputs`, in shape and type too.

    precision: the dtype whose rounding errors are tolerated; by default that of `x`.
    """
    outputs = create_onnx_session(model, directory).run(None, {"X": x})
    for actual, expected in zip(outputs, expected_outputs, strict=True):
        if expected.dtype.kind == "f":
            tolerance = 100 * np.finfo(precision or x.dtype).eps
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
        elif expected.dtype.kind in "OU":
            assert actual.tolist() == expected.tolist()
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)
