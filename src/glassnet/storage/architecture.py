"""An architecture as fields of a model file.

Each layer is an object, so that it can gain keys. A key is written only where it differs from its
default, and an unknown key is refused: ignoring it would compute another function.
"""

from typing import Any

from glassnet.nn.activations import (
    ACTIVATIONS,
    SOFTMAX,
    ActivationKey,
    activation_from_json,
    activation_to_json,
)
from glassnet.nn.architecture import Architecture, check_architecture
from glassnet.nn.embeddings import Embedding
from glassnet.nn.layers import LayerOptions
from glassnet.storage.model_file import Json, UnknownFeatureError
from glassnet.utils.validation import check_boolean, check_integer

_LAYER_KEYS = {"neurons", "activation", *LayerOptions._fields}


def serialize_architecture(architecture: Architecture) -> Json:
    """Return the fields of `architecture`."""
    layers = zip(
        architecture.sizes[1:], architecture.activations, architecture.layer_options, strict=True
    )
    return {
        "inputs": int(architecture.sizes[0]),
        "layers": [
            {"neurons": int(neuron_count), "activation": activation_to_json(activation)}
            | {name: True for name, is_set in options._asdict().items() if is_set}
            for neuron_count, activation, options in layers
        ],
        "embeddings": [
            [item.kind, item.column_index, item.category_index] for item in architecture.embeddings
        ],
    }


def deserialize_architecture(fields: Json) -> Architecture:
    """Return the architecture, validated: the engine addresses memory by it without checks."""
    layers = fields["layers"]
    if unknown_keys := {key for layer in layers for key in layer} - _LAYER_KEYS:
        raise UnknownFeatureError(f"a layer with {', '.join(sorted(unknown_keys))}")
    sizes = (fields["inputs"], *(layer["neurons"] for layer in layers))
    embeddings = tuple(
        Embedding(kind, check_integer("column_index", column_index, minimum=0), category_index)
        for kind, column_index, category_index in fields["embeddings"]
    )
    if not layers or len(embeddings) not in (0, sizes[0]):
        raise ValueError("the architecture is inconsistent")
    architecture = Architecture(
        sizes=tuple(check_integer("size", size) for size in sizes),
        activations=tuple(_deserialize_activation(layer["activation"]) for layer in layers),
        embeddings=embeddings,
        layer_options=tuple(map(_deserialize_options, layers)),
    )
    return check_architecture(architecture)


def _deserialize_options(layer: Json) -> LayerOptions:
    flags = {name: check_boolean(name, layer.get(name, False)) for name in LayerOptions._fields}
    return LayerOptions(**flags)


def _deserialize_activation(field: Any) -> ActivationKey:
    if isinstance(field, str) and field not in (*ACTIVATIONS, SOFTMAX):
        raise UnknownFeatureError(f"the activation {field!r}")
    return activation_from_json(field)
