"""The header of a table: which row it is, and the names in it."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise, zip_longest

import numpy as np

from glassnet.errors import InputError
from glassnet.utils.formatting import format_list, truncate_text

MAX_COLUMN_COUNT = 5000
PREVIEW_ROW_COUNT = 100  # in which the header is looked for
UNNAMED_PREFIX = "unnamed column"

_NUMBER_PATTERN = re.compile(r"[-+−]?[$€£]?[0-9.,]*[0-9]\.?([eE][-+]?\d+|[dD][-+]\d+)?%?")
_EMPTY_TIME_PATTERN = re.compile(r"(?<=-\d\d)[ t]00:00:00(\.0+)?$|(?<=:\d\d)\.0+$")
# Without trailing zeros, so that the version 3.10 is not 3.1.
_FLOAT_PATTERN = re.compile(r"-?(\d+\.\d*[1-9]|\d(\.\d*[1-9])?e[+-]?\d+)", re.ASCII)
_INTEGER_PATTERN = re.compile(r"^0*(-?\d+)(?:[.,]0+)?$")


def find_header(
    preview: Sequence[Sequence[str | None]], has_header: bool | None
) -> tuple[int, list[str]]:
    """Return the index of the first data row in `preview`, and the column names.

    The header is the first row with about as many cells as the data; titles have far fewer.
    """
    rows = [[(cell or "").strip() for cell in row] for row in preview]
    counts = [sum(map(bool, row)) for row in rows]
    if not any(counts):
        raise InputError("the table is empty")
    if has_header is False:
        names = [f"column_{number}" for number in range(1, max(map(len, rows)) + 1)]
        return 0, normalize_column_names(names)
    typical_count = sorted(filter(None, counts))[sum(map(bool, counts)) * 3 // 4]
    # A header may have an empty cell, as above an index column. A title has one or two cells.
    min_count = min(typical_count, max(2, typical_count * 2 // 3 + 1 - (typical_count <= 3)))
    index = next(index for index, count in enumerate(counts) if count >= min_count)
    have_numbers = [any(map(_NUMBER_PATTERN.fullmatch, row)) for row in rows[index + 1 :][:2]]
    if have_numbers == [False, True] and counts[index + 1] > counts[index] and rows[index][0]:
        index += 1  # a row of group labels precedes the names
    elif typical_count == 2 and index and counts[index - 1] == 1 and any(rows[index - 1][1:2]):
        index -= 1  # an unnamed index and one named column
    if has_header is None and _is_data_row(rows[index], rows[index + 1 :]):
        raise InputError(
            f"the first row ({format_list(rows[index], 4)}) looks like data. Specify --no-header, "
            "or --header if these are the column names"
        )
    return index + 1, normalize_column_names(rows[index])


def _is_data_row(first_row: list[str], other_rows: list[list[str]]) -> bool:
    """Return whether `first_row` has numbers above all numbers, or repeats its columns' text."""
    other_rows = [row for row in other_rows if row != first_row]
    numbers = []
    repeat_count = 0
    has_typical_number = False
    for first, *others in zip_longest(first_row, *other_rows, fillvalue=""):
        values = [_parse_number(cell) for cell in others if _NUMBER_PATTERN.fullmatch(cell)]
        if _NUMBER_PATTERN.fullmatch(first) and len(values) > len(set(others)) / 2:
            numbers.append(number := _parse_number(first))
            is_only_integer = first.isdecimal() and not any(map(str.isdecimal, others))
            has_typical_number |= min(values) <= number <= max(values) and not is_only_integer
        elif first in others and len({first, *others} - {""}) > 1:
            repeat_count += bool(first)
        elif len(values) > len(set(others)) / 2 and first not in ("", "NA", "?", "-"):
            return False
    # Years, wavelengths and pandas' 0, 1, 2 are names.
    is_counter = numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    is_scale = len(numbers) > 1 and all(a < b for a, b in pairwise(numbers))
    is_scale &= is_counter or len(numbers) >= 8 or not has_typical_number
    if not repeat_count and (is_scale or all(number in range(1900, 2100) for number in numbers)):
        return False
    return bool(numbers) or repeat_count > len(first_row) / 2


def _parse_number(cell: str) -> float:
    """Return the magnitude of a number's leading digits, which is enough to compare cells."""
    return float(re.findall(r"[0-9]+(?:\.[0-9]+)?", cell.replace(",", "."))[0])


def get_default_column_names(column_count: int) -> list[str]:
    """Return x0, x1, …: the column names of an array."""
    return [f"x{index}" for index in range(column_count)]


def has_default_names(names: list[str]) -> bool:
    """Return whether `names` are those of an array, or pandas' 0, 1, …."""
    return names in (get_default_column_names(len(names)), list(map(str, range(len(names)))))


def normalize_column_names(header: Sequence[object]) -> list[str]:
    """Collapse whitespace and number the unnamed columns; raise InputError for duplicates."""
    names = [" ".join(str("" if name is None else name).split()) for name in header]
    counts = Counter(filter(None, names))
    if counts.total() > MAX_COLUMN_COUNT:
        raise InputError(f"it has {counts.total():,} columns; the limit is {MAX_COLUMN_COUNT:,}")
    for name, count in counts.items():
        if count > 1:
            raise InputError(
                f"{count} columns are named '{truncate_text(name)}'; column names must be unique. "
                "If the table has no header, specify --no-header"
            )
    return [name or f"{UNNAMED_PREFIX} {position}" for position, name in enumerate(names, start=1)]


def normalize_text(text: str) -> str:
    """Return the key that finds a name or category which has no exact match.

    It ignores letter case, extra whitespace and a trailing period, and equates 01 with 1.0, a
    date with its midnight, and the spellings that programs give one float.
    """
    folded = " ".join(unicodedata.normalize("NFKC", text).split()).casefold()
    folded = _EMPTY_TIME_PATTERN.sub("", folded)
    if _FLOAT_PATTERN.fullmatch(folded):
        return _normalize_float(float(folded))
    return _INTEGER_PATTERN.sub(r"\1", folded.removesuffix(".") or folded)


def _normalize_float(value: float) -> str:
    """A float32 that was widened, such as 0.10000000149011612, gets its own shortest digits."""
    with np.errstate(over="ignore"):
        narrowed = np.float32(value)
    return repr(float(str(narrowed)) if float(narrowed) == value else value)


def _normalize_name(name: str) -> str:
    """`numpy.savetxt` writes a comment mark before the first name."""
    return normalize_text(name.removeprefix("# "))


def find_column_indices(
    names: Sequence[str], requested_names: Sequence[str], known_names: Sequence[str] = ()
) -> list[int]:
    """Return the index in `names` of each requested name; raise InputError unless it is unique.

    known_names: those of different columns, so that t cannot stand in for a missing T.
    """
    exact = {name: [index] for index, name in enumerate(names)}
    known = set(known_names)
    similar = defaultdict(list)
    for index, name in enumerate(names):
        similar[_normalize_name(name)].append(index)

    def find_similar(name: str) -> list[int]:
        indices = similar[_normalize_name(name)]
        return [index for index in indices if not {name, names[index]} <= known]

    matches = {name: exact.get(name) or find_similar(name) for name in requested_names}
    if unresolved := [f"'{truncate_text(name)}'" for name in matches if len(matches[name]) != 1]:
        problem = "more than one column matches" if all(matches.values()) else "there is no column"
        raise InputError(
            f"{problem} {format_list(unresolved)}; the columns are {format_list(names, 30)}"
        )
    return [matches[name][0] for name in requested_names]
