"""Recognition of a model's training rows, from a summary that does not hold them.

Only feature columns are hashed, never the target. The summary has two parts:

- A checksum of all rows, in any order. It recognizes the same table, also with appended rows.
- A Bloom filter, for any other selection. 1% of all possible rows match it by chance, so listing
  the matches gives almost only false ones. Where too few rows are possible for that, the filter
  covers a single column. Of a large table it holds the rows whose hash is small.
"""

import base64
import math
from typing import Any, Literal, NamedTuple

import numpy as np

from glassnet.nn.hashing import splitmix64
from glassnet.preprocessing.parallel import map_columns, map_row_blocks
from glassnet.utils.typing import Array

type Seen = Literal["all", "none", "some", "unknown"]

_MAX_FILTER_ROWS = 50_000  # 60 kB
_BITS_PER_ROW = 9.6
_PROBE_COUNT = 7
_MIN_POSSIBLE_ROWS_PER_ROW = 10_000  # which gives 100 false matches per training row
_MAX_CHANCE = 0.5  # that a new row matches
_TAIL_PROBABILITY = 0.0005  # a two-sided 99.9% interval
_MAX_INTERVAL_WIDTH = 0.5  # of a fraction that is estimated from a sample
_MAX_UNRESOLVED_FRACTION = 0.1  # of the rows, in a verdict of "all" or "none"


class RowSummary(NamedTuple):
    """What a model stores to recognize its training rows. The field names are in model files.

    row_count: the number of training rows.
    checksum: the sum of their hashes, in hexadecimal; None if only a sample was summarized.
    coverage: the fraction of the training rows that were summarized.
    columns: the indices of the columns that the filter covers.
    hash_limit: the filter checks only the rows whose hash, scaled to 0..1, is at most this.
    filter_row_count: the number of training rows in the filter.
    duplicate_count: how many of them equal another one in `columns`, as a new row may too.
    bits: the filter, in base64.
    """

    row_count: int
    checksum: str | None
    coverage: float
    columns: list[int]
    hash_limit: float
    filter_row_count: int
    duplicate_count: int
    bits: str


class Recognition(NamedTuple):
    """Whether rows match training rows, and the estimated fraction that do; None if unknown."""

    seen: Seen
    fraction: float | None = None


def summarize_rows(matrix: Array, row_count: int) -> dict[str, Any]:
    """Return the fields of a `RowSummary`.

    matrix: the result of `Encoder.to_matrix` for the training rows, or a random sample of them.
    row_count: the number of training rows.
    """
    sample_size = matrix.shape[1]
    filter_columns = _select_filter_columns(matrix)
    row_hashes = _hash_rows(matrix)
    has_all_columns = len(filter_columns) == len(matrix)
    hashes = row_hashes if has_all_columns else _hash_rows(matrix[filter_columns])
    hash_limit = min(1.0, _MAX_FILTER_ROWS / sample_size)
    distinct, counts = np.unique(hashes[hashes / 2.0**64 <= hash_limit], return_counts=True)
    bits = np.zeros(8 * math.ceil(max(len(distinct), 100) * _BITS_PER_ROW / 8), bool)
    bits[_compute_probes(distinct, len(bits))] = True
    return RowSummary(
        row_count=row_count,
        checksum=f"{row_hashes.sum():x}" if sample_size == row_count else None,
        coverage=min(1.0, sample_size / row_count),
        columns=filter_columns,
        hash_limit=hash_limit,
        filter_row_count=int(counts.sum()),
        duplicate_count=int(counts[counts > 1].sum()),
        bits=base64.b64encode(np.packbits(bits).tobytes()).decode(),
    )._asdict()


