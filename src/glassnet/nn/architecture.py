"""A network's architecture, and the layout of its flat weight vector.

The layers are stored in order. A layer is a row-major matrix with one row per neuron: the bias,
one weight per input, and then any other parameters that the layer declares. The bias is thus the
weight of a constant input 1. The parameters of the embeddings, if there are any, come last.

Shapes: M is the length of the weight vector, and E the number of embeddings.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, pairwise

import numpy as np

from glassnet.errors import InputError
from glassnet.nn.activations import SOFTMAX, ActivationKey
from glassnet.nn.embeddings import PARAMETERS_PER_EMBEDDING, Embedding
from glassnet.nn.layers import LayerOptions, declare_network
from glassnet.nn.stages import Parameter, StageList
from glassnet.utils.typing import Array

MAX_WEIGHT_COUNT = 500_000_000


@dataclass(frozen=True)
class Architecture:
    """The layer sizes, activations and embeddings of a network, without its weights."""

    sizes: tuple[int, ...]  # the first layer's input count, then each layer's neuron count
    activations: tuple[ActivationKey, ...]  # one per layer
    embeddings: tuple[Embedding, ...] = ()  # if given, these are the first layer's inputs
    layer_options: tuple[LayerOptions, ...] = ()  # one per layer; by default, no optional parts

    def __post_init__(self) -> None:
        if not self.layer_options:
            object.__setattr__(self, "layer_options", (LayerOptions(),) * (len(self.sizes) - 1))

    def __hash__(self) -> int:
        # Engines look up cached layouts on every call, and there can be thousands of embeddings.
        return hash(self.sizes)

    @cached_property
    def column_count(self) -> int:
        """The number of columns in the input data."""
        if self.embeddings:
            return 1 + max(embedding.column_index for embedding in self.embeddings)
        return self.sizes[0]

    @cached_property
    def stages(self) -> StageList:
        """The layers' parameters, and the stages that compute their outputs and gradients."""
        has_softmax = SOFTMAX in self.activations
        return declare_network(self.sizes, self.layer_options, has_softmax, bool(self.embeddings))

    @cached_property
    def matrix_shapes(self) -> tuple[tuple[int, int], ...]:
        """The shape of each layer's matrix: (neuron count, parameter count per neuron)."""
        column_counts = (parameters[-1].columns.stop for parameters in self.stages.parameters)
        return tuple(zip(self.sizes[1:], column_counts, strict=True))

    @cached_property
    def layer_offsets(self) -> tuple[int, ...]:
        """The offset of each layer in the weight vector, then the end of the last layer."""
        matrix_sizes = (row_count * column_count for row_count, column_count in self.matrix_shapes)
        return (0, *accumulate(matrix_sizes))

    @cached_property
    def weight_count(self) -> int:
        """M, which includes biases and embedding parameters."""
        return self.layer_offsets[-1] + PARAMETERS_PER_EMBEDDING * len(self.embeddings)

    @cached_property
    def penalty_mask(self) -> Array:
        """Where penalties and weight decay apply (M): only to the weights of inputs."""
        mask = np.zeros(self.weight_count, bool)
        for parameter in chain(*self.stages.parameters):
            self.get_parameter(mask, parameter)[:] = parameter.is_penalized
        return mask

    def get_weight_index(self, layer: int, neuron: int, input: int) -> int:
        """Return a weight's index in the weight vector.

        `layer`, `neuron` and `input` are 1-based; input 0 is the bias.
        """
        layer_count = len(self.matrix_shapes)
        if not 1 <= layer <= layer_count:
            raise IndexError(f"layer must be between 1 and {layer_count}; got {layer}")
        neuron_count, column_count = self.matrix_shapes[layer - 1]
        input_count = self.sizes[layer - 1]
        if not (1 <= neuron <= neuron_count and 0 <= input <= input_count):
            raise IndexError(
                f"in layer {layer}, neuron must be between 1 and {neuron_count} and input between "
                f"0 (the bias) and {input_count}; got neuron {neuron}, input {input}"
            )
        return self.layer_offsets[layer - 1] + (neuron - 1) * column_count + input

    def get_matrices(self, weights: Array) -> list[Array]:
        """Return one view of `weights` (… × M) per layer: … × neurons × parameters."""
        bounds = pairwise(self.layer_offsets)
        return [
            weights[..., start:end].reshape(*weights.shape[:-1], *matrix_shape)
            for (start, end), matrix_shape in zip(bounds, self.matrix_shapes, strict=True)
        ]

    def get_linear_matrices(self, weights: Array) -> list[Array]:
        """Like `get_matrices`, but only the biases and weights: … × neurons × (1 + inputs)."""
        layers = zip(self.get_matrices(weights), self.sizes[:-1], strict=True)
        return [matrix[..., : 1 + input_count] for matrix, input_count in layers]

    def get_parameter(self, weights: Array, parameter: Parameter) -> Array:
        """Return a view of `parameter` in `weights` (… × M): … × neurons × its columns."""
        start, end = self.layer_offsets[parameter.layer_index : parameter.layer_index + 2]
        matrix_shape = self.matrix_shapes[parameter.layer_index]
        matrix = weights[..., start:end].reshape(*weights.shape[:-1], *matrix_shape)
        return matrix[..., parameter.columns]

    def slice_layers(self, start: int, end: int) -> "Architecture":
        """Return the layers with indices from `start` to `end` - 1 as a network of their own."""
        return Architecture(
            sizes=self.sizes[start : end + 1],
            activations=self.activations[start:end],
            embeddings=() if start else self.embeddings,
            layer_options=self.layer_options[start:end],
        )

    def get_embedding_parameters(self, weights: Array) -> Array:
        """Return a view of the embedding parameters in `weights` (… × M): … × E × 3."""
        parameters = weights[..., self.layer_offsets[-1] :]
        return parameters.reshape(*weights.shape[:-1], -1, PARAMETERS_PER_EMBEDDING)

    def expand_per_weight(self, layer_values: Sequence[float]) -> Array:
        """Repeat each layer's value for all of its weights (M).

        layer_values: one per layer, then one for the embeddings if there are any.
            If it is empty, every weight gets 1.
        """
        if not layer_values:
            return np.ones(self.weight_count)
        weight_counts = np.diff([*self.layer_offsets, self.weight_count])
        return np.repeat(layer_values, weight_counts[: len(layer_values)])


