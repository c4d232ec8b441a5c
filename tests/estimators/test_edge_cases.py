"""Edge cases of the MLP estimators, in which other implementations have had bugs."""

import copy
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import run_python
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from tasks import BINARY, CLASSES, SIGNAL, VALUES, X, flatten_weights

from glassnet import DivergenceError, MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SGD_WITHOUT_MOMENTUM = {"solver": "sgd", "momentum": 0}


def test_training_continues_identically_after_pickling():
    model = MLPRegressor(random_state=0, learning_rate_init=0.01).fit([[2]], [4])
    unpickled = pickle.loads(pickle.dumps(model))
    for _ in range(200):
        model.partial_fit([[2]], [1])
        unpickled.partial_fit([[2]], [1])
    assert_array_equal(flatten_weights(unpickled), flatten_weights(model))
    assert unpickled.predict([[2]]) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("warm_start", [False, True])
def test_declared_class_may_first_appear_in_a_later_partial_fit(warm_start):
    model = MLPClassifier(random_state=0, learning_rate_init=0.05, warm_start=warm_start)
    model.partial_fit([[1], [2], [3]], ["a", "b", "d"], classes=["d", "c", "b", "a"])
    for _ in range(10):
        model.partial_fit([[4]], ["c"])
    assert model.predict_proba([[4]]).argmax() == 2
    assert model.predict([[4]]) == ["c"]
    with pytest.raises(ValueError, match="classes not in"):
        model.partial_fit([[4]], ["e"])


@pytest.mark.parametrize("options", [{}, {"solver": "sgd", "learning_rate": "invscaling"}])
def test_ten_warm_starts_or_partial_fits_equal_one_fit_of_ten_epochs(options):
    options = options | {"random_state": 0, "batch_size": 16, "dropout": 0.1}
    expected = MLPRegressor(max_iter=10, **options).fit(X, VALUES)
    warm_started = MLPRegressor(max_iter=1, warm_start=True, **options)
    incremental = MLPRegressor(**options)
    for _ in range(10):
        warm_started.fit(X, VALUES)
        incremental.partial_fit(X, VALUES)
    for model in (warm_started, incremental):  # equality implies that each call reshuffles
        assert_array_equal(flatten_weights(model), flatten_weights(expected))
        assert model.loss_curve_ == expected.loss_curve_
        assert model.t_ == expected.t_


@pytest.mark.parametrize(
    "options", [{}, {"early_stopping": True}, {"solver": "sgd", "learning_rate": "adaptive"}]
)
def test_warm_start_after_convergence_fits_a_new_target(options):
    model = MLPRegressor(warm_start=True, max_iter=3000, batch_size=16, random_state=0, **options)
    assert model.set_params(learning_rate_init=0.003).fit(X, VALUES).n_iter_ < 3000
    assert model.fit(X, -VALUES).score(X, -VALUES) > 0.8


def test_learning_rate_changed_between_partial_fits_takes_effect():
    model = MLPRegressor(random_state=0).partial_fit(X, VALUES).partial_fit(X, VALUES)
    initial_weights = flatten_weights(model)
    baseline = copy.deepcopy(model)
    model.learning_rate_init = 0.01
    update = flatten_weights(model.partial_fit(X, VALUES)) - initial_weights
    baseline_update = flatten_weights(baseline.partial_fit(X, VALUES)) - initial_weights
    assert_allclose(update, 10 * baseline_update, atol=1e-12)


def test_multioutput_loss_is_consistent_with_its_gradient():
    initial = MLPRegressor(hidden_layer_sizes=4, max_iter=1, random_state=0).fit(X, SIGNAL)
    weight_index = 5

    def train_one_step(perturbation):
        coefs = [matrix.copy() for matrix in initial.coefs_]
        coefs[0].flat[weight_index] += perturbation
        model = MLPRegressor(
            hidden_layer_sizes=4,
            initial_weights=(coefs, initial.intercepts_),
            learning_rate_init=1,
            alpha=0.3,
            **SGD_WITHOUT_MOMENTUM,
        )
        return model.partial_fit(X, SIGNAL)

    gradient = (initial.coefs_[0] - train_one_step(0).coefs_[0]).flat[weight_index]
    finite_difference = (train_one_step(1e-6).loss_ - train_one_step(-1e-6).loss_) / 2e-6
    assert gradient == pytest.approx(finite_difference)


