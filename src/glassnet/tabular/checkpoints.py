"""The files from which an interrupted streamed or tuned fit resumes.

The directory may be the user's own, so only known files are removed from it.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import safetensors.numpy

from glassnet.errors import InputError
from glassnet.tabular.ensemble import FoldEnsemble
from glassnet.tabular.model import TableModel
from glassnet.tabular.search_space import Hyperparameters
from glassnet.tabular.serialization import load
from glassnet.tabular.shuffle_file import (
    Slices,
    count_file_bytes,
    open_shuffle_file,
    write_shuffle_file,
)
from glassnet.training.blocks import BlockDataset
from glassnet.utils.atomic_write import write_atomically
from glassnet.utils.typing import Array

# The stages of tuning. The values are stored in the trial files.
SCREENING_TRIAL = "heat"
FULL_TRIAL = "final"
REFIT_TRIAL = "refit"


@contextmanager
def lock_checkpoints(directory: Path | None) -> Iterator[None]:
    """Raise InputError if another fit uses `directory`, and else keep others out of it."""
    if directory is None:
        yield
        return
    from filelock import FileLock, Timeout

    # The operating system releases the lock if the process is killed.
    path = directory.absolute() / "glassnet.lock"
    directory.mkdir(0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(path, blocking=False).acquire()
    except Timeout:
        raise InputError(
            f"another fit is using {directory}; wait for it, or choose another output"
        ) from None
    try:
        with lock:
            yield
    finally:
        _remove_files([path], directory)


class CheckpointStore:
    """A streamed fit's checkpoints and shuffle file. Without a `directory`, nothing is stored.

    A `key` identifies the rows and the configuration.
    """

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory

    def load_arrays(self, key: str) -> dict[str, Array] | None:
        """Return the arrays saved under `key`, or None."""
        if self._directory is None:
            return None
        path = self._directory / f"glassnet-{key}.checkpoint"
        return safetensors.numpy.load(path.read_bytes()) if path.exists() else None

    def save_arrays(self, key: str, arrays: dict[str, Array]) -> None:
        """Replace the arrays under `key` atomically."""
        if self._directory:
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            with write_atomically(self._directory / f"glassnet-{key}.checkpoint") as stream:
                stream.write(safetensors.numpy.save(arrays))

    def open_blocks(
        self, key: str, row_count: int, widths: list[int], slices: Slices
    ) -> BlockDataset:
        """Return the shuffled rows. `slices` is consumed only if they are not yet on disk.

        widths: of the arrays in each slice.
        """
        assert self._directory
        path = self._directory / f"glassnet-{key}.rows"
        index = self.load_arrays(f"{key}-runs")
        if index is None or not path.exists():
            # Only one shuffle file is kept at a time.
            _remove_files(self._find_files("glassnet-*.rows", "glassnet-*-runs.checkpoint"))
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            required_bytes = count_file_bytes(row_count, widths)
            if required_bytes > shutil.disk_usage(self._directory).free:
                raise InputError(
                    f"the encoded rows need {required_bytes / 1e9:.1f} GB in {self._directory}, "
                    "which is more than is free; choose an --out on another disk"
                )
            index = write_shuffle_file(path, slices)
            self.save_arrays(f"{key}-runs", index)
        return open_shuffle_file(path, index, widths)

    def remove_files(self) -> None:
        """Remove the store's files, and the directory if that leaves it empty."""
        paths = self._find_files("glassnet-*.rows", "glassnet-*.checkpoint", ".glassnet-*.partial")
        _remove_files(paths, self._directory)

    def _find_files(self, *patterns: str) -> list[Path]:
        if self._directory is None:
            return []
        return [path for pattern in patterns for path in self._directory.glob(pattern)]


class TrialResult(NamedTuple):
    """One completed trial of tuning."""

    stage: str
    hyperparameters: Hyperparameters
    error: float  # out of fold; infinite if it diverged
    seconds: float
    work: float  # weights × rows passed through them
    ensemble: FoldEnsemble | None  # None for a screening trial, or if it diverged


class TrialLog:
    """The completed trials, each stored in `directory` as a model file, and loaded from there.

    key: identifies the rows and the seed.
    """

    def __init__(self, directory: Path | None, key: str) -> None:
        self._directory = directory
        self._key = key
        self.results: list[TrialResult] = []
        self.resumed_seconds = 0.0  # that tuning had taken when the last loaded trial ended
        while directory and (path := _get_trial_path(directory, len(self.results))).exists():
            self._load_trial(path)

    def add_result(self, result: TrialResult, model: TableModel, elapsed_seconds: float) -> None:
        """Append `result`; store it with the encoding of `model`, and the time spent so far."""
        if self._directory:
            stage, hyperparameters, error, seconds, work, ensemble = result
            record = {
                "key": self._key,
                "entry": [stage, hyperparameters, error, seconds, work],
                "spent": elapsed_seconds,
            }
            ensembles = [ensemble] if ensemble else []
            self._directory.mkdir(parents=True, exist_ok=True)
            model = replace(model, ensembles=ensembles, training_record=record)
            model.save(_get_trial_path(self._directory, len(self.results)))
        self.results.append(result)

    def get_results(self, stage: str) -> list[TrialResult]:
        """Return the results of one stage, in the order of completion."""
        return [result for result in self.results if result.stage == stage]

    def remove_files(self) -> None:
        """Remove the trial files, and the directory if that leaves it empty."""
        if self._directory:
            # Last first, so that an interrupted removal leaves a valid log.
            indices = reversed(range(len(self.results)))
            paths = [_get_trial_path(self._directory, index) for index in indices]
            _remove_files(paths, self._directory)

    def _load_trial(self, path: Path) -> None:
        model = load(path)
        record = model.training_record
        if record.get("key") != self._key:
            raise InputError(
                f"{self._directory} is from tuning with other rows, options or seed; delete it, "
                "or choose another output"
            )
        stage, values, error, seconds, work = record["entry"]
        ensemble = model.ensembles[0] if model.ensembles else None
        self.results.append(
            TrialResult(stage, Hyperparameters(*values), error, seconds, work, ensemble)
        )
        self.resumed_seconds = record["spent"]


def _get_trial_path(directory: Path, trial_index: int) -> Path:
    return directory / f"{trial_index}.glassnet"


def _remove_files(paths: Iterable[Path], directory: Path | None = None) -> None:
    """Also remove `directory`, if that leaves it empty."""
    for path in paths:
        path.unlink(missing_ok=True)
    if directory and directory.exists() and not any(directory.iterdir()):
        directory.rmdir()
