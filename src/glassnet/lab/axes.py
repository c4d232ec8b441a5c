"""The description of a column's axis, as axes.js takes it."""

import calendar

import numpy as np

from glassnet.analysis.context import Variable
from glassnet.analysis.dates import convert_days_to_years, convert_years_to_datetimes
from glassnet.lab.encoding import JsonObject
from glassnet.utils.typing import Array

_MAX_TICK_COUNT = 8
# The distances between the ticks of a date, by NumPy's time unit, in ascending order.
_DATE_STEPS = {
    "m": (1, 5, 15),
    "h": (1, 3, 6, 12),
    "D": (1, 2, 7, 14),
    "M": (1, 2, 3, 6),
    "Y": (1, 2, 5, 10, 20, 50, 100, 500),
}

type Ticks = list[tuple[float, str]]  # (value, label)


def describe_axis(variable: Variable, axis_range: Array) -> JsonObject:
    """Return the axis of `variable` over `axis_range`, which is (low, high)."""
    axis: JsonObject = {"title": variable.label, "range": axis_range}
    low, high = axis_range
    if variable.categories:
        shown_count = round(high - low)
        axis["categories"] = variable.categories[:shown_count]
        if shown_count < len(variable.categories):
            axis["title"] += f" (the {shown_count} most frequent of {len(variable.categories):,})"
    elif variable.is_date:
        axis["tick_choices"] = _create_date_ticks(axis_range)
    elif variable.component == "season":  # a fraction of the year
        midpoints = (np.arange(12) + 0.5) / 12
        months = zip(midpoints.tolist(), calendar.month_abbr[1:], strict=True)
        ticks = [(value, name) for value, name in months if low <= value <= high]
        axis["tick_choices"] = [ticks[::step] for step in (1, 2, 3, 6)]
    return axis


def _create_date_ticks(year_range: Array) -> list[Ticks]:
    """Return ticks at round dates, from the densest choice to the sparsest."""
    start, end = convert_years_to_datetimes(year_range)
    choices = []
    for unit, steps in _DATE_STEPS.items():
        dtype = f"datetime64[{unit}]"
        first, last = np.array([start, end]).astype(dtype).astype(int)
        for step in steps:
            if (last - first) / step > _MAX_TICK_COUNT:
                continue
            dates = np.arange(first - first % step, last + 1, step).astype(dtype)
            dates = dates[dates >= start]
            years = convert_days_to_years((dates - np.datetime64(0, "D")) / np.timedelta64(1, "D"))
            labels = [
                str(date).replace("T", " ") + (":00" if unit == "h" else "") for date in dates
            ]
            choices.append(list(zip(years.tolist(), labels, strict=True)))
    return choices
