"""The curvature of the cost: the Hessian's spectrum, its sharpness, and the type of a point."""

from typing import NamedTuple

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.engine.interface import Dataset
from glassnet.errors import InputError
from glassnet.training.curvature import compute_eigenpairs, compute_hessian, multiply_hessian
from glassnet.training.objective import Objective
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_range

MAX_FULL_SPECTRUM_WEIGHTS = 300  # for a larger network, Lanczos finds only extreme eigenvalues

MINIMUM = "minimum"
SADDLE = "saddle"
FLAT_VALLEY = "flat valley"
SLOPE = "slope"

_LEADING_COUNT = 10
_SPECTRUM_ITERATIONS = 60
_SHARPNESS_ITERATIONS = 20
_TOLERANCE = 1e-3  # of Lanczos, relative to the sharpness
# Changes of the cost around a point, as fractions of the `cost_scale` of `classify_point`.
_SLOPE_CHANGE = 1e-2
_SADDLE_CHANGE = 1e-3
_FLAT_CHANGE = 1e-5
_RELATIVE_DISTANCE = 0.1  # of the norm of the weights: how far "around" reaches, if that is above 1
_STEP_FRACTIONS = np.array([-1, -0.3, -0.1, 0.03, 0.1, 0.3, 1])


class Curvature(NamedTuple):
    """Eigenvalues of the Hessian of the cost, with respect to the weights.

    eigenvalues: at the current weights, descending: all M, or for a large network the leading ones.
    epochs: (frames,).
    sharpness: (frames,), the largest eigenvalue; NaN where the gradient is not finite.
    stability_limits: (frames,), the sharpness above which gradient descent diverges: 2 / learning
        rate, or more with momentum. NaN where the optimizer had no such limit, or is unknown.
    rows: the number of leading sample rows that the cost is computed on.
    """

    eigenvalues: Array
    epochs: Array
    sharpness: Array
    stability_limits: Array
    rows: int


def compute_curvature(context: InspectionContext, learning_rate: float | None = None) -> Curvature:
    """Compute the spectrum at the current weights, and the sharpness in every frame.

    learning_rate: of plain gradient descent, for the stability limit; by default that of training.
    """
    objective = context.objective
    weight_history = context.weight_history
    limits = context.curves.get_stability_limits(context.epochs)
    if learning_rate is not None:
        if not check_range("learning_rate", learning_rate):
            raise InputError(f"learning_rate must be > 0; got {learning_rate}")
        limits = np.full(len(weight_history), 2 / learning_rate)
    # A product with the Hessian costs four gradients in float64. This view gets ten work budgets.
    dataset = context.get_cost_dataset(passes=2 * _SHARPNESS_ITERATIONS * len(weight_history))

    weights = weight_history[-1]
    if len(weights) <= MAX_FULL_SPECTRUM_WEIGHTS:
        eigenvalues = np.linalg.eigvalsh(compute_hessian(objective, weights, dataset))[::-1]
    else:
        eigenvalues = _find_eigenvalues(objective, weights, dataset, _LEADING_COUNT)

    def compute_sharpness(weights: Array) -> float:
        try:
            return float(_find_eigenvalues(objective, weights, dataset, count=1)[0])
        except InputError:  # the frame has diverged
            return np.nan

    sharpness = np.array([*map(compute_sharpness, weight_history[:-1]), eigenvalues[0]])
    return Curvature(eigenvalues, context.epochs, sharpness, limits, dataset.row_count)


def classify_point(
    objective: Objective, weights: Array, dataset: Dataset, cost_scale: float
) -> str:
    """Say what the cost does around `weights` (M,).

    It still falls along a Newton step (`SLOPE`), falls along a direction that curves down
    (`SADDLE`), hardly curves up in some direction (`FLAT_VALLEY`), or curves up in all (`MINIMUM`).

    cost_scale: the initial cost less that of a perfect fit. Changes are measured against it.
    """
    (cost,), (gradient,) = objective.compute_costs_and_gradients(weights[None], dataset)
    if not np.isfinite(gradient).all():
        return SLOPE
    if len(weights) <= MAX_FULL_SPECTRUM_WEIGHTS:
        curvatures, vectors = np.linalg.eigh(compute_hessian(objective, weights, dataset))
        directions = vectors.T
        lower_bound = curvatures[0]
        flattest = directions[0]
    else:
        directions = gradient[None] / (np.linalg.norm(gradient) or 1)
        curvatures = multiply_hessian(objective, weights, dataset, directions) @ directions[0]
        (lowest,), (flattest,), (residual,) = compute_eigenpairs(
            objective, weights, dataset, smallest=True, max_iterations=_SPECTRUM_ITERATIONS
        )
        lower_bound = lowest - residual

    def measure_decrease(step: Array) -> float:
        """The quadratic model may hold only briefly, so the cost itself must confirm it."""
        probes = (weights + _STEP_FRACTIONS[:, None] * step).astype(weights.dtype)
        return float(cost - np.fmin.reduce(objective.compute_costs(probes, dataset))) / cost_scale

    norm = max(1.0, float(np.linalg.norm(weights)))
    slopes = directions @ gradient
    # No direction gets a step that is longer than the weights.
    lengths = slopes / np.maximum(np.abs(curvatures), np.abs(slopes) / norm).clip(min=1e-300)
    if measure_decrease(-lengths @ directions) > _SLOPE_CHANGE:
        return SLOPE
    distance = max(1.0, _RELATIVE_DISTANCE * norm)
    if lower_bound < 0 and measure_decrease(distance * flattest) > _SADDLE_CHANGE:
        return SADDLE
    return MINIMUM if lower_bound * distance**2 / 2 > _FLAT_CHANGE * cost_scale else FLAT_VALLEY


def _find_eigenvalues(objective: Objective, weights: Array, dataset: Dataset, count: int) -> Array:
    max_iterations = _SPECTRUM_ITERATIONS if count > 1 else _SHARPNESS_ITERATIONS
    return compute_eigenpairs(
        objective, weights, dataset, count, tolerance=_TOLERANCE, max_iterations=max_iterations
    ).values
