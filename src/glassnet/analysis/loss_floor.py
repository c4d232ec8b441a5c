"""The loss of a perfect fit. It is 0 for a built-in loss, but a user's may have any offset.

That offset may depend on the target, as in a Poisson likelihood, and the best prediction need not
equal the target, as when a loss takes log odds. So it is found by a search.
"""

from collections.abc import Callable

import numpy as np

from glassnet.nn.activations import ActivationKey, get_activation
from glassnet.nn.formula import Formula
from glassnet.utils.typing import Array

_MAGNITUDES = np.geomspace(1e-3, 1e3, 19)  # of the first grid, relative to the largest target
_REFINEMENT_COUNT = 12  # each narrows the interval fourfold
_REFINEMENT_POINTS = 9
_FAR_MAGNITUDE = 1e6  # a loss that has fallen further by then has no lower bound
_FAR_TOLERANCE = 1e-3
_ROUNDING_TOLERANCE = 1e-9


def compute_loss_floors(loss: Formula, activation: ActivationKey, y: Array) -> Array:
    """Return the lowest value of a user's `loss` for each element of `y`; -inf if there is none.

    activation: that of the output layer.
    """
    targets, target_indices = np.unique(y.astype(float), return_inverse=True)
    scales = np.full(len(targets), max(1, np.abs(targets).max()))

    def compute_losses(z: Array) -> Array:
        return _evaluate_loss(loss, _apply_activation(activation, z), targets)

    with np.errstate(all="ignore"):  # most of the grid may be outside the loss's domain
        searched_losses = compute_losses(_find_minimizers(compute_losses, scales))
        # The target itself is exact for a loss with a kink, and if the activation cannot reach it.
        floors = np.minimum(searched_losses, _evaluate_loss(loss, targets, targets))
        far_losses = compute_losses(_FAR_MAGNITUDE * np.array([-scales, scales])).min(axis=0)
        is_unbounded = far_losses < floors - _FAR_TOLERANCE * np.maximum(np.abs(floors), 1)
    floors[np.abs(floors) < _ROUNDING_TOLERANCE] = 0
    floors[is_unbounded] = -np.inf
    return np.asarray(floors[target_indices])


def find_best_constant(loss: Formula, activation: ActivationKey, y: Array) -> Array:
    """Return the z (outputs,) that minimizes a user's `loss` over all of `y` (rows, outputs)."""

    def compute_mean_losses(z: Array) -> Array:
        return np.asarray(
            _evaluate_loss(loss, _apply_activation(activation, z)[:, None], y).mean(axis=1)
        )

    with np.errstate(all="ignore"):
        return _find_minimizers(compute_mean_losses, np.maximum(1, np.abs(y).max(axis=0)))


def _find_minimizers(compute_values: Callable[[Array], Array], scales: Array) -> Array:
    """Minimize F functions of one variable on ever finer grids, and return the arguments (F,).

    compute_values: maps arguments (points, F) to values of the same shape.
    scales: (F,), the typical magnitude of each argument.
    """
    grid = np.outer([*-_MAGNITUDES[::-1], 0, *_MAGNITUDES], scales)
    for _ in range(_REFINEMENT_COUNT + 1):
        best = compute_values(grid).argmin(axis=0)
        neighbors = np.clip([best - 1, best, best + 1], 0, len(grid) - 1)
        low, minimizers, high = np.take_along_axis(grid, neighbors, axis=0)
        grid = np.linspace(low, high, _REFINEMENT_POINTS)
    return np.asarray(minimizers)


def _apply_activation(activation: ActivationKey, z: Array) -> Array:
    return np.broadcast_to(get_activation(activation).formula(z, np)[0], z.shape)


def _evaluate_loss(loss: Formula, predictions: Array, y: Array) -> Array:
    """A value outside the loss's domain becomes infinity."""
    losses, *_ = np.broadcast_arrays(loss(predictions, y, np)[0], predictions, y)
    return np.where(np.isfinite(losses), losses, np.inf)
