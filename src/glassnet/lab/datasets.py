"""The lab's datasets: presets, drawn points and uploaded tables.

Each one is encoded as a table, so that any run can be saved as a `TableModel`.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from glassnet.analysis.adapters import create_table_context
from glassnet.analysis.context import InspectionContext
from glassnet.errors import InputError
from glassnet.io.schema import CATEGORY, NUMBER, TEXT, Column
from glassnet.lab.features import create_features, freeze_embeddings
from glassnet.lab.presets import DrawnPoint, generate_preset
from glassnet.lab.reading import read_labeled_sample, read_model_rows
from glassnet.lab.settings import Settings
from glassnet.lab.uploads import SavedModel, UploadedFile
from glassnet.nn.architecture import Architecture
from glassnet.preprocessing.dataset import LabeledTable
from glassnet.preprocessing.encoder_fitting import fit_encoder
from glassnet.preprocessing.selection import ColumnSelection
from glassnet.preprocessing.splits import NO_FOLD, assign_folds
from glassnet.preprocessing.target_fitting import fit_target
from glassnet.preprocessing.transforms import NUMERIC_INPUT, InputTransform
from glassnet.tabular.config import get_output_layer
from glassnet.tabular.encoding import create_untrained_model
from glassnet.tabular.ensemble import FoldEnsemble
from glassnet.tabular.evaluation import convert_to_matrix
from glassnet.tabular.model import TableModel
from glassnet.tabular.recognition import RowRecognizer, summarize_rows
from glassnet.tabular.scoring import ROW_SUMMARY_KEY, LabeledRows
from glassnet.utils.formatting import format_list
from glassnet.utils.typing import Array

MAX_INPUT_COUNT = 2000

_FOLD_COUNT = 10  # "Train on" moves in steps of one fold


@dataclass(frozen=True)
class LabDataset:
    """The training and test rows of a run.

    model: provides the encoder and the target; its ensemble is a placeholder.
    train_rows, test_rows: the indices of the rows in the table or the preset.
    name: a noun phrase for the table or the preset.
    notes: sentences on how the table was read and split.
    base_input_names: the inputs that `Settings.features` refers to as x1 and x2.
    can_split: false if no row may be a test row, whatever `Settings.split` is.
    """

    model: TableModel
    train: InspectionContext
    test: InspectionContext | None
    train_rows: Array
    test_rows: Array
    name: str = ""
    notes: tuple[str, ...] = ()
    base_input_names: tuple[str, ...] = ()
    can_split: bool = True

    @property
    def output_layer(self) -> tuple[int, str]:
        """The size and the activation of the last layer."""
        return get_output_layer(len(self.model.target.classes))

    def has_same_inputs(self, other: "LabDataset") -> bool:
        """Return whether a network of `other` has the same inputs and classes."""
        return self._get_labels() == other._get_labels()

    def can_continue_from(self, previous: "LabDataset") -> bool:
        """Return whether weights that were trained on `previous` are valid for these rows.

        They are not if one of its training rows is a test row here.
        """
        tests_training_row = np.isin(self.test_rows, previous.train_rows).any()
        return self.has_same_inputs(previous) and not tests_training_row

    def _get_labels(self) -> tuple[list[str], list[str]]:
        return [transform.label for transform in self.model.encoder.transforms], self.train.classes


def create_preset_dataset(settings: Settings, drawn_points: list[DrawnPoint]) -> LabDataset:
    """Generate the dataset named by `settings.data`. Only "drawn" uses `drawn_points`."""
    x, y, classes = generate_preset(settings, drawn_points)
    frame = pl.DataFrame(x, ["x1", "x2"][: x.shape[1]], orient="row")
    labeled_table = LabeledTable(
        columns=[Column(name, NUMBER) for name in frame.columns],
        frame=frame,
        excluded_columns={},
        column_names=frame.columns,
        warnings=[],
        target=Column("y", CATEGORY if classes else NUMBER),
        y=y,
        classes=classes,
    )
    folds = _assign_stable_folds(y if classes else np.zeros(len(y), int), settings.seed)
    dataset = _encode_table(labeled_table, folds, settings, scaling="none")
    return replace(dataset, name=f"the {settings.data} dataset")


def create_table_dataset(table: UploadedFile, settings: Settings) -> LabDataset:
    """Parse, split and standardize `table`, with `settings.target` as the target column."""
    labeled_table = _exclude_texts(read_labeled_sample(table, settings))
    notes = [_describe_sample(table, len(labeled_table.y), labeled_table.total_row_count)]
    exclusions = [f"{name} ({reason})" for name, reason in labeled_table.excluded_columns.items()]
    if exclusions:
        notes.append(f"Excluded: {format_list(exclusions)}.")
    all_rows = np.arange(len(labeled_table.y))
    folds = assign_folds(labeled_table, all_rows, _FOLD_COUNT, settings.seed)
    dataset = _encode_table(labeled_table, folds, settings, scaling="standard")
    return replace(dataset, name=table.name, notes=(*notes, *labeled_table.warnings))


def create_model_dataset(
    model_file: SavedModel, table: UploadedFile, settings: Settings
) -> LabDataset:
    """Encode `table` for the network of `model_file`, whose embeddings become fixed inputs.

    Only a row that the model was certainly not trained on can be a test row.
    """
    saved_model = model_file.model
    ensemble = model_file.primary_ensemble
    matrix, y, total_row_count, warnings = read_model_rows(table, settings, model_file)
    context = create_table_context(saved_model, LabeledRows(matrix, y))
    input_names = context.first_layer_input_names
    transforms = saved_model.encoder.transforms
    if ensemble.architecture.embeddings:
        transforms = freeze_embeddings(ensemble, transforms, input_names)
    encoder = replace(saved_model.encoder, transforms=transforms)
    # A download cannot list its training rows, since those of `saved_model` are not all here. Nor
    # do the intervals of `saved_model` hold for other weights.
    target = saved_model.target
    is_nonnegative = [bool(flag and y.min() >= 0) for flag in target.is_nonnegative]
    model = replace(
        saved_model,
        encoder=encoder,
        target=replace(target, residuals=np.empty((0, 2)), is_nonnegative=is_nonnegative),
        training_record={},
        interval_model=None,
    )

    # A negative class index marks a label that the model does not know.
    is_usable = y >= 0 if model.target.classes else np.ones(len(y), bool)
    if not is_usable.all():
        matrix = matrix[:, is_usable]
        y = y[is_usable]
    is_new = _find_new_rows(model_file, table, settings)[is_usable]
    folds = np.full(len(y), NO_FOLD)
    # Equal rows share a fold, so that a test row has no copy among the training rows.
    new_rows = np.nan_to_num(matrix.T[is_new])
    distinct_rows, inverse = np.unique(new_rows, axis=0, return_inverse=True)
    folds[is_new] = _assign_stable_folds(np.zeros(len(distinct_rows), int), settings.seed)[inverse]

    dataset = _create_dataset(model, matrix, y, *_split_rows(folds, settings.split))
    if is_new.any():
        split_note = (
            f"{model_file.name} was certainly not trained on {is_new.sum():,} of {len(y):,} rows. "
            "“Train on” divides those; the others are training rows."
        )
    else:
        split_note = f"There are no test rows: {model_file.name} may have been trained on any row."
    notes = (_describe_sample(table, len(is_usable), total_row_count), split_note, *warnings)
    return replace(dataset, name=table.name, notes=notes, can_split=bool(is_new.any()))


def _exclude_texts(table: LabeledTable) -> LabeledTable:
    """The lab encodes training rows like new ones, and a text's score would leak their targets."""
    reasons = {column.name: "free text" for column in table.columns if column.column_type == TEXT}
    selection = ColumnSelection(table.columns, table.excluded_columns).exclude_columns(reasons)
    return replace(
        table,
        columns=selection.columns,
        frame=table.frame[:, [column.name not in reasons for column in table.columns]],
        excluded_columns=selection.excluded_columns,
    )


