"""Copies one member's weights, moments or gradient between the caller's order and the kernels'.

In the kernels' order the members of a pack are interleaved, or the first layer is transposed.
"""

from glassnet.engine.cpu.compiler import inline_kernel, kernel
from glassnet.engine.cpu.kernels.matrices import Matrix, copy_transposed, get_submatrix
from glassnet.engine.cpu.kernels.workspace import copy_strided
from glassnet.engine.cpu.simd.vectors import Pointer, get_register_width
from glassnet.engine.cpu.workspace_layout import WorkspaceLayout

_BLOCK_SIZE = 128  # of a transpose: a multiple of any register's width that fits in the L2 cache


@inline_kernel
def import_weights(layout: WorkspaceLayout, destination: Pointer, source: Pointer) -> None:
    """Copy `source` (M) to `destination`, which points to the member's lane."""
    start = 0
    if layout.is_transposed:
        neuron_count, column_count = layout.first_matrix_shape
        _transpose_matrix(destination, source, neuron_count, column_count)
        start = neuron_count * column_count
    count = layout.weight_count - start
    copy_strided(destination + start, layout.pack_size, source + start, 1, count)


@inline_kernel
def export_weights(layout: WorkspaceLayout, destination: Pointer, source: Pointer) -> None:
    """Invert `import_weights`."""
    start = 0
    if layout.is_transposed:
        neuron_count, column_count = layout.first_matrix_shape
        _transpose_matrix(destination, source, column_count, neuron_count)
        start = neuron_count * column_count
    count = layout.weight_count - start
    copy_strided(destination + start, 1, source + start, layout.pack_size, count)


@kernel
def _transpose_matrix(
    destination: Pointer, source: Pointer, row_count: int, column_count: int
) -> None:
    """Transpose a contiguous matrix, without accessing anything beyond either matrix."""
    result = Matrix(destination, row_count, 1)
    matrix = Matrix(source, column_count, 1)
    tile_size = get_register_width(source)
    for i in range(0, row_count, _BLOCK_SIZE):
        for j in range(0, column_count, _BLOCK_SIZE):
            height = min(_BLOCK_SIZE, row_count - i)
            width = min(_BLOCK_SIZE, column_count - j)
            block = get_submatrix(matrix, i, j)
            result_block = get_submatrix(result, j, i)
            tiled_height = height - height % tile_size
            tiled_width = width - width % tile_size
            copy_transposed(result_block, block, tiled_height, tiled_width)
            for row in range(height):
                for column in range(tiled_width if row < tiled_height else 0, width):
                    value = block.data[row * column_count + column]
                    result_block.data[column * row_count + row] = value
