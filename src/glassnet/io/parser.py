"""Parses cells by their column's format, so that a value never depends on the other rows.

A cell with one reading gets it. A cell with two, such as 1,234 or 01/02/2024, takes the format of
its column. If that is unknown, or other cells contradict it, parsing stops.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import isfinite
from typing import Any

import polars as pl

from glassnet.errors import InputError
from glassnet.io.dates import infer_century_pivot, select_ambiguous_day_counts
from glassnet.io.notations import (
    ZONED_NOTATION,
    check_time_notation,
    find_notations,
    log_other_notations,
)
from glassnet.io.numbers import TYPED_PREFIX, infer_minutes_first, to_text
from glassnet.io.schema import (
    BOOLEAN,
    BOUND_PATTERN,
    CATEGORY,
    DATE,
    MISSING_PATTERN,
    NUMBER,
    TEXT,
    Column,
    drop_missing,
    find_markers,
)
from glassnet.io.source import ReadLog, ReadOptions, Source
from glassnet.io.time_zones import infer_time_zone
from glassnet.utils.formatting import truncate_text

# By column type: the field of `Column` and `ReadOptions`, and its value for each reading.
_FORMATS: dict[str, tuple[str, Any, Any]] = {
    NUMBER: ("decimal", ".", ","),
    DATE: ("day_first", True, False),
}
_QUESTIONS = {
    NUMBER: "a decimal mark or a thousands separator{}. Specify --decimal . or --decimal ,",
    DATE: "the day or the month first{}. Specify --day-first or --month-first",
}
_VALUE_PATTERN = rf"[\d{TYPED_PREFIX}]"  # a cell without a match cannot be a number
_AMBIGUOUS = "ambiguous"
_MIN_CONVERTED_DATE_COUNT = 8  # by chance, so many days are 12 or less in one column of 1,700

# By format, the cells that have a reading in it alone; and the `_AMBIGUOUS` ones, which have two.
type _Evidence = dict[Any, pl.Series]


class ColumnParser:
    """Parses the successive chunks of one column of a `Source`, given its fields."""

    def __init__(
        self, column: Column, options: ReadOptions, log: ReadLog, separator: str | None = None
    ) -> None:
        self.column = column
        self._options = options
        self._separator = separator
        self._log = log
        self._examples: dict[Any, str] = {}  # as in `_Evidence`, from all chunks so far
        self._is_overridden = False
        self._evidence: _Evidence = {}  # of the latest chunk, unless it had only plain numbers

    def parse(self, cells: pl.Series) -> pl.Series:
        """Return Categorical values, String for a text column, or else finite Float64 values."""
        if cells.dtype.is_nested() or cells.dtype.is_extension() or cells.dtype.is_object():
            raise InputError(
                f"{truncate_text(self.column.name)} has the unsupported type {cells.dtype}"
            )
        is_category = self.column.column_type == CATEGORY
        stored = set(self.column.missing or ())
        markers = stored | set(self._options.missing or ())
        # The stored markers of categories are resolved together with their spellings.
        if markers := markers - stored if is_category else markers:
            cells = cells.set(find_markers(cells, list(markers)), None)
        if is_category:
            return _to_categorical(cells)
        if self.column.column_type == TEXT:
            return _parse_texts(cells, has_default_markers=self.column.missing is None)
        values = self._parse_values(cells)
        if self.column.column_type == NUMBER and values.null_count() > cells.null_count():
            values = self._parse_bounds(cells, values)
        check_time_notation(self.column, cells, values)
        if self.column.column_type == DATE and not cells.dtype.is_temporal():
            day_counts = select_ambiguous_day_counts(cells, values)
            problem = "day count(s) that would be later dates in Stata or R"
            self._log.add_cells(self.column.name, day_counts, problem, "a spreadsheet's, from 1900")
        if not isfinite(values.sum()):
            values = values.set(values.is_finite().eq_missing(False), None)
        if values.null_count() > cells.null_count():
            unreadable = drop_missing(cells.filter(values.is_null()))
            self._log.add_cells(self.column.name, unreadable, "unreadable cell(s)", "missing")
        return values

    def _parse_bounds(self, cells: pl.Series, values: pl.Series) -> pl.Series:
        """Return `values`, in which each cell such as <0.4 becomes its bound."""
        if (
            cells.dtype != pl.String
            or not cells.filter(values.is_null()).str.contains(BOUND_PATTERN).any()
        ):
            return values
        numbers = self._parse_values(cells.str.replace(BOUND_PATTERN, "${1}"))
        bounds = cells.filter(values.is_null() & numbers.is_not_null())
        self._log.add_cells(self.column.name, bounds, "cell(s) with < or >", "the stated limit")
        return numbers

    def get_format(self) -> tuple[str, Any] | None:
        """Return the field and the value that decide ambiguous cells; None if an option does."""
        field, _, _ = _FORMATS.get(self.column.column_type, (None, None, None))
        if field is None or getattr(self._options, field) is not None:
            return None
        return None if (value := getattr(self.column, field)) is None else (field, value)

    def find_contradiction(self) -> str | None:
        """Return a cell of the latest chunk, if that contradicts the column's format."""
        stored = self.get_format()
        if stored is None or stored[1] in self._evidence:
            return None
        for key, cells in self._evidence.items():
            if key != _AMBIGUOUS or self._has_other_date_layout(cells[0]):
                return str(cells[0])
        return None

    def _has_other_date_layout(self, cell: str) -> bool:
        """Dates with dots have the day first, so they neither show nor follow another order."""
        if self.column.column_type != DATE:
            return False
        return not self.column.day_first if _is_dotted(cell) else self.column.is_dotted

    def check_unambiguous(self, cells: pl.Series, contradiction: str) -> None:
        """Raise InputError if `cells` need the column's format, and none of them confirms it."""
        if cells.dtype == pl.String and (stored := self.get_format()):
            readings = self.column.parse_readings(cells)
            evidence = _collect_evidence(self.column, to_text(cells), *readings)
            if _AMBIGUOUS in evidence and stored[1] not in evidence:
                cell = evidence[_AMBIGUOUS][0]
                raise self._create_format_error(cell, [*{contradiction} - {cell}])

    def _create_format_error(self, cell: str, conflicts: list[str]) -> InputError:
        conflict = (
            f", and '{truncate_text(conflicts[0])}' suggests another format" if conflicts else ""
        )
        question = _QUESTIONS[self.column.column_type].format(conflict)
        name = truncate_text(self.column.name)
        return InputError(f"'{truncate_text(cell)}' in {name} may have {question}")

    def _parse_values(self, cells: pl.Series) -> pl.Series:
        self._evidence = {}
        if (values := self._parse_plain_numbers(cells)) is not None:
            return values
        first, second = self.column.parse_readings(cells)
        if self.column.notations and not cells.dtype.is_numeric() and cells.dtype != pl.Boolean:
            readable = cells.filter(first.is_not_null() | second.is_not_null())
            log_other_notations(self.column, readable, self._log)
        if first is second:
            return first
        cells = to_text(cells)
        if not self.column.minutes_first and infer_minutes_first(cells):
            raise _create_time_error(self.column, cells)
        evidence = self._evidence = _collect_evidence(self.column, cells, first, second)
        if self.column.column_type == DATE:
            _check_partly_converted_dates(self.column, cells, evidence)
        if _AMBIGUOUS in evidence and _AMBIGUOUS not in self._examples:
            self._settle_format(cells, evidence)
        self._examples = {key: text[0] for key, text in evidence.items()} | self._examples
        field, _, second_format = _FORMATS[self.column.column_type]
        chosen = getattr(self.column, field)
        conflicts = [
            text for key, text in self._examples.items() if key not in (_AMBIGUOUS, chosen)
        ]
        if (
            _AMBIGUOUS in self._examples
            and (chosen is None or conflicts)
            and not self._is_overridden
        ):
            raise self._create_format_error(self._examples[_AMBIGUOUS], conflicts)
        return second.fill_null(first) if chosen == second_format else first.fill_null(second)

    def _parse_plain_numbers(self, cells: pl.Series) -> pl.Series | None:
        """Parse by a cast, which is much faster than the patterns; None if they are needed."""
        if cells.dtype != pl.String or self.column.column_type != NUMBER:
            return None
        decimal = self._options.decimal or self.column.decimal
        if self._examples.keys() - {_AMBIGUOUS, decimal}:
            return None
        if decimal != "." and cells.str.contains(".", literal=True).any():
            return None
        text = cells.str.replace(",", ".", literal=True) if decimal == "," else cells
        values = text.cast(pl.Float64, strict=False)
        is_complete = values.null_count() == cells.null_count()
        if is_complete or not cells.filter(values.is_null()).str.contains(_VALUE_PATTERN).any():
            return values
        return None

    def _settle_format(self, cells: pl.Series, evidence: _Evidence) -> None:
        """At the first ambiguous cell, apply the user's option, or complete an unknown format."""
        field, _, _ = _FORMATS[self.column.column_type]
        chosen = getattr(self.column, field)
        option = getattr(self._options, field)
        example = evidence[_AMBIGUOUS][0]
        separator = self._separator
        if option is not None:
            # An option is for all columns, so it spares one in which most cells disprove it.
            if chosen == option or len(evidence.get(chosen, ())) <= len(evidence[_AMBIGUOUS]):
                chosen, self._is_overridden = option, True
        elif chosen is None and field == "day_first":
            chosen = _is_dotted(example) or _get_proven_format(evidence)
        elif chosen is None and separator == ";":
            chosen = "," if "," in evidence else _get_proven_format(evidence)
        elif chosen is None:
            is_conventional = separator in (",", None) or "," not in example
            # 308 beside 1.835, where no cell has another number of decimals, may be grouped digits.
            if "," not in example and "." not in evidence:
                is_conventional = cells.filter(cells.str.contains(r"^-?\d{3}$")).n_unique() < 2
            chosen = "." if is_conventional else _get_proven_format(evidence)
        self.column = self.column._replace(**{field: chosen})


