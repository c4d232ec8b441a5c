"""The arguments and methods of the MLP estimators that scikit-learn's lack."""

import re

import numpy as np
import pandas as pd
import pytest
from model_files import assert_onnx_matches, reload_model
from numpy.testing import assert_allclose, assert_array_equal
from reference import ACTIVATIONS
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss, mean_pinball_loss, roc_auc_score
from sklearn.utils.class_weight import compute_sample_weight
from tasks import BINARY, CLASSES, TASKS, VALUES, X, flatten_weights, make_estimator_pair

import glassnet
from glassnet import InputError, MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("class_weight", ["balanced", {"b": 5, "c": 0.5}])
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_class_weight_equals_the_corresponding_sample_weight(class_weight, solver):
    y = np.array(["a", "b", "c"])[CLASSES]
    options = {"max_iter": 5, "random_state": 0, "solver": solver}
    model = MLPClassifier(class_weight=class_weight, **options).fit(X, y)
    expected = MLPClassifier(**options).fit(X, y, compute_sample_weight(class_weight, y))
    assert_allclose(flatten_weights(model), flatten_weights(expected), atol=1e-10)


def test_weight_decay_shrinks_weights_but_not_biases():
    coefs = [np.ones((6, 1))]
    intercepts = [np.zeros(1)]
    model = MLPRegressor(
        hidden_layer_sizes=(), initial_weights=(coefs, intercepts), alpha=0, weight_decay=20
    )
    model.partial_fit(X * 0, VALUES * 0)  # the gradient is zero
    assert_allclose(flatten_weights(model), [1 - 0.001 * 20] * 6 + [0])
    assert (coefs[0] == 1).all()


def test_hidden_outputs_use_the_activation_of_each_layer():
    model = MLPClassifier((5, 4, 3), ["gelu", "logistic", "leaky_relu"], max_iter=3).fit(X, BINARY)
    a = X
    for layer, name in enumerate(["gelu", "sigmoid", "leaky_relu"]):
        a = ACTIVATIONS[name](a @ model.coefs_[layer] + model.intercepts_[layer])
        assert_allclose(model.hidden_outputs(X, layer), a, atol=1e-12)
    assert_allclose(model.hidden_outputs(X), a, atol=1e-12)
    with pytest.raises(InputError, match=r"one of the 3 hidden layer\(s\); got 3"):
        model.hidden_outputs(X, 3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"loss": "absolute_error"}, 50),
        ({"loss": "quantile", "quantile": 0.9}, 90),
        ({"loss": "huber", "delta": 1e4}, 50 + 900 / 101),
        ({"loss": "huber", "delta": 5}, 50),
    ],
)
def test_constant_model_converges_to_the_minimizer_of_its_loss(options, expected):
    y = np.array([*range(100), 1000])
    model = MLPRegressor(hidden_layer_sizes=(), learning_rate_init=0.1, max_iter=5000, **options)
    model.set_params(n_iter_no_change=np.inf).fit(np.zeros((101, 1)), y)
    assert model.predict([[0]]) == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("scoring", [None, "loss", "roc_auc"])
