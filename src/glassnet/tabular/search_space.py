"""The hyperparameters that tuning samples."""

from typing import Any, NamedTuple, cast

import numpy as np

from glassnet.nn.optimizers import Adam
from glassnet.tabular.config import NetworkConfig, create_adam
from glassnet.tabular.embedding_config import EmbeddingConfig

# A repeated value is sampled more often.
_CANDIDATES: dict[str, tuple[Any, ...]] = {
    "width": (32, 64, 64, 96, 128),
    "depth": (1, 2, 2, 2, 3),
    "activation": ("silu", "silu", "gelu", "relu"),
    "learning_rate": (0.005, 0.01, 0.02, 0.04),
    "weight_decay": (0.01, 0.03, 0.1, 0.3, 1.0),
    "dropout": (0.0, 0.05, 0.15, 0.3, 0.45),
    "wave_count": (0, 2, 4, 6),
    "frequency_scale": (0.3, 1.0, 2.0, 4.0, 8.0),
    "step_count": (0, 0, 3, 6),
    "batch_size": (32, 64, 128),
    "epochs": (15, 25, 40, 80),
}
_MUTATION_PROBABILITY = 0.3  # per hyperparameter
_MIN_STEPS_PER_EPOCH = 64


class Hyperparameters(NamedTuple):
    """A point of the search space. Trial files store the fields in this order."""

    width: int
    depth: int
    activation: str
    learning_rate: float
    weight_decay: float
    dropout: float
    wave_count: int
    frequency_scale: float
    step_count: int
    batch_size: int
    epochs: int

    @classmethod
    def from_network_config(cls, config: NetworkConfig) -> "Hyperparameters":
        """Return the point for one of the default configurations."""
        assert config.embedding and isinstance(config.optimizer, Adam)
        return cls(
            width=config.hidden[0],
            depth=len(config.hidden),
            activation=config.activation,
            learning_rate=cast(float, config.optimizer.learning_rate),
            weight_decay=cast(float, config.optimizer.weight_decay),
            dropout=config.dropout,
            wave_count=config.embedding.wave_count,
            frequency_scale=config.embedding.frequency_scale,
            step_count=config.embedding.step_count,
            batch_size=config.batch_size,
            epochs=config.epochs,
        )

    def to_network_config(self) -> NetworkConfig:
        """Return the network that this point describes."""
        return NetworkConfig(
            optimizer=create_adam(self.learning_rate, self.weight_decay),
            hidden=(self.width,) * self.depth,
            activation=self.activation,
            embedding=EmbeddingConfig(self.wave_count, self.frequency_scale, self.step_count),
            dropout=self.dropout,
            batch_size=self.batch_size,
            epochs=self.epochs,
            min_steps=_MIN_STEPS_PER_EPOCH * self.epochs,
        )

    def __str__(self) -> str:
        waves = f"{self.wave_count} waves at {self.frequency_scale:g}, " if self.wave_count else ""
        return (
            f"{self.depth} × {self.width} {self.activation}, {waves}{self.step_count} steps; "
            f"rate {self.learning_rate:g}, decay {self.weight_decay:g}, "
            f"dropout {self.dropout:g}, batch {self.batch_size}"
        )


def sample_hyperparameters(
    rng: np.random.Generator, parent: Hyperparameters | None
) -> Hyperparameters:
    """Return a random point, or a mutation of `parent` in about three hyperparameters."""
    values = {name: options[rng.integers(len(options))] for name, options in _CANDIDATES.items()}
    if parent:
        for name, value in parent._asdict().items():
            if rng.random() > _MUTATION_PROBABILITY:
                values[name] = value
    return Hyperparameters(**values)
