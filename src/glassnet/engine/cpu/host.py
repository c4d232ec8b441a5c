"""Properties of the host processor: register width, cache line size and core count."""

import platform
from functools import cache
from typing import Any

import joblib
import llvmlite.binding as llvm
import numba
from threadpoolctl import ThreadpoolController


def _detect_features() -> list[str]:
    features = numba.config.CPU_FEATURES  # set when Numba is told to compile for another CPU
    if features is None:
        features = llvm.get_host_cpu_features().flatten()
    return list(features.split(","))


_FEATURES = _detect_features()
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx2" in _FEATURES else 16
HAS_BFLOAT16 = "+avx512bf16" in _FEATURES
# A vector is two SIMD registers. exp, log and Adam are long dependency chains, limited by latency,
# so two independent chains take little longer than one.
VECTOR_BYTES = 2 * REGISTER_BYTES
CACHE_LINE_BYTES = 64
ALIGNMENT_BYTES = max(VECTOR_BYTES, CACHE_LINE_BYTES)
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")

# joblib applies the CPU affinity and a container's quota. Its workers set NUMBA_NUM_THREADS.
CORE_COUNT: int = min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)


def get_blas_thread_limit() -> int | None:
    """Return the BLAS libraries' current thread count, if it is below `CORE_COUNT`.

    That is where `threadpoolctl.threadpool_limits` and OMP_NUM_THREADS leave their limit.
    """
    counts = (library.num_threads or CORE_COUNT for library in _find_blas_libraries())
    limit = min(counts, default=CORE_COUNT)
    return limit if limit < CORE_COUNT else None


@cache
def _find_blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
