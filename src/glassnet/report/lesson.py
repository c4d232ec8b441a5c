"""The experiments of the backpropagation lesson. They compute every number on its page."""

from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from glassnet.analysis.arrays import create_array_context
from glassnet.analysis.context import InspectionContext
from glassnet.analysis.health import compute_health
from glassnet.analysis.retraining import Minima, find_minima
from glassnet.analysis.worked import compute_worked_example
from glassnet.nn.optimizers import SGD, Adam
from glassnet.report.chart import Chart
from glassnet.report.charts import ChartFactory
from glassnet.report.layouts import create_axis
from glassnet.report.lesson_depth import DepthExperiment
from glassnet.report.lesson_optimizers import OptimizerExperiment
from glassnet.report.page import Page
from glassnet.report.style import FOREGROUND_COLOR, Spec, get_color
from glassnet.report.toy_datasets import LECTURE_DATA, LECTURE_INITIAL_WEIGHTS, make_noisy_curve
from glassnet.report.traces import create_line
from glassnet.report.views.minima import plot_minima
from glassnet.report.views.responses import plot_boundary
from glassnet.report.views.worked import RenderedExample, render_worked_example
from glassnet.training.grid_search import GridResult, grid_search
from glassnet.training.network import Network
from glassnet.training.population import Population
from glassnet.training.schedules import Cosine
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_integer, check_range

_CLASS_NAMES = ("outside", "inside")
_NETWORK_OPTIONS: dict[str, Any] = {"reduction": "sum", "dtype": float}
_LANDSCAPE_WEIGHT_PAIRS = [
    ((1, 1, 0), (1, 1, 1)),
    ((1, 2, 0), (1, 2, 1)),
    ((2, 1, 0), (2, 1, 1)),
    ((2, 1, 1), (2, 1, 2)),
]
_DEEP_SIZES = [1, 8, 8, 8, 8, 8, 8, 1]
_RESTART_L2_PENALTY = 0.001
_RESTART_COUNT = 1000


class _MinimaSummary(NamedTuple):
    """What the lesson says about the random restarts.

    corner_counts: of the restarts that reach the best minimum, how many map the "inside" points to
        each corner of hidden space.
    symmetric_copy_count: the number of distinct sign patterns among their weights.
    groups: per minimum, (cost, fraction of the restarts, correctly classified points, type).
    """

    corner_counts: dict[str, int]
    symmetric_copy_count: int
    groups: list[tuple[float, float, int, str]]


class _FirstStep(NamedTuple):
    """The first epoch. Each array has one element per weight."""

    initial_weights: Array
    gradient: Array
    finite_differences: Array
    final_weights: Array


class _ErrorSignals(NamedTuple):
    """δ in deep networks.

    epochs: (frames,).
    deltas: per activation's label, the root mean square of δ, (frames, layers).
    """

    epochs: Array
    deltas: dict[str, Array]


class _RegressionExample(NamedTuple):
    chart: Chart
    network_rmse: float
    linear_rmse: float


