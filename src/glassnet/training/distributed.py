"""Epoch runners for an executor. Weights are sent to the rows, never rows to the weights."""

from dataclasses import dataclass, replace
from functools import partial
from math import ceil

import numpy as np

from glassnet.cluster.executor import Executor
from glassnet.engine.cpu.host import CORE_COUNT
from glassnet.engine.interface import (
    Dataset,
    EpochRange,
    PollCallback,
    TrainingConfig,
    TrainingState,
)
from glassnet.nn.optimizers import (
    UPDATE_FUNCTIONS,
    UPDATE_RULES,
    CostCoefficients,
    StepParameters,
    WeightState,
    compute_batch_scales,
    nesterov,
)
from glassnet.training.blocks import BlockDataset
from glassnet.training.objective import Objective
from glassnet.training.runners import ArrayRunner, EpochRunner, evaluate_schedule
from glassnet.training.schedules import Schedule
from glassnet.utils.interrupts import defer_interrupts
from glassnet.utils.typing import Array

_MIN_SHARD_ROWS = 8
_ADAM_ID = list(UPDATE_RULES).index("adam")
_TASK_SECONDS = 3.0  # of training per task, to amortize scheduling and transfer


class MemberParallelRunner(ArrayRunner):
    """Each worker trains some members on all rows, to the same weights as this process would."""

    def __init__(
        self,
        objective: Objective,
        state: TrainingState,
        config: TrainingConfig,
        data: Dataset,
        schedule: Schedule | None,
        executor: Executor,
    ) -> None:
        super().__init__(objective, state, config, data, schedule)
        self.call_seconds = _TASK_SECONDS * min(executor.slot_count, len(state.weights))
        self._executor = executor
        self._state = state
        # The thread count decides the order of summation, so it is fixed here.
        objective = replace(objective, thread_count=objective.thread_count or CORE_COUNT)
        self._job = executor.broadcast((objective, config, data, schedule))

    def run_epochs(self, epoch_range: EpochRange, poll: PollCallback | None) -> tuple[Array, Array]:
        members = epoch_range.member_indices
        groups = np.array_split(members, min(self._executor.slot_count, len(members)))
        futures = []
        for slot, group in enumerate(groups):
            group_range = epoch_range._replace(member_indices=group)
            task = partial(_train_members, group_range, self._state.get_members(group))
            futures.append(self._executor.submit(task, self._job, worker_slot=slot))
        states, costs, weight_histories = zip(*self._executor.gather(futures, poll), strict=True)
        with defer_interrupts():
            for group, group_state in zip(groups, states, strict=True):
                self._state.set_members(group, group_state)
        return np.concatenate(costs, axis=1), np.concatenate(weight_histories, axis=1)


@dataclass
class _BlockRunner(EpochRunner):
    objective: Objective
    state: TrainingState
    config: TrainingConfig
    data: BlockDataset
    schedule: Schedule | None


