"""The operation that modifies weights: builds a `TrainingJob` and runs the training kernel."""

from itertools import pairwise
from typing import Any

import numpy as np

from glassnet.engine.cpu import arguments, host
from glassnet.engine.cpu.arguments import ALIGNMENT_PADDING
from glassnet.engine.cpu.kernels import barrier
from glassnet.engine.cpu.kernels.epochs import run_training
from glassnet.engine.cpu.kernels.matrices import MIN_BFLOAT16_SIZE
from glassnet.engine.cpu.kernels.training_job import (
    HYPERPARAMETER_COUNT,
    STATE_VECTOR_COUNT,
    ExecutionPlan,
    KernelConfig,
    KernelState,
    TrainingJob,
)
from glassnet.engine.cpu.linking import create_linked_layout
from glassnet.engine.cpu.strategy import choose_strategy, estimate_seconds
from glassnet.engine.cpu.threads import run_kernel
from glassnet.engine.cpu.update_variants import select_update_variants
from glassnet.engine.cpu.workspace_layout import WorkspaceLayout
from glassnet.engine.interface import (
    Dataset,
    EpochRange,
    PollCallback,
    TrainingConfig,
    TrainingState,
    count_steps_per_epoch,
)
from glassnet.nn.architecture import Architecture
from glassnet.utils.integers import ceil_divide, round_up
from glassnet.utils.typing import Array


class Trainer:
    """Implements `interface.Trainer`. It reuses its buffers while the sizes of a job are unchanged.

    max_threads: None for all cores.
    """

    def __init__(
        self,
        architecture: Architecture,
        state: TrainingState,
        config: TrainingConfig,
        max_threads: int | None,
    ) -> None:
        self.architecture = architecture
        self.state = state
        self.config = config
        self.max_threads = max_threads or host.CORE_COUNT
        self._cache_key: object = None

    def train_epochs(
        self, dataset: Dataset, epoch_range: EpochRange, poll: PollCallback | None = None
    ) -> tuple[Array, Array]:
        """Return the costs (epochs × members) and the weight history (epochs × members × M)."""
        weights = self.state.weights
        settings = self.config.settings
        member_count = len(epoch_range.member_indices)
        batch_size = max(settings["batch_size"].tolist())
        is_sparse = arguments.uses_sparse_kernels(self.architecture, dataset.x)
        allows_packing = (
            len(settings) > 1
            and isinstance(dataset.x, np.ndarray)
            and self._can_run_in_lockstep(epoch_range.member_indices)
        )
        cache_key = (batch_size, member_count, allows_packing, is_sparse, dataset.row_count)
        if cache_key != self._cache_key:
            self._cache_key = None  # an exception below must not leave mismatched buffers in use
            self._prepare_buffers(batch_size, member_count, allows_packing, is_sparse)
            population_seconds = estimate_epoch_seconds(self.architecture, dataset, settings)
            self._epoch_seconds = population_seconds * member_count / len(settings)
            self._cache_key = cache_key

        plan = self._plan
        epoch_count = epoch_range.epoch_count
        history_length = epoch_count if epoch_range.records_weight_history else 0
        barrier_word_count = plan.group_count * plan.barrier_stride + ALIGNMENT_PADDING
        # Calling the class would copy the keywords into a dict, which doubles the cost.
        job = TrainingJob.__new__(
            TrainingJob,
            layout=self._layout,
            state=self._kernel_state,
            config=self._kernel_config,
            plan=plan,
            workspaces=self._workspaces,
            pack_buffers=self._pack_buffers,
            dataset=arguments.create_kernel_dataset(self.architecture, weights.dtype, dataset),
            member_indices=epoch_range.member_indices,
            member_count=member_count,
            first_epoch=epoch_range.first_epoch,
            epoch_count=epoch_count,
            learning_rate_multipliers=epoch_range.learning_rate_multipliers,
            has_schedule=epoch_range.learning_rate_multipliers.size > 0,
            costs=np.empty((epoch_count, member_count)),
            weight_history=np.empty(
                (history_length, member_count, weights.shape[1]), weights.dtype
            ),
            records_weight_history=epoch_range.records_weight_history,
            barrier_states=np.zeros(barrier_word_count, np.int64),
            stop_flag=np.zeros(1, np.int64),
        )
        run_kernel(
            run_training,
            job,
            min_threads=plan.group_count,
            max_threads=plan.group_count * plan.shard_count,
            estimated_seconds=epoch_count * self._epoch_seconds,
            poll=poll,
        )
        return job.costs, job.weight_history

    def _prepare_buffers(
        self, batch_size: int, member_count: int, allows_packing: bool, is_sparse: bool
    ) -> None:
        """Create the fields of a `TrainingJob` that are reused between calls."""
        state = self.state
        dtype = state.weights.dtype
        population_size = len(self.config.settings)
        strategy = choose_strategy(
            self.architecture, dtype, population_size, batch_size, self.max_threads, allows_packing
        )
        pack_size = strategy.pack_size
        self._layout = create_linked_layout(
            self.architecture,
            self.config.loss,
            dtype,
            block_size=strategy.block_size,
            pack_size=pack_size,
            needs_gradients=True,
            is_sparse=is_sparse,
            uses_bfloat16=_allows_bfloat16(dtype, self.config),
        )
        self._kernel_state = KernelState(
            weights=state.weights, moments=state.moments, progress=state.progress
        )
        self._kernel_config = _create_kernel_config(
            self.architecture, self.config, dtype, self._layout
        )
        plan = ExecutionPlan(
            group_count=min(strategy.group_count, ceil_divide(member_count, pack_size)),
            shard_count=strategy.shard_count,
            barrier_stride=barrier.count_state_words(strategy.shard_count),
            hyperparameter_stride=max(pack_size, ALIGNMENT_PADDING),
            state_stride=round_up(self._layout.weight_count * pack_size, ALIGNMENT_PADDING),
        )
        self._plan = plan
        self._workspaces = arguments.allocate_uninitialized(
            plan.group_count * plan.shard_count * self._layout.size, dtype
        )
        pack_buffer_size = (
            HYPERPARAMETER_COUNT * plan.hyperparameter_stride
            + STATE_VECTOR_COUNT * plan.state_stride
        )
        self._pack_buffers = arguments.allocate_uninitialized(
            plan.group_count * pack_buffer_size, dtype
        )

    def _can_run_in_lockstep(self, member_indices: Array) -> bool:
        """Return whether the members take the same steps, which packing requires."""
        # The settings of the whole population are compared, so that a subset of the members
        # trains exactly as it would with the others.
        settings = self.config.settings
        fields = (
            settings["optimizer_id"],
            settings["batch_size"],
            settings["row_count"],
            self.state.progress["step"][member_indices],
        )
        return not any(np.ptp(values) for values in fields)


