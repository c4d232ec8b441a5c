"""An external shuffle of encoded rows.

The file is a sequence of runs, each shuffled in memory and stored as float32: its x, its y and
any row weights. Block b is the b-th slice of every run, and so a random sample of the table.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import ceil
from os import fsync
from pathlib import Path
from typing import Any

import numpy as np

from glassnet.cluster.executor import LOCAL_EXECUTOR
from glassnet.engine.interface import Dataset
from glassnet.training.blocks import BlockDataset
from glassnet.utils.prefetch import prefetch_iterator
from glassnet.utils.typing import Array

type Slices = Iterable[Sequence[Array]]  # x (rows, inputs), y (rows, outputs) and any weights

_RUN_BYTES = 64 << 20
_BLOCK_BYTES = 32 << 20
_WRITE_ROWS = 8192  # are permuted at a time, so that a run is never copied whole
_ITEM_BYTES = 4


def count_file_bytes(row_count: int, widths: list[int]) -> int:
    """Return the size of a shuffle file whose arrays have `widths` columns."""
    return _ITEM_BYTES * row_count * sum(widths)


def write_shuffle_file(path: Path, slices: Slices) -> dict[str, Array]:
    """Write `slices` to `path`, and return the file's index: its run sizes and total weight."""
    run_sizes = []
    total_weight = 0.0
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for x, y, *weights in prefetch_iterator(_group_into_runs(slices)):
            order = rng.permutation(len(x))
            total_weight += Dataset(x, y, *weights).get_total_weight()
            for array in (x, y, *weights):
                for rows in np.array_split(order, ceil(len(order) / _WRITE_ROWS) or 1):
                    file.write(array.take(rows, axis=0).ravel().data)
            run_sizes.append(len(x))
        file.flush()
        fsync(file.fileno())
    return {"run_sizes": np.array(run_sizes), "total_weight": np.array([total_weight])}


def open_shuffle_file(path: Path, index: dict[str, Array], widths: list[int]) -> BlockDataset:
    """Return the file's blocks, each of which is read when it is used."""
    reader = _BlockReader(path, index["run_sizes"], widths)
    sizes = [int(reader.locate_block(block)[1].sum()) for block in range(len(reader))]
    return BlockDataset(LOCAL_EXECUTOR, reader, sizes, index["total_weight"].item(), slot_count=1)


def _group_into_runs(slices: Slices) -> Iterator[list[Array]]:
    pending: list[Sequence[Array]] = []
    for arrays in slices:
        if sum(x.nbytes for x, *_ in pending) > _RUN_BYTES:
            yield [np.concatenate(parts) for parts in zip(*pending, strict=True)]
            pending = []
        pending.append(arrays)
    yield [np.concatenate(parts) for parts in zip(*pending, strict=True)]


class _BlockReader(Sequence[Dataset]):
    def __init__(self, path: Path, run_sizes: Array, widths: list[int]) -> None:
        self._path = path
        self._run_sizes = run_sizes
        self._widths = widths

    def __len__(self) -> int:
        return ceil(int(self._run_sizes.sum()) * self._widths[0] * _ITEM_BYTES / _BLOCK_BYTES)

    def locate_block(self, block_index: int) -> tuple[Array, Array]:
        """Return the block's first row and its row count within each run."""
        starts, ends = np.outer([block_index, block_index + 1], self._run_sizes) // len(self)
        return starts, ends - starts

    def __getitem__(self, block_index: Any) -> Any:
        if not 0 <= block_index < len(self):
            raise IndexError(block_index)
        starts, row_counts = self.locate_block(block_index)
        offsets = (self._run_sizes.cumsum() - self._run_sizes) * sum(self._widths)
        arrays = []
        for width in self._widths:
            arrays.append(self._read_rows(offsets + starts * width, row_counts, width))
            offsets = offsets + self._run_sizes * width
        x, y, *weights = arrays
        return Dataset(x, y, *map(np.ravel, weights))

    def _read_rows(self, item_offsets: Array, row_counts: Array, width: int) -> Array:
        rows = np.empty((row_counts.sum(), width), np.float32)
        segments = np.split(rows, row_counts.cumsum()[:-1])
        with self._path.open("rb") as file:
            for offset, segment in zip(item_offsets, segments, strict=True):
                file.seek(_ITEM_BYTES * offset)
                if segment.size and file.readinto(segment.data) != segment.nbytes:
                    raise OSError(0, "the file is truncated; delete its directory", str(self._path))
        return rows