@pytest.mark.parametrize(("batch_size", "shuffle"), [(10, False), (1, True)])
def test_sample_weight_applies_at_any_batch_size(batch_size, shuffle):
    y = np.repeat([9.0, 0, 1], [20, 50, 50])
    sample_weight = np.repeat([0, 1, 3], [20, 50, 50])
    model = MLPRegressor(
        hidden_layer_sizes=(),
        batch_size=batch_size,
        shuffle=shuffle,
        max_iter=800,
        n_iter_no_change=np.inf,
        random_state=0,
        **SGD_WITHOUT_MOMENTUM,
    )
    model.fit(np.zeros((120, 1)), y, sample_weight)
    assert model.predict([[0]]) == pytest.approx(0.75, abs=0.02)


def test_sample_weight_applies_in_partial_fits_of_one_row():
    model = MLPRegressor(
        hidden_layer_sizes=(), learning_rate_init=0.01, random_state=0, **SGD_WITHOUT_MOMENTUM
    )
    for y, weight in [(0, 1), (1, 3)] * 500:
        model.partial_fit(np.zeros((1, 1)), np.array([y]), np.array([weight], float))
    assert model.predict([[0]]) == pytest.approx(0.75, abs=0.02)


def test_validation_split_is_stratified_shuffled_and_reused_by_warm_start():
    y = np.repeat(["a", "b", "c", "rare"], [80, 30, 19, 1])
    validation_inputs = []
    class_counts = []

    def record_validation_rows(model, x, labels):
        validation_inputs.append(x.copy())
        class_counts.append(np.unique(labels, return_counts=True)[1].tolist())
        return 0.0

    model = MLPClassifier(
        early_stopping=True, scoring=record_validation_rows, max_iter=1, warm_start=True
    )
    model.fit(X, y).fit(X, y)
    assert class_counts[0] == [8, 3, 2]
    assert_array_equal(validation_inputs[0], validation_inputs[1])
    row_indices = [X.tolist().index(row) for row in validation_inputs[0].tolist()]
    assert (np.diff(row_indices) < 0).any()


