"""The microkernels of the matrix product and the transpose, generated for the host's registers.

The product is c = a @ b, where a is m × k, b is k × n and c is m × n. A *strip* of c is all of its
rows and a few registers' worth of columns. A *tile* is a few rows of a strip: as many accumulators
as fit in the register file.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from glassnet.engine.cpu import host
from glassnet.engine.cpu.compiler import VOID_POINTER, create_variable, emit_loop
from glassnet.engine.cpu.simd import bfloat16
from glassnet.engine.cpu.simd.register import I32, I64, Register, emit_shuffle, get_register_type
from glassnet.engine.cpu.simd.vectors import emit_prefetch, instruction

# Flags of a product. ACCUMULATE and SCALE can be combined.
OVERWRITE = 0  # c = a @ b
ACCUMULATE = 1  # c = c + a @ b
SCALE = 2  # c = (a @ b) ⊙ scales

PREFETCH_CHUNK_BYTES = 6 * host.CACHE_LINE_BYTES  # requested per entry of the prefetch queue
_A_PREFETCH_DISTANCE = 12  # in columns, when a is stored by columns


class _StripOperands(NamedTuple):
    """The arguments of a strip kernel, in order. The rows of b and c are contiguous."""

    c: ir.Value
    c_row_stride: ir.Value
    scales: ir.Value  # laid out like c
    a: ir.Value
    a_row_stride: ir.Value
    a_column_stride: ir.Value
    b: ir.Value
    b_row_stride: ir.Value
    m: ir.Value
    k: ir.Value
    flags: ir.Value
    prefetch_queue: ir.Value
    uses_prefetch: ir.Value


_ROW_STRIDES = {"c": "c_row_stride", "scales": "c_row_stride", "a": "a_row_stride"}


def create_strip_kernel(register_count: int, tile_heights: tuple[int, ...]) -> Callable[..., Any]:
    """Return a function for kernels that computes one strip, given the `_StripOperands`.

    register_count: the width of the strip.
    tile_heights: descending and ending with 1. Each covers as many remaining rows as it can.
    """

    def emit_strip(builder: ir.IRBuilder, *arguments: ir.Value) -> None:
        strip = _StripOperands(*arguments)
        # Running pointers, because LLVM would compute every height's offsets before the first tile.
        remaining_rows = create_variable(builder, strip.m)
        pointers = {name: create_variable(builder, getattr(strip, name)) for name in _ROW_STRIDES}
        for height in tile_heights:
            with _emit_countdown(builder, remaining_rows, height):
                current = {name: builder.load(variable) for name, variable in pointers.items()}
                _emit_tile(builder, strip._replace(**current), height, register_count)
                for name, stride_name in _ROW_STRIDES.items():
                    stride = getattr(strip, stride_name)
                    builder.store(
                        _advance_pointer(builder, current[name], I64(height), stride),
                        pointers[name],
                    )

    return instruction(returns=types.void)(emit_strip)


@contextmanager
def _emit_countdown(builder: ir.IRBuilder, counter: ir.Value, step: int) -> Iterator[None]:
    """Emit the body of the `with` block as `while counter >= step: counter -= step; body`."""
    condition_block, body_block, end_block = (builder.append_basic_block() for _ in range(3))
    builder.branch(condition_block)
    builder.position_at_end(condition_block)
    count = builder.load(counter)
    builder.cbranch(builder.icmp_signed(">=", count, I64(step)), body_block, end_block)
    builder.position_at_end(body_block)
    builder.store(builder.sub(count, I64(step)), counter)
    yield
    builder.branch(condition_block)
    builder.position_at_end(end_block)


def _emit_tile(
    builder: ir.IRBuilder, tile: _StripOperands, height: int, register_count: int
) -> None:
    """Emit the product for a tile of `height` rows by `register_count` registers.

    The loop over k is innermost, so the accumulators stay in registers and c is written once. Each
    iteration adds an outer product: it loads `register_count` registers of b and `height` scalars
    of a, and multiplies all pairs. Python loops are unrolled in the generated code.
    """
    register_type = get_register_type(tile.c.type.pointee)
    lane_count = register_type.count
    positions = list(product(range(height), range(register_count)))
    accumulators = {(i, j): create_variable(builder, register_type(None)) for i, j in positions}

    def get_pointer(origin: ir.Value, i: int, j: int) -> ir.Value:
        """Return the address of row i, register j of c or scales."""
        row = _advance_pointer(builder, origin, I64(i), tile.c_row_stride)
        return builder.gep(row, [I64(j * lane_count)])

    def load_register(pointer: ir.Value) -> Register:
        return Register.load(builder, pointer, register_type)

    def get_accumulator(i: int, j: int) -> Register:
        return Register(builder, builder.load(accumulators[i, j]))

    def set_accumulator(i: int, j: int, register: Register) -> None:
        builder.store(register.value, accumulators[i, j])

    def multiply_add(a: Register, b: Register, total: Register) -> Register:
        if tile.a.type.pointee == I32:
            return bfloat16.add_pair_products(a, b, total)
        return a.call_intrinsic("fmuladd", b, total)

    def has_flag(flag: int) -> ir.Value:
        return builder.icmp_unsigned("!=", builder.and_(tile.flags, I64(flag)), I64(0))

    with builder.if_then(tile.uses_prefetch):
        _emit_queued_prefetch(builder, tile.prefetch_queue)
        # A gradient is in L3 or another core's cache. Request both ends of the next tile's rows.
        for i in range(height, 2 * height):
            emit_prefetch(builder, get_pointer(tile.c, i, 0), for_write=True)
            row_end = get_pointer(tile.c, i, register_count)
            emit_prefetch(builder, builder.gep(row_end, [I64(-1)]), for_write=True)

    with builder.if_then(has_flag(ACCUMULATE)):
        for i, j in positions:
            set_accumulator(i, j, load_register(get_pointer(tile.c, i, j)))

    with emit_loop(builder, tile.k) as k_index:
        a_column = _advance_pointer(builder, tile.a, k_index, tile.a_column_stride)
        b_row = _advance_pointer(builder, tile.b, k_index, tile.b_row_stride)
        with builder.if_then(tile.uses_prefetch):
            _emit_prefetch_of_a(builder, tile, height, k_index)
        b_pointers = [builder.gep(b_row, [I64(j * lane_count)]) for j in range(register_count)]
        b_registers = [load_register(pointer) for pointer in b_pointers]
        for i in range(height):
            a_scalar = builder.load(_advance_pointer(builder, a_column, I64(i), tile.a_row_stride))
            a_scalar = builder.bitcast(a_scalar, register_type.element)
            a_register = Register.broadcast(builder, a_scalar, register_type)
            for j, b_register in enumerate(b_registers):
                set_accumulator(i, j, multiply_add(a_register, b_register, get_accumulator(i, j)))

    with builder.if_then(has_flag(SCALE)):
        for i, j in positions:
            scaled = get_accumulator(i, j) * load_register(get_pointer(tile.scales, i, j))
            set_accumulator(i, j, scaled)

    for i, j in positions:
        get_accumulator(i, j).store(get_pointer(tile.c, i, j))


def _emit_prefetch_of_a(
    builder: ir.IRBuilder, tile: _StripOperands, height: int, k_index: ir.Value
) -> None:
    """Prefetch the next tile's rows if a is stored by rows, else a later column of this tile."""
    is_row_major = builder.icmp_signed("==", tile.a_column_stride, I64(1))
    next_tile = _advance_pointer(builder, tile.a, I64(height), tile.a_row_stride)
    last_row = builder.gep(next_tile, [I64(-1)])
    later_column = _advance_pointer(
        builder, last_row, I64(_A_PREFETCH_DISTANCE), tile.a_column_stride
    )
    stride = builder.select(is_row_major, I64(height), tile.a_column_stride)
    start = builder.select(is_row_major, next_tile, later_column)
    emit_prefetch(builder, _advance_pointer(builder, start, k_index, stride))


