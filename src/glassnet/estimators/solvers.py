"""The base class of the solvers, and "adam" and "sgd" with scikit-learn's stopping rules."""

import warnings
from dataclasses import replace
from math import inf, nan
from time import monotonic

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from glassnet.engine.interface import Dataset
from glassnet.errors import DivergenceError
from glassnet.estimators.base import BaseMLP
from glassnet.estimators.holdout import ValidationResult, ValidationScorer
from glassnet.nn.optimizers import SGD, Adam, Optimizer
from glassnet.training.blocks import TrainingData
from glassnet.training.builder import build_loop
from glassnet.training.config import TrainingOptions
from glassnet.training.early_stopping import EarlyStopping
from glassnet.training.loop import LoopHooks, TrainingLoop
from glassnet.training.objective import Objective
from glassnet.training.runners import ArrayRunner
from glassnet.utils.typing import Array

# scikit-learn's values:
AUTO_BATCH_SIZE = 200
_ADAPTIVE_RATE_DIVISOR = 5
_MIN_ADAPTIVE_RATE = 1e-6
_NON_FINITE_MESSAGE = (
    "Solver produced non-finite parameter weights. The input data may contain large values and "
    "need to be preprocessed. "
)

_MAX_CACHED_X_SIZE = 1 << 18  # elements
_MAX_ITER_NO_CHANGE = 1 << 60  # replaces an infinite `n_iter_no_change`
_MAX_MOMENTUM = 1 - 2**-53  # scikit-learn allows exactly 1, but `SGD` does not


def _is_small_dataset(data: TrainingData) -> bool:
    """Return whether the overhead of a call matters for `data`, and retaining it does not."""
    return (
        isinstance(data, Dataset)
        and isinstance(data.x, np.ndarray)
        and data.x.size <= _MAX_CACHED_X_SIZE
    )


class Solver:
    """Runs one call of `fit` or `partial_fit`, and updates the estimator's fitted attributes."""

    def __init__(
        self, estimator: BaseMLP, objective: Objective, scorer: ValidationScorer | None
    ) -> None:
        self.objective = objective
        self.output_activation = estimator.out_activation_  # which `objective` was created for
        self._estimator = estimator
        self._scorer = scorer
        self._deadline = inf if estimator.max_time is None else monotonic() + estimator.max_time
        self._n_iter_no_change = int(min(estimator.n_iter_no_change, _MAX_ITER_NO_CHANGE))
        self._stopped_by_callback = False

    def _record_iterations(
        self, losses: list[float], validation_results: list[ValidationResult]
    ) -> None:
        estimator = self._estimator
        estimator.n_iter_ += len(losses)
        estimator.loss_curve_ += losses
        estimator.loss_ = losses[-1]
        for loss, score in validation_results:
            estimator.validation_loss_curve_.append(loss)
            estimator.validation_scores_.append(score)
            estimator.best_validation_score_ = max(estimator.best_validation_score_, score)

    def _create_stopping(self) -> EarlyStopping:
        """Return scikit-learn's rule, which stops when the count exceeds `n_iter_no_change`."""
        return EarlyStopping(1, self._n_iter_no_change + 1, self._estimator.tol, ties_improve=True)

    def _create_divergence_error(self) -> DivergenceError:
        epoch = self._estimator.n_iter_ + 1
        return DivergenceError.from_epoch(epoch, _NON_FINITE_MESSAGE, self.objective.formula_names)

    def _report_iteration(self) -> bool:
        """Print the progress and run the callback. Return whether the callback stops training."""
        estimator = self._estimator
        if estimator.verbose:
            print(f"Iteration {estimator.n_iter_}, loss = {estimator.loss_:.8f}")
            if self._scorer:
                print(f"Validation score: {estimator.validation_scores_[-1]:f}")
        if estimator.callback is not None:
            self._stopped_by_callback = bool(estimator.callback(estimator))
        return self._stopped_by_callback

    def _warn_not_converged(self, message: str) -> None:
        if self._stopped_by_callback:
            return
        if monotonic() > self._deadline:
            max_time = self._estimator.max_time
            message = f"max_time ({max_time} s) reached before the optimization converged."
        warnings.warn(message, ConvergenceWarning, stacklevel=1)


