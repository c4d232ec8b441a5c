"""`layer_norm` and `residual` through the estimators, pickles, model files and ONNX."""

import copy
import pickle

import numpy as np
import pytest
from cases import assert_close, make_problem
from sklearn.base import clone
from sklearn.datasets import load_iris

import glassnet
from glassnet import InputError, MLPClassifier

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = load_iris(return_X_y=True)
OPTIONS = {"layer_norm": True, "residual": True}


def fit_classifier(**arguments):
    arguments = {"max_iter": 20, "learning_rate_init": 0.02, "random_state": 0} | arguments
    return MLPClassifier((8, 8, 5), **OPTIONS | arguments).fit(X, Y)


def compute_hidden_outputs(model, x):
    """The documented formula, from the public attributes. Only the second layer is residual."""
    outputs = []
    for index, (gains, shifts) in enumerate(zip(model.gains_, model.shifts_, strict=True)):
        z = x @ model.coefs_[index] + model.intercepts_[index]
        normalized = (z - z.mean(1, keepdims=True)) / np.sqrt(z.var(1, keepdims=True) + 1e-5)
        x = np.maximum(gains * normalized + shifts, 0) + (x if index == 1 else 0)
        outputs.append(x)
    return outputs


@pytest.mark.parametrize(
    "arguments", [{}, {"solver": "lbfgs"}, {"early_stopping": True, "scoring": "f1_macro"}]
)
def test_fitted_attributes_reproduce_the_outputs(arguments):
    model = fit_classifier(**arguments)
    assert np.abs(model.gains_[0] - 1).max() > 1e-3
    expected = compute_hidden_outputs(model, X)
    for index, expected_outputs in enumerate(expected):
        assert_close(model.hidden_outputs(X, index), expected_outputs, tolerance_factor=100)
    logits = expected[-1] @ model.coefs_[-1] + model.intercepts_[-1]
    np.testing.assert_array_equal(model.predict(X), logits.argmax(axis=1))


def test_replaced_attributes_take_effect():
    model = fit_classifier()
    model.gains_[1] = np.full(8, 2.0)
    model.coefs_[0] = model.coefs_[0] * 3
    assert_close(model.hidden_outputs(X), compute_hidden_outputs(model, X)[-1], tolerance_factor=99)


def test_copies_predict_and_resume_identically(tmp_path):
    model = fit_classifier()
    model.save(tmp_path / "model.glassnet")
    copies = [
        glassnet.load(tmp_path / "model.glassnet"),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
        clone(model).fit(X, Y),
    ]
    expected = model.partial_fit(X, Y).predict_proba(X)
    for other in copies:
        np.testing.assert_array_equal(other.partial_fit(X, Y).predict_proba(X), expected)


def test_loaded_network_resumes_identically(tmp_path):
    network, x, y = make_problem([3, 6, 6, 2], 40, dtype="float32", **OPTIONS)
    network.train(x, y, epochs=2)
    network.save(tmp_path / "network.glassnet")
    loaded = glassnet.load(tmp_path / "network.glassnet")
    assert repr(loaded) == repr(network)
    assert "Layer(6, 6, 'tanh', layer_norm=True, residual=True)" in repr(loaded)
    for model in (network, loaded):
        model.train(x, y, epochs=2)
    np.testing.assert_array_equal(loaded.weights, network.weights)


def test_changed_options_apply_only_to_a_new_fit():
    model = fit_classifier()
    expected = model.predict_proba(X)
    model.set_params(layer_norm=False, residual=False)
    with pytest.raises(InputError, match="cannot change while training continues"):
        model.partial_fit(X, Y)
    np.testing.assert_array_equal(model.predict_proba(X), expected)
    assert not hasattr(model.fit(X, Y), "gains_")


def test_conversion_to_sklearn_is_refused():
    with pytest.raises(InputError, match="neither layer_norm nor residual"):
        fit_classifier(layer_norm=False).to_sklearn()


def test_pruning_that_breaks_a_residual_connection_is_refused():
    model = fit_classifier(layer_norm=False)
    model.coefs_[:2] = [model.coefs_[0][:, :4], model.coefs_[1][:4]]
    model.intercepts_[0] = model.intercepts_[0][:4]
    with pytest.raises(InputError, match="got 4 inputs and 8 neurons"):
        model.predict(X)
