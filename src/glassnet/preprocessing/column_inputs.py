"""The network inputs of one column: their transforms, fitted to its training values."""

from collections.abc import Iterator

import numpy as np

from glassnet.io.schema import BOOLEAN, DATE, Column
from glassnet.preprocessing.spread import ROUNDING_ERROR_LIMIT, compute_deviations
from glassnet.preprocessing.transforms import FLAG_INPUT, NUMERIC_INPUT, InputTransform
from glassnet.utils.typing import Array

_CLIP_LIMIT = 1e6  # of a scaled value; beyond it, float32 sums could overflow
_RANK_LEVELS = (np.arange(32) + 0.5) / 32
_RANK_SAMPLE_SIZE = 10_000
_SPREAD_PREFIX_SIZE = 1000
_MIN_RESOLVED_GAP = 0.005  # between scaled quantiles; those of a normal distribution are 0.07 apart
_MIN_CODE_GAP = 0.02  # the same, between two values that each fill several quantiles
_CYCLE_PERIOD_DAYS = {"season": 365.2425, "weekday": 7, "time of day": 1}
_CYCLE_PHASES = {"cos": 0, "sin": -0.25}  # in periods
_TREND_STEEPNESS = 6
_ORIGIN_TREND_STEEPNESS = 0.1
_MAX_TREND_DISTANCE = 3  # from the median, in interquartile ranges; outliers need the arcsinh
_MIN_COVERED_FRACTION = 0.95  # of a period; a year may start and end with holidays


def fit_numeric_transforms(
    column: Column, column_index: int, values: Array, scaling: str, is_origin: bool = False
) -> Iterator[InputTransform]:
    """Yield the scaled value, a missing indicator if needed, and the cyclic inputs of a date.

    is_origin: whether the column is a result of `find_origin_dates`.
    """
    present = values[~np.isnan(values)]
    quartiles = np.quantile(present if present.size else 0, np.arange(5) / 4)
    minimum, _, median, _, maximum = quartiles
    span = maximum - minimum
    is_binary = not ((present > minimum) & (present < maximum)).any()
    if scaling == "robust":
        center, scale = median, span if is_binary else _compute_spread(present, quartiles)
    elif scaling == "standard":
        # Dividing by the span keeps the squares from overflowing.
        center, scale = (present.mean(), (present / span).std() * span) if span else (median, 1)
    else:
        center, scale = {"minmax": (minimum, span), "none": (0, 1)}[scaling]
    scale = scale or 1
    if column.column_type == DATE or not span:
        # Do not extrapolate a trend, or the weights of an input that never varied.
        low = (minimum - center) / scale
        high = (maximum - center) / scale
    else:
        high = _CLIP_LIMIT**3 if scaling == "none" else _CLIP_LIMIT
        low = -high
    scaled = InputTransform(
        label=column.name,
        column_index=column_index,
        input_type=FLAG_INPUT if is_binary else NUMERIC_INPUT,
        formula="squashed" if scaling == "robust" else "linear",
        constants=np.array([median, center, scale, low, high]),
    )
    cycles = list(_fit_cycles(column, scaled, present)) if column.column_type == DATE else []
    is_bounded = scaling == "robust" and max(-low, high) <= _MAX_TREND_DISTANCE
    if is_origin:
        # A network would otherwise use this trend for the age, and fail as time passes.
        yield _scale_trend(scaled, _ORIGIN_TREND_STEEPNESS)
    elif cycles and is_bounded and not is_binary:
        # A network would otherwise use the season for a lasting change, and undo that change later.
        yield _scale_trend(scaled, _TREND_STEEPNESS)._replace(formula="linear")
    else:
        yield scaled
    if scaling == "robust" and column.column_type != DATE and not is_binary:
        yield from _fit_rank_transform(scaled, present)
    if present.size < values.size:
        # A check box is exported as Yes or a blank, so No must be the same as a blank.
        is_check_box = not span and (median == 1 or column.column_type == BOOLEAN)
        yield InputTransform(
            label=f"{column.name} is missing",
            column_index=column_index,
            input_type=FLAG_INPUT,
            formula="is_not" if is_check_box else "missing",
            constants=np.array([median] if is_check_box else []),
        )
    yield from cycles


