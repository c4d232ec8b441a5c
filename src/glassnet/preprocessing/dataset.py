"""The labeled table: parsed feature columns and their targets."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from glassnet.io.schema import TEXT, Column
from glassnet.preprocessing.parallel import map_row_blocks
from glassnet.utils.typing import Array


class ColumnRoles(NamedTuple):
    """The user's assignment of types and roles to columns.

    column_types: by column name, one of `COLUMN_TYPES` or "ignore"; overrides type inference.
    target: the name of the target, or those of several numeric ones.
    task: `CLASSIFICATION` or `REGRESSION`; None to infer it from the target.
    group_column, time_column: the columns that determine the holdout split and the folds, if any.
    weight_column, exposure_column: those of the rows' sample weights and exposures, if any.
    loss: the name of a regression's loss, whose domain the targets must be in.
    """

    column_types: Mapping[str, str] = {}
    target: str | tuple[str, ...] = ""
    task: str | None = None
    group_column: str | None = None
    time_column: str | None = None
    weight_column: str | None = None
    exposure_column: str | None = None
    loss: str = "squared_error"

    @property
    def target_names(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else self.target


@dataclass
class LabeledTable:
    """Parsed feature columns with their target. Each array has shape (rows,).

    columns: the selected feature columns; then, if `has_exposure`, the exposure column.
    frame: their parsed values, in the same order. Its own column names are arbitrary.
    excluded_columns: the reason for excluding each other column, by name.
    column_names: the selected and the excluded columns, in source order.
    y: class indices, or target values; (rows, targets) if there are `other_targets`.
    classes: the class labels; empty for regression.
    task_reason: the evidence for the task, if it was inferred.
    row_numbers: the 1-based number of each row in the source.
    group_column, time_column: the columns that `groups` and `times` were read from, if any.
    groups: group IDs, for a split by group; with a `group_column`, indices into `group_names`.
    group_candidates: the names of the repeating IDs, also if they are too rare to be features.
    times: the values of the time column, for a chronological split.
    partition_sizes: the row count of each partition, if this is a sample of a partitioned table.
    sample_weights: all above 0, like the exposures: a row with 0 is not in the table.
    weight_column: the column that they were read from, if any.
    """

    columns: list[Column]
    frame: pl.DataFrame
    excluded_columns: dict[str, str]
    column_names: list[str]
    warnings: list[str]
    target: Column
    y: Array = field(default_factory=lambda: np.empty(0))
    classes: list[Any] = field(default_factory=list)
    task_reason: str = ""
    row_numbers: Array = field(default_factory=lambda: np.empty(0))
    group_column: Column | None = None
    time_column: Column | None = None
    group_names: list[str] = field(default_factory=list)
    groups: Array | None = None
    times: Array | None = None
    partition_sizes: list[int] = field(default_factory=list)
    other_targets: list[Column] = field(default_factory=list)
    sample_weights: Array | None = None
    weight_column: Column | None = None
    has_exposure: bool = False
    group_candidates: list[str] = field(default_factory=list)

    @property
    def targets(self) -> list[Column]:
        return [self.target, *self.other_targets]

    @property
    def first_target(self) -> Array:
        """(rows,): `y`, or its first column."""
        return self.y[:, 0] if self.other_targets else self.y

    @property
    def exposure_index(self) -> int | None:
        return len(self.columns) - 1 if self.has_exposure else None

    @property
    def exposures(self) -> Array | None:
        return self.frame[:, -1].to_numpy() if self.has_exposure else None

    @property
    def rates(self) -> Array:
        """The numeric targets per unit of exposure, or else themselves: (rows, targets)."""
        return compute_rates(self.y, self.exposures)

    @property
    def rate_weights(self) -> Array | None:
        """The weights of `rates`, whose variance falls with the exposure; None if all are 1."""
        return multiply_weights(self.sample_weights, self.exposures)

    def drop_times(self) -> "LabeledTable":
        """Return this table, to be split without regard to time."""
        return replace(self, times=None)

    def drop_texts(self) -> "LabeledTable":
        """Return this table without its columns of free text."""
        indices = [index for index, item in enumerate(self.columns) if item.column_type != TEXT]
        columns = [self.columns[index] for index in indices]
        return replace(self, columns=columns, frame=self.frame[:, indices])

    @property
    def total_row_count(self) -> int:
        """The row count of the full table, of which this may be a sample."""
        return sum(self.partition_sizes) or len(self.y)

    @cached_property
    def row_hashes(self) -> Array:
        """A hash of the feature columns of each row, for detecting duplicates."""
        blocks = map_row_blocks(lambda rows: self.frame[rows].hash_rows(), len(self.frame))
        return pl.concat(blocks).to_numpy()


def compute_rates(y: Array, exposures: Array | None) -> Array:
    """Return `y` as (rows, targets), divided by the `exposures` (rows,) if there are any."""
    values = y[:, None] if y.ndim == 1 else y
    return values if exposures is None else values / exposures[:, None]


def multiply_weights(*factors: Array | None) -> Array | None:
    """Return the product of the `factors` (rows,) that are not None; None if all are."""
    arrays = [factor for factor in factors if factor is not None]
    return np.prod(arrays, axis=0, dtype=float) if arrays else None


def select_rows(values: Array | None, rows: Array | slice) -> Array | None:
    """Return `values[rows]`, or None for None."""
    return None if values is None else values[rows]
