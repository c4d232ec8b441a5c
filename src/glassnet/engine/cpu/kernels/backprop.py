"""Backpropagation for one block of data rows.

Shapes:
    B  data rows in the block (`row_count`)
    I  inputs of a layer, including the constant 1 that the bias multiplies
    O  neurons of a layer
    E  embeddings

Each layer has these matrices, in which a data row is a column:
    X  I × B  inputs; the first row is all ones
    W  O × I  weights; the first column holds the biases
    Z  O × B  pre-activations
    A  O × B  activations, which are the next layer's inputs
    Δ  O × B  deltas, dloss/dZ
    G  O × I  gradient, dloss/dW

A block takes four passes. Each executes a range of the stages that `nn/layers.py` declares:
    run_forward_pass      Z = W X,  A = f(Z)
    compute_loss          Δ = dloss/dZ, for the output layer
    run_backward_pass     Δ = (Wᵀ Δ of the next layer) ⊙ f′(Z)
    accumulate_gradients  G = G + Δ Xᵀ

Layer norm and residual connections insert stages that apply a formula; see `formula_stages.py`.

In a pack, every element of these matrices is `pack_size` adjacent values, one per member.
A product without the SCALE flag ignores its `scales`, so `workspace` is passed as a placeholder.
"""

from glassnet.engine.cpu.compiler import inline_kernel
from glassnet.engine.cpu.kernels import elementwise, embeddings, online, sparse
from glassnet.engine.cpu.kernels.elementwise import get_elementwise_layout
from glassnet.engine.cpu.kernels.gather import KernelDataset
from glassnet.engine.cpu.kernels.matrices import (
    Matrix,
    MatrixProduct,
    copy_transposed,
    get_submatrix,
    multiply_matrices,
    transpose_view,
)
from glassnet.engine.cpu.kernels.workspace import get_loss_sums
from glassnet.engine.cpu.simd.formulas import call_compiled_kernel
from glassnet.engine.cpu.simd.tiles import ACCUMULATE, OVERWRITE, SCALE
from glassnet.engine.cpu.simd.vectors import Pointer, accumulate_float64, get_vector_width, load
from glassnet.engine.cpu.workspace_layout import StageLayout, WorkspaceLayout
from glassnet.nn.stages import Operation


@inline_kernel
def run_forward_pass(
    layout: WorkspaceLayout,
    workspace: Pointer,
    dataset: KernelDataset,
    weights: Pointer,
    row_count: int,
    uses_dropout: bool,
) -> None:
    """Compute Z and A of every layer, from the rows that `gather_rows` put in the workspace.

    dataset: read only by a sparse first layer.
    uses_dropout: apply dropout to the hidden layers, with the keys and rates in the workspace.
    """
    if layout.embedding_count:
        embeddings.compute_embeddings(layout, workspace, weights, row_count)
    for stage_index in range(layout.forward_count):
        stage = layout.stages[stage_index]
        if stage.operation == Operation.LINEAR.value:
            _compute_pre_activations(layout, stage, workspace, dataset, weights, row_count)
        elif stage.operation == Operation.ACTIVATION.value:
            elementwise.apply_activation(
                stage.formula_id, get_elementwise_layout(layout), stage, workspace, row_count
            )
            if uses_dropout and stage.is_hidden_layer:
                elementwise.apply_dropout(layout, stage, workspace, row_count)
        elif stage.operation == Operation.SOFTMAX.value:
            elementwise.apply_softmax(layout, stage, workspace, row_count)
        else:
            _apply_formula(layout, stage, workspace, weights, row_count)


