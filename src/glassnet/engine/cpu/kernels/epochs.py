"""The training entry point: whole epochs, without returning to Python between steps.

Shapes: M weights per member, K members per pack (`layout.pack_size`).

The packs are divided among the thread groups. A group's leader copies a pack into the group's pack
buffer, trains it for all epochs, and copies it back. Packs are the outer loop, so that their
weights and moments stay in the cache. Each step has two phases, each followed by a barrier:

    phase 2n + 1  `batch.py`: every shard computes the gradient of its rows
    phase 2n + 2  `update.py`: every shard updates its range of the weights

where n is the number of completed steps.
"""

import math

from glassnet.engine.cpu.compiler import KernelEntryPoint, inline_kernel, kernel, root_kernel
from glassnet.engine.cpu.kernels import barrier
from glassnet.engine.cpu.kernels.batch import compute_shard_gradient, invalidate_row_indices
from glassnet.engine.cpu.kernels.training_job import (
    EPSILON,
    HYPERPARAMETER_COUNT,
    L1,
    L2,
    LEARNING_RATE,
    MEAN_WEIGHT,
    ONE_MINUS_BETA1,
    ONE_MINUS_BETA2,
    STATE_VECTOR_COUNT,
    UPDATE_COUNT,
    WEIGHT_DECAY,
    Pack,
    TrainingJob,
    count_batch_rows,
    get_member_index,
    get_workspace,
)
from glassnet.engine.cpu.kernels.update import update_shard_weights
from glassnet.engine.cpu.kernels.weight_order import export_weights, import_weights
from glassnet.engine.cpu.kernels.workspace import (
    fill_vectors,
    get_loss_sums,
    initialize_workspace,
    split_range,
)
from glassnet.engine.cpu.simd.processor import flush_denormals, load_acquire, set_float_mode
from glassnet.engine.cpu.simd.vectors import (
    Pointer,
    align_to_cache_line,
    broadcast,
    convert_arrays_to_pointers,
    get_vector_width,
    load,
    store,
    sum_lanes,
)
from glassnet.engine.cpu.workspace_layout import WorkspaceLayout


@KernelEntryPoint
def run_training(job: TrainingJob, thread_index: int) -> None:
    """Run one of the job's threads.

    The first `group_count` threads are the leaders of the groups. Any others are workers, which
    are optional; a group with workers has exactly one pack.
    """
    _run_thread(convert_arrays_to_pointers(job), thread_index)


@root_kernel
def _run_thread(job: TrainingJob, thread_index: int) -> None:
    plan = job.plan
    pack_size = job.layout.pack_size
    group_index = thread_index % plan.group_count
    rank = thread_index // plan.group_count
    barrier_state = align_to_cache_line(job.barrier_states) + group_index * plan.barrier_stride
    previous_float_mode = flush_denormals(barrier_state)
    pack_count = (job.member_count + pack_size - 1) // pack_size
    if rank == 0:
        for shard_index in range(plan.shard_count):
            initialize_workspace(job.layout, get_workspace(job, group_index, shard_index))
        first_pack, end_pack = split_range(pack_count, group_index, plan.group_count, 1)
        for pack_index in range(first_pack, end_pack):
            pack = _create_pack(job, group_index, pack_index)
            _train_pack(job, pack, barrier_state, pack_index * pack_size)
        barrier.publish_phase(barrier_state, barrier.SHUTDOWN_PHASE)
    else:
        pack = _create_pack(job, group_index, group_index)
        phase = barrier.wait_for_next_phase(barrier_state, 0, job.stop_flag)
        while phase != barrier.SHUTDOWN_PHASE:
            _run_unclaimed_shards(job, pack, barrier_state, rank, phase)
            phase = barrier.wait_for_next_phase(barrier_state, phase, job.stop_flag)
    set_float_mode(previous_float_mode)


@inline_kernel
def _train_pack(job: TrainingJob, pack: Pack, barrier_state: Pointer, member_offset: int) -> None:
    """Load a pack, train it for the job's epochs, and write its state back.

    member_offset: the index of the pack's first member in `job.member_indices` and `job.costs`.
    """
    layout = job.layout
    _load_pack(job, pack)
    for epoch in range(job.epoch_count):  # epochs that are never reached keep this cost
        for lane in range(pack.member_count):
            job.costs[epoch * job.member_count + member_offset + lane] = math.nan
    completed_steps = _run_epochs(job, pack, barrier_state, member_offset)
    for lane in range(pack.member_count):
        member_index = pack.member_indices[lane]
        job.state.progress[member_index].update_count += completed_steps
        for vector_index in range(STATE_VECTOR_COUNT):
            packed = pack.weights + vector_index * job.plan.state_stride + lane
            state_vector = _get_state_vector(job, member_index, vector_index)
            export_weights(layout, state_vector, packed)


