"""Fits an `Encoder`, with statistics from the training rows only."""

from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from glassnet.io.schema import BOOLEAN, CATEGORY, DATE, NUMBER, TEXT, Column
from glassnet.preprocessing.ages import find_origin_dates
from glassnet.preprocessing.categories import (
    MANY_CATEGORY_COUNT,
    MISSING_CATEGORY,
    UNKNOWN_INDEX,
    CategoryLookup,
    count_categories,
    select_named_categories,
)
from glassnet.preprocessing.column_inputs import create_category_transforms, fit_numeric_transforms
from glassnet.preprocessing.dataset import LabeledTable, select_rows
from glassnet.preprocessing.differences import Difference, select_differences
from glassnet.preprocessing.encoder import Encoder, resolve_category_indices
from glassnet.preprocessing.parallel import map_columns, map_row_blocks
from glassnet.preprocessing.slope_encoding import select_slope_targets
from glassnet.preprocessing.target_encoding import (
    count_mean_inputs,
    fit_target_encodings,
    has_few_groups,
    select_encoding_targets,
)
from glassnet.preprocessing.text import MAX_SCORED_CLASSES, TextScorer, fit_text_scorer
from glassnet.preprocessing.transforms import InputTransform
from glassnet.utils.typing import Array

# Only the most frequent categories are one-hot encoded, by the encoder or by an embedding.
MAX_ONE_HOT_PER_COLUMN = 64
_MAX_ONE_HOT_TOTAL = 20_000


class _FittedColumn(NamedTuple):
    """One column's entries in an `Encoder`, and its transforms with their float32 inputs."""

    column: Column
    categories: list[str]
    value_range: list[float]
    inputs: list[tuple[InputTransform, Array]]


