"""Chooses a job's design and tile sizes.

The choice depends on no timing, so that results are reproducible on one model of GPU.
"""

from math import ceil, gcd
from typing import NamedTuple

import numpy as np

from glassnet.engine.gpu.device import get_shared_memory_bytes
from glassnet.engine.gpu.spec import (
    MAX_TILE_SIZE,
    MIN_TILE_SIZE,
    KernelSpec,
    Mode,
    Segment,
    list_segments,
    pad_width,
    round_up_to_tile,
)
from glassnet.errors import InputError
from glassnet.nn.architecture import Architecture
from glassnet.nn.stages import Tensor
from glassnet.utils.integers import round_up

MULTIPROCESSOR_COUNT = 132  # of an H100

_OPERAND_BYTES = {"bfloat16": 2, "tf32": 4, "float32": 6, "float64": 8}  # by precision
_CACHE_LINE_ELEMENTS = {"bfloat16": 64, "float32": 32, "float64": 16}
_MAX_WARPS = 8  # on chip; more would get fewer than 255 registers per thread
_REGISTERS_PER_WARP = 32 * 176  # the rest is for temporaries
_SCRATCH_SHARED_BYTES = 16 * 1024  # for reductions and prefetched rows
# A batch with more tiles is faster in parallel, unless the members already occupy the GPU.
_MAX_SEQUENTIAL_TILES = 8
_SMALL_TILE_SIZE = 64
_MAX_WORKSPACE_ELEMENTS = 1 << 28
_MAX_GROUP_ELEMENTS = 1 << 26
_MAX_BLOCK_SIZE = 1 << 15  # a grid has at most 65,535 row tiles
_MAX_ROW_TILE_ELEMENTS = 1 << 13
_MAX_REDUCED_WIDTH = 1 << 20  # Triton's limit on a tile
# From this size, one product occupies the GPU, and takes longer than a pass over its result.
_MIN_CUBLAS_SIZE = 1024


class OnChipStrategy(NamedTuple):
    """One program holds a member's weights in registers, and passes tiles of rows through them."""

    tile_rows: int
    warp_count: int
    batch_capacity: int  # the largest batch, in whole tiles


class LayeredStrategy(NamedTuple):
    """Each product is a kernel that spreads its tiles over the GPU."""

    tile_rows: int
    tile_size: int  # the maximum of a tile's other dimension
    block_size: int  # the rows whose tensors are in memory at once: a multiple of `tile_rows`
    block_count: int
    member_count: int  # of the whole population

    @property
    def batch_capacity(self) -> int:
        return self.block_size * self.block_count


type Strategy = OnChipStrategy | LayeredStrategy


