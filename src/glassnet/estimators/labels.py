"""Converts class labels to a network's targets, and its outputs to labels and probabilities."""

from typing import NamedTuple, Self

import numpy as np
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.multiclass import unique_labels

from glassnet.utils.typing import Array

# Integers, booleans and strings, which are valid labels whatever their values.
_DISCRETE_DTYPE_KINDS = "iubU"


class LabelEncoding(NamedTuple):
    """The targets are class indices (rows,); with `is_multilabel`, booleans (rows, classes)."""

    classes: Array  # sorted
    is_multilabel: bool = False

    @classmethod
    def from_labels(cls, y: Array) -> Self:
        """Return the encoding for labels (rows,), or for an indicator matrix (rows, classes)."""
        if y.ndim == 1 and y.dtype.kind in _DISCRETE_DTYPE_KINDS:
            return cls(np.unique(y))
        binarizer = LabelBinarizer().fit(y)  # rejects continuous and multi-output targets
        return cls(binarizer.classes_, is_multilabel=binarizer.y_type_.startswith("multilabel"))

    def get_output_layer(self) -> tuple[int, str]:
        """Return the output layer's size, and scikit-learn's name for its activation."""
        class_count = len(self.classes)
        if self.is_multilabel:
            return class_count, "logistic"
        if class_count > 2:
            return class_count, "softmax"
        return 1, "logistic"

    def encode(self, y: Array) -> Array:
        """Return the targets for `y`; raise ValueError for a wrong shape or an unknown label."""
        if self.is_multilabel != (y.ndim == 2) or y.shape[1:] not in ((), self.classes.shape):
            expected = "one column"
            if self.is_multilabel:
                expected = f"{len(self.classes)} columns of 0 and 1"
            raise ValueError(f"The model was fitted with {expected} in y; got shape {y.shape}.")
        if self.is_multilabel:
            return np.asarray(y > 0)
        if y.dtype.kind != self.classes.dtype.kind or y.dtype.kind not in _DISCRETE_DTYPE_KINDS:
            self._check_known_labels(y)  # before the search, which cannot compare mixed types
        class_indices = self.classes.searchsorted(y)
        if np.count_nonzero(self.classes.take(class_indices, mode="clip") != y):
            self._check_known_labels(y)
        return class_indices

    def decode(self, targets: Array) -> Array:
        """Return the labels for `targets`: the inverse of `encode`."""
        return targets.astype(int) if self.is_multilabel else self.classes[targets]

    def predict_targets(self, outputs: Array) -> Array:
        """Return the most probable targets for the network's `outputs` (rows, outputs)."""
        if self.is_multilabel:
            return outputs > 0.5
        if len(self.classes) > 2:
            return np.asarray(outputs.argmax(axis=1))
        last_index = len(self.classes) - 1  # 0 if there is only one class
        return (outputs[:, 0] > 0.5) * last_index

    def compute_probabilities(self, outputs: Array) -> Array:
        """Return the probabilities (rows, classes) for the network's `outputs` (rows, outputs)."""
        if self.is_multilabel or len(self.classes) > 2:
            return outputs
        if len(self.classes) == 1:
            return np.ones_like(outputs)
        if len(outputs) == 1:  # the same values in a third of the time
            probability = outputs.item()
            return np.array([[1 - probability, probability]], outputs.dtype)
        return np.concatenate((1 - outputs, outputs), axis=1)

    def _check_known_labels(self, y: Array) -> None:
        labels = unique_labels(y)
        if not set(labels.tolist()) <= set(self.classes.tolist()):
            raise ValueError(
                f"`y` has classes not in `self.classes_`. `self.classes_` has {self.classes}. "
                f"'y' has {labels}."
            )