@inline_kernel
def compute_loss(
    layout: WorkspaceLayout, workspace: Pointer, row_count: int, has_class_indices: bool
) -> None:
    """Compute the output layer's Δ, and add the block's weighted loss to each member's loss sum.

    has_class_indices: the targets are one class index per data row, not one value per neuron.
    """
    stage = layout.stages[layout.forward_count]
    elementwise.compute_output_deltas(
        stage.formula_id,
        get_elementwise_layout(layout),
        stage,
        workspace,
        row_count,
        has_class_indices,
    )
    # The sums are float64, because they accumulate over any number of blocks.
    loss_sums = get_loss_sums(layout, workspace)
    row_losses = workspace + layout.row_losses_offset
    if layout.pack_size == 1:
        loss_sum = loss_sums[0]
        for row in range(row_count):
            loss_sum += row_losses[row]
        loss_sums[0] = loss_sum
    else:
        for column in range(0, row_count * layout.pack_size, get_vector_width(workspace)):
            first_lane = column & (layout.pack_size - 1)  # pack_size is a power of two
            accumulate_float64(loss_sums + first_lane, load(row_losses + column))


@inline_kernel
def run_backward_pass(
    layout: WorkspaceLayout, workspace: Pointer, weights: Pointer, row_count: int
) -> None:
    """Compute Δ of every hidden layer from Δ of the next one, from the last to the first."""
    for stage_index in range(layout.forward_count + 1, layout.first_gradient_index):
        stage = layout.stages[stage_index]
        if stage.operation == Operation.INPUT_GRADIENT.value:
            _propagate_deltas(layout, stage, workspace, weights, row_count)
        else:
            _apply_formula(layout, stage, workspace, weights, row_count)


@inline_kernel
def accumulate_gradients(
    layout: WorkspaceLayout,
    workspace: Pointer,
    dataset: KernelDataset,
    weights: Pointer,
    row_count: int,
    is_first_block: bool,
) -> None:
    """Add the block's part to the gradient of every parameter.

    is_first_block: overwrite the gradient instead, which saves a pass to zero it.
    """
    # In the order of the weight vector, because a product may write past the end of a row of G.
    for stage_index in range(layout.first_gradient_index, len(layout.stages)):
        stage = layout.stages[stage_index]
        if stage.operation == Operation.WEIGHT_GRADIENT.value:
            _accumulate_weight_gradient(
                layout, stage, workspace, dataset, row_count, is_first_block
            )
        else:
            arguments = (get_elementwise_layout(layout), stage, workspace, row_count, weights)
            call_compiled_kernel(stage.formula_id, *arguments, is_first_block)
    if layout.embedding_count:
        embeddings.accumulate_gradients(layout, workspace, weights, row_count, is_first_block)


@inline_kernel
def _compute_pre_activations(
    layout: WorkspaceLayout,
    stage: StageLayout,
    workspace: Pointer,
    dataset: KernelDataset,
    weights: Pointer,
    row_count: int,
) -> None:
    """Z = W X: (O × I) @ (I × B). The row of ones in X adds the biases."""
    if stage.layer_index == 0 and layout.is_sparse:
        arguments = (layout, stage, workspace, dataset, weights, row_count)
        if layout.is_transposed:
            sparse.compute_pre_activations_transposed(*arguments)
        else:
            sparse.compute_pre_activations(*arguments)
        return
    w = _get_layer_matrix(layout, stage, weights)
    x = _get_input_matrix(layout, workspace, stage.inputs[0])
    z = _get_block_matrix(layout, workspace, stage.outputs[0])
    shape = (stage.neuron_count, stage.input_count, row_count)
    is_online = _is_online(layout, row_count)
    if is_online:
        x = transpose_view(_transpose_inputs(layout, stage, workspace, stage.inputs[0], row_count))
    product = MatrixProduct(c=z, a=w, b=x, shape=shape, flags=OVERWRITE, scales=workspace)
    if is_online:
        online.multiply_by_column(product)
    else:
        multiply_matrices(layout, workspace, product)


@inline_kernel
def _propagate_deltas(
    layout: WorkspaceLayout,
    stage: StageLayout,
    workspace: Pointer,
    weights: Pointer,
    row_count: int,
) -> None:
    """dloss/dX = Wᵀ Δ: ((I - 1) × O) @ (O × B).

    If the stage has the previous layer's f′(Z) as a second input, the result is multiplied by it.
    """
    # Skip the bias column: the constant input has no delta.
    w = get_submatrix(_get_layer_matrix(layout, stage, weights), 0, 1)
    product = MatrixProduct(
        c=_get_block_matrix(layout, workspace, stage.outputs[0]),
        a=transpose_view(w),
        b=_get_block_matrix(layout, workspace, stage.inputs[0]),
        shape=(stage.input_count - 1, stage.neuron_count, row_count),
        flags=SCALE if stage.operand_count == 2 else OVERWRITE,
        scales=workspace + stage.inputs[1],
    )
    if _is_online(layout, row_count):
        online.multiply_transposed_by_column(product, workspace + layout.transposed_inputs_offset)
    else:
        multiply_matrices(layout, workspace, product)


