"""The entry point that computes outputs, losses or gradients for fixed weights.

Shapes: P members, M weights per member, N data rows, O output neurons, S shards, K members per
pack (`layout.pack_size`).

A task is one shard of the rows for one pack. Tasks write to disjoint results, so the threads need
no synchronization.
"""

from typing import NamedTuple

from glassnet.engine.cpu.compiler import KernelEntryPoint, inline_kernel, root_kernel
from glassnet.engine.cpu.kernels import backprop
from glassnet.engine.cpu.kernels.gather import KernelDataset, gather_rows
from glassnet.engine.cpu.kernels.weight_order import export_weights, import_weights
from glassnet.engine.cpu.kernels.workspace import (
    copy_strided,
    get_loss_sums,
    get_row_indices,
    initialize_workspace,
    split_range,
)
from glassnet.engine.cpu.simd.processor import flush_denormals, load_acquire, set_float_mode
from glassnet.engine.cpu.simd.vectors import (
    Pointer,
    align_to_cache_line,
    convert_arrays_to_pointers,
)
from glassnet.engine.cpu.workspace_layout import WorkspaceLayout

# What a job computes.
MODE_OUTPUTS, MODE_LOSSES, MODE_GRADIENTS = range(3)


class EvaluationJob(NamedTuple):
    """The arguments and result buffers of `run_evaluation`."""

    layout: WorkspaceLayout
    dataset: KernelDataset
    workspaces: Pointer  # one per thread
    mode: int
    member_stride: int  # of `weights`
    weight_stride: int  # 1 unless members are packed
    member_count: int  # P
    shard_count: int  # S
    thread_count: int
    results: Pointer  # outputs, P × N × O; or gradients, P × S × M
    losses: Pointer  # P × S
    stop_flag: Pointer  # set by the calling thread to cancel the job
    weights: Pointer  # P × M; the last field, because a reused job replaces it


@KernelEntryPoint
def run_evaluation(job: EvaluationJob, thread_index: int) -> None:
    """Run the tasks of one of the job's threads."""
    _run_tasks(convert_arrays_to_pointers(job), thread_index)


@root_kernel
def _run_tasks(job: EvaluationJob, thread_index: int) -> None:
    layout = job.layout
    dataset = job.dataset
    pack_size = layout.pack_size
    workspace = align_to_cache_line(job.workspaces) + thread_index * layout.size
    row_indices = get_row_indices(layout, workspace)
    loss_sums = get_loss_sums(layout, workspace)
    previous_float_mode = flush_denormals(workspace)
    initialize_workspace(layout, workspace)

    gathered_start = -1  # the first row of the block that is in the workspace
    pack_count = (job.member_count + pack_size - 1) // pack_size
    task_count = pack_count * job.shard_count
    first_task, end_task = split_range(task_count, thread_index, job.thread_count, 1)
    for task in range(first_task, end_task):
        first_member = task // job.shard_count * pack_size
        shard_index = task % job.shard_count
        member_count = min(pack_size, job.member_count - first_member)
        weights = _load_weights(job, workspace, first_member, member_count)
        for lane in range(pack_size):
            loss_sums[lane] = 0

        shard_start, shard_end = split_range(dataset.row_count, shard_index, job.shard_count, 1)
        for block_start in range(shard_start, shard_end, layout.block_size):
            if load_acquire(job.stop_flag):
                break
            row_count = min(layout.block_size, shard_end - block_start)
            # A dataset that fits in one block is gathered once for all members.
            if block_start != gathered_start:
                for column in range(row_count * pack_size):
                    row = column if pack_size == 1 else column // pack_size
                    row_indices[column] = block_start + row
                gather_rows(layout, workspace, dataset, row_count)
                gathered_start = block_start

            backprop.run_forward_pass(layout, workspace, dataset, weights, row_count, False)
            if job.mode == MODE_OUTPUTS:
                _copy_outputs(job, workspace, first_member, member_count, block_start, row_count)
            else:
                backprop.compute_loss(layout, workspace, row_count, dataset.has_class_indices)
            if job.mode == MODE_GRADIENTS:
                is_first_block = block_start == shard_start
                backprop.run_backward_pass(layout, workspace, weights, row_count)
                backprop.accumulate_gradients(
                    layout, workspace, dataset, weights, row_count, is_first_block
                )

        if job.mode != MODE_OUTPUTS:
            for lane in range(member_count):
                result_index = (first_member + lane) * job.shard_count + shard_index
                job.losses[result_index] = loss_sums[lane]
                if job.mode == MODE_GRADIENTS:
                    destination = job.results + result_index * layout.weight_count
                    gradient = workspace + layout.gradient_offset + lane
                    export_weights(layout, destination, gradient)
    set_float_mode(previous_float_mode)


@inline_kernel
def _load_weights(
    job: EvaluationJob, workspace: Pointer, first_member: int, member_count: int
) -> Pointer:
    """Return a pack's weights (M × K), without a copy if they are in the kernels' order."""
    pack_size = job.layout.pack_size
    weights = job.weights + first_member * job.member_stride
    packed_weights = workspace + job.layout.packed_weights_offset
    if job.layout.is_transposed:
        import_weights(job.layout, packed_weights, weights)
        return packed_weights
    if pack_size == 1:
        return weights
    for i in range(job.layout.weight_count):
        destination = packed_weights + i * pack_size
        source = weights + i * job.weight_stride
        copy_strided(destination, 1, source, job.member_stride, member_count)
    return packed_weights


@inline_kernel
def _copy_outputs(
    job: EvaluationJob,
    workspace: Pointer,
    first_member: int,
    member_count: int,
    block_start: int,
    row_count: int,
) -> None:
    """Transpose the output layer's activations (O × row_count × K) into `job.results`."""
    layout = job.layout
    for lane in range(member_count):
        first_row = (first_member + lane) * job.dataset.row_count + block_start
        outputs = job.results + first_row * layout.output_count
        for neuron in range(layout.output_count):
            source = workspace + layout.outputs_offset + neuron * layout.neuron_stride + lane
            copy_strided(outputs + neuron, layout.output_count, source, layout.pack_size, row_count)
