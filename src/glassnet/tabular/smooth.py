"""For a nearly noise-free regression, small networks trained by Levenberg-Marquardt.

They replace the default ensemble instead of joining its blend. Where they are better at all, they
are better by so much that it could add nothing; and they need inputs that are scaled linearly,
since undoing the ensemble's robust scaling would cost them most of their precision.
"""

from dataclasses import replace
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
import polars as pl

from glassnet.preprocessing.dataset import LabeledTable, compute_rates, select_rows
from glassnet.preprocessing.encoder import Encoder
from glassnet.preprocessing.splits import create_validation_folds
from glassnet.tabular.blending import predict_out_of_fold
from glassnet.tabular.calibration import OutOfFoldPredictions
from glassnet.tabular.config import EncodedDataset, FitConfig, NetworkConfig, SingleNetworkConfig
from glassnet.tabular.encoding import compute_row_weights, fit_encoding
from glassnet.tabular.ensemble import FoldEnsemble, gather_ensembles, submit_ensemble
from glassnet.tabular.evaluation import convert_to_matrix
from glassnet.tabular.model import TableModel
from glassnet.utils.typing import Array

# The ensemble's out-of-fold RMSE, over the target's standard deviation, below which the target
# counts as nearly noise-free. Even without noise that error grows as the rows get fewer, so the
# limit is this scale over the root of the row count, within a range.
_ERROR_LIMIT_SCALE = 2.5
_ERROR_LIMIT_RANGE = (0.1, 0.25)
_MIN_ROW_COUNT = 40  # below it, the comparison of two errors is mostly chance
_REQUIRED_ERROR_RATIO = 0.9  # to the ensemble's, for every target

_MAX_INCOMPLETE_FRACTION = 0.05
_MAX_INCOMPLETE_ERROR_RATIO = 1.5  # to the ensemble's, on the rows that were left out
_RANGE_MARGIN = 0.25  # of the span of a column

_NETWORK = SingleNetworkConfig(hidden=(16, 16), activation="silu", optimizer="lm", epochs=80)
_MEMBER_COUNT = 4
_MEMBERS_PER_ROUND = 2  # a table that does not benefit costs only the first round
_FIRST_RUN_INDEX = 100  # for seeds; after those of the ensemble's configurations
_MAX_WEIGHT_COUNT = 1000
_WORK_BUDGET = 4e11  # of a member: iterations × rows × outputs × weights²
_MIN_ITERATIONS = 25


def is_smooth_model(model: TableModel) -> bool:
    """Return whether `model` is a result of `try_smooth_model`, other than its argument."""
    return model.training_precision == "float64" and len(model.ensembles[0].weights) > 1


def is_nearly_noise_free(
    model: TableModel, out_of_fold: OutOfFoldPredictions, table: LabeledTable
) -> bool:
    """Return whether `model` minimizes the squared error, and leaves little of any target."""
    if not is_comparable(model, out_of_fold):
        return False
    limit = np.clip(_ERROR_LIMIT_SCALE / len(out_of_fold.rows) ** 0.5, *_ERROR_LIMIT_RANGE)
    errors = _compute_errors(model, out_of_fold, table)
    return bool(((errors > 0) & (errors < limit * model.target.scale)).all())


def is_comparable(model: TableModel, out_of_fold: OutOfFoldPredictions) -> bool:
    """Return whether `model` minimizes the squared error, on enough rows to compare errors."""
    is_least_squares = not model.target.classes and model.target.loss.name == "squared_error"
    return is_least_squares and len(out_of_fold.rows) >= _MIN_ROW_COUNT


class FittedModel(NamedTuple):
    """A model, its out-of-fold predictions, and the indices of its training rows in the table."""

    model: TableModel
    out_of_fold: OutOfFoldPredictions
    rows: Array


def try_smooth_model(
    default: FittedModel,
    table: LabeledTable,
    config: FitConfig,
    max_members: int | None,
    is_required: bool = False,
) -> FittedModel:
    """Return a clearly better model, or else `default`.

    A missing cell is noise, and a few such rows would cost all the others their precision. So
    they are left out, unless it turns out that a blank has a meaning, such as no discount.

    is_required: skip the comparison, because a model of this kind was scored.
    """
    fit = partial(_fit_if_better, default, table, config, max_members, is_required)
    smooth = fit(default.rows[~_find_rare_incomplete_rows(table.frame, default.rows)])
    if smooth and not _predicts_dropped_rows(smooth, default, table):
        smooth = fit(default.rows)
    return smooth or default


