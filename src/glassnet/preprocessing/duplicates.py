"""Finds the rows that must stay on one side of a split, because they may be copies of each other.

A copy on the other side would leak its target. But rows that are equal by chance must be separated:
otherwise validation has only unseen combinations of features, and stops before any is learned.
"""

import numpy as np
import polars as pl

from glassnet.preprocessing.dataset import LabeledTable
from glassnet.utils.typing import Array

_MIN_DISTINCT_COUNT = 20
_MAX_CHANCE_MATCH_COUNT = 0.5  # per row
_MAX_RARE_COMBINATION_SIZE = 8  # in rows
_MIN_OVERSAMPLING_FACTOR = 1.5
_MIN_CLASS_ROW_COUNT = 4  # distinct ones, in a class that may be oversampled
_MIN_CELL_COUNT = 4  # of a frequency table, so that they can fill the folds


def find_copies(table: LabeledTable, rows: Array) -> Array:
    """Return, for each of `rows`, the index into `rows` of the row whose side it takes."""
    hashes, y = table.row_hashes[rows], table.first_target[rows]
    indices = np.arange(len(rows))
    if pl.Series(hashes).n_unique() == len(rows):
        return indices
    first_by_features, first_by_outcome = _find_equal_rows(table, rows)
    is_discrete = pl.Series(y).n_unique() <= len(y) / _MIN_CELL_COUNT
    if table.sample_weights is not None and is_discrete and (first_by_outcome == indices).all():
        return first_by_features  # a frequency table, whose outcomes would contradict each other

    has_conflict = np.bincount(first_by_features, y != y[first_by_features]) > 0
    are_conflicts_rare = has_conflict.sum() <= 0.1 * (np.bincount(first_by_features) > 1).sum()
    # Equal classes are no evidence: a class may have only one combination of features.
    is_copy = np.zeros(len(y), bool) if table.classes else _has_exclusive_target(hashes, y)
    if are_coincidences_rare(table, rows):
        if (resampled := find_resampled_rows(table, rows)) is not None:
            return resampled
        is_copy |= are_conflicts_rare & ~has_conflict[first_by_features]
    elif are_conflicts_rare:  # the features determine the target
        return indices
    return np.where(is_copy, first_by_outcome, indices)


def find_resampled_rows(table: LabeledTable, rows: Array) -> Array | None:
    """Like `find_copies`, if the counts of equal `rows` suggest resampling; otherwise None.

    Unless coincidences are rare, that is no proof: some combinations may just be more popular.
    """
    if pl.Series(table.row_hashes[rows]).n_unique() == len(rows):
        return None
    first_by_features, first_by_outcome = _find_equal_rows(table, rows)
    first_indices, counts = np.unique(first_by_outcome, return_counts=True)
    indices = np.arange(len(rows))
    if table.classes:
        min_count = (
            _MIN_CLASS_ROW_COUNT if are_coincidences_rare(table, rows) else _MIN_DISTINCT_COUNT
        )
        copy_count = _estimate_oversampling(table.y[rows[first_indices]], counts, min_count)
        sizes = np.bincount(first_by_features)
        if copy_count and not any(map(_is_key, table.frame[rows[np.flatnonzero(sizes)]])):
            is_rare = sizes[first_by_features] <= _MAX_RARE_COMBINATION_SIZE * copy_count
            return np.where(is_rare, first_by_features, indices)

    # The counts in a repeated table have a common divisor. Mostly equal ones are replicates.
    copy_count = np.gcd.reduce(counts)
    are_counts_equal = np.bincount(counts).max() > 0.9 * len(counts)
    if copy_count == 1 or are_counts_equal or len(counts) <= _MIN_DISTINCT_COUNT:
        return None
    order = np.argsort(first_by_outcome, kind="stable")
    indices[order] = np.repeat(order[::copy_count], copy_count)
    return indices


def are_coincidences_rare(table: LabeledTable, rows: Array) -> bool:
    """Return whether the columns allow so many combinations that equal `rows` must be copies."""
    rows = rows[pl.Series(table.row_hashes[rows]).is_first_distinct().to_numpy()]
    if len(rows) <= _MIN_DISTINCT_COUNT:
        return False
    match_probability = 1.0  # of two rows, if the columns were independent
    max_level_count = max(_MIN_DISTINCT_COUNT, len(rows) / 10)
    for series in (series.gather(rows) for series in table.frame):
        counts = series.unique_counts().to_numpy().astype(float)
        if series.dtype != pl.Categorical and len(counts) > max_level_count:
            return True  # a continuous column
        if not _is_key(series):
            match_probability *= counts @ (counts - 1) / (len(rows) * (len(rows) - 1))
    return len(rows) * match_probability < _MAX_CHANCE_MATCH_COUNT


def _find_equal_rows(table: LabeledTable, rows: Array) -> tuple[Array, Array]:
    """Return the index of a row with each row's features, and of the first with its target too.

    The former is of the rarest class, so that a split by class respects that one.
    """
    hashes, y = table.row_hashes[rows], table.first_target[rows]
    order = np.argsort(np.bincount(y)[y], kind="stable") if table.classes else np.arange(len(y))
    by_features = np.empty_like(order)
    by_features[order] = order[_find_first_indices(hashes[order])]
    outcomes = pl.DataFrame({"features": hashes, "y": y}).hash_rows().to_numpy()
    return by_features, _find_first_indices(outcomes)


def _estimate_oversampling(classes: Array, counts: Array, min_distinct_count: int) -> float:
    """Return how often the rows of an oversampled class typically occur; 0 if there is none.

    By chance alone, the class with the most distinct rows would repeat them the most.

    classes, counts: (distinct rows,), the class of each and its number of occurrences.
    min_distinct_count: a class of no more distinct rows may have no others.
    """
    distinct_counts = np.bincount(classes)
    typical_counts = np.exp(np.bincount(classes, np.log(counts)) / np.maximum(distinct_counts, 1))
    chance_count = typical_counts[distinct_counts.argmax()]
    highest_count = typical_counts[distinct_counts > min_distinct_count].max(initial=0)
    is_oversampled = highest_count > _MIN_OVERSAMPLING_FACTOR * chance_count
    return highest_count if is_oversampled and chance_count <= _MAX_RARE_COMBINATION_SIZE else 0


def _is_key(series: pl.Series) -> bool:
    """Return whether `series` has categories that name its rows, as products do. Those recur."""
    return series.dtype == pl.Categorical and series.n_unique() >= len(series) / 2


def _has_exclusive_target(row_hashes: Array, y: Array) -> Array:
    """Return a mask of the rows whose target no other features share."""
    first_indices = _find_first_indices(y)
    is_shared = np.bincount(first_indices, row_hashes != row_hashes[first_indices]) > 0
    return np.asarray(~is_shared[first_indices])


def _find_first_indices(values: Array) -> Array:
    """Return, for each of `values`, the index of its first occurrence."""
    _, first_indices, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first_indices[inverse]
