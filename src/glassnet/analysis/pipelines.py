"""The raw columns of a scikit-learn pipeline as variables. Its own steps encode them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np

from glassnet.analysis.context import ColumnGetter, InspectionContext, Variable
from glassnet.analysis.dates import (
    MILLISECONDS_PER_DAY,
    add_date_components,
    convert_days_to_years,
    convert_years_to_datetimes,
    find_cycles,
)
from glassnet.analysis.variables import mask_identifiers
from glassnet.tabular.explanation import MISSING_LABEL
from glassnet.utils.typing import Array

_MAX_DISCRETE_VALUES = 100

type _Restore = Callable[[Array], Any]  # converts a variable's values to a raw column


def use_raw_columns(context: InspectionContext, preprocessor: Any, x: Any) -> InspectionContext:
    """Return `context`, whose inputs are `preprocessor.transform(x)`, with the columns of `x`.

    x: all rows, as a data frame or a numeric array. Anything else, such as a list of texts or a
        sparse matrix, has no columns to vary; the context then keeps its own, with a warning.
    """
    frame = nw.from_native(x, eager_only=True, pass_through=True)
    is_frame = isinstance(frame, nw.DataFrame)
    if is_frame:
        sample = frame[context.row_indices]
    else:
        array = np.asarray(x, dtype=None if hasattr(x, "dtype") else object)
        try:
            numbers = array.astype(float, copy=False)[context.row_indices, :]
        except (ValueError, TypeError, IndexError):
            warning = "X has no numeric or named columns, so the views show the transformed ones."
            return replace(context, warnings=[*context.warnings, warning])
        sample = nw.from_numpy(
            numbers, [f"x{index}" for index in range(numbers.shape[1])], backend="polars"
        )

    restorers: list[_Restore] = []

    def encode_inputs(get_column: ColumnGetter) -> list[Array]:
        columns = np.broadcast_arrays(*map(get_column, range(len(restorers))))
        restored = [restore(values) for restore, values in zip(restorers, columns, strict=True)]
        if is_frame:
            raw = nw.from_dict(dict(zip(sample.columns, restored, strict=True))).to_native()
        else:
            raw = np.column_stack([series.to_numpy() for series in restored])
        inputs = preprocessor.transform(raw)
        return list(np.asarray(inputs.toarray() if hasattr(inputs, "toarray") else inputs).T)

    input_indices = list(range(context.x.shape[1]))
    variables = []
    for index, series in enumerate(sample.iter_columns()):
        template = Variable(index, str(series.name), np.empty(0), input_indices, encode_inputs)
        variable, restore = _convert_column(series, template._replace(is_bounded=True))
        variables.append(mask_identifiers(variable, len(sample)))
        restorers.append(restore)
    input_names = _get_input_names(preprocessor, variables, len(input_indices))
    return replace(context, variables=variables, input_names=input_names, background=None)


def _convert_column(series: nw.Series[Any], template: Variable) -> tuple[Variable, _Restore]:
    if series.dtype in (nw.Date, nw.Datetime):
        return _convert_dates(series, template)
    if series.dtype.is_numeric():
        return _convert_numbers(series, template)
    labels = [
        MISSING_LABEL if is_null else str(value)
        for value, is_null in zip(series.to_list(), series.is_null().to_list(), strict=True)
    ]
    categories = [label for label, _ in Counter(labels).most_common()]
    indices_by_label = {label: index for index, label in enumerate(categories)}
    values = np.array([indices_by_label[label] for label in labels], float)
    return template._replace(values=values, categories=tuple(categories)), _create_nearest_lookup(
        series, values
    )


def _convert_numbers(series: nw.Series[Any], template: Variable) -> tuple[Variable, _Restore]:
    values = np.array(series.cast(nw.Float64).fill_null(np.nan).to_numpy(), float)
    variable = template._replace(values=values)
    # Numbers that repeat may be codes, and an encoder rejects the values between them.
    is_whole = np.array_equal(values, values.round(), equal_nan=True)
    max_count = 0.9 * len(values) if is_whole else min(_MAX_DISCRETE_VALUES, len(values) / 2)
    if len(np.unique(values)) <= max(2, max_count):
        return variable, _create_nearest_lookup(series, values)
    return variable, lambda values: _create_series(series, values).fill_nan(None)


def _convert_dates(series: nw.Series[Any], template: Variable) -> tuple[Variable, _Restore]:
    """A date with a time zone is shown in UTC."""
    time_zone = getattr(series.dtype, "time_zone", None)
    milliseconds = series.dt.timestamp("ms").cast(nw.Float64).fill_null(np.nan).to_numpy()
    days = np.asarray(milliseconds, float) / MILLISECONDS_PER_DAY

    def restore_dates(years: Array) -> Any:
        dates = _create_series(series, convert_years_to_datetimes(years))
        if time_zone:
            dates = dates.dt.replace_time_zone("UTC").dt.convert_time_zone(time_zone)
        return dates.cast(series.dtype)

    variable = template._replace(
        values=convert_days_to_years(days), unit="UTC" if time_zone else ""
    )
    return add_date_components(variable, find_cycles(days)), restore_dates


def _create_series(original: nw.Series[Any], values: Array) -> Any:
    return nw.new_series(original.name, np.array(values), backend=original.implementation)


def _create_nearest_lookup(series: nw.Series[Any], values: Array) -> _Restore:
    """Return a function that replaces each value by the element of `series` nearest in `values`."""
    distinct, row_indices = np.unique(values, return_index=True)
    # NaN sorts last, so it selects a row with a missing value.
    midpoints = np.nan_to_num((distinct[1:] + distinct[:-1]) / 2, nan=np.inf)
    return lambda values: nw.maybe_reset_index(series[row_indices[midpoints.searchsorted(values)]])


def _get_input_names(preprocessor: Any, variables: list[Variable], input_count: int) -> list[str]:
    """Return the preprocessor's names, except those that may quote a masked variable's values."""
    numbered = [f"input {index + 1}" for index in range(input_count)]
    try:
        names = [str(name).split("__", 1)[-1] for name in preprocessor.get_feature_names_out()]
    except AttributeError:  # a step does not name its outputs
        return numbered
    masked = tuple(variable.name for variable in variables if variable.is_masked)
    # With the separator, the word "agent" of a text is not taken for the column "age".
    unmasked = tuple(f"{variable.name}_" for variable in variables if not variable.is_masked)
    return [
        name
        if not masked or (f"{name}_".startswith(unmasked) and not name.startswith(masked))
        else number
        for name, number in zip(names, numbered, strict=True)
    ]
