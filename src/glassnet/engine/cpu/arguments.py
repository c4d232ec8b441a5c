"""Converts arrays and datasets to the types that kernels take."""

from typing import Any

import numpy as np

from glassnet.engine.cpu import host
from glassnet.engine.cpu.kernels.gather import KernelDataset
from glassnet.engine.interface import Dataset, SparseRows
from glassnet.nn.architecture import Architecture
from glassnet.utils.typing import Array

# Extra elements per buffer, so that a kernel can align the start to a cache line.
ALIGNMENT_PADDING = host.ALIGNMENT_BYTES // 4

_PREFETCH_THRESHOLD_BYTES = 1 << 19  # smaller datasets stay in the cache
_MAX_SPARSE_DENSITY = 0.04  # from here on, densifying a block is faster than skipping its zeros


def allocate_uninitialized(count: int, dtype: np.dtype[Any]) -> Array:
    """Allocate `count` elements, plus alignment padding, that the kernel initializes itself."""
    return np.empty(count + ALIGNMENT_PADDING, dtype)


def align_to_cache_line(buffer: Array) -> Array:
    """Return a view of `buffer` from its first cache line boundary on."""
    return buffer[-buffer.ctypes.data % host.CACHE_LINE_BYTES // buffer.itemsize :]


def flatten_read_only(array: Array) -> Array:
    """Return `array` flat, contiguous and read-only, so that its Numba type is always the same."""
    view = array.ravel()
    view.setflags(write=False)
    return view


# Placeholders for absent arrays, with the same Numba types.
_NO_COLUMN_INDICES = flatten_read_only(np.empty(0, np.int32))
_NO_ROW_OFFSETS = flatten_read_only(np.empty(0, np.int64))
_NO_VALUES = {
    np.dtype(dtype): flatten_read_only(np.empty(0, dtype)) for dtype in (np.float32, np.float64)
}


def uses_sparse_kernels(architecture: Architecture, x: Array | SparseRows) -> bool:
    """Return whether `x` is sparse enough for the first layer to skip its zeros."""
    if not isinstance(x, SparseRows):
        return False
    inputs = architecture.stages.layers[0].inputs
    if any(stage.formula and inputs in stage.inputs for stage in architecture.stages.forward):
        return False  # such as a residual connection, which needs them as a dense matrix
    return len(x.values) < _MAX_SPARSE_DENSITY * x.shape[0] * x.shape[1]


def create_kernel_dataset(
    architecture: Architecture, dtype: np.dtype[Any], dataset: Dataset
) -> KernelDataset:
    """Check the shapes and dtypes of `dataset`, and flatten its arrays."""
    x, y, row_weights = dataset
    row_count, column_count = x.shape
    output_count = architecture.sizes[-1]
    target_count = 0 if y is None else y.shape[1]
    if isinstance(x, SparseRows):
        is_csr = True
        values = x.values
        column_indices = flatten_read_only(x.column_indices)
        row_offsets = flatten_read_only(x.row_offsets)
    else:
        is_csr = False
        values = x
        column_indices = _NO_COLUMN_INDICES
        row_offsets = _NO_ROW_OFFSETS

    # Kernels do not check bounds, so a wrong shape must not get past these assertions.
    assert column_count == architecture.column_count and values.dtype == dtype
    assert not (is_csr and architecture.embeddings)
    if y is not None:
        assert len(y) == row_count and target_count in (1, output_count) and y.dtype == dtype
    if row_weights is not None:
        assert len(row_weights) == row_count and row_weights.dtype == dtype

    no_values = _NO_VALUES[dtype]
    # Calling the class would copy the keywords into a dict, which doubles the cost.
    return KernelDataset.__new__(
        KernelDataset,
        x=flatten_read_only(values),
        column_indices=column_indices,
        row_offsets=row_offsets,
        y=no_values if y is None else flatten_read_only(y),
        row_weights=no_values if row_weights is None else flatten_read_only(row_weights),
        row_count=row_count,
        target_count=target_count,
        has_class_indices=target_count != output_count,
        has_row_weights=row_weights is not None,
        is_csr=is_csr,
        needs_prefetch=not is_csr and values.nbytes > _PREFETCH_THRESHOLD_BYTES,
    )
