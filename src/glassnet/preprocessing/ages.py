"""Whether a date, such as that of birth, acts through the calendar or through its age.

Beside a later date that varies little, the two are nearly the same in the training rows. They
diverge as time passes, so a network must not choose between them by chance.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from glassnet.io.schema import DATE, Column
from glassnet.preprocessing.dataset import LabeledTable
from glassnet.preprocessing.differences import Difference, compute_spreads, select_differences
from glassnet.preprocessing.target_encoding import select_encoding_targets
from glassnet.utils.formatting import truncate_text
from glassnet.utils.typing import Array

_MAX_END_SPREAD_RATIO = 0.8  # to that of the start
_MAX_TARGET_COUNT = 8
_SAMPLE_ROW_COUNT = 20_000
_WINDOW_COUNT = 32
_SIGNIFICANT_GAIN = 20  # of an age over its date; chance gives about ±15
_RELEVANT_GAIN = 120  # of either; chance gives about one per window and target
_MAX_SNAPSHOT_COUNT = 12
_WEEK_DAYS = 7
_MAX_SNAPSHOT_DELAY_DAYS = 31  # after the latest event; a later date is a deadline or a placeholder


class _Evidence(NamedTuple):
    """How much of the targets a date and its age explain, in mean squared errors."""

    date_gain: float = 0.0
    age_gain: float = 0.0

    @property
    def favors_age(self) -> bool:
        return self.age_gain > self.date_gain + _SIGNIFICANT_GAIN

    @property
    def is_ambiguous(self) -> bool:
        return min(self) > _RELEVANT_GAIN and max(self) - min(self) <= _SIGNIFICANT_GAIN


def find_origin_dates(
    table: LabeledTable, rows: Array, differences: Sequence[Difference]
) -> set[int]:
    """Return the indices of the dates whose age, one of `differences`, fits `rows` better."""
    return {
        item.start
        for item in differences
        if table.columns[item.start].column_type == DATE
        and _measure_evidence(table, rows, item).favors_age
    }


def describe_ambiguous_ages(table: LabeledTable) -> list[str]:
    """Return a warning for each date that matters, if its few snapshots cannot show how."""
    values = table.frame.get_columns()
    return [
        _describe_ambiguity(table.columns[item.start].name, table.columns[item.end].name)
        for item in select_differences(table.columns, values, DATE, table.exposure_index)
        if values[item.end].n_unique() <= _MAX_SNAPSHOT_COUNT or _is_short(values[item.end])
        if _measure_evidence(table, np.arange(len(table.y)), item).is_ambiguous
    ]


def describe_constant_dates(columns: Sequence[Column], values: Sequence[pl.Series]) -> list[str]:
    """Return a warning for each date that closely precedes a constant one, as of an export."""
    pairs = zip(columns, values, strict=True)
    dates = {column.name: days for column, days in pairs if column.column_type == DATE}
    return [
        _describe_ambiguity(start_name, end_name)
        for end_name, ends in dates.items()
        if ends.n_unique() == 1
        for start_name, starts in dates.items()
        if not _is_short(starts)
        and (ends - starts).is_between(0, _MAX_SNAPSHOT_DELAY_DAYS).any()
        and (ends < starts).sum() < starts.count() / 2
    ]


def _describe_ambiguity(start_name: str, end_name: str) -> str:
    start_name, end_name = truncate_text(start_name), truncate_text(end_name)
    return (
        f"{end_name} varies too little to show whether {start_name} matters as a calendar date, as "
        f"the model assumes, or by the time until {end_name}. If that time matters, replace the "
        "dates by it, or train on a longer period."
    )


def _is_short(days: pl.Series) -> bool:
    return not days.count() or np.ptp(days.drop_nulls().to_numpy()) < _WEEK_DAYS


def _measure_evidence(table: LabeledTable, rows: Array, difference: Difference) -> _Evidence:
    """Return no evidence unless most starts have an end, and the ends vary less than they do."""
    rows = np.random.default_rng(0).permutation(rows)[:_SAMPLE_ROW_COUNT]  # it also breaks ties
    ends, starts = table.frame[rows, list(difference)]
    end_spread, start_spread = compute_spreads([ends, starts])
    ages = ends - starts
    if not end_spread < _MAX_END_SPREAD_RATIO * start_spread or ages.count() < starts.count() / 2:
        return _Evidence()
    is_complete = ages.is_not_null().to_numpy()
    orders = [item.to_numpy()[is_complete].argsort(kind="stable") for item in (starts, ages)]
    gains = []
    for y in select_encoding_targets(table, rows, _MAX_TARGET_COUNT).values():
        y = y[is_complete]
        errors = np.array([_compute_smoothing_error(y[order]) for order in orders])
        gains.append(len(y) * (len(y) * y.var() - errors) / (errors.min() or 1))
    return _Evidence(*np.sum(gains, axis=0) / len(gains) ** 0.5)


def _compute_smoothing_error(y: Array) -> float:
    """Return the sum of the squared differences of `y` from its moving average."""
    window = np.ones(3 + len(y) // _WINDOW_COUNT)
    averages = np.convolve(y, window, "same") / np.convolve(np.ones(len(y)), window, "same")
    return float(np.sum((y - averages) ** 2))
