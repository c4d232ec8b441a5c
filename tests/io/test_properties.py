"""The rules of table input, on seeded random tables."""

import datetime as dt
import io
import re
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from table_files import QUICK, format_csv, format_workbook, get_labels, read_content

from glassnet import InputError, TableClassifier, load
from glassnet.tabular.onnx_export import to_onnx

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
for_each_seed = pytest.mark.parametrize("seed", range(8))

WORDS = ["AA", "Aa", "01", "1", "1.10", "Acme Inc.", "Köln", "Москва", 'a "b"', "c, d;e", "Total"]
# The separator, the decimal and thousands marks, and the date format.
LOCALES = {
    "ISO": (",", ".", "", "%Y-%m-%d"),
    "US": (",", ".", ",", "%m/%d/%Y"),
    "British": ("\t", ".", ",", "%d/%m/%y"),
    "German": (";", ",", ".", "%d.%m.%Y"),
    "French": (";", ",", "\u202f", "%d/%m/%Y"),
    "Swiss": (";", ".", "'", "%d %b %Y"),
}


def make_columns(rng, row_count=60):
    def add_missing(values):
        return [None if rng.random() < 0.1 else value for value in values]

    magnitudes = 10.0 ** rng.integers(-1, 7, row_count)
    days = rng.integers(9000, size=row_count).tolist()
    return {
        "amount": add_missing((rng.normal(size=row_count) * magnitudes).round(3).tolist()),
        "count": add_missing(rng.integers(3000, size=row_count).tolist()),
        "day": add_missing([dt.date(2000, 1, 1) + dt.timedelta(day) for day in days]),
        "flag": add_missing((rng.random(row_count) < 0.5).tolist()),
        "word": add_missing(rng.choice(WORDS, row_count).tolist()),
        "y": rng.choice(["u", "v"], row_count).tolist(),
    }


def format_in_locale(columns, locale):
    separator, decimal, thousands, date_format = LOCALES[locale]

    def format_cell(value):
        if isinstance(value, dt.date):
            return value.strftime(date_format)
        if type(value) in (int, float):
            return f"{value:,}".translate({ord(","): thousands, ord("."): decimal})
        return value

    return format_csv(separator, **{name: [*map(format_cell, columns[name])] for name in columns})


@for_each_seed
def test_typed_table_reads_back_equal_from_every_format(seed):
    columns = make_columns(np.random.default_rng(seed))
    frame = pl.DataFrame(columns)
    expected = frame.drop("y").with_columns(pl.col("day").cast(int)).rows()
    frame.write_parquet(parquet := io.BytesIO())
    contents = [format_in_locale(columns, locale) for locale in LOCALES]
    for content in (*contents, format_workbook(**columns), parquet.getvalue()):
        table = read_content(content)
        assert table.frame.rows() == expected
        assert get_labels(table) == columns["y"]


@for_each_seed
def test_row_has_one_prediction_in_any_file_unless_reading_stops(run_cli, seed):
    rng = np.random.default_rng(seed)
    training_locale = list(LOCALES)[seed % len(LOCALES)]
    Path("train.csv").write_text(format_in_locale(make_columns(rng), training_locale), "utf-8")
    run_cli(f"train train.csv --target y {QUICK}")
    model = load("train.glassnet")

    def predict_rows(rows):
        separator = rng.choice([*",;\t"])
        columns = {name: [row[index] for row in rows] for index, name in enumerate(names)}
        Path("new.csv").write_text(format_csv(separator, **columns), "utf-8")
        try:
            return [
                (row, tuple(p)) for row, p in zip(rows, model.predict_proba("new.csv"), strict=True)
            ]
        except InputError as error:
            assert re.search("--decimal|--day-first", str(error))
            return []

    rows = []
    for locale in (training_locale, training_locale, rng.choice(list(LOCALES))):
        content = format_in_locale(make_columns(rng, 4), locale)
        frame = pl.read_csv(content.encode(), separator=LOCALES[locale][0], infer_schema=False)
        names = frame.columns
        rows += frame.rows()
    files = [[row] for row in rows] + [rows[:8], rows]
    files += [[rows[index] for index in rng.choice(len(rows), 3)] for _ in range(10)]
    results = {result for file_rows in files for result in predict_rows(file_rows)}
    predicted_rows = [row for row, _ in results]
    assert len(predicted_rows) == len(set(predicted_rows))
    assert set(predicted_rows) >= set(rows[:8])