class StochasticSolver(Solver):
    """The solvers "adam" and "sgd"."""

    # The loop of `partial_fit`, if `try_repeat_epoch` may reuse it, and its number of rows.
    _cached_loop: TrainingLoop | None = None
    _cached_row_count = 0

    def fit(self, data: TrainingData, row_indices: Array | None) -> None:
        """Train until a stopping rule applies.

        row_indices: the rows of `data` to train on; None for all.
        """
        estimator = self._estimator
        state = estimator._solver_state
        run = state.run
        state.learning_rate_divisor = 1.0
        state.total_sample_weight = 0.0
        state.total_row_count = 0
        # One pass for each learning rate. Only the adaptive schedule has more than one.
        while True:
            previous_stopping = run.early_stopping if estimator.n_iter_ else None
            run.begin(self._restart_early_stopping(previous_stopping))
            self._train_epochs(data, row_indices, estimator.max_iter - estimator.n_iter_)
            if run.active_members.size:  # stopped by max_iter, max_time or the callback
                break
            if run.history.diverged_epoch or not self._handle_plateau():
                return
            if estimator.n_iter_ == estimator.max_iter:
                break
        self._warn_not_converged(
            f"Stochastic Optimizer: Maximum iterations ({estimator.max_iter}) reached and the "
            "optimization hasn't converged yet."
        )

    def partial_fit(self, data: Dataset) -> None:
        """Train for one epoch. Only the adaptive schedule monitors the loss across calls."""
        run = self._estimator._solver_state.run
        early_stopping = None
        if self._is_adaptive:
            early_stopping = run.early_stopping or self._restart_early_stopping(None)
        run.begin(early_stopping)
        loop = self._train_epochs(data, row_indices=None, epoch_count=1, incremental=True)
        if not run.active_members.size:
            self._handle_plateau()
            self._restart_early_stopping(run.early_stopping)

        needs_full_loop = (
            run.early_stopping
            or loop.hooks.after_epoch
            or self._is_invscaling
            or self._estimator.max_time
        )
        if not needs_full_loop and _is_small_dataset(data):
            self._cached_loop = loop
            self._cached_row_count = data.row_count

    def try_repeat_epoch(self, data: Dataset) -> bool:
        """Train for one epoch with the cached loop of `partial_fit`, which avoids its setup.

        Return False if `data` needs a new loop, or if the cost is not finite.
        """
        loop = self._cached_loop
        row_count = self._cached_row_count
        if loop is None or row_count != data.row_count or not _is_small_dataset(data):
            return False
        runner = loop.runner
        assert isinstance(runner, ArrayRunner)
        runner.data = data
        self._update_mean_weight(runner.config.settings, data.get_total_weight(), row_count)
        cost = loop.repeat_epoch()
        if cost is None:
            return False
        self._record_iterations([cost], [])
        estimator = self._estimator
        estimator.t_ += row_count
        estimator.best_loss_ = min(estimator.best_loss_, cost)
        return True

    @property
    def _is_invscaling(self) -> bool:
        return self._estimator.solver == "sgd" and self._estimator.learning_rate == "invscaling"

    @property
    def _is_adaptive(self) -> bool:
        return self._estimator.solver == "sgd" and self._estimator.learning_rate == "adaptive"

    def _restart_early_stopping(self, previous: EarlyStopping | None) -> EarlyStopping:
        """Return `previous` with its best score but with its counter reset, or else a new rule."""
        if previous:
            previous.epochs_without_improvement[:] = 0
        return previous or self._create_stopping()

    def _handle_plateau(self) -> bool:
        """Lower an adaptive learning rate, if possible. Return whether training continues."""
        estimator = self._estimator
        state = estimator._solver_state
        continues = self._is_adaptive and self._get_learning_rate() > _MIN_ADAPTIVE_RATE
        if continues:
            state.learning_rate_divisor *= _ADAPTIVE_RATE_DIVISOR
            state.run.restore_latest_weights()
            outcome = f"Setting learning rate to {self._get_learning_rate():f}"
        elif self._is_adaptive:
            outcome = "Learning rate too small. Stopping."
        else:
            outcome = "Stopping."
        if estimator.verbose:
            monitored = "Validation score" if estimator.early_stopping else "Training loss"
            print(
                f"{monitored} did not improve more than tol={estimator.tol:f} for "
                f"{estimator.n_iter_no_change} consecutive epochs. {outcome}"
            )
        return continues

    def _train_epochs(
        self,
        data: TrainingData,
        row_indices: Array | None,
        epoch_count: int,
        incremental: bool = False,
    ) -> TrainingLoop:
        """Build a loop for at most `epoch_count` epochs, run it, and return it."""
        estimator = self._estimator
        state = estimator._solver_state
        history = state.run.history
        row_count = data.row_count if row_indices is None else len(row_indices)
        first_epoch = history.epochs
        initial_rows_seen = estimator.t_
        # By epoch. The loop may validate epochs that it then rolls back.
        pending_results: dict[int, ValidationResult] = {}

        def compute_invscaling_multipliers(fractional_epochs: Array) -> Array:
            rows_seen = initial_rows_seen + (fractional_epochs // 1 - first_epoch) * row_count
            return np.asarray((rows_seen + 1) ** -estimator.power_t)

        def validate_epochs(members: Array, weight_history: Array) -> Array:
            assert self._scorer
            results = self._scorer.score_weights(weight_history[:, 0])
            pending_results.update(enumerate(results, start=history.epochs))
            return np.array([[-result.score] for result in results])  # the loop minimizes

        def record_new_epochs() -> None:
            losses = history.pop_losses().tolist()
            if not losses:
                return
            epochs = range(history.epochs - len(losses), history.epochs)
            results = [pending_results.pop(epoch) for epoch in epochs if epoch in pending_results]
            self._record_iterations(losses, results)
            estimator.t_ += row_count * len(losses)
            if estimator.early_stopping:
                estimator.best_loss_ = None
            else:
                estimator.best_loss_ = min(estimator.best_loss_, *losses)

        def after_epoch() -> bool:
            record_new_epochs()
            return self._report_iteration()

        options = TrainingOptions(
            epochs=epoch_count,
            batch_size=self._get_batch_size(row_count),
            optimizer=self._create_optimizer(),
            schedule=compute_invscaling_multipliers if self._is_invscaling else None,
            dropout=estimator.dropout,
            shuffle=estimator.shuffle,
            rows=None if row_indices is None else [row_indices],
            averages_penalty=True,
        )
        reports_epochs = estimator.verbose or estimator.callback is not None
        hooks = LoopHooks(
            validate=validate_epochs if self._scorer else None,
            monitors_validation=bool(estimator.early_stopping),
            after_epoch=after_epoch if reports_epochs else None,
            deadline=self._deadline,
        )
        objective = replace(self.objective, l2=estimator.alpha)
        loop = build_loop(objective, state.run, state.seeds, data, options, hooks)
        if incremental:
            settings = loop.runner.config.settings
            total_weight = row_count * float(settings["mean_weight"][0])
            self._update_mean_weight(settings, total_weight, row_count)
        try:
            loop.train()
        finally:
            estimator.training_precision_ = state.run.precision
            record_new_epochs()
        if history.diverged_epoch:
            self._handle_divergence()
        return loop

    def _get_batch_size(self, row_count: int) -> int:
        batch_size = self._estimator.batch_size
        if isinstance(batch_size, str):
            return AUTO_BATCH_SIZE
        if batch_size > row_count:
            message = (
                "Got `batch_size` less than 1 or larger than sample size. It is going to be clipped"
            )
            warnings.warn(message, stacklevel=1)
        return int(batch_size)

    def _get_learning_rate(self) -> float:
        estimator = self._estimator
        divisor = estimator._solver_state.learning_rate_divisor if self._is_adaptive else 1
        return estimator.learning_rate_init / divisor

    def _create_optimizer(self) -> Optimizer:
        estimator = self._estimator
        if estimator.solver == "adam":
            return Adam(
                learning_rate=estimator.learning_rate_init,
                beta1=estimator.beta_1,
                beta2=estimator.beta_2,
                epsilon=estimator.epsilon,
                weight_decay=estimator.weight_decay,
            )
        return SGD(
            learning_rate=self._get_learning_rate(),
            momentum=min(estimator.momentum, _MAX_MOMENTUM),
            nesterov=estimator.nesterovs_momentum,
            weight_decay=estimator.weight_decay,
        )

    def _update_mean_weight(self, settings: Array, total_weight: float, row_count: int) -> None:
        """Normalize the sample weights over all calls so far; per call, one row's would cancel."""
        state = self._estimator._solver_state
        state.total_sample_weight += total_weight
        state.total_row_count += row_count
        settings["mean_weight"] = state.total_sample_weight / state.total_row_count

    def _handle_divergence(self) -> None:
        """Raise DivergenceError, or only warn if early stopping has restored its best weights."""
        estimator = self._estimator
        epoch = estimator.n_iter_ + 1
        if not (estimator.early_stopping and estimator.best_validation_score_ > -inf):
            raise self._create_divergence_error()
        self._record_iterations([nan], [ValidationResult(loss=nan, score=nan)])
        message = f"{DivergenceError.from_epoch(epoch)} The best weights before that are kept."
        warnings.warn(message, ConvergenceWarning, stacklevel=1)
