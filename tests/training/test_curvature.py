"""The Hessian and its extreme eigenvalues."""

import numpy as np
import pytest
from cases import assert_close, flatten_matrices, make_problem
from reference import ReferenceNetwork
from scipy.sparse import csr_array

from glassnet import InputError, Network
from glassnet.training import curvature


def compute_reference_hessian(network, x, y, row_weights):
    weights = network.weights.copy()
    rows = []
    for step in 1e-6 * np.eye(len(weights)):
        gradients = []
        for point in (weights + step, weights - step):
            network.weights = point
            gradients.append(
                flatten_matrices(ReferenceNetwork(network).gradient(x, y, row_weights))
            )
        rows.append((gradients[0] - gradients[1]) / 2e-6)
    network.weights = weights
    return np.array(rows)


@pytest.mark.parametrize(
    "options",
    [
        {"hidden": "relu", "l2": 0.1},
        {"output": "identity", "reduction": "sum", "layer_norm": True, "residual": True},
    ],
)
def test_hessian_and_eigenpairs_match_the_reference(options, monkeypatch):
    monkeypatch.setattr(curvature, "_BLOCK_ROWS", 16)
    network, x, y = make_problem([2, 4, 4, 2], 30, **options)
    row_weights = np.linspace(0, 3, 30)
    expected = compute_reference_hessian(network, x, y, row_weights)
    assert_close(network.hessian(x, y, row_weights), expected, tolerance_factor=1e5)

    spectrum = np.linalg.eigvalsh(expected)
    for smallest, expected_values in [(False, spectrum[::-1][:3]), (True, spectrum[:3])]:
        values, vectors, residuals = network.hessian_eigenvalues(
            csr_array(x), y, row_weights, count=3, smallest=smallest
        )
        assert values == pytest.approx(expected_values, abs=1e-6 * spectrum[-1])
        errors = np.linalg.norm(vectors @ expected - values[:, None] * vectors, axis=1)
        assert errors == pytest.approx(residuals, abs=1e-6 * spectrum[-1])


def test_hessian_of_a_float32_linear_model_is_the_gram_matrix():
    network, x, y = make_problem([5, 1], 50, output="identity", dtype="float32", l2=0.5)
    design = np.column_stack([np.ones(50), x])
    expected = design.T @ design / 50 + np.diag([0, 0.5, 0.5, 0.5, 0.5, 0.5])
    assert_close(network.hessian(x, y), expected, tolerance_factor=1e5)


def test_a_row_on_a_kink_adds_no_spike():
    network, x, y = make_problem([2, 3, 1], 20, "relu", "identity")
    network.layers[0].biases = np.zeros(3)
    x[0] = 0  # every pre-activation of this row is exactly 0
    assert abs(network.hessian(x, y)).max() < 2 * abs(network.hessian(x[1:], y[1:])).max()


def test_repeated_eigenvalues_are_found_by_a_complete_run():
    network = Network.of_sizes([1, 3], seed=0)  # three independent copies of one regression
    x = np.array([1.0, -1.0]) * 2
    values = network.hessian_eigenvalues(x, np.zeros((2, 3)), count=6).values
    assert values == pytest.approx([4, 4, 4, 1, 1, 1])


def test_a_large_network_has_eigenvalues_but_no_hessian():
    network, x, y = make_problem([20, 70, 70, 2], 40, "relu")
    with pytest.raises(InputError, match=r"at most 5,000 weights.*hessian_eigenvalues"):
        network.hessian(x, y)
    with pytest.raises(InputError, match="count must be at most"):
        network.hessian_eigenvalues(x, y, count=10_000)
    (value,), (vector,), _ = network.hessian_eigenvalues(x, y)
    weights = network.weights.copy()
    gradients = []
    for sign in (1, -1):
        network.weights = weights + sign * 1e-7 * vector
        gradients.append(flatten_matrices(ReferenceNetwork(network).gradient(x, y)))
    assert_close((gradients[0] - gradients[1]) / 2e-7, value * vector, tolerance_factor=1e7)
