"""Streamed training under a memory limit, against the same network trained in memory.

The dataset has 20 million rows and 30 columns.
"""

import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import glassnet
from benchmarks import commands
from benchmarks.measure import print_header, print_row
from glassnet.tabular.config import EncodedDataset, select_default_configs
from glassnet.tabular.ensemble import derive_member_seeds, initialize_population

FILE_COUNT = 20
ROWS_PER_FILE = 1_000_000
MEMORY_LIMIT_BYTES = 2_000_000_000


class InMemoryResult(NamedTuple):
    loading_seconds: float  # reading, encoding and weight initialization
    training_seconds: float
    epochs: int
    final_loss: float


def generate_partition(file_index):
    """Return the rows of one file: 29 numeric columns and the class `y`.

    The dataset is sorted by class: the first half of the files contain only "no".
    """
    rng = np.random.default_rng(file_index)
    # About half of the generated rows have the file's class.
    x = rng.standard_normal((ROWS_PER_FILE * 21 // 10, 29), np.float32)
    score = x[:, 0] * x[:, 1] + np.sin(3 * x[:, 2]) + x[:, 3] + rng.normal(0, 0.5, len(x))
    is_positive = file_index >= FILE_COUNT // 2
    features = pl.DataFrame(x[(score > 0) == is_positive][:ROWS_PER_FILE])
    return features.with_columns(y=pl.lit("yes" if is_positive else "no"))


def train_in_memory(data_directory, encoder):
    """Load all files with the streamed model's `encoder`, and train the default network."""
    start_time = time.perf_counter()
    x_partitions = []
    y_partitions = []
    for path in sorted(data_directory.iterdir()):
        frame = pl.read_parquet(path)
        x_partitions.append(encoder.encode([column.to_numpy() for column in frame.drop("y")]))
        y_partitions.append((frame["y"] == "yes").to_numpy())
    x = np.concatenate(x_partitions)
    y = np.concatenate(y_partitions)
    input_types = [transform.input_type for transform in encoder.transforms]
    dataset = EncodedDataset(x=x, input_types=input_types, y=y, class_count=2)
    configs, _ = select_default_configs(dataset, len(x))
    config = configs[0]
    seeds = derive_member_seeds(entropy=(0, 0), member_count=1)
    population = initialize_population(dataset, config, seeds, device="cpu")
    training_arguments = config.get_training_arguments(len(x))

    training_start_time = time.perf_counter()
    history = population.train(x, y, progress=False, **training_arguments)
    return InMemoryResult(
        loading_seconds=training_start_time - start_time,
        training_seconds=time.perf_counter() - training_start_time,
        epochs=training_arguments["epochs"],
        final_loss=history.loss[-1, 0],
    )


def main():
    with tempfile.TemporaryDirectory(dir=".") as directory:
        data_directory = Path(directory) / "rows"
        data_directory.mkdir()
        for file_index in range(FILE_COUNT):
            generate_partition(file_index).write_parquet(data_directory / f"{file_index}.parquet")
        streamed_seconds, peak_megabytes = commands.measure_command(
            directory, "train rows --target y --no-report", MEMORY_LIMIT_BYTES
        )
        model = glassnet.load(Path(directory) / "rows.glassnet")
        in_memory = train_in_memory(data_directory, model.encoder)

    processed_row_count = FILE_COUNT * ROWS_PER_FILE * in_memory.epochs
    training_seconds = in_memory.training_seconds
    total_seconds = in_memory.loading_seconds + training_seconds
    print_header(
        "Run", "Seconds", "Rows per second", "Of in-memory", "Last epoch's loss", "Peak memory, MB"
    )
    print_row(
        f"In memory: read, encode, and train {in_memory.epochs} epochs",
        total_seconds,
        processed_row_count / total_seconds,
        "",
        in_memory.final_loss,
        "",
    )
    print_row(
        "Its training alone", training_seconds, processed_row_count / training_seconds, "", "", ""
    )
    print_row(
        "`glassnet train`, streamed",
        streamed_seconds,
        processed_row_count / streamed_seconds,
        f"{total_seconds / streamed_seconds:.0%} "
        f"({training_seconds / streamed_seconds:.0%} of training alone)",
        model.ensembles[0].curves.loss[-1],
        peak_megabytes,
    )
