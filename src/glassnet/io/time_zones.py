"""Converts instants to a column's local time, which daily and weekly cycles follow."""

from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import polars as pl

from glassnet.io.dates import SECONDS_PER_DAY, convert_to_days
from glassnet.io.numbers import to_text

_SAMPLE_SIZE = 1000
_OFFSET_PATTERN = r"(?i)\d:\d\d[.,:\d]*\s?(?:[ap]m ?)?(?:utc|gmt)? ?([+-]\d\d?):?(\d\d)?\s*$"
ZONED_PATTERN = r"(?i)(\d:\d\d|t\d{6})[.,:\d]*\s?([ap]m ?)?(z|utc|gmt|[a-z]{0,4} ?[+-][\d:]+)\s*$"


@cache
def list_time_zones() -> list[str]:
    """Return the IANA names of the form Area/Location."""
    return sorted(name for name in available_timezones() if "/" in name)


def infer_time_zone(cells: pl.Series, days: pl.Series) -> str:
    """Return the zone of the date `cells`, whose values in UTC are `days`; "" if it is unknown.

    Text has only offsets. If they vary, any zone that has them at those instants will do.
    """
    if cells.dtype != pl.String:
        name = getattr(cells.dtype, "time_zone", None)
        return name if name and name in list_time_zones() else ""
    step = 1 + len(cells) // _SAMPLE_SIZE
    hours, minutes = cells[::step].str.extract_groups(_OFFSET_PATTERN).struct.unnest()
    signs = 1 - 2 * hours.str.starts_with("-").cast(pl.Int64)
    offsets = 3600 * hours.cast(pl.Int64) + 60 * signs * minutes.cast(pl.Int64).fill_null(0)
    sample = pl.DataFrame({"days": days[::step], "offset": offsets}).drop_nulls()
    if sample["offset"].n_unique() < 2:
        return ""
    instants = _to_instants(sample["days"]).to_list()

    def has_offsets(name: str) -> bool:
        actual = (instant.astimezone(ZoneInfo(name)).utcoffset() for instant in instants)
        pairs = zip(actual, sample["offset"], strict=True)
        return all(item is not None and item.total_seconds() == offset for item, offset in pairs)

    return next(filter(has_offsets, list_time_zones()), "")


def convert_to_local_time(cells: pl.Series, days: pl.Series, time_zone: str) -> pl.Series:
    """Return the `days` of `cells` in `time_zone`. A cell without a zone is in it already."""
    if cells.dtype.is_temporal() and not getattr(cells.dtype, "time_zone", None):
        return days
    local = _to_instants(days).dt.convert_time_zone(time_zone).dt.replace_time_zone(None)
    local_days = convert_to_days(local)
    if cells.dtype.is_temporal():
        return local_days
    return local_days.zip_with(to_text(cells).str.contains(ZONED_PATTERN).fill_null(False), days)


def _to_instants(days: pl.Series) -> pl.Series:
    milliseconds = (days * (1000 * SECONDS_PER_DAY)).round().cast(pl.Int64, strict=False)
    return milliseconds.cast(pl.Datetime("ms", "UTC"))
