"""`glassnet train` and `glassnet tune`."""

from pathlib import Path
from time import monotonic
from typing import Annotated, Any, Literal

import typer

from glassnet.cli.options import (
    Device,
    Ignore,
    TableFiles,
    TrainingReadingOptions,
    add_options,
    create_column_option,
    create_scaling_option,
)
from glassnet.cli.target_options import TargetOptions
from glassnet.errors import InputError

_REPORT_SECONDS = 3.5  # of --time, reserved for writing the report

Target = Annotated[
    list[str],
    typer.Option(help="The column to predict. Repeat it for several numbers.", metavar="COLUMN"),
]


class FitOptions:
    """The outputs of a fit, and the roles of the columns."""

    out: Annotated[
        Path | None,
        typer.Option(help="Where to save the model; by default FILE's name with .glassnet."),
    ] = None
    report: Annotated[
        Path | None, typer.Option(help="Where to write the report; by default beside the model.")
    ] = None
    no_report: Annotated[bool, typer.Option("--no-report", help="Write no report.")] = False
    held_out: Annotated[
        Path | None, typer.Option(help="Write the rows that were scored, with predictions, as CSV.")
    ] = None
    seed: Annotated[int, typer.Option(min=0, help="For the splits and the initial weights.")] = 0
    task: Annotated[
        Literal["classification", "regression"] | None,
        typer.Option(help="Override the inferred task."),
    ] = None
    ignore: Ignore = None
    category: Annotated[
        list[str] | None,
        create_column_option("Read it as categories. This and the next three can be repeated."),
    ] = None
    number: Annotated[list[str] | None, create_column_option("Read it as numbers.")] = None
    date: Annotated[list[str] | None, create_column_option("Read it as dates.")] = None
    text: Annotated[list[str] | None, create_column_option("Read it as free text.")] = None
    # These are lists so that a repeated option is an error, instead of replacing the earlier one.
    group: Annotated[
        list[str] | None, create_column_option("Score on groups that training never saw.")
    ] = None
    time_column: Annotated[
        list[str] | None, create_column_option("Score on the latest rows by this date or number.")
    ] = None


def _create_network_option(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="A single network instead of the ensemble")


class NetworkOptions:
    """Any of these selects a single network."""

    hidden: Annotated[
        str | None,
        _create_network_option("The hidden layers' sizes, as in 8,8; none for no layer."),
    ] = None
    activation: Annotated[
        str | None, _create_network_option("relu (default), tanh, sigmoid, silu, gelu, …")
    ] = None
    scaling: Annotated[
        str | None, _create_network_option("standard (default), minmax, robust or none.")
    ] = None
    optimizer: Annotated[
        str | None,
        _create_network_option("adam (default), sgd, lm (Levenberg-Marquardt) or lbfgs."),
    ] = None
    learning_rate: Annotated[
        float | None, _create_network_option("By default 0.01 for adam, 0.1 for sgd.")
    ] = None
    batch_size: Annotated[
        int | None, _create_network_option("The number of rows per step; by default 128.")
    ] = None
    epochs: Annotated[
        int | None, _create_network_option("By default the best epoch of a validation run.")
    ] = None
    dropout: Annotated[
        float | None, _create_network_option("The fraction of hidden outputs that are zeroed.")
    ] = None
    weight_decay: Annotated[float | None, _create_network_option("Decoupled, as in AdamW.")] = None


class TrainOnlyOptions:
    """`tune` has a time limit, and holds the table in memory."""

    distill: Annotated[
        bool,
        typer.Option(
            "--distill", help="Save one network that imitates the ensemble; it is faster."
        ),
    ] = False
    stream: Annotated[
        bool | None,
        create_scaling_option(
            "Never hold all rows in memory. By default from 60 million cells.", show_default=False
        ),
    ] = None


class ExecutionOptions:
    """Where and at which precision training runs."""

    device: Device = "cpu"
    precision: Annotated[
        Literal["float32", "tf32", "bfloat16"] | None,
        create_scaling_option(
            "Of training's products. By default bfloat16 on a GPU, else float32."
        ),
    ] = None
    scheduler: Annotated[
        str | None, create_scaling_option("Train on this Dask cluster.", metavar="ADDRESS")
    ] = None


@add_options(
    FitOptions,
    TargetOptions,
    NetworkOptions,
    TrainOnlyOptions,
    ExecutionOptions,
    TrainingReadingOptions,
)
def train(files: TableFiles, target: Target, **options: Any) -> None:
    """Train a model that predicts one column from the others, print its scores, and save it."""
    from glassnet.cli.fitting import run_fit_command

    hidden = _parse_hidden_sizes(options["hidden"])
    run_fit_command(options | {"files": files, "target": target, "hidden": hidden})


@add_options(FitOptions, TargetOptions, ExecutionOptions, TrainingReadingOptions)
def tune(
    files: TableFiles,
    target: Target,
    time: Annotated[
        float, typer.Option(min=1, help="For the whole command.", metavar="SECONDS")
    ] = 60,
    **options: Any,
) -> None:
    """Search for hyperparameters for a given time, and save a blend of the best networks."""
    deadline = monotonic() + time - (0 if options["no_report"] else _REPORT_SECONDS)
    from glassnet.cli.fitting import run_fit_command

    run_fit_command(options | {"files": files, "target": target}, deadline)


def _parse_hidden_sizes(hidden: str | None) -> tuple[int, ...] | None:
    if hidden is None:
        return None
    sizes = [] if hidden.lower() in ("none", "") else hidden.split(",")
    if not all(size.strip().isdecimal() for size in sizes):
        raise InputError(f"--hidden takes sizes such as 64,64; got {hidden!r}")
    return tuple(map(int, sizes))
