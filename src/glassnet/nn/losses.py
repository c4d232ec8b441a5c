"""Loss functions. Each maps one output neuron and its target y to the loss and δ = dloss/dz.

The loss and the output activation are differentiated together, which is why δ is often just a - y.
The third argument of a formula is the loss's parameter, if it has one.

An objective holds its loss as a `LossConfig`. `resolve_loss` creates one from a name or a user's
function, `get_loss` looks it up, and `loss_to_json` and `loss_from_json` store it.
"""

from collections.abc import Callable
from functools import lru_cache
from math import inf
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from glassnet.errors import InputError
from glassnet.nn.activations import SOFTMAX, ActivationKey
from glassnet.nn.custom import create_custom_formula, rename_if_reserved
from glassnet.nn.formula import Formula
from glassnet.nn.tracing import Math, Value, trace_formula
from glassnet.utils.typing import Array

type LossAndDelta = tuple[Value, Value]
type LossFunction = Callable[[Value, Value, Math], tuple[Value, Value]]  # a user's


class OutputNeuron(NamedTuple):
    """What the forward pass computed for one neuron of the output layer."""

    z: Value  # the pre-activation; for a softmax, z - log Σ exp(z), which is log(a)
    a: Value  # the activation
    derivative: Value  # da/dz


def binary_log_loss(output: OutputNeuron, y: Value, _: Value, math: Math) -> LossAndDelta:
    """-y·log(a) - (1-y)·log(1-a), computed from z so that it stays finite where a is 0 or 1."""
    linear_term = output.z * (math.where(output.z > 0, 1.0, 0.0) - y)
    loss = linear_term + math.logaddexp(-abs(output.z), 0.0)
    return loss, output.a - y


def multiclass_log_loss(output: OutputNeuron, y: Value, _: Value, math: Math) -> LossAndDelta:
    """-y·log(a), one class's term. δ = a - y accounts for all the terms of the softmax."""
    return -y * output.z, output.a - y


def squared_error(output: OutputNeuron, y: Value, _: Value, math: Math) -> LossAndDelta:
    """½(a - y)²."""
    residual = output.a - y
    return 0.5 * residual * residual, residual * output.derivative


def absolute_error(output: OutputNeuron, y: Value, _: Value, math: Math) -> LossAndDelta:
    """|a - y|; the derivative at a = y is taken as 0."""
    residual = output.a - y
    loss = abs(residual)
    sign = math.where(residual > 0, 1.0, math.where(residual < 0, -1.0, 0.0))
    return loss, sign * output.derivative


def huber(output: OutputNeuron, y: Value, threshold: Value, math: Math) -> LossAndDelta:
    """Quadratic for residuals up to `threshold`, and linear beyond it."""
    residual = output.a - y
    clipped = math.where(
        residual > threshold, threshold, math.where(residual < -threshold, -threshold, residual)
    )
    return clipped * (residual - 0.5 * clipped), clipped * output.derivative


def quantile(output: OutputNeuron, y: Value, level: Value, math: Math) -> LossAndDelta:
    """The pinball loss, which is minimal where a fraction `level` of the targets is below a."""
    residual = output.a - y
    slope = math.where(residual > 0, 1 - level, -level)
    return slope * residual, slope * output.derivative


def poisson(output: OutputNeuron, y: Value, _: Value, math: Math) -> LossAndDelta:
    """Half the Poisson deviance, y·log(y/a) - y + a, for a = exp(z)."""
    log_y = math.log(math.where(y > 0, y, 1.0))
    return y * (log_y - output.z - 1) + output.a, output.a - y


def gamma(output: OutputNeuron, y: Value, _: Value, math: Math) -> LossAndDelta:
    """Half the Gamma deviance, log(a/y) + y/a - 1, for a = exp(z)."""
    ratio = y / output.a
    return output.z - math.log(y) + ratio - 1, 1 - ratio


def tweedie(output: OutputNeuron, y: Value, power: Value, math: Math) -> LossAndDelta:
    """Half the Tweedie deviance, for a = exp(z). Power 1 would be Poisson's, and 2 Gamma's."""
    a_term = math.exp((2 - power) * output.z)
    mixed_term = math.where(y > 0, y * math.exp((1 - power) * output.z), 0.0)  # not 0 · ∞
    y_term = y * math.exp((1 - power) * math.log(math.where(y > 0, y, 1.0)))
    loss = (y_term / (2 - power) - mixed_term) / (1 - power) + a_term / (2 - power)
    return loss, a_term - mixed_term


