"""Drops the rows that are labeled as a total or an average, and whose numbers add up."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import filterfalse

import numpy as np
import polars as pl
import polars.selectors as cs

from glassnet.io.rounding import estimate_resolutions, is_rounded_from
from glassnet.io.schema import NUMBER, Column
from glassnet.io.source import LINE, ReadLog, Source
from glassnet.utils.typing import Array

MEAN_WORDS = "average|avg|mean|среднее|mittelwert|moyenne"
SUM_WORDS = (
    "total[es]?|totaal|sum|summ?a|summe|(ins)?gesamt\\w*|ergebnis|razem|итого?|всего|[合总總][计計]"
)
_WORDS = f"(grand |sub-?)?({SUM_WORDS}|{MEAN_WORDS})"
_LABEL_PATTERN = rf"(?i)^\W*(({_WORDS}|all|overall)\b.{{0,40}}|.{{0,40}}\b{_WORDS})\W*$"
_PREFIX_PATTERN = rf"^({_WORDS}|all|overall)\W+\w.*"
_SUFFIX_PATTERN = rf"^.*\w\W+({_WORDS})\W*$"
_METHOD_NAMES = ["sum", "mean", "avg", "average"]
TEXT_COLUMNS = (cs.string(include_categorical=True) | cs.enum()).cast(pl.String)
_MAX_SUBTOTAL_COUNT = 50  # within a total that is not the grand total
_MAX_NESTING_DEPTH = 4


def drop_totals(source: Source) -> Source:
    """Return `source` without its totals. Finding them takes a pass, if any row has a label."""
    find_total_lines = cache(lambda: _find_total_lines(source))
    unlabeled_chunks: set[int] = set()  # by index; later passes do not search them again

    def iterate_chunks(log: ReadLog) -> Iterator[pl.DataFrame]:
        for index, chunk in enumerate(source.iterate_chunks(log)):
            if index in unlabeled_chunks or not (labels := _find_labels(chunk, source)).count():
                unlabeled_chunks.add(index)
            else:
                is_total = chunk[LINE].is_in(find_total_lines())
                is_suspect = labels.is_unique() & labels.str.contains(rf"(?i)^\W*{_WORDS}\W*$")
                for line in chunk[LINE].filter(is_suspect & ~is_total):
                    log.add_notes(f"Line {line} is labeled as a total, but does not add up: kept.")
                chunk = log.drop_rows(chunk, is_total, "of totals or averages")
            yield chunk

    return source._replace(iterate_chunks=iterate_chunks)


def select_text_columns(chunk: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of `chunk` that contain a letter."""
    chunk = chunk.select(TEXT_COLUMNS)
    # Searching a column as one text rules out the columns of numbers quickly.
    has_letters = chunk.select(pl.all().str.join("").str.contains(r"[^\x00-@]"))
    return chunk.select(column.name for column in has_letters if column.item())


def _find_labels(chunk: pl.DataFrame, source: Source) -> pl.Series:
    """Return each row's cell such as "Total" or "North average", or null."""
    labels = pl.repeat(None, len(chunk), dtype=pl.String, eager=True)
    for cells in select_text_columns(chunk):
        distinct = cells.unique()
        matches = distinct.filter(distinct.str.contains(_LABEL_PATTERN))
        if not (texts := list(filterfalse(source.options.is_category, matches))):
            continue
        is_label = cells.is_in(texts)
        repeats = cells.filter(is_label & (cells == cells.shift()))
        # Totals do not follow each other again and again, but the values of a category do.
        is_frequent = cells.is_in(repeats.filter(repeats.is_duplicated()).implode())
        is_frequent[-1] = False
        labels = cells.zip_with((is_label & ~is_frequent).fill_null(False), labels)
    return labels


