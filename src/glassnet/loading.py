"""`glassnet.load`, for every kind of model."""

from typing import Any

from glassnet.engine import get_engine
from glassnet.storage.model_file import (
    NETWORK,
    TABLE_MODEL,
    FilePath,
    read_model_file,
    translate_format_errors,
)
from glassnet.training.network import deserialize_network


def load(path: FilePath, device: str = "cpu") -> Any:
    """Load a model written by `save` or by `glassnet train`. No code in the file is run.

    Return the `Network`, `MLPClassifier` or `MLPRegressor` that was saved, or a `TableModel` for a
    table. Raise `InputError` if the file is damaged, not a model, or from a newer release.

    path: the model file.
    device: where the model computes: "cpu", or "cuda" for an NVIDIA GPU.
    """
    get_engine(device)
    file = read_model_file(path)
    if file.kind == NETWORK:
        with translate_format_errors(path):
            return deserialize_network(file.fields, device)
    # Imported late, because only these kinds need Polars or scikit-learn, which load slowly.
    if file.kind == TABLE_MODEL:
        from glassnet.tabular.serialization import restore_table_model

        return restore_table_model(file, device)
    from glassnet.estimators.mlp import MLPClassifier, MLPRegressor
    from glassnet.estimators.serialization import restore_estimator

    is_classifier = file.kind == MLPClassifier._file_kind
    return restore_estimator(MLPClassifier if is_classifier else MLPRegressor, file, device)
