"""Scores for a text column: a ridge regression of the target on the text's hashed n-grams.

The networks take the scores as they take numbers. As with a target encoding, a training row is
scored by a regression on the other folds.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from glassnet.engine.interface import SparseRows
from glassnet.io.source import ReadLog
from glassnet.preprocessing.categories import MIN_NAMED_ROW_COUNT
from glassnet.preprocessing.ngrams import (
    BUCKET_COUNT,
    BUCKETS_PER_KIND,
    MAX_TEXT_LENGTH,
    HashedNgrams,
    hash_ngrams,
)
from glassnet.preprocessing.sparse_ridge import fit_ridge_by_fold
from glassnet.preprocessing.target_encoding import standardize_target
from glassnet.utils.typing import Array

MAX_SCORED_CLASSES = 100

_MAX_WEIGHT_COUNT = 1_000_000  # of a column: 4 MB
_MAX_FIT_CHARACTERS = 4_000_000  # a larger column is sampled
_BLOCK_CHARACTERS = 50_000  # are hashed at a time, so that the intermediate arrays stay small
_FAMILIARITY_QUANTILE = 0.02  # this fraction of the texts is unfamiliar without any shift
_MIN_REPORTED_FRACTION = 0.3
_MIN_REPORTED_COUNT = 8


@dataclass(frozen=True)
class TextScorer:
    """A linear model of the n-grams of one column. It stores no n-gram, only hash buckets.

    column_indices: of each score, in `Encoder.columns`.
    labels: the name of each score, such as "score for the share of spam".
    buckets: (buckets,), sorted; those that enough training rows had.
    idf: (buckets,), their inverse document frequencies.
    weights: (scores, 1 + buckets), the bias first.
    min_familiarity: nearly every training text had a larger fraction of its n-grams in `buckets`.
    """

    column_indices: list[int]
    labels: list[str]
    buckets: Array
    idf: Array
    weights: Array
    min_familiarity: float

    @cached_property
    def _input_indices(self) -> Array:
        """The index in `buckets` of every bucket; -1 if it is not stored."""
        indices = np.full(BUCKET_COUNT, -1, np.int32)
        indices[self.buckets] = np.arange(len(self.buckets))
        return indices

    def create_inputs(self, ngrams: HashedNgrams, text_count: int) -> SparseRows:
        """Return the IDF of each text's stored buckets, with unit norm for each kind of n-gram."""
        input_indices = self._input_indices[ngrams.buckets]
        is_stored = input_indices >= 0
        input_indices = input_indices[is_stored]
        text_indices = ngrams.text_indices[is_stored]
        values = self.idf[input_indices]
        norm_indices = 2 * text_indices + (ngrams.buckets[is_stored] >= BUCKETS_PER_KIND)
        values /= np.sqrt(np.bincount(norm_indices, values**2))[norm_indices]
        row_offsets = text_indices.searchsorted(np.arange(text_count + 1))
        return SparseRows(values, input_indices, row_offsets, (text_count, len(self.buckets)))

    def score_texts(self, texts: pl.Series) -> tuple[Array, Array]:
        """Return the scores (scores, rows), NaN for a null, and a mask of the unfamiliar texts."""
        scores = np.empty((len(self.labels), len(texts)))
        is_unfamiliar = np.empty(len(texts), bool)
        for rows in _iterate_blocks(texts):
            block = texts[rows]
            ngrams = hash_ngrams(block)
            x = self.create_inputs(ngrams, len(block))
            stored_counts = np.diff(x.row_offsets)
            ngram_counts = np.bincount(ngrams.text_indices, minlength=len(block))
            is_unfamiliar[rows] = stored_counts < self.min_familiarity * ngram_counts
            # Unlike the engine's, these sums do not depend on the density of the other rows.
            text_indices = np.repeat(np.arange(len(block)), stored_counts)
            for index, weights in enumerate(self.weights):
                products = weights[1:].take(x.column_indices) * x.values
                scores[index, rows] = weights[0] + np.bincount(text_indices, products, len(block))
        scores[:, texts.is_null().to_numpy()] = np.nan
        return scores, is_unfamiliar


