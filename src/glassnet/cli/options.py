"""Options that several commands share."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_type_hints

import typer

if TYPE_CHECKING:
    from glassnet.io.source import ReadOptions


type _Command = Callable[..., None]


def add_options(*groups: type) -> Callable[[_Command], _Command]:
    """Return a decorator that fills a command's `**options` with the attributes of `groups`.

    Typer reads options from a signature, so commands could otherwise share them only by repetition.
    """

    def extend_signature(command: Any) -> Any:
        *parameters, _ = inspect.signature(command).parameters.values()
        for group in groups:
            for name, annotation in get_type_hints(group, include_extras=True).items():
                kind, default = inspect.Parameter.KEYWORD_ONLY, getattr(group, name)
                parameters.append(
                    inspect.Parameter(name, kind, default=default, annotation=annotation)
                )
        command.__signature__ = inspect.Signature(parameters)
        command.__annotations__ = {item.name: item.annotation for item in parameters}
        return command

    return extend_signature


def _create_reading_option(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Reading the file", show_default=False)


def create_column_option(help: str) -> Any:
    """Return an option that names a column."""
    return typer.Option(help=help, metavar="COLUMN", rich_help_panel="Columns")


def create_scaling_option(help: str, **options: Any) -> Any:
    """Return an option in the help panel on scaling up."""
    return typer.Option(help=help, rich_help_panel="Scaling up", **options)


def get_read_options(parameters: Mapping[str, Any]) -> "ReadOptions":
    """Return the options for reading files among a command's `parameters`."""
    from glassnet.io.source import ReadOptions, create_read_options

    arguments = {name: parameters[name] for name in ReadOptions._fields if name in parameters}
    missing = ",".join(arguments["missing"]) if arguments["missing"] else None
    return create_read_options(arguments | {"missing": missing})


def get_table_name(paths: list[Path]) -> str:
    """Return a file's or directory's name; for several files or a pattern, their directory's."""
    first = paths[0]
    is_pattern = not first.exists() and any(wildcard in str(first) for wildcard in "*?[")
    if len(paths) > 1 or is_pattern:
        existing = (parent.name for parent in first.absolute().parents if parent.exists())
        return next(existing, "") or "model"
    name = first.resolve().name if first.is_dir() else first.name
    return "model" if name == "-" else Path(name.removesuffix(".gz")).stem


def get_default_report_path(model_path: Path) -> Path:
    """Return `model_path` with .html instead of .glassnet."""
    return model_path.with_name(model_path.name.removesuffix(".glassnet") + ".html")


TableFiles = Annotated[
    list[Path],
    typer.Argument(
        help="CSV or TSV (gzip too), Excel or Parquet: files, a directory or a glob; - for stdin.",
        metavar="FILE...",
    ),
]
ModelFile = Annotated[Path, typer.Argument(help="A model saved by `train`.")]
Device = Annotated[Literal["cpu", "cuda"], create_scaling_option("cuda is an NVIDIA GPU.")]
Ignore = Annotated[
    list[str] | None, create_column_option("Exclude it. This option can be repeated.")
]


class ReadingOptions:
    """For every command that reads a table."""

    decimal: Annotated[
        Literal[".", ","] | None,
        _create_reading_option(help="The decimal mark, if it is ambiguous."),
    ] = None
    day_first: Annotated[
        bool | None,
        _create_reading_option(
            "--day-first/--month-first", help="How to read 01/02/2024, if it is ambiguous."
        ),
    ] = None
    encoding: Annotated[
        str | None,
        _create_reading_option(help="If it is not UTF-8, UTF-16, Windows-1251 or Windows-1252."),
    ] = None
    sheet: Annotated[
        str | None, _create_reading_option(help="The Excel sheet; by default the largest.")
    ] = None
    separator: Annotated[
        str | None, _create_reading_option(help="One character, tab or space; by default detected.")
    ] = None
    header: Annotated[
        bool | None,
        _create_reading_option(
            "--header/--no-header", help="Without a header, the columns are column_1, column_2, …"
        ),
    ] = None
    missing: Annotated[
        list[str] | None,
        _create_reading_option(
            help="What marks a missing value besides a blank, as in -999,unknown. Replaces NA, "
            "n/a, …"
        ),
    ] = None


class TrainingReadingOptions(ReadingOptions):
    """For a table from which a model takes its categories."""

    match_case: Annotated[
        bool,
        _create_reading_option("--match-case", help="Keep categories such as Paid and paid apart."),
    ] = False
