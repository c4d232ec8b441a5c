"""What every reader gives: a table as chunks of unparsed cells, and a log of what it left out."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from glassnet.errors import InputError
from glassnet.utils.formatting import truncate_text
from glassnet.utils.validation import check_choice

# A chunk's columns are named by index, because Polars reads a name such as ^a.*$ as a pattern.
# These follow them, and locate each row. FILE is present only if the table has several files.
LINE = "line"
FILE = "file"

_SEPARATOR_NAMES: dict[str | None, str] = {"tab": "\t", "\\t": "\t", "space": " "}
_MAX_LINE_COUNT = 100  # that a message lists


class ReadOptions(NamedTuple):
    """The user's overrides, as described in docs/reading.md. None infers the value.

    is_category: whether a model knows this text, so that its row is not a total or a note.
    """

    encoding: str | None = None
    sheet: str | None = None
    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None
    day_first: bool | None = None
    missing: tuple[str, ...] | None = None
    match_case: bool = False
    is_category: Callable[[str], bool] = frozenset().__contains__


def create_read_options(arguments: Mapping[str, Any]) -> ReadOptions:
    """Validate the user's `arguments`, whose keys are fields of `ReadOptions`."""
    options = ReadOptions(**arguments)
    if options.decimal is not None:
        check_choice("decimal", options.decimal, (".", ","))
    separator = _SEPARATOR_NAMES.get(options.separator, options.separator)
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise InputError(f"separator must be one character, tab or space; got {separator!r}")
    missing: Any = options.missing
    if missing is not None:
        markers = missing.split(",") if isinstance(missing, str) else np.ravel(missing).tolist()
        missing = tuple(str(marker).strip() for marker in markers)
    return options._replace(separator=separator, missing=missing)


def get_locations(chunk: pl.DataFrame) -> pl.DataFrame:
    """Return the columns `LINE` and `FILE` of `chunk`. `select` may copy all the other columns."""
    return pl.DataFrame([chunk[name] for name in (LINE, FILE) if name in chunk])


class ReadLog:
    """Counts the rows that were excluded and the cells that were not taken as written."""

    def __init__(self) -> None:
        self._notes: dict[str, None] = {}
        self._rows: dict[str, tuple[int, list[tuple[Any, ...]]]] = {}
        self._cells: dict[tuple[str, str, str], tuple[int, object]] = {}

    def add_notes(self, *notes: str) -> None:
        """Record complete sentences. A repeated one is kept once."""
        self._notes |= dict.fromkeys(notes)

    def drop_rows(self, chunk: pl.DataFrame, is_dropped: Any, reason: str) -> pl.DataFrame:
        """Return `chunk` without the rows of the mask `is_dropped`, and record their lines."""
        rows = get_locations(chunk).filter(is_dropped)
        if not len(rows):
            return chunk
        self._add_rows(reason, len(rows), rows.head(_MAX_LINE_COUNT).rows())
        return chunk.filter(~is_dropped)

    def add_title(self, header_line: int) -> None:
        """Record the lines above `header_line`, if there are any."""
        if lines := [(line,) for line in range(1, header_line)]:
            self._add_rows("above the header", len(lines), lines)

    def add_cells(self, name: str, cells: Any, problem: str, counted_as: str) -> None:
        """Record that all `cells` of the column `name` have `problem`, and how they are used.

        cells: a series, an array or a list.
        """
        if len(cells):
            count, example = self._cells.get((name, problem, counted_as), (0, cells[0]))
            self._cells[name, problem, counted_as] = count + len(cells), example

    def merge(self, other: "ReadLog", file_name: str = "") -> "ReadLog":
        """Add the entries of `other`, whose lines are in the file `file_name`; return self."""
        self._notes |= other._notes
        for reason, (count, lines) in other._rows.items():
            self._add_rows(reason, count, [(*line, file_name)[:2] for line in lines])
        for key, (count, example) in other._cells.items():
            previous_count, example = self._cells.get(key, (0, example))
            self._cells[key] = previous_count + count, example
        return self

    def _add_rows(self, reason: str, count: int, lines: list[tuple[Any, ...]]) -> None:
        previous_count, previous_lines = self._rows.get(reason, (0, []))
        self._rows[reason] = previous_count + count, (previous_lines + lines)[:_MAX_LINE_COUNT]

    def format_messages(self) -> list[str]:
        """Return one sentence per entry. They are sorted, since two threads add them."""
        messages = sorted(self._notes)
        for reason, (count, lines) in sorted(self._rows.items()):
            listed = ", ".join(" of ".join(map(str, filter(None, line))) for line in lines)
            listed += ", …" if count > len(lines) else ""
            message = _pluralize(f"Excluded {count:,} row(s) {{}}: line(s) {{}}.", count)
            messages.append(message.format(reason, listed))
        for (name, problem, counted_as), (count, example) in sorted(self._cells.items()):
            such_as = "" if example is None else f", such as '{truncate_text(example).strip()}'"
            prefix = f"{truncate_text(name)}: {count:,} {_pluralize(problem, count)}"
            messages.append(f"{prefix}{such_as}, counted as {counted_as}.")
        return messages


def _pluralize(text: str, count: int) -> str:
    return text.replace("(s)", "" if count == 1 else "s")


class Source(NamedTuple):
    """A table that can be read repeatedly.

    iterate_chunks: starts a pass, which yields at least one chunk and writes to the given log.
    separator: the delimiter, if the source is text.
    has_column_names: false for an array, and for a file without a header.
    """

    column_names: list[str]
    iterate_chunks: Callable[[ReadLog], Iterator[pl.DataFrame]]
    options: ReadOptions
    separator: str | None = None
    has_column_names: bool = True
