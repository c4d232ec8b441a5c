"""The `precision` argument, and the reports of the precision that training really used."""

import numpy as np
import pytest
from cases import make_problem

import glassnet
from glassnet import InputError, MLPRegressor, Network, Population, TableRegressor
from glassnet.engine.cpu import host

# What the CPU engine makes of "bfloat16", for products that are large enough.
CPU_PRECISION = "bfloat16" if host.HAS_BFLOAT16 else "float32"


@pytest.mark.parametrize(
    ("sizes", "batch_size", "dtype", "precision", "expected"),
    [
        ([40, 40], 64, "float32", "bfloat16", CPU_PRECISION),
        ([40, 40], 8, "float32", "bfloat16", "float32"),
        ([40, 8, 40], 64, "float32", "bfloat16", "float32"),
        ([40, 40], 64, "float64", "bfloat16", "float64"),
        ([40, 40], 64, "float32", "tf32", "float32"),
    ],
)
def test_cpu_reports_the_precision_that_it_used(sizes, batch_size, dtype, precision, expected):
    weights = []
    for requested in ("float32", precision):
        network, x, y = make_problem(sizes, 64, dtype=dtype, precision=requested, threads=1)
        assert network.training_precision is None
        network.train(x, y, epochs=1, batch_size=batch_size)
        weights.append(network.weights)
    assert network.training_precision == expected
    assert np.array_equal(*weights) == (expected == dtype)


def test_network_keeps_its_precision_in_a_population_and_a_file(tmp_path):
    network, x, y = make_problem([40, 40], 64, dtype="float32", precision="bfloat16")
    network.train(x, y, epochs=1)
    network.save(tmp_path / "network.glassnet")
    loaded = glassnet.load(tmp_path / "network.glassnet")
    assert (loaded.precision, loaded.training_precision) == ("bfloat16", CPU_PRECISION)
    assert Population(network, [0, 1])[1].precision == "bfloat16"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("solver", "expected"), [("adam", CPU_PRECISION), ("lbfgs", "float64")])
@pytest.mark.filterwarnings("ignore:precision='bfloat16' has no effect without solver")
def test_mlp_estimator_keeps_its_precision_in_a_file(tmp_path, solver, expected):
    _, x, y = make_problem([40, 1], 64, output="identity", dtype="float32")
    model = MLPRegressor(hidden_layer_sizes=40, solver=solver, max_iter=1, precision="bfloat16")
    model.set_params(n_jobs=1).fit(x, y.ravel()).save(tmp_path / "model.glassnet")
    loaded = glassnet.load(tmp_path / "model.glassnet")
    assert (loaded.precision, loaded.training_precision_) == ("bfloat16", expected)


@pytest.mark.parametrize("options", ["", "--stream"])
def test_train_command_reports_and_stores_the_precision(run_cli, options):
    command = "train penguins.csv --target species --epochs 1 --no-report --precision bfloat16"
    result = run_cli(f"{command} --batch-size 32 {options}")
    assert ("with bfloat16 products" in result.stderr) == host.HAS_BFLOAT16
    assert glassnet.load("penguins.glassnet").training_precision == CPU_PRECISION


def test_table_estimator_uses_float32_on_the_cpu_unless_asked():
    _, x, y = make_problem([3, 1], 100, output="identity")
    model = TableRegressor(epochs=1, batch_size=32)
    assert model.fit(x, y.ravel()).training_precision_ == "float32"
    model.set_params(precision="bfloat16")
    assert model.fit(x, y.ravel()).training_precision_ == CPU_PRECISION


def test_unknown_precision_raises_an_error():
    with pytest.raises(InputError, match="float32, tf32, bfloat16; got 'float16'"):
        Network.of_sizes([1, 1], precision="float16")
    for estimator_class in (MLPRegressor, TableRegressor):
        with pytest.raises(ValueError, match="precision"):
            estimator_class(precision="float16").fit(np.eye(20), np.arange(20.0))
