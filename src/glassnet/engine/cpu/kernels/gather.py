"""Gathers rows of the caller's dataset into the workspace.

Shapes: N rows in the dataset, D data columns, T targets per row, B rows in the block (`row_count`).
"""

from typing import NamedTuple

from glassnet.engine.cpu.compiler import inline_kernel, kernel
from glassnet.engine.cpu.kernels.matrices import Matrix, copy_transposed, get_submatrix
from glassnet.engine.cpu.kernels.workspace import fill_vectors, get_prefetch_queue, get_row_indices
from glassnet.engine.cpu.simd.tiles import PREFETCH_CHUNK_BYTES
from glassnet.engine.cpu.simd.vectors import (
    Pointer,
    get_address,
    get_register_width,
    get_vector_width,
    load,
    load_masked,
    prefetch_for_read,
    store,
)
from glassnet.engine.cpu.workspace_layout import WorkspaceLayout


class KernelDataset(NamedTuple):
    """A `Dataset` with flat arrays. Absent arrays are empty."""

    x: Pointer  # N × D; or, if `is_csr`, the stored values
    column_indices: Pointer  # these two are as in `SparseRows`
    row_offsets: Pointer
    y: Pointer  # N × T
    row_weights: Pointer  # N
    row_count: int  # N
    target_count: int  # T
    has_class_indices: bool  # y holds one class index per row
    has_row_weights: bool
    is_csr: bool
    needs_prefetch: bool  # x is dense and too large to stay in the cache


@kernel
def gather_rows(
    layout: WorkspaceLayout, workspace: Pointer, dataset: KernelDataset, row_count: int
) -> None:
    """Copy the rows at `get_row_indices` into the workspace.

    It writes the data ((1 + D) × B), the targets (T × B) and the row weights (B).
    """
    index_count = row_count * layout.pack_size
    row_indices = get_row_indices(layout, workspace)
    column_count = layout.data_column_count
    x = Matrix(workspace + layout.data_offset, layout.neuron_stride, 1)
    for target in range(dataset.target_count):
        targets = workspace + layout.targets_offset + target * layout.neuron_stride
        _gather_column(targets, dataset.y + target, dataset.target_count, row_indices, index_count)
    if dataset.has_row_weights:
        row_weights = workspace + layout.row_weights_offset
        _gather_column(row_weights, dataset.row_weights, 1, row_indices, index_count)
    if layout.is_sparse:
        return  # the first layer reads the dataset directly
    if layout.pack_size > 1:
        for column in range(column_count):
            inputs = x.data + (1 + column) * x.row_stride
            _gather_column(inputs, dataset.x + column, column_count, row_indices, index_count)
        return

    # Copy whole rows, which are contiguous and which the weight gradient needs as Xᵀ anyway.
    # They are transposed `tile_size` rows at a time, while they are still in the L1 cache.
    x_transposed = Matrix(workspace + layout.transposed_data_offset, layout.transposed_stride, 1)
    tile_size = get_register_width(workspace)
    for first_row in range(0, row_count, tile_size):
        for row in range(first_row, min(row_count, first_row + tile_size)):
            destination = x_transposed.data + row * x_transposed.row_stride
            _copy_row(destination, dataset, row_indices[row], column_count)
        copy_transposed(
            get_submatrix(x, 0, first_row),
            get_submatrix(x_transposed, first_row, 0),
            1,  # rounded up to `tile_size` rows
            1 + column_count,
        )


@kernel
def enqueue_prefetch(
    layout: WorkspaceLayout, workspace: Pointer, dataset: KernelDataset, row_count: int
) -> None:
    """Queue the rows at `get_row_indices` for prefetching, to be gathered later.

    The tiles of the following matrix products drain the queue, so loading overlaps with computing.
    """
    row_indices = get_row_indices(layout, workspace)
    prefetch_queue = get_prefetch_queue(layout, workspace)
    column_count = layout.data_column_count
    queue_length = 0
    for row in range(row_count):
        prefetch_for_read(dataset.y + row_indices[row] * dataset.target_count)
        values = dataset.x + row_indices[row] * column_count
        # Request both ends of each row now, so that the TLB misses overlap.
        prefetch_for_read(values)
        prefetch_for_read(values + (column_count - 1))
        end_address = get_address(values + column_count)
        for address in range(get_address(values), end_address, PREFETCH_CHUNK_BYTES):
            queue_length += 1
            prefetch_queue[queue_length] = address
    prefetch_queue[0] = queue_length


@inline_kernel
def _copy_row(
    destination: Pointer, dataset: KernelDataset, row_index: int, column_count: int
) -> None:
    """Write a 1 for the bias, the row's D values, and zeros up to the end of a vector."""
    if dataset.is_csr:
        fill_vectors(destination, 1 + column_count, 0.0)
        for i in range(dataset.row_offsets[row_index], dataset.row_offsets[row_index + 1]):
            destination[1 + dataset.column_indices[i]] += dataset.x[i]
    else:
        values = dataset.x + row_index * column_count
        tail_start = column_count - column_count % get_vector_width(destination)
        for i in range(0, tail_start, get_vector_width(destination)):
            store(destination + 1 + i, load(values + i))
        tail = load_masked(values + tail_start, column_count - tail_start)
        store(destination + 1 + tail_start, tail)
    destination[0] = 1


@inline_kernel
def _gather_column(
    destination: Pointer, source: Pointer, row_stride: int, row_indices: Pointer, count: int
) -> None:
    """Copy one column of a row-major matrix, for `count` row indices."""
    for i in range(count):
        destination[i] = source[row_indices[i] * row_stride]
