"""A column's format comes from its own cells in training, and other rows never change a value."""

import datetime as dt
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from table_files import QUICK, format_csv, format_workbook, get_values, read_content, read_values

from glassnet import InputError, TableRegressor, load

THOUSANDS = [f"{value:,}" for value in range(3001, 9000, 20)]
DATES = [dt.date(2023, 1, 1) + dt.timedelta(9 * index) for index in range(40)]


def to_days(date):
    return (date - dt.date(1970, 1, 1)).days


def train_on(run_cli, content, options=""):
    Path("train.csv").write_text(content)
    assert not run_cli(f"train train.csv --target y {QUICK} {options}").error


def predict_on(run_cli, content, options=""):
    Path("new.csv").write_text(content)
    return run_cli(f"predict train.glassnet new.csv {options}")


@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize("stray_count", [1, 5])
def test_stray_decimal_comma_stops_instead_of_rescaling_the_column(separator, stray_count):
    cells = THOUSANDS + ["12,5"] * stray_count
    content = format_csv(separator, x=cells, other=[f"{n}.25" for n in range(len(cells))])
    with pytest.raises(InputError, match=r"'3,001' in x .*'12,5'.*--decimal"):
        read_content(content)
    values = get_values(read_content(content, decimal="."), "x")
    assert (values[0], values[-1]) == (3001, 12.5)


def test_other_columns_settle_only_a_column_without_evidence():
    table = read_content(
        format_csv(";", a=["1,5", "2,25"] * 3, b=["1,250", "2,500"] * 3, c=["1,250", "2.500,5"] * 3)
    )
    assert table.frame.rows()[:2] == [(1.5, 1.25, 1.25), (2.25, 2.5, 2500.5)]
    table = read_content(format_csv(";", a=["1,5", "2,25"] * 3, b=["1,250", "2,500.5"] * 3))
    assert table.frame.rows()[:2] == [(1.5, 1250), (2.25, 2500.5)]


def test_option_does_not_override_a_column_that_disproves_it():
    months = [f"{index % 12 + 1}/1/2023" for index in range(40)]
    content = format_csv(us=months, dotted=[f"{date:%d.%m.%Y}" for date in DATES])
    with pytest.raises(InputError, match=r"'2/1/2023' in us .*--month-first"):
        read_content(content)
    table = read_content(content, day_first=False)
    assert get_values(table, "us")[1] == to_days(dt.date(2023, 2, 1))
    assert get_values(table, "dotted") == list(map(to_days, DATES))


def test_appended_row_that_contradicts_the_date_order_stops(run_cli):
    train_on(run_cli, format_csv(day=[f"{date:%m/%d/%Y}" for date in DATES]))
    expected = predict_on(run_cli, "day\n2023-11-01\n2023-11-02\n").stdout
    assert predict_on(run_cli, "day\n11/01/2023\n11/02/2023\n").stdout == expected
    content = "day\n11/01/2023\n11/02/2023\n13/03/2023\n"
    error = predict_on(run_cli, content).error
    assert "'11/01/2023' in day" in error and "'13/03/2023'" in error and "--day-first" in error
    expected = predict_on(run_cli, "day\n2023-01-11\n2023-02-11\n2023-03-13\n").stdout
    assert predict_on(run_cli, content, "--day-first").stdout == expected


def test_contradiction_in_a_later_block_stops(run_cli, monkeypatch):
    train_on(run_cli, format_csv(day=[f"{date:%m/%d/%Y}" for date in DATES]))
    monkeypatch.setattr("glassnet.io.delimited._BLOCK_SIZE", 50)
    content = "day\n11/01/2023\n" + "2023-01-01\n" * 30 + "13/03/2023\n"
    assert "'13/03/2023'" in predict_on(run_cli, content).error


