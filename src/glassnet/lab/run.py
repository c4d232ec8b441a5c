"""A training run: a network, the log of operations that produced it, and a timeline of snapshots.

The network is changed only through its public API, so a script can replay the log exactly.
"""

from copy import deepcopy
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.landscape import WeightAddress
from glassnet.analysis.provenance import Provenance
from glassnet.errors import DivergenceError, InputError
from glassnet.lab.datasets import LabDataset
from glassnet.lab.layer_options import create_architecture, select_flags
from glassnet.lab.settings import Settings
from glassnet.tabular.ensemble import FoldEnsemble
from glassnet.training.history import TrainingCurves
from glassnet.training.network import Network
from glassnet.utils.typing import Array

MAX_WEIGHT_COUNT = 200_000

_TIME_SLICE_SECONDS = 0.01  # training time between two frames
_MAX_SNAPSHOTS = 200
_MAX_TIMELINE_WEIGHTS = 2_000_000  # summed over all snapshots


class BuildOperation(NamedTuple):
    """The creation of the network, as the downloadable script replays it."""

    sizes: list[int]
    options: dict[str, Any]  # keyword arguments of `Network.of_sizes`
    # With None, a run's first build initializes from the seed, and later builds keep the weights.
    weights: Array | None

    def get_initialization_options(self) -> dict[str, Any]:
        """Return the arguments of `Network.of_sizes` that draw the initial weights.

        They are the same for every activation, so that runs are comparable.
        """
        names = [name for name in ("seed", "layer_norm") if name in self.options]
        hidden = {"hidden": "tanh"} if "hidden" in self.options else {}
        return hidden | {name: self.options[name] for name in names}


class TrainOperation(NamedTuple):
    """Consecutive epochs with the same options."""

    epochs: int
    options: dict[str, Any]  # keyword arguments of `Network.train`


class EditOperation(NamedTuple):
    """A weight that the user set."""

    address: WeightAddress
    value: float


class AssignOperation(NamedTuple):
    """New values for all weights."""

    weights: Array


type Operation = BuildOperation | TrainOperation | EditOperation | AssignOperation


class InitialWeights(NamedTuple):
    """The weights that a run starts from.

    values: the flat weights; None initializes them from the seed.
    origin: a noun phrase for them, which the page prints.
    """

    values: Array | None = None
    origin: str = "random weights"


@dataclass(frozen=True)
class Snapshot:
    """The state of a run at one epoch. `network` is shared, and must never be mutated."""

    epoch: int
    network: Network
    settings: Settings
    operations: tuple[Operation, ...]
    losses: tuple[float, float] = (np.nan, np.nan)  # (training loss, test loss)