class FullBatchRunner(_BlockRunner):
    """Full-batch descent: the blocks' gradients sum to the gradient over all rows."""

    steps_per_epoch = 1

    def get_precision(self) -> str:
        return self.objective.dtype.name  # of `compute_totals`

    def run_epochs(self, epoch_range: EpochRange, poll: PollCallback | None) -> tuple[Array, Array]:
        members = epoch_range.member_indices
        losses, gradients = self.objective.compute_totals(self.state.weights[members], self.data)
        multiplier = 1
        if self.schedule is not None:
            multiplier = evaluate_schedule(self.schedule, np.array([epoch_range.first_epoch]))[0]
        with np.errstate(all="ignore"):  # divergence is detected from the cost
            costs = [
                self._update_member(member, loss, gradient, multiplier)
                for member, loss, gradient in zip(members, losses, gradients, strict=True)
            ]
        return np.array([costs]), self.state.weights[None, members]

    def _update_member(self, member: int, loss: float, gradient: Array, multiplier: float) -> float:
        """Apply one update in NumPy, and return the cost before it; NaN if it overflowed."""
        state = self.state
        config = self.config
        architecture = self.objective.architecture
        settings = config.settings[member]
        row_count = self.data.row_count
        state.progress["update_count"][member] += 1
        step = StepParameters(
            learning_rate=settings["learning_rate"] * multiplier,
            one_minus_beta1=settings["one_minus_beta1"],
            one_minus_beta2=settings["one_minus_beta2"],
            epsilon=settings["epsilon"],
            step_number=state.progress["update_count"][member],
        )
        loss_scale, penalty_scale = compute_batch_scales(
            row_count,
            row_count,
            settings["mean_weight"],
            config.sums_loss,
            config.averages_penalty,
            np,
        )
        coefficients = CostCoefficients(
            loss_scale=loss_scale,
            l1=penalty_scale * settings["l1"],
            l2=penalty_scale * settings["l2"],
            weight_decay=settings["weight_decay"],
        )
        weight_state = WeightState(
            value=state.weights[member],
            first_moment=state.moments[member, 0],
            second_moment=state.moments[member, 1],
            penalty_mask=architecture.penalty_mask,
            layer_rate=architecture.expand_per_weight(config.layer_rates),
        )
        update = UPDATE_FUNCTIONS[settings["optimizer_id"]]
        weights, *moments, penalties = update(gradient, weight_state, step, coefficients, np)
        state.weights[member] = weights
        state.moments[member] = moments
        zero_or_nan = 0 * (state.weights[member].sum() + state.moments[member].sum())
        return float(loss_scale * loss + penalties.sum() + zero_or_nan)


