"""Converts training options to the engine's record of settings per member."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from glassnet.engine.interface import ALL_ROWS, SETTINGS_DTYPE, TrainingConfig
from glassnet.errors import InputError
from glassnet.nn.optimizers import Optimizer, SecondOrderOptimizer
from glassnet.training.blocks import BlockDataset, TrainingData
from glassnet.training.datasets import check_total_weight
from glassnet.training.objective import Objective
from glassnet.training.schedules import Schedule
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_integer, check_range

type OptimizerArgument = Optimizer | Sequence[Optimizer] | SecondOrderOptimizer

_NO_ROW_INDICES = np.empty(0, np.int64)


class TrainingOptions(NamedTuple):
    """What decides the weight updates. `Trainable.train` documents the fields that it shares."""

    epochs: int
    batch_size: ArrayLike | None
    optimizer: OptimizerArgument
    schedule: Schedule | None = None
    layer_rates: Sequence[float] | None = None
    dropout: ArrayLike = 0.0
    shuffle: bool = True
    rows: Sequence[ArrayLike] | None = None
    steps_per_epoch: int | None = None
    averages_penalty: bool = False  # divide the penalty by the batch size, as scikit-learn does


def create_training_config(
    objective: Objective,
    seeds: Array,
    optimizer: OptimizerArgument,
    *,
    dropout: ArrayLike = 0.0,
    layer_rates: Sequence[float] | None = None,
    shuffle: bool = True,
    averages_penalty: bool = False,
) -> TrainingConfig:
    """Return the settings that do not depend on the data, for one member per seed."""
    member_count = len(seeds)
    settings = np.zeros(member_count, SETTINGS_DTYPE)
    settings["seed"] = seeds
    settings["l1"] = objective.l1
    settings["l2"] = objective.l2
    settings["dropout"] = check_range("dropout", dropout, 1, member_count)
    settings["row_offset"] = ALL_ROWS
    _assign_optimizers(settings, optimizer)
    return TrainingConfig(
        settings=settings,
        row_indices=_NO_ROW_INDICES,
        layer_rates=() if layer_rates is None else _check_layer_rates(layer_rates, objective),
        loss=objective.loss,
        sums_loss=objective.sums_loss,
        averages_penalty=averages_penalty,
        shuffle=bool(shuffle),
        precision=objective.precision,
    )


def assign_rows(
    config: TrainingConfig,
    data: TrainingData,
    batch_size: ArrayLike | None,
    rows: Sequence[ArrayLike] | None = None,
) -> TrainingConfig:
    """Complete `config` with each member's rows and batch size. Its settings change in place.

    batch_size: one for all members or one per member; None for full batches.
    rows: row indices or a mask per member; None for all rows.
    """
    settings = config.settings
    if rows is None:
        settings["row_count"] = data.row_count
        settings["mean_weight"] = check_total_weight(data.get_total_weight()) / data.row_count
    elif isinstance(data, BlockDataset):
        raise InputError("rows needs x and y in memory")
    else:
        if len(rows) != len(settings):
            raise InputError(f"rows has {len(rows)} entries for {len(settings)} member(s)")
        index_lists = [_check_row_indices(member_rows, data.row_count) for member_rows in rows]
        settings["row_count"] = [len(indices) for indices in index_lists]
        settings["row_offset"] = np.cumsum(settings["row_count"]) - settings["row_count"]
        settings["mean_weight"] = 1
        if data.row_weights is not None:
            settings["mean_weight"] = [
                check_total_weight(data.row_weights[indices].mean(dtype=float))
                for indices in index_lists
            ]
        config = config._replace(row_indices=np.concatenate(index_lists))

    settings["batch_size"] = settings["row_count"]
    if batch_size is not None:
        sizes = [check_integer("batch_size", size) for size in np.ravel(batch_size).tolist()]
        if len(sizes) not in (1, len(settings)):
            raise InputError(f"batch_size has {len(sizes)} values for {len(settings)} member(s)")
        settings["batch_size"] = np.minimum(settings["row_count"], sizes)
    return config


def _assign_optimizers(settings: Array, optimizer: Any) -> None:
    optimizers = optimizer if isinstance(optimizer, list | tuple) else [optimizer]
    is_valid = len(optimizers) in (1, len(settings)) and all(
        isinstance(item, Optimizer) for item in optimizers
    )
    if not (is_valid or isinstance(optimizer, SecondOrderOptimizer)):
        raise InputError(
            "optimizer must be SGD(...) or Adam(...), or one of these per member; or "
            f"LevenbergMarquardt(...) or LBFGS(...) for all members; got {optimizer!r}"
        )
    for item, member_settings in zip(
        optimizers, settings.reshape(len(optimizers), -1), strict=True
    ):
        for name, value in item.get_member_settings(len(member_settings)).items():
            member_settings[name] = value


def _check_layer_rates(layer_rates: Sequence[float], objective: Objective) -> tuple[float, ...]:
    """The embeddings count as one more layer, after the others."""
    architecture = objective.architecture
    layer_count = len(architecture.activations) + bool(architecture.embeddings)
    rates = tuple(check_range("layer_rates", list(layer_rates)))
    if len(rates) != layer_count:
        raise InputError(f"layer_rates has {len(rates)} values for {layer_count} layer(s)")
    return rates


def _check_row_indices(rows: ArrayLike, row_count: int) -> Array:
    indices = np.asarray(rows)
    if indices.dtype == bool and indices.shape == (row_count,):
        indices = np.flatnonzero(indices)
    is_index_list = indices.ndim == 1 and indices.size and indices.dtype.kind in "iu"
    if not is_index_list or indices.min() < 0 or indices.max() >= row_count:
        raise InputError(
            f"rows must give each member at least one row index, from 0 to {row_count - 1}"
        )
    return indices.astype(np.int64, copy=False)
