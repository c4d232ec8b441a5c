"""A matrix product whose operands are rounded to bfloat16, and whose sums are float32.

Shapes, as in `matrices.py`: in c = a @ b, a is m × k, b is k × n, and c is m × n.

One instruction adds two terms of the sum over k. So both operands are copied with element
i + ⌈k/2⌉ paired with element i, and the ordinary tiles then compute a product of half the depth.
It is compiled when a network first uses it; see `../linking.py`.
"""

from glassnet.engine.cpu.compiler import inline_kernel, kernel
from glassnet.engine.cpu.kernels.matrices import (
    Matrix,
    MatrixProduct,
    get_submatrix,
    multiply_panels,
    transpose_view,
)
from glassnet.engine.cpu.simd.bfloat16 import as_pair_pointer, create_pairs
from glassnet.engine.cpu.simd.vectors import Pointer, get_vector_width, load_masked, store
from glassnet.engine.cpu.workspace_layout import PAIRED_PANEL_HEIGHT


@kernel
def multiply_in_bfloat16(
    address: int, product: MatrixProduct, buffer: Pointer, prefetch_queue: Pointer
) -> None:
    """Compute `product`, using `buffer` for the pairs of b and of one panel of a."""
    c, a, b, (m, k, n), flags, scales = product
    depth = (k + 1) // 2
    b_pairs = _pair_rows(buffer, b, k, n)
    a_buffer = buffer + depth * b_pairs.row_stride
    for m_start in range(0, m, PAIRED_PANEL_HEIGHT):
        height = min(PAIRED_PANEL_HEIGHT, m - m_start)
        a_panel = get_submatrix(a, m_start, 0)
        if a.column_stride == 1:
            a_pairs = _pair_columns(a_buffer, a_panel, height, k)
        else:
            a_pairs = transpose_view(_pair_rows(a_buffer, transpose_view(a_panel), k, height))
        panel = MatrixProduct(
            c=get_submatrix(c, m_start, 0),
            a=a_pairs,
            b=b_pairs,
            shape=(height, depth, n),
            flags=flags,
            scales=scales + m_start * c.row_stride,
        )
        multiply_panels(panel, prefetch_queue)


@kernel
def _pair_rows(buffer: Pointer, source: Matrix, row_count: int, column_count: int) -> Matrix:
    """Pair the upper half of `source`, whose rows are contiguous, with its lower half."""
    half = (row_count + 1) // 2
    stride = _choose_stride(buffer, column_count)
    for row in range(half):
        first = source.data + row * source.row_stride
        second = first + half * source.row_stride
        second_count = column_count if half + row < row_count else 0
        _write_pairs(buffer + row * stride, first, column_count, second, second_count)
    return Matrix(as_pair_pointer(buffer), stride, 1)


@kernel
def _pair_columns(buffer: Pointer, source: Matrix, row_count: int, column_count: int) -> Matrix:
    """Pair the left half of `source`, whose rows are contiguous, with its right half."""
    half = (column_count + 1) // 2
    stride = _choose_stride(buffer, half)
    for row in range(row_count):
        first = source.data + row * source.row_stride
        _write_pairs(buffer + row * stride, first, half, first + half, column_count - half)
    return Matrix(as_pair_pointer(buffer), stride, 1)


@inline_kernel
def _write_pairs(
    destination: Pointer, first: Pointer, first_count: int, second: Pointer, second_count: int
) -> None:
    """Write `first_count` pairs, padded with zeros to whole vectors."""
    for i in range(0, first_count, get_vector_width(destination)):
        first_values = load_masked(first + i, first_count - i)
        second_values = load_masked(second + i, second_count - i)
        store(destination + i, create_pairs(first_values, second_values))


@inline_kernel
def _choose_stride(buffer: Pointer, count: int) -> int:
    """Round up to an odd number of vectors, which spreads rows over the cache sets."""
    vector_width: int = get_vector_width(buffer)
    return ((count + vector_width - 1) // vector_width | 1) * vector_width
