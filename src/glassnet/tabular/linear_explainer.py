"""The Shapley values of a linear model, in closed form: each is a slope times a difference.

Mixing the cells of two rows, as `ShapleyExplainer` does, would exceed the model's bounds, which
flattens large effects.

Shapes: C columns, F numbers per row, and T targets.
"""

from collections.abc import Sequence

import numpy as np

from glassnet.tabular.linear_network import LinearModel, is_scaled_number
from glassnet.tabular.parts import ModelParts
from glassnet.tabular.shapley import Explainer
from glassnet.utils.typing import Array


class LinearExplainer(Explainer):
    """Compares a row with the mean inputs of `background` (rows, F).

    is_synthetic: whether the background stands for the training rows. Its mean prediction is then
        the mean target.
    column_indices, target_indices: the encoder's columns and the targets to return; by default all.
        Without the exposure among them, the values are those of the rates.
    """

    def __init__(
        self,
        model: ModelParts,
        background: Array,
        is_synthetic: bool,
        column_indices: Sequence[int] = (),
        target_indices: Sequence[int] = (),
    ) -> None:
        self._encoder = model.encoder
        self._linear = LinearModel(model)
        self._bounds = model.target.clip_to_support(self._linear.bounds)
        self._selection = np.ix_(
            column_indices or range(len(model.encoder.columns)),
            target_indices or range(self._bounds.shape[1]),
        )
        exposures = model.target.get_exposures(background.T)
        weights = exposures if exposures is not None and exposures.any() else None
        self._mean_exposure = 1.0
        self._exposure_index = None
        if exposures is not None and model.target.exposure_index in self._selection[0]:
            self._mean_exposure = exposures.mean()
            self._exposure_index = model.target.exposure_index
        x = self._linear.encode(background.T)
        mean_rates = model.target.baseline_prediction
        if not is_synthetic:
            rates = self._linear.compute_rates(x).clip(*self._bounds)
            mean_rates = np.average(rates, axis=0, weights=weights)
        self._mean_inputs = self._center_inputs(np.average(x, axis=0, weights=weights), mean_rates)
        self._base_rates = self._linear.main @ self._mean_inputs
        base_values = self._base_rates.clip(*self._bounds) * self._mean_exposure
        super().__init__(base_values[self._selection[1][0]], len(self._selection[0]), is_exact=True)

    def _center_inputs(self, inputs: Array, rates: Array) -> Array:
        """Shift the numbers among the mean `inputs` until the main regression gives `rates`.

        Large opposing weights would magnify the errors of synthetic or imputed means.
        """
        slopes = self._linear.main * [False, *map(is_scaled_number, self._encoder.transforms)]
        return np.asarray(inputs + np.linalg.lstsq(slopes, rates - self._linear.main @ inputs)[0])

    def explain_row(self, row: Array) -> Array:
        """Return the values (C, T) of `row` (F,)."""
        (x,) = self._linear.encode(row[:, None])
        is_cause = self._linear.is_required_flag & (x > 0)  # of a fallback; (T, 1 + inputs)
        cause_counts = is_cause.sum(axis=1, keepdims=True)
        weights = np.where(cause_counts, self._linear.fallback, self._linear.main)
        offsets = weights @ self._mean_inputs - self._base_rates
        terms = weights * (x - self._mean_inputs)
        terms += is_cause * offsets[:, None] / cause_counts.clip(1)
        values = np.zeros((len(row), len(terms)))
        np.add.at(values, [item.column_index for item in self._encoder.transforms], terms.T[1:])

        # The values of a clipped row shrink in proportion.
        unclipped = np.array([self._base_rates, self._base_rates + values.sum(axis=0)])
        rates = unclipped.clip(*self._bounds)
        (change,), (unclipped_change,) = np.diff([rates, unclipped], axis=1)
        is_changed = unclipped_change != 0
        values[:, is_changed] *= change[is_changed] / unclipped_change[is_changed]
        if self._exposure_index is not None:  # the two factors of a product share its change
            exposure = row[self._exposure_index]
            values *= (exposure + self._mean_exposure) / 2
            values[self._exposure_index] = (exposure - self._mean_exposure) * rates.mean(axis=0)
        return np.asarray(values[self._selection])
