"""A dataset that is never in one memory: blocks of rows on a cluster's workers, or on disk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from glassnet.cluster.executor import Executor, Future
from glassnet.cluster.partitions import regroup_blocks
from glassnet.engine.interface import Dataset
from glassnet.errors import InputError
from glassnet.nn.architecture import Architecture
from glassnet.training.datasets import check_total_weight
from glassnet.utils.typing import Array

# In a round, each worker slot trains on one block, and the weights are then averaged.
_ROUND_WORK = 2e10  # weights × rows per slot: about a second
# With fewer rounds, the slots' weights diverge too far between averages.
_MIN_ROUNDS_PER_EPOCH = 4
_MIN_TOTAL_ROUNDS_PER_SLOT = 20
_SUFFICIENT_TOTAL_ROUNDS = 120  # for any number of slots
_MIN_BLOCK_ROWS = 256
_MAX_GROUP_ELEMENTS = 1 << 25  # of the blocks that are transferred together


@dataclass
class BlockDataset:
    """Blocks of rows, each a `Dataset` that stays where `executor` computed it."""

    executor: Executor
    blocks: Sequence[Future]
    block_sizes: list[int]  # rows
    total_weight: float
    # Blocks that are trained on concurrently; 0 until each block is a random sample of the rows.
    slot_count: int = 0

    @classmethod
    def from_futures(
        cls, executor: Executor, futures: Sequence[Future], slot_count: int = 0
    ) -> "BlockDataset":
        """Collect futures of `Dataset`, or of None for an empty partition, which is dropped."""
        measurements = executor.gather([executor.submit(_measure_block, f) for f in futures])
        sizes = [row_count for row_count, _ in measurements]
        if not any(sizes):
            raise InputError("x has no rows")
        return cls(
            executor,
            blocks=[future for future, size in zip(futures, sizes, strict=True) if size],
            block_sizes=[size for size in sizes if size],
            total_weight=check_total_weight(sum(weight for _, weight in measurements)),
            slot_count=slot_count,
        )

    @property
    def row_count(self) -> int:
        return sum(self.block_sizes)

    def get_total_weight(self) -> float:
        """Return the sum of the row weights, as `Dataset` does."""
        return self.total_weight

    def sum_over_blocks(self, task: Callable[[Dataset], tuple[Array, ...]]) -> tuple[Array, ...]:
        """Run `task` on every block, and sum each of the arrays that it returns."""
        results = self.executor.gather(self.executor.submit(task, block) for block in self.blocks)
        return tuple(np.sum(terms, axis=0) for terms in zip(*results, strict=True))

    def shuffle_blocks(self, architecture: Architecture, epoch_count: int) -> "BlockDataset":
        """Return the rows assigned to new blocks at random, so that their order does not matter.

        architecture, epoch_count: determine the number of rounds, and so the block size.
        """
        if self.slot_count:
            return self
        executor = self.executor
        layout = executor.run_task(_get_row_layout, self.blocks[0])
        slot_count = max(1, min(executor.slot_count, self.row_count // _MIN_BLOCK_ROWS))
        slot_rows = self.row_count / slot_count

        rounds = max(slot_rows * architecture.weight_count / _ROUND_WORK, _MIN_ROUNDS_PER_EPOCH)
        if slot_count > 1:
            total_rounds = min(_MIN_TOTAL_ROUNDS_PER_SLOT * slot_count, _SUFFICIENT_TOTAL_ROUNDS)
            rounds = max(rounds, total_rounds / max(epoch_count, 1))
        groups_per_slot = ceil(slot_rows * layout.width / _MAX_GROUP_ELEMENTS)
        group_size = ceil(min(rounds, slot_rows / _MIN_BLOCK_ROWS) / groups_per_slot)
        block_count = slot_count * groups_per_slot * group_size

        stacks = [
            executor.submit(partial(_scatter_rows, block_count, seed), block)
            for seed, block in enumerate(self.blocks)
        ]
        shapes = [
            (block_count, ceil(size / block_count), layout.width) for size in self.block_sizes
        ]
        groups = regroup_blocks(executor, stacks, shapes, layout.dtype, group_size)
        blocks = [
            executor.submit(
                partial(_extract_block, layout, block_index),
                group,
                worker_slot=group_index % slot_count,
            )
            for block_index in range(group_size)
            for group_index, group in enumerate(groups)
        ]
        return BlockDataset.from_futures(executor, blocks, slot_count)


type TrainingData = Dataset | BlockDataset


def sum_over_data(
    data: TrainingData, task: Callable[[Dataset], tuple[Array, ...]]
) -> tuple[Array, ...]:
    """Return `task` of a dataset in memory, or the sums of its results on all blocks."""
    return data.sum_over_blocks(task) if isinstance(data, BlockDataset) else task(data)


class _RowLayout(NamedTuple):
    """The columns of a row in transfer: x, then y, then the row weight if there is one."""

    x_width: int
    y_width: int
    is_weighted: bool
    dtype: np.dtype[Any]

    @property
    def width(self) -> int:
        return self.x_width + self.y_width + self.is_weighted


def _measure_block(data: Dataset | None) -> tuple[int, float]:
    return (0, 0.0) if data is None else (data.row_count, data.get_total_weight())


def _get_row_layout(data: Dataset) -> _RowLayout:
    if not isinstance(data.x, np.ndarray):
        raise InputError("mini-batches over Dask partitions need dense rows")
    assert data.y is not None
    return _RowLayout(data.x.shape[1], data.y.shape[1], data.row_weights is not None, data.x.dtype)


def _scatter_rows(block_count: int, seed: int, data: Dataset) -> Array:
    """Return the rows in random order as (block_count, rows per block, width), padded with NaN."""
    rows = np.column_stack([array for array in data if isinstance(array, np.ndarray)])
    padded_count = ceil(data.row_count / block_count) * block_count
    padded = np.full((padded_count, rows.shape[1]), np.nan, rows.dtype)
    padded[np.random.default_rng(seed).permutation(padded_count)[: data.row_count]] = rows
    return padded.reshape(block_count, -1, rows.shape[1])


def _extract_block(layout: _RowLayout, block_index: int, group: Array) -> Dataset:
    rows = group[block_index, ~np.isnan(group[block_index, :, 0])]
    boundaries = [layout.x_width, layout.x_width + layout.y_width]
    x, y, row_weights = map(np.ascontiguousarray, np.split(rows, boundaries, axis=1))
    return Dataset(x, y, row_weights[:, 0] if layout.is_weighted else None)
