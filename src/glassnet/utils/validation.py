"""Validation of scalar and array arguments. Each InputError names the offending argument."""

import math
import reprlib
from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from glassnet.errors import InputError
from glassnet.utils.typing import Array

# From this many elements, `is_finite` avoids allocating a temporary mask.
_LARGE_ARRAY_SIZE = 1 << 16


def check_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return `dtype` as a NumPy dtype; raise InputError unless it is float32 or float64."""
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise InputError(f"dtype must be float32 or float64; got {np.dtype(dtype)}")
    return np.dtype(dtype)


def check_choice(name: str, value: Any, choices: Collection[str]) -> Any:
    """Return `value`; raise InputError unless it is in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
    return value


def check_boolean(name: str, value: object) -> bool:
    """Return `value` as a bool; raise InputError if it is not one."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False; got {value!r}")
    return bool(value)


def check_integer(name: str, value: object, minimum: int = 1) -> int:
    """Return `value` as an int; raise InputError unless it is an integer >= `minimum`."""
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer >= {minimum}; got {value!r}")
    return int(value)


def check_range(
    name: str, value: Any, upper_bound: float = math.inf, member_count: int | None = None
) -> Any:
    """Raise InputError unless 0 <= `value` < `upper_bound`, elementwise.

    Return a Python int or float unchanged, and anything else as a float64 array.

    member_count: if given, an array must have shape (1,) or (member_count,).
    """
    if isinstance(value, int | float) and 0 <= value < upper_bound:
        return value
    values = to_float_array(name, value, np.dtype(float))
    if not ((values >= 0) & (values < upper_bound)).all():
        bounds = "finite and >= 0" if upper_bound == math.inf else f">= 0 and < {upper_bound}"
        raise InputError(f"{name} must be {bounds}; got {value!r}")
    if member_count is not None and values.shape not in ((1,), (member_count,)):
        raise InputError(f"{name} has {values.size} values for {member_count} member(s)")
    return values


def to_float_array(name: str, values: ArrayLike, dtype: np.dtype[Any]) -> Array:
    """Return `values` as a C-contiguous array of `dtype`, without a copy if it already is one."""
    try:
        array = np.asarray(values)
        if array.dtype == dtype or array.dtype.kind in "biu":
            return np.ascontiguousarray(array, dtype)
        if array.dtype.kind in "mM":
            array = np.where(np.isnat(array), np.nan, array.astype(float))
        if array.dtype.kind != "c":
            with np.errstate(over="ignore"):  # `check_finite` reports the overflowed elements
                return np.ascontiguousarray(array, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    raise InputError(f"{name} must contain real numbers; got dtype {array.dtype}")


def is_finite(array: Array) -> bool:
    """Return whether `array` contains no NaN and no infinity."""
    if array.size < _LARGE_ARRAY_SIZE:
        return bool(np.count_nonzero(np.isfinite(array)) == array.size)
    # A finite sum is conclusive after one pass. A non-finite sum may be a mere overflow.
    with np.errstate(all="ignore"):
        total = np.einsum("i->", array.ravel("K"))
    return math.isfinite(total) or (math.isfinite(array.min()) and math.isfinite(array.max()))


def check_finite(name: str, array: Array) -> Array:
    """Return `array`; raise InputError with the index of its first non-finite element."""
    if not is_finite(array):
        index = ", ".join(map(str, np.argwhere(~np.isfinite(array))[0]))
        raise InputError(f"{name}[{index}] is NaN, infinite, or too large for {array.dtype}")
    return array


def assign_checked(name: str, target: Array, values: ArrayLike) -> None:
    """Copy `values` into `target`; raise InputError unless they are finite and have its shape."""
    array = check_finite(name, to_float_array(name, values, target.dtype))
    if array.shape != target.shape:
        raise InputError(f"{name} must have shape {target.shape}, not {array.shape}")
    target[...] = array


def check_seeds(seeds: Any) -> Array:
    """Return a non-empty sequence of non-negative integers as a uint64 array of shape (seeds,)."""
    if type(seeds) is range:
        array = np.arange(seeds.start, seeds.stop, seeds.step)
    else:
        array = np.array(seeds)
    if (
        array.dtype.kind == "f"
        and array.ndim == 1
        and all(type(seed) is int and seed >= 0 for seed in seeds)
    ):
        # NumPy promotes a mix of int64 and uint64 values to float64.
        array = np.array(seeds, np.uint64)
    if array.ndim != 1 or array.dtype.kind not in "iu" or not array.size or array.min() < 0:
        raise InputError(
            f"a seed must be an integer from 0 to 2**64 - 1; got {reprlib.repr(seeds)}"
        )
    return array.astype(np.uint64)
