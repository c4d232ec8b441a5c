"""Searches for hyperparameters within a time budget.

A candidate first runs a short screening trial on two folds. The best quarter are promoted to a full
trial on four. The full trials are blended. In the time reserved for it, the blend's networks are
then refitted on all rows.
"""

from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256
from math import inf
from time import monotonic
from typing import NamedTuple

import numpy as np

from glassnet.cluster.executor import Future
from glassnet.errors import DivergenceError
from glassnet.preprocessing.dataset import LabeledTable
from glassnet.preprocessing.splits import create_validation_folds
from glassnet.preprocessing.table_loss import TableLoss
from glassnet.tabular.balancing import balance_totals
from glassnet.tabular.blending import (
    blend_predictions,
    compute_blend_weights,
    compute_errors,
    get_fold_targets,
    predict_out_of_fold,
)
from glassnet.tabular.calibration import OutOfFoldPredictions
from glassnet.tabular.checkpoints import (
    FULL_TRIAL,
    REFIT_TRIAL,
    SCREENING_TRIAL,
    TrialLog,
    TrialResult,
)
from glassnet.tabular.config import (
    EncodedDataset,
    FitConfig,
    NetworkConfig,
    limit_embeddings,
    select_default_configs,
)
from glassnet.tabular.encoding import fit_encoding
from glassnet.tabular.ensemble import FoldEnsemble, submit_ensemble
from glassnet.tabular.model import TableModel
from glassnet.tabular.search_space import Hyperparameters, sample_hyperparameters
from glassnet.utils.progress import ProgressBar
from glassnet.utils.typing import Array

_SCREENING_FOLDS = 2
_FULL_FOLDS = 4
_REFIT_FOLD_OPTIONS = (4, 6, 8, 10, 12)  # with more folds, each member trains on more rows
_RESERVED_REFIT_FOLDS = 9  # the search leaves time for a refit on this many
_SCREENING_EPOCH_FRACTION = 0.3  # of a full trial's epochs
_MIN_FULL_TRIAL_STEPS = 400  # even past the deadline, because fewer give a poor model
_MUTATION_FRACTION = 0.6  # of the candidates; the others are sampled at random
_BLEND_ROUNDS = 12
# Fractions of the time budget:
_MAX_FULL_TRIAL_TIME = 0.07
_MAX_REFIT_TIME = 0.5
_MIN_TRIAL_TIME = 0.01


class _TrialData(NamedTuple):
    model: TableModel  # without networks
    dataset: EncodedDataset
    dataset_future: Future
    folds: list[Array]


class _PendingTrial(NamedTuple):
    stage: str
    hyperparameters: Hyperparameters
    data: _TrialData
    work: float
    start_time: float
    future: Future


