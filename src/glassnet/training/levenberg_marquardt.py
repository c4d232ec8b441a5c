"""Levenberg-Marquardt, with corrections of each step and MacKay's evidence update.

With residuals r(w), their Jacobian J at w, an L2 coefficient λ and a damping μ, a step s solves

    Jᵀ r(w + s) + λ (w + s) + μ s = 0.

The classical step replaces r(w + s) by r(w) + J s, which leaves one linear system in
A = JᵀJ + λ + μ. Here that system is solved again for what remains of the equation at the true
r(w + s), with the same Cholesky factor. Like geodesic acceleration, these corrections bend the step
along a curved valley, but to any order. Each costs a few passes of the engine, far less than JᵀJ.

Shapes: N rows, O outputs and M weights.
"""

from functools import cached_property, partial
from math import inf, isfinite

import numpy as np
from scipy.linalg import lapack

from glassnet.engine.cpu.blas_threads import map_with_serial_blas, use_serial_blas
from glassnet.engine.interface import Dataset, PollCallback
from glassnet.nn.optimizers import LevenbergMarquardt
from glassnet.training.blocks import TrainingData, sum_over_data
from glassnet.training.datasets import select_rows, split_row_range
from glassnet.training.iteration import Iteration, Minimizer, OptimizerState, apply_step
from glassnet.training.jacobian import compute_weight_jacobian
from glassnet.training.objective import Objective
from glassnet.utils.typing import Array

_DAMPING_DECREASE = 3  # after an accepted step
_DAMPING_INCREASE = 4  # after a rejected one
_MAX_RESUMED_DAMPING = 100  # relative; a larger one could round a float32 step to nothing
_MAX_CORRECTIONS = 16
_CORRECTION_GAIN = 0.98  # corrections continue while each multiplies the cost by less than this
_EPSILON = float(np.finfo(float).eps)

# The evidence update holds at a minimum. Applied freely on the way there, it takes misfit for noise
# and shrinks all weights to 0, or lets the network fit the noise first. So λ starts at a moderate
# value and follows its estimate slowly.
_INITIAL_L2_SCALE = 0.4  # times the loss per target value, or that of a standardized target
_MAX_L2_CHANGE = 1.25  # per iteration

_BLOCK_ROWS = 1024  # of J that exist at a time, per thread
_MAX_PARTIAL_SUM_BYTES = 1 << 30  # of the threads' M × M matrices
_MIN_PARALLEL_CHOLESKY_SIZE = 1500  # for fewer weights, BLAS threads mostly wait for each other


class LevenbergMarquardtMinimizer(Minimizer):
    """The state holds the `damping` and, under Bayesian regularization, the estimated `l2`."""

    def __init__(
        self, optimizer: LevenbergMarquardt, objective: Objective, data: TrainingData
    ) -> None:
        self._optimizer = optimizer
        self._objective = objective
        self._data = data
        self._loss_scale = 1 if objective.sums_loss else 1 / data.get_total_weight()
        self._unit_loss = self._loss_scale * data.get_total_weight()  # a loss of 1 in each row
        self._penalty_mask = objective.architecture.penalty_mask

    def run_iteration(
        self, weights: Array, state: OptimizerState, poll: PollCallback | None
    ) -> Iteration:
        objective = self._objective
        is_bayesian = self._optimizer.bayesian
        start = weights.astype(float)
        loss, gradient = self._compute_loss_and_gradient(start, start)
        l2 = objective.l2
        if is_bayesian:
            initial_l2 = _INITIAL_L2_SCALE * min(loss, self._unit_loss) / self._target_count
            l2 = state.get("l2", initial_l2)
        cost = loss + self._compute_penalty(start, l2)
        if not isfinite(cost):
            return Iteration(inf, None, state)
        local_poll = poll if isinstance(self._data, Dataset) else None
        (gram,) = sum_over_data(self._data, partial(_compute_gram, objective, start, local_poll))
        gram *= self._loss_scale
        mean_curvature = float(gram.diagonal().mean())
        if not (isfinite(mean_curvature) and np.isfinite(gradient).all()):
            return Iteration(inf, None, state)
        reported_cost = loss if is_bayesian else cost
        gradient = gradient + l2 * self._penalty_mask * start

        damping = self._optimizer.damping * mean_curvature
        if "damping" in state:  # it may stem from other data, or from a cost that had converged
            damping = min(state["damping"], _MAX_RESUMED_DAMPING * mean_curvature)
        damping = max(damping, _EPSILON * mean_curvature, np.finfo(float).tiny)
        factor = np.empty_like(gram, order="F")
        while isfinite(damping):
            if poll:
                poll()
            diagonal = l2 * self._penalty_mask + damping
            if _factorize_matrix(gram, diagonal, factor, objective.thread_count):
                step = -_solve_system(factor, gradient)
                if -gradient @ step <= _EPSILON * cost:  # the expected gain is below rounding
                    break
                end, end_loss = self._correct_step(weights, step, factor, l2, damping)
                if end_loss + self._compute_penalty(end, l2) < cost:
                    state = {"damping": float(damping) / _DAMPING_DECREASE}
                    if is_bayesian:
                        estimate = self._estimate_l2(end, end_loss, factor, diagonal)
                        state["l2"] = min(max(estimate, l2 / _MAX_L2_CHANGE), l2 * _MAX_L2_CHANGE)
                    return Iteration(reported_cost, end, state)
            damping *= _DAMPING_INCREASE
        return Iteration(reported_cost, None, state)

    def _correct_step(
        self, weights: Array, step: Array, factor: Array, l2: float, damping: float
    ) -> tuple[Array, float]:
        """Return the best weights that `step` or one of its corrections reaches, and their loss."""
        start = weights.astype(float)
        best_point = (start, inf)
        best_cost = inf
        for _ in range(1 + _MAX_CORRECTIONS):
            end = apply_step(weights, step)
            loss, gradient = self._compute_loss_and_gradient(start, end)
            cost = loss + self._compute_penalty(end, l2)
            if cost < best_cost:
                best_point = (end, loss)
            if not cost < _CORRECTION_GAIN * best_cost:
                break
            best_cost = cost
            step = end - start
            step -= _solve_system(factor, gradient + l2 * self._penalty_mask * end + damping * step)
        return best_point

    def _estimate_l2(self, weights: Array, loss: float, factor: Array, diagonal: Array) -> float:
        """Return the noise variance over the weights' variance, by MacKay's evidence update.

        factor: the Cholesky factor of A, which is JᵀJ plus `diagonal` (M,). It is overwritten.
        """
        with use_serial_blas(_prefers_serial_blas(len(factor), self._objective.thread_count)):
            inverse_factor, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)
        # The diagonal of A⁻¹ JᵀJ: how much the data determine each weight, from 0 to 1.
        determined = 1 - diagonal * np.einsum("ij,ij->j", inverse_factor, inverse_factor)
        noise_variance = 2 * loss / max(self._target_count - determined.sum(), _EPSILON)
        penalized = weights[self._penalty_mask]
        squared_norm = penalized @ penalized
        determined_count = max(determined[self._penalty_mask].sum(), 0)
        return float(noise_variance * determined_count / squared_norm) if squared_norm else 0.0

    @cached_property
    def _target_count(self) -> int:
        return int(sum_over_data(self._data, _count_targets)[0])

    def _compute_loss_and_gradient(self, start: Array, end: Array) -> tuple[float, Array]:
        """Return the loss at the weights `end`, and Jᵀ r (M,) with J at `start` and r at `end`."""
        task = partial(_project_residuals, self._objective, start, end)
        loss, gradient = sum_over_data(self._data, task)
        return float(loss * self._loss_scale), gradient * self._loss_scale

    def _compute_penalty(self, weights: Array, l2: float) -> float:
        penalized = weights[self._penalty_mask]
        return float(l2 / 2 * (penalized @ penalized))


