"""A linear model as a network, which also bounds its predictions.

Its large opposing weights would turn one wrong or imputed cell into an extreme prediction. So each
regression z is clipped, and a row that lacks a required number gets a fallback regression:

    is_complete = relu(1 - the sum of the required numbers' missing flags)
    prediction = high - relu((high - low) * is_complete - relu(z_main - low))
                      - relu((high - low) * (1 - is_complete) - relu(z_fallback - low))

Shapes: T is the number of targets.
"""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from glassnet.io.source import ReadLog
from glassnet.nn.architecture import Architecture
from glassnet.preprocessing.encoder import Encoder
from glassnet.preprocessing.transforms import FLAG_INPUT, NUMERIC_INPUT, InputTransform
from glassnet.tabular.ensemble import FoldEnsemble
from glassnet.tabular.parts import ModelParts
from glassnet.training.history import TrainingCurves
from glassnet.utils.typing import Array

_MARGIN = 0.5  # of the range of a target
_ROUNDING_ERROR = 2e-7  # relative to the range between the bounds


class LinearLayers(NamedTuple):
    """The regressions of a linear model.

    main, fallback: (T, 1 + inputs), each target's bias and then its weights.
    is_required: (T, inputs), the numbers without which a row gets the fallback.
    """

    main: Array
    fallback: Array
    is_required: Array


def is_linear_model(model: ModelParts) -> bool:
    """Return whether `model` is a result of `try_linear_model`, other than its argument."""
    return model.training_precision == "float64" and not model.ensembles[0].curves.loss.size


def is_scaled_number(transform: InputTransform) -> bool:
    """Return whether `transform` is linear in a column of numbers."""
    is_linear = transform.formula == "linear" and not transform.sources
    return is_linear and transform.input_type == NUMERIC_INPUT


def add_missing_flags(encoder: Encoder, input_mask: Array) -> Encoder:
    """Append a missing flag for the column of each input in `input_mask` that has none."""
    flags = [
        InputTransform(
            f"{item.label} is missing", item.column_index, FLAG_INPUT, "newly_missing", np.empty(0)
        )
        for item in compress(encoder.transforms, input_mask)
        if item.column_index not in encoder.columns_with_missing_flag
    ]
    return replace(encoder, transforms=[*encoder.transforms, *flags])


def create_linear_networks(encoder: Encoder, members: list[LinearLayers], y: Array) -> FoldEnsemble:
    """Return a network for each of `members`, whose outputs stay near the targets `y`.

    encoder: its inputs beyond those of `members` are from `add_missing_flags`.
    """
    y = y.reshape(len(y), -1)
    margins = _MARGIN * np.ptp(y, axis=0)
    low, high = y.min(axis=0) - margins, y.max(axis=0) + margins
    identity, spans = np.eye(len(low)), np.diag(high - low)
    second_layer = np.block(
        [
            [0 * low[:, None], -identity, 0 * identity, spans],
            [(high - low)[:, None], 0 * identity, -identity, -spans],
        ]
    )
    last_layer = np.column_stack([high, -identity, -identity])
    first_layers = (_create_first_layer(encoder, layers, low) for layers in members)
    weights = [np.concat([layer, second_layer, last_layer], axis=None) for layer in first_layers]
    sizes = (len(encoder.transforms), 3 * len(low), 2 * len(low), len(low))
    return FoldEnsemble(
        Architecture(sizes, ("relu", "relu", "identity")),
        np.array(weights, np.float32),
        TrainingCurves(snapshots=np.empty((0, len(weights[0])), np.float32)),
        training_precision="float64",
    )


def _create_first_layer(encoder: Encoder, layers: LinearLayers, low: Array) -> Array:
    """Return (3 T, 1 + inputs): the neurons of z_main, z_fallback and is_complete."""
    matrix = np.zeros((3, len(low), 1 + len(encoder.transforms)))
    matrix[:2, :, : layers.main.shape[1]] = layers.main, layers.fallback
    matrix[:2, :, 0] -= low
    matrix[2, :, 0] = 1
    for index, transform in enumerate(encoder.transforms):
        if transform.formula in ("missing", "newly_missing"):
            number_index = encoder.input_indices_by_column[transform.column_index][0]
            matrix[2, :, 1 + index] -= layers.is_required[:, number_index]
    return matrix.reshape(3 * len(low), -1)


class LinearModel:
    """The regressions of a linear `model`, read from its network, in the units of its targets.

    main, fallback: (T, 1 + inputs), each target's bias and then its weights.
    is_required_flag: (T, 1 + inputs), the missing flags that select the fallback.
    bounds: (2, T), to which the network clips its predictions.
    """

    def __init__(self, model: ModelParts) -> None:
        (ensemble,) = model.ensembles
        weights = ensemble.weights[0].astype(float)
        first_layer, second_layer, last_layer = ensemble.architecture.get_matrices(weights)
        high = last_layer[:, 0]
        low = high - second_layer[len(high) :, 0]
        self.bounds = np.array([low, high]) * model.target.scale + model.target.offset
        neurons = first_layer.reshape(3, len(high), -1)
        regressions = neurons[:2] * model.target.scale[:, None]
        regressions[..., 0] += self.bounds[0]
        self.main, self.fallback = regressions
        self.is_required_flag = neurons[2] < 0
        self._encoder = model.encoder

    def encode(self, matrix: Array) -> Array:
        """Return (rows, 1 + inputs), with a leading 1, for the result of `Encoder.to_matrix`."""
        x = self._encoder.encode(matrix, np.float64)
        return np.column_stack([np.ones(len(x)), x])

    def compute_rates(self, x: Array) -> Array:
        """Return the predictions (rows, T) for `encode`'s result, before clip and exposure."""
        is_incomplete = x @ self.is_required_flag.T > 0
        return np.asarray(np.where(is_incomplete, x @ self.fallback.T, x @ self.main.T))


def find_required_columns(model: ModelParts) -> list[int]:
    """Return the indices of the columns without which `model` uses a fallback, if it is linear."""
    if not is_linear_model(model):
        return []
    is_flag = LinearModel(model).is_required_flag[:, 1:].any(axis=0)
    return [item.column_index for item in compress(model.encoder.transforms, is_flag)]


def compute_linear_errors(model: ModelParts, matrix: Array) -> Array:
    """Return the errors (rows, T) that clipping and float32 weights add to a linear `model`.

    matrix: the result of `Encoder.to_matrix`.
    """
    linear = LinearModel(model)
    rates = linear.compute_rates(linear.encode(matrix))
    clipped_amounts = abs(rates - rates.clip(*linear.bounds))
    return np.asarray(clipped_amounts + _ROUNDING_ERROR * np.ptp(linear.bounds, axis=0))


def log_clipped_rows(model: ModelParts, matrix: Array, log: ReadLog) -> None:
    """Add a note to `log` if `model` is linear, and clips its prediction of a row of `matrix`."""
    if not is_linear_model(model):
        return
    linear = LinearModel(model)
    rates = linear.compute_rates(linear.encode(matrix))
    if (rates != rates.clip(*linear.bounds)).any():
        log.add_notes(
            "Some predictions lie far outside the training targets, and were clipped. Their rows "
            "have an unusual combination of values."
        )
    has_zeros = model.interval_model.has_zeros if model.interval_model else False
    if ((rates < model.target.clip_to_support(rates)) & ~np.array(has_zeros)).any():
        log.add_notes(
            "Some negative predictions were raised to 0, because no training target was negative."
        )
