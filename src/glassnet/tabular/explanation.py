"""The result of `explain`, and `explain` for a table model."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glassnet.cluster.partitions import load_collections
from glassnet.io.dates import SECONDS_PER_DAY
from glassnet.io.frames import Frame
from glassnet.io.schema import CATEGORY, DATE, TEXT
from glassnet.io.source import Source
from glassnet.preprocessing.encoder import Encoder
from glassnet.tabular.background import BACKGROUND_KEY, WEIGHTED_BACKGROUND_KEY, sample_background
from glassnet.tabular.linear_explainer import LinearExplainer
from glassnet.tabular.linear_network import is_linear_model
from glassnet.tabular.parts import ModelParts
from glassnet.tabular.shapley import Explainer, ShapleyExplainer
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_integer

MISSING_LABEL = "(missing)"
UNKNOWN_LABEL = "(unknown)"
TEXT_LABEL = "(text)"

NO_BACKGROUND_MESSAGE = (
    "This model stores no background rows, so each row is compared with one row of the training "
    "medians and most frequent categories. To compare with a population, pass its rows as {}."
)

_UNUSED_LABEL = "(unused)"


@dataclass(frozen=True, eq=False)
class Explanation:
    """Shapley values, under shap's names. `base_values + values.sum(axis=1)` is the prediction.

    values: (rows, columns), or (rows, columns, outputs) if a prediction has several outputs.
    base_values: (rows,) or (rows, outputs), the mean prediction of the background rows.
    data: (rows, columns), the explained rows.
    feature_names: the name of each column.
    output_names: the class, target or quantile of each output; None if they have no names.
    """

    values: Array
    base_values: Array
    data: Array
    feature_names: list[str]
    output_names: list[str] | None


def create_explanation(
    values: Array, base_values: Array, data: Array, names: Sequence[Any], labels: Sequence[Any]
) -> Any:
    """Return a `shap.Explanation` if shap is installed, as its plots require; else `Explanation`.

    values: (rows, columns, outputs).
    base_values: (outputs,).
    labels: of the outputs. Without any, a single output gets no axis.
    """
    base_values = np.tile(base_values, (len(values), 1))
    if not len(labels) and values.shape[2] == 1:
        values = values[..., 0]
        base_values = base_values[:, 0]
    output_names = [str(label) for label in labels] or None
    explanation = Explanation(values, base_values, data, list(map(str, names)), output_names)
    try:
        import shap
    except ImportError:
        return explanation
    return shap.Explanation(**vars(explanation))


class _DifferenceSplitter(Explainer):
    """Gives half of the value that `explainer` finds for a difference to each of its columns."""

    def __init__(self, explainer: Explainer, encoder: Encoder) -> None:
        super().__init__(
            explainer.base_values,
            len(encoder.column_names),
            explainer.is_exact,
            explainer.is_parallel,
        )
        self._explainer = explainer
        self._differences = np.array(encoder.differences)

    def explain_row(self, row: Array) -> Array:
        """Return the values (the table's columns, outputs) of `row`."""
        values, shared = np.split(self._explainer.explain_row(row), [-len(self._differences)])
        np.add.at(values, self._differences, shared[:, None] / 2)
        return values


class ExplainableTableModel(ModelParts, ABC):
    """Adds Shapley values to `TableModel`.

    Coalitions are assembled from the parsed columns and then predicted like any other rows, so an
    input that depends on two columns needs no special case.
    """

    @abstractmethod
    def compute_outputs(self, matrix: Array) -> Array:
        """Return the predictions (rows, outputs) for numeric columns (columns, rows)."""

    @abstractmethod
    def _open_and_map_table(
        self, compute: Callable[[Any], Array], table: Any, arguments: dict[str, Any]
    ) -> tuple[Array, Source | Frame]:
        """Apply `compute` to the numeric columns of `table`; also return that as it was opened."""

    @abstractmethod
    def _match_columns(self, table: Source | Frame, names: tuple[str, ...]) -> list[int]:
        """Return the index in `table` of each of the training columns `names`."""

    def explain(
        self,
        table: Any,
        background: Any = None,
        *,
        permutation_count: int | None = None,
        **options: Any,
    ) -> Any:
        """Return the Shapley value of each cell of `table`, as an `Explanation`.

        They add up to `predict_proba` or `predict`, less `base_values`. An unused column gets 0.

        table: a data frame, a dict or list of dicts, an array (rows, columns), or a path.
        background: the rows to compare with, in the same forms; of more than 100, a sample. By
            default the model's synthetic rows, which are distributed like its training rows.
        permutation_count: of each row's estimate. By default 200, or exact for up to 8 columns.
        """
        rows, source = self._read_numeric_rows(table, options)
        if background is not None:
            background = sample_background(self._read_numeric_rows(background, options)[0])
        elif self.background is None:
            warnings.warn(NO_BACKGROUND_MESSAGE.format("background"), stacklevel=2)
        explainer = self.create_explainer(background, permutation_count)

        positions = self._match_columns(source, self.encoder.column_names)
        names = list(source.column_names)
        if not source.has_column_names and len(names) == len(self.column_names):
            names = list(self.column_names)
        values = np.zeros((len(rows), len(names), len(explainer.base_values)))
        values[:, positions] = explainer.explain_rows(rows)
        data = _decode_rows(self, rows, positions, len(names))
        target = self.target
        labels = target.classes or (target.output_names if values.shape[2] > 1 else [])
        return create_explanation(values, explainer.base_values, data, names, labels)

    @property
    def background(self) -> Array | None:
        """The stored synthetic rows (rows, encoder columns); None if from format 1 or the lab."""
        record = self.training_record
        return record.get(WEIGHTED_BACKGROUND_KEY, record.get(BACKGROUND_KEY))

    def create_explainer(
        self, background: Array | None = None, permutation_count: int | None = None
    ) -> Explainer:
        """Return the explainer of numeric rows (rows, encoder columns), such as `background`."""
        is_synthetic = background is None
        if background is None:
            background = _create_typical_row(self) if self.background is None else self.background
        encoder = self.encoder
        difference_groups = [[index] for index in encoder.differences_by_index]
        explainer: Explainer
        if is_linear_model(self):
            if permutation_count is not None:
                check_integer("permutation_count", permutation_count)
            explainer = LinearExplainer(self, background, is_synthetic)
        else:
            explainer = ShapleyExplainer(
                lambda rows: self.compute_outputs(rows.T),
                background,
                permutation_count,
                is_parallel=self.device == "cpu",
                column_groups=encoder.column_groups + difference_groups,
            )
        return _DifferenceSplitter(explainer, encoder) if encoder.differences else explainer

    def _read_numeric_rows(
        self, table: Any, options: dict[str, Any]
    ) -> tuple[Array, Source | Frame]:
        (table,) = load_collections(table)
        return self._open_and_map_table(
            lambda columns: np.asarray(columns, float).T, table, options
        )


def _create_typical_row(model: ModelParts) -> Array:
    """Return the medians and most frequent categories (1, columns), which every model stores."""
    row = np.zeros((1, len(model.encoder.columns)))
    if model.target.has_exposure:
        row[0, model.target.exposure_index] = 1
    for transform in model.encoder.transforms:
        for item in (transform, *transform.sources):
            if item.formula in ("linear", "squashed") and not item.sources:
                row[0, item.column_index] = item.constants[0]
    return row


def _decode_rows(model: ModelParts, rows: Array, positions: list[int], column_count: int) -> Array:
    """Return numeric `rows` as the table's columns, with text for all but the used numbers.

    positions: the index in the table of each of the encoder's `column_names`.
    """
    encoder = model.encoder
    cells: list[Any] = [np.full(len(rows), _UNUSED_LABEL)] * column_count
    indices_by_name = dict(zip(encoder.column_names, positions, strict=True))
    for column, categories, values in zip(
        encoder.table_columns, encoder.categories, rows.T, strict=False
    ):
        index = indices_by_name[column.name]
        if column.column_type == CATEGORY:
            labels = [*(category or MISSING_LABEL for category in categories), UNKNOWN_LABEL]
            cells[index] = np.array(labels, object)[values.astype(int)]
        elif column.column_type == TEXT:
            cells[index] = np.where(np.isnan(values), MISSING_LABEL, TEXT_LABEL)
        else:
            cells[index] = format_days(values) if column.column_type == DATE else values
    is_numeric = all(values.dtype == float for values in cells)
    return np.stack(cells, axis=1, dtype=float if is_numeric else object)


def format_days(days: Array) -> Array:
    """Return days since 1970-01-01 (rows,) as ISO 8601 text, with a time only if it has one."""
    dates = np.rint(days * SECONDS_PER_DAY).astype("datetime64[s]")
    return np.where(np.isnan(days), MISSING_LABEL, np.datetime_as_string(dates, unit="auto"))
