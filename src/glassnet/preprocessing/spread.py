"""Typical values of a column, and distances from them."""

from typing import Any

import numpy as np

from glassnet.utils.typing import Array

ROUNDING_ERROR_LIMIT = 1e-9


def compute_deviations(values: Array, center: float) -> Array:
    """Return each value's distance from `center`, or 0 if that is only a rounding error.

    A computed column, such as total - paid, has values like 1e-13 where it means 0.
    """
    deviations = np.abs(values - center)
    limit = ROUNDING_ERROR_LIMIT * min(1, deviations.max(initial=0))
    return np.where(deviations > limit, deviations, 0)


def compute_weighted_quantiles(values: Array, levels: Any, weights: Array | None) -> Array:
    """Return the lowest of `values` (rows,) at or below which each level of the weight lies."""
    return np.asarray(np.quantile(values, levels, weights=weights, method="inverted_cdf"))
