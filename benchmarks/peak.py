"""The processor's peak rate: independent multiply-add chains that never leave the registers."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numba
import numpy as np
from numba import types

from benchmarks.measure import time_call
from glassnet.engine.cpu import host
from glassnet.engine.cpu.compiler import create_variable, emit_loop
from glassnet.engine.cpu.simd.bfloat16 import add_pair_products
from glassnet.engine.cpu.simd.register import I64, Register, get_register_type
from glassnet.engine.cpu.simd.vectors import convert_arrays_to_pointers, instruction

CHAIN_COUNT = 24 if host.REGISTER_BYTES == 64 else 12  # enough to hide an instruction's latency
LANE_COUNT = host.REGISTER_BYTES // 4
ITERATION_COUNT = 10_000_000


def _create_kernel(multiply_add):
    @instruction(returns=types.void)
    def run_chains(builder, values):
        # The chains start from memory and end there, so LLVM can neither fold nor drop them.
        register_type = get_register_type(values.type.pointee)
        pointers = [builder.gep(values, [I64(i * LANE_COUNT)]) for i in range(CHAIN_COUNT)]
        registers = [Register.load(builder, pointer, register_type) for pointer in pointers]
        totals = [create_variable(builder, register.value) for register in registers]
        with emit_loop(builder, I64(ITERATION_COUNT)):
            for total in totals:
                previous = Register(builder, builder.load(total))
                builder.store(multiply_add(*registers[:2], previous).value, total)
        for pointer, total in zip(pointers, totals, strict=True):
            Register(builder, builder.load(total)).store(pointer)

    return numba.njit(nogil=True)(lambda values: run_chains(convert_arrays_to_pointers(values)))


@cache
def measure_peak_flops(precision="float32"):
    """Return the best FLOP/s on all cores. "bfloat16" requires `host.HAS_BFLOAT16`."""
    if precision == "bfloat16":
        kernel = _create_kernel(add_pair_products)
    else:
        kernel = _create_kernel(lambda a, b, total: a.call_intrinsic("fmuladd", b, total))
    buffers = np.zeros((host.CORE_COUNT, CHAIN_COUNT * LANE_COUNT), np.float32)
    with ThreadPoolExecutor(host.CORE_COUNT) as pool:
        seconds = min(time_call(lambda: list(pool.map(kernel, buffers)))[0] for _ in range(15))
    flops_per_lane = 4 if precision == "bfloat16" else 2
    return buffers.size * flops_per_lane * ITERATION_COUNT / seconds
