"""The background rows that an explanation compares a row with."""

from typing import Any

import numpy as np

from glassnet.errors import InputError
from glassnet.preprocessing.categories import MIN_NAMED_ROW_COUNT
from glassnet.utils.sampling import (
    create_sampling_rng,
    draw_row_indices,
    draw_weighted_row_indices,
)
from glassnet.utils.typing import Array

# In a table model's training record. New rows have no weights, so drift is measured from the first.
BACKGROUND_KEY = "background"
WEIGHTED_BACKGROUND_KEY = "weighted_background"
SYNTHETIC_ROW_COUNT = 32
MAX_BACKGROUND_ROWS = 100

_MAX_SUMMARIZED_ROWS = 1000


def synthesize_background(
    x: Any, row_count: int | None = None, weights: Array | None = None
) -> Array:
    """Return synthetic rows that are distributed like `x` (rows, columns).

    A model may store them, since they depend on `x` only through each column's quantiles and the
    columns' rank correlations: they are a stratified sample of a Gaussian copula (Iman and
    Conover's method). Every value occurs in its column, so category indices remain valid.

    row_count: by default 32, or fewer so that each quantile stands for at least 5 rows.
    weights: (rows,), each row's share of the distribution; by default they are equal.
    """
    if row_count is None:
        row_count = max(1, min(SYNTHETIC_ROW_COUNT, x.shape[0] // MIN_NAMED_ROW_COUNT))
    if weights is not None and not np.ptp(weights):
        weights = None
    sample = sample_dense_rows(x, _MAX_SUMMARIZED_ROWS, weights)
    ranks = (2 * np.arange(row_count) + 1) * len(sample) // (2 * row_count)
    quantiles = np.sort(sample, axis=0)[ranks]  # NaN sorts last

    levels = np.logical_not(sample <= quantiles[:, None]).sum(axis=0, dtype=np.int8)
    # Sums of the centered rows with normal coefficients are normal, with the rows' correlations.
    coefficients = create_sampling_rng().standard_normal((row_count, len(sample)))
    scores = np.einsum("br,rc->bc", coefficients, levels - levels.mean(axis=0))
    orders = scores.argsort(axis=0, kind="stable")
    background: Array = np.empty_like(quantiles)
    np.put_along_axis(background, orders, quantiles, axis=0)
    return background


def sample_background(x: Any) -> Array:
    """Return the user's background `x` (rows, columns), or a sample of it if it is large."""
    if not x.shape[0]:
        raise InputError("background must have at least 1 row; got 0")
    return sample_dense_rows(x, MAX_BACKGROUND_ROWS)


def sample_dense_rows(x: Any, max_rows: int, weights: Array | None = None) -> Array:
    """Return a reproducible sample of at most `max_rows` rows of an array or a sparse matrix.

    weights: (rows,); if given, rows repeat in proportion to them.
    """
    indices: Array | slice = slice(None)
    if weights is not None:
        indices = draw_weighted_row_indices(weights, max_rows)
    elif x.shape[0] > max_rows:
        indices = np.sort(draw_row_indices(x.shape[0], max_rows))
    return np.asarray(x.tocsr()[indices].toarray() if hasattr(x, "tocsr") else x[indices])
