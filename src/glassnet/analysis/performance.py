"""Scores, calibration, permutation importance and partial dependence of the whole model."""

import math
from typing import NamedTuple

import numpy as np

from glassnet.analysis.connectivity import find_largest_indices
from glassnet.analysis.context import InspectionContext, Variable
from glassnet.analysis.responses import create_grid_values
from glassnet.preprocessing.dataset import select_rows
from glassnet.preprocessing.spread import compute_weighted_quantiles
from glassnet.tabular.metrics import Score, Scorer
from glassnet.tabular.scoring import replace_non_finite
from glassnet.utils.typing import Array

_MAX_PERMUTED_COLUMNS = 60
_CURVE_POINTS = 24
_MAX_COMPARED_CATEGORIES = 300
_MAX_CATEGORIES = 12
_CALIBRATION_BINS = 10
_MIN_BIN_ROWS = 12
_WORK_BUDGET = 3e10  # weights × rows per view


class Performance(NamedTuple):
    """The model's scores on all rows, and its predictions for the sampled ones.

    scores: each metric, for the model and for the baseline.
    predictions: probabilities (rows, classes), or target values (rows, 1).
    truth: (rows,), class indices or target values.
    confusion: (true class, predicted class), row counts or sums of sample weights; (0, 0) for
        regression.
    unknown_class: (predicted class,), the same for rows of a class that the model does not know.
    row_count: the number of rows in the scores and the confusion matrix.
    row_weights: (rows,), the sample weights times the exposures of `truth`; None if all are 1.
    quantile: the level that a regression estimates, such as 0.5 for a robust loss; None for means.
    positive_index: of two classes, the one that the charts show.
    unknown_row_count: the number of rows in `unknown_class`.
    """

    scores: list[Score]
    predictions: Array
    truth: Array
    confusion: Array
    unknown_class: Array
    row_count: int
    row_weights: Array | None = None
    quantile: float | None = None
    positive_index: int = 1
    unknown_row_count: int = 0


class Calibration(NamedTuple):
    """A calibration curve over bins of rows.

    Rows are binned by the predicted value, the probability of the positive class, or the
    probability of the predicted class.

    promised: (bins,), the mean of that prediction.
    observed: (bins,), the mean or `Performance.quantile` of the true values, or the
        fraction of rows that have that class.
    counts: (bins,), the number of rows.
    """

    promised: Array
    observed: Array
    counts: Array


class PermutationImportance(NamedTuple):
    """The columns, by descending importance.

    columns: their 0-based indices.
    names: their names.
    increases: (columns,), the increase in the score `metric` when the column is permuted.
    rows: the number of leading sample rows that were used.
    metric: the name of that score, which is the loss of training.
    """

    columns: list[int]
    names: list[str]
    increases: Array
    rows: int
    metric: str


class PartialDependence(NamedTuple):
    """The mean prediction as a function of one column.

    values: (points,), the column's values, or the indices of the categories with the largest
        effects. A date is a fractional year, a season a fraction of the year.
    predictions: (points, classes or 1), the mean prediction with every row set to that value.
    compared_count: the number of values that were evaluated, including omitted categories.
    """

    values: Array
    predictions: Array
    compared_count: int


def compute_performance(context: InspectionContext) -> Performance:
    """Predict the sampled rows, and score them unless `context.evaluation` covers all rows."""
    predictions = replace_non_finite(context.predict_rows(context.x))
    if context.evaluation:
        scorer = context.evaluation.scorer
    else:
        scorer = _score_rows(context, np.arange(len(predictions)), predictions)
    confusion = scorer.confusion_matrix
    prefix = f"{context.target.column.name}: " if context.is_one_of_several_targets else ""
    return Performance(
        scores=[score._replace(name=prefix + score.name) for score in scorer.compute_scores()],
        predictions=predictions,
        truth=context.truth,
        confusion=confusion[:-1],
        unknown_class=confusion[-1],
        row_count=scorer.row_count,
        row_weights=context.row_weights,
        quantile=_get_estimated_quantile(context),
        positive_index=context.target.positive_index,
        unknown_row_count=scorer.unknown_row_count,
    )


