"""The engine protocol and its data types.

Callers validate values; engines check only shapes and indices.

Shapes: P is the number of members, M the number of weights per member, and N the number of rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from glassnet.nn.architecture import Architecture
from glassnet.nn.losses import LossConfig
from glassnet.nn.stages import Tensor
from glassnet.utils.typing import Array

# Every engine's kernels contain these activations and losses. Any other formula is
# compiled when a network first uses it, so that it costs other networks no compile time.
INLINED_ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu", "leaky_relu", "silu", "gelu", "exp")
INLINED_LOSSES = (
    "binary_log_loss",
    "multiclass_log_loss",
    "squared_error",
    "poisson",
    "absolute_error",
    "huber",
    "quantile",
)

# The training settings of one member.
SETTINGS_DTYPE = np.dtype(
    [
        ("seed", "u8"),
        ("optimizer_id", "i8"),  # an index into UPDATE_RULES
        ("batch_size", "i8"),
        ("row_count", "i8"),
        ("row_offset", "i8"),  # into TrainingConfig.row_indices, or ALL_ROWS
        ("schedule_offset", "i8"),  # into EpochRange.learning_rate_multipliers
        ("learning_rate", "f8"),
        ("one_minus_beta1", "f8"),
        ("one_minus_beta2", "f8"),
        ("epsilon", "f8"),
        ("l1", "f8"),
        ("l2", "f8"),
        ("weight_decay", "f8"),
        ("dropout", "f8"),
        ("mean_weight", "f8"),  # the mean row weight of the member's rows
    ]
)
ALL_ROWS = -1

# The training progress of one member. All fields but `update_count` refer to the current epoch;
# `row_count` is for callers that pass single batches. Records are padded, so that threads that
# train adjacent members do not write to the same cache line (false sharing).
PROGRESS_DTYPE = np.dtype(
    {
        "names": ["update_count", "step", "row_count", "loss"],
        "formats": ["i8", "i8", "i8", "f8"],
        "itemsize": 96,
    }
)


@dataclass(frozen=True)
class SparseRows:
    """A matrix in compressed sparse row (CSR) format.

    Row r has `values[i]` in column `column_indices[i]`, for row_offsets[r] <= i < row_offsets[r+1].
    """

    values: Array
    column_indices: Array  # int32
    row_offsets: Array  # int64
    shape: tuple[int, int]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype


class Dataset(NamedTuple):
    """Inputs, targets and row weights, as contiguous arrays with the dtype of the weights."""

    x: Array | SparseRows  # N × columns
    y: Array | None = None  # N × outputs; or, for a softmax, N × 1 class indices
    row_weights: Array | None = None  # N

    @property
    def row_count(self) -> int:
        return int(self.x.shape[0])

    def get_total_weight(self) -> float:
        """Return the sum of the row weights, which default to 1."""
        if self.row_weights is None:
            return self.row_count
        return float(self.row_weights.sum(dtype=float))


class TrainingConfig(NamedTuple):
    """The hyperparameters of a population's training run."""

    settings: Array  # P records of SETTINGS_DTYPE
    row_indices: Array  # the members' row indices, concatenated
    layer_rates: tuple[float, ...]  # a learning rate multiplier per layer, then the embeddings'
    loss: LossConfig
    sums_loss: bool  # the cost is the sum over rows, not the mean
    averages_penalty: bool  # the penalty is added to a batch's summed loss before that is averaged
    shuffle: bool
    precision: str = "float32"  # the requested one of PRECISIONS; "float32" means the dtype's


class EpochRange(NamedTuple):
    """The members and epochs that one call to `Trainer.train_epochs` covers."""

    member_indices: Array
    first_epoch: int
    epoch_count: int
    records_weight_history: bool = False
    # The schedule's value for each step of these epochs; empty if there is no schedule.
    learning_rate_multipliers: Array = np.empty(0)


