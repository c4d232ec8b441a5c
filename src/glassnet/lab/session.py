"""The state of one browser tab, and the changes to its run that the page can request."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from glassnet.analysis import retraining
from glassnet.errors import InputError
from glassnet.lab.datasets import (
    LabDataset,
    create_model_dataset,
    create_preset_dataset,
    create_table_dataset,
)
from glassnet.lab.experiments import EXPERIMENTS
from glassnet.lab.layer_options import create_architecture, select_flags
from glassnet.lab.presets import DrawnPoint
from glassnet.lab.run import InitialWeights, Snapshot, TrainingRun, get_loss_curve
from glassnet.lab.settings import MAX_CLASSES, TABLE_FIELDS, Settings
from glassnet.lab.uploads import SavedModel, UploadedFile
from glassnet.report.toy_datasets import LECTURE_INITIAL_WEIGHTS
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_choice, check_integer

MAX_DRAWN_POINTS = 2000

_COORDINATE_LIMIT = 9  # of a drawn point; exclusive
_MAX_PINS = 4
_MAX_MINIMA = 6
# A change to one of these settings starts a new run, as does one to the layers' options.
_RESTART_FIELDS = ("data", "features", "seed", "hidden", *TABLE_FIELDS)
# A change to one of these settings keeps the weights, if they are valid for the new rows.
_ROW_FIELDS = ("classes", "noise", "split")
# A change to one of these settings removes the pinned runs.
_TASK_FIELDS = ("data", "classes", *TABLE_FIELDS)


class PinnedRun(NamedTuple):
    """An earlier run, kept for comparison."""

    label: str
    loss_curve: Array  # see `get_loss_curve`
    last_snapshot: Snapshot
    dataset: LabDataset


class Minimum(NamedTuple):
    """One of the distinct outcomes of random restarts."""

    fraction: float  # of the random restarts that converged to it
    cost: float
    weights: Array
    row_count: int  # of the training rows that the restarts used
    point_type: str  # as in `Minima.types`


def _create_default_run() -> TrainingRun:
    dataset = create_preset_dataset(Settings(), drawn_points=[])
    return TrainingRun(dataset, Settings(), InitialWeights())


@dataclass
class Session:
    """A run with its files, pinned runs and minima.

    The lists are replaced, never mutated, so that `create_copy` is cheap. A method that raises may
    leave a partial change, which `CommandExecutor` rolls back.

    pending_settings: those of a link to a table that is not open yet.
    initial_weights: the weights that a reset returns to.
    """

    table: UploadedFile | None = None
    saved_model: SavedModel | None = None
    pending_settings: Settings | None = None
    drawn_points: list[DrawnPoint] = field(default_factory=list)
    pins: list[PinnedRun] = field(default_factory=list)
    minima: list[Minimum] = field(default_factory=list)
    run: TrainingRun = field(default_factory=_create_default_run)
    initial_weights: InitialWeights = field(default_factory=InitialWeights)

    @property
    def settings(self) -> Settings:
        return self.run.current.settings

    def create_copy(self) -> "Session":
        """Return an independent session, without the epoch that may be in progress."""
        run = copy(self.run)
        run.discard_partial_epoch()
        return replace(self, run=run)

    def get_active_model(self, settings: Settings) -> SavedModel | None:
        """Return the saved model if `settings` select its table and its target."""
        model = self.saved_model
        if model and settings.data == "table" and settings.target == model.target_name:
            return model
        return None

    def apply_settings(self, settings: Settings, *, is_new_task: bool = False) -> None:
        """Change to `settings`, and keep as much of the run as remains valid.

        is_new_task: start a new run and remove the pins, even if the settings are the same.
        """
        previous = self.settings
        self.pending_settings = None
        needs_restart = is_new_task or settings.differs_from(previous, *_RESTART_FIELDS)
        if needs_restart or select_flags(settings) != select_flags(previous):
            self._start_run(self._load_dataset(settings), settings)
        elif settings.differs_from(previous, *_ROW_FIELDS):
            self._replace_dataset(self._load_dataset(settings), settings)
        else:
            with self._pin_on_branch():
                self.run.update_settings(settings)
        if is_new_task or settings.differs_from(previous, *_TASK_FIELDS):
            self.pins = []

    def train_epochs(self, max_epochs: int) -> None:
        """Train for one time slice, and for at most `max_epochs` epochs."""
        with self._pin_on_branch():
            self.run.train_epochs(check_integer("max_epochs", max_epochs))

    def train_one_epoch(self) -> None:
        """Train for exactly one epoch, however many time slices it takes."""
        start_epoch = self.run.current.epoch
        self.run.discard_partial_epoch()
        while self.run.current.epoch == start_epoch:
            self.train_epochs(1)

    def set_weight(self, address: list[int], value: float) -> None:
        """Set the weight at `address`, which is [layer, neuron, input]; input 0 is the bias."""
        layer, neuron, input_number = address
        with self._pin_on_branch():
            self.run.set_weight((layer, neuron, input_number), float(value))

    def apply_row_update(self, row: int) -> None:
        """Apply the update that the stepper shows for the training row `row`."""
        with self._pin_on_branch():
            self.run.apply_row_update(check_integer("row", row, minimum=0))

    def reset_run(self) -> None:
        """Start a new run from the initial weights, with the current settings."""
        self.run = TrainingRun(self.run.dataset, self.settings, self.initial_weights)

    def seek_timeline(self, index: int) -> None:
        """Make the snapshot at `index` current, or the last one if `index` is beyond it."""
        last_index = len(self.run.timeline) - 1
        self.run.seek_timeline(min(check_integer("index", index, minimum=0), last_index))

    def pin_run(self) -> None:
        """Keep the run for comparison, and reset it."""
        self._add_pin(self.run.history, label="")
        self.reset_run()

    def remove_pin(self, index: int) -> None:
        """Remove `pins[index]`, if it exists."""
        self.pins = self.pins[:index] + self.pins[index + 1 :]

    def add_points(self, points: list[list[float]]) -> None:
        """Add `points`, each [x1, x2, class index], to the drawn dataset."""
        new_points = [(float(x1), float(x2), int(label)) for x1, x2, label in points]
        for x1, x2, label in new_points:
            is_inside = abs(x1) < _COORDINATE_LIMIT and abs(x2) < _COORDINATE_LIMIT
            if not is_inside or not 0 <= label < MAX_CLASSES:
                raise InputError(
                    f"a point must have coordinates within ±{_COORDINATE_LIMIT} and a class index "
                    f"from 0 to {MAX_CLASSES - 1}; got {(x1, x2, label)}"
                )
        if len(self.drawn_points) + len(new_points) > MAX_DRAWN_POINTS:
            raise InputError(f"a drawing can have up to {MAX_DRAWN_POINTS:,} points")
        self._set_drawn_points(self.drawn_points + new_points)

    def clear_points(self) -> None:
        """Remove all points from the drawn dataset."""
        self._set_drawn_points([])

    def find_minima(self) -> None:
        """Train from random restarts, and store the lowest minima and the highest in `minima`."""
        context = self.run.create_context()
        restart_count = 24 if context.architecture.weight_count < 1000 else 4
        result = retraining.find_minima(context, restart_count)
        minima = [
            Minimum(
                fraction, result.costs[best], result.weights[best], result.rows, result.types[best]
            )
            for best, fraction in zip(result.best_restarts, result.shares, strict=True)
        ]
        if len(minima) > _MAX_MINIMA:
            minima = [*minima[: _MAX_MINIMA - 1], minima[-1]]
        self.minima = minima

    def load_minimum(self, index: int) -> None:
        """Start a new run from the weights of `minima[index]`."""
        initial = InitialWeights(self.minima[index].weights, "the minimum of a random restart")
        self.run = TrainingRun(self.run.dataset, self.settings, initial)

    def start_experiment_step(self, index: int) -> None:
        """Pin the run if it has trained, and start that of the experiment's step `index`."""
        name = check_choice("experiment", self.settings.experiment, EXPERIMENTS)
        experiment = EXPERIMENTS[name]
        changes = {**experiment.get_step_settings(index), "experiment": name}
        if self.run.has_trained:
            self._add_pin(self.run.timeline, label="")
        self.reset_run()
        self.apply_settings(self.settings.get_defaults().with_changes(changes))
        if experiment.steps[index].starts_at_highest_minimum:
            self.find_minima()
            self.load_minimum(-1)

    def _start_run(self, dataset: LabDataset, settings: Settings) -> None:
        self.initial_weights = self._get_initial_weights(dataset, settings)
        self.run = TrainingRun(dataset, settings, self.initial_weights)
        self.minima = []

    def _replace_dataset(self, dataset: LabDataset, settings: Settings) -> None:
        """Keep the weights if they remain valid. The losses do not: they are on other rows."""
        if not dataset.can_continue_from(self.run.dataset):
            self._start_run(dataset, settings)
            return
        current = self.run.current
        initial = InitialWeights(current.network.weights, self.run.origin)
        self.run = TrainingRun(dataset, settings, initial, current.epoch)
        self.minima = []

    def _set_drawn_points(self, points: list[DrawnPoint]) -> None:
        self.drawn_points = points
        if self.settings.data == "drawn":
            self._replace_dataset(create_preset_dataset(self.settings, points), self.settings)

    def _load_dataset(self, settings: Settings) -> LabDataset:
        if settings.data != "table":
            return create_preset_dataset(settings, self.drawn_points)
        if self.table is None:
            raise InputError("no table is open: drop a CSV, Excel or Parquet file on the page")
        if model := self.get_active_model(settings):
            return create_model_dataset(model, self.table, settings)
        return create_table_dataset(self.table, settings)

    def _get_initial_weights(self, dataset: LabDataset, settings: Settings) -> InitialWeights:
        if model := self.get_active_model(settings):
            layer_options = create_architecture(settings).layer_options
            if (settings.hidden, layer_options) != (model.hidden_layer_sizes, model.layer_options):
                return InitialWeights(origin=f"random weights, with the inputs of {model.name}")
            return InitialWeights(model.weights, model.describe_network())
        is_lecture_network = (
            settings.data == "lecture"
            and settings.hidden == (2,)
            and len(dataset.train.input_names) == 1
            and settings.seed == 0
            and not select_flags(settings)
        )
        if is_lecture_network:
            return InitialWeights(np.array(LECTURE_INITIAL_WEIGHTS), "the lesson's weights")
        return InitialWeights()

    @contextmanager
    def _pin_on_branch(self) -> Iterator[None]:
        """Pin the old timeline if the block changes the network at an earlier snapshot."""
        timeline = self.run.timeline
        is_rewound = self.run.current.epoch < timeline[-1].epoch
        yield
        if is_rewound and self.run.timeline is not timeline:
            self._add_pin(timeline, label="before the branch")

    def _add_pin(self, snapshots: list[Snapshot], label: str) -> None:
        pin = PinnedRun(label, get_loss_curve(snapshots), snapshots[-1], self.run.dataset)
        self.pins = [*self.pins, pin][-_MAX_PINS:]
