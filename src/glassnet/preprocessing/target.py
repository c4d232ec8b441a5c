"""The target of a table model: its encoding for training, and the decoding of outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from glassnet.io.schema import BOOLEAN, BOOLEAN_VALUES, NUMBER, Column, drop_missing
from glassnet.io.source import ReadLog
from glassnet.nn.losses import LossConfig
from glassnet.nn.tracing import Value
from glassnet.preprocessing.categories import MISSING_INDEX, UNKNOWN_INDEX, CategoryLookup
from glassnet.preprocessing.dataset import compute_rates, multiply_weights, select_rows
from glassnet.preprocessing.table_loss import TableLoss, find_central_quantile
from glassnet.utils.typing import Array

_FLOAT32 = np.finfo(np.float32)


@dataclass(frozen=True)
class Target:
    """A fitted target encoding. A regression has one output per target, or one per quantile.

    With an exposure, the networks predict rates, and the statistics below are those of rates.

    classes: the class labels; empty for regression.
    baseline_prediction: the class frequencies (classes,), or the best constants (outputs,).
    scale: (outputs,), the change in a prediction per unit of the network's output. Under a log
        link it includes the factor of `balance_totals`.
    is_nonnegative: per output, whether no training value was below 0, so that no prediction is.
    residuals: only from a format 1 file, (validation rows, 2); (prediction, truth - prediction),
        sorted by prediction.
    knees: (outputs,), if the networks predict the result of `compress_values`.
    other_columns: the targets after `column`.
    exposure_index: that of the exposure among the encoder's columns, if there is one.
    weight_column: that of the sample weights, if they were in the table.
    class_weights: (classes,), which multiply the sample weights in training; None if all are 1.
    positive_index: of two classes, the one that `threshold`, precision and recall refer to.
    threshold: the lowest probability at which that class is predicted; None for the most probable.
    """

    column: Column
    classes: list[Any]
    baseline_prediction: Array
    scale: Array = field(default_factory=lambda: np.ones(1))
    is_nonnegative: Sequence[bool] = (False,)
    residuals: Array = field(default_factory=lambda: np.empty((0, 2)))
    knees: Array | None = None
    other_columns: Sequence[Column] = ()
    loss: TableLoss = field(default_factory=TableLoss)
    exposure_index: int | None = None
    weight_column: Column | None = None
    class_weights: Array | None = None
    positive_index: int = 1
    threshold: float | None = None

    @property
    def columns(self) -> list[Column]:
        return [self.column, *self.other_columns]

    @property
    def has_exposure(self) -> bool:
        return self.exposure_index is not None

    @property
    def has_several_quantiles(self) -> bool:
        return len(self.loss.quantiles) > len(self.columns)

    @property
    def output_names(self) -> list[str]:
        """Of a regression: each target's name, or each quantile's."""
        if self.has_several_quantiles:
            return [f"quantile {level:g}" for level in self.loss.quantiles]
        return [column.name for column in self.columns]

    @property
    def point_indices(self) -> list[int]:
        """The output that is each target's point prediction: of quantiles, the most central."""
        if self.has_several_quantiles:
            return [find_central_quantile(self.loss.quantiles)]
        return list(range(len(self.columns)))

    @property
    def baseline_label(self) -> str:
        """What the baseline predicts, such as "always the mean"."""
        if self.classes:
            return "always the majority class"
        labels = {"absolute_error": "median", "huber": "median", "quantile": "overall quantile"}
        return f"always the {labels.get(self.loss.name, 'mean')}{' rate' * self.has_exposure}"

    @property
    def error_name(self) -> str:
        """The name of the score that training minimizes."""
        return "log loss" if self.classes else self.loss.score_name

    @property
    def loss_config(self) -> LossConfig | None:
        """The loss of a regression's networks, in their units; None for classes."""
        if self.classes:
            return None
        parameters = np.array(self.loss.parameters)
        if self.loss.name == "huber":
            parameters = parameters / self.scale
        return LossConfig(self.loss.name, tuple(parameters.tolist()) or 0.0)

    @cached_property
    def offset(self) -> Array:
        """(outputs,): the compressed prediction for a network output of 0."""
        return compress_values(self.baseline_prediction, self.knees) * (not self.loss.has_log_link)

    @cached_property
    def _lower_bounds(self) -> Array:
        return np.where(self.is_nonnegative, 0.0, -np.inf)

    @cached_property
    def class_lookup(self) -> CategoryLookup:
        """Finds the index of a class by its spelling."""
        return CategoryLookup(self.classes, self.column)

    def to_numeric(self, series: pl.Series, log: ReadLog) -> tuple[Array, Array]:
        """Convert a parsed series to values or class indices, and a mask of the non-missing ones.

        An unknown class gets the index -1, and is added to `log`.
        """
        if not self.classes:
            return series.to_numpy(), series.is_not_null().to_numpy()
        indices = self.class_lookup.find_indices(series)
        if (is_unknown := indices == UNKNOWN_INDEX).any() and self._class_values:
            indices = indices.copy()
            indices[is_unknown] = self._find_by_value(series.filter(is_unknown).cast(pl.String))
        log.add_cells(
            self.column.name,
            series.filter(indices == UNKNOWN_INDEX),
            "row(s) of a class not seen in training",
            "misclassified in the accuracy, and left out of the other scores",
        )
        return indices, indices != MISSING_INDEX

    @property
    def _class_values(self) -> list[float]:
        """The classes as numbers, if they are numbers or one word each for false and true."""
        if not isinstance(self.classes[0], str):
            return self.classes
        values = [BOOLEAN_VALUES.get(label.lower(), -1) for label in self.classes]
        return [*values] if sorted(values) == [0, 1] else []

    def _find_by_value(self, text: pl.Series) -> Array:
        """Return the index of each numeric or boolean class in another spelling, such as +1."""
        indices = np.where(
            text.str.strip_chars().is_in(drop_missing(text).implode()), UNKNOWN_INDEX, MISSING_INDEX
        )
        words, _ = self.column._replace(column_type=BOOLEAN).parse_readings(text)
        for values in (*self.column._replace(column_type=NUMBER).parse_readings(text), words):
            for index, label in enumerate(self._class_values):
                if abs(label) < 2**53:  # a longer integer has no exact float
                    indices[(values == float(label)).fill_null(False).to_numpy()] = index
        return indices

    def get_exposures(self, matrix: Array) -> Array | None:
        """Return the exposures (rows,) in the result of `Encoder.to_matrix`."""
        return None if self.exposure_index is None else matrix[self.exposure_index]

    def encode(self, y: Array, exposures: Array | None = None) -> Array:
        """Return the training targets: class indices unchanged, or standardized values.

        y: (rows,) or (rows, targets). The result is (rows,), or (rows, outputs) if several.
        """
        if self.classes:
            return y
        values = compress_values(compute_rates(y, exposures), self.knees)
        encoded: Array = (values - self.offset) / self.scale
        return encoded[:, 0] if encoded.shape[1] == 1 else encoded

    def compute_row_weights(
        self, y: Array, sample_weights: Array | None, exposures: Array | None
    ) -> Array | None:
        """Return the weights (rows,) of the rows of `y` in training; None if all are 1."""
        return multiply_weights(sample_weights, exposures, select_rows(self.class_weights, y))

    def apply_link(self, outputs: Value, math: Any = np) -> Value:
        """Return network outputs on the scale on which networks are averaged.

        Under a log link that is the logarithm: one overfitted network's exponential can be many
        orders of magnitude too large for a row, and would dominate an arithmetic mean.
        """
        if not self.loss.has_log_link:
            return outputs
        return math.log(math.clip(outputs, _FLOAT32.tiny, _FLOAT32.max))

    def invert_link(self, values: Value, math: Any = np) -> Value:
        """Return the network outputs for which `apply_link` gives `values`."""
        return math.exp(values) if self.loss.has_log_link else values

    def decode(self, outputs: Value, math: Any = np) -> Value:
        """Convert network outputs to probabilities (rows, classes) or rates (rows, outputs).

        outputs: an array or an ONNX node, shape (rows, network outputs).
        math: NumPy, or an ONNX graph builder.
        """
        if len(self.classes) == 2:  # expand the single output p to (1 - p, p)
            return outputs * np.array([-1.0, 1.0]) + np.array([1.0, 0.0])
        if self.classes:
            return outputs
        values = outputs * self.scale + self.offset
        if self.knees is not None:
            values = (math.exp(values) - math.exp(-values)) * (self.knees / 2)  # sinh
        if self.has_several_quantiles:  # sorting crossed quantiles never raises their total loss
            values = np.sort(values) if math is np else math.sort(values, len(self.scale))
        return self.clip_to_support(values, math)

    def clip_to_support(self, values: Value, math: Any = np) -> Value:
        """Return `values` (..., outputs) with 0 for a negative value of a nonnegative target."""
        return math.maximum(values, self._lower_bounds) if any(self.is_nonnegative) else values

    def select_classes(self, probabilities: Array) -> Array:
        """Return the predicted class indices (rows,) for `probabilities` (rows, classes)."""
        if self.threshold is None:
            return np.asarray(probabilities.argmax(axis=1))
        is_positive = probabilities[:, self.positive_index] >= self.threshold
        return np.where(is_positive, self.positive_index, 1 - self.positive_index)

    def select_outputs(self, indices: Sequence[int]) -> "Target":
        """Return the target of a regression that has only the outputs `indices`, as rates."""
        columns = [self.columns[0 if self.has_several_quantiles else index] for index in indices]
        parameters = self.loss.parameters and tuple(self.loss.parameters[i] for i in indices)
        return replace(
            self,
            column=columns[0],
            other_columns=columns[1:],
            baseline_prediction=self.baseline_prediction[indices],
            scale=self.scale[indices],
            knees=select_rows(self.knees, np.array(indices)),
            is_nonnegative=[self.is_nonnegative[index] for index in indices],
            loss=self.loss._replace(parameters=parameters),
            exposure_index=None,
        )


def compress_values(values: Array, knees: Array | None) -> Array:
    """Return `values` (..., outputs) on a scale that is logarithmic above `knees`, if any.

    A quantile is the same on any increasing scale, and on this one small values are learned as
    precisely as large ones.
    """
    return values if knees is None else np.arcsinh(values / knees)
