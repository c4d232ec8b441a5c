"""The expression graph of a formula: plain data that every backend renders.

`tracing.py` builds a graph from a Python function. Calling the graph applies its primitives to the
operands of a backend: NumPy arrays, LLVM registers, Triton variables or ONNX nodes.
"""

import hashlib
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from glassnet.errors import InputError

MAX_NODE_COUNT = 1000  # bounds the compile time

CONSTANT = "constant"
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal")

# Each primitive's operand count, by its NumPy name. Model files store these names.
PRIMITIVES = {
    **dict.fromkeys(("negative", "absolute", "sqrt", "tanh", "sin", "cos"), 1),
    **dict.fromkeys(("exp", "expm1", "log", "log1p"), 1),
    **dict.fromkeys(("add", "subtract", "multiply", "divide", "logaddexp", *COMPARISONS), 2),
    "where": 3,
}

# A backend overloads these operators. Any other primitive is a function of its `math` namespace.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "negative": operator.neg,
    "absolute": operator.abs,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}

type Node = tuple[Any, ...]  # (CONSTANT, value), or a primitive and its operands' indices


@dataclass(frozen=True, repr=False)
class Formula:
    """A value, and usually its derivative, as a function of `input_count` inputs.

    Values are indexed in order: the inputs, then the nodes. A node reads only earlier values.

    name: for display only.
    outputs: the indices of the value and of the derivative, which a stage's formula lacks.
    """

    name: str
    input_count: int
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        """Return the outputs. A derivative is a float if it is constant.

        arguments: the inputs, of which a tuple counts as its elements; then the backend's `math`.
        """
        *inputs, math = arguments
        values: list[Any] = []
        for argument in inputs:
            values += argument if isinstance(argument, tuple) else [argument]
        if len(values) != self.input_count:
            raise TypeError(f"{self} takes {self.input_count} inputs and math; got {len(values)}")
        for primitive, *operands in self.nodes:
            if primitive == CONSTANT:
                values.append(operands[0])
            else:
                function = _OPERATORS.get(primitive) or getattr(math, primitive)
                values.append(function(*(values[index] for index in operands)))
        return tuple(values[index] for index in self.outputs)

    @cached_property
    def digest(self) -> str:
        """A hash of the graph without its name, which keys compiled code."""
        graph = (self.input_count, self.nodes, self.outputs)
        return hashlib.sha256(repr(graph).encode()).hexdigest()[:32]

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return self.name

    def to_json(self) -> dict[str, Any]:
        """Return the formula as dicts, lists, strings and finite numbers."""
        return {
            "name": self.name,
            "input_count": self.input_count,
            "nodes": [list(node) for node in self.nodes],
            "outputs": list(self.outputs),
        }

    @classmethod
    def from_json(cls, data: object, input_count: int, has_derivative: bool = True) -> "Formula":
        """Invert `to_json`; raise InputError unless `data` is a graph of `input_count` inputs."""
        keys = ("name", "input_count", "nodes", "outputs")
        if not isinstance(data, dict) or data.keys() != set(keys):
            raise InputError(f"a formula must have exactly the keys {', '.join(keys)}")
        name, stored_input_count, nodes, outputs = (data[key] for key in keys)
        if not (isinstance(name, str) and name.isidentifier()):
            raise InputError(f"a formula's name must be an identifier; got {name!r:.80}")
        if stored_input_count != input_count:
            raise InputError(
                f"{name} must have input_count {input_count}; got {stored_input_count!r:.80}"
            )
        if not isinstance(nodes, list) or len(nodes) > MAX_NODE_COUNT:
            raise InputError(f"{name} must be a list of at most {MAX_NODE_COUNT} operations")

        value_types = ["number"] * input_count
        for node in nodes:
            value_type = _infer_node_type(node, value_types)
            if value_type is None:
                raise InputError(f"{name} has an invalid node: {node!r:.80}")
            value_types.append(value_type)
        output_types = _get_operand_types(outputs, value_types)
        valid_types = [["number", "number"], ["number", CONSTANT]]
        if output_types not in (valid_types if has_derivative else [["number"]]):
            raise InputError(
                f"{name} must have two numeric outputs, of which the first depends on an input"
            )
        return cls(name, input_count, tuple(map(tuple, nodes)), tuple(outputs))


def _infer_node_type(node: object, value_types: list[str]) -> str | None:
    """Return "constant", "number" or "condition"; or None if `node` is invalid."""
    if not (isinstance(node, list) and node and isinstance(node[0], str)):
        return None
    primitive, *operands = node
    if primitive == CONSTANT:
        is_number = len(operands) == 1 and type(operands[0]) in (int, float)
        return CONSTANT if is_number and abs(operands[0]) <= sys.float_info.max else None
    operand_types = _get_operand_types(operands, value_types)
    if operand_types is None or len(operand_types) != PRIMITIVES.get(primitive):
        return None
    if primitive == "where":
        is_valid = operand_types[0] == "condition" and "condition" not in operand_types[1:]
    else:  # tracing folds an operation on constants, so backends need not support one
        is_valid = "number" in operand_types and "condition" not in operand_types
    if not is_valid:
        return None
    return "condition" if primitive in COMPARISONS else "number"


def _get_operand_types(indices: object, value_types: list[str]) -> list[str] | None:
    """Return the type of the value at each of `indices`, or None if one is not a valid index."""
    if not isinstance(indices, list):
        return None
    if not all(type(index) is int and 0 <= index < len(value_types) for index in indices):
        return None
    return [value_types[index] for index in indices]
