"""The options of `train` and `tune` for weights, thresholds and losses."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from glassnet.cli.options import create_column_option
from glassnet.errors import InputError

if TYPE_CHECKING:
    from glassnet.preprocessing.target_fitting import TargetConfig


def _create_option(panel: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


class TargetOptions:
    """What the model estimates, and how its rows count."""

    weight: Annotated[
        list[str] | None,
        create_column_option("Weight each row by it, in training and in the scores."),
    ] = None
    class_weight: Annotated[
        str | None, _create_option("Classes", "balanced, or weights as in bad=5,good=1.", "WEIGHTS")
    ] = None
    threshold: Annotated[
        str | None,
        _create_option(
            "Classes", "Predict the positive class from this probability; or f1, balanced_accuracy."
        ),
    ] = None
    positive_class: Annotated[
        str | None,
        _create_option("Classes", "The one of two that the threshold refers to.", "CLASS"),
    ] = None
    loss: Annotated[
        Literal[
            "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"
        ]
        | None,
        _create_option("Regression", "By default squared_error."),
    ] = None
    quantile: Annotated[
        list[str] | None,
        _create_option("Regression", "Predict these quantiles, as in 0.05,0.5,0.95.", "LEVELS"),
    ] = None
    tweedie_power: Annotated[
        float | None, _create_option("Regression", "Between 1 and 2; by default 1.5.")
    ] = None
    delta: Annotated[
        float | None,
        _create_option("Regression", "The error beyond which the Huber loss is linear."),
    ] = None
    exposure: Annotated[
        list[str] | None,
        _create_option("Regression", "Predictions are proportional to it, as to years.", "COLUMN"),
    ] = None


_OPTIONS_BY_TASK = {
    "classification": ("class_weight", "threshold", "positive_class"),
    "regression": ("loss", "quantile", "tweedie_power", "delta", "exposure"),
}


def get_target_config(options: Mapping[str, Any]) -> "TargetConfig":
    """Parse and validate the options of this module among a command's `options`."""
    from glassnet.preprocessing.target_fitting import TargetConfig

    parsed = dict(options, quantile=None, threshold=_parse_number(options["threshold"]))
    if options["quantile"]:
        levels = ",".join(options["quantile"]).split(",")
        parsed["quantile"] = list(map(_parse_number, levels))
        parsed["loss"] = options["loss"] or "quantile"
    if "=" in (options["class_weight"] or ""):
        pairs = (item.rpartition("=") for item in options["class_weight"].split(","))
        weights = {label: _parse_number(weight) for label, _, weight in pairs}
        if "" in weights:
            raise InputError(
                f"--class-weight takes pairs such as bad=2.5,good=1; got {options['class_weight']}"
            )
        parsed["class_weight"] = weights
    return TargetConfig.from_options(parsed)


def get_task(options: Mapping[str, Any]) -> str | None:
    """Return the task that a command's `options` name or imply; None to infer it."""
    reasons = {options["task"]: f"--task {options['task']}"} if options["task"] else {}
    if len(options["target"]) > 1:
        reasons.setdefault("regression", "a repeated --target")
    for task, names in _OPTIONS_BY_TASK.items():
        for name in names:
            if options[name] is not None:
                reasons.setdefault(task, f"--{name.replace('_', '-')}")
    if len(reasons) > 1:
        first, second = (reasons[task] for task in _OPTIONS_BY_TASK)
        raise InputError(f"{first} is for classes, but {second} is for numbers")
    return next(iter(reasons), None)


def _parse_number(text: str | None) -> float | str | None:
    """Other text is returned unchanged, for the validation to accept or to quote."""
    try:
        return float(text or "")
    except ValueError:
        return text