def _emit_queued_prefetch(builder: ir.IRBuilder, prefetch_queue: ir.Value) -> None:
    """Prefetch one chunk of the next block's data, so that it arrives while this tile computes.

    prefetch_queue: a count, followed by that many addresses. The last one is removed.
    """
    count = builder.load(prefetch_queue)
    with builder.if_then(builder.icmp_signed(">", count, I64(0))):
        address = builder.load(builder.gep(prefetch_queue, [count]))
        chunk = builder.inttoptr(address, VOID_POINTER)
        for offset in range(0, PREFETCH_CHUNK_BYTES, host.CACHE_LINE_BYTES):
            emit_prefetch(builder, builder.gep(chunk, [I64(offset)]))
        builder.store(builder.sub(count, I64(1)), prefetch_queue)


@instruction(returns=types.void)
def transpose_tile(
    builder: ir.IRBuilder,
    destination: ir.Value,
    destination_row_stride: ir.Value,
    source: ir.Value,
    source_row_stride: ir.Value,
) -> None:
    """Transpose a square tile with one register per row.

    It swaps the two off-diagonal quadrants, then those within each quadrant, and so on.
    """
    register_type = get_register_type(destination.type.pointee)
    size = register_type.count
    pointers = [_advance_pointer(builder, source, I64(i), source_row_stride) for i in range(size)]
    rows = [Register.load(builder, pointer, register_type).value for pointer in pointers]
    distance = size // 2
    while distance:
        upper_lanes = [size + lane - distance if lane & distance else lane for lane in range(size)]
        lower_lanes = [lane + distance for lane in upper_lanes]
        for i in range(size):
            if not i & distance:
                upper_row = rows[i]
                lower_row = rows[i + distance]
                rows[i] = emit_shuffle(builder, upper_row, lower_row, upper_lanes)
                rows[i + distance] = emit_shuffle(builder, upper_row, lower_row, lower_lanes)
        distance //= 2
    for i, row in enumerate(rows):
        pointer = _advance_pointer(builder, destination, I64(i), destination_row_stride)
        Register(builder, row).store(pointer)


def _advance_pointer(
    builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, stride: ir.Value
) -> ir.Value:
    """Emit pointer + index · stride."""
    return builder.gep(pointer, [builder.mul(index, stride)])