def test_each_date_column_keeps_its_order_in_a_single_row(run_cli):
    content = format_csv(
        us=[f"{date:%m/%d/%Y}" for date in DATES],
        dotted=[f"{date:%d.%m.%Y}" for date in DATES[::-1]],
    )
    train_on(run_cli, content)
    model = load("train.glassnet")
    rows = pl.read_csv("train.csv")
    alone = [model.predict_proba(rows[index])[0] for index in range(len(rows))]
    np.testing.assert_array_equal(alone, model.predict_proba("train.csv"))


@pytest.mark.parametrize("content", ["a;b\n5.250;3,0\n", "a\tb\n5.250\t3\n", "a,b\n5.250,3\n"])
def test_stored_decimal_mark_is_independent_of_the_new_file(run_cli, content):
    amounts = [f"{5000 + 25 * index:,}".replace(",", ".") for index in range(40)]
    train_on(run_cli, format_csv(";", a=amounts, b=[f"{index % 5},5" for index in range(40)]))
    assert predict_on(run_cli, content).stdout == predict_on(run_cli, "a;b\n5250;3\n").stdout


def test_model_of_typed_values_reads_any_unambiguous_file(tmp_path):
    frame = pl.DataFrame({"x": np.arange(1, 41) * 1.125, "day": DATES})
    model = TableRegressor(hidden=(4,), epochs=3).fit(frame, frame["x"]).model_
    frame.write_csv(tmp_path / "de.csv", separator=";", decimal_comma=True, date_format="%d/%m/%Y")
    np.testing.assert_array_equal(model.predict(tmp_path / "de.csv"), model.predict(frame))
    (tmp_path / "one.csv").write_text("x;day\n1,125;2023-01-01\n")
    with pytest.raises(InputError, match=r"'1,125' in x .*--decimal"):
        model.predict(tmp_path / "one.csv")
    assert model.predict(tmp_path / "one.csv", decimal=",") == model.predict(frame[0])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3.6K", "447", "12k", "1.2M"], [3600, 447, 12_000, 1_200_000]),
        (["9,37M", "3,31B", "$2bn", "1,5 Mio."], [9_370_000, 3_310_000_000, 2e9, 1_500_000]),
        (["59:18", "1:03:28", "45:00", "58:30"], [59.3 / 60, 3808 / 3600, 0.75, 0.975]),
        (["9:45", "0:52.5", "11:30", "0:03"], [9.75 / 60, 52.5 / 3600, 11.5 / 60, 3 / 3600]),
        (["08:30", "14:30:36", "9:15", "23:59:24"], [8.5, 14.51, 9.25, 23.99]),
        (["1 days 02:00:00", "0 days 00:30:00", "2 days, 0:00:00", "1:00"], [26, 0.5, 48, 1]),
    ],
)
def test_magnitudes_and_durations(cells, expected):
    assert read_values(cells * 2) == pytest.approx(expected * 2, rel=1e-12)


def test_magnitude_in_most_cells_is_not_a_unit():
    assert read_values([f"{n}.5K" for n in range(40)] + ["447"])[-2:] == [39_500, 447]
    assert read_values([f"{n}K" for n in range(280, 320)])[0] == 280


@pytest.mark.parametrize(
    "cells",
    [
        [f"{row}{seat}" for row in range(1, 13) for seat in "ABB"],
        ["3.1", "3.9", "3.10"] * 3,
        ["1M", "3M", "6M", "12M"] * 3,
        ["1", "2", "3", "1B", "2B"] * 3,
    ],
    ids=lambda cells: cells[1],
)
def test_codes_that_resemble_numbers_are_categories(cells):
    assert read_values(cells * 2) == cells * 2


def test_rare_code_among_numbers_is_unreadable():
    assert read_values([*range(0, 90, 2), "12B"])[-1] is None


def test_hours_beside_a_cell_with_seconds_stay_hours():
    assert read_values(["25:30", "39:15", "8:30:00", "41:00"]) == [25.5, 39.25, 8.5, 41]
    assert read_values(["11:30", "19:45", "09:30:00", "21:00"]) == [11.5, 19.75, 9.5, 21]


