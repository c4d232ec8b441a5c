"""Training on the GPU. The host only enqueues steps, and takes no part in one."""

from functools import cached_property
from math import ceil, gcd
from typing import Any

import numpy as np

from glassnet.engine.gpu import device
from glassnet.engine.gpu.designs import create_job
from glassnet.engine.gpu.kernels.steps import RECORD_SIZE, plan_steps
from glassnet.engine.gpu.launch import Arguments, Launch, compile_kernels
from glassnet.engine.gpu.spec import REGULARIZERS, KernelSpec, Mode, create_spec
from glassnet.engine.gpu.strategy import choose_strategy, estimate_step_seconds
from glassnet.engine.interface import (
    Dataset,
    EpochRange,
    PollCallback,
    TrainingConfig,
    TrainingState,
    count_steps_per_epoch,
)
from glassnet.nn.architecture import Architecture
from glassnet.utils.interrupts import defer_interrupts
from glassnet.utils.typing import Array

_POLL_INTERVAL_SECONDS = 0.05
_MAX_PLANNED_ROWS = 1 << 24  # of all members and steps that are enqueued at once
_PLAN_TILE_ELEMENTS = 512


class Trainer:
    """Advances `state` in place. Each call uploads it at the start, and downloads it at the end."""

    def __init__(
        self,
        architecture: Architecture,
        state: TrainingState,
        config: TrainingConfig,
        max_threads: int | None,
    ) -> None:
        self.architecture = architecture
        self.state = state
        self.config = config

    @device.handle_device_errors()
    def train_epochs(
        self, dataset: Dataset, epoch_range: EpochRange, poll: PollCallback | None = None
    ) -> tuple[Array, Array]:
        """Return the costs (epochs × members) and the weight history (epochs × members × weights).

        The history has no epochs unless `epoch_range.records_weight_history` is set. If a launch
        fails, `state` stays as it was before the call.
        """
        call = _TrainingCall(self, dataset, epoch_range)
        try:
            while call.remaining_step_count:
                with defer_interrupts():
                    call.enqueue_steps()
                if call.is_poll_due:
                    device.wait_for_device()  # so that little work is queued when Ctrl-C arrives
                    if poll:
                        poll()
        finally:
            if call.is_between_steps:
                with defer_interrupts():  # the weights, moments and progress must change together
                    costs = call.download_state()
        return costs, call.download_weight_history()

    @cached_property
    def constant_buffers(self) -> Arguments:
        """The buffers that are the same in every call."""
        layer_rates = self.config.layer_rates or [1] * len(self.architecture.sizes)
        return {
            "member_rows_ptr": device.upload_array(self.config.row_indices),
            "layer_rates_ptr": device.upload_array(np.array(layer_rates, self.state.weights.dtype)),
        }


