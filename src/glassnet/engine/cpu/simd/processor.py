"""Instructions that control the processor: atomics, spin-waiting and the handling of denormals."""

import sys

from llvmlite import ir
from numba import types

from glassnet.engine.cpu import host
from glassnet.engine.cpu.compiler import allocate_variable, create_variable
from glassnet.engine.cpu.simd.register import I32, I64, emit_call
from glassnet.engine.cpu.simd.vectors import instruction

_MXCSR_FLUSH_DENORMALS = 0x8040  # the flush-to-zero and denormals-are-zero bits
_MAX_SPINS_BEFORE_YIELD = 200


@instruction(returns=types.int64)
def load_acquire(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """Load an int64 atomically. All writes before the matching `store_release` become visible."""
    return builder.load_atomic(pointer, "acquire", align=8)


@instruction(returns=types.void)
def store_release(builder: ir.IRBuilder, pointer: ir.Value, value: ir.Value) -> None:
    """Store an int64 atomically, after all of this thread's earlier writes."""
    builder.store_atomic(value, pointer, "release", align=8)


@instruction(returns=types.int64)
def fetch_max(builder: ir.IRBuilder, pointer: ir.Value, value: ir.Value) -> ir.Value:
    """Atomically replace an int64 with its maximum with `value`; return the previous value."""
    return builder.atomic_rmw("max", pointer, value, "acq_rel")


@instruction(returns=types.void)
def pause_spin_loop(builder: ir.IRBuilder, spin_count: ir.Value) -> None:
    """Pause in iteration `spin_count` of a spin-wait. A long wait yields to other threads."""
    if host.IS_X86:
        emit_call(builder, "llvm.x86.sse2.pause", ir.VoidType())
    with builder.if_then(builder.icmp_signed(">", spin_count, I64(_MAX_SPINS_BEFORE_YIELD))):
        emit_call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)


@instruction(returns=types.int64)
def flush_denormals(builder: ir.IRBuilder, _: ir.Value) -> ir.Value:
    """Treat denormals as zero on this thread, and return the mode for `set_float_mode` to restore.

    A dead neuron's Adam moments decay to denormals, which are many times slower on x86.
    The argument is ignored; an instruction needs at least one.
    """
    if not host.IS_X86:
        return I64(0)
    variable = allocate_variable(builder, I32)
    emit_call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), variable)
    previous_mode = builder.zext(builder.load(variable), I64)
    _emit_set_float_mode(builder, builder.or_(previous_mode, I64(_MXCSR_FLUSH_DENORMALS)))
    return previous_mode


def _emit_set_float_mode(builder: ir.IRBuilder, mode: ir.Value) -> None:
    if host.IS_X86:
        variable = create_variable(builder, builder.trunc(mode, I32))
        emit_call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), variable)


set_float_mode = instruction(returns=types.void)(_emit_set_float_mode)
