"""Charts of quantities by epoch."""

import math

import numpy as np

from glassnet.analysis.health import LayerHealth
from glassnet.analysis.retraining import LearningRateSweep
from glassnet.errors import InputError
from glassnet.report.chart import Chart
from glassnet.report.layouts import (
    assign_to_subplot,
    compute_range,
    create_axis,
    create_legend,
    create_subplot_title,
    create_subplots,
)
from glassnet.report.style import GRAY, Spec, get_color
from glassnet.report.traces import create_line
from glassnet.training.history import TrainingCurves
from glassnet.utils.typing import Array

_MAX_CURVE_POINTS = 1000


def plot_loss_curves(curves: TrainingCurves) -> Chart:
    """Plot the training loss and, if it was recorded, the validation loss."""
    if not len(curves.loss):
        raise InputError("this model has no record of its loss")
    losses_by_name = {
        name: losses
        for name, losses in (("training", curves.loss), ("validation", curves.validation_loss))
        if np.isfinite(losses).any()
    }
    traces = [
        _draw_loss_curve(losses, get_color(index), name)
        for index, (name, losses) in enumerate(losses_by_name.items())
    ]
    all_losses = np.concatenate([[np.nan], *losses_by_name.values()])  # there may be no curve
    layout: Spec = {
        "xaxis": create_axis("epoch"),
        "yaxis": _create_loss_axis(all_losses),
        "showlegend": True,
    }
    caption = "Lower is better."
    if "validation" in losses_by_name:
        caption += (
            " If the validation loss rises while the training loss falls, the network is "
            "overfitting: it is memorizing its rows."
        )
    if 0 < curves.kept_epoch < len(curves.loss):
        caption += f" The weights of epoch {curves.kept_epoch}, at the dotted line, were kept."
        vertical_line = {
            "type": "line",
            "x0": curves.kept_epoch,
            "x1": curves.kept_epoch,
            "y0": 0,
            "y1": 1,
            "yref": "paper",
            "line": {"color": GRAY, "dash": "dot"},
        }
        layout["shapes"] = [vertical_line]
    return Chart(
        title="Loss by epoch", caption=caption, numbers=curves, layout=layout, frames=[traces]
    )


def plot_health(health: LayerHealth) -> Chart:
    """Plot one subplot per statistic in `health`, each with one line per layer."""
    # The gradient axis is logarithmic, so zeros become gaps.
    statistics = {"gradient size": np.where(health.gradients > 0, health.gradients, np.nan)}
    y_axes = [_create_log_axis("", statistics["gradient size"])]
    if health.dead.size:  # there are hidden layers
        statistics |= {"saturated outputs": health.saturated, "dead neurons": health.dead}
        y_axes += [create_axis(extent=[0, 1], tickformat=".0%")] * 2

    axis_pairs = [(create_axis("epoch"), y_axis) for y_axis in y_axes]
    layout = create_subplots(axis_pairs, column_count=len(statistics), column_gap=0.07) | {
        "annotations": [
            create_subplot_title(name, subplot) for subplot, name in enumerate(statistics)
        ],
        "height": 380,
        "meta": {"panelHeight": 260},
        "legend": create_legend(y=1.1),
    }
    traces = []
    for subplot, values in enumerate(statistics.values()):
        for layer_index, curve in enumerate(values.T):
            name = f"layer {layer_index + 1}"
            line = create_line(health.epochs, curve, get_color(layer_index), name)
            line |= {"showlegend": subplot == 0, "legendgroup": str(layer_index)}
            traces.append(assign_to_subplot(line, subplot))
    caption = (
        "With plain gradient descent, a layer whose gradient is far below the others' barely "
        "learns; Adam compensates for much of that. An output is saturated "
        "where its activation is flat, as about half are in a healthy ReLU layer; a neuron is dead "
        "if that holds for every row."
    )
    title = "Gradients and neurons, layer by layer"
    return Chart(title=title, caption=caption, numbers=health, layout=layout, frames=[traces])


def plot_learning_rates(sweep: LearningRateSweep) -> Chart:
    """Plot the loss curve of each run in `sweep`."""
    traces = []
    for index, (rate, losses) in enumerate(zip(sweep.rates, sweep.costs.T, strict=True)):
        name = f"{rate:.3g} (diverged)" if np.isnan(losses).any() else f"{rate:.3g}"
        traces.append(_draw_loss_curve(losses, get_color(index), name))

    if np.isfinite(sweep.costs).any():
        # Limit the range, so that a diverging run does not flatten the other curves.
        initial_cost = np.fmin.reduce(sweep.costs[0])
        low = sweep.costs[np.isfinite(sweep.costs)].min()
        low = low if low < 0 else 1e-30  # a user's loss may be negative
        clipped = np.clip(sweep.costs, low, low + 4 * (initial_cost - low))
        y_axis = _create_loss_axis(clipped)
        y_axis["range"] = compute_range(np.log10(clipped) if y_axis["type"] == "log" else clipped)
    else:
        y_axis = _create_loss_axis(sweep.costs)
    layout = {
        "xaxis": create_axis("epoch"),
        "yaxis": y_axis,
        "legend": {"title": {"text": "learning rate"}},
    }
    optimizer = "Adam" if sweep.optimizer == "adam" else "plain gradient descent"
    caption = (
        f"The network is trained again from one start, by {optimizer} on {sweep.rows:,} rows, at "
        "each rate. Too small a rate converges slowly; too large a one oscillates or leaves the "
        "chart."
    )
    title = "Learning rates side by side"
    return Chart(title=title, caption=caption, numbers=sweep, layout=layout, frames=[traces])


def _draw_loss_curve(losses: Array, color: str, name: str) -> Spec:
    indices = np.unique(np.linspace(0, len(losses) - 1, _MAX_CURVE_POINTS).astype(int))
    return create_line(indices + 1, losses[indices], color, name, width=2)


def _create_loss_axis(losses: Array) -> Spec:
    """Return a logarithmic axis if `losses` span a factor of 30 and none is negative."""
    low, high = compute_range(losses[losses > 0], margin=0)
    if low > 0 and high > 30 * low and not (losses < 0).any():
        return _create_log_axis("loss (logarithmic)", losses)
    return create_axis("loss", type="linear")


def _create_log_axis(title: str, values: Array) -> Spec:
    """Return a logarithmic axis with between two and about eight ticks over the `values`."""
    low, high = compute_range(np.log10(values[values > 0]), margin=0)
    decades = high - low
    exponent_format = "none" if -4 < low < high < 6 else "power"
    axis = create_axis(title, type="log", exponentformat=exponent_format, minorloglabels="complete")
    if decades >= 2.5:
        return axis | {"dtick": math.ceil(decades / 8)}
    return axis | {"dtick": "D2"} if decades > 0.7 else axis  # D2 marks 1, 2 and 5
