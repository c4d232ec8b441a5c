"""Data frames, arrays, dicts and lists of values as Polars columns, without losing their types."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence, Set, Sized
from datetime import date, datetime
from decimal import Decimal
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from glassnet.errors import InputError
from glassnet.io.layout import get_default_column_names, normalize_column_names
from glassnet.io.numbers import TYPED_PREFIX
from glassnet.io.source import LINE, ReadOptions, Source
from glassnet.io.time_zones import list_time_zones
from glassnet.utils.formatting import truncate_text

MAX_PLAIN_ROW_COUNT = 200  # up to here, a loop in Python is faster than a call of Polars
_SCALAR_TYPES = frozenset([str, float, int, bool, type(None)])

_get_first_process_id = cache(os.getpid)


def check_not_forked() -> None:
    """Raise RuntimeError where Polars would wait forever for the threads of a parent process."""
    if _get_first_process_id() != os.getpid():
        raise RuntimeError(
            "tables cannot be read in a process that was forked after reading one; fit or predict "
            "only after the fork, or use the 'spawn' or 'forkserver' start method"
        )


class Frame(NamedTuple):
    """A table in memory, whose columns are converted on demand.

    has_column_names: false for an array.
    convert_column: returns the column at an index as a Polars series.
    cells: the Python values of each column, if the table has few rows and gives them cheaply.
    """

    column_names: Sequence[str]
    has_column_names: bool
    convert_column: Callable[[int], pl.Series]
    cells: Sequence[Sequence[Any]] | None


def open_frame(table: Any) -> Frame:
    """Open a data frame that Narwhals supports, an array (rows, columns), or `has_named_cells`."""
    check_not_forked()
    if isinstance(table, pl.DataFrame):
        cells = list(zip(*table.rows(), strict=True)) if _is_short(table) else None
        return _create_frame(table.columns, table.to_series, cells)
    if has_named_cells(table):
        names, columns = _collect_columns(table)
        is_short = all(type(column) is list for column in columns) and _is_short(columns[0])
        return _create_frame(
            names, lambda index: _convert_values(columns[index]), columns if is_short else None
        )

    import narwhals

    if narwhals.dependencies.is_pandas_dataframe(table):
        return _create_frame(
            table.columns.tolist(),
            lambda index: _convert_values(table.iloc[:, index]),
            _get_pandas_cells(table) if _is_short(table) else None,
        )
    wrapped = narwhals.from_native(table, eager_only=True, pass_through=True)
    if isinstance(wrapped, narwhals.DataFrame):
        return _create_frame(wrapped.columns, lambda index: _convert_series(wrapped[:, index]))
    array = np.asarray(table, None if isinstance(table, np.ndarray) else object)
    if array.ndim != 2:
        raise InputError(f"a table must have shape (rows, columns); got {array.shape}")
    has_plain_cells = _is_short(array) and array.dtype.kind not in "mM"  # which become integers
    return _create_frame(
        get_default_column_names(array.shape[1]),
        lambda index: _convert_array(array[:, index]),
        array.T.tolist() if has_plain_cells else None,
    )._replace(has_column_names=False)


def wrap_frame(table: Any, options: ReadOptions = ReadOptions()) -> Source:  # noqa: B008
    """Return a source for a table that `open_frame` takes."""
    frame = open_frame(table)
    names = list(frame.column_names)
    chunk = create_chunk(list(map(frame.convert_column, range(len(names)))), first_line=1)
    return Source(names, lambda log: iter([chunk]), options, None, frame.has_column_names)


def has_named_cells(table: Any) -> bool:
    """Return whether `table` is a dict of cells or of columns, or a list of dicts of cells."""
    if isinstance(table, list | tuple):
        return bool(table) and isinstance(table[0], Mapping)
    return isinstance(table, Mapping)


def _create_frame(
    names: Sequence[object],
    convert_column: Callable[[int], pl.Series],
    cells: Sequence[Sequence[Any]] | None = None,
) -> Frame:
    # A series gets no name, because Polars reads one such as ^a.*$ as a pattern.
    return Frame(_normalize_names(*names), True, lambda i: convert_column(i).alias(""), cells)


@lru_cache(maxsize=32, typed=True)
def _normalize_names(*names: object) -> tuple[str, ...]:
    return tuple(normalize_column_names(names))


def _is_short(rows: Any) -> bool:
    return 0 < len(rows) <= MAX_PLAIN_ROW_COUNT


def _get_pandas_cells(frame: Any) -> Sequence[Sequence[Any]]:
    if len(frame) == 1:
        # With categoricals this is ten times faster. Beside floats, it makes integers floats.
        return list(zip(frame.iloc[0].tolist()))
    cells: list[list[Any]] = frame.to_numpy(object).T.tolist()
    return cells


def _collect_columns(table: Any) -> tuple[list[Any], list[Any]]:
    """Return the names and the equally long columns of a table that `has_named_cells`."""
    if isinstance(table, Mapping):
        names = list(table)
        columns = list(table.values())
        if _SCALAR_TYPES.issuperset(map(type, columns)):
            columns = [[cell] for cell in columns]
        else:
            columns = _broadcast_columns(table)
    else:
        for index, row in enumerate(table):
            if not isinstance(row, Mapping):
                raise InputError(f"row {index} must be a dict like row 0; got {type(row).__name__}")
        names = list({name: None for row in table for name in row})
        columns = [[row.get(name) for row in table] for name in names]
    if not names:
        raise InputError("the table has no columns")
    return names, columns


def _broadcast_columns(table: Mapping[Any, Any]) -> list[Any]:
    """Return the values of `table` as columns. A single cell is repeated, as in a data frame."""
    lengths = {}
    for name, values in table.items():
        if isinstance(values, Mapping | Set | Iterator) or getattr(values, "ndim", 1) > 1:
            raise InputError(
                f"'{truncate_text(name)}' must be one cell, or a list of cells; "
                f"got {type(values).__name__}"
            )
        is_sized = isinstance(values, Sized) and getattr(values, "ndim", None) != 0
        if is_sized and not isinstance(values, str | bytes):
            lengths[name] = len(values)
    _check_pandas_indexes(table)
    row_count = next(iter(lengths.values()), 1)
    for name, length in lengths.items():
        if length != row_count:
            raise InputError(
                f"all columns must have the same length; '{truncate_text(next(iter(lengths)))}' "
                f"has {row_count}, and '{truncate_text(name)}' has {length}"
            )
    return [values if name in lengths else [values] * row_count for name, values in table.items()]


def _check_pandas_indexes(table: Mapping[Any, Any]) -> None:
    """pandas would match the cells of several series by their index, and not by position."""
    series = [item for item in table.items() if hasattr(getattr(item[1], "index", 0), "equals")]
    for (name, values), (next_name, next_values) in pairwise(series):
        if not values.index.equals(next_values.index):
            raise InputError(
                f"the series '{truncate_text(name)}' and '{truncate_text(next_name)}' have "
                "different indexes; pass pandas.DataFrame(columns) to align them"
            )


def _convert_values(values: Any) -> pl.Series:
    """Convert a series that Narwhals supports, an array or a sequence."""
    import narwhals

    if isinstance(values, pl.Series):
        return values
    if isinstance(values, np.ndarray):
        return _convert_array(values)
    if narwhals.dependencies.is_pandas_series(values):
        return _convert_pandas_series(values)
    if narwhals.dependencies.is_into_series(values):
        return _convert_series(narwhals.from_native(values, series_only=True))
    cell_types = set(map(type, values)) - {type(None)}
    if cell_types == {date} or (cell_types == {datetime} and not any(map(_has_zone, values))):
        return pl.Series(values=list(values))
    return convert_cells(values)


def _has_zone(cell: datetime | None) -> bool:
    return cell is not None and cell.tzinfo is not None


def _convert_pandas_series(series: Any) -> pl.Series:
    import narwhals

    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _convert_array(series.to_numpy())
    if dtype.name not in ("str", "string", "category"):
        return _convert_series(narwhals.from_native(series, series_only=True))
    if getattr(dtype, "storage", None) == "pyarrow":
        return pl.Series("", series)
    # Each distinct value becomes a Python object once. A missing one has the code -1.
    codes, distinct = series.factorize()
    cells = _convert_series(narwhals.from_native(distinct.to_series(), series_only=True))
    return cells.clone().extend_constant(None, 1).gather(codes)


def create_chunk(columns: Sequence[pl.Series], first_line: int) -> pl.DataFrame:
    """Return `columns` as a chunk of a `Source`, whose rows are consecutive lines."""
    lines = np.arange(first_line, first_line + (len(columns[0]) if columns else 0))
    return pl.DataFrame({str(index): cells for index, cells in enumerate(columns)} | {LINE: lines})


def convert_cells(cells: Sequence[Any]) -> pl.Series:
    """Return Python values as a typed series if they have one type, and else as lossless text."""
    types = set(map(type, cells)) - {type(None)}
    if types == {float}:
        values = pl.Series(values=cells, dtype=pl.Float64).fill_nan(None)
        integers = values.cast(pl.Int64, strict=False)  # a spreadsheet has no integer type
        return integers if integers.eq_missing(values).all() else values
    if types in ({bool}, {str}):
        return pl.Series(values=cells)
    return pl.Series(values=[_format_cell(cell) for cell in cells], dtype=pl.String)


def _format_cell(cell: Any) -> str | None:
    if isinstance(cell, float | np.floating | Decimal):
        return None if cell != cell else TYPED_PREFIX + str(cell).removesuffix(".0")
    if isinstance(cell, bool | np.bool):
        return TYPED_PREFIX + str(cell)
    return None if cell is None else str(cell)


def _convert_series(series: Any) -> pl.Series:
    """Convert a Narwhals series. Its own conversion would need PyArrow."""
    import narwhals

    dtype = series.dtype
    if dtype == narwhals.Datetime and dtype.time_zone:
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        time_zone = dtype.time_zone if dtype.time_zone in list_time_zones() else "UTC"
        instants = _convert_array(utc.to_numpy()).dt.replace_time_zone("UTC")
        return instants.dt.convert_time_zone(time_zone)
    if dtype.is_float() or dtype in (narwhals.Datetime, narwhals.Duration):
        return _convert_array(series.to_numpy())
    if not series.null_count():
        cells = _convert_array(series.to_numpy())
    else:  # NumPy would turn integers into floats
        pairs = zip(series.to_list(), series.is_null().to_list(), strict=True)
        cells = convert_cells([None if is_null else cell for cell, is_null in pairs])
    is_categorical = dtype in (narwhals.Categorical, narwhals.Enum)
    return cells.cast(pl.String).cast(pl.Categorical) if is_categorical else cells


def _convert_array(values: Any) -> pl.Series:
    if values.dtype.kind in "mM":
        return pl.Series(values=values.astype("M8[ms]" if values.dtype.kind == "M" else "m8[us]"))
    if values.dtype.kind in "fiub":
        return pl.Series(values=values, nan_to_null=True)
    return convert_cells(values.tolist())
