"""Engines run four operations on a population of networks: forward, losses, gradients and training.

A population is a P × M array: one flat vector of M weights for each of P members. `interface`
defines the operations and their data types; `cpu` and `gpu` implement them.
"""

from functools import cache
from importlib.util import find_spec

from glassnet.engine.interface import Engine
from glassnet.errors import InputError

DEVICES = ("cpu", "cuda")
PRECISIONS = ("float32", "tf32", "bfloat16")  # of the matrix products in training


@cache
def get_engine(device: str) -> Engine:
    """Import and return the engine for `device`; raise InputError if it is unavailable."""
    if device == "cpu":
        from glassnet.engine import cpu

        return cpu
    if device not in DEVICES:
        raise InputError(f"device must be cpu or cuda; got {device!r}")
    if not (find_spec("torch") and find_spec("triton")):
        raise InputError("device='cuda' requires PyTorch and Triton: install glassnet's gpu extra")
    from glassnet.engine import gpu
    from glassnet.engine.gpu.device import get_torch_device

    get_torch_device()  # raises if there is no GPU
    return gpu
