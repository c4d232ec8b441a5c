"""The commands that write or serve a web page."""

import json
import secrets
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from glassnet.cli.messages import print_messages
from glassnet.cli.options import (
    Device,
    Ignore,
    ModelFile,
    ReadingOptions,
    TableFiles,
    TrainingReadingOptions,
    add_options,
    get_default_report_path,
    get_read_options,
    get_table_name,
)
from glassnet.utils.formatting import format_list

if TYPE_CHECKING:
    from glassnet.report.page import Page

Gifs = Annotated[
    Path | None,
    typer.Option(help="Also save the animations as GIFs in this directory.", metavar="DIRECTORY"),
]


@add_options(ReadingOptions)
def report(
    model: ModelFile,
    files: TableFiles,
    out: Annotated[
        Path | None, typer.Option(help="The page; by default MODEL-on-FILE.html, beside the model.")
    ] = None,
    gifs: Gifs = None,
    device: Device = "cpu",
    **reading_options: Any,
) -> None:
    """Write a report on a model's performance on a table, and on its inside."""
    from glassnet.analysis.adapters import create_source_context
    from glassnet.io.files import find_files, open_files
    from glassnet.report.report import create_report_page
    from glassnet.tabular.serialization import load
    from glassnet.utils.atomic_write import check_default_path, check_output_paths

    if out is None:  # the model's own name is that of its training report
        training_report = get_default_report_path(model)
        stem = f"{training_report.stem}-on-{get_table_name(files)}"
        out = check_default_path(training_report.with_stem(stem), "--out")
    table_files = find_files(files)
    check_output_paths([out], [model, *(file.path for file in table_files)])
    table_model = load(model, device)
    options = table_model.complete_options(get_read_options(reading_options))
    with open_files(table_files, options) as source:
        context = create_source_context(table_model, source)
    table_names = format_list([path.name or path for path in files], max_items=3)
    context.provenance = replace(context.provenance, model=model.name, rows=table_names)
    _save_page(create_report_page(context), out, gifs)


def lesson(
    learning_rate: Annotated[
        float, typer.Option(min=0, max=1000, help="The step size of gradient descent.")
    ] = 0.5,
    epochs: Annotated[
        int, typer.Option(min=1, max=1_000_000, help="The steps of gradient descent.")
    ] = 300,
    out: Annotated[Path | None, typer.Option(help="The page; by default lesson.html.")] = None,
    as_json: Annotated[
        bool,
        typer.Option("--json", help="Print the weights and costs; write a page only with --out."),
    ] = False,
    gifs: Gifs = None,
) -> None:
    """Write a page that teaches backpropagation on a network of three neurons."""
    from glassnet.report.lesson import Lesson
    from glassnet.utils.atomic_write import check_default_path, check_output_paths

    out = out or (None if as_json else check_default_path(Path("lesson.html"), "--out"))
    check_output_paths([out], [])
    lesson_run = Lesson(learning_rate, epochs)
    if as_json:
        print(json.dumps(lesson_run.get_results()))
    if out or gifs:
        _save_page(lesson_run.create_page(), out, gifs)


@add_options(TrainingReadingOptions)
def lab(
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="A table, a saved model, or both.", show_default=False),
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="By default 8642, or any free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    token: Annotated[
        str | None,
        typer.Option(
            envvar="GLASSNET_LAB_TOKEN",
            help="The secret in the printed address; by default random. With '', there is none, "
            "and every user of this computer can see your files.",
            show_default=False,
        ),
    ] = None,
    ignore: Ignore = None,
    **reading_options: Any,
) -> None:
    """Open a page where a network trains live."""
    from glassnet.lab.reading import convert_to_settings
    from glassnet.lab.server import run_server

    if token is None:
        token = secrets.token_urlsafe()
    reading = convert_to_settings(get_read_options(reading_options), ignore or [])
    run_server(files or [], reading, port, browser, token or None)


def _save_page(page: "Page", out: Path | None, gifs: Path | None) -> None:
    if out:
        page.save(out)
        print_messages(f"Saved {out}; open it in a browser.")
    if gifs:
        print_messages(f"Drawing {len(page.animations)} GIFs in {gifs}.")
        page.save_gifs(gifs)
