"""The vectorized exp, tanh and log against NumPy's, with tolerances in machine epsilons."""

import numpy as np
import pytest

from glassnet import Layer, Network, Population

MAGNITUDES = np.concatenate([np.geomspace(1e-20, 1, 300), np.linspace(0, 80, 3001)])
PRE_ACTIVATIONS = np.concatenate([MAGNITUDES, -MAGNITUDES])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_relative_error_is_within_four_epsilons(dtype):
    z = PRE_ACTIVATIONS.astype(dtype).astype(np.longdouble)
    tolerance = 4 * np.finfo(dtype).eps
    for activation, expected in {"tanh": np.tanh(z), "sigmoid": 1 / (1 + np.exp(-z))}.items():
        outputs = Layer(1, 1, activation, weights=[[1]], dtype=dtype)(z)[:, 0]
        np.testing.assert_allclose(outputs, expected, rtol=tolerance)
    # One member per z, with z as its bias. Its log loss for y = 0 is log(1 + exp(z)).
    network = Network([Layer(1, 1, "sigmoid")], dtype=dtype)
    population = Population(network, range(len(z)), weights=np.column_stack([z, 0 * z]))
    np.testing.assert_allclose(population.loss([0], [0]), np.logaddexp(0, z), rtol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("activation", "lower_limit", "upper_limit"),
    [
        ("tanh", -1, 1),
        ("sigmoid", 0, 1),
        ("silu", 0, None),
        ("gelu", 0, None),
        ("softplus", 0, None),
        ("elu", -1, None),
        ("mish", 0, None),
    ],
)
def test_activations_saturate_without_overflow(activation, lower_limit, upper_limit, dtype):
    z = np.array([88, 89, 100, 709, 710, 1e4, 1e12], dtype)
    layer = Layer(1, 1, activation, weights=[[1]], dtype=dtype)
    np.testing.assert_allclose(layer(-z)[:, 0], lower_limit, atol=1e-30)
    np.testing.assert_array_equal(layer(z)[:, 0], z if upper_limit is None else upper_limit)
