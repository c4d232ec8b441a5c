"""Drops the rows of statistics that a spreadsheet repeats for each group, such as Mean and SD."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from itertools import chain, combinations, filterfalse
from math import inf

import numpy as np
import polars as pl

from glassnet.io.source import LINE, ReadLog, Source
from glassnet.io.summary_rows import (
    DEVIATION_WORDS,
    LABEL_WORDS,
    MOMENT_WORDS,
    get_label,
    has_statistics,
    is_verifiable,
    map_chunks,
)
from glassnet.io.totals import parse_number_rows, select_text_columns
from glassnet.utils.typing import Array

type _Run = dict[str, int]  # by the word for a statistic, the index of its first row

_SEARCHED_ROW_COUNT = 50_000  # the first group must end within them
_MAX_CHECKED_GROUP_COUNT = 50
_MAX_TEMPLATE_COUNT = 3
_MIN_CONCLUSIVE_GROUP_SIZE = 3
_ORDER_WORDS = "min(imum)?|max(imum)?|m[eé]diane?|медиана"
# A label may have the group's name before or after it.
_LABEL_PATTERNS = (
    rf"(?i)^\s*({LABEL_WORDS})[\s.:]*$",
    rf"(?i)^.{{1,40}}?\W({LABEL_WORDS})\W*$",
    rf"(?i)^({LABEL_WORDS})\W.{{1,40}}$",
)


def drop_group_statistics(source: Source) -> Source:
    """Return `source` without its repeated runs of statistics, if most are correct.

    Checking that takes a pass, if the first rows have such a run.
    """
    lines: list[int] | None = None

    def iterate_chunks(log: ReadLog) -> Iterator[pl.DataFrame]:
        nonlocal lines
        for chunk in source.iterate_chunks(log):
            if lines is None:
                lines = _find_lines(source, chunk.head(_SEARCHED_ROW_COUNT))
            if lines:
                chunk = log.drop_rows(chunk, chunk[LINE].is_in(lines), "of statistics of groups")
            yield chunk

    return source._replace(iterate_chunks=iterate_chunks)


def _find_lines(source: Source, head: pl.DataFrame) -> list[int]:
    """Return the lines to drop, by the first column and pattern whose labels are confirmed."""
    read_rows = cache(lambda: _read_rows(source))
    for cells in select_text_columns(head):
        for pattern in _LABEL_PATTERNS:
            runs = _list_runs(_extract_words(cells, pattern, source))
            if _needs_pass(runs, pattern, head, source) and (rows := read_rows()):
                frame, values = rows
                words = _extract_words(frame[cells.name].cast(pl.String), pattern, source)
                if indices := _find_statistics(_list_runs(words), pattern, values):
                    return frame[LINE].gather(indices).to_list()
    return []


def _needs_pass(runs: list[_Run], pattern: str, head: pl.DataFrame, source: Source) -> bool:
    """Return whether the `runs` in `head` justify reading all rows, which a state SD does not."""
    is_few = len(runs) < _MAX_CHECKED_GROUP_COUNT
    if is_few and (not runs or any(_is_distinctive(tuple(run), pattern) for run in runs)):
        return bool(runs)
    runs = runs[:_MAX_CHECKED_GROUP_COUNT]
    values = parse_number_rows(head.head(2 * max(runs[-1].values()) + 1), source)
    return bool(_find_statistics(runs, pattern, values))


def _read_rows(source: Source) -> tuple[pl.DataFrame, Array] | None:
    """Return all rows and their numbers; None if they are too many for a spreadsheet."""
    chunks = map_chunks(lambda chunk: chunk, source)
    if not chunks:
        return None
    values = np.vstack([parse_number_rows(chunk, source) for chunk in chunks])
    return pl.concat(chunks, how="vertical_relaxed"), values


def _extract_words(cells: pl.Series, pattern: str, source: Source) -> pl.Series:
    """Return the name of the statistic in each of `cells`, in lower case, or null."""
    matches = cells.filter(cells.str.contains(pattern)).unique()
    labels = pl.Series(list(filterfalse(source.options.is_category, matches)), dtype=pl.String)
    words = labels.str.extract(pattern).str.to_lowercase()
    return cells.replace_strict(labels, words, default=None, return_dtype=pl.String)


def _list_runs(words: pl.Series) -> list[_Run]:
    """Return the runs of consecutive `words` that may be statistics."""
    runs: dict[int, _Run] = {}
    indices = words.is_not_null().arg_true()
    for rank, (index, word) in enumerate(zip(indices, words.drop_nulls(), strict=True)):
        runs.setdefault(index - rank, {}).setdefault(word, index)
    return [run for run in runs.values() if _may_be_summary(tuple(run))]


@lru_cache(maxsize=1024)
def _may_be_summary(words: tuple[str, ...]) -> bool:
    """In a designed series "50% load" is the others' median. `drop_totals` judges a mean alone."""
    pattern = _ORDER_WORDS + "|" + (MOMENT_WORDS if len(words) > 1 else DEVIATION_WORDS)
    return any(re.fullmatch(pattern, word) for word in words)


