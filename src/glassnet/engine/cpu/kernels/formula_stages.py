"""The stages that apply a formula of `nn/layers.py`: elementwise, or with a sum along one axis.

Shapes: O neurons, and B columns in the block, which is row_count · pack_size.

Each kernel is compiled once per formula, when a network first uses it; see `../linking.py`.
`evaluate_stage` loads the stage's inputs for one neuron and a vector of columns, and applies it.
"""

from glassnet.engine.cpu.compiler import kernel
from glassnet.engine.cpu.kernels.elementwise import ElementwiseLayout
from glassnet.engine.cpu.simd.formulas import evaluate_stage
from glassnet.engine.cpu.simd.vectors import (
    Pointer,
    broadcast,
    get_vector_width,
    mask_lanes,
    store,
    sum_lanes,
)
from glassnet.engine.cpu.workspace_layout import StageLayout


@kernel
def map_elements(
    formula_id: int,
    layout: ElementwiseLayout,
    stage: StageLayout,
    workspace: Pointer,
    row_count: int,
    weights: Pointer,
) -> None:
    """Store the formula's value for every element (O × B)."""
    output = workspace + stage.outputs[0]
    # Neurons are the inner loop, so that a value of the column is loaded from one address.
    for column in range(0, row_count * layout.pack_size, get_vector_width(workspace)):
        for neuron in range(stage.neuron_count):
            offset = neuron * layout.neuron_stride + column
            parameters = weights + stage.weights_offset + neuron * stage.weights_stride
            value = evaluate_stage(formula_id, stage.inputs, workspace, offset, column, parameters)
            store(output + offset, value)


@kernel
def average_over_neurons(
    formula_id: int,
    layout: ElementwiseLayout,
    stage: StageLayout,
    workspace: Pointer,
    row_count: int,
    weights: Pointer,
) -> None:
    """Store the mean of the formula over the neurons, for every column (B)."""
    for column in range(0, row_count * layout.pack_size, get_vector_width(workspace)):
        total = broadcast(workspace, 0.0)
        for neuron in range(stage.neuron_count):
            offset = neuron * layout.neuron_stride + column
            parameters = weights + stage.weights_offset + neuron * stage.weights_stride
            total += evaluate_stage(formula_id, stage.inputs, workspace, offset, column, parameters)
        store(workspace + stage.outputs[0] + column, total / stage.neuron_count)


@kernel
def sum_over_rows(
    formula_id: int,
    layout: ElementwiseLayout,
    stage: StageLayout,
    workspace: Pointer,
    row_count: int,
    weights: Pointer,
    is_first_block: bool,
) -> None:
    """Add the sum of the formula over the rows to a parameter's gradient (O).

    Networks with such parameters are never packed, so a column is a data row.

    is_first_block: overwrite the gradient instead.
    """
    for neuron in range(stage.neuron_count):
        neuron_offset = stage.weights_offset + neuron * stage.weights_stride
        parameters = weights + neuron_offset
        total = broadcast(workspace, 0.0)
        for row in range(0, row_count, get_vector_width(workspace)):
            offset = neuron * layout.neuron_stride + row
            value = evaluate_stage(formula_id, stage.inputs, workspace, offset, row, parameters)
            total += mask_lanes(value, row_count - row)  # later lanes are uninitialized
        gradient = workspace + layout.gradient_offset + neuron_offset + stage.outputs[0]
        gradient[0] = sum_lanes(total) if is_first_block else gradient[0] + sum_lanes(total)
