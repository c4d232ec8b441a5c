"""Selection of the feature columns and their types. The user can override both.

The reasons for excluding a column are stored in model files, so their text must not change.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from glassnet.errors import InputError
from glassnet.io.layout import UNNAMED_PREFIX, find_column_indices, has_default_names
from glassnet.io.schema import (
    CATEGORY,
    COLUMN_TYPES,
    DATE,
    NUMBER,
    TEXT,
    Column,
    drop_missing,
    find_markers,
    infer_column_type,
)
from glassnet.io.source import ReadLog
from glassnet.preprocessing.categories import (
    MIN_NAMED_ROW_COUNT,
    count_categories,
    select_named_categories,
)
from glassnet.preprocessing.parallel import map_columns
from glassnet.utils.formatting import format_list, truncate_text
from glassnet.utils.validation import check_choice

MAX_CATEGORY_COUNT = 100_000
IGNORE = "ignore"  # accepted instead of a column type

_IDENTIFIER_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(id|uid|rownames?|unnamed)([\W_]|$)|^(no|nr|number|row|key|code|номер)\W*$)"
    r"|[a-z](Id|ID)$|^(ID[A-Z]?[a-z]|[Ii]d[A-Z]|[#№]$)"
)
# Such as "Order number", but also "Lines of code".
_POSSIBLE_IDENTIFIER_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(no|nr|number|index|key|code|row|phone|номер)\W*$"
    r"|^(no|nr|номер)[\W_](?![\W_]*of[\W_]))|[a-z](No|Nr|Number)$|^[#№](?![\W_]*of[\W_])"
)
# What the index of a data frame is called in a file. After a concatenation, its values repeat.
_INDEX_NAME_PATTERN = re.compile(
    rf"{UNNAMED_PREFIX} 1|Unnamed: 0(\.\d+)?|__index_level_\d+__|index|level_0|\.\.\.1"
)
_MIN_INDEX_VALUE_COUNT = 20
_GROUP_NAME_PATTERN = re.compile(r"(?i:(^|[\W_])id$)|[a-z](Id|ID)$")
_MEASUREMENT_NAME_PATTERN = re.compile(r"(?i)year|month|week|day|hour|time|\bage|rank|^[tx]$")
_TIME_WORDS = "year|quarter|season|month|week|day|date|hour|time|period|step|frame|cycle"
_ORDINAL_NAME_PATTERN = re.compile(rf"((^|[\W_])|(?<=[a-z])(?=[A-Z]))(?i:({_TIME_WORDS})[\W_]?id)$")
_COMPACT_DATE_PATTERN = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])?(\.0)?$"
_NUMBER_LIST_PATTERN = r"^\d+([,;| ] ?\d+)*$"
_MAX_NUMERIC_CODE_COUNT = 12  # a network learns so few IDs from one number

# Scripts without spaces between words.
_CJK_CHARACTERS = r"\p{Han}\p{Hiragana}\p{Katakana}"
_UNSPACED_LETTERS = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# What counts as a word. Names and codes are mostly capitalized words and digits.
_WORD_WEIGHTS = {
    rf"(^|\s)[\p{{Ll}}\p{{Lo}}--{_CJK_CHARACTERS}{_UNSPACED_LETTERS}]": 1,
    r"(^|\s)\p{Lu}": 1 / 2,
    f"[{_CJK_CHARACTERS}]": 1 / 2,
    f"[{_UNSPACED_LETTERS}]": 1 / 6,
}
_MIN_MEAN_WORD_COUNT = 4
_MIN_FREQUENT_FRACTION = 0.9  # of the words of short texts
_WORD_COUNT_SAMPLE_SIZE = 1000


class ColumnSelection(NamedTuple):
    """The feature columns, and the reason for excluding each other column, by name."""

    columns: list[Column]
    excluded_columns: dict[str, str]

    def exclude_columns(self, reasons: Mapping[str, str | None]) -> "ColumnSelection":
        """Exclude each column that has a reason; raise InputError if no column remains."""
        excluded = self.excluded_columns | {
            name: reason for name, reason in reasons.items() if reason
        }
        columns = [column for column in self.columns if column.name not in excluded]
        if not columns:
            message = "there is no feature column to learn from"
            if excluded:
                descriptions = [f"{name} ({reason})" for name, reason in excluded.items()]
                message += f"; excluded: {format_list(descriptions)}"
            raise InputError(message)
        return ColumnSelection(columns, excluded)

    def exclude_uninformative(self, parsed: list[pl.Series]) -> "ColumnSelection":
        """Exclude the columns with nothing to learn. Unnamed empty columns are not reported.

        parsed: all rows of each column, since a sample may lack a rare value.
        """
        pairs = list(zip(self.columns, parsed, strict=True))
        reasons = map_columns(lambda pair: _describe_uninformative(*pair), pairs, len(parsed[0]))
        columns, excluded = self.exclude_columns(
            {column.name: reason for column, reason in zip(self.columns, reasons, strict=True)}
        )
        reported = {
            name: reason
            for name, reason in excluded.items()
            if not (reason == "empty" and name.startswith(UNNAMED_PREFIX))
        }
        return ColumnSelection(columns, reported)


def resolve_column_types(names: list[str], column_types: Mapping[str, str]) -> dict[str, str]:
    """Return the user's `column_types`, validated, under the spellings in `names`."""
    indices = find_column_indices(names, list(map(str, column_types)))
    resolved: dict[str, str] = {}
    for index, (name, column_type) in zip(indices, column_types.items(), strict=True):
        check_choice(name, column_type, (*COLUMN_TYPES, IGNORE))
        if resolved.setdefault(names[index], column_type) != column_type:
            raise InputError(f"column {truncate_text(name)} can have only one type")
    return resolved


