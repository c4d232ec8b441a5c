"""A network's layers as the analyses need them, with layer norm and residual connections.

A unit is an input or a neuron. Level 0 is the first layer's inputs, and level k the outputs of the
1-based layer k.
"""

from typing import NamedTuple

import numpy as np

from glassnet.engine.interface import Dataset
from glassnet.nn.architecture import Architecture
from glassnet.training.objective import Objective
from glassnet.utils.typing import Array

type LayerValues = dict[str, Array]  # (rows, width), by the tensor names of nn/layers.py


class NormParameters(NamedTuple):
    """Views (…, neurons) of the parameters of one layer norm."""

    gains: Array
    shifts: Array


def trace_layer_values(objective: Objective, weights: Array, dataset: Dataset) -> list[LayerValues]:
    """Return the engine's intermediate values of each layer, for `weights` (M,).

    Every layer has "outputs", and "rescaled", which is the input of its activation.
    """
    layers: list[LayerValues] = [{} for _ in objective.architecture.activations]
    for tensor, array in objective.trace_tensors(weights, dataset).items():
        if tensor.layer_index >= 0:
            layers[tensor.layer_index][tensor.name] = array
    for values in layers:
        values.setdefault("rescaled", values["sums"])
        values.setdefault("outputs", values["activations"])
    return layers


def get_norm_parameters(
    architecture: Architecture, weights: Array, layer_index: int
) -> NormParameters:
    """Return the gains and shifts in `weights` (…, M) of a 0-based layer that has layer norm."""
    parameters = {item.name: item for item in architecture.stages.parameters[layer_index]}
    views = [architecture.get_parameter(weights, parameters[name]) for name in ("gains", "shifts")]
    return NormParameters(*(view[..., 0] for view in views))


def group_tied_levels(architecture: Architecture) -> list[list[int]]:
    """Partition the levels into the runs that residual connections join, unit i to unit i."""
    groups = [[0]]
    for level, options in enumerate(architecture.layer_options, start=1):
        if not options.residual:
            groups.append([])
        groups[-1].append(level)
    return groups


def find_two_neuron_norm(architecture: Architecture) -> int | None:
    """Return the first 1-based layer that normalizes two neurons, if any.

    Two values normalize to -1 and 1 unless they are nearly equal, so little gradient passes.
    """
    for layer, options in enumerate(architecture.layer_options, start=1):
        if options.layer_norm and architecture.sizes[layer] == 2:
            return layer
    return None


def compute_outgoing_weights(objective: Objective, weights: Array, x: Array) -> list[Array]:
    """Return the effective weights (later neurons, units) of each level but the last.

    They say how a unit moves the activations' inputs in the next layer, and in each later one
    that residual connections carry it to.

    weights: (M,).
    x: (rows, inputs), the rows over which a layer norm's standard deviation is averaged.
    """
    architecture = objective.architecture
    options = architecture.layer_options
    matrices = [matrix[:, 1:] for matrix in architecture.get_linear_matrices(weights.astype(float))]
    normalized_layers = [index for index, layer in enumerate(options) if layer.layer_norm]
    layers = trace_layer_values(objective, weights, Dataset(x)) if normalized_layers else []
    for index in normalized_layers:
        # The norm removes the weights' scale, and the part that all neurons have in common.
        gains = get_norm_parameters(architecture, weights, index).gains
        std = np.mean(1 / layers[index]["inverse_std"])
        matrices[index] = gains[:, None] * (matrices[index] - matrices[index].mean(axis=0)) / std
    for index in reversed(range(len(matrices) - 1)):
        if options[index].residual:
            matrices[index] = np.vstack(matrices[index : index + 2])
    return matrices
