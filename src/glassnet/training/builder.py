"""Assembles a training loop. Networks, the MLP estimators and streaming all start here."""

from math import nan

import numpy as np

from glassnet.cluster.executor import LOCAL_EXECUTOR, Executor
from glassnet.engine.interface import Dataset, TrainingConfig
from glassnet.errors import InputError, warn_caller
from glassnet.nn.optimizers import SGD, SecondOrderOptimizer
from glassnet.training.blocks import BlockDataset, TrainingData
from glassnet.training.config import (
    TrainingOptions,
    assign_rows,
    create_training_config,
)
from glassnet.training.distributed import AveragingRunner, FullBatchRunner, MemberParallelRunner
from glassnet.training.loop import LoopHooks, TrainingLoop, TrainingRun
from glassnet.training.objective import Objective
from glassnet.training.runners import ArrayRunner, Batches, BatchRunner, EpochRunner
from glassnet.training.second_order import SecondOrderRunner, check_second_order_options
from glassnet.utils.typing import Array


def build_loop(
    objective: Objective,
    run: TrainingRun,
    seeds: Array,
    data: TrainingData | Batches,
    options: TrainingOptions,
    hooks: LoopHooks,
    executor: Executor = LOCAL_EXECUTOR,
) -> TrainingLoop:
    """Validate `options`, and return a loop that trains `run` on `data`. `run` is not yet changed.

    objective, data: in float64 for a second-order optimizer, whatever the dtype of the weights.
    seeds: (P,), for shuffling and dropout.
    executor: if it is remote, the members that train on an in-memory dataset are spread over it.
    """
    config = create_training_config(
        objective,
        seeds,
        options.optimizer,
        dropout=options.dropout,
        layer_rates=options.layer_rates,
        shuffle=options.shuffle,
        averages_penalty=options.averages_penalty,
    )
    runner = _create_runner(objective, run, config, data, options, executor)
    if len(objective.architecture.activations) == 1 and config.settings["dropout"].any():
        warn_caller(f"dropout={options.dropout!r} has no effect without a hidden layer")
    limit = _compute_stability_limit(options, objective)
    return TrainingLoop(run, runner, options.epochs, hooks, limit)


def _compute_stability_limit(options: TrainingOptions, objective: Objective) -> float:
    """Return the sharpness above which SGD diverges; NaN unless its rate is constant."""
    optimizer = options.optimizer
    has_rate_factors = options.schedule is not None or options.layer_rates is not None
    if not isinstance(optimizer, SGD) or has_rate_factors:
        return nan
    is_partial_sum = objective.sums_loss and options.batch_size is not None
    rate, momentum = np.asarray(optimizer.learning_rate), np.asarray(optimizer.momentum)
    if is_partial_sum or rate.size > 1 or momentum.size > 1 or not rate.item():
        return nan
    beta = momentum.item()
    return float(2 * (1 + beta) / (1 + 2 * beta if optimizer.nesterov else 1) / rate.item())


def _create_runner(
    objective: Objective,
    run: TrainingRun,
    config: TrainingConfig,
    data: TrainingData | Batches,
    options: TrainingOptions,
    executor: Executor,
) -> EpochRunner:
    optimizer = options.optimizer
    if isinstance(optimizer, SecondOrderOptimizer):
        check_second_order_options(objective, options)
        name = type(optimizer).__name__
        if not isinstance(data, Dataset | BlockDataset):
            raise InputError(f"{name} needs all rows in each step: pass x and y instead of batches")
        if isinstance(data, Dataset) and executor.is_remote:
            raise InputError(f"{name} uses a client only for Dask collections; got x in memory")
        config = assign_rows(config, data, None, options.rows)
        return SecondOrderRunner(objective, run, config, data, optimizer)

    state = run.state
    schedule = options.schedule
    if schedule is not None and not callable(schedule):
        raise InputError(f"schedule must be a function of the time; got {schedule!r}")
    if not isinstance(data, Dataset | BlockDataset):
        return BatchRunner(objective, state, config, data, options)
    if options.steps_per_epoch is not None:
        raise InputError("steps_per_epoch is for batches; with x and y, an epoch visits every row")
    config = assign_rows(config, data, options.batch_size, options.rows)
    if isinstance(data, Dataset):
        if executor.is_remote:
            return MemberParallelRunner(objective, state, config, data, schedule, executor)
        return ArrayRunner(objective, state, config, data, schedule)
    if (config.settings["batch_size"] == data.row_count).all():
        if not config.settings["dropout"].any():
            return FullBatchRunner(objective, state, config, data, schedule)
        # A streamed table may be smaller than one batch. Its blocks are shuffled already, so
        # averaging can apply the dropout that the full-batch runner lacks.
        if not data.slot_count:
            raise InputError("full-batch descent over Dask partitions has no dropout")
    if not (options.shuffle or data.slot_count):
        warn_caller(
            "shuffle=False does not keep the order of the rows: mini-batches over Dask partitions "
            "shuffle them among the workers once"
        )
    shuffled = data.shuffle_blocks(objective.architecture, options.epochs)
    return AveragingRunner(objective, state, config, shuffled, schedule)
