"""What a decision rests on: a binary classifier's threshold, and a regressor's intervals."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.performance import Performance, compute_effective_row_count
from glassnet.errors import InputError
from glassnet.preprocessing.dataset import compute_rates
from glassnet.utils.typing import Array

_GRID_POINTS = 101  # of each grid of thresholds


class ThresholdCurves(NamedTuple):
    """The scores of predicting the positive class from a threshold on its probability.

    thresholds: (points,), ascending.
    precision, recall, f1: (points,); NaN where the denominator is 0.
    model_index: the index in `thresholds` of the model's own.
    """

    thresholds: Array
    precision: Array
    recall: Array
    f1: Array
    model_index: int


class IntervalCoverage(NamedTuple):
    """The prediction intervals of the sampled rows.

    bounds: (rows, 2), lower and upper; with an exposure, of the rate.
    is_covered: (rows,), whether the true value is within the bounds.
    expected: the requested coverage.
    observed: the mean of `is_covered`, weighted by any sample weights.
    standard_error: that of `observed`, if `expected` is the true coverage.
    """

    bounds: Array
    is_covered: Array
    expected: float
    observed: float
    standard_error: float


def compute_threshold_curves(
    context: InspectionContext, performance: Performance
) -> ThresholdCurves:
    """Score the predictions in `performance` at each threshold. It requires two classes."""
    if len(context.classes) != 2:
        raise InputError(f"a threshold requires 2 classes; the model has {len(context.classes)}")
    positive_index = context.target.positive_index
    probabilities = performance.predictions[:, positive_index]
    levels = np.linspace(0, 1, _GRID_POINTS)
    # The last two resolve the small probabilities of a rare class.
    grids = [levels, levels * probabilities.max(), np.quantile(probabilities, levels)]
    thresholds = np.unique(np.append(grids, context.decision_threshold))
    is_predicted = probabilities >= thresholds[:, None]
    weights = np.ones(len(probabilities)) if context.row_weights is None else context.row_weights
    positive_weights = weights * (performance.truth == positive_index)
    true_positive_counts = is_predicted @ positive_weights
    predicted_counts = is_predicted @ weights
    return ThresholdCurves(
        thresholds=thresholds,
        precision=true_positive_counts / predicted_counts,
        recall=true_positive_counts / positive_weights.sum(),
        f1=2 * true_positive_counts / (predicted_counts + positive_weights.sum()),
        model_index=int(thresholds.searchsorted(context.decision_threshold)),
    )


def compute_interval_coverage(context: InspectionContext, coverage: float) -> IntervalCoverage:
    """Compare the sample's true values with their intervals; raise InputError if it has none."""
    model = context.table_model
    if model is None:
        raise InputError("only a table model for regression has prediction intervals")
    bounds = model.compute_intervals(context.matrix, coverage)
    if model.target.other_columns:
        bounds = bounds[:, context.output_index]
    bounds = compute_rates(bounds, context.exposures)
    is_covered = (bounds[:, 0] <= context.truth) & (context.truth <= bounds[:, 1])
    observed = float(np.average(is_covered, weights=context.sample_weights))
    row_count = compute_effective_row_count(len(is_covered), context.sample_weights)
    standard_error = sqrt(coverage * (1 - coverage) / row_count)
    return IntervalCoverage(bounds, is_covered, coverage, observed, standard_error)
