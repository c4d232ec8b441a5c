"""The configuration of a fit, and of the networks that it trains by default."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import ceil, prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from glassnet.cluster.executor import LOCAL_EXECUTOR, Executor
from glassnet.engine import PRECISIONS, get_engine
from glassnet.errors import InputError
from glassnet.nn.activations import ACTIVATIONS
from glassnet.nn.architecture import Architecture
from glassnet.nn.losses import LossConfig, get_loss
from glassnet.nn.optimizers import (
    LBFGS,
    SGD,
    Adam,
    LevenbergMarquardt,
    Optimizer,
    SecondOrderOptimizer,
)
from glassnet.preprocessing.dataset import select_rows
from glassnet.preprocessing.encoder import SCALINGS
from glassnet.preprocessing.target_fitting import TargetConfig
from glassnet.tabular.embedding_config import EmbeddingConfig
from glassnet.training.schedules import Cosine
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_choice, check_integer, check_range

_MAX_EPOCHS_FOR_MIN_STEPS = 500
_EMBEDDING_RATE_MULTIPLIER = 3  # relative to the layers' learning rate
_MAX_EMBEDDINGS = 1000  # of waves, and of steps, over all inputs
# The coarsest. With rounded operands, test errors differ by less than they do between seeds.
_GPU_PRECISION = "bfloat16"
_LARGE_TABLE_ROWS = 100_000
_WORK_BUDGET = 7e11  # weights × rows passed through them: about 40 s on two cores


class EncodedDataset(NamedTuple):
    """Rows of a table, as the networks take them."""

    x: Array  # (rows, inputs), float32
    input_types: Sequence[int]  # one per input; see `preprocessing/transforms.py`
    y: Array  # class indices (rows,), or standardized values (rows,) or (rows, outputs)
    class_count: int  # 0 for regression
    row_weights: Array | None = None  # (rows,), with a mean near 1; None if all are 1
    loss: LossConfig | None = None  # None for the log loss, or the squared error

    @property
    def output_layer(self) -> tuple[int, str]:
        """The size and the activation of the networks' last layer."""
        if self.class_count:
            return get_output_layer(self.class_count)
        activation = self.loss and get_loss(self.loss).output_activation
        return prod(self.y.shape[1:]), activation or "identity"

    def select_rows(self, rows: Array) -> "EncodedDataset":
        """Return the rows with the indices `rows`."""
        row_weights = select_rows(self.row_weights, rows)
        return self._replace(x=self.x[rows], y=self.y[rows], row_weights=row_weights)


def get_output_layer(class_count: int) -> tuple[int, str]:
    """Return the size and activation of the last layer; `class_count` is 0 for regression."""
    if class_count == 0:
        return 1, "identity"
    return (1, "sigmoid") if class_count == 2 else (class_count, "softmax")


class NetworkConfig(NamedTuple):
    """The architecture and training of a network, independent of the table."""

    optimizer: Optimizer | SecondOrderOptimizer
    hidden: tuple[int, ...] = (64, 64)
    activation: str = "silu"
    embedding: EmbeddingConfig | None = None
    dropout: float = 0.0
    batch_size: int = 64
    epochs: int = 40
    min_steps: int = 2500  # a small table gets more epochs, to reach this many updates
    keeps_best_epoch: bool = True  # on a member's fold; otherwise the last

    def count_epochs(self, row_count: int) -> int:
        """Return the number of epochs for a table of `row_count` rows."""
        epochs_for_min_steps = self.min_steps // ceil(row_count / self.batch_size)
        return max(self.epochs, min(epochs_for_min_steps, _MAX_EPOCHS_FOR_MIN_STEPS))

    def with_epochs(self, epoch_count: int) -> "NetworkConfig":
        """Return the configuration with exactly `epoch_count` epochs, which its schedule spans.

        A run that is not validated must end with its schedule: at a high learning rate, the last
        batches decide the weights.
        """
        return self._replace(epochs=epoch_count, min_steps=0)

    def count_epochs_without_improvement(self, epoch_count: int) -> int:
        """Return when a validated run stops. One with a learning-rate schedule runs to its end."""
        return epoch_count if isinstance(self.optimizer, Optimizer) else ceil(epoch_count / 5)

    def create_architecture(self, dataset: EncodedDataset) -> Architecture:
        """Return the architecture for the inputs and classes of `dataset`."""
        embeddings = self.embedding.create_embeddings(dataset.input_types) if self.embedding else ()
        output_count, output_activation = dataset.output_layer
        return Architecture(
            sizes=(len(embeddings or dataset.input_types), *self.hidden, output_count),
            activations=(*(self.activation for _ in self.hidden), output_activation),
            embeddings=embeddings,
        )

    def get_training_arguments(self, row_count: int) -> dict[str, Any]:
        """Return the keyword arguments of `train` for a table of `row_count` rows."""
        epochs = self.count_epochs(row_count)
        if isinstance(self.optimizer, SecondOrderOptimizer):
            return {"epochs": epochs, "optimizer": self.optimizer}
        layer_rates = [1] * (len(self.hidden) + 1)
        if self.embedding:
            layer_rates.append(_EMBEDDING_RATE_MULTIPLIER)
        return {
            "epochs": epochs,
            "batch_size": self.batch_size,
            "optimizer": self.optimizer,
            "schedule": Cosine(epochs, warmup=epochs / 20),
            "layer_rates": layer_rates,
            "dropout": self.dropout,
        }