def test_early_stopping_monitors_scoring_on_explicit_validation_rows(scoring, solver):
    table = pd.DataFrame(X, columns=list("abcdef"))
    x_val = table[60:]
    y_val = BINARY[60:]
    sample_weight = np.linspace(1, 2, 70)
    model = MLPClassifier(
        early_stopping=True, scoring=scoring, max_iter=5000, learning_rate_init=0.01, random_state=0
    )
    model.set_params(solver=solver, n_iter_no_change=4)
    model.fit(table[:60], BINARY[:60], X_val=x_val, y_val=y_val, sample_weight_val=sample_weight)
    probabilities = model.predict_proba(x_val)[:, 1]
    expected_scores = {
        None: model.score(x_val, y_val, sample_weight),
        "loss": -log_loss(y_val, probabilities, sample_weight=sample_weight),
        "roc_auc": roc_auc_score(y_val, probabilities, sample_weight=sample_weight),
    }
    best_index = np.argmax(model.validation_scores_)
    assert model.best_validation_score_ == pytest.approx(expected_scores[scoring])
    assert model.validation_loss_curve_[best_index] == pytest.approx(-expected_scores["loss"])
    assert len(model.validation_loss_curve_) == model.n_iter_ <= best_index + 6
    assert solver == "lbfgs" or model.t_ == 60 * model.n_iter_


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantile": [0.1, 0.9]}, r"quantile=\[0.1, 0.9\] has no effect without loss='quantile'"),
        ({"delta": 2, "loss": "absolute_error"}, "delta=2 has no effect without loss='huber'"),
        ({"scoring": "loss"}, "scoring='loss' has no effect without validation rows"),
        ({"dropout": 0.1, "hidden_layer_sizes": ()}, "dropout=0.1 .* without a hidden layer"),
    ],
)
def test_argument_without_effect_is_reported(options, message, method):
    with pytest.warns(UserWarning) as records:
        getattr(MLPRegressor(max_iter=1, **options), method)(X, VALUES)
    assert re.match(message, str(records[0].message))


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_callback_and_validation_rows_observe_each_iteration_without_effect(solver):
    baseline = MLPClassifier(solver=solver, max_iter=7, random_state=0).fit(X, CLASSES)
    observations = []

    def callback(model):
        validation_loss = log_loss(CLASSES[:40], model.predict_proba(X[:40]))
        observations.append((model.n_iter_, model.loss_, validation_loss))
        return model.n_iter_ == 7

    model = MLPClassifier(solver=solver, random_state=0, callback=callback)
    model.fit(X, CLASSES, X_val=X[:40], y_val=CLASSES[:40])
    assert_array_equal(flatten_weights(model), flatten_weights(baseline))
    expected = [range(1, 8), baseline.loss_curve_, model.validation_loss_curve_]
    assert_allclose(np.transpose(observations), expected)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_max_time_stops_training_with_a_warning(solver):
    rng = np.random.default_rng(0)
    model = MLPRegressor(
        solver=solver, max_iter=10**9, n_iter_no_change=np.inf, tol=0, max_time=0.2
    )
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.fit(rng.normal(size=(20_000, 6)), rng.normal(size=20_000))
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("n_jobs", [1, 3, -1, -2])
def test_n_jobs_changes_only_the_rounding(n_jobs):
    options = {"hidden_layer_sizes": (80, 80), "max_iter": 3, "random_state": 0}
    model = MLPClassifier(n_jobs=n_jobs, **options).fit(X, CLASSES)
    expected = MLPClassifier(n_jobs=None, **options).fit(X, CLASSES)
    assert_allclose(flatten_weights(model), flatten_weights(expected), atol=1e-9)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_converted_estimators_predict_the_same_and_train_independently(task, solver):
    estimator, reference, y = make_estimator_pair(
        task, max_iter=20, solver=solver, activation="tanh"
    )
    table = pd.DataFrame(X, columns=list("abcdef"))
    exported = estimator.fit(table, y).to_sklearn()
    imported = type(estimator).from_sklearn(reference.fit(table, y))
    assert type(exported) is type(reference)
    assert type(imported) is type(estimator)

    method = "predict_proba" if hasattr(estimator, "predict_proba") else "predict"
    for original, converted in [(estimator, exported), (reference, imported)]:
        original_score = original.score(table, y)
        assert converted.score(table, y) == pytest.approx(original_score, abs=1e-12)
        expected = getattr(original, method)(table)
        assert_allclose(getattr(converted, method)(table), expected, atol=1e-12)

        original_weights = flatten_weights(original)
        converted.set_params(warm_start=True).fit(table, y)
        assert converted.score(table, y) >= original_score - 0.01
        assert (flatten_weights(converted) != original_weights).all()
        assert_array_equal(flatten_weights(original), original_weights)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: MLPClassifier(dropout=1).fit(X, BINARY), "'dropout' parameter of MLPClassifier"),
        (lambda: MLPClassifier(dropout=0.1, solver="lbfgs").fit(X, BINARY), "require solver="),
        (lambda: MLPClassifier(n_jobs=0).fit(X, BINARY), "n_jobs"),
        (lambda: MLPClassifier(activation=["relu"] * 2).fit(X, BINARY), "2 names for 1"),
        (lambda: MLPClassifier().fit(X, BINARY, X_val=X), "together"),
        (lambda: MLPClassifier().fit(X, BINARY, X_val=X, y_val=CLASSES), "classes not in"),
        (lambda: MLPClassifier().fit(X, BINARY, -np.ones(130)), "negative"),
        (
            lambda: MLPClassifier(class_weight="balanced").partial_fit(X, BINARY, classes=[0, 1]),
            "dict",
        ),
        (lambda: MLPRegressor(loss="quantile", quantile=1).fit(X, VALUES), "quantile"),
        (lambda: MLPRegressor(loss="poisson").fit(X, VALUES), "y from 0"),
        (lambda: MLPRegressor(initial_weights=([X.T], [X[:, 0]])).fit(X, VALUES), r"\(6, 100, 1\)"),
        (lambda: MLPRegressor(activation="silu", max_iter=1).fit(X, VALUES).to_sklearn(), "silu"),
        (lambda: MLPRegressor.from_sklearn(make_estimator_pair("binary")[1]), "MLPRegressor"),
    ],
)
def test_invalid_call_raises_value_error(invalid_call, message):
    with pytest.raises(ValueError, match=message):
        invalid_call()


