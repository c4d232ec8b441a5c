"""The parsers of single numbers and dates."""

import datetime as dt

import polars as pl
import pytest

from glassnet.io.dates import parse_dates
from glassnet.io.numbers import parse_numbers


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 234 567,5", 1234567.5),
        ("1'234.5", 1234.5),
        ("−3", -3),
        ("5-", -5),
        ("12,34,567", 1234567),
        ("-$4.50", -4.5),
        ("7 руб.", 7),
        ("1e-3", 0.001),
        ("-0.125D+03", -125),
        ("1D2", None),
        ("3:45 PM", 15.75),
        ("27:30:00", 27.5),
        ("１２．５", 12.5),
        ("inf", None),
        ("1,2,3", None),
        ("12 kg", None),
    ],
)
def test_parse_numbers_handles_notation(text, expected):
    with_point, with_comma = parse_numbers(pl.Series([text]))
    assert with_point.fill_null(with_comma)[0] == expected


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-05T18:00:00Z",
        "2024-03-05 20:00+02:00",
        "5 March 2024 6:00 PM",
        "Tue, 5 Mar 2024 18:00",
        "March 5th, 2024 18:00",
        "05-Mar-24 18:00",
        "45356.75",
        "20240305 18:00",
        "5 марта 2024 г. 18:00",
    ],
)
def test_parse_dates_handles_notation(text):
    expected_days = (dt.date(2024, 3, 5) - dt.date(1970, 1, 1)).days + 0.75
    day_first, month_first = parse_dates(pl.Series([text]), century_pivot=50)
    assert day_first[0] == month_first[0] == expected_days


def test_iso_date_has_the_same_value_alone_and_beside_other_formats():
    cells = ["2021-03-04", "2021-02-30", "0999-01-01", "2021-03-04 5:6:7", "2021-03-04T05:06:07"]
    cells += ["1969-12-31T23:59:59", "2021-03-04T5:6:7", "2021-03-04T25:00:00"]
    expected, _ = parse_dates(pl.Series([*cells, "4 March 2021"]), 50)
    assert expected[0] == expected[-1] == 18_690
    assert [parse_dates(pl.Series([cell]), 50)[0][0] for cell in cells] == expected[:-1].to_list()
