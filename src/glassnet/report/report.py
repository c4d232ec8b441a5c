"""The HTML report: a model's performance, followed by the internals of one of its networks."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glassnet.analysis.adapters import create_holdout_context, create_training_context
from glassnet.analysis.context import InspectionContext
from glassnet.analysis.diagnosis import CHECKED_PROBLEMS, Finding, find_unchecked_problems
from glassnet.analysis.provenance import Provenance
from glassnet.errors import InputError
from glassnet.preprocessing.dataset import LabeledTable
from glassnet.preprocessing.leakage import describe_leak_remedy
from glassnet.report.chart import Chart
from glassnet.report.charts import ChartFactory
from glassnet.report.explanation_charts import WORST_ROW_COUNT
from glassnet.report.labels import format_count
from glassnet.report.page import Page
from glassnet.report.views.performance import MAX_RESIDUALS
from glassnet.tabular.evaluation import HoldoutResult
from glassnet.tabular.metrics import Score, describe_scoring
from glassnet.tabular.model import TableModel
from glassnet.utils.formatting import format_list

_MAX_HALF_WIDTH_CLASSES = 8  # a larger confusion matrix gets the page's full width
_QUOTED_CELL_PATTERN = re.compile(r", such as '.*'(?=, counted as)")  # in a reader's warning


class ScoreTable(NamedTuple):
    """The scores of one model on one set of rows."""

    heading: str
    scores: list[Score]
    provenance: Provenance
    note: str = ""


def create_training_report(
    model: TableModel,
    table: LabeledTable,
    holdout: HoldoutResult | None,
    model_name: str = "",
    table_name: str = "",
) -> Page:
    """Create the report of a `model` that was just trained on `table`.

    holdout: the model that was trained without the held-out rows, if any rows were held out.
    model_name, table_name: the names of their files.
    """
    context = create_training_context(model, table, holdout)
    context.provenance = replace(
        context.provenance,
        model=f"the final model ({model_name})" if model_name else context.provenance.model,
        rows=table_name or context.provenance.rows,
    )
    holdout_context = create_holdout_context(holdout, table) if holdout else None
    return create_report_page(context, holdout_context)


def create_report_page(
    context: InspectionContext, holdout_context: InspectionContext | None = None
) -> Page:
    """Create the report of the network in `context`.

    holdout_context: the scored model, with rows that it was not trained on. If given, the
        performance charts use it instead of `context`.
    """
    model = context.table_model
    context = replace(context, holdout=holdout_context)
    charts = ChartFactory(context)
    evaluation_charts = ChartFactory(holdout_context) if holdout_context else charts
    leak_findings = _create_leak_findings(model) if model else []
    unchecked_problems = find_unchecked_problems(context)

    with np.errstate(all="ignore"):  # a diverged network is drawn too
        # Both halves of the report then show the same columns.
        charts.permutation_importance = evaluation_charts.permutation_importance
        return Page(
            "report.html",
            show_provenance=True,
            title=f"Predicting {_format_target_names(context)}",
            summary=_format_summary(context),
            context=context,
            charts=charts,
            evaluation_charts=evaluation_charts,
            interval_chart=_create_interval_chart(evaluation_charts)
            or _create_interval_chart(charts),
            explained_row_count=WORST_ROW_COUNT,
            score_tables=_create_score_tables(context, evaluation_charts),
            baseline_label=(model.target if model else context.target).baseline_label,
            findings=leak_findings + charts.diagnosis(),
            checked_problems=[name for name in CHECKED_PROBLEMS if name not in unchecked_problems],
            unchecked_problems=unchecked_problems,
            warnings=[_QUOTED_CELL_PATTERN.sub("", warning) for warning in context.warnings],
            excluded_columns=model.excluded_columns if model else {},
            masked_columns=[variable.name for variable in context.variables if variable.is_masked],
            max_plotted_rows=MAX_RESIDUALS,
            has_many_classes=len(context.classes) > _MAX_HALF_WIDTH_CLASSES,
        )


def _create_score_tables(context: InspectionContext, charts: ChartFactory) -> list[ScoreTable]:
    """Return the scores of the rows of `charts`, then any that are free of training rows."""
    scored = charts.context
    record = context.table_model.training_record if context.table_model else {}
    split_note = f"The held-out rows were {record['how']}." if "how" in record else ""
    scorer = scored.evaluation and scored.evaluation.scorer
    scoring_note = describe_scoring(scored.target, bool(scorer and scorer.is_weighted))
    noun = "held-out row" if context.holdout else "row"
    heading = f"Scores on {format_count(charts.performance.row_count, noun)}"
    caveat = scored.provenance.format_caveat()
    if unknown_count := charts.performance.unknown_row_count:
        caveat += (
            f" Accuracy counts the {format_count(unknown_count, 'row')} of a class that the model "
            "does not know as mistakes; the other scores omit them."
        )
    note = f"{caveat or (split_note if context.holdout else '')} {scoring_note}".strip()
    tables = [ScoreTable(heading, charts.performance.scores, scored.provenance, note)]
    if context.holdout:
        return tables
    if scored.evaluation and (scorer := scored.evaluation.new_row_scorer):
        rows = f"those of {scored.provenance.rows} that match no training row"
        provenance = Provenance(scored.provenance.model, rows, seen="none")
        heading = f"Scores on {format_count(scorer.row_count, 'new row')}"
        tables.append(ScoreTable(heading, scorer.compute_scores(), provenance))
    if "scores" in record:
        provenance = Provenance("the holdout model", "rows of the training table", seen="none")
        heading = (
            f"When it was trained: scores on {format_count(record['held_out'], 'held-out row')}"
        )
        note = f"{split_note} {record.get('scoring', '')}".strip()
        tables.append(ScoreTable(heading, record["scores"], provenance, note))
    return tables


def _create_interval_chart(charts: ChartFactory) -> Chart | None:
    """Return None unless the model has intervals, and enough residuals for their coverage."""
    try:
        return charts.intervals()
    except InputError:
        return None


def _create_leak_findings(model: TableModel) -> list[Finding]:
    return [
        Finding(
            trouble="a leak, perhaps",
            evidence=f"{name} alone predicts the target almost perfectly.",
            remedy=describe_leak_remedy(name, model.column_names, "--ignore"),
        )
        for name in model.training_record.get("leaks", ())
    ]


def _format_target_names(context: InspectionContext) -> str:
    target = context.table_model.target if context.table_model else context.target
    names = [column.name for column in target.columns]
    return format_list(names, 4) if target.other_columns else names[0]


def _format_summary(context: InspectionContext) -> str:
    class_count = len(context.classes)
    task = f"Classification into {class_count:,} classes" if class_count else "Regression"
    layer_sizes = "–".join(f"{size:,}" for size in context.architecture.sizes)
    options = context.architecture.layer_options
    parts = ["layer norm"] if any(layer.layer_norm for layer in options) else []
    if any(layer.residual for layer in options):
        parts.append("residual connections")
    shown_name = context.target.column.name
    is_whole_target = shown_name == _format_target_names(context)
    shown_note = "" if is_whole_target else f" The charts show {shown_name}."
    if context.is_one_of_several_targets:
        shown_note = f" Of the outputs, the scores and the charts cover only {shown_name}."
    model = f"a network of shape {layer_sizes}"
    if context.predict_ensemble:
        model = "an ensemble of networks"
    elif parts:
        model += f" with {' and '.join(parts)}"
    derived_count = len(context.table_model.encoder.differences) if context.table_model else 0
    columns = format_count(len(context.column_variables) - derived_count, "column")
    if derived_count:
        columns += f" and {format_count(derived_count, 'derived column')}"
    return (
        f"{task} from {columns}, by {model}. This report is "
        f"about {context.provenance.model} and {context.provenance.rows} "
        f"({format_count(context.total_row_count, 'row')}).{shown_note}"
    )