def test_undecidable_duration_stops():
    with pytest.raises(InputError, match=r"'3:20' in x may be hours and minutes, or minutes"):
        read_values(["3:20", "12:05", "1:03:28", "8:41"])


def test_duration_with_hours_stops_a_model_that_saw_none(run_cli):
    train_on(run_cli, format_csv(x=[f"{minute}:18" for minute in range(30, 60)]))
    assert "'59:18' in x" in predict_on(run_cli, "x\n59:18\n1:03:28\n").error


def test_two_digit_years_stay_in_one_century():
    table = read_content(format_csv(born=[f"3/25/{year}" for year in range(35, 100)]))
    assert get_values(table, "born") == [
        to_days(dt.date(year, 3, 25)) for year in range(1935, 2000)
    ]
    assert table.warnings == [
        "born: two-digit years are read as 1917 to 2016, so '3/25/35' is 1935-03-25."
    ]
    recent = read_values([f"3/25/{year:02}" for year in (98, 99, 0, 24)])
    assert recent == [to_days(dt.date(year, 3, 25)) for year in (1998, 1999, 2000, 2024)]


@pytest.mark.parametrize("template", ["£{}", "{} €", "¥{}"])
def test_currency_sign_alone_is_read_as_windows_1252(template):
    prices = list(range(1200, 9000, 37))
    cells = [template.format(price) for price in prices]
    content = format_csv(price=cells, y=[price / 8 for price in prices]).encode("cp1252")
    assert get_values(read_content(content), "price") == prices


@pytest.mark.parametrize("cell", ["", "#REF!"])
def test_every_imputed_cell_is_counted(run_cli, cell):
    train_on(run_cli, format_csv(a=[1, 2, 4, 8], b=["u", "v", "v", "w"], c=[1, 5, "", 2]))
    stderr = predict_on(run_cli, "a,b,c,d\n" + f"{cell},{cell},{cell},0\n" * 3).stderr
    assert stderr.splitlines() == [
        "a: 3 missing cells, counted as the median.",
        "b: 3 missing cells, counted as the most frequent category.",
        "c: 3 missing cells, counted as missing, as in training.",
    ]


def test_boolean_column_keeps_its_words():
    (column,) = read_content(format_csv(x=["Yes", "No", "yes", "Yes"])).columns
    assert column.boolean_words == ("No", "Yes")


def test_letter_among_numbers_is_not_a_boolean():
    assert read_values([*(f"0.{n}" for n in range(20)), "T"])[-1] is None


def test_missing_option_is_stored_in_the_model(run_cli):
    train_on(run_cli, format_csv(x=[1, 2, -999, 4, "-999.0", 6]), "--missing -999,unknown")
    assert load("train.glassnet").encoder.ranges == [[1, 6]]
    result = predict_on(run_cli, "x,id\n-999,1\nunknown,2\n,3\n")
    assert result.table.n_unique() == 1
    assert "x: 3 missing cells" in result.stderr
    assert predict_on(run_cli, "x\n-999\n-99\n", "--missing -99").table.n_unique() == 1


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
@pytest.mark.parametrize("name_format", ["{}", "car {} XL"])
def test_row_names_without_a_header_do_not_shift_the_columns(separator, name_format):
    rows = [
        [f'"{name_format.format(index + 1)}"', index % 7 + 0.5, f'"k {index % 3}"', index % 5 / 4]
        for index in range(150)
    ]
    lines = [separator.join(map(str, row)) for row in [['"x"', '"kind"', '"y"'], *rows]]
    table = read_content("\n".join(lines) + "\n")
    assert [column.name for column in table.columns] == ["x", "kind"]
    assert get_values(table, "x") == [row[1] for row in rows]
    assert table.y.tolist() == [row[3] for row in rows]


def test_extra_field_in_every_row_is_not_taken_for_a_row_name():
    lines = ["name,y", *(f'"n{index}",{index},50' for index in range(30))]
    with pytest.raises(InputError, match="line 2 does not have the header's 2 fields"):
        read_content("\n".join(lines))


