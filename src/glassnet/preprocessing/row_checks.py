"""Checks of the targets, weights and exposures of rows. Each error names the row and the column."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from glassnet.errors import InputError
from glassnet.io.source import ReadLog, get_locations
from glassnet.nn.losses import LOSSES
from glassnet.utils.formatting import truncate_text
from glassnet.utils.typing import Array

type Locator = Callable[[int], str]  # describes where the row with this index is


class NamedValues(NamedTuple):
    """The parsed numbers (rows,) of a column, with NaN for a missing one."""

    name: str
    values: Array


def locate_index(row: int) -> str:
    """The `Locator` of a data frame or an array."""
    return f"at index {row}"


def locate_line(chunk: pl.DataFrame, row: int) -> str:
    """With `chunk` bound, the `Locator` of the rows that a `Source` gave."""
    return "in line " + " of ".join(map(str, get_locations(chunk).row(row)))


def check_nonnegative(role: str, column: NamedValues, locate: Locator, rows: Array | bool) -> None:
    """Raise InputError unless `column` is finite and >= 0 in the mask `rows`."""
    is_valid = np.isfinite(column.values) & (column.values >= 0)
    _check_cells(column, rows & ~is_valid, locate, f"{role} must be a number >= 0")


def find_usable_rows(
    has_target: Array,
    targets: Sequence[NamedValues],
    loss_name: str,
    weights: NamedValues | None,
    exposures: NamedValues | None,
    locate: Locator,
) -> Array:
    """Return the mask `has_target` (rows,) without the rows whose weight or exposure is 0.

    Raise InputError for an invalid cell in any other of its rows.

    targets: those of a regression; empty for classes.
    """
    is_usable = has_target
    if weights:
        check_nonnegative("a weight", weights, locate, is_usable)
        is_usable = is_usable & (weights.values > 0)
    if exposures:
        check_nonnegative("an exposure", exposures, locate, is_usable)
    loss = LOSSES[loss_name]
    for target in targets:
        is_missing = ~np.isfinite(target.values)
        _check_cells(target, is_usable & is_missing, locate, "a target must be a finite number")
        is_checked = is_usable
        if exposures:
            is_impossible = is_usable & (exposures.values == 0) & (target.values != 0)
            rule = f"with no exposure, {truncate_text(target.name)} must be 0"
            _check_cells(exposures, is_impossible, locate, rule)
            is_checked = is_usable & (exposures.values > 0)
        rule = f"the loss {loss_name} needs a target {loss.describe_domain()}"
        _check_cells(target, is_checked & loss.is_outside_domain(target.values), locate, rule)
    return is_usable & (exposures.values > 0) if exposures else is_usable


def log_unusable_rows(
    chunk: pl.DataFrame, has_target: Array, is_usable: Array, target_name: str, log: ReadLog
) -> None:
    """Record in `log` the rows of `chunk` that are not in the result of `find_usable_rows`."""
    log.drop_rows(chunk, pl.Series(~has_target), f"with no {truncate_text(target_name)}")
    log.drop_rows(chunk, pl.Series(has_target & ~is_usable), "with a weight or exposure of 0")


def _check_cells(column: NamedValues, is_invalid: Array, locate: Locator, rule: str) -> None:
    if is_invalid.any():
        row = int(is_invalid.argmax())
        value = column.values[row]
        state = "missing (NaN) or not a number" if np.isnan(value) else f"{value:g}"
        raise InputError(f"{truncate_text(column.name)} is {state} {locate(row)}; {rule}")
