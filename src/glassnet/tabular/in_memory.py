"""The strategy for a table that fits in memory: the default ensemble, or a single network."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from glassnet.preprocessing.splits import create_validation_folds
from glassnet.tabular.balancing import balance_totals
from glassnet.tabular.blending import (
    blend_predictions,
    compute_blend_weights,
    get_fold_targets,
    predict_out_of_fold,
)
from glassnet.tabular.calibration import OutOfFoldPredictions
from glassnet.tabular.config import select_default_configs
from glassnet.tabular.encoding import fit_encoding
from glassnet.tabular.ensemble import FoldEnsemble, gather_ensembles, submit_ensemble
from glassnet.tabular.linear import try_linear_model
from glassnet.tabular.linear_network import is_linear_model
from glassnet.tabular.model import TableModel
from glassnet.tabular.smooth import FittedModel, is_smooth_model, try_smooth_model
from glassnet.tabular.strategy import FitStrategy
from glassnet.utils.typing import Array

_HOLDOUT_MEMBERS = 2  # per configuration: half the cost, for slightly pessimistic scores
_BLEND_ROUNDS = 16


class InMemoryStrategy(FitStrategy):
    """The holdout model and the final model are independent fits.

    But if the first is smooth, so is the second: the scores would otherwise be far too good.
    """

    _is_holdout_model_linear = False
    _is_holdout_model_smooth = False

    def fit_holdout_model(self, holdout_rows: Array) -> TableModel:
        all_rows = np.arange(self.source.count_rows())
        model = self._fit_rows(np.delete(all_rows, holdout_rows), _HOLDOUT_MEMBERS)
        self._is_holdout_model_linear = is_linear_model(model)
        self._is_holdout_model_smooth = is_smooth_model(model)
        return model

    def fit_final_model(self) -> TableModel:
        return self._fit_rows(np.arange(self.source.count_rows()), max_members=None)

    def _fit_rows(self, rows: Array, max_members: int | None) -> TableModel:
        table = self.source.table
        seed = self.config.seed
        execution = self.config.execution
        single_network = self.config.single_network

        model, dataset = fit_encoding(table, rows, self.config)
        if single_network:
            network_configs, member_count = [single_network.to_network_config()], 1
        else:
            network_configs, member_count = select_default_configs(dataset, len(rows))
        folds = create_validation_folds(table, rows, member_count, seed + 1)[:max_members]
        dataset_future = execution.executor.broadcast(dataset)

        def train_ensembles(
            folds: list[Array], last_epochs: Sequence[int | None]
        ) -> list[FoldEnsemble]:
            futures = [
                submit_ensemble(
                    dataset_future, config, folds, (seed, index), execution, last_epochs[index]
                )
                for index, config in enumerate(network_configs)
            ]
            return gather_ensembles(futures, execution)

        ensembles = train_ensembles(folds, [None] * len(network_configs))

        predictions = np.array(
            [predict_out_of_fold(ensemble, folds, dataset, model.target) for ensemble in ensembles]
        )
        fold_rows = rows[np.concatenate(folds)]
        truth = get_fold_targets(folds, dataset, model.target)
        blend_weights = compute_blend_weights(
            predictions, truth, model.target, initial_count=1, round_count=_BLEND_ROUNDS
        )
        blend = blend_predictions(blend_weights, predictions)
        self.out_of_fold = OutOfFoldPredictions(fold_rows, blend)

        if single_network:
            # The validation run gave the epoch count and the residuals; retrain on all rows.
            (validation_run,) = ensembles
            epoch_count = single_network.epochs or validation_run.curves.best_epoch
            config = network_configs[0].with_epochs(epoch_count)
            future = submit_ensemble(dataset_future, config, [], (seed, 0), execution)
            ensembles = gather_ensembles([future], execution)
            ensembles[0].copy_validation_loss(validation_run)
        elif table.times is not None:
            # Each network lacks a period, and so whatever exists only there, such as a new product.
            # Retrain on folds from all periods, for no more epochs than helped in another period.
            folds = create_validation_folds(table.drop_times(), rows, member_count, seed + 1)
            last_epochs = [statistics.median_high(item.best_epochs) for item in ensembles]
            ensembles = train_ensembles(folds[:max_members], last_epochs)
        for ensemble, blend_weight in zip(ensembles, blend_weights.tolist(), strict=True):
            ensemble.blend_weight = blend_weight
        model = balance_totals(replace(model, ensembles=ensembles), dataset)
        if not single_network:
            best = FittedModel(model, self.out_of_fold, rows)
            best = try_linear_model(best, table, self.config, self._is_holdout_model_linear)
            model, self.out_of_fold, rows = try_smooth_model(
                best, table, self.config, max_members, self._is_holdout_model_smooth
            )
        self.trained_row_count = len(rows)
        return model
