"""Export of animated charts as GIF files."""

import asyncio
import io
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from glassnet.errors import InputError
from glassnet.report.chart import FRAME_MILLISECONDS, Chart
from glassnet.report.labels import escape_label
from glassnet.report.style import Spec
from glassnet.utils.atomic_write import write_atomically

_WIDTH_PIXELS = 900
_LAST_FRAME_MILLISECONDS = 2000


def save_gifs(charts_by_path: Mapping[Any, Chart]) -> None:
    """Write each chart to its path as a looping GIF, rendered in one headless browser."""
    try:
        import kaleido
        from PIL import Image
    except ModuleNotFoundError:
        raise InputError("GIF export needs two more packages: pip install kaleido pillow") from None

    async def render_gifs() -> None:
        async with kaleido.Kaleido(mathjax=False) as browser:
            for path, chart in charts_by_path.items():
                images = []
                for frame in range(len(chart.frames)):
                    figure = _create_titled_figure(chart, frame)
                    height = figure["layout"]["height"]
                    options = {"format": "png", "width": _WIDTH_PIXELS, "height": height}
                    png = await browser.calc_fig(figure, opts=options)
                    images.append(Image.open(io.BytesIO(png)).convert("RGB"))
                durations = [FRAME_MILLISECONDS] * (len(images) - 1) + [_LAST_FRAME_MILLISECONDS]
                with write_atomically(Path(path)) as stream:
                    images[0].save(
                        stream,
                        "GIF",
                        save_all=True,
                        append_images=images[1:],
                        duration=durations,
                        loop=0,
                    )

    try:
        # `asyncio.run` fails in a thread that has a running event loop, as a notebook's does.
        with ThreadPoolExecutor(1) as executor:
            executor.submit(asyncio.run, render_gifs()).result()
    except kaleido.errors.ChromeNotFoundError:
        raise InputError("GIF export needs Chrome or Chromium; install one of them") from None


def _create_titled_figure(chart: Chart, frame: int) -> Spec:
    title = escape_label(chart.title, 200)
    if chart.epochs:
        title += f": epoch {chart.epochs[frame]}"
    figure = chart.to_static_spec(frame)
    figure["layout"]["title"] = {"text": title, "x": 0.02, "y": 0.96}
    figure["layout"]["margin"] = {"l": 20, "r": 20, "t": 90, "b": 20}
    figure["layout"]["height"] += 70
    return figure
