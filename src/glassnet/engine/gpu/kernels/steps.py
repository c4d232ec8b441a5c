"""Plans training steps ahead: each batch's rows, dropout keys and hyperparameters.

All planned steps are computed in parallel. The kernels that train, which are sequential, then
only load them. A batch is one step of one member; its index is step · member_count + member.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from glassnet.engine.gpu.formulas import add_formula
from glassnet.engine.gpu.source import SourceModule
from glassnet.engine.interface import ALL_ROWS, SETTINGS_DTYPE
from glassnet.nn.hashing import apply_feistel_round, splitmix64
from glassnet.nn.optimizers import StepParameters, compute_batch_scales


class Step(NamedTuple):
    """The scalars of one batch: INTEGER_FIELD_COUNT integers, then floats."""

    row_count: tl.tensor  # 0 if the member has finished
    optimizer_id: tl.tensor
    cost_index: tl.tensor  # epoch · member_count + member
    steps_left: tl.tensor  # in the epoch, including this one
    records_weights: tl.tensor  # whether the end of the epoch writes to the weight history
    cost_fraction: tl.tensor  # the weight of this batch's cost in the epoch's
    dropout: tl.tensor
    bias_correction: tl.tensor
    # The fields of StepParameters and CostCoefficients:
    learning_rate: tl.tensor
    one_minus_beta1: tl.tensor
    one_minus_beta2: tl.tensor
    epsilon: tl.tensor
    step_number: tl.tensor
    loss_scale: tl.tensor
    l1: tl.tensor
    l2: tl.tensor
    weight_decay: tl.tensor


INTEGER_FIELD_COUNT = 5
RECORD_SIZE = 16  # the elements per batch in `step_integers` and in `step_floats`

_INTEGER_FIELDS = tl.constexpr(INTEGER_FIELD_COUNT)
_FLOAT_FIELDS = tl.constexpr(len(Step._fields) - INTEGER_FIELD_COUNT)
_RECORD_SIZE = tl.constexpr(RECORD_SIZE)
_SETTING_COUNT = tl.constexpr(SETTINGS_DTYPE.itemsize // 8)  # every field has 8 bytes
_ALL_ROWS = tl.constexpr(ALL_ROWS)


def _translate_formula(name: str, formula: Any, parameters: str, dtype: str) -> Any:
    module = SourceModule()
    add_formula(module, name, parameters.split(), formula, dtype)
    return getattr(module.load(), name)


_splitmix64 = _translate_formula("splitmix64", lambda x, math: splitmix64(x), "x", "uint64")
_apply_feistel_round = _translate_formula(
    "apply_feistel_round",
    lambda digit, base, other_digit, key, math: apply_feistel_round(digit, base, other_digit, key),
    "digit base other_digit key",
    "uint64",
)
_compute_batch_scales = _translate_formula(
    "compute_batch_scales",
    compute_batch_scales,
    "batch_size row_count mean_weight sums_loss averages_penalty",
    "float32",  # its constants are exact, and Triton promotes them for float64 operands
)
_compute_bias_correction = _translate_formula(
    "compute_bias_correction",
    lambda *values: StepParameters(*values[:-1]).compute_bias_correction(values[-1]),
    " ".join(StepParameters._fields),
    "float32",
)


@triton.jit
def load_step(step_integers_ptr: tl.tensor, step_floats_ptr: tl.tensor, batch: tl.tensor) -> Step:
    """Load the scalars of `batch`. The compiler removes the loads of unused fields."""
    integer_ptrs = step_integers_ptr + batch * _RECORD_SIZE
    float_ptrs = step_floats_ptr + batch * _RECORD_SIZE
    integers = [tl.load(integer_ptrs + index) for index in tl.tuple(range(_INTEGER_FIELDS))]
    floats = [tl.load(float_ptrs + index) for index in tl.tuple(range(_FLOAT_FIELDS))]
    return Step(*integers, *floats)


@triton.jit(
    do_not_specialize=[
        "member_count",
        "first_step",
        "step_count",
        "first_epoch",
        "epoch_count",
        "shuffle",
        "sums_loss",
        "averages_penalty",
        "has_multipliers",
        "records_weight_history",
    ]
)
def plan_steps(
    settings_ptr: tl.tensor,
    start_steps_ptr: tl.tensor,
    update_counts_ptr: tl.tensor,
    member_rows_ptr: tl.tensor,
    multipliers_ptr: tl.tensor,
    step_integers_ptr: tl.tensor,
    step_floats_ptr: tl.tensor,
    row_indices_ptr: tl.tensor,
    dropout_keys_ptr: tl.tensor,
    member_count: tl.int32,
    first_step: tl.int64,
    step_count: tl.int32,
    first_epoch: tl.int64,
    epoch_count: tl.int32,
    batch_capacity: tl.int32,
    shuffle: tl.int32,
    sums_loss: tl.int32,
    averages_penalty: tl.int32,
    has_multipliers: tl.int32,
    records_weight_history: tl.int32,
    HAS_DROPOUT: tl.constexpr,
    TILE_BATCHES: tl.constexpr,
    TILE_ROWS: tl.constexpr,
) -> None:
    """Plan the `step_count` steps that follow the first `first_step` of this training call.

    start_steps, update_counts: each member's progress at the start of the call.
    row_indices, dropout_keys: batches × `batch_capacity`. Padding repeats a row of the batch.
    TILE_ROWS: divides `batch_capacity`.
    """
    batch_tile = tl.program_id(0) // (batch_capacity // TILE_ROWS)
    row_tile = tl.program_id(0) % (batch_capacity // TILE_ROWS)
    batches = batch_tile * TILE_BATCHES + tl.arange(0, TILE_BATCHES)[:, None]
    positions = row_tile * TILE_ROWS + tl.arange(0, TILE_ROWS)[None, :]
    is_batch = batches < step_count * member_count
    members = batches % member_count
    settings = settings_ptr + members * _SETTING_COUNT

    row_count = _load_integer(settings, "row_count")
    batch_size = _load_integer(settings, "batch_size")
    steps_per_epoch = tl.cdiv(row_count, batch_size)
    completed_steps = first_step + batches // member_count
    total_steps = tl.load(start_steps_ptr + members) + completed_steps
    epoch = total_steps // steps_per_epoch
    epoch_step = total_steps - epoch * steps_per_epoch
    batch_start = epoch_step * batch_size
    is_active = is_batch & (epoch < epoch_count)
    batch_row_count = tl.minimum(batch_size, row_count - batch_start)
    update_count = tl.load(update_counts_ptr + members) + completed_steps

    seed = _load_integer(settings, "seed")
    rows = batch_start + tl.where(positions < batch_row_count, positions, 0)
    is_shuffled = (shuffle > 0) & (batch_size < row_count)
    rows = _shuffle_rows(rows, row_count, _derive_key(seed, first_epoch + epoch), is_shuffled)
    row_offset = _load_integer(settings, "row_offset")
    rows = tl.load(member_rows_ptr + row_offset + rows, row_offset != _ALL_ROWS, rows)
    offsets = batches.to(tl.int64) * batch_capacity + positions
    tl.store(row_indices_ptr + offsets, rows, is_batch)
    if HAS_DROPOUT:
        keys = _derive_key(_derive_key(~seed, update_count), positions) >> 40
        tl.store(dropout_keys_ptr + offsets, keys, is_batch)

    dtype: tl.constexpr = step_floats_ptr.dtype.element_ty
    schedule_index = _load_integer(settings, "schedule_offset") + total_steps
    is_scheduled = tl.where(is_active, has_multipliers, 0) > 0
    multiplier = tl.load(multipliers_ptr + schedule_index, is_scheduled, 1)
    loss_scale, penalty_scale = _compute_batch_scales(
        batch_row_count.to(dtype),
        row_count.to(dtype),
        _load_float(settings, "mean_weight", dtype),
        sums_loss,
        averages_penalty,
    )
    parameters = (
        _load_float(settings, "learning_rate", dtype) * multiplier,
        _load_float(settings, "one_minus_beta1", dtype),
        _load_float(settings, "one_minus_beta2", dtype),
        _load_float(settings, "epsilon", dtype),
        (update_count + 1).to(dtype),
    )
    step = Step(
        tl.where(is_active, batch_row_count, 0),
        _load_integer(settings, "optimizer_id"),
        epoch * member_count + members,
        steps_per_epoch - epoch_step,
        records_weight_history,
        tl.where(sums_loss > 0, 1, batch_row_count.to(dtype) / row_count.to(dtype)),
        _load_float(settings, "dropout", dtype),
        _compute_bias_correction(*parameters),
        *parameters,
        loss_scale,
        _load_float(settings, "l1", dtype) * penalty_scale,
        _load_float(settings, "l2", dtype) * penalty_scale,
        _load_float(settings, "weight_decay", dtype),
    )
    if row_tile == 0:
        records = batches * _RECORD_SIZE
        for index in tl.static_range(_INTEGER_FIELDS):
            tl.store(step_integers_ptr + records + index, step[index], is_batch)
        for index in tl.static_range(_FLOAT_FIELDS):
            tl.store(step_floats_ptr + records + index, step[_INTEGER_FIELDS + index], is_batch)


@triton.jit
def _shuffle_rows(
    rows: tl.tensor, row_count: tl.tensor, key: tl.tensor, is_shuffled: tl.tensor
) -> tl.tensor:
    """Map positions in an epoch to rows, with the CPU engine's permutation of `row_count`."""
    low_base = tl.sqrt(row_count.to(tl.float64)).to(tl.int64)
    high_base = tl.cdiv(row_count, low_base).to(tl.uint64)
    high = (rows.to(tl.uint32) // low_base.to(tl.uint32)).to(tl.uint64)
    low_base = low_base.to(tl.uint64)
    low = rows.to(tl.uint64) - high * low_base
    key2 = _derive_key(key, 2)
    key3 = _derive_key(key, 3)
    key4 = _derive_key(key, 4)
    is_pending = is_shuffled & (rows >= 0)
    # The two digits can exceed row_count, so repeat until all are in range (cycle walking).
    while tl.max(is_pending.to(tl.int32)) > 0:
        high = _apply_feistel_round(high, high_base, low, key)
        low = _apply_feistel_round(low, low_base, high, key2)
        high = _apply_feistel_round(high, high_base, low, key3)
        low = _apply_feistel_round(low, low_base, high, key4)
        rows = tl.where(is_pending, (high * low_base + low).to(tl.int64), rows)
        is_pending = rows >= row_count
    return rows


@triton.jit
def _derive_key(seed: tl.tensor, counter: tl.tensor) -> tl.tensor:
    """Hash `seed` and `counter` into the uint64 key of a random stream."""
    return _splitmix64(_splitmix64(seed.to(tl.uint64)) + tl.cast(counter, tl.uint64))


@triton.constexpr_function
def _get_setting_index(name: str) -> int:
    return (SETTINGS_DTYPE.names or ()).index(name)


@triton.jit
def _load_integer(settings: tl.tensor, name: tl.constexpr) -> tl.tensor:
    return tl.load(settings + _get_setting_index(name))


@triton.jit
def _load_float(settings: tl.tensor, name: tl.constexpr, dtype: tl.constexpr) -> tl.tensor:
    return _load_integer(settings, name).to(tl.float64, bitcast=True).to(dtype)
