"""Dates as people write them, as days since 1970-01-01 UTC."""

import numpy as np
import polars as pl

from glassnet.io.numbers import to_text

DEFAULT_CENTURY_PIVOT = 50

_MONTH_NUMBERS = {
    name: str(month)
    for names in (
        "jan feb mar apr may jun jul aug sep oct nov dec",
        "jän feb mär apr mai jun jul aug sep okt nov dez",
        "янв фев мар апр мая июн июл авг сен окт ноя дек",
    )
    for month, name in enumerate(names.split(), start=1)
} | {"май": "5"}
# The groups first, middle and last are the year, month and day, in an order not yet known.
_DATE_PATTERN = (
    r"^(?:\pL+\.?,? )??(?<first>\d{1,4}|\pL+)(?:st|nd|rd|th)?"
    r"(?: ?[./-] *| +)(?<middle>\d{1,2}|\pL+)(?:st|nd|rd|th)?"
    r"(?:\.?, *| ?[./-] *| +)(?<last>\d{1,4})\.?(?: ?г\.?)?"
    r"(?:[ t,:]+(?<hour>\d{1,2})[:.](?<minute>\d\d)"
    r"(?:[:.](?<second>\d\d)(?:[.,](?<fraction>\d+))?)?"
    r"\s?(?<meridiem>am|pm)? ?(?:z|utc|msk|[a-z]{1,3}t)?"  # only an offset changes the value
    r" ?(?:(?<zone_sign>[+-])(?<zone_hour>\d\d??):?(?<zone_minute>\d\d)?)?)?$"
)
_OTHER_ISO_PATTERN = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(T([01][0-9]|2[0-3])(:[0-5][0-9]){2})?$"
_SERIAL_PATTERN = r"^\s*([1-6]\d{4}(?:\.\d+)?)\s*$"
_UNIX_TIME_RANGE = (1e9, 2e9)  # in seconds; a larger number may be one such as 2024030514
SECONDS_PER_DAY = 86_400
_UNIX_EPOCH_SERIAL = 25_569  # 1970-01-01 as a spreadsheet's serial day number


def parse_dates(text: pl.Series, century_pivot: int) -> tuple[pl.Series, pl.Series]:
    """Return the values of `text` with the day first, and with the month first; else null.

    century_pivot: a two-digit year from this one on is 19xx, and an earlier one is 20xx.
    """
    # The patterns are slow, so they see neither ISO timestamps nor any cell twice.
    iso = _parse_timestamps(text)
    iso = iso.set(text.str.contains(r"^\d{4}-").ne_missing(True), None)
    if iso.null_count() > text.null_count():
        iso = iso.fill_null(_parse_unix_times(text))
    others = text.filter(iso.is_null()).drop_nulls().unique()
    if others.str.contains(_OTHER_ISO_PATTERN).all():
        days = _parse_timestamps((others + " 00:00:00").str.replace("T", " ").str.head(19))
        iso = text.replace_strict(others, days, default=None, return_dtype=pl.Float64).fill_null(
            iso
        )
        return iso, iso
    day_first, month_first = (
        text.replace_strict(others, values, default=None, return_dtype=pl.Float64).fill_null(iso)
        for values in _parse_by_patterns(others, century_pivot)
    )
    return day_first, month_first


def _parse_unix_times(cells: pl.Series) -> pl.Series:
    """Return the days of seconds or milliseconds since 1970, from 2001 to 2033; else null."""
    numbers = cells.cast(pl.Float64, strict=False)
    seconds = numbers.zip_with(numbers < _UNIX_TIME_RANGE[1], numbers * 0.001)
    is_valid = seconds.is_between(*_UNIX_TIME_RANGE)
    return seconds.set(is_valid.ne_missing(True), None) * (1 / SECONDS_PER_DAY)


def convert_to_days(times: pl.Series) -> pl.Series:
    """Return a Date or Datetime series as days since 1970-01-01; in UTC if it has a zone."""
    return times.cast(pl.Datetime("ms")).dt.epoch("ms") / 1000 / SECONDS_PER_DAY


def _parse_timestamps(text: pl.Series) -> pl.Series:
    return text.str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False).dt.epoch("s") / SECONDS_PER_DAY


def _parse_by_patterns(text: pl.Series, century_pivot: int) -> pl.DataFrame:
    first, middle, last = pl.col("first"), pl.col("middle"), pl.col("last")
    is_year_first = first.str.contains(r"^\d{4}$")
    century = pl.when(last >= f"{century_pivot:02}").then(pl.lit("19")).otherwise(pl.lit("20"))
    year = pl.coalesce(
        pl.when(is_year_first).then(first),
        pl.when(last.str.len_chars() == 2).then(century + last),
        pl.when(last.str.len_chars() == 4).then(last),
    )

    def parse_field(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64, strict=False).fill_null(0)

    hour = parse_field("hour")
    hour = (hour % 12 + 12 * (pl.col("meridiem") == "pm")).fill_null(hour)
    zone_sign = pl.when(pl.col("zone_sign") == "-").then(-1).otherwise(1)
    zone_minutes = (60 * parse_field("zone_hour") + parse_field("zone_minute")) * zone_sign
    seconds = 60 * (60 * hour + parse_field("minute") - zone_minutes)
    second = pl.concat_str("second", "fraction", separator=".", ignore_nulls=True)
    seconds += second.cast(pl.Float64, strict=False).fill_null(0)
    serial_numbers = text.str.extract(_SERIAL_PATTERN).cast(pl.Float64, strict=False)

    def parse_in_order(is_month_first: pl.Expr) -> pl.Expr:
        month = pl.when(is_month_first).then(first).otherwise(middle)
        day = pl.when(is_year_first).then(last).when(is_month_first).then(middle).otherwise(first)
        iso_date = pl.concat_str(
            year, month.str.head(3).replace(_MONTH_NUMBERS), day, separator="-"
        )
        days = iso_date.str.to_date("%Y-%m-%d", strict=False).cast(pl.Int64)
        # Polars divides a single row, but multiplies several by the reciprocal.
        dates = (days * SECONDS_PER_DAY + seconds) * (1 / SECONDS_PER_DAY)
        return dates.fill_null(serial_numbers - _UNIX_EPOCH_SERIAL)

    return _split_dates(text).select(
        day_first=parse_in_order(first.str.contains(r"\pL")),
        month_first=parse_in_order(~is_year_first & ~middle.str.contains(r"\pL")),
    )


