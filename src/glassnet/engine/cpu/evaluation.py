"""The operations that do not modify weights: forward, losses, gradients and traces.

`Engine` in `engine/interface.py` specifies their arguments.

Shapes: P members, M weights per member, N rows, S shards.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from glassnet.engine.cpu import arguments, host
from glassnet.engine.cpu.kernels.evaluation import (
    MODE_GRADIENTS,
    MODE_LOSSES,
    MODE_OUTPUTS,
    EvaluationJob,
    run_evaluation,
)
from glassnet.engine.cpu.linking import create_linked_layout
from glassnet.engine.cpu.schedule import create_schedule
from glassnet.engine.cpu.strategy import choose_strategy, estimate_seconds
from glassnet.engine.cpu.threads import MIN_PARALLEL_SECONDS, run_kernel
from glassnet.engine.cpu.workspace_layout import WorkspaceLayout, count_vector_lanes
from glassnet.engine.interface import Dataset, SparseRows
from glassnet.nn.architecture import Architecture
from glassnet.nn.losses import LossConfig
from glassnet.nn.stages import Tensor
from glassnet.utils.integers import round_up
from glassnet.utils.typing import Array

_NO_LOSSES = np.empty((0, 0))


def move_to_device(dataset: Dataset) -> Dataset:
    """Return `dataset`, which is already in host memory."""
    return dataset


def forward(
    architecture: Architecture,
    weights: Array,
    x: Array | SparseRows,
    max_threads: int | None = None,
) -> Array:
    """Compute the outputs for `weights` (P × M): P × N × outputs."""
    if isinstance(x, np.ndarray) and len(x) == len(weights) == 1:
        return _forward_one_row(architecture, weights, x)
    if not x.shape[0]:
        return np.empty((len(weights), 0, architecture.sizes[-1]), weights.dtype)
    job = _run_job(architecture, None, weights, Dataset(x), MODE_OUTPUTS, max_threads)
    outputs: Array = job.results
    return outputs


def compute_losses(
    architecture: Architecture,
    loss: LossConfig,
    weights: Array,
    dataset: Dataset,
    max_threads: int | None,
) -> Array:
    """Compute the summed losses for `weights` (P × M): P."""
    job = _run_job(architecture, loss, weights, dataset, MODE_LOSSES, max_threads)
    return _sum_shards(job.losses)


def compute_gradients(
    architecture: Architecture,
    loss: LossConfig,
    weights: Array,
    dataset: Dataset,
    max_threads: int | None,
) -> tuple[Array, Array]:
    """Compute the summed losses (P) and their gradients (P × M) for `weights` (P × M)."""
    job = _run_job(architecture, loss, weights, dataset, MODE_GRADIENTS, max_threads)
    return _sum_shards(job.losses), _sum_shards(job.results)


def trace_tensors(
    architecture: Architecture, loss: LossConfig, weights: Array, dataset: Dataset
) -> dict[Tensor, Array]:
    """Run all rows as one block for `weights` (M), and copy each tensor out of the workspace."""
    has_targets = dataset.y is not None
    job = _run_job(
        architecture,
        loss if has_targets else None,
        weights[None],
        dataset,
        MODE_GRADIENTS if has_targets else MODE_OUTPUTS,
        max_threads=1,
        is_trace=True,
    )
    workspace = arguments.align_to_cache_line(job.workspaces)  # as the kernel did
    stride = job.layout.neuron_stride

    def copy_tensor(offset: int, width: int) -> Array:
        block = workspace[offset : offset + width * stride].reshape(-1, stride)
        return np.array(block[:, : dataset.row_count].T, order="C")

    schedule = create_schedule(architecture, loss if has_targets else None, has_targets)
    return {
        tensor: copy_tensor(offset, tensor.width)
        for stage, record in zip(schedule.stages, job.layout.stages, strict=True)
        for tensor, offset in zip(stage.outputs, record["outputs"], strict=False)
        if isinstance(tensor, Tensor)
    }


def _forward_one_row(architecture: Architecture, weights: Array, x: Array) -> Array:
    """Compute `forward` for P = N = 1, reusing a job, which takes longer to create than to run."""
    assert weights.size == architecture.weight_count
    idle_jobs = _get_idle_row_jobs(architecture, weights.dtype)
    try:
        row, job_fields = idle_jobs.pop()  # atomic, so concurrent calls never share buffers
    except IndexError:
        row = x.copy()
        job = _run_job(architecture, None, weights, Dataset(row), MODE_OUTPUTS, max_threads=1)
        job_fields = job[:-1]  # all but the weights
    else:
        row[...] = x
        job = EvaluationJob._make((*job_fields, weights.ravel()))
        run_evaluation.compile_for(job)(job, 0)
    outputs: Array = job.results.copy()
    idle_jobs.append((row, job_fields))
    return outputs


@lru_cache(maxsize=16)
def _get_idle_row_jobs(
    architecture: Architecture, dtype: np.dtype[Any]
) -> list[tuple[Array, tuple[Any, ...]]]:
    """Return the pool of `_forward_one_row`: pairs of an input buffer and the job that reads it."""
    return []


def _run_job(
    architecture: Architecture,
    loss: LossConfig | None,
    weights: Array,
    dataset: Dataset,
    mode: int,
    max_threads: int | None,
    is_trace: bool = False,
) -> EvaluationJob:
    """Run the evaluation kernel, and return the job that holds its results."""
    dtype = weights.dtype
    member_count, weight_count = weights.shape
    assert weight_count == architecture.weight_count
    x = dataset.x
    row_count = x.shape[0]
    is_dense = isinstance(x, np.ndarray)
    is_sparse = not is_dense and arguments.uses_sparse_kernels(architecture, x)
    layout, shard_count, thread_count, estimated_seconds, results_shape = _plan_job(
        architecture,
        loss,
        dtype,
        member_count,
        row_count,
        mode,
        max_threads,
        is_dense,
        is_sparse,
        is_trace,
    )
    # A pack is loaded fastest from a column-major array, in which its members are adjacent.
    is_column_major = layout.pack_size > 1 and weights.flags.f_contiguous
    # Calling the class would copy the keywords into a dict, which doubles the cost.
    job = EvaluationJob.__new__(
        EvaluationJob,
        layout=layout,
        dataset=arguments.create_kernel_dataset(architecture, dtype, dataset),
        workspaces=arguments.allocate_uninitialized(thread_count * layout.size, dtype),
        mode=mode,
        weights=arguments.flatten_read_only(weights.T if is_column_major else weights),
        member_stride=1 if is_column_major else weight_count,
        weight_stride=member_count if is_column_major else 1,
        member_count=member_count,
        shard_count=shard_count,
        thread_count=thread_count,
        results=np.empty(results_shape, dtype),
        losses=_NO_LOSSES if mode == MODE_OUTPUTS else np.empty((member_count, shard_count)),
        stop_flag=np.zeros(1, np.int64),
    )
    run_kernel(run_evaluation, job, thread_count, thread_count, estimated_seconds)
    return job


class _JobPlan(NamedTuple):
    layout: WorkspaceLayout
    shard_count: int
    thread_count: int
    estimated_seconds: float
    results_shape: tuple[int, int, int]


@lru_cache(maxsize=64)
def _plan_job(
    architecture: Architecture,
    loss: LossConfig | None,
    dtype: np.dtype[Any],
    member_count: int,
    row_count: int,
    mode: int,
    max_threads: int | None,
    is_dense: bool,
    is_sparse: bool,
    is_trace: bool,
) -> _JobPlan:
    """Compute everything about a job that depends only on sizes, so that it can be cached.

    is_dense, is_sparse: x is an array; x uses the sparse kernels. Neither holds for CSR data
        that is densified one block at a time.
    """
    needs_gradients = mode == MODE_GRADIENTS
    step_count = member_count if needs_gradients else 0
    seconds = estimate_seconds(architecture, dtype, member_count * row_count, step_count, is_sparse)
    thread_count = 1 if seconds < MIN_PARALLEL_SECONDS else max_threads or host.CORE_COUNT
    strategy = choose_strategy(
        architecture, dtype, member_count, row_count, thread_count, allows_packing=is_dense
    )
    block_size = strategy.block_size
    if is_trace:
        block_size = round_up(max(row_count, 1), count_vector_lanes(dtype))
    layout = create_linked_layout(
        architecture,
        loss,
        dtype,
        block_size=block_size,
        pack_size=strategy.pack_size,
        needs_gradients=needs_gradients,
        is_sparse=is_sparse,
        keeps_tensors=is_trace,
    )
    results_shapes = {
        MODE_OUTPUTS: (member_count, row_count, architecture.sizes[-1]),
        MODE_LOSSES: (0, 0, 0),
        MODE_GRADIENTS: (member_count, strategy.shard_count, architecture.weight_count),
    }
    return _JobPlan(
        layout=layout,
        shard_count=strategy.shard_count,
        thread_count=strategy.group_count * strategy.shard_count,
        estimated_seconds=seconds,
        results_shape=results_shapes[mode],
    )


def _sum_shards(values: Array) -> Array:
    """Sum `values` (P × S × …) over its shards."""
    return np.asarray(values[:, 0] if values.shape[1] == 1 else values.sum(axis=1))
