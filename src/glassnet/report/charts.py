"""The charts of one inspection context, with defaults for the columns, layers and weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from glassnet.analysis.context import InspectionContext, Variable
from glassnet.analysis.curvature import MAX_FULL_SPECTRUM_WEIGHTS, compute_curvature
from glassnet.analysis.decisions import compute_interval_coverage, compute_threshold_curves
from glassnet.analysis.diagnosis import Finding, diagnose_training
from glassnet.analysis.health import LayerHealth, compute_health
from glassnet.analysis.landscape import WeightAddress, compute_landscape, find_salient_weights
from glassnet.analysis.performance import (
    Performance,
    PermutationImportance,
    compute_partial_dependence,
    compute_performance,
    compute_permutation_importance,
)
from glassnet.analysis.provenance import Provenance
from glassnet.analysis.retraining import compare_learning_rates, find_minima
from glassnet.analysis.worked import compute_worked_example, find_moderate_error_row
from glassnet.report.chart import Chart, ChartVariants
from glassnet.report.explanation_charts import ExplanationCharts
from glassnet.report.style import format_weight_name
from glassnet.report.views.curvature import plot_curvature
from glassnet.report.views.decisions import plot_intervals, plot_threshold_curves
from glassnet.report.views.diagram import plot_diagram
from glassnet.report.views.effects import plot_partial_dependence, plot_permutation_importance
from glassnet.report.views.hidden import plot_hidden_space, plot_output_surface
from glassnet.report.views.landscape import (
    has_negative_costs,
    plot_cost_slice,
    plot_landscape,
    plot_plane,
)
from glassnet.report.views.minima import plot_minima
from glassnet.report.views.performance import (
    plot_calibration,
    plot_confusion_matrix,
    plot_residuals,
)
from glassnet.report.views.responses import plot_boundary, plot_neurons
from glassnet.report.views.training import plot_health, plot_learning_rates, plot_loss_curves
from glassnet.report.views.worked import RenderedExample, render_worked_example
from glassnet.tabular.recognition import Seen

ColumnSelection = Sequence[str | int] | str | int | None

_MAX_DISPLAYED_LAYERS = 4


class ChartFactory:
    """Creates charts, and caches the analyses that several of them share.

    `Inspection` exposes the view methods, so their names, signatures and docstrings are public.
    """

    def __init__(self, context: InspectionContext) -> None:
        self.context = context

    # Views.

    def mistakes(self) -> Chart:
        """Plot the confusion matrix, or for regression the residuals."""
        plot_mistakes = plot_confusion_matrix if self.context.classes else plot_residuals
        chart = plot_mistakes(self.context, self.performance)
        return replace(chart, provenance=self.context.provenance)

    def calibration(self) -> Chart:
        """Plot the observed against the predicted probabilities or values."""
        chart = plot_calibration(self.context, self.performance)
        return replace(chart, provenance=self.context.provenance)

    def thresholds(self) -> Chart:
        """Plot a binary classifier's precision, recall and F1 against the decision threshold."""
        curves = compute_threshold_curves(self.context, self.performance)
        chart = plot_threshold_curves(self.context, curves)
        return replace(chart, provenance=self.context.provenance)

    def intervals(self, coverage: float = 0.9) -> Chart:
        """Plot a table regressor's prediction intervals, and count the true values within them.

        coverage: the expected fraction of intervals that contain the true value; > 0 and < 1.
        """
        result = compute_interval_coverage(self.context, coverage)
        chart = plot_intervals(self.context, self.performance, result)
        return replace(chart, provenance=self.context.provenance)

    def explanation(self, row: int | None = None) -> Chart:
        """Plot the Shapley values of one prediction as a waterfall.

        row: an index into X, which must be among `rows`; by default the worst error.
        """
        return self.explanation_charts.create_waterfall(row)

    def explanations(self, label: Any = None) -> Chart:
        """Plot the Shapley values of many rows, by column.

        label: the class whose probability is explained; by default the second of two, or else the
            one with the largest effects.
        """
        return self.explanation_charts.create_summary(label)

    def importance(self) -> Chart:
        """Plot the permutation importance of each column."""
        chart = plot_permutation_importance(self.context, self.permutation_importance)
        return replace(chart, provenance=self.context.provenance)

    def effects(self, columns: ColumnSelection = None) -> Chart:
        """Plot the partial dependence: the mean prediction as a function of each column.

        columns: names or 0-based indices; by default the six most important. A date is shown as its
            trend, season, weekday and hour.
        """
        if columns is None:
            columns = self._used_columns[:6]
        chart = plot_partial_dependence(self.context, self._get_variables(columns))
        return replace(chart, provenance=self.context.provenance)

    def diagram(self, gradients: bool = False) -> Chart:
        """Draw the neurons and their connections.

        gradients: whether the line widths show the gradients instead of the weights.
        """
        chart = plot_diagram(self.context, gradients)
        return replace(chart, provenance=self.network_provenance)

    def boundary(self, columns: ColumnSelection = None) -> Chart:
        """Plot the decision boundary, or the fitted curve or surface.

        columns: one or two names or 0-based indices; by default the two most important.
            A date's name selects its trend, and a name such as "day: weekday" one of its cycles.
        """
        chart = plot_boundary(self.context, self._select_axes(columns))
        return replace(chart, provenance=self.network_provenance)

    def neurons(self, layer: int = 1, columns: ColumnSelection = None) -> Chart:
        """Plot the output of each neuron of a hidden layer.

        layer: the hidden layer, counted from 1.
        columns: one or two names or 0-based indices; by default the two most important.
        """
        variables = self._select_axes(columns)
        chart = plot_neurons(self.context, variables, self.context.check_hidden_layer(layer))
        return replace(chart, provenance=self.network_provenance)

    def hidden_space(self, layer: int | None = None) -> Chart:
        """Plot the rows with a hidden layer's outputs as their coordinates.

        layer: the hidden layer, counted from 1; by default the last.
        """
        chart = plot_hidden_space(self.context, self.context.check_hidden_layer(layer))
        return replace(chart, provenance=self.network_provenance)

    def output_surface(self, layer: int | None = None) -> Chart:
        """Plot the network's output as a surface over a hidden layer's outputs.

        layer: the hidden layer, counted from 1; by default the last.
        """
        chart = plot_output_surface(self.context, self.context.check_hidden_layer(layer))
        return replace(chart, provenance=self.network_provenance)

    def loss_curves(self) -> Chart:
        """Plot the training loss and the validation loss by epoch."""
        curves = self.context.curves
        seen: Seen = "some" if np.isfinite(curves.validation_loss).any() else "all"
        provenance = Provenance(self.network_provenance.model, "the rows of its training run", seen)
        return replace(plot_loss_curves(curves), provenance=provenance)

    def health(self) -> Chart:
        """Plot each layer's gradient magnitude, saturation and dead neurons by epoch."""
        chart = plot_health(self._layer_health)
        return replace(chart, provenance=self.network_provenance)

    def cost_along(self, weight: WeightAddress | None = None) -> Chart:
        """Plot the cost and its derivative as functions of one weight.

        weight: (layer, neuron, input), counted from 1, where input 0 is the bias; by default the
            first layer's most salient weight, by its gradient times its range in training.
        """
        address = weight or find_salient_weights(self.context, layer=1)[0]
        chart = plot_cost_slice(self.context, address)
        return replace(chart, provenance=self.network_provenance)

    def landscape(
        self,
        first: WeightAddress | None = None,
        second: WeightAddress | None = None,
        surface: bool = False,
        log: bool = False,
    ) -> Chart:
        """Plot the cost as a function of two weights, recomputed for each epoch.

        first, second: (layer, neuron, input), counted from 1, where input 0 is the bias; by default
            the first layer's two most salient weights.
        surface: whether to draw a 3D surface instead of a contour map.
        log: whether to plot the logarithm of the cost.
        """
        top_weight, second_weight = find_salient_weights(self.context, layer=1)
        first = first or (second_weight if second == top_weight else top_weight)
        second = second or (top_weight if first == second_weight else second_weight)
        landscape = compute_landscape(self.context, first, second)
        chart = plot_landscape(self.context, landscape, (first, second), is_3d=surface, is_log=log)
        return replace(chart, provenance=self.network_provenance)

    def plane(self, principal: bool | None = None) -> Chart:
        """Plot the cost over a plane through the final weights.

        principal: whether the principal directions of the training trajectory span the plane, or
            random ones; by default the principal ones if the model has a training history.
        """
        chart = plot_plane(self.context, self.has_history if principal is None else principal)
        return replace(chart, provenance=self.network_provenance)

    def curvature(self, learning_rate: float | None = None) -> Chart:
        """Plot the Hessian's eigenvalues, and the sharpness by epoch beside its stability limit.

        learning_rate: of plain gradient descent, whose limit is 2 / learning_rate; by default that
            of training, if it was SGD at a constant rate.
        """
        chart = plot_curvature(self.context, compute_curvature(self.context, learning_rate))
        return replace(chart, provenance=self.network_provenance)

    def restarts(self, starts: int | None = None, epochs: int | None = None) -> Chart:
        """Plot the distinct minima that random restarts reach, and the cost between two of them.

        Each end is named a minimum, a saddle, a flat valley, or a slope if it is still descending.

        starts: the number of restarts; by default 64 for up to 100 weights, else 6.
        epochs: the epochs per restart; by default fewer for a larger network.
        """
        chart = plot_minima(find_minima(self.context, starts, epochs))
        return replace(chart, provenance=self._retraining_provenance)

    def learning_rates(
        self,
        rates: Sequence[float] | None = None,
        optimizer: str = "adam",
        epochs: int | None = None,
    ) -> Chart:
        """Plot the loss curves of retraining from the same weights at several learning rates.

        rates: the learning rates; by default five, each ten times the previous.
        optimizer: "adam" or "sgd".
        epochs: the epochs per run; by default fewer for a larger network.
        """
        chart = plot_learning_rates(compare_learning_rates(self.context, rates, optimizer, epochs))
        return replace(chart, provenance=self._retraining_provenance)

    def worked(self, row: int | None = None, learning_rate: float = 0.01) -> RenderedExample:
        """Render the forward pass, backward pass and update of the sample's `row`."""
        if row is None:
            row = find_moderate_error_row(self.context)
        return render_worked_example(
            self.context, compute_worked_example(self.context, row, learning_rate)
        )

    def diagnosis(self) -> list[Finding]:
        """Return the training problems that were detected."""
        return diagnose_training(self.context, self._layer_health)

    # Variants, which a page switches between with buttons.

    def create_layer_variants(self, create_chart: Callable[[int], Chart]) -> ChartVariants:
        """Return `create_chart(layer)` for each of `displayed_layers`."""
        return {(f"layer {layer}",): create_chart(layer) for layer in self.displayed_layers}

    def create_landscape_variants(
        self, weight_pairs: Sequence[tuple[WeightAddress, WeightAddress]] = ()
    ) -> ChartVariants:
        """Return the landscape of each pair, in 2D and 3D, on a logarithmic and a linear scale.

        weight_pairs: by default the most salient pair of the first layer and of the last.
        """
        if not weight_pairs:
            layers = sorted({1, len(self.context.architecture.activations)})
            weight_pairs = [find_salient_weights(self.context, layer) for layer in layers]
        sizes = self.context.architecture.sizes
        variants: dict[tuple[str, ...], Chart] = {}
        landscapes = [compute_landscape(self.context, *pair) for pair in weight_pairs]
        is_signed = any(
            has_negative_costs(self.context, item.costs, item.ball[:, 2]) for item in landscapes
        )
        for pair, landscape in zip(weight_pairs, landscapes, strict=True):
            for is_3d, is_log in product([False, True], [False] if is_signed else [True, False]):
                labels = (
                    " and ".join(format_weight_name(address, sizes) for address in pair),
                    "3D" if is_3d else "map",
                    "logarithmic" if is_log else "linear",
                )
                chart = plot_landscape(self.context, landscape, pair, is_3d, is_log)
                variants[labels] = replace(chart, provenance=self.network_provenance)
        return variants

    def create_report_restarts(self) -> Chart:
        """Return `restarts`, for a large network without the slow classification of the ends."""
        is_small = self.context.architecture.weight_count <= MAX_FULL_SPECTRUM_WEIGHTS
        chart = plot_minima(find_minima(self.context, computes_types=is_small))
        return replace(chart, provenance=self._retraining_provenance)

    def create_plane_variants(self) -> ChartVariants:
        """Return the principal plane, if there is a training history, and a random plane."""
        variants: dict[tuple[str, ...], Chart] = {}
        if self.has_history:
            variants[("principal",)] = self.plane(principal=True)
        variants[("random",)] = self.plane(principal=False)
        return variants

    # Shared analyses and defaults.

    @property
    def displayed_layers(self) -> list[int]:
        """The 1-based hidden layers that a page shows: the first few, and the last."""
        layers = list(range(1, len(self.context.architecture.activations)))
        if len(layers) <= _MAX_DISPLAYED_LAYERS:
            return layers
        return [*layers[: _MAX_DISPLAYED_LAYERS - 1], layers[-1]]

    @property
    def has_history(self) -> bool:
        """Whether there are enough frames for a trajectory."""
        return len(self.context.weight_history) > 2

    @property
    def network_provenance(self) -> Provenance:
        """The provenance of the views that show one network, rather than a whole ensemble."""
        provenance = self.context.provenance
        if not self.context.predict_ensemble:
            return provenance
        return replace(provenance, model=f"one network of {provenance.model}", is_member=True)

    @property
    def _retraining_provenance(self) -> Provenance:
        model = f"a retrained copy of {self.network_provenance.model}"
        return Provenance(model, self.context.provenance.rows, seen="all")

    @cached_property
    def performance(self) -> Performance:
        return compute_performance(self.context)

    @cached_property
    def permutation_importance(self) -> PermutationImportance:
        return compute_permutation_importance(self.context)

    @cached_property
    def explanation_charts(self) -> ExplanationCharts:
        return ExplanationCharts(self.context, self.performance)

    @cached_property
    def _layer_health(self) -> LayerHealth:
        return compute_health(self.context)

    @property
    def _used_columns(self) -> list[int]:
        """The columns by descending importance, without those that have no effect at all."""
        importance = self.permutation_importance
        pairs = zip(importance.columns, importance.increases, strict=True)
        return [column for column, increase in pairs if increase] or importance.columns

    def _get_variables(self, columns: Sequence[str | int] | str | int) -> list[Variable]:
        if isinstance(columns, str | int):
            columns = [columns]
        return [self.context.get_variable(column) for column in columns]

    def _select_axes(self, columns: ColumnSelection) -> list[Variable]:
        if columns is None:
            return self._default_axes
        variables = self._get_variables(columns)
        return [(variable.components or [variable])[0] for variable in variables]

    @cached_property
    def _default_axes(self) -> list[Variable]:
        """The two most important numbers or date components; without two, any type of column."""
        variables = self.context.column_variables
        if len(variables) > 2 or any(variable.is_bounded for variable in variables):
            variables = [self.context.variables[index] for index in self._used_columns]

        ranked = [axis for variable in variables for axis in self._rank_components(variable)]
        preferred = [axis for axis in ranked if axis.component or not axis.categories]
        axes = (preferred if len(preferred) >= 2 else ranked)[:2]
        # Categories go on the y axis, where their names fit.
        return sorted(axes, key=lambda axis: (bool(axis.categories), axis.column_index))

    def _rank_components(self, variable: Variable) -> list[Variable]:
        """Return the components of a date by descending effect, or else only `variable`."""

        def measure_effect(component: Variable) -> float:
            predictions = compute_partial_dependence(self.context, component).predictions
            return float(np.ptp(predictions, axis=0).max())

        ranked = sorted(variable.components, key=measure_effect, reverse=True)
        # Over both trend and season, the rows would lie on a few lines.
        redundant = [axis.component for axis in ranked if axis.component in ("trend", "season")][1:]
        return [axis for axis in ranked if axis.component not in redundant] or [variable]
