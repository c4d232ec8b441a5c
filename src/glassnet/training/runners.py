"""Epoch runners pass data to the engine: as complete arrays, or batch by batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from math import inf
from operator import length_hint
from typing import Any

import numpy as np

from glassnet.engine.interface import (
    Dataset,
    EpochRange,
    PollCallback,
    TrainingConfig,
    TrainingState,
    count_steps_per_epoch,
)
from glassnet.errors import InputError, warn_caller
from glassnet.training.config import TrainingOptions
from glassnet.training.datasets import check_finite_inputs
from glassnet.training.objective import Objective
from glassnet.training.schedules import Schedule
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_integer, is_finite

type Batches = Iterable[Any] | Callable[[], Iterable[Any]]


class EpochRunner(ABC):
    """Trains a state in place. By default the loop asks it for one epoch per call."""

    objective: Objective
    config: TrainingConfig
    steps_per_epoch: int  # the maximum over the members, or 0 if unknown
    epoch_seconds = inf  # estimated
    call_seconds = 0.0  # the duration of `run_epochs` that amortizes its overhead
    polls_between_steps = False  # whether the state is consistent when `poll` is called

    @abstractmethod
    def run_epochs(self, epoch_range: EpochRange, poll: PollCallback | None) -> tuple[Array, Array]:
        """Return the costs (epochs, members) and the weight history (epochs, members, M)."""

    def get_precision(self) -> str:
        """Return the precision of the matrix products in `run_epochs`."""
        objective = self.objective
        return objective.engine.get_training_precision(
            objective.architecture, objective.dtype, self.config, objective.thread_count
        )

    def find_converged(self, members: Array) -> Array | None:
        """Return which `members` the latest epoch could not improve; None if that is unknown."""
        return None

    def check_inputs(self) -> None:  # noqa: B027
        """Raise InputError if unchecked non-finite inputs explain a non-finite cost."""


class ArrayRunner(EpochRunner):
    """The engine holds all rows, and shuffles and batches them itself."""

    def __init__(
        self,
        objective: Objective,
        state: TrainingState,
        config: TrainingConfig,
        data: Dataset,
        schedule: Schedule | None,
    ) -> None:
        engine = objective.engine
        architecture = objective.architecture
        self.objective = objective
        self.config = config
        self.data = data
        self._schedule = schedule
        self._trainer = engine.Trainer(architecture, state, config, objective.thread_count)
        self._member_step_counts = count_steps_per_epoch(config.settings)
        self.steps_per_epoch = max(self._member_step_counts.tolist())
        self.epoch_seconds = engine.estimate_epoch_seconds(architecture, data, config.settings)
        self.call_seconds = engine.CALL_SECONDS

    def run_epochs(self, epoch_range: EpochRange, poll: PollCallback | None) -> tuple[Array, Array]:
        if self._schedule is not None:
            multipliers = self._tabulate_schedule(self._schedule, epoch_range)
            epoch_range = epoch_range._replace(learning_rate_multipliers=multipliers)
        return self._trainer.train_epochs(self.data, epoch_range, poll)

    def check_inputs(self) -> None:
        check_finite_inputs(self.data.x)

    def _tabulate_schedule(self, schedule: Schedule, epoch_range: EpochRange) -> Array:
        """Members with the same number of steps per epoch share one table of multipliers."""
        step_counts, table_indices = np.unique(self._member_step_counts, return_inverse=True)
        table_offsets = epoch_range.epoch_count * (step_counts.cumsum() - step_counts)
        self.config.settings["schedule_offset"] = table_offsets[table_indices]
        epochs = epoch_range.first_epoch + np.arange(epoch_range.epoch_count)[:, None]
        times = [(epochs + np.arange(count) / count).ravel() for count in step_counts]
        return evaluate_schedule(schedule, np.concatenate(times))


class BatchRunner(EpochRunner):
    """Each of the caller's batches is one step. A call runs one epoch, so none is replayed."""

    def __init__(
        self,
        objective: Objective,
        state: TrainingState,
        config: TrainingConfig,
        batches: Batches,
        options: TrainingOptions,
    ) -> None:
        if not callable(batches) and not isinstance(batches, Iterable):
            raise InputError("train needs x and y, or batches of (x, y)")
        self._max_steps = None
        self._divides_penalty = objective.sums_loss and bool(objective.l1 or np.any(objective.l2))
        if options.steps_per_epoch is not None:
            self._max_steps = check_integer("steps_per_epoch", options.steps_per_epoch)
        elif isinstance(batches, Iterator) and options.epochs > 1:
            raise InputError(
                "a generator can be read only once: give steps_per_epoch, or pass the function "
                "that creates it, to be called for each epoch"
            )
        self.steps_per_epoch = self._max_steps or 0
        self.config = config
        self.objective = objective
        self._batches = batches
        self._schedule = options.schedule
        self._trainer = objective.engine.Trainer(
            objective.architecture, state, config, objective.thread_count
        )
        config.settings["mean_weight"] = 1  # the mean over future batches is unknown

    def run_epochs(self, epoch_range: EpochRange, poll: PollCallback | None) -> tuple[Array, Array]:
        state = self._trainer.state
        progress = state.progress
        members = epoch_range.member_indices
        sums_loss = self.objective.sums_loss
        # An interrupted epoch resumes from these.
        step = int(progress["step"][members[0]])
        total_cost = progress["loss"][members]
        row_count = progress["row_count"][members]
        batches = self._open_epoch(epoch_range.first_epoch, step)
        if self._divides_penalty:
            self._divide_penalty()
        if self._schedule is not None and not self.steps_per_epoch:
            warn_caller(
                "without steps_per_epoch, schedule cannot advance within an epoch of a generator; "
                "every batch gets the factor at the start of the epoch"
            )
        try:
            for batch in batches:
                progress["step"] = progress["loss"] = 0  # to the engine, each batch is an epoch
                data = self._prepare_batch(batch)
                cost = self._train_step(epoch_range, data, step)
                total_cost += cost if sums_loss else cost * data.row_count
                row_count += data.row_count
                step += 1
                if not np.isfinite(total_cost).any():
                    break
                progress["step"] = step
                if poll:
                    poll()
        finally:
            progress["step"] = step
            progress["loss"][members] = total_cost
            progress["row_count"][members] = row_count
        if not step:
            raise InputError(f"there were no batches for epoch {epoch_range.first_epoch + 1}")
        costs = total_cost if sums_loss else total_cost / row_count
        return costs[None], state.weights[None, members]

    def _divide_penalty(self) -> None:
        """Give each batch an equal fraction, so that an epoch's summed cost has one penalty."""
        if not self.steps_per_epoch:
            raise InputError(
                "with reduction='sum', l1 and l2 are divided among the batches of an epoch, so a "
                "generator requires steps_per_epoch"
            )
        self.config.settings["l1"] = self.objective.l1 / self.steps_per_epoch
        self.config.settings["l2"] = self.objective.l2 / self.steps_per_epoch

    def _open_epoch(self, epoch: int, first_step: int) -> Iterator[Any]:
        """Return the epoch's batches from `first_step` on, and update `steps_per_epoch`."""
        max_steps = self._max_steps
        if isinstance(self._batches, Iterator):  # it is where the interrupted epoch left it
            return islice(self._batches, max_steps and max(0, max_steps - first_step))
        if isinstance(self._batches, Sequence) and max_steps and len(self._batches) > max_steps:
            # Each epoch continues where the previous one ended, or later batches would go unused.
            steps = range(epoch * max_steps + first_step, (epoch + 1) * max_steps)
            return (self._batches[step % len(self._batches)] for step in steps)
        # A function is never called again to count its batches, since each call may consume data.
        batches = self._batches() if callable(self._batches) else self._batches
        self.steps_per_epoch = min(filter(None, (length_hint(batches), max_steps)), default=0)
        return islice(batches, first_step, max_steps)

    def _prepare_batch(self, batch: Any) -> Dataset:
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            raise InputError("train needs x and y, or batches of (x, y) or (x, y, row_weights)")
        data = self.objective.prepare_training_data(*batch)
        check_finite_inputs(data.x)
        return data

    def _train_step(self, epoch_range: EpochRange, data: Dataset, step: int) -> Array:
        settings = self.config.settings
        settings["batch_size"] = settings["row_count"] = data.row_count
        multipliers = epoch_range.learning_rate_multipliers
        if self._schedule is not None:
            time = epoch_range.first_epoch + step / (self.steps_per_epoch or inf)
            multipliers = evaluate_schedule(self._schedule, np.array([time]))
        step_range = EpochRange(
            epoch_range.member_indices,
            epoch_range.first_epoch,
            epoch_count=1,
            learning_rate_multipliers=multipliers,
        )
        costs, _ = self._trainer.train_epochs(data, step_range)
        return np.asarray(costs[0])


def evaluate_schedule(schedule: Schedule, times: Array) -> Array:
    """Return the learning-rate multiplier at each of `times`, which are in epochs."""
    multipliers = np.array(np.broadcast_to(schedule(times), times.shape), float)
    if not (is_finite(multipliers) and multipliers.min() >= 0):
        raise InputError(f"schedule must return finite factors >= 0; got {multipliers}")
    return multipliers
