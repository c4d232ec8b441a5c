"""Networks, data and assertions that several test modules use."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from reference import ReferenceNetwork

from glassnet import Network
from glassnet.nn.architecture import Architecture
from glassnet.nn.embeddings import Embedding

ROOT = Path(__file__).parent.parent
_NON_NEGATIVE_TARGET_LOSSES = ("binary_log_loss", "poisson", "tweedie")


def make_problem(
    sizes, row_count, hidden="tanh", output="softmax", seed=0, dtype="float64", **options
):
    """Return (network, x, y): a network with no zero weight, and data that is valid for its loss.

    hidden, output: the activations.
    options: passed to `Network.of_sizes`.
    """
    rng = np.random.default_rng(seed)
    if options.get("loss") == "quantile":
        options["loss_parameter"] = 0.8  # as in reference.LOSSES
    hidden = hidden if len(sizes) > 2 else "relu"
    network = Network.of_sizes(sizes, hidden, output, seed=seed, dtype=dtype, **options)
    for layer in network.layers:
        layer.biases = rng.normal(0, 0.3, layer.neurons)
        if layer.options.layer_norm:
            layer.gains = rng.uniform(0.5, 1.5, layer.neurons)
            layer.shifts = rng.normal(0, 0.3, layer.neurons)
    x = rng.normal(size=(row_count, sizes[0])).astype(dtype)
    signal = np.sin(x @ rng.normal(size=(sizes[0], sizes[-1])) * 2 / sizes[0] ** 0.5)
    if output == "softmax":
        return network, x, signal.argmax(axis=1)
    if network.objective.loss.name in _NON_NEGATIVE_TARGET_LOSSES:
        return network, x, (signal > 0).astype(float)
    return network, x, np.exp(signal) if network.objective.loss.name == "gamma" else signal


def assert_close(actual, expected, dtype="float64", tolerance_factor=1):
    """Assert equality up to the rounding error of `dtype`, relative to the largest expected value.

    tolerance_factor: multiplies the tolerance.
    """
    tolerance = tolerance_factor * (1e-12 if np.dtype(dtype) == np.float64 else 2e-5)
    scale = np.abs(expected).max() + 1e-30
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def flatten_matrices(matrices):
    """Concatenate one matrix per layer into a vector, in the order of `Network.weights`."""
    return np.concatenate([matrix.ravel() for matrix in matrices])


def check_against_reference(network, x, y, row_weights=None):
    """Assert that the outputs, loss and gradient of `network` match `ReferenceNetwork`."""
    reference = ReferenceNetwork(network)
    dtype = network.weights.dtype
    _, activations = reference.forward(x)
    assert_close(network(x), activations[-1], dtype, 10)
    assert_close(network.loss(x, y, row_weights), reference.loss(x, y, row_weights), dtype, 10)
    actual = network.gradient(x, y, row_weights)
    expected = reference.gradient(x, y, row_weights)
    assert [matrix.shape for matrix in actual] == [matrix.shape for matrix in expected]
    assert_close(flatten_matrices(actual), flatten_matrices(expected), dtype, 10)


# Every kind of embedding, on three columns. Column 1 holds category indices.
EMBEDDING_ARCHITECTURE = Architecture(
    sizes=(9, 5, 2),
    activations=("tanh", "identity"),
    embeddings=(
        Embedding("scaled", 0),
        Embedding("scaled", 2),
        *(Embedding("one_hot", 1, category_index) for category_index in range(3)),
        *(Embedding("wave", column_index) for column_index in (0, 2, 2)),
        Embedding("step", 0),
    ),
)


def compute_embedding_loss(weights, x, y):
    """Compute the mean squared-error loss of `EMBEDDING_ARCHITECTURE` in NumPy.

    weights: 89; x: rows × 3; y: rows × 2.
    """
    hidden_matrix = weights[:50].reshape(5, 10)
    output_matrix = weights[50:62].reshape(2, 6)
    amplitude, frequency, phase = weights[-27:].reshape(9, 3).T
    one_hot = x[:, [1]] == range(3)
    waves = np.cos(2 * np.pi * (frequency[5:8] * x[:, [0, 2, 2]] + phase[5:8]))
    step = np.tanh(np.exp(frequency[8]) * (x[:, 0] - phase[8]))
    inputs = np.column_stack([x[:, [0, 2]], one_hot, waves, step]) * amplitude
    hidden = np.tanh(inputs @ hidden_matrix[:, 1:].T + hidden_matrix[:, 0])
    outputs = hidden @ output_matrix[:, 1:].T + output_matrix[:, 0]
    return ((outputs - y) ** 2).sum(axis=1).mean() / 2


def run_python(*arguments, cwd=None, **environment):
    """Run Python in a subprocess, assert that it succeeds, and return the `CompletedProcess`.

    environment: additional environment variables.
    """
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests")} | environment,
        timeout=300,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result
