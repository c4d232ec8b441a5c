"""The GPU engine's products by cuBLAS. Without a GPU, PyTorch computes them on the CPU."""

import numpy as np
import pytest
from cases import EMBEDDING_ARCHITECTURE

from glassnet import SGD
from glassnet.engine.interface import EpochRange, TrainingState
from glassnet.nn.architecture import Architecture
from glassnet.nn.layers import LayerOptions
from glassnet.nn.losses import LossConfig
from glassnet.training.config import assign_rows, create_training_config
from glassnet.training.objective import Objective

pytestmark = pytest.mark.parametrize("device", ["cuda"], indirect=True)

ARCHITECTURE = Architecture(
    sizes=(9, 20, 20, 2),
    activations=("silu", "tanh", "softmax"),
    embeddings=EMBEDDING_ARCHITECTURE.embeddings,
    layer_options=(LayerOptions(), LayerOptions(layer_norm=True, residual=True), LayerOptions()),
)
TOLERANCES = {"tf32": 0.005, "bfloat16": 0.05}  # of the weights' change, relative to its norm


def compute_weight_changes(device, precision):
    """Train two members for a batch of 30 rows and one of 9; return members × weights."""
    rng = np.random.default_rng(0)
    x = rng.integers(3, size=(39, 3)) + rng.normal(0, 0.1, (39, 3))
    y = rng.integers(2, size=39)
    initial_weights = rng.normal(0, 0.3, (2, ARCHITECTURE.weight_count)).astype(np.float32)
    loss = LossConfig("multiclass_log_loss")
    objective = Objective(ARCHITECTURE, np.dtype(np.float32), loss, l2=0.1, device=device)
    dataset = objective.prepare_dataset(x, y)
    members = np.arange(2)
    config = create_training_config(objective, members, SGD(0.1), dropout=0.2)
    config = assign_rows(config, dataset, 30)._replace(precision=precision)
    state = TrainingState.from_weights(initial_weights.copy())
    trainer = objective.engine.Trainer(ARCHITECTURE, state, config, 1)
    trainer.train_epochs(dataset, EpochRange(members, first_epoch=0, epoch_count=1))
    return state.weights - initial_weights


@pytest.mark.parametrize(
    ("design", "precision", "min_size", "products_per_step"),
    [
        ("layered", "tf32", 16, 9),
        ("layered", "bfloat16", 32, 3),  # only those of the middle layer
        ("blocks", "bfloat16", 16, 18),
    ],
    indirect=["design"],
)
def test_training_with_cublas_matches_the_cpu(
    device, design, precision, min_size, products_per_step, monkeypatch
):
    import torch

    settings = torch.backends.cuda.matmul
    multiply_matrices = torch.mm
    product_precisions = []

    def record_product(*args, **kwargs):
        product_precisions.append(settings.fp32_precision)
        return multiply_matrices(*args, **kwargs)

    monkeypatch.setattr("glassnet.engine.gpu.strategy._MIN_CUBLAS_SIZE", min_size)
    monkeypatch.setattr(torch, "mm", record_product)
    initial_precision = settings.fp32_precision
    actual = compute_weight_changes(device, precision)
    assert product_precisions == ["tf32"] * (2 * 2 * products_per_step)  # members · steps
    assert settings.fp32_precision == initial_precision != "tf32"

    expected = compute_weight_changes("cpu", "float32")
    for actual_matrix, expected_matrix in zip(
        ARCHITECTURE.get_matrices(actual), ARCHITECTURE.get_matrices(expected), strict=True
    ):
        error = np.linalg.norm(actual_matrix - expected_matrix) / np.linalg.norm(expected_matrix)
        assert error < TOLERANCES[precision]
    assert np.linalg.norm(actual - expected) < TOLERANCES[precision] * np.linalg.norm(expected)
