"""Runs a kernel on several threads, while the calling thread stays responsive to Ctrl-C.

The threads live for one call, so there is no pool to share between fits or to lose in a fork.
"""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextvars import ContextVar, copy_context
from typing import Any

from glassnet.engine.cpu import host
from glassnet.engine.cpu.compiler import KernelEntryPoint
from glassnet.engine.interface import PollCallback
from glassnet.utils.background import start_thread
from glassnet.utils.interrupts import defer_interrupts

MIN_PARALLEL_SECONDS = 0.0004  # shorter jobs do not amortize starting a thread
_MAX_BLOCKING_SECONDS = 0.02  # the calling thread may spend this long in compiled code
_POLL_INTERVAL_SECONDS = 0.05

# Limits the threads that run concurrently. A job keeps its shards, which then run one after
# another, so the results are bit-identical.
MAX_CORES = ContextVar("max_cores", default=1 << 30)


def count_usable_cores(max_threads: int) -> int:
    """Return how many of `max_threads` threads may run concurrently under the current limits."""
    return min(max_threads, MAX_CORES.get(), host.get_blas_thread_limit() or max_threads)


def map_on_cores[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Return `function` of each of `items`, with one call per core at a time.

    The kernels that `function` runs stay on its core. A call should be short, since an exception
    or Ctrl-C waits for those that have started. As in a loop, the caller's context (such as NumPy's
    error state) applies, and the error of the first failing item is raised.
    """
    results: list[Any] = [None] * len(items)
    pending = deque(enumerate(items))
    errors: dict[int, Exception] = {}

    def process_items() -> None:
        MAX_CORES.set(1)
        try:
            while pending:
                try:
                    index, item = pending.popleft()
                except IndexError:  # another thread took the last one
                    return
                results[index] = function(item)
        except Exception as error:
            errors[index] = error
        finally:
            pending.clear()

    core_count = count_usable_cores(min(host.CORE_COUNT, len(items)))
    futures = [start_thread(copy_context().run, process_items) for _ in range(core_count - 1)]
    try:
        copy_context().run(process_items)
    finally:
        wait(futures)
    for future in futures:
        future.result()
    if errors:  # the items start in order, so all earlier ones have finished
        raise errors[min(errors)]
    return results


def run_kernel(
    entry_point: KernelEntryPoint,
    job: Any,
    min_threads: int,
    max_threads: int,
    estimated_seconds: float,
    poll: PollCallback | None = None,
) -> None:
    """Call `entry_point(job, thread_index)` for each thread index, and wait for all calls.

    min_threads: the number of thread indices that the job needs in order to complete.
    max_threads: the number that it can use, if `estimated_seconds` justifies starting threads.
    poll: called periodically during a long job. An exception from it, or Ctrl-C, sets
        `job.stop_flag` and is re-raised after the kernels have returned.
    """
    kernel = entry_point.compile_for(job)
    is_short = estimated_seconds < _MAX_BLOCKING_SECONDS
    core_count = 1 if estimated_seconds < MIN_PARALLEL_SECONDS else count_usable_cores(max_threads)
    if is_short and core_count == 1:
        for thread_index in range(min_threads):
            kernel(job, thread_index)
        return

    def run_on_core(core_index: int) -> None:
        for thread_index in range(core_index, max(min_threads, core_count), core_count):
            kernel(job, thread_index)

    futures: list[Future[None]] = []
    try:
        # The calling thread takes part in a short job; during a long job it only polls.
        core_indices = range(1 if is_short else 0, core_count)
        with defer_interrupts():  # every thread that starts must be waited for
            futures.extend(start_thread(run_on_core, core_index) for core_index in core_indices)
        if is_short:
            run_on_core(0)
        while wait(futures, _POLL_INTERVAL_SECONDS).not_done:
            if poll:
                poll()
    except BaseException:
        job.stop_flag[0] = 1
        wait(futures)
        raise
    for future in futures:
        future.result()
