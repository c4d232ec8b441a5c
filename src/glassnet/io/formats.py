"""Opens one file as a source. Its content decides the format: Parquet, Excel or text."""

import gzip
import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import polars as pl

from glassnet.errors import InputError
from glassnet.io.delimited import open_delimited
from glassnet.io.frames import check_not_forked, convert_cells, create_chunk
from glassnet.io.group_statistics import drop_group_statistics
from glassnet.io.layout import PREVIEW_ROW_COUNT, find_header, normalize_column_names
from glassnet.io.numbers import to_text
from glassnet.io.rows import drop_non_data_rows
from glassnet.io.source import ReadLog, ReadOptions, Source
from glassnet.io.summary_rows import drop_summary_rows
from glassnet.io.totals import drop_totals
from glassnet.utils.formatting import format_list

_CHUNK_CELL_COUNT = 2_000_000
_READ_ERRORS = (InputError, EOFError, zlib.error, gzip.BadGzipFile, pl.exceptions.PolarsError)


@contextmanager
def open_file(path: Path, options: ReadOptions) -> Iterator[Source]:
    """Yield the data rows of `path`, where "-" is standard input.

    Read errors inside the block are re-raised as an InputError that names the file.
    """
    check_not_forked()
    with ExitStack() as stack:
        is_stdin = str(path) == "-"
        display_name = "standard input" if is_stdin else str(path)
        if is_stdin or not path.is_file():  # a pipe can be read only once, so copy it
            pipe = sys.stdin.buffer if is_stdin else stack.enter_context(path.open("rb"))
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "table"
            with path.open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
        with path.open("rb") as stream:
            magic = stream.read(4)
        try:
            if magic == b"PAR1":
                source = _open_parquet(path, options)
            elif magic in (b"PK\3\4", b"\xd0\xcf\x11\xe0"):  # XLSX and XLS
                source = drop_non_data_rows(_open_excel(path, options))
            else:
                opener = gzip.open if magic.startswith(b"\x1f\x8b") else open
                source = drop_non_data_rows(open_delimited(lambda: opener(path, "rb"), options))
            yield drop_totals(drop_summary_rows(drop_group_statistics(source)))
        except _READ_ERRORS as error:
            raise InputError(f"{display_name}: {str(error).splitlines()[0]}") from None


def _open_parquet(path: Path, options: ReadOptions) -> Source:
    table = pl.scan_parquet(path, glob=False)
    names = normalize_column_names(table.collect_schema().names())
    chunk_size = 1 + _CHUNK_CELL_COUNT // max(len(names), 1)
    row_count = table.select(pl.len()).collect().item()

    def iterate_chunks(log: ReadLog) -> Iterator[pl.DataFrame]:
        for start in range(0, max(row_count, 1), chunk_size):
            yield create_chunk(table.slice(start, chunk_size).collect().get_columns(), start + 1)

    return Source(names, iterate_chunks, options)


def _open_excel(path: Path, options: ReadOptions) -> Source:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        content = path.read_bytes()
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if options.sheet is not None and options.sheet not in workbook.sheet_names:
            listed = format_list(workbook.sheet_names)
            raise InputError(f"there is no sheet {options.sheet!r}; the sheets are {listed}")
        sheet_names = [options.sheet] if options.sheet else workbook.sheet_names
        is_excel = b"opendocument" not in content[:100]
        sheets = map(partial(workbook.get_sheet_by_name, load_merged_cells=is_excel), sheet_names)
        sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    except CalamineError:
        raise InputError("it is not a readable Excel file, or it has a password") from None
    rows = sheet.to_python(skip_empty_area=False, empty_as_none=True)
    # Only downwards: a title that is merged across the table must remain a single cell.
    for (first_row, column), (last_row, _) in sheet.merged_cell_ranges or ():
        for row in rows[first_row + 1 : last_row + 1]:
            row[column : column + 1] = rows[first_row][column : column + 1]
    preview = [to_text(convert_cells(row)).to_list() for row in rows[:PREVIEW_ROW_COUNT]]
    start, names = find_header(preview, options.header)
    columns = [convert_cells([row[index] for row in rows[start:]]) for index in range(len(names))]
    chunk = create_chunk(columns, start + 1)

    def iterate_chunks(log: ReadLog) -> Iterator[pl.DataFrame]:
        if len(sheet_names) > 1:
            log.add_notes(f"Reading the largest sheet, {sheet.name!r}; choose one with --sheet.")
        log.add_title(start)
        yield chunk

    return Source(names, iterate_chunks, options, None, options.header is not False)
