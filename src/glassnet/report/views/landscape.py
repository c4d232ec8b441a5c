"""Charts of the cost along one weight, over two weights, and over a plane in weight space."""

from typing import NamedTuple

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.landscape import (
    CostLandscape,
    WeightAddress,
    compute_cost_slice,
    compute_plane,
)
from glassnet.report.chart import Chart
from glassnet.report.layouts import (
    assign_to_subplot,
    compute_range,
    create_axis,
    create_grid_axis,
    create_legend,
    create_scene,
    create_subplots,
)
from glassnet.report.style import (
    BLUE,
    GREEN,
    HIGHLIGHT_COLOR,
    SEQUENTIAL_COLOR_SCALE,
    Spec,
    format_weight_name,
)
from glassnet.report.traces import (
    create_color_bar,
    create_line,
    create_position_marker,
    create_scatter,
)
from glassnet.utils.typing import Array

LOG_COST_LABEL = "log₁₀ of the cost"
_PATH_POINTS = 150
_MAX_CONTOUR_LEVELS = 30


class _ScaledCosts(NamedTuple):
    """Costs as they are plotted."""

    grid: Array  # (frames, *grid)
    current: Array  # (frames,), at each frame's actual weights
    axis_title: str
    caption_note: str


def plot_cost_slice(context: InspectionContext, address: WeightAddress) -> Chart:
    """Plot the cost and its derivative along the weight at `address`."""
    cost_slice = compute_cost_slice(context, address)
    name = format_weight_name(address, context.architecture.sizes)
    costs = _scale_costs(cost_slice.costs, cost_slice.ball[:, 1], is_log=False)

    def draw_frame(frame: int) -> list[Spec]:
        weight, _, derivative = cost_slice.ball[frame]
        derivative_line = create_line(cost_slice.values, cost_slice.derivatives[frame], GREEN)
        return [
            create_line(cost_slice.values, costs.grid[frame], BLUE),
            create_position_marker(weight, costs.current[frame]),
            assign_to_subplot(derivative_line, 1),
            assign_to_subplot(create_position_marker(weight, derivative), 1),
        ]

    x_axis = create_grid_axis(name, cost_slice.values)
    cost_axis = create_axis(costs.axis_title, costs.grid)
    derivative_axis = create_axis(f"derivative ∂J/∂{name}", cost_slice.derivatives, zeroline=True)
    axis_pairs = [(x_axis, cost_axis), (x_axis, derivative_axis)]
    layout = create_subplots(axis_pairs, column_count=2, column_gap=0.14) | {"height": 360}
    caption = (
        "One weight is varied while the others stay as they were in that epoch; the ball is its "
        "actual value. Gradient descent moves it against the derivative, so on a plateau it hardly "
        "moves."
    )
    caption += costs.caption_note + format_sample_note(context, cost_slice.rows)
    return Chart.create_animation(f"The cost along {name}", caption, cost_slice, layout, draw_frame)


