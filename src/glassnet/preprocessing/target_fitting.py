"""Fits a `Target` to the training rows, under the user's loss, class weights and threshold."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from glassnet.errors import InputError
from glassnet.io.schema import BOOLEAN_VALUES
from glassnet.nn.losses import LOSSES
from glassnet.preprocessing.categories import CategoryLookup
from glassnet.preprocessing.dataset import LabeledTable, select_rows
from glassnet.preprocessing.spread import compute_deviations, compute_weighted_quantiles
from glassnet.preprocessing.table_loss import TableLoss
from glassnet.preprocessing.target import Target, compress_values
from glassnet.utils.formatting import format_list, truncate_text
from glassnet.utils.typing import Array

THRESHOLD_METRICS = ("f1", "balanced_accuracy")

_MAX_MINORITY_FRACTION = 1 / 3  # of the rows, for the first of two classes to be the positive one
_HUBER_DELTA = 0.5  # in units of the target's scale
_KNEE_QUANTILE = 0.05  # of the positive values
_NORMAL_MAD = 0.6745  # the median absolute deviation of a standard normal distribution


class TargetConfig(NamedTuple):
    """The user's options for the target.

    class_weight: "balanced", or weights by class label; a class without one has 1.
    threshold: a probability, or one of `THRESHOLD_METRICS` to maximize out of fold.
    positive_class: a class label; None for the rule of `_find_positive_index`.
    """

    loss: TableLoss = TableLoss()
    class_weight: str | Mapping[Any, float] | None = None
    threshold: float | str | None = None
    positive_class: Any = None

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "TargetConfig":
        """Validate the `options` that name its fields or those of the loss; None is the default."""
        class_weight = options.get("class_weight")
        if isinstance(class_weight, Mapping):
            is_valid = all(_is_between(value, 0, np.inf) for value in class_weight.values())
        else:
            is_valid = class_weight is None or _is_choice(class_weight, ("balanced",))
        if not is_valid:
            raise InputError(
                "class_weight must be balanced, or give classes finite weights > 0; "
                f"got {class_weight!r:.80}"
            )
        threshold = options.get("threshold")
        if not (
            threshold is None
            or _is_between(threshold, 0, 1)
            or _is_choice(threshold, THRESHOLD_METRICS)
        ):
            raise InputError(
                f"threshold must be > 0 and < 1, or one of {', '.join(THRESHOLD_METRICS)}; "
                f"got {threshold!r:.80}"
            )
        loss = TableLoss.from_options(options)
        return cls(loss, class_weight, threshold, options.get("positive_class"))


_DEFAULT_CONFIG = TargetConfig()


def fit_target(table: LabeledTable, rows: Array, config: TargetConfig = _DEFAULT_CONFIG) -> Target:
    """Fit the target encoding to `rows` (indices into `table`)."""
    if table.classes:
        return _fit_classes(table, rows, config)
    rates = table.rates[rows]
    weights = select_rows(table.rate_weights, rows)
    loss = config.loss
    declared = LOSSES[loss.name].parameter
    parameters = np.array(loss.parameters or ([declared.default] if declared else []))
    if len(parameters) > 1:
        if table.other_targets:
            raise InputError("a model can have several targets or several quantiles, but not both")
        rates = np.repeat(rates, len(parameters), axis=1)
    output_count = rates.shape[1]
    if declared:
        parameters = np.broadcast_to(parameters, output_count)

    knees = None
    baseline = loss._replace(parameters=tuple(parameters)).fit_baseline(rates, weights)
    if not loss.is_robust:
        variance = np.average((rates - baseline) ** 2, axis=0, weights=weights)
        scale = baseline if loss.has_log_link else np.sqrt(variance)
    else:
        if loss.name == "quantile" and rates.min() >= 0 and rates.any(axis=0).all():
            positive = (item[compute_deviations(item, 0) > 0] for item in rates.T)
            knees = np.array([np.quantile(item, _KNEE_QUANTILE) for item in positive])
        compressed = compress_values(rates, knees)
        scale = np.array([_compute_robust_scale(values, weights) for values in compressed.T])
    scale = np.where(scale > 0, scale, 1.0)
    if loss.name == "huber" and not loss.parameters:
        parameters = _HUBER_DELTA * scale
    elif loss.name == "huber" and (exposures := table.exposures) is not None:
        parameters = parameters / exposures[rows].mean()
    return Target(
        table.target,
        classes=[],
        baseline_prediction=baseline,
        scale=scale,
        is_nonnegative=(rates.min(axis=0) >= 0).tolist(),
        knees=knees,
        other_columns=table.other_targets,
        loss=loss._replace(parameters=tuple(parameters.tolist())),
        exposure_index=table.exposure_index,
        weight_column=table.weight_column,
    )


def _compute_robust_scale(values: Array, weights: Array | None) -> float:
    """Return an estimate of the standard deviation that outliers do not inflate."""
    deviations = compute_deviations(values, float(compute_weighted_quantiles(values, 0.5, weights)))
    is_apart = deviations > 0  # most rows may share one value, such as 0
    if not is_apart.any():
        return 0.0
    spread = compute_weighted_quantiles(deviations[is_apart], 0.5, select_rows(weights, is_apart))
    return float(spread) / _NORMAL_MAD


def _fit_classes(table: LabeledTable, rows: Array, config: TargetConfig) -> Target:
    class_count = len(table.classes)
    if class_count > 2 and not (config.threshold is None and config.positive_class is None):
        raise InputError(
            f"a threshold and a positive class are for two classes, but "
            f"{truncate_text(table.target.name)} has {class_count:,}; use class weights"
        )
    totals = np.bincount(table.y[rows], select_rows(table.sample_weights, rows), class_count)
    frequencies = totals / totals.sum()
    class_weights = None
    if isinstance(config.class_weight, Mapping):
        class_weights = np.ones(class_count)
        for label, weight in config.class_weight.items():
            class_weights[_find_class_index(table, "class_weight", label)] = weight
    elif config.class_weight:
        class_weights = 1 / (class_count * np.where(frequencies > 0, frequencies, 1))
    threshold = config.threshold
    return Target(
        table.target,
        table.classes,
        baseline_prediction=frequencies,
        weight_column=table.weight_column,
        class_weights=class_weights,
        positive_index=_find_positive_index(table, config.positive_class),
        threshold=None if threshold is None or isinstance(threshold, str) else float(threshold),
    )


def select_default_positive_index(classes: list[Any], first_fraction: float) -> int:
    """Return 1, unless the first of two classes is a word for true, or is other text and rare.

    first_fraction: the fraction of the rows that have the first class.
    """
    if len(classes) != 2 or not isinstance(classes[0], str):
        return 1
    first, second = (BOOLEAN_VALUES.get(label.strip().lower()) for label in classes)
    if {first, second} == {0, 1}:
        return int(second == 1)
    is_number = all(label.strip().isdecimal() for label in classes)
    return int(is_number or first_fraction >= _MAX_MINORITY_FRACTION)


def _find_positive_index(table: LabeledTable, label: Any) -> int:
    """It depends on all rows, so that the scored model and the saved one agree."""
    if label is not None:
        return _find_class_index(table, "positive_class", label)
    first_fraction = np.average(table.y == 0, weights=table.sample_weights)
    return select_default_positive_index(table.classes, float(first_fraction))


def _find_class_index(table: LabeledTable, option: str, label: Any) -> int:
    if label in table.classes:
        return table.classes.index(label)
    index = CategoryLookup(table.classes, table.target).find_index(str(label))
    if index < 0:
        raise InputError(
            f"{option} names {label!r:.40}, but the classes are {format_list(table.classes)}"
        )
    return index


def _is_between(value: Any, low: float, high: float) -> bool:
    return isinstance(value, Real) and low < float(value) < high


def _is_choice(value: Any, choices: tuple[str, ...]) -> bool:
    return isinstance(value, str) and value in choices