def fit_encoder(
    table: LabeledTable,
    rows: Array,
    fold_ids: Array,
    scaling: str,
    one_hot_encode: bool,
    max_one_hot: int = MAX_ONE_HOT_PER_COLUMN,
) -> tuple[Encoder, Array]:
    """Fit an encoder to the training rows. Return it and their inputs, shape (rows, transforms).

    Target encodings and text scores in these inputs are out-of-fold, so they differ from
    `Encoder.encode`'s.

    rows: indices into `table`.
    fold_ids: shape (rows,); the fold of each row for target encoding and text scores.
    scaling: one of `SCALINGS`.
    one_hot_encode: whether a categorical column becomes one input per category, rather than one
        category index for an embedding.
    max_one_hot: how many categories of a column are one-hot encoded.
    """
    categorical_count = sum(column.column_type == CATEGORY for column in table.columns)
    max_one_hot = min(max_one_hot, _MAX_ONE_HOT_TOTAL // (categorical_count or 1))
    text_scorers, training_columns = _fit_text_scorers(table, rows, fold_ids)
    differences = _append_differences(training_columns, table.exposure_index, scaling)
    origin_indices = find_origin_dates(table, rows, differences)
    mean_count = count_mean_inputs(table)
    targets = select_encoding_targets(table, rows, mean_count) if categorical_count else {}
    groups = select_rows(table.groups, rows)
    weights = select_rows(table.rate_weights, rows)

    def select_slopes(category_indices: Array) -> dict[str, Array]:
        numbers = {
            label: series.to_numpy()
            for column, label, series in training_columns
            if column.column_type in (NUMBER, BOOLEAN)
        }
        target = next(iter(targets.values())).astype(float)
        return select_slope_targets(category_indices, target, numbers)

    def fit_column(index: int) -> _FittedColumn:
        column, label, series = training_columns[index]
        series = series.rechunk()
        categories: list[str] = []
        category_count = 0
        value_range = []
        if column.column_type == CATEGORY:
            counts = count_categories(series)
            category_count = len(counts)
            column, categories = _fit_categories(column, counts)
            indices = CategoryLookup(categories, column).find_indices(series)
            values = resolve_category_indices(indices, len(categories))
            transforms = create_category_transforms(
                column.name, index, categories[:max_one_hot], one_hot_encode
            )
        else:
            values = series.to_numpy()
            transforms = fit_numeric_transforms(
                column._replace(name=label), index, values, scaling, index in origin_indices
            )
        if column.column_type == NUMBER and series.count():
            value_range = np.array([series.min(), series.max()], float).tolist()
        if index == table.exposure_index:  # it is parsed and watched for drift, but is no input
            return _FittedColumn(column, categories, value_range, inputs=[])

        inputs = [(transform, _apply_transform(transform, values)) for transform in transforms]
        if category_count > min(max_one_hot, MANY_CATEGORY_COUNT):
            is_omitted = has_few_groups(values, len(categories), groups)
            is_omitted[min(max_one_hot, len(categories)) :] = False
            means = targets | (select_slopes(values) if len(categories) > max_one_hot else {})
            encodings = fit_target_encodings(
                column.name, index, values, len(categories), means, fold_ids, weights, is_omitted
            )
            inputs += [(item, encoded.astype(np.float32)) for item, encoded in encodings]
        return _FittedColumn(column, categories, value_range, inputs)

    fitted = map_columns(fit_column, range(len(training_columns)), len(rows))
    inputs_by_column = [item.inputs for item in fitted if item.inputs]
    # The initial weights depend on the order of the inputs, so that follows from their content.
    inputs_by_column.sort(key=lambda inputs: (inputs[0][1][:1000].tolist(), inputs[0][0].label))
    transforms_in_order, inputs = zip(*chain(*inputs_by_column), strict=True)
    encoder = Encoder(
        columns=[item.column for item in fitted],
        categories=[item.categories for item in fitted],
        ranges=[item.value_range for item in fitted],
        transforms=list(transforms_in_order),
        text_scorers=text_scorers,
        differences=differences,
    )
    x = np.empty((len(rows), len(inputs)), np.float32)

    def fill_rows(block: slice) -> None:
        np.stack([values[block] for values in inputs], axis=1, out=x[block])

    map_row_blocks(fill_rows, len(rows))
    return encoder, x


def _apply_transform(transform: InputTransform, values: Array) -> Array:
    """Return the float32 input (rows,). Blocks keep the temporary float64 arrays in the cache."""

    def apply_to_block(block: slice) -> Array:
        return np.asarray(transform.apply(lambda _: values[block], np), np.float32)

    return np.concatenate(map_row_blocks(apply_to_block, len(values)))


def _fit_text_scorers(
    table: LabeledTable, rows: Array, fold_ids: Array
) -> tuple[list[TextScorer], list[tuple[Column, str, pl.Series]]]:
    """Return the scorers, and each of `Encoder.columns` with its label and its values in `rows`."""
    has_all_rows = np.array_equal(rows, np.arange(len(table.frame)))
    pairs = zip(table.columns, table.frame if has_all_rows else table.frame[rows], strict=True)
    training_columns = [(column, column.name, series) for column, series in pairs]
    scorers = []
    for index, (column, _, texts) in enumerate(training_columns.copy()):
        if column.column_type != TEXT:
            continue
        targets = select_encoding_targets(table, rows, MAX_SCORED_CLASSES)
        further_indices = range(len(training_columns), len(training_columns) + len(targets) - 1)
        indices = [index, *further_indices]
        weights = select_rows(table.rate_weights, rows)
        scorer, scores = fit_text_scorer(indices, texts, targets, fold_ids, weights)
        scorers.append(scorer)
        training_columns[index], *further_columns = (
            (column, f"{column.name}: {label}", pl.Series(values))
            for label, values in zip(scorer.labels, scores, strict=True)
        )
        training_columns += further_columns
    return scorers, training_columns


def _append_differences(
    training_columns: list[tuple[Column, str, pl.Series]], exposure_index: int | None, scaling: str
) -> list[Difference]:
    """Those of numbers are only for the robust scaling; a linear one loses nothing of them."""
    columns, _, values = zip(*training_columns, strict=True)
    differences = []
    for column_type in (DATE, NUMBER) if scaling == "robust" else (DATE,):
        differences += select_differences(columns, values, column_type, exposure_index)
    for difference in differences:
        column = difference.create_column(columns)
        training_columns.append((column, column.name, difference.compute_values(values)))
    return differences


def _fit_categories(column: Column, counts: dict[str, int]) -> tuple[Column, list[str]]:
    """Return the categories that the model stores, and `column` with only their aliases."""
    categories = select_named_categories(counts)
    stored = {MISSING_CATEGORY, *categories}
    aliases: dict[str, str | None] = {
        cell: name for cell, name in column.aliases.items() if name in stored
    }
    # A pooled spelling that resembles a stored one must not be taken for it.
    lookup = CategoryLookup(categories, column._replace(aliases=aliases))
    for cell in sorted((counts.keys() | column.aliases.keys()) - lookup.indices.keys()):
        if lookup.find_index(cell) != UNKNOWN_INDEX:
            aliases[cell] = None
    return column._replace(aliases=aliases), categories