@pytest.mark.parametrize("seed", range(10))
def test_labels_round_trip(run_cli, seed):
    rng = np.random.default_rng(seed)
    pools = [
        [*WORDS, "NA", "null", " AA", "aa", "-"],
        [False, True],
        [-1, 0, 7, 10**17 + 1],
        [1.0, 2.0, 3.0],
    ]
    pool = pools[max(0, seed - 6)]
    labels = [pool[index] for index in rng.permutation(len(pool))[:4]] * 10
    frame = pl.DataFrame({"x": [f"x{labels.index(label)}" for label in labels], "y": labels})
    estimator = TableClassifier(hidden=(), epochs=60, learning_rate=0.3)
    estimator.fit(frame.drop("y"), frame["y"]).save("model")
    predictions = load("model").predict(frame).tolist()
    assert [(type(label), label) for label in predictions] == [
        (type(label), label) for label in labels
    ]
    frame.write_csv("table.csv")
    frame.write_parquet("table.parquet")
    for path in ("table.csv", "table.parquet"):
        assert re.search(
            rf"on {len(labels)} rows:.*accuracy +1.000",
            run_cli(f"evaluate model {path}").stdout,
            re.S,
        )
    printed = pl.read_csv(run_cli("predict model table.csv").stdout.encode(), infer_schema=False)
    assert printed["prediction"].to_list() == list(map(str, labels))


@for_each_seed
def test_rows_read_equal_rows_used_plus_rows_reported(seed):
    rng = np.random.default_rng(seed)
    lines = ["Sales report", "word,x,z,y"]
    data_lines = []
    for _ in range(80):
        kind = rng.choice(["data", "blank", "header", "no target"], p=[0.7, 0.1, 0.1, 0.1])
        if kind == "data":
            data_lines.append(len(lines) + 1)
        row = f"{rng.choice(['Total', 'Average', 'a'])},{len(lines) + 1},{rng.integers(9)},"
        texts = {"blank": rng.choice(["", ",,,"]), "header": lines[1], "no target": row}
        lines.append(texts.get(kind, row + rng.choice(["u", "v"])))
    table = read_content("\n".join([*lines, "Source: the ledger"]), column_types={"x": "number"})
    reported = [
        int(line)
        for message in table.warnings
        for listed in re.findall(r"lines? (.*)\.", message)
        for line in listed.split(", ")
    ]
    assert table.frame[:, 1].to_list() == data_lines
    assert sorted([*data_lines, *reported, 2]) == list(range(1, len(lines) + 2))


@for_each_seed
def test_onnx_equals_predict_for_every_spelling_of_training(run_cli, seed):
    if sys.version_info >= (3, 15):
        pytest.importorskip("onnxruntime", reason="ONNX Runtime has no build for Python 3.15")
    import onnxruntime

    rng = np.random.default_rng(seed)
    pool = [*WORDS, "NA", "n/a", "#REF!", "", " Paid", "paid ", "PAID", "paid.", "none"]
    many = [*pool, *(f"Shop {index}" for index in range(40))]
    columns = {"few": rng.choice(pool, 200), "many": rng.choice(many, 200)}
    columns["code"] = rng.choice(["EUR", "NA", "US"], 200)
    Path("table.csv").write_text(format_csv(**columns), "utf-8")
    options = ["", "--match-case", "--missing none"][seed % 3]
    run_cli(f"train table.csv --target y {QUICK} {options}")
    model = load("table.glassnet")
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    _, actual = session.run(None, {name: cells.astype(object) for name, cells in columns.items()})
    np.testing.assert_allclose(actual, model.predict_proba("table.csv"), atol=1e-6)
