"""Charts of prediction errors and calibration."""

import numpy as np

from glassnet.analysis.connectivity import find_largest_indices
from glassnet.analysis.context import InspectionContext
from glassnet.analysis.performance import Performance, compute_calibration
from glassnet.report.chart import Chart
from glassnet.report.labels import escape_label, escape_labels, format_count
from glassnet.report.layouts import compute_range, create_axis, create_label_axis
from glassnet.report.style import BLUE, GRAY, format_output_label
from glassnet.report.traces import (
    create_line,
    create_scatter,
    format_plotted_rows,
    format_weighting,
)
from glassnet.utils.typing import Array

MAX_RESIDUALS = 1500

_MAX_CONFUSION_CLASSES = 40
_MAX_CLASS_LABEL_LENGTH = 32
_MARKER_SIZE = 6  # the diameter for a row of average weight
_MARKER_SIZE_RANGE = (3, 24)


def plot_confusion_matrix(context: InspectionContext, performance: Performance) -> Chart:
    """Plot the confusion matrix, colored by row-normalized counts.

    Of very many classes, only those that are involved in the most mistakes are shown.
    """
    confusion = performance.confusion
    class_totals = confusion.sum(axis=1)
    mistake_counts = class_totals + confusion.sum(axis=0) - 2 * confusion.diagonal()
    class_indices = find_largest_indices(mistake_counts, _MAX_CONFUSION_CLASSES)
    counts = confusion[np.ix_(class_indices, class_indices)]
    totals = class_totals[class_indices]
    all_labels = escape_labels(context.classes, _MAX_CLASS_LABEL_LENGTH)
    labels = [all_labels[index] for index in class_indices]
    true_labels = labels
    if performance.unknown_class.any():
        counts = np.vstack([counts, performance.unknown_class[class_indices]])
        totals = np.append(totals, performance.unknown_class.sum())
        true_labels = [*labels, "(not seen in training)"]

    heatmap = {
        "type": "heatmap",
        "z": counts / np.where(totals > 0, totals, 1)[:, None],
        "zmin": 0,
        "zmax": 1,
        "xgap": 1,
        "ygap": 1,
        "text": [list(map(_format_cell, row)) for row in counts],
        "texttemplate": "%{text}",
        "hovertemplate": "true %{y}<br>predicted %{x}<br>%{text}<extra></extra>",
        # Nonlinear, so that a few mistakes stand out from none.
        "colorscale": [[0, "#f3f6f9"], [0.05, "#cfe3f1"], [1, BLUE]],
        "showscale": False,
    }
    layout = {
        "xaxis": create_label_axis(labels, "predicted"),
        "yaxis": create_label_axis(true_labels, "true", is_reversed=True),
        "height": max(400, 80 + 22 * len(true_labels)),
    }
    caption = (
        "Each row of the matrix counts one true class by what was predicted; a darker cell is a "
        "larger fraction of its row. Mistakes lie off the diagonal."
    )
    if context.sample_weights is not None:
        caption += " Each number is a sum of sample weights, as in the scores."
    if len(class_indices) < len(context.classes):
        caption += (
            f" Of {len(context.classes):,} classes, these {len(class_indices)} are involved in the "
            "most mistakes."
        )
    title = "Confusion matrix"
    return Chart(
        title=title, caption=caption, numbers=performance, layout=layout, frames=[[heatmap]]
    )


def _format_cell(total: float) -> str:
    """Format a row count, or a sum of weights of any magnitude."""
    if not total:
        return ""
    return f"{total:,.0f}" if 100 <= total < 1e12 else f"{total:.3g}"


def _compute_marker_sizes(weights: Array | None) -> Array | int:
    """Return diameters for which the areas of the residuals' markers follow their `weights`."""
    if weights is None:
        return _MARKER_SIZE
    ratios = weights[:MAX_RESIDUALS] / weights.mean()
    return np.asarray(np.clip(_MARKER_SIZE * np.sqrt(ratios), *_MARKER_SIZE_RANGE))


def plot_residuals(context: InspectionContext, performance: Performance) -> Chart:
    """Plot the residuals of a regression against its predictions."""
    predictions = performance.predictions[:MAX_RESIDUALS, 0]
    residuals = performance.truth[:MAX_RESIDUALS] - predictions
    sizes = _compute_marker_sizes(performance.row_weights)
    traces = [
        create_scatter(predictions, residuals, BLUE, opacity=0.55, size=sizes),
        create_line(compute_range(predictions, margin=0), [0, 0], GRAY, dash="dash"),
    ]
    layout = {
        "xaxis": create_axis(f"predicted {format_output_label(context)}"),
        "yaxis": create_axis("true minus predicted"),
    }
    caption = (
        "Each dot is a row. An even band around zero is healthy; a curve or a tilt is a pattern "
        "that the model missed."
    )
    if performance.quantile is not None:
        caption = (
            f"Each dot is a row. At every prediction, {100 * performance.quantile:g}% of the dots "
            "should lie at or below zero."
        )
    if weighting := format_weighting(context):
        caption += f"{weighting} A dot's area shows its weight."
    caption += format_plotted_rows(context, len(residuals))
    return Chart(
        title="Residuals", caption=caption, numbers=performance, layout=layout, frames=[traces]
    )


def plot_calibration(context: InspectionContext, performance: Performance) -> Chart:
    """Plot the calibration curve of the predictions in `performance`."""
    calibration = compute_calibration(performance)
    if context.classes:
        is_binary = len(context.classes) == 2
        positive_label = escape_label(context.classes[performance.positive_index])
        class_label = positive_label if is_binary else "the predicted class"
        x_title = f"probability given to {class_label}"
        y_title = "fraction of rows that had it"
    else:
        x_title = f"mean predicted {format_output_label(context)}"
        level = performance.quantile
        y_title = "mean true value" if level is None else f"quantile {level:g} of the true values"
    extent = compute_range([calibration.promised, calibration.observed], margin=0)
    diagonal = create_line(extent, extent, GRAY, "perfect", dash="dash", width=1.5)
    curve = create_line(calibration.promised, calibration.observed, BLUE, "model")
    curve |= {"mode": "lines+markers", "marker": {"size": 9}}
    counts = calibration.counts.astype(int)
    curve["hovertext"] = [format_count(count, "row") for count in counts]
    smallest = "" if counts.min() == counts.max() else f"{counts.min():,} to "
    caption = (
        f"Each dot is {smallest}{format_count(counts.max(), 'row')} with similar predictions. "
        "On the diagonal, a prediction means what it says."
    )
    caption += format_weighting(context) + format_plotted_rows(context, counts.sum())
    return Chart(
        title="Calibration",
        caption=caption,
        numbers=calibration,
        layout={"xaxis": create_axis(x_title, extent), "yaxis": create_axis(y_title, extent)},
        frames=[[diagonal, curve]],
    )
