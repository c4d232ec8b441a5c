"""Predictions and activations over one or two columns, with the others at typical values."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glassnet.analysis.connectivity import compute_connectivity
from glassnet.analysis.context import InspectionContext, Variable
from glassnet.analysis.dates import PERIOD_DAYS
from glassnet.errors import InputError
from glassnet.utils.typing import Array

MAX_PLOTTED_ROWS = 400

_MAX_CATEGORIES = 10
_CURVE_POINTS = 150
_WORK_BUDGET = 2e10  # weights × grid points × frames per view


class Response(NamedTuple):
    """The outputs of a network, or of some of its neurons, over a grid.

    epochs: (frames,).
    axes: per column, its values (grid size,).
    grid: (frames, grid…, outputs). Of two columns, the second one's axis comes first.
    rows: (frames, rows, outputs), the same outputs for the first sample rows, unmodified.
    neurons: (outputs,), the 0-based index of each neuron or class.
    """

    epochs: Array
    axes: list[Array]
    grid: Array
    rows: Array
    neurons: Array


def create_grid_values(variable: Variable, point_count: int, margin: float = 0.08) -> Array:
    """Return `point_count` evenly spaced values of `variable`, or its first category indices.

    Extreme outliers are excluded, because they would compress the rest of the axis.

    margin: the padding at each end, as a fraction of the range.
    """
    if variable.categories:
        return np.arange(min(len(variable.categories), _MAX_CATEGORIES), dtype=float)
    values = variable.values[~np.isnan(variable.values)].astype(float)
    low, high = np.quantile(values if values.size else 0, [0.005, 0.995], method="nearest")
    if variable.is_bounded or variable.component:
        margin = 0
    padding = margin * (high - low) if high > low or variable.is_bounded else 1
    return np.linspace(low - padding, high + padding, point_count)


def create_grid_inputs(
    context: InspectionContext, variables: Sequence[Variable], axes: Sequence[Array]
) -> Array:
    """Return x (grid points, inputs) for the grid of `axes`, with the first axis varying fastest.

    variables: the variable of each axis. All others are at their typical values.
    """
    columns = [np.array([variable.typical_value]) for variable in context.variables]
    components = []
    for variable, values in zip(variables, np.meshgrid(*axes), strict=True):
        if variable.move_date:
            components.append((variable, variable.move_date, values.ravel()))
        else:
            columns[variable.column_index] = values.ravel()
    x = context.encode_columns(columns, math.prod(map(len, axes)))
    # Shorter cycles come first, because a move along a longer one keeps them.
    components.sort(key=lambda item: PERIOD_DAYS.get(item[0].component, np.inf))
    for variable, move_date, values in components:
        columns[variable.column_index] = move_date(values, columns[variable.column_index])
        variable.write_inputs(x, columns.__getitem__)
    return x


def compute_boundary(context: InspectionContext, variables: Sequence[Variable]) -> Response:
    """Compute the network's predictions over one or two `variables`, for every frame."""
    # Every class adds an output per grid point, so many classes get a coarser grid.
    coarsening = max(1, len(context.classes) // 12) ** 0.5
    axes = _create_axes(context, variables, max_grid_size=max(16, 60 // coarsening))
    grid_inputs = create_grid_inputs(context, variables, axes)
    grid_outputs = context.compute_outputs(context.weight_history, grid_inputs)
    return Response(
        epochs=context.epochs,
        axes=axes,
        grid=_reshape_to_grid(grid_outputs, axes),
        rows=context.compute_outputs(context.weight_history, context.x[:MAX_PLOTTED_ROWS]),
        neurons=np.arange(grid_outputs.shape[-1]),
    )


def compute_neuron_responses(
    context: InspectionContext, variables: Sequence[Variable], layer: int
) -> Response:
    """Compute the most influential neurons of the 1-based `layer` over one or two `variables`."""
    axes = _create_axes(context, variables, max_grid_size=24)
    neuron_indices = compute_connectivity(context).shown[layer]

    def compute_activations(x: Array) -> Array:
        return context.compute_activations(context.weight_history, x, layer)[..., neuron_indices]

    grid_activations = compute_activations(create_grid_inputs(context, variables, axes))
    return Response(
        epochs=context.epochs,
        axes=axes,
        grid=_reshape_to_grid(grid_activations, axes),
        rows=compute_activations(context.x[:MAX_PLOTTED_ROWS]),
        neurons=neuron_indices,
    )


def _create_axes(
    context: InspectionContext, variables: Sequence[Variable], max_grid_size: float
) -> list[Array]:
    names = [variable.key for variable in variables]
    if len(set(names)) != len(names) or not 1 <= len(names) <= 2:
        raise InputError(f"columns must be one column or two different ones; got {names}")
    budget_size = (_WORK_BUDGET / context.work_per_row / len(context.weight_history)) ** 0.5
    grid_size = int(min(max_grid_size, max(12, budget_size)))
    point_count = _CURVE_POINTS if len(variables) == 1 else grid_size
    return [create_grid_values(variable, point_count) for variable in variables]


def _reshape_to_grid(outputs: Array, axes: list[Array]) -> Array:
    """Reshape (frames, grid points, outputs) to (frames, *grid, outputs)."""
    grid_shape = [len(axis) for axis in reversed(axes)]
    return outputs.reshape(len(outputs), *grid_shape, -1)