def _score_rows(context: InspectionContext, row_indices: Array, predictions: Array) -> Scorer:
    """Score the `predictions` of these sample rows as `evaluate` does: as totals, not rates."""
    truth = context.truth[row_indices]
    exposures = select_rows(context.exposures, row_indices)
    if exposures is not None:
        predictions = predictions * exposures[:, None]
        truth = truth * exposures
    sample_weights = select_rows(context.sample_weights, row_indices)
    return Scorer(context.target).add_batch(predictions, truth, sample_weights, exposures)


def _get_estimated_quantile(context: InspectionContext) -> float | None:
    loss = context.target.loss
    if loss.quantiles:
        return loss.quantiles[0]
    # A table's default delta is so small that the Huber loss estimates about the median.
    is_median = loss.name == "absolute_error" or (loss.name == "huber" and context.table_model)
    return 0.5 if is_median else None


def compute_effective_row_count(row_count: int, weights: Array | None) -> float:
    """Return how many unweighted rows give as precise a mean as `row_count` rows with `weights`."""
    return row_count if weights is None else 1 / float(np.sum((weights / weights.sum()) ** 2))


def compute_calibration(performance: Performance) -> Calibration:
    """Bin the predictions of `performance` by decile, and more finely where they are sparse."""
    predictions = performance.predictions
    truth = performance.truth
    row_count, output_count = predictions.shape
    if output_count > 2:
        output_indices = predictions.argmax(axis=1)
    else:
        output_indices = np.full(row_count, performance.positive_index if output_count == 2 else 0)
    predicted = predictions[np.arange(row_count), output_indices]
    observed = output_indices == truth if output_count > 1 else truth

    order = np.argsort(predicted)
    bins = np.split(order, _find_bin_starts(predicted[order]))

    def summarize_bins(values: Array, level: float | None = None) -> Array:
        parts = [(values[rows], select_rows(performance.row_weights, rows)) for rows in bins]
        if level is None:
            return np.array([np.average(part, weights=weights) for part, weights in parts])
        return np.array(
            [compute_weighted_quantiles(part, level, weights) for part, weights in parts]
        )

    return Calibration(
        promised=summarize_bins(predicted),
        observed=summarize_bins(observed, performance.quantile),
        counts=np.array([len(row_indices) for row_indices in bins], float),
    )


