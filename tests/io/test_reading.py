"""Irregularly formatted files are encoded exactly as the equivalent clean file is."""

import csv
import datetime as dt
import gzip
import io
from itertools import zip_longest

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from glassnet import InputError
from glassnet.io import delimited
from glassnet.io.formats import open_file
from glassnet.io.frames import wrap_frame
from glassnet.io.schema import DATE, Column
from glassnet.io.source import ReadOptions
from glassnet.preprocessing.dataset import ColumnRoles
from glassnet.preprocessing.encoder_fitting import fit_encoder
from glassnet.preprocessing.reading import read_labeled_table

HEADER = ["price", "share", "city", "sold", "member", "outcome"]


def make_rows(cities=("Köln", "Málaga", "São Paulo")):
    rng = np.random.default_rng(0)
    return [
        [
            None if index == 7 else int(rng.integers(-50_000, 300_000_000)) / 100,
            int(rng.integers(1000)) / 1000,
            cities[rng.integers(3)],
            dt.date(2021, 1, 1) + dt.timedelta(int(rng.integers(800))),
            bool(rng.integers(2)),
            ["kept", "lost"][rng.integers(2)],
        ]
        for index in range(60)
    ]


ROWS = make_rows()
ROW_GROUPS = [ROWS[:20], ROWS[20:40], ROWS[40:]]


def make_csv(rows=ROWS, header=HEADER, missing="", formatters=None, **dialect):
    """Return CSV text. `formatters` maps a column index to the function that formats its values."""
    formatters = formatters or {}
    stream = io.StringIO()
    writer = csv.writer(stream, **{"lineterminator": "\n"} | dialect)
    writer.writerow(header)
    for row in rows:
        writer.writerow(
            missing if value is None else formatters.get(index, str)(value)
            for index, value in enumerate(row)
        )
    return stream.getvalue()


def read_content(content, tmp_path, **options):
    """Write text or bytes to a file, and read it as a labeled table."""
    path = tmp_path / "table"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    with open_file(path, ReadOptions(**options)) as source:
        roles = ColumnRoles(target="outcome")
        return read_labeled_table(source, roles)


def read_frame(frame, target="outcome"):
    return read_labeled_table(wrap_frame(frame), ColumnRoles(target=target))


def encode_table(table):
    """Return the network inputs, with y as an extra column."""
    rows = np.arange(len(table.y))
    _, x = fit_encoder(table, rows, fold_ids=rows % 5, scaling="robust", one_hot_encode=False)
    return np.column_stack([x, table.y])


def format_decimal_comma(value):
    return str(value).replace(".", ",")


def format_german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def format_accounting(value):
    return f"${value:,.2f}" if value > 0 else f"(${-value:,.2f})"


def make_csv_with_date_format(pattern):
    return make_csv(formatters={3: lambda date: date.strftime(pattern)})


def make_workbook(first_row=0, first_column=0, with_totals=False, with_error=False):
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"default_date_format": "dd/mm/yy"}) as workbook:
        workbook.add_worksheet("About").write(0, 0, "Made for a test")
        sheet = workbook.add_worksheet("Data")
        if first_row:
            sheet.write(1, first_column, "Sales by city")
        for index, row in enumerate([HEADER, *ROWS]):
            sheet.write_row(first_row + index, first_column, row)
        if with_error:
            sheet.write_formula(first_row + 8, first_column, "=1/0", None, "#DIV/0!")
        if with_totals:
            sheet.write_row(first_row + 61, first_column, [*SUMS, None, "Total"])
    return stream.getvalue()


def make_parquet():
    stream = io.BytesIO()
    pl.DataFrame(ROWS, HEADER, orient="row").write_parquet(stream)
    return stream.getvalue()


def sum_numeric_columns(rows):
    return [sum(row[index] or 0 for row in rows) for index in (0, 1)]


def append_subtotal(rows):
    return [*rows, [*sum_numeric_columns(rows), "Region total", None, None, "kept"]]


def append_average(rows, label):
    means = [np.nanmean(np.array([row[index] for row in rows], float)) for index in (0, 1)]
    return [*rows, [*np.round(means, 3), f"{label} average", None, None, "kept"]]


def make_csv_with_annotations(*annotations):
    """Return the clean CSV with an empty column and two columns of annotations on its right."""
    pairs = zip_longest(CLEAN_CSV.splitlines(), annotations, fillvalue=",")
    return "".join(f"{line},,{annotation}\n" for line, annotation in pairs)


