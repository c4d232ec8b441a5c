"""The axes, grids and data points of the output plot. They do not depend on the weights."""

import numpy as np

from glassnet.analysis import responses
from glassnet.analysis.context import InspectionContext, Variable
from glassnet.lab.axes import describe_axis
from glassnet.lab.datasets import LabDataset
from glassnet.lab.encoding import JsonObject, encode_intensities
from glassnet.lab.reading import replace_option_names
from glassnet.lab.settings import MAX_CLASSES
from glassnet.report.style import get_color
from glassnet.utils.typing import Array

COARSE_RESOLUTION = 20  # grid cells per axis

_FINE_RESOLUTION = 64
_MAX_TRAIN_POINTS = 2000
_MAX_TEST_POINTS = 600
_MAX_CURVES = 50


class Scene:
    """The input space of a dataset, over one or two of its columns.

    columns: the variables that an axis can show. Each component of a date is one.
    coarse_grid, fine_grid: network inputs at the cell centers, of shape (cells, inputs).
    output_range: the (low, high) of the probability or of the regression target.
    """

    def __init__(
        self, dataset: LabDataset, requested_columns: list[int], *, use_fixed_axes: bool
    ) -> None:
        """Plot `requested_columns`, indices into `columns`, or else the most informative columns.

        use_fixed_axes: use the square that holds the 2-D presets instead of the data's ranges.
        """
        context = dataset.train
        self.dataset = dataset
        self.requested_columns = requested_columns
        self.columns = _get_columns(context)
        self.plotted_columns = _select_columns(context, self.columns, requested_columns)
        self.variables = [self.columns[index] for index in self.plotted_columns]
        if use_fixed_axes:
            self.axis_ranges = [np.array([-2.7, 2.7])] * 2
        else:
            self.axis_ranges = [_compute_axis_range(variable) for variable in self.variables]
        fine_resolution = _FINE_RESOLUTION if len(context.classes) < 50 else COARSE_RESOLUTION
        self.coarse_grid = self._create_grid(COARSE_RESOLUTION)
        self.fine_grid = self._create_grid(fine_resolution)
        if context.classes:
            self.output_range = np.array([0, 1])
        else:
            quantiles = [0, 1] if len(self.variables) == 1 else [0.02, 0.98]
            self.output_range = np.quantile(context.truth, quantiles)

    def to_json(self) -> JsonObject:
        """Return the `scene` part of a frame."""
        context = self.dataset.train
        rng = np.random.default_rng(0)
        color_count = max(MAX_CLASSES, len(context.classes))
        return {
            "column_names": [variable.label for variable in self.columns],
            "plotted_columns": self.plotted_columns,
            "axes": list(map(describe_axis, self.variables, self.axis_ranges)),
            "output_range": self.output_range,
            "target_name": context.target.column.name,
            "loss_name": _describe_loss(context),
            "classes": context.classes,
            "class_colors": [get_color(index) for index in range(color_count)],
            "input_names": context.input_names,
            "train": self._encode_points(context, _MAX_TRAIN_POINTS, rng),
            "test": self._encode_points(self.dataset.test, _MAX_TEST_POINTS, rng),
            "can_split": self.dataset.can_split,
            "base_input_names": self.dataset.base_input_names,
            "notes": list(map(replace_option_names, self.dataset.notes)),
        }

    def encode_heatmap(self, outputs: Array) -> JsonObject:
        """Encode `outputs`, of shape (..., outputs), as one intensity per grid cell.

        The intensity is the probability of the predicted class, or the position of the predicted
        value in `output_range`.
        """
        outputs = np.nan_to_num(outputs).reshape(-1, outputs.shape[-1])
        if outputs.shape[1] == 1:
            normalized = (outputs[:, 0] - self.output_range[0]) / (np.ptp(self.output_range) or 1)
            return {"intensities": encode_intensities(normalized)}
        return {
            "class_indices": outputs.argmax(axis=1),
            "intensities": encode_intensities(outputs.max(axis=1)),
        }

    def compute_output(self, context: InspectionContext, weights: Array) -> JsonObject:
        """Evaluate the flat `weights` on `fine_grid`: a heatmap, plus curves over one column."""
        outputs = context.compute_outputs(weights[None], self.fine_grid)[0]
        output = self.encode_heatmap(outputs)
        if len(self.variables) == 1:
            output["curves"] = outputs.T[:_MAX_CURVES]
        return output

    def _create_grid(self, resolution: int) -> Array:
        axes = []
        for variable, (low, high) in zip(self.variables, self.axis_ranges, strict=True):
            centers = low + (high - low) * (np.arange(resolution) + 0.5) / resolution
            axes.append(centers.round() if variable.categories else centers)
        return responses.create_grid_inputs(self.dataset.train, self.variables, axes)

    def _encode_points(
        self, context: InspectionContext | None, max_count: int, rng: np.random.Generator
    ) -> JsonObject:
        if context is None:
            return {"coordinates": [], "targets": [], "row_count": 0}
        coordinates = []
        for variable in self.variables:
            values = _get_values(context, variable)[:max_count]
            jitter = rng.uniform(-0.3, 0.3, len(values))  # separates the rows of one category
            coordinates.append(values + jitter if variable.categories else values.astype(float))
        targets = context.truth[:max_count]
        return {"coordinates": coordinates, "targets": targets, "row_count": len(context.x)}


def _describe_loss(context: InspectionContext) -> str:
    if context.classes:
        return "log loss"
    return "½ squared error" if context.target.scale[0] == 1 else "½ squared error, standardized"


def _get_columns(context: InspectionContext) -> list[Variable]:
    return [
        column for variable in context.variables for column in variable.components or [variable]
    ]


def _get_values(context: InspectionContext, column: Variable) -> Array:
    """Return the values (rows,) of `column`, which may belong to a context with other rows."""
    variable = context.variables[column.column_index]
    components = [other for other in variable.components if other.component == column.component]
    if not components:
        return variable.values
    (component,) = components
    if not column.categories:
        return component.values
    # Each context numbers only the weekdays that occur in its rows.
    indices = [
        column.categories.index(name) if name in column.categories else np.nan
        for name in component.categories
    ]
    return np.take([*indices, np.nan], np.nan_to_num(component.values, nan=-1).astype(int))


def _select_columns(
    context: InspectionContext, columns: list[Variable], requested: list[int]
) -> list[int]:
    all_indices = range(len(columns))
    axis_count = min(2, len(columns))
    if len(requested) == len(set(requested) & set(all_indices)) == axis_count:
        return requested
    ranking = sorted(all_indices, key=lambda index: -_score_variable(context, columns[index]))
    return sorted(ranking[:axis_count])


def _score_variable(context: InspectionContext, variable: Variable) -> float:
    """Return the fraction of the variance of `variable` that the target explains (eta squared).

    A regression target is grouped into quartiles. A categorical variable scores -1.
    """
    if variable.categories:
        return -1
    values = np.nan_to_num(variable.values - variable.typical_value)
    if context.classes:
        groups = context.truth
    else:
        groups = np.searchsorted(np.quantile(context.truth, [0.25, 0.5, 0.75]), context.truth)
    group_means = np.bincount(groups, values) / np.maximum(np.bincount(groups), 1)
    return float(group_means[groups].var() / (values.var() or 1))


def _compute_axis_range(variable: Variable) -> Array:
    # The padding stays below 0.5, so that every grid coordinate rounds to a valid category index.
    padding = 0.49 if variable.categories else 0.0
    low, high = responses.create_grid_values(variable, 2)[[0, -1]].astype(float)
    return np.array([low - padding, high + padding])
