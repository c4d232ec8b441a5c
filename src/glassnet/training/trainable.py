"""The `train` method that networks and populations share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from time import monotonic
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from glassnet.cluster.connection import connect_executor
from glassnet.cluster.partitions import is_dask
from glassnet.engine import PRECISIONS, get_engine
from glassnet.engine.interface import TrainingState
from glassnet.errors import InputError, warn_caller
from glassnet.nn.optimizers import Adam, SecondOrderOptimizer
from glassnet.training.blocks import TrainingData
from glassnet.training.builder import build_loop
from glassnet.training.config import OptimizerArgument, TrainingOptions
from glassnet.training.early_stopping import EarlyStopping
from glassnet.training.history import History
from glassnet.training.loop import LoopHooks, TrainingRun
from glassnet.training.objective import Objective
from glassnet.training.runners import Batches, evaluate_schedule
from glassnet.training.schedules import Schedule
from glassnet.training.validation import create_validator
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_choice, check_finite, check_integer, check_range

_DEFAULT_OPTIMIZER = Adam()
_AUTO_BATCH_SIZE = 32

_SCHEDULE_SAMPLE_COUNT = 100


class Trainable:
    """P networks with one objective. `weights` (P, M) are trained in place; `seeds` is (P,)."""

    def __init__(
        self, objective: Objective, weights: Array, seeds: Array, history: History
    ) -> None:
        self.objective = objective
        self.seeds = seeds
        self.run = TrainingRun(TrainingState.from_weights(weights), history)

    @property
    def history(self) -> History:
        """The `History` of all calls to `train`: losses, and snapshots of the weights."""
        return self.run.history

    @property
    def device(self) -> str:
        """The device that computes: "cpu" or "cuda". It can be changed at any time."""
        return self.objective.device

    @device.setter
    def device(self, device: str) -> None:
        get_engine(device)
        self.objective = replace(self.objective, device=device)

    @property
    def precision(self) -> str:
        """The requested precision of training's matrix products. It can be changed at any time."""
        return self.objective.precision

    @precision.setter
    def precision(self, precision: str) -> None:
        checked = check_choice("precision", precision, PRECISIONS)
        self.objective = replace(self.objective, precision=checked)

    @property
    def training_precision(self) -> str | None:
        """The precision that the latest call of `train` used; None before the first."""
        return self.run.precision

    @property
    def estimated_l2(self) -> Any:
        """The `l2` that `LevenbergMarquardt(bayesian=True)` estimated last, or else NaN.

        A population has one per member: (P,).
        """
        states = self.run.optimizer_states
        values = [states.get(member, {}).get("l2", np.nan) for member in range(len(self.seeds))]
        return np.reshape(values, np.shape(self.history.best_epoch))[()]

    @property
    def member_weights(self) -> Array:
        """The weights of all members: (P, M)."""
        return self.run.state.weights

    def train(
        self,
        x: ArrayLike | Batches,
        y: ArrayLike | None = None,
        *,
        epochs: int = 100,
        batch_size: ArrayLike | None = "auto",
        optimizer: OptimizerArgument = _DEFAULT_OPTIMIZER,
        schedule: Schedule | None = None,
        layer_rates: Sequence[float] | None = None,
        dropout: ArrayLike = 0.0,
        shuffle: bool = True,
        row_weights: ArrayLike | None = None,
        rows: Sequence[ArrayLike] | None = None,
        steps_per_epoch: int | None = None,
        validation: Any = None,
        patience: int | None = None,
        tolerance: float = 0.0,
        callback: Callable[[Self], object] | None = None,
        time_limit: float | None = None,
        resume: bool = False,
        progress: bool = True,
        client: Any = None,
    ) -> History:
        """Train for `epochs` more epochs, and return the `History`.

        The optimizer's state and the shuffling continue from earlier calls. If a `Network`
        overflows, raise `DivergenceError`; it keeps the weights of the last finite epoch.

        x: (rows, inputs): an array, a SciPy sparse matrix, or a Dask array or frame. Without `y`:
            batches of (x, y) or (x, y, row_weights), as a list, a generator, or a function that
            returns one epoch's batches.
        y: (rows, outputs); or (rows,) for one output, or for the class indices of a softmax.
        epochs: the maximum number of passes over the rows in this call.
        batch_size: rows per step, for arrays; None for full batches, 1 for online learning.
            "auto" is 32, or all rows for a second-order optimizer.
        optimizer: `Adam` or `SGD`, or one per member; or the second-order `LevenbergMarquardt` or
            `LBFGS`, which compute in float64 and take no schedule, layer_rates or dropout.
        schedule: maps times, in epochs, to factors on the learning rate; see `schedules`.
        layer_rates: one factor on the learning rate per layer; 0 freezes the layer.
        dropout: the probability of zeroing each hidden activation, in [0, 1).
        shuffle: whether each epoch visits the rows in a new random order. Batches keep theirs.
        row_weights: (rows,), each row's weight in the loss, >= 0.
        rows: for each member, the indices or a mask of the rows that it trains on.
        steps_per_epoch: the batches in one epoch; required for several epochs of a generator. A
            longer list of batches is cycled through.
        validation: (x, y) or (x, y, row_weights), scored after each epoch; or a list with one
            such tuple per member.
        patience: stop after this many consecutive epochs without improvement. It monitors the
            validation loss and restores the best weights; without `validation`, it monitors the
            training loss.
        tolerance: for `patience`, the loss must fall by more than this to count as improved.
        callback: called with this object after each epoch; returning True stops training.
        time_limit: stop after about this many seconds.
        resume: whether to finish the previous call as if it had not been interrupted. The other
            arguments must be the same as in that call.
        progress: whether to show a progress bar on a terminal, after one second.
        client: a Dask client or scheduler address, whose workers then do the training.
        """
        objective = self.objective
        is_second_order = isinstance(optimizer, SecondOrderOptimizer)
        if is_second_order:  # float32 cannot resolve the costs that they compare
            objective = replace(objective, dtype=np.dtype(float))
        if isinstance(batch_size, str) and batch_size == "auto":
            batch_size = None if is_second_order else _AUTO_BATCH_SIZE
        elif y is None and batch_size is not None:
            raise InputError("batch_size requires x and y; each of the given batches is one step")
        options = TrainingOptions(
            epochs=check_integer("epochs", epochs, minimum=0),
            batch_size=batch_size,
            optimizer=optimizer,
            schedule=schedule,
            layer_rates=layer_rates,
            dropout=dropout,
            shuffle=shuffle,
            rows=rows,
            steps_per_epoch=steps_per_epoch,
        )
        deadline = inf
        if time_limit is not None:
            deadline = monotonic() + check_range("time_limit", time_limit)
        early_stopping = None
        if patience is not None:
            early_stopping = EarlyStopping(
                len(self.seeds),
                check_integer("patience", patience),
                check_range("tolerance", tolerance),
            )
        elif tolerance:
            raise InputError(f"tolerance={tolerance} has no effect without patience")
        check_finite("weights", self.member_weights)

        with connect_executor(client, required=is_dask(x)) as executor:
            data: TrainingData | Batches
            if y is not None and is_dask(x):
                data = objective.prepare_dataset_or_blocks(executor, x, y, row_weights)
            elif y is not None:
                data = objective.prepare_training_data(cast(ArrayLike, x), y, row_weights)
            elif row_weights is not None or rows is not None or executor.is_remote:
                raise InputError("row_weights, rows and a client need x and y as arrays")
            else:
                data = cast(Batches, x)
            validate = None
            if validation is not None:
                validate = create_validator(self.objective, validation, len(self.seeds), executor)
            hooks = LoopHooks(
                validate=validate,
                after_epoch=None if callback is None else partial(callback, self),
                deadline=deadline,
                show_progress=progress,
            )
            loop = build_loop(objective, self.run, self.seeds, data, options, hooks, executor)
            if not resume or self.run.optimizer_ids is None:
                self.run.begin(early_stopping)
            elif _describe_stopping(early_stopping) != _describe_stopping(self.run.early_stopping):
                warn_caller(
                    f"{_describe_stopping(early_stopping)} has no effect with resume=True, which "
                    f"finishes a call with {_describe_stopping(self.run.early_stopping)}"
                )
            if schedule is not None:
                _check_schedule(schedule, self.run.first_epoch, options.epochs)
            loop.train()
        self._check_divergence()
        return self.history

    def _check_divergence(self) -> None:
        """Only a single network raises: in a population, the other members continue."""

    def _compute_costs(self, x: Any, y: Any, row_weights: Any) -> Array:
        with connect_executor(None, required=is_dask(x)) as executor:
            data = self.objective.prepare_dataset_or_blocks(executor, x, y, row_weights)
            return self.objective.compute_costs(self.member_weights, data)


def _check_schedule(schedule: Schedule, first_epoch: int, epoch_count: int) -> None:
    """Warn of a schedule that ended in an earlier call, since nothing will then be learned."""
    times = np.linspace(first_epoch, first_epoch + epoch_count, _SCHEDULE_SAMPLE_COUNT, False)
    if first_epoch and epoch_count and not evaluate_schedule(schedule, times).any():
        warn_caller(
            f"schedule is 0 from epoch {first_epoch} on, so the weights will not change. Its time "
            "counts the epochs of earlier calls too"
        )


def _describe_stopping(stopping: EarlyStopping | None) -> str:
    """Return the arguments of `train` that `stopping` was created from."""
    if stopping is None:
        return "patience=None"
    tolerance = np.squeeze(stopping.tolerance).astype(float)
    return f"patience={stopping.max_epochs_without_improvement}, tolerance={tolerance}"
