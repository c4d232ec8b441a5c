"""Helpers that write small tables, and read them as `train` does."""

import csv
import io
import tempfile
from pathlib import Path

import xlsxwriter

from glassnet.io.formats import open_file
from glassnet.io.source import create_read_options
from glassnet.preprocessing.dataset import ColumnRoles
from glassnet.preprocessing.reading import read_labeled_table

QUICK = "--hidden 4 --epochs 3 --no-report"


def format_csv(separator=",", **columns):
    """Return CSV text with `columns`. Without a column y, an alternating target is added."""
    row_count = len(next(iter(columns.values())))
    columns.setdefault("y", [("no", "yes")[index % 2] for index in range(row_count)])
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=separator, lineterminator="\n")
    writer.writerows([columns, *zip(*columns.values(), strict=True)])
    return stream.getvalue()


def format_workbook(write_cells=None, **columns):
    """Return an Excel file with `columns`, after calling `write_cells(sheet, workbook)`."""
    stream = io.BytesIO()
    options = {"default_date_format": "yyyy-mm-dd hh:mm", "strings_to_formulas": False}
    with xlsxwriter.Workbook(stream, options) as workbook:
        sheet = workbook.add_worksheet()
        for index, (name, values) in enumerate(columns.items()):
            sheet.write_column(0, index, [name, *values])
        if write_cells:
            write_cells(sheet, workbook)
    return stream.getvalue()


def read_content(content, target="y", task=None, column_types=None, **options):
    """Return the labeled table in `content`, which is text or bytes."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with open_file(path, create_read_options(options)) as source:
            return read_labeled_table(source, ColumnRoles(column_types or {}, target, task))


def get_values(table, name):
    """Return the parsed values of the feature column `name`."""
    return table.frame[:, [column.name for column in table.columns].index(name)].to_list()


def get_labels(table):
    return [table.classes[index] for index in table.y]


def read_values(cells, separator=",", **options):
    """Return the values of a CSV column of `cells`."""
    return get_values(read_content(format_csv(separator, x=cells), **options), "x")
