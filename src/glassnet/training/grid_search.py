"""Exhaustive search over a grid of weights."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from glassnet.cluster.connection import connect_executor
from glassnet.engine.interface import Dataset
from glassnet.errors import InputError
from glassnet.training.network import Network
from glassnet.training.objective import Objective
from glassnet.utils.progress import ProgressBar
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_finite, to_float_array

MAX_POINTS = 10**12
_MAX_TIES = 100
_BLOCK_ELEMENTS = 1 << 22  # points × weights that are evaluated in one call
_SHARDS_PER_SLOT = 4


class GridResult(NamedTuple):
    """The result of `grid_search`.

    weights: (M,), the best point; among equally good ones, the first in the grid's order.
    cost: the network's `loss` at that point.
    ties: (up to 100, M), the first points that have this cost within rounding, including `weights`.
    """

    weights: Array
    cost: float
    ties: Array


def grid_search(
    network: Network,
    x: ArrayLike,
    y: ArrayLike,
    values: ArrayLike | Sequence[ArrayLike],
    row_weights: ArrayLike | None = None,
    progress: bool = True,
    client: Any = None,
) -> GridResult:
    """Evaluate every combination of `values` as the weights, and return the best as a `GridResult`.

    The grid may have up to 10¹² points. Memory use does not grow with their number.

    network: provides the layers and the cost. It is not changed.
    x, y, row_weights: the data, as arrays shaped as for `Network.train`.
    values: the values to try: one list for all weights, or one list per weight.
    progress: whether to show a progress bar on a terminal.
    client: a Dask client or scheduler address, whose workers then each search part of the grid.
    """
    objective = network.objective
    data = objective.prepare_dataset(x, y, row_weights)
    axes = _check_axes(values, objective)
    point_count = _count_points(axes)
    if point_count > MAX_POINTS:
        raise InputError(
            f"the grid has about 10^{math.log10(point_count):.0f} points; the limit is 10^12. "
            "Use fewer values"
        )
    with (
        connect_executor(client) as executor,
        ProgressBar("searching the grid", point_count, progress) as bar,
    ):
        shard_count = _SHARDS_PER_SLOT * executor.slot_count if executor.is_remote else 1
        report_progress = None if executor.is_remote else bar.update
        data_future = executor.broadcast(data)
        futures = [
            executor.submit(
                partial(_search_shard, objective, axes, shard_index, shard_count, report_progress),
                data_future,
                worker_slot=shard_index,
            )
            for shard_index in range(shard_count)
        ]
        best = _BestPoints.create_empty(objective)
        for completed_count, future in enumerate(futures, start=1):
            (shard_best,) = executor.gather([future])
            best = best.merge_with(shard_best.weights, shard_best.costs)
            bar.update(point_count * completed_count / shard_count)
    if not best.costs.size or not math.isfinite(best.costs[0]):
        raise InputError("the cost overflows at every point of the grid")
    return GridResult(best.weights[0], float(best.costs[0]), best.weights)


class _BestPoints(NamedTuple):
    """The points whose costs equal the minimum so far, within rounding."""

    weights: Array  # (points, M)
    costs: Array

    @classmethod
    def create_empty(cls, objective: Objective) -> "_BestPoints":
        return cls(np.empty((0, objective.architecture.weight_count), objective.dtype), np.empty(0))

    def merge_with(self, weights: Array, costs: Array) -> "_BestPoints":
        """Return the best of these points and the given ones, which come later in the grid."""
        tolerance = 100 * float(np.finfo(weights.dtype).eps)
        new_minimum = float(np.fmin.reduce(costs, initial=np.inf))
        minimum = min(new_minimum, float(self.costs.min(initial=np.inf)))
        threshold = minimum * (1 + math.copysign(tolerance, minimum))  # a user's loss may be < 0
        if new_minimum > threshold:
            return self
        old = self.costs <= threshold
        new = np.flatnonzero(costs <= threshold)[:_MAX_TIES]
        return _BestPoints(
            np.concatenate([self.weights[old], weights[new]])[:_MAX_TIES],
            np.concatenate([self.costs[old], costs[new]])[:_MAX_TIES],
        )


def _check_axes(values: Any, objective: Objective) -> list[Array]:
    """Return one array of values per weight."""
    weight_count = objective.architecture.weight_count
    is_nested = isinstance(values, Sequence | np.ndarray) and any(
        np.ndim(item) for item in values[:weight_count]
    )
    axes = [
        check_finite("values", to_float_array("values", axis, objective.dtype))
        for axis in (values if is_nested else [values])
    ]
    if not is_nested:
        axes *= weight_count
    if len(axes) != weight_count or any(axis.ndim != 1 or not axis.size for axis in axes):
        raise InputError(
            f"values must be one list of numbers, or one for each of {weight_count} weights"
        )
    return axes


def _count_points(axes: list[Array]) -> int:
    return math.prod(map(len, axes))


def _search_shard(
    objective: Objective,
    axes: list[Array],
    shard_index: int,
    shard_count: int,
    report_progress: Callable[[int], None] | None,
    data: Dataset,
) -> _BestPoints:
    best = _BestPoints.create_empty(objective)
    evaluated_count = 0
    for block in _iterate_blocks(axes, shard_index, shard_count):
        best = best.merge_with(block, objective.compute_costs(block, data))
        evaluated_count += len(block)
        if report_progress:
            report_progress(evaluated_count)
    return best


def _iterate_blocks(axes: list[Array], shard_index: int, shard_count: int) -> Iterator[Array]:
    """Yield one shard of the grid as blocks of (points, M), all in the same buffer.

    The inner axes run through all their values within a block, so they are written only once.
    """
    capacity = max(1, _BLOCK_ELEMENTS // len(axes))
    first_inner = len(axes)
    while first_inner and _count_points(axes[first_inner - 1 :]) <= capacity:
        first_inner -= 1
    outer_count = _count_points(axes[:first_inner])
    inner_count = _count_points(axes[first_inner:])
    outer_per_block = min(outer_count, capacity // inner_count)

    buffer = np.empty((len(axes), outer_per_block, inner_count), axes[0].dtype)
    for axis_index in range(first_inner, len(axes)):
        period = np.repeat(axes[axis_index], _count_points(axes[axis_index + 1 :]))
        buffer[axis_index] = np.tile(period, inner_count // len(period))

    block_starts = range(0, outer_count, outer_per_block)
    first_block = len(block_starts) * shard_index // shard_count
    end_block = len(block_starts) * (shard_index + 1) // shard_count
    for start in block_starts[first_block:end_block]:
        # The outer axes are the digits of a mixed-radix counter.
        counters = np.arange(start, min(start + outer_per_block, outer_count))
        block = buffer[:, : len(counters)]
        for axis_index in reversed(range(first_inner)):
            counters, digits = np.divmod(counters, len(axes[axis_index]))
            block[axis_index] = axes[axis_index][digits, None]
        yield block.reshape(len(axes), -1).T
