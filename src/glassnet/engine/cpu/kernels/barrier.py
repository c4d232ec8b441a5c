"""Synchronizes the threads of a group, which train one network together.

Each phase of a step is split into a fixed number of shards, and the result depends only on that
number. The leader publishes a phase, and every idle thread then claims shards, starting with the
one of its rank. The barrier waits for claimed shards to finish, never for threads to arrive, so a
worker thread that starts late or is preempted costs little.

A group's `barrier_state` is an int64 array. To avoid false sharing, it is divided into cache lines:

    line 0       the current phase, and its epoch and step
    line 1 + 2s  the last phase in which shard s was claimed
    line 2 + 2s  the last phase in which shard s was finished

Phases are numbered from 1 and only increase, so nothing is ever reset.
"""

from glassnet.engine.cpu import host
from glassnet.engine.cpu.compiler import inline_kernel
from glassnet.engine.cpu.simd.processor import (
    fetch_max,
    load_acquire,
    pause_spin_loop,
    store_release,
)
from glassnet.engine.cpu.simd.vectors import Pointer

SHUTDOWN_PHASE = -1  # tells the workers to return

# Indices into line 0.
PHASE, EPOCH, STEP = range(3)

_WORDS_PER_LINE = host.CACHE_LINE_BYTES // 8


def count_state_words(shard_count: int) -> int:
    """Return the length of one group's barrier state."""
    return (2 + 2 * shard_count) * _WORDS_PER_LINE


@inline_kernel
def publish_phase(barrier_state: Pointer, phase: int) -> None:
    """Start `phase`. The workers that observe it also observe the leader's earlier writes."""
    store_release(barrier_state + PHASE, phase)


@inline_kernel
def try_claim_shard(barrier_state: Pointer, shard_index: int, phase: int) -> bool:
    """Return True for exactly one caller per shard and phase."""
    claimed_phase = barrier_state + (1 + 2 * shard_index) * _WORDS_PER_LINE
    # The load avoids an atomic write, and with it a cache line transfer, for a claimed shard.
    return bool(load_acquire(claimed_phase) < phase and fetch_max(claimed_phase, phase) < phase)


@inline_kernel
def mark_shard_finished(barrier_state: Pointer, shard_index: int, phase: int) -> None:
    """Publish the results of a claimed shard to the leader."""
    store_release(barrier_state + (2 + 2 * shard_index) * _WORDS_PER_LINE, phase)


@inline_kernel
def wait_for_shards(barrier_state: Pointer, shard_count: int, phase: int) -> None:
    """Spin until every shard has finished `phase`."""
    for shard_index in range(shard_count):
        spin_count = 0
        while load_acquire(barrier_state + (2 + 2 * shard_index) * _WORDS_PER_LINE) < phase:
            pause_spin_loop(spin_count)
            spin_count += 1


@inline_kernel
def wait_for_next_phase(barrier_state: Pointer, previous_phase: int, stop_flag: Pointer) -> int:
    """Spin until the phase changes and return it; return SHUTDOWN_PHASE if `stop_flag` is set."""
    spin_count = 0
    while not load_acquire(stop_flag):
        phase: int = load_acquire(barrier_state + PHASE)
        if phase != previous_phase:
            return phase
        pause_spin_loop(spin_count)
        spin_count += 1
    return SHUTDOWN_PHASE