class TrainingRun:
    """Trains one network in short time slices, and records snapshots to seek back to."""

    current: Snapshot
    diverged_epoch = 0  # nonzero if the latest attempt to train from `current` diverged

    def __init__(
        self, dataset: LabDataset, settings: Settings, initial: InitialWeights, epoch: int = 0
    ) -> None:
        """Start at `epoch` with the weights `initial`."""
        self.id = object()  # copies of this run share it
        self.dataset = dataset
        self.origin = initial.origin
        self.timeline: list[Snapshot] = []
        self._snapshot_interval = 1  # in epochs
        # The network and the epoch count of a `train_epochs` call that ran out of time.
        self._suspended: tuple[Network, int] | None = None
        self._seconds_per_epoch = _TIME_SLICE_SECONDS
        weights = initial.values
        build = self._create_build_operation(settings, weights)
        if weights is None:
            options = build.get_initialization_options()
            weights = Network.of_sizes(build.sizes, **options).weights
        network = Network.of_sizes(build.sizes, weights=weights, **build.options)
        self._commit_snapshot(
            Snapshot(epoch=epoch, network=network, settings=settings, operations=(build,))
        )

    @property
    def history(self) -> list[Snapshot]:
        """The snapshots up to and including `current`."""
        earlier = [snapshot for snapshot in self.timeline if snapshot.epoch < self.current.epoch]
        return [*earlier, self.current]

    @property
    def has_trained(self) -> bool:
        """Whether the timeline spans at least one epoch."""
        return self.timeline[-1].epoch > self.timeline[0].epoch

    def update_settings(self, settings: Settings) -> None:
        """Apply `settings`, which must change neither the layers nor the dataset."""
        self.discard_partial_epoch()
        snapshot = replace(self.current, settings=settings)
        if not settings.differs_from(self.current.settings, "activation", "l1", "l2"):
            self.current = snapshot
            return
        build = self._create_build_operation(settings, weights=None)
        network = Network.of_sizes(build.sizes, weights=snapshot.network.weights, **build.options)
        operations = (*snapshot.operations, build)
        self._commit_snapshot(replace(snapshot, network=network, operations=operations))

    def set_weight(self, address: WeightAddress, value: float) -> None:
        """Set one weight. Consecutive edits of the same `address` are logged as one operation."""
        network = deepcopy(self.current.network)
        network[address] = value
        operations = self.current.operations
        if isinstance(operations[-1], EditOperation) and operations[-1].address == address:
            operations = operations[:-1]
        operations = (*operations, EditOperation(address, value))
        self._commit_snapshot(replace(self.current, network=network, operations=operations))

    def apply_row_update(self, row: int) -> None:
        """Apply the stepper's update: plain gradient descent on the training row `row` alone."""
        context = self.create_context()
        objective = replace(context.objective, l1=0.0, l2=0.0)
        dataset = objective.prepare_dataset(context.x[[row]], context.y[[row]])
        _, (gradient,) = objective.compute_costs_and_gradients(context.weights[None], dataset)
        network = deepcopy(self.current.network)
        network.weights = context.weights - self.current.settings.rate * gradient
        operations = (*self.current.operations, AssignOperation(network.weights))
        self._commit_snapshot(replace(self.current, network=network, operations=operations))

    def train_epochs(self, max_epochs: int) -> None:
        """Train for one time slice, and for at most `max_epochs` epochs.

        If the time runs out, `current` stays unchanged and the next call resumes the training.
        """
        start_time = perf_counter()
        current = self.current
        is_resuming = self._suspended is not None
        if self._suspended is not None:
            network, epochs = self._suspended
            self._suspended = None
        else:
            network = deepcopy(current.network)
            epochs = min(max_epochs, max(1, int(_TIME_SLICE_SECONDS / self._seconds_per_epoch)))
        options = current.settings.create_train_options()
        previous_epochs = current.network.history.epochs
        try:
            network.train(
                self.dataset.train.x,
                self.dataset.train.y,
                epochs=epochs,
                time_limit=3 * _TIME_SLICE_SECONDS,
                resume=is_resuming,
                progress=False,
                **options,
            )
        except DivergenceError:
            self.diverged_epoch = current.epoch + network.history.diverged_epoch - previous_epochs
            raise
        if network.history.epochs < previous_epochs + epochs:
            self._suspended = (network, epochs)
            self._seconds_per_epoch = _TIME_SLICE_SECONDS
            return
        network.history.pop_losses()  # they would otherwise grow without bound
        elapsed_seconds = perf_counter() - start_time
        self._seconds_per_epoch = _TIME_SLICE_SECONDS if is_resuming else elapsed_seconds / epochs
        snapshot = Snapshot(
            epoch=current.epoch + epochs,
            network=network,
            settings=current.settings,
            operations=_append_train_operation(current.operations, epochs, options),
        )
        self._commit_snapshot(snapshot)

    def discard_partial_epoch(self) -> None:
        """Discard the training that `train_epochs` has suspended, if any."""
        self._suspended = None

    def seek_timeline(self, index: int) -> None:
        """Make `timeline[index]` current. Later snapshots are kept until the network changes."""
        self._set_current(self.timeline[index])

    def create_context(
        self, *, use_test_rows: bool = False, with_curves: bool = False
    ) -> InspectionContext:
        """Return the current network with the dataset's rows, for analysis.

        use_test_rows: use the test rows, if there are any, instead of the training rows.
        with_curves: include the loss curves, with one point per snapshot.
        """
        model_name = f"the lab's network at epoch {self.current.epoch:,}"
        if use_test_rows and self.dataset.test:
            context = self.dataset.test
            provenance = Provenance(
                model_name, f"the test rows of {self.dataset.name}", seen="none"
            )
        else:
            context = self.dataset.train
            is_trained = self.current.epoch > self.timeline[0].epoch if self.timeline else False
            provenance = Provenance(
                model_name,
                f"the training rows of {self.dataset.name}",
                "all" if is_trained else "unknown",
            )
        curves = TrainingCurves(diverged_epoch=self.diverged_epoch)
        if with_curves:
            train_losses, test_losses = np.array([snapshot.losses for snapshot in self.history]).T
            curves = curves._replace(loss=train_losses, validation_loss=test_losses)
        network = self.current.network
        ensemble = FoldEnsemble(network.objective.architecture, network.weights[None])
        return replace(
            context,
            table_model=replace(self.dataset.model, ensembles=[ensemble]),
            objective=network.objective,
            weights=network.weights,
            curves=curves,
            provenance=provenance,
        )

    def _create_build_operation(self, settings: Settings, weights: Array | None) -> BuildOperation:
        output_count, output_activation = self.dataset.output_layer
        input_count = len(self.dataset.train.input_names)
        architecture = create_architecture(settings, input_count, output_count)
        weight_count = architecture.weight_count
        if weight_count > MAX_WEIGHT_COUNT:
            raise InputError(
                f"the network would have {weight_count:,} weights; "
                f"the lab's limit is {MAX_WEIGHT_COUNT:,}"
            )
        options = {
            **({"hidden": settings.activation} if len(architecture.sizes) > 2 else {}),
            "output": output_activation,
            **select_flags(settings),
            "l1": settings.l1,
            "l2": settings.l2,
            "seed": settings.seed,
            "threads": 1,
            "snapshot_bytes": 0,
        }
        return BuildOperation(list(architecture.sizes), options, weights)

    def _set_current(self, snapshot: Snapshot) -> None:
        self.current = snapshot
        self.diverged_epoch = 0
        self.discard_partial_epoch()

    def _commit_snapshot(self, snapshot: Snapshot) -> None:
        """Make `snapshot` current, compute its losses, and end the timeline with it."""
        self._set_current(snapshot)
        train_loss = self._compute_loss(use_test_rows=False)
        test_loss = self._compute_loss(use_test_rows=True) if self.dataset.test else np.nan
        self.current = replace(snapshot, losses=(train_loss, test_loss))
        self._append_to_timeline(self.current)

    def _append_to_timeline(self, snapshot: Snapshot) -> None:
        """Drop later snapshots, and downsample earlier ones evenly to stay within the limits."""
        kept = [earlier for earlier in self.timeline if earlier.epoch < snapshot.epoch]
        if len(kept) < len(self.timeline) - 1:  # a branch has shortened the timeline
            epoch_span = snapshot.epoch - kept[0].epoch if kept else 0
            self._snapshot_interval = max(1, epoch_span // _MAX_SNAPSHOTS)
        if len(kept) > 1 and kept[-1].epoch - kept[-2].epoch < self._snapshot_interval:
            kept.pop()
        if len(kept) >= min(_MAX_SNAPSHOTS, _MAX_TIMELINE_WEIGHTS // len(snapshot.network.weights)):
            kept = kept[::2]
            self._snapshot_interval = (kept[-1].epoch - kept[0].epoch) // len(kept)
        self.timeline = [*kept, snapshot]

    def _compute_loss(self, *, use_test_rows: bool) -> float:
        context = self.create_context(use_test_rows=use_test_rows)
        dataset = context.objective.prepare_training_data(context.x, context.y)
        return float(context.objective.compute_losses(context.weights[None], dataset)[0])


def get_loss_curve(snapshots: list[Snapshot]) -> Array:
    """Return an array of shape (len(snapshots), 3): epoch, training loss and test loss."""
    return np.array([(snapshot.epoch, *snapshot.losses) for snapshot in snapshots], float)


def _append_train_operation(
    operations: tuple[Operation, ...], epochs: int, options: dict[str, Any]
) -> tuple[Operation, ...]:
    """Merge into the last operation if it has the same options, so that the log stays short."""
    last = operations[-1]
    if isinstance(last, TrainOperation) and last.options == options:
        return (*operations[:-1], last._replace(epochs=last.epochs + epochs))
    return (*operations, TrainOperation(epochs, options))
