"""The rows of the built-in datasets and of a drawing, and their thumbnails."""

from typing import NamedTuple

import numpy as np

from glassnet.lab.encoding import JsonObject
from glassnet.lab.settings import Settings
from glassnet.report import toy_datasets
from glassnet.utils.typing import Array

_ROW_COUNT = 500
_THUMBNAIL_ROW_STEP = 3  # odd, so that alternating classes all appear
_CLASS_NAMES = "ABCDEFGH"
_REGRESSION_PRESETS = ("slope", "bumps", "curve")
_GENERATORS_2D = {
    "circle": toy_datasets.make_circles,
    "xor": toy_datasets.make_xor,
    "blobs": toy_datasets.make_blobs,
    "spiral": toy_datasets.make_spirals,
    "slope": toy_datasets.make_slope,
    "bumps": toy_datasets.make_bumps,
}

type DrawnPoint = tuple[float, float, int]  # (x1, x2, class index)


class PresetRows(NamedTuple):
    """The rows of a preset: x (rows, 1 or 2), y (rows,), and class names unless y is numeric."""

    x: Array
    y: Array
    classes: list[str]


def generate_preset(settings: Settings, drawn_points: list[DrawnPoint]) -> PresetRows:
    """Generate the rows of `settings.data`. Only "drawn" uses `drawn_points`."""
    name = settings.data
    if name == "lecture":
        inputs, labels = toy_datasets.LECTURE_DATA
        return PresetRows(np.array(inputs)[:, None], np.array(labels), ["outside", "inside"])
    class_count = 0 if name in _REGRESSION_PRESETS else settings.classes
    rng = np.random.default_rng(settings.seed)
    if name == "curve":
        x, y = toy_datasets.make_noisy_curve(_ROW_COUNT, 1.5 * settings.noise, rng)
    elif name == "drawn":
        x, y = _convert_drawn_points(drawn_points, class_count, rng)
    else:
        x, y = _GENERATORS_2D[name](_ROW_COUNT, settings.noise, rng, class_count)
    return PresetRows(x, y, list(_CLASS_NAMES[:class_count]))


def create_thumbnails() -> dict[str, JsonObject]:
    """Return a scatter plot of each preset, by name. Over one input, the y-axis is the target."""
    thumbnails = {}
    for name in (*_GENERATORS_2D, "lecture", "curve"):
        x, y, classes = generate_preset(Settings(data=name, noise=0.05), drawn_points=[])
        rows = slice(None, None, _THUMBNAIL_ROW_STEP if len(y) == _ROW_COUNT else 1)
        thumbnails[name] = {
            "coordinates": np.column_stack([x, y])[rows, :2].T.round(2),
            "targets": y[rows].round(2),
            "is_regression": not classes,
        }
    return thumbnails


def _convert_drawn_points(
    drawn_points: list[DrawnPoint], class_count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    # One placeholder per class keeps the dataset non-empty. Each drawn point replaces one.
    x, y = toy_datasets.make_blobs(row_count=class_count, noise=0, rng=rng, class_count=class_count)
    placeholders = [(x1, x2, label) for (x1, x2), label in zip(x, y, strict=True)]
    points = drawn_points + placeholders[len(drawn_points) :]
    rows = np.array([point for point in points if point[2] < class_count] or placeholders)
    return rows[:, :2], rows[:, 2].astype(int)
