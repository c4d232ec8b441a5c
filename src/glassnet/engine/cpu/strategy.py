"""Chooses how to distribute a job over SIMD lanes and threads.

The choice depends only on sizes, never on a measured time, so results are reproducible.

    pack          members that are computed together, one per SIMD lane
    thread group  the threads that work on one pack at a time
    shard         one thread's part of a batch
    block         the rows of a shard that are in the workspace at the same time
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from glassnet.engine.cpu.workspace_layout import VECTORS_PER_PACK, count_vector_lanes
from glassnet.nn.architecture import Architecture
from glassnet.nn.stages import Parameter
from glassnet.utils.integers import ceil_divide, round_up

# Work is measured in multiply-adds per batch: weight count × batch size.
_MAX_PACKED_WORK = 4000  # above this, a single member fills the vectors well enough
_MAX_PACKED_BATCH_SIZE = 32
_MIN_SHARD_WORK = 100_000  # below this, two barriers per step cost more than a thread saves
_MIN_SHARD_SIZE = 16
_MAX_BLOCK_SIZE = 128


class Strategy(NamedTuple):
    """The sizes of the units that the module docstring defines."""

    pack_size: int  # members per pack; 1 if members are not packed
    group_count: int
    shard_count: int  # per batch
    block_size: int  # rows per block


@lru_cache(maxsize=64)
def choose_strategy(
    architecture: Architecture,
    dtype: np.dtype[Any],
    member_count: int,
    batch_size: int,
    thread_count: int,
    allows_packing: bool,
) -> Strategy:
    """Pack tiny networks; otherwise use threads for members first, and the rest for shards."""
    lane_count = count_vector_lanes(dtype)
    work = architecture.weight_count * batch_size
    pack_size = VECTORS_PER_PACK * lane_count
    if (
        allows_packing
        and not _reads_scalar_parameters(architecture)
        and member_count >= pack_size // 2
        and batch_size <= _MAX_PACKED_BATCH_SIZE
        and work <= _MAX_PACKED_WORK
    ):
        return Strategy(
            pack_size=pack_size,
            group_count=min(thread_count, ceil_divide(member_count, pack_size)),
            shard_count=1,
            block_size=batch_size,
        )
    group_count = min(thread_count, member_count)
    max_useful_shards = min(work // _MIN_SHARD_WORK, batch_size // _MIN_SHARD_SIZE)
    shard_count = max(1, min(thread_count // group_count, max_useful_shards))
    return Strategy(
        pack_size=1,
        group_count=group_count,
        shard_count=shard_count,
        block_size=_choose_block_size(ceil_divide(batch_size, shard_count), lane_count),
    )


def _reads_scalar_parameters(architecture: Architecture) -> bool:
    """Return whether a formula broadcasts a parameter to all lanes, which a pack cannot share."""
    return bool(architecture.embeddings) or any(
        isinstance(operand, Parameter)
        for stage in architecture.stages.forward
        for operand in stage.inputs
    )


def _choose_block_size(shard_size: int, lane_count: int) -> int:
    """Split a shard evenly, into blocks that fit in the cache but amortize reading the weights."""
    block_count = ceil_divide(shard_size, _MAX_BLOCK_SIZE)
    return round_up(ceil_divide(shard_size, block_count), lane_count)


def estimate_seconds(
    architecture: Architecture,
    dtype: np.dtype[Any],
    row_count: int,
    step_count: int,
    is_sparse: bool,
) -> float:
    """Roughly estimate the single-core time to process `row_count` rows.

    step_count: the number of training steps that the rows are split into; 0 for a forward pass.
    is_sparse: the first layer uses the sparse kernels.
    """
    weight_count = architecture.weight_count
    multiply_adds: float = weight_count
    elementwise_count = sum(architecture.sizes) + 2 * len(architecture.embeddings)
    if is_sparse:
        multiply_adds -= 0.8 * architecture.layer_offsets[1]
        elementwise_count -= architecture.sizes[0]
    seconds_per_row = multiply_adds * 2.5e-11 + elementwise_count * 3e-10
    float32_seconds = row_count * seconds_per_row + step_count * weight_count * 1e-10
    forward_seconds = float32_seconds * dtype.itemsize / 4
    if not step_count:
        return forward_seconds
    # Training runs three matrix products per layer instead of one.
    return 3 * forward_seconds + step_count * 4e-7
