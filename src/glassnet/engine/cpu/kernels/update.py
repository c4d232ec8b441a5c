"""The second phase of a training step: the optimizer's update of one shard of the weights.

Shapes: M weights per member, K members per pack. Weights, moments and gradients are M × K.

The gradient phase splits the batch's rows into shards; this phase splits the weights instead.
"""

from glassnet.engine.cpu.compiler import inline_kernel
from glassnet.engine.cpu.kernels.training_job import (
    EPSILON,
    L1,
    L2,
    LEARNING_RATE,
    MEAN_WEIGHT,
    ONE_MINUS_BETA1,
    ONE_MINUS_BETA2,
    UPDATE_COUNT,
    WEIGHT_DECAY,
    Pack,
    TrainingJob,
    count_batch_rows,
    get_workspace,
)
from glassnet.engine.cpu.kernels.workspace import split_range
from glassnet.engine.cpu.simd.formulas import specialize_per_formula, vectorize_formulas
from glassnet.engine.cpu.simd.vectors import (
    Pointer,
    broadcast,
    get_vector_width,
    load,
    load_bytes,
    prefetch_for_read,
    prefetch_for_write,
    store,
)
from glassnet.engine.cpu.update_variants import UPDATE_VARIANTS
from glassnet.nn.optimizers import (
    CostCoefficients,
    StepParameters,
    WeightState,
    compute_batch_scales,
)

_PREFETCH_DISTANCE = 512  # in elements; the other shards' gradients are in other cores' caches

_update_weight = vectorize_formulas(*UPDATE_VARIANTS, result_count=4)
_compute_batch_scales = vectorize_formulas(compute_batch_scales, result_count=2)


@inline_kernel
def update_shard_weights(
    job: TrainingJob, pack: Pack, shard_index: int, epoch: int, step: int, completed_steps: int
) -> None:
    """Update a shard of the pack's weights and moments; write their penalty to its workspace.

    step: the index of the batch in `epoch`.
    completed_steps: the number of steps that the pack has taken in this job.
    """
    layout = job.layout
    config = job.config
    settings = config.settings[pack.member_indices[0]]
    workspace = get_workspace(job, pack.group_index, shard_index)
    batch_size = count_batch_rows(settings, step)
    multiplier = 1.0
    if job.has_schedule:
        steps_per_epoch = (settings.row_count + settings.batch_size - 1) // settings.batch_size
        epoch_offset = settings.schedule_offset + (epoch - job.first_epoch) * steps_per_epoch
        multiplier = job.learning_rate_multipliers[epoch_offset + step]

    vector_width = get_vector_width(workspace)
    element_count = layout.weight_count * layout.pack_size
    start, end = split_range(element_count, shard_index, job.plan.shard_count, vector_width)
    # One pass over the weights per vector of members, whose hyperparameters are then loop
    # invariants. A single member takes one pass, with the same values in every lane.
    for lane in range(0, layout.pack_size, vector_width):
        hyperparameters = pack.hyperparameters + lane
        stride = job.plan.hyperparameter_stride
        step_parameters = StepParameters(
            learning_rate=load(hyperparameters + LEARNING_RATE * stride) * multiplier,
            one_minus_beta1=load(hyperparameters + ONE_MINUS_BETA1 * stride),
            one_minus_beta2=load(hyperparameters + ONE_MINUS_BETA2 * stride),
            epsilon=load(hyperparameters + EPSILON * stride),
            step_number=load(hyperparameters + UPDATE_COUNT * stride) + (completed_steps + 1),
        )
        mean_weight = load(hyperparameters + MEAN_WEIGHT * stride)
        loss_scale, penalty_scale = _compute_batch_scales(
            batch_size, settings.row_count, mean_weight, config.sums_loss, config.averages_penalty
        )
        coefficients = CostCoefficients(
            loss_scale=loss_scale,
            l1=penalty_scale * load(hyperparameters + L1 * stride),
            l2=penalty_scale * load(hyperparameters + L2 * stride),
            weight_decay=load(hyperparameters + WEIGHT_DECAY * stride),
        )
        penalty_sums = workspace + layout.penalties_offset + lane
        _update_weight_range(
            config.variant_indices[settings.optimizer_id],
            job,
            pack,
            start + lane,
            end,
            step_parameters,
            coefficients,
            penalty_sums,
        )


@specialize_per_formula(UPDATE_VARIANTS)
def _update_weight_range(
    variant_index: int,
    job: TrainingJob,
    pack: Pack,
    start: int,
    end: int,
    step_parameters: StepParameters,
    coefficients: CostCoefficients,
    penalty_sums: Pointer,
) -> None:
    """Update the elements from `start` to `end`, and store one vector of `penalty_sums`.

    Summing the shards' gradients, adding the penalty and applying the optimizer are fused, so that
    each array is read once.
    """
    layout = job.layout
    config = job.config
    weights = pack.weights
    first_moments = weights + job.plan.state_stride
    second_moments = weights + 2 * job.plan.state_stride
    gradients = get_workspace(job, pack.group_index, 0) + layout.gradient_offset
    penalty_sum = broadcast(weights, 0.0)
    stride = max(layout.pack_size, get_vector_width(weights))
    i = start
    while i < end:
        # The shards are added in a fixed order, so the sum does not depend on thread timing.
        g = load(gradients + i)
        for shard_index in range(1, job.plan.shard_count):
            shard_gradient = gradients + shard_index * layout.size + i
            g += load(shard_gradient)
            prefetch_for_read(shard_gradient + _PREFETCH_DISTANCE)
        prefetch_for_read(gradients + i + _PREFETCH_DISTANCE)
        prefetch_for_write(weights + i + _PREFETCH_DISTANCE)
        weight = WeightState(
            value=load(weights + i),
            first_moment=load(first_moments + i),
            second_moment=load(second_moments + i),
            penalty_mask=load_bytes(weights, config.penalty_mask + (i & config.penalty_index_mask)),
            layer_rate=load(config.layer_rates + (i & config.layer_rates_index_mask)),
        )
        new_value, first_moment, second_moment, penalty = _update_weight(
            variant_index, g, weight, step_parameters, coefficients
        )
        store(weights + i, new_value)
        store(first_moments + i, first_moment)
        store(second_moments + i, second_moment)
        penalty_sum += penalty
        i += stride
    store(penalty_sums, penalty_sum)
