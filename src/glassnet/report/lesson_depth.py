"""The lesson's experiment on layer norm and residual connections in a deep network."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from glassnet.nn.optimizers import SGD
from glassnet.report.chart import Chart
from glassnet.report.layouts import (
    assign_to_subplot,
    create_axis,
    create_subplot_title,
    create_subplots,
)
from glassnet.report.style import get_color
from glassnet.report.toy_datasets import LECTURE_DATA
from glassnet.report.traces import create_line
from glassnet.training.network import Network
from glassnet.training.population import Population
from glassnet.utils.typing import Array

_SEED_COUNT = 8
_EPOCHS = 750
_LEARNING_RATE = 0.02
_DISTANCES = np.linspace(-3, 3, 61)
# By label, (layer_norm, residual).
_VARIANTS = {
    "neither": (False, False),
    "layer norm": (True, False),
    "residual connections": (False, True),
    "both": (True, True),
}


class VariantResult(NamedTuple):
    """The measurements of one architecture. All but `costs` are at the initial weights.

    deltas: (seeds, layers), the root mean square of δ.
    cost_changes: (seeds, distances), after moving the first layer's weights against their gradient.
    costs: (seeds, epochs), the cost at the start of each epoch.
    correct_counts: (seeds,), the points that the trained network classifies correctly.
    """

    deltas: Array
    cost_changes: Array
    costs: Array
    correct_counts: Array


class DepthExperiment:
    """Sigmoid networks of `sizes` with neither option, each one, and both, from the same seeds."""

    seed_count = _SEED_COUNT
    epochs = _EPOCHS
    learning_rate = _LEARNING_RATE

    def __init__(self, sizes: Sequence[int]) -> None:
        self.results = {
            label: _measure_variant(sizes, *options) for label, options in _VARIANTS.items()
        }

    def plot_error_signals(self) -> Chart:
        """Plot each layer's δ, relative to the last layer's."""
        return self._plot_variants(
            "δ at the initial weights",
            "layer",
            "δ, relative to the last layer",
            lambda result: (
                np.arange(1, 1 + result.deltas.shape[1]),
                result.deltas / result.deltas[:, -1:],
            ),
            is_log=True,
        )

    def plot_landscapes(self) -> Chart:
        """Plot the cost along the steepest direction of the first layer's weights."""
        return self._plot_variants(
            "The first layer's landscape",
            "distance moved",
            "change in the cost",
            lambda result: (_DISTANCES, result.cost_changes),
        )

    def plot_costs(self) -> Chart:
        """Plot the cost of every tenth epoch."""
        epochs = np.arange(1, _EPOCHS + 1)
        return self._plot_variants(
            "Training the deep networks",
            "epoch",
            "cost",
            lambda result: (epochs[::10], result.costs[:, ::10]),
        )

    def _plot_variants(
        self,
        title: str,
        x_title: str,
        y_title: str,
        get_curves: Callable[[VariantResult], tuple[Array, Array]],
        is_log: bool = False,
    ) -> Chart:
        """Draw one subplot per variant, and one line per seed. `get_curves` returns x and y."""
        curves = {label: get_curves(result) for label, result in self.results.items()}
        traces = [
            assign_to_subplot(create_line(x, y, get_color(subplot), width=1.5), subplot)
            for subplot, (x, ys) in enumerate(curves.values())
            for y in ys
        ]
        values = np.array([ys for _, ys in curves.values()])
        y_axis = create_axis(y_title, values)
        if is_log:
            y_axis = create_axis(y_title, np.log10(values), type="log", dtick=1)
        axis_pairs = [(create_axis(x_title), y_axis)] * len(curves)
        layout = create_subplots(axis_pairs, column_count=2, column_gap=0.14, row_gap=0.2) | {
            "annotations": [
                create_subplot_title(label, subplot) for subplot, label in enumerate(curves)
            ],
            "height": 560,
            "meta": {"panelHeight": 230},
        }
        return Chart(title=title, caption="", numbers=curves, layout=layout, frames=[traces])


def _measure_variant(sizes: Sequence[int], layer_norm: bool, residual: bool) -> VariantResult:
    network = Network.of_sizes(
        sizes,
        "sigmoid",
        "sigmoid",
        layer_norm=layer_norm,
        residual=residual,
        reduction="sum",
        dtype=float,
    )
    objective = network.objective
    architecture = objective.architecture
    population = Population(network, range(_SEED_COUNT))
    dataset = objective.prepare_dataset(*LECTURE_DATA)
    initial_costs, gradients = objective.compute_costs_and_gradients(population.weights, dataset)
    directions = np.zeros_like(gradients)
    first_gradients = architecture.get_linear_matrices(gradients)[0]
    architecture.get_linear_matrices(directions)[0][:] = -first_gradients
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)

    deltas = []
    moved_costs = []
    for weights, direction in zip(population.weights, directions, strict=True):
        traces = objective.trace_layers(weights, dataset)
        deltas.append([np.sqrt(np.mean(np.asarray(trace.errors) ** 2)) for trace in traces])
        moved_weights = weights + np.outer(_DISTANCES, direction)
        moved_costs.append(objective.compute_costs(moved_weights, dataset))

    optimizer = SGD(_LEARNING_RATE)
    history = population.train(*LECTURE_DATA, epochs=_EPOCHS, batch_size=None, optimizer=optimizer)
    is_correct = (population(LECTURE_DATA[0])[..., 0] >= 0.5) == LECTURE_DATA[1]
    return VariantResult(
        deltas=np.array(deltas),
        cost_changes=np.array(moved_costs) - initial_costs[:, None],
        costs=history.loss.T,
        correct_counts=is_correct.sum(axis=1),
    )
