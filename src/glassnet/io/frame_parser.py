"""Parses the columns of a data frame, with a shortcut for the few rows of a single request."""

from collections.abc import Sequence
from math import isfinite, isnan
from typing import Any

import numpy as np

from glassnet.io.frames import Frame
from glassnet.io.numbers import TYPED_PREFIX
from glassnet.io.parser import ColumnParser, parse_columns
from glassnet.io.schema import BOOLEAN, BOOLEAN_VALUES, CATEGORY, DATE, TEXT, Column
from glassnet.io.source import ReadLog, ReadOptions

_NUMBER_TYPES = frozenset([float, np.float64, np.float32, np.int64, np.int32])
_PLAIN_BOOLEAN_WORDS = BOOLEAN_VALUES.keys() - {"t", "f"}  # those may need a warning
_MAX_PLAIN_CODE = 1e7  # a smaller whole number has the same text in every numeric type


def parse_frame(
    frame: Frame, columns: list[Column], indices: list[int], options: ReadOptions, log: ReadLog
) -> list[Any]:
    """Return a series or a list of values for each of `columns`, found at `indices` of `frame`."""
    cells = None if options.missing else frame.cells
    parsed: list[Any] = [
        cells and read_plain_cells(column, cells[index])
        for column, index in zip(columns, indices, strict=True)
    ]
    if not all(parsed):
        positions = [position for position, values in enumerate(parsed) if not values]
        parsers = [ColumnParser(columns[position], options, log) for position in positions]
        series = [frame.convert_column(indices[position]) for position in positions]
        for position, values in zip(positions, parse_columns(parsers, series), strict=True):
            parsed[position] = values
    return parsed


def read_plain_cells(column: Column, cells: Sequence[Any]) -> list[Any] | None:
    """Return what `ColumnParser.parse` would, if no cell needs parsing or a warning; else None.

    Such a cell is missing, or is already a value of the column's type. For a few rows this saves
    the fixed cost of Polars. It does not apply the option `missing`.
    """
    is_category = column.column_type == CATEGORY
    is_boolean = column.column_type == BOOLEAN
    if not is_category and (column.missing or column.column_type in (DATE, TEXT)):
        return None
    values: list[Any] = []
    for cell in cells:
        cell_type = type(cell)
        if cell is None:
            values.append(None)
        elif cell_type in _NUMBER_TYPES or (cell_type is int and cell.bit_length() < 64):
            number = float(cell)
            if not is_category and isfinite(number):
                values.append(number)
            elif isnan(number):
                values.append(None)
            elif number.is_integer() and abs(number) < _MAX_PLAIN_CODE:
                values.append(str(int(number)))
            else:
                return None
        elif is_category and cell_type is str:
            values.append(cell.removeprefix(TYPED_PREFIX))
        elif is_boolean and cell_type in (bool, np.bool):
            values.append(cell)
        elif is_boolean and cell_type is str and cell.lower() in _PLAIN_BOOLEAN_WORDS:
            values.append(BOOLEAN_VALUES[cell.lower()])
        else:
            return None
    return values
