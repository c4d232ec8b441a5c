"""The state of one network's training as fields of a model file. It resumes bit-identically."""

from typing import Any

import numpy as np

from glassnet.engine.interface import TrainingState
from glassnet.nn.optimizers import OPTIMIZER_NAMES
from glassnet.storage.model_file import Json, UnknownFeatureError
from glassnet.training.early_stopping import EarlyStopping
from glassnet.training.history import History
from glassnet.training.loop import TrainingRun
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_integer

_MEMBERS = np.arange(1)


def serialize_run(run: TrainingRun) -> Json:
    """Return everything in `run` but its current weights."""
    state = run.state
    progress = state.progress[0]
    optimizer_ids = run.optimizer_ids
    return {
        "optimizer": None if optimizer_ids is None else OPTIMIZER_NAMES[optimizer_ids[0]],
        "optimizer_state": run.optimizer_states.get(0),
        "precision": run.precision,
        "moments": state.moments,
        "outer_momentum": vars(state).get("outer_momentum"),  # allocated only for a cluster
        "update_count": int(progress["update_count"]),
        "epoch_step": int(progress["step"]),
        "epoch_row_count": int(progress["row_count"]),
        "epoch_loss": float(progress["loss"]),
        "first_epoch": int(run.first_epoch),
        "is_active": bool(run.active_members.size),
        "latest_weights": run.latest_weights,
        "early_stopping": run.early_stopping and _serialize_early_stopping(run.early_stopping),
        "history": _serialize_history(run.history),
    }


def deserialize_run(fields: Json, weights: Array) -> TrainingRun:
    """Return the run of `serialize_run`, which trains `weights` (1, M) in place."""
    state = TrainingState.from_weights(weights)
    state.moments = _check_like(fields["moments"], state.moments)
    if fields["outer_momentum"] is not None:
        state.outer_momentum = _check_like(fields["outer_momentum"], weights)
    state.progress["update_count"] = check_integer("update_count", fields["update_count"], 0)
    state.progress["step"] = check_integer("epoch_step", fields["epoch_step"], 0)
    state.progress["row_count"] = fields["epoch_row_count"]
    state.progress["loss"] = fields["epoch_loss"]

    run = TrainingRun(state, _deserialize_history(fields["history"], weights))
    run.precision = fields.get("precision")
    run.first_epoch = fields["first_epoch"]
    if (optimizer := fields["optimizer"]) is not None:
        if optimizer not in OPTIMIZER_NAMES:
            raise UnknownFeatureError(f"the optimizer {optimizer!r}")
        run.optimizer_ids = np.array([OPTIMIZER_NAMES.index(optimizer)], np.int64)
    if optimizer_state := fields.get("optimizer_state"):
        run.optimizer_states[0] = dict(optimizer_state)
    if fields["is_active"]:
        run.active_members = _MEMBERS.copy()
    if fields["latest_weights"] is not None:
        run.latest_weights = _check_like(fields["latest_weights"], weights)
    if fields["early_stopping"] is not None:
        run.early_stopping = _deserialize_early_stopping(fields["early_stopping"], weights)
    return run


def _serialize_early_stopping(stopping: EarlyStopping) -> Json:
    return {
        "max_epochs_without_improvement": int(stopping.max_epochs_without_improvement),
        "tolerance": np.asarray(stopping.tolerance, float).item(),
        "ties_improve": stopping.ties_improve,
        "best_score": float(stopping.best_score[0]),
        "best_epoch": int(stopping.best_epoch[0]),
        "best_weights": stopping.best_weights,
        "epochs_without_improvement": int(stopping.epochs_without_improvement[0]),
    }


def _deserialize_early_stopping(fields: Json, weights: Array) -> EarlyStopping:
    stopping = EarlyStopping(
        member_count=1,
        max_epochs_without_improvement=fields["max_epochs_without_improvement"],
        tolerance=fields["tolerance"],
        ties_improve=fields["ties_improve"],
    )
    stopping.best_score[0] = fields["best_score"]
    stopping.best_epoch[0] = fields["best_epoch"]
    stopping.epochs_without_improvement[0] = fields["epochs_without_improvement"]
    if fields["best_weights"] is not None:
        stopping.best_weights = _check_like(fields["best_weights"], weights)
    return stopping


def _serialize_history(history: History) -> Json:
    curves = history.get_curves()
    return {
        "epochs": int(history.epochs),
        "loss": curves.loss,
        "validation_loss": curves.validation_loss,
        "best_epoch": curves.best_epoch,
        "diverged_epoch": curves.diverged_epoch,
        "snapshot_bytes": history.snapshot_bytes,
        "snapshot_epochs": curves.epochs,
        "snapshots": curves.snapshots,
    }


def _deserialize_history(fields: Json, weights: Array) -> History:
    history = History(None, fields["snapshot_bytes"])
    history.add_losses(_MEMBERS, fields["loss"][:, None], fields["validation_loss"][:, None])
    history.epochs = check_integer("epochs", fields["epochs"], 0)  # an estimator pops the losses
    history.mark_best(np.array([fields["best_epoch"]], np.int64))
    history.mark_diverged(_MEMBERS, fields["diverged_epoch"])
    snapshot_epochs = fields["snapshot_epochs"].tolist()
    for epoch, snapshot in zip(snapshot_epochs, fields["snapshots"], strict=True):
        if not history.has_capacity_for(weights):
            raise ValueError("the snapshots exceed snapshot_bytes")
        history.add_snapshots(snapshot.reshape(1, *weights.shape), epoch)
    return history


def _check_like(array: Any, template: Array) -> Array:
    """Return a copy of `array`; raise ValueError unless it has `template`'s shape and dtype."""
    if (array.shape, array.dtype) != (template.shape, template.dtype):
        raise ValueError("the training state does not match the weights")
    return np.array(array)
