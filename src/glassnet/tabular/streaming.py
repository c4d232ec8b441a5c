"""The strategy for a table in partitions, on disk or on a cluster: one network sees every row.

The encoder's statistics, and the holdout and validation rows, come from the sample. A validation
run finds the best epoch. Unless it saw nearly all rows, the network is then retrained on all.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial, reduce
from hashlib import sha256
from operator import attrgetter, itemgetter
from time import monotonic
from typing import NamedTuple

import numpy as np

from glassnet.cluster.executor import Future
from glassnet.engine import PRECISIONS
from glassnet.engine.interface import Dataset
from glassnet.errors import DivergenceError
from glassnet.io.files import TableFile
from glassnet.io.source import ReadLog, ReadOptions
from glassnet.preprocessing.dataset import LabeledTable
from glassnet.preprocessing.splits import create_validation_folds
from glassnet.tabular.balancing import balance_totals
from glassnet.tabular.blending import predict_out_of_fold
from glassnet.tabular.calibration import OutOfFoldPredictions
from glassnet.tabular.checkpoints import CheckpointStore
from glassnet.tabular.config import (
    EncodedDataset,
    FitConfig,
    select_default_configs,
)
from glassnet.tabular.encoding import fit_encoding
from glassnet.tabular.ensemble import FoldEnsemble, derive_member_seeds, initialize_population
from glassnet.tabular.model import TableModel
from glassnet.tabular.partition_encoder import PartitionEncoder, create_block
from glassnet.tabular.source import TableSource
from glassnet.tabular.strategy import FitStrategy
from glassnet.training.blocks import BlockDataset
from glassnet.training.builder import build_loop
from glassnet.training.checkpoint import create_checkpoint, restore_checkpoint
from glassnet.training.config import TrainingOptions
from glassnet.training.early_stopping import EarlyStopping
from glassnet.training.loop import LoopHooks
from glassnet.training.trainable import Trainable
from glassnet.training.validation import compute_validation_losses
from glassnet.utils.progress import ProgressBar
from glassnet.utils.typing import Array

_MIN_FRACTION_WITHOUT_REFIT = 0.97  # of the rows, seen by the validation run
_CHECKPOINT_INTERVAL_SECONDS = 5
_NO_ROWS = np.empty(0, int)


class _RunPlan(NamedTuple):
    """The part of a run that holds no rows, and so can be sent to the client."""

    model: TableModel  # without networks
    population: Trainable  # one untrained member
    options: TrainingOptions
    total_row_count: int
    checkpoint_key: str


class _PreparedRun(NamedTuple):
    """What a run derives from the sample. It stays on the executor."""

    plan: _RunPlan
    partition_encoder: PartitionEncoder
    sample: EncodedDataset  # without the holdout rows
    validation_rows: Array  # indices in `sample`
    table_rows: Array  # for each row of `sample`, its index in the sampled table

    def get_training_data(self) -> Dataset:
        return self.select_rows(np.delete(np.arange(len(self.sample.x)), self.validation_rows))

    def get_validation_data(self) -> Dataset:
        return self.select_rows(self.validation_rows)

    def select_rows(self, rows: Array) -> Dataset:
        subset = self.sample.select_rows(rows)
        return create_block(subset.x, subset.y, subset.row_weights)


class StreamedStrategy(FitStrategy):
    """The holdout model is the validation run."""

    def __init__(
        self, source: TableSource, config: FitConfig, on_resume: Callable[[str], None]
    ) -> None:
        super().__init__(source, config)
        self._on_resume = on_resume
        self._store = CheckpointStore(config.checkpoint_directory)
        self._validation_model: TableModel | None = None

    def fit_holdout_model(self, holdout_rows: Array) -> TableModel:
        prepared = self._submit_preparation(holdout_rows, refit_epochs=None)
        model = self._train_network(prepared, validates=True)
        task = partial(_predict_validation_rows, model)
        self.out_of_fold = self.source.executor.run_task(task, prepared)
        self._validation_model = model
        return model

    def fit_final_model(self) -> TableModel:
        validation_model = self._validation_model or self.fit_holdout_model(_NO_ROWS)
        is_complete = (
            self.trained_row_count >= _MIN_FRACTION_WITHOUT_REFIT * self.source.count_rows()
        )
        # With times, the few rows that it lacks are the latest, which matter most.
        if is_complete and not self.source.executor.run_task(_has_times, self.source.table):
            return validation_model
        (validation_run,) = validation_model.ensembles
        single_network = self.config.single_network
        epochs = (single_network and single_network.epochs) or validation_run.curves.best_epoch
        model = self._train_network(self._submit_preparation(_NO_ROWS, epochs), validates=False)
        model.ensembles[0].copy_validation_loss(validation_run)
        return model

    def remove_checkpoints(self) -> None:
        self._store.remove_files()

    def _submit_preparation(self, holdout_rows: Array, refit_epochs: int | None) -> Future:
        """`refit_epochs` is None for the validation run."""
        source = self.source
        file_versions = [
            partition.size_and_mtime
            for partition in source.partitions
            if isinstance(partition, TableFile)
        ]
        config = self.config._replace(execution=self.config.execution.for_task())
        task = partial(
            _prepare_run, config, source.options, file_versions, holdout_rows, refit_epochs
        )
        return source.executor.submit(task, source.table)

    def _train_network(self, prepared: Future, validates: bool) -> TableModel:
        """With `validates`, keep the best epoch on the validation rows; otherwise the last."""
        executor = self.source.executor
        plan: _RunPlan = executor.run_task(attrgetter("plan"), prepared)
        population = plan.population
        options = plan.options
        hooks = LoopHooks(show_progress=self.config.execution.show_progress)
        if not validates:
            population.run.begin(None)
        else:
            population.run.begin(EarlyStopping(1, options.epochs, tolerance=0.0))
            validation_block = executor.submit(_PreparedRun.get_validation_data, prepared)
            datasets = [BlockDataset.from_futures(executor, [validation_block])]
            validate = partial(compute_validation_losses, population.objective, datasets)
            hooks = hooks._replace(validate=validate)

        if checkpoint := self._store.load_arrays(plan.checkpoint_key):
            restore_checkpoint(population.run, checkpoint)
            self.trained_row_count = int(checkpoint["row_count"][0])
            population.run.precision = PRECISIONS[checkpoint.get("precision", [0])[0]]
            completed = population.history.epochs
            self._on_resume(
                f"Resuming from a checkpoint, after {completed} of {options.epochs} epochs."
            )
        get_blocks = cache(partial(self._create_blocks, plan, prepared))
        if population.history.epochs < options.epochs:
            self._run_loop(plan, get_blocks(), options, hooks)
        try:
            model = replace(plan.model, ensembles=[FoldEnsemble.from_population(population)])
        except DivergenceError:
            self.remove_checkpoints()  # resuming would only diverge again
            raise
        return balance_totals(model, get_blocks()) if model.target.loss.has_log_link else model

    def _run_loop(
        self, plan: _RunPlan, blocks: BlockDataset, options: TrainingOptions, hooks: LoopHooks
    ) -> None:
        population = plan.population
        self.trained_row_count = blocks.row_count
        next_save_time = monotonic() + _CHECKPOINT_INTERVAL_SECONDS

        def save_checkpoint() -> None:
            arrays = create_checkpoint(population.run) | {"row_count": np.array([blocks.row_count])}
            arrays["precision"] = np.array(
                [PRECISIONS.index(population.run.precision or "float32")]
            )
            self._store.save_arrays(plan.checkpoint_key, arrays)

        def save_checkpoint_if_due() -> None:
            nonlocal next_save_time
            if monotonic() >= next_save_time:
                save_checkpoint()
                next_save_time = monotonic() + _CHECKPOINT_INTERVAL_SECONDS

        hooks = hooks._replace(checkpoint=save_checkpoint_if_due)
        build_loop(
            population.objective, population.run, population.seeds, blocks, options, hooks
        ).train()
        if not population.history.diverged_epoch.any():
            save_checkpoint()

    def _create_blocks(self, plan: _RunPlan, prepared: Future) -> BlockDataset:
        """Encode and shuffle all training rows: in the workers' memory, or in a local file."""
        executor = self.source.executor
        architecture = plan.population.objective.architecture
        if not executor.is_remote:
            first_row = _list_arrays(prepared.select_rows(np.arange(1)))
            widths = [array.size for array in first_row]
            slices = map(_list_arrays, self._iterate_local_slices(prepared))
            return self._store.open_blocks(
                plan.checkpoint_key, plan.total_row_count, widths, slices
            )
        blocks = [executor.submit(_PreparedRun.get_training_data, prepared)]
        logs = []
        for index, partition in enumerate(self.source.partitions):
            encoded = executor.submit(partial(_encode_partition, index), prepared, partition)
            blocks.append(executor.submit(itemgetter(0), encoded))
            logs.append(executor.submit(itemgetter(1), encoded))
        self._set_warnings(reduce(ReadLog.merge, executor.gather(logs)))
        dataset = BlockDataset.from_futures(executor, blocks)
        return dataset.shuffle_blocks(architecture, plan.options.epochs)

    def _iterate_local_slices(self, prepared: _PreparedRun) -> Iterator[Dataset]:
        sample = prepared.get_training_data()
        yield sample
        row_count = sample.row_count
        show_progress = self.config.execution.show_progress
        log = ReadLog()
        with ProgressBar("shuffling", prepared.plan.total_row_count, show_progress) as bar:
            for index, partition in enumerate(self.source.partitions):
                for rows in prepared.partition_encoder.iterate_slices(index, partition, log):
                    row_count += rows.row_count
                    bar.update(row_count)
                    yield rows
        self._set_warnings(log)

    def _set_warnings(self, log: ReadLog) -> None:
        """Keep what the sample could not tell: the counts over all rows."""
        reported = self.source.get_warnings()
        messages = log.format_messages()
        self.warnings = [f"In all rows: {text}" for text in messages if text not in reported]


