"""Products, reductions and transfers of tiles."""

import triton
import triton.language as tl

from glassnet.engine.gpu.device import IS_INTERPRETED

_IS_INTERPRETED = tl.constexpr(IS_INTERPRETED)


@triton.jit
def multiply(left: tl.tensor, right: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """Return the matrix product of two tiles, on tensor cores."""
    dtype: tl.constexpr = tl.float64 if PRECISION == "float64" else tl.float32
    total = tl.full((left.shape[0], right.shape[1]), 0, dtype)
    if PRECISION == "float32":
        # These are the six products of Triton's "bf16x6". Every warp holds all of `left`, and this
        # order needs only one of its parts at a time, so fewer registers are spilled.
        left_high, left_middle, left_low = _split_into_bfloat16(left)
        right_high, right_middle, right_low = _split_into_bfloat16(right)
        total = _multiply_add(left_low, right_high, total, "bfloat16")
        total = _multiply_add(left_middle, right_middle, total, "bfloat16")
        total = _multiply_add(left_middle, right_high, total, "bfloat16")
        total = _multiply_add(left_high, right_low, total, "bfloat16")
        total = _multiply_add(left_high, right_middle, total, "bfloat16")
        total = tl.where(total == total, total, 0)  # the lower parts of an infinity are NaN
        total = _multiply_add(left_high, right_high, total, "bfloat16")
    else:
        total = _multiply_add(left, right, total, PRECISION)
    return total


@triton.jit
def _split_into_bfloat16(values: tl.tensor) -> tuple[tl.tensor, ...]:
    """Return three bfloat16 tiles whose sum is the float32 `values`, the largest first."""
    high = _truncate_to_bfloat16(values)
    middle = _truncate_to_bfloat16(values - high)
    return high.to(tl.bfloat16), middle.to(tl.bfloat16), (values - high - middle).to(tl.bfloat16)


@triton.jit
def _truncate_to_bfloat16(values: tl.tensor) -> tl.tensor:
    """Keep the upper 16 bits of float32 `values`. Rounding would take slow conversions."""
    return (values.to(tl.int32, bitcast=True) & -0x10000).to(tl.float32, bitcast=True)


@triton.jit
def multiply_from_memory(
    left_ptrs: tl.tensor,
    left_stride: tl.constexpr,
    right_ptrs: tl.tensor,
    right_stride: tl.constexpr,
    depth: tl.tensor,
    TILE_DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """Return an m × n tile of a product whose inner dimension is `depth`.

    left_ptrs (m × 1), right_ptrs (1 × n): the start of the rows and the columns to multiply.
    left_stride, right_stride: the operands' strides along the inner dimension.
    TILE_DEPTH: divides `depth`.
    """
    inner = tl.arange(0, TILE_DEPTH)
    left_ptrs += inner[None, :] * left_stride
    right_ptrs += inner[:, None] * right_stride
    dtype: tl.constexpr = tl.float64 if PRECISION == "float64" else tl.float32
    total = tl.full((left_ptrs.shape[0], right_ptrs.shape[1]), 0, dtype)
    # Hopper's tensor cores can transpose bfloat16, but not TF32. Triton would load such an operand
    # element by element. Three bfloat16 products avoid that, and are more accurate.
    METHOD: tl.constexpr = "bf16x3" if PRECISION == "tf32" and right_stride != 1 else PRECISION
    for start in range(0, depth, TILE_DEPTH):
        left = tl.load(left_ptrs + start * left_stride)
        right = tl.load(right_ptrs + start * right_stride)
        total = _multiply_add(left, right, total, METHOD)
    return total


@triton.jit
def _multiply_add(
    left: tl.tensor, right: tl.tensor, total: tl.tensor, PRECISION: tl.constexpr
) -> tl.tensor:
    if left.dtype.is_fp64() and PRECISION != "float64":
        left = left.to(tl.float32)
        right = right.to(tl.float32)
    if PRECISION == "bfloat16":
        left = left.to(tl.bfloat16)
        right = right.to(tl.bfloat16)
    if _IS_INTERPRETED or PRECISION == "float64":  # the interpreter has no bfloat16 arithmetic
        left = left.to(total.dtype)
        right = right.to(total.dtype)
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=total.dtype)
    elif PRECISION == "float32":  # six products of the operands' three bfloat16 parts
        total = tl.dot(left, right, total, input_precision="bf16x6")
    elif PRECISION == "bfloat16":
        total = tl.dot(left, right, total)
    else:
        total = tl.dot(left, right, total, input_precision=PRECISION)
    return total


@triton.jit
def sum_over_rows(values: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Return each neuron's sum of the `values` inside `mask`."""
    return tl.sum(tl.where(mask, values, 0), 0)


@triton.jit
def sum_over_neurons(values: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Return each row's sum of the `values` inside `mask`: rows × 1."""
    return tl.sum(tl.where(mask, values, 0), 1, keep_dims=True)


@triton.jit
def sum_losses(losses: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Return the sum of the `losses` inside `mask`. Rows are added in float64."""
    return tl.sum(tl.sum(tl.where(mask, losses, 0), 1).to(tl.float64))


@triton.jit
def compute_log_softmax(logits: tl.tensor, is_neuron: tl.tensor) -> tl.tensor:
    """Return log(softmax(`logits`)) of each row, over the columns where `is_neuron`."""
    logits = tl.where(is_neuron, logits, -float("inf"))
    shifted = logits - tl.max(logits, 1, keep_dims=True)
    return shifted - tl.log(tl.sum(tl.exp(shifted), 1, keep_dims=True))


@triton.jit
def accumulate(
    pointers: tl.tensor, values: tl.tensor, block_start: tl.tensor, mask: tl.tensor = None
) -> None:
    """Store `values` in a batch's first block of rows, and add them in its later blocks."""
    if block_start > 0:
        values += tl.load(pointers, mask)
    tl.store(pointers, values, mask)
