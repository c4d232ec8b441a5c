"""Builders of Plotly layouts: axes, legends, 3D scenes and grids of subplots."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from glassnet.analysis.context import Variable
from glassnet.analysis.dates import convert_years_to_datetimes
from glassnet.report.labels import MAX_TITLE_LENGTH, escape_label, escape_labels
from glassnet.report.style import GRID_COLOR, NUMBER_FORMAT, Spec
from glassnet.utils.typing import Array


def compute_range(values: Any, margin: float = 0.05) -> list[float]:
    """Return [low, high] around the finite `values`, padded by the fraction `margin`.

    The range is never empty, even if all values are equal or none is finite.
    """
    values = np.asarray(values, float)
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if values.size else (0, 0)
    padding = margin * (high - low) if high > low else max(0.5, abs(high) / 10)
    return [float(low - padding), float(high + padding)]


def create_axis(title: str = "", extent: Any = None, **options: Any) -> Spec:
    """Return an axis.

    extent: values that a fixed range must contain, so that it does not change in an animation.
    options: further Plotly axis attributes.
    """
    axis: Spec = {
        "title": {"text": title, "standoff": 8, "font": {"size": 14}},
        "automargin": True,
        "gridcolor": GRID_COLOR,
        "zeroline": False,
        "tickfont": {"size": 12},
        "ticklabelstandoff": 3,
        **NUMBER_FORMAT,
    }
    if extent is not None:
        axis["range"] = compute_range(extent)
    return axis | options


def create_grid_axis(title: str, values: Array) -> Spec:
    """Return an axis that spans exactly the grid coordinates `values`."""
    return create_axis(title, range=compute_range(values, margin=0))


def create_label_axis(labels: list[str], title: str = "", is_reversed: bool = False) -> Spec:
    """Return an axis with the escaped `labels` at the coordinates 0, 1, 2 and so on."""
    extent = [-0.5, len(labels) - 0.5]
    return create_axis(
        title,
        range=extent[::-1] if is_reversed else extent,
        tickvals=list(range(len(labels))),
        ticktext=labels,
        showgrid=False,
    )


def create_variable_axis(variable: Variable, values: Array, title: str | None = None) -> Spec:
    """Return the axis of a table column over its grid `values`. Its label is the default title."""
    title = escape_label(variable.label, MAX_TITLE_LENGTH) if title is None else title
    if variable.categories:
        return create_label_axis(escape_labels(variable.categories[: len(values)]), title)
    axis = create_grid_axis(title, values)
    if variable.is_date:
        extent = convert_to_coordinates(variable, np.array(axis["range"]))
        return axis | {"type": "date", "range": extent}
    if variable.component == "season":
        months = {"tickvals": [0, 0.247, 0.496, 0.748], "ticktext": ["Jan", "Apr", "Jul", "Oct"]}
        return axis | months | {"range": [0, 1]}
    if variable.component == "hour":
        return axis | {"dtick": 6 if np.ptp(values) > 12 else 2, "ticksuffix": ":00"}
    return axis


def convert_to_coordinates(variable: Variable, values: Array) -> Any:
    """Return `values` as Plotly expects them on the axis of `variable`: dates as ISO strings."""
    if not variable.is_date:
        return values
    dates = np.datetime_as_string(convert_years_to_datetimes(values), unit="s")
    return [None if date == "NaT" else date for date in dates.tolist()]


def create_legend(**options: Any) -> Spec:
    """Return a horizontal legend above the plot. `options` override its Plotly attributes."""
    return {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"} | options


def create_scene(x_axis: Spec, y_axis: Spec, z_axis: Spec) -> Spec:
    """Return the layout of a 3D plot, given three results of `create_axis`."""
    scene: Spec = {
        "aspectmode": "manual",
        "aspectratio": {"x": 1.1, "y": 1.1, "z": 0.75},
        "camera": {"eye": {"x": -1.25, "y": -1.5, "z": 0.75}, "center": {"z": -0.15}},
    }
    for name, axis in (("xaxis", x_axis), ("yaxis", y_axis), ("zaxis", z_axis)):
        # 3D axes support neither `automargin` nor a `standoff`.
        scene[name] = axis | {
            "title": {"text": axis["title"]["text"], "font": {"size": 12}},
            "nticks": 6,
            "tickfont": {"size": 11},
        }
        del scene[name]["automargin"], scene[name]["ticklabelstandoff"]
    return {"scene": scene, "height": 560}


def create_subplots(
    axis_pairs: Sequence[tuple[Spec, Spec]],
    column_count: int,
    column_gap: float,
    row_gap: float = 0.17,
) -> Spec:
    """Return the layout of a grid of subplots, filled row by row.

    axis_pairs: the x axis and y axis of each subplot.
    column_gap, row_gap: fractions of the plot's width and height.
    """
    row_count = math.ceil(len(axis_pairs) / column_count)
    cell_width = (1 + column_gap) / column_count
    cell_height = (1 + row_gap) / row_count
    layout: Spec = {}
    for subplot, (x_axis, y_axis) in enumerate(axis_pairs):
        row, column = divmod(subplot, column_count)
        left = column * cell_width
        top = 1 - row * cell_height
        suffix = _get_axis_suffix(subplot)
        layout[f"xaxis{suffix}"] = x_axis | {
            "anchor": f"y{suffix}",
            "domain": [left, min(1, left + cell_width - column_gap)],
        }
        layout[f"yaxis{suffix}"] = y_axis | {
            "anchor": f"x{suffix}",
            "domain": [max(0, top - cell_height + row_gap), top],
        }
    return layout


def assign_to_subplot(trace: Spec, subplot: int) -> Spec:
    """Return a copy of `trace` that is drawn in the 0-based `subplot`."""
    suffix = _get_axis_suffix(subplot)
    return trace | {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"}


def create_subplot_title(title: str, subplot: int) -> Spec:
    """Return an annotation centered above the 0-based `subplot`."""
    suffix = _get_axis_suffix(subplot)
    return {
        "name": "title",
        "xref": f"x{suffix} domain",
        "yref": f"y{suffix} domain",
        "x": 0.5,
        "y": 1,
        "yanchor": "bottom",
        "text": title,
        "showarrow": False,
    }


def _get_axis_suffix(subplot: int) -> str:
    """Plotly names its axes x, x2, x3 and so on."""
    return str(subplot + 1) if subplot else ""
