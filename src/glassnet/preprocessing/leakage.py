"""Detection of target leakage: columns that determine the target on their own."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from glassnet.io.schema import DATE
from glassnet.preprocessing.dataset import LabeledTable
from glassnet.preprocessing.differences import select_differences
from glassnet.utils.formatting import truncate_text
from glassnet.utils.typing import Array

_SAMPLE_ROW_COUNT = 5000
_MAX_CHECKED_TARGETS = 20
_LEAKAGE_THRESHOLD = 0.96  # fraction of the largest possible reduction in neighbor distance


def find_leaking_columns(table: LabeledTable) -> list[str]:
    """Return the names of the columns, or of differences of dates, that appear to leak the target.

    A column leaks if, with the rows sorted by it, adjacent rows have nearly the same target.
    """
    rows = np.random.default_rng(0).permutation(len(table.y))[:_SAMPLE_ROW_COUNT]
    targets = np.atleast_2d(table.y[rows].T)[:_MAX_CHECKED_TARGETS]
    candidates = _list_candidates(table, rows)
    names = (name for y in targets for name in _find_columns_that_determine(table, candidates, y))
    return list(dict.fromkeys(names))


def describe_leak(
    name: str, column_names: Sequence[str], target_names: Sequence[str], option: str
) -> str:
    """Return the warning for a result of `find_leaking_columns`, with its remedy."""
    target_name = "a target" if len(target_names) > 1 else truncate_text(target_names[0])
    remedy = describe_leak_remedy(name, column_names, option)
    return f"{truncate_text(name)} alone almost determines {target_name}. {remedy}"


def describe_leak_remedy(name: str, column_names: Sequence[str], option: str) -> str:
    """Return how to exclude `name`, which is one of `column_names` or a difference of two.

    option: excludes a column, with {} for its quoted name.
    """
    is_column = name in column_names
    subject = "it" if is_column else "one of the two"
    option = option.replace("{}", repr(name) if is_column else "name")
    return f"If {subject} is not known at prediction time, exclude it with {option}."


def _list_candidates(table: LabeledTable, rows: Array) -> list[tuple[str, pl.Series]]:
    """Return the name and the `rows` of each column but a text, and of each difference of dates."""
    values = table.frame[rows].get_columns()
    pairs = list(zip(table.columns, values, strict=True))
    pairs += [
        (item.create_column(table.columns), item.compute_values(values))
        for item in select_differences(table.columns, values, DATE, table.exposure_index)
    ]
    return [(column.name, series) for column, series in pairs if series.dtype != pl.String]


def _find_columns_that_determine(
    table: LabeledTable, candidates: list[tuple[str, pl.Series]], y: Array
) -> list[str]:
    if not table.classes:
        y = pl.Series(y).rank().to_numpy()

    def compute_neighbor_distances(targets: Array) -> Array:
        return np.diff(targets) != 0 if table.classes else np.abs(np.diff(targets))

    random_distance = compute_neighbor_distances(y).mean()
    max_reduction = random_distance - compute_neighbor_distances(np.sort(y)).mean()

    def is_leaking(series: pl.Series) -> bool:
        values = series.to_physical().cast(pl.Float64).fill_null(np.inf).to_numpy()
        order = np.argsort(values, kind="stable")
        distances = compute_neighbor_distances(y[order])
        if series.dtype == pl.Categorical:
            # Categories are unordered, so only rows of the same category are neighbors.
            distances = distances[values[order][1:] == values[order][:-1]]
        if len(distances) < max(20, len(y) / 2):
            return False
        reduction = random_distance - distances.mean()
        return bool(reduction > _LEAKAGE_THRESHOLD * max_reduction > 0)

    return [name for name, series in candidates if is_leaking(series)]
