"""Typed values stay typed, and distinct values stay distinct."""

import datetime as dt
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from table_files import (
    QUICK,
    format_csv,
    format_workbook,
    get_labels,
    get_values,
    read_content,
    read_values,
)

from glassnet import InputError, TableClassifier, TableRegressor, load
from glassnet.io.schema import Column
from glassnet.preprocessing.categories import UNKNOWN_INDEX, CategoryLookup

SMALL = {"hidden": (4,), "epochs": 3}
Y = ["a", "b"] * 10


@pytest.mark.parametrize(
    ("numbers", "text", "expected"),
    [
        ([1.234 + index for index in range(19)], "1,25", 1.25),
        ([1.5e-10 * (index + 1) for index in range(19)], "n.d.", None),
    ],
)
def test_text_cell_leaves_the_typed_numbers_exact(numbers, text, expected):
    numbers = [float(f"{number:.15g}") for number in numbers]
    table = read_content(format_workbook(x=[*numbers, text], y=Y), decimal=",")
    assert get_values(table, "x") == [*numbers, expected]
    frame = pd.DataFrame({"x": [*numbers, text]})
    with pytest.warns(match="n.d.") if expected is None else np.errstate():
        model = TableClassifier(**SMALL).fit(frame, Y).model_
    assert model.encoder.ranges == [[min(*numbers, expected or 1), max(numbers)]]


def test_excel_errors_durations_and_merged_cells():
    def write_cells(sheet, workbook):
        sheet.write_formula(1, 0, "=foo()", None, "#NAME?")
        for index in range(1, 20):
            duration = dt.timedelta(hours=index + 10.5)
            sheet.write(index + 1, 1, duration, workbook.add_format({"num_format": "[h]:mm"}))
        sheet.merge_range(1, 2, 10, 2, "north")
        sheet.merge_range(11, 2, 20, 2, "south")

    content = format_workbook(write_cells, x=[0.5, 1.5] * 10, time=["DNF"], region=[], y=Y)
    table = read_content(content)
    assert get_values(table, "x")[:3] == [None, 1.5, 0.5]
    assert get_values(table, "time") == [None, *(index + 10.5 for index in range(1, 20))]
    assert get_values(table, "region") == ["north"] * 10 + ["south"] * 10


def test_title_merged_across_the_table_is_not_the_header():
    def write_cells(sheet, workbook):
        sheet.merge_range(0, 0, 0, 2, "Sales")
        for index, row in enumerate([("a", "b", "y"), *((n % 3, n % 4, Y[n]) for n in range(20))]):
            sheet.write_row(index + 1, 0, row)

    assert read_content(format_workbook(write_cells)).column_names == ["a", "b"]


@pytest.mark.parametrize("kind", ["csv", "polars", "pandas", "nullable"])
def test_long_integer_codes_stay_distinct(kind):
    codes = [10**17 + index % 5 for index in range(20)]
    if kind == "csv":
        assert read_values(codes) == list(map(str, codes))
        return
    frame = (pl if kind == "polars" else pd).DataFrame({"code": codes})
    if kind == "nullable":
        frame = frame.astype("Int64").mask(frame.index.to_series() == 0, axis=0)
    (categories,) = TableClassifier(**SMALL).fit(frame, Y).model_.encoder.categories
    assert set(categories) - {""} == set(map(str, codes))


@pytest.mark.parametrize("dtype", ["boolean", "bool", "Int64"])
def test_boolean_target_is_scored_alike_everywhere(run_cli, dtype):
    frame = pd.DataFrame({"x": np.linspace(-1, 1, 40)})
    y = (frame["x"] > 0).astype(dtype).rename("y")
    estimator = TableClassifier(hidden=(4,), epochs=60, learning_rate=0.1).fit(frame, y)
    assert estimator.classes_.dtype.kind == ("i" if dtype == "Int64" else "b")
    assert estimator.score(frame, y) == 1
    estimator.save("model")
    for labels in (y, y.astype(int), y.astype(bool).astype(str).str.upper()):
        frame.assign(y=labels).to_csv("table.csv", index=False)
        assert re.search(r"  accuracy +1.000", run_cli("evaluate model table.csv").stdout)


