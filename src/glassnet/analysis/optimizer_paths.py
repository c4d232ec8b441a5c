"""Gradient descent, Adam and Levenberg-Marquardt on one landscape: the cost over two weights.

All other weights are frozen, so the paths lie exactly in the landscape, and are no projections.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.engine.interface import Dataset
from glassnet.nn.optimizers import Adam, RuleResult, StepParameters, adam, gradient_descent
from glassnet.utils.typing import Array

STEP_COUNT = 40

_LEARNING_RATES = np.array([0.01, 0.03, 0.1, 0.3, 1, 3, 10])
_DAMPING_FACTORS = 4.0 ** np.arange(12)  # of the attempts in one step of Levenberg-Marquardt
_DIFFERENCE_STEP = 1e-6


class OptimizerPath(NamedTuple):
    """The run of one optimizer.

    learning_rate: the one of several whose mean cost over the steps was lowest; None for
        Levenberg-Marquardt, which has none.
    points: (1 + steps, 2), the two weights.
    costs: (1 + steps,).
    """

    name: str
    learning_rate: float | None
    points: Array
    costs: Array


class _Landscape:
    """The cost of a network with a built-in loss as a function of two weights, in float64."""

    def __init__(self, context: InspectionContext, indices: list[int], dataset: Dataset) -> None:
        self._objective = replace(context.objective, dtype=np.dtype(float))
        self._weights = context.weight_history[-1].astype(float)
        self._indices = indices
        assert isinstance(dataset.x, np.ndarray) and dataset.y is not None
        self._dataset = self._objective.prepare_dataset(dataset.x, dataset.y)

    def compute_costs_and_gradients(self, points: Array) -> tuple[Array, Array]:
        """Return the costs (points,) and the gradients (points, 2) at `points` (points, 2)."""
        weights = self._insert_points(points)
        costs, gradients = self._objective.compute_costs_and_gradients(weights, self._dataset)
        return np.nan_to_num(costs, nan=np.inf, posinf=np.inf), gradients[:, self._indices]

    def compute_gauss_newton_matrix(self, point: Array) -> Array:
        """Return JᵀJ (2, 2) at `point`, with each output weighted by the loss's curvature."""
        objective = self._objective
        offsets = _DIFFERENCE_STEP * np.array([[0, 0], [1, 0], [0, 1]])
        outputs = objective.forward(self._insert_points(point + offsets), self._dataset.x)
        jacobian = (outputs[1:] - outputs[0]).reshape(2, -1) / _DIFFERENCE_STEP
        a = outputs[0].ravel()
        variances = {"binary_log_loss": a * (1 - a), "multiclass_log_loss": a}
        matrix = jacobian / np.maximum(variances.get(objective.loss.name, 1), 1e-9) @ jacobian.T
        matrix /= 1 if objective.sums_loss else self._dataset.row_count
        penalties = objective.l2 * objective.architecture.penalty_mask[self._indices]
        return np.asarray(matrix + np.diag(penalties))

    def _insert_points(self, points: Array) -> Array:
        weights = np.tile(self._weights, (len(points), 1))
        weights[:, self._indices] = points
        return weights


@np.errstate(all="ignore")  # the larger learning rates may diverge
def compare_optimizers(
    context: InspectionContext, indices: list[int], start: Array, dataset: Dataset
) -> list[OptimizerPath]:
    """Run each optimizer on the weights `indices`, from their values `start` (2,).

    The other weights keep their current values. Every step uses all rows of `dataset`.
    """
    landscape = _Landscape(context, indices, dataset)
    return [
        _run_first_order("gradient descent", gradient_descent, landscape, start),
        _run_first_order("Adam", adam, landscape, start),
        _run_levenberg_marquardt(landscape, start),
    ]


def _run_first_order(
    name: str, rule: Callable[..., RuleResult], landscape: _Landscape, start: Array
) -> OptimizerPath:
    """Run the engine's update `rule` at every learning rate, and return the best run."""
    defaults = Adam()
    points = [np.tile(start.astype(float), (len(_LEARNING_RATES), 1))]
    moments = [np.zeros_like(points[0])] * 2
    costs = []
    for step_number in range(1, STEP_COUNT + 2):
        step_costs, gradients = landscape.compute_costs_and_gradients(points[-1])
        costs.append(step_costs)
        step = StepParameters(
            learning_rate=_LEARNING_RATES[:, None],
            one_minus_beta1=1 - np.asarray(defaults.beta1),
            one_minus_beta2=1 - np.asarray(defaults.beta2),
            epsilon=defaults.epsilon,
            step_number=step_number,
        )
        change, *moments = rule(gradients, *moments, step, np)
        points.append(points[-1] + change)
    best = int(np.mean(costs, axis=0).argmin())
    path = np.array(points[:-1])[:, best]
    return OptimizerPath(name, float(_LEARNING_RATES[best]), path, np.array(costs)[:, best])


def _run_levenberg_marquardt(landscape: _Landscape, start: Array) -> OptimizerPath:
    """Each step takes the lowest damping that lowers the cost, and the next starts below it."""
    point = start.astype(float)
    (cost,), (gradient,) = landscape.compute_costs_and_gradients(point[None])
    points = [point]
    costs = [cost]
    damping = float(np.linalg.norm(gradient))  # so that the first step is shorter than 1
    while len(points) <= STEP_COUNT and 0 < damping < np.inf:
        matrix = landscape.compute_gauss_newton_matrix(point)
        dampings = max(damping, 1e-12 * matrix.trace()) * _DAMPING_FACTORS
        candidates = point - np.linalg.solve(matrix + dampings[:, None, None] * np.eye(2), gradient)
        new_costs, gradients = landscape.compute_costs_and_gradients(candidates)
        if not (is_lower := new_costs < cost).any():
            break
        attempt = is_lower.argmax()
        point = candidates[attempt]
        cost = new_costs[attempt]
        gradient = gradients[attempt]
        damping = dampings[attempt] / 3
        points.append(point)
        costs.append(cost)
    padding = (0, STEP_COUNT + 1 - len(points))
    path = np.pad(points, (padding, (0, 0)), "edge")
    return OptimizerPath("Levenberg-Marquardt", None, path, np.pad(costs, padding, "edge"))
