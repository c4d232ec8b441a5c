"""Predictions as a data frame, and its CSV serialization."""

import re
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
import polars as pl

from glassnet.preprocessing.target import Target
from glassnet.tabular.parts import ModelParts
from glassnet.tabular.shapley import Explainer
from glassnet.utils.typing import Array

# The start of a spreadsheet formula: at the start of a field, or after a character that a
# spreadsheet may treat as a separator.
_FORMULA_PATTERN = r"(^|[;\t\r\n])(\s*(?:[=@]|[+-]\s*\S))"
_NUMBER_PATTERN = r"^[+-]?[\d.,]+([eE][+-]?\d+)?$"


def create_prediction_frame(
    target: Target, outputs: Array, bounds: Array | None, copied_columns: Sequence[pl.Series]
) -> pl.DataFrame:
    """Return `copied_columns`, then `prediction`, then `p_<class>` for each class.

    outputs: probabilities (rows, classes), or predicted values (rows, outputs). Several outputs
        are named `prediction_<target>` or `quantile_<level>`.
    bounds: if given, (rows, 2) or (rows, targets, 2); adds `lower` and `upper`, named likewise.
    copied_columns: one whose name is that of a result column gets the prefix "input ".
    """
    suffixes = [f"_{column.name}" for column in target.columns] if target.other_columns else [""]
    if target.classes:
        labels = format_labels(target.classes)
        results = {"prediction": labels.gather(target.select_classes(outputs))}
        for label, probabilities in zip(labels, outputs.T.astype(np.float32), strict=True):
            results[f"p_{label}"] = pl.Series(probabilities)
    else:
        names = [f"prediction{suffix}" for suffix in suffixes]
        if target.has_several_quantiles:
            names = [name.replace(" ", "_") for name in target.output_names]
        results = dict(zip(names, map(pl.Series, outputs.T), strict=True))
    if bounds is not None:
        bounds = bounds.reshape(len(bounds), len(suffixes), 2)
        for suffix, (lower, upper) in zip(suffixes, bounds.transpose(1, 2, 0), strict=True):
            results |= {f"lower{suffix}": pl.Series(lower), f"upper{suffix}": pl.Series(upper)}
    return _join_columns(copied_columns, results)


def add_reason_columns(
    frame: pl.DataFrame,
    model: ModelParts,
    matrix: Array,
    outputs: Array,
    explainer: Explainer,
    reason_count: int,
) -> pl.DataFrame:
    """Return `frame` with `base_value`, then `reason_1`, `contribution_1` and so on.

    A classifier's contributions are to the probability of `explained_class`, the predicted class.
    Of several outputs, they are to `explained_output`: the first target, or the central quantile.
    A column that contributes nothing, or that lowers the probability of the predicted class, is no
    reason, and leaves both cells empty.

    frame: the result of `create_prediction_frame` for `outputs`.
    matrix: the rows of `outputs`, from `Encoder.to_matrix`.
    """
    target = model.target
    column_names = pl.Series(model.encoder.column_names)
    rows = matrix.T
    results = {}
    if target.classes:
        output_indices = target.select_classes(outputs)
        results["explained_class"] = format_labels(target.classes).gather(output_indices)
    else:
        output_indices = np.full(len(rows), target.point_indices[0])
        if len(target.output_names) > 1:
            results["explained_output"] = pl.Series(target.output_names).gather(output_indices)
    results["base_value"] = pl.Series(explainer.base_values[output_indices])
    values = explainer.explain_rows(rows, output_indices)
    if target.classes:
        values = values.clip(0)
    ranking = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :reason_count]
    for rank, indices in enumerate(ranking.T, start=1):
        contributions = values[np.arange(len(values)), indices]
        unused = np.flatnonzero(contributions == 0)
        results[f"reason_{rank}"] = column_names.gather(indices).scatter(unused, None)
        results[f"contribution_{rank}"] = pl.Series(contributions).scatter(unused, None)
    return _join_columns(frame.get_columns(), results)


def _join_columns(
    copied_columns: Sequence[pl.Series], results: dict[str, pl.Series]
) -> pl.DataFrame:
    copies = {
        f"input {series.name}" if series.name in results else series.name: series
        for series in copied_columns
    }
    return pl.DataFrame(copies | results)


def format_labels(classes: list[Any]) -> pl.Series:
    """Return the text of each class label."""
    return pl.Series([str(label) for label in classes])


def write_csv(table: pl.DataFrame, stream: IO[bytes], include_header: bool = True) -> None:
    """Write `table` as UTF-8 CSV, escaping spreadsheet formulas with a leading apostrophe."""
    text = pl.col(pl.String)
    escaped = text.str.replace_all(_FORMULA_PATTERN, "${1}'${2}")
    is_number = text.str.contains(_NUMBER_PATTERN)
    names = [re.sub(_FORMULA_PATTERN, r"\1'\2", name) for name in table.columns]
    # Polars would read a name such as ^a.*$ as a pattern.
    rows = pl.DataFrame({str(index): series for index, series in enumerate(table)})
    rows = rows.with_columns(pl.when(is_number).then(text).otherwise(escaped))
    if include_header:
        stream.write(pl.DataFrame([names], orient="row").write_csv(include_header=False).encode())
    stream.write(rows.write_csv(include_header=False).encode())
