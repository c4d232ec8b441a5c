"""L-BFGS, one iteration at a time, so that the training loop can stop, save and resume it.

Shapes: M weights, and H remembered steps.
"""

from math import inf, isfinite
from typing import NamedTuple

import numpy as np

from glassnet.engine.interface import PollCallback
from glassnet.nn.optimizers import LBFGS
from glassnet.training.blocks import TrainingData
from glassnet.training.iteration import Iteration, Minimizer, OptimizerState, apply_step
from glassnet.training.objective import Objective
from glassnet.utils.typing import Array

# The constants of the weak Wolfe conditions, which also suit a cost that is not smooth.
_SUFFICIENT_DECREASE = 1e-4
_SLOPE_FRACTION = 0.9
_MAX_EVALUATIONS = 50  # per line search


class _Point(NamedTuple):
    weights: Array
    cost: float
    gradient: Array


class LBFGSMinimizer(Minimizer):
    """The state holds the latest `steps` and their `gradient_changes`, each (H, M)."""

    def __init__(self, optimizer: LBFGS, objective: Objective, data: TrainingData) -> None:
        self._history_size = optimizer.history_size
        self._objective = objective
        self._data = data
        self._latest_point: _Point | None = None

    def run_iteration(
        self, weights: Array, state: OptimizerState, poll: PollCallback | None
    ) -> Iteration:
        start = self._compute_cost_and_gradient(weights.astype(float))
        if not (isfinite(start.cost) and np.isfinite(start.gradient).all()):
            return Iteration(inf, None, state)
        no_steps = np.empty((0, len(weights)))
        steps = state.get("steps", no_steps)[-self._history_size :]
        changes = state.get("gradient_changes", no_steps)[-self._history_size :]
        direction = _compute_direction(start.gradient, steps, changes)
        end = self._search_line(weights, start, direction, poll)
        if end is None:
            # The remembered curvature may be wrong: only a failed gradient step is conclusive.
            if len(steps):
                return self.run_iteration(weights, {}, poll)
            return Iteration(start.cost, None, {})
        step = end.weights - start.weights
        change = end.gradient - start.gradient
        if step @ change > 0:  # keeps the approximation positive definite
            steps = np.vstack([steps, step])[-self._history_size :]
            changes = np.vstack([changes, change])[-self._history_size :]
        return Iteration(start.cost, end.weights, {"steps": steps, "gradient_changes": changes})

    def _search_line(
        self, weights: Array, start: _Point, direction: Array, poll: PollCallback | None
    ) -> _Point | None:
        """Double or bisect the step length. Return None if no length lowers the cost."""
        slope = start.gradient @ direction
        best = None
        low, length, high = 0.0, 1.0, inf
        for _ in range(_MAX_EVALUATIONS if slope < 0 else 0):
            if poll:
                poll()
            point = self._compute_cost_and_gradient(apply_step(weights, length * direction))
            if not point.cost < start.cost + _SUFFICIENT_DECREASE * length * slope:
                high = length
            elif point.gradient @ direction < _SLOPE_FRACTION * slope:
                best = point
                low = length
            else:
                return point
            length = 2 * length if high == inf else (low + high) / 2
        return best

    def _compute_cost_and_gradient(self, weights: Array) -> _Point:
        """An iteration usually starts at the point that the previous one evaluated last."""
        point = self._latest_point
        if point is None or not np.array_equal(point.weights, weights):
            costs, gradients = self._objective.compute_costs_and_gradients(
                weights[None], self._data
            )
            point = self._latest_point = _Point(weights, float(costs[0]), gradients[0])
        return point


def _compute_direction(gradient: Array, steps: Array, changes: Array) -> Array:
    """Return -H⁻¹ `gradient` by the two-loop recursion; without `steps`, a unit gradient step."""
    if not len(steps):
        return np.asarray(-gradient / (np.linalg.norm(gradient) or 1))
    curvatures = np.vecdot(steps, changes)
    coefficients = np.empty(len(steps))
    direction = -gradient
    for index in reversed(range(len(steps))):
        coefficients[index] = steps[index] @ direction / curvatures[index]
        direction -= coefficients[index] * changes[index]
    direction *= curvatures[-1] / (changes[-1] @ changes[-1])
    for step, change, curvature, coefficient in zip(
        steps, changes, curvatures, coefficients, strict=True
    ):
        direction += (coefficient - change @ direction / curvature) * step
    return direction
