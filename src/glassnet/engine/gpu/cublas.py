"""Matrix products by cuBLAS, through PyTorch. `strategy.uses_cublas` says which."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from glassnet.engine.gpu.device import Buffer
from glassnet.engine.gpu.launch import Arguments

_PRECISION_LOCK = threading.Lock()


class CublasLaunch(NamedTuple):
    """`result = left @ right` for each member. It runs, and is captured, like a `Launch`.

    left (members × m × k), right (members × k × n): bfloat16, or float32 that is rounded to TF32.
    result (members × m × n): of the operands' dtype, or float32.
    accumulates: whether a batch's later blocks of rows add to `result`.
    """

    left: Buffer
    right: Buffer
    result: Buffer
    accumulates: bool = False

    def run(self, arguments: Arguments, compile_only: bool = False) -> None:
        """Enqueue the products for the block of rows at `arguments["block_start"]`."""
        if compile_only:
            return
        adds_to_result = self.accumulates and arguments["block_start"] > 0
        # In a batched product, a member's rounding could depend on the number of members.
        with _allow_tf32():
            for left, right, result in zip(self.left, self.right, self.result, strict=True):
                if adds_to_result:
                    result += _multiply(left, right, torch.empty_like(result))
                else:
                    _multiply(left, right, result)


def _multiply(left: Buffer, right: Buffer, result: Buffer) -> Buffer:
    if result.dtype == left.dtype:
        return torch.mm(left, right, out=result)
    if result.is_cpu:  # in Triton's interpreter; PyTorch has `out_dtype` only on a GPU
        return torch.mm(left.float(), right.float(), out=result)
    return torch.mm(left, right, out_dtype=result.dtype, out=result)


@contextmanager
def _allow_tf32() -> Iterator[None]:
    """PyTorch has only a process-wide setting for this, which it reads when it enqueues."""
    settings = torch.backends.cuda.matmul
    with _PRECISION_LOCK:
        previous_precision = settings.fp32_precision
        settings.fp32_precision = "tf32"
        try:
            yield
        finally:
            settings.fp32_precision = previous_precision
