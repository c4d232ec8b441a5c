"""Counter-based random numbers: each value is a hash of a seed and of the index where it is used.

With no generator state, a member's random numbers do not depend on the other members or on the
thread, and a run can be resumed from its counters alone.

Both functions take unsigned 64-bit integers, and run on NumPy arrays and inside kernels.
"""

import numpy as np

from glassnet.nn.tracing import Value

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴/φ: its multiples are evenly distributed
_HALF_WORD_BITS = np.uint64(32)


def splitmix64(x: Value) -> Value:
    """Hash `x` with the SplitMix64 mixing function."""
    x = x + GOLDEN_GAMMA
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def apply_feistel_round(digit: Value, base: Value, other_digit: Value, key: Value) -> Value:
    """Return (digit + hash(other_digit, key)) mod base: one round of a Feistel network.

    A position is split into two digits, and the rounds update them alternately. Every round is
    invertible, so the result is a permutation that needs no index array.
    """
    mixed = other_digit * GOLDEN_GAMMA + key
    hashed = mixed * mixed >> _HALF_WORD_BITS
    total = digit + (hashed * base >> _HALF_WORD_BITS)  # the 32-bit hash, scaled to [0, base)
    return np.minimum(total, total - base)  # unsigned wraparound makes this total % base
