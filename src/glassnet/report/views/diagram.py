"""The network diagram. Layer k is drawn at x = k, with the inputs at x = 0."""

from typing import Any, NamedTuple

import numpy as np

from glassnet.analysis.connectivity import compute_connectivity
from glassnet.analysis.context import InspectionContext
from glassnet.report.chart import Chart
from glassnet.report.labels import escape_label, escape_labels
from glassnet.report.style import (
    BLUE,
    FOREGROUND_COLOR,
    ORANGE,
    Spec,
    format_output_label,
    format_weight_name,
)
from glassnet.report.traces import create_line, create_scatter
from glassnet.utils.typing import Array

# A trace has one line width, so edges are binned by relative magnitude.
_MAGNITUDE_BIN_EDGES = (0.1, 0.3, 0.6)
_BIN_LINE_WIDTHS = (0.6, 1.5, 3, 5.5)
_LEGEND_BIN = 2
_MAX_LABELED_LAYERS = 4  # including the inputs
_MIN_LABEL_SPACING = 0.085  # as a fraction of the height: two lines of text
_NORM_COLOR = "#d9c7ee"
_NORM_BAND_WIDTH = 40  # pixels; a node has 28
_ARC_HEIGHT = 0.3  # of a residual connection, as a fraction of the distance between two nodes
_LABEL_FONT = {"size": 12, "shadow": "0 0 3px white, 0 0 3px white, 0 0 5px white, 0 0 5px white"}


class _Edges(NamedTuple):
    """The drawn connections, in the order of the flattened weight matrices."""

    polylines: Array  # (edges, 3, 2): start, end, and a NaN point that separates it from the next
    names: list[str]
    label_points: Array  # (edges, 2)
    label_spacing: float  # the smallest vertical distance between two labels of one layer


def plot_diagram(context: InspectionContext, show_gradients: bool = False) -> Chart:
    """Draw the network. Line widths show the weights, or the gradients if `show_gradients`."""
    connectivity = compute_connectivity(context)
    unit_indices = connectivity.shown
    output_layer = len(unit_indices) - 1
    y_positions = [
        _compute_y_positions(len(indices), has_bias=layer < output_layer)
        for layer, indices in enumerate(unit_indices)
    ]
    edges = _create_edges(context, unit_indices, y_positions)
    node_traces = _draw_nodes(unit_indices, y_positions)
    norm_traces = _draw_layer_norms(context, y_positions, unit_indices)
    is_labeled = edges.label_spacing >= _MIN_LABEL_SPACING and output_layer < _MAX_LABELED_LAYERS
    residual_traces = [
        trace | {"opacity": 0.4 if is_labeled else 1}  # a dash must not pass for a minus sign
        for trace in _draw_residual_connections(context, y_positions, unit_indices)
    ]

    matrices = connectivity.gradients if show_gradients else connectivity.weights
    values = np.hstack([matrix.reshape(len(matrix), -1) for matrix in matrices]).astype(float)
    # Gradients shrink by orders of magnitude during training, so they are normalized per frame.
    largest = np.abs(values).max(axis=1 if show_gradients else None, keepdims=True)
    magnitudes = np.abs(values) / (largest + 1e-300)

    def draw_frame(frame: int) -> list[Spec]:
        texts = [
            f"{name}<br>{value:.3g}".replace("-", "−")
            for name, value in zip(edges.names, values[frame], strict=True)
        ]
        label_x, label_y = edges.label_points.T
        # A white marker hides the edges behind a label.
        labels = create_scatter(
            label_x, label_y, "white", opacity=0.9 if is_labeled else 0, size=36
        )
        labels |= {"hovertext": texts, "hoverinfo": "text"}
        if is_labeled:
            labels |= {
                "mode": "markers+text",
                "text": texts,
                "textfont": _LABEL_FONT,
                "textposition": "middle center",
            }
        lines = _draw_edges(edges, values[frame], magnitudes[frame], is_labeled)
        return [*norm_traces, *lines, *residual_traces, labels, *node_traces]

    if show_gradients:
        title = "The network and its gradients"
        quantity = "the derivative of the cost by that weight, relative to the epoch's largest"
    else:
        title = "The network and its weights"
        quantity = "a weight"
    caption = (
        f"Each connection's width is {quantity}. A square is the constant 1 that a bias "
        f"multiplies. {format_weight_name((2, 1, 3), context.architecture.sizes)} is the weight in "
        "layer 2, of neuron 1, for input 3; input 0 is the bias."
    )
    if norm_traces:
        caption += " The neurons on a purple band are normalized together, before their activation."
    if residual_traces:
        caption += (
            " A dashed arc is a residual connection: it adds the output at its start to the output "
            "at its end, and has no weight."
        )
    if sum(map(len, unit_indices)) < sum(context.architecture.sizes):
        caption += " Of wide layers, only the most influential neurons are drawn."
    layout = _create_layout(context, unit_indices, y_positions, is_labeled)
    return Chart.create_animation(title, caption, connectivity, layout, draw_frame)


