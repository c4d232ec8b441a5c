"""The derivatives of a table model's predictions with respect to its columns, in their own units.

The networks' part is their backward pass. The encoding and the decoding of the target are
differentiated by running their own formulas on complex numbers.

Shapes: N rows, C columns of the encoder, D network inputs and O outputs.
"""

from dataclasses import replace
from itertools import chain

import numpy as np

from glassnet.io.schema import DATE, NUMBER
from glassnet.preprocessing.encoder import Encoder
from glassnet.tabular.parts import ModelParts
from glassnet.training.jacobian import compute_input_jacobian
from glassnet.utils.typing import Array

COMPLEX_STEP = 1e-30  # f′(x) = Im f(x + ih) / h, without the cancellation of a finite difference


def compute_jacobian(model: ModelParts, matrix: Array, x: Array, outputs: Array) -> Array:
    """Return the derivatives (N, O, used columns) that `TableModel.jacobian` documents.

    matrix: (C, N), from `Encoder.to_matrix`.
    x: (N, D), the same rows encoded.
    outputs: (N, network outputs), the networks' blend before decoding.
    """
    encoder = model.encoder
    target = model.target
    by_inputs = np.zeros((*outputs.shape, x.shape[1]))
    for ensemble in model.ensembles:
        fraction = ensemble.blend_weight / len(ensemble.weights)
        architecture = ensemble.architecture
        if target.loss.has_log_link:  # the blend is of the last layer's pre-activations
            activations = (*architecture.activations[:-1], "identity")
            architecture = replace(architecture, activations=activations)
        for weights in ensemble.get_prediction_weights():
            by_inputs += fraction * compute_input_jacobian(architecture, weights, x)
    if target.loss.has_log_link:
        by_inputs *= outputs[..., None]

    shape = (len(x), len(target.classes) or outputs.shape[1], len(encoder.column_names))
    jacobian = np.zeros(shape)
    for position, (index, *_) in enumerate(encoder.column_groups):
        derivatives = jacobian[:, :, position]
        if encoder.columns[index].column_type not in (NUMBER, DATE):
            derivatives[:] = np.nan
            continue
        shifted = {index: matrix[index] + COMPLEX_STEP * 1j}
        for difference_index, (end, start) in encoder.differences_by_index.items():
            if sign := (index == end) - (index == start):
                shifted[difference_index] = matrix[difference_index] + sign * COMPLEX_STEP * 1j
        changes = _propagate_change(encoder, matrix, shifted, by_inputs)
        predictions = target.decode(outputs + changes * 1j)
        if (exposure_index := target.exposure_index) is not None:
            predictions *= shifted.get(exposure_index, matrix[exposure_index])[:, None]
        derivatives[:] = predictions.imag / COMPLEX_STEP
        derivatives[np.isnan(matrix[index])] = np.nan
    return jacobian


@np.errstate(over="ignore", invalid="ignore")  # the transforms clip overflowed values
def _propagate_change(
    encoder: Encoder, matrix: Array, shifted: dict[int, Array], by_inputs: Array
) -> Array:
    """Return the change (N, network outputs) that the `shifted` columns' imaginary parts cause.

    by_inputs: (N, network outputs, D), the networks' derivatives.
    """
    changes = np.zeros(by_inputs.shape[:2])
    for input_index in chain(*(encoder.input_indices_by_column[index] for index in shifted)):
        transform = encoder.transforms[input_index]
        values = transform.apply(lambda index: shifted.get(index, matrix[index]), np)
        changes += by_inputs[:, :, input_index] * values.imag[:, None]
    return changes
