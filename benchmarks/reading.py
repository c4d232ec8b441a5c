"""Reading a million rows for training, against libraries that are told the file's format."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.measure import print_header, print_row, time_functions
from glassnet.io.files import open_table
from glassnet.io.source import ReadOptions
from glassnet.preprocessing.dataset import ColumnRoles
from glassnet.preprocessing.reading import read_labeled_table

ROW_COUNT = 1_000_000


def generate_table(number_column_count):
    """Return columns of numbers, two of categories, and the class `y`."""
    rng = np.random.default_rng(0)
    table = pl.DataFrame(rng.normal(0, 100, (ROW_COUNT, number_column_count)).round(2))
    for name, count in {"region": 7, "shop": 3000, "y": 2}.items():
        categories = pl.Series(name, [f"{name} {index}" for index in range(count)])
        table = table.with_columns(categories.gather(rng.integers(count, size=ROW_COUNT)))
    return table


def read_with_glassnet(path):
    with open_table(path, ReadOptions()) as source:
        return read_labeled_table(source, ColumnRoles(target="y"))


def main():
    narrow = generate_table(6)
    days = pl.Series("day", np.arange(ROW_COUNT) % 2000 + 18_000).cast(pl.Date)
    german = {"separator": ";", "decimal_comma": True}
    # By name: the table, and the options of Polars' writer, of its reader and of pandas' reader.
    cases = {
        "9 columns": (narrow, {}, {}, {}),
        "Quoted text": (narrow, {"quote_style": "non_numeric"}, {}, {}),
        "Decimal commas": (narrow, german, german, {"sep": ";", "decimal": ","}),
        "With dates": (
            narrow.with_columns(days),
            {},
            {"try_parse_dates": True},
            {"parse_dates": ["day"]},
        ),
        "43 columns": (generate_table(40), {}, {}, {}),
    }
    print_header("File", "Seconds", "× pandas' time", "× Polars' time")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv"
        for name, (table, write_options, polars_options, pandas_options) in cases.items():
            table.write_csv(path, **write_options)
            functions = {
                "glassnet": partial(read_with_glassnet, path),
                "pandas": partial(pd.read_csv, path, **pandas_options),
                "Polars": partial(pl.read_csv, path, **polars_options),
            }
            seconds, _ = time_functions(functions, repeat_count=3)
            glassnet, *peers = seconds.values()
            print_row(name, glassnet, *(glassnet / peer for peer in peers))
