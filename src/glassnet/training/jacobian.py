"""Derivatives of each row's outputs, with respect to the weights or to the inputs.

The engine's backward pass keeps one delta per row, and only its gradient stages sum over the rows.
So a Jacobian is a trace of that pass, with the same stages applied without their sum.

Shapes: N rows, D columns of x, O outputs, M weights and E embeddings.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from glassnet.engine import get_engine
from glassnet.engine.interface import Dataset, SparseRows
from glassnet.nn.activations import SOFTMAX
from glassnet.nn.architecture import Architecture
from glassnet.nn.embeddings import EMBEDDINGS, Embedding, EmbeddingParameters, differentiate_input
from glassnet.nn.losses import LossConfig
from glassnet.nn.stages import Operation, Parameter, Tensor
from glassnet.training.datasets import select_rows, split_row_range
from glassnet.utils.typing import Array

# max(a - y, 0), whose derivative is exactly 1 for a very low y, and 0 for a very high one.
_SELECTING_LOSS = LossConfig("quantile", 0.0)
_SELECTING_TARGET = 1e37
_BLOCK_ELEMENTS = 1 << 20  # of one traced tensor


def compute_weight_jacobian(
    architecture: Architecture, weights: Array, block: Dataset, output_index: int
) -> Array:
    """Return d(output `output_index`)/d`weights` of each row, times the row's weight: (M, N).

    weights: (M,).
    block: dense rows in the dtype of `weights`; its targets are not read.
    """
    assert isinstance(block.x, np.ndarray)
    # Data rows are the last axis throughout, so that the products run over contiguous memory.
    tensors: dict[Tensor | Parameter, Array] = {
        tensor: values.T
        for tensor, values in _trace_output(architecture, weights, block, output_index).items()
    }
    jacobian = np.empty((architecture.weight_count, block.row_count), weights.dtype)
    stages = architecture.stages
    inputs = block.x.T
    if stages.input_gradient:
        embedded = np.empty((len(architecture.embeddings), 4, block.row_count), weights.dtype)
        for group, parameters in _iterate_groups(architecture, weights):
            formula: Any = EMBEDDINGS[group.kind]
            results = formula(inputs[group.column_indices], group.category_indices, parameters, np)
            embedded[group.indices] = np.stack(np.broadcast_arrays(*results), axis=1)
        inputs = embedded[:, 0]
        derivatives = architecture.get_embedding_parameters(jacobian.T).transpose(1, 2, 0)
        derivatives[:] = embedded[:, 1:] * tensors[stages.input_gradient][:, None]
    tensors[stages.layers[0].inputs] = inputs

    for stage in stages.gradients:
        operands = [
            np.ascontiguousarray(tensors[operand])
            if isinstance(operand, Tensor)
            else architecture.get_parameter(weights, operand)
            for operand in stage.inputs
        ]
        results = [  # each is (neurons, the parameter's columns, N)
            architecture.get_parameter(jacobian.T, parameter).transpose(1, 2, 0)
            for parameter in stage.outputs
            if isinstance(parameter, Parameter)
        ]
        if stage.operation is Operation.WEIGHT_GRADIENT:
            deltas, layer_inputs = operands
            results[0][:, 0] = deltas
            np.multiply(deltas[:, None], layer_inputs, out=results[1])
        else:
            assert stage.formula
            results[0][:, 0] = stage.formula(*operands, np)[0]
    return jacobian


def compute_input_jacobian(
    architecture: Architecture, weights: Array, x: Array | SparseRows
) -> Array:
    """Return d outputs / d`x` of each row (N, O, D), for `weights` (M,) in the dtype of `x`."""
    if not architecture.embeddings:
        architecture = _add_identity_embeddings(architecture)
        weights = np.pad(weights, (0, architecture.weight_count - len(weights)), constant_values=1)
    input_gradient = architecture.stages.input_gradient
    assert input_gradient
    math: Any = np
    output_count = architecture.sizes[-1]
    jacobian = np.zeros((x.shape[0], output_count, x.shape[1]), weights.dtype)
    for rows in split_row_range(x.shape[0], 1 + _BLOCK_ELEMENTS // max(architecture.sizes)):
        block = select_rows(Dataset(x), rows, is_dense=True)
        assert isinstance(block.x, np.ndarray)
        slopes = [
            (group, differentiate_input(group.kind, block.x.T[group.column_indices], item, math))
            for group, item in _iterate_groups(architecture, weights)
        ]
        for index in range(output_count):
            gradients = _trace_output(architecture, weights, block, index)[input_gradient].T
            for group, slope in slopes:
                products = gradients[group.indices] * slope
                totals = np.add.reduceat(products, group.column_starts)
                jacobian[rows, index].T[group.column_indices[group.column_starts]] += totals
    return jacobian


@lru_cache(maxsize=16)
def _add_identity_embeddings(architecture: Architecture) -> Architecture:
    """The backward pass reaches the inputs only if they are embeddings."""
    embeddings = tuple(Embedding("scaled", index) for index in range(architecture.sizes[0]))
    return replace(architecture, embeddings=embeddings)


def _trace_output(
    architecture: Architecture, weights: Array, block: Dataset, output_index: int
) -> dict[Tensor, Array]:
    """Return the tensors (N, width) of a backward pass that differentiates one output."""
    engine = get_engine("cpu")
    if architecture.activations[-1] == SOFTMAX:
        # The log loss of a class is -log(a), so da = -a · dloss: a row weight of -a.
        loss = LossConfig("multiclass_log_loss")
        y = np.full((block.row_count, 1), output_index, weights.dtype)
        factors = -engine.forward(architecture, weights[None], block.x)[0, :, output_index]
        row_weights = factors if block.row_weights is None else factors * block.row_weights
        return engine.trace_tensors(architecture, loss, weights, Dataset(block.x, y, row_weights))
    y = np.full((block.row_count, architecture.sizes[-1]), _SELECTING_TARGET, weights.dtype)
    y[:, output_index] = -_SELECTING_TARGET
    return engine.trace_tensors(architecture, _SELECTING_LOSS, weights, block._replace(y=y))


class _EmbeddingGroup(NamedTuple):
    """The G embeddings of one kind, sorted by column, which one call of their formula computes."""

    kind: str
    indices: Array  # (G,), among all embeddings
    column_indices: Array  # (G,)
    category_indices: Array  # (G, 1)
    column_starts: Array  # the first position in the group of each distinct column


@lru_cache(maxsize=16)
def _group_embeddings(architecture: Architecture) -> list[_EmbeddingGroup]:
    kinds, columns, categories = map(np.array, zip(*architecture.embeddings, strict=True))
    order = columns.argsort(kind="stable")
    groups = []
    for kind in np.unique(kinds).tolist():
        indices = order[kinds[order] == kind]
        _, starts = np.unique(columns[indices], return_index=True)
        groups.append(
            _EmbeddingGroup(kind, indices, columns[indices], categories[indices, None], starts)
        )
    return groups


def _iterate_groups(
    architecture: Architecture, weights: Array
) -> Iterator[tuple[_EmbeddingGroup, EmbeddingParameters]]:
    """Yield each group with its parameters, as columns (G, 1)."""
    parameters = architecture.get_embedding_parameters(weights).T[..., None]
    for group in _group_embeddings(architecture):
        yield group, EmbeddingParameters(*parameters[:, group.indices])