@pytest.mark.parametrize("labels", [[False, True], [0.0, 1.0], [3, 10**17 + 1], ["1", "2"]])
def test_parquet_labels_keep_their_type(run_cli, labels):
    pl.DataFrame({"x": [0.5, 1.5] * 10, "y": labels * 10}).write_parquet("table.parquet")
    run_cli(f"train table.parquet --target y {QUICK}")
    classes = load("table.glassnet").classes.tolist()
    assert [(type(label), label) for label in classes] == [(type(label), label) for label in labels]


def test_reordered_integer_names_are_matched_by_name():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)))
    estimator = TableRegressor(**SMALL).fit(frame[[2, 0, 1]], frame[0])
    np.testing.assert_array_equal(estimator.predict(frame), estimator.predict(frame[[2, 0, 1]]))


def test_kept_columns_are_copied_as_text(run_cli):
    Path("table.xlsx").write_bytes(format_workbook(id=[1001, 2.5] * 10, x=[1, 2, 3, 5] * 5, y=Y))
    run_cli(f"train table.xlsx --target y --ignore id {QUICK}")
    lines = run_cli("predict table.glassnet table.xlsx --keep id").stdout.splitlines()
    assert [line.split(",")[0] for line in lines[:3]] == ["id", "1001", "2.5"]
    pl.DataFrame({"id": pl.Series(["=1+1"], dtype=pl.Categorical), "x": 1}).write_parquet("new.pq")
    assert run_cli("predict table.glassnet new.pq --keep id").table["id"][0] == "'=1+1"


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_target_beyond_the_range_of_squares_is_refused(scale):
    x = np.arange(20.0)[:, None]
    with pytest.raises(InputError, match="largest magnitude in target must be from 1e-100"):
        TableRegressor(**SMALL).fit(x, scale * x[:, 0])


def test_feature_scale_does_not_matter():
    x = np.arange(20.0)[:, None]
    expected = TableRegressor(**SMALL).fit(x, x[:, 0]).predict(x)
    actual = TableRegressor(**SMALL).fit(x * 1e200, x[:, 0]).predict(x * 1e200)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "labels",
    [
        ["AA", "Aa", "aa"],
        ["1", "1,000"],
        ["1.1", "1.10"],
        ["01", "02", "10"],
        ["+1", "-1"],
        ["RRYY", "RrYy", "rryy"],
        ["APAC", "EUR", "NA"],
        ["Acme Inc", "Acme Inc."],
        ["CO", "Co", "NO", "Na", "No"],
    ],
    ids=" ".join,
)
def test_labels_stay_as_written(labels):
    table = read_content(format_csv(x=[1, 2, 4] * len(labels) * 2, y=labels * 6))
    assert get_labels(table) == labels * 6


def test_numeric_classes_are_found_in_any_spelling(run_cli):
    x = [0.5, 1.5] * 10
    Path("table.csv").write_text(format_csv(x=x, y=[-1, 1] * 10))
    run_cli(f"train table.csv --target y {QUICK}")
    expected = run_cli("evaluate table.glassnet table.csv").stdout
    for labels in (["-1", "+1"], ["-1.0000e+00", "1.0000e+00"], ["-$1", "1,00"]):
        Path("other.csv").write_text(format_csv(x=x, y=labels * 10))
        assert run_cli("evaluate table.glassnet other.csv").stdout == expected


def test_classes_that_are_equal_as_numbers_get_a_note():
    table = read_content(format_csv(x=[1, 2, 4] * 4, y=["0", "1", "01"] * 4))
    assert "The classes 01, 1 are distinct as written" in table.warnings[0]


def test_spellings_of_yes_and_no_are_two_classes():
    content = format_csv(x=[1, 2, 4, 8] * 4, y=["Yes", "Yes", "y", "1", "No", "No", "N", "0"] * 2)
    table = read_content(content)
    assert get_labels(table) == (["Yes"] * 4 + ["No"] * 4) * 2
    assert "8 other spellings of yes or no" in table.warnings[0]
    assert len(read_content(content, match_case=True).classes) == 6


def test_few_periods_are_classes():
    labels = ["2024Q1", "2024Q2", "2024Q3"]
    assert read_content(format_csv(x=[1, 2, 4] * 4, y=labels * 4)).classes == labels


def test_integer_class_may_also_be_written_as_a_float():
    assert read_content(format_csv(x=[1, 2, 4] * 4, y=["0", "1", "1.0"] * 4)).classes == [0, 1]


