"""Matrix products and transposes in the workspace.

Shapes: in c = a @ b, a is m × k, b is k × n, and c is m × n.

A product is split at three levels: into *panels* that fit in the cache, then into *strips* that are
a few registers wide, and then, in `simd/tiles.py`, into tiles that fit in the registers.
"""

from typing import NamedTuple

from glassnet.engine.cpu.compiler import inline_kernel, kernel
from glassnet.engine.cpu.kernels.workspace import get_prefetch_queue
from glassnet.engine.cpu.schedule import MAX_PANEL_DEPTH
from glassnet.engine.cpu.simd.formulas import call_compiled_kernel
from glassnet.engine.cpu.simd.tiles import ACCUMULATE, SCALE, create_strip_kernel, transpose_tile
from glassnet.engine.cpu.simd.vectors import (
    Pointer,
    broadcast,
    get_register_width,
    get_vector_width,
    load,
    store,
)
from glassnet.engine.cpu.workspace_layout import WorkspaceLayout

# Twelve accumulators and their operands fill the sixteen registers of AVX2.
_multiply_one_register_strip = create_strip_kernel(register_count=1, tile_heights=(8, 4, 2, 1))
_multiply_two_register_strip = create_strip_kernel(register_count=2, tile_heights=(6, 4, 2, 1))
_multiply_three_register_strip = create_strip_kernel(register_count=3, tile_heights=(4, 2, 1))
_PANEL_HEIGHT_MULTIPLE = 12  # divisible by the heights 6 and 4 of the two wider strips

_MAX_SHALLOW_DEPTH = 24  # with k up to this, a tile finishes before a prefetch could help
MIN_BFLOAT16_SIZE = 32  # a smaller m, k or n does not repay copying the operands
_PANEL_SIZE = 48 * 1024  # elements of a, which stay in the L2 cache across all strips
# If a is stored by columns, a tile touches more cache lines for the same depth.
_MAX_STRIDED_PANEL_DEPTH = MAX_PANEL_DEPTH // 2


class Matrix(NamedTuple):
    """A strided view: element (i, j) is data[i · row_stride + j · column_stride]."""

    data: Pointer
    row_stride: int
    column_stride: int


class MatrixProduct(NamedTuple):
    """The operands of c = a @ b."""

    c: Matrix
    a: Matrix
    b: Matrix
    shape: tuple[int, int, int]  # (m, k, n)
    flags: int  # OVERWRITE, ACCUMULATE or SCALE; see `simd/tiles.py`
    scales: Pointer  # laid out like c; without SCALE, any pointer of the same dtype


@inline_kernel
def transpose_view(matrix: Matrix) -> Matrix:
    """Return the transpose without copying, by swapping the strides."""
    return Matrix(matrix.data, row_stride=matrix.column_stride, column_stride=matrix.row_stride)


@inline_kernel
def get_submatrix(matrix: Matrix, row: int, column: int) -> Matrix:
    """Return the view matrix[row:, column:]."""
    data = matrix.data + row * matrix.row_stride + column * matrix.column_stride
    return Matrix(data, matrix.row_stride, matrix.column_stride)


@inline_kernel
def multiply_matrices(layout: WorkspaceLayout, workspace: Pointer, product: MatrixProduct) -> None:
    """Compute `product`. Unless members are packed, the rows of b and c must be contiguous."""
    if layout.pack_size > 1:
        _multiply_packed(product)
    elif product.shape[1] <= _MAX_SHALLOW_DEPTH:
        _multiply_shallow(product, get_prefetch_queue(layout, workspace))
    elif layout.bfloat16_address and min(product.shape) >= MIN_BFLOAT16_SIZE:
        buffer = workspace + layout.pairs_offset
        queue = get_prefetch_queue(layout, workspace)
        call_compiled_kernel(layout.bfloat16_address, product, buffer, queue)
    else:
        multiply_panels(product, get_prefetch_queue(layout, workspace))


@kernel
def _multiply_shallow(product: MatrixProduct, prefetch_queue: Pointer) -> None:
    """Compute a product with a small k, as one panel and without prefetching."""
    _multiply_strips(product, prefetch_queue, False)