CLEAN_CSV = make_csv()
SUMS = sum_numeric_columns(ROWS)
DECIMAL_COMMAS = {0: format_decimal_comma, 1: format_decimal_comma}
FILE_VARIANTS = {
    "tabs": make_csv(delimiter="\t"),
    "pipes": make_csv(delimiter="|"),
    "semicolons and decimal commas": make_csv(delimiter=";", formatters=DECIMAL_COMMAS),
    "quoted decimal commas": make_csv(formatters=DECIMAL_COMMAS),
    "thousands": make_csv(formatters={0: "{:,.2f}".format}),
    "German thousands": make_csv(delimiter=";", formatters=DECIMAL_COMMAS | {0: format_german}),
    "spaced thousands": make_csv(
        formatters={0: lambda price: f"{price:,.2f}".replace(",", "\u00a0")}
    ),
    "dollars": make_csv(formatters={0: format_accounting}),
    "euros": make_csv(
        delimiter=";", formatters=DECIMAL_COMMAS | {0: lambda price: format_german(price) + " €"}
    ),
    "percent": make_csv(formatters={1: "{:.1%}".format}),
    "byte-order mark": CLEAN_CSV.encode("utf-8-sig"),
    "UTF-16": make_csv(delimiter="\t").encode("utf-16"),
    "Windows-1252": CLEAN_CSV.encode("cp1252"),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "CRLF": make_csv(lineterminator="\r\n"),
    "CR": make_csv(lineterminator="\r"),
    "all quoted": make_csv(quoting=csv.QUOTE_ALL),
    "title": "Sales report, 2023\n\n" + CLEAN_CSV,
    "padded title": "Sales report,,,,,\n,,,,,\n" + CLEAN_CSV,
    "separator hint": "sep=;\n" + make_csv(delimiter=";"),
    "blank rows": CLEAN_CSV.replace("lost\n", "lost\n\n").replace("kept\n", "kept\n,,,,,\n", 3),
    "blank columns": "".join(f",{line},,\n" for line in CLEAN_CSV.splitlines()),
    "repeated header": make_csv(ROWS[:30]) + make_csv(ROWS[30:]),
    "totals": make_csv([*ROWS, [*SUMS, "Total", None, None, "60"]]),
    "totals above a footnote": make_csv(
        [*ROWS, [*SUMS, "Total", None, None, "kept"], append_average(ROWS, "")[-1]]
    )
    + "\nSource: ERP\n",
    "subtotals": make_csv(
        [row for group in ROW_GROUPS for row in append_subtotal(group)]
        + [[*SUMS, "All", None, None, "kept"]]
    ),
    "leading total": make_csv([[*SUMS, "Total", None, None, "kept"], *ROWS]),
    "subtotals above their rows": make_csv(
        [row for group in ROW_GROUPS for row in append_subtotal(group[::-1])[::-1]]
    ),
    "averages": make_csv(
        [row for index, group in enumerate(ROW_GROUPS) for row in append_average(group, 20 * index)]
    ),
    "annotations beside the rows": make_csv_with_annotations(",", "Average price,12.5", "Count,60"),
    "annotations beside the header": make_csv_with_annotations("Average price,12.5", "Count,60"),
    "group labels": "Money,Part,Place,Time,Who,\n" + CLEAN_CSV,
    "units": make_csv(formatters={0: "{} kg".format}),
    "footnote": CLEAN_CSV + "\nSource: our own books\n",
    "spaces": CLEAN_CSV.replace(",", " , "),
    "uppercase names": make_csv(header=[f" {name.upper()}" for name in HEADER]),
    "mixed case": make_csv(ROWS[:20], formatters={2: str.upper, 5: str.title})
    + make_csv(ROWS[20:]).split("\n", 1)[1],
    "yes and no": make_csv(formatters={4: lambda is_member: "Yes" if is_member else "no"}),
    "ones and zeros": make_csv(formatters={4: int}),
    "index": pd.read_csv(io.StringIO(CLEAN_CSV)).to_csv(),
    **{
        f"missing as {marker}": make_csv(missing=marker)
        for marker in ("NA", "n/a", "-", "#DIV/0!", "#N/A", "oops")
    },
    **{
        f"date as {pattern}": make_csv_with_date_format(pattern)
        for pattern in (
            "%d.%m.%Y",
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d %b %Y",
            "%B %d, %Y",
            "%Y/%m/%d %H:%M",
        )
    },
    "Excel": make_workbook(),
    "Excel with title, totals and error": make_workbook(
        first_row=3, first_column=2, with_totals=True, with_error=True
    ),
    "Parquet": make_parquet(),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_variant_is_encoded_like_the_clean_file(variant, tmp_path):
    expected = read_content(CLEAN_CSV, tmp_path)
    actual = read_content(FILE_VARIANTS[variant], tmp_path)
    np.testing.assert_array_equal(encode_table(actual), encode_table(expected))
    assert actual.classes == ["kept", "lost"]
    assert set(actual.frame[:, 2]) == {"Köln", "Málaga", "São Paulo"}


def test_clean_file_has_the_written_types_and_values(tmp_path):
    table = read_content(CLEAN_CSV, tmp_path)
    column_types = [column.column_type for column in table.columns]
    assert column_types == ["number", "number", "category", "date", "boolean"]
    epoch = dt.date(1970, 1, 1)
    assert table.frame.rows() == [(*row[:3], (row[3] - epoch).days, row[4]) for row in ROWS]


def test_data_row_with_total_in_its_label_is_kept(tmp_path):
    rows = [*ROWS[:30], [*ROWS[30][:2], "Total Energies", *ROWS[30][3:]], *ROWS[31:]]
    assert len(read_content(make_csv(rows), tmp_path).y) == 60


@pytest.mark.parametrize(("row_count", "column_names"), [(300, "y"), (30, "xy"), (30, "wxy")])
def test_binary_columns_are_not_detected_as_subtotals(row_count, column_names):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        frame = pl.DataFrame({name: rng.integers(2, size=row_count) for name in column_names})
        frame = frame.with_columns(city=rng.choice([*"abc"], row_count))
        assert len(read_frame(frame, target="y").y) == row_count


def test_windows_1251_is_detected(tmp_path):
    content = make_csv(make_rows(["Москва", "Казань", "Пермь"]), delimiter=";").encode("cp1251")
    assert set(read_content(content, tmp_path).frame[:, 2]) == {"Москва", "Казань", "Пермь"}


@pytest.mark.parametrize("library", [pd, pl])
def test_data_frame_is_encoded_like_the_clean_file(library, tmp_path):
    columns = {name: [row[index] for row in ROWS] for index, name in enumerate(HEADER)}
    actual = read_frame(library.DataFrame(columns))
    expected = read_content(CLEAN_CSV, tmp_path)
    np.testing.assert_array_equal(encode_table(actual), encode_table(expected))


@pytest.mark.parametrize("decimal", [".", ","])
def test_measurements_beyond_a_detection_limit_count_as_that_limit(decimal, tmp_path):
    levels = [*np.linspace(0.5, 3.9, 18).round(1), *[0.4] * 25, 4.5, 4.5]
    cells = [*levels[:18], *["<0.4"] * 24, "≤ 0.4", ">4.5", ">= 4.5"]
    rows = [f"{cell};{index % 2}".replace(".", decimal) for index, cell in enumerate(cells)]
    table = read_content("\n".join(["level;outcome", *rows]).encode(), tmp_path)
    assert table.frame.to_series(0).to_list() == levels
    assert any("level: 27 cells with < or >" in message for message in table.warnings)


@pytest.mark.parametrize(("scale", "dtype"), [(1, int), (1, float), (1000, int), (1, str)])
def test_unix_times_are_read_in_a_column_of_dates(scale, dtype):
    seconds = 1_700_000_000 + 5000 * np.arange(40) ** 2
    days, _ = Column("created_at", DATE).parse_readings(pl.Series((seconds * scale).astype(dtype)))
    np.testing.assert_allclose(days, seconds / 86_400, rtol=1e-14)


def test_times_durations_months_and_postal_codes_are_parsed(tmp_path):
    hours = np.arange(12) * 1.5
    columns = {
        "time": [dt.time(int(hour), int(hour % 1 * 60)) for hour in hours],
        "duration": [dt.timedelta(hours=hour) for hour in hours],
        "month": [f"{month:02}/1970" for month in range(1, 13)],
        "zip": ["00501", "94105"] * 6,
        "outcome": ["a", "b", "c"] * 4,
    }
    number_formats = {"time": "hh:mm", "duration": "[h]:mm"}
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream) as workbook:
        sheet = workbook.add_worksheet()
        for index, (name, values) in enumerate(columns.items()):
            cell_format = workbook.add_format({"num_format": number_formats.get(name, "@")})
            sheet.write_column(0, index, [name, *values], cell_format)
    tables = [read_frame(library.DataFrame(columns)) for library in (pd, pl)]
    tables.append(read_content(stream.getvalue(), tmp_path))
    for table in tables:
        np.testing.assert_allclose(table.frame[:, :2], np.c_[hours, hours])
        assert table.frame[:3, 2].to_list() == [0, 31, 59]
        assert table.columns[3].column_type == "category"