def test_case_forms_of_a_word_merge_with_a_note():
    cells = ["Paid", "Paid", " paid", "PAID ", "No", "NO", "No", "Yes"]
    table = read_content(format_csv(x=cells))
    assert get_values(table, "x") == ["Paid"] * 4 + ["No"] * 3 + ["Yes"]
    assert "x: 3 cells in another letter case" in table.warnings[0]
    assert (
        "x: 1 spelling with outer spaces, such as 'Paid'"
        in read_content(format_csv(x=[*cells, " Paid"])).warnings[1]
    )
    assert read_values(cells, match_case=True) == [cell.strip() for cell in cells]


def test_case_matters_unless_mixed_case_is_an_exception():
    payments = ["Cash", "Cash", "cash", "Card", "Card", "CARD", "PayPal", "PayPal", "Paypal"]
    assert read_values(payments) == ["Cash"] * 3 + ["Card"] * 3 + ["PayPal"] * 3
    genotypes = ["RrYy", "RRYY", "AABB", "aabb"] * 2
    table = read_content(format_csv(x=genotypes))
    assert get_values(table, "x") == genotypes
    assert "letter case matters, judging by 'RRYY' and 'RrYy'" in table.warnings[0]


@pytest.mark.parametrize(
    ("labels", "options", "expected_classes", "note"),
    [
        (["EUR", "APAC"], {}, ["APAC", "EUR", "NA"], "counted as a category (see --missing)"),
        (["EUR", "APAC"], {"missing": "NA"}, ["APAC", "EUR"], "with no y"),
        (["TRUE", "FALSE"], {}, ["FALSE", "TRUE"], "counted as missing (see --missing)"),
        (["male", "female"], {}, ["female", "male"], "counted as missing (see --missing)"),
        (["Europe", "Asia"], {"missing": ""}, ["Asia", "Europe", "NA"], ""),
        (["0", "1"], {}, [0, 1], "with no y"),
    ],
)
def test_na_is_a_class_only_among_codes(labels, options, expected_classes, note):
    table = read_content(format_csv(x=[1, 2, 4, 8] * 3, y=[*labels, "NA"] * 4), **options)
    assert table.classes == expected_classes
    assert note in " ".join(table.warnings)


@pytest.mark.parametrize(
    "cells", [["F"] * 23 + ["M"] * 2, ["Y", "T"] * 5, ["yes", "no"] * 12 + ["maybe"]], ids=str
)
def test_codes_that_resemble_booleans_are_categories(cells):
    assert read_values(cells) == cells


def test_lookup_tries_the_exact_spelling_then_a_unique_match_then_markers():
    lookup = CategoryLookup(["AA", "Aa", "01", "Acme Inc.", "NA", ""], Column("x", "category"))
    cells = ["Aa", " AA ", "aa", "1", "ACME  INC", "na", "n/a", "other"]
    expected = [1, 0, UNKNOWN_INDEX, 2, 3, 4, 5, UNKNOWN_INDEX]
    assert list(map(lookup.find_index, cells)) == expected


def test_labels_spelled_as_python_booleans_are_booleans(run_cli):
    frame = pd.DataFrame({"a": np.linspace(-1, 1, 200)}).eval("y = a > 0")
    frame.to_csv("table.csv", index=False)
    run_cli("train table.csv --target y --hidden 4 --no-report")
    assert (load("table.glassnet").predict(frame) == frame["y"]).mean() > 0.9
    assert run_cli("predict table.glassnet table.csv").stdout.startswith(
        "prediction,p_False,p_True\nFalse,"
    )


def test_summary_names_the_unit_of_durations(run_cli):
    times = [f"1:{minute:02}:00" for minute in range(31)]
    pd.DataFrame({"split": times, "finish": times}).to_csv("race.csv", index=False)
    stdout = run_cli("train race.csv --target finish --hidden 4 --no-report").stdout
    assert "1 to 1.5 hours" in stdout
    assert "regression of finish (in hours)" in stdout


def test_day_counts_of_stata_or_r_are_reported():
    days = pd.date_range("2020-01-01", periods=60)
    model = TableRegressor(hidden=[4]).fit(pd.DataFrame({"day": days}), np.arange(60) % 7)
    assert model.predict({"day": 43_831}) == model.predict({"day": "2020-01-01"})
    with pytest.warns(UserWarning, match="Stata or R"):
        model.predict({"day": 21_915})
