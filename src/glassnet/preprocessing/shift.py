"""Columns whose values are not distributed as in training, for predictions and for the report.

A model stores little about its training rows, but each stored fact bounds a fraction: at most half
of them are above the median, at most half are much closer to it than is typical, and none is
outside the range. A column has shifted if the new rows clearly exceed such a bound.
"""

from collections.abc import Iterator, Sequence
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from glassnet.preprocessing.encoder import Encoder
from glassnet.utils.formatting import format_list, truncate_text
from glassnet.utils.sampling import draw_row_indices
from glassnet.utils.typing import Array

MIN_ROW_COUNT = 10

# The fractions of the rows that are tolerated. They allow for a small training set.
_MAX_NOVEL_FRACTION = 0.2
_MAX_ONE_SIDED_FRACTION = 0.75
_NEAR_FRACTION = 0.1  # of the typical distance from the median
_STANDARD_ERRORS = 2  # by which a fraction must exceed its limit
_FALSE_ALARM_RATE = 0.001  # of a prediction's warning, over all columns
_MAX_CATEGORY_COUNT = 100  # a column with more is expected to have new ones
_MAX_DESCRIBED_COLUMNS = 3
_MAX_SAMPLE_ROWS = 5000  # estimate a fraction to within about 1%


class ColumnShift(NamedTuple):
    """How many rows of one column meet a condition that few training rows met."""

    name: str
    affected_count: int
    row_count: int
    condition: str
    is_novel: bool  # whether no training row met the condition; otherwise at most half did

    @property
    def fraction(self) -> float:
        """The fraction of the rows that meet the condition."""
        return self.affected_count / self.row_count

    @property
    def is_significant(self) -> bool:
        """Whether `fraction` exceeds the tolerated one by more than its sampling error."""
        if self.row_count < MIN_ROW_COUNT:
            return False
        limit = _MAX_NOVEL_FRACTION if self.is_novel else _MAX_ONE_SIDED_FRACTION
        standard_error = sqrt(self.fraction * (1 - self.fraction) / self.row_count)
        return self.fraction - _STANDARD_ERRORS * standard_error > limit

    def compute_log_likelihood_ratio(self, training_row_count: int) -> float:
        """Return the evidence that these rows and the training rows differ, as in a G-test."""
        # The minimum and the maximum are themselves outside the range of the other rows.
        training_count = 2 if self.is_novel else training_row_count / 2
        samples = ((self.affected_count, self.row_count), (training_count, training_row_count))
        pooled = (self.affected_count + training_count, self.row_count + training_row_count)
        separate = sum(_compute_log_likelihood(*sample) for sample in samples)
        return separate - _compute_log_likelihood(*pooled)


