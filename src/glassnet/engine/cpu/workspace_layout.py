"""The layout of a workspace, the scratch memory of one thread.

Data rows pass through the network one block at a time. The workspace stores a block transposed:
one matrix row per neuron and one *column* per data row, so a vector holds one neuron for several
data rows. Every layer width then fills the vectors equally well, and the weights need no padding
or transposition.

A tiny network on a few rows would still leave lanes empty. Such networks are computed in *packs*
of K members: column c holds data row c // K of member c % K, and each weight is K adjacent values.

Sizes, strides and offsets count elements of the workspace's dtype.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from glassnet.engine.cpu import host
from glassnet.engine.cpu.schedule import Schedule, find_overwritten_inputs
from glassnet.engine.cpu.simd.tiles import PREFETCH_CHUNK_BYTES
from glassnet.nn.architecture import Architecture
from glassnet.nn.embeddings import EMBEDDINGS
from glassnet.nn.losses import LossConfig
from glassnet.nn.stages import Operation, Parameter, Tensor
from glassnet.utils.integers import ceil_divide, round_up
from glassnet.utils.typing import Array

VECTORS_PER_PACK = 2
MAX_STAGE_INPUTS = 8
PAIRED_PANEL_HEIGHT = 96  # rows of a product's left operand that are rounded to bfloat16 at a time

# One stage of the schedule, with the sizes and weights of its layer.
STAGE_DTYPE = np.dtype(
    [
        ("operation", "i8"),  # the value of an `Operation`
        ("formula_id", "i8"),  # of its activation, loss or formula; set by `linking.py`
        ("layer_index", "i8"),
        ("is_hidden_layer", "i8"),
        ("input_count", "i8"),  # of the layer, including the constant 1 that the bias multiplies
        ("neuron_count", "i8"),  # 1 for an elementwise stage with one value per row
        ("first_neuron_index", "i8"),  # the number of neurons in all previous layers
        ("weights_offset", "i8"),  # into a pack's weight vector or gradient
        ("weights_stride", "i8"),  # from one neuron's parameters to the next one's
        ("operand_count", "i8"),  # the number of `inputs` in use
        # A tensor's offset in the workspace, or a parameter's offset from its neuron's first:
        ("inputs", "i8", (MAX_STAGE_INPUTS,)),
        ("outputs", "i8", (2,)),
    ]
)
type StageLayout = Any  # a record of STAGE_DTYPE, whose fields are attributes inside kernels


class WorkspaceLayout(NamedTuple):
    """A network's description for the kernels, and the offsets of its buffers in a workspace."""

    stages: Array  # one record of STAGE_DTYPE per stage of the `Schedule`
    forward_count: int  # also the index of the loss stage
    first_gradient_index: int
    inputs_offset: int  # of the first layer, without its row of ones
    outputs_offset: int  # of the last layer
    output_count: int
    embeddings: Array  # flattened triples: index into EMBEDDINGS, column index, category index
    embedding_count: int
    embedding_weights_offset: int  # into the weight vector
    data_column_count: int
    data_offset: int  # a row of ones, then the data: the inputs, unless there are embeddings
    embedding_deltas_offset: int
    weight_count: int
    loss_parameters: Array  # one per output
    loss_parameters_offset: int  # of their copy in the workspace
    is_sparse: bool  # the first layer reads CSR data directly, not from the workspace
    is_transposed: bool  # its weights and their gradient are transposed; see `kernels/sparse.py`
    first_matrix_shape: tuple[int, int]
    needs_gradients: bool  # derivatives and deltas are stored
    pack_size: int
    block_size: int  # data rows per block
    neuron_stride: int  # from one matrix row to the next

    # One value per column:
    row_weights_offset: int
    row_losses_offset: int
    log_sum_exp_offset: int  # the softmax's log Σ exp(z)
    dropout_keys_offset: int
    dropout_rates_offset: int
    targets_offset: int  # one matrix row per target

    # Layer inputs with one matrix row per data row (Xᵀ), as the weight gradient reads them:
    transposed_data_offset: int
    transposed_inputs_offset: int
    transposed_stride: int

    sparse_column_offset: int  # one column of the first layer's Z or Δ, stored contiguously
    nonzero_flags_offset: int  # one per input of the first layer

    bfloat16_address: int  # of `multiply_in_bfloat16`, or 0; set by `linking.py`
    pairs_offset: int  # its buffer

    gradient_offset: int
    packed_weights_offset: int
    penalties_offset: int  # one partial sum per lane

    # Eight-byte values:
    row_indices_offset: int  # each column's index into the dataset, then a cache key for them
    prefetch_queue_offset: int  # a count, then addresses; see `simd/tiles.py`
    loss_sums_offset: int  # one float64 per member of the pack

    size: int


