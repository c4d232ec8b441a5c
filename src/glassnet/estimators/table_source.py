"""Converts the `X` and `y` of a table estimator to the `TableSource` that `fit_table` takes."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from narwhals.dependencies import is_into_dataframe
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from glassnet.cluster.partitions import get_partitions, is_dask
from glassnet.errors import InputError, warn_caller
from glassnet.estimators.distributed import check_target_partition
from glassnet.io.frames import wrap_frame
from glassnet.io.schema import CATEGORY, NUMBER, Column
from glassnet.io.source import ReadLog, ReadOptions, Source
from glassnet.preprocessing.dataset import ColumnRoles, LabeledTable
from glassnet.preprocessing.labels import CLASSIFICATION
from glassnet.preprocessing.reading import read_table_with_labels
from glassnet.preprocessing.target import Target
from glassnet.preprocessing.target_fitting import TargetConfig, fit_target
from glassnet.tabular.config import ExecutionConfig
from glassnet.tabular.metrics import describe_scoring
from glassnet.tabular.model import TableModel
from glassnet.tabular.source import TableSource, sample_partitions
from glassnet.utils.typing import Array

_MIN_TRAINING_ROWS = 4
_NOT_A_TIME = float(np.iinfo(np.int64).min)  # what a cast to float makes of NaT
# The name of the weights among the columns of a Dask frame, none of which is likely to have it.
_WEIGHT_PLACEHOLDER = "the argument sample_weight"


def check_table(x: Any, min_row_count: int = 1) -> Any:
    """Return a data frame unchanged, and anything else as an array (rows, columns) of any dtype."""
    if is_into_dataframe(x):
        return x
    dtype = object if isinstance(x, list | tuple) else None  # NumPy would make mixed rows text
    return check_array(x, dtype=dtype, ensure_all_finite=False, ensure_min_samples=min_row_count)


def create_in_memory_source(
    x: Any, y: Any, sample_weight: Any, groups: Any, roles: ColumnRoles, options: ReadOptions
) -> tuple[TableSource, Array]:
    """Return the source for `x` (rows, columns) and `y`, and the classes.

    sample_weight: (rows,), one number for all rows, or None.
    groups: (rows,), each row's group. For both, a column of `x` with the same values has that role.
    roles: its `target` is ignored. For `REGRESSION`, the array of classes is empty.
    """
    frame = check_table(x, _MIN_TRAINING_ROWS)
    if roles.task == CLASSIFICATION:
        labels = y.to_numpy() if hasattr(y, "to_numpy") and not is_into_dataframe(y) else y
        # After `to_numpy`, since scikit-learn would turn pandas' nullable types into floats.
        labels = check_array(labels, ensure_2d=False, dtype=None, ensure_all_finite=False)
        classes, targets = _encode_labels(column_or_1d(labels, warn=True))
    else:
        classes = np.empty(0)
        targets = _to_numbers("y", y)
    check_consistent_length(frame, targets)
    roles = roles._replace(target=_get_target_names(y, targets.size // max(len(targets), 1)))
    source = wrap_frame(frame, options)
    weights = None if sample_weight is None else _check_weights(sample_weight, len(targets))
    if weights is not None:
        name = _select_weight_column([_match_weights(source, weights)], roles)
        roles = roles._replace(weight_column=name or roles.weight_column)
    if groups is not None:
        groups = _check_groups(groups, len(targets))
        roles = roles._replace(group_column=next(iter(_find_equal_columns(source, groups)), None))
        groups = groups.rank("dense").to_numpy()
    table = read_table_with_labels(source, roles, targets, classes.tolist(), weights, groups)
    if table.groups is not None and np.ptp(table.groups) == 0:
        raise InputError("groups must have at least 2 distinct values; got 1")
    return TableSource(table), classes


def create_streamed_source(
    x: Any,
    y: Any,
    sample_weight: Any,
    roles: ColumnRoles,
    options: ReadOptions,
    execution: ExecutionConfig,
) -> tuple[TableSource, Array]:
    """Like `create_in_memory_source`, for Dask collections whose rows stay on the workers.

    The source's targets and classes are placeholders: see `rename_classes` and `restore_target`.
    """
    executor = execution.executor
    parts = get_partitions(executor, x, y, sample_weight)
    classes = np.empty(0)
    if roles.task == CLASSIFICATION:
        futures = [executor.submit(_find_unique_labels, labels) for _, labels, _ in parts]
        classes, _ = _encode_labels(np.concatenate(executor.gather(futures)))
    target_count = y.shape[1] if y.ndim == 2 else 1
    if classes.size and target_count > 1:
        raise InputError(f"y must be one column of labels; got {target_count} columns")
    used_names = set(map(str, getattr(x, "columns", ())))
    names = [
        f"{name} (y)" if name in used_names else name for name in _get_target_names(y, target_count)
    ]
    roles = roles._replace(target=tuple(names))
    if sample_weight is not None:
        matches = [executor.submit(_match_partition, rows, weights) for rows, _, weights in parts]
        name = _select_weight_column(executor.gather(matches), roles)
        roles = roles._replace(weight_column=name or _WEIGHT_PLACEHOLDER)
    append_labels = partial(_append_labels, names, classes, roles.weight_column)
    partitions = [executor.submit(append_labels, *part) for part in parts]
    return sample_partitions(partitions, roles, options, execution), classes


def rename_classes(config: TargetConfig, source: TableSource, classes: Array) -> TargetConfig:
    """Return `config` with the placeholders of a streamed `source` instead of `classes`."""
    if not classes.size:
        return config
    task = partial(_fit_with_labels, config, classes)
    target: Target = source.executor.run_task(task, source.table)
    names = _format_placeholders(np.arange(len(classes))).tolist()
    if target.class_weights is not None and not isinstance(config.class_weight, str):
        config = config._replace(class_weight=dict(zip(names, target.class_weights, strict=True)))
    return config._replace(positive_class=names[target.positive_index] if len(names) == 2 else None)


def restore_target(model: TableModel, y: Any, classes: Array) -> None:
    """Replace the placeholders of a streamed source by the names and classes of `y`."""
    target = model.target
    is_weighted = target.weight_column is not None
    column, *other_columns = (
        Column(name, CATEGORY if classes.size else NUMBER)
        for name in _get_target_names(y, len(target.columns))
    )
    target = replace(target, column=column, other_columns=other_columns, classes=classes.tolist())
    if model.excluded_columns.pop(_WEIGHT_PLACEHOLDER, None):
        model.column_names.remove(_WEIGHT_PLACEHOLDER)
        target = replace(target, weight_column=None)
    model.target = target
    if "scoring" in model.training_record:
        model.training_record["scoring"] = describe_scoring(target, is_weighted)


def _fit_with_labels(config: TargetConfig, classes: Array, table: LabeledTable) -> Target:
    if len(table.classes) < len(classes):
        raise InputError("a class of y has a weight of zero in all rows; drop its rows")
    return fit_target(replace(table, classes=classes.tolist()), np.arange(len(table.y)), config)


def _to_numbers(name: str, values: Any) -> Array:
    """Return `values` as float64 (rows,), or (rows, columns) if several. They may be NaN."""
    options = {"ensure_2d": False, "ensure_all_finite": False, "ensure_min_samples": 0}
    array: Array = check_array(values, dtype=float, order="C", input_name=name, **options)
    array = np.where(array == _NOT_A_TIME, np.nan, array)
    return array[:, 0] if array.shape[1:] == (1,) else array


def _check_weights(sample_weight: Any, row_count: int) -> Array:
    if isinstance(sample_weight, Real):
        return np.full(row_count, sample_weight, float)
    weights = _to_numbers("sample_weight", sample_weight)
    if weights.shape != (row_count,):
        raise InputError(f"sample_weight must have shape ({row_count},); got {weights.shape}")
    return weights


def _check_groups(groups: Any, row_count: int) -> pl.Series:
    """Return `groups` as a series; raise InputError unless it has one value for each row."""
    array = np.asarray(groups)
    if array.shape not in ((row_count,), (row_count, 1)):
        raise InputError(f"groups must have shape ({row_count},); got {array.shape}")
    series = next(wrap_frame(array.reshape(-1, 1)).iterate_chunks(ReadLog())).to_series(0)
    is_missing = (series.fill_nan(None) if series.dtype.is_float() else series).is_null()
    if is_missing.any():
        raise InputError(f"groups has a missing value at index {is_missing.arg_max()}")
    return series


def _find_equal_columns(source: Source, values: pl.Series) -> list[str]:
    """Return the names of the columns of `source` that equal `values`."""
    frame = next(source.iterate_chunks(ReadLog()))
    return [
        name
        for name, cells in zip(source.column_names, frame, strict=False)
        if cells[:1].to_list() == values[:1].to_list() and cells.to_list() == values.to_list()
    ]


class _WeightMatch(NamedTuple):
    column_names: list[str]  # of the columns that equal the weights
    distinct_weights: set[float]  # the first few


def _match_weights(source: Source, weights: Array) -> _WeightMatch:
    series = pl.Series(weights)
    return _WeightMatch(_find_equal_columns(source, series), set(series.unique()[:2]))


def _match_partition(x: Any, sample_weight: Any) -> _WeightMatch:
    weights = _check_weights(sample_weight, len(x)) if len(x) else np.empty(0)
    return _match_weights(wrap_frame(x), weights)


def _select_weight_column(matches: list[_WeightMatch], roles: ColumnRoles) -> str | None:
    """Return a column that holds varying weights in all partitions. As a feature it may leak."""
    if len(set().union(*(match.distinct_weights for match in matches))) > 1:
        for name in matches[0].column_names:
            is_exposure = name.casefold() == (roles.exposure_column or "").casefold()
            if not is_exposure and all(name in match.column_names for match in matches):
                if name not in roles.column_types:
                    warn_caller(
                        f"{name} equals sample_weight, so it is not a feature. Pass its name as "
                        "sample_weight to confirm that, or specify its type in columns to keep it."
                    )
                return name
    return None


def _get_target_names(y: Any, target_count: int) -> tuple[str, ...]:
    """Return the names of a data frame's columns or of a series, or else default ones."""
    names = [name for name in getattr(y, "columns", ()) if isinstance(name, str)]
    if len(set(names)) == target_count:
        return tuple(names)
    if target_count > 1:
        return tuple(f"target_{index + 1}" for index in range(target_count))
    is_dask_array = is_dask(y) and not hasattr(y, "index")  # whose `name` is a task graph key
    is_named = not (is_dask_array or hasattr(y, "columns"))
    return (str((is_named and getattr(y, "name", None)) or "target"),)


