"""Delimited text (CSV, TSV), in blocks. Polars splits each block into records and fields."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, filterfalse, islice, takewhile
from typing import Any

import chardet
import polars as pl

from glassnet.errors import InputError
from glassnet.io.layout import (
    MAX_COLUMN_COUNT,
    PREVIEW_ROW_COUNT,
    find_header,
    normalize_column_names,
)
from glassnet.io.source import LINE, ReadLog, ReadOptions, Source

MAX_CELL_LENGTH = 10_000_000

_MAX_FIELD_COUNT = 20_000  # a spreadsheet may pad its rows with 16,384 empty fields
_BLOCK_SIZE = 1 << 23  # characters
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251"]
# In order of preference. Two spaces or more separate aligned columns whose cells have spaces.
_SEPARATORS = ("\t", ";", ",", "|", "  ", " ")
_QUOTED = r'"(?:[^"]++|"")*+'  # without its closing quote


def open_delimited(open_stream: Callable[[], Any], options: ReadOptions) -> Source:
    """Return the rows below the header as text. `open_stream` opens the bytes, once per pass."""
    with open_stream() as stream:
        blocks = iter(lambda: stream.read(1 << 17) + stream.readline(1 << 20), b"")
        first_block = next(blocks, b"")
        sample = next(filterfalse(bytes.isascii, chain([first_block], blocks)), first_block)
    if b"\0" not in sample:  # it is not UTF-16. Digits and repeats would drown the few words
        sample = b" ".join(dict.fromkeys(re.findall(rb"[A-Za-z\x80-\xff]+", sample)))
    encoding = options.encoding or chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]

    def read_text(size: int) -> Iterator[str]:
        try:
            with open_stream() as stream, io.TextIOWrapper(stream, encoding or "utf-8") as text:
                yield from iter(lambda: text.read(size) + text.readline(MAX_CELL_LENGTH), "")
        except (UnicodeError, LookupError):
            raise InputError(f"it is not text in {encoding}; specify --encoding") from None

    preview = "".join(islice(read_text(0), PREVIEW_ROW_COUNT)).lstrip("\ufeff")
    if "\0" in preview:
        raise InputError("it has NUL bytes, so it is not a table in CSV, TSV, Excel or Parquet")
    separator = options.separator or max(_SEPARATORS, key=lambda s: _score_separator(preview, s))
    widths = _count_fields(preview, separator)
    records = pl.concat(_iterate_records(iter([preview]), separator, max(widths)))
    rows = [row[:width] for row, width in zip(records.rows(), widths, strict=False)]
    is_space_separated = not separator.strip(" ")
    if is_space_separated:
        rows = _remove_comments(rows, options.header)
    start, names = find_header(rows, options.header)
    header_line = records[LINE][start - 1] if start else 0
    if start and _has_row_names(preview, separator, rows[start - 1], rows[start:]):
        names = normalize_column_names([None, *rows[start - 1]])

    def iterate_chunks(log: ReadLog) -> Iterator[pl.DataFrame]:
        if not options.encoding and str(encoding).startswith("Windows"):
            log.add_notes(f"The text is read as {encoding}; if that is wrong, specify --encoding.")
        log.add_title(header_line)
        for chunk in _iterate_records(read_text(_BLOCK_SIZE), separator, max(widths) + 1):
            extra_columns = chunk.columns[len(names) : -1]
            chunk = chunk.slice(chunk[LINE].search_sorted(header_line + 1))
            is_irregular = pl.any_horizontal(pl.col(extra_columns).str.contains(r"\S"))
            if is_space_separated:  # a blank cell would shift the others
                is_irregular |= pl.nth(1).is_not_null() & pl.nth(len(names) - 1).is_null()
            for line in chunk[LINE].filter(chunk.select(is_irregular)[:, 0]).head(1):
                raise InputError(
                    f"line {line} does not have the header's {len(names)} fields; check its "
                    "quotes, or specify --separator"
                )
            yield chunk.drop(extra_columns)

    return Source(names, iterate_chunks, options, separator, options.header is not False)


def _has_row_names(
    text: str, separator: str, header: tuple[Any, ...], rows: list[tuple[Any, ...]]
) -> bool:
    """Return whether each row starts with a name that has no header, as R and pandas write it."""
    named_rows = [row for row in rows if len(row) == len(header) + 1]
    lines = [line for line in text.split("\n") if line]
    is_quoted = all(line.startswith('"') for line in lines)
    has_pandas_index = bool(re.match(r" .*\n0 ", text)) and not separator.strip(" ")
    # Otherwise the extra field may come from a decimal comma, or from a space within a cell.
    if not (is_quoted or has_pandas_index or separator == "\t"):
        return False
    if len({row[0] for row in named_rows}) <= 0.9 * sum(map(any, rows)):
        return False
    if any(row[-1] for row in named_rows):
        return True
    # Either the last column is empty, or the rows end in a separator.
    if is_quoted or [row[0] for row in named_rows] == [str(n + 1) for n in range(len(named_rows))]:
        raise InputError(
            "its rows have one field more than the header, so they either start with a row name "
            "or end in a separator. Add a separator at that end of the header"
        )
    return False


def _remove_comments(rows: list[tuple[Any, ...]], has_header: bool | None) -> list[tuple[Any, ...]]:
    """Return space-separated `rows` with the leading comments, whose first field is #, emptied.

    The last is kept as the header if it has a name per data field, as `numpy.savetxt` writes it.
    """
    comments = list(takewhile(lambda row: row[0] == "#", rows))
    other_rows = rows[len(comments) :]
    first_row = next(filter(any, other_rows), ())
    if not comments or not first_row:
        return rows
    header = comments[-1]
    if len(header) > len(first_row):  # otherwise # may be the name of a column
        header = header[1:]
    precedes_data = any(re.match(r"[-+]?\.?\d", cell or "") for cell in first_row)
    is_header = has_header is not False and precedes_data and len(header) == len(first_row)
    return [*[()] * (len(comments) - 1), header if is_header else (), *other_rows]


def _iterate_records(blocks: Iterator[str], separator: str, width: int) -> Iterator[pl.DataFrame]:
    """Yield the records of each block as `width` or more String columns, and `LINE`."""
    first_line = 1
    pending = ""  # a record whose quoted field continues in the next block
    for block in chain(blocks, [""]):
        text, delimiter = _replace_spaces(pending + block.lstrip("\ufeff"), separator)
        text, pending = _normalize_quotes(text, delimiter, is_last=not block)
        if len(pending) > MAX_CELL_LENGTH:
            raise InputError(f'a quote (") in line {first_line + text.count(chr(10))} never closes')
        if not text and first_line > 1:
            continue
        try:
            chunk = _split_records(text, delimiter, width)
        except pl.exceptions.PolarsError:  # a record is wider
            chunk = _split_records(text, delimiter, max(width, *_count_fields(text, delimiter)))
        lines = pl.int_range(first_line, first_line + len(chunk), eager=True)
        line_count = text.count("\n") + (not text.endswith("\n")) if '"' in text else len(chunk)
        if line_count > len(chunk):
            break_counts = chunk.select(pl.sum_horizontal(pl.all().str.count_matches("\n")))[:, 0]
            lines += break_counts.cum_sum() - break_counts
            _check_swallowed_rows(chunk, lines, break_counts, delimiter)
        first_line += line_count
        yield chunk.with_columns(lines.alias(LINE))


def _split_records(text: str, separator: str, width: int) -> pl.DataFrame:
    if width > _MAX_FIELD_COUNT:
        raise InputError(f"a line has {width:,} fields; the limit is {MAX_COLUMN_COUNT:,} columns")
    schema = {str(index): pl.String for index in range(width)}
    return pl.read_csv(
        text.encode(),
        has_header=False,
        separator=separator,
        schema=schema,
        missing_columns="insert",
    )


def _normalize_quotes(text: str, separator: str, is_last: bool) -> tuple[str, str]:
    """Return the complete records of `text` as standard CSV, and the incomplete rest.

    Quotes are syntax only around a whole field. Any other, as in 5" disk, is part of the text.
    """
    if '"' not in text:
        return text, ""
    ends = re.escape(separator) + r"\n"
    field = rf'(?:"(?:[^"]|"")*"|[^"{ends}]*)'
    records = rf"\A(?:{field}(?:{re.escape(separator)}{field})*\n)*"

    def split_records(text: str) -> tuple[str, str]:
        complete = pl.Series([text]).str.extract(records, 0)[0]
        return complete, text[len(complete) :]

    def quote_field(match: re.Match[str]) -> str:
        return match["quoted"] or '"' + match[0].replace('"', '""') + '"'

    standard, rest = split_records(text)
    closing = '"' if is_last else r'(?:"|\Z)'
    quoted = rf" *+(?P<quoted>{_QUOTED}{closing}) *+(?![^{ends}])"
    rest = re.sub(rf'(?<![^{ends}])(?:{quoted}|[^"{ends}]*+"[^{ends}]*)', quote_field, rest)
    repaired, rest = (rest, "") if is_last else split_records(rest)
    return standard + repaired, rest


def _check_swallowed_rows(
    chunk: pl.DataFrame, lines: pl.Series, break_counts: pl.Series, separator: str
) -> None:
    """Raise InputError if two stray quotes enclose a field that is made of whole rows."""
    width = chunk.select(pl.sum_horizontal(pl.all().is_not_null()).max()).item()
    text = pl.all().filter(break_counts > 0)
    has_rows = text.str.count_matches(separator, literal=True) == (
        text.str.count_matches("\n") * (width - 1)
    )
    # Prose has commas too, but it neither has tabs nor starts with a comma.
    is_stray = has_rows & text.str.contains(rf"\t|^{re.escape(separator)}")
    for line in lines.filter(break_counts > 0).filter(
        chunk.select(pl.any_horizontal(is_stray))[:, 0]
    ):
        raise InputError(f'a quote (") in line {line} joins the lines after it into one cell')


def _replace_spaces(text: str, separator: str) -> tuple[str, str]:
    """Return `text` and its one-character separator; runs of spaces become tabs."""
    if separator.strip(" "):
        return text, separator
    gap = rf'("[^"\n]*")|(?<![ ,;|])(?:{separator} *+|(?=\t)\s)(?![,;|])'
    text = re.sub(r"(?m)^ +|(?<! ) ++$", "", text)
    return re.sub(gap, lambda match: match[1] or "\t", text), "\t"


def _count_fields(text: str, separator: str) -> list[int]:
    text, separator = _replace_spaces(text, separator)
    standard, _ = _normalize_quotes(text, separator, is_last=True)
    return [1 + line.count(separator) for line in re.sub(_QUOTED + '"', "", standard).split("\n")]


def _score_separator(text: str, separator: str) -> float:
    """Return the fraction of lines that have the most common field count, if that exceeds 1."""
    widths = _count_fields(re.sub(r"\n\s*\n", "\n", text).strip("\n"), separator)
    width, line_count = max(Counter(widths).items(), key=lambda item: item[::-1])
    is_prose = separator == " " and (widths[0] == 1 or not re.search(r"\d", text))
    if width == 1 or is_prose:  # a single column
        return 0.01 if separator == "\t" else 0.0
    # The header breaks a near tie: decimal commas are regular in every line but that one.
    return line_count / len(widths) * (0.5 if separator == " " else 1)
