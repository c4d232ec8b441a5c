"""Dask arrays and data frames, as partitions of complete rows."""

import copy
import re
from collections.abc import Callable
from functools import partial, wraps
from inspect import signature
from math import nan
from typing import Any, cast

import numpy as np

from glassnet.cluster.executor import Executor, Future
from glassnet.errors import InputError
from glassnet.utils.typing import Array


def is_dask(value: Any) -> bool:
    """Return whether `value` is a Dask collection, without importing Dask."""
    return hasattr(type(value), "__dask_graph__")


def get_partitions(executor: Executor, *collections: Any) -> list[tuple[Future, ...]]:
    """Return one tuple per partition, with a future for each collection; None stays None."""
    if not executor.is_remote:
        raise InputError("Dask's arrays and frames need a client")
    present = [collection for collection in collections if collection is not None]
    if not all(map(is_dask, present)):
        raise InputError("if x is a Dask array or frame, y and the weights must be too")
    row_counts = _get_row_counts(present[0])
    delayed_lists = [_split_by_rows(collection, row_counts) for collection in present]
    partition_counts = sorted(set(map(len, delayed_lists)))
    if len(partition_counts) > 1:
        raise InputError(
            f"x and y must be partitioned alike, but have {partition_counts} partitions; "
            "take both from one persisted frame"
        )
    tasks = [delayed for delayed_list in delayed_lists for delayed in delayed_list]
    futures = iter(cast(Any, executor).client.compute(tasks))
    futures_by_collection = [
        [None if collection is None else next(futures) for _ in range(partition_counts[0])]
        for collection in collections
    ]
    return list(zip(*futures_by_collection, strict=True))


def load_collections(*values: Any) -> tuple[Any, ...]:
    """Return `values` with each Dask collection in memory, and its rows aligned with the others'.

    The rows of a shuffled frame, such as a merged one, have another order in each computation.
    """
    if not any(map(is_dask, values)):
        return values
    import dask

    # Unoptimized, the collections share the tasks of the frame that they are taken from.
    partitions = [_split_by_rows(value) if is_dask(value) else [] for value in values]
    loaded = dask.compute(*partitions)
    return tuple(
        _concatenate_partitions(parts) if parts else value
        for value, parts in zip(values, loaded, strict=True)
    )


def supports_dask[Method: Callable[..., Any]](method: Method) -> Method:
    """Let `method(self, x, ...)` take a Dask `x`, for which it returns a lazy Dask array."""
    x_name = list(signature(method).parameters)[1]

    @wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        x = args[0] if args else kwargs.get(x_name)
        if type(x) is np.ndarray or not is_dask(x):
            return method(self, *args, **kwargs)
        if _is_shuffled(x):
            raise InputError(
                "x is a merged, grouped or sorted Dask frame, whose rows have another order in "
                "each computation, so predictions could not be matched to them; call "
                "frame.persist() first, and take x from the result"
            )
        kwargs.pop(x_name, None)
        return map_partitions(lambda model, x: method(model, x, *args[1:], **kwargs), self, x)

    return cast(Method, wrapper)


def regroup_blocks(
    executor: Executor, stacks: list[Future], shapes: list[Any], dtype: Any, group_size: int
) -> list[Future]:
    """Exchange rows between workers, so that each block ends up complete on one of them.

    stacks: one array per partition, (blocks, that partition's rows per block, columns).
    shapes, dtype: of those arrays.

    Returns arrays of (group_size, rows from all partitions, columns).
    """
    import dask.array

    arrays = [
        dask.array.from_delayed(stack, shape, dtype)
        for stack, shape in zip(stacks, shapes, strict=True)
    ]
    groups = dask.array.concatenate(arrays, axis=1).rechunk((group_size, -1, -1))
    return list(cast(Any, executor).client.compute(list(groups.to_delayed().ravel())))


def _concatenate_partitions(partitions: list[Any]) -> Any:
    if hasattr(partitions[0], "iloc"):
        import pandas

        return pandas.concat(partitions)
    if hasattr(partitions[0], "tocsr"):
        import scipy.sparse

        return scipy.sparse.vstack(partitions)
    return np.concatenate(partitions)


def map_partitions(predict: Callable[[Any, Any], Array], model: Any, x: Any) -> Any:
    """Return `predict(model, rows)` of all partitions of `x`, as a lazy Dask array."""
    import dask.array

    model = dask.delayed(copy.deepcopy(model), traverse=False)
    partitions = _split_by_rows(x)
    infer_meta = dask.delayed(partial(_infer_meta, predict))
    for partition in partitions:
        if (meta := infer_meta(model, partition).compute()) is not None:
            break
    else:
        raise InputError("x has no rows")
    predict_lazily = dask.delayed(lambda model, rows: predict(model, rows) if len(rows) else meta)
    row_counts = _get_row_counts(x) or [nan] * len(partitions)
    return dask.array.concatenate(
        [
            dask.array.from_delayed(
                predict_lazily(model, partition), (row_count, *meta.shape[1:]), meta.dtype
            )
            for partition, row_count in zip(partitions, row_counts, strict=True)
        ]
    )


def _is_shuffled(collection: Any) -> bool:
    """Return whether the row order of a Dask frame depends on how it is computed."""
    if hasattr(collection, "numblocks"):
        return False
    operations = [*collection.expr.walk(), *collection.expr.lower_completely().walk()]
    # Dask's classes for these operations are private.
    names = {base.__name__ for operation in operations for base in type(operation).mro()}
    return any(re.search("(?i)shuffle|hashjoin|broadcastjoin|groupby", name) for name in names)


def _infer_meta(predict: Callable[[Any, Any], Array], model: Any, partition: Any) -> Array | None:
    """Return an empty array with the dtype and width of the results; None for no rows."""
    return predict(model, partition[:1])[:0] if len(partition) else None


def _get_row_counts(collection: Any) -> tuple[int, ...] | None:
    """Return the rows of each partition, if they are known without computing."""
    chunks = collection.chunks[0] if hasattr(collection, "numblocks") else None
    return None if chunks is None or np.isnan(chunks).any() else tuple(chunks)


def _split_by_rows(collection: Any, row_counts: tuple[int, ...] | None = None) -> list[Any]:
    """Return one delayed value per partition. An array is rechunked to `row_counts`."""
    if not hasattr(collection, "numblocks"):
        # The optimizer merges the partitions of narrow frames: y's, but not x's.
        return list(collection.to_delayed(optimize_graph=False))
    chunks: dict[int, Any] = dict.fromkeys(range(1, collection.ndim), -1)
    if row_counts and _get_row_counts(collection):
        if sum(row_counts) != len(collection):
            raise InputError(f"x has {sum(row_counts)} rows, but y has {len(collection)}")
        chunks[0] = row_counts
    return list(collection.rechunk(chunks).to_delayed().ravel())
