"""Background prefetching, which overlaps two stages of a reading pipeline."""

from collections.abc import Iterator
from concurrent.futures import wait

from glassnet.utils.background import start_thread


def prefetch_iterator[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items`, computing the next one on a background thread. No item may be `None`."""
    future = start_thread(next, items, None)
    try:
        while (item := future.result()) is not None:
            future = start_thread(next, items, None)
            yield item
    finally:
        wait([future])  # the caller may close what `items` reads
