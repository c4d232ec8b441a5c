"""New rows in another notation than training's get the same prediction, or a message."""

import datetime as dt
import warnings

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from table_files import format_csv, format_workbook, get_values, read_content, read_values

from glassnet import InputError, TableRegressor, load

HOURS = pd.date_range("2024-01-01", periods=60, freq="7h")
ZONED_HOURS = HOURS.tz_localize("America/New_York")
DATES = [dt.date(2023, 1, 1) + dt.timedelta(9 * index) for index in range(40)]


def fit_model(cells, y=None):
    """Return a model of the column x, after a round trip through a file."""
    y = np.arange(len(cells)) / 3 if y is None else y
    with warnings.catch_warnings(action="ignore"):
        model = TableRegressor(hidden=(4,), epochs=3).fit(pd.DataFrame({"x": cells}), y)
    model.save("model.glassnet")
    return load("model.glassnet")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("training_cells", "cell", "message"),
    [
        (np.arange(60) % 30 + 0.5, "12.5%", "as a percentage where training had a plain number"),
        (np.arange(60) % 30, pd.Timedelta(days=1), "as a time where training had a plain number"),
        ([f"{n % 40 + 18}:13" for n in range(60)], "1:02:10", "as h:mm:ss where .* m:ss"),
        ([f"{n % 8 + 2}:{n:02}" for n in range(60)], "0:03:45", "as h:mm:ss where .* m:ss"),
        ([f"${1000 + n % 30}" for n in range(60)], "¥1010", r"as ¥ where training had \$"),
        (np.arange(60) % 2, "F", "as T or F where training had 0 or 1"),
        (ZONED_HOURS, HOURS[5], "without a zone where training had a time with a zone"),
        (ZONED_HOURS.astype(str), str(HOURS[5]), "without a zone where"),
        (HOURS, ZONED_HOURS[5], "with a zone where training had a time without a zone"),
        (HOURS.astype(str), ZONED_HOURS[5].isoformat(), "with a zone where"),
    ],
)
def test_other_notation_is_reported_for_a_single_row(training_cells, cell, message):
    model = fit_model(training_cells)
    for row in ({"x": cell}, pd.DataFrame({"x": [cell]})):
        with pytest.warns(UserWarning, match=f"x: 1 cell written .*{message}"):
            model.predict(row)


@pytest.mark.parametrize(
    ("training_cells", "cell", "equivalent_cell"),
    [
        (np.arange(60) / 50, "12%", 0.12),
        (np.arange(60) % 30 + 1000, "$1,010", 1010),
        ([f"{n % 24:02}:30" for n in range(60)], "02:30:00", "02:30"),
        ([f"{n % 10 + 8}:30" for n in range(60)], "9:30:00", "9:30"),
        (ZONED_HOURS, "2024-01-02T05:00:00Z", "2024-01-02 00:00:00-05:00"),
        (HOURS.astype(str), HOURS[5], str(HOURS[5])),
        ([f"{n % 30 + 2} days" for n in range(60)], pd.Timedelta(days=10), "10 days"),
        ([f"{n % 30 + 2} days" for n in range(60)], "10 days 12:00:00", 10.5),
        ([f"{n % 30 + 2} days" for n in range(60)], "1 day", 1),
        (pd.to_timedelta(np.arange(60) % 30, "D"), "20 days", pd.Timedelta(days=20)),
        ([f"{n % 30 + 2} mins" for n in range(60)], "0:10:00", 10),
        ([f"{n % 30 + 2} min" for n in range(60)], "12:30", 12.5),
        ([f"${n % 30 * 30 + 100}K" for n in range(60)], "$0.95M", "$950K"),
        ([f"{n % 24}:12" for n in range(60)], "2:52:00", "2:52"),
    ],
)
def test_equivalent_notation_gives_the_same_prediction(training_cells, cell, equivalent_cell):
    model = fit_model(training_cells)
    predictions = [model.predict(pd.DataFrame({"x": [item]})) for item in (cell, equivalent_cell)]
    np.testing.assert_allclose(*predictions, rtol=1e-6)


