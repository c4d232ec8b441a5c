"""Charts of Shapley values: a waterfall for one row, and a summary of many."""

import numpy as np

from glassnet.analysis.context import InspectionContext, Variable
from glassnet.analysis.dates import convert_years_to_days
from glassnet.analysis.explanations import ContextExplainer, RowExplanation
from glassnet.report.chart import Chart
from glassnet.report.labels import escape_label, escape_labels, format_count
from glassnet.report.layouts import compute_range, create_axis, create_label_axis
from glassnet.report.style import (
    BLUE,
    FOREGROUND_COLOR,
    GRAY,
    HIGHLIGHT_COLOR,
    Spec,
    format_output_label,
)
from glassnet.report.traces import create_line, create_scatter, format_plotted_rows
from glassnet.tabular.explanation import MISSING_LABEL, TEXT_LABEL, UNKNOWN_LABEL, format_days
from glassnet.utils.formatting import format_number, truncate_text
from glassnet.utils.typing import Array

_MAX_COLUMNS = 10
_MAX_NAME_LENGTH = 36
_MAX_CELL_LENGTH = 20
_ROW_HEIGHT = 40
_STEP_LABEL_WIDTH = 76  # in pixels; it fits every result of `_format_step`
_SWARM_BIN_COUNT = 60
_SWARM_HALF_HEIGHT = 0.36  # of the distance between two columns
_RANK_COLOR_SCALE = [[0, BLUE], [0.5, "#b59ab8"], [1, HIGHLIGHT_COLOR]]


def plot_waterfall(
    explainer: ContextExplainer, explanation: RowExplanation, sample_index: int
) -> Chart:
    """Plot the steps from the base value to the prediction of row `sample_index` of the sample."""
    context = explainer.context
    order = np.argsort(-np.abs(explanation.values), kind="stable")
    shown = order if len(order) <= _MAX_COLUMNS else order[: _MAX_COLUMNS - 1]
    names = escape_labels([explanation.names[index] for index in shown], _MAX_NAME_LENGTH)
    labels = [
        f"{name} = {_format_cell(explainer.variables[index], sample_index)}"
        for name, index in zip(names, shown, strict=True)
    ]
    steps = explanation.values[shown]
    if len(shown) < len(order):
        labels.append(f"{len(order) - len(shown):,} other columns")
        steps = np.append(steps, explanation.values[order[len(shown) :]].sum())
    edges = explanation.base_value + np.append(0, steps.cumsum())

    output_label = _format_explained_output(context, explanation.output_index)
    layout = {
        "xaxis": create_axis(output_label, edges),
        "yaxis": create_label_axis(labels, is_reversed=True),
        "height": 110 + _ROW_HEIGHT * len(labels),
        "margin": {"l": 10, "r": _STEP_LABEL_WIDTH, "t": 34, "b": 10},
        "meta": {"rightMargin": _STEP_LABEL_WIDTH},  # a page sets the margins itself
    }
    caption = (
        f"{_describe_prediction(context, explanation, sample_index)} The bars are the columns' "
        f"{'exact' if explanation.is_exact else 'estimated'} Shapley values. They lead there from "
        f"{format_number(explanation.base_value)}, the mean prediction for "
        f"{explainer.background_description}."
    )
    return Chart(
        title="What moved this prediction",
        caption=caption,
        numbers=explanation,
        layout=layout,
        frames=[_draw_steps(edges, steps)],
    )


def plot_explanation_summary(explainer: ContextExplainer, output_index: int) -> Chart:
    """Plot a swarm of Shapley values for each of the columns with the largest mean effect."""
    context = explainer.context
    summary = explainer.summary
    values = np.nan_to_num(summary.values[..., output_index], posinf=0, neginf=0)
    shown = np.argsort(-explainer.mean_effects[:, output_index], kind="stable")[:_MAX_COLUMNS]
    bin_width = np.ptp(compute_range(values[:, shown])) / _SWARM_BIN_COUNT
    traces = [create_line([0, 0], [-0.5, len(shown) - 0.5], GRAY, width=1)]
    for position, index in enumerate(shown):
        traces.append(
            _draw_swarm(explainer.variables[index], values[:, index], position, bin_width)
        )
    for name, color in (("low value", BLUE), ("high value", HIGHLIGHT_COLOR)):
        traces.append(create_scatter([None], [None], color, name, size=10))

    labels = escape_labels([summary.names[index] for index in shown])
    layout = {
        "xaxis": create_axis(f"effect on {_format_explained_output(context, output_index)}"),
        "yaxis": create_label_axis(labels, is_reversed=True),
        "height": 110 + _ROW_HEIGHT * len(labels),
    }
    caption = (
        "Each dot is one row's estimated Shapley value: how far the column moved the prediction, "
        f"compared with {explainer.background_description}. Categories, texts and missing "
        f"values are gray.{format_plotted_rows(context, len(values))}"
    )
    if len(shown) < len(summary.names):
        caption += f" Shown: {len(shown)} of {format_count(len(summary.names), 'column')}."
    title = "What moves the predictions"
    return Chart(title=title, caption=caption, numbers=summary, layout=layout, frames=[traces])