def _find_new_rows(model_file: SavedModel, table: UploadedFile, settings: Settings) -> Array:
    """Return a mask of the rows of `read_model_rows` that the model was certainly not trained on.

    A reading setting can change a training row's values, so the model's own formats count too.
    """
    rows = read_model_rows(table, settings, model_file)
    summary = model_file.model.training_record.get(ROW_SUMMARY_KEY)
    if not summary:
        return np.zeros(len(rows.y), bool)
    recognizer = RowRecognizer(summary)
    is_new = recognizer.add_batch(rows.matrix)
    stored_formats = replace(settings, decimal="", dates="", missing="", case="")
    try:
        original_rows = read_model_rows(table, stored_formats, model_file)
    except InputError:  # the table needs those settings
        return is_new
    if original_rows.total_row_count != rows.total_row_count:  # the rows cannot be paired
        return np.zeros_like(is_new)
    return np.asarray(is_new & recognizer.add_batch(original_rows.matrix))


def _assign_stable_folds(strata: Array, seed: int) -> Array:
    """Return stratified folds (rows,) that neither noise nor appended rows can change."""
    blocks = np.tile(np.arange(_FOLD_COUNT), (math.ceil(len(strata) / _FOLD_COUNT), 1))
    folds = np.empty(len(strata), int)
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        rng = np.random.default_rng([seed, stratum])
        folds[rows] = rng.permuted(blocks, axis=1).ravel()[: len(rows)]
    return folds


