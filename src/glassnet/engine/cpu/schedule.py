"""Selects the stages that a job executes, fuses some, and decides which tensors share a buffer."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from glassnet.nn.architecture import Architecture
from glassnet.nn.layers import multiply
from glassnet.nn.losses import LossConfig, get_loss
from glassnet.nn.stages import Operation, Parameter, Stage, Tensor, trace_stage_function

MAX_PANEL_DEPTH = 256  # a matrix product with a longer inner dimension is accumulated in panels


class Schedule(NamedTuple):
    """A job's stages in execution order: forward, the loss, backward, and parameter gradients."""

    stages: tuple[Stage, ...]
    forward_count: int
    first_gradient_index: int


def create_schedule(
    architecture: Architecture, loss: LossConfig | None, needs_gradients: bool
) -> Schedule:
    """Return the stages that compute the outputs, the `loss` if any, and optionally gradients."""
    forward, backward, gradients, *_ = architecture.stages
    if needs_gradients:
        backward = tuple(_fuse_derivatives(backward, gradients))
    else:
        backward = (backward[0]._replace(outputs=()),) if loss else ()
        gradients = ()
        # Without gradients, the derivatives and the deltas are not stored.
        forward = tuple(stage._replace(outputs=stage.outputs[:1]) for stage in forward)
        is_activation_unread = loss and get_loss(loss).reads_only_pre_activation
        if is_activation_unread and forward[-1].operation is Operation.ACTIVATION:
            forward = forward[:-1]
    return Schedule((*forward, *backward, *gradients), len(forward), len(forward) + len(backward))


def _fuse_derivatives(stages: Sequence[Stage], later_stages: Sequence[Stage]) -> Iterator[Stage]:
    """Merge an INPUT_GRADIENT with a multiplication of its result, which becomes a second input.

    The product then multiplies each tile by f′(Z) while it is still in registers.
    """
    reader_counts = Counter(
        operand for stage in (*stages, *later_stages) for operand in stage.inputs
    )
    previous = stages[0]
    for stage in stages[1:]:
        if (
            previous.operation is Operation.INPUT_GRADIENT
            and len(previous.inputs) == 1
            and stage.operation is Operation.ELEMENTWISE
            and stage.formula == trace_stage_function(multiply)
            and stage.inputs[0] == previous.outputs[0]
            and reader_counts[stage.inputs[0]] == 1
            and _have_equal_shapes(*stage.inputs)
        ):
            inputs = (*previous.inputs, stage.inputs[1])
            previous = previous._replace(inputs=inputs, outputs=stage.outputs)
        else:
            yield previous
            previous = stage
    yield previous


def find_overwritten_inputs(stages: Sequence[Stage]) -> dict[Tensor, Tensor]:
    """Map the output of each stage that can run in place to the input whose buffer it takes.

    Fewer buffers keep a block in the cache. The data is never overwritten, since it may be reused.
    """
    last_reader = {operand: stage for stage in stages for operand in stage.inputs}
    overwritten_inputs = {}
    for stage in stages:
        for output, operand in product(stage.outputs[:1], _list_overwritable_inputs(stage)):
            is_dead = last_reader[operand] is stage and operand.layer_index >= 0
            if is_dead and _have_equal_shapes(operand, output):
                assert isinstance(operand, Tensor) and isinstance(output, Tensor)
                overwritten_inputs[output] = operand
                break
    return overwritten_inputs


def _list_overwritable_inputs(stage: Stage) -> tuple[Tensor | Parameter, ...]:
    """Return the inputs of which the stage reads each element before it writes that element."""
    match stage.operation:
        case Operation.ACTIVATION | Operation.SOFTMAX | Operation.ELEMENTWISE:
            return stage.inputs
        case Operation.LOSS:
            return stage.inputs[2:]  # the derivatives
        case Operation.INPUT_GRADIENT:
            # The partial sums of a product in panels would overwrite the derivatives too early.
            deltas = stage.inputs[0]
            assert isinstance(deltas, Tensor)
            return stage.inputs[1:] if deltas.width <= MAX_PANEL_DEPTH else ()
        case _:
            return ()


def _have_equal_shapes(first: Tensor | Parameter, second: Tensor | Parameter) -> bool:
    return (
        isinstance(first, Tensor)
        and isinstance(second, Tensor)
        and (first.width, first.is_per_row) == (second.width, second.is_per_row)
    )