def count_vector_lanes(dtype: np.dtype[Any]) -> int:
    """Return the number of `dtype` values in a vector."""
    return host.VECTOR_BYTES // dtype.itemsize


def create_layout(
    architecture: Architecture,
    schedule: Schedule,
    loss: LossConfig | None,
    dtype: np.dtype[Any],
    *,
    block_size: int,
    pack_size: int,
    needs_gradients: bool,
    is_sparse: bool,
    keeps_tensors: bool = False,
    uses_bfloat16: bool = False,
) -> WorkspaceLayout:
    """Assign an aligned offset to every buffer that a job needs.

    loss: None if only outputs are computed.
    keeps_tensors: no stage overwrites its input, so that a trace can read them all.
    uses_bfloat16: large matrix products round their operands to bfloat16.
    The other arguments are fields of `WorkspaceLayout`.
    """
    lane_count = count_vector_lanes(dtype)
    alignment = host.ALIGNMENT_BYTES // dtype.itemsize
    allocated_size = 0

    def reserve_buffer(size: int) -> int:
        nonlocal allocated_size
        offset = allocated_size
        allocated_size += round_up(size, alignment)
        return offset

    def reserve_gradient_buffer(size: int) -> int:
        return reserve_buffer(size if needs_gradients else 0)

    def choose_stride(size: int) -> int:
        """Round up to an odd multiple of the alignment, which spreads rows over the cache sets."""
        return (ceil_divide(size, alignment) | 1) * alignment

    stride = choose_stride(block_size * pack_size)

    def reserve_input_matrix(input_count: int) -> int:
        """Reserve a row of ones, a row per input, and padding for the transpose."""
        return reserve_buffer(round_up(1 + input_count, lane_count) * stride)

    offsets = _assign_offsets(
        architecture,
        schedule,
        overwritten_inputs={} if keeps_tensors else find_overwritten_inputs(schedule.stages),
        reserve_matrix=lambda width: reserve_buffer(width * stride),
        reserve_input_matrix=lambda width: reserve_input_matrix(width) + stride,
        is_sparse=is_sparse,
    )
    is_transposed = is_sparse and needs_gradients
    declared = architecture.stages
    inputs_offset = offsets[declared.layers[0].inputs]

    embeddings = [
        (list(EMBEDDINGS).index(embedding.kind), embedding.column_index, embedding.category_index)
        for embedding in architecture.embeddings
    ]
    output_count = architecture.sizes[-1]
    dense_column_count = 0 if is_sparse else architecture.column_count
    widths = architecture.sizes[1 if is_sparse else 0 : -1] or (0,)
    transposed_stride = choose_stride(1 + max(dense_column_count, *widths))
    transposed_size = round_up(block_size, lane_count) * transposed_stride + 2 * alignment
    packed_weight_count = architecture.weight_count * pack_size
    word_size = 8 // dtype.itemsize
    chunks_per_row = ceil_divide(dense_column_count * dtype.itemsize, PREFETCH_CHUNK_BYTES)
    # Of a product's k and n, one is the block size. Its a has at most a panel's height.
    longest = choose_stride(1 + max(*widths, output_count, block_size))
    pairs_size = longest * (stride + choose_stride(PAIRED_PANEL_HEIGHT))
    return WorkspaceLayout(
        stages=_create_stage_records(architecture, schedule, offsets, pack_size, is_transposed),
        forward_count=schedule.forward_count,
        first_gradient_index=schedule.first_gradient_index,
        inputs_offset=inputs_offset,
        outputs_offset=offsets.get(declared.layers[-1].outputs, 0),
        output_count=output_count,
        embeddings=np.array(embeddings, np.int64).reshape(-1),
        embedding_count=len(embeddings),
        embedding_weights_offset=architecture.layer_offsets[-1],
        data_column_count=architecture.column_count,
        data_offset=(
            reserve_input_matrix(dense_column_count) if embeddings else inputs_offset - stride
        ),
        embedding_deltas_offset=offsets.get(declared.input_gradient, 0),
        weight_count=architecture.weight_count,
        loss_parameters=loss.get_parameters(output_count) if loss else np.zeros(output_count),
        loss_parameters_offset=reserve_buffer(output_count),
        is_sparse=is_sparse,
        is_transposed=is_transposed,
        first_matrix_shape=architecture.matrix_shapes[0],
        needs_gradients=needs_gradients,
        pack_size=pack_size,
        block_size=block_size,
        neuron_stride=stride,
        row_weights_offset=reserve_buffer(stride),
        row_losses_offset=reserve_buffer(stride),
        log_sum_exp_offset=reserve_buffer(stride),
        dropout_keys_offset=reserve_buffer(stride),
        dropout_rates_offset=reserve_buffer(stride),
        targets_offset=reserve_buffer(output_count * stride),
        transposed_data_offset=reserve_buffer(transposed_size),
        transposed_inputs_offset=reserve_gradient_buffer(transposed_size),
        transposed_stride=transposed_stride,
        sparse_column_offset=reserve_buffer(architecture.sizes[1] if is_transposed else 0),
        nonzero_flags_offset=reserve_buffer(1 + architecture.sizes[0] if is_transposed else 0),
        bfloat16_address=0,
        pairs_offset=reserve_buffer(pairs_size if uses_bfloat16 else 0),
        gradient_offset=reserve_gradient_buffer(packed_weight_count + lane_count),
        packed_weights_offset=reserve_buffer(
            packed_weight_count if pack_size > 1 or is_transposed else 0
        ),
        penalties_offset=reserve_buffer(max(pack_size, lane_count)),
        row_indices_offset=reserve_buffer((block_size * pack_size + 1) * word_size),
        prefetch_queue_offset=reserve_buffer((1 + block_size * chunks_per_row) * word_size),
        loss_sums_offset=reserve_buffer(pack_size * word_size),
        size=allocated_size + alignment,  # evaluated last, so it covers every buffer above
    )


