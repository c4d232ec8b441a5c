"""The validation rows of an MLP estimator: splitting them off, and scoring weights on them."""

import copy
from math import isfinite, nan
from typing import NamedTuple

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.model_selection import train_test_split

from glassnet.estimators.base import BaseMLP, LabeledRows
from glassnet.estimators.parameters import Parameters
from glassnet.nn.losses import LossConfig
from glassnet.preprocessing.table_loss import TableLoss
from glassnet.training.objective import Objective
from glassnet.utils.typing import Array


def split_rows(
    row_count: int,
    class_indices: Array | None,
    validation_fraction: float,
    rng: np.random.RandomState,
) -> tuple[Array, Array]:
    """Return the indices of the training rows and of the validation rows, after shuffling.

    class_indices: (row_count,), to stratify by; None for an unstratified split.
    """
    if class_indices is None or class_indices.max() <= 1:  # the same split as scikit-learn's
        strata = None if class_indices is None else class_indices.astype(bool)[:, None]
        train_indices, validation_indices = train_test_split(
            np.arange(row_count), test_size=validation_fraction, random_state=rng, stratify=strata
        )
    else:
        train_indices, validation_indices = _split_multiclass(
            class_indices, validation_fraction, rng
        )
    if len(validation_indices) < 2:
        raise ValueError(
            "The validation set is too small. Increase 'validation_fraction' or the size of "
            "your dataset."
        )
    return train_indices, validation_indices


def _split_multiclass(
    class_indices: Array, validation_fraction: float, rng: np.random.RandomState
) -> tuple[Array, Array]:
    """Hold out evenly spaced rows of a list sorted by class. Each class keeps a training row."""
    shuffled = rng.permutation(len(class_indices))
    _, first_occurrences = np.unique(class_indices[shuffled], return_index=True)
    candidates = np.delete(shuffled, first_occurrences)
    candidates = candidates[np.argsort(class_indices[candidates], kind="stable")]
    validation_count = min(len(candidates), int(np.ceil(validation_fraction * len(class_indices))))
    positions = (np.arange(validation_count) + 0.5) * len(candidates) / max(validation_count, 1)
    validation_indices = candidates[positions.astype(int)]
    return shuffled[~np.isin(shuffled, validation_indices)], validation_indices


class ValidationResult(NamedTuple):
    """The result of one weight vector on the validation rows."""

    loss: float
    score: float  # higher is better


class ValidationScorer:
    """Scores weights on the validation `rows`, with the estimator's `scoring`.

    The default score has the optimum of the training loss, so it follows that loss's class weights.
    """

    def __init__(
        self,
        estimator: BaseMLP,
        objective: Objective,
        rows: LabeledRows,
        training_rows: LabeledRows,
    ) -> None:
        self._estimator = estimator
        self._objective = objective
        self._rows = rows
        self._row_weights = estimator._compute_row_weights(rows, False, training_rows)
        self._data = objective.prepare_dataset(rows.x, rows.targets, self._row_weights)
        scoring = estimator.scoring
        loss = objective.loss
        self._baseline_loss = 0.0
        if scoring is None and (loss.custom_formula or TableLoss(loss.name).is_robust):
            scoring = "loss"  # R² has another optimum
            if not loss.custom_formula:  # like R², D² makes `tol` independent of the unit of y
                self._baseline_loss = _compute_baseline_loss(loss, rows)
        self._is_score_the_loss = scoring == "loss"
        self._sklearn_scorer = None if scoring in (None, "loss") else get_scorer(scoring)

    def score_weights(self, weights: Array) -> list[ValidationResult]:
        """Return the result of each weight vector in `weights` (vectors, M)."""
        losses = self._objective.compute_losses(weights, self._data).tolist()
        if self._is_score_the_loss:
            baseline = self._baseline_loss
            return [
                ValidationResult(loss, 1 - loss / baseline if baseline else -loss)
                for loss in losses
            ]
        return [
            ValidationResult(loss, self._compute_score(vector) if isfinite(loss) else nan)
            for vector, loss in zip(weights[:, None], losses, strict=True)
        ]

    def _compute_score(self, weights: Array) -> float:
        """Return the score of `weights` (1, M)."""
        rows = self._rows
        if self._sklearn_scorer is None:
            outputs = self._objective.forward(weights, self._data.x)[0]
            return self._estimator._score_outputs(outputs, rows.targets, self._row_weights)
        candidate = copy.copy(self._estimator)
        candidate.__dict__.pop("feature_names_in_", None)  # `rows.x` has no column names
        candidate._set_parameters(
            Parameters(
                self._objective.architecture.sizes,
                self._objective.architecture.layer_options,
                weights,
            )
        )
        options = {} if rows.sample_weight is None else {"sample_weight": rows.sample_weight}
        return float(self._sklearn_scorer(candidate, rows.x, rows.y, **options))


def _compute_baseline_loss(loss: LossConfig, rows: LabeledRows) -> float:
    """Return the loss of predicting each target's median, or the quantile that `loss` estimates."""
    table_loss = TableLoss(loss.name, tuple(loss.get_parameters(rows.targets.shape[1])))
    baseline = table_loss.fit_baseline(rows.targets, rows.sample_weight)
    losses = table_loss.compute_losses(baseline, rows.targets)
    return float(np.average(losses.sum(axis=1), weights=rows.sample_weight))