def get_training_precision(
    architecture: Architecture,
    dtype: np.dtype[Any],
    config: TrainingConfig,
    max_threads: int | None,
) -> str:
    """Return "bfloat16" if a product is large enough to use it, and else the name of `dtype`."""
    if not _allows_bfloat16(dtype, config):
        return dtype.name
    batch_size = int(config.settings["batch_size"].max())
    thread_count = max_threads or host.CORE_COUNT
    strategy = choose_strategy(
        architecture, dtype, len(config.settings), batch_size, thread_count, False
    )
    row_count = min(strategy.block_size, ceil_divide(batch_size, strategy.shard_count))
    sizes = (
        min(1 + inputs, neurons, row_count) for inputs, neurons in pairwise(architecture.sizes)
    )
    return "bfloat16" if max(sizes) >= MIN_BFLOAT16_SIZE else dtype.name


def _allows_bfloat16(dtype: np.dtype[Any], config: TrainingConfig) -> bool:
    return config.precision == "bfloat16" and host.HAS_BFLOAT16 and dtype == np.float32


def estimate_epoch_seconds(architecture: Architecture, dataset: Dataset, settings: Array) -> float:
    """Roughly estimate the single-core time to train every member of `settings` for one epoch."""
    return estimate_seconds(
        architecture,
        dataset.x.dtype,
        row_count=sum(settings["row_count"].tolist()),
        step_count=sum(count_steps_per_epoch(settings).tolist()),
        is_sparse=arguments.uses_sparse_kernels(architecture, dataset.x),
    )


def _create_kernel_config(
    architecture: Architecture,
    config: TrainingConfig,
    dtype: np.dtype[Any],
    layout: WorkspaceLayout,
) -> KernelConfig:
    def convert_order(values: Array) -> Array:
        """Arrange one value per weight like a pack's weights; see `kernels/weight_order.py`."""
        if layout.is_transposed:
            first_matrix = architecture.get_matrices(values)[0]
            values = np.concatenate([first_matrix.T.ravel(), values[first_matrix.size :]])
        result = np.zeros(len(values) * layout.pack_size + ALIGNMENT_PADDING, values.dtype)
        result[:-ALIGNMENT_PADDING].reshape(len(values), -1)[:] = values[:, None]
        return result

    # Where per-weight values make no difference, one vector of ones is broadcast to all weights.
    layer_rates = np.ones(ALIGNMENT_PADDING, dtype)
    if config.layer_rates:
        layer_rates = convert_order(
            architecture.expand_per_weight(config.layer_rates).astype(dtype)
        )
    has_penalty = any(config.settings[name].any() for name in ("l1", "l2", "weight_decay"))
    penalty_mask = np.ones(ALIGNMENT_PADDING, np.int8)
    if has_penalty:
        penalty_mask = convert_order(architecture.penalty_mask.view(np.int8))
    return KernelConfig(
        settings=config.settings,
        row_indices=config.row_indices,
        sums_loss=config.sums_loss,
        averages_penalty=config.averages_penalty,
        shuffle=config.shuffle,
        variant_indices=select_update_variants(config),
        layer_rates=layer_rates,
        layer_rates_index_mask=-1 if config.layer_rates else 0,
        penalty_mask=penalty_mask,
        penalty_index_mask=-1 if has_penalty else 0,
    )
