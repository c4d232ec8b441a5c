"""The target column of a table: its task, and its class labels in their type and spelling."""

import re
from typing import Any

import polars as pl

from glassnet.errors import InputError
from glassnet.io.layout import normalize_text
from glassnet.io.schema import (
    CATEGORY,
    DATE,
    NUMBER,
    Column,
    drop_missing,
    find_markers,
    infer_column_type,
)
from glassnet.utils.formatting import truncate_text

CLASSIFICATION = "classification"
REGRESSION = "regression"

_MAX_PERIOD_COUNT = 12  # so few dates, such as 2024Q1, are classes
_CLASS_NAME_PATTERN = re.compile(r"(?i)(^|[\W_])(class|label|category|type|класс)$")


def infer_target(
    name: str, cells: pl.Series, task: str | None, missing: tuple[str, ...] | None
) -> tuple[Column, str]:
    """Return a NUMBER column for regression or a CATEGORY column, and the evidence for that.

    cells: a sample of the unparsed target.
    task: the user's choice, if any. The evidence is "" if the task is given or unambiguous.
    missing: as in `Column`.
    """
    if missing:
        cells = cells.filter(~find_markers(cells, missing))
    column_type = infer_column_type(cells)
    if column_type == DATE and cells.dtype == pl.String and cells.n_unique() <= _MAX_PERIOD_COUNT:
        column_type = CATEGORY
    if column_type is None or (column_type == DATE and task != CLASSIFICATION):
        raise InputError(
            f"the target {truncate_text(name)} must contain numbers or classes; dates are "
            "classes only if the task is classification"
        )
    if column_type != NUMBER and task != REGRESSION:
        return Column(name, CATEGORY), ""
    text = drop_missing(cells)
    first, second = Column(name, NUMBER).infer_suffixes(text).parse_readings(cells)
    values = first.fill_null(second).drop_nulls().drop_nans()
    if column_type == CATEGORY and len(values) < len(text) / 2:
        raise InputError(f"regression needs numbers, but {truncate_text(name)} contains text")
    distinct_count = values.n_unique()
    if task:
        is_classification, reason = task == CLASSIFICATION, ""
    elif 2 in (distinct_count, text.n_unique()):
        is_classification, reason = True, "it has two values"
    elif (values == values.round()).all():
        may_be_classes = distinct_count <= 10 or bool(_CLASS_NAME_PATTERN.search(name))
        is_classification = may_be_classes and len(values) >= 3 * distinct_count
        reason = f"it has {distinct_count:,} distinct integer values"
    else:
        is_classification, reason = False, ""
    # Among numbers, a dash is a missing value too.
    dashes = dict.fromkeys("-–—", "") if is_classification and missing is None else {}
    return Column(name, CATEGORY if is_classification else NUMBER, aliases=dashes), reason


def restore_labels(spellings: list[str], dtype: Any, is_text_file: bool) -> dict[str, Any]:
    """Return the class label of each of `spellings`, sorted by label.

    dtype: of the unparsed target. Its values keep their type. A text file has no types, so its
        labels are numbers or booleans only if each prints as it was written, unlike 01 or 1.10.
    """
    if dtype == pl.Boolean:
        return {text: text == "true" for text in sorted(spellings)}
    if is_text_file and set(spellings) == {"False", "True"}:
        return {"False": False, "True": True}
    numbers = {text: _parse_literal(text) for text in spellings}
    if dtype.is_float():
        numbers = {text: float(text) for text in spellings}
    is_exact = len({*numbers.values()} - {None}) == len(numbers)
    if is_exact and (is_text_file or dtype.is_numeric()):
        return dict(sorted(numbers.items(), key=lambda item: item[1] or 0))
    return {text: text for text in sorted(spellings, key=lambda text: (normalize_text(text), text))}


def _parse_literal(text: str) -> int | float | None:
    if not re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]+)?", text):
        return None
    number = float(text) if "." in text else int(text)
    return number if str(number) == text else None