def test_comment_mark_before_the_first_name_is_not_needed_to_find_the_column(run_cli):
    rows = np.random.default_rng(0).normal(size=(40, 3))
    np.savetxt("marked.csv", rows, delimiter=",", header="a,b,y")
    np.savetxt("plain.csv", rows, delimiter=",", header="a,b,y", comments="")
    assert read_content(Path("marked.csv").read_text(), target="a").y.tolist() == [*rows[:, 0]]
    for name in ("marked.csv", "plain.csv"):
        train_on(run_cli, Path(name).read_text())
        model = load("train.glassnet")
        assert (model.predict("marked.csv") == model.predict("plain.csv")).all()


@pytest.mark.parametrize(
    ("separator", "decimal", "new_rows", "option"),
    [
        (",", ".", "income;rate\n4.703;0,13\n", "--decimal ,"),
        (";", ",", 'income,rate\n"4,703",0.13\n', "--decimal ."),
    ],
)
def test_format_change_in_one_column_puts_ambiguous_cells_of_others_in_doubt(
    separator, decimal, new_rows, option, run_cli
):
    rates = [f"0{decimal}{index % 40:02}" for index in range(200)]
    incomes = range(1000, 9000, 40)
    train_on(run_cli, format_csv(separator, income=incomes, rate=rates))
    assert "703' in income may have a decimal mark" in predict_on(run_cli, new_rows).error
    with pytest.raises(InputError, match="703' in income"):
        load("train.glassnet").predict(
            pl.read_csv("new.csv", separator=new_rows[6], infer_schema=False)
        )
    expected = predict_on(run_cli, "income,rate\n4703,0.13\n").stdout
    assert predict_on(run_cli, new_rows, option).stdout == expected


def test_dotted_date_is_not_silently_read_with_the_month_first(run_cli):
    train_on(run_cli, format_csv(day=[f"{date:%m/%d/%Y}" for date in DATES]))
    assert "Specify --day-first" in predict_on(run_cli, "day\n02.10.2023\n").error
    expected = predict_on(run_cli, "day\n10/02/2023\n").stdout
    assert predict_on(run_cli, "day\n02.10.2023\n", "--day-first").stdout == expected


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "__index_level_0__", "index"])
def test_repeating_index_of_concatenated_frames_is_not_a_feature(name):
    columns = {name: [*range(20), *range(80)], "x": np.arange(100) % 7}
    table = read_content(format_csv(**columns, y=["case"] * 20 + ["control"] * 80))
    assert [column.name for column in table.columns] == ["x"]


def test_column_that_is_left_out_only_for_counting_the_rows_gives_a_warning():
    frame = pl.DataFrame({"id": range(100), "kelvin": range(300, 400), "x": np.arange(100) % 7})
    with pytest.warns(match="^kelvin is left out") as caught:
        TableRegressor(hidden=[2], epochs=1).fit(frame, np.arange(100) % 3)
    assert len(caught) == 1


def test_boolean_classes_match_zero_and_one(run_cli):
    x = np.arange(40) % 7
    train_on(run_cli, format_csv(x=x, y=x > 3))
    Path("numbers.csv").write_text(format_csv(x=x, y=(x > 3) * 1))
    expected = run_cli("evaluate train.glassnet train.csv").stdout
    assert run_cli("evaluate train.glassnet numbers.csv").stdout == expected


def test_two_digit_years_follow_the_century_of_the_training_dates():
    birthdays = [dt.date(1930 + index, 3, 25) for index in range(74)]
    model = TableRegressor(hidden=[4], epochs=2).fit(pl.DataFrame({"born": birthdays}), range(74))
    actual = model.predict({"born": [f"{date:%m/%d/%y}" for date in birthdays]})
    np.testing.assert_array_equal(actual, model.predict({"born": birthdays}))