@inline_kernel
def _run_epochs(job: TrainingJob, pack: Pack, barrier_state: Pointer, member_offset: int) -> int:
    """Run the leader's loop over epochs and steps, and return the number of completed steps.

    It returns early if `job.stop_flag` is set or if every member of the pack has diverged.
    """
    layout = job.layout
    settings = job.config.settings[pack.member_indices[0]]
    steps_per_epoch = (settings.row_count + settings.batch_size - 1) // settings.batch_size
    completed_steps = 0
    for epoch in range(job.epoch_count):
        for step in range(job.state.progress[pack.member_indices[0]].step, steps_per_epoch):
            for phase in range(2 * completed_steps + 1, 2 * completed_steps + 3):
                if load_acquire(job.stop_flag):
                    return completed_steps
                barrier_state[barrier.EPOCH] = job.first_epoch + epoch
                barrier_state[barrier.STEP] = step
                barrier.publish_phase(barrier_state, phase)
                _run_unclaimed_shards(job, pack, barrier_state, 0, phase)
                barrier.wait_for_shards(barrier_state, job.plan.shard_count, phase)
            completed_steps += 1
            if not _record_step(job, pack, step):
                return completed_steps

        _detect_overflow(job, pack)
        for lane in range(pack.member_count):
            progress = job.state.progress[pack.member_indices[lane]]
            result_index = epoch * job.member_count + member_offset + lane
            job.costs[result_index] = progress.loss
            if job.records_weight_history:
                snapshot = job.weight_history + result_index * layout.weight_count
                export_weights(layout, snapshot, pack.weights + lane)
            if epoch + 1 < job.epoch_count:
                progress.step = 0
                progress.loss = 0.0
    return completed_steps


@inline_kernel
def _run_unclaimed_shards(
    job: TrainingJob, pack: Pack, barrier_state: Pointer, rank: int, phase: int
) -> None:
    """Run every shard of `phase` that no other thread has claimed.

    rank: this thread's index in its group. It tries the shard with that index first, so that a
        workspace usually stays in the cache of one core.
    """
    shard_count = job.plan.shard_count
    for i in range(shard_count):
        shard_index = rank + i if rank + i < shard_count else rank + i - shard_count
        if shard_count == 1 or barrier.try_claim_shard(barrier_state, shard_index, phase):
            epoch = barrier_state[barrier.EPOCH]
            step = barrier_state[barrier.STEP]
            completed_steps = (phase - 1) // 2
            if phase % 2:
                compute_shard_gradient(job, pack, shard_index, epoch, step, completed_steps)
            else:
                update_shard_weights(job, pack, shard_index, epoch, step, completed_steps)
            barrier.mark_shard_finished(barrier_state, shard_index, phase)


@inline_kernel
def _record_step(job: TrainingJob, pack: Pack, step: int) -> bool:
    """Add the batch's cost to each member's progress; return whether any cost is still finite."""
    layout = job.layout
    any_finite = False
    for lane in range(pack.member_count):
        settings = job.config.settings[pack.member_indices[lane]]
        progress = job.state.progress[pack.member_indices[lane]]
        loss = 0.0
        penalty = 0.0
        for shard_index in range(job.plan.shard_count):
            workspace = get_workspace(job, pack.group_index, shard_index)
            loss += get_loss_sums(layout, workspace)[lane]
            penalty += _get_member_sum(layout, workspace + layout.penalties_offset, lane)
        if job.config.sums_loss:
            progress.loss += loss + penalty
        else:
            cost = loss / settings.mean_weight + penalty * count_batch_rows(settings, step)
            progress.loss += cost / settings.row_count
        progress.step = step + 1
        any_finite |= math.isfinite(progress.loss)
    return any_finite


