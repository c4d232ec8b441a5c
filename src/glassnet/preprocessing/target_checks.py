"""The limits on a table's target as a whole, and warnings about it."""

from collections.abc import Callable

import numpy as np

from glassnet.errors import InputError
from glassnet.utils.formatting import format_list, format_number, truncate_text
from glassnet.utils.typing import Array

MAX_CLASS_COUNT = 1000
MAX_TARGET_COUNT = 1000
MAX_RARE_CLASS_SIZE = 2  # a class with at most this many rows is never held out
MIN_ROW_COUNT = 4

_MIN_OUTLIER_CHECK_ROWS = 30
_MAX_TARGET_MAGNITUDE = 1e100  # squared errors must stay within float64


def check_row_count(name: str, row_count: int, has_zero_weights: bool) -> None:
    """Raise InputError if too few rows have a value of the target `name`."""
    if row_count < MIN_ROW_COUNT:
        condition = " and a weight or exposure above zero" if has_zero_weights else ""
        raise InputError(
            f"training needs at least {MIN_ROW_COUNT} rows with a {truncate_text(name)}"
            f"{condition}; got {row_count} row(s)"
        )


def check_classes(name: str, y: Array, classes: list[object]) -> list[str]:
    """Return warnings on the class indices `y` (rows,); raise InputError if they are unusable."""
    name = truncate_text(name)
    if len(classes) > MAX_CLASS_COUNT:
        raise InputError(f"{name} has {len(classes):,} classes; the limit is {MAX_CLASS_COUNT:,}")
    class_sizes = np.bincount(y)
    if np.count_nonzero(class_sizes) < 2:
        raise InputError(f"{name} has only one class in the rows whose weight is above zero")
    is_rare = (class_sizes > 0) & (class_sizes <= MAX_RARE_CLASS_SIZE)
    rare_classes = [classes[index] for index in np.flatnonzero(is_rare)]
    if len(rare_classes) == len(classes) > 10:
        raise InputError(
            f"{name} has {len(classes):,} classes, and none has more than "
            f"{MAX_RARE_CLASS_SIZE} rows; there is nothing to learn"
        )
    if not rare_classes:
        return []
    return [f"These classes have one or two rows, kept for training: {format_list(rare_classes)}."]


def check_magnitude(name: str, y: Array) -> None:
    """Raise InputError if the values `y` (rows,) are too large or too small to be squared."""
    magnitude = np.abs(y).max()
    if magnitude and not 1 / _MAX_TARGET_MAGNITUDE < magnitude < _MAX_TARGET_MAGNITUDE:
        raise InputError(
            f"the largest magnitude in {truncate_text(name)} must be from "
            f"{1 / _MAX_TARGET_MAGNITUDE:g} to {_MAX_TARGET_MAGNITUDE:g}; got {magnitude:g}. "
            "Express it in another unit"
        )


def describe_outlier(name: str, y: Array, locate: Callable[[int], str]) -> list[str]:
    """Return a warning if one value, such as a stray total, dominates the squared error."""
    if len(y) < _MIN_OUTLIER_CHECK_ROWS:
        return []
    squared_deviations = (y - np.median(y)) ** 2
    row = squared_deviations.argmax()
    total = squared_deviations.sum()
    if not 0 < total - squared_deviations[row] < 0.1 * total:
        return []
    return [
        f"{locate(int(row))} has a {truncate_text(name)} of {format_number(y[row])}, which "
        "dominates the squared error. Remove it if it is a total or a typo."
    ]
