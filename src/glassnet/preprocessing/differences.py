"""Derived columns for the difference of two dates, or of two similar numbers.

A stay of a few days, or a small overrun of a budget, is too small a part of either column's range
for a network to find it.
"""

from collections.abc import Sequence
from itertools import chain
from math import ceil, comb
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from glassnet.io.schema import DATE, NUMBER, Column
from glassnet.utils.typing import Array

_MAX_SCREENED_COUNT = 300  # of the columns of one type
_MAX_DIFFERENCE_COUNT = 10  # likewise
_MAX_SAMPLE_ROW_COUNT = 2000
_MAX_SAMPLE_CELL_COUNT = 10_000_000  # rows × pairs
_MIN_ROW_COUNT = 10  # that have both values
_MAX_DISCRETE_COUNT = 10  # distinct values
_QUANTILE_LEVELS = (0.1, 0.5, 0.9)  # unlike a standard deviation, their range ignores typos
_MIN_RELATIVE_DIFFERENCE = 1e-13  # less is a rounding error
# Of a difference's spread to that of its start. With more, the start is nearly constant, and the
# difference duplicates the end.
_MAX_RATIOS = {DATE: 2, NUMBER: 0.3}


class Difference(NamedTuple):
    """The indices of two columns, of which `end` is usually the larger."""

    end: int
    start: int

    def compute_values(self, columns: Any) -> Any:
        """Return the difference of two of `columns`, which are arrays, series or graph nodes."""
        return columns[self.end] - columns[self.start]

    def create_column(self, columns: Sequence[Column]) -> Column:
        """Return the column that holds this difference."""
        end, start = columns[self.end], columns[self.start]
        unit = "days" if end.column_type == DATE else end.value_unit
        return Column(f"{end.name} minus {start.name}", NUMBER, unit=unit)


def select_differences(
    columns: Sequence[Column],
    values: Sequence[pl.Series],
    column_type: str,
    excluded_index: int | None,
) -> list[Difference]:
    """Return the differences of `column_type` that vary the least, relative to their columns.

    values: the training rows of each of `columns`.
    excluded_index: of a column that is no input, such as an exposure.
    """
    indices = [index for index, item in enumerate(columns) if item.column_type == column_type]
    indices = sorted(set(indices) - {excluded_index}, key=lambda index: columns[index].name)
    indices = indices[:_MAX_SCREENED_COUNT]
    if len(indices) < 2:
        return []
    sample, is_discrete = _mask_placeholders(_sample_rows([values[index] for index in indices]))
    ratios = _compute_spread_ratios(sample)
    if column_type == NUMBER:  # a network needs no help to subtract so few values
        ratios[np.ix_(is_discrete, is_discrete)] = np.nan
    pairs = np.argwhere(ratios < _MAX_RATIOS[column_type])
    pairs = pairs[ratios[*pairs.T].argsort(kind="stable")]
    differences = list(map(Difference._make, np.array(indices)[pairs].tolist()))
    differences = _prefer_independent(differences)[:_MAX_DIFFERENCE_COUNT]
    names = {column.name for column in columns}
    return [item for item in differences if item.create_column(columns).name not in names]


def _sample_rows(values: Sequence[pl.Series]) -> Array:
    """Return (columns, rows), with few enough rows to compare all pairs."""
    row_count = min(_MAX_SAMPLE_ROW_COUNT, _MAX_SAMPLE_CELL_COUNT // comb(len(values), 2))
    return np.array([series.to_numpy()[:: ceil(len(series) / row_count)] for series in values])


def _mask_placeholders(sample: Array) -> tuple[Array, Array]:
    """Return `sample` (columns, rows) without its extremes, and a mask of the discrete columns.

    An extreme may mean "open", as 9999-12-31 or 0 do. A discrete column keeps its extremes.
    """
    is_discrete = np.array(
        [len(np.unique(cells[~np.isnan(cells)])) <= _MAX_DISCRETE_COUNT for cells in sample]
    )
    is_extreme = sample == np.fmin.reduce(sample, axis=1, keepdims=True)
    is_extreme |= sample == np.fmax.reduce(sample, axis=1, keepdims=True)
    return np.where(is_extreme & ~is_discrete[:, None], np.nan, sample), is_discrete


def compute_spreads(values: Sequence[pl.Series]) -> Array:
    """Return the spread of each of two or more columns, as `select_differences` measures it."""
    low, _, high = _compute_quantiles(_mask_placeholders(_sample_rows(values))[0])
    return np.asarray(high - low)


@np.errstate(all="ignore")  # a NaN fails every comparison
def _compute_spread_ratios(sample: Array) -> Array:
    """Return (ends, starts): the spread of each difference, over that of its start.

    sample: (columns, rows).

    The ratio is NaN if the end is the smaller column, or if the difference is constant.
    """
    low, _, high = _compute_quantiles(sample)
    spreads = high - low
    tolerances = _MIN_RELATIVE_DIFFERENCE * np.maximum(abs(low), abs(high))
    ratios = np.full((len(sample), len(sample)), np.nan)
    for index, cells in enumerate(sample):
        differences = cells - sample[:index]
        low, median, high = _compute_quantiles(differences)
        is_varying = (abs(differences - median[:, None]) > tolerances[index]).any(axis=1)
        others = np.flatnonzero(is_varying)
        is_end = median[others] >= 0
        ends, starts = np.where(is_end, index, others), np.where(is_end, others, index)
        ratios[ends, starts] = (high - low)[others] / spreads[starts]
    return ratios


def _compute_quantiles(sample: Array) -> Array:
    """Return (levels, columns) for `sample` (columns, rows); `np.nanquantile` would loop."""
    counts = np.count_nonzero(~np.isnan(sample), axis=1)
    ranks = np.rint(np.outer(_QUANTILE_LEVELS, counts - 1)).astype(int)
    quantiles = np.sort(sample)[np.arange(len(sample)), ranks]  # NaN sorts last
    return np.where(counts < _MIN_ROW_COUNT, np.nan, quantiles)


def _prefer_independent(differences: list[Difference]) -> list[Difference]:
    """Return `differences`, with those last that are a sum of earlier ones (Kruskal's algorithm).

    Otherwise five similar columns would take all ten differences.
    """
    components = np.arange(1 + max(chain(*differences), default=0))
    independent, dependent = [], []
    for difference in differences:
        end, start = components[difference.end], components[difference.start]
        if end == start:
            dependent.append(difference)
        else:
            independent.append(difference)
            components[components == end] = start
    return independent + dependent
