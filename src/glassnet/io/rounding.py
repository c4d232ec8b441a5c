"""Compares a displayed statistic with one that is recomputed from the displayed numbers.

A spreadsheet computes with all digits, but exports only those that it displays.
"""

import numpy as np

from glassnet.utils.typing import Array

_MAX_DIGIT_COUNT = 10
_SAMPLE_ROW_COUNT = 1000
_MAX_RELATIVE_RESOLUTION = 0.3  # to the standard deviation; counts and ratings are exact


@np.errstate(all="ignore")
def estimate_resolutions(values: Array) -> Array:
    """Return the unit of the last digit in each column of `values`; 0 if it seems not rounded."""
    sample = np.ma.masked_invalid(values[:_SAMPLE_ROW_COUNT])
    resolutions = np.zeros(values.shape[1])
    for digits in reversed(range(_MAX_DIGIT_COUNT)):
        is_exact = (sample.round(digits) == sample).filled(True).all(axis=0)
        resolutions[is_exact] = 10.0**-digits
    is_fine = resolutions < _MAX_RELATIVE_RESOLUTION * np.ma.filled(sample.std(axis=0), 0)
    return np.where(is_fine, resolutions, 0)


@np.errstate(all="ignore")
def is_rounded_from(displayed: Array, expected: Array, tolerance: Array) -> Array:
    """Return where `displayed` is a rounding of a number within `tolerance` of `expected`."""
    nearest = np.clip(displayed, expected - tolerance, expected + tolerance)
    roundings = [nearest.round(digits) for digits in range(_MAX_DIGIT_COUNT)]
    return np.asarray(np.isclose(roundings, displayed, rtol=1e-9, atol=0).any(axis=0))
