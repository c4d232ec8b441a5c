"""The cost along one weight, over two weights, and over a plane in weight space."""

from typing import NamedTuple

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.hidden import compute_principal_directions
from glassnet.engine.interface import Dataset
from glassnet.errors import InputError
from glassnet.utils.typing import Array

WeightAddress = tuple[int, int, int]  # (layer, neuron, input), as in `Network.index`

_COPY_BUDGET = 3e7  # weights × points at which one view evaluates the cost


class CostSlice(NamedTuple):
    """The cost along one weight, with the other weights at their values in each frame.

    epochs: (frames,).
    values: (points,), the values of the weight.
    costs: (frames, points).
    derivatives: (frames, points), the derivative of the cost by the weight.
    ball: (frames, 3), the weight's actual value, with the cost and the derivative there.
    rows: the number of leading sample rows that the cost is computed on.
    """

    epochs: Array
    values: Array
    costs: Array
    derivatives: Array
    ball: Array
    rows: int


class CostLandscape(NamedTuple):
    """The cost over two weights, with the other weights at their values in each frame.

    epochs: (frames,).
    axes: the values (grid size,) of the first weight, and those of the second.
    costs: (frames, second axis, first axis).
    ball: (frames, 3), the actual values of both weights, and the cost there.
    path_epochs: (snapshots,), the epoch of every snapshot, whether or not it is a frame.
    path: (snapshots, 2), both weights at those epochs.
    rows: the number of leading sample rows that the cost is computed on.
    """

    epochs: Array
    axes: list[Array]
    costs: Array
    ball: Array
    path_epochs: Array
    path: Array
    rows: int


class CostPlane(NamedTuple):
    """The cost over a plane through the final weights, which are its origin.

    epochs: (frames,).
    directions: (2, M), the vectors that span the plane.
    axes: the coordinates (grid size,) along the first direction, and those along the second.
    costs: (second axis, first axis).
    path: (frames, 2), each frame's weights projected on the plane.
    plane_costs: (frames,), the cost at those projections.
    true_costs: (frames,), the cost at the weights themselves.
    rows: the number of leading sample rows that the cost is computed on.
    """

    epochs: Array
    directions: Array
    axes: list[Array]
    costs: Array
    path: Array
    plane_costs: Array
    true_costs: Array
    rows: int


def compute_cost_slice(context: InspectionContext, address: WeightAddress) -> CostSlice:
    """Compute the cost and its derivative along the weight at `address`, for every frame."""
    weight_index = context.architecture.get_weight_index(*address)
    weight_history = context.weight_history
    _, snapshots = context.trajectory
    point_count = int(np.clip(_COPY_BUDGET / 2 / weight_history.size, 15, 121))
    values = _create_weight_axis(snapshots[:, weight_index], point_count, min_margin=3)
    dataset = context.get_cost_dataset(passes=4 * point_count * len(weight_history))

    curves = []
    for weights in weight_history:
        # The extra last row keeps the weight's actual value.
        candidates = np.tile(weights, (point_count + 1, 1))
        candidates[:point_count, weight_index] = values
        costs, gradients = context.objective.compute_costs_and_gradients(candidates, dataset)
        curves.append((costs, gradients[:, weight_index].copy()))
    costs, derivatives = np.array(curves).transpose(1, 0, 2)
    return CostSlice(
        epochs=context.epochs,
        values=values,
        costs=costs[:, :-1],
        derivatives=derivatives[:, :-1],
        ball=np.column_stack([weight_history[:, weight_index], costs[:, -1], derivatives[:, -1]]),
        rows=dataset.row_count,
    )


def compute_landscape(
    context: InspectionContext, first: WeightAddress, second: WeightAddress
) -> CostLandscape:
    """Compute the cost over the weights `first` and `second`, for every frame."""
    indices = [context.architecture.get_weight_index(*address) for address in (first, second)]
    if first == second:
        raise InputError(f"first and second must be different weights; got {first} for both")
    weight_history = context.weight_history
    snapshot_epochs, snapshots = context.trajectory
    path = snapshots[:, indices]
    grid_size = int(np.clip((_COPY_BUDGET / weight_history.size) ** 0.5, 9, 33))
    dataset = context.get_cost_dataset(passes=grid_size**2 * len(weight_history))
    axes = [_create_weight_axis(values, grid_size, min_margin=2) for values in path.T]
    grids = [
        compute_cost_grid(context, weights, indices, axes, dataset) for weights in weight_history
    ]
    actual_costs = context.compute_costs(weight_history, dataset)
    return CostLandscape(
        epochs=context.epochs,
        axes=axes,
        costs=np.array(grids),
        ball=np.column_stack([weight_history[:, indices], actual_costs]),
        path_epochs=snapshot_epochs,
        path=path,
        rows=dataset.row_count,
    )


