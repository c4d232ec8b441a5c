"""Selects the rows and classes that the charts of Shapley values show."""

import html
from dataclasses import replace
from typing import Any

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.explanations import ContextExplainer, find_worst_rows
from glassnet.analysis.performance import Performance
from glassnet.errors import InputError
from glassnet.report.chart import Chart, ChartVariants
from glassnet.report.labels import escape_labels
from glassnet.report.views.explanations import plot_explanation_summary, plot_waterfall
from glassnet.utils.formatting import format_list
from glassnet.utils.validation import check_integer

_WORST_ROW_LABELS = ("worst error", "second worst", "third worst")
WORST_ROW_COUNT = len(_WORST_ROW_LABELS)

_MAX_SUMMARY_CLASSES = 4
_MAX_BUTTON_LENGTH = 24


class ExplanationCharts:
    """The waterfalls and summaries of one context, whose predictions are in `performance`."""

    def __init__(self, context: InspectionContext, performance: Performance) -> None:
        self._context = context
        self._performance = performance
        self._explainer = ContextExplainer(context)
        self.is_within_budget = self._explainer.is_within_budget

    def create_waterfall(self, row: int | None) -> Chart:
        """Return the waterfall of `row`, an index into X; if it is None, of the worst error."""
        if row is None:
            return self._plot_row(find_worst_rows(self._context, self._performance, 1)[0])
        matches = np.flatnonzero(self._context.row_indices == check_integer("row", row, minimum=0))
        if not matches.size:
            raise InputError(
                f"row must be one of the {len(self._context.x):,} inspected rows of X, which "
                f"`rows` lists; got {row}. The model's `explain` takes any row"
            )
        return self._plot_row(int(matches[0]))

    def create_summary(self, label: Any) -> Chart:
        """Return the summary of the class `label`; if it is None, of the default output."""
        classes = self._context.classes
        if label is None:
            return self._plot_output(self._rank_outputs()[0])
        if str(label) not in classes:
            expected = f"one of {format_list(classes)}" if classes else "None for regression"
            raise InputError(f"label must be {expected}; got {label!r}")
        return self._plot_output(classes.index(str(label)))

    def create_worst_row_variants(self) -> ChartVariants:
        """Return the waterfalls of the worst errors."""
        indices = find_worst_rows(self._context, self._performance, WORST_ROW_COUNT)
        pairs = zip(_WORST_ROW_LABELS, indices, strict=False)
        return {(label,): self._plot_row(index) for label, index in pairs}

    def create_summary_variants(self) -> Chart | ChartVariants:
        """Return the summary, or of more than two classes one for each of the most affected."""
        if len(self._context.classes) <= 2:
            return self.create_summary(None)
        labels = escape_labels(self._context.classes, _MAX_BUTTON_LENGTH)
        indices = self._rank_outputs()[:_MAX_SUMMARY_CLASSES]
        return {(html.unescape(labels[index]),): self._plot_output(index) for index in indices}

    def _rank_outputs(self) -> list[int]:
        """Return the outputs by descending mean effect; of two classes, only the positive one."""
        if len(self._context.classes) == 2:
            return [self._context.target.positive_index]
        effects = self._explainer.mean_effects.mean(axis=0)
        return list(np.argsort(-effects, kind="stable").tolist())

    def _plot_row(self, sample_index: int) -> Chart:
        explanation = self._explainer.explain_row(sample_index, self._performance)
        chart = plot_waterfall(self._explainer, explanation, sample_index)
        return replace(chart, provenance=self._context.provenance)

    def _plot_output(self, output_index: int) -> Chart:
        chart = plot_explanation_summary(self._explainer, output_index)
        return replace(chart, provenance=self._context.provenance)
