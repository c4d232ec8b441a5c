"""A fully connected layer."""

import copy
import secrets

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from glassnet.engine import cpu
from glassnet.errors import InputError
from glassnet.nn.activations import (
    SOFTMAX,
    ActivationFunction,
    ActivationKey,
    get_default_init,
    resolve_activation,
)
from glassnet.nn.architecture import Architecture, check_layer_options, check_weight_count
from glassnet.nn.initialization import INIT_BOUNDS, draw_layer_weights, initialize_constants
from glassnet.nn.layers import LayerOptions
from glassnet.training.datasets import check_finite_inputs, check_inputs
from glassnet.utils.typing import Array
from glassnet.utils.validation import (
    assign_checked,
    check_boolean,
    check_choice,
    check_dtype,
    check_integer,
    check_seeds,
)


class Layer:
    """A fully connected layer: activation(x @ weights + biases).

    With `layer_norm` and `residual`, it computes x + activation(layer_norm(x @ weights + biases)).

    inputs, neurons: the number of inputs, and of outputs.
    activation: "identity", "sigmoid", "tanh", "relu", "leaky_relu", "silu", "gelu", "exp",
        "softplus", "elu", "mish" or "sin"; in a network's last layer, also "softmax". Or a function
        `(z, math)` that returns the activation and its derivative.
    layer_norm: whether to standardize each row's pre-activations over the neurons, and then apply
        `gains` and `shifts`.
    residual: whether to add the inputs to the outputs, which requires inputs == neurons.
    weights: (inputs, neurons). By default they are drawn at random.
    biases: (neurons,); zero by default.
    init: the distribution of the random weights, "glorot" or "he". By default "he" for the ReLU
        family, and otherwise "glorot".
    seed: for the random weights. Without it, the layer's network draws them from its own seed.
    dtype: float32 or float64. In a network, the network's dtype applies.
    """

    def __init__(
        self,
        inputs: int,
        neurons: int,
        activation: str | ActivationFunction = "identity",
        *,
        layer_norm: bool = False,
        residual: bool = False,
        weights: ArrayLike | None = None,
        biases: ArrayLike | None = None,
        init: str | None = None,
        seed: int | None = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        sizes = (check_integer("inputs", inputs), check_integer("neurons", neurons))
        options = LayerOptions(
            check_boolean("layer_norm", layer_norm), check_boolean("residual", residual)
        )
        check_layer_options(*sizes, options)
        # Read-only, because a network's engine would not follow a change.
        self._architecture = Architecture(sizes, (resolve_activation(activation),), (), (options,))
        self.init = check_choice("init", init or get_default_init(self.activation), INIT_BOUNDS)
        if activation == SOFTMAX and neurons < 2:
            raise InputError("a softmax needs at least 2 neurons; for two classes, use 1 sigmoid")
        # The parameters lie at an offset in a (1, M) buffer: the layer's own, then its network's.
        # Views are created on demand, because pickling would turn stored views into copies.
        weight_count = check_weight_count(self._architecture.weight_count)
        self._buffer = np.zeros((1, weight_count), check_dtype(dtype))
        initialize_constants(self._architecture, self._buffer)
        self._offset = 0
        self._is_initialized = False
        self._is_attached = False
        if biases is not None:
            self.biases = biases
        if weights is not None:
            self.weights = weights
        elif seed is not None:
            self._initialize_weights(check_seeds([seed]), 0)

    @property
    def inputs(self) -> int:
        """The number of inputs."""
        return self._architecture.sizes[0]

    @property
    def neurons(self) -> int:
        """The number of neurons, which is the number of outputs."""
        return self._architecture.sizes[1]

    @property
    def activation(self) -> ActivationKey:
        """The activation's name, or the expression graph of a user's function."""
        return self._architecture.activations[0]

    @property
    def options(self) -> LayerOptions:
        return self._architecture.layer_options[0]

    @property
    def layer_norm(self) -> bool:
        """Whether the layer applies layer normalization."""
        return self.options.layer_norm

    @property
    def residual(self) -> bool:
        """Whether the layer adds its inputs to its outputs."""
        return self.options.residual

    @property
    def matrix(self) -> Array:
        """A writable view of (neurons, 1 + inputs): each neuron's bias, then its weights.

        With layer norm, two more columns hold each neuron's gain and shift.
        """
        if not self._is_initialized:
            self._initialize_weights(check_seeds([secrets.randbits(63)]), 0)
        return self._get_view()

    @matrix.setter
    def matrix(self, values: ArrayLike) -> None:
        assign_checked("matrix", self._get_view(), values)
        self._is_initialized = True

    @property
    def weights(self) -> Array:
        """A writable view of (inputs, neurons): the weights, without the biases."""
        return self.matrix[:, 1 : 1 + self.inputs].T

    @weights.setter
    def weights(self, values: ArrayLike) -> None:
        assign_checked("weights", self._get_view()[:, 1 : 1 + self.inputs].T, values)
        self._is_initialized = True

    @property
    def biases(self) -> Array:
        """A writable view of (neurons,): each neuron's bias."""
        return self._get_view()[:, 0]

    @biases.setter
    def biases(self, values: ArrayLike) -> None:
        assign_checked("biases", self.biases, values)

    @property
    def gains(self) -> Array:
        """A writable view of (neurons,): the factors of the layer norm, initially 1."""
        return self._get_column("gains")

    @gains.setter
    def gains(self, values: ArrayLike) -> None:
        assign_checked("gains", self.gains, values)

    @property
    def shifts(self) -> Array:
        """A writable view of (neurons,): the offsets of the layer norm, initially 0."""
        return self._get_column("shifts")

    @shifts.setter
    def shifts(self, values: ArrayLike) -> None:
        assign_checked("shifts", self.shifts, values)

    def __call__(self, x: ArrayLike) -> Array:
        """Return the outputs (rows, neurons) for `x` (rows, inputs)."""
        architecture = self._architecture
        inputs = check_finite_inputs(check_inputs(architecture, self._buffer.dtype, x))
        return np.asarray(cpu.forward(architecture, self.matrix.reshape(1, -1), inputs)[0])

    def __repr__(self) -> str:
        flags = "".join(f", {name}=True" for name, on in self.options._asdict().items() if on)
        return f"Layer({self.inputs}, {self.neurons}, {self.activation!r}{flags})"

    def attach_to(self, buffer: Array, offset: int, seeds: Array, layer_index: int) -> "Layer":
        """Move the parameters into a network's `buffer` (1, M) at `offset`, and return the layer.

        A layer that already belongs to a network is copied. An uninitialized one is drawn from
        the network's `seeds` (1,) and its `layer_index`.
        """
        if not self._is_initialized:
            self._initialize_weights(seeds, layer_index)
        matrix = self.matrix
        layer = self
        if self._is_attached:
            layer = copy.copy(self)
        layer._buffer = buffer
        layer._offset = offset
        layer._is_attached = True
        layer.matrix = matrix
        return layer

    def replace_buffer(self, buffer: Array) -> None:
        """Use `buffer` (1, M), which must be a copy of the present one."""
        self._buffer = buffer

    def _get_column(self, name: str) -> Array:
        for parameter in self._architecture.stages.parameters[0]:
            if parameter.name == name:
                return self._get_view()[:, parameter.first_column]
        raise AttributeError(f"{self} has no {name}")

    def _get_view(self) -> Array:
        end = self._offset + self._architecture.weight_count
        return self._buffer[0, self._offset : end].reshape(self.neurons, -1)

    def _initialize_weights(self, seeds: Array, layer_index: int) -> None:
        drawn = draw_layer_weights(self.inputs, self.neurons, self.init, seeds, layer_index)
        self.weights = drawn.reshape(self.neurons, -1)[:, 1:].T
