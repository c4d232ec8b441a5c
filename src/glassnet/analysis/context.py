"""The input of every analysis: one network, a sample of rows and the training history.

In array shapes, M is the number of weights, and a frame is a snapshot that animations show.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glassnet.analysis.layers import compute_outgoing_weights
from glassnet.analysis.loss_floor import compute_loss_floors
from glassnet.analysis.provenance import Provenance
from glassnet.engine.interface import Dataset
from glassnet.errors import InputError
from glassnet.io.layout import find_column_indices
from glassnet.nn.architecture import Architecture
from glassnet.nn.embeddings import EMBEDDINGS, EmbeddingParameters
from glassnet.preprocessing.dataset import multiply_weights, select_rows
from glassnet.preprocessing.target import Target
from glassnet.tabular.model import TableModel
from glassnet.tabular.scoring import Evaluation
from glassnet.training.history import TrainingCurves, select_snapshot_indices
from glassnet.training.objective import Objective
from glassnet.utils.typing import Array

type ColumnGetter = Callable[[int], Array]  # returns a table column's values, given its index

_WORK_BUDGET = 1e10  # weights × rows per view: about 0.2 s
_MIN_ROWS = 48
_BLOCK_ELEMENTS = 1 << 22  # of the weight vectors that are evaluated in one call


class Variable(NamedTuple):
    """A column of the user's table, before encoding.

    column_index: its index in `InspectionContext.variables`.
    values: (rows,), for the sampled rows; category indices if the column is categorical.
    input_indices: the columns of x that are derived from it.
    encode: computes those columns of x from the table's columns.
    categories: the category names; empty for a numeric column.
    unit: the unit of a number, such as "kg", if the table states one.
    is_masked: whether `categories` are placeholders, because the real ones may identify rows.
    is_bounded: whether `encode` may fail outside the range of `values`.
    is_date: whether `values` are dates, as fractional years.
    components: of a date, its trend and its cycles, from the longest to the shortest.
    component: the name of the component that this variable is, such as "weekday".
    move_date: of a component, maps its values and dates to nearby dates that have those values.
    linked_indices: of one of a text's scores, the `column_index` of each of them.
    """

    column_index: int
    name: str
    values: Array
    input_indices: list[int]
    encode: Callable[[ColumnGetter], list[Array]]
    categories: tuple[str, ...] = ()
    unit: str = ""
    is_masked: bool = False
    is_bounded: bool = False
    is_date: bool = False
    components: tuple["Variable", ...] = ()
    component: str = ""
    move_date: Callable[[Array, Array], Array] | None = None
    linked_indices: tuple[int, ...] = ()

    @property
    def key(self) -> str:
        """The name to select it by: that of the column, or one such as "day: weekday"."""
        return self.name if self.component in ("", "trend") else f"{self.name}: {self.component}"

    @property
    def label(self) -> str:
        """The title of its axis."""
        label = f"{self.name}: {self.component}" if self.component else self.name
        return f"{label} ({self.unit})" if self.unit else label

    @property
    def typical_value(self) -> float:
        """The median, or the index of the most frequent category."""
        non_missing = self.values[~np.isnan(self.values)]
        if self.categories or not non_missing.size:
            return 0.0
        # The mean of two dates would be at another time of day.
        return float(np.quantile(non_missing, 0.5, method="lower" if self.is_date else "linear"))

    def write_inputs(self, x: Array, get_column: ColumnGetter) -> None:
        """Overwrite the columns of `x` (rows, inputs) that are derived from this variable."""
        for index, values in zip(self.input_indices, self.encode(get_column), strict=True):
            x[:, index] = values


@dataclass
class InspectionContext:
    """A network under inspection, with the rows to evaluate it on.

    weights: (M,), the current weights.
    x: (rows, inputs), a sample in random order. A very small dataset is complete and in order.
    y: the targets of x, encoded for the engine.
    truth: (rows,), class indices, or target values in the user's units.
    sample_weights, exposures: (rows,), or None. With exposures, `truth` and predictions are rates.
    input_names: the names of the columns of x.
    total_row_count: the size of the dataset that x was sampled from.
    decode: maps this network's outputs to probabilities or target values.
    predict_ensemble: maps x to the same for the whole model; None if it has only this network.
    ensemble_weight_count: the number of weights in all networks of a table model.
    row_indices: (rows,), the index in the dataset of each row of x.
    member_description: a sentence that identifies this network within its ensemble.
    provenance: which model and rows these are, and whether the model was trained on the rows.
    holdout: in a training report, the holdout model with its held-out rows.
    table_model: the table model that this network belongs to, if any.
    evaluation: the whole model's performance on the whole dataset; None to score only the sample.
    matrix: of a table model, the rows of x as `Encoder.to_matrix` returns them.
    output_index: the target, label or quantile that is shown.
    background: (rows, variables), the synthetic rows that the model stores for explanations.
    is_one_of_several_targets: whether even the scores cover only `output_index`.
    """

    objective: Objective
    weights: Array
    curves: TrainingCurves
    x: Array
    y: Array
    truth: Array
    target: Target
    variables: list[Variable]
    input_names: list[str]
    total_row_count: int
    decode: Callable[[Array], Array]
    predict_ensemble: Callable[[Array], Array] | None = None
    ensemble_weight_count: int = 0
    sample_weights: Array | None = None
    exposures: Array | None = None
    row_indices: Array = field(default_factory=lambda: np.empty(0, int))
    member_description: str = ""
    warnings: list[str] = field(default_factory=list)
    provenance: Provenance = field(default_factory=Provenance)
    holdout: "InspectionContext | None" = None
    table_model: TableModel | None = None
    evaluation: Evaluation | None = None
    matrix: Array = field(default_factory=lambda: np.empty((0, 0)))
    output_index: int = 0
    background: Array | None = None
    is_one_of_several_targets: bool = False

    @property
    def architecture(self) -> Architecture:
        return self.objective.architecture

    @property
    def classes(self) -> list[str]:
        """The class names; empty for regression."""
        return [str(label) for label in self.target.classes]

    @property
    def column_variables(self) -> list[Variable]:
        """One variable per feature column: not a text's further scores, nor an exposure."""
        exposure_index = self.table_model and self.table_model.target.exposure_index
        return [
            item
            for item in self.variables
            if item.column_index not in (exposure_index, *item.linked_indices[1:])
        ]

    @property
    def decision_threshold(self) -> float:
        """The probability from which a binary classifier predicts its positive class."""
        return 0.5 if self.target.threshold is None else self.target.threshold

    @property
    def boundary_probability(self) -> float:
        """The probability of the second of two classes at the decision boundary."""
        return (
            self.decision_threshold if self.target.positive_index else 1 - self.decision_threshold
        )

    @cached_property
    def trajectory(self) -> tuple[Array, Array]:
        """The epochs (snapshots,) and the weights (snapshots, M), up to the current weights."""
        curves = self.curves
        earlier = np.flatnonzero(curves.epochs < curves.kept_epoch)
        epochs = np.append(curves.epochs[earlier], curves.kept_epoch)
        weights = np.array([*curves.snapshots[earlier], self.weights], self.objective.dtype)
        if curves.diverged_epoch:  # the last weights may be finite while their cost is not
            is_finite = np.isfinite(self.compute_costs(weights, self.get_dataset(len(weights))))
            is_finite[0] = True
            return epochs[is_finite], weights[is_finite]
        return epochs, weights

    @cached_property
    def frame_indices(self) -> Array:
        """(frames,): the snapshots of `trajectory` that animations show."""
        epochs, _ = self.trajectory
        max_frames = 25 if self.architecture.weight_count < 3000 else 13
        return select_snapshot_indices(len(epochs), max_frames)

    @property
    def epochs(self) -> Array:
        """(frames,): the epoch of each frame."""
        epochs, _ = self.trajectory
        return np.asarray(epochs[self.frame_indices])

    @cached_property
    def weight_history(self) -> Array:
        """(frames, M): the weights of each frame."""
        _, weights = self.trajectory
        return np.asarray(weights[self.frame_indices])

    @property
    def work_per_row(self) -> int:
        """The cost of one forward pass, in weights. A neuron or an input counts as 30 weights."""
        return self.architecture.weight_count + 30 * sum(self.architecture.sizes)

    @property
    def model_work_per_row(self) -> float:
        """The same for the whole model, ensemble included."""
        return max(self.ensemble_weight_count * 1.4, self.work_per_row)

    @cached_property
    def first_layer_input_names(self) -> list[str]:
        """The names of the columns that `compute_first_layer_inputs` returns."""
        variables_by_input = {
            index: variable for variable in self.variables for index in variable.input_indices
        }
        names = []
        for embedding_type, column_index, category_index in self.architecture.embeddings:
            name = self.input_names[column_index]
            if embedding_type == "one_hot":
                name += f" = {variables_by_input[column_index].categories[category_index]}"
            elif embedding_type in ("wave", "step"):
                name += f" ({embedding_type})"
            names.append(name)
        return names or self.input_names

    @cached_property
    def influence(self) -> list[Array]:
        """How much each unit varies the pre-activations of the layers that it feeds.

        There is one array (units,) for the inputs and one for each hidden layer.
        """
        weights = self.weight_history[-1]
        dataset = self.get_dataset(passes=10, max_rows=300)
        x = self.x[: dataset.row_count]
        layer_inputs = [self.compute_first_layer_inputs(weights, x)]
        layer_inputs += [
            trace.activations for trace in self.objective.trace_layers(weights, dataset)[:-1]
        ]
        matrices = compute_outgoing_weights(self.objective, weights, x)
        return [
            np.nan_to_num(inputs.std(axis=0) * np.abs(matrix).sum(axis=0))
            for inputs, matrix in zip(layer_inputs, matrices, strict=True)
        ]

    @cached_property
    def loss_floors(self) -> Array:
        """(rows,): each row's loss at a perfect fit; -inf if the loss has no lower bound."""
        formula = self.objective.loss.custom_formula
        if formula is None:
            return np.zeros(len(self.y))
        losses = compute_loss_floors(formula, self.architecture.activations[-1], self.y)
        return np.asarray(losses.reshape(len(self.y), -1).sum(axis=1))

    def get_dataset(self, passes: float = 1, max_rows: int = 2000) -> Dataset:
        """Return the first rows: as many as `passes` forward passes allow in the work budget."""
        budget_rows = int(_WORK_BUDGET / (passes * self.work_per_row))
        row_count = min(max_rows, max(_MIN_ROWS, budget_rows))
        weights = select_rows(self.training_weights, slice(row_count))
        return self.objective.prepare_dataset(self.x[:row_count], self.y[:row_count], weights)

    def get_cost_dataset(self, passes: float = 1, max_rows: int = 2000) -> Dataset:
        """Like `get_dataset`, but a summed loss is scaled to all rows, as its penalty is."""
        dataset = self.get_dataset(passes, max_rows)
        if not self.objective.sums_loss or dataset.row_count == self.total_row_count:
            return dataset
        row_weight = self.total_row_count / dataset.row_count
        return dataset._replace(row_weights=np.full(dataset.row_count, row_weight, self.x.dtype))

    @cached_property
    def row_weights(self) -> Array | None:
        """(rows,): the weights of the rows in a mean of predictions; None if all are 1."""
        return multiply_weights(self.sample_weights, self.exposures)

    @cached_property
    def training_weights(self) -> Array | None:
        """(rows,): the weights of the rows in the loss, with a mean of 1; None if all are 1."""
        weights = self.target.compute_row_weights(self.truth, self.sample_weights, self.exposures)
        return None if weights is None else weights / weights.mean()

    def get_variable(self, column: str | int) -> Variable:
        """Look up a variable by its 0-based index, or a variable or component by its `key`."""
        if isinstance(column, str):
            cycles = [cycle for variable in self.variables for cycle in variable.components[1:]]
            candidates: list[Variable] = self.variables + cycles
            keys = [candidate.key for candidate in candidates]
            return candidates[find_column_indices(keys, [column])[0]]
        if not 0 <= column < len(self.variables):
            raise InputError(
                f"a column index must be from 0 to {len(self.variables) - 1}; got {column}"
            )
        return self.variables[column]

    def check_hidden_layer(self, layer: int | None) -> int:
        """Validate and return a 1-based hidden layer index. None selects the last hidden layer."""
        hidden_count = len(self.architecture.sizes) - 2
        layer_index = hidden_count if layer is None else layer
        if not 1 <= layer_index <= hidden_count:
            raise InputError(
                f"layer must be the 1-based index of a hidden layer, and the network has "
                f"{hidden_count}; got {layer}"
            )
        return layer_index

    def substitute_column(self, row_indices: Array, variable: Variable, values: Array) -> Array:
        """Return `x[row_indices]`, encoded again with `variable` set to `values` (rows,)."""
        if variable.move_date:
            dates = self.variables[variable.column_index].values[row_indices]
            values = variable.move_date(values, dates)

        def get_column(column_index: int) -> Array:
            if column_index == variable.column_index:
                return values
            return np.asarray(self.variables[column_index].values[row_indices])

        x = self.x[row_indices]
        variable.write_inputs(x, get_column)
        return x

    def encode_columns(self, columns: Sequence[Array] | Array, row_count: int) -> Array:
        """Return x (row_count, inputs) for `columns`: per variable, (row_count,) or one value."""
        x = np.empty((row_count, self.x.shape[1]), self.x.dtype)
        for variable in self.variables:
            variable.write_inputs(x, columns.__getitem__)
            if len(variable.input_indices) == x.shape[1]:  # a pipeline encodes all inputs at once
                break
        return x

    def compute_costs(self, weights: Array, dataset: Dataset) -> Array:
        """Return the costs (members,) of `weights` (members, M), which may have any dtype."""
        weights = weights.astype(self.objective.dtype, copy=False)
        return self.objective.compute_costs(weights, dataset)

    def compute_costs_around(
        self, center: Array, directions: Array, steps: Array, dataset: Dataset
    ) -> Array:
        """Return the costs (points,) at `center + steps @ directions`.

        center: (M,).
        directions: (dimensions, M).
        steps: (points, dimensions).
        """
        varied = np.flatnonzero(directions.any(axis=0))
        block_size = min(len(steps), 1 + _BLOCK_ELEMENTS // len(center))
        block = np.tile(center, (block_size, 1))
        directions = directions[:, varied].astype(block.dtype)
        costs = []
        for start in range(0, len(steps), block_size):
            block_steps = steps[start : start + block_size].astype(block.dtype)
            block[: len(block_steps), varied] = center[varied] + block_steps @ directions
            costs.append(self.compute_costs(block[: len(block_steps)], dataset))
        return np.concatenate(costs)

    def predict_rows(self, x: Array) -> Array:
        """Return the whole model's predictions, (rows, classes) or (rows, 1), ensemble included."""
        if self.predict_ensemble:
            return self.predict_ensemble(x)
        return np.asarray(self.compute_outputs(self.weight_history[-1:], x)[0])

    def compute_outputs(self, weights: Array, x: Array) -> Array:
        """Return the decoded outputs (members, rows, classes or 1) of `weights` (members, M)."""
        x = np.ascontiguousarray(x, weights.dtype)
        return self.decode(self.objective.forward(weights, x))

    def compute_activations(self, weights: Array, x: Array, layer: int) -> Array:
        """Return the outputs (members, rows, neurons) of the 1-based `layer`."""
        architecture = self.architecture
        layer_weights = weights[:, : architecture.layer_offsets[layer]]
        embedding_weights = weights[:, architecture.layer_offsets[-1] :]
        return self.objective.engine.forward(
            architecture.slice_layers(0, layer),
            np.hstack([layer_weights, embedding_weights]),
            np.ascontiguousarray(x, weights.dtype),
        )

    def compute_first_layer_inputs(self, weights: Array, x: Array) -> Array:
        """Return the first layer's inputs (rows, inputs): the embeddings of x, if any, else x."""
        embeddings = self.architecture.embeddings
        if not embeddings:
            return x
        parameter_rows = self.architecture.get_embedding_parameters(weights)
        columns = []
        for embedding, parameter_row in zip(embeddings, parameter_rows, strict=True):
            embedding_type, column_index, category_index = embedding
            formula = EMBEDDINGS[embedding_type]
            parameters = EmbeddingParameters(*parameter_row)
            columns.append(formula(x[:, column_index], category_index, parameters, np)[0])
        return np.column_stack(columns)
