"""The solvers "lbfgs" and "lm", which use all rows in each iteration and compute in float64."""

from dataclasses import replace
from time import monotonic
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from glassnet.engine.interface import Dataset
from glassnet.estimators.holdout import ValidationResult
from glassnet.estimators.solvers import Solver
from glassnet.nn.optimizers import LevenbergMarquardt
from glassnet.training.blocks import TrainingData
from glassnet.training.builder import build_loop
from glassnet.training.config import TrainingOptions
from glassnet.training.datasets import select_rows
from glassnet.training.early_stopping import EarlyStopping
from glassnet.training.loop import LoopHooks
from glassnet.utils.typing import Array

_LBFGS_COST_TOLERANCE = 1e7 * np.finfo(float).eps  # SciPy's default `ftol`


class LBFGSSolver(Solver):
    """Runs SciPy's L-BFGS instead of `training/lbfgs.py`, to take scikit-learn's steps."""

    def fit(self, data: TrainingData) -> None:
        """Minimize the cost on `data`, updating the estimator's weights in place."""
        estimator = self._estimator
        estimator.training_precision_ = self.objective.dtype.name
        objective = replace(self.objective, l2=estimator.alpha / data.get_total_weight())
        weights = estimator._parameters.weights
        run = estimator._solver_state.run
        # As in scikit-learn, this solver splits off no validation rows.
        stopping = self._create_stopping() if estimator.early_stopping and self._scorer else None
        run.begin(stopping)

        def has_stopped_early() -> bool:
            return stopping is not None and stopping.count_remaining_epochs(run.active_members) <= 0

        def compute_cost_and_gradient(point: Array) -> tuple[float, Array]:
            with np.errstate(over="ignore", invalid="ignore"):  # the line search may overshoot
                costs, gradients = objective.compute_costs_and_gradients(point[None], data)
            return costs[0], gradients[0]

        def after_iteration(intermediate_result: OptimizeResult) -> None:  # SciPy reads this name
            weights[0] = intermediate_result.x
            results = self._scorer.score_weights(weights.astype(float)) if self._scorer else []
            self._record_iterations([float(intermediate_result.fun)], results)
            if stopping:
                members, scores = run.active_members, np.array([[-results[0].score]])
                (streaks,) = stopping.count_streaks(members, scores)
                stopping.record_scores(members, scores, streaks, run.history.epochs, weights[None])
            run.history.count_epoch(weights)
            if self._report_iteration() or has_stopped_early() or monotonic() > self._deadline:
                raise StopIteration

        try:
            result = minimize(
                compute_cost_and_gradient,
                weights[0].astype(float),
                method="L-BFGS-B",
                jac=True,
                callback=after_iteration,
                options={
                    "maxiter": estimator.max_iter,
                    "maxfun": estimator.max_fun,
                    "gtol": estimator.tol,
                    "ftol": min(estimator.tol, _LBFGS_COST_TOLERANCE),
                },
            )
        finally:
            run.restore_best_weights()
        if not np.isfinite(objective.compute_losses(weights.astype(float), data)[0]):
            raise self._create_divergence_error()
        if not estimator.n_iter_:
            estimator.loss_ = float(result.fun)
        if result.status and not has_stopped_early():
            self._warn_not_converged(
                f"lbfgs failed to converge after {estimator.n_iter_} iteration(s) "
                f"(status={result.status}):\n{result.message}\n\n"
                "Increase the number of iterations (max_iter), or scale the data."
            )


class LevenbergMarquardtSolver(Solver):
    """Runs `LevenbergMarquardt` in the training loop.

    `tol` is relative, because the losses that this solver reaches are far below its default.
    """

    def fit(self, data: TrainingData, row_indices: Array | None) -> None:
        """Iterate until a stopping rule applies.

        row_indices: the rows of `data` to train on; None for all.
        """
        estimator: Any = self._estimator
        state = estimator._solver_state
        run = state.run
        if row_indices is not None:
            assert isinstance(data, Dataset)
            data = select_rows(data, row_indices)
        total_weight = data.get_total_weight()
        alpha = 0.0 if estimator.bayesian else estimator.alpha
        objective = replace(self.objective, l2=alpha / (total_weight or 1))
        cost = np.nan
        results: list[ValidationResult] = []

        def evaluate_iteration(members: Array, weight_history: Array) -> Array:
            nonlocal cost, results
            weights = weight_history[0].astype(float)
            cost = float(objective.compute_costs(weights, data)[0])
            results = self._scorer.score_weights(weights) if self._scorer else []
            return np.array([[-results[0].score if results else cost]])  # the loop minimizes

        def record_iteration() -> None:
            if run.history.pop_losses().size:
                self._record_iterations([cost], results)
                estimator.t_ += data.row_count
                estimated_l2 = run.optimizer_states[0].get("l2", objective.l2)
                estimator.alpha_ = estimated_l2 * total_weight if estimator.bayesian else alpha
                if not estimator.early_stopping:
                    estimator.best_loss_ = min(estimator.best_loss_, cost)

        def after_iteration() -> bool:
            record_iteration()
            return self._report_iteration() or self._has_stalled

        optimizer = LevenbergMarquardt(bayesian=bool(estimator.bayesian))
        options = TrainingOptions(estimator.max_iter, batch_size=None, optimizer=optimizer)
        hooks = LoopHooks(evaluate_iteration, after_epoch=after_iteration, deadline=self._deadline)
        loop = build_loop(objective, run, state.seeds, data, options, hooks)
        early_stopping = EarlyStopping(1, self._n_iter_no_change, tolerance=0.0)
        run.begin(early_stopping if estimator.early_stopping else None)
        try:
            loop.train()
        finally:
            estimator.training_precision_ = run.precision
            record_iteration()
        if run.history.diverged_epoch:
            raise self._create_divergence_error()
        if run.active_members.size and not self._has_stalled:
            self._warn_not_converged(
                f"lm reached max_iter ({estimator.max_iter}) while the loss was still changing by "
                f"more than a fraction tol={estimator.tol:g}. Increase max_iter for a lower loss."
            )

    @property
    def _has_stalled(self) -> bool:
        """Whether `n_iter_no_change` iterations have changed the loss by less than `tol` of it."""
        estimator = self._estimator
        if estimator.n_iter_ <= self._n_iter_no_change:
            return False
        losses = estimator.loss_curve_[-self._n_iter_no_change - 1 :]
        return max(losses) - min(losses) < estimator.tol * losses[-1]