@pytest.mark.parametrize("stop_reason", ["max_iter", "callback", "interrupt"])
def test_best_weights_are_restored_however_training_stops(stop_reason):
    best_epoch = 37
    last_epoch = 40
    weight_history = []

    def callback(model):
        weight_history.append(flatten_weights(model))
        if model.n_iter_ == last_epoch and stop_reason == "interrupt":
            raise KeyboardInterrupt
        return model.n_iter_ == last_epoch and stop_reason == "callback"

    model = MLPClassifier(
        early_stopping=True,
        n_iter_no_change=5,
        callback=callback,
        max_iter=last_epoch if stop_reason == "max_iter" else 99,
        scoring=lambda *_: -abs(len(weight_history) + 1 - best_epoch),
    )
    try:
        model.fit(X, BINARY)
    except KeyboardInterrupt:
        assert stop_reason == "interrupt"
    assert model.n_iter_ == last_epoch
    assert_array_equal(flatten_weights(model), weight_history[best_epoch - 1])


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_keyboard_interrupt_propagates_and_leaves_a_consistent_model(solver):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 6))
    y = rng.integers(3, size=20_000)
    no_limits = {"max_iter": 10**8, "max_fun": 10**8, "n_iter_no_change": np.inf, "tol": 0}
    model = MLPClassifier(solver=solver, max_iter=1).fit(X, CLASSES).set_params(**no_limits)
    for estimator in (GridSearchCV(model, {"alpha": [1e-4, 1e-3]}), model):
        threading.Timer(0.4, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(x, y)
    assert len(model.loss_curve_) == model.n_iter_
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    model.set_params(warm_start=True, max_iter=2).fit(X, CLASSES)


def test_divergence_reports_its_epoch_and_keeps_finite_weights():
    model = MLPRegressor(solver="sgd", activation="identity", max_iter=50, random_state=0)
    expected = model.fit(X, VALUES).predict(X)
    with pytest.raises(DivergenceError, match=r"diverged in epoch \d+.*Lower the learning rate"):
        model.set_params(learning_rate_init=50).fit(X[:, :3], VALUES)
    assert_array_equal(model.predict(X), expected)
    with pytest.raises(DivergenceError):
        for _ in range(50):
            model.partial_fit(X, VALUES)
    assert np.isfinite(flatten_weights(model)).all()
    with pytest.warns(ConvergenceWarning, match="diverged in epoch"):
        model.set_params(early_stopping=True).fit(X, VALUES)
    assert np.isfinite(model.predict(X)).all()


def test_dropout_preserves_the_expected_activation():
    coefs = [np.ones((1, 50)), np.ones((50, 1))]
    intercepts = [np.zeros(50), np.zeros(1)]
    model = MLPRegressor(
        hidden_layer_sizes=50,
        initial_weights=(coefs, intercepts),
        dropout=0.1,
        learning_rate_init=1,
        batch_size=20_000,
        **SGD_WITHOUT_MOMENTUM,
    )
    model.partial_fit(np.ones((20_000, 1)), np.zeros(20_000))
    mean_output = -model.intercepts_[1][0]  # in training: it is the gradient of the output bias
    assert mean_output == pytest.approx(50, abs=0.1)
    variance = 2 * model.loss_ - mean_output**2
    assert variance == pytest.approx(50 * 0.1 / 0.9, rel=0.05)


def test_dead_units_leave_no_denormal_moments():
    x = X.astype("float32")
    model = MLPRegressor(hidden_layer_sizes=8, alpha=0, max_iter=5, warm_start=True).fit(x, VALUES)
    model.intercepts_[0][:] = -100
    model.set_params(max_iter=3000, n_iter_no_change=np.inf).fit(x, VALUES)
    moments = np.abs(model._solver_state.run.state.moments)
    assert (moments < 1e-30).any()
    assert not ((moments > 0) & (moments < np.finfo("float32").tiny)).any()


def test_single_class_has_probability_one():
    model = MLPClassifier(max_iter=2).fit(X, ["only"] * len(X))
    assert_array_equal(model.predict_proba(X), np.ones((len(X), 1)))
    assert set(model.predict(X)) == {"only"}


def test_fit_is_deterministic_in_threads_and_processes():
    def fit_weights(_):
        model = MLPClassifier((100, 100), max_iter=30, random_state=0)
        return flatten_weights(model.fit(X, CLASSES))

    with ThreadPoolExecutor(4) as pool:
        for weights in pool.map(fit_weights, range(8)):
            assert_array_equal(weights, fit_weights(0))
    program = """
import joblib
from sklearn.model_selection import cross_val_score
from tasks import X, CLASSES
from glassnet import MLPClassifier
model = MLPClassifier((100, 100), max_iter=30, random_state=0, n_jobs=2).fit(X, CLASSES)
expected = cross_val_score(model, X, CLASSES)
for backend in ("loky", "multiprocessing"):
    with joblib.parallel_config(backend=backend):
        print((cross_val_score(model, X, CLASSES, n_jobs=2) == expected).all())
"""
    assert run_python("-c", program).stdout.split() == ["True", "True"]


@pytest.mark.parametrize("activation", ["logistic", "exp"])
def test_replaced_output_activation_is_kept_and_trained(activation):
    x = np.random.default_rng(0).normal(size=(200, 3))
    y = 1 / (1 + np.exp(-4 * x[:, 0]))
    model = MLPRegressor(learning_rate_init=0.01, random_state=0).partial_fit(x, y)
    model.out_activation_ = activation
    for _ in range(100):
        model.partial_fit(x, y)
    assert model.out_activation_ == activation
    assert model.score(x, y) > 0.95


@pytest.mark.parametrize("is_converted", [False, True])
def test_output_activation_of_the_previous_loss_is_not_kept(is_converted):
    model = MLPRegressor("poisson", warm_start=True, max_iter=2).fit(X, abs(VALUES))
    model = MLPRegressor.from_sklearn(model.to_sklearn()) if is_converted else model
    assert model.set_params(loss="squared_error").fit(X, VALUES).out_activation_ == "identity"


def test_regressor_refuses_to_train_a_softmax():
    model = MLPRegressor(random_state=0).partial_fit(X, np.eye(3)[CLASSES])
    model.out_activation_ = "softmax"
    with pytest.raises(ValueError, match='out_activation_="softmax"'):
        model.partial_fit(X, np.eye(3)[CLASSES])


def test_weights_of_fit_do_not_scale_a_later_partial_fit():
    x = np.random.default_rng(0).normal(size=(100, 3))
    predictions = []
    for weight in (1.0, 4096.0):
        model = MLPRegressor(solver="sgd", alpha=0, tol=1, random_state=0)
        model.fit(x, x[:, 0], sample_weight=np.full(100, weight))
        predictions.append(model.partial_fit(x, x[:, 1]).predict(x))
    assert_allclose(*predictions)


@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e4, 1), (1, 1e5)])
def test_warm_start_on_rescaled_data_is_not_stalled_by_the_previous_moments(x_scale, y_scale):
    x = np.random.default_rng(0).normal(size=(400, 3))
    model = MLPRegressor(warm_start=True, max_iter=5, random_state=0)
    model = pickle.loads(pickle.dumps(model.fit(x_scale * x, y_scale * x[:, 0])))
    assert model.set_params(max_iter=200).fit(x, x[:, 0]).score(x, x[:, 0]) > 0.95
