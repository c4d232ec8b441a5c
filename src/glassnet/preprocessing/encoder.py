"""Encoding of parsed columns as network inputs. `encoder_fitting` computes the statistics."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from glassnet.io.schema import BOOLEAN, CATEGORY, DATE, TEXT, Column
from glassnet.io.source import ReadLog
from glassnet.preprocessing.categories import MISSING_INDEX, UNKNOWN_INDEX, CategoryLookup
from glassnet.preprocessing.differences import Difference
from glassnet.preprocessing.parallel import list_blocks, map_columns
from glassnet.preprocessing.text import TextScorer, log_unfamiliar_texts
from glassnet.preprocessing.transforms import (
    FLAG_INPUT,
    InputTransform,
    TransformGroup,
    group_transforms,
)
from glassnet.utils.typing import Array

SCALINGS = ("robust", "standard", "minmax", "none")

_BLOCK_CELLS = 50_000  # are encoded at a time, so that the intermediate arrays stay in the cache
_OUTLIER_SPANS = 4  # a number this many ranges from the middle of its range is reported
# Equal to the index of the most frequent category. Only `find_missing_cells` reads its sign.
_IMPUTED_INDEX = -0.0
_IMPUTED_VALUES = {CATEGORY: "the most frequent category", TEXT: "a text of median score"}


@dataclass
class Encoder:
    """A fitted mapping from parsed columns to network inputs.

    columns: each has one number per row. The table's columns come first. The number of a text
        is its first score, and each further score is a further column of the same name. The
        last columns are those of `differences`.
    categories: per column, its categories by descending frequency; empty unless it is categorical.
        The index after the last one denotes a category that is unknown, or too rare to be stored.
    ranges: per column, [minimum, maximum] in training; empty unless it is numeric.
    transforms: one per network input.
    text_scorers: one per text column of the table.
    differences: of two of the table's columns each.
    """

    columns: list[Column]
    categories: list[list[str]]
    ranges: list[list[float]]
    transforms: list[InputTransform]
    text_scorers: list[TextScorer] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)

    @cached_property
    def differences_by_index(self) -> dict[int, Difference]:
        """The `differences`, by their indices in `columns`."""
        return dict(enumerate(self.differences, len(self.columns) - len(self.differences)))

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        """The name of each of the table's columns."""
        return tuple(column.name for column in self.table_columns)

    @cached_property
    def table_columns(self) -> list[Column]:
        """The `columns` that are not derived from others."""
        return self.columns[: len(self.column_groups)]

    @cached_property
    def column_groups(self) -> list[list[int]]:
        """For each of the table's columns, its indices in `columns`: one, or one per score."""
        groups = {index: [index] for index in range(len(self.columns) - len(self.differences))}
        for scorer in self.text_scorers:
            for index in scorer.column_indices[1:]:
                groups[scorer.column_indices[0]] += groups.pop(index)
        return list(groups.values())

    @cached_property
    def category_lookups(self) -> list[CategoryLookup]:
        """The lookup of each column's categories."""
        return list(map(CategoryLookup, self.categories, self.columns))

    @cached_property
    def columns_to_parse(self) -> list[Column]:
        """The table's columns, where one of only 0 and 1 also accepts true and false."""
        numeric = {item.column_index for item in self.transforms if item.input_type != FLAG_INPUT}
        return [
            column._replace(column_type=BOOLEAN)
            if self.ranges[index] in ([0, 1], [1, 1]) and index not in numeric
            else column
            for index, column in enumerate(self.table_columns)
        ]

    @cached_property
    def columns_with_missing_flag(self) -> set[int]:
        """The indices of the numeric columns that had missing values in training."""
        transforms = chain(self.transforms, *(item.sources for item in self.transforms))
        return {item.column_index for item in transforms if item.formula in ("missing", "is_not")}

    @cached_property
    def _check_box_values(self) -> dict[int, float]:
        """By column index, the one value, 0 or 1, that a column had in training besides blanks."""
        flags = (item for item in self.transforms if item.formula == "is_not")
        return {item.column_index: item.constants[0] for item in flags}

    @cached_property
    def input_indices_by_column(self) -> list[list[int]]:
        """For each of `columns`, the indices of the transforms that depend on it."""
        input_indices: list[list[int]] = [[] for _ in self.columns]
        for input_index, transform in enumerate(self.transforms):
            for column_index in transform.column_indices:
                input_indices[column_index].append(input_index)
        return input_indices

    @cached_property
    def number_statistics(self) -> Array:
        """The minimum, median and maximum in training (columns, 3); NaN unless it is a number."""
        statistics = np.array([item or [np.nan] * 2 for item in self.ranges], float)
        medians = np.full(len(statistics), np.nan)
        for item in self.transforms:
            if item.formula in ("linear", "squashed") and self.ranges[item.column_index]:
                medians[item.column_index] = item.constants[0]
        return np.insert(statistics, 1, medians, axis=1)

    @cached_property
    def _transform_groups(self) -> list[TransformGroup]:
        return group_transforms(self.transforms)

    @cached_property
    def _regular_ranges(self) -> tuple[Array, Array]:
        """The lowest and highest values (columns, 1) for which there is nothing to report."""
        bounds = np.tile([-np.inf, np.inf], (len(self.columns), 1))
        for index, value_range in enumerate(self.ranges):
            if self.columns[index].column_type == CATEGORY:
                bounds[index, 0] = 0
            elif index in self._check_box_values:
                bounds[index] = self._check_box_values[index]
            elif self.columns[index].column_type == BOOLEAN:
                bounds[index] = 0, 1
            elif value_range:
                low, high = value_range
                margin = _OUTLIER_SPANS * (high - low)
                bounds[index] = (low + high) / 2 - margin, (low + high) / 2 + margin
        return bounds[:, :1].copy(), bounds[:, 1:].copy()

    @cached_property
    def _missing_indices(self) -> Array:
        """The index of a missing category (columns, 1); NaN for a column of another type."""
        pairs = zip(self.columns, self.category_lookups, strict=True)
        return np.array(
            [
                [lookup.missing_index if column.column_type == CATEGORY else np.nan]
                for column, lookup in pairs
            ]
        )

    def get_value_range(self, column_index: int) -> list[float]:
        """Return the [minimum, maximum] in training of a number or date; otherwise empty."""
        if self.columns[column_index].column_type != DATE:
            return self.ranges[column_index]
        trend = next(item for item in self.transforms if item.column_index == column_index)
        _, center, scale, low, high = trend.constants
        return [center + low * scale, center + high * scale]

    def find_missing_cells(self, matrix: Array) -> Array:
        """Return a mask (columns, rows) of the cells of `to_matrix`'s result that were missing."""
        is_category = ~np.isnan(self._missing_indices)
        is_missing_category = np.signbit(matrix) | (matrix == self._missing_indices)
        return np.where(is_category, is_missing_category, np.isnan(matrix))

    def to_matrix(self, parsed: Sequence[Any], log: ReadLog, expects_missing: bool) -> Array:
        """Convert parsed columns to numbers or category indices, as float64 (columns, rows).

        parsed: for each of `columns_to_parse`, a series, or a list with None for a missing value.
        log: receives missing values, unknown categories, numbers far outside their range, and
            unfamiliar texts.
        expects_missing: if true, `log` does not receive some missing values in a column that had
            them in training too.
        """
        parsed = self._score_texts(parsed, log) if self.text_scorers else parsed
        row_count = len(parsed[0])
        matrix = np.empty((len(self.columns), row_count))
        low, high = self._regular_ranges

        def fill_columns(block: slice) -> None:
            values = matrix[block]
            lookups = self.category_lookups[block]
            values[:] = _convert_to_numbers(self.columns[block], lookups, parsed[block])
            is_regular = (values >= low[block]) & (values <= high[block])
            # A missing value that has a category of its own is regular too, but may be reported.
            is_regular &= values != self._missing_indices[block]
            if np.count_nonzero(is_regular) == values.size:
                return
            for index in (block.start + np.flatnonzero(~is_regular.all(axis=1))).tolist():
                if index < len(self.column_groups):
                    self._resolve_column(index, matrix[index], parsed[index], log, expects_missing)

        blocks = list_blocks(len(parsed), 1 + _BLOCK_CELLS // (row_count or 1))
        map_columns(fill_columns, blocks, row_count)  # each column has its own entries in `log`
        for index, difference in self.differences_by_index.items():
            matrix[index] = difference.compute_values(matrix)
            self._resolve_outliers(index, matrix[index], log)
        return matrix

    def _score_texts(self, parsed: Sequence[Any], log: ReadLog) -> list[Any]:
        """Return `parsed` with the first scores in place of its texts, and then the others."""
        series_by_index = dict(enumerate(parsed))
        for scorer in self.text_scorers:
            first_index = scorer.column_indices[0]
            scores, is_unfamiliar = scorer.score_texts(parsed[first_index])
            log_unfamiliar_texts(self.columns[first_index].name, is_unfamiliar, log)
            series_by_index |= zip(scorer.column_indices, map(pl.Series, scores), strict=True)
        return [series_by_index[index] for index in range(len(series_by_index))]

    def _resolve_column(
        self, index: int, values: Array, cells: Any, log: ReadLog, expects_missing: bool
    ) -> None:
        """Report the irregular `values` of column `index`, and resolve its indices in place."""
        name = self.columns[index].name
        if self.columns[index].column_type == CATEGORY:
            missing_index = self.category_lookups[index].missing_index
            missing_count = np.count_nonzero(values == missing_index)
            had_missing = missing_index != MISSING_INDEX
            rows = np.flatnonzero(values == UNKNOWN_INDEX)
            if rows.size:
                unknown = [cells[int(rows[0])]] * rows.size
                log.add_cells(name, unknown, "value(s) rare or not seen in training", "unknown")
            resolved = resolve_category_indices(values, len(self.categories[index]))
            values[:] = np.where(values == MISSING_INDEX, _IMPUTED_INDEX, resolved)
        else:
            missing_count = np.count_nonzero(np.isnan(values))
            had_missing = index in self.columns_with_missing_flag
            if index in self._check_box_values:
                values[values == 1 - self._check_box_values[index]] = np.nan
            self._resolve_outliers(index, values, log)
        if missing_count and not (expects_missing and had_missing and missing_count < len(values)):
            fill = _IMPUTED_VALUES.get(self.columns[index].column_type, "the median")
            inputs = (self.transforms[item] for item in self.input_indices_by_column[index])
            has_flag = any(item.formula == "newly_missing" for item in inputs)
            if has_flag or index in chain(*self.differences):  # then other inputs mark the blank
                fill = "missing"
            counted_as = "missing, as in training" if had_missing else fill
            log.add_cells(name, [None] * missing_count, "missing cell(s)", counted_as)

    def _resolve_outliers(self, index: int, values: Array, log: ReadLog) -> None:
        """Report the numbers of column `index` that are far outside its range."""
        low, high = self._regular_ranges
        is_outlier = (values < low[index]) | (values > high[index])
        if not is_outlier.any():
            return
        name = self.columns[index].name
        if self.columns[index].column_type == BOOLEAN:
            log.add_cells(name, values[is_outlier], "number(s) other than 0 and 1", "missing")
            values[is_outlier] = np.nan
        else:
            problem = "value(s) far outside the training range {:g} to {:g}"
            log.add_cells(name, values[is_outlier], problem.format(*self.ranges[index]), "valid")

    @np.errstate(over="ignore")  # the transforms clip overflowed values
    def encode(self, matrix: Array, dtype: Any = np.float32) -> Array:
        """Return the inputs (rows, transforms) for `to_matrix`'s result."""
        row_count = matrix.shape[1]
        block_size = max(64, _BLOCK_CELLS // len(matrix))
        if row_count > block_size:
            starts = range(0, row_count, block_size)
            blocks = (matrix[:, row : row + block_size] for row in starts)
            return np.vstack([self.encode(block, dtype) for block in blocks])
        inputs = np.empty((len(self.transforms), row_count), dtype)
        for input_indices, transform in self._transform_groups:
            inputs[input_indices] = transform.apply(matrix.__getitem__, np)
        return np.ascontiguousarray(inputs.T)


def _convert_to_numbers(
    columns: Sequence[Column], lookups: Sequence[CategoryLookup], parsed: Sequence[Any]
) -> list[Any]:
    """Return each of `parsed` as an array or a list of numbers or category indices."""
    numbers: list[Any] = []
    for column, lookup, cells in zip(columns, lookups, parsed, strict=True):
        if type(cells) is not list:
            is_category = column.column_type == CATEGORY
            numbers.append(lookup.find_indices(cells) if is_category else cells.to_numpy())
        elif column.column_type == CATEGORY:
            numbers.append([lookup.find_index(cell) for cell in cells])
        else:
            numbers.append(cells)
    return numbers


def resolve_category_indices(indices: Array, category_count: int) -> Array:
    """Put unknown values after the last category, and impute missing ones with the first."""
    return np.where(indices == UNKNOWN_INDEX, category_count, np.maximum(indices, 0))
