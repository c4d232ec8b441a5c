"""The errors of rows that are unlike the training rows, estimated from the model's own effects.

Shapes: C columns of the encoder, and T targets.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import batched

import numpy as np

from glassnet.preprocessing.encoder import Encoder
from glassnet.utils.typing import Array

_MIN_POOLED_ROWS = 50  # with this many rare categories, the residuals cover new ones too
MIN_MISSING_ROWS = 20  # likewise, for the missing cells of a column
_MAX_LEVEL_COUNT = 16  # a number with so few values, each repeated, is a grid
_MIN_ROWS_PER_LEVEL = 3
_MIN_LEVEL_GAP = 0.01  # of the range
_INTERPOLATION_POINTS = 4
# A column's effect is measured at a few of its values, for a few rows.
_PROBE_VALUE_COUNT = 9
_PROBE_ROW_RANGE = (2, 64)
_MAX_PROBE_ROWS = 8000  # over all columns and values
_BATCH_CELLS = 2_000_000  # of the probes that are predicted together


@dataclass(frozen=True)
class NoveltyModel:
    """Converts distances from the training values to standard deviations.

    ranges: (C, 2), the lowest and highest value or category index.
    slopes: (C, T), the standard deviation per unit outside `ranges`.
    imputation_errors: (C, T), the standard deviation that a missing cell adds.
    levels: per column, its sorted values if it is a grid; else empty.
    level_slopes: (C, T), the standard deviation per unit from the nearest of `levels`.
    """

    ranges: Array
    slopes: Array
    imputation_errors: Array
    levels: list[list[float]]
    level_slopes: Array

    @np.errstate(over="ignore")
    def compute_errors(self, columns: Array, is_missing: Array) -> Array:
        """Return the standard deviations (rows, T) for `columns` and their mask, both (C, rows)."""
        values = columns.T
        clipped = np.clip(values, *self.ranges.T)
        distances = values - clipped
        errors = [
            np.hypot.reduce(np.where(is_missing.T, imputed, distances * slopes), axis=1, initial=0)
            for slopes, imputed in zip(self.slopes.T, self.imputation_errors.T, strict=True)
        ]
        total = np.column_stack(errors)
        for index, levels in enumerate(self.levels):
            if levels:
                gaps = np.nan_to_num(np.abs(clipped[:, [index]] - levels).min(axis=1))
                total = np.hypot(total, gaps[:, None] * self.level_slopes[index])
        return total


def fit_novelty_model(
    encoder: Encoder, predict: Callable[[Array], Array], matrix: Array, x: Array
) -> NoveltyModel:
    """Measure each column's effect on `predict`, which maps inputs (rows, inputs) to (rows, T).

    Beyond its range, a number or a date's trend may change the target as steeply as anywhere within
    it. A new category, whose index is 1 beyond the last, may differ as the known ones do.

    matrix, x: training rows in random order, from `Encoder.to_matrix` and encoded.
    """
    column_count = len(matrix)
    row_budget = _MAX_PROBE_ROWS // (_PROBE_VALUE_COUNT * column_count)
    row_count = int(np.clip(row_budget, *_PROBE_ROW_RANGE))
    known = x[: row_count * _PROBE_VALUE_COUNT // 2]
    known_predictions = predict(known)
    model = NoveltyModel(
        ranges=np.zeros((column_count, 2)),
        slopes=np.zeros((column_count, known_predictions.shape[1])),
        imputation_errors=np.zeros((column_count, known_predictions.shape[1])),
        levels=[[] for _ in range(column_count)],
        level_slopes=np.zeros((column_count, known_predictions.shape[1])),
    )
    unknown_indices = {}
    missing_counts = encoder.find_missing_cells(matrix).sum(axis=1)
    imputed_values = {}
    grids = {}
    for index, (values, categories) in enumerate(zip(matrix, encoder.categories, strict=True)):
        if missing_counts[index] < MIN_MISSING_ROWS:
            missing_index = max(encoder.category_lookups[index].missing_index, 0)
            imputed_values[index] = np.array([missing_index if categories else np.nan])
        if categories:
            model.ranges[index, 1] = len(categories) - 1
            if np.count_nonzero(values == len(categories)) < _MIN_POOLED_ROWS:
                unknown_indices[index] = np.array([len(categories)])
        elif (limits := encoder.get_value_range(index)) and np.ptp(limits) > 0:
            model.ranges[index] = limits
            grids[index] = np.linspace(limits[0], limits[1], _PROBE_VALUE_COUNT)
            model.levels[index] = _find_grid_levels(values[~np.isnan(values)])

    for index, predictions in _probe_columns(encoder, predict, known, imputed_values):
        model.imputation_errors[index] = _compute_largest_rms(predictions - known_predictions)
    for index, predictions in _probe_columns(encoder, predict, known, unknown_indices):
        model.slopes[index] = _compute_largest_rms(predictions - known_predictions)
    for index, predictions in _probe_columns(encoder, predict, x[:row_count], grids):
        spacing = np.ptp(grids[index]) / (_PROBE_VALUE_COUNT - 1)
        model.slopes[index] = _compute_largest_rms(np.diff(predictions, axis=0)) / spacing
    refined_levels = {
        index: np.interp(np.arange(2 * len(levels) - 1) / 2, range(len(levels)), levels)
        for index, levels in enumerate(model.levels)
        if levels
    }
    for index, predictions in _probe_columns(encoder, predict, x[:row_count], refined_levels):
        slopes = _measure_interpolation_slopes(refined_levels[index], predictions)
        model.level_slopes[index] = slopes
    return model


def _find_grid_levels(values: Array) -> list[float]:
    """Return the sorted distinct `values` if they are a grid; else an empty list."""
    levels = np.unique(values)
    if not 2 < len(levels) <= min(_MAX_LEVEL_COUNT, len(values) / _MIN_ROWS_PER_LEVEL):
        return []
    # A polynomial through both 0.3 and 0.1 + 0.2 would be ill-conditioned.
    is_separate = np.diff(levels, prepend=-np.inf) > _MIN_LEVEL_GAP * np.ptp(levels)
    return levels[is_separate].tolist() if is_separate.sum() > 2 else []


def _measure_interpolation_slopes(values: Array, predictions: Array) -> Array:
    """Return how far (T,) the model is from a cubic through a grid's levels, per unit from a level.

    The rows of a grid cannot tell those two apart, and so either may be right.

    values: the levels, alternating with their midpoints.
    predictions: (values, rows, T).
    """
    levels, at_levels = values[::2], predictions[::2]
    slopes = []
    for midpoint, prediction in zip(values[1::2], predictions[1::2], strict=True):
        nearest = np.abs(levels - midpoint).argsort()[:_INTERPOLATION_POINTS]
        offsets = levels[nearest] - midpoint
        half_gap = np.abs(offsets[0])
        # The first row of the inverse gives the polynomial's constant term.
        weights = np.linalg.inv(np.vander(offsets / half_gap, increasing=True))[0]
        slopes.append((prediction - np.tensordot(weights, at_levels[nearest], 1)) / half_gap)
    return np.asarray(np.sqrt(np.mean(np.square(slopes), axis=(0, 1))))


def _probe_columns(
    encoder: Encoder,
    predict: Callable[[Array], Array],
    x: Array,
    values_by_column: dict[int, Array],
) -> Iterator[tuple[int, Array]]:
    """Yield each column's index, and the predictions (values, rows, T) of `x` with its values."""
    batch_size = 1 + _BATCH_CELLS // (_PROBE_VALUE_COUNT * x.size)
    for batch in batched(values_by_column.items(), batch_size):
        probes = np.vstack([_replace_column(encoder, x, *item) for item in batch])
        predictions = predict(probes.reshape(-1, x.shape[1])).reshape(len(probes), len(x), -1)
        for index, values in batch:
            yield index, predictions[: len(values)]
            predictions = predictions[len(values) :]


def _replace_column(encoder: Encoder, x: Array, column_index: int, values: Array) -> Array:
    """Return `x` with each of `values` in a column: (values, rows, inputs).

    A date moves only its trend, but its imputation replaces the cycles too.
    """
    probes = np.tile(x, (len(values), 1, 1))
    for index in encoder.input_indices_by_column[column_index]:
        transform = encoder.transforms[index]
        if transform.formula != "cycle" or np.isnan(values).all():
            probes[..., index] = transform.apply(lambda _: values, np)[:, None]
    return probes


def _compute_largest_rms(changes: Array) -> Array:
    """Return, of `changes` (steps, rows, T), each target's largest RMS over the rows."""
    return np.asarray(np.sqrt((changes**2).mean(axis=1).max(axis=0)))