class Tile(NamedTuple):
    """What one program computes. `depth` is the step along a product's inner dimension."""

    rows: int
    columns: int
    depth: int = 0

    def count_column_tiles(self, width: int) -> int:
        return ceil(width / self.columns)

    @property
    def warp_count(self) -> int:
        if self.depth:  # a warp takes 16 rows of a product
            return max(4, self.rows // 16)
        return min(max(4, self.rows * self.columns // 1024), 16)


def choose_strategy(spec: KernelSpec, member_count: int, batch_size: int) -> Strategy:
    """Choose the on-chip design where it applies, and else the layered one.

    batch_size: the largest; outside training, the number of rows.
    """
    strategy = _choose_on_chip_strategy(spec, batch_size)
    if strategy:
        is_parallel = spec.mode != Mode.TRAINING or 2 * member_count >= MULTIPROCESSOR_COUNT
        if is_parallel or batch_size <= _MAX_SEQUENTIAL_TILES * strategy.tile_rows:
            return strategy
    return _choose_layered_strategy(spec, member_count, batch_size)


def _choose_on_chip_strategy(spec: KernelSpec, batch_size: int) -> OnChipStrategy | None:
    """Return the first strategy that fits in registers and shared memory; None if none does."""
    if max(spec.architecture.sizes) > MAX_TILE_SIZE or spec.records_trace:
        return None
    for tile_rows, warp_count in _list_on_chip_tiles(spec, batch_size):
        has_row_loop = spec.mode != Mode.TRAINING or batch_size > tile_rows
        if (
            _estimate_registers(spec, tile_rows, has_row_loop) <= warp_count * _REGISTERS_PER_WARP
            and _estimate_shared_bytes(spec, tile_rows, has_row_loop) <= get_shared_memory_bytes()
        ):
            return OnChipStrategy(tile_rows, warp_count, round_up(batch_size, tile_rows))
    return None


def _list_on_chip_tiles(spec: KernelSpec, batch_size: int) -> list[tuple[int, int]]:
    """Return pairs of tile rows and warp count, the fastest first."""
    width = round_up_to_tile(max(spec.architecture.sizes[1:]))
    if spec.mode != Mode.TRAINING:  # independent of the row count, so that it causes no compilation
        return [(16, 1), (64, 4)] if width == MIN_TILE_SIZE else [(64, 4)]
    # Triton splits a chain of products along its longer side, in parts of 16 rows or 8 columns.
    # Further warps add registers, but repeat the work of the others.
    return [
        (rows, min(_MAX_WARPS, repeat_count * (width // 8 if width > rows else rows // 16)))
        for repeat_count in (1, 2)
        for rows in (64, 32, 16)
        if rows <= round_up_to_tile(batch_size)
    ]


def _estimate_registers(spec: KernelSpec, tile_rows: int, has_row_loop: bool) -> float:
    # In training: the weights, two moments, and in a row loop the gradient.
    copy_counts = {Mode.GRADIENTS: 3, Mode.TRAINING: 3 + has_row_loop}
    weight_count = copy_counts.get(spec.mode, 1) * _count_padded_weights(spec)
    row_value_count = count_row_values(spec) / (1 if spec.mode >= Mode.GRADIENTS else 2)
    return np.dtype(spec.dtype).itemsize / 4 * (weight_count + tile_rows * row_value_count)


def _estimate_shared_bytes(spec: KernelSpec, tile_rows: int, has_row_loop: bool) -> int:
    """Products read their operands from shared memory. A row loop keeps all matrices there."""
    sizes = [segment.padded_size for segment in list_segments(spec.architecture)]
    has_transposes = spec.mode >= Mode.GRADIENTS
    weight_count = (1 + has_transposes) * sum(sizes) if has_row_loop else max(sizes)
    row_value_count = 4 * pad_width(max(spec.architecture.sizes))
    operand_count = weight_count + tile_rows * row_value_count
    return _OPERAND_BYTES[spec.precision] * operand_count + _SCRATCH_SHARED_BYTES


def count_row_values(spec: KernelSpec) -> int:
    """Count the values per row that the backward pass reads from the forward pass, with padding."""
    stages = spec.architecture.stages
    outputs = {stages.layers[0].inputs, *(item for s in stages.forward for item in s.outputs)}
    kept = outputs.intersection(
        operand for stage in stages.backward + stages.gradients for operand in stage.inputs
    )
    count = sum(pad_width(item.width) for item in kept if isinstance(item, Tensor))
    if spec.architecture.embeddings:  # each has a derivative per parameter
        count += 3 * pad_width(spec.architecture.sizes[0])
    return count


def _choose_layered_strategy(
    spec: KernelSpec, member_count: int, batch_size: int
) -> LayeredStrategy:
    widest = pad_width(max(spec.architecture.sizes[1:]))
    large_tile_count = member_count * (batch_size // MAX_TILE_SIZE) * (widest // MAX_TILE_SIZE)
    tile_size = _SMALL_TILE_SIZE
    # Other jobs need too many registers per element for large tiles.
    is_light = (
        spec.dtype == "float32" and spec.precision != "float32" and not spec.architecture.embeddings
    )
    if is_light and large_tile_count > MULTIPROCESSOR_COUNT:
        tile_size = MAX_TILE_SIZE
    tile_rows = tile_size
    if spec.mode == Mode.TRAINING:
        tile_rows = min(tile_size, round_up_to_tile(batch_size))

    # The backward pass has about as many values as the forward pass.
    row_capacity = _MAX_WORKSPACE_ELEMENTS // (2 * member_count * count_row_values(spec))
    block_count = ceil(batch_size / max(tile_rows, min(row_capacity, _MAX_BLOCK_SIZE)))
    block_size = round_up(ceil(batch_size / block_count), tile_rows)
    block_count = ceil(batch_size / block_size)
    return LayeredStrategy(tile_rows, tile_size, block_size, block_count, member_count)


def uses_cublas(spec: KernelSpec, strategy: LayeredStrategy, matrix: Segment) -> bool:
    """Return whether cuBLAS computes the products of `matrix`, at the price of their fusion.

    In float32 it would not use the tensor cores, which the generated kernels do.
    """
    is_rounded = spec.dtype == "float32" and spec.precision != "float32"
    return is_rounded and min(strategy.block_size, *matrix.padded_shape) >= _MIN_CUBLAS_SIZE


def choose_product_tile(
    spec: KernelSpec, tile_rows: int, max_columns: int, width: int, depth: int
) -> Tile:
    """Return a tile that divides a product with `width` columns and inner dimension `depth`."""
    max_depth = _CACHE_LINE_ELEMENTS[spec.operand_dtype]
    return Tile(tile_rows, gcd(max_columns, width), gcd(max_depth, depth))


def choose_row_tile(tile_rows: int, width: int, needs_all_neurons: bool) -> Tile:
    """Return the tile of a kernel without a product."""
    if not needs_all_neurons:
        return Tile(min(tile_rows, 32), gcd(64, width))
    if width > _MAX_REDUCED_WIDTH:
        raise InputError(
            f"on the GPU, a softmax or a mean over neurons takes at most {_MAX_REDUCED_WIDTH:,} "
            f"neurons; got {width:,}"
        )
    columns = round_up_to_tile(width)
    return Tile(max(1, min(tile_rows, _MAX_ROW_TILE_ELEMENTS // columns)), columns)


def choose_gradient_tile(
    spec: KernelSpec, strategy: LayeredStrategy, matrix_shape: tuple[int, int]
) -> tuple[Tile, int]:
    """Return the tile of a weight gradient, and the rows of a block that one program sums over."""
    neuron_count, input_count = matrix_shape
    tile_rows = gcd(strategy.tile_size, neuron_count)
    tile = choose_product_tile(spec, tile_rows, strategy.tile_size, input_count, strategy.tile_rows)
    program_count = strategy.member_count * neuron_count * input_count // (tile.rows * tile.columns)
    shard_count = max(1, min(MULTIPROCESSOR_COUNT // program_count, strategy.block_size // 128))
    return tile, round_up(ceil(strategy.block_size / shard_count), tile.depth)


def choose_group_size(spec: KernelSpec, row_count: int) -> int:
    """Return the number of members to evaluate at once, which bounds the memory for them."""
    member_size = spec.architecture.weight_count
    if isinstance(choose_strategy(spec, 1, row_count), LayeredStrategy):
        member_size = _count_padded_weights(spec) + MAX_TILE_SIZE * count_row_values(spec)
    if spec.mode == Mode.OUTPUTS:
        member_size += row_count * spec.architecture.sizes[-1]
    return max(1, _MAX_GROUP_ELEMENTS // member_size)


def _count_padded_weights(spec: KernelSpec) -> int:
    return sum(segment.padded_size for segment in list_segments(spec.architecture))


def estimate_step_seconds(architecture: Architecture, member_count: int, batch_size: int) -> float:
    """Roughly estimate the time for one training step of all members."""
    weight_count = member_count * architecture.weight_count
    # The latency of each layer, then each weight's update and products.
    return 3e-6 * len(architecture.activations) + weight_count * (5e-12 + 1e-13 * batch_size)
