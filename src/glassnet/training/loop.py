"""The training loop.

The engine runs several epochs per call, because one epoch of a small network takes microseconds.
A member that should have stopped during a call, by early stopping or divergence, is rolled back to
the start of the call and replayed up to that epoch. Training is deterministic, so the results do
not depend on how epochs are grouped into calls.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf, isfinite, nan
from time import monotonic
from typing import NamedTuple

import numpy as np

from glassnet.engine.interface import EpochRange, PollCallback, TrainingState
from glassnet.training.early_stopping import EarlyStopping
from glassnet.training.history import History
from glassnet.training.iteration import OptimizerState
from glassnet.training.runners import EpochRunner
from glassnet.utils.interrupts import defer_interrupts
from glassnet.utils.progress import ProgressBar
from glassnet.utils.typing import Array

# Maps member indices and their weights (epochs, members, M) to scores (epochs, members).
# Lower is better.
type Validator = Callable[[Array, Array], Array]

_SPECULATIVE_FRACTION = 0.03  # of a full call's work, which may have to be replayed
_MAX_CALL_BYTES = 1 << 23  # of the costs, schedule and weight history of one call


@dataclass
class TrainingRun:
    """The state that persists between calls of `train`."""

    state: TrainingState
    history: History
    optimizer_ids: Array | None = None  # (P,): the update rules that the moments belong to
    optimizer_states: dict[int, OptimizerState] = field(default_factory=dict)  # if second-order
    precision: str | None = None  # that the latest call's matrix products really had
    # The latest call, for resuming it:
    first_epoch: int = 0
    active_members: Array = field(default_factory=lambda: np.empty(0, np.int64))
    early_stopping: EarlyStopping | None = None
    latest_weights: Array | None = None  # saved when the best weights were restored

    def begin(self, early_stopping: EarlyStopping | None) -> None:
        """Start a new call with all members active. Without this, the loop resumes the last."""
        self.first_epoch = self.history.epochs
        self.early_stopping = early_stopping
        self.active_members = np.arange(len(self.state.weights))
        self.latest_weights = None
        self.state.start_epoch()
        self.history.mark_best(np.zeros_like(self.active_members))
        self.history.mark_diverged(slice(None), 0)

    def restore_best_weights(self) -> None:
        """Switch to the weights with the best validation score, if there are any."""
        stopping = self.early_stopping
        if stopping and stopping.best_weights is not None:
            with defer_interrupts():
                self.latest_weights = self.state.weights.copy()
                has_score = stopping.best_epoch > 0
                self.state.weights[has_score] = stopping.best_weights[has_score]
                self.history.mark_best(stopping.best_epoch)

    def restore_latest_weights(self) -> None:
        """Undo `restore_best_weights`."""
        if self.latest_weights is not None:
            self.state.weights[:] = self.latest_weights
            self.latest_weights = None


class LoopHooks(NamedTuple):
    """What observes or ends the loop. None of it changes a weight update."""

    validate: Validator | None = None
    monitors_validation: bool = True  # if False, early stopping monitors the training cost
    after_epoch: Callable[[], object] | None = None  # a true result stops training
    # Called often, and only when the run is unfinished and consistent, so that it can be saved.
    checkpoint: Callable[[], None] | None = None
    deadline: float = inf  # on the monotonic clock
    show_progress: bool = False


class _CallResult(NamedTuple):
    """The results of one call of the runner. The arrays are (epochs, members)."""

    costs: Array
    validation_scores: Array | None
    monitored_scores: Array  # one of the two above
    streaks: Array | None  # consecutive epochs without improvement
    weight_history: Array  # (epochs, members, M)


class _DeadlineReachedError(Exception):
    pass


@dataclass
class TrainingLoop:
    """Trains `run` with `runner`, until `epoch_count` epochs after `run.begin`."""

    run: TrainingRun
    runner: EpochRunner
    epoch_count: int
    hooks: LoopHooks
    stability_limit: float = nan  # for `History.record_stability_limit`

    def train(self) -> None:
        """Run the remaining epochs, unless a hook or every member stops earlier.

        However the loop ends, the best weights of early stopping are restored.
        """
        run = self.run
        hooks = self.hooks
        last_epoch = run.first_epoch + self.epoch_count
        bar = ProgressBar("training", self.epoch_count, hooks.show_progress)

        def poll_runner() -> None:
            if hooks.checkpoint and self.runner.polls_between_steps:
                hooks.checkpoint()
            self._report_progress(bar)

        self._prepare_run()
        try:
            with bar:
                while run.active_members.size and (epoch := run.history.epochs) < last_epoch:
                    if hooks.checkpoint:
                        hooks.checkpoint()
                    self._run_call(min(last_epoch - epoch, self._choose_call_length()), poll_runner)
                    if hooks.after_epoch and run.history.epochs > epoch and hooks.after_epoch():
                        break
                    self._report_progress(bar)
        except _DeadlineReachedError:
            pass
        finally:
            run.restore_best_weights()
            run.precision = self.runner.get_precision()

    def repeat_epoch(self) -> float | None:
        """After `train`, run one more epoch of a single network, without hooks or loss record.

        This saves about 100 µs of overhead. Returns the cost; if that is not finite, the epoch is
        rolled back and None is returned.
        """
        run = self.run
        run.state.start_epoch()
        initial_state = run.state.copy()
        epoch_range = EpochRange(run.active_members, run.history.epochs, 1)
        costs, _ = self.runner.run_epochs(epoch_range, None)
        cost = float(costs.item())
        if not isfinite(cost):
            run.state.restore_from(initial_state)
            return None
        run.history.count_epoch(run.state.weights)
        return cost

    def _prepare_run(self) -> None:
        run = self.run
        state = run.state
        optimizer_ids = self.runner.config.settings["optimizer_id"]
        if run.optimizer_ids is not None and optimizer_ids.tobytes() != run.optimizer_ids.tobytes():
            # The moments of one update rule are meaningless to another.
            state.reset_moments(optimizer_ids != run.optimizer_ids)
            run.optimizer_states = {}
        run.optimizer_ids = optimizer_ids.copy()
        run.history.record_stability_limit(self.stability_limit)
        run.restore_latest_weights()
        is_untrained = not run.history.epochs and not state.progress["step"].any()
        if is_untrained and run.history.has_capacity_for(state.weights):
            run.history.add_snapshots(state.weights[None], 0)

    @property
    def _needs_weight_history(self) -> bool:
        takes_snapshots = self.run.history.has_capacity_for(self.run.state.weights)
        return takes_snapshots or self.hooks.validate is not None

    def _choose_call_length(self) -> int:
        """Return the number of epochs for the next call of the runner."""
        if self.hooks.after_epoch:
            return 1
        run = self.run
        runner = self.runner
        epoch_bytes = 8 * (len(run.state.weights) + runner.steps_per_epoch)
        if self._needs_weight_history:
            epoch_bytes += run.state.weights.nbytes
        seconds = min(runner.call_seconds, (self.hooks.deadline - monotonic()) / 4)
        epoch_count = min(seconds / runner.epoch_seconds, _MAX_CALL_BYTES / epoch_bytes)
        if run.early_stopping:
            certain_count = run.early_stopping.count_remaining_epochs(run.active_members)
            speculative_count = _SPECULATIVE_FRACTION * runner.call_seconds / runner.epoch_seconds
            epoch_count = min(epoch_count, max(certain_count, speculative_count))
        return max(1, int(epoch_count))

    def _run_call(self, epoch_count: int, poll: PollCallback) -> None:
        run = self.run
        initial_state = run.state.copy()
        epoch_range = EpochRange(
            run.active_members, run.history.epochs, epoch_count, self._needs_weight_history
        )
        try:
            result = self._run_and_score(epoch_range, poll)
            # Each member keeps its epochs before divergence, up to the one that stops it early.
            kept_counts = _count_leading_true(np.isfinite(result.costs))
            if kept_counts.min() < epoch_count:
                self._check_inputs(initial_state)
            if run.early_stopping and result.streaks is not None:
                continues = result.streaks < run.early_stopping.max_epochs_without_improvement
                kept_counts = np.minimum(kept_counts, 1 + _count_leading_true(continues))
            if kept_counts.min() < epoch_count:
                self._replay_members(initial_state, epoch_range, kept_counts, poll)
                is_dropped = np.arange(epoch_count)[:, None] >= kept_counts
                result.costs[is_dropped] = np.nan
                if result.validation_scores is not None:
                    result.validation_scores[is_dropped] = np.nan
            with defer_interrupts():
                self._record_history(epoch_range, kept_counts, result)
                self._update_active_members(epoch_range, kept_counts, result)
                run.state.start_epoch()
        except BaseException:
            # A single epoch can resume from any step. Of several, none has been recorded.
            if epoch_count > 1 and run.history.epochs == epoch_range.first_epoch:
                run.state.restore_from(initial_state)
            raise

    def _run_and_score(self, epoch_range: EpochRange, poll: PollCallback) -> _CallResult:
        members = epoch_range.member_indices
        costs, weight_history = self.runner.run_epochs(epoch_range, poll)
        validation_scores = None
        monitored_scores = costs
        if self.hooks.validate:
            validation_scores = self.hooks.validate(members, weight_history)
            if self.hooks.monitors_validation:
                monitored_scores = validation_scores
        stopping = self.run.early_stopping
        streaks = stopping.count_streaks(members, monitored_scores) if stopping else None
        return _CallResult(costs, validation_scores, monitored_scores, streaks, weight_history)

    def _check_inputs(self, initial_state: TrainingState) -> None:
        """If bad data caused the non-finite cost, roll back and raise InputError."""
        try:
            self.runner.check_inputs()
        except BaseException:
            self.run.state.restore_from(initial_state)
            raise

    def _replay_members(
        self,
        initial_state: TrainingState,
        epoch_range: EpochRange,
        kept_counts: Array,
        poll: PollCallback,
    ) -> None:
        for epoch_count in np.unique(kept_counts[kept_counts < epoch_range.epoch_count]).tolist():
            members = epoch_range.member_indices[kept_counts == epoch_count]
            self.run.state.restore_from(initial_state, members)
            if epoch_count:
                replay_range = EpochRange(members, epoch_range.first_epoch, epoch_count)
                self.runner.run_epochs(replay_range, poll)

    def _record_history(
        self, epoch_range: EpochRange, kept_counts: Array, result: _CallResult
    ) -> None:
        history = self.run.history
        weights = self.run.state.weights
        members = epoch_range.member_indices
        epoch_count = int(kept_counts.max())
        validation_scores = result.validation_scores
        if validation_scores is not None:
            validation_scores = validation_scores[:epoch_count]
        history.add_losses(members, result.costs[:epoch_count], validation_scores)
        if not epoch_count or not history.has_capacity_for(weights):
            return
        snapshots = result.weight_history[:epoch_count]
        if len(members) < len(weights) or kept_counts.min() < epoch_count:
            # A stopped member repeats its final weights.
            is_running = (np.arange(epoch_count)[:, None] < kept_counts)[..., None]
            padded = np.repeat(weights[None], epoch_count, axis=0)
            padded[:, members] = np.where(is_running, snapshots, padded[:, members])
            snapshots = padded
        history.add_snapshots(snapshots, history.epochs)

    def _update_active_members(
        self, epoch_range: EpochRange, kept_counts: Array, result: _CallResult
    ) -> None:
        run = self.run
        members = epoch_range.member_indices
        stopped = diverged = kept_counts < epoch_range.epoch_count
        if run.early_stopping and result.streaks is not None:
            streaks = result.streaks[np.maximum(kept_counts - 1, 0), np.arange(len(members))]
            keeps_best_weights = result.monitored_scores is result.validation_scores
            run.early_stopping.record_scores(
                members,
                result.monitored_scores,
                streaks,
                epoch_range.first_epoch,
                result.weight_history if keeps_best_weights else None,
            )
            limit = run.early_stopping.max_epochs_without_improvement
            stopped_early = (kept_counts > 0) & (streaks >= limit)
            diverged = stopped & ~stopped_early
            stopped = stopped | stopped_early
        if (converged := self.runner.find_converged(members)) is not None:
            stopped = stopped | converged
        if stopped.any():
            diverged_epochs = epoch_range.first_epoch + 1 + kept_counts[diverged]
            run.history.mark_diverged(members[diverged], diverged_epochs)
            run.active_members = members[~stopped]

    def _report_progress(self, bar: ProgressBar) -> None:
        """Update the progress bar, or end the loop if the deadline has passed."""
        if monotonic() > self.hooks.deadline:
            raise _DeadlineReachedError
        if bar.is_refresh_due:
            history = self.run.history
            mean_step = self.run.state.progress["step"].mean()
            epoch_fraction = mean_step / (self.runner.steps_per_epoch or inf)
            status = f"epoch {history.epochs + 1}"
            if history.epochs:
                status += f", loss {np.fmin.reduce(history.loss[-1], axis=None):.4g}"
            bar.update(history.epochs - self.run.first_epoch + epoch_fraction, status)


def _count_leading_true(flags: Array) -> Array:
    """Return the number of true values at the top of each column."""
    if flags.all():
        return np.full(flags.shape[1], len(flags))
    return np.asarray(np.logical_and.accumulate(flags).sum(axis=0))