def _fit_if_better(
    default: FittedModel,
    table: LabeledTable,
    config: FitConfig,
    max_members: int | None,
    is_required: bool,
    rows: Array,
) -> FittedModel | None:
    model = default.model
    out_of_fold = default.out_of_fold.select_rows(np.isin(default.out_of_fold.rows, rows))
    if not (is_required or is_nearly_noise_free(model, out_of_fold, table)):
        return None
    candidate, dataset = fit_encoding(table, rows, config._replace(single_network=_NETWORK))
    candidate = replace(candidate, encoder=_clip_inputs(candidate.encoder))
    network_config = _limit_work(dataset)
    if network_config is None:
        return None

    execution = config.execution._replace(device="cpu")
    dataset_future = execution.executor.broadcast(dataset)
    all_folds = create_validation_folds(table, rows, _MEMBER_COUNT, config.seed + 1)[:max_members]
    ensemble: FoldEnsemble | None = None
    for run_index, folds in enumerate(batched(all_folds, _MEMBERS_PER_ROUND), _FIRST_RUN_INDEX):
        entropy = (config.seed, run_index)
        future = submit_ensemble(dataset_future, network_config, [*folds], entropy, execution)
        (members,) = gather_ensembles([future], execution)
        if ensemble:
            members = replace(ensemble, weights=np.vstack([ensemble.weights, members.weights]))
        ensemble = members
        used_folds = all_folds[: len(ensemble.weights)]
        predictions = OutOfFoldPredictions(
            rows[np.concatenate(used_folds)],
            predict_out_of_fold(ensemble, used_folds, dataset, candidate.target),
        )
        ratio = compute_error_ratio(model, predictions, out_of_fold, table)
        if not (is_required or ratio < _REQUIRED_ERROR_RATIO):
            return None
    assert ensemble
    if table.times is not None:  # every network must see every period
        all_folds = create_validation_folds(
            table.drop_times(), rows, len(all_folds), config.seed + 1
        )
        future = submit_ensemble(dataset_future, network_config, all_folds, entropy, execution)
        (ensemble,) = gather_ensembles([future], execution)
    return FittedModel(replace(candidate, ensembles=[ensemble]), predictions, rows)


def _predicts_dropped_rows(smooth: FittedModel, default: FittedModel, table: LabeledTable) -> bool:
    """Return whether `smooth` is about as good as `default` on the rows that it left out."""
    is_dropped = ~np.isin(default.out_of_fold.rows, smooth.rows)
    if not is_dropped.any():
        return True
    old = default.out_of_fold.select_rows(is_dropped)
    encoder = smooth.model.encoder
    x = encoder.encode(convert_to_matrix(encoder, table.frame[old.rows]))
    new = OutOfFoldPredictions(old.rows, smooth.model.blend_ensembles(x))
    new_errors, old_errors, typical_errors = (
        _compute_errors(default.model, predictions, table)
        for predictions in (new, old, default.out_of_fold)
    )
    limits = _MAX_INCOMPLETE_ERROR_RATIO * np.maximum(old_errors, typical_errors)
    return bool((new_errors <= limits).all())


def _find_rare_incomplete_rows(frame: pl.DataFrame, rows: Array) -> Array:
    """Return the mask of those `rows` that have a missing cell; all false unless they are few."""
    is_incomplete = np.zeros(len(rows), bool)
    for series in frame:
        if series.has_nulls():
            is_incomplete |= series.is_null().to_numpy()[rows]
    return is_incomplete & (is_incomplete.mean() <= _MAX_INCOMPLETE_FRACTION)


def _clip_inputs(encoder: Encoder) -> Encoder:
    """Hold each number constant just beyond its range, where these networks would run away."""
    transforms = []
    for transform in encoder.transforms:
        if transform.formula == "linear" and (limits := encoder.ranges[transform.column_index]):
            fill_value, center, scale, _, _ = transform.constants
            low, high = limits + _RANGE_MARGIN * np.ptp(limits) * np.array([-1, 1])
            constants = [fill_value, center, scale, (low - center) / scale, (high - center) / scale]
            transforms.append(transform._replace(constants=np.array(constants)))
        else:
            transforms.append(transform)
    return replace(encoder, transforms=transforms)


def _limit_work(dataset: EncodedDataset) -> NetworkConfig | None:
    """Return the members' configuration, within the work budget; None if that is too small."""
    network_config = _NETWORK.to_network_config()
    architecture = network_config.create_architecture(dataset)
    work = len(dataset.x) * architecture.sizes[-1] * architecture.weight_count**2
    iteration_count = min(network_config.epochs, int(_WORK_BUDGET / work))
    if architecture.weight_count > _MAX_WEIGHT_COUNT or iteration_count < _MIN_ITERATIONS:
        return None
    return network_config._replace(epochs=iteration_count)


@np.errstate(all="ignore")
def compute_error_ratio(
    model: TableModel, new: OutOfFoldPredictions, old: OutOfFoldPredictions, table: LabeledTable
) -> float:
    """Return the highest ratio of a target's `new` to its `old` RMSE, on the rows of both."""
    rows, new_indices, old_indices = np.intersect1d(new.rows, old.rows, return_indices=True)
    new_errors, old_errors = (
        _compute_errors(model, OutOfFoldPredictions(rows, predictions), table)
        for predictions in (new.predictions[new_indices], old.predictions[old_indices])
    )
    return float((new_errors / old_errors).max())


@np.errstate(all="ignore")  # a NaN fails every comparison
def _compute_errors(
    model: TableModel, out_of_fold: OutOfFoldPredictions, table: LabeledTable
) -> Array:
    """Return each target's RMSE (targets,), with the rows' weights in training."""
    rows = out_of_fold.rows
    y = compute_rates(table.y[rows], select_rows(table.exposures, rows))
    weights = select_rows(compute_row_weights(model.target, table), rows)
    if weights is None:
        weights = np.ones(len(rows))
    return np.asarray(np.sqrt(weights @ (out_of_fold.predictions - y) ** 2 / weights.sum()))
