"""Learning-rate schedules, which map an array of times to factors on the learning rate.

Time is the number of epochs trained so far, over all calls to `train`: the middle of the first
epoch is 0.5.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glassnet.errors import InputError
from glassnet.utils.typing import Array

Schedule = Callable[[Array], Array]


@dataclass(frozen=True)
class Cosine:
    """Linear warm-up from 0 to 1, then cosine decay.

    epochs: the time at which the factor reaches `final`, including the warm-up.
    warmup: the duration of the warm-up, in epochs; >= 0 and < `epochs`.
    final: the factor from `epochs` on.
    """

    epochs: float
    warmup: float = 0.0
    final: float = 0.0

    def __call__(self, time: Array) -> Array:
        """Return the factor on the learning rate at each `time`, in epochs."""
        if not 0 <= self.warmup < self.epochs:
            raise InputError(
                f"Cosine needs 0 <= warmup < epochs; got warmup={self.warmup}, epochs={self.epochs}"
            )
        angle = np.pi * np.clip((time - self.warmup) / (self.epochs - self.warmup), 0, 1)
        decay = self.final + (1 - self.final) * (1 + np.cos(angle)) / 2
        return np.where(time < self.warmup, time / (self.warmup or 1), decay)


@dataclass(frozen=True)
class Exponential:
    """Continuous exponential decay.

    factor: multiplies the learning rate over each epoch.
    """

    factor: float

    def __call__(self, time: Array) -> Array:
        """Return the factor on the learning rate at each `time`, in epochs."""
        return np.asarray(self.factor**time)


@dataclass(frozen=True)
class Steps:
    """Step decay.

    every: the number of epochs between two steps.
    factor: multiplies the learning rate at each step.
    """

    every: int
    factor: float = 0.1

    def __call__(self, time: Array) -> Array:
        """Return the factor on the learning rate at each `time`, in epochs."""
        return np.asarray(self.factor ** (time // self.every))
