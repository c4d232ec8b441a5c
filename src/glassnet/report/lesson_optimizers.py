"""The lesson's comparison of three optimizers on one landscape."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.landscape import WeightAddress, compute_cost_grid
from glassnet.analysis.optimizer_paths import STEP_COUNT, OptimizerPath, compare_optimizers
from glassnet.report.chart import Chart
from glassnet.report.layouts import compute_range, create_grid_axis
from glassnet.report.style import Spec, format_weight_name
from glassnet.report.traces import create_line, create_scatter
from glassnet.report.views.landscape import LOG_COST_LABEL, compute_log_costs, draw_contours
from glassnet.utils.typing import Array

_PATH_COLORS = ("#d55e00", "#cc79a7", "#56b4e9")  # visible on Viridis, and in the legend
_GRID_SIZE = 61
_CONVERGENCE_TOLERANCE = 0.01  # of the lowest cost


class OptimizerComparison(NamedTuple):
    """The paths, over the `costs` (second axis, first axis) at the weights' values in `axes`."""

    epochs: Array  # the step of each frame
    paths: list[OptimizerPath]
    axes: list[Array]
    costs: Array


class OptimizerExperiment:
    """Returns the two weights at `addresses` to their initial values, and trains only those."""

    def __init__(
        self, context: InspectionContext, addresses: tuple[WeightAddress, WeightAddress]
    ) -> None:
        self._context = context
        self._names = [format_weight_name(item, context.architecture.sizes) for item in addresses]
        self._indices = [context.architecture.get_weight_index(*item) for item in addresses]

    @cached_property
    def paths(self) -> list[OptimizerPath]:
        context = self._context
        start = context.weight_history[0, self._indices]
        return compare_optimizers(context, self._indices, start, context.get_dataset())

    def count_steps(self, path: OptimizerPath) -> int | None:
        """Return the step from which `path` stays within 1% of the lowest cost of any path."""
        lowest = min(other.costs.min() for other in self.paths)
        is_above = path.costs > (1 + _CONVERGENCE_TOLERANCE) * lowest
        return None if is_above[-1] else int(np.flatnonzero(is_above).max(initial=-1)) + 1

    def plot_paths(self) -> Chart:
        """Plot the paths over the logarithm of the cost, with one frame per step."""
        context = self._context
        points = np.vstack([path.points for path in self.paths])
        ranges = [compute_range(values, margin=0.15) for values in points.T]
        axes = [np.linspace(low, high, _GRID_SIZE) for low, high in ranges]
        weights = context.weight_history[-1]
        costs = compute_cost_grid(context, weights, self._indices, axes, context.get_dataset())
        log_costs = compute_log_costs(costs)
        contours = draw_contours(axes, log_costs, LOG_COST_LABEL, *compute_range(log_costs, 0))
        steps = np.array([*range(11), *range(12, 21, 2), *range(25, STEP_COUNT + 1, 5)])

        def draw_frame(frame: int) -> list[Spec]:
            traces = [contours]
            for path, color in zip(self.paths, _PATH_COLORS, strict=True):
                x, y = path.points[: steps[frame] + 1].T
                line = create_line(x, y, color, path.name)
                traces.append(line | {"mode": "lines+markers", "marker": {"size": 5}})
                traces.append(create_scatter(x[-1:], y[-1:], color, size=13))
            return traces

        x_axis, y_axis = map(create_grid_axis, self._names, axes)
        return Chart.create_animation(
            title="Three optimizers on one landscape",
            caption="Each dot is a step. The other five weights keep their trained values, so this "
            "landscape does not move.",
            numbers=OptimizerComparison(steps, self.paths, axes, costs),
            layout={"xaxis": x_axis, "yaxis": y_axis, "height": 500},
            draw_frame=draw_frame,
        )