def _trace_loss(function: Callable[[OutputNeuron, Value, Value, Math], LossAndDelta]) -> Formula:
    def loss(z: Value, a: Value, derivative: Value, *arguments: Any) -> LossAndDelta:
        return function(OutputNeuron(z, a, derivative), *arguments)

    return trace_formula(loss, *OutputNeuron._fields, "y", "parameter")


class LossParameter(NamedTuple):
    """A loss's hyperparameter, which lies strictly between its bounds."""

    name: str  # of the estimators' argument
    default: float
    lower_bound: float
    upper_bound: float


class Loss(NamedTuple):
    """An entry of `LOSSES`, or the equivalent for a user's function."""

    formula: Formula  # of an OutputNeuron, y and the parameter
    output_activation: str | None = None  # the one that it requires; None for any but a softmax
    target_range: tuple[float, float] = (-inf, inf)
    excludes_zero: bool = False  # from `target_range`
    predicts_classes: bool = False
    reads_only_pre_activation: bool = False  # the loss, unlike δ, depends on z alone
    parameter: LossParameter | None = None

    def supports_activation(self, activation: ActivationKey) -> bool:
        """Return whether the formula is valid after an output layer with `activation`."""
        if self.output_activation is None:
            return activation != SOFTMAX
        return activation == self.output_activation

    def is_outside_domain(self, y: Array) -> Array:
        """Return a mask of the targets `y` for which the loss is undefined."""
        low, high = self.target_range
        return np.asarray((y <= low if self.excludes_zero else y < low) | (y > high))

    def describe_domain(self) -> str:
        """Return the valid targets in words, such as "from 0 to 1"."""
        return "above 0" if self.excludes_zero else "from {} to {}".format(*self.target_range)


# A network's default loss is the first that supports its output activation.
LOSSES = {
    "binary_log_loss": Loss(
        _trace_loss(binary_log_loss),
        output_activation="sigmoid",
        target_range=(0, 1),
        predicts_classes=True,
        reads_only_pre_activation=True,
    ),
    "multiclass_log_loss": Loss(
        _trace_loss(multiclass_log_loss), output_activation=SOFTMAX, predicts_classes=True
    ),
    "poisson": Loss(_trace_loss(poisson), output_activation="exp", target_range=(0, inf)),
    "squared_error": Loss(_trace_loss(squared_error)),
    "absolute_error": Loss(_trace_loss(absolute_error)),
    "huber": Loss(_trace_loss(huber), parameter=LossParameter("delta", 1.0, 0, inf)),
    "quantile": Loss(_trace_loss(quantile), parameter=LossParameter("quantile", 0.5, 0, 1)),
    "gamma": Loss(
        _trace_loss(gamma), output_activation="exp", target_range=(0, inf), excludes_zero=True
    ),
    "tweedie": Loss(
        _trace_loss(tweedie),
        output_activation="exp",
        target_range=(0, inf),
        parameter=LossParameter("tweedie_power", 1.5, 1, 2),
    ),
}
REGRESSION_LOSSES = tuple(name for name, loss in LOSSES.items() if not loss.predicts_classes)


