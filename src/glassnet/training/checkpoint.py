"""A training run as named arrays, from which it resumes to bit-identical weights."""

import numpy as np

from glassnet.training.loop import TrainingRun
from glassnet.utils.typing import Array


def create_checkpoint(run: TrainingRun) -> dict[str, Array]:
    """Return the state of a population's run, on which `begin` has been called once."""
    arrays = {
        "weights": run.state.weights,
        "moments": run.state.moments,
        "outer_momentum": run.state.outer_momentum,
        "progress": run.state.progress.view(np.uint8),
        "optimizer_ids": run.optimizer_ids,
        "active_members": run.active_members,
        "latest_weights": run.latest_weights,
        "history.loss": run.history.loss,
        "history.validation_loss": run.history.validation_loss,
        "history.best_epoch": run.history.best_epoch,
        "history.snapshot_epochs": run.history.snapshot_epochs,
        "history.snapshots": run.history.snapshots,
    }
    if stopping := run.early_stopping:
        arrays |= {
            "best_score": stopping.best_score,
            "best_epoch": stopping.best_epoch,
            "best_weights": stopping.best_weights,
            "epochs_without_improvement": stopping.epochs_without_improvement,
        }
    return {key: np.ascontiguousarray(array) for key, array in arrays.items() if array is not None}


def restore_checkpoint(run: TrainingRun, arrays: dict[str, Array]) -> None:
    """Load `arrays` into an untrained `run` that was created and begun like the saved one."""
    state = run.state
    state.weights[:] = arrays["weights"]
    state.moments[:] = arrays["moments"]
    state.outer_momentum[:] = arrays["outer_momentum"]
    state.progress[:] = arrays["progress"].view(state.progress.dtype)

    history = run.history
    history.add_losses(
        run.active_members, arrays["history.loss"], arrays["history.validation_loss"]
    )
    history.mark_best(arrays["history.best_epoch"])
    snapshot_epochs = arrays["history.snapshot_epochs"].tolist()
    for epoch, weights in zip(snapshot_epochs, arrays["history.snapshots"], strict=True):
        history.add_snapshots(weights[None], epoch)

    run.optimizer_ids = arrays["optimizer_ids"]
    run.active_members = arrays["active_members"]
    run.latest_weights = arrays.get("latest_weights")
    if stopping := run.early_stopping:
        stopping.best_score = arrays["best_score"]
        stopping.best_epoch = arrays["best_epoch"]
        stopping.best_weights = arrays.get("best_weights")
        stopping.epochs_without_improvement = arrays["epochs_without_improvement"]
