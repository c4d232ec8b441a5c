"""Turns a user's activation or loss into a checked `Formula`."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from glassnet.nn.derivative_check import check_derivative
from glassnet.nn.formula import Formula
from glassnet.nn.tracing import trace_formula


def create_custom_formula(
    function: Callable[..., Any], input_names: tuple[str, ...], reserved_names: Collection[str]
) -> Formula:
    """Trace `function(*inputs, math)` and check its derivative; raise InputError if either fails.

    reserved_names: see `rename_if_reserved`.
    """
    if isinstance(function, Formula):
        formula = Formula.from_json(function.to_json(), len(input_names))
    else:
        formula = trace_formula(function, *input_names)
    check_derivative(formula, *input_names)
    return rename_if_reserved(formula, reserved_names)


def rename_if_reserved(formula: Formula, reserved_names: Collection[str]) -> Formula:
    """Prefix the name with "custom_" if it is a built-in's, so that no output confuses the two."""
    if formula.name in reserved_names:
        return replace(formula, name=f"custom_{formula.name}")
    return formula
