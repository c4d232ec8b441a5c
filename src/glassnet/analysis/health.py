"""Gradient magnitude, saturation and dead neurons of each layer during training."""

from typing import NamedTuple

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.layers import trace_layer_values
from glassnet.nn.activations import ActivationKey, get_activation
from glassnet.utils.typing import Array

_SATURATION_THRESHOLD = 0.05  # as a fraction of the activation's typical derivative
_TYPICAL_INPUTS = np.outer([-1, 1], np.geomspace(1e-3, 1, 7))


class LayerHealth(NamedTuple):
    """Per-layer statistics. An output is saturated where the activation's derivative is near 0.

    epochs: (frames,).
    gradients: (frames, layers), the root mean square of the gradient by each layer's weights and
        biases.
    saturated: (frames, hidden layers), the fraction of outputs that are saturated.
    dead: (frames, hidden layers), the fraction of neurons that are saturated for every row.
    deltas: (frames, layers), the root mean square of each layer's δ. Unlike the gradient, which is
        a sum over the rows, it does not cancel out on a plateau.
    scale_free_deltas: the same, but with layer norm each row's δ is multiplied by its standard
        deviation of z. Larger inputs or weights shrink such a layer's δ, and change nothing else.
    """

    epochs: Array
    gradients: Array
    saturated: Array
    dead: Array
    deltas: Array
    scale_free_deltas: Array


def compute_health(context: InspectionContext) -> LayerHealth:
    """Compute the statistics of every layer at every frame."""
    architecture = context.architecture
    weight_history = context.weight_history
    dataset = context.get_dataset(passes=6 * len(weight_history), max_rows=400)
    _, gradients = context.objective.compute_costs_and_gradients(weight_history, dataset)
    layer_gradients = architecture.get_linear_matrices(gradients.astype(float))
    gradient_rms = np.column_stack(
        [np.sqrt((gradient**2).mean(axis=(1, 2))) for gradient in layer_gradients]
    )

    saturated = np.zeros((len(weight_history), len(layer_gradients) - 1))
    dead = np.zeros_like(saturated)
    delta_rms = np.zeros_like(gradient_rms)
    scale_free_rms = np.zeros_like(gradient_rms)
    thresholds = list(map(_compute_saturation_threshold, architecture.activations[:-1]))
    for frame, weights in enumerate(weight_history):
        layers = trace_layer_values(context.objective, weights, dataset)
        for layer_index, values in enumerate(layers):
            deltas = values["d_sums"].astype(float)
            scale_free_deltas = deltas / values.get("inverse_std", 1)
            delta_rms[frame, layer_index] = np.sqrt((deltas**2).mean())
            scale_free_rms[frame, layer_index] = np.sqrt((scale_free_deltas**2).mean())
        for layer_index, threshold in enumerate(thresholds):
            is_saturated = np.abs(layers[layer_index]["derivatives"]) <= threshold
            saturated[frame, layer_index] = is_saturated.mean()
            dead[frame, layer_index] = is_saturated.all(axis=0).mean()
    return LayerHealth(
        epochs=context.epochs,
        gradients=gradient_rms,
        saturated=saturated,
        dead=dead,
        deltas=delta_rms,
        scale_free_deltas=scale_free_rms,
    )


def _compute_saturation_threshold(activation: ActivationKey) -> float:
    """The median is taken, because a user's activation may be flat or infinitely steep at 0."""
    _, derivatives = get_activation(activation).formula(_TYPICAL_INPUTS, np)
    magnitudes = np.abs(np.ravel(derivatives))
    magnitudes = magnitudes[magnitudes > 0]
    return _SATURATION_THRESHOLD * float(np.median(magnitudes)) if magnitudes.size else 0.0