class LossConfig(NamedTuple):
    """A key of `LOSSES` and the value of that loss's parameter, or a user's loss."""

    name: str  # a user's loss never has the name of a built-in one
    parameter: float | tuple[float, ...] = 0.0  # for all outputs, or for each
    custom_formula: Formula | None = None  # of the prediction and y

    def get_parameters(self, output_count: int) -> Array:
        """Return the parameter of each output: (output_count,)."""
        if np.shape(self.parameter) not in ((), (output_count,)):
            raise InputError(
                f"loss_parameter has {np.size(self.parameter)} values for {output_count} output(s)"
            )
        return np.full(output_count, self.parameter, float)

    def to_network_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `Network` that select this loss."""
        return {"loss": self.custom_formula or self.name, "loss_parameter": self.parameter or None}


def resolve_loss(loss: object, parameter: object = None) -> LossConfig:
    """Return the config of a name, or of a function `(prediction, y, math) -> (loss, derivative)`.

    parameter: the value of the loss's parameter, or a list of one per output; None for its default.

    Raises InputError for an unknown name, an invalid parameter or formula, or a wrong derivative.
    """
    if callable(loss):
        formula = create_custom_formula(loss, ("prediction", "y"), LOSSES)
        config = LossConfig(formula.name, custom_formula=formula)
    elif isinstance(loss, str) and loss in LOSSES:
        config = LossConfig(str(loss))
    else:
        raise InputError(
            f"loss must be one of {', '.join(LOSSES)}, or a function (prediction, y, math); "
            f"got {loss!r:.80}"
        )
    declared = get_loss(config).parameter
    if parameter is None:
        return config._replace(parameter=declared.default if declared else 0.0)
    if declared is None:
        raise InputError(f"{config.name} takes no loss_parameter; got {parameter!r:.80}")
    values = np.array(parameter, object)
    _, _, low, high = declared
    is_valid = all(isinstance(value, Real) and low < float(value) < high for value in values.flat)
    if not (is_valid and values.size and values.ndim <= 1):
        raise InputError(
            f"{config.name} takes a loss_parameter between {low} and {high}, as one number or one "
            f"per output; got {parameter!r:.80}"
        )
    return config._replace(parameter=tuple(map(float, values)) if values.ndim else float(values))


def select_loss(activation: ActivationKey, loss: object, parameter: object = None) -> LossConfig:
    """Like `resolve_loss`, for an output layer with `activation`; None selects its default loss."""
    default = next(name for name, entry in LOSSES.items() if entry.supports_activation(activation))
    config = resolve_loss(default if loss is None else loss, parameter)
    if not get_loss(config).supports_activation(activation):
        raise InputError(
            f"loss {config.name} is incompatible with a last layer of {activation}; "
            f"use {default}, or another activation"
        )
    return config


def get_loss(config: LossConfig) -> Loss:
    """Return the entry of a built-in loss or of a user's."""
    if config.custom_formula is None:
        return LOSSES[config.name]
    return _create_custom_loss(config.custom_formula)


@lru_cache(maxsize=256)
def _create_custom_loss(formula: Formula) -> Loss:
    def apply_chain_rule(output: OutputNeuron, y: Value, _: Value, math: Math) -> LossAndDelta:
        loss, derivative = formula(output.a, y, math)
        return loss, derivative * output.derivative

    return Loss(_trace_loss(apply_chain_rule))


def loss_to_json(config: LossConfig) -> dict[str, Any]:
    """Return `config` as JSON-ready data."""
    if config.custom_formula is not None:
        return {"formula": config.custom_formula.to_json()}
    return {"name": config.name, "parameter": np.asarray(config.parameter).tolist() or None}


def loss_from_json(data: object) -> LossConfig:
    """Invert `loss_to_json`, running no stored code; raise InputError for invalid `data`."""
    if isinstance(data, dict) and data.keys() == {"name", "parameter"}:
        return resolve_loss(data["name"], data["parameter"])
    if isinstance(data, dict) and data.keys() == {"formula"}:
        formula = rename_if_reserved(Formula.from_json(data["formula"], input_count=2), LOSSES)
        return LossConfig(formula.name, custom_formula=formula)
    raise InputError("a stored loss must have the keys name and parameter, or the key formula")


def apply_row_weight(value: Value, row_weight: Value, math: Math) -> Value:
    """Weight a row's loss or delta. A weight of 0 excludes the row, even if its value is NaN."""
    return math.where(abs(row_weight) > 0, value * row_weight, 0.0)


def compute_penalty(w: Value, l1: Value, l2: Value, math: Math) -> tuple[Value, Value]:
    """Return one weight's term of the penalty l1·Σ|w| + l2/2·Σw², and its derivative.

    l1: None omits that term.
    """
    if l1 is None:
        return w * (0.5 * l2 * w), l2 * w
    l1_derivative = math.where(w > 0, l1, math.where(w < 0, -l1, 0.0))
    return w * (l1_derivative + 0.5 * l2 * w), l1_derivative + l2 * w