def parse_columns(parsers: Sequence[ColumnParser], cells: Sequence[pl.Series]) -> list[pl.Series]:
    """Parse one chunk of new rows. `cells` has a series for each of `parsers`, or more.

    If one column shows that the rows have another format than those of training, the stored format
    is in doubt for the ambiguous cells of all columns.
    """
    values = list(map(ColumnParser.parse, parsers, cells))
    contradictions = {
        parser.get_format(): cell for parser in parsers if (cell := parser.find_contradiction())
    }
    for parser, series in zip(parsers, cells, strict=False):
        if contradiction := contradictions.get(parser.get_format()):
            parser.check_unambiguous(series, contradiction)
    return values


def infer_formats(
    columns: Sequence[Column], sample: Sequence[pl.Series], source: Source
) -> list[Column]:
    """Return `columns` with the formats that their own cells in `sample` prove.

    A column that proves none takes the option, or the format that all similar columns share.
    """
    inferred = [column._replace(missing=source.options.missing) for column in columns]
    groups: dict[tuple[str, bool], dict[int, Any]] = defaultdict(dict)
    for index, (column, cells) in enumerate(zip(inferred, sample, strict=True)):
        if cells.dtype == pl.String and column.column_type == BOOLEAN:
            values, _ = column.parse_readings(cells)
            words = (to_text(cells).filter(values == value).mode().min() for value in (0, 1))
            inferred[index] = column._replace(
                boolean_words=tuple(str(word or "") for word in words)
            )
        if cells.dtype != pl.String or column.column_type not in _FORMATS:
            continue
        if column.column_type == DATE:
            column = column._replace(
                century_pivot=infer_century_pivot(to_text(cells)),
                is_dotted=any(map(_is_dotted, drop_missing(cells)[:1])),
            )
        elif cells.cast(pl.Float64, strict=False).count() == cells.count():
            cells = cells.drop_nulls().head(1000)  # no later cell can be evidence for a comma
        elif (minutes_first := infer_minutes_first(cells)) is None:
            raise _create_time_error(column, cells)
        else:
            column = column.infer_suffixes(cells)._replace(minutes_first=minutes_first)
        inferred[index] = column
        evidence = _collect_evidence(column, cells, *column.parse_readings(cells))
        field, _, _ = _FORMATS[column.column_type]
        groups[field, column.is_dotted][index] = _get_proven_format(evidence)
    for (field, _), formats in groups.items():
        shared = set(formats.values()) - {None}
        for index, proven in formats.items():
            candidates = [
                proven,
                getattr(source.options, field),
                *(shared if len(shared) == 1 else ()),
            ]
            chosen: Any = next((value for value in candidates if value is not None), None)
            inferred[index] = inferred[index]._replace(**{field: chosen})
    return list(map(_add_notations, inferred, sample))


