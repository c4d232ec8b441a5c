"""Ridge regression in closed form, with a penalty for each output."""

import numpy as np

from glassnet.tabular.config import EncodedDataset
from glassnet.utils.typing import Array

MIN_BLANK_COUNT = 3  # to tell what a blank means

_PENALTIES = np.logspace(-11, 1, 25)  # relative to the mean squared error, on standardized inputs
_SAFE_PENALTY = 1e-3  # it removes the directions that only rounding errors span
_SIGNIFICANT_GAIN = 12  # in the sum of squared errors, relative to their mean; chance gives about 1
_MAX_EXCLUDED_FRACTION = 0.9  # a validation period or group may hold all the complete rows
_MAX_NORM_RATIO = 1.2  # of the weights, to the smallest that are not significantly worse


def fit_ridge(dataset: EncodedDataset, max_term_ratio: float = np.inf) -> Array:
    """Return (outputs, 1 + inputs): each output's bias, then its weights.

    Generalized cross-validation selects each output's penalty.

    max_term_ratio: limits the standard deviation of each weighted input, over the output's.
    """
    row_count = len(dataset.x)
    row_weights = np.ones(row_count) if dataset.row_weights is None else dataset.row_weights
    fractions = row_weights / row_weights.sum(dtype=float)
    y = dataset.y.reshape(row_count, -1)
    x_mean, y_mean = fractions @ dataset.x, fractions @ y
    x = (dataset.x - x_mean) * np.sqrt(fractions)[:, None]
    y = (y - y_mean) * np.sqrt(fractions)[:, None]

    variances, directions = np.linalg.eigh(x.T @ x)
    variances = variances.clip(0)
    inverses = 1 / (variances + _PENALTIES[:, None])  # (penalties, inputs)
    candidates = directions @ (inverses[..., None] * (directions.T @ (x.T @ y)))
    errors = np.array([((x @ weights - y) ** 2).sum(axis=0) for weights in candidates])
    free_fractions = 1 - (1 + inverses @ variances) * (fractions @ fractions)
    scores = errors / np.maximum(free_fractions, 1e-9)[:, None] ** 2
    terms = abs(candidates) * np.linalg.norm(x, axis=0)[:, None]
    scores[terms.max(axis=1) / max_term_ratio > np.linalg.norm(y, axis=0)] = np.inf
    # A chance gain would give huge opposing weights to one quantity in two units.
    is_close = scores <= scores.min(axis=0) * (1 + _SIGNIFICANT_GAIN * (fractions @ fractions))
    norms = np.linalg.norm(candidates, axis=1)
    min_norms = np.where(is_close, norms, np.inf)[_PENALTIES <= _SAFE_PENALTY].min(axis=0)
    scores[norms > _MAX_NORM_RATIO * min_norms] = np.inf
    weights = candidates[scores.argmin(axis=0), :, np.arange(y.shape[1])]
    return np.column_stack([y_mean - weights @ x_mean, weights])


def compute_residuals(layer: Array, x: Array, y: Array) -> Array:
    """Return the errors (rows, outputs) of `layer`, a result of `fit_ridge`."""
    return np.asarray(y.reshape(len(x), -1) - x @ layer[:, 1:].T - layer[:, 0])


def fit_ridge_to_complete_rows(dataset: EncodedDataset, is_excluded: Array) -> Array:
    """Return the result of `fit_ridge`, for all rows but those of the mask `is_excluded`.

    Those decide only the weights of the inputs that mark them, since a blank may mean 0.
    """
    if not 0 < is_excluded.mean() < _MAX_EXCLUDED_FRACTION:
        return fit_ridge(dataset)
    complete = dataset.select_rows(np.flatnonzero(~is_excluded))
    layer = fit_ridge(complete)
    is_marker = np.ptp(complete.x, axis=0) == 0
    is_marker &= (dataset.x != complete.x[0]).sum(axis=0) >= MIN_BLANK_COUNT
    x = dataset.x[is_excluded]
    residuals = compute_residuals(layer, x, dataset.y[is_excluded])
    offsets = complete.x[0, is_marker]
    weights = np.linalg.lstsq(x[:, is_marker] - offsets, residuals)[0].T
    layer[:, 0] -= weights @ offsets
    layer[:, 1:][:, is_marker] += weights
    return layer
