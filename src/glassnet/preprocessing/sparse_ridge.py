"""Cross-validated ridge regression on sparse inputs, by conjugate gradients on the CPU engine.

Shapes: x is (rows, inputs), y is (rows, targets), and weights are (targets, 1 + inputs).
"""

from math import inf

import numpy as np

from glassnet.engine.interface import Dataset, SparseRows
from glassnet.nn.architecture import Architecture
from glassnet.nn.losses import LossConfig
from glassnet.training.objective import Objective
from glassnet.utils.typing import Array

_PENALTIES = (100.0, 30.0, 10.0, 3.0, 1.0)  # for rows of about unit norm
_STEPS_PER_PENALTY = 6  # each solution starts from that of the previous penalty
_EPSILON = 1e-30  # a divisor is 0 for a constant target, or an input that a fold lacks


def fit_ridge_by_fold(x: SparseRows, y: Array, fold_masks: Array, row_weights: Array) -> Array:
    """Return the weights (folds, targets, 1 + inputs) of a regression without each fold.

    The penalty is lowered for as long as the out-of-fold loss falls.

    y: standardized.
    fold_masks: (folds, rows), whether a row is in a fold.
    row_weights: (rows,), with a mean of about 1.
    """
    problems = [_RidgeProblem(x, y, is_in_fold, row_weights) for is_in_fold in fold_masks]
    best_weights = np.zeros((len(problems), y.shape[1], 1 + x.shape[1]), x.dtype)
    best_loss = inf
    for penalty in _PENALTIES:
        pairs = zip(problems, best_weights, strict=True)
        weights = np.array([problem.solve(penalty, start) for problem, start in pairs])
        loss = sum(map(_RidgeProblem.compute_fold_loss, problems, weights))
        if loss >= best_loss:
            break
        best_weights = weights
        best_loss = loss
    return best_weights


class _RidgeProblem:
    """Least squares on the rows outside a fold, with a penalty of weight² / prior variance.

    Few inputs matter, so a weight's prior variance is proportional to 1 + z², where z is the
    z-score of its input's correlation with the target.
    """

    def __init__(self, x: SparseRows, y: Array, is_in_fold: Array, row_weights: Array) -> None:
        architecture = Architecture((x.shape[1], y.shape[1]), ("identity",))
        self._objective = Objective(architecture, x.dtype, LossConfig("squared_error"))
        # Otherwise the predictions would reveal the mean of the other folds, and so their own.
        training_weights = row_weights * ~is_in_fold
        y = (y - np.average(y, axis=0, weights=training_weights)).astype(x.dtype)
        self._training = Dataset(x, y, training_weights.astype(x.dtype))
        self._validation = Dataset(x, y, (row_weights * is_in_fold).astype(x.dtype))

        squares = np.repeat(training_weights, np.diff(x.row_offsets)) * x.values**2
        squared_norms = np.bincount(1 + x.column_indices, squares, 1 + x.shape[1]) + _EPSILON
        covariances = self._compute_gradient(np.zeros((y.shape[1], 1 + x.shape[1])), self._training)
        covariances[:, 0] = 0  # of the bias, apart from rounding
        variances = 1 + covariances**2 / squared_norms
        mean_variances = np.average(variances, axis=1, weights=squared_norms, keepdims=True)
        self._prior_variances = (variances / mean_variances).astype(x.dtype)

    def solve(self, penalty: float, weights: Array) -> Array:
        """Return `weights` after a few steps, which the prior variances precondition."""
        variances = self._prior_variances
        # With targets of 0, the gradient is the product of the Hessian and the weights.
        homogeneous = self._training._replace(y=np.zeros_like(self._training.y))
        residual = -self._compute_gradient(weights, self._training) - penalty / variances * weights
        direction = variances * residual
        squared_norm = _multiply_rows(residual, direction)
        for _ in range(_STEPS_PER_PENALTY):
            product = self._compute_gradient(direction, homogeneous)
            product += penalty / variances * direction
            step_size = squared_norm / _multiply_rows(direction, product)
            weights = weights + step_size * direction
            residual = residual - step_size * product
            previous_norm = squared_norm
            squared_norm = _multiply_rows(residual, variances * residual)
            direction = variances * residual + squared_norm / previous_norm * direction
        return weights

    def compute_fold_loss(self, weights: Array) -> float:
        """Return the summed loss of the rows in the fold."""
        (losses,) = self._objective.compute_totals(
            weights.reshape(1, -1), self._validation, with_gradients=False
        )
        return float(losses[0])

    def _compute_gradient(self, weights: Array, dataset: Dataset) -> Array:
        dtype = self._objective.dtype
        _, gradient = self._objective.compute_totals(weights.astype(dtype).reshape(1, -1), dataset)
        return gradient.astype(dtype).reshape(weights.shape)


def _multiply_rows(first: Array, second: Array) -> Array:
    """Return the dot products (targets, 1) of the rows of two arrays of weights."""
    return np.asarray((first * second).sum(axis=1, keepdims=True) + _EPSILON)