def create_adam(learning_rate: float, weight_decay: float) -> Adam:
    """Return the optimizer of the default and tuned networks."""
    return Adam(learning_rate, beta2=0.95, weight_decay=weight_decay)


_FOR_NOISE = NetworkConfig(
    create_adam(learning_rate=0.025, weight_decay=0.1),
    embedding=EmbeddingConfig(wave_count=3, frequency_scale=2.0, step_count=3),
    dropout=0.2,
    epochs=25,
    min_steps=2000,
)
_FOR_FINE_DETAIL = NetworkConfig(
    create_adam(learning_rate=0.015, weight_decay=0.03),
    embedding=EmbeddingConfig(wave_count=5, frequency_scale=4.0, step_count=0),
    epochs=40,
    min_steps=1000,
)
_FOR_THRESHOLDS = NetworkConfig(
    create_adam(learning_rate=0.015, weight_decay=0.1),
    embedding=EmbeddingConfig(wave_count=0, frequency_scale=2.0, step_count=6),
    dropout=0.1,
    epochs=20,
    min_steps=1500,
)
# Embeddings do not decay, so a strong decay favors a few inputs with large amplitudes.
_FOR_FEW_INPUTS = _FOR_THRESHOLDS._replace(
    optimizer=create_adam(learning_rate=0.015, weight_decay=1.0), hidden=(32, 32), min_steps=1000
)
# No one configuration is best on all tables, and different ones make different errors. These were
# selected on `SELECTION_TABLES` in benchmarks/public_tables.py. A streamed fit trains the first.
_DEFAULT_CONFIGS = {
    "regression": [
        _FOR_THRESHOLDS,
        _FOR_FINE_DETAIL,
        _FOR_FEW_INPUTS,
        _FOR_FEW_INPUTS._replace(
            optimizer=create_adam(learning_rate=0.015, weight_decay=0.5),
            activation="relu",
            embedding=EmbeddingConfig(wave_count=2, frequency_scale=2.0, step_count=4),
        ),
    ],
    "binary": [  # a row holds at most one bit, so networks overfit sooner
        _FOR_NOISE._replace(
            optimizer=create_adam(learning_rate=0.025, weight_decay=0.2),
            hidden=(48, 32),
            dropout=0.15,
            min_steps=1200,
        ),
        _FOR_FINE_DETAIL,
        _FOR_FEW_INPUTS,
        _FOR_FEW_INPUTS._replace(hidden=(64, 64), dropout=0.2),
    ],
    "multiclass": [_FOR_NOISE, _FOR_FINE_DETAIL, _FOR_THRESHOLDS, _FOR_FEW_INPUTS],
}
_LARGE_TABLE_CONFIG = NetworkConfig(
    create_adam(learning_rate=0.01, weight_decay=0.02),
    hidden=(128, 128),
    embedding=EmbeddingConfig(wave_count=2, frequency_scale=2.0, step_count=2),
    dropout=0.05,
    batch_size=512,
)


