"""The parts of a layer. Each declares its parameters, its forward stages and its backward stages.

A layer computes x + activation(layer_norm(W x + b)), where layer_norm and the residual connection
"x +" are optional. A part takes its input tensor and returns its output, with a function that
declares its backward pass, from dloss/doutput to dloss/dinput; see docs/backpropagation.md.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from glassnet.nn.stages import LayerBuilder, LayerTensors, Operation, Stage, StageList, Tensor
from glassnet.nn.tracing import Math, Value

LAYER_NORM_EPSILON = 1e-5  # added to the variance

type Backward = Callable[[Tensor], Tensor]
type Part = Callable[[LayerBuilder, Tensor], tuple[Tensor, Backward]]


class LayerOptions(NamedTuple):
    """The optional parts of a layer. Model files store these names."""

    layer_norm: bool = False
    residual: bool = False


def select_parts(options: LayerOptions, activation_part: Part) -> Part:
    """Return the layer that `options` describe."""
    parts: list[Part] = [declare_linear]
    if options.layer_norm:
        parts.append(declare_layer_norm)
    layer = chain_parts([*parts, activation_part])
    return add_residual_connection(layer) if options.residual else layer


def declare_linear(layer: LayerBuilder, x: Tensor) -> tuple[Tensor, Backward]:
    """z = W x + b."""
    biases = layer.add_parameter("biases", initial_value=0.0)
    weights = layer.add_parameter("weights", None, column_count=x.width, is_penalized=True)
    z = layer.create_tensor("sums")
    layer.add_stage(Operation.LINEAR, (x,), (z,))

    def backward(d_z: Tensor) -> Tensor:
        d_x = layer.create_tensor("d_inputs", x.width)
        layer.add_stage(Operation.WEIGHT_GRADIENT, (d_z, x), (biases, weights))
        layer.add_stage(Operation.INPUT_GRADIENT, (d_z,), (d_x,))
        return d_x

    return z, backward


def declare_layer_norm(layer: LayerBuilder, z: Tensor) -> tuple[Tensor, Backward]:
    """u = gain · n + shift, where n = (z - mean) / std over the neurons of each row."""
    gains = layer.add_parameter("gains", initial_value=1.0)
    shifts = layer.add_parameter("shifts", initial_value=0.0)
    mean = layer.average_over_neurons("mean", identity, z)
    variance = layer.average_over_neurons("variance", _square_deviation, z, mean)
    inverse_std = layer.map_elements("inverse_std", _invert_std, variance)
    n = layer.map_elements("normalized", _normalize, z, mean, inverse_std)
    u = layer.map_elements("rescaled", _rescale, n, gains, shifts)

    def backward(d_u: Tensor) -> Tensor:
        layer.set_gradient(shifts, identity, d_u)
        layer.set_gradient(gains, multiply, d_u, n)
        d_n = layer.map_elements("d_normalized", multiply, d_u, gains)
        offset = layer.average_over_neurons("mean_d_normalized", identity, d_n)
        slope = layer.average_over_neurons("mean_d_normalized_times_normalized", multiply, d_n, n)
        inputs = (d_n, n, offset, slope, inverse_std)
        return layer.map_elements(f"d_{z.name}", _project_gradient, *inputs)

    return u, backward


def _square_deviation(z: Value, mean: Value, math: Math) -> Value:
    return (z - mean) ** 2


def _invert_std(variance: Value, math: Math) -> Value:
    return 1 / math.sqrt(variance + LAYER_NORM_EPSILON)


def _normalize(z: Value, mean: Value, inverse_std: Value, math: Math) -> Value:
    return (z - mean) * inverse_std


def _rescale(n: Value, gain: Value, shift: Value, math: Math) -> Value:
    return gain * n + shift


def _project_gradient(
    d_n: Value, n: Value, offset: Value, slope: Value, inverse_std: Value, math: Math
) -> Value:
    # Shifting or scaling all of a row's z leaves n unchanged, so dz loses those two components.
    return (d_n - offset - slope * n) * inverse_std


def declare_activation(layer: LayerBuilder, z: Tensor) -> tuple[Tensor, Backward]:
    """a = f(z), in a hidden layer."""
    a, derivatives = _add_activation_stage(layer, z)

    def backward(d_a: Tensor) -> Tensor:
        return layer.map_elements(f"d_{z.name}", multiply, d_a, derivatives)

    return a, backward


def declare_output(layer: LayerBuilder, z: Tensor) -> tuple[Tensor, Backward]:
    """a = f(z), in the last layer."""
    a, derivatives = _add_activation_stage(layer, z)
    return a, lambda _: _add_loss_stage(layer, z, a, derivatives)


def declare_softmax(layer: LayerBuilder, z: Tensor) -> tuple[Tensor, Backward]:
    """a = softmax(z), in the last layer."""
    a = layer.create_tensor("activations")
    layer.add_stage(Operation.SOFTMAX, (z,), (a,))
    return a, lambda _: _add_loss_stage(layer, z, a)


def _add_activation_stage(layer: LayerBuilder, z: Tensor) -> tuple[Tensor, Tensor]:
    # f′(z) is cheapest to compute along with f(z), so it is stored for the backward pass.
    outputs = (layer.create_tensor("activations"), layer.create_tensor("derivatives"))
    layer.add_stage(Operation.ACTIVATION, (z,), outputs)
    return outputs


def _add_loss_stage(layer: LayerBuilder, z: Tensor, *activation_outputs: Tensor) -> Tensor:
    # The loss is differentiated together with the last activation, which keeps log losses finite.
    d_z = layer.create_tensor(f"d_{z.name}")
    layer.add_stage(Operation.LOSS, (z, *activation_outputs), (d_z,))
    return d_z


def add_residual_connection(branch: Part) -> Part:
    """Return the part x + branch(x)."""

    def declare_residual(layer: LayerBuilder, x: Tensor) -> tuple[Tensor, Backward]:
        a, branch_backward = branch(layer, x)
        y = layer.map_elements("outputs", add, x, a)

        def backward(d_y: Tensor) -> Tensor:
            # x reaches y by two paths, so it receives the sum of their gradients.
            return layer.map_elements("d_inputs_total", add, d_y, branch_backward(d_y))

        return y, backward

    return declare_residual


def chain_parts(parts: Sequence[Part]) -> Part:
    """Return the part that applies `parts` in order. Its backward pass is the chain rule."""

    def declare_chain(layer: LayerBuilder, value: Tensor) -> tuple[Tensor, Backward]:
        backward_passes = []
        for part in parts:
            value, part_backward = part(layer, value)
            backward_passes.append(part_backward)

        def backward(gradient: Tensor) -> Tensor:
            for part_backward in reversed(backward_passes):
                gradient = part_backward(gradient)
            return gradient

        return value, backward

    return declare_chain


def identity(x: Value, math: Math) -> Value:
    return x


def add(a: Value, b: Value, math: Math) -> Value:
    return a + b


def multiply(a: Value, b: Value, math: Math) -> Value:
    return a * b


@lru_cache(maxsize=256)
def declare_network(
    sizes: tuple[int, ...],
    layer_options: tuple[LayerOptions, ...],
    has_softmax: bool,
    needs_input_gradient: bool,
) -> StageList:
    """Declare every layer's stages.

    sizes: the first layer's input count, then each layer's neuron count.
    """
    # The builders share one list, which therefore is in execution order.
    stages: list[Stage] = []
    builders = [LayerBuilder(index, size, stages=stages) for index, size in enumerate(sizes[1:])]
    activation_parts: list[Part] = [declare_activation] * (len(builders) - 1)
    activation_parts.append(declare_softmax if has_softmax else declare_output)

    values = [Tensor(-1, "inputs", sizes[0])]
    backward_passes = []
    for builder, options, part in zip(builders, layer_options, activation_parts, strict=True):
        output, backward = select_parts(options, part)(builder, values[-1])
        values.append(output)
        backward_passes.append(backward)
    forward_count = len(stages)

    gradient = builders[-1].create_tensor("d_outputs")  # the LOSS stage does not read it
    for backward in reversed(backward_passes):
        gradient = backward(gradient)

    gradient_operations = (Operation.WEIGHT_GRADIENT, Operation.SUM_OVER_ROWS)
    gradient_stages = [stage for stage in stages if stage.operation in gradient_operations][::-1]
    required = {operand for stage in gradient_stages for operand in stage.inputs}
    if needs_input_gradient:
        required.add(gradient)
    backward_stages = []
    for stage in reversed(stages[forward_count:]):
        if stage.operation not in gradient_operations and required.intersection(stage.outputs):
            required.update(stage.inputs)
            backward_stages.append(stage)

    return StageList(
        forward=tuple(stages[:forward_count]),
        backward=tuple(reversed(backward_stages)),
        gradients=tuple(gradient_stages),
        parameters=tuple(tuple(builder.parameters) for builder in builders),
        layers=tuple(
            LayerTensors(x, builder.create_tensor("sums"), y, builder.create_tensor("d_sums"))
            for builder, x, y in zip(builders, values[:-1], values[1:], strict=True)
        ),
        input_gradient=gradient if needs_input_gradient else None,
    )
