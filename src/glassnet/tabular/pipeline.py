"""Fits a table model: split, fit, score, refit. The commands and the estimators both call it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glassnet.cluster.executor import Future
from glassnet.errors import InputError
from glassnet.preprocessing.splits import split_holdout
from glassnet.tabular.calibration import fit_interval_model
from glassnet.tabular.config import SECOND_ORDER_CONFIGS, FitConfig
from glassnet.tabular.distillation import distill_model
from glassnet.tabular.ensemble import thin_minor_snapshots
from glassnet.tabular.evaluation import convert_to_matrix, create_training_record, score_holdout
from glassnet.tabular.in_memory import InMemoryStrategy
from glassnet.tabular.intervals import IntervalModel
from glassnet.tabular.model import TableModel
from glassnet.tabular.smooth import is_smooth_model
from glassnet.tabular.source import TableSource
from glassnet.tabular.strategy import FitStrategy
from glassnet.tabular.streaming import StreamedStrategy
from glassnet.tabular.thresholds import select_threshold
from glassnet.tabular.tuner import Tuner
from glassnet.tabular.tuning import TunedStrategy
from glassnet.utils.typing import Array


class FitCallbacks(NamedTuple):
    """How a front end follows a fit."""

    on_resume: Callable[[str], None] = lambda message: None  # from a checkpoint
    on_holdout_scored: Callable[[Future], None] = lambda holdout: None  # see `FitResult.holdout`
    run_search: Callable[[Tuner], None] = Tuner.search_with_progress_bar


class FitResult(NamedTuple):
    """The final model, and what is known of its fit."""

    model: TableModel
    holdout: Future  # a `HoldoutResult` on the source's executor; None if no rows were held out
    trained_row_count: int
    warnings: list[str]
    remove_checkpoints: Callable[[], None]  # to be called once the model is saved


_NO_CALLBACKS = FitCallbacks()


def fit_table(
    source: TableSource, config: FitConfig, callbacks: FitCallbacks = _NO_CALLBACKS
) -> FitResult:
    """Score a model on held-out rows, and then train the final model on all rows.

    A `source` with partitions is streamed; otherwise `config.tune_seconds` selects tuning.
    """
    strategy = _create_strategy(source, config, callbacks)
    executor = source.executor
    holdout = None
    holdout_model = None
    if config.scores_holdout:
        split = executor.run_task(partial(split_holdout, seed=config.seed), source.table)
        if split is not None:
            holdout_teacher = strategy.fit_holdout_model(split.withheld_rows)
            holdout_model = _distill_if_requested(
                holdout_teacher, source, config, split.withheld_rows
            )
            holdout_model = _select_threshold_if_requested(holdout_model, strategy)
            scored_model = holdout_model
            if not scored_model.target.classes:  # for the report's coverage on held-out rows
                intervals = _calibrate_intervals(scored_model, holdout_teacher, strategy)
                scored_model = replace(scored_model, interval_model=intervals)
            holdout = executor.submit(partial(score_holdout, scored_model, split), source.table)
        callbacks.on_holdout_scored(holdout)

    teacher = strategy.fit_final_model()
    model = _distill_if_requested(teacher, source, config, np.empty(0, int))
    if config.distills and model is teacher:
        strategy.warnings.append(
            "distill has no effect, as the model is one network or a few small ones already."
        )
    interval_model = None
    if not model.target.classes:
        interval_model = _calibrate_intervals(model, teacher, strategy)
    create_record = partial(
        create_training_record,
        model.encoder,
        config.seed,
        strategy.trained_row_count,
        holdout_model is not None and model.ensembles is holdout_model.ensembles,
    )
    model = replace(
        _select_threshold_if_requested(model, strategy),
        ensembles=thin_minor_snapshots(model.ensembles),
        interval_model=interval_model,
        training_record=executor.run_task(create_record, source.table, holdout),
    )
    return FitResult(
        model=model,
        holdout=holdout,
        trained_row_count=strategy.trained_row_count,
        warnings=strategy.warnings,
        remove_checkpoints=strategy.remove_checkpoints,
    )


def _distill_if_requested(
    model: TableModel, source: TableSource, config: FitConfig, holdout_rows: Array
) -> TableModel:
    """A model of one network, or of a few that are smaller than the student, is unchanged."""
    member_count = sum(len(ensemble.weights) for ensemble in model.ensembles)
    if not config.distills or member_count == 1 or is_smooth_model(model):
        return model
    rows = np.delete(np.arange(len(source.table.y)), holdout_rows)
    return distill_model(model, source.table, rows, config)


def _select_threshold_if_requested(model: TableModel, strategy: FitStrategy) -> TableModel:
    """`model` is the latest that `strategy` returned, or its distillation."""
    metric = strategy.config.target.threshold
    if not isinstance(metric, str):
        return model
    source = strategy.source
    task = partial(select_threshold, metric, model.target.positive_index, strategy.out_of_fold)
    threshold = source.executor.run_task(task, source.table)
    message = f"Too few rows of one class to select a threshold by {metric}, so it is 0.5."
    if threshold is None and message not in strategy.warnings:
        strategy.warnings.append(message)
    return replace(model, target=replace(model.target, threshold=threshold))


def _calibrate_intervals(
    model: TableModel, teacher: TableModel, strategy: FitStrategy
) -> IntervalModel:
    """`teacher` is the strategy's final model, and `model` is either that or its distillation."""
    source = strategy.source
    config = strategy.config
    out_of_fold = strategy.out_of_fold
    if model is not teacher:  # the student's deviations add to the ensemble's residuals
        matrix = convert_to_matrix(model.encoder, source.table.frame[out_of_fold.rows])
        x = model.encoder.encode(matrix)
        deviations = model.blend_ensembles(x) - teacher.blend_ensembles(x)
        out_of_fold = out_of_fold._replace(predictions=out_of_fold.predictions + deviations)
    task = partial(fit_interval_model, model, out_of_fold, config.seed, config.execution.for_task())
    interval_model: IntervalModel = source.executor.run_task(task, source.table)
    return interval_model


def _create_strategy(
    source: TableSource, config: FitConfig, callbacks: FitCallbacks
) -> FitStrategy:
    if source.partitions:
        if (network := config.single_network) and network.optimizer in SECOND_ORDER_CONFIGS:
            raise InputError(
                f"the optimizer {network.optimizer} needs the table in memory, but it is streamed; "
                "pass --no-stream or a data frame in memory, or use adam or sgd"
            )
        return StreamedStrategy(source, config, callbacks.on_resume)
    if config.tune_seconds is not None:
        return TunedStrategy(source, config, callbacks.on_resume, callbacks.run_search)
    return InMemoryStrategy(source, config)
