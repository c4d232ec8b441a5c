"""Charts of permutation importance and partial dependence."""

import math
from collections.abc import Sequence

import numpy as np

from glassnet.analysis.connectivity import find_largest_indices
from glassnet.analysis.context import InspectionContext, Variable
from glassnet.analysis.performance import (
    PartialDependence,
    PermutationImportance,
    compute_partial_dependence,
)
from glassnet.report.chart import Chart
from glassnet.report.labels import MAX_TITLE_LENGTH, escape_labels, format_count
from glassnet.report.layouts import (
    assign_to_subplot,
    convert_to_coordinates,
    create_axis,
    create_label_axis,
    create_subplot_title,
    create_subplots,
    create_variable_axis,
)
from glassnet.report.style import BLUE, Spec, format_output_label, get_color
from glassnet.report.traces import create_line, create_scatter, format_weighting
from glassnet.utils.typing import Array

_MAX_IMPORTANCE_BARS = 15
_MAX_BAR_LABEL_LENGTH = 64
_MAX_CLASSES = 8
_SUBPLOT_HEIGHT = 260
_LABEL_HEIGHT = 34  # two lines
_ROW_GAP = 130


def plot_permutation_importance(
    context: InspectionContext, importance: PermutationImportance
) -> Chart:
    """Plot one bar for each of the most important columns."""
    labels = escape_labels(importance.names[:_MAX_IMPORTANCE_BARS], _MAX_BAR_LABEL_LENGTH)
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": importance.increases[:_MAX_IMPORTANCE_BARS],
        "marker": {"color": BLUE},
        "hoverinfo": "x",
    }
    layout = {
        "xaxis": create_axis(f"increase in {importance.metric} when shuffled"),
        "yaxis": create_label_axis(labels, is_reversed=True),
        "height": 70 + _LABEL_HEIGHT * len(labels),
    }
    caption = (
        "A long bar means that the model relies on the column, measured on "
        f"{format_count(importance.rows, 'row')}. Redundant columns share their importance."
    )
    caption += format_weighting(context, is_rate=False)
    column_count = len(context.column_variables)
    if len(labels) < column_count:
        caption += f" These are the {len(labels)} most important of {column_count:,} columns."
    if len(importance.names) < column_count:
        caption += f" Only the {len(importance.names)} that most influence layer 1 were shuffled."
    title = "Which columns matter"
    return Chart(title=title, caption=caption, numbers=importance, layout=layout, frames=[[bars]])


def plot_partial_dependence(context: InspectionContext, columns: Sequence[Variable]) -> Chart:
    """Plot one subplot per column, or per component of a date. `numbers` is by `Variable.key`."""
    variables = [variable for column in columns for variable in column.components or [column]]
    dependences = [compute_partial_dependence(context, variable) for variable in variables]
    is_multiclass = len(context.classes) > 2
    positive_index = context.target.positive_index if context.classes else 0
    output_indices = _select_classes(dependences) if is_multiclass else [positive_index]
    extent = np.concatenate([part.predictions[:, output_indices].ravel() for part in dependences])
    output_axis = create_axis(format_output_label(context, positive_index), extent)
    class_labels = escape_labels(context.classes)

    axis_pairs = []
    traces = []
    for subplot, (variable, dependence) in enumerate(zip(variables, dependences, strict=True)):
        values = dependence.values
        predictions = dependence.predictions
        if variable.categories:  # on the y axis, where long names are readable
            labels = escape_labels([variable.categories[int(index)] for index in values])
            category_axis = create_label_axis(labels, is_reversed=True) | {"showgrid": True}
            axis_pairs.append((output_axis, category_axis))
        else:
            axis_pairs.append((create_variable_axis(variable, values, title=""), output_axis))
        for index in output_indices:
            name = class_labels[index] if is_multiclass else ""
            color = get_color(index) if is_multiclass else BLUE
            trace = _draw_dependence(variable, values, predictions[:, index], color, name)
            trace |= {"showlegend": is_multiclass and subplot == 0, "legendgroup": name}
            traces.append(assign_to_subplot(trace, subplot))

    caption = (
        "The mean prediction for a sample of rows, if each had that value and were otherwise "
        f"unchanged. It shows what the model does, not cause and effect.{format_weighting(context)}"
    )
    if len(columns) < len(context.column_variables):
        caption += f" Shown: {len(columns)} of {len(context.column_variables):,} columns."
    if is_multiclass and len(output_indices) < len(context.classes):
        caption += (
            f" Of {len(context.classes):,} classes, the {len(output_indices)} with the largest "
            "effects are shown."
        )
    caption += "".join(map(_format_omitted_categories, variables, dependences))
    return Chart(
        title="How they matter",
        caption=caption,
        numbers={variable.key: part for variable, part in zip(variables, dependences, strict=True)},
        layout=_create_layout(variables, axis_pairs),
        frames=[traces],
    )


def _select_classes(dependences: list[PartialDependence]) -> list[int]:
    """Return the classes whose probability varies most along any variable."""
    effects = np.max([np.ptp(dependence.predictions, axis=0) for dependence in dependences], axis=0)
    return list(find_largest_indices(effects, _MAX_CLASSES))


def _draw_dependence(
    variable: Variable, values: Array, predictions: Array, color: str, name: str
) -> Spec:
    if variable.categories:
        return create_scatter(predictions, np.arange(len(values)), color, name, size=11)
    return create_line(convert_to_coordinates(variable, values), predictions, color, name)


def _format_omitted_categories(variable: Variable, dependence: PartialDependence) -> str:
    category_count = len(variable.categories)
    shown_count = len(dependence.values)
    if shown_count >= category_count:
        return ""
    note = f" {variable.name}: the {shown_count} categories with the largest effects"
    if dependence.compared_count < category_count:
        note += f" among the {dependence.compared_count} most frequent"
    return f"{note}; {category_count - shown_count:,} omitted."


def _create_layout(variables: list[Variable], axis_pairs: list[tuple[Spec, Spec]]) -> Spec:
    label_count = max(len(y_axis.get("ticktext", ())) for _, y_axis in axis_pairs)
    column_count = min(len(variables), 2)
    row_count = math.ceil(len(variables) / column_count)
    height = row_count * (max(_SUBPLOT_HEIGHT, _LABEL_HEIGHT * label_count) + _ROW_GAP)
    layout = create_subplots(
        axis_pairs, column_count, 0.28 if label_count else 0.14, row_gap=_ROW_GAP / height
    )
    titles = escape_labels([variable.label for variable in variables], MAX_TITLE_LENGTH)
    return layout | {
        "annotations": [create_subplot_title(title, index) for index, title in enumerate(titles)],
        "height": height,
        "meta": {"panelHeight": _SUBPLOT_HEIGHT},
    }