def test_block_boundary_may_be_inside_a_quoted_field(tmp_path, monkeypatch):
    content = make_csv(make_rows(["one\ntwo", 'a "b"', "c,d"]))
    expected = read_content(content, tmp_path)
    monkeypatch.setattr(delimited, "_BLOCK_SIZE", 100)
    actual = read_content(content, tmp_path)
    np.testing.assert_array_equal(encode_table(actual), encode_table(expected))


def test_semicolons_are_detected_after_a_byte_order_mark(tmp_path):
    rows = "".join(f"{digit},5;2,{digit}5;{digit % 2}\n" for digit in range(1, 6))
    table = read_content(f"a;b;outcome\n{rows}".encode("utf-8-sig"), tmp_path)
    assert table.column_names == ["a", "b"]
    assert table.frame.row(0) == (1.5, 2.15)


@pytest.mark.parametrize(
    ("template", "cli_option", "options", "expected"),
    [
        ("1,23{}", "--decimal", {"decimal": ","}, 1.231),
        ("1.23{}", "--decimal", {"decimal": ","}, 1231),
        ("0{}/02/1970", "--day-first", {"day_first": True}, 31),
        ("0{}/02/1970", "--month-first", {"day_first": False}, 1),
    ],
)
def test_ambiguous_format_needs_an_option(template, cli_option, options, expected, tmp_path):
    rows = "".join(f"{template.format(digit)};{digit % 2}\n" for digit in (1, 1, 2, 3, 4, 5))
    content = f"a;outcome\n{rows}"
    with pytest.raises(InputError, match=f"'{template.format(1)}' in a .*{cli_option}"):
        read_content(content, tmp_path)
    assert read_content(content, tmp_path, **options).frame[0, 0] == expected


