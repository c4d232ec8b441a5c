"""The elementwise passes. Each applies a formula to one layer of a block.

Shapes: O is the number of neurons in the layer, and B the number of columns in the block, which
is row_count · pack_size. Z, A, f′(Z) and Δ are O × B, as in `backprop.py`.

A vector holds one neuron for adjacent columns. A reduction over neurons therefore adds whole
vectors and never needs a horizontal sum. The loops round B up to whole vectors.
"""

from typing import NamedTuple

from glassnet.engine.cpu.compiler import inline_kernel, kernel
from glassnet.engine.cpu.simd.elementary import hash_to_uniform
from glassnet.engine.cpu.simd.formulas import specialize_per_formula, vectorize_formulas
from glassnet.engine.cpu.simd.vectors import Pointer, broadcast, get_vector_width, load, store
from glassnet.engine.cpu.workspace_layout import StageLayout, WorkspaceLayout
from glassnet.engine.interface import INLINED_ACTIVATIONS, INLINED_LOSSES
from glassnet.nn.activations import ACTIVATIONS
from glassnet.nn.losses import LOSSES, OutputNeuron, apply_row_weight

_evaluate_activation = vectorize_formulas(
    *(ACTIVATIONS[name].formula for name in INLINED_ACTIVATIONS), result_count=2
)
_evaluate_loss = vectorize_formulas(
    *(LOSSES[name].formula for name in INLINED_LOSSES), result_count=2
)
_apply_row_weight = vectorize_formulas(apply_row_weight)
_exp = vectorize_formulas(lambda x, math: math.exp(x))
_log1p = vectorize_formulas(lambda x, math: math.log1p(x))
_maximum = vectorize_formulas(lambda a, b, math: math.where(a > b, a, b))
_encode_one_hot = vectorize_formulas(
    lambda class_index, neuron, math: math.where(class_index.equals(neuron), 1.0, 0.0)
)
# Inverted dropout: scaling the kept activations preserves the mean that prediction will see.
_draw_dropout_mask = vectorize_formulas(
    lambda key, neuron, rate, math: math.where(
        hash_to_uniform(key, neuron) < rate, 0.0, 1 / (1 - rate)
    )
)


class ElementwiseLayout(NamedTuple):
    """The fields of `WorkspaceLayout` that the passes with a formula read.

    These passes may be compiled separately, and a call copies every field of its arguments.
    """

    pack_size: int = 1
    neuron_stride: int = 0
    needs_gradients: bool = False
    loss_parameters_offset: int = 0
    targets_offset: int = 0
    row_weights_offset: int = 0
    row_losses_offset: int = 0
    log_sum_exp_offset: int = 0
    gradient_offset: int = 0


@inline_kernel
def get_elementwise_layout(layout: WorkspaceLayout) -> ElementwiseLayout:
    """Select the fields of `ElementwiseLayout`."""
    return ElementwiseLayout(
        layout.pack_size,
        layout.neuron_stride,
        layout.needs_gradients,
        layout.loss_parameters_offset,
        layout.targets_offset,
        layout.row_weights_offset,
        layout.row_losses_offset,
        layout.log_sum_exp_offset,
        layout.gradient_offset,
    )


@specialize_per_formula(INLINED_ACTIVATIONS, accepts_address=True)
def apply_activation(
    activation_id: int,
    layout: ElementwiseLayout,
    stage: StageLayout,
    workspace: Pointer,
    row_count: int,
) -> None:
    """Compute A = f(Z), and f′(Z) if gradients are needed.

    activation_id: selects f; see `linking.py`.
    """
    pre_activations = workspace + stage.inputs[0]
    activations = workspace + stage.outputs[0]
    derivatives = workspace + stage.outputs[1]
    # Elements are independent, so the loops follow memory order.
    for neuron in range(stage.neuron_count):
        start = neuron * layout.neuron_stride
        end = start + row_count * layout.pack_size
        for offset in range(start, end, get_vector_width(workspace)):
            a, derivative = _evaluate_activation(activation_id, load(pre_activations + offset))
            store(activations + offset, a)
            if layout.needs_gradients:
                store(derivatives + offset, derivative)


