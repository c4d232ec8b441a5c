"""Colors and label text shared by all charts."""

import colorsys
from collections.abc import Sequence
from typing import Any

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.landscape import WeightAddress
from glassnet.report.labels import escape_label

type Spec = dict[str, Any]  # a Plotly figure or a part of one, as plain data

# Okabe and Ito's colors, then some of Paul Tol's: all designed for color-blind readers.
PALETTE = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00",
    "#332288", "#999933", "#882255", "#f0e442", "#555555", "#44aa99",
)  # fmt: skip
BLUE = PALETTE[0]
ORANGE = PALETTE[1]
GREEN = PALETTE[2]
GRAY = "#7b8594"
FOREGROUND_COLOR = "#1c2430"
GRID_COLOR = "#e6e9ee"
HIGHLIGHT_COLOR = "#d55e00"

SEQUENTIAL_COLOR_SCALE = "Viridis"
# For the probability of the second of two classes.
PROBABILITY_COLOR_SCALE = [[0, "#8fc1e0"], [0.5, "#ffffff"], [1, "#f6d48a"]]

# Every axis and color bar writes its numbers in full, unless they have more than nine digits.
NUMBER_FORMAT = {"exponentformat": "power", "minexponent": 9}

_GOLDEN_ANGLE = 0.381966  # as a fraction of the hue circle


def get_color(index: int) -> str:
    """Return the hex color of class or series `index`.

    Beyond the palette, successive hues are a golden angle apart.
    """
    if index < len(PALETTE):
        return PALETTE[index]
    hue = index * _GOLDEN_ANGLE % 1
    lightness = 0.35 + 0.12 * (index % 3)
    channels = colorsys.hls_to_rgb(hue, lightness, 0.6)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def create_class_color_scale(class_count: int) -> list[list[float | str]]:
    """Return a scale for the range -0.5 to `class_count` - 0.5, on which k has class k's color."""
    return [
        [(index + edge) / class_count, get_color(index)]
        for index in range(class_count)
        for edge in (0, 1)
    ]


def format_weight_name(address: WeightAddress, layer_sizes: Sequence[int] = ()) -> str:
    """Return a name such as "w2_13", or "w2_1,3" if an index can have several digits.

    layer_sizes: those of the network, so that all its weights are written in the same way.
    """
    layer, neuron, input_index = address
    separator = "," if max(neuron, input_index, *layer_sizes) > 9 else ""
    return f"w{layer}_{neuron}{separator}{input_index}"


def format_output_label(context: InspectionContext, class_index: int = 1) -> str:
    """Return the escaped axis title for the output, or of two classes for `class_index`."""
    if len(context.classes) == 2:
        return f"probability of {escape_label(context.classes[class_index])}"
    if context.classes:
        return "probability"
    column = context.target.column
    unit = column.value_unit
    return escape_label(f"{column.name} ({unit})" if unit else column.name)
