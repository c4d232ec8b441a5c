"""Per-row derivatives, against the NumPy reference and complex-step differentiation."""

import numpy as np
import pytest
from cases import EMBEDDING_ARCHITECTURE, assert_close, compute_embedding_loss, make_problem
from reference import ReferenceNetwork
from scipy.sparse import csr_array

from glassnet import InputError, Layer, Network
from glassnet.engine.interface import Dataset
from glassnet.training import jacobian

LAYER_OPTIONS = [{}, {"layer_norm": True, "residual": True}]


def differentiate(function, point):
    """Return the central differences of `function` along the last axis of `point`, stacked last."""
    steps = 1e-6 * np.eye(point.shape[-1])
    return np.stack([function(point + h) - function(point - h) for h in steps], axis=-1) / 2e-6


@pytest.mark.parametrize("options", LAYER_OPTIONS)
@pytest.mark.parametrize("output", ["identity", "sigmoid", "softmax"])
def test_weight_jacobian_matches_the_reference(options, output):
    network, x, _ = make_problem([3, 4, 4, 2], 19, "softplus", output, **options)
    weights = network.weights.copy()
    factors = np.linspace(0, 2, 19)

    def compute_outputs(point):
        network.weights = point
        return ReferenceNetwork(network).forward(x)[1][-1]

    expected = differentiate(compute_outputs, weights) * factors[:, None, None]
    for index in range(2):
        block = Dataset(x, None, factors)
        actual = jacobian.compute_weight_jacobian(
            network.objective.architecture, weights, block, index
        )
        assert_close(actual.T, expected[:, index], tolerance_factor=1e4)


def test_jacobians_pass_through_embeddings():
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 0.5, 89)
    x = np.array([[0.3, 2.0, -0.7]])
    # The loss's derivative by a target is minus the residual, which is the output where y = 0.
    y = np.zeros((1, 2))
    outputs = -differentiate(lambda targets: compute_embedding_loss(weights, x, targets), y)
    by_weights = [
        jacobian.compute_weight_jacobian(EMBEDDING_ARCHITECTURE, weights, Dataset(x), index)[:, 0]
        for index in range(2)
    ]
    expected = differentiate(lambda point: compute_embedding_loss(point, x, y), weights)
    assert_close(outputs @ by_weights, expected, tolerance_factor=1e4)

    (by_inputs,) = jacobian.compute_input_jacobian(EMBEDDING_ARCHITECTURE, weights, x)
    expected = differentiate(lambda point: compute_embedding_loss(weights, point, y), x)
    assert_close(outputs @ by_inputs, expected, tolerance_factor=1e4)
    assert not by_inputs[:, 1].any()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("output", ["identity", "softmax"])
def test_input_jacobian_matches_the_reference(output, dtype, monkeypatch):
    monkeypatch.setattr(jacobian, "_BLOCK_ELEMENTS", 40)
    network, x, _ = make_problem([3, 4, 4, 2], 19, "silu", output, dtype=dtype)
    reference = ReferenceNetwork(network)
    expected = differentiate(lambda point: reference.forward(point)[1][-1], x.astype(float))
    factor = 1e4 if dtype == "float64" else 1
    assert network.jacobian(x).dtype == dtype
    assert_close(network.jacobian(x), expected, dtype, factor)
    assert_close(network.jacobian(csr_array(x)), expected, dtype, factor)
    assert network.jacobian(x[:0]).shape == (0, 2, 3)


def test_input_jacobian_includes_a_residual_connection_of_the_first_layer():
    layers = [Layer(3, 3, "tanh", layer_norm=True, residual=True), Layer(3, 1, "identity")]
    network = Network(layers, seed=0, dtype="float64")
    x = np.random.default_rng(0).normal(size=(5, 3))
    expected = differentiate(lambda point: ReferenceNetwork(network).forward(point)[1][-1], x)
    assert_close(network.jacobian(x), expected, tolerance_factor=1e4)
    with pytest.raises(InputError, match="x has 2 columns"):
        network.jacobian(x[:, :2])
