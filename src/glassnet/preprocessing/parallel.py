"""Runs the independent parts of a large table, its columns or blocks of rows, on several cores."""

from collections.abc import Callable, Sequence

from glassnet.engine.cpu.threads import MAX_CORES, map_on_cores

_MIN_PARALLEL_ROWS = 50_000  # calls on shorter arrays mostly wait for the GIL
_MAX_CONCURRENT_ROWS = 16_000_000  # over all threads, to bound their temporary arrays
_BLOCK_ROWS = 65_536


def map_columns[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], row_count: int
) -> list[Result]:
    """Return `function` of each of `items`, where each call processes `row_count` rows."""
    if row_count < _MIN_PARALLEL_ROWS:
        return list(map(function, items))
    token = MAX_CORES.set(min(MAX_CORES.get(), max(1, _MAX_CONCURRENT_ROWS // row_count)))
    try:
        return map_on_cores(function, items)
    finally:
        MAX_CORES.reset(token)


def map_row_blocks[Result](function: Callable[[slice], Result], row_count: int) -> list[Result]:
    """Return `function` of consecutive slices that cover `row_count` rows; there is at least 1."""
    return map_columns(function, list_blocks(row_count, _BLOCK_ROWS), min(row_count, _BLOCK_ROWS))


def list_blocks(count: int, block_size: int) -> list[slice]:
    """Return the slices of `block_size` indices that cover `range(count)`; there is at least 1."""
    starts = range(0, count or 1, block_size)
    return [slice(start, min(start + block_size, count)) for start in starts]
