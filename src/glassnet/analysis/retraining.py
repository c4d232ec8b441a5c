"""Retraining of the inspected network, from random restarts and at other learning rates."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.curvature import classify_point
from glassnet.analysis.layers import compute_outgoing_weights
from glassnet.analysis.symmetry import NeuronMatch, align_weights, match_layers
from glassnet.engine.interface import Dataset
from glassnet.nn.initialization import initialize_constants, initialize_layers
from glassnet.nn.optimizers import SGD, Adam
from glassnet.training.history import History
from glassnet.training.schedules import Cosine
from glassnet.training.trainable import Trainable
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_choice, check_integer

_BATCH_SIZE = 32
_WORK_BUDGET = 6e9  # weights × rows × passes per view
# Matched neurons count as equal up to this fraction of the standard deviation of their layer's
# contributions.
_MATCH_TOLERANCE = 0.25
_COST_TOLERANCE = 0.01  # as a fraction of the initial cost, measured from that of a perfect fit


class Minima(NamedTuple):
    """The results of random restarts, by ascending cost, without those that diverged.

    weights: (restarts, M).
    costs: (restarts,).
    groups: (restarts,), the index of the minimum that each reached. Minimum 0 has the lowest cost.
    shares: (minima,), the fraction of all restarts that reached each minimum.
    steps: (points,), interpolation coefficients from 0, the best restart, to 1, restart `other`.
    line: (points,), the cost at those interpolated weights.
    aligned_line: (points,), the same after permuting and flipping the neurons of `other` to match.
    other: the index of the restart at the far end of the line.
    rows: the number of leading sample rows that were trained on.
    epochs: the number of epochs trained.
    types: per restart, "minimum", "saddle", "flat valley", or "slope" if it is still descending.
    """

    weights: Array
    costs: Array
    groups: Array
    shares: Array
    steps: Array
    line: Array
    aligned_line: Array
    other: int
    rows: int
    epochs: int
    types: tuple[str, ...] = ()

    @property
    def best_restarts(self) -> Array:
        """(minima,): the index of the restart with the lowest cost in each minimum."""
        return np.unique(self.groups, return_index=True)[1]


class LearningRateSweep(NamedTuple):
    """Training runs that differ only in the learning rate.

    rates: (rates,).
    costs: (epochs, rates); NaN from the epoch in which a run diverged.
    optimizer: "adam" or "sgd".
    rows: the number of leading sample rows that were trained on.
    """

    rates: Array
    costs: Array
    optimizer: str
    rows: int


def find_minima(
    context: InspectionContext,
    starts: int | None = None,
    epochs: int | None = None,
    initial_std: float | None = None,
    computes_types: bool = True,
) -> Minima:
    """Train from random weights with Adam and a cosine schedule, and group equivalent results.

    starts: the number of restarts; by default 64 for a small network, else 6.
    epochs: by default as many as the work budget allows.
    initial_std: the standard deviation of normal initial weights; by default they are Glorot's.
    computes_types: whether to compute `Minima.types`, which is slow for a large network.
    """
    is_small = context.architecture.weight_count <= 100
    starts = check_integer("starts", starts or (64 if is_small else 6), minimum=2)
    dataset, epochs = _plan_training(context, starts, epochs, max_steps=3000)
    weights = _initialize_weights(context, starts)
    if initial_std is not None:
        weights[:] = np.random.default_rng(0).normal(0, initial_std, weights.shape)
        initialize_constants(context.architecture, weights)
    initial_cost = np.fmin.reduce(context.compute_costs(weights, dataset))
    _train_members(
        context,
        weights,
        dataset,
        seeds=np.arange(starts, dtype=np.uint64),
        epochs=epochs,
        optimizer=Adam(0.1 if is_small else 0.01),
        schedule=Cosine(epochs),
    )
    costs = context.compute_costs(weights, dataset)
    order = np.argsort(costs)[: max(2, np.isfinite(costs).sum())]
    weights = weights[order]
    costs = costs[order]

    contributions = _compute_contributions(context, weights)
    floors = context.loss_floors[: dataset.row_count]
    floor = floors.sum() if context.objective.sums_loss else floors.mean()
    cost_scale = initial_cost - (floor if np.isfinite(floor) else costs[0])
    cost_tolerance = _COST_TOLERANCE * cost_scale

    def match_restarts(reference: int, other: int) -> list[NeuronMatch]:
        return match_layers(context.architecture, contributions[reference], contributions[other])

    def is_same_minimum(reference: int, other: int) -> bool:
        if costs[other] - costs[reference] > cost_tolerance:
            return False
        matches = match_restarts(reference, other)
        return all(
            match.distance <= _MATCH_TOLERANCE * contribution.std() + 0.05
            for match, contribution in zip(matches, contributions[reference], strict=True)
        )

    representatives: list[int] = []  # the best restart of each group
    groups = np.empty(len(costs), int)
    for restart in range(len(costs)):
        for group, representative in enumerate(representatives):
            if is_same_minimum(representative, restart):
                groups[restart] = group
                break
        else:
            groups[restart] = len(representatives)
            representatives.append(restart)

    # Interpolate to the most distant copy of the best minimum, or else to the next minimum.
    copies = np.flatnonzero(groups == 0)
    other = int(copies[np.abs(weights[copies] - weights[0]).sum(axis=1).argmax()]) or 1
    matches = match_restarts(0, other)
    aligned_weights = align_weights(context.architecture, weights[other], weights[0], matches)
    steps = np.linspace(0, 1, 41)

    def compute_line_costs(end_weights: Array) -> Array:
        direction = end_weights - weights[0]
        return context.compute_costs_around(weights[0], direction[None], steps[:, None], dataset)

    return Minima(
        weights=weights,
        costs=costs,
        groups=groups,
        shares=np.bincount(groups) / starts,
        steps=steps,
        line=compute_line_costs(weights[other]),
        aligned_line=compute_line_costs(aligned_weights),
        other=other,
        rows=dataset.row_count,
        epochs=epochs,
        types=tuple(
            classify_point(context.objective, end, dataset, cost_scale)
            for end in (weights if computes_types else ())
        ),
    )


def compare_learning_rates(
    context: InspectionContext,
    rates: Sequence[float] | None = None,
    optimizer: str = "adam",
    epochs: int | None = None,
) -> LearningRateSweep:
    """Train once per learning rate, from the network's initial weights if they were recorded.

    rates: by default five, each ten times the previous.
    optimizer: "adam" or "sgd".
    epochs: by default as many as the work budget allows.
    """
    is_adam = check_choice("optimizer", optimizer, ("adam", "sgd")) == "adam"
    if rates is None:
        learning_rates = np.geomspace(1e-4, 1, 5) * (1 if is_adam else 10)
    else:
        learning_rates = np.array(rates, float)
    run_count = len(learning_rates)
    dataset, epochs = _plan_training(context, run_count, epochs, max_steps=400)
    history = _train_members(
        context,
        np.tile(create_untrained_weights(context, 1), (run_count, 1)),
        dataset,
        seeds=np.zeros(run_count, np.uint64),  # every run gets the same batches
        epochs=epochs,
        optimizer=Adam(learning_rates) if is_adam else SGD(learning_rates),
    )
    return LearningRateSweep(
        rates=learning_rates, costs=history.loss, optimizer=optimizer, rows=dataset.row_count
    )


def _compute_contributions(context: InspectionContext, weights: Array) -> list[list[Array]]:
    """Return centered outputs × outgoing weight norms (rows, neurons), by member and hidden layer.

    A neuron that is constant or has no outgoing weights thus does not distinguish two networks.
    """
    x = context.x[:100]
    hidden_layers = range(1, len(context.architecture.sizes) - 1)
    outputs = [context.compute_activations(weights, x, layer) for layer in hidden_layers]
    centered = [values - values.mean(axis=1, keepdims=True, dtype=float) for values in outputs]
    contributions = []
    for member, member_weights in enumerate(weights):
        matrices = compute_outgoing_weights(context.objective, member_weights, x)[1:]
        layers = zip(centered, matrices, strict=True)
        contributions.append(
            [values[member] * np.linalg.norm(matrix, axis=0) for values, matrix in layers]
        )
    return contributions


def _plan_training(
    context: InspectionContext, member_count: int, epochs: int | None, max_steps: int
) -> tuple[Dataset, int]:
    """Return the rows to train on, and the epoch count.

    By default the epochs amount to `max_steps` batches, within the work budget but at least ten.
    """
    passes_per_epoch = 3 * member_count  # a training step costs about three forward passes
    dataset = context.get_dataset(passes=20 * passes_per_epoch, max_rows=512)
    if epochs is not None:
        return dataset, check_integer("epochs", epochs)
    budget_epochs = _WORK_BUDGET / (passes_per_epoch * dataset.row_count * context.work_per_row)
    steps_per_epoch = math.ceil(dataset.row_count / _BATCH_SIZE)
    return dataset, max(10, int(min(budget_epochs, max_steps / steps_per_epoch)))


def create_untrained_weights(context: InspectionContext, member_count: int) -> Array:
    """Return the recorded initial weights (1, M), or else random ones (`member_count`, M)."""
    if len(context.epochs) > 1 and context.epochs[0] == 0:
        return context.weight_history[:1]
    return _initialize_weights(context, member_count)


def _initialize_weights(context: InspectionContext, member_count: int) -> Array:
    """Return Glorot weights (members, M). Embeddings keep the values of the first frame."""
    weights = np.tile(context.weight_history[0], (member_count, 1))
    initializers = ["glorot"] * len(context.architecture.activations)
    initialize_layers(context.architecture, weights, np.arange(member_count), initializers)
    return weights


def _train_members(
    context: InspectionContext, weights: Array, dataset: Dataset, seeds: Array, **options: Any
) -> History:
    """Train `weights` (members, M) in place, passing `options` to `Trainable.train`."""
    members = Trainable(context.objective, weights, seeds, History(len(weights), 0))
    assert isinstance(dataset.x, np.ndarray)
    options |= {"batch_size": _BATCH_SIZE, "row_weights": dataset.row_weights}
    return members.train(dataset.x, dataset.y, **options)
