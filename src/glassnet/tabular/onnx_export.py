"""ONNX export: the table model's encoding and forward pass, traced with graph nodes."""

import numpy as np
import onnx
import polars as pl

from glassnet.errors import InputError
from glassnet.io.layout import normalize_text
from glassnet.io.schema import DATE, Column
from glassnet.preprocessing.categories import CategoryLookup
from glassnet.preprocessing.encoder import Encoder, resolve_category_indices
from glassnet.storage.onnx_graph import GraphMath, Node, build_model, to_node
from glassnet.storage.onnx_network import (
    concatenate_nodes,
    trace_classification,
    trace_networks,
    trace_prediction,
)
from glassnet.tabular.parts import ModelParts
from glassnet.utils.formatting import format_list

_COMMON_MARKERS = ("NA", "N/A", "NaN", "null", "<NA>", "?", ".", "#N/A")
_FLOAT64_MATH = GraphMath(np.float64)


def to_onnx(model: ModelParts) -> onnx.ModelProto:
    """Export `model`, including its encoder.

    The graph has one input of shape (rows,) per feature column: strings for a categorical column,
    and float64 otherwise. Its outputs are `prediction`, (rows,) or (rows, outputs), and for a
    classifier `probabilities` (rows, classes). One whose name is an input's gets "output " first.
    """
    inputs, x = _trace_encoder(model.encoder)
    target = model.target
    weighted_means = []
    for ensemble in model.ensembles:
        member_outputs = trace_networks(ensemble.architecture, ensemble.weights, x)
        linked = target.apply_link(member_outputs, _FLOAT64_MATH)
        mean = linked.apply_op("ReduceMean", axes=[0], keepdims=0)
        weighted_means.append(ensemble.blend_weight * mean.astype(np.float64))
    decoded = target.decode(target.invert_link(sum(weighted_means), _FLOAT64_MATH), _FLOAT64_MATH)

    if target.exposure_index is not None:
        column = model.encoder.columns[target.exposure_index]
        exposures = _trace_missing_markers(inputs[column.name], column)
        decoded *= exposures.apply_op("Unsqueeze", to_node([1]))
    if not target.classes:
        outputs = trace_prediction(decoded, len(target.output_names))
    elif target.threshold is None:
        outputs = trace_classification(decoded, model.classes)
    else:
        index = target.positive_index
        is_positive = decoded.apply_op("Gather", to_node(index), axis=1) >= target.threshold
        class_indices = GraphMath(np.int64).where(is_positive, index, 1 - index)
        outputs = trace_classification(decoded, model.classes, class_indices)
    outputs = {
        f"output {name}" if name in inputs else name: output for name, output in outputs.items()
    }
    return build_model(inputs, outputs)


def _trace_encoder(encoder: Encoder) -> tuple[dict[str, Node], Node]:
    """Return the graph inputs by column name, and the network inputs, shape (rows, inputs)."""
    if text_names := [
        encoder.columns[item.column_indices[0]].name for item in encoder.text_scorers
    ]:
        raise InputError(
            f"ONNX cannot compute the n-grams of the text in {format_list(text_names)}; to export, "
            'train without it: --ignore, or the type "ignore" in columns'
        )
    inputs = {}
    column_values = []
    for column, categories, lookup in zip(
        encoder.table_columns, encoder.categories, encoder.category_lookups, strict=False
    ):
        is_date = column.column_type == DATE
        description = f"days since 1970-01-01 in {column.time_zone or 'UTC'}" if is_date else ""
        node = Node("Input", object if categories else np.float64, description=description)
        inputs[column.name] = node
        column_values.append(
            _trace_category_indices(node, lookup, len(categories))
            if categories
            else _trace_missing_markers(node, column)
        )
    column_values += [item.compute_values(column_values) for item in encoder.differences]
    encoded_columns = [
        transform.apply(column_values.__getitem__, _FLOAT64_MATH)
        .astype(np.float32)
        .apply_op("Unsqueeze", to_node([1]))
        for transform in encoder.transforms
    ]
    return inputs, concatenate_nodes(encoded_columns)


def _trace_missing_markers(numbers: Node, column: Column) -> Node:
    """Replace the numeric markers of a missing value, such as -999, by NaN."""
    if column.column_type != DATE:  # whose input is a day count, and not the cell
        markers = pl.Series(column.missing or (), dtype=pl.String).cast(pl.Float64, strict=False)
        for marker in markers.drop_nulls():
            numbers = _FLOAT64_MATH.where(_FLOAT64_MATH.equal(numbers, marker), np.nan, numbers)
    return numbers


def _trace_category_indices(strings: Node, lookup: CategoryLookup, category_count: int) -> Node:
    """Map strings to float64 category indices, shape (rows,)."""
    # A runtime can only compare strings, so list the spellings that it is likely to get.
    conversions = (str, str.lower, str.upper, str.title, str.capitalize, normalize_text)
    known = [*lookup.indices, *_COMMON_MARKERS]
    spellings = sorted({convert(text) for text in known for convert in conversions})
    indices = resolve_category_indices(
        np.array([*map(lookup.find_index, spellings)]), category_count
    )
    return Node(
        "LabelEncoder",
        np.int64,
        strings,
        domain="ai.onnx.ml",
        keys_strings=spellings,
        values_int64s=indices.tolist(),
        default_int64=category_count,
    ).astype(np.float64)
