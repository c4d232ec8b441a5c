"""The commands that use a saved model."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from glassnet.cli.messages import print_messages
from glassnet.cli.options import (
    Device,
    ModelFile,
    ReadingOptions,
    TableFiles,
    add_options,
    get_read_options,
)
from glassnet.errors import InputError

if TYPE_CHECKING:
    from glassnet.io.files import TableFile
    from glassnet.io.source import ReadOptions
    from glassnet.tabular.model import Slice, TableModel
    from glassnet.tabular.shapley import Explainer

_EXPLAINED_SLICE_ROWS = 256


@add_options(ReadingOptions)
def predict(
    model: ModelFile,
    files: TableFiles,
    out: Annotated[Path | None, typer.Option(help="Write here instead of to stdout.")] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(help="Copy this column, such as an id, to the output.", metavar="COLUMN"),
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option(
            help="For regression: add bounds that contain this fraction of true values, as in 0.9."
        ),
    ] = None,
    explain: Annotated[
        int | None,
        typer.Option(
            help="Add the K columns that moved each prediction most (for classes, toward the "
            "predicted one), with their Shapley values.",
            metavar="K",
            min=1,
        ),
    ] = None,
    background: Annotated[
        Path | None,
        typer.Option(
            help="For --explain: compare with the rows of this table, not the training rows.",
            metavar="FILE",
        ),
    ] = None,
    device: Device = "cpu",
    **reading_options: Any,
) -> None:
    """Write a CSV with one prediction per row, and each class's probability."""
    import numpy as np
    import polars as pl

    from glassnet.io.files import find_files, open_files
    from glassnet.io.numbers import to_text
    from glassnet.io.source import ReadLog
    from glassnet.tabular.csv_output import add_reason_columns, create_prediction_frame, write_csv
    from glassnet.tabular.serialization import load
    from glassnet.utils.atomic_write import check_output_paths, write_atomically

    table_files = find_files(files)
    if background and not explain:
        raise InputError("--background requires --explain")
    background_files = find_files([background]) if background else []
    check_output_paths([out], [model, *(file.path for file in table_files + background_files)])
    if out and out.suffix.lower() in (".xlsx", ".xls", ".parquet", ".gz"):
        raise InputError(
            f"predictions are written as CSV; name the file {out.name.split('.')[0]}.csv"
        )
    table_model = load(model, device)
    options = table_model.complete_options(get_read_options(reading_options))
    target = table_model.target
    if interval is not None:  # reject an invalid coverage before reading any rows
        table_model.compute_intervals(np.zeros((len(table_model.encoder.columns), 1)), interval)
    explainer = _create_explainer(table_model, background_files, options) if explain else None
    kept_names = list(dict.fromkeys(keep or ()))
    log = ReadLog()
    with (
        open_files(table_files, options) as source,
        write_atomically(out) if out else nullcontext(sys.stdout.buffer) as stream,
    ):
        slices = table_model.read_slices(source, log, kept_names)
        slices = table_model.log_shifts(slices, log)
        for slice_index, rows in enumerate(_split_slices(slices) if explain else slices):
            outputs = table_model.compute_outputs(rows.matrix)
            kept_series = list(map(pl.Series.alias, map(to_text, rows.extra_cells), kept_names))
            bounds = table_model.compute_intervals(rows.matrix, interval) if interval else None
            frame = create_prediction_frame(target, outputs, bounds, kept_series)
            if explainer and explain:
                frame = add_reason_columns(
                    frame, table_model, rows.matrix, outputs, explainer, explain
                )
            write_csv(frame, stream, include_header=slice_index == 0)
        stream.flush()
    print_messages(*log.format_messages())


def _create_explainer(
    model: "TableModel", background_files: list["TableFile"], options: "ReadOptions"
) -> "Explainer":
    """Return the explainer of `model`, with the rows of `background_files` if there are any."""
    import numpy as np

    from glassnet.io.files import open_files
    from glassnet.io.source import ReadLog
    from glassnet.tabular.background import sample_background
    from glassnet.tabular.explanation import NO_BACKGROUND_MESSAGE

    if not background_files:
        if model.background is None:
            print_messages(NO_BACKGROUND_MESSAGE.format("--background FILE"))
        return model.create_explainer()
    log = ReadLog()
    with open_files(background_files, options) as source:
        slices = model.read_slices(source, log, expects_missing=True)
        matrix = np.hstack([rows.matrix for rows in slices])
    print_messages(*(f"In the background: {message}" for message in log.format_messages()))
    return model.create_explainer(sample_background(matrix.T))


def _split_slices(slices: Iterator["Slice"]) -> Iterator["Slice"]:
    """Yield `slices` in smaller parts, so that slow results appear as they are computed."""
    for rows in slices:
        for start in range(0, max(len(rows.y), 1), _EXPLAINED_SLICE_ROWS):
            part = slice(start, start + _EXPLAINED_SLICE_ROWS)
            yield rows._replace(
                matrix=rows.matrix[:, part],
                extra_cells=[series[part] for series in rows.extra_cells],
                y=rows.y[part],
                has_target=rows.has_target[part],
            )


@add_options(ReadingOptions)
def evaluate(
    model: ModelFile,
    files: TableFiles,
    device: Device = "cpu",
    **reading_options: Any,
) -> None:
    """Score a model on a table that has the target column."""
    from glassnet.analysis.provenance import Provenance
    from glassnet.cli.output import format_scores
    from glassnet.io.files import find_files, open_files
    from glassnet.io.source import ReadLog
    from glassnet.tabular.evaluation import iterate_labeled_rows
    from glassnet.tabular.scoring import evaluate_model
    from glassnet.tabular.serialization import load

    table_model = load(model, device)
    options = table_model.complete_options(get_read_options(reading_options))
    log = ReadLog()
    with open_files(find_files(files), options) as source:
        rows = iterate_labeled_rows(table_model, source, log)
        scorer, (seen, seen_fraction), new_row_scorer = evaluate_model(table_model, rows)
    print(f"Scores on {scorer.row_count:,} rows:")
    print(format_scores(scorer))
    if new_row_scorer:
        print(f"Scores on {new_row_scorer.row_count:,} of them that match no training row:")
        print(format_scores(new_row_scorer))
    provenance = Provenance(seen=seen, seen_fraction=seen_fraction)
    statement = f"{provenance.format_seen()} {provenance.format_caveat()}"
    print_messages(*log.format_messages(), statement.strip())


def export(
    model: ModelFile,
    onnx: Annotated[Path, typer.Option(help="Where to write the ONNX graph.")],
) -> None:
    """Write a model, including its column encoding, as an ONNX graph."""
    from glassnet.tabular.serialization import load
    from glassnet.utils.atomic_write import check_output_paths, write_atomically

    try:
        from glassnet.tabular.onnx_export import to_onnx
    except ModuleNotFoundError:
        raise InputError("exporting needs the onnx package: pip install onnx") from None
    check_output_paths([onnx], [model])
    table_model = load(model)
    graph = to_onnx(table_model)
    with write_atomically(onnx) as stream:
        stream.write(graph.SerializeToString())
    print_messages(f"Saved {onnx}.")
