"""Interventional Shapley values of any function of rows.

A coalition's value is the mean prediction when its columns are those of the explained row, and the
others those of a background row. Shapley values are linear in that mean, so each background row is
a game of its own. Two savings follow:

- Each game gets its own permutations, so their errors cancel in the mean. With the same
  permutations for all background rows, as in shap, they do not.
- A column in which the two rows agree cannot change the prediction, and needs no evaluation.

Shapes: B background rows, C columns, F numbers per row, K outputs, P permutations, N evaluations.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from math import ceil, comb

import numpy as np

from glassnet.engine.cpu.threads import map_on_cores
from glassnet.errors import InputError
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_integer

MAX_EXACT_COLUMNS = 8
MAX_COLUMNS = 2000  # the cost of a row grows with the square of the column count
DEFAULT_PERMUTATION_COUNT = 200

_BLOCK_CELLS = 200_000  # of the outputs that are held at a time
_CHUNK_CELLS = 32_000  # of the rows of one call to `predict`, so that they stay in the cache
_MIN_CHUNK_ROWS = 256


class Explainer(ABC):
    """Splits each row's prediction, less `base_values` (K,), among the columns.

    is_exact: whether the values are exact, rather than estimates.
    is_parallel: whether to explain one row per core.
    """

    def __init__(
        self, base_values: Array, column_count: int, is_exact: bool, is_parallel: bool = False
    ) -> None:
        self.base_values = base_values
        self.is_exact = is_exact
        self._column_count = column_count
        self.is_parallel = is_parallel

    @abstractmethod
    def explain_row(self, row: Array) -> Array:
        """Return the values (C, K) of `row` (F,)."""

    def explain_rows(self, rows: Array, output_indices: Array | None = None) -> Array:
        """Return the values (rows, C, K) of `rows` (rows, F).

        output_indices: (rows,); if given, the one output of each row to return, as (rows, C).
        """
        shape = (len(rows), self._column_count, len(self.base_values))
        values = np.empty(shape if output_indices is None else shape[:2])

        def fill_row(index: int) -> None:
            outputs = slice(None) if output_indices is None else output_indices[index]
            values[index] = self.explain_row(rows[index])[:, outputs]

        if self.is_parallel:
            map_on_cores(fill_row, range(len(rows)))
        else:
            for index in range(len(rows)):
                fill_row(index)
        return values


class ShapleyExplainer(Explainer):
    """Explains any function, by evaluating it on mixtures of a row and the background rows.

    predict: maps rows (N, F) to outputs (N, K).
    background: (B, F), in the dtype of the rows to explain. NaN is a value like any other.
    permutation_count: of each row's estimate, rounded up to a multiple of 2 B. By default the
        values are exact for up to `MAX_EXACT_COLUMNS` columns.
    is_parallel: whether `predict` may be called from several threads.
    column_groups: each column's indices in a row; by default one each. `predict` must ignore a
        number that is in no group.
    """

    def __init__(
        self,
        predict: Callable[[Array], Array],
        background: Array,
        permutation_count: int | None = None,
        is_parallel: bool = False,
        column_groups: Sequence[Sequence[int]] = (),
    ) -> None:
        groups = column_groups or [[index] for index in range(background.shape[1])]
        check_column_count(len(groups))
        self._grouped_indices = np.concatenate(groups)
        sizes = [len(group) for group in groups]
        self._group_starts = np.cumsum(sizes) - sizes
        self._owners = np.zeros(background.shape[1], int)  # the column of each number
        self._owners[self._grouped_indices] = np.arange(len(groups)).repeat(sizes)
        is_exact = permutation_count is None and len(groups) <= MAX_EXACT_COLUMNS
        if permutation_count is None:
            permutation_count = DEFAULT_PERMUTATION_COUNT
        self._permutation_count = check_integer("permutation_count", permutation_count)
        self._chunk_size = max(_MIN_CHUNK_ROWS, _CHUNK_CELLS // background.shape[1])
        self._predict = predict
        self._background = background
        self._background_outputs = np.asarray(predict(background), float)
        super().__init__(self._background_outputs.mean(axis=0), len(groups), is_exact, is_parallel)

    @np.errstate(all="ignore")  # non-finite predictions give NaN
    def explain_row(self, row: Array) -> Array:
        """Return the values (C, K) of `row` (F,)."""
        is_equal = (self._background == row) | (np.isnan(self._background) & np.isnan(row))
        is_different = np.logical_or.reduceat(
            ~is_equal[:, self._grouped_indices], self._group_starts, axis=1
        )
        compute_values = self._enumerate_coalitions if self.is_exact else self._sample_permutations
        return compute_values(row, is_different)

    def _enumerate_coalitions(self, row: Array, is_different: Array) -> Array:
        """A coalition is an integer, with one bit per column."""
        column_count = self._column_count
        bits = 1 << np.arange(column_count)
        coalitions = np.arange(1 << column_count)
        masks = (coalitions[:, None] & bits) > 0
        equivalents = coalitions & (is_different @ bits)[:, None]  # (B, coalitions)
        games, evaluated = np.nonzero(equivalents == coalitions)

        outputs = np.empty((*equivalents.shape, len(self.base_values)))
        mixed_rows = np.where(masks[:, self._owners][evaluated], row, self._background[games])
        outputs[games, evaluated] = self._predict(mixed_rows)
        means = outputs[np.arange(len(outputs))[:, None], equivalents].mean(axis=0)

        # A difference is 0 where the coalition already has the column.
        differences = means[coalitions | bits[:, None]] - means  # (C, coalitions, K)
        weights = [1 / (column_count * comb(column_count - 1, size)) for size in range(len(bits))]
        coalition_weights = np.append(weights, 0)[masks.sum(axis=1)]
        return np.asarray(np.einsum("csk,s->ck", differences, coalition_weights))

    def _sample_permutations(self, row: Array, is_different: Array) -> Array:
        permutations = self._permutations
        games = np.arange(len(permutations)) % len(self._background)
        totals = np.zeros((self._column_count, len(self.base_values)))
        block_size = ceil(_BLOCK_CELLS / totals.size)
        for start in range(0, len(permutations), block_size):
            block = slice(start, start + block_size)
            totals += self._sum_changes(row, is_different, permutations[block], games[block])
        return totals / len(permutations)

    def _sum_changes(self, row: Array, is_different: Array, orders: Array, games: Array) -> Array:
        """Return the changes in the outputs (C, K) that each column causes, summed over paths.

        A path turns a background row into `row`, one column at a time.

        orders: (paths, C), the position of each column in each path.
        games: (paths,), the index of each path's background row.
        """
        totals = np.zeros((self._column_count, len(self.base_values)))
        # One entry per step that changes a value, sorted by path and then by position.
        sequences = orders.argsort(axis=1, kind="stable")
        paths, positions = np.nonzero(is_different[games[:, None], sequences])
        if not paths.size:
            return totals
        is_first = np.diff(paths, prepend=-1) > 0
        # Every path ends at `row` itself, which only the last one evaluates.
        evaluated = np.flatnonzero(np.append(~is_first[1:], True))

        outputs = np.empty((len(paths), len(self.base_values)))
        number_orders = orders.take(self._owners, axis=1)
        for steps in np.array_split(evaluated, ceil(len(evaluated) / self._chunk_size)):
            masks = number_orders.take(paths[steps], 0) <= positions[steps, None].astype(np.int16)
            background_rows = self._background.take(games[paths[steps]], axis=0)
            outputs[steps] = self._predict(np.where(masks, row, background_rows))
        outputs[:-1][is_first[1:]] = outputs[-1]

        changes = np.diff(outputs, axis=0, prepend=0)
        changes[is_first] = outputs[is_first] - self._background_outputs[games[paths[is_first]]]
        columns = sequences[paths, positions]
        for index, output_changes in enumerate(changes.T):
            totals[:, index] = np.bincount(columns, output_changes, len(totals))
        return totals

    @cached_property
    def _permutations(self) -> Array:
        """The position of each column (P, C). Permutation p is for background row p % B.

        Each is also used reversed, which makes the estimate exact for interactions of two columns.
        """
        background_count = len(self._background)
        column_count = self._column_count
        pair_count = background_count * ceil(self._permutation_count / (2 * background_count))
        forward = np.random.default_rng(0).random((pair_count, column_count)).argsort(axis=1)
        return np.vstack([forward, column_count - 1 - forward]).astype(np.int16)


def check_column_count(column_count: int) -> None:
    """Raise InputError if a model has too many columns to explain."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"Shapley values are limited to {MAX_COLUMNS:,} columns; the model has "
            f"{column_count:,}. Select or reduce the columns before training"
        )
