"""Numbers, times of day and durations as people write them."""

import re

import polars as pl

# Marks a typed number in a column that also has text. It has one reading, whatever the locale.
TYPED_PREFIX = "\0"

_EXPONENTS = {"%": "e-2", "k": "e3", "K": "e3", "M": "e6", "B": "e9", "bn": "e9"}
_EXPONENTS |= {"Mio": "e6", "Mrd": "e9", "тыс": "e3", "млн": "e6", "млрд": "e9"}
_SUFFIX_PATTERN = rf"([\d.])\s?({'|'.join(_EXPONENTS)})\.?$"
_CURRENCY_CODES = "usd|eur|gbp|chf|rub|pln|inr|rs|zł|kr|руб"
_CURRENCY_PATTERN = rf"(?i)(us|[acr])?[\p{{Sc}}--¢]|\b({_CURRENCY_CODES})\b\.?|р\.$"
_CODE_PATTERN = r"^\s*\d+ ?([A-Za-z])\s*$"
_UNIT_PATTERN = r"^[-+]?\p{Sc}?[\d., ]*\d\s*([\pL°/][\pL/²³. ]{0,9}[23]?|)$"
_SECONDS_BY_UNIT = {"ms": 0.001} | dict.fromkeys(["s", "sec", "secs", "seconds"], 1)
_SECONDS_BY_UNIT |= dict.fromkeys(["min", "mins", "minutes"], 60) | {"d": 86_400, "days": 86_400}
_TIME_PATTERN = (
    r"(?i)^\s*(?:(-?\d+) days?,? \+?)?(\d{1,4}):([0-5]\d)(\.\d+)?(?::([0-5]\d(?:\.\d+)?))?"
    r" ?(am|pm)?\s*$"
)


def to_text(cells: pl.Series) -> pl.Series:
    """Return cells of any type as text. A whole number has no fraction, and NaN is null."""
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if cells.dtype == pl.Duration:
        return cells.dt.to_string("polars")
    return cells.cast(pl.String).str.strip_prefix(TYPED_PREFIX)


def parse_numbers(
    text: pl.Series, unit: str = "", has_magnitudes: bool = False, minutes_first: bool = False
) -> tuple[pl.Series, pl.Series]:
    """Return the values of `text` with a decimal point, and with a decimal comma; else null.

    unit: a suffix to ignore. Times are returned in hours, unless this is another unit of time.
    has_magnitudes: whether 12K and 12B are numbers rather than codes. 1.5K and $12K always are.
    minutes_first: whether 59:18 is minutes and seconds.
    """
    cell = pl.col("cell")
    frame = text.to_frame("cell").with_columns(exponent=pl.lit(""))
    if not text.str.contains(r"^(-?[0-9.,]*|\D*)$").all():  # otherwise there is nothing to strip
        unit_pattern = re.sub(r"(?<=[a-z]{3})s\b", "s?", pl.escape_regex(unit))  # 1 day, 2 days
        bare = cell.str.strip_chars().str.replace(f"{unit_pattern}$", "")
        stripped = (
            pl.when(~bare.str.contains(_CODE_PATTERN) | has_magnitudes)
            .then(bare)
            .str.replace_many(list("−–－．，０１２３４５６７８９"), list("---.,0123456789"))
            .str.replace_all(_CURRENCY_PATTERN, "")
            .str.replace(r"(\.\d+)[dD]([+-]\d+)$", "${1}e${2}")  # Fortran's double precision
            .str.replace_all(r"(\d)[\s'’](\d{3})", "${1}${2}")
            .str.replace_all(r"(\d)[\s'’](\d{3})", "${1}${2}")  # matches cannot overlap
            .str.strip_chars()
            .str.replace(r"^\(\s*(.*?)\s*\)$|^(.*\d)-$|^-\s+(.*)$", "-${1}${2}${3}")
        )
        # Unlike a multiplication, an exponent gives exactly the float of the plain notation.
        frame = frame.select(stripped).select(
            cell.str.replace(_SUFFIX_PATTERN, "${1}"),
            exponent=cell.str.extract(_SUFFIX_PATTERN, 2).replace_strict(_EXPONENTS, default=""),
        )

    def parse_with_marks(decimal: str, thousands: str) -> pl.Expr:
        grouped = rf"[1-9]\d{{0,2}}([{thousands}]\d{{2,3}})*[{thousands}]\d{{3}}([{decimal}]\d*)?"
        is_valid = cell.str.contains(rf"^[+-]?({grouped}|\d*([{decimal}]\d*)?([eE][+-]?\d+)?)$")
        digits = cell.str.replace_many([thousands, decimal], ["", "."]) + pl.col("exponent")
        return pl.when(is_valid).then(digits.cast(pl.Float64, strict=False)).alias(decimal)

    with_point, with_comma = frame.select(parse_with_marks(".", ","), parse_with_marks(",", "."))
    if text.str.contains(f"[:{TYPED_PREFIX}]").any():
        typed = text.str.extract(f"^{TYPED_PREFIX}(.*)").replace({"True": "1", "False": "0"})
        typed = typed.cast(pl.Float64, strict=False)
        unit_seconds = get_unit_seconds(unit)
        seconds = _parse_seconds(text, minutes_first or unit_seconds <= 60)
        others = typed.fill_null(seconds / unit_seconds)
        return with_point.fill_null(others), with_comma.fill_null(others)
    return with_point, with_comma


