"""Prepares Dask arrays and frames for an MLP estimator. The rows stay on the workers."""

import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from glassnet.cluster.executor import Executor
from glassnet.cluster.partitions import get_partitions
from glassnet.engine.interface import Dataset
from glassnet.errors import InputError
from glassnet.estimators.base import BaseMLP, LabeledRows
from glassnet.estimators.validation import check_x_y
from glassnet.training.blocks import BlockDataset
from glassnet.training.objective import Objective
from glassnet.utils.typing import Array

_MIN_CLASS_WEIGHT = 1e-30  # class_weight="balanced" divides by each class's total weight


class PartitionedData:
    """The aligned partitions of `x`, `y` and `sample_weight` on the workers of `executor`."""

    def __init__(self, executor: Executor, x: Any, y: Any, sample_weight: Any) -> None:
        self._executor = executor
        self._partitions = get_partitions(executor, x, y, sample_weight)

    def create_placeholder(self, estimator: BaseMLP) -> tuple[Any, Array, Array]:
        """Return a small (x, y, sample_weight) that initializes `estimator` as the data would.

        Its x is all zeros, with the data's columns. Its y has every class, and each class has the
        same total weight as in the data.
        """
        executor = self._executor
        summarize = partial(_summarize_partition, is_classifier(estimator))
        summaries = executor.gather(
            executor.submit(summarize, *partition) for partition in self._partitions
        )
        y = np.concatenate([summary.y for summary in summaries])
        sample_weight = np.concatenate([summary.sample_weight for summary in summaries])
        empty_x = summaries[0].empty_x
        if hasattr(empty_x, "reindex"):  # a pandas frame
            dtype = np.float32 if (empty_x.dtypes == np.float32).all() else float
            x = empty_x.astype(dtype).reindex(range(len(y)), fill_value=0)
        else:
            x = np.zeros((len(y), *empty_x.shape[1:]), empty_x.dtype)
        return x, y, sample_weight

    def prepare_blocks(
        self, estimator: BaseMLP, objective: Objective, placeholder: LabeledRows
    ) -> BlockDataset:
        """Validate and encode each partition on its worker.

        estimator: initialized with `placeholder`, so that it knows the columns and the classes.
        """
        worker_estimator: Any = copy.copy(estimator)
        worker_estimator.callback = None
        if isinstance(vars(estimator).get("class_weight"), str):
            # "balanced" depends on all rows, so the workers get explicit weights.
            weights = worker_estimator._compute_class_weights(
                placeholder.y, placeholder.sample_weight
            )
            labels = worker_estimator.classes_.tolist()
            worker_estimator.class_weight = dict(zip(labels, weights, strict=True))

        executor = self._executor
        estimator_future = executor.broadcast(worker_estimator)
        prepare = partial(_prepare_block, objective)
        blocks = [
            executor.submit(prepare, estimator_future, *partition) for partition in self._partitions
        ]
        return BlockDataset.from_futures(executor, blocks)


def check_target_partition(y: Any) -> Array:
    """Return one partition of y as an array; raise InputError if it has missing values."""
    import pandas

    values = np.asarray(y)
    if pandas.isna(values).any():
        raise InputError("Input y contains NaN or missing values.")
    return values


class _PartitionSummary(NamedTuple):
    empty_x: Any  # the partition's columns, without rows
    y: Array  # its classes; if there are none, a row of zeros and a row of ones
    sample_weight: Array  # the total weight of each class


def _summarize_partition(
    is_classification: bool, x: Any, y: Any, sample_weight: Any
) -> _PartitionSummary:
    y = check_target_partition(y)
    empty_x = x[:0].copy()
    if not is_classification or (y.ndim == 2 and y.shape[1] > 1):  # regression or multilabel
        placeholder_y = np.stack([np.zeros(y.shape[1:], y.dtype), np.ones(y.shape[1:], y.dtype)])
        return _PartitionSummary(empty_x, placeholder_y, np.ones(2))
    classes, class_indices = np.unique(y.ravel(), return_inverse=True)
    row_weights = None if sample_weight is None else np.asarray(sample_weight)
    class_totals = np.bincount(class_indices, row_weights)
    return _PartitionSummary(empty_x, classes, np.maximum(class_totals, _MIN_CLASS_WEIGHT))


def _prepare_block(
    objective: Objective, estimator: BaseMLP, x: Any, y: Any, sample_weight: Any
) -> Dataset | None:
    if not len(y):
        return None
    x, y = check_x_y(estimator, x, y, reset=False, y_numeric=estimator._y_numeric)
    targets, _, _ = estimator._encode_targets(y, reset=False, incremental=True)
    if sample_weight is not None:
        sample_weight = np.asarray(sample_weight)
    rows = LabeledRows(x, y, targets, sample_weight)
    row_weights = estimator._compute_row_weights(rows, incremental=True)
    return objective.prepare_block(x, targets, row_weights)
