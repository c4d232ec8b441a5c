"""Reading of an uploaded table as `glassnet train` does, with options from the page's controls.

The whole file is parsed before its rows are sampled, so that types and formats are inferred alike.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from glassnet.analysis.adapters import concatenate_rows, sample_row_indices
from glassnet.errors import InputError
from glassnet.io.formats import open_file
from glassnet.io.source import ReadLog, ReadOptions, Source, create_read_options
from glassnet.lab.settings import Settings
from glassnet.lab.uploads import SavedModel, UploadedFile
from glassnet.preprocessing.dataset import ColumnRoles, LabeledTable
from glassnet.preprocessing.reading import read_labeled_table
from glassnet.preprocessing.selection import IGNORE
from glassnet.tabular.evaluation import iterate_labeled_rows
from glassnet.utils.typing import Array

MAX_CELL_COUNT = 50_000_000  # after decompression

_CACHE_SIZE = 2  # a slider must not parse the file again at each of its positions
# The settings whose values stand for booleans of `ReadOptions`.
_DAY_FIRST_BY_SETTING = {"": None, "day": True, "month": False}
_HEADER_BY_SETTING = {"": None, "yes": True, "no": False}
# The reader's messages name command-line options; the page has these controls instead.
CONTROLS_BY_OPTION = {
    "--decimal . or --decimal ,": "“Decimal mark”",
    "--day-first or --month-first": "“Date order”",
    "--encoding": "“Encoding”",
    "--sheet": "“Sheet”",
    "--separator": "“Separator”",
    "--no-header": "“Header”: no",
    "--header": "“Header”: yes",
    "--missing": "“Missing values”",
    "--match-case": "“Letter case”",
    "--ignore": "“Ignore”",
}
_OPTION_PATTERN = re.compile("|".join(map(re.escape, CONTROLS_BY_OPTION)))


class ModelRows(NamedTuple):
    """Sampled rows, parsed for a saved model.

    matrix: (columns, rows), the result of `Encoder.to_matrix`.
    y: (rows,), target values, or class indices with -1 for a class that the model does not know.
    """

    matrix: Array
    y: Array
    total_row_count: int
    warnings: list[str]


def replace_option_names(message: str) -> str:
    """Return `message` with the page's controls in place of command-line options."""
    return _OPTION_PATTERN.sub(lambda match: CONTROLS_BY_OPTION[match[0]], message)


def convert_to_settings(options: ReadOptions, ignored_columns: Sequence[str]) -> dict[str, str]:
    """Return the `READING_FIELDS` that are equivalent to the options of a command."""
    ignore_line = io.StringIO()
    csv.writer(ignore_line, lineterminator="").writerow(ignored_columns)
    return {
        "encoding": options.encoding or "",
        "sheet": options.sheet or "",
        "separator": options.separator or "",
        "header": {value: key for key, value in _HEADER_BY_SETTING.items()}[options.header],
        "decimal": options.decimal or "",
        "dates": {value: key for key, value in _DAY_FIRST_BY_SETTING.items()}[options.day_first],
        "missing": ",".join(options.missing or ()),
        "case": "match" if options.match_case else "",
        "ignore": ignore_line.getvalue(),
    }


def read_column_names(table: UploadedFile, settings: Settings) -> list[str]:
    """Return the names of all columns of `table`."""
    return _read_column_names(table, _get_read_options(settings))


def read_labeled_sample(table: UploadedFile, settings: Settings) -> LabeledTable:
    """Return a sample of `table`, with `settings.target` as its target. It must not be mutated."""
    options = _get_read_options(settings)
    return _read_labeled_sample(table, options, settings.target, settings.task, settings.ignore)


def read_model_rows(table: UploadedFile, settings: Settings, saved_model: SavedModel) -> ModelRows:
    """Return a sample of the rows of `table` that have the target of `saved_model`."""
    return _read_model_rows(table, _get_read_options(settings), saved_model)


def _get_read_options(settings: Settings) -> ReadOptions:
    texts = settings.get_values("encoding", "sheet", "separator", "decimal", "missing")
    return create_read_options(
        {
            **{name: text or None for name, text in texts.items()},
            "header": _HEADER_BY_SETTING[settings.header],
            "day_first": _DAY_FIRST_BY_SETTING[settings.dates],
            "match_case": settings.case == "match",
        }
    )


@lru_cache(_CACHE_SIZE)
def _read_column_names(table: UploadedFile, options: ReadOptions) -> list[str]:
    with _open_source(table, options) as source:
        return source.column_names


@lru_cache(_CACHE_SIZE)
def _read_labeled_sample(
    table: UploadedFile, options: ReadOptions, target: str, task: str, ignore_line: str
) -> LabeledTable:
    records = csv.reader(ignore_line.splitlines(), skipinitialspace=True)
    column_types = {name: IGNORE for record in records for name in record if name}
    roles = ColumnRoles(column_types, target, task or None)
    with _open_source(table, options) as source:
        labeled = read_labeled_table(source, roles)
    rows = np.sort(sample_row_indices(len(labeled.y), labeled.frame.width))
    return replace(
        labeled,
        frame=labeled.frame[rows],
        y=labeled.y[rows],
        row_numbers=labeled.row_numbers[rows],
        partition_sizes=[len(labeled.y)],
    )


@lru_cache(_CACHE_SIZE)
def _read_model_rows(table: UploadedFile, options: ReadOptions, saved: SavedModel) -> ModelRows:
    log = ReadLog()
    with _open_source(table, saved.model.complete_options(options)) as source:
        rows = concatenate_rows(iterate_labeled_rows(saved.model, source, log))
    sample = rows.select_rows(np.sort(sample_row_indices(len(rows.y), len(rows.matrix))))
    # The lab neither trains on nor scores a class that the network has no output for.
    warnings = [
        re.sub("counted as misclassified.*scores", "which the lab leaves out", message)
        for message in log.format_messages()
    ]
    return ModelRows(sample.matrix, sample.y, len(rows.y), warnings)


@contextmanager
def _open_source(table: UploadedFile, options: ReadOptions) -> Iterator[Source]:
    with table.create_temporary_file() as path, open_file(path, options) as source:
        yield source._replace(iterate_chunks=partial(_iterate_limited_chunks, source))


def _iterate_limited_chunks(source: Source, log: ReadLog) -> Iterator[pl.DataFrame]:
    cell_count = 0
    for chunk in source.iterate_chunks(log):
        cell_count += len(chunk) * len(source.column_names)
        if cell_count > MAX_CELL_COUNT:
            raise InputError(
                f"the lab accepts tables of up to {MAX_CELL_COUNT:,} cells; "
                f"got at least {cell_count:,}"
            )
        yield chunk
