"""A page of charts as one self-contained HTML file."""

import base64
import json
import re
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from glassnet.report.chart import Chart, ChartVariants
from glassnet.report.gif import save_gifs
from glassnet.report.templating import render_template
from glassnet.utils.atomic_write import write_atomically

_MAX_FLOAT64_ELEMENTS = 200  # larger arrays are stored as float32


class Page:
    """A rendered template, with the charts that it added by calling `add_figure(chart)`.

    charts: every chart on the page, in order.
    animations: the initial chart of each animated figure, by the stem of its GIF file name.
    """

    def __init__(
        self, template_name: str, title: str, show_provenance: bool = False, **variables: Any
    ) -> None:
        self._show_provenance = show_provenance
        self.title = title
        self.charts: list[Chart] = []
        self.animations: dict[str, Chart] = {}
        self._body = render_template(
            template_name, title=title, add_figure=self._add_figure, **variables
        )

    def render_html(self) -> str:
        """Return the HTML document, with the chart data and Plotly inlined."""
        page = render_template(
            "page.html",
            title=self.title,
            body=self._body,
            chart_specs=[_serialize_chart(chart) for chart in self.charts],
            plotly_script=Markup(_read_plotly_script()),
        )
        return str(page)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the HTML document to `path` atomically."""
        content = self.render_html().encode()
        with write_atomically(Path(path)) as stream:
            stream.write(content)

    def save_gifs(self, directory: Path) -> None:
        """Write one GIF per animation to `directory`, creating it if necessary."""
        directory.mkdir(parents=True, exist_ok=True)
        save_gifs({directory / f"{stem}.gif": chart for stem, chart in self.animations.items()})

    def _add_figure(self, content: Chart | ChartVariants) -> Markup:
        """Register the charts of one figure, and return the figure's HTML."""
        charts_by_labels = {(): content} if isinstance(content, Chart) else content
        variants = [
            {
                "labels": labels,
                "chartIndex": chart_index,
                "title": chart.title,
                "caption": chart.caption,
                "provenance": str(chart.provenance) if self._show_provenance else "",
            }
            for chart_index, (labels, chart) in enumerate(
                charts_by_labels.items(), start=len(self.charts)
            )
        ]
        self.charts += charts_by_labels.values()

        initial_chart = next(iter(charts_by_labels.values()))
        if len(initial_chart.frames) > 1:
            slug = re.sub(r"\W+", "-", initial_chart.title.lower()).strip("-")
            self.animations[f"{len(self.animations) + 1:02}-{slug}"] = initial_chart
        button_groups = [
            list(dict.fromkeys(labels)) for labels in zip(*charts_by_labels, strict=True)
        ]
        return render_template("figure.html", variants=variants, button_groups=button_groups)


def _read_plotly_script() -> str:
    """Read the bundle without importing Plotly, which takes longer than a small report."""
    module_spec = find_spec("plotly")
    assert module_spec and module_spec.origin
    return (Path(module_spec.origin).parent / "package_data/plotly.min.js").read_text("utf-8")


def _serialize_chart(chart: Chart) -> Markup:
    text = json.dumps(chart.to_spec(), default=_encode_numpy_value, allow_nan=False)
    # Inside a script element, only "<" could end the data early.
    return Markup(text.replace("<", "\\u003c"))


def _encode_numpy_value(value: Any) -> Any:
    """Convert a scalar to Python's type, and an array to Plotly's base64 typed array."""
    if not isinstance(value, np.ndarray):
        return value.item()
    if value.dtype.kind == "i" and value.max() < 256:
        dtype = "u1"
        stored = value.astype(dtype)
    else:
        dtype = "f8" if value.size <= _MAX_FLOAT64_ELEMENTS else "f4"
        with np.errstate(over="ignore"):
            stored = value.astype(f"<{dtype}")
        stored[~np.isfinite(stored)] = np.nan  # which Plotly draws as a gap
    return {
        "dtype": dtype,
        "bdata": base64.b64encode(stored.tobytes()).decode(),
        "shape": ", ".join(map(str, value.shape)),
    }