def select_columns(
    sample: Mapping[str, pl.Series],
    explicit_types: Mapping[str, str],
    group_column: str | None,
    time_column: str | None,
    missing: tuple[str, ...] | None,
    log: ReadLog,
) -> ColumnSelection:
    """Infer the type of each unparsed column of `sample`, and exclude the uninformative ones.

    explicit_types: by name, a type or `IGNORE`; overrides the inference and the exclusion rules.
    group_column: the name of the column to split by, which is not a feature.
    time_column: the name of the column that orders the rows.
    missing: as in `Column`.
    log: receives each exclusion that may be wrong.
    """
    annotation_columns = _find_annotation_columns(sample)
    # The columns of an array are all features.
    may_have_identifiers = len(sample) > 1 and not has_default_names(list(sample))
    columns = []
    reasons: dict[str, str | None] = {}
    for name, cells in sample.items():
        if missing:
            cells = cells.filter(~find_markers(cells, missing))
        column_type = explicit_types.get(name) or infer_column_type(cells)
        if column_type is None:
            reasons[name] = f"of type {cells.dtype}"
            continue
        if column_type == IGNORE:
            reasons[name] = "as asked"
            continue
        if column_type == CATEGORY and name not in explicit_types and _is_free_text(cells):
            column_type = TEXT
        if column_type == NUMBER and name not in explicit_types and _has_compact_dates(cells):
            column_type = DATE
        column = Column(name, column_type)
        columns.append(column)
        if name in explicit_types:
            _check_parsable(column, cells)
        elif name == group_column:
            reasons[name] = "it names the groups"
        elif name in annotation_columns:
            reasons[name] = "notes beside the table"
        elif may_have_identifiers and _is_identifier(column, cells, log):
            reasons[name] = "an identifier"
        elif column_type == NUMBER and name != time_column and _has_codes(name, cells):
            columns[-1] = Column(name, CATEGORY)
    return ColumnSelection(columns, excluded_columns={}).exclude_columns(reasons)


def is_group_candidate(name: str, series: pl.Series) -> bool:
    """Return whether the column `name` is a repeating ID, such as a patient's.

    Rows that have the same ID may leak information across a random split.
    """
    return bool(_GROUP_NAME_PATTERN.search(name)) and 10 <= series.n_unique() < len(series) / 1.5


def _has_compact_dates(cells: pl.Series) -> bool:
    """Return whether `cells` are like 20240305, in several months, or 202403, in several years."""
    # A few cells rule out nearly all columns, without the cost of converting them.
    if not any(re.fullmatch(_COMPACT_DATE_PATTERN, str(cell)) for cell in cells.drop_nulls()[:5]):
        return False
    text = drop_missing(cells).unique().str.strip_suffix(".0")
    if len(text) < 4 or not text.str.contains(_COMPACT_DATE_PATTERN).all():
        return False
    dates = (text + "01").str.head(8).str.to_date("%Y%m%d", strict=False)
    return not dates.has_nulls() and text.str.head(-2).n_unique() > 1


def _has_codes(name: str, cells: pl.Series) -> bool:
    """Return whether the numbers `cells` are IDs without an order, unlike those of `week_id`."""
    if not _GROUP_NAME_PATTERN.search(name) or _ORDINAL_NAME_PATTERN.search(name):
        return False
    text = drop_missing(cells)
    # Rare IDs would be pooled, whereas a number at least keeps their order.
    is_repeated = _MAX_NUMERIC_CODE_COUNT < text.n_unique() <= len(text) / MIN_NAMED_ROW_COUNT
    return is_repeated and text.str.contains(r"^-?\d+(\.0+)?$").all()