class _TrainingCall:
    """The device's copy of the members in `epoch_range`. All take their next step together."""

    def __init__(self, trainer: Trainer, dataset: Dataset, epoch_range: EpochRange) -> None:
        config = trainer.config
        self._trainer = trainer
        self._epoch_range = epoch_range
        # A slice avoids a copy of the whole state.
        has_all = np.array_equal(epoch_range.member_indices, np.arange(len(config.settings)))
        self._members = slice(None) if has_all else epoch_range.member_indices
        settings = config.settings[self._members]
        state = trainer.state.get_members(self._members)
        self._progress = state.progress.copy()
        self._steps_per_epoch = count_steps_per_epoch(settings)
        self._step_counts = epoch_range.epoch_count * self._steps_per_epoch - state.progress["step"]
        self._enqueued_step_count = 0
        self.remaining_step_count = int(self._step_counts.max())
        self.is_between_steps = True

        # Chosen for the whole population, so that a subset of it gets bit-identical results.
        spec = _create_training_spec(trainer.architecture, config, dataset)
        batch_size = int(config.settings["batch_size"].max())
        strategy = choose_strategy(spec, len(config.settings), batch_size)
        self._job = create_job(spec, strategy, state.weights, dataset, config.loss)

        step_seconds = estimate_step_seconds(trainer.architecture, len(settings), batch_size)
        self._steps_per_poll = max(1, int(_POLL_INTERVAL_SECONDS / step_seconds))
        self._max_step_count = min(
            self._job.max_step_count,
            self._steps_per_poll,
            max(1, self.remaining_step_count),
            max(1, _MAX_PLANNED_ROWS // (len(settings) * strategy.batch_capacity)),
        )
        self._job.arguments |= trainer.constant_buffers | self._upload_state(state)
        self._plan = self._create_plan(settings, strategy.batch_capacity)
        compile_kernels([(self._plan, self._job.arguments), *self._job.list_launches()])

    def enqueue_steps(self) -> None:
        """Plan and launch the next steps, without waiting for them."""
        step_count = min(self._max_step_count, self.remaining_step_count)
        self.is_between_steps = False
        self._job.arguments |= {"first_step": self._enqueued_step_count, "step_count": step_count}
        self._plan.run(self._job.arguments)
        self._job.enqueue_steps()
        self._enqueued_step_count += step_count
        self.remaining_step_count -= step_count
        self.is_between_steps = True

    @property
    def is_poll_due(self) -> bool:
        starts_interval = self._enqueued_step_count % self._steps_per_poll < self._max_step_count
        return starts_interval and self.remaining_step_count > 0

    def download_state(self) -> Array:
        """Copy the members' state into the trainer's, and return the costs: epochs × members."""
        job = self._job
        costs = device.download_array(job.arguments["costs_ptr"])
        progress = self._progress.copy()
        step_counts = np.minimum(self._step_counts, self._enqueued_step_count)
        total_steps = progress["step"] + step_counts
        epochs = np.minimum(total_steps // self._steps_per_epoch, len(costs) - 1)
        progress["step"] = total_steps - epochs * self._steps_per_epoch
        progress["update_count"] += step_counts
        progress["loss"] = costs[epochs, np.arange(job.member_count)]
        # Flattening may run out of memory, so it precedes every change to the state.
        weights = job.flatten_vectors(job.arguments["weights_ptr"])
        moments = job.flatten_vectors(job.arguments["moments_ptr"])
        state = self._trainer.state.get_members(self._members)
        device.download_array(weights, state.weights)
        device.download_array(moments, state.moments)
        state.progress[:] = progress
        self._trainer.state.set_members(self._members, state)  # copies nothing if it is a view
        return costs

    def download_weight_history(self) -> Array:
        """Return epochs × members × weights, with no epochs unless they were recorded."""
        if self._epoch_range.records_weight_history:
            history = self._job.flatten_vectors(self._job.arguments["weight_history_ptr"])
            return device.download_array(history)
        shape = (0, self._job.member_count, self._trainer.architecture.weight_count)
        return np.empty(shape, self._job.spec.dtype)

    def _upload_state(self, state: TrainingState) -> Arguments:
        epoch_count = self._epoch_range.epoch_count
        costs = np.zeros((epoch_count, len(state.weights)))
        costs[0] = state.progress["loss"]
        weights = self._job.arguments["weights_ptr"]
        weight_history = weights  # a placeholder
        if self._epoch_range.records_weight_history:
            # No kernel writes the first epoch of a member that has already finished it.
            weight_history = weights.repeat(epoch_count, 1, 1)
        if state.has_moments:
            moments = self._job.upload_vectors(state.moments)
        else:
            moments = device.allocate_zeros(
                (len(weights), 2, weights.shape[1]), self._job.spec.dtype
            )
        return {
            "moments_ptr": moments,
            "costs_ptr": device.upload_array(costs),
            "weight_history_ptr": weight_history,
            "step_counts_ptr": device.upload_array(self._step_counts),
            "first_step": 0,
            "step_count": 0,
        }

    def _create_plan(self, settings: Array, batch_capacity: int) -> Launch:
        """Allocate the buffers of the planned steps, and return the launch that fills them."""
        config = self._trainer.config
        epoch_range = self._epoch_range
        spec = self._job.spec
        has_dropout = "dropout" in spec.regularizers
        batches = (self._max_step_count, len(settings))
        key_shape = (*batches, batch_capacity) if has_dropout else (self._max_step_count, 1)
        self._job.arguments |= {
            "step_integers_ptr": device.allocate_uninitialized((*batches, RECORD_SIZE), "int32"),
            "step_floats_ptr": device.allocate_uninitialized((*batches, RECORD_SIZE), spec.dtype),
            "row_indices_ptr": device.allocate_uninitialized((*batches, batch_capacity), "int32"),
            "dropout_keys_ptr": device.allocate_uninitialized(key_shape, "int32"),
            "batch_capacity": batch_capacity,
        }
        tile_rows = gcd(batch_capacity, 64)
        tile_batches = _PLAN_TILE_ELEMENTS // tile_rows
        multipliers = epoch_range.learning_rate_multipliers.astype(spec.dtype)
        arguments = {
            "settings_ptr": device.upload_array(settings.view(np.int64)),
            "start_steps_ptr": device.upload_array(self._progress["step"]),
            "update_counts_ptr": device.upload_array(self._progress["update_count"]),
            "multipliers_ptr": device.upload_array(multipliers),
            "first_epoch": int(epoch_range.first_epoch),
            "epoch_count": int(epoch_range.epoch_count),
            "shuffle": int(config.shuffle),
            "sums_loss": int(config.sums_loss),
            "averages_penalty": int(config.averages_penalty),
            "has_multipliers": int(multipliers.size > 0),
            "records_weight_history": int(epoch_range.records_weight_history),
            "HAS_DROPOUT": has_dropout,
            "TILE_BATCHES": tile_batches,
            "TILE_ROWS": tile_rows,
        }
        tile_count = ceil(batches[0] * batches[1] / tile_batches) * (batch_capacity // tile_rows)
        return Launch(plan_steps, (tile_count,), 4, arguments)


def _create_training_spec(
    architecture: Architecture, config: TrainingConfig, dataset: Dataset
) -> KernelSpec:
    spec = create_spec(architecture, Mode.TRAINING, config.loss, dataset)
    return spec._replace(
        precision=get_training_precision(architecture, dataset.x.dtype, config, None),
        optimizer_ids=tuple(np.unique(config.settings["optimizer_id"]).tolist()),
        regularizers=tuple(name for name in REGULARIZERS if config.settings[name].any()),
    )


def get_training_precision(
    architecture: Architecture,
    dtype: np.dtype[Any],
    config: TrainingConfig,
    max_threads: int | None,
) -> str:
    """Return the precision of the products. Every supported GPU has all of them."""
    return dtype.name if config.precision == "float32" else config.precision


def estimate_epoch_seconds(architecture: Architecture, dataset: Dataset, settings: Array) -> float:
    """Estimate the time for one epoch of the members that `settings` describes."""
    batch_size = int(settings["batch_size"].max())
    step_count = int(count_steps_per_epoch(settings).max())
    return step_count * estimate_step_seconds(architecture, len(settings), batch_size)