def _prepare_run(
    config: FitConfig,
    options: ReadOptions,
    file_versions: object,
    holdout_rows: Array,
    refit_epochs: int | None,
    sample: LabeledTable,
) -> _PreparedRun:
    rows = np.delete(np.arange(len(sample.y)), holdout_rows)
    model, dataset = fit_encoding(sample, rows, config)
    validation_rows = _NO_ROWS
    if refit_epochs is None:
        (validation_rows,) = create_validation_folds(sample, rows, 1, config.seed + 1)
    if config.single_network:
        network_config = config.single_network.to_network_config()
    else:
        (network_config, *_), _ = select_default_configs(dataset, sample.total_row_count)
    if refit_epochs:
        network_config = network_config.with_epochs(refit_epochs)

    read_options = options._asdict() | {"is_category": None}
    settings = (read_options, config.seed, config.target, network_config, refit_epochs)
    digest = sha256(repr((settings, file_versions, sample.partition_sizes)).encode())
    for array in (dataset.x, dataset.y, dataset.row_weights, validation_rows):
        digest.update(b"" if array is None else array.tobytes())

    seeds = derive_member_seeds((config.seed, 0), 1)
    population = initialize_population(dataset, network_config, seeds, config.execution.device)
    population.precision = config.execution.get_precision()
    plan = _RunPlan(
        model=model,
        population=population,
        options=TrainingOptions(**network_config.get_training_arguments(sample.total_row_count)),
        total_row_count=sample.total_row_count,
        checkpoint_key=digest.hexdigest()[:16],
    )
    encoder = PartitionEncoder(model, sample, options, holdout_rows, rows[validation_rows])
    return _PreparedRun(plan, encoder, dataset, validation_rows, rows)


def _encode_partition(
    partition_index: int, prepared: _PreparedRun, partition: object
) -> tuple[Dataset, ReadLog]:
    log = ReadLog()
    slices = prepared.partition_encoder.iterate_slices(partition_index, partition, log)
    return Dataset(*map(np.concatenate, zip(*map(_list_arrays, slices), strict=True))), log


def _list_arrays(rows: Dataset) -> list[Array]:
    return [array for array in rows if isinstance(array, np.ndarray)]


def _has_times(sample: LabeledTable) -> bool:
    return sample.times is not None


def _predict_validation_rows(model: TableModel, prepared: _PreparedRun) -> OutOfFoldPredictions:
    folds = [prepared.validation_rows]
    predictions = predict_out_of_fold(model.ensembles[0], folds, prepared.sample, model.target)
    return OutOfFoldPredictions(prepared.table_rows[prepared.validation_rows], predictions)
