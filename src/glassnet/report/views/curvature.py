"""The chart of the Hessian's spectrum, and of the sharpness during training."""

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.curvature import Curvature
from glassnet.report.chart import Chart
from glassnet.report.layouts import assign_to_subplot, create_axis, create_subplots
from glassnet.report.style import BLUE, GREEN, HIGHLIGHT_COLOR, ORANGE, Spec
from glassnet.report.traces import create_line, create_scatter
from glassnet.report.views.landscape import format_sample_note
from glassnet.utils.formatting import format_number
from glassnet.utils.typing import Array

_MIN_RELATIVE_MAGNITUDE = 1e-7  # smaller eigenvalues are within the error of the Hessian


def plot_curvature(context: InspectionContext, curvature: Curvature) -> Chart:
    """Plot the eigenvalues by rank and, with a training history, the sharpness by epoch."""
    eigenvalues = curvature.eigenvalues
    ranks = np.arange(1, len(eigenvalues) + 1)
    is_visible = np.abs(eigenvalues) > _MIN_RELATIVE_MAGNITUDE * np.abs(eigenvalues).max()
    traces = []
    for name, sign, color in (("curves up", 1, BLUE), ("curves down", -1, ORANGE)):
        if (shown := is_visible & (np.sign(eigenvalues) == sign)).any():
            magnitudes = np.abs(eigenvalues[shown])
            traces.append(create_scatter(ranks[shown], magnitudes, color, name, line={"width": 0}))
    margin = 0.5 + 0.02 * len(ranks)
    rank_axis = create_axis("rank", range=[1 - margin, len(ranks) + margin])
    axis_pairs = [(rank_axis, _create_magnitude_axis(np.abs(eigenvalues[is_visible])))]

    weight_count = context.architecture.weight_count
    count = "All" if len(ranks) == weight_count else f"The largest {len(ranks)} of the"
    caption = (
        f"{count} {weight_count:,} eigenvalues of the Hessian: each is the cost's curvature in one "
        "direction of weight space."
    )
    if zero_count := np.count_nonzero(~is_visible):
        caption += f" {zero_count:,} of them are about 0, and are not drawn."
    if eigenvalues[0] > 0:
        caption += (
            f" The largest, the sharpness, is {format_number(eigenvalues[0])}, so here plain "
            f"gradient descent is stable below a learning rate of {2 / eigenvalues[0]:.3g}."
        )

    limits = curvature.stability_limits
    if len(curvature.epochs) > 1:
        lines = [create_line(curvature.epochs, curvature.sharpness, GREEN, "sharpness")]
        if np.isfinite(limits).any():
            name = "stability limit"
            lines.append(create_line(curvature.epochs, limits, HIGHLIGHT_COLOR, name, dash="dash"))
            caption += (
                " Above the stability limit, 2 / learning rate or more with momentum, full-batch "
                "steps overshoot by more each time, until they reach a flatter region."
            )
        else:
            caption += (
                " No stability limit is drawn, because no constant rate of SGD is recorded; "
                "give learning_rate to draw one."
            )
        traces += [assign_to_subplot(line, 1) for line in lines]
        axis_pairs.append((create_axis("epoch"), create_axis("sharpness", rangemode="tozero")))
    caption += format_sample_note(context, curvature.rows)
    layout = create_subplots(axis_pairs, column_count=len(axis_pairs), column_gap=0.14)
    return Chart("Curvature", caption, numbers=curvature, layout=layout, frames=[traces])


def _create_magnitude_axis(magnitudes: Array) -> Spec:
    title = "size of the eigenvalue"
    if not magnitudes.size or magnitudes.max() < 100 * magnitudes.min():
        return create_axis(title, rangemode="tozero")
    return create_axis(title, np.log10(magnitudes), type="log", dtick=1)
