"""Prediction intervals: conformal quantiles of out-of-fold residuals, over a learned scale.

The quantiles hold for rows like the training rows. A number outside its training range or between
the levels of a grid, a new category, or an unusual missing cell adds an independent error, whose
size `novelty.py` estimates from the model. And no interval is narrower than the disagreement of the
networks, which reveals other gaps in the training rows.

Shapes: T is the number of targets.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from statistics import NormalDist

import numpy as np

from glassnet.errors import InputError
from glassnet.preprocessing.target import Target
from glassnet.tabular.ensemble import FoldEnsemble
from glassnet.tabular.novelty import NoveltyModel
from glassnet.utils.typing import Array

# In format 1, residuals are binned by prediction, and each bin has its own interval width.
_MIN_BIN_SIZE = 150
_MAX_BIN_COUNT = 8


@dataclass(frozen=True)
class IntervalModel:
    """What a regression model knows of its errors. It holds no row's values or prediction.

    scale_networks: predict the square root of a row's scale; None for a constant scale of 1.
    input_indices: the encoder's inputs that they take; see `create_scale_inputs`.
    scale_range: (2, T), the lowest and highest scale in calibration.
    scores: (scores, T), sorted out-of-fold residuals, each divided by its row's scale and by the
        square root of its exposure.
    has_zeros: (T,), whether a target is never negative and often exactly 0, as claims are.
    novelty: the errors of rows for which `scores` do not hold.
    mean_exposure: in calibration; 1 without an exposure.
    """

    scale_networks: FoldEnsemble | None
    input_indices: Sequence[int]
    scale_range: Array
    scores: Array
    has_zeros: Sequence[bool]
    novelty: NoveltyModel
    mean_exposure: float = 1.0

    def compute_bounds(
        self,
        target: Target,
        novelty_errors: Array,
        exposures: Array | None,
        x: Array,
        rates: Array,
        spreads: Array,
        coverage: float,
    ) -> Array:
        """Return the (lower, upper) bounds (rows, T, 2) of the targets.

        novelty_errors: (rows, T), from `NoveltyModel.compute_errors`.
        exposures: (rows,), if the model has any.
        x: (rows, inputs), the encoded rows.
        rates: (rows, outputs), the model's predictions per unit of exposure.
        spreads: (rows, outputs), the standard deviation of its networks' rates.
        """
        low_scores, high_scores = compute_conformal_quantiles(self.scores, coverage)
        predictions = rates[:, target.point_indices]
        scales = np.ones(predictions.shape)
        if self.scale_networks:
            inputs = create_scale_inputs(
                x[:, self.input_indices], target, rates, exposures, self.mean_exposure
            )
            roots = self.scale_networks.compute_outputs(inputs).mean(axis=0, dtype=float)
            scales = np.clip(roots**2, *self.scale_range)
        z_score = NormalDist().inv_cdf((1 + coverage) / 2)
        margins = z_score * novelty_errors
        min_half_widths = z_score * spreads[:, target.point_indices]
        if exposures is not None:
            predictions *= exposures[:, None]
            margins *= exposures[:, None]
            min_half_widths *= exposures[:, None]
            scales *= np.sqrt(exposures[:, None])
        centers = predictions + scales * (low_scores + high_scores) / 2
        half_widths = np.maximum(scales * (high_scores - low_scores) / 2, min_half_widths)
        half_widths = np.hypot(half_widths, margins)
        bounds = np.stack([centers - half_widths, centers + half_widths])
        if any(self.has_zeros):
            # The quantiles would exclude 0 for the highest risks, though it is likely there too.
            deviations = scales * np.sqrt(np.mean(self.scores**2, axis=0))
            bounds[0, (predictions < z_score * deviations) & self.has_zeros] = 0
        clipped = target.select_outputs(target.point_indices).clip_to_support(bounds)
        return np.asarray(clipped).transpose(1, 2, 0)


def create_scale_inputs(
    x: Array, target: Target, rates: Array, exposures: Array | None, mean_exposure: float
) -> Array:
    """Return the scale networks' inputs: `x`, the T predicted rates, and any exposure."""
    indices = target.point_indices
    numbers = [target.select_outputs(indices).encode(rates[:, indices])]
    if exposures is not None:
        numbers.append(exposures / mean_exposure)
    return np.ascontiguousarray(np.column_stack([x, *map(np.arcsinh, numbers)]), np.float32)


def compute_binned_intervals(residuals: Array, predictions: Array, coverage: float) -> Array:
    """Return the (lower, upper) bounds (rows, 2) of a format 1 model for predictions (rows,).

    The offsets of the bounds are quantiles of the `Target.residuals` of similar predictions.
    """
    min_bin_size = max(_MIN_BIN_SIZE, _count_required_scores(coverage))
    bin_count = np.clip(len(residuals) // min_bin_size, 1, _MAX_BIN_COUNT)
    bins = np.array_split(residuals, bin_count)
    offsets = [compute_conformal_quantiles(np.sort(rows[:, 1]), coverage) for rows in bins]
    bin_edges = [rows[0, 0] for rows in bins[1:]]
    bin_indices = np.searchsorted(bin_edges, predictions, side="right")
    return np.asarray(predictions[:, None] + np.array(offsets)[bin_indices])


def compute_conformal_quantiles(sorted_scores: Array, coverage: float) -> Array:
    """Return the two scores between which a new one lies with a probability of `coverage`."""
    required_count = _count_required_scores(coverage)
    if len(sorted_scores) < required_count:
        raise InputError(
            f"a coverage of {coverage:g} needs {required_count} validation rows, and the "
            f"model has {len(sorted_scores)}; ask for less coverage. Rows of unequal weight count "
            "as fewer"
        )
    rank = int((1 - coverage) / 2 * (len(sorted_scores) + 1) + 1e-9)
    return sorted_scores[[rank - 1, -rank]]


def _count_required_scores(coverage: float) -> int:
    if not 0 < coverage < 1:
        raise InputError(f"an interval's coverage must be > 0 and < 1; got {coverage}")
    return ceil(2 / (1 - coverage) - 1 - 1e-9)
