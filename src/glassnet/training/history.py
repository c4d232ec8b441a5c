"""The record of training: loss curves and snapshots of the weights."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from glassnet.utils.typing import Array

_MAX_SNAPSHOTS = 1024  # more frames than any animation shows


class TrainingCurves(NamedTuple):
    """One network's training, as stored in model files and plotted. Arrays may be empty.

    epochs: (snapshots,), the epoch of each snapshot.
    snapshots: (snapshots, M), the weights at those epochs.
    loss, validation_loss: one per epoch.
    best_epoch: the epoch that early stopping restored, or 0.
    diverged_epoch: the epoch in which training diverged, or 0.
    stability_limits: pairs of an epoch and the sharpness above which training diverges from then
        on. They are not saved.
    """

    epochs: Array = np.empty(0, int)
    snapshots: Array = np.empty((0, 0))
    loss: Array = np.empty(0)
    validation_loss: Array = np.empty(0)
    best_epoch: int = 0
    diverged_epoch: int = 0
    stability_limits: tuple[tuple[int, float], ...] = ()

    @property
    def kept_epoch(self) -> int:
        """The epoch whose weights the network has now."""
        return self.best_epoch or len(self.loss)

    def shift_epochs(self, offset: int) -> "TrainingCurves":
        """Return the curves with every epoch number increased by `offset`."""
        return self._replace(
            epochs=self.epochs + offset,
            best_epoch=self.best_epoch and self.best_epoch + offset,
            diverged_epoch=self.diverged_epoch and self.diverged_epoch + offset,
            stability_limits=tuple(
                (epoch + offset, limit) for epoch, limit in self.stability_limits
            ),
        )

    def get_stability_limits(self, epochs: Array) -> Array:
        """Return the limit of the training that led to each of `epochs`; NaN if it is unknown."""
        limits = np.full(len(epochs), np.nan)
        for first_epoch, limit in self.stability_limits:
            limits[np.maximum(epochs, 1) > first_epoch] = limit
        return limits


class History:
    """The result of `train`: one entry per completed epoch, over all calls.

    A population's arrays have a member axis after the epoch axis, with NaN where a member had
    stopped. Snapshots of the weights are evenly spaced, and thinned to fit in `snapshot_bytes`.

    Attributes:

    epochs: the number of completed epochs.
    """

    def __init__(self, member_count: int | None, snapshot_bytes: int) -> None:
        """`member_count` is None for a single network, whose arrays have no member axis."""
        self.snapshot_bytes = snapshot_bytes
        self.epochs = 0
        self.stability_limits: dict[int, float] = {}  # by the epoch at which each began
        self._member_selector: Any = 0 if member_count is None else slice(None)
        self._member_count = member_count or 1
        # Losses arrive in chunks, which are concatenated when they are read.
        self._loss_chunks: list[Array] = []
        self._validation_chunks: dict[int, Array] = {}  # by first epoch
        self._snapshots: dict[int, Array] = {}  # by epoch
        self._snapshot_interval = 1
        self._best_epochs = np.zeros(self._member_count, np.int64)
        self._diverged_epochs = np.zeros(self._member_count, np.int64)

    @property
    def loss(self) -> Array:
        """The cost during each epoch; each batch is evaluated before its own update."""
        if len(self._loss_chunks) != 1:
            no_epochs = np.empty((0, self._member_count))
            self._loss_chunks = [np.concatenate([no_epochs, *self._loss_chunks])]
        return self._loss_chunks[0][:, self._member_selector]

    @property
    def validation_loss(self) -> Array:
        """The validation loss after each epoch, without penalties; NaN if not validated."""
        losses = np.full((self.epochs, self._member_count), np.nan)
        for first_epoch, chunk in self._validation_chunks.items():
            losses[first_epoch : first_epoch + len(chunk)] = chunk
        self._validation_chunks = {0: losses}
        return losses[:, self._member_selector]

    @property
    def best_epoch(self) -> Any:
        """The epoch whose weights early stopping restored in the latest call, or 0."""
        return self._best_epochs[self._member_selector]

    @property
    def diverged_epoch(self) -> Any:
        """The epoch in which the latest call diverged, or 0."""
        return self._diverged_epochs[self._member_selector]

    @property
    def snapshot_epochs(self) -> Array:
        """The epoch after which each snapshot was taken; 0 is the initial weights."""
        return np.array(list(self._snapshots), np.int64)

    @property
    def snapshots(self) -> Array:
        """The weights at `snapshot_epochs`: (snapshots, M), or (snapshots, P, M)."""
        return np.array([weights[self._member_selector] for weights in self._snapshots.values()])

    def get_curves(self) -> TrainingCurves:
        """Return the record of a single network."""
        return TrainingCurves(
            epochs=self.snapshot_epochs,
            snapshots=self.snapshots,
            loss=self.loss,
            validation_loss=self.validation_loss,
            best_epoch=int(self.best_epoch),
            diverged_epoch=int(self.diverged_epoch),
            stability_limits=tuple(self.stability_limits.items()),
        )

    def record_stability_limit(self, limit: float) -> None:
        """Note that the next epochs are trained with this limit on the sharpness, or NaN."""
        latest = next(reversed(self.stability_limits.values()), math.nan)
        if latest != limit and not (math.isnan(latest) and math.isnan(limit)):
            self.stability_limits[self.epochs] = limit

    def pop_losses(self) -> Array:
        """Return `loss` and clear both curves, for a caller that stores the losses itself."""
        losses = self.loss
        self._loss_chunks = []
        self._validation_chunks = {}
        return losses

    def count_epoch(self, weights: Array) -> None:
        """Record an epoch that ended at `weights` (P, M), for a caller that stores its loss."""
        self.epochs += 1
        if self.epochs % self._snapshot_interval == 0 and self.has_capacity_for(weights):
            self.add_snapshots(weights[None], self.epochs)

    def copy_without_snapshots(self) -> "History":
        """Return a shallow copy that has no snapshots."""
        history = copy.copy(self)
        history._snapshots = {}
        return history

    def has_capacity_for(self, weights: Array) -> bool:
        """Return whether `snapshot_bytes` holds at least two snapshots of `weights`."""
        return 2 * weights.nbytes <= self.snapshot_bytes

    def add_losses(self, members: Array, losses: Array, validation_losses: Array | None) -> None:
        """Append epochs. Both arrays are (epochs, members), for the member indices `members`."""
        self._loss_chunks.append(self._pad_to_all_members(members, losses))
        if validation_losses is not None:
            padded = self._pad_to_all_members(members, validation_losses)
            self._validation_chunks[self.epochs] = padded
        self.epochs += len(losses)

    def add_snapshots(self, weight_history: Array, last_epoch: int) -> None:
        """Sample `weight_history` (epochs, P, M), which ends at `last_epoch`."""
        capacity = min(self.snapshot_bytes // weight_history[0].nbytes, _MAX_SNAPSHOTS)
        while last_epoch // self._snapshot_interval >= capacity:
            self._snapshot_interval *= 2
            self._snapshots = {
                epoch: weights
                for epoch, weights in self._snapshots.items()
                if epoch % self._snapshot_interval == 0
            }
        first_epoch = last_epoch - len(weight_history) + 1
        first_sampled = first_epoch + -first_epoch % self._snapshot_interval
        for epoch in range(first_sampled, last_epoch + 1, self._snapshot_interval):
            self._snapshots[epoch] = weight_history[epoch - first_epoch].copy()

    def mark_best(self, epochs: Array) -> None:
        """Set `best_epoch` to `epochs` (P,)."""
        self._best_epochs = epochs.copy()

    def mark_diverged(self, members: Array | slice, epochs: Array | int) -> None:
        """Set `diverged_epoch` of `members`."""
        self._diverged_epochs[members] = epochs

    def _pad_to_all_members(self, members: Array, values: Array) -> Array:
        if len(members) == self._member_count:
            return values
        padded = np.full((len(values), self._member_count), np.nan)
        padded[:, members] = values
        return padded

    def __repr__(self) -> str:
        latest_loss = f", loss={np.round(self.loss[-1], 6)}" if self.epochs else ""
        return f"History(epochs={self.epochs}{latest_loss})"


def select_snapshot_indices(count: int, max_count: int) -> Array:
    """Return up to `max_count` indices below `count`, including both ends.

    They are spaced quadratically, because the weights change most early in training.
    """
    indices = (np.linspace(0, 1, max_count) ** 2 * (count - 1)).round().astype(int)
    return np.unique(np.maximum(indices, np.arange(max_count)).clip(max=count - 1))[:count]