def select_ambiguous_day_counts(cells: pl.Series, days: pl.Series) -> pl.Series:
    """Return the `cells` that are a spreadsheet's day count before 1970, given their `days`.

    Stata counts days from 1960 and R from 1970, so their recent dates are such numbers too.
    """
    text = to_text(cells.filter(days < 0))
    return text.filter(text.str.contains(_SERIAL_PATTERN))


def infer_century_pivot(text: pl.Series) -> int:
    """Return the pivot that keeps the two-digit years of `text` closest together."""
    fields = _split_dates(text.unique()).filter(pl.col("first").str.contains(r"^\pL|^\d\d?$"))
    years = np.unique(fields["last"].str.extract(r"^([0-9]{2})$").drop_nulls().cast(pl.Int64))
    gaps = np.diff(years, append=years[:1] + 100)
    if not len(years) or gaps[years.searchsorted(DEFAULT_CENTURY_PIVOT) - 1] == gaps.max():
        return DEFAULT_CENTURY_PIVOT
    return int(years[gaps.argmax()] + (gaps.max() + 1) // 2) % 100


def fit_century_pivot(pivot: int, days: pl.Series) -> int:
    """Return `pivot`, or another if two digits could then not express the years of `days`."""
    years = days.drop_nulls().cast(pl.Int64).cast(pl.Date).dt.year().to_numpy()
    if not years.size or np.ptp(years) >= 100 or ((years - 1900 - pivot) // 100 == 0).all():
        return pivot
    return int(np.clip((years.min() + years.max() + 1) // 2 - 50 - 1900, 0, 99))


def _split_dates(text: pl.Series) -> pl.DataFrame:
    # Rewrite other layouts as the pattern's.
    return (
        _expand_periods(text.str.strip_chars().str.to_lowercase())
        .str.replace(r"^(\d{8})t(\d\d)(\d\d)(\d\d)", "${1} ${2}:${3}:${4}")
        .str.replace(r"^(\d\d?)(\pL{3})(\d\d|\d{4})\b", "${1} ${2} ${3}")  # Stata and SAS
        .str.replace(r"^(\pL{3} \pL{3} +\d\d?) (\d\d:.*) (\d{4})$", "${1} ${3} ${2}")  # ctime
        .str.replace(r"^(\d{4})(\d\d)(\d\d)(\.0)?\b", "${1}-${2}-${3}")
        .str.extract_groups(_DATE_PATTERN)
        .struct.unnest()
    )


def _expand_periods(text: pl.Series) -> pl.Series:
    """Return lowercase `text`, with each week, month or quarter as its first day."""
    year = r"((?:19|20)\d\d)"  # other digits are rather a code, such as 6205M3
    month = r"(\pL{3}|\pL+(?:uary|ber)|march|april|june|july|august|sept)"  # but not marathon
    return (
        _expand_weeks(text, year)
        .str.replace(rf"^{year}[ :/-]?q([1-4])$", "${1}-q${2}")
        .str.replace(rf"^q([1-4])[ /-]?{year}$", "${2}-q${1}")
        .str.replace_many(["-q1", "-q2", "-q3", "-q4"], ["-01", "-04", "-07", "-10"])
        .str.replace(r"^(\d{4}-\d\d)$", "${1}-01")
        .str.replace(rf"^{year}(?:m(\d)|[ -]?m(\d\d)|(\d\d)(?:\.0)?)$", "${1}-${2}${3}${4}-01")
        .str.replace(r"^(\d\d?)[/.](\d{4})$", "${2}-${1}-01")
        .str.replace(r"^(\pL{3,})[ -](\d\d|\d{4})$", "1 ${1} ${2}")
        .str.replace(rf"^{year}[ -]{month}$", "1 ${2} ${1}")
    )


def _expand_weeks(text: pl.Series, year_pattern: str) -> pl.Series:
    """Return `text` with each week as its first day. Unlike in ISO, 0 and 53 are always valid."""
    pattern = rf"^{year_pattern}[ -]?w([0-4]?\d|5[0-3])$"
    years, weeks = text.str.extract_groups(pattern).struct.unnest()
    first_mondays = (years + "-1-1").str.to_date("%G-%V-%u", strict=False)
    mondays = first_mondays.cast(pl.Int32) + 7 * (weeks.cast(pl.Int32, strict=False) - 1)
    # pandas writes a week as its first and its last day.
    last_days = text.str.tail(10).str.to_date("%Y-%m-%d", strict=False)
    first_days = (last_days.cast(pl.Int32) - 6).cast(pl.Date).cast(pl.String)
    first_days = first_days.set((text.str.head(11) == first_days + "/").ne_missing(True), None)
    return mondays.cast(pl.Date).cast(pl.String).fill_null(first_days).fill_null(text)
