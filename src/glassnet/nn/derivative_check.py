"""Checks a formula's hand-written derivative against finite differences, in float64."""

from functools import lru_cache

import numpy as np

from glassnet.errors import InputError
from glassnet.nn.formula import Formula
from glassnet.utils.typing import Array

# No sample is a round number, so none lies on a typical kink or pole, or equals a target.
_NEAR_LIMIT = 12.7  # beyond it, a correct derivative may overflow, as exp(z) / (1 + exp(z)) does
_MAGNITUDES = np.append(np.geomspace(0.0113, _NEAR_LIMIT, 40), np.geomspace(17.3, 11_300, 20))
_SAMPLES = np.concatenate([_MAGNITUDES, -_MAGNITUDES])
_TARGETS = np.array([1.0, 0.0, -1.0, 0.3, 2.0, 7.0, -4.5])

_RELATIVE_TOLERANCE = 1e-4
_ROUNDING_TOLERANCE = 1e-7  # relative to the formula's value, or to 1 if that is larger


@lru_cache(maxsize=256)  # every layer that is given a function checks it
def check_derivative(formula: Formula, *input_names: str) -> None:
    """Raise InputError unless `formula` returns its derivative with respect to its first input.

    input_names: of the first input, and of the target if there is one.

    Points where the value is not finite are outside the formula's domain, and are skipped.
    """
    axes = [_SAMPLES, _TARGETS][: len(input_names)]
    x, *targets = (grid.ravel() for grid in np.meshgrid(*axes))

    def evaluate_formula(x: Array) -> list[Array]:
        return [np.broadcast_to(result, x.shape) for result in formula(x, *targets, np)]

    with np.errstate(all="ignore"):
        values, derivatives = evaluate_formula(x)
        is_wrong = np.isfinite(values)
        if not is_wrong.any():
            raise InputError(
                f"{formula} is not finite for any {input_names[0]} "
                f"from {_SAMPLES.min():g} to {_SAMPLES.max():g}"
            )
        is_wrong &= np.isfinite(derivatives) | (np.abs(x) <= _NEAR_LIMIT)
        all_estimates = []
        for step in _choose_steps(np.abs(x)):
            left_slopes = (values - evaluate_formula(x - step)[0]) / step
            right_slopes = (evaluate_formula(x + step)[0] - values) / step
            estimates = (left_slopes + right_slopes) / 2
            # Any derivative between the one-sided slopes is accepted, which allows for a kink.
            tolerances = (
                np.abs(right_slopes - left_slopes) / 2
                + _RELATIVE_TOLERANCE * np.abs(estimates)
                + _ROUNDING_TOLERANCE * np.maximum(np.abs(values), 1)
            )
            is_wrong &= np.isfinite(estimates) & ~(np.abs(derivatives - estimates) <= tolerances)
            all_estimates.append(estimates)
        # Where the estimates disagree, as in a fast oscillation, they prove nothing.
        is_wrong &= ~(10 * np.ptp(all_estimates, axis=0) > np.abs(derivatives - estimates))
    if is_wrong.any():
        # The point nearest to ±1 is the easiest to verify by hand.
        index = np.where(is_wrong, np.abs(np.log(np.abs(x))), np.inf).argmin()
        coordinates = zip(input_names, [x, *targets], strict=True)
        point = ", ".join(f"{name} = {samples[index]:.6g}" for name, samples in coordinates)
        raise InputError(
            f"the derivative d {formula} / d {input_names[0]} is wrong: at {point} the formula "
            f"returns {derivatives[index]:.6g}, but finite differences give {estimates[index]:.6g}"
        )


def _choose_steps(magnitudes: Array) -> list[Array]:
    """Return a coarse step, which has less rounding error, and a fine one, with less truncation.

    Far from 0 a value may have few correct digits, as log(1 - sigmoid(z)) does.
    """
    coarse = np.where(magnitudes <= _NEAR_LIMIT, 1e-4, 0.05) * magnitudes
    return [coarse, 1e-6 * np.minimum(magnitudes, _NEAR_LIMIT)]