@pytest.mark.filterwarnings("ignore:.*missing cell")
@pytest.mark.parametrize("code", [-1, 2, "9"])
def test_other_number_in_a_boolean_column_is_missing(code):
    frame = pl.DataFrame({"smoker": ["yes", "no", "no"] * 10})
    model = TableRegressor(hidden=[4], epochs=2).fit(frame, np.arange(30) % 3)
    with pytest.warns(match="smoker: 1 number other than 0 and 1"):
        assert model.predict({"smoker": code}) == model.predict({"smoker": None})


@pytest.mark.parametrize(
    ("name", "is_excluded", "has_warning"),
    [
        *[(name, False, False) for name in ("No. of staff", "# of staff", "number sold")],
        *[(name, False, False) for name in ("row_count", "key_presses", "Phone bill")],
        *[(name, True, True) for name in ("Lines of code", "price_index", "OrderNo")],
        *[(name, True, False) for name in ("order_id", "No.", "#")],
    ],
)
def test_doubtful_identifier_is_kept_or_reported(name, is_excluded, has_warning):
    table = read_content(format_csv(**{name: range(1000, 9000, 80)}, x=np.arange(100) % 7))
    assert (name in table.excluded_columns) == is_excluded
    assert bool(table.warnings) == has_warning


def test_unquoted_row_names_are_read_between_tabs():
    lines = ["x\ty", *(f"gene{index}\t{index % 7}\t{index / 4}" for index in range(30))]
    assert get_values(read_content("\n".join(lines)), "x") == [index % 7 for index in range(30)]


@pytest.mark.parametrize("separator", ["\t", ","])
def test_empty_last_column_after_row_names_does_not_shift_the_others(separator):
    def read_rows(header, row_format):
        rows = [row_format.format(n + 1, n % 7, n % 5 / 4) for n in range(30)]
        return read_content("\n".join([header, *rows]).replace(",", separator) + "\n")

    for header in ('"x","y","empty"', '"id","x","y"'):
        with pytest.raises(InputError, match="start with a row name or end in a separator"):
            read_rows(header, '"{}",{},{},')
    for header in ('"","x","y","empty"', '"id","x","y",'):
        assert get_values(read_rows(header, '"{}",{},{},'), "x") == [n % 7 for n in range(30)]
    table = read_rows("time,x,y", "{}.5,{},{},")
    assert get_values(table, "x") == [n % 7 for n in range(30)]


def test_indented_header_above_cells_with_spaces_is_no_index():
    frame = pd.DataFrame({"id": range(1000, 1030), "y": 5, "time": "2026-09-13 09:49:34"})
    with pytest.raises(InputError, match="does not have the header's 3 fields"):
        read_content(frame.to_string(index=False), separator="space")


def test_index_of_pandas_is_read_between_spaces():
    frame = pd.DataFrame({"x": np.arange(30) % 7 + 0.5, "y": np.arange(30) % 5 / 4})
    for content in (frame.to_csv(sep=" "), frame.to_string()):
        assert get_values(read_content(content), "x") == frame["x"].tolist()


TIMES = [dt.time(6 + index % 12, 30) for index in range(40)]


def format_times(numbers, is_workbook):
    """Return a file whose column `start` has `TIMES` and then `numbers`."""
    y = list(range(len(TIMES) + len(numbers)))
    if not is_workbook:
        return format_csv(start=[*TIMES, *np.round(numbers, 9)], y=y)

    def write_times(sheet, workbook):
        sheet.write_column(1, 0, TIMES, workbook.add_format({"num_format": "hh:mm"}))

    return format_workbook(write_times, start=[0] * len(TIMES) + numbers, y=y)


@pytest.mark.parametrize("is_workbook", [False, True])
def test_numbers_among_times_are_hours_unless_they_are_fractions_of_a_day(is_workbook):
    hours = [0.5, 1 / 3, 7.25]
    values = get_values(read_content(format_times(hours, is_workbook)), "start")
    assert values[-4:] == pytest.approx([9.5, *hours])
    with pytest.raises(InputError, match=r"start holds times, but '0\.35416.*fraction of a day"):
        read_content(format_times([0.5, 8.5 / 24], is_workbook))
