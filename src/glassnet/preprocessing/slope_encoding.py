"""Finds the numbers whose effect differs between categories, such as a price's between stores.

A network learns that only for one-hot categories. The others need their slope as an input.
"""

from collections.abc import Mapping

import numpy as np

from glassnet.utils.typing import Array

_SAMPLE_ROW_COUNT = 30_000
_MAX_SCREENED_COUNT = 50  # of the numbers
_MAX_SLOPE_COUNT = 3
_MIN_Z_SCORE = 8
_CLIP_LIMIT = 3  # in standard deviations


def select_slope_targets(
    category_indices: Array, target: Array, numbers: Mapping[str, Array]
) -> dict[str, Array]:
    """Return, by label, values (rows,) whose mean in a category is its slope, less the common one.

    category_indices, target: (rows,).
    numbers: by name, the columns (rows,) to test. NaN is missing.
    """
    sample = slice(None, None, 1 + len(target) // _SAMPLE_ROW_COUNT)
    indices = category_indices[sample]
    sampled_y = _center_by_category(indices, target[sample])
    z_scores = {
        name: _score_differences(indices, _compute_terms(indices, sampled_y, values[sample]))
        for name, values in sorted(numbers.items())[:_MAX_SCREENED_COUNT]
    }
    names = sorted(z_scores, key=lambda name: -z_scores[name])[:_MAX_SLOPE_COUNT]
    names = [name for name in names if z_scores[name] > _MIN_Z_SCORE]
    if not names:
        return {}
    y = _center_by_category(category_indices, target)
    return {
        f"slope on {name}": _compute_terms(category_indices, y, numbers[name]) for name in names
    }


def _compute_terms(category_indices: Array, y: Array, values: Array) -> Array:
    """Return `values` times the residuals of the centered target `y` under one common slope."""
    x = _center_by_category(category_indices, values)
    return np.asarray(x * (y - x * (x @ y) / (x @ x or 1)))


@np.errstate(all="ignore")
def _center_by_category(category_indices: Array, values: Array) -> Array:
    """Return the standardized deviations from each category's mean; 0 where `values` is NaN."""
    is_present = ~np.isnan(values)
    sums = np.bincount(category_indices, np.where(is_present, values, 0))
    deviations = values - (sums / np.bincount(category_indices, is_present))[category_indices]
    deviations = np.nan_to_num(deviations)
    # The second term exceeds the rounding errors of a column that is constant in each category.
    scale = deviations.std() + 1e-9 * np.fmax.reduce(abs(values))
    return np.asarray(np.nan_to_num(deviations / scale).clip(-_CLIP_LIMIT, _CLIP_LIMIT))


def _score_differences(category_indices: Array, terms: Array) -> float:
    """Return the z-score of the products of two `terms` of one category, which are 0 by chance."""
    sums, squares, fourth_powers = (np.bincount(category_indices, terms**n) for n in (1, 2, 4))
    variance = 2 * (squares**2 - fourth_powers).sum()
    return float((sums**2 - squares).sum() / np.sqrt(variance)) if variance > 0 else 0.0
