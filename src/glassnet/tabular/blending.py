"""Weights ensembles by their out-of-fold predictions.

Out-of-fold predictions are (rows, outputs): a regression's predicted values or rates, or in one
column the probability of the true class.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glassnet.preprocessing.dataset import select_rows
from glassnet.preprocessing.target import Target
from glassnet.tabular.config import EncodedDataset
from glassnet.tabular.ensemble import FoldEnsemble
from glassnet.utils.typing import Array


class FoldTargets(NamedTuple):
    """What out-of-fold predictions are compared with."""

    y: Array  # (rows, outputs): class indices, or values or rates in the target's units
    row_weights: Array | None


def predict_out_of_fold(
    ensemble: FoldEnsemble, folds: list[Array], dataset: EncodedDataset, target: Target
) -> Array:
    """Predict the rows of each fold with the member that did not train on it."""
    predictions = []
    for member, fold in enumerate(folds):
        network = replace(ensemble, weights=ensemble.weights[[member]])
        outputs = target.decode(network.compute_outputs(dataset.x[fold])[0])
        if target.classes:
            outputs = np.take_along_axis(outputs, dataset.y[fold, None], axis=1)
        predictions.append(outputs)
    return np.concatenate(predictions)


def get_fold_targets(folds: list[Array], dataset: EncodedDataset, target: Target) -> FoldTargets:
    """Return the targets and weights of the rows of `folds`."""
    rows = np.concatenate(folds)
    y = dataset.y[rows].reshape(len(rows), -1)
    row_weights = select_rows(dataset.row_weights, rows)
    return FoldTargets(y if target.classes else target.decode(y), row_weights)


def compute_errors(predictions: Array, truth: FoldTargets, target: Target) -> Array:
    """Return the log loss, or the score of the loss, of `predictions` (..., rows, outputs).

    For several outputs it is the geometric mean, in which no target's unit or noise dominates.
    """
    if target.classes:
        losses = -np.log(predictions[..., 0].clip(1e-15, 1))
        return np.asarray(np.average(losses, axis=-1, weights=truth.row_weights))
    losses = target.loss.compute_losses(predictions, truth.y)
    scores = target.loss.to_score(np.average(losses, axis=-2, weights=truth.row_weights))
    return np.asarray(np.exp(np.log(np.maximum(scores, 1e-300)).mean(axis=-1)))


def blend_predictions(weights: Array, predictions: Array) -> Array:
    """Return the sum of `predictions` (ensembles, rows, outputs), weighted by ensemble."""
    return np.tensordot(weights, predictions, axes=1)


def compute_blend_weights(
    predictions: Array, truth: FoldTargets, target: Target, *, initial_count: int, round_count: int
) -> Array:
    """Return weights (ensembles,) that sum to 1, by greedy selection with replacement.

    predictions: out of fold, (ensembles, rows, outputs).
    initial_count: how often each ensemble counts as selected before the first round.
    round_count: each round selects the ensemble that lowers the blend's error most.
    """
    counts = np.full(len(predictions), float(initial_count))
    for _ in range(round_count):
        candidates = (blend_predictions(counts, predictions) + predictions) / (counts.sum() + 1)
        counts[compute_errors(candidates, truth, target).argmin()] += 1
    return np.asarray(counts / counts.sum())
