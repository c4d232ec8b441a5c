"""Charts of predictions and of single neurons, over one or two columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from glassnet.analysis.context import InspectionContext, Variable
from glassnet.analysis.responses import (
    MAX_PLOTTED_ROWS,
    Response,
    compute_boundary,
    compute_neuron_responses,
)
from glassnet.report.chart import Chart
from glassnet.report.layouts import (
    assign_to_subplot,
    compute_range,
    convert_to_coordinates,
    create_axis,
    create_legend,
    create_subplot_title,
    create_subplots,
    create_variable_axis,
)
from glassnet.report.style import (
    BLUE,
    FOREGROUND_COLOR,
    GRAY,
    ORANGE,
    SEQUENTIAL_COLOR_SCALE,
    Spec,
    format_output_label,
    get_color,
)
from glassnet.report.traces import (
    MAX_LEGEND_CLASSES,
    create_class_legend,
    create_color_bar,
    create_line,
    create_prediction_map,
    create_row_scatter,
    create_scatter,
    format_legend_note,
    format_plotted_rows,
)
from glassnet.utils.formatting import format_number

_MAX_ROWS_PER_SUBPLOT = 150


def plot_boundary(context: InspectionContext, variables: Sequence[Variable]) -> Chart:
    """Plot the predictions as a curve over one of the `variables`, or as a map over two."""
    response = compute_boundary(context, variables)
    if len(variables) == 2:
        return _plot_prediction_map(context, variables, response)
    return _plot_prediction_curve(context, variables[0], response)


def plot_neurons(context: InspectionContext, variables: Sequence[Variable], layer: int) -> Chart:
    """Plot one subplot per neuron of the 1-based `layer`, over one or two `variables`."""
    response = compute_neuron_responses(context, variables, layer)
    is_curve = len(variables) == 1
    neuron_count = len(response.neurons)
    column_count = min(neuron_count, 4)
    low, high = compute_range(response.grid, margin=0)

    x_axis = create_variable_axis(variables[0], response.axes[0])
    if is_curve:
        y_axis = create_axis("output", extent=[low, high, *compute_range(response.rows, margin=0)])
    else:
        y_axis = create_variable_axis(variables[1], response.axes[1])
    # Only the left column and the bottom row of subplots have labels, and the x title appears once.
    untitled = {"title": {"text": ""}}
    unlabeled = untitled | {"showticklabels": False}
    x_axes = [x_axis | unlabeled] * (neuron_count - column_count)
    x_axes += [x_axis | untitled] * column_count
    x_axes[-1 - column_count // 2] = x_axis
    axis_pairs = [
        (x_axes[subplot], y_axis if subplot % column_count == 0 else y_axis | unlabeled)
        for subplot in range(neuron_count)
    ]
    axes = _get_coordinates(variables, response)
    has_category_labels = any(variable.categories for variable in variables)
    has_long_numbers = any(np.abs(values).max() >= 1e4 for values in response.axes)
    has_wide_labels = has_category_labels or has_long_numbers or variables[0].is_date
    layout = create_subplots(axis_pairs, column_count, column_gap=0.025) | {
        "height": 360 if neuron_count <= 4 else 520,
        "annotations": [
            create_subplot_title(f"neuron {neuron_index + 1}", subplot)
            for subplot, neuron_index in enumerate(response.neurons)
        ],
        "legend": create_legend(y=1.1),
        "meta": {
            "sharedTitles": {"x": x_axis["title"]["text"], "y": y_axis["title"]["text"]},
            "panelWidth": 240 if has_wide_labels else 150,
            "panelHeight": 260 if is_curve else 170,
        },
        "coloraxis": {
            "colorscale": SEQUENTIAL_COLOR_SCALE,
            "cmin": low,
            "cmax": high,
            "colorbar": create_color_bar("output"),
            "showscale": not is_curve,
        },
    }
    row_positions = _get_row_positions(variables[0])[:_MAX_ROWS_PER_SUBPLOT]

    def draw_neuron(frame: int, subplot: int) -> list[Spec]:
        activations = response.grid[frame, ..., subplot]
        if is_curve:
            row_activations = response.rows[frame, :_MAX_ROWS_PER_SUBPLOT, subplot]
            return [
                create_line(axes[0], activations, FOREGROUND_COLOR),
                create_row_scatter(context, row_positions, row_activations),
            ]
        heatmap = {
            "type": "heatmap",
            "x": axes[0],
            "y": axes[1],
            "z": activations,
            "zsmooth": not has_category_labels and "best",
            "coloraxis": "coloraxis",
            "name": "",
        }
        return [heatmap]

    def draw_frame(frame: int) -> list[Spec]:
        traces = [
            assign_to_subplot(trace, subplot)
            for subplot in range(neuron_count)
            for trace in draw_neuron(frame, subplot)
        ]
        return traces + create_class_legend(context) if is_curve else traces

    caption = "Each panel is one neuron's output, "
    if is_curve:
        caption += "with the rows placed on it."
        caption += format_plotted_rows(context, _MAX_ROWS_PER_SUBPLOT)
    else:
        caption += f"from {format_number(low)} (dark) to {format_number(high)} (light)."
    caption += " A hidden neuron has no threshold: the next layer gets the number itself."
    if context.architecture.layer_options[layer - 1].residual:
        caption += " It includes the input that the residual connection adds."
    layer_size = context.architecture.sizes[layer]
    if neuron_count < layer_size:
        caption += f" These are the {neuron_count} most influential of {layer_size}."
    caption += _format_omissions(context, variables, response)
    title = f"The neurons of layer {layer}"
    return Chart.create_animation(title, caption, response, layout, draw_frame)


def _plot_prediction_map(
    context: InspectionContext, variables: Sequence[Variable], response: Response
) -> Chart:
    x_variable, y_variable = variables
    rows = create_row_scatter(
        context, _get_row_positions(x_variable), _get_row_positions(y_variable)
    )
    legend = create_class_legend(context)
    axes = _get_coordinates(variables, response)

    def draw_frame(frame: int) -> list[Spec]:
        heatmap, *boundary = create_prediction_map(context, axes, response.grid[frame])
        if any(variable.categories for variable in variables):
            heatmap["zsmooth"] = False  # there is nothing between two categories
        return [heatmap, *boundary, rows, *legend]

    layout = {
        "xaxis": create_variable_axis(x_variable, response.axes[0]),
        "yaxis": create_variable_axis(y_variable, response.axes[1]),
        "height": 480,
    }
    caption = (
        "The background is what the network predicts; dots are rows, in the color of their true "
    )
    caption += "class." if context.classes else "value."
    if len(context.classes) == 2:
        caption += " The line is where it is undecided."
    caption += format_plotted_rows(context, MAX_PLOTTED_ROWS)
    caption += _format_omissions(context, variables, response) + format_legend_note(context)
    title = "The decision boundary" if context.classes else "The fitted surface"
    return Chart.create_animation(title, caption, response, layout, draw_frame)


def _plot_prediction_curve(
    context: InspectionContext, variable: Variable, response: Response
) -> Chart:
    class_count = len(context.classes)
    (x,) = _get_coordinates([variable], response)
    row_positions = _get_row_positions(variable)
    truth = context.truth[: len(row_positions)]
    thresholds = [context.boundary_probability] * 2
    legend = create_class_legend(context)

    def draw_frame(frame: int) -> list[Spec]:
        curves = response.grid[frame].T
        if not class_count:
            return [
                create_scatter(row_positions, truth, BLUE, "rows", opacity=0.6),
                create_line(x, curves[0], ORANGE, "network", width=3.5),
            ]
        if class_count == 2:
            return [
                create_line([x[0], x[-1]], thresholds, GRAY, "threshold", dash="dash", width=1.5),
                create_line(x, curves[1], FOREGROUND_COLOR),
                create_row_scatter(context, row_positions, response.rows[frame, :, 1]),
                *legend,
            ]
        lines = [
            create_line(x, curve, get_color(class_index))
            for class_index, curve in enumerate(curves[:MAX_LEGEND_CLASSES])
        ]
        true_class_probabilities = response.rows[frame, np.arange(len(truth)), truth]
        rows = create_row_scatter(context, row_positions, true_class_probabilities)
        return [*lines, rows, *legend]

    extent = [0, 1] if class_count else [*truth, *response.grid[-1, :, 0]]
    layout = {
        "xaxis": create_variable_axis(variable, response.axes[0]),
        "yaxis": create_axis(format_output_label(context), extent),
    }
    if not class_count:
        caption = "The line is the network's prediction; dots are rows."
    elif class_count == 2:
        caption = (
            "Each row sits at the network's output for it. "
            "Above the dashed line, the second class is predicted."
        )
    else:
        caption = "A line per class gives its probability. Each row sits at that of its own class."
    caption += format_plotted_rows(context, MAX_PLOTTED_ROWS)
    caption += _format_omissions(context, [variable], response) + format_legend_note(context)
    return Chart.create_animation("The fitted curve", caption, response, layout, draw_frame)


def _get_row_positions(variable: Variable) -> Any:
    """Return the plotted rows' coordinates on the axis of `variable`. Categories get jitter."""
    positions = variable.values[:MAX_PLOTTED_ROWS].astype(float)
    if variable.categories:
        rng = np.random.default_rng(variable.column_index)
        positions += rng.uniform(-0.25, 0.25, len(positions))
    return convert_to_coordinates(variable, positions)


def _get_coordinates(variables: Sequence[Variable], response: Response) -> list[Any]:
    return list(map(convert_to_coordinates, variables, response.axes))


def _format_omissions(
    context: InspectionContext, variables: Sequence[Variable], response: Response
) -> str:
    note = ""
    if len(variables) < sum(len(column.components) or 1 for column in context.column_variables):
        note = " Everything else is held at typical values, from which real rows differ."
    for variable, values in zip(variables, response.axes, strict=True):
        if len(values) < len(variable.categories):
            note += (
                f" {variable.name}: the {len(values)} most frequent of "
                f"{len(variable.categories):,} categories."
            )
    return note