class ShiftDetector:
    """Counts, over any number of slices, the rows that exceed the bounds of `encoder`.

    near_distances: from `compute_near_distances`; without them, no loss of spread is detected.
    category_labels: per column, the names to show instead of the encoder's categories.
    """

    def __init__(
        self,
        encoder: Encoder,
        near_distances: Array | None = None,
        category_labels: Sequence[Sequence[str]] | None = None,
    ) -> None:
        self._category_labels = category_labels or encoder.categories
        self._encoder = encoder
        self._row_count = 0
        column_count = len(encoder.columns)
        self._near_distances = np.zeros(column_count) if near_distances is None else near_distances
        # Per column: the values outside the range, above the median, below it, near it, missing.
        self._number_counts = np.zeros((column_count, 5), int)
        self._category_counts = {
            index: np.zeros(len(categories) + 1, int)
            for index, categories in enumerate(encoder.categories)
            if categories
        }
        self._minimums = np.full(column_count, np.nan)
        self._maximums = np.full(column_count, np.nan)

    def add_rows(self, matrix: Array) -> None:
        """Count the result of `Encoder.to_matrix`."""
        if not matrix.size:
            return
        low, median, high = self._encoder.number_statistics.T[..., None]
        is_near = (np.abs(matrix - median) < self._near_distances[:, None]) & (matrix != median)
        masks = ((matrix < low) | (matrix > high), matrix > median, matrix < median, is_near)
        self._number_counts += np.array([*masks, np.isnan(matrix)]).sum(axis=2, dtype=np.int32).T
        for index, counts in self._category_counts.items():
            counts += np.bincount(matrix[index].astype(int), minlength=len(counts))
        self._minimums = np.fmin(self._minimums, np.fmin.reduce(matrix, axis=1))
        self._maximums = np.fmax(self._maximums, np.fmax.reduce(matrix, axis=1))
        self._row_count += matrix.shape[1]

    def find_shifts(self) -> list[ColumnShift]:
        """Return the first significant shift of each column. Later dates are not a shift."""
        shifts = []
        for index in range(len(self._encoder.columns)):
            candidates = [*self._list_unseen_cells(index), *self._list_value_shifts(index)]
            shifts += [shift for shift in candidates if shift.is_significant][:1]
        return shifts

    def format_warnings(self, training_row_count: int) -> list[str]:
        """Return a message that names the shifted columns of rows to predict, if there are any.

        No loss can confirm these shifts, so the test is stricter than that of `find_shifts`. New
        categories and missing cells have their own messages. One familiar value in all rows is
        taken for a selection or a scenario, as in partial dependence; so is any one exposure.
        """
        # Only these columns can be significant; skipping the others keeps small batches fast.
        limits = np.array([_MAX_NOVEL_FRACTION, _MAX_ONE_SIDED_FRACTION, _MAX_ONE_SIDED_FRACTION])
        is_candidate = (self._number_counts[:, :3] > limits * self._row_count).any(axis=1)
        _, above_counts, below_counts, near_counts, _ = self._number_counts.T
        is_candidate |= near_counts > _MAX_ONE_SIDED_FRACTION * (above_counts + below_counts)
        min_ratio = log(len(limits) * len(is_candidate) / _FALSE_ALARM_RATE)
        is_varied = self._minimums < self._maximums
        is_input = ~np.isnan(self._encoder.number_statistics[:, 1])
        shifts = []
        for index in [*np.flatnonzero(is_candidate).tolist(), *self._category_counts]:
            shifts += [
                shift
                for shift in self._list_value_shifts(index)
                if shift.is_significant
                and ((shift.is_novel and is_input[index]) or is_varied[index])
                and shift.compute_log_likelihood_ratio(training_row_count) > min_ratio
            ][:1]
        if not shifts:
            return []
        return [
            f"These columns have shifted from training: {describe_shifts(shifts)} Check their "
            "units and source."
        ]

    def _list_unseen_cells(self, index: int) -> Iterator[ColumnShift]:
        encoder = self._encoder
        if 0 < len(encoder.categories[index]) <= _MAX_CATEGORY_COUNT:
            count = self._category_counts[index][-1]
            yield self._create_shift(index, count, "have a new category", is_novel=True)
        if encoder.ranges[index] and index not in encoder.columns_with_missing_flag:
            count = self._number_counts[index, -1]
            yield self._create_shift(index, count, "are missing, unlike in training", is_novel=True)

    def _list_value_shifts(self, index: int) -> Iterator[ColumnShift]:
        if categories := self._encoder.categories[index]:
            # Categories are sorted by frequency, so any but the first had at most half of the rows.
            counts = self._category_counts[index]
            mode = int(counts.argmax())
            if 0 < mode < len(categories):
                label = truncate_text(self._category_labels[index][mode])
                state = f'"{label}"' if categories[mode] else "missing"
                condition = f"are {state}, a minority in training"
                yield self._create_shift(index, counts[mode], condition, is_novel=False)
        elif self._encoder.ranges[index]:
            low, median, high = map(_format_value, self._encoder.number_statistics[index])
            outside_count, above_count, below_count, near_count, _ = self._number_counts[index]
            condition = f"are outside the training range, {low} to {high}"
            yield self._create_shift(index, outside_count, condition, is_novel=True)
            for count, side in ((above_count, "above"), (below_count, "below")):
                condition = f"are {side} the training median, {median}"
                yield self._create_shift(index, count, condition, is_novel=False)
            # Rescaling a column does not change a median of 0.
            distance = _format_value(self._near_distances[index])
            condition = f"other than {median} are within {distance} of it, unlike in training"
            shift = self._create_shift(index, near_count, condition, is_novel=False)
            yield shift._replace(row_count=int(above_count + below_count))

    def _create_shift(self, index: int, count: int, condition: str, is_novel: bool) -> ColumnShift:
        name = self._encoder.columns[index].name
        return ColumnShift(name, int(count), self._row_count, condition, is_novel)


def compute_near_distances(encoder: Encoder, quantiles: Array) -> Array:
    """Return, per column, a distance from the median that few other training values are within.

    quantiles: (levels, columns), evenly spaced quantiles of the training rows, in any order.
    """
    distances = np.abs(quantiles - encoder.number_statistics[:, 1]).T
    nonzero_rows = (np.sort(row[row > 0]) for row in distances)
    typical = [row[(len(row) - 1) // 2] if len(row) else 0 for row in nonzero_rows]
    return np.array([_NEAR_FRACTION * distance for distance in typical])


def sample_matrix_rows(matrix: Array) -> Array:
    """Return enough rows of `matrix` (columns, rows) to detect a shift, at a bounded cost."""
    row_count = matrix.shape[1]
    if row_count <= _MAX_SAMPLE_ROWS:
        return matrix
    rows = draw_row_indices(row_count, _MAX_SAMPLE_ROWS)
    return matrix.take(np.sort(rows), axis=1)


def describe_shifts(shifts: list[ColumnShift]) -> str:
    """Return a list of the columns of `shifts`, with details of the largest, and a period."""
    shifts = sorted(shifts, key=lambda shift: (not shift.is_novel, -shift.fraction))
    parts = [
        f"{truncate_text(shift.name)} ({shift.fraction:.0%} of its values {shift.condition})"
        for shift in shifts[:_MAX_DESCRIBED_COLUMNS]
    ]
    if other_names := [shift.name for shift in shifts[_MAX_DESCRIBED_COLUMNS:]]:
        parts.append(f"and {len(other_names)} more: {format_list(other_names)}")
    return "; ".join(parts) + "."


def _compute_log_likelihood(count: float, total: float) -> float:
    """Return the binomial log-likelihood of `count` in `total`, at the best probability."""
    return sum(part * log(part / total) for part in (count, total - count) if part > 0)


def _format_value(value: float) -> str:
    """Format a column's value. A year, for one, must not get a separator or a fraction."""
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
