"""Weight initialization from seeds.

Shapes: P is the number of members, and M the number of weights per member.
"""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from glassnet.nn.architecture import Architecture
from glassnet.nn.hashing import GOLDEN_GAMMA, splitmix64
from glassnet.utils.typing import Array

_BLOCK_ELEMENTS = 1 << 16  # are hashed at a time, since hashing needs several temporary arrays

# Weights are uniform in [-bound, bound].
INIT_BOUNDS: dict[str, Callable[[int, int], float]] = {
    "glorot": lambda input_count, neuron_count: (6 / (input_count + neuron_count)) ** 0.5,
    "he": lambda input_count, neuron_count: (6 / input_count) ** 0.5,
}


def draw_layer_weights(
    input_count: int, neuron_count: int, init: str, seeds: Array, layer_index: int
) -> Array:
    """Draw one flattened layer per seed, with zero biases: P × (neuron_count · (1 + input_count)).

    init: a key of `INIT_BOUNDS`.
    layer_index: selects the random stream, so that layers of equal size get different weights.
    """
    stream_keys = splitmix64(splitmix64(seeds.astype(np.uint64)) + np.uint64(layer_index))
    weights = np.empty((len(seeds), neuron_count * (1 + input_count)))
    block_size = 1 + _BLOCK_ELEMENTS // len(seeds)
    for start in range(0, weights.shape[1], block_size):
        block = weights[:, start : start + block_size]
        counters = np.arange(start, start + block.shape[1], dtype=np.uint64) * GOLDEN_GAMMA
        block[:] = splitmix64(stream_keys[:, None] + counters).view(np.int64) / 2.0**63
    weights[:, :: 1 + input_count] = 0
    weights *= INIT_BOUNDS[init](input_count, neuron_count)
    return weights


def initialize_layers(
    architecture: Architecture, weights: Array, seeds: Array, inits: Sequence[str]
) -> None:
    """Draw every layer of `weights` (P × M) in place; embedding parameters are left unchanged.

    seeds: one per member.
    inits: one key of `INIT_BOUNDS` per layer.
    """
    for layer_index, matrix in enumerate(architecture.get_linear_matrices(weights)):
        input_count, neuron_count = architecture.sizes[layer_index : layer_index + 2]
        layer_weights = draw_layer_weights(
            input_count, neuron_count, inits[layer_index], seeds, layer_index
        )
        matrix[:] = layer_weights.reshape(matrix.shape)
    initialize_constants(architecture, weights)


def initialize_constants(architecture: Architecture, weights: Array) -> None:
    """Set the parameters in `weights` (… × M) that are not drawn at random, in place."""
    for parameter in chain(*architecture.stages.parameters):
        if parameter.initial_value is not None:
            architecture.get_parameter(weights, parameter)[:] = parameter.initial_value
