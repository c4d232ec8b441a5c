"""Runs BLAS on threads of our own.

BLAS's threads spin while they wait. On matrices of a few hundred rows, or on a busy machine, that
costs more than they gain, and NumPy and SciPy each have a pool that competes with the other's.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import batched
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

from glassnet.engine.cpu import host
from glassnet.engine.cpu.threads import count_usable_cores
from glassnet.utils.background import start_thread

# The limit applies to the process, so the first block to enter sets it and the last restores it.
_lock = Lock()
_active_blocks: set[object] = set()
_limits = ExitStack()


@contextmanager
def use_serial_blas(is_enabled: bool = True) -> Iterator[None]:
    """Limit BLAS to one thread inside the block. The engine obeys that limit too."""
    token = object()
    try:
        if is_enabled:
            with _lock:
                _active_blocks.add(token)
                if len(_active_blocks) == 1:
                    _limits.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        yield
    finally:
        with _lock:
            _active_blocks.discard(token)
            if not _active_blocks:
                _limits.close()


def map_with_serial_blas[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], max_threads: int | None
) -> Iterator[Result]:
    """Yield `function` of each of `items` in order, with one call per core at a time.

    A nested call finds the cores taken, and runs on one thread.
    """
    core_count = count_usable_cores(min(max_threads or host.CORE_COUNT, host.CORE_COUNT))
    for first_item, *other_items in batched(items, core_count):
        with use_serial_blas():
            futures = [start_thread(function, item) for item in other_items]
            try:
                first_result = function(first_item)
            finally:
                wait(futures)
        yield first_result
        yield from (future.result() for future in futures)


@cache
def _get_controller() -> Any:
    import scipy.linalg  # noqa: F401  # a controller knows only the libraries that are loaded

    return ThreadpoolController()
