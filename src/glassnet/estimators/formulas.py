"""The functions that a user passes as `activation` or `loss`, as expression graphs.

A `fit` that starts from new weights traces them. So a fitted model does not change with a variable
that a function reads, and it can be pickled or sent to a worker even if the function cannot.
"""

from collections.abc import Callable
from typing import Any

from glassnet.nn.activations import resolve_activation
from glassnet.nn.formula import Formula
from glassnet.nn.losses import resolve_loss

_TRACERS: dict[str, Callable[[Any], Any]] = {
    "activation": resolve_activation,
    "loss": lambda function: resolve_loss(function).custom_formula,
}
FORMULA_ARGUMENTS = tuple(_TRACERS)

type TracedFunctions = list[tuple[Callable[..., Any], Formula]]  # a function may be unhashable


def trace_functions(estimator: Any) -> TracedFunctions:
    """Return each function among the arguments with its graph; raise InputError if one is wrong.

    A function in the estimator's `_traced_functions` keeps its graph.
    """
    traced_functions = []
    for name in _TRACERS:
        value = getattr(estimator, name)
        items = [value] if isinstance(value, str) or callable(value) else value
        traced_functions += [
            (item, _get_graph(estimator, name, item)) for item in items if callable(item)
        ]
    return traced_functions


def get_traced_argument(estimator: Any, name: str) -> Any:
    """Return the estimator's argument `name`, with each function replaced by its graph."""

    def get_graph(item: Any) -> Any:
        is_function = callable(item) and not isinstance(item, Formula)
        return _get_graph(estimator, name, item) if is_function else item

    value = getattr(estimator, name)
    if isinstance(value, str) or callable(value):
        return get_graph(value)
    return [get_graph(item) for item in value] if any(map(callable, value)) else value


def _get_graph(estimator: Any, name: str, function: Any) -> Any:
    for traced_function, formula in vars(estimator).get("_traced_functions", ()):
        if traced_function is function:
            return formula
    return _TRACERS[name](function)
