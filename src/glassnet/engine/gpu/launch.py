"""Compiles and launches kernels, and captures launches as a CUDA graph."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import torch
import triton

type Arguments = dict[str, Any]  # buffers and scalars, by the name of a kernel's parameter

_CAPTURE_LOCK = threading.Lock()  # PyTorch allows one graph capture at a time in a process
_COMPILE_LOCK = threading.Lock()  # so that no thread launches a kernel that is still compiling


class Runnable(Protocol):
    """A `Launch`, or a call of a library."""

    def run(self, arguments: Arguments, compile_only: bool = False) -> Any: ...


class Launch(NamedTuple):
    """A kernel and its grid. `own_arguments` take precedence over the job's."""

    kernel: Any
    grid: tuple[int, ...]
    warp_count: int
    own_arguments: Arguments
    max_registers: int | None = None  # per thread; by default the assembler chooses

    def run(self, arguments: Arguments, compile_only: bool = False) -> Any:
        """Enqueue the kernel with those `arguments` that it names, and return it, compiled."""
        arguments = arguments | self.own_arguments
        values = [arguments[name] for name in self.kernel.arg_names]
        return self.kernel.run(
            *values,
            grid=self.grid,
            warmup=compile_only,
            num_warps=self.warp_count,
            maxnreg=self.max_registers,
            enable_fp_fusion=True,
        )


def compile_kernels(launches: Iterable[tuple[Runnable, Arguments]]) -> None:
    """Compile in parallel whichever kernels Triton has not cached, in memory or on disk."""
    executor = ThreadPoolExecutor(os.cpu_count())
    with _COMPILE_LOCK, executor, triton.AsyncCompileMode(executor):
        for launch, arguments in launches:
            launch.run(arguments, compile_only=True)


def capture_graph(enqueue: Callable[[], None]) -> Any:
    """Return a CUDA graph of the launches of `enqueue`, whose kernels must have run before."""
    # `torch.cuda.graph` would also wait for the device and empty PyTorch's memory cache.
    with _CAPTURE_LOCK, torch.cuda.stream(torch.cuda.Stream()):
        graph = torch.cuda.CUDAGraph()
        # "thread_local" lets other threads allocate and launch during the capture.
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            enqueue()
        finally:
            graph.capture_end()
    return graph