@inline_kernel
def _detect_overflow(job: TrainingJob, pack: Pack) -> None:
    """Set a member's epoch cost to NaN if one of its weights or second moments is not finite."""
    layout = job.layout
    vector_width = get_vector_width(pack.weights)
    second_moments = pack.weights + 2 * job.plan.state_stride
    element_count = layout.weight_count * layout.pack_size
    # x · 0 is 0 for a finite x and NaN otherwise. The penalty buffer is free between steps.
    lane_sums = get_workspace(job, pack.group_index, 0) + layout.penalties_offset
    for lane in range(0, layout.pack_size, vector_width):
        zero_or_nan = broadcast(lane_sums, 0.0)
        for i in range(lane, element_count, max(layout.pack_size, vector_width)):
            zero_or_nan += (load(pack.weights + i) + load(second_moments + i)) * 0
        store(lane_sums + lane, zero_or_nan)
    for lane in range(pack.member_count):
        progress = job.state.progress[pack.member_indices[lane]]
        progress.loss += _get_member_sum(layout, lane_sums, lane)


@inline_kernel
def _get_member_sum(layout: WorkspaceLayout, lane_sums: Pointer, lane: int) -> float:
    """Return a member's total from per-lane sums. An unpacked member has used all the lanes."""
    return float(sum_lanes(load(lane_sums)) if layout.pack_size == 1 else lane_sums[lane])


@inline_kernel
def _create_pack(job: TrainingJob, group_index: int, pack_index: int) -> Pack:
    """Describe pack `pack_index` in the pack buffer of a group, without loading it."""
    member_offset = pack_index * job.layout.pack_size
    member_indices = job.member_indices + member_offset
    member_count = min(job.layout.pack_size, job.member_count - member_offset)
    hyperparameters_size = HYPERPARAMETER_COUNT * job.plan.hyperparameter_stride
    buffer_size = hyperparameters_size + STATE_VECTOR_COUNT * job.plan.state_stride
    pack_buffer = align_to_cache_line(job.pack_buffers) + group_index * buffer_size
    uses_dropout = False
    for lane in range(member_count):
        uses_dropout |= job.config.settings[member_indices[lane]].dropout > 0
    return Pack(
        group_index=group_index,
        member_indices=member_indices,
        member_count=member_count,
        hyperparameters=pack_buffer,
        weights=pack_buffer + hyperparameters_size,
        uses_dropout=uses_dropout,
    )


@inline_kernel
def _get_state_vector(job: TrainingJob, member_index: int, vector_index: int) -> Pointer:
    """Return a member's weights (`vector_index` 0), first moments (1) or second moments (2): M."""
    weight_count = job.layout.weight_count
    if vector_index:
        return job.state.moments + (2 * member_index + vector_index - 1) * weight_count
    return job.state.weights + member_index * weight_count


@kernel
def _load_pack(job: TrainingJob, pack: Pack) -> None:
    """Copy the members' weights, moments and hyperparameters into the pack buffer."""
    layout = job.layout
    plan = job.plan
    vector_width = get_vector_width(pack.weights)
    # The update processes whole vectors, so the lanes after the last weight must be zero.
    last_vector = (layout.weight_count * layout.pack_size - 1) // vector_width * vector_width
    for shard_index in range(plan.shard_count):
        workspace = get_workspace(job, pack.group_index, shard_index)
        invalidate_row_indices(layout, workspace)
        fill_vectors(workspace + layout.gradient_offset + last_vector, vector_width, 0.0)

    for vector_index in range(STATE_VECTOR_COUNT):
        packed = pack.weights + vector_index * plan.state_stride
        fill_vectors(packed + last_vector, vector_width, 0.0)
        for lane in range(layout.pack_size):
            state_vector = _get_state_vector(job, get_member_index(pack, lane), vector_index)
            import_weights(layout, packed + lane, state_vector)

    stride = plan.hyperparameter_stride
    for lane in range(max(layout.pack_size, vector_width)):
        member_index = get_member_index(pack, lane)
        settings = job.config.settings[member_index]
        hyperparameters = pack.hyperparameters + lane
        hyperparameters[LEARNING_RATE * stride] = settings.learning_rate
        hyperparameters[ONE_MINUS_BETA1 * stride] = settings.one_minus_beta1
        hyperparameters[ONE_MINUS_BETA2 * stride] = settings.one_minus_beta2
        hyperparameters[EPSILON * stride] = settings.epsilon
        hyperparameters[L1 * stride] = settings.l1
        hyperparameters[L2 * stride] = settings.l2
        hyperparameters[WEIGHT_DECAY * stride] = settings.weight_decay
        hyperparameters[MEAN_WEIGHT * stride] = settings.mean_weight
        hyperparameters[UPDATE_COUNT * stride] = job.state.progress[member_index].update_count