def _draw_steps(edges: Array, steps: Array) -> list[Spec]:
    """Return a labeled bar between each two `edges`, and mark the first edge and the last."""
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": steps,
        "base": [edge if np.isfinite(edge) else None for edge in edges[:-1].tolist()],
        "marker": {"color": [HIGHLIGHT_COLOR if step > 0 else BLUE for step in steps]},
        "hoverinfo": "skip",
        "showlegend": False,
    }
    last_position = len(steps) - 1
    texts = create_scatter(np.maximum(edges[:-1], edges[1:]), np.arange(len(steps)), GRAY) | {
        "mode": "text",
        "text": [f"\N{NO-BREAK SPACE}\N{NO-BREAK SPACE}{_format_step(step)}" for step in steps],
        "textposition": "middle right",
        "textfont": {"size": 12},
        "cliponaxis": False,
        "hoverinfo": "text",
    }
    extent = [-0.5, last_position + 0.5]
    return [
        bars,
        create_line(edges[[0, 0]], extent, GRAY, "base value", dash="dash", width=1),
        create_scatter(edges[-1:], [last_position], FOREGROUND_COLOR, "prediction", size=10),
        texts,
    ]


def _draw_swarm(variable: Variable, effects: Array, position: int, bin_width: float) -> Spec:
    """Return one dot per row at the y coordinate `position`, spread where they would overlap."""
    # By bin, and pseudo-randomly within it. So a page does not link a row's dots across columns.
    bins, remainders = np.divmod(effects / bin_width, 1)
    order = np.lexsort((remainders * 1000 % 1, bins))
    effects = effects[order]
    bins = bins[order]
    levels = np.arange(len(bins)) - bins.searchsorted(bins)  # 0, 1, 2, … within each bin
    offsets = (levels + 1) // 2 * (-1.0) ** levels
    y = position + offsets * _SWARM_HALF_HEIGHT / max(4, np.abs(offsets).max())
    trace = create_scatter(effects, y, GRAY, size=6, line={"width": 0}, opacity=0.85)
    if variable.categories or variable.linked_indices:
        return trace | {
            "hovertext": [_format_cell(variable, index) for index in order],
            "hoverinfo": "x+text",
        }
    cells = variable.values[order].astype(float)
    present = np.sort(cells[~np.isnan(cells)])
    ranks = (present.searchsorted(cells) + present.searchsorted(cells, "right")) / 2
    # Plotly draws a NaN color in gray.
    colors = np.where(np.isnan(cells), np.nan, ranks / max(len(present), 1))
    trace["marker"] |= {"color": colors, "colorscale": _RANK_COLOR_SCALE, "cmin": 0, "cmax": 1}
    return trace | {"hoverinfo": "x"}


def _describe_prediction(
    context: InspectionContext, explanation: RowExplanation, sample_index: int
) -> str:
    prediction = format_number(explanation.prediction)
    truth = context.truth[sample_index]
    if not context.classes:
        return f"The true value is {format_number(truth)}, and the prediction {prediction}."
    true_class = truncate_text(context.classes[truth])
    predicted_class = truncate_text(context.classes[explanation.output_index])
    return (
        f"The true class is {true_class}, and the prediction {predicted_class}, with probability "
        f"{prediction}."
    )


def _format_explained_output(context: InspectionContext, output_index: int) -> str:
    if not context.classes:
        return format_output_label(context)
    return f"probability of {escape_labels(context.classes)[output_index]}"


def _format_cell(variable: Variable, sample_index: int) -> str:
    """Return the escaped text of a sampled row's value."""
    value = float(variable.values[sample_index])
    if np.isnan(value):
        return MISSING_LABEL
    if variable.linked_indices:
        return TEXT_LABEL
    if variable.categories:
        is_known = value < len(variable.categories)
        label = variable.categories[int(value)] if is_known else UNKNOWN_LABEL
        return escape_label(label, _MAX_CELL_LENGTH)
    if variable.is_date:
        return str(format_days(convert_years_to_days(np.array([value])))[0])
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _format_step(step: float) -> str:
    text = f"{step:+,.0f}" if 10 <= abs(step) < 1e6 else f"{step:+.2g}"
    return text.replace("-", "−")
