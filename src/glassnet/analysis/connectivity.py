"""The weights and gradients of the neurons that the network diagram draws."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.layers import group_tied_levels
from glassnet.utils.typing import Array

_MAX_NEURONS = 8  # per layer


class Connectivity(NamedTuple):
    """The part of a network that the diagram draws.

    epochs: (frames,).
    shown: the 0-based indices of the drawn units; one array for the inputs, then one per layer.
    weights: per layer, (frames, drawn neurons, 1 + drawn inputs). Column 0 is the bias.
    gradients: the derivatives of the cost by `weights`, in the same shapes.
    """

    epochs: Array
    shown: list[Array]
    weights: list[Array]
    gradients: list[Array]


def compute_connectivity(context: InspectionContext) -> Connectivity:
    """Select the most influential units of each layer, with their connections."""
    architecture = context.architecture
    weight_history = context.weight_history
    dataset = context.get_dataset(passes=3 * len(weight_history))
    _, gradients = context.objective.compute_costs_and_gradients(weight_history, dataset)

    output_matrix = architecture.get_matrices(weight_history[-1])[-1]
    influences = [*context.influence, np.abs(output_matrix).sum(axis=1)]
    unit_indices = []
    for levels in group_tied_levels(architecture):
        # Both ends of a residual connection are drawn.
        influence = np.sum([influences[level] for level in levels], axis=0)
        unit_indices += [find_largest_indices(influence, _MAX_NEURONS)] * len(levels)

    def select_submatrices(vectors: Array) -> list[Array]:
        layers = zip(architecture.get_matrices(vectors), pairwise(unit_indices), strict=True)
        return [
            matrices[:, neuron_indices][:, :, [0, *(input_indices + 1)]]
            for matrices, (input_indices, neuron_indices) in layers
        ]

    return Connectivity(
        epochs=context.epochs,
        shown=unit_indices,
        weights=select_submatrices(weight_history),
        gradients=select_submatrices(gradients),
    )


def find_largest_indices(values: Array, count: int) -> Array:
    """Return the indices of the `count` largest `values`, sorted. Ties favor the lower index."""
    return np.sort(np.argsort(-values, kind="stable")[:count])
