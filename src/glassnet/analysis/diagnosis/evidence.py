"""The measurements that the checks share. Each loss is a weighted mean per row.

Losses are compared by their ratios, so each is measured from the loss of a perfect fit, its floor.

Shapes: N is the number of rows, and K the number of outputs.
"""

import math
from functools import cached_property, lru_cache

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.diagnosis.reference import (
    AffineFit,
    OutputLoss,
    Reference,
    calibrate_scores,
    fit_reference,
)
from glassnet.analysis.performance import compute_effective_row_count
from glassnet.analysis.retraining import create_untrained_weights
from glassnet.nn.activations import SOFTMAX
from glassnet.utils.typing import Array

MIN_ROW_COUNT = 30  # with fewer, a loss is too noisy to compare
MIN_MINORITY_ROW_COUNT = 5  # with fewer, the reference may separate them by chance

_MAX_OUTPUT_ELEMENTS = 20_000  # a weak signal shows only in many rows, but many outputs are slow
_MIN_OUTPUT_ROWS = 2000
_MAX_ELEMENTS = 600_000  # of the reference's inputs, unless that leaves under `_MIN_SAMPLE_SIZE`
_MIN_SAMPLE_SIZE = 300
_STANDARD_ERRORS = 2  # by which a mean must exceed a limit
# A recalibrated prediction's gain grows with the square of its correlation with the target, so this
# many standard errors of the gain are three of the correlation.
_SIGNAL_STANDARD_ERRORS = 1.5
_MIN_SIGNAL_GAIN = 1e-4  # of the baseline's loss; less is within the tolerance of the calibration
_OUTLIER_QUANTILE = 0.995
_UNTRAINED_MEMBER_COUNT = 4
_SHRUNK_WEIGHT_GROWTH = 0.3
# Between the recorded training loss, an average over an epoch, and the loss on the training rows:
_MATCH_TOLERANCE = 0.2
_EXACT_TOLERANCE = 0.02

# A network is clearly worse than the reference if it lacks this fraction of the reference's gain
# over the baseline, plus this fraction of the baseline's loss.
_GAIN_MARGIN = 0.1
_BASELINE_MARGIN = 0.02


def is_mean_above(values: Array, limit: float) -> bool:
    """Return whether the mean of `values` (N,) exceeds `limit` by more than its sampling error."""
    values = clip_outliers(values)
    return bool(values.mean() - _STANDARD_ERRORS * compute_standard_error(values) > limit)


def compute_standard_error(values: Array) -> float:
    """Return that of the mean of `values` (N,)."""
    return float(values.std() / np.sqrt(len(values)))


def clip_outliers(values: Array) -> Array:
    """Clip the highest of `values` (N,), so that no single row decides their mean or its error."""
    values = values.astype(float)
    return np.asarray(np.minimum(values, np.quantile(values, _OUTLIER_QUANTILE)))


def has_enough_rows(row_count: int, row_weights: Array | None) -> bool:
    """Return whether the mean of these rows is as precise as that of `MIN_ROW_COUNT` equal ones."""
    return round(compute_effective_row_count(row_count, row_weights)) >= MIN_ROW_COUNT


def count_minority_rows(y: Array) -> int:
    """Return how many rows of `y` (N, K) differ from the most frequent one."""
    return len(y) - int(np.unique(y, axis=0, return_counts=True)[1].max())


def get_validation_curve(context: InspectionContext) -> Array:
    """Return the recorded validation losses (epochs,) up to the current weights."""
    curve = _convert_recorded_losses(context, context.curves.validation_loss)
    # A summed loss cannot be normalized, because its row count is unknown. Nor is the floor of
    # the validation rows known, if it depends on the target.
    if context.objective.sums_loss or not has_constant_floor(context):
        return curve[:0]
    return np.asarray(curve[np.isfinite(curve)] - float(context.loss_floors[0]))


def _convert_recorded_losses(context: InspectionContext, losses: Array) -> Array:
    """Return `losses` (epochs,) up to the current weights, in the units of `context.y`.

    After training, `balance_totals` multiplies the scale of a log-link target by a factor. A
    deviance of power p is proportional to the (2 - p)th power of the target's unit.
    """
    losses = losses[: context.curves.kept_epoch]
    if context.table_model is None:
        return losses
    target = context.table_model.target
    if target.loss.name not in ("poisson", "tweedie") or not target.baseline_prediction.all():
        return losses
    powers = np.array(target.loss.parameters or 1.0)
    return np.asarray(losses * np.mean((target.baseline_prediction / target.scale) ** (2 - powers)))


def has_constant_floor(context: InspectionContext) -> bool:
    """Return whether a perfect fit has the same finite loss for every row."""
    floors = context.loss_floors
    return bool(np.isfinite(floors).all() and np.allclose(floors, floors[0]))


