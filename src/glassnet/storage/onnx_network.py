"""A network's forward pass and its predictions, traced with ONNX nodes."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np

from glassnet.errors import InputError
from glassnet.nn.activations import get_activation
from glassnet.nn.architecture import Architecture
from glassnet.nn.embeddings import EMBEDDINGS, EmbeddingParameters
from glassnet.nn.stages import Operation, Parameter, Tensor
from glassnet.storage.model_file import FilePath, write_file
from glassnet.storage.onnx_graph import GraphMath, Node, build_model, to_node
from glassnet.utils.typing import Array

type Outputs = dict[str, tuple[Node, list[Any]]]  # by name, a node and its shape


def export_network(
    path: FilePath,
    architecture: Architecture,
    weights: Array,
    trace_outputs: Callable[[Node, int], Outputs],
) -> None:
    """Write a graph with the input `X` (rows, inputs), in the dtype of `weights` (M,), to `path`.

    trace_outputs: maps the last layer's activations and neuron count to the graph's outputs.
    """
    x = Node("Input", weights.dtype, shape=["rows", architecture.column_count])
    activations = trace_networks(architecture, weights[None], x).apply_op("Squeeze", to_node([0]))
    model = build_model({"X": x}, trace_outputs(activations, architecture.sizes[-1]))
    write_file(path, model.SerializeToString())


def trace_networks(architecture: Architecture, weights: Array, x: Node) -> Node:
    """Return the outputs (members, rows, outputs) of `weights` (members, M) on x (rows, inputs)."""
    layers = architecture.stages.layers
    matrices = architecture.get_linear_matrices(weights)
    math = GraphMath(x.dtype)
    inputs = _trace_embeddings(architecture, weights, x) if architecture.embeddings else x
    values: dict[Tensor | Parameter, Node] = {layers[0].inputs: inputs}

    def get_value(operand: Tensor | Parameter) -> Node:
        if isinstance(operand, Parameter):  # (members, 1, neurons)
            return to_node(architecture.get_parameter(weights, operand).mT, x.dtype)
        return values[operand]

    for stage in architecture.stages.forward:
        operands = list(map(get_value, stage.inputs))
        if stage.formula:
            (value,) = stage.formula(*operands, math)
            if stage.operation is Operation.MEAN_OVER_NEURONS:
                value = value.apply_op("ReduceMean", axes=[-1])
        elif stage.operation is Operation.LINEAR:
            matrix = matrices[stage.layer_index]
            value = operands[0] @ matrix[:, :, 1:].mT + matrix[:, None, :, 0]  # 0 is the bias
        elif stage.operation is Operation.SOFTMAX:
            value = operands[0].apply_op("Softmax")
        else:
            activation = get_activation(architecture.activations[stage.layer_index])
            value, _ = activation.formula(operands[0], math)
        values[stage.outputs[0]] = value
    return values[layers[-1].outputs]


def trace_prediction(values: Node, column_count: int) -> Outputs:
    """Return `values` (rows, column_count) as the output `prediction`: (rows,) for one column."""
    if column_count == 1:
        return {"prediction": (values.apply_op("Squeeze", to_node([1])), ["rows"])}
    return {"prediction": (values, ["rows", column_count])}


def trace_classification(
    probabilities: Node, classes: Array, class_indices: Node | None = None
) -> Outputs:
    """Return the outputs `prediction`, one of `classes`, and `probabilities`.

    class_indices: (rows,), the predicted classes; by default the most probable ones.
    """
    labels = np.array(classes.tolist()) if classes.dtype.kind in "OT" else classes
    if labels.dtype.kind not in "biufU":
        raise InputError(f"ONNX has no type for class labels of dtype {classes.dtype}")
    dtype = object if labels.dtype.kind == "U" else labels.dtype.newbyteorder("=")
    class_indices = class_indices or Node("ArgMax", np.int64, probabilities, axis=1, keepdims=0)
    return {
        "prediction": (to_node(labels, dtype).apply_op("Gather", class_indices), ["rows"]),
        "probabilities": (probabilities, ["rows", len(classes)]),
    }


def trace_indicators(probabilities: Node, column_count: int, includes_half: bool) -> Outputs:
    """Return the outputs `prediction`, 1 where a probability exceeds 0.5, and `probabilities`.

    includes_half: whether a probability of exactly 0.5 predicts 1 too.
    """
    is_positive = probabilities >= 0.5 if includes_half else probabilities > 0.5
    outputs = trace_prediction(is_positive.astype(np.int64), column_count)
    return outputs | {"probabilities": (probabilities, ["rows", column_count])}


def _trace_embeddings(architecture: Architecture, weights: Array, x: Node) -> Node:
    """Return the embeddings (members, rows, embeddings) of the network inputs x (rows, inputs)."""
    embeddings = architecture.embeddings
    parameters = architecture.get_embedding_parameters(weights)
    math = GraphMath(x.dtype)
    blocks = []
    # Consecutive embeddings with the same formula are computed as one block.
    for kind, group in groupby(range(len(embeddings)), key=lambda index: embeddings[index].kind):
        indices = list(group)
        column_indices = [embeddings[index].column_index for index in indices]
        category_indices = np.array([embeddings[index].category_index for index in indices])
        block_parameters = EmbeddingParameters(
            amplitude=to_node(parameters[:, None, indices, 0], x.dtype),
            frequency=to_node(parameters[:, None, indices, 1], x.dtype),
            phase=to_node(parameters[:, None, indices, 2], x.dtype),
        )
        columns = x.apply_op("Gather", to_node(column_indices), axis=1)
        values, *_ = EMBEDDINGS[kind](columns, category_indices, block_parameters, math)
        blocks.append(values)
    return concatenate_nodes(blocks)


def concatenate_nodes(nodes: list[Node]) -> Node:
    """Concatenate `nodes` along their last axis."""
    return Node("Concat", nodes[0].dtype, *nodes, axis=-1)
