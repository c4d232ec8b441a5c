"""Row splits: validation folds for early stopping, and the holdout set for scoring."""

from typing import NamedTuple

import numpy as np

from glassnet.errors import InputError
from glassnet.preprocessing.dataset import LabeledTable
from glassnet.preprocessing.duplicates import find_copies, find_resampled_rows
from glassnet.preprocessing.target_checks import MAX_RARE_CLASS_SIZE
from glassnet.utils.formatting import truncate_text
from glassnet.utils.typing import Array

NO_FOLD = -1  # the fold ID of a row that is always trained on

_MAX_HOLDOUT_SIZE = 20_000  # estimates a score to within about 1%
_SUFFICIENT_FOLD_SIZE = 10_000  # enough rows for early stopping
_MIN_ROWS_FOR_HOLDOUT = 20
_MIN_GROUP_COUNT = 5
_RESAMPLING_NOTE = (
    ", together with the rows that equal them, which look like copies from resampling; "
    "if those are independent, the scores may be too low"
)


class HoldoutSplit(NamedTuple):
    """The rows that the holdout model is scored on, and those that it must not train on.

    description: is stored in the model file.
    withheld_rows: `row_indices`, and any other rows that would leak them.
    """

    row_indices: Array
    description: str
    withheld_rows: Array


def assign_folds(
    table: LabeledTable, rows: Array, fold_count: int, seed: int, copies: Array | None = None
) -> Array:
    """Return a fold ID below `fold_count` for each of `rows` (indices into `table`).

    If the table has groups, each group is in one fold. If it has at least `fold_count` distinct
    times, the folds are consecutive periods, the latest first. Without either, the folds are
    stratified by class or by target decile, duplicate rows are in the same fold, and rare classes
    get `NO_FOLD`.

    copies: replaces the result of `find_copies`.
    """
    rng = np.random.default_rng(seed)
    if (period_ids := _assign_periods(table, rows, fold_count)) is not None:
        return period_ids
    if table.groups is not None:
        distinct_groups, group_indices = np.unique(table.groups[rows], return_inverse=True)
        return np.asarray(rng.permutation(len(distinct_groups))[group_indices] % fold_count)
    copies = find_copies(table, rows) if copies is None else copies
    unique_indices, inverse = np.unique(copies, return_inverse=True)
    y = table.first_target[rows][unique_indices]
    strata = y if table.classes else np.searchsorted(np.quantile(y, np.arange(1, 10) / 10), y)
    strata = strata.astype(np.min_scalar_type(strata.max()))  # which NumPy sorts by radix sort
    order = rng.permutation(len(y))
    order = order[np.argsort(strata[order], kind="stable")]
    if table.classes:
        is_common = np.bincount(y)[y[order]] > MAX_RARE_CLASS_SIZE
        if is_common.any():
            order = order[is_common]
    fold_ids = np.full(len(y), NO_FOLD)
    fold_ids[order] = (np.arange(len(order)) + 1) % min(fold_count, len(order))
    return fold_ids[inverse]


def create_validation_folds(
    table: LabeledTable, rows: Array, fold_count: int, seed: int
) -> list[Array]:
    """Return up to `fold_count` disjoint, non-empty folds, each as indices into `rows`.

    A fold has at most about a quarter of `rows`, and a smaller fraction of a large table.
    """
    total_fold_count = max(4, fold_count, len(rows) // _SUFFICIENT_FOLD_SIZE)
    fold_ids = assign_folds(table, rows, total_fold_count, seed)
    folds = (np.flatnonzero(fold_ids == fold_id) for fold_id in range(fold_count))
    return [fold for fold in folds if len(fold)]


def split_holdout(table: LabeledTable, seed: int) -> HoldoutSplit | None:
    """Hold out a fifth of the rows, or less of a large table; None if there are too few rows.

    With times, these are the latest rows; with both times and groups, the latest rows of groups
    that training does not see. Otherwise the split follows `assign_folds`.
    """
    row_count = len(table.y)
    if row_count < _MIN_ROWS_FOR_HOLDOUT:
        return None
    fold_count = max(5, -(-row_count // _MAX_HOLDOUT_SIZE))
    groups_name = truncate_text(table.group_column.name) if table.group_column else "`groups`"
    if table.groups is not None:
        group_count = len(np.unique(table.groups))
        if group_count < _MIN_GROUP_COUNT:
            raise InputError(
                f"the group column {groups_name} must have at least {_MIN_GROUP_COUNT} groups; "
                f"got {group_count}"
            )
        method = f"whole groups of {groups_name}"
    elif table.classes:
        method = "evenly from each class"
    else:
        method = "evenly over the target's range"
    if table.times is None or table.time_column is None:
        # Suspected copies are grouped only here: in validation, that would stop training early.
        rows = np.arange(row_count)
        copies = find_resampled_rows(table, rows) if table.groups is None else None
        if copies is not None:
            method += _RESAMPLING_NOTE
        rows = np.flatnonzero(assign_folds(table, rows, fold_count, seed, copies) == 0)
        return HoldoutSplit(rows, f"drawn with seed {seed}, {method}", rows)

    times = table.times[~np.isnan(table.times)]
    cutoff = np.quantile(times, 1 - 1 / fold_count, method="lower")
    # Hold out at least the rows of the latest time.
    is_late = table.times > min(cutoff, times[times < times.max()].max())
    description = f"the latest by {truncate_text(table.time_column.name)}"
    if table.groups is None:
        return HoldoutSplit(np.flatnonzero(is_late), description, np.flatnonzero(is_late))
    late_groups = np.random.default_rng(seed).permutation(np.unique(table.groups[is_late]))
    is_new_group = np.isin(table.groups, late_groups[: -(-group_count // fold_count)])
    is_withheld = is_late | is_new_group
    if len(np.unique(table.groups[~is_withheld])) < 2:
        raise InputError(
            f"holding out both groups of {groups_name} and {description} leaves fewer than 2 "
            "groups for training; split by only one of the columns"
        )
    return HoldoutSplit(
        row_indices=np.flatnonzero(is_late & is_new_group),
        description=f"{description}, in unseen groups of {groups_name} drawn with seed {seed}",
        withheld_rows=np.flatnonzero(is_withheld),
    )


def _assign_periods(table: LabeledTable, rows: Array, fold_count: int) -> Array | None:
    """Return the period of each of `rows`, 0 for the latest; None if there are too few times.

    A row without a time counts as the earliest. The rows of a group take its mean time.
    """
    if table.times is None:
        return None
    times = np.nan_to_num(table.times[rows], nan=np.nanmin(table.times))
    if table.groups is not None:
        _, group_indices = np.unique(table.groups[rows], return_inverse=True)
        times = (np.bincount(group_indices, times) / np.bincount(group_indices))[group_indices]
    _, inverse, counts = np.unique(-times, return_inverse=True, return_counts=True)
    later_row_counts = np.cumsum(counts) - counts
    period_ids = later_row_counts * fold_count // len(rows)
    if len(counts) < fold_count or not period_ids.any():  # most rows may share the earliest time
        return None
    return np.asarray(period_ids[inverse])