@dataclass
class TrainingState:
    """Everything that training modifies, and therefore everything needed to resume it."""

    weights: Array  # P × M
    moments: Array  # P × 2 × M: the optimizer's first and second moments
    progress: Array  # P records of PROGRESS_DTYPE

    @cached_property
    def outer_momentum(self) -> Array:
        """The momentum of weight averaging on a cluster (P × M). Engines do not use it."""
        return np.zeros_like(self.weights)

    @classmethod
    def from_weights(cls, weights: Array) -> "TrainingState":
        """Create the state before the first update. `weights` (P × M) is not copied."""
        member_count, weight_count = weights.shape
        return cls(
            weights=weights,
            moments=np.zeros((member_count, 2, weight_count), weights.dtype),
            progress=np.zeros(member_count, PROGRESS_DTYPE),
        )

    @property
    def has_moments(self) -> bool:
        """False if the moments are all zero, since no member has had an update."""
        return bool(self.progress["update_count"].any())

    def start_epoch(self) -> None:
        """Reset every member's per-epoch progress."""
        self.progress["step"] = 0
        self.progress["row_count"] = 0
        self.progress["loss"] = 0

    def reset_moments(self, members: Array | slice) -> None:
        """Restart the optimizer of the selected members."""
        self.moments[members] = 0
        self.progress["update_count"][members] = 0

    def copy(self) -> "TrainingState":
        """Return a copy of the weights, moments and progress."""
        # The operating system provides zeros without writing them.
        moments = self.moments
        moments = moments.copy() if self.has_moments else np.zeros(moments.shape, moments.dtype)
        return TrainingState(self.weights.copy(), moments, self.progress.copy())

    def get_members(self, members: Array | slice) -> "TrainingState":
        """Return the state of the selected members: a view for a slice, otherwise a copy."""
        return TrainingState(self.weights[members], self.moments[members], self.progress[members])

    def set_members(self, members: Array | slice, member_state: "TrainingState") -> None:
        """Overwrite the selected members with `member_state`, which holds only those members."""
        self.weights[members] = member_state.weights
        self.moments[members] = member_state.moments
        self.progress[members] = member_state.progress

    def restore_from(
        self, checkpoint: "TrainingState", members: Array | slice = slice(None)
    ) -> None:
        """Overwrite the selected members with their state in `checkpoint`, which holds all P."""
        self.set_members(members, checkpoint.get_members(members))


class Trace(NamedTuple):
    """The intermediate values of one layer. Each array is rows × neurons."""

    sums: Array  # z = W x + b, before any layer norm
    activations: Array  # the layer's outputs, after any residual connection
    errors: Array | None  # δ = d(the row's weighted loss)/dz; None without targets


# Called periodically during a long operation. Raising an exception cancels the operation.
PollCallback = Callable[[], None]


class Trainer(Protocol):
    """Trains a population by updating `state` in place."""

    state: TrainingState

    def train_epochs(
        self, dataset: Dataset, epoch_range: EpochRange, poll: PollCallback | None = None
    ) -> tuple[Array, Array]:
        """Train the members of `epoch_range`, and return their costs and weight history.

        The costs are epochs × members, and are not finite once a member has diverged. The weight
        history holds the weights at the end of each epoch, epochs × members × M, if
        `epoch_range.records_weight_history` is set.

        A member starts at its `progress["step"]`, which is left at the end of the last epoch.
        If `poll` raises, every member stops between two steps.
        """


class Engine(Protocol):
    """The module that implements one device.

    weights: P × M, except in `trace_tensors`.
    max_threads: a limit on the number of host threads; None for all cores.
    """

    CALL_SECONDS: float  # the training time that amortizes the overhead of one call

    @property
    def Trainer(
        self,
    ) -> Callable[[Architecture, TrainingState, TrainingConfig, int | None], Trainer]:
        """The trainer class. The last argument of its constructor is `max_threads`."""

    def move_to_device(self, dataset: Dataset, /) -> Dataset:
        """Return `dataset` in device memory, so that repeated calls do not transfer it again."""

    def forward(
        self,
        architecture: Architecture,
        weights: Array,
        x: Array | SparseRows,
        max_threads: int | None = None,
        /,
    ) -> Array:
        """Compute every member's outputs: P × N × outputs."""

    def compute_losses(
        self,
        architecture: Architecture,
        loss: LossConfig,
        weights: Array,
        dataset: Dataset,
        max_threads: int | None,
        /,
    ) -> Array:
        """Compute every member's loss, as a weighted sum over the rows: P."""

    def compute_gradients(
        self,
        architecture: Architecture,
        loss: LossConfig,
        weights: Array,
        dataset: Dataset,
        max_threads: int | None,
        /,
    ) -> tuple[Array, Array]:
        """Compute the losses of `compute_losses` (P) and their gradients (P × M)."""

    def trace_tensors(
        self, architecture: Architecture, loss: LossConfig, weights: Array, dataset: Dataset, /
    ) -> dict[Tensor, Array]:
        """Compute the outputs of the stages for one member's `weights` (M): N × width each.

        The backward pass runs only if `dataset` has targets. A tensor that the engine never stores
        may be absent, unless it is one of `LayerTensors` or a stage with a formula writes it.
        """

    def get_training_precision(
        self,
        architecture: Architecture,
        dtype: np.dtype[Any],
        config: TrainingConfig,
        max_threads: int | None,
        /,
    ) -> str:
        """Return `config.precision` if a `Trainer` uses it for any product, else `dtype.name`."""

    def estimate_epoch_seconds(
        self, architecture: Architecture, dataset: Dataset, settings: Array, /
    ) -> float:
        """Roughly estimate the time to train every member of `settings` for one epoch."""


def count_steps_per_epoch(settings: Array) -> Array:
    """Return ceil(row_count / batch_size) for each record of `settings`."""
    return np.asarray((settings["row_count"] - 1) // settings["batch_size"] + 1)
