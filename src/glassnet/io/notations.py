"""Notations that give one quantity different values, such as 12.5 and 12.5%.

A cell parses in either. Only the notations of training show that the model expects another value.
"""

import re

import polars as pl

from glassnet.errors import InputError
from glassnet.io.dates import SECONDS_PER_DAY
from glassnet.io.numbers import to_text
from glassnet.io.schema import DATE, TIME_NOTATION, Column
from glassnet.io.source import ReadLog
from glassnet.io.time_zones import ZONED_PATTERN
from glassnet.utils.formatting import truncate_text

_SAMPLE_SIZE = 100

# The names of the notations are stored in model files.
_TIME_OF_DAY = "a time of day"
ZONED_NOTATION = "a time with a zone"
_UNZONED = "a time without a zone"

# Groups of alternatives, with a pattern by notation.
_SCALES = {
    "a plain number": r"^\W*([2-9]|[1-9]\d)[\d.,]*$",  # one below 2 may equal a percentage
    "a percentage": "%",
    TIME_NOTATION: r"\d:\d\d",
}
_TIME_FIELDS = {
    _TIME_OF_DAY: r"^(0\d:\d\d$|(1\d|2[0-3]):|0?[4-9]:\d\d:)",  # has one value in either of these
    "h:mm or m:ss": r"^(\d|2[4-9]|[3-5]\d):\d\d$",
    "h:mm:ss": r"^0?[0-3]:\d\d:\d\d",
}
_BOOLEANS = {"0 or 1": "^[01]$", "T or F": "^[TFtf]$"}  # F may be female, and that may be coded 1
_CURRENCIES = {"$": r"\$|USD", "€": "€|EUR", "£": "£|GBP", "¥": "[¥￥]", "₹": "₹|INR", "₽": "₽|RUB"}
_ZONES = {
    ZONED_NOTATION: ZONED_PATTERN,
    _UNZONED: r"(?i)[ t]\d\d?:\d\d[.,:\d]*\s?([ap]m)?$",
}


def find_notations(column: Column, cells: pl.Series) -> tuple[str, ...]:
    """Return the most frequent notation of each group in a sample of the training `cells`."""
    if cells.dtype.is_temporal():
        return (_get_typed_notation(cells),)
    cells = cells.drop_nulls()
    # For a small sample, this is faster than compiling each pattern in Polars.
    sample = [cell.strip() for cell in to_text(cells[:: 1 + len(cells) // _SAMPLE_SIZE]) if cell]
    notations = []
    for group in _get_groups(column):
        counts = {
            name: len([*filter(re.compile(pattern).search, sample)])
            for name, pattern in group.items()
        }
        if any(counts.values()):
            notations.append(max(counts, key=counts.__getitem__))
    return tuple(notations)


def log_other_notations(column: Column, cells: pl.Series, log: ReadLog) -> None:
    """Report the `cells` that are written in an alternative to one of the column's notations."""
    time_zone = "local time" if column.time_zone else "UTC"
    counted_as = time_zone if column.column_type == DATE else "written (check the unit)"
    cells = cells if cells.dtype.is_temporal() else to_text(cells).str.strip_chars()
    for group in _get_groups(column):
        names = group.keys() - {_TIME_OF_DAY}
        for usual in names & set(column.notations):
            for name in names - {usual}:
                problem = f"cell(s) written as {name} where training had {usual}"
                log.add_cells(
                    column.name, _select_cells(cells, name, group[name]), problem, counted_as
                )


def check_time_notation(column: Column, cells: pl.Series, values: pl.Series) -> None:
    """Raise InputError if `cells`, parsed as `values`, have times that a spreadsheet wrote in days.

    0.354166667 is 08:30 without its format. Beside it, 0.5 may be noon or half an hour.
    """
    if TIME_NOTATION not in column.notations or column.unit or cells.dtype != pl.String:
        return

    def is_whole(factor: int) -> pl.Series:
        return (factor * values - (factor * values).round()).abs() < 1e-4

    is_time = cells.str.contains(":", literal=True)
    if is_time.all() or not is_time.any():
        return
    is_number = ~is_time & values.is_not_null()
    is_in_range = (values < 1) | (24 * values / 2 < values.filter(is_time).max())
    is_in_hours = is_whole(100) | is_whole(60)  # as 0.25 and 0.333333333 are
    is_in_days = is_number & is_in_range & is_whole(SECONDS_PER_DAY) & ~is_in_hours
    if is_in_days.sum() > is_number.sum() / 4:
        example = to_text(cells.filter(is_in_days))[0]
        raise InputError(
            f"{truncate_text(column.name)} holds times, but '{example}' looks like a "
            "spreadsheet's fraction of a day. Format all its cells as times"
        )


def _get_groups(column: Column) -> list[dict[str, str]]:
    if column.column_type == DATE:
        return [_ZONES]
    return [_SCALES, _BOOLEANS, _CURRENCIES, *([] if column.minutes_first else [_TIME_FIELDS])]


def _get_typed_notation(cells: pl.Series) -> str:
    if isinstance(cells.dtype, pl.Datetime):
        return ZONED_NOTATION if cells.dtype.time_zone else _UNZONED
    return "a date" if cells.dtype == pl.Date else TIME_NOTATION


def _select_cells(cells: pl.Series, notation: str, pattern: str) -> pl.Series:
    if cells.dtype.is_temporal():
        return cells if notation == _get_typed_notation(cells) else cells.clear()
    return cells.filter(cells.str.contains(pattern))
