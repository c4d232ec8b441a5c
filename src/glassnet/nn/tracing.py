"""Traces a formula: calls it once on symbolic values, which record its expression graph.

A formula uses arithmetic, comparisons and its `math` argument, and never branches on a value.
Operations that are not among the graph's `PRIMITIVES`, such as `maximum` and `**`, are expanded
here, so that no backend implements them.
"""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from types import SimpleNamespace
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from glassnet.errors import InputError
from glassnet.nn.formula import COMPARISONS, CONSTANT, PRIMITIVES, Formula

type Value = Any  # a NumPy array or scalar, or a symbolic value


class Math(Protocol):
    """The subset of NumPy's elementwise functions that every backend implements."""

    def exp(self, x: Value, /) -> Value: ...
    def expm1(self, x: Value, /) -> Value: ...
    def log(self, x: Value, /) -> Value: ...
    def log1p(self, x: Value, /) -> Value: ...
    def logaddexp(self, a: Value, b: Value, /) -> Value: ...
    def sqrt(self, x: Value, /) -> Value: ...
    def tanh(self, x: Value, /) -> Value: ...
    def sin(self, angle: Value, /) -> Value: ...
    def cos(self, angle: Value, /) -> Value: ...
    def where(self, condition: Value, if_true: Value, if_false: Value, /) -> Value: ...
    def minimum(self, a: Value, b: Value, /) -> Value: ...
    def maximum(self, a: Value, b: Value, /) -> Value: ...


_FUNCTION_NAMES = [name for name in vars(Math) if not name.startswith("_")]
_SUPPORTED_OPERATIONS = (
    f"a formula may use + - * / **, abs, comparisons, & | ~ and math.{', '.join(_FUNCTION_NAMES)}"
)


def trace_formula(
    function: Callable[..., Any], *input_names: str, has_derivative: bool = True
) -> Formula:
    """Return the graph of `function(*inputs, math)`.

    has_derivative: the function returns a value and its derivative, instead of only a value.
    """
    name = re.sub(r"\W", "", getattr(function, "__name__", ""), flags=re.ASCII)
    if not name.isidentifier():
        name = "formula"
    graph = _Graph(len(input_names))
    inputs = [_Tracer(graph, index) for index in range(len(input_names))]
    signature = f"({', '.join(input_names)}, math)"
    if not _accepts_arguments(function, len(inputs) + 1):
        raise InputError(f"{name} must take the arguments {signature}")

    results = function(*inputs, _TRACING_MATH)
    if not has_derivative:
        results = [results]
    elif not (isinstance(results, tuple | list) and len(results) == 2):
        raise InputError(f"{name}{signature} must return a pair: its value and its derivative")
    outputs = [graph.add_operand(_convert_to_number(result)) for result in results]
    data = {"name": name, "input_count": len(inputs), "nodes": graph.nodes, "outputs": outputs}
    return Formula.from_json(data, len(inputs), has_derivative)


def _accepts_arguments(function: Callable[..., Any], argument_count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(argument_count))
    except (TypeError, ValueError):
        return False
    return not isinstance(function, np.ufunc)  # which would take `math` for its `out`


@dataclass
class _Graph:
    """The nodes that one trace has recorded so far."""

    input_count: int
    nodes: list[list[Any]] = field(default_factory=list)

    def add_node(self, *node: Any) -> int:
        """Append `node`, and return the index of its value."""
        self.nodes.append(list(node))
        return self.input_count + len(self.nodes) - 1

    def add_operand(self, operand: Value) -> int:
        """Return the index of a tracer's value, or of a new constant."""
        if not isinstance(operand, _Tracer):
            return self.add_node(CONSTANT, _check_constant(operand))
        if operand.graph is not self:
            raise InputError("a formula must not keep a value from one call to the next")
        return operand.index


