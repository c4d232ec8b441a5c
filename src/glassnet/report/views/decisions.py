"""Charts of the decision threshold and of prediction intervals."""

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.decisions import IntervalCoverage, ThresholdCurves
from glassnet.analysis.performance import Performance
from glassnet.report.chart import Chart
from glassnet.report.labels import escape_label, format_count
from glassnet.report.layouts import assign_to_subplot, compute_range, create_axis, create_subplots
from glassnet.report.style import BLUE, GRAY, GREEN, HIGHLIGHT_COLOR, ORANGE, format_output_label
from glassnet.report.traces import (
    create_line,
    create_scatter,
    format_plotted_rows,
    format_weighting,
)
from glassnet.utils.typing import Array

_MAX_INTERVALS = 300
_INTERVAL_COLOR = "#b9d6ea"
_MIN_VISIBLE_RECALL = 0.05  # beyond it, the precision is that of a few rows
_MAX_ZOOMED_FRACTION = 0.6  # an axis runs from 0 to 1 unless the data needs less of that


def plot_threshold_curves(context: InspectionContext, curves: ThresholdCurves) -> Chart:
    """Plot precision, recall and F1 against the threshold, and mark the model's threshold.

    Recall always spans 0 to 1, so it gets its own subplot if the other two stay small.
    """
    threshold = float(curves.thresholds[curves.model_index])
    is_visible = _select_visible_thresholds(curves)
    x_extent = compute_range(curves.thresholds[is_visible], margin=0)
    if np.ptp(x_extent) > _MAX_ZOOMED_FRACTION or not is_visible.any():
        x_extent = [0, 1]
    label = escape_label(context.classes[context.target.positive_index])
    x_axis = create_axis(f"threshold on the probability of {label}", x_extent)
    max_score = np.nanmax([*curves.precision[is_visible], *curves.f1[is_visible], 0])
    y_axes = [create_axis("score", [0, 1])]
    if 0 < max_score <= _MAX_ZOOMED_FRACTION:
        y_axes = [create_axis("precision and F1", [0, max_score]), create_axis("recall", [0, 1])]
    layout = create_subplots([(x_axis, y_axis) for y_axis in y_axes], len(y_axes), column_gap=0.11)

    traces = [
        create_line(curves.thresholds, curves.precision, BLUE, "precision"),
        assign_to_subplot(
            create_line(curves.thresholds, curves.recall, ORANGE, "recall"), len(y_axes) - 1
        ),
        create_line(curves.thresholds, curves.f1, GREEN, "F1"),
    ]
    model_scores = ", ".join(
        f"{trace['name']} {_format_score(trace['y'][curves.model_index])}" for trace in traces
    )
    is_marked = x_extent[0] <= threshold <= x_extent[1]
    if is_marked:
        line = create_line([threshold] * 2, [0, 1], GRAY, "model", dash="dash", width=1.5)
        for subplot in range(len(y_axes)):
            traces.append(assign_to_subplot(line | {"showlegend": subplot == 0}, subplot))
    caption = (
        "A lower threshold finds more rows of the class (recall), and usually more of those that "
        f"it selects are wrong (precision). At the model's threshold, {threshold:.3g}"
        f"{'' if is_marked else ', which is beyond the axis'}: {model_scores}."
    )
    caption += format_weighting(context) + format_plotted_rows(context, len(context.x))
    title = "Decision threshold"
    return Chart(title=title, caption=caption, numbers=curves, layout=layout, frames=[traces])


def _select_visible_thresholds(curves: ThresholdCurves) -> Array:
    """Return a mask of the thresholds over which the scores change, without the sparse tail."""
    # Up to the lowest probability, every row is selected.
    is_constant = np.append(curves.f1[1:] == curves.f1[0], False)
    return np.asarray((curves.recall >= _MIN_VISIBLE_RECALL) & ~is_constant)


def plot_intervals(
    context: InspectionContext, performance: Performance, coverage: IntervalCoverage
) -> Chart:
    """Plot the first rows' intervals and true values against their predictions."""
    predictions = performance.predictions[:_MAX_INTERVALS, 0]
    truth = context.truth[:_MAX_INTERVALS].astype(float)
    is_covered = coverage.is_covered[:_MAX_INTERVALS]
    gaps = np.full(len(truth), np.nan)
    bounds = np.column_stack([coverage.bounds[:_MAX_INTERVALS], gaps]).ravel()
    traces = [
        create_line(predictions.repeat(3), bounds, _INTERVAL_COLOR, "interval", width=2),
        create_scatter(predictions[is_covered], truth[is_covered], BLUE, "inside", size=6),
        create_scatter(predictions[~is_covered], truth[~is_covered], HIGHLIGHT_COLOR, "outside"),
    ]
    layout = {
        "xaxis": create_axis(f"predicted {format_output_label(context)}"),
        "yaxis": create_axis("true value"),
    }
    row_count = len(coverage.is_covered)
    margin = 2 * coverage.standard_error
    caption = (
        "Each line is a row's interval, and its dot the true value. The intervals cover "
        f"{coverage.observed:.1%} of {format_count(row_count, 'row')}; by chance alone, that can "
        f"differ from the expected coverage by {100 * margin:.1f} points (two standard errors)."
    )
    caption += format_weighting(context, is_rate=False)
    if len(truth) < row_count:
        caption += f" {len(truth)} of the rows are drawn."
    if context.provenance.seen != "none":
        caption += " On rows that a model was trained on, coverage is optimistic."
    title = f"{100 * coverage.expected:g}% prediction intervals"
    return Chart(title=title, caption=caption, numbers=coverage, layout=layout, frames=[traces])


def _format_score(score: float) -> str:
    return "undefined" if np.isnan(score) else f"{score:.2f}"
