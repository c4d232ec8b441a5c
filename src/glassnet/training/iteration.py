"""What the second-order optimizers have in common: one iteration on all rows of one network."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from glassnet.engine.interface import PollCallback
from glassnet.utils.typing import Array

# Numbers and arrays by name. Model files store them.
type OptimizerState = dict[str, Any]


class Iteration(NamedTuple):
    """The result of one iteration."""

    cost: float  # before the step; if it is not finite, nothing else is valid
    weights: Array | None  # after the step; None if no step lowers the cost
    state: OptimizerState


class Minimizer(ABC):
    """Minimizes the cost of one network on one dataset. It computes in float64."""

    @abstractmethod
    def run_iteration(
        self, weights: Array, state: OptimizerState, poll: PollCallback | None
    ) -> Iteration:
        """Take one step from `weights` (M,), without modifying an argument.

        state: that of the previous iteration; empty for the first.
        """


def apply_step(weights: Array, step: Array) -> Array:
    """Return `weights` + `step` in float64, rounded to the dtype of `weights`.

    The cost that accepts a step is thus that of the weights which a float32 network will store.
    """
    return (weights + step).astype(weights.dtype).astype(float)