def fit_text_scorer(
    column_indices: list[int],
    texts: pl.Series,
    targets: dict[str, Array],
    fold_ids: Array,
    row_weights: Array | None,
) -> tuple[TextScorer, Array]:
    """Return the mean of the folds' regressions, and the out-of-fold scores (targets, rows).

    column_indices: as in `TextScorer`.
    texts: strings (rows,), with null for a missing one.
    targets: by label, (rows,).
    fold_ids: (rows,); no row's score depends on the targets of its own fold.
    row_weights: (rows,); None if all are equal.
    """
    row_weights = np.ones(len(texts)) if row_weights is None else row_weights / row_weights.mean()
    is_usable = texts.is_not_null().to_numpy() & (row_weights > 0)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(is_usable))
    rows = np.sort(rows[_count_characters(texts)[rows].cumsum() <= _MAX_FIT_CHARACTERS])
    ngrams = _hash_by_block(texts.gather(rows))
    labels = [f"score for the {label}" for label in targets]
    scorer = _create_untrained_scorer(column_indices, labels, ngrams, len(rows))

    y = np.column_stack([standardize_target(target, row_weights) for target in targets.values()])
    folds = np.unique(fold_ids)
    fold_weights = np.zeros((len(folds), *scorer.weights.shape), np.float32)
    if len(scorer.buckets) and len(np.unique(fold_ids[rows])) > 1:
        x = scorer.create_inputs(ngrams, len(rows))
        fold_masks = folds[:, None] == fold_ids[rows]
        fold_weights = fit_ridge_by_fold(x, y[rows], fold_masks, row_weights[rows])

    scores = np.empty((len(targets), len(texts)))
    for fold, weights in zip(folds, fold_weights, strict=True):
        is_in_fold = fold_ids == fold
        fold_scorer = replace(scorer, weights=weights)
        scores[:, is_in_fold], _ = fold_scorer.score_texts(texts.filter(is_in_fold))
    return replace(scorer, weights=fold_weights.mean(axis=0)), scores


def log_unfamiliar_texts(column_name: str, is_unfamiliar: Array, log: ReadLog) -> None:
    """Report a column that has shifted, as to another language, given the mask of `score_texts`."""
    count = np.count_nonzero(is_unfamiliar)
    if count >= max(_MIN_REPORTED_COUNT, _MIN_REPORTED_FRACTION * len(is_unfamiliar)):
        problem = "text(s) with far more new words than in training"
        log.add_cells(column_name, [None] * count, problem, "only their known parts")


def _count_characters(texts: pl.Series) -> Array:
    """Return the length (rows,) of the part of each text that is hashed."""
    return texts.str.len_chars().fill_null(0).to_numpy().astype(int).clip(max=MAX_TEXT_LENGTH)


def _iterate_blocks(texts: pl.Series) -> Iterator[slice]:
    """Yield consecutive ranges of rows that have about `_BLOCK_CHARACTERS` characters."""
    block_ids = _count_characters(texts).cumsum() // _BLOCK_CHARACTERS
    starts = np.flatnonzero(np.diff(block_ids, prepend=-1)).tolist()
    yield from map(slice, starts, [*starts[1:], len(texts)])


def _hash_by_block(texts: pl.Series) -> HashedNgrams:
    """Return `hash_ngrams` of many `texts`, as int32, with little memory beyond the result."""
    blocks = [np.empty((2, 0), np.int32)]
    for rows in _iterate_blocks(texts):
        text_indices, buckets = hash_ngrams(texts[rows])
        blocks.append(np.array([rows.start + text_indices, buckets], np.int32))
    return HashedNgrams(*np.hstack(blocks))


def _create_untrained_scorer(
    column_indices: list[int], labels: list[str], ngrams: HashedNgrams, text_count: int
) -> TextScorer:
    """Select the most frequent buckets. Like a rare category, a rare one may identify a person."""
    counts = np.bincount(ngrams.buckets, minlength=BUCKET_COUNT)
    buckets = np.flatnonzero(counts >= MIN_NAMED_ROW_COUNT)
    order = np.argsort(-counts[buckets], kind="stable")
    buckets = np.sort(buckets[order[: _MAX_WEIGHT_COUNT // len(labels)]])

    # A training text counts as familiar only with the buckets that would be stored without it.
    is_familiar = counts[ngrams.buckets] > counts[buckets].min(initial=text_count)
    ngram_counts = np.bincount(ngrams.text_indices, minlength=1).clip(1)
    familiarities = np.bincount(ngrams.text_indices, is_familiar, 1) / ngram_counts
    return TextScorer(
        column_indices=column_indices,
        labels=labels,
        buckets=buckets.astype(np.int32),
        idf=(1 + np.log(text_count / counts[buckets])).astype(np.float32),
        weights=np.zeros((len(labels), 1 + len(buckets)), np.float32),
        min_familiarity=float(np.quantile(familiarities, _FAMILIARITY_QUANTILE)),
    )