def _add_notations(column: Column, cells: pl.Series) -> Column:
    if column.column_type in (CATEGORY, TEXT):
        return column
    column = column._replace(notations=find_notations(column, cells))
    if ZONED_NOTATION in column.notations:
        first, second = column.parse_readings(cells)
        days = second if column.day_first is False else first
        column = column._replace(time_zone=infer_time_zone(cells, days))
    return column


def _to_categorical(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Categorical:
        distinct = cells.unique()
        if to_text(distinct).equals(distinct.cast(pl.String)):
            return cells
    return to_text(cells).cast(pl.Categorical)


def _parse_texts(cells: pl.Series, has_default_markers: bool) -> pl.Series:
    texts = to_text(cells)
    is_missing = texts.str.contains(MISSING_PATTERN if has_default_markers else r"^\s*$")
    return texts.set(is_missing.fill_null(False), None)


def _collect_evidence(
    column: Column, cells: pl.Series, first: pl.Series, second: pl.Series
) -> _Evidence:
    _, first_format, second_format = _FORMATS[column.column_type]
    masks = {
        _AMBIGUOUS: first != second,
        first_format: first.is_not_null() & second.is_null(),
        second_format: first.is_null() & second.is_not_null(),
    }
    return {key: cells.filter(mask) for key, mask in masks.items() if mask.any()}


def _get_proven_format(evidence: _Evidence) -> Any:
    """Return the only format that has evidence, unless that may be a few stray cells; else None."""
    formats = list(evidence.keys() - {_AMBIGUOUS})
    ambiguous_count = len(evidence.get(_AMBIGUOUS, ()))
    min_count = min(ambiguous_count, max(2, ambiguous_count / 20))
    return formats[0] if len(formats) == 1 and len(evidence[formats[0]]) >= min_count else None


def _is_dotted(date: str) -> bool:
    return "." in date.strip()[:3]  # which is almost never month.day.year


def _check_partly_converted_dates(column: Column, cells: pl.Series, evidence: _Evidence) -> None:
    """Raise InputError if just the dates that fit a spreadsheet's own order became typed dates."""
    if not evidence or _AMBIGUOUS in evidence:
        return
    days = cells.unique().str.extract(r"^\d{4}-\d\d-(\d\d)").drop_nulls()
    texts, *_ = evidence.values()
    if _MIN_CONVERTED_DATE_COUNT <= len(days) <= 2 * len(texts) and (days <= "12").all():
        example = texts[0]
        raise InputError(
            f"{truncate_text(column.name)} has text such as '{truncate_text(example)}', beside "
            "dates whose days are all 12 or less. A spreadsheet has probably exchanged their days "
            "and months; use the original file, or exclude the column with --ignore"
        )


def _create_time_error(column: Column, text: pl.Series) -> InputError:
    example = text.filter(text.str.contains(r"^\s*\d+:\d\d(\.\d|\s*$)"))[0]
    return InputError(
        f"'{truncate_text(example)}' in {truncate_text(column.name)} may be hours and minutes, or "
        "minutes and seconds. Write all its cells as h:mm:ss, or exclude it with --ignore"
    )
