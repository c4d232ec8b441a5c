"""The one path from predictions to scores, for the commands, the report, `inspect` and the lab."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from glassnet.preprocessing.dataset import select_rows
from glassnet.preprocessing.target import Target
from glassnet.tabular.metrics import Scorer
from glassnet.tabular.model import TableModel
from glassnet.tabular.recognition import Recognition, RowRecognizer
from glassnet.utils.typing import Array

ROW_SUMMARY_KEY = "row_summary"  # in `TableModel.training_record`


class LabeledRows(NamedTuple):
    """Rows that can be scored. `y` and `sample_weights` are as in `Scorer.add_batch`."""

    matrix: Array  # (columns, rows), the result of `Encoder.to_matrix`
    y: Array
    sample_weights: Array | None = None

    def select_rows(self, rows: Array) -> "LabeledRows":
        """Return the rows of a mask or of indices."""
        matrix = np.ascontiguousarray(self.matrix[:, rows])
        return LabeledRows(matrix, self.y[rows], select_rows(self.sample_weights, rows))


class Evaluation(NamedTuple):
    """A model's performance on all the rows of a table.

    scorer: has accumulated every row.
    recognition: whether the rows match those that the model was trained on.
    new_row_scorer: if only some match, has accumulated those that certainly do not; else None.
    """

    scorer: Scorer
    recognition: Recognition = Recognition("unknown")
    new_row_scorer: Scorer | None = None


def replace_non_finite(outputs: Array) -> Array:
    """Return `outputs` with numbers for NaN and infinity, so that a diverged model has scores."""
    return np.asarray(np.nan_to_num(outputs, nan=0, posinf=1e100, neginf=-1e100))


def evaluate_outputs(target: Target, batches: Iterable[tuple[Array, Array]]) -> Evaluation:
    """Score `batches` of (outputs, y), which are as in `Scorer.add_batch`."""
    scorer = Scorer(target)
    for outputs, y in batches:
        scorer.add_batch(replace_non_finite(outputs), y)
    return Evaluation(scorer)


def add_rows(scorer: Scorer, outputs: Array, rows: LabeledRows) -> Scorer:
    """Add `rows`, for which a table model computed `outputs`, to `scorer`, and return it."""
    exposures = scorer.target.get_exposures(rows.matrix)
    return scorer.add_batch(replace_non_finite(outputs), rows.y, rows.sample_weights, exposures)


def evaluate_model(model: TableModel, batches: Iterable[LabeledRows]) -> Evaluation:
    """Predict and score `batches`, and compare them with the training rows."""
    summary = model.training_record.get(ROW_SUMMARY_KEY)
    recognizer = RowRecognizer(summary) if summary else None
    scorer = Scorer(model.target)
    new_row_scorer = Scorer(model.target)
    for rows in batches:
        outputs = model.compute_outputs(rows.matrix)
        add_rows(scorer, outputs, rows)
        if recognizer:
            is_new = recognizer.add_batch(rows.matrix)
            add_rows(new_row_scorer, outputs[is_new], rows.select_rows(is_new))
    if recognizer is None:
        return Evaluation(scorer)
    has_both = 0 < new_row_scorer.row_count < scorer.row_count
    recognition = recognizer.get_recognition()
    is_mixed = has_both and recognition.seen == "some"
    return Evaluation(scorer, recognition, new_row_scorer if is_mixed else None)
