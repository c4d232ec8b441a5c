"""Device memory and transfers.

PyTorch owns the memory. Under Triton's interpreter it is host memory, and no GPU is needed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
import triton

from glassnet.engine.interface import Dataset, SparseRows
from glassnet.errors import InputError
from glassnet.utils.typing import Array

type Buffer = Any  # a PyTorch tensor

IS_INTERPRETED: bool = triton.knobs.runtime.interpret  # set by TRITON_INTERPRET=1
_MIN_COMPUTE_CAPABILITY = 8  # the major version that Triton requires
# PyTorch installs a Triton of its own. That of 3.6 has an assembler that gives Hopper's tensor
# cores wrong addresses in the on-chip kernel.
_MIN_TRITON_VERSION = (3, 9)
_TRITON_VERSION = tuple(map(int, triton.__version__.split(".")[:2]))
_MIN_SHARED_MEMORY_BYTES = 99 * 1024  # of any supported GPU


def get_torch_device() -> str:
    """Return the PyTorch device for the kernels' buffers; raise InputError if there is none."""
    if IS_INTERPRETED:
        return "cpu"
    if not torch.version.cuda:
        raise InputError("device cuda cannot be used: PyTorch was built without CUDA")
    if not torch.cuda.is_available():
        raise InputError("device cuda cannot be used: PyTorch finds no NVIDIA GPU")
    major, minor = torch.cuda.get_device_capability()
    if major < _MIN_COMPUTE_CAPABILITY:
        raise InputError(
            f"device cuda needs compute capability {_MIN_COMPUTE_CAPABILITY}.0 or higher; "
            f"{torch.cuda.get_device_name()} has {major}.{minor}"
        )
    if _TRITON_VERSION < _MIN_TRITON_VERSION:
        raise InputError(
            "device cuda needs Triton 3.9 or later, since earlier ones can compile wrong code; "
            f"got {triton.__version__}. Install glassnet's gpu extra"
        )
    return "cuda"


def get_shared_memory_bytes() -> int:
    """Return the shared memory that one program may use."""
    if get_torch_device() == "cpu":
        return _MIN_SHARED_MEMORY_BYTES
    device_index = torch.cuda.current_device()
    return torch.cuda.get_device_properties(device_index).shared_memory_per_block_optin


def allocate_zeros(shape: tuple[int, ...], dtype: str) -> Buffer:
    """Return a buffer of zeros."""
    return torch.zeros(shape, dtype=getattr(torch, dtype), device=get_torch_device())


def allocate_uninitialized(shape: tuple[int, ...], dtype: str) -> Buffer:
    """Return a buffer whose elements the kernels must write before they read them."""
    return torch.empty(shape, dtype=getattr(torch, dtype), device=get_torch_device())


def cast(buffer: Buffer, dtype: str) -> Buffer:
    """Return `buffer` itself if it has `dtype`, and else a rounded copy."""
    return buffer.to(getattr(torch, dtype))


def upload_array(array: Array) -> Buffer:
    """Copy `array` to a contiguous buffer. An empty one gets an element, and thus an address."""
    if not array.size:
        return allocate_zeros((1,), array.dtype.name)
    # PyTorch rejects negative strides. `ravel` removes them, and copies only if it must.
    return torch.tensor(array.ravel(), device=get_torch_device()).view(array.shape)


def download_array(buffer: Buffer, array: Array | None = None) -> Array:
    """Wait for the device, and return a copy of `buffer`: in `array`, or else in a new one."""
    if array is None:  # NumPy requests huge pages, so the first use has far fewer page faults
        array = np.empty(buffer.shape, str(buffer.dtype).removeprefix("torch."))
    torch.from_numpy(array).copy_(buffer)
    return array


def wait_for_device() -> None:
    """Return when the enqueued launches have finished."""
    if not IS_INTERPRETED:
        torch.cuda.current_stream().synchronize()


@contextmanager
def handle_device_errors() -> Iterator[None]:
    """Raise InputError when device memory runs out, and ignore floating-point errors."""
    try:
        with np.errstate(all="ignore"):  # the interpreter computes with NumPy, which would warn
            yield
    except RuntimeError as error:
        # Only PyTorch's allocator raises OutOfMemoryError. The driver also needs memory, to create
        # a context or load a kernel, and PyTorch and Triton report its failures as RuntimeError.
        if "out of memory" not in str(error):
            raise
        message = (
            "the GPU has too little free memory; use fewer rows or members, a smaller network or "
            "batch, or the CPU"
        )
        if isinstance(error, torch.OutOfMemoryError):
            # Its second and third sentences give the requested and the free bytes.
            message = ". ".join([message, *str(error).split(". ")[1:3]])
        raise InputError(message) from None


class DeviceDataset(Dataset):
    """A dataset that is uploaded on first use, and stays on the device for its lifetime."""

    @cached_property
    def buffers(self) -> dict[str, Buffer]:
        """The arrays that are present, by the name of the kernels' argument."""
        arrays = {"y_ptr": self.y, "row_weights_ptr": self.row_weights}
        if isinstance(self.x, SparseRows):
            order = _sort_columns(self.x)
            arrays["x_ptr"] = self.x.values[order]
            arrays["column_indices_ptr"] = self.x.column_indices[order]
            arrays["row_offsets_ptr"] = self.x.row_offsets
        else:
            arrays["x_ptr"] = self.x
        return {name: upload_array(array) for name, array in arrays.items() if array is not None}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the host arrays, without the cached buffers."""
        return DeviceDataset, tuple(self)


def move_to_device(dataset: Dataset) -> DeviceDataset:
    """Wrap `dataset`, so that repeated operations on it share one upload."""
    if isinstance(dataset, DeviceDataset):
        return dataset
    return DeviceDataset(x=dataset.x, y=dataset.y, row_weights=dataset.row_weights)


def _sort_columns(x: SparseRows) -> Array:
    """Return the order of the stored values that sorts each row by column index."""
    row_count, column_count = x.shape
    rows = np.repeat(np.arange(row_count), np.diff(x.row_offsets))
    return np.argsort(rows * column_count + x.column_indices[: len(rows)], kind="stable")
