"""`LevenbergMarquardt` and `LBFGS` in `train`."""

import copy
import tracemalloc

import numpy as np
import pytest
from cases import assert_close, flatten_matrices, make_problem
from model_files import reload_model
from numpy.testing import assert_array_equal
from reference import ReferenceNetwork
from scipy.sparse import csr_array
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge
from threadpoolctl import threadpool_info

from glassnet import (
    LBFGS,
    Adam,
    DivergenceError,
    InputError,
    LevenbergMarquardt,
    Network,
    Population,
    schedules,
)
from glassnet.training import levenberg_marquardt
from glassnet.training.loop import TrainingLoop

OPTIMIZERS = [LevenbergMarquardt(), LBFGS()]
STATEFUL_OPTIMIZERS = [LevenbergMarquardt(bayesian=True), LBFGS(history_size=3)]


def make_regression(sizes=(2, 6, 1), row_count=60, **options):
    return make_problem(list(sizes), row_count, output="identity", **options)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_linear_model_converges_to_weighted_ridge_regression(optimizer, reduction, monkeypatch):
    monkeypatch.setattr(levenberg_marquardt, "_BLOCK_ROWS", 16)
    network, x, y = make_regression((4, 2), l2=0.3, reduction=reduction)
    row_weights = np.linspace(0, 2, 60)
    history = network.train(
        csr_array(x), y, optimizer=optimizer, row_weights=row_weights, epochs=1000
    )
    alpha = 0.3 * (row_weights.sum() if reduction == "mean" else 1)
    ridge = Ridge(alpha).fit(x, y, row_weights)
    assert_close(network.layers[0].weights, ridge.coef_.T, tolerance_factor=1e5)
    assert history.epochs < (8 if optimizer == LevenbergMarquardt() else 50)
    assert history.loss[-1] == pytest.approx(network.loss(x, y, row_weights))
    assert network.training_precision == "float64"


def test_an_uncorrected_step_solves_the_damped_normal_equations(monkeypatch):
    monkeypatch.setattr(levenberg_marquardt, "_MAX_CORRECTIONS", 0)
    monkeypatch.setattr(levenberg_marquardt, "_BLOCK_ROWS", 16)
    network, x, y = make_regression((2, 3, 3, 2), 40, layer_norm=True, residual=True)
    row_weights = np.linspace(0, 2, 40)
    reference = ReferenceNetwork(network)
    outputs = reference.forward(x)[1][-1]
    # With residuals of 1 and 0, the gradient of one row's loss is a row of J.
    rows = [
        flatten_matrices(reference.gradient(x[[row]], outputs[[row]] - unit))
        * np.sqrt(row_weights[row] / row_weights.sum())
        for row in range(40)
        for unit in np.eye(2)
    ]
    gram = np.transpose(rows) @ rows
    gradient = flatten_matrices(reference.gradient(x, y, row_weights))
    step = np.linalg.solve(gram + 5 * gram.diagonal().mean() * np.eye(len(gram)), -gradient)
    network.train(x, y, row_weights=row_weights, optimizer=LevenbergMarquardt(5), epochs=1)
    assert_close(network.weights, reference.weights + step, tolerance_factor=100)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_smooth_function_is_fitted_to_four_digits(dtype):
    x = np.random.default_rng(0).uniform(-1, 1, (600, 2))
    y = np.sin(2 * x[:, 0]) * np.exp(x[:, 1])
    network = Network.of_sizes([2, 8, 8, 1], "tanh", seed=0, dtype=dtype)
    history = network.train(x[:400], y[:400], optimizer=LevenbergMarquardt(), epochs=50)
    assert (np.diff(history.loss) < 0).all()
    assert np.std(network.predict(x[400:]) - y[400:]) < 1e-4  # without corrections, about 1e-3
    assert network.weights.dtype == history.snapshots.dtype == dtype


def test_lbfgs_converges_to_logistic_regression():
    network, x, y = make_problem([3, 3], 80, l2=0.05)
    network.train(x, y, optimizer=LBFGS(), epochs=500)
    expected = LogisticRegression(alpha=0.05 * 80, tol=1e-12).fit(x, y).predict_proba(x)
    assert_close(network(x), expected, tolerance_factor=1e6)


def test_the_evidence_update_converges_to_bayesian_ridge_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 10))
    x -= x.mean(axis=0)
    y = x @ rng.normal(0, 0.3, 10) + rng.normal(size=300)
    network = Network.of_sizes([10, 1], seed=0, dtype="float64")
    assert np.isnan(network.estimated_l2)
    network.train(x, y, optimizer=LevenbergMarquardt(bayesian=True), epochs=200)
    ridge = BayesianRidge(tol=1e-10).fit(x, y)
    # scikit-learn does not count the intercept as a parameter, which changes the result by 1/300.
    assert network.estimated_l2 * 300 == pytest.approx(ridge.lambda_ / ridge.alpha_, rel=0.005)


def test_bayesian_regularization_prevents_overfitting():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (500, 2))
    y = np.sin(3 * x[:, 0]) + x[:, 1]
    noisy_y = y[:150] + rng.normal(0, 0.2, 150)
    errors = []
    for is_bayesian in (False, True):
        network = Network.of_sizes([2, 20, 1], "tanh", seed=0)
        network.train(x[:150], noisy_y, optimizer=LevenbergMarquardt(bayesian=is_bayesian))
        errors.append(np.std(network.predict(x[150:]) - y[150:]))
    assert errors[1] < 0.08 < errors[0] / 2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("optimizer", STATEFUL_OPTIMIZERS)
