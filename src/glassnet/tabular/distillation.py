"""Distillation: one network learns the outputs of an ensemble, and predicts in its place.

The ensemble can label any number of rows, so the network does not overfit as it would on the table.
"""

from dataclasses import replace
from math import ceil

import numpy as np

from glassnet.nn.losses import LossConfig
from glassnet.preprocessing.dataset import LabeledTable
from glassnet.preprocessing.encoder import Encoder
from glassnet.tabular.config import (
    EncodedDataset,
    FitConfig,
    NetworkConfig,
    create_adam,
    limit_embeddings,
)
from glassnet.tabular.embedding_config import EmbeddingConfig
from glassnet.tabular.ensemble import FoldEnsemble, derive_member_seeds, initialize_population
from glassnet.tabular.evaluation import convert_to_matrix
from glassnet.tabular.model import TableModel
from glassnet.training.history import TrainingCurves
from glassnet.utils.typing import Array

_STUDENT_CONFIG = NetworkConfig(
    create_adam(learning_rate=0.01, weight_decay=0.005),
    embedding=EmbeddingConfig(wave_count=3, frequency_scale=3.0, step_count=3),
    batch_size=128,
    epochs=16,
    min_steps=5000,
)
_SAMPLES_PER_ROW = 8
_SAMPLE_COUNT_RANGE = (40_000, 400_000)
_MAX_SAMPLE_CELLS = 30_000_000  # of the inputs and outputs
_BLOCK_CELLS = 1_000_000
_MAX_SWAP_PROBABILITY = 0.4
_UNKNOWN_PROBABILITY = 0.01  # of a category, since new rows have new ones


def distill_model(
    model: TableModel, table: LabeledTable, rows: Array, config: FitConfig
) -> TableModel:
    """Return `model` with one network instead of its ensembles.

    rows: the indices into `table` that `model` was trained on.
    """
    encoder = model.encoder
    execution = config.execution
    rng = np.random.default_rng(config.seed)
    cells_per_row = len(encoder.transforms) + len(model.target.baseline_prediction)
    sample_count = int(np.clip(_SAMPLES_PER_ROW * len(rows), *_SAMPLE_COUNT_RANGE))
    sample_count = min(sample_count, _MAX_SAMPLE_CELLS // cells_per_row)
    matrix = convert_to_matrix(encoder, table.frame[rng.permutation(rows)[:sample_count]])

    block_count = ceil(sample_count * cells_per_row / _BLOCK_CELLS)
    blocks = [
        encoder.encode(_sample_rows(encoder, matrix, sample_count // block_count, rng))
        for _ in range(block_count)
    ]
    teacher = replace(model, device=execution.device)
    dataset = EncodedDataset(
        x=np.vstack(blocks),
        input_types=[transform.input_type for transform in encoder.transforms],
        y=np.vstack([teacher.blend_network_outputs(x) for x in blocks], dtype=np.float32),
        class_count=len(model.target.classes),
        loss=LossConfig("poisson") if model.target.loss.has_log_link else None,
    )

    major = max(model.ensembles, key=lambda ensemble: ensemble.blend_weight)
    width = max(_STUDENT_CONFIG.hidden[0], *major.architecture.sizes[1:-1])
    network_config = limit_embeddings(_STUDENT_CONFIG._replace(hidden=(width, width)), dataset)
    seeds = derive_member_seeds([config.seed], 1)
    student = initialize_population(dataset, network_config, seeds, execution.device)
    student.precision = execution.get_precision()
    arguments = network_config.get_training_arguments(len(dataset.x))
    student.train(dataset.x, dataset.y, progress=execution.show_progress, **arguments)
    # Its curves are left out: they show the loss on synthetic rows, and not on the table.
    trained = FoldEnsemble.from_population(student)
    no_curves = TrainingCurves(snapshots=trained.weights[:0])
    return replace(model, ensembles=[replace(trained, curves=no_curves)])


def _sample_rows(
    encoder: Encoder, matrix: Array, row_count: int, rng: np.random.Generator
) -> Array:
    """Return random rows of `matrix` (columns, rows), with some cells taken from other rows."""
    rows = rng.integers(matrix.shape[1], size=row_count)
    swap_probabilities = rng.uniform(0, _MAX_SWAP_PROBABILITY, row_count)
    samples = matrix.take(rows, axis=1)
    # The order of the inputs, unlike that of the columns, is the same for every file.
    for index in dict.fromkeys(transform.column_index for transform in encoder.transforms):
        is_swapped = rng.random(row_count) < swap_probabilities
        samples[index][is_swapped] = rng.choice(matrix[index], is_swapped.sum())
        if categories := encoder.categories[index]:
            samples[index][rng.random(row_count) < _UNKNOWN_PROBABILITY] = len(categories)
    return samples
