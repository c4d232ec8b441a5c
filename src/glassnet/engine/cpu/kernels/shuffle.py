"""Shuffles rows without an index array: a Feistel network maps each position to a row index."""

import math

import numpy as np

from glassnet.engine.cpu.compiler import inline_kernel, kernel
from glassnet.engine.cpu.simd.vectors import Pointer
from glassnet.nn.hashing import apply_feistel_round, splitmix64
from glassnet.nn.tracing import Value

_splitmix64 = inline_kernel(splitmix64)
_apply_feistel_round = inline_kernel(apply_feistel_round)


@inline_kernel
def derive_key(seed: Value, counter: int) -> Value:
    """Return an independent uint64 key for each pair of `seed` (uint64) and `counter`."""
    return _splitmix64(_splitmix64(seed) + np.uint64(counter))


@kernel
def write_shuffled_indices(
    destination: Pointer, stride: int, start: int, count: int, size: int, key: Value
) -> None:
    """Write elements start … start + count - 1 of a random permutation of range(size).

    destination: int64; consecutive elements are `stride` apart.
    key: a uint64 that selects the permutation.
    """
    # A position is written with two digits: high · low_base + low.
    low_base = np.uint64(math.sqrt(size))
    high_base = (np.uint64(size) + low_base - np.uint64(1)) // low_base
    position_high, position_low = divmod(np.uint64(start), low_base)
    key2 = derive_key(key, 2)
    key3 = derive_key(key, 3)
    key4 = derive_key(key, 4)
    for i in range(count):
        high = position_high
        low = position_low
        # Cycle walking: the digits cover slightly more than `size`, so repeat until in range.
        index = size
        while index >= size:
            high = _apply_feistel_round(high, high_base, low, key)
            low = _apply_feistel_round(low, low_base, high, key2)
            high = _apply_feistel_round(high, high_base, low, key3)
            low = _apply_feistel_round(low, low_base, high, key4)
            index = int(np.int64(high * low_base + low))
        destination[i * stride] = index

        # Incrementing with a carry avoids a division per position.
        position_low += np.uint64(1)
        if position_low == low_base:
            position_high += np.uint64(1)
            position_low = np.uint64(0)