def _split_rows(folds: Array, train_fraction: float) -> tuple[Array, Array]:
    """Return the indices of the training and test rows. A negative fold is always trained on.

    A larger `train_fraction` only moves rows from the test set to the training set.
    """
    # Multiplying by 7 modulo 10 spreads the test folds over 0..9, so that a table with fewer than
    # 10 rows also splits in the requested proportion.
    test_fold_count = round(_FOLD_COUNT * (1 - train_fraction))
    is_test = (folds >= 0) & (folds * 7 % _FOLD_COUNT < test_fold_count)
    if is_test.all():
        is_test[:] = False
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def _encode_table(
    table: LabeledTable, folds: Array, settings: Settings, scaling: str
) -> LabDataset:
    """Split `table` by `folds`, and fit the encoder and the target on its training rows."""
    train_rows, test_rows = _split_rows(folds, settings.split)
    encoder, _ = fit_encoder(table, train_rows, folds[train_rows] % 5, scaling, one_hot_encode=True)
    base_inputs: list[InputTransform] = []
    other_inputs = []
    for transform in sorted(encoder.transforms, key=lambda item: item.column_index):
        is_scaled_column = transform.formula == "linear"  # unlike a cycle or a target encoding
        is_numeric = transform.input_type == NUMERIC_INPUT or scaling == "none"
        if is_scaled_column and is_numeric and len(base_inputs) < 2:
            base_inputs.append(transform)
        else:
            other_inputs.append(transform)
    encoder.transforms = create_features(base_inputs, settings.features) + other_inputs

    target = fit_target(table, train_rows)
    if scaling == "none" and not target.classes:
        target = replace(target, baseline_prediction=np.zeros(1), scale=np.ones(1))
    model = create_untrained_model(table, encoder, target)
    matrix = convert_to_matrix(encoder, table.frame)
    summary = summarize_rows(matrix[:, train_rows], len(train_rows))
    model.training_record = {"rows": len(train_rows), ROW_SUMMARY_KEY: summary}
    dataset = _create_dataset(model, matrix, table.y, train_rows, test_rows)
    return replace(dataset, base_input_names=tuple(x.label for x in base_inputs))


def _create_dataset(
    model: TableModel, matrix: Array, y: Array, train_rows: Array, test_rows: Array
) -> LabDataset:
    input_count = len(model.encoder.transforms)
    if input_count == 0:
        raise InputError("the network needs at least one input")
    if input_count > MAX_INPUT_COUNT:
        raise InputError(
            f"the table encodes to {input_count:,} inputs; the lab's limit is {MAX_INPUT_COUNT:,}"
        )
    # A context needs a network. `TrainingRun.create_context` replaces this placeholder.
    output_count, output_activation = get_output_layer(len(model.target.classes))
    architecture = Architecture((input_count, output_count), (output_activation,))
    weights = np.zeros((1, architecture.weight_count), np.float32)
    model = replace(model, ensembles=[FoldEnsemble(architecture, weights)])

    def create_context(rows: Array) -> InspectionContext:
        context = create_table_context(model, LabeledRows(matrix, y).select_rows(rows))
        return replace(context, total_row_count=len(context.x))

    return LabDataset(
        model=model,
        train=create_context(train_rows),
        test=create_context(test_rows) if len(test_rows) else None,
        train_rows=train_rows,
        test_rows=test_rows,
    )


def _describe_sample(table: UploadedFile, row_count: int, total_row_count: int) -> str:
    if row_count < total_row_count:
        return f"{table.name}: a sample of {row_count:,} of {total_row_count:,} rows."
    return f"{table.name}: {total_row_count:,} rows."
