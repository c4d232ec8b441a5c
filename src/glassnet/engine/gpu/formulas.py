"""Translates the formulas of `glassnet.nn` into Triton source.

A formula is called with `Expression` objects, which record the operations that it applies to them.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from glassnet.engine.gpu import elementary
from glassnet.engine.gpu.source import CodeBlock, SourceModule

# By NumPy name. Any other function has that same name in `elementary` or `triton.language`.
_OPERATOR_TEMPLATES = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "equal": "{} == {}",
    "bitwise_xor": "{} ^ {}",
    "right_shift": "{} >> {}",
    "negative": "-{}",
}
# They take a third of the instructions, since they do not handle the extremes of float32.
_FAST_FUNCTIONS = {"sqrt": "fast_sqrt", "divide": "fast_divide"}
_MAX_INLINED_LENGTH = 40  # a longer subexpression gets its own line


class Expression(NDArrayOperatorsMixin):
    """A variable, if it has no `operands`; else the NumPy function `name` applied to them."""

    def __init__(self, name: str, *operands: Any) -> None:
        self.name = name
        self.operands = operands

    def __array_ufunc__(self, function: Any, method: str, *operands: Any) -> Any:
        return Expression(function.__name__, *operands)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return Expression(function.__name__, *args)


def add_formula(
    module: SourceModule,
    name: str,
    parameters: Sequence[str],
    formula: Callable[..., Any],
    dtype: str,
) -> str:
    """Define `formula` as a function of `module`, and return that function's name.

    formula: takes one operand per entry of `parameters`, then `math`. Returns one or more values.
    dtype: the type of the formula's constants.
    """
    body = CodeBlock()
    results = formula(*map(Expression, parameters), np)
    values = write_expressions(body, results, dtype, shape=f"{parameters[0]}.shape")
    body.add(f"return {values}")
    return module.add_function(name, parameters, body)


def write_expressions(
    code: CodeBlock, results: Any, dtype: str, shape: str, uses_fast_math: bool = False
) -> str:
    """Append the subexpressions of `results` to `code`; return the comma-separated results.

    results: an `Expression`, or a tuple of them and constants.
    shape: the source of the shape that a constant result gets.
    uses_fast_math: whether to substitute the _FAST_FUNCTIONS.
    """
    results = results if isinstance(results, tuple) else (results,)
    expressions = _sort_expressions(results)
    use_counts = Counter(id(operand) for item in expressions for operand in item.operands)
    use_counts.update(map(id, results))
    texts: dict[int, str] = {}
    inlined_operators = set()

    def format_operand(operand: Any, parenthesize: bool) -> str:
        if not isinstance(operand, Expression):
            return _format_constant(operand, dtype)
        text = texts[id(operand)]
        return f"({text})" if parenthesize and id(operand) in inlined_operators else text

    variable_count = 0
    for expression in expressions:
        name = expression.name
        if uses_fast_math:
            name = _FAST_FUNCTIONS.get(name, name)
        is_operator = name in _OPERATOR_TEMPLATES
        operands = [format_operand(operand, is_operator) for operand in expression.operands]
        text = _format_call(name, operands) if operands else name
        if operands and (use_counts[id(expression)] > 1 or len(text) > _MAX_INLINED_LENGTH):
            variable_count += 1
            code.add(f"t{variable_count} = {text}")
            text = f"t{variable_count}"
        elif operands and is_operator:
            inlined_operators.add(id(expression))
        texts[id(expression)] = text

    return ", ".join(
        texts[id(result)]
        if isinstance(result, Expression)
        else f"tl.full({shape}, {_format_number(result)}, tl.{dtype})"
        for result in results
    )


def _sort_expressions(results: Sequence[Any]) -> list[Expression]:
    """Return the expressions that `results` depend on, each after its operands."""
    ordered: dict[int, Expression] = {}
    stack = [result for result in reversed(results) if isinstance(result, Expression)]
    while stack:  # not recursive, since a formula may be a chain of 1000 operations
        pending = [
            operand
            for operand in stack[-1].operands
            if isinstance(operand, Expression) and id(operand) not in ordered
        ]
        if pending:
            stack.append(pending[0])
        else:
            expression = stack.pop()
            ordered.setdefault(id(expression), expression)
    return list(ordered.values())


def _format_call(name: str, operands: Sequence[str]) -> str:
    if name in _OPERATOR_TEMPLATES:
        return _OPERATOR_TEMPLATES[name].format(*operands)
    if name == "absolute":
        name = "abs"
    prefix = "" if hasattr(elementary, name) else "tl."
    return f"{prefix}{name}({', '.join(operands)})"


def _format_constant(value: Any, dtype: str) -> str:
    # Triton types a bare float literal as float32 if it is within that type's normal range.
    limits = np.finfo(np.float32)
    if dtype == "float32" and (value == 0 or float(limits.tiny) < abs(value) < float(limits.max)):
        return repr(float(value))
    return f"tl.full((), {_format_number(value)}, tl.{dtype})"


def _format_number(value: Any) -> str:
    return repr(np.asarray(value).item())
