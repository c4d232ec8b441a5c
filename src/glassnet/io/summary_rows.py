"""Drops the descriptive statistics below a table, such as the rows Mean, Std Dev, Min and Max."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from glassnet.io.rounding import estimate_resolutions, is_rounded_from
from glassnet.io.source import LINE, ReadLog, Source
from glassnet.io.totals import MEAN_WORDS, SUM_WORDS, TEXT_COLUMNS, parse_number_rows
from glassnet.utils.typing import Array

_MAX_SUMMARY_ROW_COUNT = 20
_MAX_LABEL_REPEATS = 2  # in its column; otherwise it is a category
_MAX_ROW_COUNT = 2**20  # of a spreadsheet, where such rows come from
DEVIATION_WORDS = (
    r"s\.?d|std|st(an)?d?(ard)?\W*dev(iation)?(\.?[sp])?|standardabweichung|écart.type"
)
_TOTAL_LABEL = f"{MEAN_WORDS}|{SUM_WORDS}"

# By label, the statistics that it may denote. One without any is accepted beside the others.
_STATISTICS: dict[str, list[Any]] = {
    "min(imum)?|lowest|мин(имум)?": [np.nanmin],
    "max(imum)?|highest|макс(имум)?": [np.nanmax],
    "m[eé]diane?|медиана|50%": [np.nanmedian],
    DEVIATION_WORDS: [np.nanstd, partial(np.nanstd, ddof=1)],
    "var(iance)?": [np.nanvar, partial(np.nanvar, ddof=1)],
    "n|count|anzahl": [lambda values, axis: np.isfinite(values).sum(axis)],
    "se|sem|(std|standard).? ?err(or)?|cv ?%?|skew(ness)?|kurt(osis)?": [],
    "mode|range|iqr|q[1-3]|[27]5%": [],
    _TOTAL_LABEL: [np.nanmean, np.nansum],
}
MOMENT_WORDS = f"{_TOTAL_LABEL}|{DEVIATION_WORDS}"
LABEL_WORDS = "|".join(_STATISTICS)
_LABEL_PATTERN = re.compile(
    rf"(?i)\s*((overall|grand) )?(?P<label>{LABEL_WORDS})(\W+(over)?all\)?)?[\s.:]*"
)


class _Block(NamedTuple):
    """Consecutive rows near the end of a table, which each name a statistic.

    labels: keys of `_STATISTICS`.
    later_row_count: of the rows after them.
    """

    labels: tuple[str, ...]
    later_row_count: int


def drop_summary_rows(source: Source) -> Source:
    """Return `source` without its last `_Block`, if one of those rows has the statistic it names.

    Checking that takes a pass, if there is such a block.
    """
    is_summary = cache(partial(_is_summary, source))

    def iterate_chunks(log: ReadLog) -> Iterator[pl.DataFrame]:
        for chunk, next_chunk in pairwise(chain(source.iterate_chunks(log), [None])):
            assert chunk is not None
            block = _find_block(chunk, source) if next_chunk is None else None
            if block and is_summary(block):
                end = len(chunk) - block.later_row_count
                for line in chunk[LINE][end:][:1]:
                    log.add_notes(f"The rows from line {line} follow statistics, but are kept.")
                indices = pl.int_range(len(chunk), eager=True)
                is_dropped = indices.is_between(end - len(block.labels), end - 1)
                chunk = log.drop_rows(chunk, is_dropped, "of statistics below the table")
            elif block and sum(bool(_STATISTICS[label]) for label in block.labels) > 1:
                line = chunk[-1 - block.later_row_count, LINE]
                log.add_notes(
                    f"The rows up to line {line} name statistics, but do not match: kept."
                )
            yield chunk

    return source._replace(iterate_chunks=iterate_chunks)


def _find_block(chunk: pl.DataFrame, source: Source) -> _Block | None:
    for cells in chunk.slice(1).tail(_MAX_SUMMARY_ROW_COUNT).select(TEXT_COLUMNS):
        labels_by_text: dict[str, str] = {}  # from the bottom
        later_row_count = 0
        column = chunk[cells.name].cast(pl.String)
        for cell in reversed(cells.fill_null("").to_list()):
            label = _match_label(cell, source)
            if (
                label
                and cell.lower() not in labels_by_text
                and (column == cell).sum() <= _MAX_LABEL_REPEATS
            ):
                labels_by_text[cell.lower()] = label
            elif labels_by_text:
                break
            else:
                later_row_count += 1
        labels = tuple(reversed(labels_by_text.values()))
        # `drop_totals` judges totals alone. One label before other rows may be a name, as Max is.
        if set(labels) - {_TOTAL_LABEL} and (len(labels) > 1 or not later_row_count):
            return _Block(labels, later_row_count)
    return None


def _match_label(cell: str, source: Source) -> str | None:
    """Return the key of `_STATISTICS` that `cell` names, unless the model has it as a category."""
    match = _LABEL_PATTERN.fullmatch(cell)
    return get_label(match["label"]) if match and not source.options.is_category(cell) else None


def get_label(word: str) -> str:
    """Return the key of `_STATISTICS` for `word`, which is one of `LABEL_WORDS`."""
    return next(key for key in _STATISTICS if re.fullmatch(key, word, re.IGNORECASE))


def is_verifiable(word: str) -> bool:
    """Return whether `has_statistics` computes the statistic `word`, one of `LABEL_WORDS`."""
    return bool(_STATISTICS[get_label(word)])


def map_chunks[Result](function: Callable[[pl.DataFrame], Result], source: Source) -> list[Result]:
    """Return `function` of each chunk; no results if the rows are too many for a spreadsheet."""
    results = []
    for chunk in filter(len, source.iterate_chunks(ReadLog())):
        if chunk[-1, LINE] > _MAX_ROW_COUNT:
            return []
        results.append(function(chunk))
    return results


def _is_summary(source: Source, block: _Block) -> bool:
    """Return whether `block` describes all rows above it."""
    parts = map_chunks(partial(parse_number_rows, source=source), source)
    if not parts:
        return False
    data, summary = np.split(np.vstack(parts), [-len(block.labels) - block.later_row_count])
    return has_statistics(data, summary, block.labels)


@np.errstate(all="ignore")
def has_statistics(
    data: Array,
    summary: Array,
    labels: tuple[str, ...],
    requires_all: bool = False,
    max_mismatch_fraction: float = 0.3,
) -> bool:
    """Return whether most numbers in a row of `summary` are the statistic of its label.

    requires_all: whether that must hold for every row whose statistic is known.
    max_mismatch_fraction: of a row's numbers; exclusive.
    """
    has_numbers = np.isfinite(data).sum(axis=0) > 1
    if not has_numbers.any():
        return False
    data = data[:, has_numbers]
    # Rounding errors move a mean most if they have one sign, and a deviation if they point outward.
    max_errors = estimate_resolutions(data) / 2
    worst_cases = [data + max_errors, data + max_errors * np.sign(data - np.nanmean(data, axis=0))]
    has_evidence = False
    for label, row in zip(labels, summary[:, has_numbers], strict=False):
        is_refuted = bool(_STATISTICS[label])
        for compute_statistic in _STATISTICS[label]:
            expected = compute_statistic(data, axis=0)
            errors = [abs(compute_statistic(case, axis=0) - expected) for case in worst_cases]
            is_match = is_rounded_from(row, expected, np.max(errors, axis=0))
            if is_match.sum() > (1 - max_mismatch_fraction) * np.isfinite(row).sum():
                is_refuted = False
                # A last row named Max may well have the largest value in a column of 0 and 1.
                has_evidence |= bool((is_match & ~np.isin(row, (0, 1))).any())
        if is_refuted and requires_all:
            return False
    return has_evidence
