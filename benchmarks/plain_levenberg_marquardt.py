"""A baseline: textbook Levenberg-Marquardt on a tanh network with one output, in NumPy."""

from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

MAX_DAMPING = 1e10


class PlainNetwork(NamedTuple):
    """Methods take flat weights, in the order of `Network.weights`."""

    sizes: tuple[int, ...]

    def draw_weights(self, seed):
        rng = np.random.default_rng(seed)
        return np.concatenate(
            [
                rng.normal(0, 0.5 / np.sqrt(inputs), neurons * (inputs + 1))
                for inputs, neurons in pairwise(self.sizes)
            ]
        )

    def run_forward(self, weights, x):
        """Return each layer's matrix and inputs, and the predictions (rows,)."""
        layers = []
        for inputs, neurons in pairwise(self.sizes):
            matrix, weights = np.split(weights, [neurons * (inputs + 1)])
            matrix = matrix.reshape(neurons, -1)
            activations = np.tanh(x) if layers else x
            layers.append((matrix, activations))
            x = activations @ matrix[:, 1:].T + matrix[:, 0]
        return layers, x[:, 0]

    def predict(self, weights, x):
        return self.run_forward(weights, x)[1]

    def compute_jacobian(self, weights, x):
        """Return d prediction / d weights: (rows, weights)."""
        deltas = np.ones((len(x), 1))
        blocks = []
        for matrix, activations in reversed(self.run_forward(weights, x)[0]):
            inputs = np.column_stack([np.ones(len(x)), activations])
            blocks.append((deltas[:, :, None] * inputs[:, None]).reshape(len(x), -1))
            deltas = deltas @ matrix[:, 1:] * (1 - activations**2)
        return np.hstack(blocks[::-1])


def fit_plainly(network, weights, x, y, iteration_count):
    """Return the weights after `iteration_count` iterations from `weights`."""
    damping = 1.0
    for _ in range(iteration_count):
        residuals = network.predict(weights, x) - y
        jacobian = network.compute_jacobian(weights, x)
        gram = jacobian.T @ jacobian
        gradient = jacobian.T @ residuals
        while damping < MAX_DAMPING:
            with suppress(LinAlgError):
                factor = cho_factor(gram + damping * np.eye(len(gram)))
                candidate = weights - cho_solve(factor, gradient)
                if np.sum((network.predict(candidate, x) - y) ** 2) < residuals @ residuals:
                    weights = candidate
                    damping /= 3
                    break
            damping *= 2
    return weights
