"""Python values as fields of a model file, with their types: arguments, labels, random states.

What JSON lacks becomes an object with a `type`. No name in a file is ever imported or called.
"""

from typing import Any

import numpy as np

from glassnet.nn.formula import Formula
from glassnet.storage.model_file import Json, UnknownFeatureError
from glassnet.utils.typing import Array

_BIT_GENERATORS = {
    "MT19937": np.random.MT19937,
    "PCG64": np.random.PCG64,
    "PCG64DXSM": np.random.PCG64DXSM,
    "Philox": np.random.Philox,
    "SFC64": np.random.SFC64,
}


class NotDataError(TypeError):
    """A value, such as a function, cannot be stored as data."""


def serialize_value(value: Any) -> Any:
    """Return `value` as JSON and numeric arrays; raise NotDataError if that is impossible."""
    match value:
        case np.generic():  # before `float` and `str`, of which some are subclasses
            return {"type": "scalar", "array": _serialize_array(np.array([value]))}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [serialize_value(item) for item in value]
        case tuple() | range():
            return {"type": "tuple", "items": serialize_value(list(value))}
        case dict():
            return {"type": "dict", "items": serialize_value([[*item] for item in value.items()])}
        case np.random.RandomState():
            return {"type": "random_state", "state": serialize_value(value.get_state(legacy=False))}
        case Formula():
            return {"type": "formula", "graph": value.to_json()}
        case _ if hasattr(value, "__array__"):
            return _serialize_array(np.asarray(value))
    raise NotDataError(f"a {type(value).__name__} cannot be stored as data")


def deserialize_value(field: Any) -> Any:
    """Return the value that `serialize_value` converted to `field`."""
    match field:
        case list():
            return [deserialize_value(item) for item in field]
        case {"type": "scalar"}:
            return _deserialize_array(field["array"])[0]
        case {"type": "tuple"}:
            return tuple(deserialize_value(field["items"]))
        case {"type": "dict"}:
            return dict(deserialize_value(field["items"]))
        case {"type": "random_state"}:
            state = deserialize_value(field["state"])
            rng = np.random.RandomState(_BIT_GENERATORS[state["bit_generator"]]())
            rng.set_state(state)
            return rng
        case {"type": "formula", "graph": graph}:
            return Formula.from_json(graph, graph["input_count"])
        case {"type": "array"}:
            return _deserialize_array(field)
        case dict():
            raise UnknownFeatureError(f"a value of type {field['type']!r}")
    return field


def _serialize_array(array: Array) -> Json:
    dtype = array.dtype
    items: Any = array.ravel()
    if dtype.kind in "OUT":  # objects and strings
        items = serialize_value(items.tolist())
    elif dtype.kind in "Mm":  # datetimes and durations
        items = items.astype(np.int64)
    elif dtype.kind in "biuf" and dtype.itemsize <= 8:
        items = items.astype(dtype.newbyteorder("="))
    else:
        raise NotDataError(f"an array of {dtype} cannot be stored as data")
    dtype_name = "T" if dtype.kind == "T" else dtype.str
    return {"type": "array", "dtype": dtype_name, "shape": array.shape, "items": items}


def _deserialize_array(field: Json) -> Array:
    return np.array(deserialize_value(field["items"]), field["dtype"]).reshape(field["shape"])
