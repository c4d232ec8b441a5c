"""The curvature view, the types of the ends of restarts, and the comparison of optimizers."""

import numpy as np
import pytest
from cases import make_problem

from glassnet import SGD, Adam, MLPRegressor, Network, inspect
from glassnet.analysis import curvature
from glassnet.analysis.optimizer_paths import compare_optimizers

X = np.random.default_rng(1).normal(size=(50, 3)) * [3, 1, 0.5]
Y = X @ [1, -1, 2]
DESIGN_MATRIX = np.column_stack([np.ones(50), X])
LINEAR_EIGENVALUES = np.linalg.eigvalsh(DESIGN_MATRIX.T @ DESIGN_MATRIX / 50)[::-1]


@pytest.mark.parametrize("options", [{}, {"momentum": 0.5}, {"momentum": 0.5, "nesterov": True}])
def test_training_diverges_just_above_the_stability_limit(options):
    def train_network(learning_rate):
        network = Network.of_sizes([3, 1], seed=0, dtype=float)
        network.train(X, Y, epochs=300, batch_size=None, optimizer=SGD(learning_rate, **options))
        return network

    numbers = inspect(train_network(0.01), X, Y).curvature().numbers
    np.testing.assert_allclose(numbers.eigenvalues, LINEAR_EIGENVALUES, rtol=1e-6)
    np.testing.assert_allclose(numbers.sharpness, LINEAR_EIGENVALUES[0], rtol=1e-4)
    critical_rate = 0.01 * numbers.stability_limits[0] / numbers.sharpness[0]
    assert train_network(0.98 * critical_rate).loss(X, Y) < 1e-3
    assert train_network(1.02 * critical_rate).loss(X, Y) > 100


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_stability_limit_follows_each_call_of_train():
    network = Network.of_sizes([3, 1], seed=0)
    for optimizer in (SGD(0.1), Adam(), SGD(0.02)):
        network.train(X, Y, epochs=4, optimizer=optimizer)
    numbers = inspect(network, X, Y).curvature().numbers
    np.testing.assert_allclose(numbers.stability_limits, [20] * 5 + [np.nan] * 4 + [100] * 4)
    assert (inspect(network, X, Y).curvature(0.5).numbers.stability_limits == 4).all()
    estimator = MLPRegressor(solver="sgd", momentum=0, learning_rate_init=0.01, max_iter=3).fit(
        X, Y
    )
    np.testing.assert_allclose(inspect(estimator, X, Y).curvature().numbers.stability_limits, 200)


def test_large_network_gets_its_leading_eigenvalues():
    network, x, y = make_problem([10, 30, 3], 40)
    expected = np.linalg.eigvalsh(network.hessian(x, y))[::-1][:10]
    actual = inspect(network, x, y).curvature().numbers.eigenvalues
    np.testing.assert_allclose(actual, expected, atol=2e-3 * expected[0])


@pytest.mark.parametrize("max_full_spectrum_weights", [300, 0])
@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([0, 0, 0, 0], "saddle"),
        ([0, 1, 0, 0.2], "slope"),
        ([0, 1, 0, 1], "flat valley"),  # any product of 1 fits
        ([1], "minimum"),
    ],
)
def test_types_of_known_points(weights, expected, max_full_spectrum_weights, monkeypatch):
    """The network is a · b · x, or a · x, and the target is x."""
    monkeypatch.setattr(curvature, "MAX_FULL_SPECTRUM_WEIGHTS", max_full_spectrum_weights)
    sizes, weights = ([1, 1, 1], weights) if len(weights) > 1 else ([1, 1], [0, *weights])
    network = Network.of_sizes(sizes, "identity", weights=weights, dtype=float)
    x = np.linspace(-1, 1, 9)
    dataset = network.objective.prepare_dataset(x, x)
    assert curvature.classify_point(network.objective, network.weights, dataset, 0.2) == expected


def test_restarts_of_a_convex_cost_end_in_its_minimum():
    numbers = inspect(Network.of_sizes([3, 1], seed=0), X, Y).restarts(starts=4).numbers
    assert numbers.types == ("minimum",) * 4
    numbers = inspect(Network.of_sizes([3, 1], seed=0), X, 1000 * Y).restarts(starts=4).numbers
    assert numbers.types == ("slope",) * 4  # Adam's steps are too short for this target


@pytest.mark.parametrize("output", ["identity", "sigmoid", "softmax"])
def test_levenberg_marquardt_is_newtons_method_for_a_linear_model(output):
    """The Gauss-Newton matrix is then the Hessian, so few steps reach a gradient of 0."""
    network, x, y = make_problem([2, 3], 60, output=output, l2=0.01)
    context = inspect(network, x, y)._context
    *_, path = compare_optimizers(context, [0, 1], np.array([1.0, -1.0]), context.get_dataset())
    network.weights[:2] = path.points[8]
    assert np.abs(network.gradient(x, y)[0][0, :2]).max() < 1e-6
