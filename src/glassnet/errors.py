"""The exceptions for invalid input and diverged training, and warnings to the caller."""

import warnings
from collections.abc import Sequence
from pathlib import Path


class InputError(ValueError):
    """Invalid data or settings. The message names the parameter and its value."""


class DivergenceError(ValueError):
    """Training overflowed. The message names the epoch and a remedy."""

    @classmethod
    def from_epoch(
        cls, epoch: int, prefix: str = "", formula_names: Sequence[str] = ()
    ) -> "DivergenceError":
        """Create the error for an overflow in `epoch`. Its message starts with `prefix`.

        formula_names: the user's own activations and loss, which are another possible cause.
        """
        message = (
            f"{prefix}Training diverged in epoch {epoch}: the loss or the weights overflowed. "
            "Lower the learning rate, or scale the inputs and targets."
        )
        if formula_names:
            message += (
                f" Or {' or '.join(formula_names)} returned NaN or infinity: a formula must be "
                "finite for any input, unlike the log of a negative number or a division by 0."
            )
        return cls(message)


def warn_caller(message: str) -> None:
    """Issue a warning at the first line outside this package."""
    warnings.warn(message, stacklevel=2, skip_file_prefixes=(str(Path(__file__).parent),))
