"""Selects the decision threshold of a binary classifier from its out-of-fold probabilities."""

import numpy as np

from glassnet.preprocessing.dataset import LabeledTable
from glassnet.tabular.calibration import OutOfFoldPredictions


def select_threshold(
    metric: str, positive_index: int, out_of_fold: OutOfFoldPredictions, table: LabeledTable
) -> float | None:
    """Return the threshold that maximizes `metric`, one of `THRESHOLD_METRICS`.

    It lies midway between two probabilities. Return None if the folds lack one of the classes.
    """
    rows, true_class_probabilities = out_of_fold.rows, out_of_fold.predictions[:, 0]
    is_positive = table.y[rows] == positive_index
    if is_positive.all() or not is_positive.any():
        return None
    probabilities = np.where(is_positive, true_class_probabilities, 1 - true_class_probabilities)
    weights = 1.0 if table.sample_weights is None else table.sample_weights[rows]

    levels, inverse = np.unique(-probabilities, return_inverse=True)  # from the highest down
    true_positives = np.bincount(inverse, weights * is_positive).cumsum()
    false_positives = np.bincount(inverse, weights * ~is_positive).cumsum()
    if metric == "f1":
        scores = true_positives / (true_positives + false_positives + true_positives[-1])
    else:
        scores = true_positives / true_positives[-1] - false_positives / false_positives[-1]
    midpoints = -(levels + np.append(levels[1:], 0.0)) / 2
    return float(midpoints[scores.argmax()])
