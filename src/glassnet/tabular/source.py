"""The input of a fit: a table in memory, or partitions with a random sample of their rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import polars as pl

from glassnet.cluster.executor import LOCAL_EXECUTOR, Executor, Future
from glassnet.io.files import TableFile, iterate_aligned_chunks, open_files, open_table
from glassnet.io.layout import find_column_indices
from glassnet.io.sample import RowSampler, TableTooLargeError
from glassnet.io.source import ReadOptions, Source
from glassnet.preprocessing.dataset import ColumnRoles, LabeledTable
from glassnet.preprocessing.labels import REGRESSION
from glassnet.preprocessing.reading import read_labeled_table
from glassnet.tabular.config import ExecutionConfig
from glassnet.utils.progress import ProgressBar
from glassnet.utils.sampling import create_sampling_rng

_MAX_CELLS_IN_MEMORY = 60_000_000  # about 1.5 GB
# A sample has this many cells, within a range of rows.
_SAMPLE_CELLS = 6_000_000
_SAMPLE_ROW_RANGE = (5000, 200_000)


class TableSource(NamedTuple):
    """Whatever holds rows stays on `executor`, and is reached through tasks."""

    table: Future  # a `LabeledTable`: all rows, or the sample if there are partitions
    executor: Executor = LOCAL_EXECUTOR
    partitions: Sequence[Future] = ()  # each a `TableFile` or a data frame
    options: ReadOptions = ReadOptions()  # for the partitions

    def count_rows(self) -> int:
        """Return the number of rows in the complete table."""
        return int(self.executor.run_task(attrgetter("total_row_count"), self.table))

    def get_warnings(self) -> list[str]:
        """Return the warnings from reading the table."""
        return list(self.executor.run_task(attrgetter("warnings"), self.table))


def read_files(
    files: list[TableFile],
    roles: ColumnRoles,
    options: ReadOptions,
    execution: ExecutionConfig,
    stream: bool | None,
) -> TableSource:
    """Read `files` into memory, or sample them for streaming.

    stream: None to stream only a table that is too large for memory.
    """
    if not stream:
        max_cell_count = _MAX_CELLS_IN_MEMORY if stream is None else inf
        try:
            with open_files(files, options) as source:
                return TableSource(read_labeled_table(source, roles, max_cell_count))
        except TableTooLargeError:
            pass
    return sample_partitions(files, roles, options, execution)


def sample_partitions(
    partitions: Sequence[Future],
    roles: ColumnRoles,
    options: ReadOptions,
    execution: ExecutionConfig,
) -> TableSource:
    """Read every partition once, and infer the columns and the task from a sample of the rows."""
    executor = execution.executor
    header = executor.run_task(partial(_read_header, options), partitions[0])
    target_index, *_ = find_column_indices(header.column_names, roles.target_names)
    is_local = not executor.is_remote
    with ProgressBar("sampling", len(partitions), execution.show_progress and is_local) as bar:
        task = partial(_sample_partition, header, target_index, bar if is_local else None)
        # A generator, so that this process merges each sample before it takes the next.
        samplers = (
            executor.submit(partial(task, index), partition)
            for index, partition in enumerate(partitions)
        )
        merged = executor.reduce_tree(RowSampler.merge, samplers)
    table = executor.submit(partial(_parse_sample, header, roles), merged)
    return TableSource(table, executor, partitions, options)


def get_partition_name(partition_index: int, partition: object) -> str:
    """Return the name of a partition in messages."""
    if isinstance(partition, TableFile):
        return str(partition.path)
    return f"partition {partition_index}"


def _read_header(options: ReadOptions, partition: object) -> Source:
    """Return a source that has the columns of `partition`, and no rows."""
    with open_table(partition, options) as source:
        return source._replace(iterate_chunks=_iterate_nothing)


def _iterate_nothing(log: object) -> Iterator[pl.DataFrame]:
    return iter(())


def _sample_partition(
    header: Source,
    target_index: int,
    bar: ProgressBar | None,
    partition_index: int,
    partition: object,
) -> RowSampler:
    capacity = int(np.clip(_SAMPLE_CELLS // len(header.column_names), *_SAMPLE_ROW_RANGE))
    sampler = RowSampler(capacity, stratify_column=str(target_index))
    rng = create_sampling_rng(partition_index)
    name = get_partition_name(partition_index, partition)
    with open_table(partition, header.options) as source:
        for chunk in iterate_aligned_chunks(source, header, sampler.log, name):
            sampler.add_chunk(chunk, rng.random(len(chunk)))
            if bar:
                status = f"file {partition_index + 1:,}, row {sampler.partition_sizes[0]:,}"
                bar.update(partition_index, status)
    return sampler


def _parse_sample(header: Source, roles: ColumnRoles, sampler: RowSampler) -> LabeledTable:
    sample = sampler.get_sample(header)
    table = read_labeled_table(sample.source, roles)
    if not table.classes:  # the extra rows of rare targets would bias its mean and its scores
        uniform_sample = replace(sampler, stratify_column=None).get_sample(header)
        if len(uniform_sample.rows) < len(sample.rows):
            sample, task_reason = uniform_sample, table.task_reason
            table = read_labeled_table(sample.source, roles._replace(task=REGRESSION))
            table.task_reason = task_reason
    if len(sample.rows) < sample.row_count:
        exact_warnings = sampler.log.format_messages()
        table.warnings = [
            warning if warning in exact_warnings else f"In the sample: {warning}"
            for warning in table.warnings
        ]
    table.row_numbers = 1 + sample.row_indices[table.row_numbers - 1]
    table.partition_sizes = sampler.partition_sizes
    return table