def test_training_continues_bit_identically_from_a_file(optimizer, dtype, tmp_path):
    uninterrupted, x, y = make_regression(dtype=dtype)
    network = copy.deepcopy(uninterrupted)
    options = {"optimizer": optimizer, "validation": (x[:9], y[:9]), "patience": 50}
    uninterrupted.train(x, y, epochs=9, **options)
    network.train(x, y, epochs=9, callback=lambda model: model.history.epochs == 5, **options)
    network = reload_model(network, tmp_path)
    network.train(x, y, epochs=9, resume=True, **options)
    assert_array_equal(network.weights, uninterrupted.weights)
    assert_array_equal(network.history.loss, uninterrupted.history.loss)
    assert_array_equal(network.weights, network.history.snapshots[network.history.best_epoch])


@pytest.mark.parametrize("optimizer", STATEFUL_OPTIMIZERS)
def test_an_interrupt_at_any_poll_resumes_exactly(optimizer, monkeypatch):
    network, x, y = make_regression()
    uninterrupted = Population(network, [0, 1])
    population = copy.deepcopy(uninterrupted)
    uninterrupted.train(x, y, optimizer=optimizer, epochs=4)
    interrupt_count = 0
    remaining_polls = 1

    def poll(*_):
        nonlocal remaining_polls
        remaining_polls -= 1
        if not remaining_polls:
            raise KeyboardInterrupt

    monkeypatch.setattr(TrainingLoop, "_report_progress", poll)
    while population.history.epochs < 4:
        try:
            population.train(x, y, optimizer=optimizer, epochs=4, resume=True)
        except KeyboardInterrupt:
            interrupt_count += 1
            remaining_polls = interrupt_count + 1
    assert interrupt_count > 3
    assert_array_equal(population.weights, uninterrupted.weights)
    assert_array_equal(population.history.loss, uninterrupted.history.loss)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_members_match_single_networks(optimizer):
    network, x, y = make_regression((2, 14, 14, 1), 200)  # large enough for concurrent members
    thread_counts = [library["num_threads"] for library in threadpool_info()]
    population = Population(network, range(3), l2=[0, 0.01, 0.1])
    members = [population[index] for index in range(3)]
    rows = [np.arange(200), np.arange(150), np.arange(50, 200)]
    population.train(x, y, optimizer=optimizer, epochs=3, rows=rows)
    for index, member in enumerate(members):
        member.train(x[rows[index]], y[rows[index]], optimizer=optimizer, epochs=3)
        assert_array_equal(member.weights, population.weights[index])
    assert [library["num_threads"] for library in threadpool_info()] == thread_counts


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_converged_network_learns_new_targets(optimizer):
    network, x, y = make_regression((2, 3, 1), hidden="relu", dtype="float32")
    assert network.train(x, y, optimizer=optimizer, epochs=5000).epochs < 5000
    loss = network.loss(x, y + 1)
    network.train(x, y + 1, optimizer=optimizer, epochs=20)
    assert network.loss(x, y + 1) < loss / 2


def test_another_optimizer_discards_the_state():
    network, x, y = make_regression()
    network.train(x, y, optimizer=LBFGS(), epochs=5)
    network.train(x, y, optimizer=Adam(), epochs=1)
    fresh = Network(network.layers, weights=network.weights, dtype="float64")
    for model in (network, fresh):
        model.train(x, y, optimizer=LBFGS(), epochs=3)
    assert_array_equal(network.weights, fresh.weights)


def test_the_jacobian_is_never_stored_whole():
    network, x, y = make_regression((2, 30, 1), 40_000, threads=2)
    network.train(x[:9], y[:9], optimizer=LevenbergMarquardt(), epochs=1)
    tracemalloc.start()
    network.train(x, y, optimizer=LevenbergMarquardt(), epochs=1)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < len(x) * network.weights.nbytes / 4


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(
    "arguments",
    [
        {"batch_size": 32},
        {"dropout": 0.1},
        {"schedule": schedules.Cosine(5)},
        {"layer_rates": [1, 0]},
        {"steps_per_epoch": 2},
    ],
)
def test_an_option_without_effect_is_refused(optimizer, arguments):
    network, x, y = make_regression()
    with pytest.raises(InputError, match=f"does not support {next(iter(arguments))}"):
        network.train(x, y, optimizer=optimizer, **arguments)
    assert network.history.epochs == 0


@pytest.mark.parametrize(
    ("options", "optimizer", "message"),
    [
        ({"sizes": (2, 70, 70, 1)}, LevenbergMarquardt(), "at most 5,000 weights.*5,251.*L-BFGS"),
        ({"loss": "huber"}, LevenbergMarquardt(), "squared_error; got huber"),
        ({"l1": 0.1}, LBFGS(), "does not support l1"),
        ({"l2": 0.1}, LevenbergMarquardt(bayesian=True), "estimates l2"),
        ({}, LevenbergMarquardt(damping=0), "damping must be"),
        ({}, LBFGS(history_size=0), "history_size must be"),
        ({}, [LBFGS()], "for all members"),
    ],
)
def test_an_unsupported_problem_is_refused(options, optimizer, message):
    network, x, y = make_regression(**options)
    with pytest.raises(InputError, match=message):
        network.train(x, y, optimizer=optimizer)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_bad_data_changes_nothing(optimizer):
    network, x, y = make_regression()
    weights = network.weights.copy()
    with pytest.raises(InputError, match="instead of batches"):
        network.train([(x, y)], optimizer=optimizer)
    with pytest.raises(DivergenceError):
        network.train(x, y * 1e200, optimizer=optimizer)
    x[3, 1] = np.nan
    with pytest.raises(InputError, match=r"x\[3, 1\]"):
        network.train(x, y, optimizer=optimizer)
    assert_array_equal(network.weights, weights)