def compute_permutation_importance(context: InspectionContext) -> PermutationImportance:
    """Permute each column. In a very wide table, only those that most influence the first layer."""
    influence = _compute_variable_influence(context)
    candidates = [variable.column_index for variable in context.column_variables]
    candidates = sorted(candidates, key=lambda index: -influence[index])[:_MAX_PERMUTED_COLUMNS]
    row_budget = _compute_row_budget(context, passes=len(candidates) + 1, max_rows=2000)
    row_count = min(row_budget, len(context.x))
    repeat_count = max(1, min(5, row_budget // row_count))
    row_indices = np.tile(np.arange(row_count), repeat_count)

    def compute_loss_score(x: Array) -> Score:
        predictions = replace_non_finite(context.predict_rows(x))
        scores = _score_rows(context, row_indices, predictions).compute_scores()
        return next(score for score in scores if score.name.endswith(context.target.error_name))

    rng = np.random.default_rng(0)
    errors = []
    for column_index in candidates:
        variable = context.variables[column_index]
        permuted_rows = rng.permutation(row_indices)
        x = context.substitute_column(row_indices, variable, variable.values[permuted_rows])
        for linked_index in variable.linked_indices[1:]:
            input_indices = context.variables[linked_index].input_indices
            x[:, input_indices] = context.x[np.ix_(permuted_rows, input_indices)]
        errors.append(compute_loss_score(x).model)
    unpermuted_score = compute_loss_score(context.x[row_indices])
    increases = np.array(errors) - unpermuted_score.model

    order = np.argsort(-increases, kind="stable")
    column_indices = [candidates[index] for index in order]
    return PermutationImportance(
        columns=column_indices,
        names=[context.variables[index].name for index in column_indices],
        increases=increases[order],
        rows=row_count,
        metric=unpermuted_score.name,
    )


def compute_partial_dependence(context: InspectionContext, variable: Variable) -> PartialDependence:
    """Average the predictions of the first rows, with `variable` set to each value of a grid."""
    values = _create_dependence_grid(variable)
    row_budget = _compute_row_budget(context, passes=20 * len(values), max_rows=500)
    row_count = min(row_budget, len(context.x))
    row_indices = np.tile(np.arange(row_count), len(values))
    x = context.substitute_column(row_indices, variable, np.repeat(values, row_count))
    predictions = context.predict_rows(x).reshape(len(values), row_count, -1)
    means = np.average(predictions, 1, select_rows(context.row_weights, slice(row_count)))
    selected = np.arange(len(values))
    if variable.categories and not variable.component:
        effects = np.abs(means - np.median(means, axis=0)).max(axis=1)
        selected = find_largest_indices(effects, _MAX_CATEGORIES)
    return PartialDependence(values[selected], means[selected], compared_count=len(values))


def _create_dependence_grid(variable: Variable) -> Array:
    if variable.categories:
        return np.arange(min(len(variable.categories), _MAX_COMPARED_CATEGORIES), dtype=float)
    distinct = np.unique(variable.values[~np.isnan(variable.values)]).astype(float)
    if distinct.tolist() == [1]:  # a check box, whose other state was blank
        return np.array([0.0, 1.0])
    if 1 < len(distinct) <= _CURVE_POINTS:  # the values between these may not exist
        return distinct
    # A date's curve may hold events as short as a holiday season.
    return create_grid_values(variable, _CURVE_POINTS * (2 if variable.component else 1), margin=0)


def _find_bin_starts(predicted: Array) -> list[int]:
    """Return the indices at which to split the sorted values `predicted`.

    A bin ends at a tenth of the rows or of the range, so the few high probabilities of a rare class
    get bins of their own. Bins are filled from the top for the same reason.
    """
    max_size = math.ceil(len(predicted) / _CALIBRATION_BINS)
    max_width = (predicted[-1] - predicted[0]) / _CALIBRATION_BINS
    starts: list[int] = []
    end = len(predicted)
    while True:
        start = max(end - max_size, int(predicted.searchsorted(predicted[end - 1] - max_width)))
        end = min(start, end - _MIN_BIN_ROWS)
        if end < _MIN_BIN_ROWS:
            return starts[::-1]
        starts.append(end)


def _compute_row_budget(context: InspectionContext, passes: int, max_rows: int) -> int:
    """Return how many rows the whole model can predict `passes` times within the work budget."""
    return int(np.clip(_WORK_BUDGET / passes / context.model_work_per_row, 30, max_rows))


def _compute_variable_influence(context: InspectionContext) -> Array:
    """Sum the influence of the first layer's inputs by variable, giving (variables,)."""
    influence = context.influence[0]
    embeddings = context.architecture.embeddings
    if embeddings:
        influence = np.bincount([embedding.column_index for embedding in embeddings], influence)
    if all(len(variable.input_indices) == len(influence) for variable in context.variables):
        # Which inputs a pipeline derives from a column is unknown, so go by their correlation.
        columns = np.column_stack([variable.values[:300] for variable in context.variables])
        correlations = _normalize_columns(columns).T @ _normalize_columns(context.x[:300])
        return np.asarray(correlations**2 @ influence)
    return np.array([influence[variable.input_indices].sum() for variable in context.variables])


def _normalize_columns(matrix: Array) -> Array:
    centered = np.nan_to_num(matrix).astype(float)
    centered -= centered.mean(axis=0)
    return np.asarray(centered / (np.linalg.norm(centered, axis=0) + 1e-300))