def compute_cost_grid(
    context: InspectionContext,
    weights: Array,
    weight_indices: list[int],
    axes: list[Array],
    dataset: Dataset,
) -> Array:
    """Return the costs (second axis, first axis) over two of the `weights` (M,).

    weight_indices: the two weights to replace.
    axes: the values that each of them takes.
    """
    directions = np.zeros((2, len(weights)))
    directions[[0, 1], weight_indices] = 1
    origin = weights.copy()
    origin[weight_indices] = 0
    costs = context.compute_costs_around(origin, directions, _create_grid_points(axes), dataset)
    return costs.reshape(len(axes[1]), -1)


def compute_plane(context: InspectionContext, principal: bool) -> CostPlane:
    """Compute the cost over a plane through the final weights.

    principal: whether the trajectory's principal directions span the plane, or random ones.
    """
    weight_history = context.weight_history
    if principal and len(weight_history) < 3:
        raise InputError("principal=True needs a training history, and this model has none")
    final_weights = weight_history[-1]
    offsets = weight_history.astype(float) - final_weights
    if principal:
        directions, _ = compute_principal_directions(offsets)
    else:
        directions = _sample_random_directions(context)
    path = offsets @ np.linalg.pinv(directions)

    grid_size = int(np.clip((_COPY_BUDGET / 2 / len(final_weights)) ** 0.5, 9, 31))
    point_count = grid_size**2
    min_margin = 0.1 * np.ptp(path) if principal else 1
    axes = [_create_weight_axis(values, grid_size, min_margin) for values in path.T]
    dataset = context.get_cost_dataset(passes=point_count)
    steps = np.vstack([_create_grid_points(axes), path])
    costs = context.compute_costs_around(final_weights, directions, steps, dataset)
    return CostPlane(
        epochs=context.epochs,
        directions=directions,
        axes=axes,
        costs=costs[:point_count].reshape(grid_size, grid_size),
        path=path,
        plane_costs=costs[point_count:],
        true_costs=context.compute_costs(weight_history, dataset),
        rows=dataset.row_count,
    )


def find_salient_weights(
    context: InspectionContext, layer: int
) -> tuple[WeightAddress, WeightAddress]:
    """Return the two weights of the 1-based `layer` with the largest saliency: gradient × range."""
    weight_history = context.weight_history
    dataset = context.get_cost_dataset(passes=10 * len(weight_history), max_rows=200)
    _, gradients = context.objective.compute_costs_and_gradients(weight_history, dataset)
    magnitudes = np.abs(gradients)
    sensitivities = magnitudes / (magnitudes.max(axis=1, keepdims=True) + 1e-30)
    movement = np.ptp(weight_history, axis=0) if len(weight_history) > 1 else 1
    saliency = np.nan_to_num(sensitivities).sum(axis=0) * movement

    matrix = context.architecture.get_linear_matrices(saliency)[layer - 1]
    addresses = []
    for flat_index in np.argsort(-matrix, axis=None)[:2]:
        neuron_index, input_index = divmod(int(flat_index), matrix.shape[1])
        addresses.append((layer, neuron_index + 1, input_index))
    return addresses[0], addresses[1]


def _sample_random_directions(context: InspectionContext) -> Array:
    """Return two random directions (2, M), each scaled per neuron to the norm of its weights.

    This filter normalization keeps the scale of one layer from dominating the plane. Gains and
    shifts stay fixed: they would count towards that norm, but have other units than the weights.
    """
    architecture = context.architecture
    directions = np.zeros((2, architecture.weight_count))
    rng = np.random.default_rng(0)
    weight_matrices = architecture.get_linear_matrices(context.weight_history[-1].astype(float))
    blocks = architecture.get_linear_matrices(directions)
    for block, matrix in zip(blocks, weight_matrices, strict=True):
        block[:] = rng.normal(size=block.shape)
        scales = np.hypot.reduce(matrix, axis=1) / np.linalg.norm(block, axis=2)
        block *= scales[..., None]
    return directions


def _create_weight_axis(visited_values: Array, point_count: int, min_margin: float) -> Array:
    low = float(visited_values.min())
    high = float(visited_values.max())
    margin = max(0.4 * (high - low), min_margin) or 1
    return np.linspace(low - margin, high + margin, point_count)


def _create_grid_points(axes: list[Array]) -> Array:
    return np.column_stack([coordinates.ravel() for coordinates in np.meshgrid(*axes)])