def _encode_labels(y: Array) -> tuple[Array, Array]:
    """Return the sorted classes of the labels `y` (rows,), and each row's class index."""
    if y.dtype.kind in "fO":
        for index, label in enumerate(y.tolist()):
            is_equal = label == label  # pandas' NA gives NA
            if label is None or not (isinstance(is_equal, bool | np.bool_) and is_equal):
                raise InputError(
                    f"y is missing (None or NaN) at index {index}; drop the rows that have no class"
                )
    check_classification_targets(y)
    classes, class_indices = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y must have at least 2 classes; got only one class: {classes.tolist()}")
    return classes, class_indices


def _find_unique_labels(y: Any) -> Array:
    labels = check_target_partition(y).ravel()
    return np.array(list(set(labels.tolist())), labels.dtype)


def _format_placeholders(class_indices: Array) -> Array:
    """Return text that sorts like the indices, and that no `missing` marker matches."""
    return np.strings.mod("class %04d", class_indices)


def _append_labels(
    names: list[str], classes: Array, weight_column: str | None, x: Any, y: Any, sample_weight: Any
) -> pl.DataFrame:
    """Return the partition `x` with the columns `names` of classes or values, and any weights."""
    source = wrap_frame(x)
    frame = next(source.iterate_chunks(ReadLog()))
    targets = check_target_partition(y).reshape(len(y), len(names))
    if len(frame) != len(targets):
        raise InputError(
            f"a partition of X has {len(frame)} rows, but that of y has {len(targets)}"
        )
    if classes.size:
        targets = _format_placeholders(classes.searchsorted(targets))
    columns: dict[str, Any] = dict(zip(source.column_names, frame, strict=False))
    columns |= zip(names, targets.T, strict=True)
    if weight_column == _WEIGHT_PLACEHOLDER:
        columns[_WEIGHT_PLACEHOLDER] = _check_weights(sample_weight, len(frame))
    return pl.DataFrame(columns)
