"""Weight gradients, weight updates and costs.

`update_weights` is generated: it applies the optimizers of `glassnet.nn` to a tile. The kernels
here serve the layered design, whose weight vectors are padded. `totals` is slots × members: each
program adds its part of a member's cost to a slot of its own, so that the sum is reproducible.
"""

import triton
import triton.language as tl

from glassnet.engine.gpu.kernels.steps import Step, load_step
from glassnet.engine.gpu.kernels.tiles import accumulate, multiply_from_memory

CHUNK_SIZE = 1024  # the weights that one program of `update_chunks` updates
CHUNK_FIELDS = (
    "offset",
    "size",
    "gradient_offset",  # of the first member's first partial sum
    "partial_count",
    "partial_stride",
    "layer_index",
    "is_penalized",
)

_CHUNK_SIZE = tl.constexpr(CHUNK_SIZE)
_CHUNK_FIELD_COUNT = tl.constexpr(len(CHUNK_FIELDS))
_CONCURRENT_LOADS = tl.constexpr(8)


@triton.jit
def load_state(
    weights_ptr: tl.tensor,
    moments_ptr: tl.tensor,
    member: tl.tensor,
    weight_count: tl.tensor,
    offsets: tl.tensor,
    mask: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """Return the member's weights and their two moments at `offsets`; zeros outside `mask`."""
    moments_ptr += 2 * member * weight_count
    return (
        tl.load(weights_ptr + member * weight_count + offsets, mask, 0),
        tl.load(moments_ptr + offsets, mask, 0),
        tl.load(moments_ptr + weight_count + offsets, mask, 0),
    )


@triton.jit
def store_state(
    weights_ptr: tl.tensor,
    moments_ptr: tl.tensor,
    member: tl.tensor,
    weight_count: tl.tensor,
    offsets: tl.tensor,
    mask: tl.tensor,
    state: tl.tuple,
) -> None:
    """Invert `load_state`."""
    moments_ptr += 2 * member * weight_count
    tl.store(weights_ptr + member * weight_count + offsets, state[0], mask)
    tl.store(moments_ptr + offsets, state[1], mask)
    tl.store(moments_ptr + weight_count + offsets, state[2], mask)


@triton.jit
def finish_epoch(
    weight_history_ptr: tl.tensor,
    step: Step,
    weight_count: tl.tensor,
    offsets: tl.tensor,
    mask: tl.tensor,
    state: tl.tuple,
) -> tl.tensor:
    """Record the weights if requested. Return a term of the cost: NaN after an overflow, else 0."""
    if step.records_weights:
        snapshot_ptr = weight_history_ptr + step.cost_index.to(tl.int64) * weight_count
        tl.store(snapshot_ptr + offsets, state[0], mask)
    return tl.sum(tl.where(mask, 0 * state[0] + 0 * state[2], 0))  # 0 * inf is NaN


@triton.jit
def add_cost(costs_ptr: tl.tensor, step: Step, cost: tl.tensor) -> None:
    """Add a batch's `cost` to its epoch's. Only one program adds to a member's costs."""
    # Unlike a load and a store, this does not wait for memory.
    tl.atomic_add(costs_ptr + step.cost_index, cost * step.cost_fraction, sem="relaxed")


@triton.jit(do_not_specialize=["shard_size", "block_size", "block_start"])
def accumulate_weight_gradient(
    deltas_ptr: tl.tensor,
    inputs_ptr: tl.tensor,
    gradient_ptr: tl.tensor,
    block_size: tl.int32,
    shard_size: tl.int32,
    block_start: tl.int32,
    NEURONS: tl.constexpr,
    INPUTS: tl.constexpr,
    TILE_NEURONS: tl.constexpr,
    TILE_INPUTS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Add a block's gradient to `gradient`: members × shards × NEURONS × INPUTS.

    A shard is `shard_size` rows of the block. Shards add parallelism to a matrix with few tiles.
    """
    shard_start = tl.program_id(1) * shard_size
    member, _, offsets, gradient = _compute_gradient_tile(
        deltas_ptr,
        inputs_ptr,
        block_size,
        shard_start,
        tl.minimum(shard_size, block_size - shard_start),
        NEURONS,
        INPUTS,
        TILE_NEURONS,
        TILE_INPUTS,
        TILE_DEPTH,
        PRECISION,
    )
    gradient_ptr += (member * tl.num_programs(1) + tl.program_id(1)) * (NEURONS * INPUTS)
    accumulate(gradient_ptr + offsets, gradient.to(gradient_ptr.dtype.element_ty), block_start)


@triton.jit(
    do_not_specialize=["member_count", "layer_index", "block_size"],
    do_not_specialize_on_alignment=["totals_ptr"],
)
def update_matrix(
    deltas_ptr: tl.tensor,
    inputs_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    operand_weights_ptr: tl.tensor,
    moments_ptr: tl.tensor,
    weight_history_ptr: tl.tensor,
    layer_rates_ptr: tl.tensor,
    step_integers_ptr: tl.tensor,
    step_floats_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    member_count: tl.int32,
    weight_count: tl.int32,
    offset: tl.int32,
    layer_index: tl.int32,
    block_size: tl.int32,
    update_weights: tl.constexpr,
    IS_PENALIZED: tl.constexpr,
    NEURONS: tl.constexpr,
    INPUTS: tl.constexpr,
    TILE_NEURONS: tl.constexpr,
    TILE_INPUTS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Update the matrix at `offset` from a batch in one block. The gradient stays in registers."""
    member, tile, offsets, gradient = _compute_gradient_tile(
        deltas_ptr,
        inputs_ptr,
        block_size,
        0,
        block_size,
        NEURONS,
        INPUTS,
        TILE_NEURONS,
        TILE_INPUTS,
        TILE_DEPTH,
        PRECISION,
    )
    step = load_step(step_integers_ptr, step_floats_ptr, member)
    if step.row_count > 0:
        cost = _update_in_memory(
            (weights_ptr, operand_weights_ptr, moments_ptr, weight_history_ptr),
            member,
            weight_count,
            offset + offsets,
            tl.full(offsets.shape, True, tl.int1),
            gradient.to(weights_ptr.dtype.element_ty),
            IS_PENALIZED,
            tl.load(layer_rates_ptr + layer_index),
            step,
            update_weights,
        )
        tl.store(totals_ptr + tile * member_count + member, cost)


@triton.jit(
    do_not_specialize=["member_count", "chunk_count"], do_not_specialize_on_alignment=["totals_ptr"]
)
def update_chunks(
    chunks_ptr: tl.tensor,
    gradients_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    operand_weights_ptr: tl.tensor,
    moments_ptr: tl.tensor,
    weight_history_ptr: tl.tensor,
    layer_rates_ptr: tl.tensor,
    step_integers_ptr: tl.tensor,
    step_floats_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    member_count: tl.int32,
    chunk_count: tl.int32,
    weight_count: tl.int32,
    update_weights: tl.constexpr,
) -> None:
    """Update the weights whose gradients are in memory, as partial sums.

    chunks: `chunk_count` records of CHUNK_FIELDS. Offsets, sizes and strides are multiples of 16.
    """
    member = (tl.program_id(0) // chunk_count).to(tl.int64)
    chunk_index = tl.program_id(0) % chunk_count
    step = load_step(step_integers_ptr, step_floats_ptr, member)
    if step.row_count > 0:
        chunk_ptr = chunks_ptr + chunk_index * _CHUNK_FIELD_COUNT
        indices = tl.arange(0, _CHUNK_SIZE)
        offsets = tl.max_contiguous(tl.multiple_of(tl.load(chunk_ptr), 16) + indices, 4)
        size = tl.multiple_of(tl.load(chunk_ptr + 1), 16)
        gradient_offset = tl.multiple_of(tl.load(chunk_ptr + 2), 16)
        partial_count = tl.load(chunk_ptr + 3)
        partial_stride = tl.multiple_of(tl.load(chunk_ptr + 4), 16)

        gradients_ptr += gradient_offset + member * partial_count * partial_stride
        gradient = tl.full((_CHUNK_SIZE,), 0, gradients_ptr.dtype.element_ty)
        for start in range(0, partial_count, _CONCURRENT_LOADS):
            for index in tl.static_range(_CONCURRENT_LOADS):
                pointers = gradients_ptr + (start + index) * partial_stride + indices
                partial_size = size * (start + index < partial_count).to(size.dtype)
                gradient += tl.load(pointers, indices < partial_size, 0)

        cost = _update_in_memory(
            (weights_ptr, operand_weights_ptr, moments_ptr, weight_history_ptr),
            member,
            weight_count,
            offsets,
            indices < size,
            gradient,
            tl.load(chunk_ptr + 6).to(gradient.dtype),
            tl.load(layer_rates_ptr + tl.load(chunk_ptr + 5)),
            step,
            update_weights,
        )
        tl.store(totals_ptr + chunk_index * member_count + member, cost)


@triton.jit(do_not_specialize=["step_count", "slot_count"])
def record_costs(
    totals_ptr: tl.tensor,
    costs_ptr: tl.tensor,
    step_integers_ptr: tl.tensor,
    step_floats_ptr: tl.tensor,
    step_count: tl.int32,
    slot_count: tl.int32,
) -> None:
    """Add `totals` (steps × slots × members) to `costs`, with one program per member."""
    member = tl.program_id(0).to(tl.int64)
    member_count = tl.num_programs(0)
    for step_index in range(step_count):
        step = load_step(step_integers_ptr, step_floats_ptr, step_index * member_count + member)
        if step.row_count > 0:
            totals = tl.full((_CHUNK_SIZE,), 0, tl.float64)
            for start in range(0, slot_count, _CHUNK_SIZE):
                slots = start + tl.arange(0, _CHUNK_SIZE)
                offsets = (step_index * slot_count + slots).to(tl.int64) * member_count + member
                totals += tl.load(totals_ptr + offsets, slots < slot_count, 0)
            add_cost(costs_ptr, step, tl.sum(totals))


@triton.jit
def _compute_gradient_tile(
    deltas_ptr: tl.tensor,
    inputs_ptr: tl.tensor,
    block_size: tl.tensor,
    first_row: tl.tensor,
    row_count: tl.tensor,
    NEURONS: tl.constexpr,
    INPUTS: tl.constexpr,
    TILE_NEURONS: tl.constexpr,
    TILE_INPUTS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Return this program's member, tile index, offsets in the matrix, and flat tile of δᵀ x."""
    tiles_per_row: tl.constexpr = INPUTS // TILE_INPUTS
    tile_count: tl.constexpr = NEURONS // TILE_NEURONS * tiles_per_row
    member = (tl.program_id(0) // tile_count).to(tl.int64)
    tile = tl.program_id(0) % tile_count
    first_neuron = tile // tiles_per_row * TILE_NEURONS
    first_input = tile % tiles_per_row * TILE_INPUTS
    neurons = first_neuron + tl.arange(0, TILE_NEURONS)[:, None]
    inputs = first_input + tl.arange(0, TILE_INPUTS)[None, :]
    row = member * block_size + first_row
    gradient = multiply_from_memory(
        deltas_ptr + row * NEURONS + neurons,
        NEURONS,
        inputs_ptr + row * INPUTS + inputs,
        INPUTS,
        row_count,
        TILE_DEPTH,
        PRECISION,
    )
    # For a matrix, Triton would convert the weights and their moments to the gradient's layout and
    # back; a vector is converted instead. `max_contiguous` gives all dtypes one layout.
    indices = tl.arange(0, TILE_NEURONS * TILE_INPUTS)
    offsets = indices // TILE_INPUTS * INPUTS + indices % TILE_INPUTS
    first_offset = (first_neuron * INPUTS + first_input).to(tl.int64)
    return member, tile, tl.max_contiguous(first_offset + offsets, 4), tl.ravel(gradient)


@triton.jit
def _update_in_memory(
    buffers: tl.tuple,
    member: tl.tensor,
    weight_count: tl.tensor,
    offsets: tl.tensor,
    mask: tl.tensor,
    gradient: tl.tensor,
    penalty_mask: tl.tensor,
    layer_rate: tl.tensor,
    step: Step,
    update_weights: tl.constexpr,
) -> tl.tensor:
    """Update the member's weights at `offsets`, and return their part of the batch's cost."""
    weights_ptr, operand_weights_ptr, moments_ptr, weight_history_ptr = buffers
    state = load_state(weights_ptr, moments_ptr, member, weight_count, offsets, mask)
    tl.debug_barrier()  # in a small tile, several threads load the element that one stores
    state, cost = update_weights(gradient, state, penalty_mask, layer_rate, step)
    store_state(weights_ptr, moments_ptr, member, weight_count, offsets, mask, state)
    if operand_weights_ptr.dtype != weights_ptr.dtype:
        tl.store(operand_weights_ptr + member * weight_count + offsets, state[0], mask)
    if step.steps_left == 1:
        cost += finish_epoch(weight_history_ptr, step, weight_count, offsets, mask, state)
    return cost
