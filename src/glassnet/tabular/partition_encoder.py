"""The second pass of a streamed fit: encodes the rows that are not in the sample."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl

from glassnet.engine.interface import Dataset
from glassnet.io.files import open_table
from glassnet.io.parser import ColumnParser
from glassnet.io.source import ReadLog, ReadOptions
from glassnet.preprocessing.categories import CategoryLookup
from glassnet.preprocessing.dataset import LabeledTable, select_rows
from glassnet.preprocessing.duplicates import are_coincidences_rare
from glassnet.tabular.encoding import compute_row_weights
from glassnet.tabular.evaluation import convert_to_matrix
from glassnet.tabular.model import TableModel
from glassnet.tabular.source import get_partition_name
from glassnet.utils.typing import Array

# Maps a slice's numeric columns, y and split columns to a mask of the rows that would leak
# held-out or validation rows into training.
type ExclusionFilter = Callable[[Array, Array, list[pl.Series]], Array]


class PartitionEncoder:
    """Encodes partitions for `model`, without the sampled rows and those that would leak.

    sample: the table's sample, which is already encoded.
    holdout_rows, validation_rows: indices in `sample` of the rows that training must not see.
    """

    def __init__(
        self,
        model: TableModel,
        sample: LabeledTable,
        options: ReadOptions,
        holdout_rows: Array,
        validation_rows: Array,
    ) -> None:
        self._model = model
        self._options = options
        self._split_columns = list(filter(None, (sample.group_column, sample.time_column)))
        sample_weights = compute_row_weights(model.target, sample)
        # The divisor of the sample's own weights, in `create_encoded_dataset`.
        self._mean_weight = (
            1.0 if sample_weights is None else np.delete(sample_weights, holdout_rows).mean()
        )
        unseen_rows = np.concatenate([holdout_rows, validation_rows])
        self._exclusion_filters = _create_filters(model, sample, unseen_rows)
        offsets = np.cumsum([0, *sample.partition_sizes[:-1]])
        indices = sample.row_numbers - 1
        indices_by_partition = np.split(indices, indices.searchsorted(offsets[1:]))
        self._sampled_rows = [
            rows - offset for rows, offset in zip(indices_by_partition, offsets, strict=True)
        ]

    def iterate_slices(
        self, partition_index: int, partition: object, log: ReadLog
    ) -> Iterator[Dataset]:
        """Yield slices of one partition, as the engine takes them.

        log: receives the excluded rows and the irregular cells of the whole partition.
        """
        model = self._model
        sampled_rows = self._sampled_rows[partition_index]
        split_names = [column.name for column in self._split_columns]
        partition_log = ReadLog()
        offset = 0
        with open_table(partition, self._options) as source:
            parsers = [
                ColumnParser(column, source.options, ReadLog(), source.separator)
                for column in self._split_columns
            ]
            for matrix, split_cells, y, has_target, sample_weights in model.read_slices(
                source, partition_log, split_names, include_target=True, expects_missing=True
            ):
                is_kept = has_target & (y >= 0) if model.target.classes else has_target.copy()
                start, end = sampled_rows.searchsorted([offset, offset + len(y)])
                is_kept[sampled_rows[start:end] - offset] = False
                split_series = list(map(ColumnParser.parse, parsers, split_cells))
                for exclusion_filter in self._exclusion_filters:
                    is_kept &= ~exclusion_filter(matrix, y, split_series)
                x = model.encoder.encode(matrix).compress(is_kept, axis=0)
                exposures = select_rows(model.target.get_exposures(matrix), is_kept)
                row_weights = model.target.compute_row_weights(
                    y[is_kept], select_rows(sample_weights, is_kept), exposures
                )
                if row_weights is not None:
                    row_weights /= self._mean_weight
                yield create_block(x, model.target.encode(y[is_kept], exposures), row_weights)
                offset += len(y)
        log.merge(partition_log, get_partition_name(partition_index, partition))


def create_block(x: Array, y: Array, row_weights: Array | None) -> Dataset:
    """Return encoded rows in the dtype of `x`, with `y` as (rows, outputs)."""
    targets = (y[:, None] if y.ndim == 1 else y).astype(x.dtype)
    return Dataset(x, targets, None if row_weights is None else row_weights.astype(x.dtype))


def _create_filters(
    model: TableModel, sample: LabeledTable, unseen_rows: Array
) -> list[ExclusionFilter]:
    filters: list[ExclusionFilter] = []
    if not unseen_rows.size:
        return filters
    if sample.groups is not None and sample.group_column:
        group_lookup = CategoryLookup(sample.group_names, sample.group_column)
        groups = np.setdiff1d(sample.groups, np.delete(sample.groups, unseen_rows))
        filters.append(partial(_is_in_groups, group_lookup, groups))
    if sample.times is not None:
        last_training_time = np.fmax.reduce(np.delete(sample.times, unseen_rows))
        later_times = sample.times[sample.times > last_training_time]
        filters.append(partial(_is_at_or_after, later_times.min(initial=np.inf)))
    if not filters and are_coincidences_rare(sample, unseen_rows):
        matrix = convert_to_matrix(model.encoder, sample.frame[unseen_rows])
        filters.append(partial(_is_duplicate, _hash_rows(matrix, sample.y[unseen_rows])))
    return filters


def _is_in_groups(
    group_lookup: CategoryLookup,
    groups: Array,
    matrix: Array,
    y: Array,
    split_series: list[pl.Series],
) -> Array:
    return np.isin(group_lookup.find_indices(split_series[0]), groups)


def _is_at_or_after(time: float, matrix: Array, y: Array, split_series: list[pl.Series]) -> Array:
    return np.asarray(split_series[-1].to_numpy() >= time)


def _is_duplicate(
    row_hashes: Array, matrix: Array, y: Array, split_series: list[pl.Series]
) -> Array:
    return pl.Series(_hash_rows(matrix, y)).is_in(pl.Series(row_hashes).implode()).to_numpy()


def _hash_rows(matrix: Array, y: Array) -> Array:
    targets = np.atleast_2d(y.T).astype(float)
    columns = {str(index): column for index, column in enumerate([*matrix, *targets])}
    return pl.DataFrame(columns).hash_rows().to_numpy()
