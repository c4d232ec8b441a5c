"""Fuzzes the parsers of numbers, dates and layouts for a given number of seconds. Not run in CI.

Every input must give a table or an InputError, quickly.
"""

import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import polars as pl

from glassnet import InputError
from glassnet.io import delimited
from glassnet.io.formats import open_file
from glassnet.io.schema import Column
from glassnet.io.source import ReadOptions
from glassnet.preprocessing.dataset import ColumnRoles
from glassnet.preprocessing.reading import read_labeled_table

MAX_CASE_SECONDS = 5
CELL_COUNT = 10_000
TOKENS = list("0123456789..,,;:/-+ %$€()\"'\t\n\r|eEkMT\\\ufeff\xa0−１٣²\x00\x1f")
TOKENS += ["00", "12", "31", "59", "2024", "1e308", "1e999", "9" * 21, "NA", "nan", "inf", "true"]
TOKENS += ["kg", "Mar", "мая", "pm", "Total", "Average", "days", "Z", "+02:00", "#REF!", "^a.*$"]
CELLS = [
    "1,234",
    "1.234",
    "12,5",
    "(5)",
    "3.6K",
    "12%",
    "59:18",
    "1:03:28",
    "01/02/24",
    "7",
    "0.25",
]
CELLS += ["13.02.2024", "2024-02-30", "2024-03-05T18:00Z", "45356", "yes", "Paid", "Total", ""]


def make_cell(rng, template):
    characters = list(template)
    while rng.random() < 0.2:
        index = rng.randint(0, len(characters))
        characters[index : index + rng.randint(0, 2)] = rng.choice(TOKENS) * rng.choice(
            [1, 1, 1, 300]
        )
    return "".join(characters)


def make_content(rng):
    if rng.random() < 0.15:
        return "".join(rng.choices(TOKENS, k=rng.choice([0, 1, 3, 30, 3000]))).encode()
    separator = rng.choice([",", ";", "\t", "|", " ", "   "])
    pools = [rng.sample(CELLS, rng.randint(1, 4)) for _ in range(rng.choice([1, 2, 3, 3, 5]))]
    pools[-1] = rng.choice([pools[-1], ["u", "v"]])
    rows = [[*(f"c{index}" for index in range(len(pools) - 1)), "y"]]
    for _ in range(rng.choice([0, 1, 6, 30, 30, 30])):
        cells = [make_cell(rng, rng.choice(pool)) for pool in pools]
        is_quoted = [
            rng.random() < 0.98 and any(c in cell for c in separator + '"\r\n') for cell in cells
        ]
        rows.append(
            [
                '"' + cell.replace('"', '""') + '"' if quoted else cell
                for cell, quoted in zip(cells, is_quoted, strict=True)
            ]
        )
    text = rng.choice(["\n", "\r\n"]).join(map(separator.join, rows))
    text = rng.choice([text, text, make_cell(rng, text)])
    return text.encode(rng.choice(["utf-8"] * 6 + ["utf-16", "cp1252"]), "replace")


def parse_cells(rng):
    """Parse many cells at once, and check that some have the same readings alone."""
    cells = pl.Series(
        [make_cell(rng, make_cell(rng, rng.choice(CELLS))) for _ in range(CELL_COUNT)]
    )
    column = Column("x", rng.choice(["number", "date"]), has_magnitudes=rng.random() < 0.5)
    readings = list(zip(*column.parse_readings(cells), strict=True))
    for index in range(20):
        (alone,) = zip(*column.parse_readings(cells[index : index + 1]), strict=True)
        assert alone == readings[index], cells[index]
    return f"columns of {CELL_COUNT:,} cells"


def read_case(seed, path):
    rng = random.Random(seed)
    if seed % 20 == 0:
        return parse_cells(rng)
    path.write_bytes(make_content(rng))
    delimited._BLOCK_SIZE = rng.choice([1 + path.stat().st_size // 3, 1 << 23])
    options = ReadOptions(
        header=rng.choice([None, None, True, False]),
        decimal=rng.choice([None, ".", ","]),
        day_first=rng.choice([None, True, False]),
        missing=rng.choice([None, None, ("7", "Paid")]),
    )
    column_types = rng.choice([{}, {}, {"c0": rng.choice(["number", "date", "boolean"])}])
    roles = ColumnRoles(column_types, "y")
    if options.header is False:
        roles = ColumnRoles(target="column_1")
    try:
        with open_file(path, options) as source:
            read_labeled_table(source, roles)
    except InputError as error:
        # An error of Polars is reported as an InputError too, but means that a check is missing.
        if not isinstance(error.__context__, InputError | None | UnicodeError):
            raise
        return "refused"
    return "read"


def main(seconds=60.0, first_seed=0):
    counts = Counter()
    deadline = time.monotonic() + float(seconds)
    slowest = 0.0
    with tempfile.TemporaryDirectory() as directory:
        while time.monotonic() < deadline:
            seed = int(first_seed) + counts.total()
            start = time.process_time()
            try:
                counts[read_case(seed, Path(directory) / "table")] += 1
            except Exception:
                counts["failed"] += 1
                print(f"seed {seed}: {traceback.format_exc(limit=-3)}")
            slowest = max(slowest, time.process_time() - start)
    print(f"{dict(counts)}; the slowest case took {slowest:.2f} s of CPU time")
    sys.exit(counts["failed"] > 0 or slowest > MAX_CASE_SECONDS)


if __name__ == "__main__":
    main(*sys.argv[1:])