@pytest.mark.parametrize(("checked", "unchecked"), [("Yes", "No"), (True, False), (1.0, 0.0)])
def test_unchecked_box_predicts_like_a_blank(checked, unchecked):
    model = fit_model([checked, None] * 30, y=np.tile([150.0, 100.0], 30) + np.arange(60) / 9)
    predictions = [model.predict({"x": cell})[0] for cell in (checked, unchecked)]
    with pytest.warns(UserWarning, match="missing, as in training"):
        assert predictions[0] != predictions[1] == model.predict({"x": None})[0]
    model.to_onnx("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    outputs = session.run(None, {session.get_inputs()[0].name: np.array([1.0, 0.0])})
    np.testing.assert_allclose(outputs[0].ravel(), predictions, rtol=1e-5)


def test_dates_with_dots_do_not_settle_the_order_of_dates_with_slashes():
    model = fit_model([f"{date:%d.%m.%Y}" for date in DATES])
    with pytest.raises(InputError, match=r"'12/1/2023' in x .*--month-first"):
        model.predict({"x": "12/1/2023"})
    expected = model.predict({"x": "01.12.2023"})
    assert model.predict({"x": "12/1/2023"}, day_first=False) == expected
    assert model.predict({"x": ["1/12/2023", "25/11/2023"]})[0] == pytest.approx(expected[0])


def test_column_does_not_stand_in_for_one_that_differs_in_case():
    frame = pl.DataFrame({"t": np.arange(30) % 7, "T": np.arange(30) % 5})
    model = TableRegressor(hidden=(4,), epochs=3).fit(frame, np.arange(30) / 3).model_
    with pytest.raises(InputError, match="there is no column 'T'"):
        model.predict(frame.drop("T"))


def test_dates_that_a_spreadsheet_converted_in_part_are_refused():
    y = np.arange(40) / 3
    cells = [f"{d:%d/%m/%Y}" if d.day > 12 else dt.date(d.year, d.day, d.month) for d in DATES]
    with pytest.raises(InputError, match="exchanged their days and months"):
        read_content(format_workbook(x=cells, y=y))
    cells = [f"{date:%d/%m/%Y}" if date.day > 25 else date for date in DATES]
    expected = read_values(DATES)
    assert get_values(read_content(format_workbook(x=cells, y=y)), "x") == pytest.approx(expected)


@pytest.mark.parametrize(
    "date_format",
    [
        "%d%b%Y %H:%M:%S",
        "%d%b%y:%H:%M:%S",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y-%m-%d %H:%M:%S CET",
        "%Y/%m/%d %I:%M:%S %p GMT+0",
        "%d-%b-%y %I.%M.%S.000000 %p",
        "%a %b %e %H:%M:%S %Y",
        "%a %b %d %H:%M:%S UTC %Y",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%Y%m%dT%H%M%S",
        "%b %d, %Y %I:%M\u202f%p",
    ],
)
def test_timestamps_of_other_programs(date_format):
    expected = (HOURS - pd.Timestamp(0)) / pd.Timedelta(days=1)
    assert read_values(HOURS.strftime(date_format)) == pytest.approx(list(expected), abs=1e-9)


@pytest.mark.parametrize(("offset", "hours"), [("GMT+1", 1), ("+0530", 5.5), ("-11", -11)])
def test_offsets_are_subtracted(offset, hours):
    values = read_values([f"2024-01-{day:02} 00:00:00 {offset}" for day in range(1, 21)])
    assert values[0] == pytest.approx(19_723 - hours / 24, abs=1e-9)


@pytest.mark.parametrize("cell_format", ["{} sq ft", "{} m2", "${}/hr", "Rs. {}"])
def test_units(cell_format):
    assert read_values([cell_format.format(7 * n) for n in range(40)]) == list(range(0, 280, 7))


@pytest.mark.parametrize("marker", ["\\N", "None", "(null)", ".."])
def test_marker_that_outnumbers_the_values_is_missing(marker):
    values = read_values([marker if n % 3 else n / 4 for n in range(90)])
    assert values == [None if n % 3 else n / 4 for n in range(90)]


@pytest.mark.parametrize("cell", ["12.5%", "€12"])
def test_notations_that_are_mixed_in_training_are_reported(cell):
    table = read_content(format_csv(x=[*(f"${n}" for n in range(5, 40, 2)), cell]))
    assert f"such as '{cell}', counted as written" in table.warnings[0]


def test_frequent_word_beside_codes_is_a_category():
    cells = ["OK"] * 100 + [*map(str, range(400, 415))] * 3
    assert read_values(cells) == cells


def test_sizes_with_several_words_are_categories():
    cells = ["One Size"] * 100 + [*map(str, range(26, 45)), "S", "M", "L", "XL"] * 4
    assert read_values(cells) == cells


def test_first_days_of_months_beside_one_other_date_are_read():
    cells = [f"2024-{month:02}-01" for month in range(1, 13)] + ["15/03/2024"]
    assert read_values(cells)[-1] == 19_797


def test_few_calls_of_over_an_hour_make_the_others_minutes():
    cells = ["0:45", "1:35", "1:05", "0:20", "31:10", "1:05:00"] * 2
    assert read_values(cells)[:6] == pytest.approx(np.array([45, 95, 65, 20, 1870, 3900]) / 3600)


@pytest.mark.parametrize("separator", [",", "\t"])
def test_three_decimals_beside_whole_hundreds_may_be_grouped_digits(separator):
    cells = ["308", "1.835", "950", "2.987"] * 2
    with pytest.raises(InputError, match=r"'1.835' in x .*--decimal"):
        read_values(cells, separator)
    assert read_values(cells, separator, decimal=",")[:2] == [308, 1835]
    assert read_values(["0", "1.835", "-999", "2.987"] * 2, separator)[1] == 1.835
    assert read_values([*cells, "2.5"], separator)[1] == 1.835


@pytest.mark.parametrize(
    ("frequency", "format"),
    [
        ("Q", "%YQ%q"),
        ("Q", "%Y Q%q"),
        ("Q", "%Y-q%q"),
        ("Q", "Q%q %Y"),
        ("Q", "Q%q/%Y"),
        ("M", "%YM%m"),
        ("M", "%Y %b"),
        ("M", "%Y-%B"),
        ("W", "%G-W%V"),
        ("W", "%G W%V"),
        ("W", None),
    ],
)
def test_periods_are_their_first_days(frequency, format):
    periods = pd.period_range("2020-10-05", periods=60, freq=frequency)
    expected = (periods.start_time - pd.Timestamp(0)).days
    dates = periods.start_time if frequency == "W" else periods  # only these have %G, or %q
    cells = dates.strftime(format) if format else periods.astype(str)
    assert read_values(cells.tolist()) == expected.tolist()


def test_weeks_0_and_53_exist_in_every_year():
    days = read_values(["2022-W52", "2022-W53", "2023-W00", "2023-W01"] * 5)
    assert np.diff(days[:4]).tolist() == [7, -7, 7]


@pytest.mark.parametrize(
    "cells",
    [
        ["Q1", "Q2", "Q3", "Q4"],
        ["2024Q1", "2024Q2", "2024Q3", "Backlog"],
        ["2020 Marlin", "2020 Mariner", "2021 Octavia"],
        ["6205M3", "1050W10", "6206M4"],
        ["2020 M3", "2020 M5", "2021 M3"],
        ["2023-03-01/2023-03-03", "2023-03-01/2023-03-28"],
    ],
)
def test_codes_that_resemble_periods_are_categories(cells):
    assert read_values(cells * 8) == cells * 8