def _is_free_text(cells: pl.Series) -> bool:
    """Return whether most cells are too rare to be a category, and have several words.

    Two words suffice if they nearly all recur in other cells, as in job titles or lists of tags.
    """
    text = drop_missing(cells)
    distinct = text.unique(maintain_order=True).head(_WORD_COUNT_SAMPLE_SIZE)
    word_count = sum(
        weight * int(distinct.str.count_matches(pattern).sum())
        for pattern, weight in _WORD_WEIGHTS.items()
    )
    is_long = word_count >= _MIN_MEAN_WORD_COUNT * max(len(distinct), 1)
    if not (is_long or _has_small_vocabulary(distinct)):
        return False
    counts = count_categories(text)
    return sum(counts.get(name, 0) for name in select_named_categories(counts)) < len(text) / 2


def _has_small_vocabulary(texts: pl.Series) -> bool:
    """Return whether the distinct `texts` combine a few words, unlike names, addresses or codes."""
    words = texts.str.extract_all(r"\w+").explode(empty_as_null=False)
    lengths = texts.str.count_matches(r"\d+")  # constant in a telephone number or a postal code
    is_list = lengths.n_unique() > 2 and texts.str.contains(_NUMBER_LIST_PATTERN).all()
    counts = words.filter(~words.str.contains(r"\d") | is_list).unique_counts().to_numpy()
    frequent_fraction = counts[counts >= MIN_NAMED_ROW_COUNT].sum() / max(len(words), 1)
    return len(words) >= 2 * len(texts) and bool(frequent_fraction >= _MIN_FREQUENT_FRACTION)


def _is_identifier(column: Column, cells: pl.Series, log: ReadLog) -> bool:
    """Detect identifiers in a sample: they do not generalize, and in sorted rows they leak."""
    name = column.name
    if column.column_type == CATEGORY:
        text = drop_missing(cells)
        return len(text) >= 5 and text.n_unique() > 0.95 * len(text)
    is_index = _INDEX_NAME_PATTERN.fullmatch(name) and cells.n_unique() >= _MIN_INDEX_VALUE_COUNT
    if column.column_type != NUMBER or not (is_index or cells.n_unique() >= 0.9 * cells.count()):
        return False
    values = cells.cast(pl.Float64, strict=False).drop_nulls()
    if len(values) < 0.9 * cells.count():
        values = column.parse_readings(cells)[0].drop_nulls()
    if len(values) < 5 or (values % 1 != 0).any():
        return False
    is_unique = values.n_unique() > 0.99 * len(values)
    if is_index or (is_unique and _IDENTIFIER_NAME_PATTERN.search(name)):
        return True
    is_counter = len(values) >= 30 and np.ptp(values.to_numpy()) < 1.5 * len(values)
    is_counter &= not _MEASUREMENT_NAME_PATTERN.search(name)
    if not (is_unique and (is_counter or _POSSIBLE_IDENTIFIER_NAME_PATTERN.search(name))):
        return False
    log.add_notes(
        f"{truncate_text(name)} is left out as an identifier, since its whole numbers all differ. "
        "If it is a measurement, specify the column type number."
    )
    return True


def _find_annotation_columns(sample: Mapping[str, pl.Series]) -> set[str]:
    """Return the nearly empty columns that are unnamed or follow an empty, unnamed column."""
    names = set()
    is_after_gap = False
    for name, series in sample.items():
        is_unnamed = name.startswith(UNNAMED_PREFIX)
        if not (is_unnamed or is_after_gap):
            continue
        value_count = (drop_missing(series) if series.dtype == pl.String else series).count()
        is_sparse = value_count < len(series) / 4
        is_after_gap = is_sparse and (is_after_gap or (is_unnamed and not value_count))
        if is_sparse and value_count:
            names.add(name)
    return names


def _check_parsable(column: Column, cells: pl.Series) -> None:
    """Raise InputError if `cells` has text, and none of it parses as the requested type."""
    if cells.dtype != pl.String or column.column_type in (CATEGORY, TEXT):
        return
    text = drop_missing(cells)
    readings = column.infer_suffixes(text).parse_readings(text)
    if len(text) and not any(map(pl.Series.count, readings)):
        raise InputError(
            f"no value of {truncate_text(column.name)}, such as '{truncate_text(text[0])}', "
            f"is a {column.column_type}"
        )


def _describe_uninformative(column: Column, series: pl.Series) -> str | None:
    if not series.count():
        return "empty"
    if series.dtype != pl.Categorical:
        return "constant" if series.min() == series.max() and not series.has_nulls() else None
    counts = count_categories(series)
    if len(counts) == 1:
        return "constant"
    categories = select_named_categories(counts)
    if len(categories) > MAX_CATEGORY_COUNT:
        raise InputError(
            f"{truncate_text(column.name)} has {len(categories):,} categories; the limit is "
            f"{MAX_CATEGORY_COUNT:,}. Exclude it with --ignore"
        )
    return None if any(categories) else "all its categories are rare"
