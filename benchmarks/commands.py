"""Time and peak memory of the CLI commands, each in a new process."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import print_header, print_row

GLASSNET_EXECUTABLE = Path(sys.executable).with_name("glassnet")
PENGUINS_PATH = Path(__file__).parents[1] / "examples/data/penguins.csv"

SYNTHETIC_ROW_COUNTS = {"million.csv": 1_000_000, "tenth.csv": 100_000, "hundredth.csv": 10_000}
CHUNK_ROW_COUNT = 10_000
NUMERIC_COLUMN_COUNT = 44
CATEGORY_COUNTS = [3, 8, 20, 100, 3000]  # one per categorical column

# Within each list, a command may use the model that an earlier one writes.
SHORT_COMMANDS = [
    "--help",
    "lesson",
    "train penguins.csv --target species",
    "predict penguins.glassnet penguins.csv",
]
SHORT_COMMAND_REPEAT_COUNT = 5
LONG_COMMANDS = [
    "train hundredth.csv --target y --no-report",
    "report hundredth.glassnet hundredth.csv",
    "train million.csv --target y",
    "report million.glassnet million.csv",
    "predict million.glassnet tenth.csv",
    "predict million.glassnet million.csv",
]

# Takes a memory limit in bytes, then a command. Prints its seconds and its peak memory in MB.
LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
memory_limit = int(sys.argv[1])
resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
start_time = time.perf_counter()
subprocess.run(sys.argv[2:], check=True, stdout=subprocess.DEVNULL)
seconds = time.perf_counter() - start_time
print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
NO_MEMORY_LIMIT = -1  # resource.RLIM_INFINITY


def write_synthetic_csv(path, row_count):
    """Write a CSV file of numeric and categorical columns, and a target `y` that depends on both.

    row_count: rounded up to a multiple of `CHUNK_ROW_COUNT`.
    """
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, row_count, CHUNK_ROW_COUNT):
            x = rng.normal(size=(CHUNK_ROW_COUNT, NUMERIC_COLUMN_COUNT)).round(5)
            codes = rng.integers(CATEGORY_COUNTS, size=(CHUNK_ROW_COUNT, len(CATEGORY_COUNTS)))
            numeric_effect = x[:, 0] * x[:, 1] + np.sin(3 * x[:, 2]) + (x[:, 3] > 1)
            categorical_effect = np.sin(codes).sum(axis=1) / 2
            noise = rng.normal(0, 0.5, CHUNK_ROW_COUNT)
            y = pl.Series(numeric_effect + categorical_effect + noise).round(4)
            categorical_columns = {
                f"category{index}": pl.format("k{}", pl.Series(column_codes))
                for index, column_codes in enumerate(codes.T)
            }
            chunk = pl.DataFrame(x).with_columns(**categorical_columns, y=y)
            chunk.write_csv(file, include_header=start == 0)


def measure_command(directory, command, memory_limit=NO_MEMORY_LIMIT):
    """Run `glassnet <command>` in `directory`, and return its seconds and its peak memory in MB.

    memory_limit: the number of bytes that the command may allocate.
    """
    # A child process inherits its parent's peak memory, so a small launcher starts the command.
    launcher = [sys.executable, "-c", LAUNCHER_SCRIPT, str(memory_limit)]
    arguments = [*launcher, GLASSNET_EXECUTABLE, *command.split()]
    result = subprocess.run(arguments, cwd=directory, check=True, capture_output=True)
    seconds, peak_megabytes = map(float, result.stdout.split())
    return seconds, peak_megabytes


def main():
    print_header("Command", "Seconds", "Peak memory, MB")
    with tempfile.TemporaryDirectory() as directory:
        shutil.copy(PENGUINS_PATH, directory)
        for file_name, row_count in SYNTHETIC_ROW_COUNTS.items():
            write_synthetic_csv(Path(directory) / file_name, row_count)
        for command in SHORT_COMMANDS:
            results = sorted(
                measure_command(directory, command) for _ in range(SHORT_COMMAND_REPEAT_COUNT)
            )
            seconds, peak_megabytes = results[len(results) // 2]  # the run with the median time
            print_row(f"`{command}`", seconds, peak_megabytes)
        for command in LONG_COMMANDS:
            seconds, peak_megabytes = measure_command(directory, command)
            print_row(f"`{command}`", seconds, peak_megabytes)