def plot_landscape(
    context: InspectionContext,
    landscape: CostLandscape,
    addresses: tuple[WeightAddress, WeightAddress],
    is_3d: bool,
    is_log: bool,
) -> Chart:
    """Plot `landscape`, the cost over the two weights at `addresses`.

    is_3d: whether to draw a surface instead of a contour map.
    is_log: whether to plot the logarithm of the cost.
    """
    x_name, y_name = (
        format_weight_name(address, context.architecture.sizes) for address in addresses
    )
    x_values, y_values = landscape.axes
    lacks_logarithm = is_log and has_negative_costs(context, landscape.costs, landscape.ball[:, 2])
    costs = _scale_costs(landscape.costs, landscape.ball[:, 2], is_log and not lacks_logarithm)
    low, high = compute_range(np.append(costs.grid, costs.current), margin=0)
    # Subsample the path, but keep the frames' snapshots, so that it ends at the marker.
    evenly_spaced = np.linspace(0, len(landscape.path) - 1, _PATH_POINTS).astype(int)
    path_indices = np.union1d(evenly_spaced, context.frame_indices)

    def draw_contour_frame(frame: int) -> list[Spec]:
        is_visited = landscape.path_epochs[path_indices] <= landscape.epochs[frame]
        x, y, _ = landscape.ball[frame]
        return [
            draw_contours(landscape.axes, costs.grid[frame], costs.axis_title, low, high),
            _draw_path(landscape.path[path_indices[is_visited]]),
            create_position_marker(x, y),
        ]

    def draw_surface_frame(frame: int) -> list[Spec]:
        surface = {
            "type": "surface",
            "x": x_values,
            "y": y_values,
            "z": costs.grid[frame],
            "name": "",
            "colorscale": SEQUENTIAL_COLOR_SCALE,
            "cmin": low,
            "cmax": high,
            "showscale": False,
            "opacity": 0.85,
        }
        x, y, _ = landscape.ball[: frame + 1].T
        z = costs.current[: frame + 1]
        path = create_line(x, y, HIGHLIGHT_COLOR, width=5)
        marker = create_scatter(x[-1:], y[-1:], HIGHLIGHT_COLOR, size=8)
        return [
            surface,
            path | {"type": "scatter3d", "z": z, "mode": "lines"},
            marker | {"type": "scatter3d", "z": z[-1:]},
        ]

    x_axis = create_grid_axis(x_name, x_values)
    y_axis = create_grid_axis(y_name, y_values)
    if is_3d:
        layout = create_scene(x_axis, y_axis, create_axis(costs.axis_title, extent=[low, high]))
    else:
        layout = {"xaxis": x_axis, "yaxis": y_axis, "height": 480}
    caption = (
        "The cost for each value of two weights, with all the others as they were in that epoch. "
        "So the landscape itself changes while the ball, the actual pair, rolls through it."
    )
    if costs.caption_note:
        caption += costs.caption_note
    elif is_3d:
        caption += " The path keeps the height that the ball had at the time."
    if lacks_logarithm:
        caption += " The scale is linear, because a negative cost has no logarithm."
    caption += format_sample_note(context, landscape.rows)
    title = f"The cost over {x_name} and {y_name}"
    draw_frame = draw_surface_frame if is_3d else draw_contour_frame
    return Chart.create_animation(title, caption, landscape, layout, draw_frame)


def plot_plane(context: InspectionContext, principal: bool) -> Chart:
    """Plot the cost over the trajectory's `principal` plane, or else over a random plane.

    With a training history, a second subplot compares the true cost with the cost in the plane.
    """
    plane = compute_plane(context, principal)
    direction_type = "principal" if principal else "random"
    has_history = len(plane.epochs) > 1
    is_log = not has_negative_costs(context, plane.costs)
    costs = compute_log_costs(plane.costs) if is_log else plane.costs
    low, high = compute_range(costs, margin=0)
    contours = draw_contours(plane.axes, costs, LOG_COST_LABEL if is_log else "cost", low, high)
    cost_lines = [
        create_line(plane.epochs, plane.true_costs, BLUE, "true cost"),
        create_line(plane.epochs, plane.plane_costs, GREEN, "cost in the plane", dash="dash"),
    ]

    def draw_frame(frame: int) -> list[Spec]:
        x, y = plane.path[frame]
        traces = [contours, _draw_path(plane.path[: frame + 1]), create_position_marker(x, y)]
        if has_history:
            marker = create_position_marker(plane.epochs[frame], plane.true_costs[frame])
            traces += [assign_to_subplot(trace, 1) for trace in [*cost_lines, marker]]
        return traces

    x_axis = create_grid_axis(f"{direction_type} direction 1", plane.axes[0])
    y_axis = create_grid_axis(f"{direction_type} direction 2", plane.axes[1])
    axis_pairs = [(x_axis, y_axis)]
    caption = "A plane through the final weights, along "
    if principal:
        caption += "the two directions in which training moved them most."
    else:
        caption += "two random directions, each as long for every neuron as its own weights."
        if any(options.layer_norm for options in context.architecture.layer_options):
            caption += " The gains and shifts of layer norm stay fixed."
    if has_history:
        all_costs = np.append(plane.true_costs, plane.plane_costs)
        axis_pairs.append((create_axis("epoch", plane.epochs), create_axis("cost", all_costs)))
        contours["colorbar"]["x"] = 0.405  # between the two subplots
        caption += (
            " The path does not lie in the plane: the ball is its projection, and the true cost is "
            "shown beside the projection's."
        )
    caption += format_sample_note(context, plane.rows)
    layout = create_subplots(axis_pairs, column_count=len(axis_pairs), column_gap=0.2)
    layout["legend"] = create_legend(x=1, xanchor="right")
    title = f"The cost along {direction_type} directions"
    return Chart.create_animation(title, caption, plane, layout, draw_frame)


