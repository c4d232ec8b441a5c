"""The loss of a table regression, in the target's units. `nn/losses.py` has the formulas."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from glassnet.errors import InputError
from glassnet.nn.losses import LOSSES, REGRESSION_LOSSES, OutputNeuron, resolve_loss
from glassnet.preprocessing.spread import compute_weighted_quantiles
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_choice

_MAX_QUANTILE_COUNT = 199
_SCORE_NAMES = {
    "squared_error": "RMSE",
    "absolute_error": "mean absolute error",
    "huber": "Huber loss",
    "quantile": "pinball loss",
    "poisson": "Poisson deviance",
    "gamma": "Gamma deviance",
    "tweedie": "Tweedie deviance",
}
_PARAMETER_LOSSES = {loss.parameter.name: name for name, loss in LOSSES.items() if loss.parameter}


class TableLoss(NamedTuple):
    """One of `REGRESSION_LOSSES`.

    parameters: the quantiles, the Tweedie power or Huber's delta; empty for the default. A fitted
        `Target` has one per output.
    """

    name: str = "squared_error"
    parameters: tuple[float, ...] = ()

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "TableLoss":
        """Validate the `options` loss, delta, quantile and tweedie_power; None is the default."""
        name = check_choice("loss", options.get("loss") or "squared_error", REGRESSION_LOSSES)
        parameters: tuple[float, ...] = ()
        for option, loss_name in _PARAMETER_LOSSES.items():
            if options.get(option) is None:
                continue
            if loss_name != name:
                raise InputError(f"{option} is for the loss {loss_name}, but the loss is {name}")
            parameters = _check_parameters(name, option, options[option])
        return cls(name, parameters)

    @property
    def has_log_link(self) -> bool:
        """Whether the networks compute the logarithm of the prediction, and the loss a deviance."""
        return LOSSES[self.name].output_activation == "exp"

    @property
    def is_robust(self) -> bool:
        """Whether the loss estimates a median or another quantile, instead of the mean."""
        return self.name in ("absolute_error", "huber", "quantile")

    @property
    def quantiles(self) -> tuple[float, ...]:
        """The levels of the quantile loss; empty for another loss."""
        return self.parameters if self.name == "quantile" else ()

    @property
    def score_name(self) -> str:
        """The name of the result of `to_score`."""
        return _SCORE_NAMES[self.name]

    def fit_baseline(self, y: Array, weights: Array | None = None) -> Array:
        """Return the best constant prediction (outputs,) of `y` (rows, outputs)."""
        if not self.is_robust:
            return np.asarray(np.average(y, axis=0, weights=weights))
        pairs = zip(y.T, self.quantiles or [0.5] * y.shape[1], strict=True)
        return np.array([compute_weighted_quantiles(*pair, weights) for pair in pairs])

    def compute_losses(self, predictions: Array, y: Array, exposures: Array | None = None) -> Array:
        """Return the losses of `predictions` (..., rows, outputs); `y` is (rows, outputs or 1).

        exposures: (rows,), if these are totals. Huber's delta is per unit of exposure.
        """
        parameters = np.array(self.parameters or 0.0)
        if self.name == "huber" and exposures is not None:
            parameters = parameters * exposures[:, None]
        logarithms = np.log(np.maximum(predictions, 1e-300)) if self.has_log_link else predictions
        output = OutputNeuron(logarithms, predictions, 1.0)
        losses, _ = LOSSES[self.name].formula(output, y, parameters, np)
        return np.asarray(losses)

    def to_score(self, mean_losses: Array) -> Array:
        """Convert means of `compute_losses` to the conventional score, as in scikit-learn."""
        if self.name == "squared_error":
            return np.asarray(np.sqrt(2 * mean_losses))
        return np.asarray(np.maximum(2 * mean_losses, 0) if self.has_log_link else mean_losses)


def find_central_quantile(levels: tuple[float, ...]) -> int:
    """Return the index of the level that is nearest to the median."""
    return int(np.abs(np.array(levels) - 0.5).argmin())


def _check_parameters(loss_name: str, option: str, value: Any) -> tuple[float, ...]:
    try:
        parameters = tuple(np.ravel(resolve_loss(loss_name, value).parameter).tolist())
    except InputError:
        declared = LOSSES[loss_name].parameter
        assert declared
        bounds = f"between {declared.lower_bound} and {declared.upper_bound}"
        raise InputError(f"{option} must be strictly {bounds}; got {value!r:.80}") from None
    if len(parameters) > 1 and loss_name != "quantile":
        raise InputError(f"{option} must be one number; got {value!r:.80}")
    if len(parameters) > _MAX_QUANTILE_COUNT or any(a >= b for a, b in pairwise(parameters)):
        raise InputError(
            f"quantile must be at most {_MAX_QUANTILE_COUNT} increasing numbers; got {value!r:.80}"
        )
    return parameters