def _compute_y_positions(unit_count: int, has_bias: bool) -> Array:
    """Return the y of each node of a layer, from the top. The bias node, if any, comes first."""
    node_count = unit_count + has_bias
    centers = 1 - (np.arange(node_count) + 0.5) / node_count
    return np.asarray(0.5 + (centers - 0.5) * 1.08)


def _create_edges(
    context: InspectionContext, unit_indices: list[Array], y_positions: list[Array]
) -> _Edges:
    polylines = []
    names = []
    label_points = []
    label_spacings = []
    for layer in range(1, len(unit_indices)):
        neuron_indices = unit_indices[layer]
        start_ys = y_positions[layer - 1]
        end_ys = y_positions[layer][-len(neuron_indices) :]
        input_indices = [0, *(unit_indices[layer - 1] + 1)]
        fraction, spacing = _position_labels(start_ys, end_ys)
        label_spacings.append(spacing)
        for neuron_index, end_y in zip(neuron_indices, end_ys, strict=True):
            for input_index, start_y in zip(input_indices, start_ys, strict=True):
                address = (layer, neuron_index + 1, input_index)
                polylines.append([(layer - 1, start_y), (layer, end_y), (np.nan, np.nan)])
                names.append(format_weight_name(address, context.architecture.sizes))
                label_points.append((layer - 1 + fraction, start_y + fraction * (end_y - start_y)))
    return _Edges(
        polylines=np.array(polylines),
        names=names,
        label_points=np.array(label_points),
        label_spacing=min(label_spacings),
    )


def _position_labels(start_ys: Array, end_ys: Array) -> tuple[float, float]:
    """Return the fraction of their length at which a layer's edges are farthest apart.

    Also return the smallest vertical distance between two edges there.
    """
    fractions = np.linspace(0.34, 0.66, 17)  # clear of the nodes
    ys = start_ys[:, None] + fractions[:, None, None] * (end_ys - start_ys[:, None])
    spacings = np.diff(np.sort(ys.reshape(len(fractions), -1))).min(axis=1)
    return fractions[spacings.argmax()], spacings.max()


def _draw_edges(edges: _Edges, values: Array, magnitudes: Array, is_labeled: bool) -> list[Spec]:
    """Return one trace per magnitude bin and sign. `values` and `magnitudes` are (edges,)."""
    bins = np.searchsorted(_MAGNITUDE_BIN_EDGES, magnitudes)
    is_positive = values >= 0
    signs = (("negative", BLUE, ~is_positive), ("positive", ORANGE, is_positive))
    padding = [np.nan, np.nan]  # keeps an empty trace a line, as it is in the other frames
    traces = []
    for bin_index, width in enumerate(_BIN_LINE_WIDTHS):
        opacity = 0.8 if bin_index or is_labeled else 0.45
        for sign_name, color, has_sign in signs:
            x, y = edges.polylines[(bins == bin_index) & has_sign].reshape(-1, 2).T
            name = sign_name if bin_index == _LEGEND_BIN else ""
            line = create_line(
                np.append(x, padding), np.append(y, padding), color, name, width=width
            )
            traces.append(line | {"hoverinfo": "skip", "opacity": opacity})
    return traces


def _draw_layer_norms(
    context: InspectionContext, y_positions: list[Array], unit_indices: list[Array]
) -> list[Spec]:
    """Return a band behind the neurons of each layer with layer norm, as one trace or none."""
    points = []
    for layer, options in enumerate(context.architecture.layer_options, start=1):
        if options.layer_norm:
            ys = y_positions[layer][-len(unit_indices[layer]) :]
            points += [(layer, ys[0] + 0.045), (layer, ys[-1] - 0.045), (np.nan, np.nan)]
    if not points:
        return []
    x, y = np.transpose(points)
    band = create_line(x, y, _NORM_COLOR, "layer norm", width=_NORM_BAND_WIDTH)
    return [band | {"hoverinfo": "skip"}]


