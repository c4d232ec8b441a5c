"""The operations that do not change weights. They compute at the full precision of the dtype.

`weights` is members × weights. `max_threads` belongs to the engine interface, and is unused.
"""

from collections.abc import Iterator

import numpy as np

from glassnet.engine.gpu.designs import create_job
from glassnet.engine.gpu.device import download_array, handle_device_errors, move_to_device
from glassnet.engine.gpu.job import Job
from glassnet.engine.gpu.layered_job import LayeredJob
from glassnet.engine.gpu.spec import Mode, create_spec
from glassnet.engine.gpu.strategy import choose_group_size, choose_strategy
from glassnet.engine.interface import Dataset, SparseRows
from glassnet.nn.architecture import Architecture
from glassnet.nn.losses import LossConfig
from glassnet.nn.stages import Tensor
from glassnet.utils.typing import Array


@handle_device_errors()
def forward(
    architecture: Architecture,
    weights: Array,
    x: Array | SparseRows,
    max_threads: int | None = None,
) -> Array:
    """Return every member's outputs: members × rows × outputs."""
    if not x.shape[0]:
        return np.empty((len(weights), 0, architecture.sizes[-1]), weights.dtype)
    jobs = _evaluate_groups(architecture, Mode.OUTPUTS, None, weights, Dataset(x))
    return _concatenate_groups([download_array(job.arguments["outputs_ptr"]) for job in jobs])


@handle_device_errors()
def compute_losses(
    architecture: Architecture,
    loss: LossConfig,
    weights: Array,
    dataset: Dataset,
    max_threads: int | None,
) -> Array:
    """Return every member's loss, summed over the weighted rows."""
    jobs = _evaluate_groups(architecture, Mode.LOSSES, loss, weights, dataset)
    return _concatenate_groups([job.download_losses() for job in jobs])


@handle_device_errors()
def compute_gradients(
    architecture: Architecture,
    loss: LossConfig,
    weights: Array,
    dataset: Dataset,
    max_threads: int | None,
) -> tuple[Array, Array]:
    """Return every member's summed loss, and its gradient: members × weights."""
    losses = []
    gradients = []
    for job in _evaluate_groups(architecture, Mode.GRADIENTS, loss, weights, dataset):
        losses.append(job.download_losses())
        gradients.append(job.download_gradients())
    return _concatenate_groups(losses), _concatenate_groups(gradients)


@handle_device_errors()
def trace_tensors(
    architecture: Architecture, loss: LossConfig, weights: Array, dataset: Dataset
) -> dict[Tensor, Array]:
    """Return the stages' outputs (rows × width), for the flat `weights` of one member."""
    mode = Mode.OUTPUTS if dataset.y is None else Mode.GRADIENTS
    spec = create_spec(architecture, mode, loss, dataset)._replace(records_trace=True)
    strategy = choose_strategy(spec, 1, max(1, dataset.row_count))
    job = create_job(spec, strategy, weights[None], dataset, loss)
    assert isinstance(job, LayeredJob)
    return job.trace_tensors()


def _evaluate_groups(
    architecture: Architecture,
    mode: Mode,
    loss: LossConfig | None,
    weights: Array,
    dataset: Dataset,
) -> Iterator[Job]:
    """Split the members into groups, and yield each group's job with its launches enqueued."""
    dataset = move_to_device(dataset)
    spec = create_spec(architecture, mode, loss, dataset)
    group_size = choose_group_size(spec, dataset.row_count)
    for start in range(0, len(weights), group_size):
        group = weights[start : start + group_size]
        strategy = choose_strategy(spec, len(group), dataset.row_count)
        job = create_job(spec, strategy, group, dataset, loss)
        job.evaluate()
        yield job


def _concatenate_groups(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)  # avoids a large copy
