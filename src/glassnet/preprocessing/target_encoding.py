"""Inputs for a column of many categories: each category's frequency and mean target."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from glassnet.io.schema import TEXT, Column
from glassnet.preprocessing.categories import MANY_CATEGORY_COUNT, MIN_NAMED_ROW_COUNT
from glassnet.preprocessing.dataset import LabeledTable
from glassnet.preprocessing.transforms import FLAG_INPUT, InputTransform
from glassnet.utils.typing import Array

_MIN_GROUP_COUNT = 5
_MEAN_COUNT_RANGE = (8, 100)  # of one column: as many as the budget of the table allows
_MEAN_INPUT_BUDGET = 200
_MIN_Z_SCORE = 4
_FREQUENCY_LABEL = "how common"
_PRIOR_ROW_COUNT = 10  # smoothing: the weight of the global mean in each category's mean


def is_target_encoding(transform: InputTransform, column: Column) -> bool:
    """Return whether `transform`, of `column`, is a category's mean or slope, or a text's score."""
    if column.column_type == TEXT:
        return transform.formula != "missing"
    return transform.formula == "look_up" and not transform.label.endswith(f": {_FREQUENCY_LABEL}")


def count_mean_inputs(table: LabeledTable) -> int:
    """Return for how many classes or targets a column of many categories gets a mean."""
    category_counts = table.frame.select(pl.col(pl.Categorical).n_unique())
    column_count = sum(series.item() > MANY_CATEGORY_COUNT for series in category_counts)
    return int(np.clip(_MEAN_INPUT_BUDGET // max(column_count, 1), *_MEAN_COUNT_RANGE))


def has_few_groups(category_indices: Array, category_count: int, groups: Array | None) -> Array:
    """Return a mask (category_count + 1,) of the categories that occur in only a few `groups`.

    A network that can tell such a category apart can infer a validation group's target from any
    statistic of the category, since it knows the targets of the other groups.
    """
    if groups is None:
        return np.zeros(category_count + 1, bool)
    pairs = pl.DataFrame({"category": category_indices, "group": groups}).unique()
    counts = np.bincount(pairs["category"].cast(int), minlength=category_count + 1)
    return counts < _MIN_GROUP_COUNT


def select_encoding_targets(
    table: LabeledTable, rows: Array, max_class_count: int
) -> dict[str, Array]:
    """Return, by label, the first targets or the indicators of the most frequent classes."""
    if not table.classes:
        labels = [f"mean {column.name}" for column in table.targets[:max_class_count]]
        return dict(zip(labels, table.rates[rows].T, strict=False))
    y = table.y[rows]
    class_count = min(len(table.classes) - 1, max_class_count)
    class_indices = np.argsort(-np.bincount(y), kind="stable")[:class_count]
    return {f"share of {table.classes[index]}": y == index for index in class_indices}


def standardize_target(target: Array, weights: Array | None = None) -> Array:
    """Return one of the values of `select_encoding_targets` with mean 0 and variance 1."""
    deviations = target - np.average(target, weights=weights)
    return np.asarray(deviations / (np.sqrt(np.average(deviations**2, weights=weights)) or 1))


def fit_target_encodings(
    column_name: str,
    column_index: int,
    category_indices: Array,
    category_count: int,
    targets: dict[str, Array],
    fold_ids: Array,
    weights: Array | None,
    is_omitted: Array,
) -> Iterator[tuple[InputTransform, Array]]:
    """Yield a frequency encoding, then one smoothed mean encoding per target.

    Each comes with its values for the training rows, shape (rows,). A training row gets the mean
    over the other folds; otherwise its own target would leak into its input.

    is_omitted: (category_count + 1,), a mask of the categories whose means are always 0.
    """

    def create_lookup_transform(label: str, lookup_table: Array) -> InputTransform:
        return InputTransform(
            label=f"{column_name}: {label}",
            column_index=column_index,
            input_type=FLAG_INPUT,
            formula="look_up",
            constants=lookup_table,
        )

    folds = fold_ids - fold_ids.min()
    # (folds, categories + 1): the extra entry is for the pooled and unknown categories.
    shape = (np.ptp(fold_ids) + 1, category_count + 1)
    flat_indices = np.ravel_multi_index((folds, category_indices), shape)
    fold_counts = np.bincount(flat_indices, minlength=np.prod(shape)).reshape(shape)
    counts = fold_counts.sum(axis=0)
    frequencies = np.log1p([*counts[:-1], 0]) / np.log1p(max(1, *counts[:-1]))
    yield create_lookup_transform(_FREQUENCY_LABEL, frequencies), frequencies[category_indices]
    weights = np.ones(len(folds)) if weights is None else weights / weights.mean()
    fold_totals = np.bincount(flat_indices, weights, np.prod(shape)).reshape(shape)
    totals = fold_totals.sum(axis=0)
    for index, (label, target) in enumerate(targets.items()):
        terms = weights * standardize_target(target, weights)
        fold_sums = np.bincount(flat_indices, terms, np.prod(shape)).reshape(shape)
        sums = fold_sums.sum(axis=0)
        means = np.where(counts < MIN_NAMED_ROW_COUNT, 0, sums / (totals + _PRIOR_ROW_COUNT))
        out_of_fold_means = (sums - fold_sums) / (totals - fold_totals + _PRIOR_ROW_COUNT)
        means[is_omitted] = out_of_fold_means[:, is_omitted] = 0
        values = out_of_fold_means[folds, category_indices]
        # The means of many classes are kept only on evidence, or their noise would add up.
        is_required = index < _MEAN_COUNT_RANGE[0]
        if is_required or values @ terms > _MIN_Z_SCORE * np.linalg.norm(values * weights):
            yield create_lookup_transform(label, means), values
