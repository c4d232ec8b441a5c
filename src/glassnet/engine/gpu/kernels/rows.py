"""What is specific to a data row: sparse inputs, and dropout masks."""

import triton
import triton.language as tl


@triton.jit
def load_sparse_tile(
    x_ptr: tl.tensor,
    column_indices_ptr: tl.tensor,
    row_offsets_ptr: tl.tensor,
    rows: tl.tensor,
    is_row: tl.tensor,
    columns: tl.tensor,
) -> tl.tensor:
    """Return a dense tile of a CSR matrix whose column indices are sorted within each row.

    columns: consecutive indices.
    """
    first_column = tl.min(columns)
    index = tl.load(row_offsets_ptr + rows, is_row, 0)
    end = tl.load(row_offsets_ptr + rows + 1, is_row, 0)

    # A binary search skips the entries left of the tile.
    upper_bound = end
    while tl.max(upper_bound - index) > 0:
        is_searching = index < upper_bound
        middle = (index + upper_bound) // 2
        is_left = tl.load(column_indices_ptr + middle, is_searching, first_column) < first_column
        index = tl.where(is_left, middle + 1, index)
        upper_bound = tl.where(is_left, upper_bound, middle)

    tile = tl.full((rows.shape[0], columns.shape[0]), 0, x_ptr.dtype.element_ty)
    end_column = first_column + columns.shape[0]
    column = tl.load(column_indices_ptr + index, index < end, end_column)
    while tl.min(column) < end_column:
        tile += tl.where(column == columns, tl.load(x_ptr + index, index < end, 0), 0)
        index += 1
        column = tl.load(column_indices_ptr + index, index < end, end_column)
    return tile


@triton.jit
def draw_dropout_scales(keys: tl.tensor, neurons: tl.tensor, rate: tl.tensor) -> tl.tensor:
    """Return 0 for a dropped output, and else 1 / (1 - rate). These are the CPU engine's masks.

    keys: rows × 1.
    neurons: their indices in the whole network.
    """
    state = keys.to(tl.uint32) + neurons.to(tl.uint32) * 0x9E3779B9
    state = (state ^ (state >> 16)) * 0x85EBCA6B  # MurmurHash3's finalizer
    state = (state ^ (state >> 13)) * 0xC2B2AE35
    uniform = (state >> 8).to(rate.dtype) * 2.0**-24
    return tl.where(uniform < rate, 0, 1 / (1 - rate))
