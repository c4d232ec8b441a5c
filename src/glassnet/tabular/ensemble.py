"""A fold ensemble: networks of one configuration, each validated on its own fold of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from glassnet.cluster.executor import Future
from glassnet.engine import get_engine
from glassnet.engine.cpu.host import CORE_COUNT
from glassnet.errors import DivergenceError
from glassnet.nn.activations import get_default_init
from glassnet.nn.architecture import Architecture, check_weight_count
from glassnet.nn.initialization import initialize_layers
from glassnet.nn.losses import LossConfig, select_loss
from glassnet.tabular.config import EncodedDataset, ExecutionConfig, NetworkConfig
from glassnet.training.history import History, TrainingCurves, select_snapshot_indices
from glassnet.training.objective import Objective
from glassnet.training.trainable import Trainable
from glassnet.utils.progress import ProgressBar
from glassnet.utils.typing import Array

_TRAINING_SNAPSHOT_COUNT = 128  # to select from, within a range of bytes per member
_TRAINING_SNAPSHOT_BYTES = (2 << 20, 12 << 20)
# The snapshots that a model keeps: as many as fit in this many weights, within a range.
_STORED_SNAPSHOT_WEIGHTS = 90_000
_STORED_SNAPSHOT_RANGE = (12, 100)  # an animation shows 12, and the final weights
_LARGE_WEIGHT_COUNT = 40_000  # a larger network keeps half as many
_MIN_EPOCHS_AFTER_BEST = 5  # with fewer before a divergence, the best epoch is part of it
_MINOR_SNAPSHOT_COUNT = 3  # of an ensemble that the report shows only on request


@dataclass
class FoldEnsemble:
    """Trained networks of one architecture, whose outputs are averaged."""

    architecture: Architecture
    weights: Array  # (members, M)
    curves: TrainingCurves = field(default_factory=TrainingCurves)  # of the first member
    blend_weight: float = 1.0  # its fraction of the model's prediction
    training_precision: str = "float32"
    best_epochs: tuple[int, ...] = ()  # of each member, on its fold; not stored in a model file

    @classmethod
    def from_population(cls, population: Trainable) -> "FoldEnsemble":
        """Take the weights of a trained `population`; raise DivergenceError if one diverged.

        A member may overflow from overfitting, long after the best epoch that it keeps.
        """
        history = population.history
        weights = population.member_weights
        has_recovered = (history.best_epoch > 0) & (
            history.diverged_epoch > history.best_epoch + _MIN_EPOCHS_AFTER_BEST
        )
        if (diverged_epochs := history.diverged_epoch[~has_recovered]).any():
            raise DivergenceError.from_epoch(diverged_epochs.max())
        best_epoch = int(history.best_epoch[0])
        earlier_count = int(history.snapshot_epochs.searchsorted(best_epoch or history.epochs))
        capacity = np.clip(_STORED_SNAPSHOT_WEIGHTS // weights.shape[1], *_STORED_SNAPSHOT_RANGE)
        if weights.shape[1] > _LARGE_WEIGHT_COUNT:
            capacity //= 2
        indices = select_snapshot_indices(earlier_count, int(capacity))
        curves = TrainingCurves(
            epochs=history.snapshot_epochs[indices],
            snapshots=history.snapshots.reshape(-1, *weights.shape)[indices, 0],
            loss=history.loss[:, 0],
            validation_loss=history.validation_loss[:, 0],
            best_epoch=best_epoch,
        )
        return cls(
            population.objective.architecture,
            weights,
            curves,
            training_precision=population.training_precision or "float32",
            best_epochs=tuple(history.best_epoch.tolist()),
        )

    def compute_outputs(self, x: Array, device: str = "cpu") -> Array:
        """Return the outputs (members, rows, outputs) for the encoded `x` (rows, inputs)."""
        weights = self.get_prediction_weights()
        return get_engine(device).forward(self.architecture, weights, np.asarray(x, weights.dtype))

    @property
    def prediction_dtype(self) -> type[np.floating]:
        """float64 if training used it, so that the caller's finite differences are meaningful."""
        return np.float64 if self.training_precision == "float64" else np.float32

    def get_prediction_weights(self) -> Array:
        """Return `weights`, which are stored in float32, in `prediction_dtype`."""
        return self.weights.astype(self.prediction_dtype, copy=False)

    def copy_validation_loss(self, validation_run: "FoldEnsemble") -> None:
        """Take the validation curve of an earlier run, for a network trained on all rows."""
        validation_loss = validation_run.curves.validation_loss[: len(self.curves.loss)]
        self.curves = self.curves._replace(validation_loss=validation_loss)


def thin_minor_snapshots(ensembles: list[FoldEnsemble]) -> list[FoldEnsemble]:
    """Return `ensembles` with few snapshots in all but the one of the largest blend weight.

    Snapshots are most of a model file, and predictions do not use them.
    """

    def thin_snapshots(ensemble: FoldEnsemble) -> FoldEnsemble:
        curves = ensemble.curves
        indices = select_snapshot_indices(len(curves.epochs), _MINOR_SNAPSHOT_COUNT)
        curves = curves._replace(epochs=curves.epochs[indices], snapshots=curves.snapshots[indices])
        return replace(ensemble, curves=curves)

    major = max(ensembles, key=lambda ensemble: ensemble.blend_weight)
    return [ensemble if ensemble is major else thin_snapshots(ensemble) for ensemble in ensembles]