class Lesson:
    """A 1-2-1 network trained on six points, and the experiments that `lesson.html` refers to.

    learning_rate, epochs: of the full-batch gradient descent run that the lesson follows.
    """

    def __init__(self, learning_rate: float = 0.5, epochs: int = 300) -> None:
        self.learning_rate = check_range("learning_rate", learning_rate)
        self.epochs = check_integer("epochs", epochs)
        self.network = _create_lecture_network()
        _train_full_batch(self.network, self.learning_rate, self.epochs)

    def get_results(self) -> dict[str, Any]:
        """Return the final weights and cost of gradient descent and of grid search, for JSON."""
        return {
            "descent": {
                "weights": self.network.weights.tolist(),
                "cost": self.network.loss(*LECTURE_DATA),
            },
            "grid": {"weights": self.grid_result.weights.tolist(), "cost": self.grid_result.cost},
        }

    def create_page(self) -> Page:
        """Run all experiments and render the page."""
        with np.errstate(all="ignore"):  # a diverged network is drawn too
            return Page(
                "lesson.html",
                title="How a network learns",
                lesson=self,
                landscape_weight_pairs=_LANDSCAPE_WEIGHT_PAIRS,
                restart_count=_RESTART_COUNT,
                restart_l2_penalty=_RESTART_L2_PENALTY,
            )

    @cached_property
    def grid_result(self) -> GridResult:
        return grid_search(self.network, *LECTURE_DATA, np.linspace(-10, 10, 10))

    @cached_property
    def depth_experiment(self) -> DepthExperiment:
        return DepthExperiment(_DEEP_SIZES)

    @cached_property
    def optimizer_experiment(self) -> OptimizerExperiment:
        return OptimizerExperiment(self._penalized_context, _LANDSCAPE_WEIGHT_PAIRS[0])

    @cached_property
    def descent_charts(self) -> ChartFactory:
        return _create_charts(self.network)

    @cached_property
    def grid_search_charts(self) -> ChartFactory:
        return _create_charts(_create_lecture_network(self.grid_result.weights))

    @cached_property
    def single_neuron_charts(self) -> ChartFactory:
        network = Network.of_sizes([1, 1], output="sigmoid", weights=[0.1, 2], **_NETWORK_OPTIONS)
        _train_full_batch(network, learning_rate=0.5, epochs=10_000)
        return _create_charts(network)

    @cached_property
    def linear_network_charts(self) -> ChartFactory:
        network = _create_lecture_network(hidden_activation="identity")
        _train_full_batch(network, learning_rate=0.05, epochs=300)
        return _create_charts(network)

    @staticmethod
    def relabel_chart(chart: Chart, caption: str, title: str = "") -> Chart:
        """Return `chart` in the lesson's terms, where a loss summed over the points is the cost.

        title: by default that of `chart`.
        """
        layout = deepcopy(chart.layout)
        y_title = layout.get("yaxis", {}).get("title", {})
        if "text" in y_title:
            y_title["text"] = y_title["text"].replace("loss", "cost")
        return replace(chart, title=title or chart.title, caption=caption, layout=layout)

    @staticmethod
    def compute_final_cost(charts: ChartFactory) -> float:
        """Return the cost of the final weights of the network in `charts`."""
        context = charts.context
        return float(context.compute_costs(context.weight_history[-1:], context.get_dataset())[0])

    @staticmethod
    def count_errors(charts: ChartFactory) -> int:
        """Return how many of the six points the network in `charts` misclassifies."""
        predicted_classes = charts.performance.predictions.argmax(axis=1)
        return int(np.count_nonzero(predicted_classes != LECTURE_DATA[1]))

    def compute_first_step(self) -> _FirstStep:
        """Return the weights before and after the first epoch, and its gradient."""
        network = _create_lecture_network()
        initial_weights = network.weights.copy()
        gradient = np.concatenate([layer.ravel() for layer in network.gradient(*LECTURE_DATA)])

        context = self.descent_charts.context
        epsilon = 1e-6
        identity = np.eye(len(initial_weights))
        perturbed = initial_weights + epsilon * np.vstack([identity, -identity])
        costs = context.compute_costs(perturbed, context.get_dataset())
        costs_above, costs_below = np.split(costs, 2)

        _train_full_batch(network, self.learning_rate, epochs=1)
        return _FirstStep(
            initial_weights=initial_weights,
            gradient=gradient,
            finite_differences=(costs_above - costs_below) / (2 * epsilon),
            final_weights=network.weights,
        )

    def render_first_row(self) -> RenderedExample:
        """Render both passes of the first point, at the initial weights."""
        context = self.descent_charts.context
        example = compute_worked_example(context, row=0, learning_rate=self.learning_rate, frame=0)
        return render_worked_example(context, example)

    def render_new_point(self) -> RenderedExample:
        """Render the forward pass of x = 0.55, at the final weights."""
        context = _create_context(self.network, x=[0.55], y=[1])
        example = compute_worked_example(context, row=0, learning_rate=self.learning_rate)
        return render_worked_example(context, example, include_backward=False)

    def plot_learning_rates(self) -> Chart:
        """Plot the cost by epoch at five multiples of the learning rate."""
        rates = [self.learning_rate * multiplier for multiplier in (0.1, 0.4, 1, 2, 6)]
        return self.descent_charts.learning_rates(rates, "sgd", epochs=min(self.epochs, 10_000))

    @cached_property
    def minima(self) -> Minima:
        context = self._penalized_context
        return find_minima(context, starts=_RESTART_COUNT, epochs=15_000, initial_std=3)

    @cached_property
    def _penalized_context(self) -> InspectionContext:
        """Without a penalty there is no minimum: the cost keeps falling as the weights grow."""
        context = self.descent_charts.context
        return replace(context, objective=replace(context.objective, l2=_RESTART_L2_PENALTY))

    def plot_restarts(self) -> Chart:
        """Plot the minima that the random restarts reach."""
        return plot_minima(self.minima)

    def summarize_minima(self) -> _MinimaSummary:
        """Count the symmetric copies of the best minimum, and score every minimum."""
        minima = self.minima
        context = self.descent_charts.context
        is_inside = np.array(LECTURE_DATA[1]) == 1
        predicted_classes = context.compute_outputs(minima.weights, context.x).argmax(axis=2)
        correct_counts = (predicted_classes == is_inside).sum(axis=1)
        groups = [
            (minima.costs[best], fraction, correct_counts[best], minima.types[best])
            for best, fraction in zip(minima.best_restarts, minima.shares, strict=True)
        ]

        best_weights = minima.weights[minima.groups == 0]
        activations = context.compute_activations(best_weights, context.x[is_inside], layer=1)
        nearest_corners = activations.mean(axis=1).round().astype(int)
        corners, counts = np.unique(nearest_corners, axis=0, return_counts=True)
        return _MinimaSummary(
            corner_counts={
                f"({h1}, {h2})": count for (h1, h2), count in zip(corners, counts, strict=True)
            },
            symmetric_copy_count=len(np.unique(np.sign(best_weights), axis=0)),
            groups=groups,
        )

    def compute_success_rates(self) -> dict[str, float]:
        """Return, per training setup, the fraction of restarts that classify every point."""
        x = np.array(LECTURE_DATA[0])
        y = LECTURE_DATA[1]
        initial_weights = np.random.default_rng(0).normal(size=(_RESTART_COUNT, 7))

        def measure_success(
            inputs: Array = x, weight_scale: float = 1, l2: float = 0, **overrides: Any
        ) -> float:
            weights = weight_scale * initial_weights
            population = Population(self.network, range(_RESTART_COUNT), weights=weights, l2=l2)
            options: dict[str, Any] = {"epochs": 300, "batch_size": None, "optimizer": SGD(0.5)}
            population.train(inputs, y, **(options | overrides))
            is_correct = (population(inputs)[..., 0] >= 0.5) == y
            return float(is_correct.all(axis=1).mean())

        reference_label = "Gradient descent with η = 0.5 for 300 epochs, from weights around ±1"
        return {
            reference_label: measure_success(),
            "From weights around ±0.01": measure_success(weight_scale=0.01),
            "From weights around ±10": measure_success(weight_scale=10),
            "With x a hundred times larger": measure_success(inputs=100 * x),
            "With x standardized": measure_success(inputs=(x - x.mean()) / x.std()),
            "With batches of one point": measure_success(batch_size=1),
            "With batches of two points": measure_success(batch_size=2),
            "With an L2 penalty of 0.1": measure_success(l2=0.1),
            "With Adam, and η = 0.1": measure_success(optimizer=Adam(0.1)),
        }

    @staticmethod
    def plot_error_signals() -> Chart:
        """Plot δ by layer in two deep networks that differ in their hidden activation.

        The gradients would not show the effect: on the plateau where the sigmoid network stops,
        the points' terms cancel in every layer.
        """
        deltas = {}
        for label, activation in {"sigmoid": "sigmoid", "ReLU": "relu"}.items():
            network = Network.of_sizes(
                _DEEP_SIZES, activation, "sigmoid", seed=0, **_NETWORK_OPTIONS
            )
            _train_full_batch(network, learning_rate=0.02, epochs=300)
            health = compute_health(_create_context(network, *LECTURE_DATA))
            deltas[label] = health.deltas
        layers = np.arange(1, len(_DEEP_SIZES))

        def draw_frame(frame: int) -> list[Spec]:
            return [
                create_line(layers, values[frame], get_color(index), label)
                | {"mode": "lines+markers"}
                for index, (label, values) in enumerate(deltas.items())
            ]

        exponents = np.log10(list(deltas.values()))
        return Chart.create_animation(
            title="The error signal, layer by layer",
            caption="The typical size of δ over a layer's neurons and the six points. It starts in "
            "the last layer, on the right. Each grid line is a factor of ten.",
            numbers=_ErrorSignals(health.epochs, deltas),
            layout={
                "xaxis": create_axis("layer", dtick=1),
                "yaxis": create_axis("size of δ", exponents, type="log", dtick=1),
            },
            draw_frame=draw_frame,
        )

    @staticmethod
    def fit_noisy_curve() -> _RegressionExample:
        """Fit a network and a straight line to a noisy curve, and score both on test points."""
        rng = np.random.default_rng(0)
        x, y = make_noisy_curve(400, 0.15, rng)
        x_test, y_test = make_noisy_curve(400, 0.15, rng)
        network = Network.of_sizes([1, 16, 16, 16, 1], "tanh", seed=0, dtype=float)
        network.train(x, y, epochs=150, batch_size=20, optimizer=Adam(0.01), schedule=Cosine(150))
        linear_model = np.polynomial.Polynomial.fit(x[:, 0], y, 1)

        context = _create_context(network, x_test, y_test)
        chart = plot_boundary(context, context.variables)
        endpoints = np.array([-3.0, 3.0])
        linear_trace = create_line(
            endpoints, linear_model(endpoints), FOREGROUND_COLOR, "linear regression", dash="dash"
        )
        return _RegressionExample(
            chart=replace(chart, frames=[[*traces, linear_trace] for traces in chart.frames]),
            network_rmse=float(np.sqrt(np.mean((network.predict(x_test) - y_test) ** 2))),
            linear_rmse=float(np.sqrt(np.mean((linear_model(x_test[:, 0]) - y_test) ** 2))),
        )


def _create_lecture_network(
    weights: Any = LECTURE_INITIAL_WEIGHTS, hidden_activation: str = "sigmoid"
) -> Network:
    return Network.of_sizes(
        [1, 2, 1], hidden_activation, "sigmoid", weights=weights, **_NETWORK_OPTIONS
    )


def _train_full_batch(network: Network, learning_rate: float, epochs: int) -> None:
    network.train(*LECTURE_DATA, epochs=epochs, batch_size=None, optimizer=SGD(learning_rate))


def _create_context(network: Network, x: Any, y: Any) -> InspectionContext:
    curves = network.history.get_curves()
    return create_array_context(network.objective, network.weights, curves, x, y, _CLASS_NAMES)


def _create_charts(network: Network) -> ChartFactory:
    return ChartFactory(_create_context(network, *LECTURE_DATA))
