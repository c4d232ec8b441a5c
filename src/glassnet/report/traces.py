"""Builders of the Plotly traces that several charts share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.report.labels import escape_labels
from glassnet.report.layouts import compute_range
from glassnet.report.style import (
    FOREGROUND_COLOR,
    HIGHLIGHT_COLOR,
    NUMBER_FORMAT,
    PROBABILITY_COLOR_SCALE,
    SEQUENTIAL_COLOR_SCALE,
    Spec,
    create_class_color_scale,
    format_output_label,
    get_color,
)
from glassnet.utils.typing import Array

MAX_LEGEND_CLASSES = 40


def create_line(x: Any, y: Any, color: str, name: str = "", **line_options: Any) -> Spec:
    """Return a line, or a marker if there is only one point. A `name` adds it to the legend."""
    return {
        "type": "scatter",
        "mode": "lines" if np.size(x) > 1 else "markers",
        "x": x,
        "y": y,
        "name": name,
        "showlegend": bool(name),
        "line": {"color": color, "width": 2.5} | line_options,
    }


def create_scatter(x: Any, y: Any, color: Any, name: str = "", **marker_options: Any) -> Spec:
    """Return markers, of one `color` or of one per point. A `name` adds them to the legend."""
    marker = {"color": color, "size": 7, "line": {"color": "white", "width": 1}}
    return {
        "type": "scatter",
        "mode": "markers",
        "x": x,
        "y": y,
        "name": name,
        "showlegend": bool(name),
        "marker": marker | marker_options,
    }


def create_position_marker(x: float, y: float) -> Spec:
    """Return the large marker, called the ball in captions, that shows the current frame."""
    return create_scatter(
        np.array([x], float),
        np.array([y], float),
        HIGHLIGHT_COLOR,
        size=15,
        line={"color": "white", "width": 2},
    )


def create_row_scatter(
    context: InspectionContext, x: Array, y: Array, z: Array | None = None
) -> Spec:
    """Return the first `len(x)` sample rows at these coordinates, colored by their true target."""
    truth = context.truth[: len(x)]
    has_few_rows = len(truth) < 30
    trace = create_scatter(x, y, truth.astype(float), size=13 if has_few_rows else 7)
    if context.classes:
        labels = escape_labels(context.classes)
        trace["hovertext"] = [labels[class_index] for class_index in truth]
        trace["marker"] |= {
            "colorscale": create_class_color_scale(len(labels)),
            "cmin": -0.5,
            "cmax": len(labels) - 0.5,
        }
    else:
        low, high = _compute_robust_range(context.truth)
        trace["marker"] |= {"colorscale": SEQUENTIAL_COLOR_SCALE, "cmin": low, "cmax": high}
    if z is not None:
        trace |= {"type": "scatter3d", "z": z}
        trace["marker"] |= {"size": 7 if has_few_rows else 3, "line": {"width": 0}}
    return trace


def format_plotted_rows(context: InspectionContext, max_rows: int) -> str:
    """Return a sentence for the caption if a chart of up to `max_rows` rows omits some, else ""."""
    row_count = min(max_rows, len(context.x))
    if row_count >= context.total_row_count:
        return ""
    return f" It uses {row_count:,} of the {context.total_row_count:,} rows."


def format_weighting(context: InspectionContext, is_rate: bool = True) -> str:
    """Return a sentence for the caption if the rows are weighted, else "".

    is_rate: whether the chart averages rates, which are weighted by their exposures too.
    """
    factors = [] if context.sample_weights is None else ["sample weight"]
    if is_rate and context.exposures is not None:
        factors.append("exposure")
    return f" Rows are weighted by {' times '.join(factors)}." if factors else ""


def create_class_legend(context: InspectionContext, is_3d: bool = False) -> list[Spec]:
    """Return one empty trace per class, which only adds a legend entry."""
    entries = [
        create_scatter([None], [None], get_color(index), label, size=10)
        for index, label in enumerate(escape_labels(context.classes)[:MAX_LEGEND_CLASSES])
    ]
    if is_3d:
        return [entry | {"type": "scatter3d", "z": [None]} for entry in entries]
    return entries


def format_legend_note(context: InspectionContext) -> str:
    """Return a sentence for the caption if `create_class_legend` omits classes, else ""."""
    class_count = len(context.classes)
    if class_count <= MAX_LEGEND_CLASSES:
        return ""
    return f" The legend has the first {MAX_LEGEND_CLASSES} of {class_count:,} classes."


def create_prediction_map(
    context: InspectionContext, axes: Sequence[Any], outputs: Array
) -> list[Spec]:
    """Return a heatmap of the predictions, and for two classes the decision boundary too.

    axes: the grid's x coordinates and y coordinates.
    outputs: (y, x, classes or 1).
    """
    class_count = len(context.classes)
    heatmap: Spec = {"type": "heatmap", "x": axes[0], "y": axes[1]}
    if class_count > 2:
        heatmap |= {
            "z": outputs.argmax(axis=-1),
            "zmin": -0.5,
            "zmax": class_count - 0.5,
            "zsmooth": "fast",
            "colorscale": create_class_color_scale(class_count),
            "showscale": False,
            "opacity": 0.28,
            "hoverinfo": "skip",
        }
        return [heatmap]

    low, high = (0, 1) if class_count else _compute_robust_range(context.truth)
    heatmap |= {
        "z": outputs[..., -1],
        "zmin": low,
        "zmax": high,
        "zsmooth": "best",
        "showscale": True,
        "colorbar": create_color_bar(format_output_label(context)),
        "hoverinfo": "x+y+z",
    }
    if not class_count:
        return [heatmap | {"colorscale": SEQUENTIAL_COLOR_SCALE, "opacity": 0.6}]
    threshold = context.boundary_probability
    decision_boundary = {
        "type": "contour",
        "x": axes[0],
        "y": axes[1],
        "z": heatmap["z"],
        "contours": {"coloring": "none", "start": threshold, "end": threshold, "size": 1},
        "line": {"color": FOREGROUND_COLOR, "width": 2},
        "showlegend": False,
        "hoverinfo": "skip",
    }
    return [heatmap | {"colorscale": PROBABILITY_COLOR_SCALE}, decision_boundary]


def create_color_bar(title: str) -> Spec:
    """Return the `colorbar` attribute of a trace or a color axis."""
    return {
        "title": {"text": title, "side": "right", "font": {"size": 14}},
        "thickness": 12,
        "outlinewidth": 0,
        **NUMBER_FORMAT,
    }


def _compute_robust_range(values: Array) -> list[float]:
    return compute_range(np.quantile(values, [0.02, 0.98]), margin=0)