class RowRecognizer:
    """Compares the rows of a table, batch by batch, with the result of `summarize_rows`."""

    def __init__(self, summary: dict[str, Any]) -> None:
        self._summary = RowSummary(**summary)
        self._bits = np.unpackbits(np.frombuffer(base64.b64decode(self._summary.bits), np.uint8))
        self._row_count = 0
        self._checked_count = 0
        self._match_count = 0
        self._checksum = 0  # of as many leading rows as there were training rows

    def add_batch(self, matrix: Array) -> Array:
        """Count the rows of `matrix`; return a mask (rows,) of those that are certainly new."""
        summary = self._summary
        leading_count = max(0, summary.row_count - self._row_count)
        self._checksum += int(_hash_rows(matrix[:, :leading_count]).sum())

        hashes = _hash_rows(matrix[summary.columns])
        is_checked = hashes / 2.0**64 <= summary.hash_limit
        is_match = self._bits[_compute_probes(hashes, len(self._bits))].all(axis=0)
        self._row_count += len(hashes)
        self._checked_count += int(is_checked.sum())
        self._match_count += int((is_checked & is_match).sum())
        return np.asarray(is_checked & ~is_match & (summary.coverage == 1))

    def get_recognition(self) -> Recognition:
        """Return the verdict on all batches."""
        summary = self._summary
        starts_with_training_rows = f"{self._checksum % 2**64:x}" == summary.checksum
        if starts_with_training_rows and self._row_count == summary.row_count:
            return Recognition("all", 1.0)
        recognition = self._classify_matches()
        if not starts_with_training_rows or recognition.seen == "all":
            return recognition
        leading_fraction = summary.row_count / self._row_count
        match_rate = self._match_count / max(self._checked_count, 1)
        if match_rate <= leading_fraction + _MAX_UNRESOLVED_FRACTION:
            return Recognition("some", leading_fraction)
        # The appended rows match too, so `leading_fraction` is only a lower bound.
        return recognition if recognition.seen == "some" else Recognition("some")

    def _classify_matches(self) -> Recognition:
        summary = self._summary
        if not self._checked_count:
            return Recognition("unknown")
        false_positive_rate = self._bits.mean() ** _PROBE_COUNT
        # A new row matches by chance, or because it has the same values as a training row.
        duplicate_rates = _estimate_rate(summary.duplicate_count, summary.filter_row_count)
        chances = duplicate_rates + (1 - duplicate_rates) * false_positive_rate
        match_rates = _estimate_rate(self._match_count, self._checked_count)
        # The lowest match rate is paired with the highest chance, and the reverse.
        excess = (match_rates - chances[::-1]) / np.maximum(1 - chances[::-1], 1e-9)
        low, fraction, high = excess / summary.coverage

        is_exhaustive = summary.coverage == 1 and summary.hash_limit == 1
        _, chance, max_chance = chances
        if max_chance > _MAX_CHANCE:  # a low match rate then says little
            high = 1
        if is_exhaustive:  # every training row matches, so there are no more of them than matches
            high = min(high, self._match_count / self._checked_count)
        is_every_row_matched = self._match_count == self._checked_count
        may_be_all = is_every_row_matched if summary.coverage == 1 else high >= 1
        may_be_all &= is_exhaustive or self._row_count <= summary.row_count
        # Where each match is reliable, even a few rows suffice.
        is_reliable = is_exhaustive and chance < _MAX_UNRESOLVED_FRACTION / 2 and low > 0

        if may_be_all and (is_reliable or low >= 1 - _MAX_UNRESOLVED_FRACTION):
            return Recognition("all", 1.0)
        if low > 0 and (is_exhaustive or high - low <= _MAX_INTERVAL_WIDTH):
            return Recognition("some", float(min(fraction, 1)))
        is_explained_by_chance = match_rates[0] <= chance
        if high <= _MAX_UNRESOLVED_FRACTION and is_explained_by_chance:
            return Recognition("none", 0.0)
        return Recognition("unknown")


def _select_filter_columns(matrix: Array) -> list[int]:
    """Return all columns, or only the most diverse if a reader could try all their combinations."""
    head = matrix[:, :_MAX_FILTER_ROWS]
    distinct_counts = map_columns(lambda column: len(np.unique(column)), list(head), head.shape[1])
    if math.prod(distinct_counts) >= _MIN_POSSIBLE_ROWS_PER_ROW * matrix.shape[1]:
        return list(range(len(matrix)))
    return [int(np.argmax(distinct_counts))]


def _hash_rows(matrix: Array) -> Array:
    """Return a uint64 per row. Rounding to float32 makes it independent of the file's format."""
    blocks = map_row_blocks(lambda rows: _hash_block(matrix[:, rows]), matrix.shape[1])
    return np.concatenate(blocks)


def _hash_block(matrix: Array) -> Array:
    hashes = np.zeros(matrix.shape[1], np.uint64)
    for column in matrix:
        with np.errstate(over="ignore"):
            values = column.astype(np.float32) + np.float32(0)  # turns -0.0 into 0.0
        words = np.where(np.isnan(values), np.uint32(2**32 - 1), values.view(np.uint32))
        hashes = splitmix64(hashes ^ words)
    return hashes


def _compute_probes(hashes: Array, bit_count: int) -> Array:
    """Return the indices (probes, rows) of the bits that each row sets."""
    offsets = np.arange(_PROBE_COUNT, dtype=np.uint64)[:, None]
    return np.asarray(splitmix64(hashes + offsets) % np.uint64(bit_count))


def _estimate_rate(count: int, total: int) -> Array:
    """Return the lower bound, the estimate and the upper bound of a rate (Clopper-Pearson)."""
    from scipy.special import betaincinv  # slow to import, and not needed to train or predict

    low = betaincinv(count, total - count + 1, _TAIL_PROBABILITY) if count else 0
    high = betaincinv(count + 1, total - count, 1 - _TAIL_PROBABILITY) if count < total else 1
    return np.array([low, count / max(total, 1), high])