def test_column_with_a_few_unparsable_values_stays_numeric(tmp_path):
    rows = [["see note", *row[1:]] if index % 10 == 0 else row for index, row in enumerate(ROWS)]
    table = read_content(make_csv(rows), tmp_path)
    assert table.columns[0].column_type == "number"
    assert "price: 6 unreadable cells, such as 'see note'" in table.warnings[0]


def test_uninformative_columns_are_excluded_with_a_reason(tmp_path):
    extra_columns = {
        "OrderId": lambda index: 7 * index + 1000,
        "IDpol": lambda index: 9 * index + 1000,
        "IdealWeight": lambda index: 11 * index + 1000,
        "token": lambda index: f"x{index * 7919:x}",
        "planet": lambda index: "Earth",
        "void": lambda index: None,
        "year": lambda index: 1950 + index,
    }
    rows = [
        [*row, *(make_value(index) for make_value in extra_columns.values())]
        for index, row in enumerate(ROWS)
    ]
    table = read_content(make_csv(rows, [*HEADER, *extra_columns]), tmp_path)
    assert table.excluded_columns == {
        "OrderId": "an identifier",
        "IDpol": "an identifier",
        "token": "an identifier",
        "planet": "constant",
        "void": "empty",
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,outcome\n", "no rows"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not a table|not text"),
        (gzip.compress(CLEAN_CSV.encode())[:-30], "ended"),
        (make_workbook()[:-200], "not a readable Excel"),
        (make_parquet()[:-20], "(?i)parquet"),
        (CLEAN_CSV + "1,2,3,4,5,6,7\n", "line 62 does not have the header's 6 fields"),
        (CLEAN_CSV.replace("share", "price"), "2 columns are named 'price'"),
        (",".join(f"c{index}" for index in range(5002)), "limit is 5,000"),
        (
            "a,outcome\n" + "".join(f"{index % 7},c{index // 3}\n" for index in range(3003)),
            "limit is 1,000",
        ),
        ("a,outcome\n1,x\n2,x\n3,x\n4,x\n", "same value"),
        (
            "a,outcome\n1,x\n1,y\n1,x\n1,y\n",
            r"no feature column to learn from; excluded: a \(constant",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_invalid_file_raises_an_error_that_names_the_cause(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_content(content, tmp_path)