@inline_kernel
def _accumulate_weight_gradient(
    layout: WorkspaceLayout,
    stage: StageLayout,
    workspace: Pointer,
    dataset: KernelDataset,
    row_count: int,
    is_first_block: bool,
) -> None:
    """G = G + Δ Xᵀ: (O × B) @ (B × I). The inner dimension sums over the data rows."""
    if stage.layer_index == 0 and layout.is_sparse:
        sparse.accumulate_weight_gradient(
            layout, stage, workspace, dataset, row_count, is_first_block
        )
        return
    product = MatrixProduct(
        c=_get_layer_matrix(layout, stage, workspace + layout.gradient_offset),
        a=_get_block_matrix(layout, workspace, stage.inputs[0]),
        b=_transpose_inputs(layout, stage, workspace, stage.inputs[1], row_count),
        shape=(stage.neuron_count, row_count, stage.input_count),
        flags=OVERWRITE if is_first_block else ACCUMULATE,
        scales=workspace,
    )
    if _is_online(layout, row_count) and is_first_block:
        online.compute_outer_product(product)
    else:
        multiply_matrices(layout, workspace, product)


@inline_kernel
def _is_online(layout: WorkspaceLayout, row_count: int) -> bool:
    """Return whether the block's products are those of `online.py`."""
    return row_count == 1 and layout.pack_size == 1 and layout.needs_gradients


@inline_kernel
def _apply_formula(
    layout: WorkspaceLayout,
    stage: StageLayout,
    workspace: Pointer,
    weights: Pointer,
    row_count: int,
) -> None:
    """Call the stage's kernel of `formula_stages.py`."""
    call_compiled_kernel(
        stage.formula_id, get_elementwise_layout(layout), stage, workspace, row_count, weights
    )


@inline_kernel
def _transpose_inputs(
    layout: WorkspaceLayout, stage: StageLayout, workspace: Pointer, offset: int, row_count: int
) -> Matrix:
    """Return Xᵀ (B × I) of the layer inputs at `offset`, with rows that load as vectors."""
    x = _get_input_matrix(layout, workspace, offset)
    if layout.pack_size > 1:
        return transpose_view(x)  # each element of a pack consists of vectors already
    if stage.layer_index == 0 and not layout.embedding_count:
        # `gather_rows` left the data here before it transposed it to X.
        return Matrix(workspace + layout.transposed_data_offset, layout.transposed_stride, 1)
    x_transposed = Matrix(workspace + layout.transposed_inputs_offset, layout.transposed_stride, 1)
    copy_transposed(x_transposed, x, stage.input_count, row_count)
    return x_transposed


@inline_kernel
def _get_layer_matrix(layout: WorkspaceLayout, stage: StageLayout, flat_vector: Pointer) -> Matrix:
    """Return W or G (O × I): the layer's part of the flat weight vector or gradient."""
    return Matrix(
        data=flat_vector + stage.weights_offset,
        row_stride=stage.weights_stride,
        column_stride=layout.pack_size,
    )


@inline_kernel
def _get_input_matrix(layout: WorkspaceLayout, workspace: Pointer, offset: int) -> Matrix:
    """Return X: the row of ones that precedes the tensor at `offset`, and that tensor."""
    return _get_block_matrix(layout, workspace, offset - layout.neuron_stride)


@inline_kernel
def _get_block_matrix(layout: WorkspaceLayout, workspace: Pointer, offset: int) -> Matrix:
    """Return Z or Δ: the matrix at `offset` with one column per data row."""
    return Matrix(
        data=workspace + offset, row_stride=layout.neuron_stride, column_stride=layout.pack_size
    )
