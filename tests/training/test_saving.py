"""`Network.save`, `glassnet.load` and `Network.to_onnx`."""

import joblib
import numpy as np
import pytest
from cases import ROOT, run_python
from model_files import assert_onnx_matches, edit_model_file, reload_model
from tasks import CLASSES, SIGNAL, VALUES, X

from glassnet import SGD, Adam, InputError, Layer, Network, inspect, load, schedules
from glassnet.lab.uploads import SavedModel, UploadedFile
from glassnet.nn.activations import ACTIVATIONS


def assert_same_training(actual, expected):
    np.testing.assert_array_equal(actual.weights, expected.weights, strict=True)
    np.testing.assert_equal(actual.history.get_curves(), expected.history.get_curves())


@pytest.fixture
def network_path(tmp_path):
    network = Network.of_sizes([6, 4, 1], seed=0)
    network.train(X, VALUES, epochs=2)
    network.save(tmp_path / "network.glassnet")
    return tmp_path / "network.glassnet"


@pytest.mark.parametrize("optimizer", [Adam(0.01), SGD(0.001, 0.9, nesterov=True)], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("first_epoch_count", [0, 7])
def test_loaded_network_trains_on_bit_identically(optimizer, dtype, first_epoch_count, tmp_path):
    layers = [Layer(6, 5, "tanh", init="he"), Layer(5, 3)]
    settings = {"loss": "huber", "loss_parameter": 0.3, "reduction": "sum", "l1": 0.01, "l2": 0.1}
    network = Network(layers, **settings, dtype=dtype, threads=1, snapshot_bytes=2000)
    options = {"optimizer": optimizer, "schedule": schedules.Cosine(30), "dropout": 0.2}
    if first_epoch_count:
        network.train(X, SIGNAL, epochs=first_epoch_count, **options)
    loaded = reload_model(network, tmp_path)
    assert loaded.objective == network.objective
    assert loaded.layers[0].init == "he"
    for model in (network, loaded):
        model.train(X, SIGNAL, epochs=15, **options)
    assert_same_training(loaded, network)
    np.testing.assert_array_equal(loaded.layers[1].matrix, network.layers[1].matrix)


@pytest.mark.parametrize("saves_in_callback", [False, True])
def test_interrupted_early_stopping_resumes_bit_identically(saves_in_callback, tmp_path):
    def train_network(network, **options):
        validation = (X[40:], CLASSES[40:])
        options |= {"epochs": 500, "optimizer": Adam(0.05), "patience": 8}
        network.train(X[:40], CLASSES[:40], validation=validation, **options)
        return network

    def stop_training(network):
        if saves_in_callback:
            network.save(path)
        return network.history.epochs == expected.history.best_epoch + 3

    path = tmp_path / "model"
    expected, network = (Network.of_sizes([6, 16, 3], "relu", "softmax", seed=0) for _ in range(2))
    train_network(expected)
    train_network(network, callback=stop_training)
    if not saves_in_callback:
        network.save(path)
    assert network.history.epochs < expected.history.epochs < 500
    assert_same_training(train_network(load(path), resume=True), expected)


def test_saving_again_gives_the_same_bytes(network_path, tmp_path):
    load(network_path).save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == network_path.read_bytes()


def test_loaded_network_has_the_same_views(tmp_path):
    network = Network.of_sizes([6, 4, 1], seed=0)
    network.train(X, VALUES, epochs=5)
    loaded = reload_model(network, tmp_path)
    actual, expected = (inspect(model, X, VALUES).health() for model in (loaded, network))
    assert actual.to_json() == expected.to_json()


def test_loading_imports_scikit_learn_only_for_its_estimators(network_path):
    program = f"""
import sys, glassnet
glassnet.load({str(network_path)!r})
assert "polars" not in sys.modules
glassnet.load({str(ROOT / "tests/tabular/format1/values.glassnet")!r})
assert "sklearn" not in sys.modules
"""
    run_python("-c", program)


@pytest.mark.parametrize(
    "command",
    [
        "predict {} penguins.csv",
        "evaluate {} penguins.csv",
        "report {} penguins.csv",
        "export {} --onnx a",
    ],
)
def test_command_says_that_a_network_is_not_a_table_model(command, network_path, run_cli):
    assert "holds a saved Network, not a table model" in run_cli(command.format(network_path)).error


def test_lab_says_that_a_network_is_not_a_table_model(network_path):
    with pytest.raises(InputError, match=r"^network\.glassnet holds a saved Network, not a table"):
        SavedModel.from_file(UploadedFile.from_path(network_path))


@pytest.mark.parametrize(
    ("edit_fields", "message"),
    [
        (lambda fields: fields.update(kind="Forest"), "kind 'Forest', from a newer"),
        (lambda fields: fields["run"].update(optimizer="lion"), "'lion', from a newer"),
        (lambda fields: get_layer(fields).update(gated=True), "layer with gated, from a newer"),
        (lambda fields: get_layer(fields).update(activation="sinc"), "'sinc', from a newer"),
        (lambda fields: get_layer(fields).update(neurons=5), "corrupt"),
        (lambda fields: fields["run"].update(moments=fields["weights"]), "corrupt"),
        (lambda fields: fields["run"].update(epoch_step=-1), "corrupt"),
        (lambda fields: fields.update(weights=None), "corrupt"),
    ],
)
def test_load_rejects_unknown_or_inconsistent_fields(network_path, edit_fields, message):
    edit_model_file(network_path, edit_fields)
    with pytest.raises(InputError, match=message):
        load(network_path)


def get_layer(fields):
    return fields["architecture"]["layers"][0]


def test_save_refuses_weights_that_would_not_load(network_path):
    network = load(network_path)
    network.weights[3] = np.nan
    with pytest.raises(InputError, match=r"weights\[3\] is NaN"):
        network.save(network_path)
    assert np.isfinite(load(network_path).weights).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("hidden", "output", "output_count"),
    [
        *((name, "identity", 1) for name in ACTIVATIONS),
        ("tanh", "exp", 2),
        ("tanh", "softmax", 3),
        ("tanh", "sigmoid", 1),
        ("tanh", "sigmoid", 3),
    ],
)
def test_onnx_runtime_reproduces_predict(hidden, output, output_count, dtype, tmp_path):
    network = Network.of_sizes([6, 5, output_count], hidden, output, seed=0, dtype=dtype)
    x = np.vstack([X, np.zeros(6)]).astype(dtype)  # the last row is a tie between the classes
    probabilities = [network(x)] if output in ("softmax", "sigmoid") else []
    precision = np.float32 if hidden == "sin" else dtype
    expected_outputs = [network.predict(x), *probabilities]
    assert_onnx_matches(network, tmp_path, x, *expected_outputs, precision=precision)


def test_layers_of_a_network_from_joblib_share_its_weights(tmp_path):
    joblib.dump(Network.of_sizes([6, 1], seed=0), tmp_path / "network.joblib")
    network = joblib.load(tmp_path / "network.joblib")
    network.train(X, VALUES, epochs=2)
    np.testing.assert_array_equal(network.layers[0].matrix.ravel(), network.weights)