def _draw_residual_connections(
    context: InspectionContext, y_positions: list[Array], unit_indices: list[Array]
) -> list[Spec]:
    """Return an arc into each neuron of each residual layer, or no trace if there is none."""
    fractions = np.append(np.linspace(0, 1, 17), np.nan)  # the NaN ends an arc
    arcs = []
    for layer, options in enumerate(context.architecture.layer_options, start=1):
        if options.residual:
            ys = y_positions[layer]
            heights = _ARC_HEIGHT * (ys[0] - ys[1]) * np.sqrt(np.sin(np.pi * fractions))
            arcs += [(layer - 1 + fractions, y + heights) for y in ys[-len(unit_indices[layer]) :]]
    if not arcs:
        return []
    x, y = np.hstack(arcs)
    outline = create_line(x, y, "white", width=6)  # sets the arcs apart from the edges
    line = create_line(x, y, FOREGROUND_COLOR, "residual connection", width=2.5, dash="dash")
    return [trace | {"hoverinfo": "skip"} for trace in (outline, line)]


def _draw_nodes(unit_indices: list[Array], y_positions: list[Array]) -> list[Spec]:
    """Return the bias nodes, and the units of each layer."""

    def draw_markers(x: object, y: object, texts: list[str], **marker_options: Any) -> Spec:
        outline = {"color": FOREGROUND_COLOR, "width": 1.5}
        return create_scatter(x, y, "white", size=28, line=outline, **marker_options) | {
            "mode": "markers+text",
            "text": texts,
            "hoverinfo": "skip",
            "textfont": {"size": 12},
        }

    output_layer = len(unit_indices) - 1
    bias_ys = [layer_ys[0] for layer_ys in y_positions[:-1]]
    traces = [
        draw_markers(list(range(output_layer)), bias_ys, ["1"] * output_layer, symbol="square")
    ]
    for layer, indices in enumerate(unit_indices):
        texts = [str(index + 1) for index in indices]
        unit_ys = y_positions[layer][-len(indices) :]
        traces.append(draw_markers([layer] * len(indices), unit_ys, texts))
    traces[-1]["yaxis"] = "y2"  # Plotly draws an axis, here the outputs' names, only with a trace
    return traces


def _get_output_names(context: InspectionContext, output_indices: Array) -> list[str]:
    if len(context.classes) > 2:
        return escape_labels([context.classes[index] for index in output_indices])
    names = [""] * len(output_indices)
    if context.classes:
        names[0] = f"P({escape_label(context.classes[1])})"
    else:
        names[0] = format_output_label(context)
    return names


def _create_layout(
    context: InspectionContext,
    unit_indices: list[Array],
    y_positions: list[Array],
    is_labeled: bool,
) -> Spec:
    """Names are tick labels, for which Plotly makes room outside of the drawing."""

    def create_name_axis(positions: Array, labels: list[str], extent: list[float]) -> Spec:
        return {
            "range": extent,
            "tickvals": positions.tolist(),
            "ticktext": labels,
            "tickfont": {"size": 12},
            "showgrid": False,
            "zeroline": False,
            "automargin": True,
            "fixedrange": True,
        }

    architecture = context.architecture
    layer_labels = []
    for layer, (indices, size) in enumerate(zip(unit_indices, architecture.sizes, strict=True)):
        activation = escape_label(architecture.activations[layer - 1])
        label = f"layer {layer}: {activation}" if layer else "inputs"
        if len(indices) < size:
            label += f",<br>{len(indices)} of {size:,}"
        layer_labels.append(label)
    input_names = [context.first_layer_input_names[index] for index in unit_indices[0]]
    input_labels = escape_labels(input_names)
    output_labels = _get_output_names(context, unit_indices[-1])

    gap_count = len(unit_indices) - 1
    x_padding = 0.085 * gap_count
    x_extent = [-x_padding, gap_count + x_padding]
    y_extent = [-0.08, 1.08]
    name_width = sum(
        min(130, 6 * max(map(len, labels))) for labels in (input_labels, output_labels)
    )
    return {
        "xaxis": create_name_axis(np.arange(gap_count + 1), layer_labels, x_extent),
        "yaxis": create_name_axis(y_positions[0][1:], input_labels, y_extent),
        "yaxis2": create_name_axis(y_positions[-1], output_labels, y_extent)
        | {"side": "right", "overlaying": "y"},
        "height": 440 if max(map(len, unit_indices)) < 6 else 520,
        # In fewer pixels, the page draws the layers from top to bottom.
        "meta": {"minDiagramWidth": name_width + 30 + gap_count * (120 if is_labeled else 90)},
    }