def _assign_offsets(
    architecture: Architecture,
    schedule: Schedule,
    overwritten_inputs: dict[Tensor, Tensor],
    reserve_matrix: Callable[[int], int],
    reserve_input_matrix: Callable[[int], int],
    is_sparse: bool,
) -> dict[Tensor | None, int]:
    """Return the offset of each tensor that the schedule stores.

    reserve_matrix, reserve_input_matrix: return the offset of a new buffer for a tensor's width.
    """

    def find_owner(tensor: Tensor) -> Tensor:
        while tensor in overwritten_inputs:
            tensor = overwritten_inputs[tensor]
        return tensor

    # A layer's outputs are written directly into the input matrix of the next.
    offsets: dict[Tensor | None, int] = {}
    for index, layer in enumerate(architecture.stages.layers):
        owner = find_owner(layer.inputs)
        if owner not in offsets:
            offsets[owner] = reserve_input_matrix(0 if is_sparse and not index else owner.width)
    for stage in schedule.stages:
        for tensor in stage.outputs:
            if isinstance(tensor, Tensor):
                owner = find_owner(tensor)
                if owner not in offsets:
                    offsets[owner] = reserve_matrix(owner.width)
                offsets[tensor] = offsets[owner]
    return offsets


def _create_stage_records(
    architecture: Architecture,
    schedule: Schedule,
    offsets: dict[Tensor | None, int],
    pack_size: int,
    is_transposed: bool,
) -> Array:
    def locate_operand(operand: Tensor | Parameter) -> int:
        if isinstance(operand, Tensor):
            return offsets.get(operand, 0)
        column_stride = sizes[1] if is_transposed and not operand.layer_index else 1
        return operand.first_column * column_stride

    sizes = architecture.sizes
    records = np.zeros(len(schedule.stages), STAGE_DTYPE)
    for record, stage in zip(records, schedule.stages, strict=True):
        index = stage.layer_index
        record["operation"] = stage.operation.value
        record["layer_index"] = index
        record["is_hidden_layer"] = index < len(sizes) - 2
        record["input_count"] = 1 + sizes[index]
        record["neuron_count"] = sizes[index + 1]
        if stage.operation is Operation.ELEMENTWISE:
            (output,) = stage.outputs
            assert isinstance(output, Tensor)
            record["neuron_count"] = output.width
        record["first_neuron_index"] = sum(sizes[1 : index + 1])
        record["weights_offset"] = architecture.layer_offsets[index] * pack_size
        record["weights_stride"] = architecture.matrix_shapes[index][1] * pack_size
        if is_transposed and not index:
            record["weights_stride"] = 1
        record["operand_count"] = len(stage.inputs)
        record["inputs"][: len(stage.inputs)] = list(map(locate_operand, stage.inputs))
        record["outputs"][: len(stage.outputs)] = list(map(locate_operand, stage.outputs))
    return records
