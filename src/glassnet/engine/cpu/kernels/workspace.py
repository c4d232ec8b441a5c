"""Initializes a workspace, accesses its eight-byte buffers, and copies and splits ranges."""

from glassnet.engine.cpu.compiler import inline_kernel, kernel
from glassnet.engine.cpu.simd.vectors import (
    Pointer,
    as_float64_pointer,
    as_int64_pointer,
    broadcast,
    get_register_width,
    get_vector_width,
    load,
    store,
)
from glassnet.engine.cpu.workspace_layout import WorkspaceLayout
from glassnet.nn.stages import Operation


@inline_kernel
def get_row_indices(layout: WorkspaceLayout, workspace: Pointer) -> Pointer:
    """Return the index into the dataset of each column of the block (int64)."""
    return as_int64_pointer(workspace + layout.row_indices_offset)


@inline_kernel
def get_loss_sums(layout: WorkspaceLayout, workspace: Pointer) -> Pointer:
    """Return the summed loss of each member of the pack (float64)."""
    return as_float64_pointer(workspace + layout.loss_sums_offset)


@inline_kernel
def get_prefetch_queue(layout: WorkspaceLayout, workspace: Pointer) -> Pointer:
    """Return the prefetch queue (int64): a count, followed by that many addresses."""
    return as_int64_pointer(workspace + layout.prefetch_queue_offset)


@kernel
def initialize_workspace(layout: WorkspaceLayout, workspace: Pointer) -> None:
    """Write each input matrix's row of ones and zero padding, and the defaults of other buffers."""
    stride = layout.neuron_stride
    for stage_index in range(1 if layout.is_sparse else 0, layout.forward_count):
        stage = layout.stages[stage_index]
        if stage.operation != Operation.LINEAR.value:
            continue
        # The transpose reads whole registers, so the row count is padded to a multiple of them.
        padding_row_count = -stage.input_count % get_register_width(workspace)
        inputs = workspace + (stage.inputs[0] - stride)
        fill_vectors(inputs, stride, 1.0)
        fill_vectors(inputs + stage.input_count * stride, padding_row_count * stride, 0.0)
    fill_vectors(workspace + layout.row_weights_offset, stride, 1.0)
    fill_vectors(workspace + layout.log_sum_exp_offset, stride, 0.0)
    for output in range(layout.output_count):
        workspace[layout.loss_parameters_offset + output] = layout.loss_parameters[output]
    if layout.is_transposed:  # the gradient is uninitialized
        fill_vectors(workspace + layout.nonzero_flags_offset, layout.stages[0].input_count, 1.0)
    get_prefetch_queue(layout, workspace)[0] = 0


@inline_kernel
def fill_vectors(destination: Pointer, count: int, value: float) -> None:
    """Set `count` elements to `value`. The count is rounded up to whole vectors."""
    for i in range(0, count, get_vector_width(destination)):
        store(destination + i, broadcast(destination, value))


@kernel
def copy_strided(
    destination: Pointer, destination_stride: int, source: Pointer, source_stride: int, count: int
) -> None:
    """Copy `count` evenly spaced elements, such as one member's weights in a pack."""
    vector_width = get_vector_width(destination)
    copied_count = 0
    if destination_stride == 1 and source_stride == 1:
        while copied_count + vector_width <= count:
            store(destination + copied_count, load(source + copied_count))
            copied_count += vector_width
    for i in range(copied_count, count):
        destination[i * destination_stride] = source[i * source_stride]


@inline_kernel
def split_range(count: int, part_index: int, part_count: int, multiple: int) -> tuple[int, int]:
    """Split range(count) into nearly equal parts; return the start and end of part `part_index`.

    multiple: every boundary between two parts is a multiple of this.
    """
    if part_count == 1:
        return 0, count
    chunk_count = (count + multiple - 1) // multiple
    start = min(count, chunk_count * part_index // part_count * multiple)
    end = min(count, chunk_count * (part_index + 1) // part_count * multiple)
    return start, end
