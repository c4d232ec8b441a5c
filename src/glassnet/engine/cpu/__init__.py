"""The CPU engine. Backpropagation itself is in `kernels/backprop.py`."""

from glassnet.engine.cpu.evaluation import (
    compute_gradients,
    compute_losses,
    forward,
    move_to_device,
    trace_tensors,
)
from glassnet.engine.cpu.training import Trainer, estimate_epoch_seconds, get_training_precision

CALL_SECONDS = 0.15

__all__ = [
    "CALL_SECONDS",
    "Trainer",
    "compute_gradients",
    "compute_losses",
    "estimate_epoch_seconds",
    "forward",
    "get_training_precision",
    "move_to_device",
    "trace_tensors",
]
