"""Categories: which spellings are one category, and which category a cell denotes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from glassnet.io.layout import normalize_text
from glassnet.io.schema import BOOLEAN_VALUES, MISSING_PATTERN, Column, are_boolean_words
from glassnet.io.source import ReadLog
from glassnet.utils.formatting import truncate_text
from glassnet.utils.typing import Array

MISSING_CATEGORY = ""  # the category of a missing value
UNKNOWN_INDEX = -1
MISSING_INDEX = -2

MIN_NAMED_ROW_COUNT = 5  # in a column of many categories; a rarer one could identify a person
MANY_CATEGORY_COUNT = 30


def merge_spellings(
    column: Column, cells: pl.Series, match_case: bool, log: ReadLog
) -> tuple[Column, pl.Series]:
    """Return `column` with its aliases, and the category of each of the training `cells`.

    Surrounding whitespace is stripped, missing values become null, 12.0 beside 12 becomes that,
    and unless `match_case`, the case forms of a word take its most frequent spelling.
    """
    counts: Counter[str] = Counter()
    stripped = {}
    for cell, count in cells.drop_nulls().alias("cell").value_counts().iter_rows():
        stripped[cell] = unicodedata.normalize("NFC", cell.strip())
        counts[stripped[cell]] += count
    markers = _find_missing_markers(counts) if column.missing is None else {"", *column.missing}
    markers |= column.aliases.keys()
    replacements = {} if match_case else _merge_case_forms(column.name, counts, markers, log)
    synonyms = {} if match_case else _merge_boolean_words(counts, markers)
    replacements = (synonyms or replacements) | dict.fromkeys(markers, MISSING_CATEGORY)
    # pandas writes integers as 12.0 in a file where one of them is blank.
    floats = {f"{text}.0": text for text in counts.keys() - markers if text.lstrip("-").isdecimal()}
    aliases = {
        cell: replacements.get(text, floats.get(text, text))
        for cell, text in sorted(stripped.items())
    }
    aliases = {cell: category for cell, category in aliases.items() if cell != category}

    for text in sorted(counts.keys() & replacements.keys() - {""}):
        problem = "marker(s)" if text in markers else "cell(s) in another letter case"
        if text in synonyms and text.lower() != synonyms[text].lower():
            problem = "other spelling(s) of yes or no"
        counted_as = "missing (see --missing)" if text in markers else "one (see --match-case)"
        log.add_cells(column.name, pl.repeat(text, counts[text], eager=True), problem, counted_as)
    spelling_counts = Counter(stripped.values())
    for cell, text in sorted(stripped.items()):
        if cell != text and text and spelling_counts[text] > 1:
            padded = pl.Series([cell])
            log.add_cells(column.name, padded, "spelling(s) with outer spaces", "the same without")
    if "NA" in counts.keys() - markers and column.missing is None:
        codes = pl.repeat("NA", counts["NA"], eager=True)
        log.add_cells(column.name, codes, "upper-case code(s)", "a category (see --missing)")
    if aliases or "" in counts:
        categories = cells.cast(pl.String).replace(aliases).replace(MISSING_CATEGORY, None)
        cells = categories.cast(pl.Categorical)
    return column._replace(aliases=aliases), cells


def _find_missing_markers(values: Collection[str]) -> set[str]:
    """Among upper-case codes, such as EUR and APAC, NA is a code too."""
    text = pl.Series(list(values), dtype=pl.String)
    markers = set(text.filter(text.str.contains(MISSING_PATTERN)))
    others = set(values) - markers
    are_booleans = {value.lower() for value in others} <= BOOLEAN_VALUES.keys()
    return markers - {"NA"} if all(map(str.isupper, others)) and not are_booleans else markers


def _merge_boolean_words(counts: Counter[str], markers: set[str]) -> dict[str, str]:
    """Map Y and 1 to Yes, if that is the most frequent; empty unless there are such synonyms."""
    texts = sorted(counts.keys() - markers, key=lambda text: (-counts[text], text))
    words = {text.lower() for text in texts}
    if len(words) <= 2 or not are_boolean_words(words):
        return {}
    values = {text: BOOLEAN_VALUES.get(text.lower(), text == "1") for text in texts}
    spellings = {values[text]: text for text in reversed(texts)}
    return {text: spellings[values[text]] for text in texts if text not in spellings.values()}


def _merge_case_forms(
    name: str, counts: Counter[str], markers: set[str], log: ReadLog
) -> dict[str, str]:
    """Map each lower, upper or title case form of a word to the word's most frequent form."""
    forms_by_word = defaultdict(list)
    for text in counts.keys() - markers:
        forms_by_word[text.lower()].append(text)
    replacements: dict[str, str] = {}
    are_booleans = forms_by_word.keys() <= BOOLEAN_VALUES.keys() or "yes" in forms_by_word
    variants = {word: sorted(forms) for word, forms in forms_by_word.items() if len(forms) > 1}
    irregular = sorted(
        forms
        for word, forms in variants.items()
        if not {*forms} <= {word, word.upper(), word.title(), word.capitalize()}
    )
    # RrYy beside RRYY shows that case matters, unless it is an exception, like PayPal.
    if irregular and 2 * len(irregular) >= len(variants):
        first, second, *_ = map(truncate_text, irregular[0])
        log.add_notes(
            f"{truncate_text(name)}: letter case matters, judging by '{first}' and '{second}'."
        )
        return {}
    for word, forms in variants.items():
        if re.search(r"[^\W\d_]{3}", word) or (are_booleans and word in ("no", "ja", "да")):
            spelling, *others = sorted(forms, key=lambda form: (-counts[form], form))
            replacements |= dict.fromkeys(others, spelling)
    return replacements