class _Tracer(NDArrayOperatorsMixin):
    """A symbolic value. Operators and NumPy functions on it append to `graph`."""

    def __init__(self, graph: _Graph, index: int, is_condition: bool = False) -> None:
        self.graph = graph
        self.index = index
        self.is_condition = is_condition

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **_: Any) -> Value:
        name = function.__name__ if method == "__call__" else f"{function.__name__}.{method}"
        return _apply_operation(name, *operands)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Value:
        return _apply_operation(function.__name__, *args)

    def __bool__(self) -> NoReturn:
        raise InputError(
            "a formula cannot branch on a value with if, and, or, min or max; use "
            "math.where(condition, if_true, if_false), & and |, math.minimum or math.maximum"
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # NumPy probes for its protocols
            raise AttributeError(name)
        raise InputError(f"a formula's values have no attribute {name}; {_SUPPORTED_OPERATIONS}")

    def __getitem__(self, *_: Any) -> NoReturn:
        raise InputError(
            "a formula computes one element at a time, so it cannot index its values; "
            "use math.where(condition, if_true, if_false)"
        )

    __setitem__ = __getitem__

    def __float__(self) -> NoReturn:
        raise InputError(
            "a formula's values are symbolic, so Python's math module and float() cannot take "
            "them; use the functions of the formula's math argument"
        )


def _apply_operation(name: str, *operands: Value) -> Value:
    """Record the NumPy function `name`. At least one of `operands` is a tracer."""
    if name in _EXPANSIONS:
        return _EXPANSIONS[name](*operands)
    if name not in PRIMITIVES:
        raise InputError(f"{name} is not supported; {_SUPPORTED_OPERATIONS}")
    if len(operands) != PRIMITIVES[name]:
        raise InputError(f"{name} takes {PRIMITIVES[name]} arguments; got {len(operands)}")

    if name == "where":
        condition, if_true, if_false = operands
        if not isinstance(condition, _Tracer):
            return if_true if condition else if_false
        if not condition.is_condition:
            condition = condition != 0
        operands = (condition, _convert_to_number(if_true), _convert_to_number(if_false))
    else:
        operands = tuple(map(_convert_to_number, operands))
    graph = next(operand.graph for operand in operands if isinstance(operand, _Tracer))
    index = graph.add_node(name, *map(graph.add_operand, operands))
    return _Tracer(graph, index, is_condition=name in COMPARISONS)


def _convert_to_number(value: Value) -> Value:
    """A condition counts as 1 or 0, as in NumPy."""
    if isinstance(value, _Tracer) and value.is_condition:
        return _apply_operation("where", value, 1.0, 0.0)
    return value


def _check_constant(value: object) -> float:
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if not (isinstance(value, Real) and np.isfinite(float(value))):
        raise InputError(f"a formula's constants must be finite numbers; got {value!r:.80}")
    return float(value)


def _select_extremum(compare: np.ufunc, a: Value, b: Value) -> Value:
    """Return b where `compare(a, b)`, and otherwise a; NaN if either is NaN."""
    if not isinstance(a, _Tracer):
        a, b = b, a
    if isinstance(b, _Tracer):
        a = _apply_operation("where", b == b, a, b)
    return np.where(compare(a, b), b, a)


def _expand_power(base: Value, exponent: Value) -> Value:
    if isinstance(exponent, _Tracer):
        if isinstance(base, _Tracer) or _check_constant(base) <= 0:
            raise InputError("** needs a constant exponent, or a constant base greater than 0")
        return np.exp(exponent * np.log(base))
    exponent = _check_constant(exponent)
    if exponent < 0:
        return 1 / _expand_power(base, -exponent)
    if exponent == 0:
        return 1.0
    if exponent == 0.5:
        return np.sqrt(base)
    if exponent == 1:
        return base
    if not exponent.is_integer():
        return np.exp(exponent * np.log(base))
    half_power = _expand_power(base, exponent // 2)
    square = half_power * half_power
    return square * base if exponent % 2 else square


_EXPANSIONS: dict[str, Callable[..., Value]] = {
    "maximum": partial(_select_extremum, np.less),
    "minimum": partial(_select_extremum, np.greater),
    "power": _expand_power,
    "positive": lambda x: x,
    "not_equal": lambda a, b: ~(a == b),
    "invert": lambda condition: np.where(condition, 0.0, 1.0) > 0,
    "bitwise_and": lambda a, b: np.where(a, b, 0.0) > 0,
    "bitwise_or": lambda a, b: np.where(a, 1.0, b) > 0,
}


class _TracingMath(SimpleNamespace):
    """The `math` argument during a trace. Its functions are NumPy's, which tracers intercept."""

    def __getattr__(self, name: str) -> NoReturn:
        raise InputError(f"math.{name} is not supported; {_SUPPORTED_OPERATIONS}")


_TRACING_MATH = _TracingMath(
    pi=np.pi,
    e=np.e,
    abs=np.abs,
    **{name: getattr(np, name) for name in [*_FUNCTION_NAMES, *PRIMITIVES]},
)