def get_unit_seconds(unit: str) -> float:
    """Return the seconds in `unit`, or in an hour if it is no unit of time."""
    return _SECONDS_BY_UNIT.get(unit, 3600)


def infer_suffixes(text: pl.Series) -> tuple[str, bool]:
    """Return the `unit` and `has_magnitudes` of a column. Either takes many distinct numbers."""
    text = text.drop_nulls().unique(maintain_order=True).head(2000).str.strip_chars()
    suffixes = text.str.extract(_UNIT_PATTERN).drop_nulls()
    unit = str(suffixes.mode().min() or "")
    if unit in _EXPONENTS and text.str.contains(r"\p{Sc}").any():
        return "", True
    # K on every cell may be kelvins. Beside other numbers it is thousands.
    min_fraction = 0.9999 if unit in _EXPONENTS else 0.9
    if unit and (suffixes == unit).sum() > max(12, min_fraction * len(suffixes), len(text) / 2):
        return unit, False
    letters = set(text.str.extract(_CODE_PATTERN).drop_nulls())
    has_fractions = text.str.contains(r"([.,]\d+|\p{Sc}\d+) ?[kKMB]$").any()
    return "", has_fractions or (
        len(text) > 12 and {"B"} != letters and set() < letters <= {*"kKMB"}
    )


def infer_minutes_first(text: pl.Series) -> bool | None:
    """Return whether cells such as 59:18 are minutes and seconds; None if that is undecidable.

    They are beside cells such as 58:30.5, or if they continue as 1:03:28 past the hour.
    """
    text = text.filter(text.str.contains(":", literal=True))
    if text.str.contains(r"^\s*\d+:\d\d\.\d").any():
        return True
    short = text.str.extract(r"^\s*(\d+):\d\d\s*$").cast(pl.Float64, strict=False).drop_nulls()
    long = text.str.extract(r"^\s*(\d+):\d\d:\d\d").cast(pl.Float64, strict=False).drop_nulls()
    if not (long < 4).any() or (short >= 60).any() or (short - 1 <= long.max()).all():
        return False
    return True if (short >= 24).any() else None  # otherwise they may be times of day


def _parse_seconds(text: pl.Series, minutes_first: bool) -> pl.Series:
    *fields, meridiem = text.str.extract_groups(_TIME_PATTERN).struct.unnest()
    days, hour, minute, fraction, second = (
        field.cast(pl.Float64, strict=False) for field in fields
    )
    is_pm = (meridiem.str.to_lowercase() == "pm").cast(pl.Float64)
    hour = (hour % 12 + 12 * is_pm).fill_null(hour) + 24 * days.fill_null(0)
    seconds = 3600 * hour + 60 * (minute + fraction.fill_null(0)) + second.fill_null(0)
    is_short = second.is_null() & is_pm.is_null() & (fraction.is_not_null() | minutes_first)
    return (seconds / 60).zip_with(is_short, seconds)