@kernel
def apply_softmax(
    layout: WorkspaceLayout, stage: StageLayout, workspace: Pointer, row_count: int
) -> None:
    """Compute A = softmax(Z) over the neurons, and log Σ exp(Z) (B) for the loss."""
    pre_activations = workspace + stage.inputs[0]
    activations = workspace + stage.outputs[0]
    end = stage.neuron_count * layout.neuron_stride
    # Neurons are the inner loops, so that the maximum and the sum stay in registers.
    for column in range(0, row_count * layout.pack_size, get_vector_width(workspace)):
        max_z = load(pre_activations + column)
        for offset in range(column, end, layout.neuron_stride):
            max_z = _maximum(max_z, load(pre_activations + offset))

        exp_sum = broadcast(workspace, 0.0)
        for offset in range(column, end, layout.neuron_stride):
            exp_z = _exp(load(pre_activations + offset) - max_z)  # at most 1, so no overflow
            store(activations + offset, exp_z)
            exp_sum += exp_z

        inverse_sum = 1 / exp_sum
        for offset in range(column, end, layout.neuron_stride):
            store(activations + offset, load(activations + offset) * inverse_sum)
        store(workspace + layout.log_sum_exp_offset + column, max_z + _log1p(exp_sum - 1))


@kernel
def apply_dropout(
    layout: WorkspaceLayout, stage: StageLayout, workspace: Pointer, row_count: int
) -> None:
    """Multiply A and f′(Z) by a random mask.

    A dropped neuron's derivative is zero, so the backward pass needs no mask. The mask is a hash
    of the column's key and of the neuron's index in the network.
    """
    activations = workspace + stage.outputs[0]
    derivatives = workspace + stage.outputs[1]
    # Neurons are the inner loop, so that a column's key and rate are loaded once.
    for column in range(0, row_count * layout.pack_size, get_vector_width(workspace)):
        key = load(workspace + layout.dropout_keys_offset + column)
        rate = load(workspace + layout.dropout_rates_offset + column)
        for neuron in range(stage.neuron_count):
            mask = _draw_dropout_mask(key, stage.first_neuron_index + neuron, rate)
            offset = neuron * layout.neuron_stride + column
            store(activations + offset, load(activations + offset) * mask)
            store(derivatives + offset, load(derivatives + offset) * mask)


@specialize_per_formula(INLINED_LOSSES, accepts_address=True)
def compute_output_deltas(
    loss_id: int,
    layout: ElementwiseLayout,
    stage: StageLayout,
    workspace: Pointer,
    row_count: int,
    has_class_indices: bool,
) -> None:
    """Compute each column's weighted loss (B), and the output layer's Δ if gradients are needed.

    loss_id: selects the loss; see `linking.py`.
    has_class_indices: the targets are class indices (B) instead of values (O × B).
    """
    pre_activations = workspace + stage.inputs[0]
    activations = workspace + stage.inputs[1]
    derivatives = workspace + stage.inputs[2]  # unused after a softmax
    deltas = workspace + stage.outputs[0]
    targets = workspace + layout.targets_offset
    # Neurons are the inner loop, so that a column's loss is summed in registers.
    for column in range(0, row_count * layout.pack_size, get_vector_width(workspace)):
        row_weight = load(workspace + layout.row_weights_offset + column)
        row_loss = broadcast(workspace, 0.0)
        log_sum_exp = load(workspace + layout.log_sum_exp_offset + column)  # 0 without a softmax
        for neuron in range(stage.neuron_count):
            offset = neuron * layout.neuron_stride + column
            if has_class_indices:
                y = _encode_one_hot(load(targets + column), neuron)
            else:
                y = load(targets + offset)
            output = OutputNeuron(
                z=load(pre_activations + offset) - log_sum_exp,
                a=load(activations + offset),
                derivative=load(derivatives + offset),
            )
            parameter = workspace[layout.loss_parameters_offset + neuron]
            loss, delta = _evaluate_loss(loss_id, output, y, parameter)
            if layout.needs_gradients:
                store(deltas + offset, _apply_row_weight(delta, row_weight))
            row_loss += loss
        row_loss = _apply_row_weight(row_loss, row_weight)
        store(workspace + layout.row_losses_offset + column, row_loss)
