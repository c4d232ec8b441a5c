"""Training workloads: synthetic rows, labeled by a random teacher network."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

TEACHER_HIDDEN_SIZE = 16


class Workload(NamedTuple):
    """A network, its dataset and the length of its training."""

    layer_sizes: tuple[int, ...]  # from inputs to outputs; one output means regression
    batch_size: int
    row_count: int
    epochs: int
    activation: str = "relu"
    dtype: str = "float32"
    layer_norm: bool = False
    residual: bool = False

    @property
    def is_regression(self):
        return self.layer_sizes[-1] == 1

    @property
    def step_count(self):
        """The number of optimizer updates in a fit."""
        return self.epochs * self.row_count / self.batch_size

    @property
    def flop_count(self):
        """The floating-point operations of a fit's matrix multiplications.

        Each layer has three: forward, weight gradient and input gradient. The first layer needs
        no input gradient.
        """
        weight_counts = [inputs * neurons for inputs, neurons in pairwise(self.layer_sizes)]
        return 2 * (3 * sum(weight_counts) - weight_counts[0]) * self.row_count * self.epochs

    @property
    def label(self):
        """The layer sizes, the batch size and non-default options: `3-5-3, 7, sigmoid`."""
        parts = ["-".join(map(str, self.layer_sizes)), str(self.batch_size)]
        if self.activation != "relu":
            parts.append(self.activation)
        return ", ".join(
            parts + [name for name in ("layer_norm", "residual") if getattr(self, name)]
        )

    def get_data(self):
        """Return the cached x, shape (rows, inputs), and y, shape (rows,)."""
        return _generate_data(self.row_count, self.layer_sizes[0], self.layer_sizes[-1], self.dtype)

    def compute_loss(self, outputs):
        """Return the training loss, computed identically for every library.

        outputs: class probabilities or predicted values, shape (rows, outputs).
        """
        _, y = self.get_data()
        outputs = np.asarray(outputs, float)
        if self.is_regression:
            return np.mean((outputs.ravel() - y) ** 2) / 2
        return -np.log(outputs[np.arange(len(y)), y] + 1e-30).mean()


@cache
def _generate_data(row_count, input_count, output_count, dtype):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((row_count, input_count), np.float32).astype(dtype, copy=False)
    hidden_weights = rng.normal(0, 2 / input_count**0.5, (input_count, TEACHER_HIDDEN_SIZE))
    hidden = np.tanh(x @ hidden_weights.astype(dtype))
    scores = hidden @ rng.standard_normal((TEACHER_HIDDEN_SIZE, output_count))
    if output_count == 1:
        return x, (scores[:, 0] / scores.std()).astype(dtype)
    return x, scores.argmax(axis=1)


MAIN_WORKLOADS = {
    "playground": Workload((2, 8, 8, 2), batch_size=10, row_count=500, epochs=100),
    "default": Workload((20, 100, 2), batch_size=200, row_count=5000, epochs=40),
    "narrow": Workload((54, 64, 64, 7), batch_size=32, row_count=50_000, epochs=2),
    "wide": Workload((50, 256, 256, 256, 4), batch_size=256, row_count=20_480, epochs=3),
    "images": Workload((784, 100, 10), batch_size=200, row_count=60_000, epochs=2),
}
