"""Single-pass uniform row sampling: each row gets a random key, and the smallest keys are kept."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np
import polars as pl

from glassnet.io.numbers import TYPED_PREFIX, to_text
from glassnet.io.source import ReadLog, Source
from glassnet.utils.sampling import create_sampling_rng
from glassnet.utils.typing import Array

_SAMPLE_CELL_COUNT = 1_000_000
_MIN_SAMPLE_ROW_COUNT = 2000
_MAX_KEPT_BYTES = 900_000_000
_MAX_STRATUM_COUNT = 2000
_MIN_ROWS_PER_STRATUM = 3


class TableTooLargeError(Exception):
    """A table has more cells than the caller is willing to load into memory."""


class Sample(NamedTuple):
    """Sampled rows in table order, with their 0-based indices among the table's `row_count`."""

    source: Source
    rows: pl.DataFrame
    row_indices: Array
    row_count: int
    complete_source: Source  # of all rows


@dataclass
class RowSampler:
    """A mergeable reservoir of `capacity` rows.

    stratify_column: if it has few distinct values, some rows of even the rarest one are kept.
    partition_sizes: the number of rows seen in each partition.
    max_key: the largest key that can still be in the sample.
    """

    capacity: int
    stratify_column: str | None = None
    partition_sizes: list[int] = field(default_factory=lambda: [0])
    log: ReadLog = field(default_factory=ReadLog)
    chunks: list[pl.DataFrame] = field(default_factory=list)
    max_key: float = 1.0

    def add_chunk(self, chunk: pl.DataFrame, random_keys: Array) -> None:
        """Add the next rows of the last partition. `random_keys` has shape (rows,), in [0, 1)."""
        indices = sum(self.partition_sizes) + np.arange(len(chunk))
        self.partition_sizes[-1] += len(chunk)
        self._add_candidates(chunk.with_columns(key=random_keys, index=indices))

    def merge(self, other: "RowSampler") -> "RowSampler":
        """Return a sampler of this one's partitions followed by those of `other`."""
        sizes = self.partition_sizes + other.partition_sizes
        log = ReadLog().merge(self.log).merge(other.log)
        merged = RowSampler(self.capacity, self.stratify_column, sizes, log, list(self.chunks))
        merged.max_key = self.max_key
        indices = pl.col("index") + sum(self.partition_sizes)
        merged._add_candidates(other._select_rows().with_columns(indices))
        return merged

    def get_sample(self, source: Source) -> Sample:
        """Return the sample of `source`. Its own source logs what reading the table did."""
        candidates = self._select_rows()
        rows = candidates.drop("key", "index")

        def iterate_chunks(log: ReadLog) -> Iterator[pl.DataFrame]:
            log.merge(self.log)
            yield rows

        sampled = source._replace(iterate_chunks=iterate_chunks)
        indices = candidates["index"].to_numpy()
        return Sample(sampled, rows, indices, sum(self.partition_sizes), source)

    def _add_candidates(self, rows: pl.DataFrame) -> None:
        self.chunks.append(self._filter_by_key(rows))
        if sum(map(len, self.chunks)) > 1.5 * self.capacity:
            self.chunks = [self._select_rows()]

    def _select_rows(self) -> pl.DataFrame:
        """Lower `max_key` to fit the capacity, and return the candidates that remain."""
        rows = _concatenate_chunks(self.chunks)
        if len(rows) > self.capacity:
            self.max_key = np.partition(rows["key"], self.capacity - 1)[self.capacity - 1]
        return self._filter_by_key(rows)

    def _filter_by_key(self, rows: pl.DataFrame) -> pl.DataFrame:
        if self.max_key == 1:
            return rows
        is_selected = rows["key"] <= self.max_key
        if self.stratify_column:
            strata = rows[self.stratify_column]
            counts = strata.filter(is_selected).unique_counts()
            if (counts >= _MIN_ROWS_PER_STRATUM).sum() < strata.n_unique() <= _MAX_STRATUM_COUNT:
                ranks = rows.select(pl.col("key").rank("min").over(self.stratify_column))
                is_selected |= ranks.to_series() <= _MIN_ROWS_PER_STRATUM
        # Copy the strings: views of long ones would keep the buffers of the entire chunk alive.
        return rows.filter(is_selected).with_columns(pl.col(pl.String) + "")


def _concatenate_chunks(chunks: list[pl.DataFrame]) -> pl.DataFrame:
    """Return the rows of `chunks`, in which a column may have another type in each file."""
    for name, *dtypes in zip(chunks[0].columns, *(chunk.dtypes for chunk in chunks), strict=True):
        if len(set(dtypes)) > 1:
            parts = _unify_types([chunk[name] for chunk in chunks])
            chunks = [chunk.with_columns(part) for chunk, part in zip(chunks, parts, strict=True)]
    return pl.concat(chunks, how="vertical_relaxed", rechunk=True)


def _unify_types(parts: list[pl.Series]) -> list[pl.Series]:
    """Return `parts` in types that concatenate without changing a value; if need be, as text."""
    # pandas stores an empty column of any type as floats.
    parts = [part.fill_nan(None) if part.dtype.is_float() else part for part in parts]
    parts = [part if part.count() else pl.Series(part.name, [None] * len(part)) for part in parts]
    if len({_get_type_family(part.dtype) for part in parts if part.count()}) <= 1:
        return parts
    texts = [part if part.dtype == pl.String else to_text(part) for part in parts]
    return [
        (TYPED_PREFIX + text).alias(part.name) if part.dtype.is_float() else text
        for part, text in zip(parts, texts, strict=True)
    ]


def _get_type_family(dtype: pl.DataType) -> object:
    if dtype in (pl.Date, pl.Datetime):
        return pl.Datetime, getattr(dtype, "time_zone", None)
    return pl.Float64 if dtype.is_numeric() or dtype == pl.Boolean else dtype.base_type()


def sample_rows(source: Source, max_cell_count: float = inf, keeps_text: bool = False) -> Sample:
    """Return enough rows for type inference, which is all of a small table.

    Raise `TableTooLargeError` if rows × columns exceeds `max_cell_count`.

    keeps_text: whether to keep a text file's cells in memory for one more pass, if they fit.
    """
    width = max(len(source.column_names), 1)
    sampler = RowSampler(max(_MIN_SAMPLE_ROW_COUNT, _SAMPLE_CELL_COUNT // width))
    rng = create_sampling_rng()
    kept: list[pl.DataFrame] = []
    free_bytes = _MAX_KEPT_BYTES if keeps_text and source.separator else 0.0
    for chunk in source.iterate_chunks(sampler.log):
        sampler.add_chunk(chunk, rng.random(len(chunk)))
        if sampler.partition_sizes[0] * width > max_cell_count:
            raise TableTooLargeError
        free_bytes -= max(chunk.estimated_size(), 16 * len(chunk) * width)  # a view has 16 bytes
        kept = [*kept, chunk] if free_bytes > 0 else []

    def iterate_chunks(log: ReadLog) -> Iterator[pl.DataFrame]:
        if not kept:
            return source.iterate_chunks(log)
        log.merge(sampler.log)
        return (kept.pop(0) for _ in range(len(kept)))  # each is freed once it is parsed

    return sampler.get_sample(source._replace(iterate_chunks=iterate_chunks))
