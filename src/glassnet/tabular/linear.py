"""For a regression that is linear, a ridge regression in closed form, stored as a network.

Gradient descent is slow to find a small difference of correlated columns, such as an invoice less
its costs or a peak in a spectrum, and the ensemble's robust scaling distorts it.
"""

from dataclasses import replace
from math import isqrt
from operator import itemgetter

import numpy as np

from glassnet.io.schema import TEXT
from glassnet.preprocessing.dataset import LabeledTable
from glassnet.preprocessing.encoder import Encoder
from glassnet.preprocessing.encoder_fitting import MAX_ONE_HOT_PER_COLUMN
from glassnet.preprocessing.splits import create_validation_folds
from glassnet.preprocessing.target_encoding import is_target_encoding
from glassnet.tabular.blending import predict_out_of_fold
from glassnet.tabular.calibration import OutOfFoldPredictions
from glassnet.tabular.config import EncodedDataset, FitConfig, SingleNetworkConfig
from glassnet.tabular.encoding import fit_encoding
from glassnet.tabular.linear_network import (
    LinearLayers,
    add_missing_flags,
    create_linear_networks,
    is_scaled_number,
)
from glassnet.tabular.model import TableModel
from glassnet.tabular.ridge import (
    MIN_BLANK_COUNT,
    compute_residuals,
    fit_ridge,
    fit_ridge_to_complete_rows,
)
from glassnet.tabular.smooth import (
    FittedModel,
    compute_error_ratio,
    is_comparable,
)
from glassnet.utils.typing import Array

_REQUIRED_ERROR_RATIO = 0.8  # to the ensemble's, for every target
_MAX_OVERALL_ERROR_RATIO = 1.02  # if only the complete rows have the required one
_FOLD_COUNT = 4
_MAX_ROW_COUNT = 100_000
_MAX_INPUT_COUNT = 1000
_MAX_WORK = 2_000_000_000  # rows × inputs²
_MIN_COMPLETE_FRACTION = 0.25
_MAX_TERM_RATIO = 1.1  # of standard deviations, to the target's; a lone term has 1
_MIN_ROWS_PER_WEIGHT = 4