class Tuner:
    """Searches on the rows of `table` that are not in `holdout_rows`.

    start_time: on the monotonic clock. The time of an interrupted search counts too.
    """

    def __init__(
        self, table: LabeledTable, holdout_rows: Array, config: FitConfig, start_time: float
    ) -> None:
        assert config.tune_seconds is not None
        self._table = table
        self._config = config
        self._executor = config.execution.executor
        self._budget_seconds = config.tune_seconds
        self._holdout_rows = holdout_rows
        self._rows = np.delete(np.arange(len(table.y)), holdout_rows)
        self.model, dataset = fit_encoding(table, self._rows, config)
        folds = create_validation_folds(table, self._rows, _FULL_FOLDS, config.seed + 1)
        self._data = _TrialData(self.model, dataset, self._executor.broadcast(dataset), folds)
        self._fold_targets = get_fold_targets(folds, dataset, self.model.target)

        digest = sha256(dataset.x.data)
        digest.update(table.y.tobytes() + str(config.seed).encode())
        if dataset.row_weights is not None:
            digest.update(dataset.y.tobytes() + dataset.row_weights.tobytes())
        if config.target.loss != TableLoss():
            digest.update(repr(config.target.loss).encode())
        self.trial_log = TrialLog(config.checkpoint_directory, digest.hexdigest())
        self._deadline = start_time + self._budget_seconds - self.trial_log.resumed_seconds
        self._pending: list[_PendingTrial] = []
        # One entry per full trial, in both:
        self._predictions = [self._predict_out_of_fold(trial) for trial in self.full_trials]
        self.blend_weights = self._compute_blend_weights()

    @property
    def remaining_seconds(self) -> float:
        return self._deadline - monotonic()

    @property
    def full_trials(self) -> list[TrialResult]:
        return self.trial_log.get_results(FULL_TRIAL)

    def search(self, on_progress: Callable[[], None]) -> None:
        """Run trials until only the refit's time is left. `on_progress` is called between them.

        On a cluster several trials run concurrently, each with its members on different workers.
        """
        max_pending = max(1, self._executor.slot_count // _SCREENING_FOLDS)
        default_configs, _ = select_default_configs(self._data.dataset, len(self._rows))
        defaults = [Hyperparameters.from_network_config(config) for config in default_configs]
        if not self.trial_log.results:
            # The shortest full trial measures the speed, and guarantees a model.
            self._submit_trial(FULL_TRIAL, defaults[0]._replace(epochs=0), self._data)
            self._collect_trial()
        while not self.trial_log.get_results(REFIT_TRIAL):
            on_progress()
            while (
                len(self._pending) < max_pending
                and self._search_seconds > _MIN_TRIAL_TIME * self._budget_seconds
            ):
                stage, hyperparameters = self._choose_next_trial(defaults)
                self._submit_trial(stage, hyperparameters, self._data)
            if not self._pending:
                break
            self._collect_trial()

    def search_with_progress_bar(self) -> None:
        """Run `search`, showing the elapsed time if the configuration asks for progress."""
        show_progress = self._config.execution.show_progress
        with ProgressBar("tuning", self._budget_seconds, show_progress) as bar:
            self.search(lambda: bar.update(self._budget_seconds - self.remaining_seconds))

    def create_blend(self) -> TableModel:
        """Return the blend of the full trials, by decreasing blend weight."""
        ensembles = [ensemble for _, ensemble in self._select_blend_trials()]
        return balance_totals(replace(self.model, ensembles=ensembles), self._data.dataset)

    def blend_out_of_fold(self) -> OutOfFoldPredictions:
        """Return the blend's predictions for the rows of the search's folds."""
        rows = self._rows[np.concatenate(self._data.folds)]
        blend = blend_predictions(self.blend_weights, np.array(self._predictions))
        return OutOfFoldPredictions(rows, blend)

    def refit_blend(self) -> TableModel:
        """Return the blend, with its encoder and ensembles fitted again on all rows.

        The ensembles for which no time is left, those of the lowest weights, are omitted.
        """
        affordable_counts = [
            count
            for count in _REFIT_FOLD_OPTIONS
            if _estimate_refit_cost(count) * self._blend_seconds < self.remaining_seconds
        ]
        fold_count = max(affordable_counts, default=_FULL_FOLDS)
        rows = np.arange(len(self._table.y))
        model, dataset = fit_encoding(self._table, rows, self._config)
        table = self._table.drop_times()  # every network must see every period
        folds = create_validation_folds(table, rows, fold_count, self._config.seed + 2)
        data = _TrialData(model, dataset, self._executor.broadcast(dataset), folds)
        for index, (trial, ensemble) in enumerate(self._select_blend_trials()):
            if index == len(self.trial_log.get_results(REFIT_TRIAL)):
                refit_seconds = _estimate_refit_cost(fold_count) * trial.seconds
                if model.ensembles and self.remaining_seconds < refit_seconds:
                    break
                epochs = len(ensemble.curves.loss)
                self._submit_trial(REFIT_TRIAL, trial.hyperparameters, data, epochs)
                self._collect_trial()
            if refitted := self.trial_log.get_results(REFIT_TRIAL)[index].ensemble:
                model.ensembles.append(replace(refitted, blend_weight=ensemble.blend_weight))
        if not model.ensembles:
            raise DivergenceError("every tuned network diverged on all rows; try another seed")
        total_weight = sum(ensemble.blend_weight for ensemble in model.ensembles)
        for ensemble in model.ensembles:
            ensemble.blend_weight /= total_weight
        return balance_totals(model, dataset)

    def _select_blend_trials(self) -> list[tuple[TrialResult, FoldEnsemble]]:
        selected = [
            (trial, replace(trial.ensemble, blend_weight=weight))
            for trial, weight in zip(self.full_trials, self.blend_weights.tolist(), strict=True)
            if weight and trial.ensemble
        ]
        return sorted(selected, key=lambda pair: -pair[1].blend_weight)

    def _choose_next_trial(self, defaults: list[Hyperparameters]) -> tuple[str, Hyperparameters]:
        """First the defaults, then a promotion if one is due, and otherwise a new candidate."""
        full_trials = self.full_trials
        promoted = [trial.hyperparameters for trial in full_trials]
        promoted += [trial.hyperparameters for trial in self._pending if trial.stage == FULL_TRIAL]
        if len(promoted) <= len(defaults):
            return FULL_TRIAL, defaults[len(promoted) - 1]  # the first trial only measured speed
        latest = self.trial_log.results[-1]
        if (
            latest.stage == SCREENING_TRIAL
            and latest.error <= self._get_promotion_threshold() < inf
            and latest.hyperparameters not in promoted
        ):
            return FULL_TRIAL, latest.hyperparameters
        rng = np.random.default_rng([self._config.seed, self._trial_count])
        parent = full_trials[rng.choice(len(full_trials), p=self.blend_weights)].hyperparameters
        mutates = rng.random() < _MUTATION_FRACTION
        return SCREENING_TRIAL, sample_hyperparameters(rng, parent if mutates else None)

    def _submit_trial(
        self, stage: str, hyperparameters: Hyperparameters, data: _TrialData, epochs: int = 0
    ) -> None:
        start_time = monotonic()
        if stage == SCREENING_TRIAL:
            data = data._replace(folds=data.folds[:_SCREENING_FOLDS])
        row_count = len(data.dataset.x)
        config = limit_embeddings(hyperparameters.to_network_config(), data.dataset)
        weight_count = config.create_architecture(data.dataset).weight_count
        epoch_work = weight_count * row_count * len(data.folds)
        epochs = epochs or self._choose_epoch_count(stage, config, epoch_work)
        if stage == FULL_TRIAL:
            minimum = config._replace(epochs=epochs, min_steps=_MIN_FULL_TRIAL_STEPS)
            epochs = minimum.count_epochs(row_count)
        future = submit_ensemble(
            data.dataset_future,
            config.with_epochs(epochs),
            data.folds,
            (self._config.seed, self._trial_count),
            self._config.execution._replace(show_progress=False),
        )
        work = float(epoch_work * epochs)
        self._pending.append(_PendingTrial(stage, hyperparameters, data, work, start_time, future))

    def _collect_trial(self) -> None:
        """Wait for any pending trial, and log its result."""
        index = self._executor.wait_for_first([trial.future for trial in self._pending])
        trial = self._pending.pop(index)
        (ensemble,) = self._executor.gather([trial.future])
        model, dataset, _, folds = trial.data
        target = model.target
        error = inf
        if isinstance(ensemble, FoldEnsemble):
            predictions = predict_out_of_fold(ensemble, folds, dataset, target)
            truth = get_fold_targets(folds, dataset, target)
            error = float(compute_errors(predictions, truth, target))
        result = TrialResult(
            stage=trial.stage,
            hyperparameters=trial.hyperparameters,
            error=error,
            seconds=monotonic() - trial.start_time,
            work=trial.work,
            ensemble=ensemble if error < inf and trial.stage != SCREENING_TRIAL else None,
        )
        self.trial_log.add_result(result, model, self._budget_seconds - self.remaining_seconds)
        if trial.stage == FULL_TRIAL:
            self._predictions.append(
                predictions if result.ensemble else self._predict_out_of_fold(result)
            )
            self.blend_weights = self._compute_blend_weights()

    @property
    def _trial_count(self) -> int:
        return len(self.trial_log.results) + len(self._pending)

    @property
    def _blend_seconds(self) -> float:
        """The time that the blend's full trials took."""
        return sum(self.full_trials[index].seconds for index in np.flatnonzero(self.blend_weights))

    @property
    def _search_seconds(self) -> float:
        """The remaining time, less that reserved for the refit."""
        if not self._holdout_rows.size:
            return self.remaining_seconds
        refit_seconds = _estimate_refit_cost(_RESERVED_REFIT_FOLDS) * self._blend_seconds
        return self.remaining_seconds - min(refit_seconds, _MAX_REFIT_TIME * self._budget_seconds)

    def _choose_epoch_count(self, stage: str, config: NetworkConfig, epoch_work: int) -> int:
        """As many as `config` asks for, if the speed of the latest trials allows."""
        recent = self.trial_log.results[-8:]
        if not recent:
            return 1
        seconds_per_work = sum(r.seconds for r in recent) / sum(r.work for r in recent)
        is_screening = stage == SCREENING_TRIAL
        epoch_fraction = _SCREENING_EPOCH_FRACTION if is_screening else 1
        fold_count = _SCREENING_FOLDS if is_screening else _FULL_FOLDS
        full_seconds = _MAX_FULL_TRIAL_TIME * self._budget_seconds
        max_seconds = full_seconds * epoch_fraction * fold_count / _FULL_FOLDS
        affordable = min(max_seconds, 0.8 * self._search_seconds) / (seconds_per_work * epoch_work)
        requested = epoch_fraction * config.count_epochs(len(self._rows))
        return max(1, int(min(requested, affordable)))

    def _get_promotion_threshold(self) -> float:
        errors = sorted(trial.error for trial in self.trial_log.get_results(SCREENING_TRIAL))
        return errors[(len(errors) - 1) // 4]

    def _predict_out_of_fold(self, trial: TrialResult) -> Array:
        _, dataset, _, folds = self._data
        if trial.ensemble is None:  # it diverged: predictions so wrong that blending skips them
            return np.full(self._fold_targets.y.shape, 0.0 if dataset.class_count else 1e100)
        return predict_out_of_fold(trial.ensemble, folds, dataset, self.model.target)

    def _compute_blend_weights(self) -> Array:
        if not self._predictions:
            return np.empty(0)
        return compute_blend_weights(
            np.array(self._predictions),
            self._fold_targets,
            self.model.target,
            initial_count=0,
            round_count=_BLEND_ROUNDS,
        )


def _estimate_refit_cost(fold_count: int) -> float:
    """In full trials: a refit has a quarter more rows, and each member omits only one fold."""
    return 1.3 * (fold_count - 1) / (_FULL_FOLDS - 1)