def _fit_cycles(column: Column, trend: InputTransform, days: Array) -> Iterator[InputTransform]:
    """Yield the cosine and sine of each period that `days` cover and vary within."""
    for cycle_name, period in _CYCLE_PERIOD_DAYS.items():
        if _covers_period(days, period) and np.ptp(days % period) > 1e-6:
            for component, phase in _CYCLE_PHASES.items():
                yield InputTransform(
                    label=f"{column.name}: {cycle_name} ({component})",
                    column_index=trend.column_index,
                    input_type=NUMERIC_INPUT,
                    formula="cycle",
                    constants=np.array([trend.constants[0], period, phase]),
                )


def _covers_period(days: Array, period: float) -> bool:
    """Each date stands for the interval up to the next, so twelve months cover a year."""
    span = np.ptp(days) if days.size else 0
    if not period / 2 < span < period:
        return span >= period
    return bool(span + np.median(np.diff(np.unique(days))) >= _MIN_COVERED_FRACTION * period)


def _scale_trend(trend: InputTransform, steepness: float) -> InputTransform:
    factors = [1, 1, 1 / steepness, steepness, steepness]  # of the scale and the limits
    return trend._replace(constants=trend.constants * factors)


def _fit_rank_transform(scaled: InputTransform, values: Array) -> Iterator[InputTransform]:
    """Yield the rank as a further input, if `scaled` crowds many distinct values together.

    That happens with clusters, as of coordinates or beside -9999, across many decades, and with
    frequent codes such as -999 and -998.
    """
    quantiles = np.quantile(
        values[:: 1 + len(values) // _RANK_SAMPLE_SIZE], _RANK_LEVELS, method="nearest"
    )
    span = np.ptp(values)
    gaps = np.diff(scaled.apply(lambda _: quantiles, np))
    widths = np.diff(quantiles)
    is_ramp = widths > ROUNDING_ERROR_LIMIT * np.maximum(abs(quantiles[1:]), min(1, span))
    is_frequent = np.isin(quantiles, quantiles[1:][widths == 0])
    has_close_codes = is_ramp & (gaps < _MIN_CODE_GAP) & is_frequent[1:] & is_frequent[:-1]
    if (is_ramp & (gaps < _MIN_RESOLVED_GAP)).mean() >= 0.25 or has_close_codes.any():
        slopes = is_ramp / np.where(is_ramp, widths, 1) * 2 / is_ramp.sum()
        ramps = np.column_stack([quantiles[:-1], quantiles[1:], slopes])
        constants = np.array([scaled.constants[0], *ramps.flat])
        yield scaled._replace(label=f"{scaled.label}: rank", formula="rank", constants=constants)


def _compute_spread(values: Array, quartiles: Array) -> float:
    """Return the interquartile range, or if it is 0, the lower quartile of the other distances."""
    _, lower_quartile, median, upper_quartile, _ = quartiles
    max_distance = max(upper_quartile - median, median - lower_quartile)
    # One value within `max_distance` that is no rounding error decides, and is usually found early.
    distances = np.abs(values[:_SPREAD_PREFIX_SIZE] - median)
    if not ((distances > ROUNDING_ERROR_LIMIT) & (distances <= max_distance)).any():
        deviations = compute_deviations(values, median)
        deviations = deviations[deviations > 0]
        if max_distance < deviations.min():
            return float(np.quantile(deviations, 0.25))
    return float(upper_quartile - lower_quartile)


def create_category_transforms(
    column_name: str, column_index: int, categories: list[str], one_hot_encode: bool
) -> Iterator[InputTransform]:
    """Yield one indicator per category, or else the category index for an embedding."""
    if not one_hot_encode:
        yield InputTransform(
            label=column_name,
            column_index=column_index,
            input_type=len(categories),
            formula="level_number",
            constants=np.empty(0),
        )
        return
    for category_index, category in enumerate(categories):
        yield InputTransform(
            label=_format_category_label(column_name, category),
            column_index=column_index,
            input_type=FLAG_INPUT,
            formula="is_level",
            constants=np.array([category_index], float),
        )


def _format_category_label(column_name: str, category: str) -> str:
    """Return the label of the input that indicates `category`."""
    return f"{column_name} = {category}" if category else f"{column_name} is missing"
