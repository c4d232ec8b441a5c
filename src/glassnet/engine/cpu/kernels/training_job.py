"""The arguments of the training kernels, and their accessors.

Shapes: P members, M weights per member, K members per pack (`layout.pack_size`).

Each thread group has a *pack buffer*, which holds the members that it is training:

    HYPERPARAMETER_COUNT rows  one value per lane, `hyperparameter_stride` apart
    STATE_VECTOR_COUNT rows    weights, first and second moments, each M × K, `state_stride` apart
"""

from typing import Any, NamedTuple

from glassnet.engine.cpu.compiler import inline_kernel
from glassnet.engine.cpu.kernels.gather import KernelDataset
from glassnet.engine.cpu.simd.vectors import Pointer, align_to_cache_line
from glassnet.engine.cpu.workspace_layout import WorkspaceLayout
from glassnet.utils.typing import Array

# The hyperparameter rows of a pack buffer.
(
    LEARNING_RATE,
    ONE_MINUS_BETA1,
    ONE_MINUS_BETA2,
    EPSILON,
    L1,
    L2,
    WEIGHT_DECAY,
    MEAN_WEIGHT,
    UPDATE_COUNT,  # at the start of the job
) = range(9)
HYPERPARAMETER_COUNT = 9
STATE_VECTOR_COUNT = 3

type MemberSettings = Any  # a record of SETTINGS_DTYPE, whose fields are attributes inside kernels


class KernelState(NamedTuple):
    """The arrays of a `TrainingState`."""

    weights: Pointer  # P × M
    moments: Pointer  # P × 2 × M
    progress: Array  # P records of PROGRESS_DTYPE


class KernelConfig(NamedTuple):
    """A `TrainingConfig`, with its per-layer values expanded to one per weight."""

    settings: Array  # P records of SETTINGS_DTYPE
    row_indices: Pointer
    sums_loss: bool
    averages_penalty: bool
    shuffle: bool
    variant_indices: Pointer  # by `optimizer_id`; see `../update_variants.py`
    # M × K each, and read at `index & index_mask`. An index mask of -1 keeps the index, and 0
    # broadcasts the first vector to all weights without a branch.
    layer_rates: Pointer
    layer_rates_index_mask: int
    penalty_mask: Pointer  # int8, since memory limits the update of a large network
    penalty_index_mask: int


class ExecutionPlan(NamedTuple):
    """The number of threads, and the strides of the buffers that belong to a thread group."""

    group_count: int
    shard_count: int  # per group
    barrier_stride: int
    hyperparameter_stride: int
    state_stride: int  # M · K, rounded up to whole cache lines


class TrainingJob(NamedTuple):
    """The arguments and result buffers of `run_training`."""

    # Reused between calls:
    layout: WorkspaceLayout
    state: KernelState
    config: KernelConfig
    plan: ExecutionPlan
    workspaces: Pointer  # one per group and shard
    pack_buffers: Pointer  # one per group

    # New in each call; most are fields of `EpochRange`:
    dataset: KernelDataset
    member_indices: Pointer
    member_count: int
    first_epoch: int
    epoch_count: int
    learning_rate_multipliers: Pointer
    has_schedule: bool
    costs: Pointer  # epoch_count × member_count
    weight_history: Pointer  # epoch_count × member_count × M, if it is recorded
    records_weight_history: bool
    barrier_states: Pointer  # one per group
    stop_flag: Pointer  # set by the calling thread to cancel the job


class Pack(NamedTuple):
    """The members that a group is training. They have equal batch size, row count and optimizer."""

    group_index: int
    member_indices: Pointer
    member_count: int  # at most K
    hyperparameters: Pointer  # the start of the pack buffer
    weights: Pointer  # M × K, followed by the moments
    uses_dropout: bool


@inline_kernel
def get_workspace(job: TrainingJob, group_index: int, shard_index: int) -> Pointer:
    """Return a shard's workspace. It belongs to the shard, whichever thread claims that."""
    workspaces = align_to_cache_line(job.workspaces)
    return workspaces + (group_index * job.plan.shard_count + shard_index) * job.layout.size


@inline_kernel
def get_member_index(pack: Pack, lane: int) -> Any:
    """Return the index of the member in `lane`. Unused lanes repeat the last member."""
    return pack.member_indices[min(lane, pack.member_count - 1)]


@inline_kernel
def count_batch_rows(settings: MemberSettings, step: int) -> Any:
    """Return the number of rows in batch `step` of an epoch. The last batch may be smaller."""
    return min(settings.batch_size, settings.row_count - step * settings.batch_size)
