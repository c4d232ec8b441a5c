"""The components of a date column: trend, season, weekday and hour.

Evenly spaced dates would sample the shorter cycles at arbitrary phases, and so show patterns that
do not exist. A component instead moves each row's date along one cycle, and keeps the shorter ones.
A variable holds a date as a fractional year; this module computes in days since 1970-01-01.
"""

from collections.abc import Callable, Iterable

import numpy as np

from glassnet.analysis.context import Variable
from glassnet.utils.typing import Array

MILLISECONDS_PER_DAY = 86_400_000
DAYS_PER_YEAR = 365.2425
PERIOD_DAYS = {"season": DAYS_PER_YEAR, "weekday": 7.0, "hour": 1.0}

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_EPOCH_YEAR = 1970
_EPOCH_WEEKDAY = 3

type _Move = Callable[[Array, Array], Array]  # (component values, days) to days


def convert_days_to_years(days: Array) -> Array:
    """Convert days since 1970-01-01 to fractional years."""
    return _EPOCH_YEAR + days / DAYS_PER_YEAR


def convert_years_to_days(years: Array) -> Array:
    """Invert `convert_days_to_years`, to the millisecond."""
    milliseconds = np.rint((years - _EPOCH_YEAR) * DAYS_PER_YEAR * MILLISECONDS_PER_DAY)
    return np.asarray(milliseconds / MILLISECONDS_PER_DAY)


def convert_years_to_datetimes(years: Array) -> Array:
    """Convert fractional years to datetime64 values. NaN becomes NaT."""
    milliseconds = np.rint(convert_years_to_days(years) * MILLISECONDS_PER_DAY)
    return np.asarray(milliseconds.astype("datetime64[ms]"))


def find_cycles(days: Array) -> list[str]:
    """Return the keys of `PERIOD_DAYS` that the dates span and vary along."""
    days = days[~np.isnan(days)]
    return [
        cycle
        for cycle, period in PERIOD_DAYS.items()
        if days.size and np.ptp(days) >= period and np.ptp(days % period) > 1e-6
    ]


def add_date_components(
    variable: Variable,
    cycles: Iterable[str],
    restrict: Callable[[Variable, list[str]], Variable] | None = None,
) -> Variable:
    """Return the date `variable` with its `components`: the trend, and one for each of `cycles`.

    restrict: limits a variable to the inputs that encode the named components. Without it, the
        inputs cannot be told apart, so the trend moves dates in steps of the longest cycle.
    """
    variable = variable._replace(is_date=True)
    days = convert_years_to_days(variable.values)
    cycles = [cycle for cycle in PERIOD_DAYS if cycle in cycles]
    if not cycles or np.isnan(days).all():
        return variable

    trend_step = 1 / MILLISECONDS_PER_DAY
    if restrict is None:
        # A year is 52 weeks here, which keeps the weekday.
        span = np.nanmax(days) - np.nanmin(days)
        steps = [PERIOD_DAYS[cycle] // 7 * 7 or 1 for cycle in cycles]
        trend_step = max((step for step in steps if span >= 2 * step), default=trend_step)

    def move_trend(years: Array, days: Array) -> Array:
        return _move_in_steps(days, convert_years_to_days(years) - days, trend_step)

    def move_season(fractions: Array, days: Array) -> Array:
        years = (fractions - _get_year_fractions(days) + 0.5) % 1 - 0.5
        return _move_in_steps(days, years * DAYS_PER_YEAR, 7 if "weekday" in cycles else 1)

    # Only the weekdays that occur are categories: a table may have no weekends.
    weekdays = np.unique(_get_weekdays(days[~np.isnan(days)])).astype(int)

    def move_weekday(indices: Array, days: Array) -> Array:
        return np.asarray(days + weekdays[indices.astype(int)] - _get_weekdays(days))

    def move_hour(hours: Array, days: Array) -> Array:
        return np.asarray(np.floor(days) + hours / 24)

    weekday_indices = np.where(np.isnan(days), np.nan, weekdays.searchsorted(_get_weekdays(days)))
    definitions: dict[str, tuple[Array, _Move]] = {
        "trend": (variable.values, move_trend),
        "season": (_get_year_fractions(days), move_season),
        "weekday": (weekday_indices, move_weekday),
        "hour": ((days % 1 * 24).round(6), move_hour),
    }
    components = []
    for name in ["trend", *cycles]:
        values, move = definitions[name]
        component = variable._replace(
            values=values,
            categories=tuple(_WEEKDAYS[day] for day in weekdays) if name == "weekday" else (),
            is_date=name == "trend",
            component=name,
            move_date=_adapt_to_years(move, variable.typical_value),
        )
        # The phase of the week also advances within a day.
        affected = ["hour", "weekday"] if name == "hour" else [name]
        components.append(restrict(component, affected) if restrict else component)
    return variable._replace(components=tuple(components))


def _adapt_to_years(move: _Move, fill_year: float) -> _Move:
    def move_date(values: Array, years: Array) -> Array:
        days = convert_years_to_days(np.nan_to_num(years, nan=fill_year))
        return convert_days_to_years(move(values, days))

    return move_date


def _move_in_steps(days: Array, distance: Array, step: float) -> Array:
    return np.asarray(days + step * np.rint(distance / step))


def _get_weekdays(days: Array) -> Array:
    return np.asarray((np.floor(days) + _EPOCH_WEEKDAY) % 7)


def _get_year_fractions(days: Array) -> Array:
    return np.asarray(days / DAYS_PER_YEAR % 1)
