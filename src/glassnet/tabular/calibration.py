"""Fits the `IntervalModel` of a regression model to its out-of-fold predictions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from glassnet.nn.losses import LossConfig
from glassnet.preprocessing.dataset import LabeledTable, select_rows
from glassnet.preprocessing.encoder import Encoder
from glassnet.preprocessing.splits import create_validation_folds
from glassnet.preprocessing.spread import compute_weighted_quantiles
from glassnet.preprocessing.target_encoding import has_few_groups, is_target_encoding
from glassnet.preprocessing.transforms import NUMERIC_INPUT
from glassnet.tabular.config import EncodedDataset, ExecutionConfig, NetworkConfig, create_adam
from glassnet.tabular.embedding_config import EmbeddingConfig
from glassnet.tabular.ensemble import FoldEnsemble, gather_ensembles, submit_ensemble
from glassnet.tabular.evaluation import convert_to_matrix
from glassnet.tabular.intervals import IntervalModel, create_scale_inputs
from glassnet.tabular.linear_network import find_required_columns
from glassnet.tabular.model import TableModel
from glassnet.tabular.novelty import MIN_MISSING_ROWS, fit_novelty_model
from glassnet.training.history import TrainingCurves
from glassnet.utils.typing import Array

_SCALE_CONFIG = NetworkConfig(
    create_adam(learning_rate=0.01, weight_decay=0.1),
    hidden=(32,),
    embedding=EmbeddingConfig(wave_count=0, frequency_scale=0.0, step_count=0),
    dropout=0.3,
    epochs=8,
    min_steps=400,
)
_SCALE_LOSS = LossConfig("poisson")  # which learns a positive mean on a log scale
_SCALE_FOLD_COUNT = 4
_MIN_ROWS_FOR_SCALE = 50
_MAX_CALIBRATION_ROWS = 20_000
_MAX_STORED_SCORES = 5000
_MIN_ZERO_FRACTION = 0.01
_DRIFT_WINDOW = 51  # rows
# The folds also select the best epochs and blend weights, which shrinks their residuals about as
# much as fitting this many parameters would.
_SELECTED_VALUE_COUNT = 8
_MIN_RELATIVE_SCALE = 0.01  # of a typical residual, so that no score is infinite


class OutOfFoldPredictions(NamedTuple):
    """The result of `predict_out_of_fold` (rows, outputs), for the indices `rows` into a table."""

    rows: Array
    predictions: Array

    def select_rows(self, mask: Array) -> "OutOfFoldPredictions":
        return OutOfFoldPredictions(self.rows[mask], self.predictions[mask])


def fit_interval_model(
    model: TableModel,
    out_of_fold: OutOfFoldPredictions,
    seed: int,
    execution: ExecutionConfig,
    table: LabeledTable,
) -> IntervalModel:
    """Return the intervals of `model`, a regression model that was trained on `table`."""
    encoder = model.encoder
    order = np.random.default_rng(seed).permutation(len(out_of_fold.rows))[:_MAX_CALIBRATION_ROWS]
    rows = out_of_fold.rows[order]
    rates = out_of_fold.predictions[order]
    residuals = errors = table.rates[rows] - rates[:, model.target.point_indices]
    weights = select_rows(table.sample_weights, rows)
    exposures = select_rows(table.exposures, rows)
    mean_exposure = 1.0
    if exposures is not None:  # the variance of a sum over time grows with the time
        residuals = errors * np.sqrt(exposures[:, None])
        mean_exposure = float(exposures.mean())
    matrix = convert_to_matrix(encoder, table.frame[rows])
    x = encoder.encode(matrix)

    # The target encoding of a training row contains that row's target, and so its residual.
    transforms = encoder.transforms
    nested_indices = _find_nested_columns(encoder, matrix, select_rows(table.groups, rows))
    input_indices = [
        index
        for index, item in enumerate(transforms)
        if not is_target_encoding(item, encoder.columns[item.column_index])
        and item.column_index not in nested_indices
    ]
    # The root keeps outliers from dominating, and its mean is still a function of the scale alone.
    roots = np.sqrt(np.abs(_subtract_drift(residuals, select_rows(table.times, rows))))
    mean_roots = np.average(roots, axis=0, weights=weights)
    inputs = create_scale_inputs(x[:, input_indices], model.target, rates, exposures, mean_exposure)
    input_types = [transforms[index].input_type for index in input_indices]
    dataset = EncodedDataset(
        x=inputs,
        input_types=input_types + [NUMERIC_INPUT] * (inputs.shape[1] - len(input_types)),
        y=roots / np.where(mean_roots > 0, mean_roots, 1),
        class_count=0,
        row_weights=None if weights is None else weights / weights.mean(),
        loss=_SCALE_LOSS,
    )
    folds = create_validation_folds(table, rows, _SCALE_FOLD_COUNT, seed + 3)
    scale_networks, scales = _fit_scale_networks(dataset, folds, seed, execution)

    def predict_rates(x: Array) -> Array:
        return model.blend_ensembles(x)[:, model.target.point_indices]

    novelty = fit_novelty_model(encoder, predict_rates, matrix, x)
    # A fallback's errors can be a hundred times the others, more than the scale networks learn.
    for index in find_required_columns(model):
        is_missing = np.isnan(matrix[index])
        if is_missing.sum() >= MIN_MISSING_ROWS:
            novelty.imputation_errors[index] = np.sqrt(np.mean(errors[is_missing] ** 2, axis=0))
    return IntervalModel(
        scale_networks=scale_networks,
        input_indices=input_indices,
        scale_range=np.array([scales.min(axis=0), scales.max(axis=0)]),
        scores=_summarize_scores(residuals / scales, weights),
        has_zeros=_find_targets_with_zeros(table.rates[rows]),
        novelty=novelty,
        mean_exposure=mean_exposure,
    )


def _subtract_drift(residuals: Array, times: Array | None) -> Array:
    """Return `residuals` (rows, targets) minus their moving average over time.

    An error that a whole period shares widens the scores. In the scale too, it would count twice.
    """
    if times is None:
        return residuals
    order = np.argsort(times, kind="stable")
    averages = pl.all().rolling_mean(_DRIFT_WINDOW, min_samples=1, center=True)
    drift = np.empty_like(residuals)
    drift[order] = pl.from_numpy(residuals[order], orient="row").select(averages).to_numpy()
    return np.asarray(residuals - drift)


def _find_nested_columns(encoder: Encoder, matrix: Array, groups: Array | None) -> set[int]:
    """Return the indices of the columns in which most rows have a category of few groups.

    Those groups are predicted from each other, so their residuals have about the same size.
    """
    nested_indices = set()
    for index, categories in enumerate(encoder.categories):
        if categories:
            indices = matrix[index].astype(int)
            if has_few_groups(indices, len(categories), groups)[indices].mean() > 0.5:
                nested_indices.add(index)
    return nested_indices


def _find_targets_with_zeros(y: Array) -> list[bool]:
    """Return `IntervalModel.has_zeros` for `y` (rows, targets)."""
    return list(map(bool, (y.min(axis=0) == 0) & ((y == 0).mean(axis=0) > _MIN_ZERO_FRACTION)))


def _summarize_scores(scores: Array, weights: Array | None) -> Array:
    """Return sorted, equally weighted scores with the distribution of `scores` (rows, targets).

    They are as many as the effective sample size, which sets the conformal quantiles' margin.
    """
    count = len(scores)
    if weights is not None:
        count = round(1 / np.sum((weights / weights.sum()) ** 2))
    scores = scores * (1 + _SELECTED_VALUE_COUNT / count)  # as in Akaike's final prediction error
    count = min(count, _MAX_STORED_SCORES)
    levels = (np.arange(count) + 0.5) / count
    return np.column_stack([compute_weighted_quantiles(item, levels, weights) for item in scores.T])


def _fit_scale_networks(
    dataset: EncodedDataset, folds: list[Array], seed: int, execution: ExecutionConfig
) -> tuple[FoldEnsemble | None, Array]:
    """Return the networks, and each row's scale by the network that did not train on it."""
    scales = np.ones(dataset.y.shape)
    if len(scales) < _MIN_ROWS_FOR_SCALE or len(folds) < 2:
        return None, scales
    future = submit_ensemble(dataset, _SCALE_CONFIG, folds, (seed, 0), execution)
    (networks,) = gather_ensembles([future], execution)
    roots = networks.compute_outputs(dataset.x)
    for member, fold in enumerate(folds):
        scales[fold] = roots[member, fold] ** 2
    return replace(networks, curves=TrainingCurves()), scales.clip(_MIN_RELATIVE_SCALE)