def derive_member_seeds(entropy: Sequence[int], member_count: int) -> Array:
    """Return `member_count` independent seeds for `entropy`: the fit's seed and a run index."""
    return np.random.SeedSequence(entropy).generate_state(member_count, np.uint64)


def create_objective(
    architecture: Architecture,
    loss: LossConfig | None,
    device: str,
    thread_count: int | None = None,
) -> Objective:
    """Return a table network's objective, in float32. None is the output activation's loss."""
    loss = loss or select_loss(architecture.activations[-1], None)
    return Objective(
        architecture, np.dtype(np.float32), loss, thread_count=thread_count, device=device
    )


def initialize_population(
    dataset: EncodedDataset,
    config: NetworkConfig,
    seeds: Array,
    device: str,
    thread_count: int | None = None,
) -> Trainable:
    """Return untrained networks for `dataset`, one per seed."""
    architecture = config.create_architecture(dataset)
    check_weight_count(len(seeds) * architecture.weight_count)
    weights = np.zeros((len(seeds), architecture.weight_count), np.float32)
    inits = [
        "glorot" if config.embedding else get_default_init(name)
        for name in architecture.activations
    ]
    initialize_layers(architecture, weights, seeds, inits)
    if config.embedding:
        architecture.get_matrices(weights)[-1][:] = 0  # so that training starts at the baseline
        parameters = config.embedding.draw_parameters(architecture.embeddings, dataset.x, seeds)
        architecture.get_embedding_parameters(weights)[:] = parameters
    snapshot_bytes = np.clip(
        _TRAINING_SNAPSHOT_COUNT * weights[0].nbytes, *_TRAINING_SNAPSHOT_BYTES
    )
    history = History(len(seeds), int(snapshot_bytes) * len(seeds))
    objective = create_objective(architecture, dataset.loss, device, thread_count)
    return Trainable(objective, weights, seeds, history)


def submit_ensemble(
    dataset: Future,
    config: NetworkConfig,
    folds: list[Array],
    entropy: tuple[int, int],
    execution: ExecutionConfig,
    last_epoch: int | None = None,
) -> Future:
    """Start training. The future's value is a `FoldEnsemble`, or a `DivergenceError`.

    dataset: the future of an `EncodedDataset`.
    folds: row indices. Each member trains without its fold, and keeps its best epoch on it. With
        no folds, one member trains on all rows.
    entropy: the fit's seed, and the index of this ensemble within the fit.
    last_epoch: stop there, without shortening the learning-rate schedule.
    """
    executor = execution.executor
    seeds = derive_member_seeds(entropy, len(folds) or 1)
    groups = [slice(None)]
    thread_count = None
    if executor.is_remote:
        # One task per member, with the threads that it would have here, for identical weights.
        groups = [slice(member, member + 1) for member in range(len(seeds))]
        thread_count = max(1, CORE_COUNT // len(seeds))
        execution = execution.for_task()
    futures = [
        executor.submit(
            partial(
                _train_members,
                config,
                folds[group],
                seeds[group],
                execution,
                thread_count,
                last_epoch,
            ),
            dataset,
            worker_slot=slot,
        )
        for slot, group in enumerate(groups, start=entropy[1] * len(seeds))
    ]
    return executor.reduce_tree(_concatenate_members, futures)


def gather_ensembles(futures: list[Future], execution: ExecutionConfig) -> list[FoldEnsemble]:
    """Wait for the results of `submit_ensemble`; raise DivergenceError if one diverged."""
    ensembles: list[FoldEnsemble] = []
    with ProgressBar("training", len(futures), execution.show_progress) as bar:
        for future in futures:
            (result,) = execution.executor.gather([future], partial(bar.update, len(ensembles)))
            if isinstance(result, DivergenceError):
                raise result
            ensembles.append(result)
    return ensembles


# Divergence is returned instead of raised, because tuning continues after it.
type _TrainingResult = FoldEnsemble | DivergenceError


def _train_members(
    config: NetworkConfig,
    folds: list[Array],
    seeds: Array,
    execution: ExecutionConfig,
    thread_count: int | None,
    last_epoch: int | None,
    dataset: EncodedDataset,
) -> _TrainingResult:
    x = dataset.x
    arguments = config.get_training_arguments(len(x))
    if last_epoch:
        arguments["epochs"] = last_epoch
    if folds:
        arguments["rows"] = [np.delete(np.arange(len(x)), fold) for fold in folds]
        subsets = map(dataset.select_rows, folds)
        arguments["validation"] = [(subset.x, subset.y, subset.row_weights) for subset in subsets]
    if folds and config.keeps_best_epoch:
        arguments["patience"] = config.count_epochs_without_improvement(arguments["epochs"])
    population = initialize_population(dataset, config, seeds, execution.device, thread_count)
    population.precision = execution.get_precision()
    arguments |= {"row_weights": dataset.row_weights, "progress": execution.show_progress}
    population.train(x, dataset.y, **arguments)
    try:
        return FoldEnsemble.from_population(population)
    except DivergenceError as error:
        return error


def _concatenate_members(first: _TrainingResult, second: _TrainingResult) -> _TrainingResult:
    if isinstance(first, DivergenceError):
        return first
    if isinstance(second, DivergenceError):
        return second
    weights = np.vstack([first.weights, second.weights])
    return replace(first, weights=weights, best_epochs=first.best_epochs + second.best_epochs)
