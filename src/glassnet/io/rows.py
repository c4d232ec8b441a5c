"""Drops the rows that are not data: blank rows, repeated headers and footnotes."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise

import polars as pl

from glassnet.io.numbers import to_text
from glassnet.io.source import LINE, ReadLog, Source

_FOOTNOTE_PATTERN = r"\S\s+\S+\s+\S|: |^\*"


def drop_non_data_rows(source: Source) -> Source:
    """Return `source` without its blank rows, repeated headers and final lines of prose."""

    def iterate_chunks(log: ReadLog) -> Iterator[pl.DataFrame]:
        for chunk, next_chunk in pairwise(chain(source.iterate_chunks(log), [None])):
            assert chunk is not None
            has_data = chunk[LINE].is_null()
            for name, cells in zip(source.column_names, chunk, strict=False):
                text = to_text(cells).str.strip_chars()
                may_be_name = len(source.column_names) > 1 and not source.options.is_category(name)
                is_name = (text == name) & may_be_name
                has_data |= ((text != "") & ~is_name).fill_null(False)
                if has_data.all():  # nearly always after one or two columns
                    break
            chunk = log.drop_rows(chunk, ~has_data, "of blanks or column names")
            if next_chunk is None:
                chunk = log.drop_rows(
                    chunk, _find_footnotes(chunk, source), "of notes below the table"
                )
            yield chunk

    return source._replace(iterate_chunks=iterate_chunks)


def _find_footnotes(chunk: pl.DataFrame, source: Source) -> pl.Series:
    """Return a mask of the last rows that have one cell of prose, below rows of three or more."""
    cells = chunk.drop(LINE).tail(30).rows()
    rows = [[str(cell) for cell in row if cell is not None and str(cell).strip()] for row in cells]
    count = 0
    for first, *others in filter(None, reversed(rows)):
        if others or source.options.is_category(first) or not re.search(_FOOTNOTE_PATTERN, first):
            break
        count += 1
    has_wide_rows = max(map(len, rows), default=0) > 2
    return pl.int_range(len(chunk), 0, -1, eager=True) <= count * has_wide_rows
