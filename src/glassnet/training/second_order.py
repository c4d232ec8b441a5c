"""The runner of `LevenbergMarquardt` and `LBFGS`, for which an epoch is one iteration."""

from collections.abc import Iterator
from dataclasses import replace
from math import isfinite

import numpy as np

from glassnet.engine.interface import (
    ALL_ROWS,
    Dataset,
    EpochRange,
    PollCallback,
    TrainingConfig,
)
from glassnet.errors import InputError
from glassnet.nn.optimizers import LBFGS, LevenbergMarquardt, SecondOrderOptimizer
from glassnet.training.blocks import TrainingData
from glassnet.training.config import TrainingOptions
from glassnet.training.datasets import check_finite_inputs, select_rows
from glassnet.training.iteration import Iteration, Minimizer
from glassnet.training.lbfgs import LBFGSMinimizer
from glassnet.training.loop import TrainingRun
from glassnet.training.objective import Objective
from glassnet.training.runners import EpochRunner
from glassnet.utils.interrupts import defer_interrupts
from glassnet.utils.typing import Array

# JᵀJ then takes 200 MB, and an iteration on 5,000 rows takes several seconds.
MAX_LEVENBERG_MARQUARDT_WEIGHTS = 5000
# Members run concurrently if rows · outputs · weights² is in this range. Below it, the GIL would
# serialize them; above it, Ctrl-C would wait too long for the other threads.
_CONCURRENT_WORK_RANGE = (1e7, 2e10)


def check_levenberg_marquardt(objective: Objective) -> None:
    """Raise InputError if Levenberg-Marquardt cannot minimize `objective`."""
    weight_count = objective.architecture.weight_count
    if objective.loss.name != "squared_error":
        raise InputError(
            f"Levenberg-Marquardt requires the loss squared_error; got {objective.loss.name}. "
            "Use L-BFGS or Adam for this loss"
        )
    if weight_count > MAX_LEVENBERG_MARQUARDT_WEIGHTS:
        raise InputError(
            f"Levenberg-Marquardt supports at most {MAX_LEVENBERG_MARQUARDT_WEIGHTS:,} weights; "
            f"the network has {weight_count:,}. Use smaller hidden layers, such as (16, 16), or "
            "L-BFGS or Adam"
        )
    if objective.device != "cpu":
        raise InputError(
            f"Levenberg-Marquardt requires device='cpu'; got {objective.device!r}. "
            "Use L-BFGS or Adam on this device"
        )


def check_second_order_options(objective: Objective, options: TrainingOptions) -> None:
    """Raise InputError for a setting that a second-order `options.optimizer` would ignore."""
    optimizer = options.optimizer
    is_set_by_name = {
        "batch_size": options.batch_size is not None,
        "dropout": np.any(options.dropout),
        "schedule": options.schedule is not None,
        "layer_rates": options.layer_rates is not None,
        "steps_per_epoch": options.steps_per_epoch is not None,
        "l1": objective.l1,
    }
    if names := [name for name, is_set in is_set_by_name.items() if is_set]:
        raise InputError(
            f"{type(optimizer).__name__} takes full-batch steps of its own length on a smooth "
            f"cost, so it does not support {', '.join(names)}; omit that, or use Adam or SGD"
        )
    if isinstance(optimizer, LevenbergMarquardt):
        check_levenberg_marquardt(objective)
        if optimizer.bayesian and np.any(objective.l2):
            raise InputError(
                f"bayesian=True estimates l2, which must therefore be 0; got {objective.l2}"
            )


class SecondOrderRunner(EpochRunner):
    """Runs one iteration per member and call. `objective` and `data` are in float64."""

    steps_per_epoch = 1

    def __init__(
        self,
        objective: Objective,
        run: TrainingRun,
        config: TrainingConfig,
        data: TrainingData,
        optimizer: SecondOrderOptimizer,
    ) -> None:
        self.config = config
        self.objective = objective
        self._run = run
        self._data = data
        self._optimizer = optimizer
        self._minimizers = [self._create_minimizer(record) for record in config.settings]

    def run_epochs(self, epoch_range: EpochRange, poll: PollCallback | None) -> tuple[Array, Array]:
        assert epoch_range.epoch_count == 1
        state = self._run.state
        members = epoch_range.member_indices
        # After an interruption, some members have taken this epoch's step already.
        pending = members[state.progress["step"][members] == 0].tolist()
        is_concurrent = len(pending) > 1 and self._benefits_from_concurrency

        @np.errstate(all="ignore")  # a step may overshoot
        def run_iteration(member: int) -> Iteration:
            return self._minimizers[member].run_iteration(
                state.weights[member],
                self._run.optimizer_states.get(member, {}),
                None if is_concurrent else poll,
            )

        iterations: Iterator[Iteration] = map(run_iteration, pending)
        if is_concurrent:
            from glassnet.engine.cpu.blas_threads import map_with_serial_blas  # loads Numba

            iterations = map_with_serial_blas(run_iteration, pending, self.objective.thread_count)
        for member, iteration in zip(pending, iterations, strict=True):
            self._store_iteration(member, iteration)
            if poll and member != pending[-1]:
                poll()
        return state.progress["loss"][None, members], state.weights[None, members]

    def find_converged(self, members: Array) -> Array:
        states = self._run.optimizer_states
        return np.array([states.get(member, {}).get("has_converged", False) for member in members])

    def get_precision(self) -> str:
        return "float64"

    def check_inputs(self) -> None:
        if isinstance(self._data, Dataset):
            check_finite_inputs(self._data.x)

    @property
    def _benefits_from_concurrency(self) -> bool:
        architecture = self.objective.architecture
        work = self._data.row_count * architecture.sizes[-1] * architecture.weight_count**2
        low, high = _CONCURRENT_WORK_RANGE
        return isinstance(self._optimizer, LevenbergMarquardt) and low < work < high

    def _create_minimizer(self, settings: np.void) -> Minimizer:
        objective = replace(self.objective, l2=float(settings["l2"]))
        data = self._data
        if settings["row_offset"] != ALL_ROWS:
            assert isinstance(data, Dataset)
            rows = self.config.row_indices[settings["row_offset"] :][: settings["row_count"]]
            data = objective.engine.move_to_device(select_rows(data, rows))
        if isinstance(self._optimizer, LBFGS):
            return LBFGSMinimizer(self._optimizer, objective, data)
        # SciPy is slow to import.
        from glassnet.training.levenberg_marquardt import LevenbergMarquardtMinimizer

        return LevenbergMarquardtMinimizer(self._optimizer, objective, data)

    def _store_iteration(self, member: int, iteration: Iteration) -> None:
        state = self._run.state
        with defer_interrupts():
            state.progress["step"][member] = 1
            state.progress["loss"][member] = iteration.cost
            if isfinite(iteration.cost):
                flags = {"has_converged": iteration.weights is None}
                self._run.optimizer_states[member] = iteration.state | flags
            if iteration.weights is not None:
                state.weights[member] = iteration.weights
                state.progress["update_count"][member] += 1
