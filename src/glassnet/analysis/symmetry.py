"""Weight-space symmetries: changes of the weights that leave a network's outputs unchanged.

The neurons of a hidden layer can be permuted. And if f(-z) = c - f(z), as for sigmoid and tanh, the
input of a neuron's activation can be negated while the next layer compensates.

With layer norm that input is negated by the neuron's gain and shift, not by its weights, which also
move the other neurons. All of such a layer's weights can be negated at once, along with its gains.
Layers that residual connections join can be permuted and flipped only together.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from glassnet.analysis.layers import get_norm_parameters, group_tied_levels
from glassnet.nn.activations import ActivationKey, get_activation
from glassnet.nn.architecture import Architecture
from glassnet.utils.typing import Array

_PROBE_INPUTS = np.append(0.0, np.geomspace(0.01, 50, 30))  # a user's activation may bend anywhere


class NeuronMatch(NamedTuple):
    """An assignment of one layer's neurons to those of a reference network.

    permutation: (neurons,), the index of the neuron that matches each reference neuron.
    is_flipped: (neurons,), whether that neuron has the opposite sign.
    distance: the largest root-mean-square difference between two matched neurons.
    """

    permutation: Array
    is_flipped: Array
    distance: float


@lru_cache(maxsize=64)
def find_symmetry_constant(activation: ActivationKey) -> float | None:
    """Return c if `activation` satisfies f(-z) = c - f(z), else None."""
    formula = get_activation(activation).formula
    sums = formula(_PROBE_INPUTS, np)[0] + formula(-_PROBE_INPUTS, np)[0]
    return float(sums[0]) if np.allclose(sums, sums[0]) else None


def match_neurons(reference: Array, other: Array, allow_flips: bool) -> NeuronMatch:
    """Match the neurons of two layers so that the squared differences are minimal.

    reference, other: (rows, neurons), the centered activations of each layer.
    allow_flips: whether a neuron may match the negation of another.
    """
    products = np.nan_to_num(reference.T @ other, posinf=0, neginf=0)
    similarities = np.abs(products) if allow_flips else products
    squared_norms = (reference**2).sum(axis=0)[:, None] + (other**2).sum(axis=0)
    squared_distances = np.nan_to_num(squared_norms - 2 * similarities, posinf=1e30)
    assignment = linear_sum_assignment(squared_distances)
    distance = (max(squared_distances[assignment].max(), 0) / len(other)) ** 0.5
    return NeuronMatch(
        permutation=assignment[1],
        is_flipped=allow_flips & (products[assignment] < 0),
        distance=float(distance),
    )


def match_layers(
    architecture: Architecture, reference: list[Array], other: list[Array]
) -> list[NeuronMatch]:
    """Return one match per hidden layer. Layers that residual connections join share theirs.

    reference, other: per hidden layer, its centered activations (rows, neurons).
    """
    matches = []
    for levels in group_tied_levels(architecture)[:-1]:
        layer_indices = [level - 1 for level in levels if level]
        if not layer_indices:
            continue
        stacked_reference = np.vstack([reference[index] for index in layer_indices])
        stacked_other = np.vstack([other[index] for index in layer_indices])
        if levels[0] == 0:  # the inputs fix the order and the signs
            neuron_count = architecture.sizes[0]
            distance = np.sqrt(((stacked_reference - stacked_other) ** 2).mean(axis=0).max())
            match = NeuronMatch(np.arange(neuron_count), np.zeros(neuron_count, bool), distance)
        else:
            activations = [architecture.activations[index] for index in layer_indices]
            allow_flips = None not in map(find_symmetry_constant, activations)
            match = match_neurons(stacked_reference, stacked_other, allow_flips)
        matches += [match] * len(layer_indices)
    return matches


def align_weights(
    architecture: Architecture, weights: Array, reference_weights: Array, matches: list[NeuronMatch]
) -> Array:
    """Return equivalent `weights` (M,), ordered and signed like `reference_weights` (M,).

    matches: from `match_layers`.
    """
    weights = weights.copy()
    matrices = architecture.get_matrices(weights)
    linear_matrices = architecture.get_linear_matrices(weights)
    reference_matrices = architecture.get_linear_matrices(reference_weights)
    constant = 0.0
    for layer_index, (permutation, is_flipped, _) in enumerate(matches):
        options = architecture.layer_options[layer_index]
        matrix = linear_matrices[layer_index]
        signs = np.where(is_flipped, -1, 1)
        matrices[layer_index][:] = matrices[layer_index][permutation]
        if options.layer_norm:
            gains, shifts = get_norm_parameters(architecture, weights, layer_index)
            similarity = np.vdot(matrix - matrix.mean(axis=0), reference_matrices[layer_index])
            layer_sign = -1 if similarity < 0 else 1
            matrix *= layer_sign
            gains *= layer_sign * signs
            shifts *= signs
        else:
            matrix *= signs[:, None]

        # A flipped neuron outputs c - a, so the next layer's biases absorb the constant c.
        # A residual connection adds that of the previous layer.
        own_constant = find_symmetry_constant(architecture.activations[layer_index]) or 0
        constant = own_constant + (constant if options.residual else 0)
        next_matrix = linear_matrices[layer_index + 1]
        outgoing = next_matrix[:, 1 + permutation]
        next_matrix[:, 0] += constant * outgoing[:, is_flipped].sum(axis=1)
        next_matrix[:, 1:] = outgoing * signs
    return weights