@np.errstate(all="ignore")  # a step may overshoot
def _project_residuals(
    objective: Objective, start: Array, end: Array, data: Dataset
) -> tuple[Array, Array]:
    """Return the sums over the rows of `LevenbergMarquardtMinimizer._compute_loss_and_gradient`."""
    start_outputs, end_outputs = objective.forward(np.stack([start, end]), data.x)
    # With these targets, the network at `start` has the residuals of the network at `end`.
    y = data.y + (start_outputs - end_outputs)
    losses, gradients = objective.compute_totals(start[None], data._replace(y=y))
    return losses[0], gradients[0]


def _compute_gram(
    objective: Objective, weights: Array, poll: PollCallback | None, data: Dataset
) -> tuple[Array]:
    """Return JᵀJ (M, M), weighted by row. The result does not depend on the thread count."""
    architecture = objective.architecture

    @np.errstate(all="ignore")
    def compute_block_gram(task: tuple[slice, int]) -> Array:
        rows, output_index = task
        block = select_rows(data, rows, is_dense=True)
        if block.row_weights is not None:
            block = block._replace(row_weights=np.sqrt(block.row_weights))
        jacobian = compute_weight_jacobian(architecture, weights, block, output_index)
        return np.asarray(jacobian @ jacobian.T)  # BLAS's syrk; unlike SciPy's, without the GIL

    tasks = [
        (rows, output_index)
        for rows in split_row_range(data.row_count, _BLOCK_ROWS)
        for output_index in range(architecture.sizes[-1])
    ]
    max_threads = _MAX_PARTIAL_SUM_BYTES // (len(weights) * weights.nbytes)
    thread_count = min(objective.thread_count or max_threads, max_threads)
    block_grams = map_with_serial_blas(compute_block_gram, tasks, thread_count)
    gram = next(block_grams)
    for block_gram in block_grams:
        gram += block_gram
        if poll:
            poll()
    return (gram,)


def _count_targets(data: Dataset) -> tuple[Array]:
    """Return N · O, without the rows of weight 0."""
    assert data.y is not None
    row_count = data.row_count if data.row_weights is None else np.count_nonzero(data.row_weights)
    return (np.array(row_count * data.y.shape[1]),)


def _factorize_matrix(
    gram: Array, diagonal: Array, factor: Array, thread_count: int | None
) -> bool:
    """Write the lower Cholesky factor of `gram` + `diagonal` to the column-major `factor`.

    Return False if rounding has made that matrix indefinite.
    """
    factor[:] = gram.T
    factor[np.diag_indices_from(factor)] += diagonal
    with use_serial_blas(_prefers_serial_blas(len(factor), thread_count)):
        _, status = lapack.dpotrf(factor, lower=True, overwrite_a=True)
    return not status


def _solve_system(factor: Array, vector: Array) -> Array:
    return np.asarray(lapack.dpotrs(factor, vector, lower=True)[0])


def _prefers_serial_blas(size: int, thread_count: int | None) -> bool:
    return size < _MIN_PARALLEL_CHOLESKY_SIZE or thread_count is not None
