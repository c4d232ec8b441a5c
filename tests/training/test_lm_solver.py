"""`MLPRegressor` with the solver "lm", its `jacobian`, and lbfgs at `tol=0`."""

import numpy as np
import pytest
from cases import assert_close
from model_files import reload_model
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import BayesianRidge, Ridge
from threadpoolctl import threadpool_limits

from glassnet import InputError, MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
Y = np.column_stack([np.sin(2 * X[:, 0]) * np.exp(X[:, 1]), X[:, 0] * X[:, 1]])
NOISY_Y = Y[:, 0] + np.random.default_rng(1).normal(0, 0.3, 200)


def create_regressor(**arguments):
    defaults = {"hidden_layer_sizes": 10, "activation": "tanh", "solver": "lm", "random_state": 0}
    return MLPRegressor(**defaults | arguments)


@pytest.mark.filterwarnings("error")
def test_alpha_and_sample_weight_mean_what_they_do_in_ridge_regression():
    sample_weight = np.linspace(0, 2, 200)
    model = create_regressor(hidden_layer_sizes=(), alpha=30).fit(X, Y, sample_weight)
    expected = Ridge(30).fit(X, Y, sample_weight).predict(X)
    assert_close(model.predict(X), expected, tolerance_factor=1e5)
    assert (model.n_iter_, model.alpha_) == (len(model.loss_curve_), 30)


def test_the_estimated_alpha_is_that_of_bayesian_ridge_regression():
    model = create_regressor(hidden_layer_sizes=(), bayesian=True, tol=0).fit(X, NOISY_Y)
    ridge = BayesianRidge(tol=1e-10).fit(X, NOISY_Y)
    assert model.alpha_ == pytest.approx(ridge.lambda_ / ridge.alpha_, rel=0.01)


def test_tol_is_relative_and_the_curve_holds_the_loss_after_each_step():
    with pytest.warns(ConvergenceWarning, match=r"max_iter \(40\)"):
        model = create_regressor(alpha=0, max_iter=40).fit(X, Y[:, 0])
    assert model.loss_ == pytest.approx(np.mean((model.predict(X) - Y[:, 0]) ** 2) / 2)
    assert model.loss_ < 1e-6
    curve = create_regressor(tol=0.05, n_iter_no_change=3).fit(X, NOISY_Y).loss_curve_
    assert curve[-4] - curve[-1] < 0.05 * curve[-1]
    assert curve[-5] - curve[-2] >= 0.05 * curve[-2]


def test_early_stopping_restores_the_best_weights():
    model = create_regressor(early_stopping=True, n_iter_no_change=4)
    model.fit(X[:100], NOISY_Y[:100], X_val=X[100:], y_val=NOISY_Y[100:])
    assert np.argmax(model.validation_scores_) == model.n_iter_ - 5
    assert model.score(X[100:], NOISY_Y[100:]) == pytest.approx(model.best_validation_score_)
    assert clone(model).fit(X, NOISY_Y).t_ % 180 == 0  # without the rows of its own split


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_warm_start_continues_bit_identically_after_an_interrupt_and_a_file(dtype, tmp_path):
    def interrupt(estimator):
        if estimator.n_iter_ == 3:
            raise KeyboardInterrupt

    x = X.astype(dtype)
    uninterrupted = create_regressor(max_iter=6, bayesian=True).fit(x, Y)
    model = create_regressor(callback=interrupt, bayesian=True)
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, Y)
    loaded = reload_model(model.set_params(callback=None), tmp_path)
    assert loaded.alpha_ == model.alpha_
    loaded.set_params(max_iter=3, warm_start=True).fit(x, Y)
    assert_array_equal(loaded.predict(x), uninterrupted.predict(x))
    assert loaded.loss_curve_ == uninterrupted.loss_curve_
    assert_close(loaded.to_sklearn().predict(x), loaded.predict(x), dtype)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (create_regressor(batch_size=10), "does not use batch_size"),
        (create_regressor(dropout=0.1), "does not use dropout"),
        (create_regressor(learning_rate_init=0.1), "does not use learning_rate_init"),
        (create_regressor(bayesian=True, alpha=1), "estimates alpha"),
        (create_regressor(bayesian=True, solver="adam"), "requires solver='lm'"),
        (create_regressor(loss="huber"), "squared_error; got huber"),
        (create_regressor(hidden_layer_sizes=(100, 100)), "at most 5,000 weights"),
        (MLPClassifier(solver="lm"), "squared_error; got binary_log_loss"),
    ],
)
def test_a_refusal_leaves_the_estimator_unfitted(estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(X, X[:, 0] > 0)
    assert not hasattr(estimator, "coefs_")


@pytest.mark.parametrize(
    ("y", "arguments"),
    [(Y, {}), (NOISY_Y, {"solver": "lbfgs", "loss": "quantile", "quantile": [0.4, 0.5, 0.6]})],
)
def test_jacobian_matches_finite_differences(y, arguments):
    model = create_regressor(max_iter=2, **arguments).fit(X.astype("float32"), y)
    differences = [model.predict(X + h) - model.predict(X - h) for h in 1e-6 * np.eye(2)]
    assert_close(model.jacobian(X), np.stack(differences, axis=2) / 2e-6, tolerance_factor=1e4)
    assert not hasattr(model, "partial_fit")


def test_lbfgs_with_tol_0_runs_to_max_iter():
    with threadpool_limits(1):  # on a busy machine, SciPy's BLAS threads wait for each other
        model = create_regressor(solver="lbfgs", alpha=0, tol=0, max_iter=1500).fit(X, Y[:, 1])
    assert model.n_iter_ == 1500
    assert -np.diff(model.loss_curve_).max() < 1e-10  # where SciPy's own tolerance would stop
