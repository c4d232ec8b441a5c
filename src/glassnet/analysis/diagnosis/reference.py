"""Cheap models that show how low a loss the rows allow: ridge regressions, linear and kernel.

Every prediction leaves out its own row and the rows with equal inputs, which may be copies of it.
Ridge regression has a closed form for that.

Shapes: N is the number of rows, and K the number of outputs. Row weights have a mean of 1.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from glassnet.analysis.loss_floor import find_best_constant
from glassnet.nn.activations import SOFTMAX, ActivationKey, get_activation
from glassnet.nn.losses import LossConfig, OutputNeuron, get_loss
from glassnet.utils.integers import ceil_divide
from glassnet.utils.typing import Array

_CLIP_LIMIT = 5  # in standard deviations; a single outlier would otherwise decide the loss
_RIDGE_PENALTIES = np.logspace(-5, 1, 7)  # relative to the features' total sum of squares
_KERNEL_CENTER_COUNT = 200
_KERNEL_WIDTHS = (2.0, 0.05)  # relative to the mean squared distance between rows
_MAX_ITERATIONS = 40
_MIN_DISTINCT_ROWS = 30
_BIAS_STEPS = np.geomspace(1e-6, 1e9, 31)


class OutputLoss(NamedTuple):
    """A network's loss as a function of its last layer's pre-activations.

    floors: each row's loss at a perfect fit, which is subtracted; empty if all are 0.
    row_weights: each row's factor on its loss; empty if all are 1.
    """

    activation: ActivationKey
    config: LossConfig
    floors: tuple[float, ...] = ()
    row_weights: tuple[float, ...] = ()

    def compute_losses(self, z: Array, y: Array) -> tuple[Array, Array]:
        """Return the losses (N,) and their derivatives (N, K) for `z` and `y`, both (N, K)."""
        if self.activation == SOFTMAX:
            z = z - z.max(axis=1, keepdims=True)
            z = z - np.log(np.exp(z).sum(axis=1, keepdims=True))
            output = OutputNeuron(z, np.exp(z), 1.0)
        else:
            output = OutputNeuron(z, *get_activation(self.activation).formula(z, np))
        parameter = np.asarray(self.config.parameter)
        losses, deltas = get_loss(self.config).formula(output, y, parameter, np)
        row_weights = np.array(self.row_weights or [1.0])
        return (losses.sum(axis=1) - (self.floors or 0)) * row_weights, deltas * row_weights[
            :, None
        ]

    def estimate_bias(self, y: Array) -> tuple[Array, float]:
        """Return a constant z (K,) that predicts `y` (N, K) well, and the scale of z."""
        if self.config.custom_formula is None:
            is_logarithmic = self.activation in (SOFTMAX, "sigmoid", "exp")
            scale = 1.0 if is_logarithmic else float(y.std()) or 1.0
            return self.invert_activation(np.average(y, 0, self.row_weights or None)), scale

        # A user's loss may take log odds or logarithms. The scale is the step that doubles it.
        z = find_best_constant(self.config.custom_formula, self.activation, y)

        def sum_losses(step: float) -> float:
            return float(self.compute_losses(np.broadcast_to(z + step, y.shape), y)[0].sum())

        limit = 2 * sum_losses(0)
        steps = (step for step in _BIAS_STEPS if max(sum_losses(step), sum_losses(-step)) > limit)
        return z, next(steps, 1.0)

    def invert_activation(self, outputs: Array) -> Array:
        """Return the pre-activations of `outputs`; approximate for activations such as tanh."""
        log_outputs, log_complements = np.log(np.maximum([outputs, 1 - outputs], 1e-12))
        if self.activation == "sigmoid":
            return np.asarray(log_outputs - log_complements)
        return np.asarray(log_outputs if self.activation in (SOFTMAX, "exp") else outputs)


class AffineFit(NamedTuple):
    """The best predictions of the form `slope * scores + bias`."""

    losses: Array  # (N,)
    slope: float


class Reference(NamedTuple):
    """A model to compare a network with."""

    name: str
    losses: Array  # (N,)


def calibrate_scores(
    loss: OutputLoss, scores: Array, y: Array, *, fits_slope: bool = True
) -> AffineFit:
    """Fit one bias per output, and one slope >= 0, that minimize `loss`.

    scores, y: (N, K).
    fits_slope: if False, the slope is 1.
    """
    # The optimizer's parameters are in units that make them about 1.
    initial_bias, bias_unit = loss.estimate_bias(y)
    scores = scores - scores.mean(axis=0)
    slope_unit = bias_unit / (scores.std() or 1.0)
    initial_z = np.broadcast_to(initial_bias, y.shape)
    loss_unit = loss.compute_losses(initial_z, y)[0].sum() or 1.0

    def compute_z(parameters: Array) -> Array:
        slope = slope_unit * parameters[0]
        return np.asarray(initial_z + slope * scores + bias_unit * parameters[1:])

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        losses, deltas = loss.compute_losses(compute_z(parameters), y)
        gradient = np.append(slope_unit * (deltas * scores).sum(), bias_unit * deltas.sum(axis=0))
        return losses.sum() / loss_unit, gradient / loss_unit

    slope_bounds = (0.0, np.inf) if fits_slope else (1 / slope_unit, 1 / slope_unit)
    result = minimize(
        compute_loss_and_gradient,
        np.append(slope_bounds[0], np.zeros(y.shape[1])),
        method="L-BFGS-B",
        jac=True,
        bounds=[slope_bounds, *[(None, None)] * y.shape[1]],
        options={"maxiter": _MAX_ITERATIONS, "ftol": 1e-6},
    )
    losses, _ = loss.compute_losses(compute_z(result.x), y)
    return AffineFit(losses, slope_unit * result.x[0])


def fit_reference(loss: OutputLoss, x: Array, y: Array) -> Reference:
    """Return the better of a linear and a kernel model of `y` (N, K) from `x` (N, inputs)."""
    groups = _group_equal_rows(x)
    x = _standardize_columns(x)
    row_weights = np.array(loss.row_weights) if loss.row_weights else np.ones(len(y))
    linear_scores = _predict_left_out_rows([x], y, groups, row_weights)
    kernel_scores = _predict_left_out_rows(_compute_kernel_features(x), y, groups, row_weights)
    references = [
        Reference("a linear model", calibrate_scores(loss, linear_scores, y).losses),
        Reference("a kernel model", calibrate_scores(loss, kernel_scores, y).losses),
    ]
    return min(references, key=lambda reference: reference.losses.mean())


def _group_equal_rows(x: Array) -> Array:
    """Return a group index (N,) per row of `x`.

    If few rows are distinct, new rows repeat them too, so each row is a group of its own.
    """
    distinct_rows, groups = np.unique(x, axis=0, return_inverse=True)
    return groups if len(distinct_rows) >= _MIN_DISTINCT_ROWS else np.arange(len(x))


def _standardize_columns(x: Array) -> Array:
    """Indicator columns are only centered: a rare category must not dominate the distances."""
    is_indicator = ((x == 0) | (x == 1)).all(axis=0)
    scales = np.where(is_indicator, 1, x.std(axis=0))
    standardized = (x - x.mean(axis=0)) / np.where(scales > 0, scales, 1)
    return np.asarray(standardized.clip(-_CLIP_LIMIT, _CLIP_LIMIT))


def _compute_kernel_features(x: Array) -> list[Array]:
    """Return, for each width, the Gaussian similarities (N, centers) to evenly spaced rows."""
    centers = x[:: ceil_divide(len(x), _KERNEL_CENTER_COUNT)]
    distances = (x**2).sum(axis=1)[:, None] - 2 * x @ centers.T + (centers**2).sum(axis=1)
    distances /= distances.mean() or 1.0
    return [np.exp(-distances / width) for width in _KERNEL_WIDTHS]


def _predict_left_out_rows(
    feature_sets: list[Array], y: Array, groups: Array, row_weights: Array
) -> Array:
    """Return the leave-one-group-out predictions (N, K) of the best feature set and penalty.

    groups: (N,), indices; the rows of a group must have equal features.
    """
    weights = row_weights[:, None]
    y = y - (weights * y).mean(axis=0)
    group_weights = np.bincount(groups, row_weights)[groups]
    group_sums = np.zeros_like(y)
    np.add.at(group_sums, groups, weights * y)
    group_means = group_sums[groups] / group_weights[:, None]
    candidates = []
    for features in feature_sets:
        features = features - (weights * features).mean(axis=0)
        if features.shape[1] > len(features):  # the same regression in N dimensions
            features = np.linalg.qr(features.T, mode="r").T
        variances, axes = np.linalg.eigh(features.T @ (weights * features))
        components = features @ axes
        projections = components.T @ (weights * y)
        squared_components = components**2
        for penalty in _RIDGE_PENALTIES * (variances.sum() or 1.0):
            inverses = 1 / (variances + penalty)
            leverages = group_weights * (squared_components @ inverses + 1 / len(y))
            residuals = group_means - components @ (inverses[:, None] * projections)
            candidates.append(group_means - residuals / (1 - leverages)[:, None])
    return np.asarray(min(candidates, key=lambda scores: np.sum(weights * (y - scores) ** 2)))