def select_default_configs(
    dataset: EncodedDataset, row_count: int
) -> tuple[list[NetworkConfig], int]:
    """Return the default configurations for `row_count` rows, and the members of each.

    Work above the budget reduces the members first, and then the epochs.
    """
    task = {0: "regression", 2: "binary"}.get(dataset.class_count, "multiclass")
    defaults = _DEFAULT_CONFIGS[task] if row_count < _LARGE_TABLE_ROWS else [_LARGE_TABLE_CONFIG]
    configs = [limit_embeddings(config, dataset) for config in defaults]
    work_per_row = sum(
        config.create_architecture(dataset).weight_count * config.count_epochs(row_count)
        for config in configs
    )
    affordable_members = _WORK_BUDGET / (work_per_row * row_count)
    if affordable_members < 2:
        configs = [
            config._replace(
                epochs=max(3, round(config.count_epochs(row_count) * affordable_members / 2)),
                min_steps=0,
            )
            for config in configs
        ]
    # With many classes each has few rows, so it pays to train each member on more of them.
    max_members = 6 if dataset.class_count > 2 else 4
    return configs, max(2, min(max_members, int(affordable_members) // 2 * 2))


def limit_embeddings(config: NetworkConfig, dataset: EncodedDataset) -> NetworkConfig:
    """Return `config` with fewer embeddings per input, if `dataset` has very many inputs."""
    if config.embedding is None:
        return config
    max_per_input = _MAX_EMBEDDINGS // len(dataset.input_types)
    return config._replace(embedding=config.embedding.limit_counts(max_per_input))


# What the options default to for a second-order optimizer, which suits a small, smooth network.
SECOND_ORDER_CONFIGS = {
    "lm": NetworkConfig(LevenbergMarquardt(bayesian=True), (16, 16), epochs=200, min_steps=0),
    "lbfgs": NetworkConfig(LBFGS(), (32, 32), epochs=2000, min_steps=0),
}
_FIRST_ORDER_OPTIONS = ("learning_rate", "batch_size", "dropout", "weight_decay")


class SingleNetworkConfig(NamedTuple):
    """The user's options for one network without embeddings, instead of the ensemble."""

    hidden: tuple[int, ...] = (64, 64)
    activation: str = "relu"
    scaling: str = "standard"
    optimizer: str = "adam"
    learning_rate: float | None = None  # 0.01 for Adam, 0.1 for SGD
    batch_size: int = 128
    epochs: int | None = None  # by default the best epoch of a validation run
    dropout: float = 0.0
    weight_decay: float = 0.0

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "SingleNetworkConfig | None":
        """Validate the `options` that name its fields and are not None; None if there are none."""
        values = {name: options[name] for name in cls._fields if options.get(name) is not None}
        if not values:
            return None
        optimizer = values.get("optimizer")
        if isinstance(optimizer, str) and (defaults := SECOND_ORDER_CONFIGS.get(optimizer)):
            if names := [name for name in _FIRST_ORDER_OPTIONS if name in values]:
                raise InputError(
                    f"the optimizer {optimizer} does not use {' or '.join(names)}; "
                    "omit that, or use adam or sgd"
                )
            values = {"hidden": defaults.hidden, "activation": defaults.activation} | values
        config = cls(**values)
        config.to_network_config()
        return config

    def to_network_config(self) -> NetworkConfig:
        """Return the network that the options describe; raise InputError if one is invalid."""
        check_choice("scaling", self.scaling, SCALINGS)
        check_choice("optimizer", self.optimizer, ("adam", "sgd", *SECOND_ORDER_CONFIGS))
        is_adam = self.optimizer == "adam"
        learning_rate = self.learning_rate
        if learning_rate is None:
            learning_rate = 0.01 if is_adam else 0.1
        if not check_range("learning_rate", learning_rate):
            raise InputError(f"learning_rate must be > 0; got {learning_rate}")
        weight_decay = check_range("weight_decay", self.weight_decay)
        config = NetworkConfig(
            optimizer=(Adam if is_adam else SGD)(learning_rate, weight_decay=weight_decay),
            hidden=tuple(
                check_integer("a hidden layer's size", size)
                for size in np.ravel(self.hidden).tolist()
            ),
            activation=check_choice("activation", self.activation, ACTIVATIONS),
            dropout=check_range("dropout", self.dropout, 1),
            batch_size=check_integer("batch_size", self.batch_size),
        )
        if defaults := SECOND_ORDER_CONFIGS.get(self.optimizer):
            config = defaults._replace(hidden=config.hidden, activation=config.activation)
        if self.epochs is None:
            return config
        epochs = check_integer("epochs", self.epochs)
        return config._replace(epochs=epochs, min_steps=0, keeps_best_epoch=False)


class ExecutionConfig(NamedTuple):
    """Where and at which precision training runs, and whether it shows progress."""

    show_progress: bool = False
    device: str = "cpu"
    executor: Executor = LOCAL_EXECUTOR
    precision: str | None = None  # None for the device's default

    def get_precision(self) -> str:
        """Return the precision to request from the engine; raise InputError if it is invalid."""
        if self.precision is None:
            return _GPU_PRECISION if self.device == "cuda" else "float32"
        check_choice("precision", self.precision, PRECISIONS)
        return self.precision

    def for_task(self) -> "ExecutionConfig":
        """Return a copy for a task, which can carry no executor and shows no progress."""
        return ExecutionConfig(device=self.device, precision=self.precision)

    def check_device(self) -> None:
        """Raise InputError if the executor cannot use the device, or the precision is invalid."""
        self.get_precision()
        self.executor.run_task(partial(_load_engine, self.device))


def _load_engine(device: str) -> None:
    """A task must not return the engine: modules cannot be pickled."""
    get_engine(device)


class FitConfig(NamedTuple):
    """The options of `fit_table`."""

    seed: int = 0
    target: TargetConfig = TargetConfig()
    single_network: SingleNetworkConfig | None = None  # None for the ensemble
    tune_seconds: float | None = None  # None for no tuning
    distills: bool = False  # replace an ensemble by one network that has learned its outputs
    scores_holdout: bool = True
    checkpoint_directory: Path | None = None  # for a streamed or tuned fit
    execution: ExecutionConfig = ExecutionConfig()
