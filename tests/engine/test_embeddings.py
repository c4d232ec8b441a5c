"""Input embeddings against NumPy and central differences."""

import numpy as np
import pytest
from cases import EMBEDDING_ARCHITECTURE, assert_close, compute_embedding_loss

from glassnet.nn.losses import LossConfig
from glassnet.training.objective import Objective


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("row_count", [1, 7, 16, 17, 33, 300])
def test_loss_and_gradient_match_numpy(row_count, dtype):
    rng = np.random.default_rng(row_count)
    x = rng.normal(size=(row_count, 3))
    y = rng.normal(size=(row_count, 2))
    weights = rng.normal(0, 0.7, 89)
    x[:, 1] = rng.integers(-1, 3, row_count)  # -1 matches no category
    objective = Objective(EMBEDDING_ARCHITECTURE, np.dtype(dtype), LossConfig("squared_error"))
    costs, gradients = objective.compute_costs_and_gradients(
        weights[None].astype(dtype), objective.prepare_dataset(x, y)
    )
    assert_close(costs[0], compute_embedding_loss(weights, x, y), dtype)

    perturbations = 1e-6 * np.eye(89)
    losses_above = np.array([compute_embedding_loss(w, x, y) for w in weights + perturbations])
    losses_below = np.array([compute_embedding_loss(w, x, y) for w in weights - perturbations])
    expected = (losses_above - losses_below) / 2e-6
    assert_close(gradients[0], expected, "float32", 1 if dtype == "float32" else 1e-3)
