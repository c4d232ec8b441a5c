"""Elementary functions that Triton lacks, or lacks in its interpreter."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from glassnet.engine.gpu.device import IS_INTERPRETED

_IS_INTERPRETED = tl.constexpr(IS_INTERPRETED)


@triton.jit
def log1p(x: tl.tensor) -> tl.tensor:
    """Return log(1 + x), accurately near 0."""
    rounded = 1 + x
    # The quotient cancels the rounding error of 1 + x.
    correction = tl.where(rounded - 1 == x, 1, x / (rounded - 1))
    return tl.where(rounded == 1, x, tl.log(rounded) * correction)


@triton.jit
def expm1(x: tl.tensor) -> tl.tensor:
    """Return exp(x) - 1, accurately near 0."""
    exp_x = tl.exp(x)
    # exp(x) - 1 and log(exp(x)) have the same rounding error, which cancels in their quotient.
    near_zero = tl.where(exp_x == 1, x, (exp_x - 1) * x / tl.log(exp_x))
    return tl.where(tl.abs(x) < 1, near_zero, exp_x - 1)


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    """Return tanh(x), without overflow."""
    t = expm1(-2 * tl.abs(x))
    return tl.where(x < 0, t, -t) / (2 + t)


@triton.jit
def logaddexp(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Return log(exp(a) + exp(b)), without overflow."""
    return tl.maximum(a, b) + log1p(tl.exp(-tl.abs(a - b)))


@triton.jit
def rint(x: tl.tensor) -> tl.tensor:
    """Round to the nearest integer. Unlike in NumPy, ties round up."""
    return tl.floor(x + 0.5)


@triton.jit
def sin_of_reduced(angle: tl.tensor) -> tl.tensor:
    """Return sin(`angle`) for an angle in [-π, π]: in float32 one instruction, within 5e-7."""
    return tl.sin(angle) if _IS_INTERPRETED or angle.dtype.is_fp64() else libdevice.fast_sinf(angle)


@triton.jit
def cos_of_reduced(angle: tl.tensor) -> tl.tensor:
    """Like `sin_of_reduced`, for the cosine."""
    return tl.cos(angle) if _IS_INTERPRETED or angle.dtype.is_fp64() else libdevice.fast_cosf(angle)


@triton.jit
def fast_sqrt(x: tl.tensor) -> tl.tensor:
    """Return sqrt(x): in float32 one instruction, which treats a denormal `x` as 0."""
    return tl.sqrt(x) if _IS_INTERPRETED or x.dtype.is_fp64() else libdevice.sqrt(x)


@triton.jit
def fast_divide(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Return x / y: in float32 two instructions, which need 2⁻¹²⁶ <= |y| <= 2¹²⁶."""
    is_exact: tl.constexpr = _IS_INTERPRETED or x.dtype.is_fp64() or y.dtype.is_fp64()
    return x / y if is_exact else libdevice.fast_dividef(x, y)
