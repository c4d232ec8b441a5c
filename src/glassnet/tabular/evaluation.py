"""Reads labeled rows, scores the holdout model, and records what a model was trained on."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from glassnet.errors import InputError
from glassnet.io.source import ReadLog, Source
from glassnet.preprocessing.dataset import LabeledTable, select_rows
from glassnet.preprocessing.encoder import Encoder
from glassnet.preprocessing.splits import HoldoutSplit
from glassnet.tabular.background import (
    BACKGROUND_KEY,
    WEIGHTED_BACKGROUND_KEY,
    synthesize_background,
)
from glassnet.tabular.csv_output import create_prediction_frame, format_labels
from glassnet.tabular.metrics import Score, Scorer, describe_scoring
from glassnet.tabular.model import TableModel
from glassnet.tabular.recognition import summarize_rows
from glassnet.tabular.scoring import ROW_SUMMARY_KEY, LabeledRows, add_rows
from glassnet.utils.typing import Array

IS_HOLDOUT_MODEL_KEY = "is_holdout_model"
IS_WEIGHTED_KEY = "is_weighted"


class HoldoutResult(NamedTuple):
    """A model that was trained without some rows, and its performance on them."""

    model: TableModel
    row_indices: Array
    split_description: str
    rows: LabeledRows
    outputs: Array  # (rows, classes) probabilities, or (rows, outputs) values
    scorer: Scorer

    @property
    def scores(self) -> list[Score]:
        return self.scorer.compute_scores()


def score_holdout(model: TableModel, split: HoldoutSplit, table: LabeledTable) -> HoldoutResult:
    """Score `model` on the rows of `table` that `split` holds out."""
    rows = get_labeled_rows(model.encoder, table, split.row_indices)
    outputs = model.compute_outputs(rows.matrix)
    scorer = add_rows(Scorer(model.target), outputs, rows)
    return HoldoutResult(model, split.row_indices, split.description, rows, outputs, scorer)


def create_holdout_frame(table: LabeledTable, holdout: HoldoutResult) -> pl.DataFrame:
    """Return the content of `--held-out`: each row's number, true value and prediction."""
    _, y, sample_weights = holdout.rows
    columns = [pl.Series("row", table.row_numbers[holdout.row_indices])]
    if sample_weights is not None:
        columns.append(pl.Series("weight", sample_weights))
    if table.other_targets:
        columns += map(pl.Series, (f"truth_{column.name}" for column in table.targets), y.T)
    else:
        truth = format_labels(table.classes).gather(y) if table.classes else y
        columns.append(pl.Series("truth", truth))
    return create_prediction_frame(holdout.model.target, holdout.outputs, None, columns)


def create_training_record(
    encoder: Encoder,
    seed: int,
    trained_row_count: int,
    is_holdout_model: bool,
    table: LabeledTable,
    holdout: HoldoutResult | None,
) -> dict[str, Any]:
    """Return `TableModel.training_record`. Its keys are stored in model files.

    trained_row_count: the rows that the model was trained on; `table` may be a sample of them.
    is_holdout_model: whether the model was saved without being refitted on the held-out rows.
    """
    matrix = convert_to_matrix(encoder, table.frame)
    record: dict[str, Any] = {"rows": table.total_row_count, "seed": seed}
    if table.sample_weights is not None and np.ptp(table.sample_weights):
        record[IS_WEIGHTED_KEY] = True
        record[WEIGHTED_BACKGROUND_KEY] = synthesize_background(
            matrix.T, weights=table.sample_weights
        )
    if holdout:
        record["scores"] = holdout.scores
        record["held_out"] = len(holdout.row_indices)
        record["how"] = holdout.split_description
        record["scoring"] = describe_scoring(holdout.model.target, holdout.scorer.is_weighted)
        record[IS_HOLDOUT_MODEL_KEY] = is_holdout_model
        if is_holdout_model:
            matrix = np.delete(matrix, holdout.row_indices, axis=1)
    record[ROW_SUMMARY_KEY] = summarize_rows(matrix, max(trained_row_count, matrix.shape[1]))
    record[BACKGROUND_KEY] = synthesize_background(matrix.T)
    return record


def iterate_labeled_rows(
    model: TableModel, source: Source, log: ReadLog, y: Any = None
) -> Iterator[LabeledRows]:
    """Yield non-empty slices of the rows that have a target.

    y: the targets of all rows, (rows,) or (rows, targets); by default they are in `source`.
    """
    has_rows = False
    for rows in model.read_slices(source, log, include_target=True, y=y):
        if rows.has_target.any():
            has_rows = True
            yield LabeledRows(rows.matrix, rows.y, rows.sample_weights).select_rows(rows.has_target)
    if not has_rows:
        raise InputError(f"no row has a value in {model.target.column.name}")


def get_labeled_rows(encoder: Encoder, table: LabeledTable, rows: Array) -> LabeledRows:
    """Return the row indices `rows` of `table`."""
    matrix = convert_to_matrix(encoder, table.frame[rows])
    return LabeledRows(matrix, table.y[rows], select_rows(table.sample_weights, rows))


def convert_to_matrix(encoder: Encoder, frame: pl.DataFrame) -> Array:
    """Convert rows of a `LabeledTable`'s frame, which need no parsing or warnings."""
    return encoder.to_matrix(frame.get_columns(), ReadLog(), expects_missing=True)