def try_linear_model(
    default: FittedModel, table: LabeledTable, config: FitConfig, was_scored: bool
) -> FittedModel:
    """Return a ridge regression if it is clearly better than `default`, or else that.

    was_scored: whether the scores are of a linear model, so that any improvement suffices.
    """
    is_small = len(table.y) <= _MAX_ROW_COUNT and table.frame.width <= _MAX_INPUT_COUNT
    if not (is_small and is_comparable(default.model, default.out_of_fold)):
        return default
    if any(column.column_type == TEXT for column in table.columns):
        if table.other_targets:  # `LinearExplainer` takes one score per text
            return default
        # Scoring the text again is slow, so a regression on the other columns must be better first.
        others = table.drop_texts()
        has_inputs = len(others.columns) > int(others.has_exposure)
        if not has_inputs or try_linear_model(default, others, config, was_scored) is default:
            return default
    config = config._replace(single_network=SingleNetworkConfig())
    model, dataset = fit_encoding(table, default.rows, config)
    max_input_count = min(_MAX_INPUT_COUNT, isqrt(_MAX_WORK // len(table.y)))
    spare_input_count = max_input_count - dataset.x.shape[1]
    if spare_input_count < 0 and not was_scored:
        return default
    required_ratio = 1 if was_scored else _REQUIRED_ERROR_RATIO
    best = _fit_if_better(default, table, config.seed, model, dataset, required_ratio)

    # Indicators for the rarer categories are slow, so only a table that is linear gets them.
    truncated_count = sum(len(item) > MAX_ONE_HOT_PER_COLUMN for item in model.encoder.categories)
    if best is default or not 0 < truncated_count <= spare_input_count:
        return best
    max_one_hot = MAX_ONE_HOT_PER_COLUMN + spare_input_count // truncated_count
    model, dataset = fit_encoding(table, default.rows, config, max_one_hot)
    return _fit_if_better(best, table, config.seed, model, dataset, required_ratio=1)


def _fit_if_better(
    default: FittedModel,
    table: LabeledTable,
    seed: int,
    model: TableModel,
    dataset: EncodedDataset,
    required_ratio: float,
) -> FittedModel:
    """Return `model` with a regression of `dataset`, or `default` if that is not better."""
    rows = default.rows
    # Beside a category's indicator, its out-of-fold mean would reveal the validation targets.
    encoder = model.encoder
    for index, transform in enumerate(encoder.transforms):
        if is_target_encoding(transform, encoder.columns[transform.column_index]):
            dataset.x[:, index] = 0
    folds = create_validation_folds(table, rows, _FOLD_COUNT, seed + 1)
    subsets = [np.delete(np.arange(len(rows)), fold) for fold in folds]

    def compare_errors(out_of_fold: OutOfFoldPredictions) -> float:
        return compute_error_ratio(default.model, out_of_fold, default.out_of_fold, table)

    def cross_validate(is_excluded: Array) -> tuple[float, OutOfFoldPredictions, Array]:
        members = [
            _fit_layers(encoder, dataset.select_rows(subset), is_excluded[subset])
            for subset in subsets
        ]
        networks = create_linear_networks(encoder, members, dataset.y)
        predictions = predict_out_of_fold(networks, folds, dataset, model.target)
        out_of_fold = OutOfFoldPredictions(rows[np.concatenate(folds)], predictions)
        return compare_errors(out_of_fold), out_of_fold, is_excluded

    exclusions = _list_exclusions(_find_missing_numbers(encoder, dataset.x))
    ratio, out_of_fold, is_excluded = min(map(cross_validate, exclusions), key=itemgetter(0))
    if ratio < _MAX_OVERALL_ERROR_RATIO:  # the large errors of incomplete rows hide the others'
        is_complete = ~np.isin(out_of_fold.rows, rows[exclusions[-1]])
        ratio = min(ratio, compare_errors(out_of_fold.select_rows(is_complete)))
    if not ratio < required_ratio:
        return default
    layers = _fit_layers(encoder, dataset, is_excluded)
    encoder = add_missing_flags(encoder, layers.is_required.any(axis=0))
    network = create_linear_networks(encoder, [layers], dataset.y)
    return FittedModel(replace(model, encoder=encoder, ensembles=[network]), out_of_fold, rows)


def _list_exclusions(is_missing: Array) -> list[Array]:
    """Return the masks of rows to try excluding: none, and those with a missing number.

    An imputed cell flattens its column's slope, which helps only if another column replaces it.
    The columns with the most blanks are disregarded, as far as needed to keep enough rows.
    """
    by_blank_count = is_missing[:, is_missing.sum(axis=0).argsort(kind="stable")]
    masks = np.logical_or.accumulate(by_blank_count, axis=1)
    is_allowed = masks.mean(axis=0) <= 1 - _MIN_COMPLETE_FRACTION
    is_excluded = masks[:, is_allowed].any(axis=1)
    return [np.zeros_like(is_excluded), *([is_excluded] if is_excluded.any() else [])]


def _fit_layers(encoder: Encoder, dataset: EncodedDataset, is_excluded: Array) -> LinearLayers:
    """Return the regressions of `dataset`. `is_excluded` is a mask of its rows."""
    y = dataset.y.reshape(len(dataset.y), -1)
    main = fit_ridge_to_complete_rows(dataset, is_excluded)
    fallback = np.zeros_like(main)
    is_missing = _find_missing_numbers(encoder, dataset.x)
    is_required = _find_required_inputs(encoder, dataset.x, y, main, is_missing)
    for mask in np.unique(is_required[is_required.any(axis=1)], axis=0):
        targets = (is_required == mask).all(axis=1)
        subset = dataset._replace(y=y[:, targets])
        is_incomplete = is_missing[:, mask].any(axis=1)
        fallback[targets] = _fit_fallback(subset._replace(x=dataset.x * ~mask), is_incomplete)
        fallback[:, 1:][np.ix_(targets, mask)] = 0  # rather than rounding errors
        rows = np.flatnonzero(~is_incomplete)
        if _MIN_COMPLETE_FRACTION <= len(rows) / len(y) < 1:
            main[targets] = fit_ridge_to_complete_rows(subset.select_rows(rows), is_excluded[rows])
    return LinearLayers(main, fallback, is_required)


def _fit_fallback(dataset: EncodedDataset, is_incomplete: Array) -> Array:
    """Fit all rows, and then correct that on the incomplete ones, which may follow another rule."""
    layer = fit_ridge(dataset, _MAX_TERM_RATIO)
    if is_incomplete.sum() >= _MIN_ROWS_PER_WEIGHT * layer.shape[1]:
        rows = dataset.select_rows(np.flatnonzero(is_incomplete))
        residuals = compute_residuals(layer, rows.x, rows.y)
        layer += fit_ridge(rows._replace(y=residuals), _MAX_TERM_RATIO)
    return layer


def _find_missing_numbers(encoder: Encoder, x: Array) -> Array:
    """Return a mask (rows, inputs), true for all inputs of a missing number."""
    is_missing = np.zeros(x.shape, bool)
    for transform, values in zip(encoder.transforms, x.T, strict=True):
        if transform.formula == "missing":
            indices = encoder.input_indices_by_column[transform.column_index]
            is_missing[:, indices] = values[:, None] > 0
    return is_missing


def _find_required_inputs(
    encoder: Encoder, x: Array, y: Array, layer: Array, is_missing: Array
) -> Array:
    """Return a mask (targets, inputs) of the numbers whose imputation is worse than a constant.

    Such a term varies more than the target, so another term must cancel it. It is not required if
    its blanks turn out to have a constant meaning, such as 0.
    """
    deviations = y.std(axis=0)
    is_required = abs(layer[:, 1:]) * x.std(axis=0) > _MAX_TERM_RATIO * deviations[:, None]
    is_required &= [is_scaled_number(item) for item in encoder.transforms]
    residuals = compute_residuals(layer, x, y)
    for index in np.flatnonzero(is_required.any(axis=0)):
        errors = residuals[is_missing[:, index]]
        if len(errors) >= MIN_BLANK_COUNT:
            spreads = np.quantile(abs(errors - np.median(errors, axis=0)), 0.75, axis=0)
            is_required[:, index] &= spreads > deviations
    return np.asarray(is_required)
