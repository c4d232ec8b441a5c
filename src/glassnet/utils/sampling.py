"""The random numbers that select rows from a user's table."""

import numpy as np

from glassnet.utils.typing import Array

_ENTROPY = 0x9E3779B97F4A7C15  # any value that a user is unlikely to seed with


def create_sampling_rng(stream: int = 0) -> np.random.Generator:
    """Return a fixed generator that is independent of `default_rng(stream)`.

    A synthetic column is often drawn from `default_rng(0)`, and a sample that is selected by the
    same numbers would hold only that column's lowest values.
    """
    return np.random.default_rng([_ENTROPY, stream])


def draw_row_indices(row_count: int, sample_size: int) -> Array:
    """Return `sample_size` distinct indices below `row_count`, in a fixed random order."""
    return np.random.default_rng(0).choice(row_count, sample_size, replace=False)


def draw_weighted_row_indices(weights: Array, sample_size: int) -> Array:
    """Return `sample_size` indices, each repeated in proportion to its weight, within one."""
    order = draw_row_indices(len(weights), len(weights))  # or periodic rows would alias
    bounds = np.cumsum(weights[order], dtype=float)
    positions = (np.arange(sample_size) + 0.5) / sample_size * bounds[-1]
    return np.asarray(np.sort(order[bounds.searchsorted(positions)]))
