"""The schema: each column's type and format, inferred once in training and stored in the model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from glassnet.io.dates import DEFAULT_CENTURY_PIVOT, convert_to_days, parse_dates
from glassnet.io.numbers import get_unit_seconds, infer_suffixes, parse_numbers, to_text
from glassnet.io.time_zones import convert_to_local_time

# These strings are stored in model files.
NUMBER = "number"
BOOLEAN = "boolean"
DATE = "date"
CATEGORY = "category"
TEXT = "text"
COLUMN_TYPES = (NUMBER, BOOLEAN, DATE, CATEGORY, TEXT)
TIME_NOTATION = "a time"

# A category must match one exactly, since Na and Nat are names. Elsewhere the case is ignored.
MISSING_PATTERN = (
    r"^\s*(|NA|na|N/A|n/a|N\.A\.|n\.a\.|NaN|nan|NULL|null|\(null\)|\\N|<NA>|NaT|[?.]"
    r"|#N/A|#Н/Д|#NV|#[\w/]+[!?]|Err:\d+)\s*$"
)
BOUND_PATTERN = r"^\s*[<>≤≥]=?\s*([-+.,\d])"  # as of a measurement beyond a detection limit
BOOLEAN_VALUES = dict.fromkeys(
    ["true", "yes", "y", "t", "да", "истина", "ja", "wahr", "oui", "vrai"], 1.0
) | dict.fromkeys(["false", "no", "n", "f", "нет", "ложь", "nein", "falsch", "non", "faux"], 0.0)

_MONTH_AND_YEAR_PATTERN = r"^(0?[1-9]|1[0-2])\.(?:19[5-9]|20[0-4])\d$"  # which is a number too
# Cells that are no evidence of a category, in a column with many numbers.
_MARKER_WORD_PATTERN = rf"(?i)^(none|nil|unknown|missing|undefined|\W+)$|{BOUND_PATTERN}"
_MAX_CODE_COUNT = 12  # so few distinct numbers may be codes
_TYPE_BY_DTYPE: dict[object, str] = {pl.Boolean: BOOLEAN, pl.Date: DATE, pl.Datetime: DATE}
_TYPE_BY_DTYPE |= dict.fromkeys([pl.Duration, pl.Time, pl.Null], NUMBER)
_TYPE_BY_DTYPE |= dict.fromkeys([pl.Categorical, pl.Enum], CATEGORY)


class Column(NamedTuple):
    """The name, type and text format of a column.

    decimal, day_first: decide the cells that have two readings; None if training did not show it.
    unit, has_magnitudes, minutes_first, century_pivot: as in `parse_numbers` and `parse_dates`.
    is_dotted: whether training had dates such as 5.3.2024, which do not show the order of others.
    time_zone: the IANA zone to which dates with a zone are converted; "" for UTC.
    notations: the result of `find_notations` in training.
    boolean_words: how training spelled 0 and 1, for display.
    missing: the user's markers of a missing value; None for `MISSING_PATTERN`.
    aliases: the category of each other spelling that was seen in training; None for unknown.
    """

    name: str
    column_type: str
    decimal: str | None = None
    day_first: bool | None = None
    unit: str = ""
    has_magnitudes: bool = False
    minutes_first: bool = False
    century_pivot: int = DEFAULT_CENTURY_PIVOT
    is_dotted: bool = False
    time_zone: str = ""
    notations: tuple[str, ...] = ()
    boolean_words: tuple[str, ...] = ("false", "true")
    missing: tuple[str, ...] | None = None
    aliases: Mapping[str, str | None] = {}

    @property
    def value_unit(self) -> str:
        """The unit of the parsed values, or ""."""
        return self.unit or ("hours" if TIME_NOTATION in self.notations else "")

    def infer_suffixes(self, cells: pl.Series) -> "Column":
        """Return this column with the `unit` and `has_magnitudes` of `cells`."""
        unit, has_magnitudes = infer_suffixes(cells) if cells.dtype == pl.String else ("", False)
        return self._replace(unit=unit, has_magnitudes=has_magnitudes)

    def parse_readings(self, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Return the Float64 values in each format: "." and ",", or day first and month first.

        Dates become days since 1970-01-01; times of day and durations become hours, or `unit`.
        """
        if self.time_zone:
            first, second = self._replace(time_zone="").parse_readings(cells)
            local = convert_to_local_time(cells, first, self.time_zone)
            is_same = first is second
            return local, local if is_same else convert_to_local_time(cells, second, self.time_zone)
        if self.column_type == DATE and cells.dtype in (pl.Date, pl.Datetime):
            values = convert_to_days(cells)
        elif self.column_type == DATE:
            return parse_dates(to_text(cells), self.century_pivot)
        elif cells.dtype in (pl.Time, pl.Duration):
            durations = cells.cast(pl.Duration("ns")) if cells.dtype == pl.Time else cells
            values = durations.dt.total_microseconds() / (1e6 * get_unit_seconds(self.unit))
        elif cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            values = cells.cast(pl.Float64)
        elif self.column_type == BOOLEAN:
            values = _parse_booleans(cells.cast(pl.String))
        else:
            text = cells.cast(pl.String)
            if TIME_NOTATION in self.notations:  # pandas omits the time if all durations are days
                text = text.str.replace(r"^\d+ days?$", "${0} 0:00:00")
            return parse_numbers(text, self.unit, self.has_magnitudes, self.minutes_first)
        return values, values


