"""The commands' summaries and tables for the terminal."""

import io
from collections.abc import Sequence

import numpy as np
import polars as pl
from rich.console import Console
from rich.live import Live
from rich.table import Column as TableColumn
from rich.table import Table
from rich.text import Text

from glassnet.io.schema import CATEGORY, DATE, NUMBER, TEXT, Column
from glassnet.preprocessing.categories import (
    MISSING_CATEGORY,
    count_categories,
    select_named_categories,
)
from glassnet.preprocessing.dataset import LabeledTable
from glassnet.preprocessing.leakage import describe_leak
from glassnet.tabular.checkpoints import SCREENING_TRIAL
from glassnet.tabular.evaluation import HoldoutResult
from glassnet.tabular.metrics import Scorer, describe_scoring
from glassnet.tabular.tuner import Tuner
from glassnet.utils.formatting import format_list, format_number, truncate_text

_MAX_LISTED_COLUMNS = 100  # with more, the number columns are only counted
_LEADERBOARD_ROWS = 8


def format_table_summary(table: LabeledTable, leaking_columns: list[str]) -> str:
    """Describe how each column was read, and the task."""
    heading = f"{table.total_row_count:,} rows. The columns"
    if len(table.y) < table.total_row_count:
        heading += f", in a sample of {len(table.y):,}"
    lines = [f"{heading}:", _format_columns(table), ""]

    target_names = [column.name for column in table.targets]
    target_name = truncate_text(target_names[0])
    if table.classes:
        classes = f"{len(table.classes):,} classes: {format_list(table.classes)}"
        lines.append(f"Task: classification of {target_name} into {classes}.")
    else:
        names = [
            f"{column.name} (in {column.value_unit})" if column.value_unit else column.name
            for column in table.targets
        ]
        lines.append(f"Task: regression of {format_list(names)}.")
    if table.task_reason:
        other_task = "regression" if table.classes else "classification"
        lines.append(
            f"That is inferred, as {table.task_reason}; override it with --task {other_task}."
        )
    for name in leaking_columns:
        lines.append(
            f"Warning: {describe_leak(name, table.column_names, target_names, '--ignore')}"
        )
    if table.groups is None and table.times is None:
        for name in map(truncate_text, table.group_candidates):
            lines.append(f"If the model is meant for new values of {name}, score it with --group.")
    return "\n".join(lines)


def format_holdout(table: LabeledTable, holdout: HoldoutResult | None) -> str:
    """Describe the held-out rows, and the scores on them."""
    if holdout is None:
        return "\nThere are too few rows to hold any out, so there are no scores."
    row_numbers = table.row_numbers[holdout.row_indices].tolist()
    return (
        f"\nHeld out: {len(row_numbers):,} rows, {holdout.split_description} "
        f"(rows {format_list(row_numbers, 5)}).\n"
        "Scores on them, of a model that saw only the others:\n"
        f"{format_scores(holdout.scorer)}"
    )


def format_scores(scorer: Scorer) -> str:
    """Tabulate the model's scores beside the baseline's."""
    rows = [("", "model", scorer.target.baseline_label)]
    for score in scorer.compute_scores():
        rows.append((score.name, format_number(score.model), format_number(score.baseline)))
    note = describe_scoring(scorer.target, scorer.is_weighted)
    return f"{_render_table(rows, right_aligned=[1])}\n{note}".rstrip()


def search_with_leaderboard(tuner: Tuner) -> None:
    """Run the search with a live leaderboard on a terminal, and print the final one."""
    console = Console(stderr=True)
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:

        def refresh_leaderboard() -> None:
            text = f"{tuner.remaining_seconds:.0f} s left. {_format_leaderboard(tuner)}"
            live.update(Text(text), refresh=True)

        tuner.search(refresh_leaderboard)
    print(f"\n{_format_leaderboard(tuner)}")


def _format_leaderboard(tuner: Tuner) -> str:
    full_trials = tuner.full_trials
    ranking = sorted(
        zip(tuner.blend_weights, full_trials, strict=True),
        key=lambda pair: (-pair[0], pair[1].error),
    )
    rows = [("weight", tuner.model.target.error_name, "configuration")]
    for weight, trial in ranking[:_LEADERBOARD_ROWS]:
        rows.append((f"{weight:.0%}", format_number(trial.error), str(trial.hyperparameters)))
    screening_count = len(tuner.trial_log.get_results(SCREENING_TRIAL))
    return (
        f"{screening_count:,} screening trials and {len(full_trials):,} full trials. "
        f"The best, by blend weight:\n{_render_table(rows, right_aligned=[0, 1])}"
    )


def _format_columns(table: LabeledTable) -> str:
    lists_numbers = len(table.columns) <= _MAX_LISTED_COLUMNS
    rows = [
        (
            truncate_text(column.name),
            column.column_type,
            _describe_values(series, column),
        )
        for column, series in zip(table.columns, table.frame, strict=True)
        if lists_numbers or column.column_type != NUMBER
    ]
    if table.has_exposure and lists_numbers:
        rows[-1] = (rows[-1][0], "exposure", rows[-1][2])
    if unlisted_count := len(table.columns) - len(rows):
        rows.append((f"{unlisted_count:,} {'other columns' if rows else 'columns'}", NUMBER, ""))
    for name, reason in table.excluded_columns.items():
        rows.append((truncate_text(name), "excluded", reason))
    return _render_table(rows)


def _describe_values(series: pl.Series, column: Column) -> str:
    column_type = column.column_type
    if column_type == CATEGORY:
        counts = count_categories(series)
        categories = [truncate_text(name, 16) for name in counts if name != MISSING_CATEGORY]
        text = f"{len(categories):,} categories: {format_list(categories, 3)}"
        if pooled_count := len(counts) - len(select_named_categories(counts)):
            text += f"; {pooled_count:,} rare ones are pooled"
    elif column_type == TEXT:
        text = f"{np.nanmean(series.str.len_chars().to_numpy()):,.0f} characters on average"
    elif column_type in (NUMBER, DATE):
        low, high = np.array([series.min(), series.max()], float)
        if column_type == DATE:
            text = f"{np.datetime64(int(low), 'D')} to {np.datetime64(int(high), 'D')}"
            text += f" ({column.time_zone})" if column.time_zone else ""
        else:
            text = f"{low:.10g} to {high:.10g} {column.value_unit}".rstrip()
    else:
        text = f"{np.nanmean(series.to_numpy()):.0%} true"
    if series.has_nulls():
        text += f"; {series.null_count():,} missing"
    return text


def _render_table(rows: Sequence[Sequence[str]], right_aligned: Sequence[int] = ()) -> str:
    """Return plain, indented text, which is never wrapped and in which markup is not parsed."""
    columns = [
        TableColumn(justify="right" if index in right_aligned else "left")
        for index in range(len(rows[0]))
    ]
    table = Table.grid(*columns, padding=(0, 3))
    for row in rows:
        table.add_row(*map(Text, row))
    buffer = io.StringIO()
    Console(file=buffer, width=10_000, color_system=None, force_jupyter=False).print(table)
    return "\n".join(f"  {line}".rstrip() for line in buffer.getvalue().splitlines())
