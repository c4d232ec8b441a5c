"""Charts of a hidden layer's space, in two and three dimensions."""

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.hidden import HiddenSpace, compute_hidden_space
from glassnet.report.chart import Chart
from glassnet.report.labels import escape_label
from glassnet.report.layouts import compute_range, create_axis, create_grid_axis, create_scene
from glassnet.report.style import (
    GRAY,
    SEQUENTIAL_COLOR_SCALE,
    Spec,
)
from glassnet.report.traces import (
    create_class_legend,
    create_prediction_map,
    create_row_scatter,
    format_legend_note,
    format_plotted_rows,
)

_MAX_3D_LABEL_LENGTH = 16  # text in a 3D plot cannot wrap
_SOLID_GRAY_SCALE = [[0, GRAY], [1, GRAY]]
_BINARY_SURFACE_SCALE = [[0, "#5aa3d0"], [0.5, "#f4f4f4"], [1, "#f0b93f"]]


def plot_hidden_space(context: InspectionContext, layer: int) -> Chart:
    """Plot the rows in the space of the 1-based `layer`: in 3D if it has three neurons, else 2D."""
    space = compute_hidden_space(context, layer)
    axes = _create_axes(context, layer, space)
    is_3d = len(space.axes) == 3
    is_binary = len(context.classes) == 2
    legend = create_class_legend(context, is_3d)
    isosurface = (
        _create_isosurface(space, context.boundary_probability) if is_3d and is_binary else None
    )

    def draw_frame(frame: int) -> list[Spec]:
        outputs = space.outputs[frame]
        if not is_3d:
            background = create_prediction_map(context, space.axes, outputs)
        elif isosurface:
            background = [isosurface | {"value": outputs[..., -1].ravel()}]
        else:
            background = []
        return [*background, create_row_scatter(context, *space.points[frame].T), *legend]

    caption = "Each dot is a row, placed by this layer's outputs."
    if is_3d:
        layout = create_scene(*axes)
        if is_binary:
            caption += " The gray surface divides the classes."
        caption += " Drag to rotate the view."
    else:
        layout = {"xaxis": axes[0], "yaxis": axes[1], "height": 480}
        caption += " The background is what the later layers predict for each point"
        caption += ", and the line divides the classes." if is_binary else "."
    caption += _format_projection_note(context, layer, space)
    caption += format_plotted_rows(context, space.points.shape[1]) + format_legend_note(context)
    title = f"Hidden space of layer {layer}"
    if space.kept is not None:
        title += ", projected"
    return Chart.create_animation(title, caption, space, layout, draw_frame)


def plot_output_surface(context: InspectionContext, layer: int) -> Chart:
    """Plot the network's output as a surface over two dimensions of the 1-based `layer`."""
    space = compute_hidden_space(context, layer, max_dimensions=2)
    x_values, y_values = space.axes
    class_count = len(context.classes)
    threshold = context.boundary_probability
    truth = context.truth[: space.points.shape[1]]
    # Of more than two classes, the most frequent one is plotted against the rest.
    output_index = int(context.target.baseline_prediction.argmax()) if class_count > 2 else -1

    caption = "The surface is the network's output over hidden space. "
    if class_count:
        z_title = "probability"
        row_heights = np.full(len(truth), threshold)
        extent = [0.0, 1.0]
        caption += (
            f"Its height is the probability of {context.classes[output_index]}. The rows lie on "
            f"the gray plane at {threshold:.3g}, and the decision boundary is where the surface "
            "cuts it."
        )
        if class_count > 2:
            caption += " That is the most frequent class; the others are not drawn."
    else:
        z_title = escape_label(context.target.column.name, _MAX_3D_LABEL_LENGTH)
        row_heights = truth
        extent = [*compute_range(space.outputs[-1], margin=0), *compute_range(truth, margin=0)]
        caption += "Each row is at the height of its true value."
    caption += " Drag to rotate the view." + _format_projection_note(context, layer, space)
    caption += format_plotted_rows(context, len(truth)) + format_legend_note(context)

    low, high = compute_range(extent, margin=0)
    surface: Spec = {
        "type": "surface",
        "x": x_values,
        "y": y_values,
        "colorscale": _BINARY_SURFACE_SCALE if class_count == 2 else SEQUENTIAL_COLOR_SCALE,
        "cmin": low,
        "cmax": high,
        "opacity": 0.8,
        "showscale": False,
        "name": "",
    }
    threshold_plane = {
        "type": "surface",
        "x": x_values[[0, -1]],
        "y": y_values[[0, -1]],
        "z": np.full((2, 2), threshold),
        "colorscale": _SOLID_GRAY_SCALE,
        "opacity": 0.25,
        "hoverinfo": "skip",
        "showscale": False,
        "name": "",
    }
    legend = create_class_legend(context, is_3d=True)

    def draw_frame(frame: int) -> list[Spec]:
        traces = [surface | {"z": space.outputs[frame, ..., output_index]}]
        if class_count:
            traces.append(threshold_plane)
        x, y = space.points[frame].T
        return [*traces, create_row_scatter(context, x, y, row_heights), *legend]

    x_axis, y_axis = _create_axes(context, layer, space)
    layout = create_scene(x_axis, y_axis, create_axis(z_title, extent))
    title = "The output over hidden space"
    return Chart.create_animation(title, caption, space, layout, draw_frame)


def _create_isosurface(space: HiddenSpace, threshold: float) -> Spec:
    """Return the decision boundary of a 3D `space`, without the per-frame `value` attribute."""
    z, y, x = np.meshgrid(*space.axes[::-1], indexing="ij")
    return {
        "type": "isosurface",
        "x": x.ravel(),
        "y": y.ravel(),
        "z": z.ravel(),
        "isomin": threshold,
        "isomax": threshold,
        "surface": {"count": 1},
        "caps": {axis: {"show": False} for axis in "xyz"},
        "colorscale": _SOLID_GRAY_SCALE,
        "opacity": 0.35,
        "showscale": False,
        "hoverinfo": "skip",
    }


def _create_axes(context: InspectionContext, layer: int, space: HiddenSpace) -> list[Spec]:
    axes = []
    for dimension, values in enumerate(space.axes, start=1):
        if space.kept is not None:
            title = f"direction {dimension}"
        elif dimension <= context.architecture.sizes[layer]:
            title = f"neuron {dimension}"
        else:
            title = "(the layer has one neuron)"
        axes.append(create_grid_axis(title, values))
    return axes


def _format_projection_note(context: InspectionContext, layer: int, space: HiddenSpace) -> str:
    if space.kept is None:
        return ""
    return (
        f" The {context.architecture.sizes[layer]} neurons are projected on the two directions "
        f"that keep most of their final variance ({space.kept:.0%}), so a row's own prediction may "
        "differ from the one at its position."
    )