@np.errstate(all="ignore")
def _find_total_lines(source: Source) -> list[int]:
    # Running sums have shape (2, columns): each column's count of numbers, and its sum.
    parts: list[list[Array]] = []
    resolutions = np.zeros(len(source.column_names))
    end = np.zeros((2, len(source.column_names)))
    for chunk in filter(len, source.iterate_chunks(ReadLog())):
        values = parse_number_rows(chunk, source)
        sums = end + _to_terms(values).cumsum(axis=0)
        end, last_line = sums[-1], chunk[-1, LINE]
        row_labels = _find_labels(chunk, source)
        rows = row_labels.is_not_null().to_numpy()
        if not parts:
            resolutions = estimate_resolutions(values[~rows])
        is_repeated = np.any([values == np.roll(values, step, axis=0) for step in (1, -1)], axis=0)
        arrays = (chunk[LINE], row_labels, values, sums, is_repeated)
        parts.append([np.asarray(array)[rows] for array in arrays])
    lines, labels, values, sums, is_repeated = map(np.concatenate, zip(*parts, strict=True))
    # "All About Eve" and "All at Sea" have one form, and "North total" and "South total" another.
    forms = pl.Series(labels.tolist()).str.to_lowercase()
    forms = forms.str.replace(_PREFIX_PATTERN, "${1} x").str.replace(_SUFFIX_PATTERN, "x ${1}")
    _, form_indices, form_counts = np.unique(forms, return_inverse=True, return_counts=True)
    may_be_sum = np.array([[not re.search(MEAN_WORDS, label.lower())] for label in labels])
    # In a grid that includes the method "sum", the other parameters repeat in the next rows.
    may_be_parameter = is_repeated & forms.is_in(_METHOD_NAMES).to_numpy()[:, None]
    is_total = np.zeros(len(lines), bool)
    for _ in range(_MAX_NESTING_DEPTH):  # a total adds up once its subtotals are left out
        excluded = _to_terms(np.where(is_total[:, None], values, np.nan))
        after = sums - excluded.cumsum(axis=0)
        before = after + excluded - _to_terms(values)
        groups = _iterate_groups(before, after, end - excluded.sum(axis=0))
        votes = np.max(
            [
                _count_votes(values, resolutions, may_be_sum, may_be_parameter, is_repeated, *item)
                for item in groups
            ],
            axis=0,
        )
        adds_up = is_total | (votes >= 1)
        # Among many labels of one form, such as names of companies, some add up by chance.
        evidence = np.where(adds_up, 1, np.where(votes > 0, 0.5, 0))
        is_consistent = np.bincount(form_indices, evidence) > 0.6 * form_counts
        # Means of small numbers are weak evidence, which suffices if no label contradicts it.
        is_contradicted = np.bincount(form_indices, votes < 0) > 0
        is_consistent |= ~is_contradicted & (
            np.bincount(form_indices, votes > 0) > np.maximum(1, form_counts / 4)
        )
        # If most do, so does one whose numbers are too small to be evidence.
        is_total = is_consistent[form_indices] & (adds_up | (votes >= 0))
        is_total |= adds_up & (lines == last_line)
    return list(lines[is_total].tolist())


def _iterate_groups(before: Array, after: Array, end: Array) -> Iterator[tuple[Array, bool]]:
    """Yield the sums of a group of rows per labeled row, and whether it may be their mean.

    before, after, end: the running sums before and after each of them, and of the whole table.
    """
    yield end - (after - before), True
    starts, ends = np.insert(after, 0, 0, axis=0), np.append(before, [end], axis=0)
    count = len(before)
    indices = np.arange(count)
    for skipped_count in (*range(min(count, _MAX_SUBTOTAL_COUNT)), count):
        yield before - starts[np.maximum(indices - skipped_count, 0)], not skipped_count
        yield ends[np.minimum(indices + 1 + skipped_count, count)] - after, not skipped_count


def _count_votes(
    values: Array,
    resolutions: Array,
    may_be_sum: Array,
    may_be_parameter: Array,
    is_repeated: Array,
    group: Array,
    may_be_mean: bool,
) -> Array:
    """Return each row's votes for being the sum or mean of its `group`; a mismatch gives -1.

    A cell's weight falls with the chance of a coincidence.

    resolutions: (columns,), the result of `estimate_resolutions`.
    may_be_parameter: a mask of the cells whose match is no evidence.
    is_repeated: a mask of the cells that equal the one above or below.
    """
    count, total = group.swapaxes(0, 1)
    is_small = (values % 1 == 0) & (abs(values) < 100)
    has_many_digits = (abs(values) >= 1000) | (values.round(1) != values)
    error = np.where(may_be_sum & (count > 0), abs(values - total), np.inf) / abs(values)
    is_mean = may_be_mean and is_rounded_from(values, total / count, resolutions / 2)
    votes = [
        (may_be_parameter & ((error < 5e-3) | is_mean), 0),
        ((error < 1e-4) & (count > 2) & has_many_digits, values.shape[1]),  # outweighs all others
        ((error < 5e-3) & (count > 1) & (~is_small | (abs(values) >= 10)), 2),
        ((error < 5e-3) & (count > 1) & (abs(values) > 1), 0.5),
        (((error < 1e-9) | (is_mean & (count > 2))) & ~is_small, 1),
        (is_mean & (count > 2) & (abs(values) >= 10), 0.5),
        (is_mean & (count == 2) & ~is_small & ~is_repeated, 0.25),
        (np.isnan(values) | is_mean | (values == total), 0),
    ]
    conditions, weights = zip(*votes, strict=True)
    return np.asarray(np.select(conditions, weights, default=-1).sum(axis=1))


def _to_terms(values: Array) -> Array:
    return np.stack([~np.isnan(values), np.nan_to_num(values)], axis=1)


def parse_number_rows(chunk: pl.DataFrame, source: Source) -> Array:
    """Return the numbers (rows, columns) of `chunk` before its schema is known; else NaN."""
    return np.column_stack([_parse_summands(cells, source) for cells in chunk.drop(LINE)])


def _parse_summands(cells: pl.Series, source: Source) -> Array:
    """Return the numbers, in the format in which more cells have a reading."""
    if cells.dtype != pl.String and not cells.dtype.is_numeric():
        return np.full(len(cells), np.nan)
    readings = Column("", NUMBER).infer_suffixes(cells).parse_readings(cells)
    prefers_comma = (source.options.decimal or (source.separator == ";" and ",")) == ","
    return max(readings[::-1] if prefers_comma else readings, key=pl.Series.count).to_numpy()
