"""ONNX export of an MLP estimator: `predict` and `predict_proba`, traced with graph nodes."""

from collections.abc import Callable
from functools import partial

from sklearn.base import is_classifier

from glassnet.estimators.base import BaseMLP
from glassnet.estimators.labels import LabelEncoding
from glassnet.storage.model_file import FilePath
from glassnet.storage.onnx_graph import GraphMath, Node
from glassnet.storage.onnx_network import (
    Outputs,
    concatenate_nodes,
    export_network,
    trace_classification,
    trace_indicators,
    trace_prediction,
)


def export_estimator(estimator: BaseMLP, path: FilePath) -> None:
    """Write the graph of the fitted `estimator` to `path`."""
    parameters = estimator._get_parameters()
    architecture = estimator._get_architecture(parameters.sizes, parameters.layer_options)
    trace_outputs: Callable[[Node, int], Outputs] = trace_prediction
    if is_classifier(estimator):
        trace_outputs = partial(_trace_labels, estimator._label_encoding)
    elif len(estimator._get_quantiles()) > 1:
        trace_outputs = _trace_quantiles
    export_network(path, architecture, parameters.weights[0], trace_outputs)


def _trace_quantiles(outputs: Node, output_count: int) -> Outputs:
    return trace_prediction(GraphMath(outputs.dtype).sort(outputs, output_count), output_count)


def _trace_labels(encoding: LabelEncoding, outputs: Node, output_count: int) -> Outputs:
    if encoding.is_multilabel:
        return trace_indicators(outputs, output_count, includes_half=False)
    if len(encoding.classes) == 1:
        outputs = 0 * outputs + 1
    elif len(encoding.classes) == 2:
        outputs = concatenate_nodes([1 - outputs, outputs])
    return trace_classification(outputs, encoding.classes)
