"""The GPU engine. It generates Triton kernels for each architecture; start at `generator/`."""

from glassnet.engine.gpu.device import move_to_device
from glassnet.engine.gpu.evaluation import compute_gradients, compute_losses, forward, trace_tensors
from glassnet.engine.gpu.training import Trainer, estimate_epoch_seconds, get_training_precision

CALL_SECONDS = 1.0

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