class AveragingRunner(_BlockRunner):
    """Local SGD: in each round, each worker slot trains on a block, and the weights are averaged.

    With one slot, that is ordinary training on one block after another. With several, averaging
    loses progress as their weights diverge. So they take smaller steps, and the average is applied
    with momentum, as if each round were one step of Nesterov's method.
    """

    polls_between_steps = True

    @property
    def steps_per_epoch(self) -> int:  # type: ignore[override]
        """A step is one round."""
        return ceil(len(self.data.block_sizes) / self.data.slot_count)

    def run_epochs(self, epoch_range: EpochRange, poll: PollCallback | None) -> tuple[Array, Array]:
        progress = self.state.progress
        members = epoch_range.member_indices
        round_count = self.steps_per_epoch
        slot_count = self.data.slot_count
        order = np.random.default_rng(epoch_range.first_epoch).permutation(round_count)
        for step in range(progress["step"][members[0]], round_count):
            block_indices = range(len(self.data.blocks))[order[step] * slot_count :][:slot_count]
            # To the engine each round is an epoch, so that each shuffles differently.
            round_range = EpochRange(members, epoch_range.first_epoch * round_count + step, 1)
            self._run_round(round_range, block_indices)
            if not np.isfinite(progress["loss"][members]).any():
                break
            if poll and step + 1 < round_count:
                poll()
        return progress["loss"][None, members], self.state.weights[None, members]

    def _run_round(self, round_range: EpochRange, block_indices: range) -> None:
        data = self.data
        executor = data.executor
        schedule = self.schedule
        if schedule is not None:
            schedule = partial(_evaluate_by_round, schedule, self.steps_per_epoch)
        task = partial(
            _train_on_block,
            replace(self.objective, thread_count=1) if executor.is_remote else self.objective,
            self._create_shard_config(len(block_indices)),
            schedule,
            round_range,
            self.state.copy(),
        )
        futures = [
            executor.submit(task, data.blocks[index], worker_slot=index % data.slot_count)
            for index in block_indices
        ]
        block_sizes = [data.block_sizes[index] for index in block_indices]
        self._average_states(round_range.member_indices, executor.gather(futures), block_sizes)

    def _create_shard_config(self, shard_count: int) -> TrainingConfig:
        """Split each batch into shards, so that an epoch has as many steps as on one machine."""
        settings = self.config.settings.copy()
        batch_size = settings["batch_size"].copy()
        shard_size = -(-batch_size // shard_count)
        settings["batch_size"] = np.maximum(shard_size, np.minimum(batch_size, _MIN_SHARD_ROWS))
        fraction = settings["batch_size"] / batch_size
        # Adam divides by the gradient's noise, which is larger in a shard than in a batch.
        rate_scale = np.where(
            settings["optimizer_id"] == _ADAM_ID,
            fraction**-0.5,
            1 / fraction if self.config.sums_loss else 1,
        )
        settings["learning_rate"] *= rate_scale * shard_count**-0.5
        settings["weight_decay"] /= rate_scale
        if self.config.averages_penalty:
            settings["l1"] *= fraction
            settings["l2"] *= fraction
        return self.config._replace(settings=settings)

    def _average_states(
        self, members: Array, results: list[TrainingState], block_sizes: list[int]
    ) -> None:
        state = self.state
        fractions = (np.array(block_sizes) / sum(block_sizes)).tolist()
        weighted = list(zip(fractions, results, strict=True))
        with np.errstate(all="ignore"):
            weights = results[0].weights[members]
            moments = sum(fraction * result.moments[members] for fraction, result in weighted)
            if self.data.slot_count > 1:
                start = state.weights[members]
                outer_gradient = sum(
                    fraction * (start - result.weights[members]) for fraction, result in weighted
                )
                outer_step = StepParameters(
                    learning_rate=1,
                    one_minus_beta1=max(self.data.slot_count**-0.75, 0.1),
                    one_minus_beta2=0,
                    epsilon=0,
                    step_number=0,
                )
                change, state.outer_momentum[members], _ = nesterov(
                    outer_gradient, state.outer_momentum[members], None, outer_step, np
                )
                weights = start + change
            losses = np.array([result.progress["loss"][members] for result in results])
            if self.config.sums_loss:
                loss = losses.sum(axis=0)
            else:
                loss = block_sizes @ losses / self.data.row_count
        with defer_interrupts():
            state.weights[members] = weights
            state.moments[members] = moments
            state.progress["update_count"] = results[0].progress["update_count"]
            state.progress["loss"][members] += loss
            state.progress["step"][members] += 1


def _train_members(
    epoch_range: EpochRange,
    group_state: TrainingState,
    job: tuple[Objective, TrainingConfig, Dataset, Schedule | None],
) -> tuple[TrainingState, Array, Array]:
    objective, config, data, schedule = job
    # The other members' rows of this state are never written, so no memory is committed for them.
    shape = (len(config.settings), group_state.weights.shape[1])
    state = TrainingState.from_weights(np.empty(shape, objective.dtype))
    state.set_members(epoch_range.member_indices, group_state)
    config = config._replace(settings=config.settings.copy())
    runner = ArrayRunner(objective, state, config, data, schedule)
    costs, weight_history = runner.run_epochs(epoch_range, None)
    return state.get_members(epoch_range.member_indices), costs, weight_history


def _train_on_block(
    objective: Objective,
    config: TrainingConfig,
    schedule: Schedule | None,
    round_range: EpochRange,
    initial_state: TrainingState,
    block: Dataset,
) -> TrainingState:
    state = initial_state.copy()
    state.start_epoch()
    settings = config.settings.copy()
    if config.sums_loss:  # the block carries its fraction of the penalty
        settings["l1"] *= block.row_count / settings["row_count"]
        settings["l2"] *= block.row_count / settings["row_count"]
    settings["row_count"] = block.row_count
    settings["batch_size"] = np.minimum(settings["batch_size"], block.row_count)
    runner = ArrayRunner(objective, state, config._replace(settings=settings), block, schedule)
    runner.run_epochs(round_range, None)
    return state


def _evaluate_by_round(schedule: Schedule, rounds_per_epoch: int, time: Array) -> Array:
    return schedule(time / rounds_per_epoch)
