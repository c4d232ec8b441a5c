"""The `InspectionContext` of a network or an MLP estimator, whose inputs need no encoding."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from glassnet.analysis.adapters import sample_row_indices
from glassnet.analysis.context import ColumnGetter, InspectionContext, Variable
from glassnet.errors import InputError
from glassnet.io.schema import CATEGORY, NUMBER, Column
from glassnet.nn.activations import SOFTMAX
from glassnet.nn.losses import REGRESSION_LOSSES
from glassnet.preprocessing.table_loss import TableLoss, find_central_quantile
from glassnet.preprocessing.target import Target
from glassnet.tabular.scoring import evaluate_outputs
from glassnet.training.history import TrainingCurves
from glassnet.training.objective import Objective
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_finite


def create_array_context(
    objective: Objective,
    weights: Array,
    curves: TrainingCurves,
    x: Any,
    y: Any,
    classes: Any = None,
    target_names: Sequence[str] = (),
    class_weights: Array | None = None,
    output: int | None = None,
) -> InspectionContext:
    """Create the context of a network whose inputs are the columns of `x`, without encoding.

    weights: (M,).
    x: (rows, inputs); an array, a data frame or a sparse matrix.
    y: the targets, already encoded for the engine.
    classes: the class labels; by default the class indices.
    target_names: one per target; by default those of `y`.
    class_weights: (classes,), the weights of the classes in training; None if all are 1.
    output: the index of the target, label or quantile to show; by default the first, or the most
        central quantile.
    """
    column_names = getattr(x, "columns", None)
    target_names = target_names or get_target_names(y)
    x = x.tocsr() if hasattr(x, "tocsr") else np.asarray(x)
    y = np.asarray(y)
    if x.shape[:1] != y.shape[:1] or not y.ndim:
        raise InputError(f"x has shape {x.shape}, but y has shape {y.shape}")

    for name, array in (("x", x), ("y", y)):
        if isinstance(array, np.ndarray) and array.dtype.kind == "f":
            check_finite(name, array)  # before sampling, so that the error has the caller's index

    total_row_count = len(y)
    row_indices = sample_row_indices(total_row_count, objective.architecture.column_count)
    select_rows = partial(_select_rows, objective, x, y)
    x, y = select_rows(row_indices)

    if column_names is not None:
        input_names = [str(name) for name in column_names]
    elif x.shape[1] == 1:
        input_names = ["x"]
    else:
        input_names = [f"x{index}" for index in range(x.shape[1])]
    variables = [
        Variable(
            column_index=index,
            name=name,
            values=x[:, index],
            input_indices=[index],
            encode=partial(_encode_identity, index),
        )
        for index, name in enumerate(input_names)
    ]

    shown = _ShownOutput(objective, y, output)
    truth = shown.get_truth(y)
    target = shown.create_target(truth, shown.get_name(target_names), classes, class_weights)
    context = InspectionContext(
        objective=objective,
        weights=weights,
        curves=curves,
        x=x,
        y=y,
        truth=truth,
        target=target,
        variables=variables,
        input_names=input_names,
        total_row_count=total_row_count,
        decode=shown.decode_outputs,
        row_indices=row_indices,
        output_index=shown.index,
        is_one_of_several_targets=shown.is_one_of_several,
    )
    if len(x) < total_row_count:
        batch_indices = np.array_split(np.arange(total_row_count), 1 + total_row_count // len(x))
        batches = map(select_rows, batch_indices)
        outputs = ((context.predict_rows(x), shown.get_truth(y)) for x, y in batches)
        context.evaluation = evaluate_outputs(target, outputs)
    return context


def get_target_names(y: Any) -> list[str]:
    """Return the names of the columns of a data frame, or that of a series."""
    return [str(name) for name in getattr(y, "columns", [getattr(y, "name", None) or "y"])]


class _ShownOutput:
    """The output that the views show and score, given a sample `y` (rows, targets) of the engine.

    All outputs of a softmax count as one.
    """

    def __init__(self, objective: Objective, y: Array, index: int | None) -> None:
        architecture = objective.architecture
        self._neuron_count = architecture.sizes[-1]
        self._is_softmax = architecture.activations[-1] == SOFTMAX
        self._loss = objective.loss
        self._parameters = self._loss.get_parameters(self._neuron_count)
        output_count = 1 if self._is_softmax else self._neuron_count
        self._has_several_quantiles = (
            self._loss.name == "quantile" and output_count > 1 and not np.ptp(y, axis=1).any()
        )
        self.index = index or 0
        self.is_one_of_several = output_count > 1
        if self._has_several_quantiles:
            self._parameters = np.sort(self._parameters)
            if index is None:
                self.index = find_central_quantile(tuple(self._parameters))
        if self.index not in range(output_count):
            raise InputError(f"output must be from 0 to {output_count - 1}; got {index}")
        # Two values are classes even if they are smoothed, as 0.1 and 0.9 are. More are a quantity.
        values = np.unique(y[:, self.index])
        is_binary = self._loss.name == "binary_log_loss"
        self._has_two_classes = is_binary and len(values) == len(np.unique(values.round()))

    def get_name(self, target_names: Sequence[str]) -> str:
        if self._has_several_quantiles:
            return f"{target_names[0]}, quantile {self._parameters[self.index]:g}"
        if not self.is_one_of_several:
            return target_names[0] if len(target_names) == 1 else "y"
        is_named = len(target_names) == self._neuron_count
        return target_names[self.index] if is_named else f"output {self.index}"

    def get_truth(self, y: Array) -> Array:
        """Return class indices or values (rows,)."""
        if self._is_softmax:
            return np.asarray(y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0].astype(int))
        values = y[:, self.index].astype(float)
        return values.round().astype(int) if self._has_two_classes else values

    def decode_outputs(self, outputs: Array) -> Array:
        """Return probabilities (..., classes) or values (..., 1)."""
        if self._is_softmax:
            return outputs.astype(float)
        outputs = np.sort(outputs) if self._has_several_quantiles else outputs
        values = outputs[..., [self.index]].astype(float)
        return np.concatenate([1 - values, values], axis=-1) if self._has_two_classes else values

    def create_target(
        self, truth: Array, name: str, classes: Any, class_weights: Array | None
    ) -> Target:
        """Return the target, with the loss of training and the constant that suits it."""
        if self._is_softmax or self._has_two_classes:
            class_count = self._neuron_count if self._is_softmax else 2
            if self.is_one_of_several:
                classes = [f"not {name}", name]
            return Target(
                column=Column(name, CATEGORY),
                classes=list(range(class_count) if classes is None else classes),
                baseline_prediction=np.bincount(truth, minlength=class_count) / len(truth),
                class_weights=class_weights,
            )
        loss = TableLoss()
        if self._loss.name in REGRESSION_LOSSES and self._loss.custom_formula is None:
            parameter = float(self._parameters[self.index])
            loss = TableLoss(self._loss.name, (parameter,) if parameter else ())
        baseline = loss.fit_baseline(truth[:, None])
        return Target(Column(name, NUMBER), classes=[], baseline_prediction=baseline, loss=loss)


def _select_rows(objective: Objective, x: Any, y: Array, rows: Array) -> tuple[Array, Array]:
    """Return these `rows` of the array or CSR matrix `x`, and of `y`, dense and validated."""
    selected = x[rows].toarray() if hasattr(x, "toarray") else x[rows]
    dataset = objective.prepare_dataset(selected, y[rows])
    assert isinstance(dataset.x, np.ndarray) and dataset.y is not None
    return dataset.x, dataset.y


def _encode_identity(column_index: int, get_column: ColumnGetter) -> list[Array]:
    return [get_column(column_index)]