def _parse_booleans(text: pl.Series) -> pl.Series:
    distinct = text.drop_nulls().unique()  # the patterns are slow, and there are few spellings
    words = to_text(distinct).str.strip_chars().str.to_lowercase()
    numbers, _ = parse_numbers(distinct)
    values = words.replace_strict(BOOLEAN_VALUES, default=numbers, return_dtype=pl.Float64)
    return text.replace_strict(distinct, values, default=None, return_dtype=pl.Float64)


def drop_missing(cells: pl.Series) -> pl.Series:
    """Return the stripped text of the cells that are not a marker of a missing number or date."""
    text = to_text(cells).str.strip_chars()
    return text.filter(~text.str.contains(f"(?i){MISSING_PATTERN}|^[-–—]$"))


def find_markers(cells: pl.Series, markers: Sequence[str]) -> pl.Series:
    """Return a mask of the cells that equal one of `markers`, where -999.0 equals -999."""
    text = to_text(cells).str.strip_chars()
    integers = text.str.replace(r"^(-?\d+)[.,]0+$", "${1}")
    return (text.is_in(list(markers)) | integers.is_in(list(markers))).fill_null(False)


def infer_column_type(cells: pl.Series) -> str | None:
    """Return the type of a sample of unparsed cells; None for an unsupported dtype."""
    if cells.dtype != pl.String and not cells.dtype.is_numeric():
        return _TYPE_BY_DTYPE.get(cells.dtype.base_type())
    if cells.dtype.is_float():
        return NUMBER
    text = cells if cells.dtype.is_numeric() else drop_missing(cells)
    integers = text.cast(pl.Int128, strict=False)
    integers = integers.filter(integers.cast(pl.Float64).abs() >= 2**53)
    if integers.cast(pl.Float64).n_unique() < integers.n_unique():
        return CATEGORY  # codes that are too long for a float
    if cells.dtype.is_numeric() or not len(text):
        return NUMBER
    if text.str.contains(r"^0\d{4,}$").any() and text.str.len_chars().n_unique() == 1:
        return CATEGORY  # fixed-width codes, such as postal codes
    if text.str.contains(r"^\d{3}([, ]\d{3}){5,}$").any():
        return CATEGORY  # lists of codes, rather than numbers above 10^17 with thousands separators
    distinct = text.unique()
    if are_boolean_words(set(distinct.head(100).str.to_lowercase())):
        return BOOLEAN
    if not distinct.str.contains(r"\d").any():
        return CATEGORY
    has_only_months = distinct.str.contains(_MONTH_AND_YEAR_PATTERN).all()  # faster than extract
    if has_only_months and distinct.str.extract(_MONTH_AND_YEAR_PATTERN).n_unique() >= 3:
        return DATE
    spellings = distinct.head(_MAX_CODE_COUNT).str.replace(r"\.0+$", "").unique()
    numbers = spellings.cast(pl.Float64, strict=False).drop_nulls()
    if len(distinct) <= _MAX_CODE_COUNT and numbers.is_duplicated().any():
        return CATEGORY  # such as the versions 3.1 and 3.10
    text = text.sample(min(len(text), 5000), seed=0)
    is_marker = text.str.contains(_MARKER_WORD_PATTERN)
    if len(distinct) > _MAX_CODE_COUNT and not is_marker.all():
        text = text.filter(~is_marker)  # they may outnumber the values
    number_count = text.cast(pl.Float64, strict=False).count()
    if number_count < len(text):
        number_count = _count_values(parse_numbers(text, *infer_suffixes(text)))
    # A few distinct values that include text, like 1, 2 and 3+, are categories, not bad numbers.
    min_count = (0.9 if len(distinct) <= _MAX_CODE_COUNT else 0.5) * len(text)
    if number_count >= min_count:
        return NUMBER
    return DATE if _count_values(parse_dates(text, DEFAULT_CENTURY_PIVOT)) > min_count else CATEGORY


def are_boolean_words(words: set[str]) -> bool:
    """Return whether the lowercase `words` are booleans; y and t, or f and m, are codes."""
    letters = {word for word in words if len(word) == 1} - {"0", "1"}
    is_one_pair = letters <= {"y", "n"} or letters <= {"t", "f"}
    return is_one_pair and set() < words - {"0", "1"} <= BOOLEAN_VALUES.keys()


def _count_values(readings: tuple[pl.Series, pl.Series]) -> int:
    return readings[0].fill_null(readings[1]).count()
