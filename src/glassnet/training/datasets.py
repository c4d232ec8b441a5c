"""Validates the caller's x, y and row weights, and converts them to the engine's arrays."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glassnet.engine.interface import Dataset, SparseRows
from glassnet.errors import InputError
from glassnet.nn.activations import SOFTMAX
from glassnet.nn.architecture import Architecture
from glassnet.utils.integers import ceil_divide
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_finite, to_float_array


def check_inputs(architecture: Architecture, dtype: np.dtype[Any], x: Any) -> Array | SparseRows:
    """Return `x` as (rows, inputs) in `dtype`, without checking that it is finite.

    A 1-D `x` is one row or, for a network with one input, one value per row.
    """
    column_count = architecture.column_count
    array = _to_sparse_rows(x, dtype) if hasattr(x, "tocsr") else to_float_array("x", x, dtype)
    if isinstance(array, np.ndarray) and array.ndim == 1:
        array = array[:, None] if column_count == 1 else array[None]
    if len(array.shape) != 2:
        raise InputError(f"x must be rows × inputs; its shape is {array.shape}")
    if array.shape[1] != column_count:
        raise InputError(
            f"x has {array.shape[1]} columns, but the first layer takes {column_count}"
        )
    return array


def check_finite_inputs(x: Array | SparseRows) -> Array | SparseRows:
    """Return `x`; raise InputError if it holds NaN or infinity."""
    if isinstance(x, SparseRows):
        check_finite("x.data", x.values)
    else:
        check_finite("x", x)
    return x


def check_dataset(
    architecture: Architecture,
    dtype: np.dtype[Any],
    x: ArrayLike,
    y: ArrayLike,
    row_weights: ArrayLike | None = None,
) -> Dataset:
    """Validate everything except that `x` is finite, which takes a pass over all the data."""
    inputs = check_inputs(architecture, dtype, x)
    row_count = inputs.shape[0]
    if not row_count:
        raise InputError("x has no rows")
    targets = check_finite("y", to_float_array("y", y, dtype))
    targets = _check_targets(architecture, targets, row_count)
    if row_weights is None:
        return Dataset(inputs, targets)
    weights = check_finite("row_weights", to_float_array("row_weights", row_weights, dtype))
    if weights.shape != (row_count,):
        raise InputError(f"x has {row_count} rows, but row_weights has shape {weights.shape}")
    if weights.min() < 0:
        raise InputError(f"row_weights must not be negative; got {weights.min():g}")
    return Dataset(inputs, targets, weights)


def check_total_weight(total_weight: float) -> float:
    """Return `total_weight`; raise InputError if it is zero."""
    if not total_weight:
        raise InputError("the row weights are all zero")
    return total_weight


def select_rows(data: Dataset, rows: slice | Array, is_dense: bool = False) -> Dataset:
    """Return the `rows` of `data`. With `is_dense`, a sparse `x` becomes an array."""
    x = data.x
    if isinstance(x, SparseRows):
        from scipy.sparse import csr_array  # loaded already, by whoever made the matrix

        matrix = csr_array((x.values, x.column_indices, x.row_offsets), x.shape)[rows]
        x = matrix.toarray() if is_dense else _to_sparse_rows(matrix, x.dtype)
    else:
        x = x[rows]
    y, row_weights = (None if array is None else array[rows] for array in data[1:])
    return Dataset(x, y, row_weights)


def split_row_range(row_count: int, max_size: int) -> list[slice]:
    """Return the fewest slices of at most `max_size` rows that cover `row_count` rows evenly."""
    bounds = np.linspace(0, row_count, ceil_divide(row_count, max_size) + 1).round().astype(int)
    return [slice(start, end) for start, end in pairwise(bounds.tolist())]


def _to_sparse_rows(matrix: Any, dtype: np.dtype[Any]) -> SparseRows:
    """SciPy's constructors do not check indices, and neither do the kernels."""
    matrix = matrix.tocsr()
    column_indices = matrix.indices
    row_offsets = np.ascontiguousarray(matrix.indptr, np.int64)
    stored_count = min(len(column_indices), len(matrix.data))
    if (np.diff(row_offsets, prepend=0, append=stored_count) < 0).any() or (
        column_indices.size
        and not 0 <= column_indices.min() <= column_indices.max() < matrix.shape[-1]
    ):
        raise InputError("the sparse matrix's indices lie outside its shape")
    return SparseRows(
        values=to_float_array("x", matrix.data, dtype),
        column_indices=np.ascontiguousarray(column_indices, np.int32),
        row_offsets=row_offsets,
        shape=matrix.shape,
    )


def _check_targets(architecture: Architecture, y: Array, row_count: int) -> Array:
    """Return `y` as (rows, outputs), or as (rows, 1) class indices for a softmax."""
    output_count = architecture.sizes[-1]
    is_softmax = architecture.activations[-1] == SOFTMAX
    if y.ndim == 1:
        y = y[None] if row_count == 1 else y[:, None]
    if y.ndim != 2 or len(y) != row_count:
        raise InputError(f"x has {row_count} rows, but y has shape {y.shape}")
    if is_softmax and y.shape[1] == 1:
        is_invalid = (y < 0) | (y >= output_count) | (y != np.floor(y))
        if np.count_nonzero(is_invalid):
            raise InputError(
                f"y holds {y[is_invalid][0]:g}, but the classes are 0 to {output_count - 1}"
            )
    elif y.shape[1] != output_count:
        raise InputError(f"y has {y.shape[1]} columns, but the last layer gives {output_count}")
    elif is_softmax and (y.min() < 0 or np.abs(y.sum(axis=1) - 1).max() > 1e-4):
        raise InputError("for a softmax, y must be class indices or rows of probabilities")
    return y
