"""What a job's kernels are specialized for, and the shapes that follow from it."""

from enum import IntEnum
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from glassnet.engine.interface import Dataset, SparseRows
from glassnet.nn.architecture import Architecture
from glassnet.nn.embeddings import PARAMETERS_PER_EMBEDDING, EmbeddingParameters
from glassnet.nn.losses import LossConfig
from glassnet.utils.integers import round_up

MIN_TILE_SIZE = 16  # of a tensor-core product
MAX_TILE_SIZE = 128
_WIDTH_ALIGNMENT = 64  # of widths above MAX_TILE_SIZE


class Mode(IntEnum):
    """What a job computes. Each mode needs the stages of the one before it."""

    OUTPUTS = 0
    LOSSES = 1
    GRADIENTS = 2
    TRAINING = 3


class KernelSpec(NamedTuple):
    """The compile-time constants of a job. Row counts and hyperparameters are run-time values."""

    architecture: Architecture
    mode: Mode
    dtype: str
    precision: str  # of the products: `dtype`, "tf32" or "bfloat16"
    loss: LossConfig | None  # without its parameter
    is_sparse: bool
    has_class_indices: bool  # y is one column of them, instead of one target per output
    has_row_weights: bool
    records_trace: bool = False
    # Of any member in training:
    optimizer_ids: tuple[int, ...] = ()
    regularizers: tuple[str, ...] = ()  # the nonzero ones of REGULARIZERS

    @property
    def operand_dtype(self) -> str:
        """The type of the matrices in memory that products read."""
        if self.precision == "bfloat16" and self.dtype == "float32":
            return "bfloat16"
        return "float64" if self.precision == "float64" else "float32"


REGULARIZERS = ("l1", "l2", "weight_decay", "dropout")  # fields of SETTINGS_DTYPE


def create_spec(
    architecture: Architecture, mode: Mode, loss: LossConfig | None, dataset: Dataset
) -> KernelSpec:
    """Return the spec for `dataset`, at the full precision of its dtype."""
    return KernelSpec(
        architecture=architecture,
        mode=mode,
        dtype=dataset.x.dtype.name,
        precision=dataset.x.dtype.name,
        loss=loss._replace(parameter=0.0) if loss and mode > Mode.OUTPUTS else None,
        is_sparse=isinstance(dataset.x, SparseRows),
        has_class_indices=dataset.y is not None and dataset.y.shape[1] != architecture.sizes[-1],
        has_row_weights=dataset.row_weights is not None,
    )


class Segment(NamedTuple):
    """A trainable matrix or vector, and its location in the flat weight vector."""

    name: str  # of its variable in the generated source
    offset: int
    neuron_stride: int
    neuron_count: int
    input_count: int  # 0 for a vector, which has one value per neuron
    layer_index: int  # into TrainingConfig.layer_rates
    is_penalized: bool

    @property
    def shape(self) -> tuple[int, int]:
        return self.neuron_count, self.input_count or 1

    @property
    def padded_shape(self) -> tuple[int, int]:
        return pad_width(self.neuron_count), pad_width(self.input_count) if self.input_count else 1

    @property
    def padded_size(self) -> int:
        row_count, column_count = self.padded_shape
        return row_count * column_count


@lru_cache(maxsize=256)
def list_segments(architecture: Architecture) -> tuple[Segment, ...]:
    """Return the segments that cover the weight vector: the layers', then the embeddings'."""
    segments = [
        Segment(
            name=f"{parameter.name}_{parameter.layer_index}",
            offset=architecture.layer_offsets[parameter.layer_index] + parameter.first_column,
            neuron_stride=architecture.matrix_shapes[parameter.layer_index][1],
            neuron_count=architecture.sizes[parameter.layer_index + 1],
            input_count=parameter.column_count if parameter.name == "weights" else 0,
            layer_index=parameter.layer_index,
            is_penalized=parameter.is_penalized,
        )
        for parameter in chain(*architecture.stages.parameters)
    ]
    if architecture.embeddings:
        segments += [
            Segment(
                name=name,
                offset=architecture.layer_offsets[-1] + index,
                neuron_stride=PARAMETERS_PER_EMBEDDING,
                neuron_count=len(architecture.embeddings),
                input_count=0,
                layer_index=len(architecture.activations),
                is_penalized=False,
            )
            for index, name in enumerate(EmbeddingParameters._fields)
        ]
    return tuple(segments)


def pad_width(width: int) -> int:
    """Round a neuron count up to whole tiles, so that products need no bounds checks."""
    if width <= MAX_TILE_SIZE:
        return round_up_to_tile(width)
    return round_up(width, _WIDTH_ALIGNMENT)


def round_up_to_tile(count: int) -> int:
    """Return the smallest valid tile size, a power of two, that is >= `count`."""
    return max(MIN_TILE_SIZE, 1 << (count - 1).bit_length())