@kernel
def multiply_panels(product: MatrixProduct, prefetch_queue: Pointer) -> None:
    """Split k so that a strip of b stays in the L1 cache, and m so that a panel of a fits in L2."""
    c, a, b, (m, k, n), flags, scales = product
    max_depth = _MAX_STRIDED_PANEL_DEPTH if a.column_stride > 1 else MAX_PANEL_DEPTH
    depth = k
    if k > MAX_PANEL_DEPTH:
        panel_count = -(-k // max_depth)  # both divisions round up
        depth = -(-k // panel_count)
    height = m
    if m * depth > 2 * _PANEL_SIZE:
        height = _PANEL_SIZE // depth // _PANEL_HEIGHT_MULTIPLE * _PANEL_HEIGHT_MULTIPLE

    # k is the inner loop, so that the partial sums in these rows of c stay in the cache.
    for m_start in range(0, m, height):
        for k_start in range(0, k, depth):
            # Later panels add to the partial sums, and only the last one scales them.
            is_last_panel = k_start + depth >= k
            accumulate_flag = ACCUMULATE if k_start else flags & ACCUMULATE
            scale_flag = flags & SCALE if is_last_panel else 0
            panel = MatrixProduct(
                c=get_submatrix(c, m_start, 0),
                a=get_submatrix(a, m_start, k_start),
                b=get_submatrix(b, k_start, 0),
                shape=(min(height, m - m_start), min(depth, k - k_start), n),
                flags=accumulate_flag | scale_flag,
                scales=scales + m_start * c.row_stride,
            )
            _multiply_strips(panel, prefetch_queue, True)


@inline_kernel
def _multiply_strips(product: MatrixProduct, prefetch_queue: Pointer, uses_prefetch: bool) -> None:
    """Compute `product` in strips, with n rounded up to whole registers.

    A row of c that ends inside a register overflows into the start of the next row. That is safe:
    b is padded with zeros, so nothing is accumulated there, and the strips run from right to left,
    so whatever is overwritten there is written again later.
    """
    c, a, b, (m, k, n), flags, scales = product
    register_width = get_register_width(c.data)
    remaining_registers = (n + register_width - 1) // register_width
    while remaining_registers > 0:
        # An odd count starts with three registers, which avoids the less efficient narrow strip.
        register_count = 1 if remaining_registers == 1 else 2 + remaining_registers % 2
        remaining_registers -= register_count
        column = remaining_registers * register_width
        operands = (  # the fields of `_StripOperands`
            c.data + column,
            c.row_stride,
            scales + column,
            a.data,
            a.row_stride,
            a.column_stride,
            b.data + column,
            b.row_stride,
            m,
            k,
            flags,
            prefetch_queue,
            uses_prefetch,
        )
        if register_count == 2:
            _multiply_two_register_strip(*operands)
        elif register_count == 3:
            _multiply_three_register_strip(*operands)
        else:
            _multiply_one_register_strip(*operands)


@kernel
def _multiply_packed(product: MatrixProduct) -> None:
    """Compute one product per member of a pack, with the textbook triple loop.

    Each element is two vectors, with one lane per member. A pack's batch is a single block, so
    ACCUMULATE is never needed.
    """
    c, a, b, (m, k, n), flags, scales = product
    vector_width = get_vector_width(c.data)
    for i in range(m):
        for j in range(n):
            low_sum = high_sum = broadcast(c.data, 0.0)
            a_element = a.data + i * a.row_stride
            b_element = b.data + j * b.column_stride
            for _ in range(k):
                low_sum += load(a_element) * load(b_element)
                high_sum += load(a_element + vector_width) * load(b_element + vector_width)
                a_element = a_element + a.column_stride
                b_element = b_element + b.row_stride
            offset = i * c.row_stride + j * c.column_stride
            if flags & SCALE:
                low_sum = low_sum * load(scales + offset)
                high_sum = high_sum * load(scales + offset + vector_width)
            store(c.data + offset, low_sum)
            store(c.data + offset + vector_width, high_sum)


@kernel
def copy_transposed(destination: Matrix, source: Matrix, row_count: int, column_count: int) -> None:
    """Write the transpose of `source` (row_count × column_count) to `destination`.

    Both counts are rounded up to whole registers, and both matrices must have contiguous rows.
    """
    tile_size = get_register_width(destination.data)
    for i in range(0, row_count, tile_size):
        for j in range(0, column_count, tile_size):
            source_tile = source.data + i * source.row_stride + j
            destination_tile = destination.data + j * destination.row_stride + i
            transpose_tile(destination_tile, destination.row_stride, source_tile, source.row_stride)
