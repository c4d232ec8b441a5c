"""Shapley values of the whole model, for one inspected row or for many."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.performance import Performance
from glassnet.preprocessing.dataset import select_rows
from glassnet.tabular.background import SYNTHETIC_ROW_COUNT, synthesize_background
from glassnet.tabular.linear_explainer import LinearExplainer
from glassnet.tabular.linear_network import is_linear_model
from glassnet.tabular.shapley import Explainer, ShapleyExplainer
from glassnet.utils.typing import Array

_SUMMARY_ROW_RANGE = (24, 300)
_SUMMARY_WORK_BUDGET = 6e9  # weights × evaluations
_PIPELINE_CALL_WORK = 1e8  # a pipeline's transform takes milliseconds, however few the rows
_MAX_REPORT_WORK = 6e10  # of the smallest summary: about a second


class RowExplanation(NamedTuple):
    """The Shapley values of one prediction: `base_value + values.sum()` is `prediction`.

    row: the row's index in X.
    names: the name of each column.
    values: (columns,).
    output_index: the predicted class, whose probability is explained; 0 for regression.
    base_value: the mean of that output over the background rows.
    prediction: that output for this row.
    is_exact: whether all coalitions were evaluated; otherwise `values` are estimates.
    """

    row: int
    names: list[str]
    values: Array
    output_index: int
    base_value: float
    prediction: float
    is_exact: bool


class ExplanationSummary(NamedTuple):
    """Estimated Shapley values of the first sampled rows.

    names: the name of each column.
    values: (rows, columns, classes or 1).
    base_values: (classes or 1,), the mean prediction of the background rows.
    """

    names: list[str]
    values: Array
    base_values: Array


class ContextExplainer:
    """Explains the sampled rows of `context`, with the model's own background if it stores one."""

    def __init__(self, context: InspectionContext) -> None:
        self.context = context
        self.variables = context.column_variables
        self._names = [variable.name for variable in self.variables]

    @property
    def is_within_budget(self) -> bool:
        """Whether a report has the time for explanations."""
        return _SUMMARY_ROW_RANGE[0] * self._summary_work_per_row <= _MAX_REPORT_WORK

    @property
    def background_description(self) -> str:
        """A noun phrase for the background rows."""
        row_count = len(self._background)
        if self.context.background is not None:
            return f"{row_count} synthetic rows like the training rows"
        if row_count == len(self._rows):
            return "the inspected rows"
        return f"{row_count} synthetic rows like the inspected rows"

    def explain_row(self, sample_index: int, performance: Performance) -> RowExplanation:
        """Explain row `sample_index` of the sample, whose predictions are in `performance`."""
        explainer = self._create_explainer(permutation_count=None)
        predictions = performance.predictions[sample_index]
        target = self.context.target
        output_index = int(target.select_classes(predictions[None])[0]) if target.classes else 0
        return RowExplanation(
            row=int(self.context.row_indices[sample_index]),
            names=self._names,
            values=explainer.explain_row(self._rows[sample_index])[:, output_index],
            output_index=output_index,
            base_value=float(explainer.base_values[output_index]),
            prediction=float(predictions[output_index]),
            is_exact=explainer.is_exact,
        )

    @cached_property
    def summary(self) -> ExplanationSummary:
        """Many rows, each from one pair of permutations per background row."""
        row_count = np.clip(_SUMMARY_WORK_BUDGET / self._summary_work_per_row, *_SUMMARY_ROW_RANGE)
        explainer = self._create_explainer(permutation_count=1)
        values = explainer.explain_rows(self._rows[: int(row_count)])
        return ExplanationSummary(self._names, values, explainer.base_values)

    @cached_property
    def mean_effects(self) -> Array:
        """(columns, classes or 1): the mean magnitude of the values in `summary`."""
        magnitudes = np.nan_to_num(np.abs(self.summary.values), posinf=0)
        weights = select_rows(self.context.row_weights, slice(len(magnitudes)))
        return np.asarray(np.average(magnitudes, axis=0, weights=weights))

    @property
    def _summary_work_per_row(self) -> float:
        evaluation_count = 2 * SYNTHETIC_ROW_COUNT * len(self._names)
        is_pipeline = self.context.variables[0].is_bounded
        call_work = _PIPELINE_CALL_WORK if is_pipeline else 0
        return evaluation_count * self.context.model_work_per_row + call_work

    @cached_property
    def _rows(self) -> Array:
        """The sample as numbers (rows, columns)."""
        if self.context.table_model:
            return self.context.matrix.T
        return np.array([item.values for item in self.context.variables], float).T

    @cached_property
    def _background(self) -> Array:
        if self.context.background is not None:
            return self.context.background
        if len(self._rows) <= SYNTHETIC_ROW_COUNT:
            return self._rows
        return synthesize_background(self._rows, SYNTHETIC_ROW_COUNT)

    def _create_explainer(self, permutation_count: int | None) -> Explainer:
        model = self.context.table_model
        if model and is_linear_model(model):
            is_synthetic = self.context.background is not None
            return LinearExplainer(
                model,
                self._background if is_synthetic else self._rows,
                is_synthetic,
                column_indices=[item.column_index for item in self.variables],
                target_indices=[self.context.output_index],
            )
        return ShapleyExplainer(
            partial(_predict_columns, self.context),
            self._background,
            permutation_count,
            is_parallel=bool(model and model.device == "cpu"),
            column_groups=[item.linked_indices or [item.column_index] for item in self.variables],
        )


def find_worst_rows(context: InspectionContext, performance: Performance, count: int) -> list[int]:
    """Return the sample indices of the `count` largest residuals or log losses, largest first."""
    predictions = performance.predictions
    if context.classes:
        errors = -predictions[np.arange(len(predictions)), context.truth]
    else:
        errors = np.abs(predictions[:, 0] - context.truth)
        if context.exposures is not None:  # as in the scores; a short exposure has an extreme rate
            errors *= context.exposures
    return list(np.argsort(-errors, kind="stable")[:count].tolist())


def _predict_columns(context: InspectionContext, rows: Array) -> Array:
    """Return the predictions for `rows` (rows, variables), after encoding them."""
    if context.table_model:
        return context.predict_rows(context.table_model.encoder.encode(rows.T))
    return context.predict_rows(context.encode_columns(rows.T, len(rows)))
