"""Symbolic values and primitives that build an ONNX graph instead of computing.

Evaluating a formula on them traces it. Only the nodes that an output depends on are exported, so
the derivatives that each formula also returns are dropped.
"""

from collections.abc import Callable
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

_OPSET_VERSIONS = {"": 17, "ai.onnx.ml": 2}


def _create_binary_operator(
    op_type: str, reflected: bool = False, result_dtype: DTypeLike | None = None
) -> Callable[..., "Node"]:
    def apply_operator(self: "Node", other: Any) -> "Node":
        other = to_node(other, self.dtype)
        left, right = (other, self) if reflected else (self, other)
        return Node(op_type, result_dtype or self.dtype, left, right)

    return apply_operator


class Node:
    """An ONNX operator with one output of type `dtype`. The op_type "Input" is a graph input."""

    __array_ufunc__ = None  # makes NumPy operands defer to the reflected operators below

    def __init__(self, op_type: str, dtype: DTypeLike, *inputs: "Node", **attributes: Any) -> None:
        self.op_type = op_type
        self.dtype = np.dtype(dtype)
        self.inputs = inputs
        self.attributes = attributes

    def apply_op(self, op_type: str, *other_inputs: "Node", **attributes: Any) -> "Node":
        """Return a node of the same dtype whose first input is this node."""
        return Node(op_type, self.dtype, self, *other_inputs, **attributes)

    def astype(self, dtype: DTypeLike) -> "Node":
        """Return this node, cast to `dtype` if it has another one."""
        tensor_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self if self.dtype == dtype else Node("Cast", dtype, self, to=tensor_type)

    __add__ = __radd__ = _create_binary_operator("Add")
    __mul__ = __rmul__ = _create_binary_operator("Mul")
    __sub__ = _create_binary_operator("Sub")
    __rsub__ = _create_binary_operator("Sub", reflected=True)
    __truediv__ = _create_binary_operator("Div")
    __rtruediv__ = _create_binary_operator("Div", reflected=True)
    __lt__ = _create_binary_operator("Less", result_dtype=bool)
    __gt__ = _create_binary_operator("Greater", result_dtype=bool)
    __le__ = _create_binary_operator("LessOrEqual", result_dtype=bool)
    __ge__ = _create_binary_operator("GreaterOrEqual", result_dtype=bool)
    __matmul__ = _create_binary_operator("MatMul")

    def __neg__(self) -> "Node":
        return self.apply_op("Neg")

    def __abs__(self) -> "Node":
        return self.apply_op("Abs")


def to_node(value: Any, dtype: DTypeLike = np.int64) -> Node:
    """Return a node unchanged, and a scalar or an array as a constant of `dtype`."""
    if isinstance(value, Node):
        return value
    return Node("Constant", dtype, value=numpy_helper.from_array(np.asarray(value, dtype)))


class GraphMath:
    """The math primitives for nodes, with NumPy's names. `dtype` is the result type of `where`."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype = dtype

    def __getattr__(self, name: str) -> Callable[..., Node]:
        """Return the unary operator for a NumPy function name, such as Exp for exp."""
        op_type = {"arcsinh": "Asinh", "rint": "Round"}.get(name, name.capitalize())
        if op_type in ("Asinh", "Cos", "Sin"):  # runtimes implement these for float32 only
            return lambda x: x.astype(np.float32).apply_op(op_type).astype(x.dtype)
        return lambda x: x.apply_op(op_type)

    def where(self, condition: Node, if_true: Any, if_false: Any) -> Node:
        if_true = to_node(if_true, self.dtype)
        if_false = to_node(if_false, self.dtype)
        return Node("Where", self.dtype, condition, if_true, if_false)

    def equal(self, a: Any, b: Any) -> Node:
        return Node("Equal", bool, to_node(a, self.dtype), to_node(b, self.dtype))

    # ONNX has no operator for the next three.

    def log1p(self, x: Node) -> Node:
        rounded = 1 + x
        # The quotient cancels the rounding error of 1 + x.
        correction = self.where(self.equal(rounded - 1, x), 1.0, x / (rounded - 1))
        return self.where(self.equal(rounded, 1.0), x, self.log(rounded) * correction)

    def expm1(self, x: Node) -> Node:
        half_tanh = self.tanh(0.5 * x)  # accurate near 0, where exp(x) - 1 cancels
        return self.where(abs(x) < 1, 2 * half_tanh / (1 - half_tanh), self.exp(x) - 1)

    def logaddexp(self, a: Any, b: Any) -> Node:
        distance = self.where(self.equal(a, b), 0.0, abs(a - b))  # ∞ - ∞ would be NaN
        return self.where(a > b, a, b) + self.log1p(self.exp(-distance))

    def maximum(self, a: Node, b: Any) -> Node:
        return a.apply_op("Max", to_node(b, a.dtype))

    def sort(self, x: Node, width: int) -> Node:
        """Sort the rows of x (rows, width), by odd-even transposition: TopK has two outputs."""
        indices = np.arange(width)
        for parity in indices % 2:
            is_left = indices % 2 == parity
            partners = np.clip(np.where(is_left, indices + 1, indices - 1), 0, width - 1)
            other = x.apply_op("Gather", to_node(partners), axis=1)
            x = self.where(to_node(is_left, bool), x.apply_op("Min", other), self.maximum(x, other))
        return x

    def isnan(self, x: Node) -> Node:
        return Node("IsNaN", bool, x)

    def clip(self, x: Node, low: float, high: float) -> Node:
        return x.apply_op("Clip", to_node(low, x.dtype), to_node(high, x.dtype))

    def int64(self, x: Node) -> Node:
        return x.astype(np.int64)

    def take(self, array: Any, indices: Node) -> Node:
        return to_node(array, array.dtype).apply_op("Gather", indices)


def build_model(
    inputs: dict[str, Node], outputs: dict[str, tuple[Node, list[Any]]]
) -> onnx.ModelProto:
    """Return the ONNX model that computes `outputs` from `inputs`.

    inputs: by name, a node whose shape is its attribute `shape`, or else (rows,).
    outputs: by name, a node and its shape.
    """
    dependencies = {}
    stack = [node for node, _ in outputs.values()]
    while stack:
        node = stack.pop()
        if node not in dependencies:
            dependencies[node] = node.inputs
            stack += node.inputs
    # Column names contain no tab, so the internal names cannot collide with an input's.
    names = {node: f"\t{index}" for index, node in enumerate(dependencies)}
    names |= {node: name for name, node in inputs.items()}
    names |= {node: name for name, (node, _) in outputs.items()}

    def create_node_proto(node: Node) -> onnx.NodeProto:
        input_names = [names[input_node] for input_node in node.inputs]
        return helper.make_node(node.op_type, input_names, [names[node]], **node.attributes)

    def create_value_info(node: Node, shape: list[Any]) -> onnx.ValueInfoProto:
        tensor_type = helper.np_dtype_to_tensor_dtype(node.dtype)
        description = node.attributes.get("description", "")
        return helper.make_tensor_value_info(names[node], tensor_type, shape, description)

    sorted_nodes = TopologicalSorter(dependencies).static_order()
    graph = helper.make_graph(
        nodes=[create_node_proto(node) for node in sorted_nodes if node.op_type != "Input"],
        name="glassnet",
        inputs=[
            create_value_info(node, node.attributes.get("shape", ["rows"]))
            for node in inputs.values()
        ],
        outputs=[create_value_info(node, shape) for node, shape in outputs.values()],
    )
    opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSET_VERSIONS.items()]
    return helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="glassnet")
