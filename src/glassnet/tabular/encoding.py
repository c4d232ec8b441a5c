"""The first step of every fit: the encoder and the target, from the training rows alone."""

from glassnet.preprocessing.dataset import LabeledTable, select_rows
from glassnet.preprocessing.encoder import Encoder
from glassnet.preprocessing.encoder_fitting import MAX_ONE_HOT_PER_COLUMN, fit_encoder
from glassnet.preprocessing.splits import assign_folds
from glassnet.preprocessing.target import Target
from glassnet.preprocessing.target_fitting import fit_target
from glassnet.tabular.config import EncodedDataset, FitConfig
from glassnet.tabular.model import TableModel
from glassnet.utils.typing import Array

_TARGET_ENCODING_FOLDS = 5


def fit_encoding(
    table: LabeledTable, rows: Array, config: FitConfig, max_one_hot: int = MAX_ONE_HOT_PER_COLUMN
) -> tuple[TableModel, EncodedDataset]:
    """Return a model without networks, fitted on the row indices `rows`, and those rows encoded."""
    single_network = config.single_network
    fold_ids = assign_folds(table, rows, _TARGET_ENCODING_FOLDS, config.seed)
    scaling = single_network.scaling if single_network else "robust"
    target = fit_target(table, rows, config.target)
    # An ensemble's embeddings do the one-hot encoding inside the network.
    one_hot_encode = single_network is not None
    encoder, x = fit_encoder(table, rows, fold_ids, scaling, one_hot_encode, max_one_hot)
    model = create_untrained_model(table, encoder, target)
    return model, create_encoded_dataset(model, table, rows, x)


def create_encoded_dataset(
    model: TableModel, table: LabeledTable, rows: Array, x: Array
) -> EncodedDataset:
    """Return the row indices `rows` of `table`, whose inputs are `x`, as training data."""
    target = model.target
    row_weights = select_rows(compute_row_weights(target, table), rows)
    return EncodedDataset(
        x=x,
        input_types=[transform.input_type for transform in model.encoder.transforms],
        y=target.encode(table.y[rows], select_rows(table.exposures, rows)),
        class_count=len(target.classes),
        row_weights=None if row_weights is None else row_weights / row_weights.mean(),
        loss=target.loss_config,
    )


def compute_row_weights(target: Target, table: LabeledTable) -> Array | None:
    """Return the training weight of every row of `table`; None if all are 1."""
    return target.compute_row_weights(table.y, table.sample_weights, table.exposures)


def create_untrained_model(table: LabeledTable, encoder: Encoder, target: Target) -> TableModel:
    """Return a model of the columns of `table` that has no networks yet."""
    return TableModel(
        encoder=encoder,
        target=target,
        ensembles=[],
        column_names=table.column_names,
        excluded_columns=table.excluded_columns,
    )