@lru_cache(maxsize=1024)
def _is_distinctive(words: tuple[str, ...], pattern: str) -> bool:
    """Return whether `words` are unlikely to be levels of a factor, such as "30 min"."""
    has_moment = any(re.fullmatch(MOMENT_WORDS, word) for word in words)
    has_range = pattern == _LABEL_PATTERNS[0] and {"min", "max"} <= {word[:3] for word in words}
    return len(words) > 1 and (has_moment or has_range)


def _find_statistics(runs: list[_Run], pattern: str, values: Array) -> list[int]:
    """Return the rows of the longest part of a common run that describes most groups.

    Its first or last words may name data, as SE and Q1 do, or statistics of the whole table.
    """
    parts = dict.fromkeys(
        template[start:end]
        for template, _ in Counter(map(tuple, runs)).most_common(_MAX_TEMPLATE_COUNT)
        for start, end in combinations(range(len(template) + 1), 2)
    )
    for part in sorted(parts, key=len, reverse=True):
        if is_verifiable(part[0]) and _may_be_summary(part):
            rows = [[run[word] for word in part] for run in runs if run.keys() >= set(part)]
            if _describes_groups(np.array(rows), part, values, _is_distinctive(part, pattern)):
                return list(chain(*rows))
    return []


def _describes_groups(
    rows: Array, words: tuple[str, ...], values: Array, is_distinctive: bool
) -> bool:
    """Return whether most `rows` (runs, words) hold the statistics of the group above, or below."""
    starts = [0, *rows.max(axis=1) + 1]
    ends = [*rows.min(axis=1), len(values)]
    labels = tuple(map(get_label, words))
    sample = range(0, len(rows), 1 + len(rows) // _MAX_CHECKED_GROUP_COUNT)
    check_group = partial(has_statistics, requires_all=True) if is_distinctive else _is_conclusive
    for offset in (0, 1):
        match_count = 0
        for index in sample:
            group = values[starts[index + offset] : ends[index + offset]]
            # In a grid whose methods include "min", the other parameters are constant in a group.
            varies = np.fmax.reduce(group, initial=-inf) > np.fmin.reduce(group, initial=inf)
            match_count += check_group(group[:, varies], values[rows[index]][:, varies], labels)
        if match_count > max(1, 0.6 * len(sample)):
            return True
    return False


def _is_conclusive(group: Array, summary: Array, labels: tuple[str, ...]) -> bool:
    """A level of a factor may repeat another's row, or lie midway between two others."""
    repeats_rows = (
        ((summary[:, None] == group) | np.isnan(summary[:, None])).all(axis=2).any(axis=1)
    )
    if len(group) < _MIN_CONCLUSIVE_GROUP_SIZE or repeats_rows.all():
        return False
    return has_statistics(group, summary, labels, requires_all=True, max_mismatch_fraction=0.01)