class Evidence:
    """The losses of a network, of the baseline and of a reference, on the rows of `context`.

    losses: (N,), the network's loss on each row, times the row's relative weight.
    loss: their mean.
    floor: the mean loss of a perfect fit, which has been subtracted; 0 if there is no such fit.
    validation_curve: see `get_validation_curve`.
    """

    def __init__(self, context: InspectionContext) -> None:
        self.context = context
        self.validation_curve = get_validation_curve(context)
        architecture = context.architecture
        max_rows = max(_MIN_SAMPLE_SIZE, _MAX_ELEMENTS // architecture.sizes[0])
        output_rows = max(_MIN_OUTPUT_ROWS, _MAX_OUTPUT_ELEMENTS // architecture.sizes[-1])
        self.dataset = context.get_dataset(passes=10, max_rows=min(max_rows, output_rows))
        self.row_count = self.dataset.row_count
        self._weights = context.weight_history[-1]
        self.has_floor = bool(np.isfinite(context.loss_floors).all())
        floors = context.loss_floors[: self.row_count] if self.has_floor else np.zeros(1)
        self.floor = float(floors.mean())
        weights = self.dataset.row_weights
        self._output_loss = OutputLoss(
            architecture.activations[-1],
            context.objective.loss,
            tuple(floors.tolist()) if floors.any() else (),
            () if weights is None else tuple((weights / weights.mean(dtype=float)).tolist()),
        )

        y = context.y[: self.row_count].astype(float).reshape(self.row_count, -1)
        if self._output_loss.activation == SOFTMAX and y.shape[1] == 1:
            y = (y == np.arange(architecture.sizes[-1])).astype(float)
        self._y = y
        self._z = context.objective.trace_layers(self._weights, self.dataset)[-1].sums.astype(float)
        self.losses, _ = self._output_loss.compute_losses(self._z, y)
        self.loss = float(self.losses.mean())

    @property
    def has_constant_target(self) -> bool:
        return not np.ptp(self._y, axis=0).any()

    @cached_property
    def has_varied_rows(self) -> bool:
        is_enough = has_enough_rows(self.row_count, self.dataset.row_weights)
        return is_enough and count_minority_rows(self._y) >= MIN_MINORITY_ROW_COUNT

    @property
    def is_comparable(self) -> bool:
        """Whether the rows support a comparison with the baseline and the reference."""
        return self.has_varied_rows and self.has_floor and bool(np.isfinite(self.loss))

    @property
    def has_failed_on_few_rows(self) -> bool:
        """Whether these are training rows, too few for the reference, that were not learned."""
        is_few = self.has_floor and self.row_count < MIN_ROW_COUNT and not self.has_constant_target
        return is_few and self.is_training_rows and self.is_no_better_than_baseline

    @cached_property
    def baseline_losses(self) -> Array:
        """(N,): the losses of the best constant prediction for these rows."""
        return calibrate_scores(self._output_loss, np.zeros_like(self._y), self._y).losses

    @property
    def baseline_loss(self) -> float:
        return float(self.baseline_losses.mean())

    @cached_property
    def reference(self) -> Reference:
        """A cheap model, cross-validated on these rows."""
        x = self.context.x[: self.row_count]
        inputs = self.context.compute_first_layer_inputs(self._weights, x).astype(float)
        return _fit_cached_reference(self._output_loss, inputs.tobytes(), self._y.tobytes(), len(x))

    @property
    def reference_loss(self) -> float:
        return float(self.reference.losses.mean())

    @property
    def margin(self) -> float:
        """The smallest excess over the reference's loss that is worth reporting."""
        gain = self.baseline_loss - self.reference_loss
        return _GAIN_MARGIN * gain + _BASELINE_MARGIN * self.baseline_loss

    @property
    def is_no_better_than_baseline(self) -> bool:
        return self.loss > (1 - _BASELINE_MARGIN) * self.baseline_loss

    @property
    def is_worse_than_reference(self) -> bool:
        """Whether the network's loss exceeds the reference's by `margin`, and not by chance."""
        differences = clip_outliers(self.losses - self.reference.losses)
        return bool(differences.mean() > self.margin) and is_mean_above(differences, 0)

    @cached_property
    def _whole_model_z(self) -> Array:
        model = self.context.table_model
        if model is None or not self.context.predict_ensemble:
            return self._z
        outputs = model.blend_network_outputs(self.context.x[: self.row_count])
        return self._output_loss.invert_activation(outputs.astype(float))

    @property
    def whole_model_loss(self) -> float:
        """The loss of the ensemble that the network belongs to, if any; otherwise `loss`."""
        losses, _ = self._output_loss.compute_losses(self._whole_model_z, self._y)
        return float(losses.mean())

    @cached_property
    def whole_model_calibration(self) -> AffineFit:
        """The same model, with its outputs rescaled and shifted to fit these rows."""
        return calibrate_scores(self._output_loss, self._whole_model_z, self._y)

    @cached_property
    def has_signal(self) -> bool:
        """Whether a model that was not fitted to these rows beats the baseline, not by chance."""
        candidates = [self.reference.losses]
        if self.context.provenance.seen == "none":
            candidates.append(self.whole_model_calibration.losses)
        return any(
            gains.mean() > _SIGNAL_STANDARD_ERRORS * compute_standard_error(gains)
            and gains.mean() > _MIN_SIGNAL_GAIN * self.baseline_loss
            for gains in self.baseline_losses - np.array(candidates)
        )

    def recalibrate_outputs(self, *, fits_slope: bool) -> AffineFit:
        """Refit the output biases to these rows, and optionally the scale of the outputs."""
        return calibrate_scores(self._output_loss, self._z, self._y, fits_slope=fits_slope)

    @cached_property
    def training_curve(self) -> Array:
        """(epochs,): the recorded training cost up to the current weights; it may be empty.

        Penalties and dropout inflate it.
        """
        context = self.context
        curve = _convert_recorded_losses(context, context.curves.loss)
        if not (curve.size and self.has_floor):
            return curve[:0]
        if has_constant_floor(context) and not context.objective.sums_loss:
            return curve - self.floor
        # A summed cost can be normalized, and a varying floor is known, only for the training rows.
        row_count = context.total_row_count if context.objective.sums_loss else 1
        curve = curve / row_count - float(context.loss_floors.mean())
        return curve if math.isclose(curve[-1], self.loss, rel_tol=_MATCH_TOLERANCE) else curve[:0]

    @property
    def training_loss(self) -> float | None:
        """An upper estimate of the loss on the training rows; None if there is no record of it."""
        if self.context.provenance.seen == "all":
            return self.loss
        if self.training_curve.size:
            return min(self.loss, float(self.training_curve[-1]))
        return None

    @property
    def is_training_rows(self) -> bool:
        """Whether the provenance says so, or else the loss equals the recorded training loss."""
        seen = self.context.provenance.seen
        if seen != "unknown":
            return seen == "all"
        curve = self.training_curve
        return bool(curve.size) and math.isclose(curve[-1], self.loss, rel_tol=_EXACT_TOLERANCE)

    @property
    def may_be_training_rows(self) -> bool:
        """Whether the provenance, or else the recorded training loss, allows that."""
        seen = self.context.provenance.seen
        if seen != "unknown":
            return seen != "none"
        curve = self.training_curve
        if not curve.size:
            return True
        tolerance = _MATCH_TOLERANCE * max(curve[-1], self.baseline_loss)
        return bool(self.loss < curve[-1] + tolerance)

    @cached_property
    def untrained_weights(self) -> Array:
        """(members, M): the initial weights if they are stored, and otherwise new random ones."""
        return create_untrained_weights(self.context, _UNTRAINED_MEMBER_COUNT)

    @cached_property
    def weight_growth(self) -> float:
        """The norm of the weights, without the biases, relative to that of untrained weights.

        Layers with layer norm are omitted: the scale of their weights has no effect.
        """
        architecture = self.context.architecture
        mask = architecture.penalty_mask.copy()
        layers = zip(architecture.get_matrices(mask), architecture.layer_options, strict=True)
        for layer_mask, options in layers:
            layer_mask &= not options.layer_norm
        weights = np.array([self._weights, self.untrained_weights[0]], float)
        norm, untrained_norm = np.linalg.norm(weights[:, mask], axis=1)
        return float(norm / untrained_norm)

    @property
    def has_shrunk_weights(self) -> bool:
        """Whether a penalty or weight decay has removed most of the weights' initial magnitude."""
        return self.weight_growth < _SHRUNK_WEIGHT_GROWTH

    def has_decayed_neurons(self, layer_index: int) -> bool:
        """Whether half of a 0-based layer's neurons have lost most of their initial weights."""
        weights = np.array([self._weights, self.untrained_weights[0]], float)
        matrices = self.context.architecture.get_linear_matrices(weights)[layer_index]
        norms, untrained_norms = np.linalg.norm(matrices[..., 1:], axis=2)
        return bool(np.mean(norms < _SHRUNK_WEIGHT_GROWTH * untrained_norms.mean()) >= 0.5)

    def format_loss(self, loss: float) -> str:
        """Format `loss` as a percentage of the baseline's."""
        ratio = loss / self.baseline_loss
        if 0.0005 < abs(ratio - 1) < 0.03:  # the whole gain on a weak signal may be this small
            return f"{ratio:.1%}"
        return f"{ratio:,.0%}" if ratio < 100 else "over 10,000%"

    def describe_losses(self, rows_name: str = "these rows") -> str:
        """Return a sentence that compares the network with the baseline and the reference."""
        return (
            f"On {rows_name} the loss is {self.format_loss(self.loss)} of that of a constant "
            f"prediction; {self.reference.name}, cross-validated on them, has "
            f"{self.format_loss(self.reference_loss)}."
        )


@lru_cache(maxsize=2)
def _fit_cached_reference(loss: OutputLoss, x: bytes, y: bytes, row_count: int) -> Reference:
    """The lab diagnoses the same rows several times per second. Bytes, unlike arrays, hash."""
    return fit_reference(
        loss, np.frombuffer(x).reshape(row_count, -1), np.frombuffer(y).reshape(row_count, -1)
    )
