"""Optimizers: the public classes, and the formulas that the engines run for `SGD` and `Adam`.

`SGD` and `Adam` only validate hyperparameters and select an update rule. A rule maps one weight's
gradient g and two moments to the weight's change and its new moments. `update_weight` wraps a rule
with the penalty, weight decay and the layer's learning rate multiplier.

`LevenbergMarquardt` and `LBFGS` have no rule per weight; `training/second_order.py` runs them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from glassnet.errors import InputError
from glassnet.nn.losses import compute_penalty
from glassnet.nn.tracing import Math, Value
from glassnet.utils.validation import check_boolean, check_integer, check_range


@dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent, with optional momentum.

    For a `Population`, each numeric argument may be a sequence with one value per member.

    learning_rate: the step size, >= 0.
    momentum: the fraction of the previous update that is added to the next, in [0, 1).
    nesterov: whether to use Nesterov momentum. It has no effect if `momentum` is 0.
    weight_decay: decoupled decay, >= 0. Each update subtracts learning_rate · weight_decay · w
        from every weight w, except from biases.
    """

    learning_rate: ArrayLike = 0.1
    momentum: ArrayLike = 0.0
    nesterov: bool = False
    weight_decay: ArrayLike = 0.0

    def get_member_settings(self, member_count: int) -> dict[str, Any]:
        """Validate the arguments and return them as fields of `SETTINGS_DTYPE`."""
        momentum = check_range("momentum", self.momentum, 1, member_count)
        if not np.any(momentum):
            rule_name = "gradient_descent"
        elif self.nesterov:
            rule_name = "nesterov"
        else:
            rule_name = "momentum"
        settings = _get_common_settings(self, rule_name, member_count)
        settings["one_minus_beta1"] = 1 - momentum
        return settings


@dataclass(frozen=True)
class Adam:
    """Adam; with `weight_decay`, AdamW.

    For a `Population`, each argument may be a sequence with one value per member.

    learning_rate: the step size, >= 0.
    beta1: the decay rate of the gradient's moving average (the first moment), in [0, 1).
    beta2: the decay rate of the squared gradient's moving average (the second moment), in [0, 1).
    epsilon: added to the square root of the second moment before dividing by it, >= 0.
    weight_decay: decoupled decay, >= 0. Each update subtracts learning_rate · weight_decay · w
        from every weight w, except from biases.
    """

    learning_rate: ArrayLike = 0.001
    beta1: ArrayLike = 0.9
    beta2: ArrayLike = 0.999
    epsilon: ArrayLike = 1e-8
    weight_decay: ArrayLike = 0.0

    def get_member_settings(self, member_count: int) -> dict[str, Any]:
        """Validate the arguments and return them as fields of `SETTINGS_DTYPE`."""
        return _get_common_settings(self, "adam", member_count) | {
            "one_minus_beta1": 1 - check_range("beta1", self.beta1, 1, member_count),
            "one_minus_beta2": 1 - check_range("beta2", self.beta2, 1, member_count),
            # Strictly positive, or a weight with zero gradient would change by 0/0.
            "epsilon": check_range("epsilon", self.epsilon, member_count=member_count) + 1e-30,
        }


@dataclass(frozen=True)
class LevenbergMarquardt:
    """Damped Gauss-Newton steps, for the squared error of a network of at most 5,000 weights.

    An epoch is one iteration on all rows. Training ends early when no step lowers the cost.

    damping: added to the diagonal of JᵀJ in the first iteration, relative to that diagonal's mean;
        > 0. It then adapts.
    bayesian: whether to estimate the L2 penalty from the data after each iteration, by MacKay's
        evidence update. This prevents overfitting to noise without validation rows.
    """

    damping: float = 0.01
    bayesian: bool = False

    def get_member_settings(self, member_count: int) -> dict[str, Any]:
        """Validate the arguments and return the fields of `SETTINGS_DTYPE`."""
        if not (isinstance(self.damping, Real) and 0 < self.damping < inf):
            raise InputError(f"damping must be one finite number > 0; got {self.damping!r}")
        check_boolean("bayesian", self.bayesian)
        return {"optimizer_id": _OPTIMIZER_IDS["levenberg_marquardt"]}


@dataclass(frozen=True)
class LBFGS:
    """Limited-memory BFGS with a line search, for any loss.

    An epoch is one iteration on all rows. Training ends early when no step lowers the cost.

    history_size: the number of earlier steps from which the curvature is estimated, >= 1.
    """

    history_size: int = 20

    def get_member_settings(self, member_count: int) -> dict[str, Any]:
        """Validate the arguments and return the fields of `SETTINGS_DTYPE`."""
        check_integer("history_size", self.history_size)
        return {"optimizer_id": _OPTIMIZER_IDS["lbfgs"]}


Optimizer = SGD | Adam
SecondOrderOptimizer = LevenbergMarquardt | LBFGS


def _get_common_settings(optimizer: Optimizer, rule_name: str, member_count: int) -> dict[str, Any]:
    learning_rate = check_range("learning_rate", optimizer.learning_rate, member_count=member_count)
    weight_decay = check_range("weight_decay", optimizer.weight_decay, member_count=member_count)
    return {
        "optimizer_id": _OPTIMIZER_IDS[rule_name],
        "learning_rate": learning_rate,
        "weight_decay": weight_decay,
    }


