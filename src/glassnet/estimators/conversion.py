"""Converts a fitted MLP estimator, glassnet's or scikit-learn's, to the inputs of `inspect`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import validate_data

from glassnet.estimators.base import BaseMLP
from glassnet.estimators.mlp import MLPClassifier, MLPRegressor
from glassnet.estimators.solvers import AUTO_BATCH_SIZE
from glassnet.estimators.validation import SECOND_ORDER_SOLVERS
from glassnet.training.history import TrainingCurves
from glassnet.training.objective import Objective
from glassnet.utils.typing import Array


class ModelState(NamedTuple):
    """An estimator's network and training curves, and the data's targets."""

    objective: Objective
    weights: Array  # (M,)
    curves: TrainingCurves
    targets: Array  # y, encoded for the network
    classes: list[Any] | None  # None for regression and multilabel classification
    class_weights: Array | None  # (classes,); None if all are 1


def extract_model_state(fitted: Any, x: Any, y: Any) -> ModelState:
    """Return a copy of the weights of the estimator `fitted`, with its curves.

    x: (rows, features). If it is a frame, its column names must be those seen in `fit`.
    y: (rows,) or (rows, outputs).
    """
    estimator_class = MLPClassifier if is_classifier(fitted) else MLPRegressor
    estimator = fitted
    if not isinstance(fitted, estimator_class):
        estimator = estimator_class.from_sklearn(fitted)
    if hasattr(x, "columns"):
        validate_data(estimator, x, reset=False, skip_check_array=True)

    targets = np.asarray(y)
    if targets.ndim == 2 and targets.shape[1] == 1:
        targets = targets.ravel()
    classes = class_weights = None
    if is_classifier(estimator):
        targets = estimator._label_encoding.encode(targets)
        if not estimator._is_multilabel:
            classes = estimator.classes_.tolist()
            if estimator.class_weight is not None:
                counts = np.maximum(np.bincount(targets, minlength=len(classes)), 1)
                class_weights = estimator._compute_class_weights(estimator.classes_, counts)
    elif len(estimator._get_quantiles()) > 1:
        targets, _, _ = estimator._encode_targets(targets, reset=False, incremental=True)

    parameters = estimator._get_parameters()
    objective = estimator._create_objective(parameters, parameters.weights.dtype)
    return ModelState(
        objective=replace(objective, l2=_compute_l2(estimator, len(targets))),
        weights=parameters.weights[0].copy(),
        curves=_get_curves(estimator),
        targets=targets,
        classes=classes,
        class_weights=class_weights,
    )


def _compute_l2(estimator: BaseMLP, row_count: int) -> float:
    """Return the `l2` of the mean cost in training: alpha over the rows of one step.

    row_count: stands in for the number of training rows, if the estimator has no record of it.
    """
    attributes = vars(estimator)
    alpha: float = attributes.get("alpha_", estimator.alpha)
    if state := attributes.get("_solver_state"):
        row_count = state.training_row_count or row_count
    elif attributes.get("loss_curve_"):
        row_count = attributes.get("t_", 0) // len(estimator.loss_curve_) or row_count
    if estimator.solver not in SECOND_ORDER_SOLVERS:
        batch_size = estimator.batch_size
        row_count = min(row_count, AUTO_BATCH_SIZE if isinstance(batch_size, str) else batch_size)
    return alpha / max(row_count, 1)


def _get_curves(estimator: BaseMLP) -> TrainingCurves:
    attributes = vars(estimator)
    loss = np.array(attributes.get("loss_curve_") or [], float)
    if "_solver_state" not in attributes:  # converted from scikit-learn
        return TrainingCurves(loss=loss)
    validation_loss = np.array(attributes.get("validation_loss_curve_") or [], float)
    if len(validation_loss) != len(loss):  # only some calls validated, at unknown epochs
        validation_loss = validation_loss[:0]
    curves = estimator._solver_state.run.history.get_curves()
    # The history lacks any epochs that scikit-learn trained before a conversion.
    offset = max(0, len(loss) - estimator._solver_state.run.history.epochs)
    return curves.shift_epochs(offset)._replace(loss=loss, validation_loss=validation_loss)