def select_hidden_options(
    sizes: Sequence[int], layer_norm: bool, residual: bool
) -> tuple[LayerOptions, ...]:
    """Return the options of every layer, for a network whose hidden layers are built alike.

    sizes: the input count, then each layer's neuron count.
    layer_norm: applies to every hidden layer.
    residual: applies to every hidden layer that follows a hidden layer of the same size.
    """
    hidden_sizes = tuple(sizes[1:-1])
    options = [
        LayerOptions(layer_norm, residual and size == previous_size)
        for previous_size, size in pairwise((None, *hidden_sizes))
    ]
    if layer_norm and not hidden_sizes:
        raise InputError("layer_norm=True needs a hidden layer")
    if residual and not any(layer.residual for layer in options):
        raise InputError(
            "residual=True needs two consecutive hidden layers of the same size; "
            f"the hidden layer sizes are {hidden_sizes}"
        )
    for (input_count, neuron_count), layer in zip(pairwise(sizes), options, strict=False):
        check_layer_options(input_count, neuron_count, layer)
    return (*options, LayerOptions())


def check_architecture(architecture: Architecture) -> Architecture:
    """Return `architecture`; raise InputError if a layer cannot have its options."""
    layers = zip(pairwise(architecture.sizes), architecture.layer_options, strict=True)
    for (input_count, neuron_count), options in layers:
        check_layer_options(input_count, neuron_count, options)
    for name, is_set in architecture.layer_options[-1]._asdict().items():
        if is_set:
            raise InputError(f"{name} is for hidden layers, but the last layer has {name}=True")
    return architecture


def check_layer_options(input_count: int, neuron_count: int, options: LayerOptions) -> None:
    """Raise InputError if a layer of this size cannot have `options`."""
    if options.layer_norm and neuron_count < 2:
        raise InputError("layer_norm needs at least 2 neurons: it would make 1 neuron constant")
    if options.residual and input_count != neuron_count:
        raise InputError(
            "a residual layer adds its inputs to its outputs, so it needs as many neurons as "
            f"inputs; got {input_count} inputs and {neuron_count} neurons"
        )


def check_weight_count(count: int) -> int:
    """Return `count`; raise InputError if it exceeds `MAX_WEIGHT_COUNT`."""
    if count > MAX_WEIGHT_COUNT:
        raise InputError(f"the total weight count is {count:,}; the limit is {MAX_WEIGHT_COUNT:,}")
    return count