def count_categories(series: pl.Series) -> dict[str, int]:
    """Return the row count of each category of a training column, the most frequent first."""
    counts = series.alias("value").value_counts().cast({"value": pl.String})
    items = counts.fill_null(MISSING_CATEGORY).iter_rows()
    return dict(sorted(items, key=lambda item: (-item[1], item[0].casefold(), item[0])))


def select_named_categories(counts: dict[str, int]) -> list[str]:
    """Return the categories that a model may store. The others are pooled as unknown."""
    is_mostly_distinct = len(counts) > max(10, sum(counts.values()) / 2)
    if len(counts) <= MANY_CATEGORY_COUNT and not is_mostly_distinct:
        return list(counts)
    names = [name for name, count in counts.items() if count >= MIN_NAMED_ROW_COUNT or not name]
    return names or [MISSING_CATEGORY]


class CategoryLookup:
    """Finds the index in `categories` of a cell of `column`.

    It tries the exact spelling, then a unique match under `normalize_text`, then the markers of a
    missing value.

    indices: by spelling, for each category and alias.
    """

    def __init__(self, categories: Sequence[object], column: Column) -> None:
        exact = {str(category): index for index, category in enumerate(categories)}
        self.missing_index = exact.get(MISSING_CATEGORY, MISSING_INDEX)
        exact = (
            dict.fromkeys([MISSING_CATEGORY, *(column.missing or ())], self.missing_index) | exact
        )
        aliases = {
            cell: UNKNOWN_INDEX if name is None else exact[name]
            for cell, name in column.aliases.items()
            if name is None or name in exact
        }
        self.indices = aliases | exact
        self._has_default_markers = column.missing is None
        self._similar: dict[str, set[int]] = defaultdict(set)
        for spelling, index in self.indices.items():
            if index != self.missing_index:
                self._similar[normalize_text(spelling)].add(index)

    def find_index(self, cell: str | None) -> int:
        """Return the index of a category, `UNKNOWN_INDEX`, or `missing_index`."""
        if cell is None:
            return self.missing_index
        if cell in self.indices:
            return self.indices[cell]
        if cell.strip() in self.indices:
            return self.indices[cell.strip()]
        if len(matches := self._similar.get(normalize_text(cell), ())) == 1:
            return min(matches)
        is_marker = self._has_default_markers and re.search(MISSING_PATTERN, cell, re.IGNORECASE)
        return self.missing_index if is_marker else UNKNOWN_INDEX

    def find_indices(self, cells: pl.Series) -> Array:
        """Return `find_index` of each of the Categorical `cells`, as int64 (rows,)."""
        if cells.dtype != pl.Categorical:
            cells = cells.cast(pl.String).cast(pl.Categorical)
        distinct = cells.unique().drop_nulls()
        distinct_codes = distinct.to_physical().to_numpy()
        missing_code = int(distinct_codes.max(initial=0)) + 1
        indices = np.empty(missing_code + 1, np.int64)
        indices[distinct_codes] = list(map(self.find_index, distinct.to_list()))
        indices[missing_code] = self.missing_index
        return indices.take(cells.to_physical().fill_null(missing_code).to_numpy())
