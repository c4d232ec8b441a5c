"""The first phase of a training step: the loss and gradient of one shard of the batch.

Shapes: M weights per member, K members per pack, B rows in the block (`row_count`).

A *position* is an index into the epoch's order of rows; batch `step` starts at position
step · batch_size. Shuffling maps a position to a *row index* into the dataset.
"""

import numpy as np

from glassnet.engine.cpu.compiler import inline_kernel
from glassnet.engine.cpu.kernels import backprop
from glassnet.engine.cpu.kernels.gather import enqueue_prefetch, gather_rows
from glassnet.engine.cpu.kernels.shuffle import derive_key, write_shuffled_indices
from glassnet.engine.cpu.kernels.training_job import (
    MemberSettings,
    Pack,
    TrainingJob,
    count_batch_rows,
    get_member_index,
    get_workspace,
)
from glassnet.engine.cpu.kernels.workspace import get_loss_sums, get_row_indices, split_range
from glassnet.engine.cpu.simd.processor import load_acquire
from glassnet.engine.cpu.simd.vectors import Pointer
from glassnet.engine.cpu.workspace_layout import WorkspaceLayout
from glassnet.engine.interface import ALL_ROWS


@inline_kernel
def compute_shard_gradient(
    job: TrainingJob, pack: Pack, shard_index: int, epoch: int, step: int, completed_steps: int
) -> None:
    """Write a shard's summed losses (K) and their gradient (M × K) to the shard's workspace.

    step: the index of the batch in `epoch`.
    completed_steps: the number of steps that the pack has taken in this job.
    """
    layout = job.layout
    dataset = job.dataset
    settings = job.config.settings[pack.member_indices[0]]
    workspace = get_workspace(job, pack.group_index, shard_index)
    shard_start, shard_end = _get_shard_positions(job, settings, step, shard_index)
    # In full-batch training, a shard that fits in one block stays in the workspace between steps.
    is_gathered = (
        settings.batch_size >= settings.row_count
        and completed_steps > 0
        and shard_end - shard_start <= layout.block_size
    )
    for lane in range(layout.pack_size):
        get_loss_sums(layout, workspace)[lane] = 0

    # Each block runs all passes before the next one starts, so its activations stay in the cache.
    # An empty shard runs one empty block, which zeroes its gradient.
    block_start = shard_start
    while block_start == shard_start or block_start < shard_end:
        if load_acquire(job.stop_flag):
            return
        row_count = min(layout.block_size, shard_end - block_start)
        if not is_gathered:
            _select_rows(job, pack, workspace, epoch, block_start, row_count)
            gather_rows(layout, workspace, dataset, row_count)
        if dataset.needs_prefetch and layout.pack_size == 1:
            next_block_start = block_start + layout.block_size
            _prefetch_next_block(job, pack, shard_index, epoch, step, next_block_start)
        if pack.uses_dropout:
            batch_offset = block_start - step * settings.batch_size
            _draw_dropout_keys(job, pack, workspace, completed_steps, batch_offset, row_count)

        weights = pack.weights
        backprop.run_forward_pass(layout, workspace, dataset, weights, row_count, pack.uses_dropout)
        backprop.compute_loss(layout, workspace, row_count, dataset.has_class_indices)
        backprop.run_backward_pass(layout, workspace, weights, row_count)
        is_first_block = block_start == shard_start
        backprop.accumulate_gradients(
            layout, workspace, dataset, weights, row_count, is_first_block
        )
        block_start += layout.block_size


@inline_kernel
def invalidate_row_indices(layout: WorkspaceLayout, workspace: Pointer) -> None:
    """Clear the cache key of the row indices, so that `_select_rows` recomputes them."""
    get_row_indices(layout, workspace)[layout.block_size * layout.pack_size] = -1


@inline_kernel
def _prefetch_next_block(
    job: TrainingJob, pack: Pack, shard_index: int, epoch: int, step: int, block_start: int
) -> None:
    """Prefetch the block at position `block_start`, or else the shard's first of the next batch."""
    settings = job.config.settings[pack.member_indices[0]]
    workspace = get_workspace(job, pack.group_index, shard_index)
    _, shard_end = _get_shard_positions(job, settings, step, shard_index)
    if block_start >= shard_end:
        block_start, shard_end = _get_shard_positions(job, settings, step + 1, shard_index)
    if block_start < shard_end:
        row_count = min(job.layout.block_size, shard_end - block_start)
        _select_rows(job, pack, workspace, epoch, block_start, row_count)
        enqueue_prefetch(job.layout, workspace, job.dataset, row_count)


@inline_kernel
def _get_shard_positions(
    job: TrainingJob, settings: MemberSettings, step: int, shard_index: int
) -> tuple[int, int]:
    """Return the start and end position of a shard of batch `step`; equal after the last batch."""
    batch_row_count = max(0, count_batch_rows(settings, step))
    start, end = split_range(batch_row_count, shard_index, job.plan.shard_count, 1)
    batch_start = step * settings.batch_size
    return batch_start + start, batch_start + end


@inline_kernel
def _select_rows(
    job: TrainingJob, pack: Pack, workspace: Pointer, epoch: int, block_start: int, row_count: int
) -> None:
    """Write the row indices (B × K) of the block at position `block_start` to the workspace."""
    config = job.config
    pack_size = job.layout.pack_size
    row_indices = get_row_indices(job.layout, workspace)
    cache_key = epoch * config.settings[pack.member_indices[0]].row_count + block_start
    cache_key_index = job.layout.block_size * pack_size
    if row_indices[cache_key_index] == cache_key:
        return  # they were selected one block earlier, for prefetching
    row_indices[cache_key_index] = cache_key if row_count else -1

    for lane in range(pack_size):
        settings = config.settings[get_member_index(pack, lane)]
        indices = row_indices + lane
        if config.shuffle and settings.batch_size < settings.row_count:
            key = derive_key(settings.seed, epoch)
            write_shuffled_indices(
                indices, pack_size, block_start, row_count, settings.row_count, key
            )
        else:
            for row in range(row_count):
                indices[row * pack_size] = block_start + row
        if settings.row_offset != ALL_ROWS:  # the member trains on a subset of the dataset
            for row in range(row_count):
                subset_index = indices[row * pack_size]
                indices[row * pack_size] = config.row_indices[settings.row_offset + subset_index]


@inline_kernel
def _draw_dropout_keys(
    job: TrainingJob,
    pack: Pack,
    workspace: Pointer,
    completed_steps: int,
    batch_offset: int,
    row_count: int,
) -> None:
    """Write each column's dropout key and rate (B × K) to the workspace.

    A key depends on the seed, the update count and the row's index in the batch, so the masks do
    not depend on shards or blocks.

    batch_offset: the index in the batch of the block's first row.
    """
    layout = job.layout
    for lane in range(layout.pack_size):
        member_index = get_member_index(pack, lane)
        settings = job.config.settings[member_index]
        update_count = job.state.progress[member_index].update_count + completed_steps
        step_key = derive_key(~settings.seed, update_count)  # ~ separates it from shuffling's keys
        for row in range(row_count):
            column = row * layout.pack_size + lane
            # Keep 24 bits, which a float32 holds exactly.
            row_key = derive_key(step_key, batch_offset + row) >> np.uint64(40)
            workspace[layout.dropout_keys_offset + column] = np.int64(row_key)
            workspace[layout.dropout_rates_offset + column] = settings.dropout
