"""Activation functions. Each maps a pre-activation z to the activation a and the derivative da/dz.

To add one, write its formula and list it in `ACTIVATIONS`.

An architecture holds each activation as an `ActivationKey`: a built-in's name, or the `Formula` of
a user's function. `resolve_activation` creates a key, `get_activation` looks it up, and
`activation_to_json` and `activation_from_json` store it. `get_activation(key).formula(z, math)`
evaluates it with any backend's `math`, such as NumPy or ONNX's `GraphMath`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from glassnet.errors import InputError
from glassnet.nn.custom import create_custom_formula, rename_if_reserved
from glassnet.nn.formula import Formula
from glassnet.nn.tracing import Math, Value, trace_formula

type ActivationFunction = Callable[[Value, Math], tuple[Value, Value]]
type ActivationKey = str | Formula


def identity(z: Value, math: Math) -> tuple[Value, Value]:
    """a = z, with derivative 1."""
    return z, 1.0


def sigmoid(z: Value, math: Math) -> tuple[Value, Value]:
    """a = 1 / (1 + exp(-z)), with derivative a·(1 - a)."""
    a = 1 / (1 + math.exp(-z))
    return a, a * (1 - a)


def tanh(z: Value, math: Math) -> tuple[Value, Value]:
    """a = tanh(z), with derivative 1 - a²."""
    a = math.tanh(z)
    return a, 1 - a * a


def relu(z: Value, math: Math) -> tuple[Value, Value]:
    """a = max(z, 0); the derivative at 0 is taken as 0."""
    # Testing z < 0 rather than z > 0 propagates a NaN, so that divergence is detected.
    a = math.where(z < 0, 0.0, z)
    return a, math.where(z > 0, 1.0, 0.0)


def leaky_relu(z: Value, math: Math) -> tuple[Value, Value]:
    """a = z for z > 0, and otherwise 0.01·z."""
    derivative = math.where(z > 0, 1.0, 0.01)
    return z * derivative, derivative


def silu(z: Value, math: Math) -> tuple[Value, Value]:
    """a = z·sigmoid(z), differentiated by the product rule."""
    gate, gate_derivative = sigmoid(z, math)
    return z * gate, gate + z * gate_derivative


def gelu(z: Value, math: Math) -> tuple[Value, Value]:
    """The tanh approximation, written as a gate: (1 + tanh u) / 2 equals sigmoid(2u)."""
    scale = 1.5957691216057308  # 2·√(2/π)
    cubic = 0.044715
    gate, gate_derivative = sigmoid(scale * z * (1 + cubic * z * z), math)
    return z * gate, gate + z * gate_derivative * scale * (1 + 3 * cubic * z * z)


def exp(z: Value, math: Math) -> tuple[Value, Value]:
    """a = exp(z), which is its own derivative."""
    a = math.exp(z)
    return a, a


def softplus(z: Value, math: Math) -> tuple[Value, Value]:
    """a = log(1 + exp(z)), whose derivative is the sigmoid."""
    return math.logaddexp(z, 0.0), 1 / (1 + math.exp(-z))


def elu(z: Value, math: Math) -> tuple[Value, Value]:
    """a = z for z > 0, and otherwise exp(z) - 1."""
    negative_part = math.expm1(math.minimum(z, 0.0))
    return math.where(z > 0, z, negative_part), negative_part + 1


def mish(z: Value, math: Math) -> tuple[Value, Value]:
    """a = z·tanh(softplus(z)). With e = exp(z) and n = e·(e + 2), that gate is n / (n + 2)."""
    e = math.exp(math.minimum(z, 40.0))  # the gate rounds to 1 long before, and e² stays finite
    n = e * (e + 2)
    reciprocal = 1 / (n + 2)
    gate = n * reciprocal
    return z * gate, gate + 4 * z * (e * reciprocal) * ((e + 1) * reciprocal)


def sin(z: Value, math: Math) -> tuple[Value, Value]:
    """a = sin(z), with derivative cos(z)."""
    return math.sin(z), math.cos(z)


class Activation(NamedTuple):
    """An entry of `ACTIVATIONS`, or the equivalent for a user's function."""

    formula: Formula  # of z
    init: str = "glorot"  # the default weight initialization: a key of INIT_BOUNDS


ACTIVATIONS = {
    function.__name__: Activation(trace_formula(function, "z"), init)
    for function, init in [
        (identity, "glorot"),
        (sigmoid, "glorot"),
        (tanh, "glorot"),
        (relu, "he"),
        (leaky_relu, "he"),
        (silu, "he"),
        (gelu, "he"),
        (exp, "glorot"),
        (softplus, "he"),
        (elu, "he"),
        (mish, "he"),
        (sin, "glorot"),
    ]
}

# Softmax couples a layer's neurons, so it has no elementwise derivative. It is allowed only in the
# output layer, where it is differentiated together with the log loss.
SOFTMAX = "softmax"

_NAMES = (*ACTIVATIONS, SOFTMAX)


def resolve_activation(activation: object) -> ActivationKey:
    """Return the key of a name, or of a function `(z, math) -> (a, da/dz)`. A key is unchanged.

    Raises InputError for an unknown name, an unsupported operation or a wrong derivative.
    """
    if callable(activation):
        return create_custom_formula(activation, ("z",), _NAMES)
    if isinstance(activation, str) and activation in _NAMES:
        return str(activation)
    raise InputError(
        f"activation must be one of {', '.join(_NAMES)}, or a function (z, math); "
        f"got {activation!r:.80}"
    )


def get_activation(key: ActivationKey) -> Activation:
    """Return the entry of any activation except the softmax."""
    return Activation(key) if isinstance(key, Formula) else ACTIVATIONS[key]


def get_default_init(key: ActivationKey) -> str:
    """Return the key of `INIT_BOUNDS` that suits a layer with this activation."""
    return "glorot" if key == SOFTMAX else get_activation(key).init


def activation_to_json(key: ActivationKey) -> str | dict[str, Any]:
    """Return a built-in's name, or the graph of a user's function, as JSON-ready data."""
    return key.to_json() if isinstance(key, Formula) else key


def activation_from_json(data: object) -> ActivationKey:
    """Invert `activation_to_json`, running no stored code; raise InputError for invalid `data`."""
    if isinstance(data, str):
        return resolve_activation(data)
    return rename_if_reserved(Formula.from_json(data, input_count=1), _NAMES)