def test_failed_first_fit_leaves_the_model_unfitted():
    model = MLPClassifier()
    with pytest.raises(ValueError, match="classes not in"):
        model.partial_fit(X, CLASSES, classes=[0, 1])
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert model.partial_fit(X, CLASSES, classes=[0, 1, 2]).predict_proba(X).shape == (130, 3)


def test_several_quantiles_never_cross_and_are_saved_and_exported(tmp_path):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(2000, 1))
    y = x[:, 0] + rng.normal(size=2000)
    levels = [0.1, 0.5, 0.501, 0.9]
    model = MLPRegressor("quantile", (8,), quantile=levels, learning_rate_init=0.01).fit(x, y)
    predictions = model.predict(x)
    np.testing.assert_allclose((y[:, None] <= predictions).mean(axis=0), levels, atol=0.03)
    assert (np.diff(predictions) >= 0).all()
    assert model.score(x, y) == pytest.approx(1 - np.mean((predictions[:, 1] - y) ** 2) / y.var())
    assert_onnx_matches(reload_model(model, tmp_path), tmp_path, x, predictions)
    assert glassnet.inspect(model, x, y, output=3).scores()[0][:2] == (
        "y, quantile 0.9: pinball loss",
        pytest.approx(mean_pinball_loss(y, predictions[:, 3], alpha=0.9)),
    )
    assert model.explain(x[:1]).output_names[0] == "quantile 0.1"


@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
def test_deviance_losses_find_a_log_linear_mean(loss):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(3000, 1))
    y = rng.gamma(4, np.exp(1 + x[:, 0] / 2) / 4)
    options = {"tweedie_power": 1.2} if loss == "tweedie" else {}
    model = MLPRegressor(loss, (), solver="lbfgs", **options).fit(x, y)
    np.testing.assert_allclose(np.log(model.predict([[0], [1]])), [1, 1.5], atol=0.03)
    np.testing.assert_allclose(model.to_sklearn().predict(x), model.predict(x))


@pytest.mark.parametrize("quantile", [0.1, 0.9])
def test_early_stopping_keeps_the_quantile(quantile):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 3))
    y = x[:, 0] + rng.normal(size=2000)
    model = MLPRegressor("quantile", quantile=quantile, early_stopping=True, random_state=0)
    assert (y <= model.fit(x, y).predict(x)).mean() == pytest.approx(quantile, abs=0.04)


@pytest.mark.parametrize("scoring", [None, "loss"])
def test_validation_score_follows_the_class_weights_of_training(scoring):
    y = np.quantile(VALUES, 0.8) < VALUES
    weights = compute_sample_weight("balanced", y)
    options = {"scoring": scoring, "max_iter": 20, "random_state": 0}
    validation = {"X_val": X[:40], "y_val": y[:40]}
    model = MLPClassifier(class_weight="balanced", **options).fit(X, y, **validation)
    expected = MLPClassifier(**options)
    expected.fit(X, y, weights, sample_weight_val=weights[:40], **validation)
    assert_allclose(model.validation_scores_, expected.validation_scores_)


@pytest.mark.parametrize("quantile", [0.5, 0.9])
def test_validation_score_of_a_quantile_is_relative_to_a_constant(quantile):
    model = MLPRegressor("quantile", quantile=quantile, max_iter=5, random_state=0)
    y = np.column_stack([VALUES, VALUES])
    model.fit(X, y, X_val=X[:41], y_val=y[:41])
    losses = mean_pinball_loss(y[:41], model.predict(X[:41]), alpha=quantile)
    constants = np.full((41, 2), np.quantile(VALUES[:41], quantile))
    expected = 1 - losses / mean_pinball_loss(y[:41], constants, alpha=quantile)
    assert model.validation_scores_[-1] == pytest.approx(expected)
