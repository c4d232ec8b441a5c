"""A network's computation as data: lists of stages, each of which reads and writes named tensors.

`layers.py` declares the stages. An engine executes them in order; it may fuse adjacent stages, and
reuse the memory of a tensor that no later stage reads.

Shapes: B data rows, and I inputs and O neurons of a layer.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from glassnet.nn.formula import Formula
from glassnet.nn.tracing import Value, trace_formula

type StageFunction = Callable[..., Value]  # takes one value per input of the stage, then `math`


class Operation(Enum):
    """What a stage computes. The comments list its inputs, then its outputs."""

    # Matrix products. W is the layer's biases and weights, and x gains a constant input 1.
    LINEAR = auto()  # x → z = W x
    INPUT_GRADIENT = auto()  # dz → dx = Wᵀ dz
    WEIGHT_GRADIENT = auto()  # dz, x → the gradient of W, Σ dz xᵀ over the rows

    # These apply the network's own activations and loss.
    ACTIVATION = auto()  # z → f(z), f′(z); in a hidden layer, both times the dropout mask
    SOFTMAX = auto()  # z → softmax(z)
    LOSS = auto()  # z, then the outputs of the last ACTIVATION or SOFTMAX → dz

    # These apply the stage's formula to every element of its inputs, which are broadcast to B × O.
    ELEMENTWISE = auto()  # → B × O; or B, if every input has one value per row
    MEAN_OVER_NEURONS = auto()  # → B
    SUM_OVER_ROWS = auto()  # → O, the gradient of the parameter that is the stage's output


class Tensor(NamedTuple):
    """An intermediate value of B × `width`. A name `d_x` means dloss/dx."""

    layer_index: int  # -1 for the inputs of the first layer
    name: str
    width: int
    is_per_row: bool = False  # `width` is 1, and the value applies to all neurons


class Parameter(NamedTuple):
    """Trainable values: columns of a layer's matrix, which has one row per neuron."""

    layer_index: int
    name: str
    first_column: int
    column_count: int
    initial_value: float | None  # None if it is drawn at random
    is_penalized: bool

    @property
    def columns(self) -> slice:
        return slice(self.first_column, self.first_column + self.column_count)


class Stage(NamedTuple):
    """One operation of one layer. A formula reads only parameters of that layer, of one column."""

    operation: Operation
    layer_index: int
    inputs: tuple[Tensor | Parameter, ...]
    outputs: tuple[Tensor | Parameter, ...]
    formula: Formula | None = None


class LayerTensors(NamedTuple):
    """The tensors that every layer has."""

    inputs: Tensor
    sums: Tensor  # z = W x
    outputs: Tensor
    deltas: Tensor  # dz


class StageList(NamedTuple):
    """Everything that a network computes for a batch, after its embeddings."""

    forward: tuple[Stage, ...]
    backward: tuple[Stage, ...]  # the LOSS, then the layers from last to first
    gradients: tuple[Stage, ...]  # of the parameters, in the order of the weight vector
    parameters: tuple[tuple[Parameter, ...], ...]  # per layer
    layers: tuple[LayerTensors, ...]
    input_gradient: Tensor | None  # dloss/dx of the first layer, which only embeddings need


@cache
def trace_stage_function(function: StageFunction) -> Formula:
    """Return the expression graph of `function`, which returns one value."""
    *input_names, _ = inspect.signature(function).parameters
    return trace_formula(function, *input_names, has_derivative=False)


@dataclass
class LayerBuilder:
    """Records the parameters and stages that one layer declares, in order."""

    index: int
    neuron_count: int
    parameters: list[Parameter] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    _outputs: set[Tensor | Parameter] = field(default_factory=set)

    def add_parameter(
        self,
        name: str,
        initial_value: float | None,
        column_count: int = 1,
        is_penalized: bool = False,
    ) -> Parameter:
        """Append `column_count` columns to the layer's matrix."""
        first_column = sum(parameter.column_count for parameter in self.parameters)
        self.parameters.append(
            Parameter(self.index, name, first_column, column_count, initial_value, is_penalized)
        )
        return self.parameters[-1]

    def create_tensor(self, name: str, width: int | None = None) -> Tensor:
        """Return a tensor of this layer, by default with one value per neuron and row."""
        return Tensor(self.index, name, width or self.neuron_count)

    def add_stage(
        self,
        operation: Operation,
        inputs: tuple[Tensor | Parameter, ...],
        outputs: tuple[Tensor | Parameter, ...],
        function: StageFunction | None = None,
    ) -> None:
        """Append a stage. Each output must be new, since a name identifies a tensor."""
        assert self._outputs.isdisjoint(outputs), f"{outputs} is declared twice"
        self._outputs.update(outputs)
        formula = trace_stage_function(function) if function else None
        if formula:  # kernels check no bounds
            tensors = [operand for operand in inputs if isinstance(operand, Tensor)]
            assert all(tensor.is_per_row or tensor.width == self.neuron_count for tensor in tensors)
        self.stages.append(Stage(operation, self.index, inputs, outputs, formula))

    def map_elements(
        self, name: str, function: StageFunction, *inputs: Tensor | Parameter
    ) -> Tensor:
        """Declare the tensor `name` as `function` of each element of `inputs`."""
        output = self.create_tensor(name)
        if all(isinstance(operand, Tensor) and operand.is_per_row for operand in inputs):
            output = Tensor(self.index, name, width=1, is_per_row=True)
        self.add_stage(Operation.ELEMENTWISE, inputs, (output,), function)
        return output

    def average_over_neurons(
        self, name: str, function: StageFunction, *inputs: Tensor | Parameter
    ) -> Tensor:
        """Declare the tensor `name` as each row's mean of `function`."""
        output = Tensor(self.index, name, width=1, is_per_row=True)
        self.add_stage(Operation.MEAN_OVER_NEURONS, inputs, (output,), function)
        return output

    def set_gradient(
        self, parameter: Parameter, function: StageFunction, *inputs: Tensor | Parameter
    ) -> None:
        """Declare the gradient of `parameter` as each neuron's sum of `function` over the rows."""
        self.add_stage(Operation.SUM_OVER_ROWS, inputs, (parameter,), function)
