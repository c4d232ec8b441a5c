"""A chart as a Plotly figure, for notebooks."""

import html
from functools import partialmethod
from itertools import count
from os import PathLike
from typing import Any

import plotly.graph_objects as go

from glassnet.report.chart import Chart
from glassnet.report.gif import save_gifs
from glassnet.report.labels import escape_label, wrap_label
from glassnet.report.style import Spec

# In characters. They suit a notebook's output, which is at least 700 pixels wide.
_SUBTITLE_LINE_LENGTH = 100
_TITLE_LINE_LENGTH = 28
_TICK_LINE_LENGTH = 24
_MAX_X_TITLE_LENGTH = 50
_MAX_LEGEND_LENGTH = 80

_MAX_WRAPPED_TICKS = 15  # more leave no room for a second line
_LINE_HEIGHT = 16
_AXIS_HEIGHT = 40


class View(go.Figure):
    """A Plotly figure that also exposes its `numbers`, `caption` and `provenance`."""

    @classmethod
    def from_chart(cls, chart: Chart) -> "View":
        """Create the figure of `chart`, with the caption as its subtitle."""
        spec = chart.to_spec()
        layout = spec["layout"]
        text = f"{chart.caption} {chart.provenance}"
        subtitle = wrap_label(escape_label(text, max_length=len(text)), _SUBTITLE_LINE_LENGTH)
        header_height = 67 + _LINE_HEIGHT * subtitle.count("<br>")
        layout["template"] = "none"
        layout["title"] = {
            "text": escape_label(chart.title, 200),
            "subtitle": {"text": subtitle, "font": {"size": 12}},
            "x": 0.01,
            "y": 1,
            "yanchor": "top",
            "pad": {"t": 14},
        }
        layout["height"] += header_height + _AXIS_HEIGHT
        # Copy the margin, which all charts share.
        layout["margin"] = layout["margin"] | {"t": header_height + 50}
        _fit_labels(spec)
        view = cls(spec)
        view._chart = chart
        return view

    @property
    def numbers(self) -> Any:
        """The arrays that the figure shows, as one of the records that the reference lists."""
        return self._chart.numbers

    @property
    def caption(self) -> str:
        """An explanation of how to read the figure."""
        return str(self._chart.caption)

    @property
    def provenance(self) -> Any:
        """The `Provenance` of the figure: which model and which rows it describes."""
        return self._chart.provenance

    # Plotly would play the frames on load and interpolate between them, drawing states that the
    # network never had.
    to_html = partialmethod(go.Figure.to_html, auto_play=False)
    write_html = partialmethod(go.Figure.write_html, auto_play=False)

    def save_gif(self, path: str | PathLike[str]) -> None:
        """Write the animation to `path`. Requires the `gif` extra, and Chrome or Chromium."""
        save_gifs({path: self._chart})


def _fit_labels(spec: Spec) -> None:
    """Wrap or shorten the long labels of `spec`, and move a long legend to the right."""
    layout = spec["layout"]
    for key, axis in layout.items():
        if key.startswith(("xaxis", "yaxis")):
            layout[key] = _fit_axis(axis, is_horizontal=key.startswith("x"))
    annotations = [
        annotation | {"text": wrap_label(annotation["text"], _TITLE_LINE_LENGTH)}
        for annotation in layout.get("annotations", ())
    ]
    layout["annotations"] = annotations
    extra_line_count = max(
        (annotation["text"].count("<br>") for annotation in annotations), default=0
    )
    layout["margin"]["t"] += _LINE_HEIGHT * extra_line_count

    names = [trace["name"] for trace in spec["data"] if trace.get("showlegend")]
    if sum(len(name) + 8 for name in names) > _MAX_LEGEND_LENGTH or (names and annotations):
        has_color_bar = any(trace.get("colorbar") for trace in spec["data"])
        layout["legend"] = layout["legend"] | {"orientation": "v", "y": 1, "yanchor": "top"}
        layout["legend"] |= {"x": 1.2 if has_color_bar else 1.02, "font": {"size": 12}}
        spec["data"] = [
            trace | {"name": wrap_label(trace.get("name", ""), _TICK_LINE_LENGTH)}
            for trace in spec["data"]
        ]


def _fit_axis(axis: Spec, is_horizontal: bool) -> Spec:
    axis = dict(axis)  # subplots may share it
    if "title" in axis:
        text = axis["title"]["text"]
        if is_horizontal:  # the slider is right below it
            text = escape_label(html.unescape(text), _MAX_X_TITLE_LENGTH)
        else:
            text = wrap_label(text, _TITLE_LINE_LENGTH)
        axis["title"] = axis["title"] | {"text": text}
    labels = axis.get("ticktext", ())
    if 0 < len(labels) <= _MAX_WRAPPED_TICKS:
        axis["ticktext"] = [_wrap_in_two_lines(label) for label in labels]
    return axis


def _wrap_in_two_lines(label: str) -> str:
    wrapped_labels = (wrap_label(label, length) for length in count(_TICK_LINE_LENGTH))
    return next(wrapped for wrapped in wrapped_labels if wrapped.count("<br>") < 2)
