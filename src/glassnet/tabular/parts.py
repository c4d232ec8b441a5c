"""The data of a table model. Saving and export read it; `TableModel` adds prediction."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from glassnet.engine import PRECISIONS
from glassnet.preprocessing.encoder import Encoder
from glassnet.preprocessing.target import Target
from glassnet.tabular.ensemble import FoldEnsemble
from glassnet.tabular.intervals import IntervalModel
from glassnet.utils.typing import Array

TRAINING_PRECISIONS = ("float64", *PRECISIONS)  # float64 is that of a second-order optimizer


@dataclass(repr=False)
class ModelParts:
    """An encoder, ensembles of networks, and a target decoder.

    column_names: all the columns of the training table but the target, including excluded ones.
    excluded_columns: the reason for excluding each unused column, by name.
    training_record: the row count, seed, data fingerprint and holdout scores of the training run.
    interval_model: None for a classifier, and for a model from format 1 or from the lab.
    label_dtype: that of the `y` of a classifier's `fit`; None if the labels were read from a file.
    device: the device that computes predictions; not saved.
    """

    encoder: Encoder
    target: Target
    ensembles: list[FoldEnsemble]
    column_names: list[str]
    excluded_columns: dict[str, str]
    training_record: dict[str, Any] = field(default_factory=dict)
    interval_model: IntervalModel | None = None
    label_dtype: np.dtype[Any] | None = None
    device: str = "cpu"

    @property
    def training_precision(self) -> str:
        """The lowest precision that training used for matrix products."""
        precisions = [ensemble.training_precision for ensemble in self.ensembles]
        return max(precisions, key=TRAINING_PRECISIONS.index)

    def _encode_rows(self, matrix: Array) -> Array:
        """Return the networks' inputs (rows, inputs) for the result of `Encoder.to_matrix`."""
        return self.encoder.encode(matrix, self.ensembles[0].prediction_dtype)

    @property
    def classes(self) -> Array:
        """The class labels, shape (classes,), in `predict_proba` order; empty for regression."""
        return np.array(self.target.classes, self.label_dtype)
