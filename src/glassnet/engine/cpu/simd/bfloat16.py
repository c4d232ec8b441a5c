"""Pairs of bfloat16 values, and the AVX-512 instruction that multiplies them.

A bfloat16 is the upper half of a float32, so a pair fits in one 32-bit lane. Kernels tell a matrix
of pairs from one of floats by its int32 pointer.
"""

from llvmlite import ir
from numba import types

from glassnet.engine.cpu.simd.register import I32, Register, emit_call
from glassnet.engine.cpu.simd.vectors import instruction


class _BFloat16Type(ir.Type):
    """LLVM's `bfloat`, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT16 = _BFloat16Type()


@instruction(returns=types.CPointer(types.int32))
def as_pair_pointer(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """Reinterpret the memory at `pointer` as pairs."""
    return builder.bitcast(pointer, I32.as_pointer())


@instruction(returns=lambda vector_type: vector_type)
def create_pairs(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
    """Round two float32 vectors to the nearest bfloat16, and return the bits of their pairs."""
    integer_type = ir.VectorType(I32, first.type.count)

    def create_constant(value: int) -> ir.Constant:
        return ir.Constant(integer_type, [value] * integer_type.count)

    def add_half_unit(vector: ir.Value) -> ir.Value:
        return builder.add(builder.bitcast(vector, integer_type), create_constant(1 << 15))

    lower_halves = builder.lshr(add_half_unit(first), create_constant(16))
    upper_halves = builder.and_(add_half_unit(second), create_constant(-1 << 16))
    return builder.bitcast(builder.or_(lower_halves, upper_halves), first.type)


def add_pair_products(a: Register, b: Register, total: Register) -> Register:
    """Emit total + a₁·b₁ + a₂·b₂ in float32, where each lane of `a` and `b` holds a pair."""
    builder = total.builder
    pairs_type = ir.VectorType(_BFLOAT16, 2 * total.vector_type.count)
    operands = (builder.bitcast(register.value, pairs_type) for register in (a, b))
    name = "llvm.x86.avx512bf16.dpbf16ps.512"
    return total.with_value(emit_call(builder, name, total.vector_type, total.value, *operands))
