"""The chart of the minima that random restarts reach."""

from collections import Counter

from glassnet.analysis.connectivity import find_largest_indices
from glassnet.analysis.curvature import FLAT_VALLEY, MINIMUM, SADDLE, SLOPE
from glassnet.analysis.retraining import Minima
from glassnet.report.chart import Chart
from glassnet.report.labels import format_count
from glassnet.report.layouts import assign_to_subplot, create_axis, create_legend, create_subplots
from glassnet.report.style import BLUE, GREEN, ORANGE, Spec
from glassnet.report.traces import create_line

_MAX_BARS = 8
_PHRASES_BY_TYPE = {
    MINIMUM: "in a minimum",
    SADDLE: "at a saddle",
    FLAT_VALLEY: "in a flat valley",
    SLOPE: "on a slope, still descending",
}


def plot_minima(minima: Minima) -> Chart:
    """Plot how often each minimum is reached, beside the cost between two restarts."""
    lines = [
        create_line(minima.steps, minima.line, ORANGE, "as found"),
        create_line(minima.steps, minima.aligned_line, GREEN, "neurons matched first"),
    ]
    traces = [_draw_frequency_bars(minima), *(assign_to_subplot(line, 1) for line in lines)]

    bar_axes = (
        create_axis("fraction of the restarts", tickformat=".0%"),
        create_axis("outcome", autorange="reversed", type="category"),
    )
    is_same_minimum = minima.groups[minima.other] == 0
    line_axes = (
        create_axis(
            "weights on the line between two",
            tickvals=[0, 1],
            ticktext=["the best", "its copy" if is_same_minimum else "the next"],
            range=[-0.12, 1.12],
        ),
        create_axis("cost", rangemode="tozero"),
    )
    layout = create_subplots([bar_axes, line_axes], column_count=2, column_gap=0.12)
    layout["legend"] = create_legend(x=1, xanchor="right")
    caption = (
        f"{len(minima.costs):,} restarts, trained by Adam for {minima.epochs:,} epochs on "
        f"{minima.rows:,} rows, had {format_count(len(minima.shares), 'distinct outcome')}. "
        "Networks that differ only in the order or the sign of their neurons count as one. On the "
        "line between two, a barrier that disappears once the neurons are matched shows that they "
        "are the same solution."
    )
    if minima.types:
        counts = Counter(minima.types).most_common()
        ends = ", ".join(f"{count:,} {_PHRASES_BY_TYPE[name]}" for name, count in counts)
        caption += (
            f" By the slope and curvature at their ends, the restarts stop as follows: {ends}."
        )
    return Chart(
        title="Random restarts", caption=caption, numbers=minima, layout=layout, frames=[traces]
    )


def _draw_frequency_bars(minima: Minima) -> Spec:
    """Return bars for the best minimum, for the most frequent ones, and for all the rest."""
    groups = sorted({0, *find_largest_indices(minima.shares, _MAX_BARS - 1).tolist()})
    labels = []
    for group in groups:
        best = minima.best_restarts[group]
        point_type = f"<br>{minima.types[best]}" if minima.types else ""
        labels.append(f"{group + 1}: cost {minima.costs[best]:.3g}{point_type}")
    fractions = minima.shares[groups].tolist()
    omitted_count = len(minima.shares) - len(groups)
    if omitted_count:
        labels.append(format_count(omitted_count, "other"))
        fractions.append(minima.shares.sum() - sum(fractions))
    return {
        "type": "bar",
        "orientation": "h",
        "x": fractions,
        "y": labels,
        "text": [f"{fraction:.1%}" for fraction in fractions],
        "constraintext": "none",
        "cliponaxis": False,
        "textangle": 0,
        "marker": {"color": BLUE},
        "showlegend": False,
        "name": "",
    }
