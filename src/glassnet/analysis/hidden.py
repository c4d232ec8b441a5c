"""Hidden space: the rows, with a hidden layer's activations as their coordinates."""

from typing import NamedTuple

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.responses import MAX_PLOTTED_ROWS
from glassnet.utils.typing import Array


class HiddenSpace(NamedTuple):
    """The rows and the network's output in the coordinates of one hidden layer.

    epochs: (frames,).
    points: (frames, rows, dimensions), the coordinates of the first rows.
    axes: per dimension, the grid coordinates (grid size,).
    outputs: (frames, grid…, classes or 1), the output of the later layers at each grid point.
        The grid's dimensions are in the reverse order of `axes`.
    kept: the fraction of the final variance that the projection explains; None if unprojected.
    basis: (dimensions, neurons), the direction of each axis.
    """

    epochs: Array
    points: Array
    axes: list[Array]
    outputs: Array
    kept: float | None
    basis: Array


def compute_hidden_space(
    context: InspectionContext,
    layer: int,
    max_dimensions: int = 3,
    previous_basis: Array | None = None,
) -> HiddenSpace:
    """Compute the hidden space of the 1-based `layer`.

    max_dimensions: a wider layer is projected on the first two principal directions of its final
        activations.
    previous_basis: the `basis` of an earlier result, whose orientation is kept.
    """
    architecture = context.architecture
    weight_history = context.weight_history
    neuron_count = architecture.sizes[layer]
    activations = context.compute_activations(weight_history, context.x[:MAX_PLOTTED_ROWS], layer)
    activations = np.nan_to_num(activations.astype(float), posinf=0, neginf=0)

    if neuron_count > max_dimensions:
        centers = activations.mean(axis=1, keepdims=True)
        basis, explained_variance = compute_principal_directions((activations - centers)[-1])
        if previous_basis is not None and previous_basis.shape == basis.shape:
            is_reversed = (basis * previous_basis).sum(axis=1, keepdims=True) < 0
            basis *= np.where(is_reversed, -1, 1)
    else:
        centers = np.zeros((len(activations), 1, neuron_count))
        basis = np.eye(max(neuron_count, 2), neuron_count)
        explained_variance = None
    points = (activations - centers) @ basis.T

    low = points.min(axis=(0, 1))
    high = points.max(axis=(0, 1))
    margin = np.where(high > low, 0.08 * (high - low), 1)
    grid_size = _choose_grid_size(dimension_count=len(basis), class_count=len(context.classes))
    axes = list(np.linspace(low - margin, high + margin, grid_size).T)
    mesh = np.stack(np.meshgrid(*axes[::-1], indexing="ij")[::-1], axis=-1)
    grid_offsets = mesh.reshape(-1, len(basis)) @ basis

    head = architecture.slice_layers(layer, len(architecture.activations))
    head_slice = slice(architecture.layer_offsets[layer], architecture.layer_offsets[-1])
    outputs = []
    for weights, center in zip(weight_history, centers, strict=True):
        head_weights = weights[None, head_slice].copy()
        head_inputs = (center + grid_offsets).astype(weights.dtype)
        outputs.append(context.objective.engine.forward(head, head_weights, head_inputs)[0])
    return HiddenSpace(
        epochs=context.epochs,
        points=points,
        axes=axes,
        outputs=context.decode(np.array(outputs)).reshape(len(outputs), *mesh.shape[:-1], -1),
        kept=explained_variance,
        basis=basis,
    )


def compute_principal_directions(offsets: Array) -> tuple[Array, float]:
    """Return the first two principal directions of `offsets` (rows, n), without centering them.

    The result is the unit vectors (2, n), and the fraction of the sum of squares they explain.
    """
    scaled = offsets / (np.abs(offsets).max() or 1)
    # Both Gram matrices have the same nonzero eigenvalues, so decompose the smaller one.
    is_wide = scaled.shape[1] > len(scaled)
    eigenvalues, eigenvectors = np.linalg.eigh(scaled @ scaled.T if is_wide else scaled.T @ scaled)
    leading = eigenvectors[:, :-3:-1].T
    directions = np.zeros((2, offsets.shape[1]))
    directions[: len(eigenvalues)] = leading @ scaled if is_wide else leading

    q, r = np.linalg.qr(directions.T)
    signs = np.where(r.diagonal() < 0, -1, 1)
    explained = eigenvalues[-2:].sum() / eigenvalues.sum() if eigenvalues.sum() else 1.0
    return q.T * signs[:, None], float(explained)


def _choose_grid_size(dimension_count: int, class_count: int) -> int:
    """Return the points per axis. Class regions need a fine grid, but each class costs memory."""
    if dimension_count == 3:
        return 10
    if 2 < class_count <= 30:
        return 56
    return 32 if class_count < 300 else 12
