"""A chart as plain data. An animated chart has a play button and an epoch slider."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from glassnet.analysis.provenance import Provenance
from glassnet.report.layouts import create_legend
from glassnet.report.style import FOREGROUND_COLOR, Spec

FRAME_MILLISECONDS = 220

_ANIMATED_KEYS = ("x", "y", "z", "value", "text", "hovertext")
_DEFAULT_LAYOUT = {
    "font": {"family": "system-ui, sans-serif", "size": 14, "color": FOREGROUND_COLOR},
    "margin": {"l": 10, "r": 10, "t": 34, "b": 10},
    "legend": create_legend(),
    "hovermode": "closest",
    "height": 420,
    "uirevision": "kept",  # any constant preserves the user's 3D rotation during playback
}
_SLIDER_HEIGHT = 80


@dataclass
class Chart:
    """Plotly traces and a layout, with the analysis result that they show.

    caption: explains how to read the chart.
    numbers: the analysis result.
    frames: the traces of each frame. A static chart has one frame.
    epochs: the epoch of each frame; empty for a static chart.
    provenance: the model and the rows that it describes.
    """

    title: str
    caption: str
    numbers: Any
    layout: Spec
    frames: list[list[Spec]]
    epochs: Sequence[int] = field(default_factory=list)
    provenance: Provenance | None = None

    @classmethod
    def create_animation(
        cls,
        title: str,
        caption: str,
        numbers: Any,
        layout: Spec,
        draw_frame: Callable[[int], list[Spec]],
    ) -> "Chart":
        """Create a chart with the traces `draw_frame(index)` for each of `numbers.epochs`."""
        epochs = numbers.epochs.tolist()
        frames = [draw_frame(index) for index in range(len(epochs))]
        return cls(title, caption, numbers, layout, frames, epochs)

    def to_static_spec(self, frame: int = -1) -> Spec:
        """Return the Plotly figure of one `frame`, without animation controls."""
        return {"data": self.frames[frame], "layout": _DEFAULT_LAYOUT | self.layout}

    def to_spec(self) -> Spec:
        """Return the Plotly figure, which opens at the last frame.

        To keep pages small, the animation frames hold only the attributes that vary.
        """
        spec = self.to_static_spec()
        layout = spec["layout"]
        # For page.js, which has playback controls of its own.
        page_settings = {"plotHeight": layout["height"], "frameMilliseconds": FRAME_MILLISECONDS}
        layout["meta"] = page_settings | layout.get("meta", {})
        if len(self.frames) < 2:
            return spec
        varying_keys = {}  # by trace index
        for trace_index, versions in enumerate(zip(*self.frames, strict=True)):
            keys = [key for key in _ANIMATED_KEYS if _is_varying(versions, key)]
            if keys:
                varying_keys[trace_index] = keys
        spec["frames"] = [
            {
                "name": str(epoch),
                "traces": list(varying_keys),
                "data": [
                    {key: traces[trace_index][key] for key in ["type", *keys]}
                    for trace_index, keys in varying_keys.items()
                ],
            }
            for epoch, traces in zip(self.epochs, self.frames, strict=True)
        ]
        top_padding = 0 if "scene" in self.layout else 52  # clears the x axis of a 2D plot
        layout |= _create_controls(self.epochs, top_padding)
        layout["height"] += _SLIDER_HEIGHT
        return spec


# Alternatives that share one figure on a page. A key holds one label from each group of buttons.
type ChartVariants = Mapping[tuple[str, ...], Chart]


def _is_varying(trace_versions: Sequence[Spec], key: str) -> bool:
    values: list[Any] = [trace.get(key) for trace in trace_versions]
    return any(value is not values[0] and not np.array_equal(value, values[0]) for value in values)


def _create_controls(epochs: Sequence[int], top_padding: int) -> Spec:
    bottom_left = {"x": 0, "y": 0, "xanchor": "left", "yanchor": "top"}
    buttons = {
        "type": "buttons",
        "direction": "left",
        "showactive": False,
        "pad": {"t": top_padding + 22},
        "buttons": [
            _create_animate_action("▶ Play", None, FRAME_MILLISECONDS),
            _create_animate_action("Pause", [None]),
        ],
    }
    slider = {
        "active": len(epochs) - 1,
        "pad": {"t": top_padding, "l": 150},
        "minorticklen": 0,
        "ticklen": 3,
        "currentvalue": {"prefix": "epoch ", "offset": 2},
        "font": {"size": 12},
        "steps": [_create_animate_action(str(epoch), [str(epoch)]) for epoch in epochs],
    }
    return {"updatemenus": [bottom_left | buttons], "sliders": [bottom_left | slider]}


def _create_animate_action(label: str, frame_names: Any, milliseconds: int = 0) -> Spec:
    """Return a button or slider step. `frame_names` None plays all frames, and [None] pauses."""
    options = {
        "frame": {"duration": milliseconds, "redraw": True},
        "transition": {"duration": 0},
        "mode": "immediate",
    }
    return {"label": label, "method": "animate", "args": [frame_names, options]}