class StepParameters(NamedTuple):
    """The hyperparameters of one update. β is stored as 1 - β, which float32 rounds far less."""

    learning_rate: Value
    one_minus_beta1: Value  # 1 - momentum, or Adam's 1 - β₁
    one_minus_beta2: Value  # Adam's 1 - β₂
    epsilon: Value
    step_number: Value  # 1 for a network's first update

    def compute_bias_correction(self, math: Math) -> Value:
        """Return the factor on Adam's step that compensates for moments that start at zero."""
        # After t updates, each moment is too small by a factor of 1 - βᵗ.
        first_factor = -math.expm1(self.step_number * math.log1p(-self.one_minus_beta1))
        second_factor = -math.expm1(self.step_number * math.log1p(-self.one_minus_beta2))
        return math.sqrt(second_factor) / first_factor


type RuleResult = tuple[Value, Value, Value]  # the weight's change, first moment, second moment


def gradient_descent(
    g: Value, first_moment: Value, second_moment: Value, step: StepParameters, math: Math
) -> RuleResult:
    """Step against the gradient `g`. Neither moment is used."""
    return -step.learning_rate * g, first_moment, second_moment


def momentum(
    g: Value, velocity: Value, second_moment: Value, step: StepParameters, math: Math
) -> RuleResult:
    """Step by `velocity`, a decaying sum of the gradient steps."""
    velocity = (1 - step.one_minus_beta1) * velocity - step.learning_rate * g
    return velocity, velocity, second_moment


def nesterov(
    g: Value, velocity: Value, second_moment: Value, step: StepParameters, math: Math
) -> RuleResult:
    """Momentum with lookahead: the change is the velocity after one more step with the same g."""
    _, velocity, _ = momentum(g, velocity, second_moment, step, math)
    lookahead_velocity, _, _ = momentum(g, velocity, second_moment, step, math)
    return lookahead_velocity, velocity, second_moment


def adam(
    g: Value, first_moment: Value, second_moment: Value, step: StepParameters, math: Math
) -> RuleResult:
    """Step by the moving average of `g`, divided by the root of the moving average of g²."""
    first_moment = first_moment + step.one_minus_beta1 * (g - first_moment)
    second_moment = second_moment + step.one_minus_beta2 * (g * g - second_moment)
    step_size = -step.compute_bias_correction(math) * step.learning_rate
    change = step_size * first_moment / (math.sqrt(second_moment) + step.epsilon)
    return change, first_moment, second_moment


UPDATE_RULES = {
    "gradient_descent": gradient_descent,
    "momentum": momentum,
    "nesterov": nesterov,
    "adam": adam,
}
# A member's `optimizer_id` is an index into these names, which model files store.
OPTIMIZER_NAMES = (*UPDATE_RULES, "levenberg_marquardt", "lbfgs")
_OPTIMIZER_IDS = {name: index for index, name in enumerate(OPTIMIZER_NAMES)}


class WeightState(NamedTuple):
    """The per-weight inputs of an update."""

    value: Value
    first_moment: Value
    second_moment: Value
    penalty_mask: Value  # 1, or 0 for a bias or an embedding parameter
    layer_rate: Value  # the layer's learning rate multiplier


class CostCoefficients(NamedTuple):
    """The coefficients of one batch's cost, which is its loss plus the penalty."""

    loss_scale: Value  # multiplies the batch's summed loss
    l1: Value
    l2: Value
    weight_decay: Value


def compute_batch_scales(
    batch_size: Value,
    row_count: Value,
    mean_weight: Value,
    sums_loss: Value,
    averages_penalty: Value,
    math: Math,
) -> tuple[Value, Value]:
    """Return the multipliers of a batch's summed loss and of its penalty.

    batch_size, row_count: the number of rows in this batch, and in the epoch.
    mean_weight: the mean row weight over the epoch.
    sums_loss: 1 if the cost is a sum over rows, so that an epoch's batches divide the penalty
        among them; 0 if it is a mean.
    averages_penalty: 1 if the penalty is scaled like the loss, else 0.
    """
    loss_scale = math.where(sums_loss > 0, 1.0, 1 / (mean_weight * batch_size))
    penalty_scale = math.where(sums_loss > 0, batch_size / row_count, 1.0)
    return loss_scale, math.where(averages_penalty > 0, penalty_scale * loss_scale, penalty_scale)


def update_weight(
    rule: Callable[..., RuleResult],
    g: Value,
    weight: WeightState,
    step: StepParameters,
    coefficients: CostCoefficients,
    math: Math,
) -> tuple[Value, Value, Value, Value]:
    """Return a weight's new value, its two new moments, and its penalty before the update.

    g: the gradient of the batch's summed loss.

    `l1`, `l2`, `weight_decay` and `layer_rate` may be None, which omits their operations;
    `l2` only together with `l1`.
    """
    masked_value = weight.value * weight.penalty_mask
    cost_gradient = g * coefficients.loss_scale
    penalty = 0.0
    if coefficients.l2 is not None:
        penalty, penalty_gradient = compute_penalty(
            masked_value, coefficients.l1, coefficients.l2, math
        )
        cost_gradient = cost_gradient + penalty_gradient
    change, first_moment, second_moment = rule(
        cost_gradient, weight.first_moment, weight.second_moment, step, math
    )
    if coefficients.weight_decay is not None:
        change = change - step.learning_rate * coefficients.weight_decay * masked_value
    if weight.layer_rate is not None:
        change = weight.layer_rate * change
    return weight.value + change, first_moment, second_moment, penalty


# `update_weight` for each rule, indexed by `optimizer_id`.
UPDATE_FUNCTIONS = [partial(update_weight, rule) for rule in UPDATE_RULES.values()]
