"""Texts as sets of hashed n-grams, in any script.

Model files store one weight per bucket, so the bucket of an n-gram must never change.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from glassnet.nn.hashing import splitmix64
from glassnet.utils.typing import Array

MAX_TEXT_LENGTH = 5000  # in characters; the rest of a text is ignored
_KIND_BITS = 19
BUCKETS_PER_KIND = 1 << _KIND_BITS  # of character n-grams, and then of words and word pairs
BUCKET_COUNT = 2 * BUCKETS_PER_KIND

# Single characters and pairs stand in for the words of a script without spaces.
_MAX_CHARACTER_NGRAM_LENGTH = 4
_CODE_POINT_BITS = np.uint64(21)


class HashedNgrams(NamedTuple):
    """The distinct pairs of a text and a bucket, sorted. Both arrays have the shape (pairs,)."""

    text_indices: Array
    buckets: Array


def hash_ngrams(texts: pl.Series) -> HashedNgrams:
    """Hash the character n-grams, words and word pairs of the strings `texts`.

    Letter case and whitespace are ignored, and a punctuation mark is a word. A null has no n-gram.
    """
    normalized = texts.str.head(MAX_TEXT_LENGTH).str.normalize("NFKC").str.to_lowercase()
    words = normalized.str.extract_all(r"\w+|\S").list.join(" ").to_list()
    padded = [f" {text} " if text else "" for text in words]
    code_points = np.frombuffer("".join(padded).encode("utf-32-le"), "<u4").astype(np.uint64)
    text_indices = np.repeat(np.arange(len(padded)), [len(text) for text in padded])

    keys = _list_ngram_keys(code_points, text_indices, _MAX_CHARACTER_NGRAM_LENGTH, first_bucket=0)
    word_hashes, word_starts = _hash_words(code_points)
    keys += _list_ngram_keys(word_hashes, text_indices[word_starts], 2, BUCKETS_PER_KIND)
    sorted_keys = np.sort(np.concatenate(keys))
    distinct_keys = sorted_keys[np.diff(sorted_keys, prepend=-1) > 0]
    return HashedNgrams(distinct_keys >> (_KIND_BITS + 1), distinct_keys & (BUCKET_COUNT - 1))


def _list_ngram_keys(
    tokens: Array, text_indices: Array, max_length: int, first_bucket: int
) -> list[Array]:
    """Return, for each n-gram length, text index × `BUCKET_COUNT` + bucket of every n-gram."""
    keys = []
    hashes = np.zeros(len(tokens) + 1, np.uint64)
    for offset in range(max_length):
        hashes = splitmix64(hashes[:-1] ^ tokens[offset:])
        start_indices = text_indices[: len(hashes)]
        buckets = first_bucket + (hashes >> np.uint64(64 - _KIND_BITS)).astype(np.int64)
        is_within_text = start_indices == text_indices[offset:]
        keys.append((start_indices * BUCKET_COUNT + buckets)[is_within_text])
    return keys


def _hash_words(code_points: Array) -> tuple[Array, Array]:
    """Return the hash and the start index (words,) of each run of characters between spaces."""
    is_space = code_points == ord(" ")
    indices = np.arange(len(code_points))
    positions = indices - np.maximum.accumulate(indices * is_space)  # within a word, from 1
    terms = splitmix64(positions.astype(np.uint64) << _CODE_POINT_BITS | code_points)
    starts = np.flatnonzero(positions == 1)
    return np.add.reduceat(terms * ~is_space, starts), starts