def _scale_costs(grid: Array, current: Array, is_log: bool) -> _ScaledCosts:
    """Transform the `grid` costs (frames, *grid) and the `current` costs (frames,) for plotting.

    In a large network, one or two weights change the cost far less than the epochs do, so a fixed
    axis would show flat curves. In that case each frame is plotted relative to its current cost.
    """
    axis_title = "cost"
    if is_log:
        grid = compute_log_costs(grid)
        current = compute_log_costs(current)
        axis_title = LOG_COST_LABEL
    final_spread = _compute_finite_spread(np.append(grid[-1], current[-1]))
    total_spread = _compute_finite_spread(np.append(grid, current))
    if final_spread >= 0.25 * total_spread:
        return _ScaledCosts(grid=grid, current=current, axis_title=axis_title, caption_note="")
    return _ScaledCosts(
        grid=(grid.T - current).T,
        current=0 * current,
        axis_title=f"change in {axis_title}",
        caption_note=" Each epoch shows the change from its actual cost, at the ball, because the "
        "cost falls far more between epochs than it varies here.",
    )


def has_negative_costs(context: InspectionContext, *costs: Array) -> bool:
    """Whether a user's loss gives costs that are negative, and not just by rounding."""
    return bool(context.loss_floors.any()) and any((values < 0).any() for values in costs)


def compute_log_costs(costs: Array) -> Array:
    """Return log₁₀ of `costs`, which is finite for a cost of 0."""
    return np.asarray(np.log10(np.maximum(costs, 1e-9)))


def _compute_finite_spread(values: Array) -> float:
    return float(np.ptp(values[np.isfinite(values)]))


def _draw_path(points: Array) -> Spec:
    """Return a line through `points` (n, 2), to be drawn over contours."""
    return create_line(points[:, 0], points[:, 1], "white") | {"mode": "lines"}


def draw_contours(axes: list[Array], costs: Array, title: str, low: float, high: float) -> Spec:
    """Return a contour map of `costs` (second axis, first axis), colored from `low` to `high`."""
    # A spacing of 1, 2 or 5 times a power of ten gives the color bar round tick labels.
    min_spacing = (high - low) / _MAX_CONTOUR_LEVELS
    candidates = 10 ** np.floor(np.log10(min_spacing)) * np.array([1, 2, 5, 10])
    spacing = float(candidates[candidates.searchsorted(min_spacing)])
    return {
        "type": "contour",
        "x": axes[0],
        "y": axes[1],
        "z": costs,
        "zmin": low,
        "zmax": high,
        "contours": {
            "start": spacing * (low // spacing),
            "end": high,
            "size": spacing,
            "coloring": "heatmap",
        },
        "line": {"color": "rgba(255,255,255,0.3)", "width": 0.7},
        "colorscale": SEQUENTIAL_COLOR_SCALE,
        "colorbar": create_color_bar(title),
        "name": "",
    }


def format_sample_note(context: InspectionContext, row_count: int) -> str:
    """Return a sentence for the caption if the cost is that of only some rows, else ""."""
    if row_count >= context.total_row_count:
        return ""
    return f" The cost is estimated from {row_count:,} sampled rows."
