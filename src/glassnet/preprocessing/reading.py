"""Reads a `LabeledTable` from a `Source`: selects, parses and checks its columns."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from itertools import compress
from math import inf
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from glassnet.errors import InputError
from glassnet.io.dates import fit_century_pivot
from glassnet.io.layout import find_column_indices
from glassnet.io.parser import ColumnParser, infer_formats
from glassnet.io.sample import Sample, sample_rows
from glassnet.io.schema import CATEGORY, DATE, NUMBER, TEXT, Column, drop_missing, infer_column_type
from glassnet.io.source import LINE, ReadLog, Source, get_locations
from glassnet.preprocessing.ages import describe_ambiguous_ages, describe_constant_dates
from glassnet.preprocessing.categories import (
    CategoryLookup,
    count_categories,
    merge_spellings,
)
from glassnet.preprocessing.dataset import ColumnRoles, LabeledTable
from glassnet.preprocessing.labels import (
    CLASSIFICATION,
    REGRESSION,
    infer_target,
    restore_labels,
)
from glassnet.preprocessing.parallel import map_columns
from glassnet.preprocessing.row_checks import (
    Locator,
    NamedValues,
    find_usable_rows,
    locate_index,
    locate_line,
    log_unusable_rows,
)
from glassnet.preprocessing.selection import (
    IGNORE,
    ColumnSelection,
    is_group_candidate,
    resolve_column_types,
    select_columns,
)
from glassnet.preprocessing.target_checks import (
    MAX_TARGET_COUNT,
    check_classes,
    check_magnitude,
    check_row_count,
    describe_outlier,
)
from glassnet.utils.formatting import format_list, truncate_text
from glassnet.utils.progress import ProgressBar
from glassnet.utils.typing import Array


def read_table_with_labels(
    source: Source,
    roles: ColumnRoles,
    y: Array,
    classes: list[Any],
    sample_weight: Array | None = None,
    groups: Array | None = None,
) -> LabeledTable:
    """Read a table whose targets, named by `roles.target`, are passed separately.

    y: indices (rows,) into `classes`; or if that is empty, values (rows,) or (rows, targets).
    sample_weight, groups: (rows,), instead of the columns that `roles` may name.
    """
    sample = sample_rows(source)
    cells = dict(zip(source.column_names, sample.rows, strict=False))
    log = ReadLog()
    rows = _parse_rows(source, sample, roles, cells, [], log)
    weights = rows.get_values("weight")
    if sample_weight is not None:
        weights = NamedValues("sample_weight", sample_weight)
    targets = [Column(name, CATEGORY if classes else NUMBER) for name in roles.target_names]
    is_usable = find_usable_rows(
        np.ones(len(y), bool),
        [] if classes else list(map(NamedValues, roles.target_names, y.reshape(len(y), -1).T)),
        roles.loss,
        weights,
        rows.get_values("exposure"),
        locate_index,
    )
    check_row_count(targets[0].name, int(is_usable.sum()), not is_usable.all())
    table = _create_table(rows._replace(frame=rows.frame.filter(is_usable)), targets, log)
    table.y = y[is_usable]
    table.classes = classes
    if sample_weight is not None:
        table.sample_weights = sample_weight[is_usable]
    if groups is not None:
        table.groups = groups[is_usable]
    _check_target(table)
    _note_outliers(table, roles, lambda row: f"The row at index {is_usable.nonzero()[0][row]}")
    return table


def read_labeled_table(
    source: Source, roles: ColumnRoles, max_cell_count: float = inf
) -> LabeledTable:
    """Read a table whose targets are the columns `roles.target`.

    Raise `TableTooLargeError` if rows × columns exceeds `max_cell_count`.
    """
    names = source.column_names
    target_names = [_find_column_name(names, name) for name in roles.target_names]
    if len(set(target_names)) < len(target_names):
        raise InputError(f"a column can be a target only once; got {format_list(target_names)}")
    explicit_types = resolve_column_types(names, roles.column_types)
    tasks = [_resolve_task(name, roles.task, explicit_types.get(name)) for name in target_names]
    sample = sample_rows(source, max_cell_count, keeps_text=True)
    if not sample.row_count:
        raise InputError("the table has no rows")

    cells = dict(zip(names, sample.rows, strict=False))
    inferred = [
        infer_target(name, cells[name], task, source.options.missing)
        for name, task in zip(target_names, tasks, strict=True)
    ]
    log = ReadLog()
    rows = _parse_rows(source, sample, roles, cells, [column for column, _ in inferred], log)
    targets = [rows.columns[index] for index in rows.target_indices]
    is_regression = targets[0].column_type == NUMBER
    labels = rows.frame[:, rows.target_indices]
    has_target = np.any([series.is_not_null().to_numpy() for series in labels], axis=0)
    is_usable = find_usable_rows(
        has_target,
        list(map(NamedValues, target_names, labels.to_numpy().T)) if is_regression else [],
        roles.loss,
        rows.get_values("weight"),
        rows.get_values("exposure"),
        partial(locate_line, rows.frame),
    )
    log_unusable_rows(rows.frame, has_target, is_usable, target_names[0], log)
    labels = labels.filter(is_usable)
    for name, series in zip(target_names, labels, strict=True):
        if series.n_unique() == 1:
            raise InputError(f"{truncate_text(name)} has the same value in every row")
    check_row_count(target_names[0], len(labels), bool((has_target & ~is_usable).any()))
    rows = rows._replace(frame=rows.frame.filter(is_usable))
    table = _create_table(rows, targets, log)
    table.row_numbers = 1 + np.flatnonzero(is_usable)
    _, table.task_reason = inferred[0]

    if not is_regression:
        is_text_file = source.separator is not None
        _set_classes(table, labels[:, 0], cells[target_names[0]].dtype, is_text_file)
        return _check_target(table)
    table.y = labels.to_numpy(order="c") if table.other_targets else labels[:, 0].to_numpy()
    _check_target(table)
    _note_outliers(table, roles, lambda row: f"Line {rows.frame[row, LINE]}")
    return table


def _note_outliers(table: LabeledTable, roles: ColumnRoles, locate: Locator) -> None:
    if roles.loss == "squared_error" and not table.classes:
        for column, y in zip(table.targets, table.y.reshape(len(table.y), -1).T, strict=True):
            table.warnings += describe_outlier(column.name, y, locate)


class _ParsedRows(NamedTuple):
    """`frame` has the values of `columns`, which start with the selected ones, then locations."""

    selection: ColumnSelection
    column_names: list[str]  # of the source, without the targets
    columns: list[Column]
    frame: pl.DataFrame
    target_indices: list[int]
    role_indices: dict[str, int]  # of the group, time, weight and exposure columns that are named

    def get_values(self, role: str) -> NamedValues | None:
        if (index := self.role_indices.get(role)) is None:
            return None
        return NamedValues(self.columns[index].name, self.frame[:, index].to_numpy())


def _parse_rows(
    source: Source,
    sample: Sample,
    roles: ColumnRoles,
    cells: Mapping[str, pl.Series],
    targets: list[Column],
    log: ReadLog,
) -> _ParsedRows:
    """Select the features among the sampled `cells`, and parse every column that has a role."""
    explicit_types = resolve_column_types(source.column_names, roles.column_types)
    role_columns = _find_role_columns(roles, cells, explicit_types)
    numbers = [role_columns[role] for role in ("weight", "exposure") if role in role_columns]
    if repeated := Counter(column.name for column in [*targets, *numbers]).most_common(1):
        name, count = repeated[0]
        if count > 1:
            raise InputError(
                f"{truncate_text(name)} can be only one of the target, the weight and the exposure"
            )
    target_names = {column.name for column in targets}
    for role in ("group", "time"):
        if role in role_columns and (name := role_columns[role].name) in target_names:
            raise InputError(
                f"{truncate_text(name)} cannot be both the target and the {role} column"
            )
    column_names = [name for name in cells if name not in target_names]
    features = {name: cells[name] for name in column_names}
    reasons = {}
    if exposure := role_columns.get("exposure"):
        del features[exposure.name]
    if (weight := role_columns.get("weight")) and explicit_types.get(weight.name, IGNORE) == IGNORE:
        del features[weight.name]
        reasons[weight.name] = "it holds the weights"
    names = {role: column.name for role, column in role_columns.items()}
    selection = select_columns(
        features, explicit_types, names.get("group"), names.get("time"), source.options.missing, log
    )

    feature_count = len(selection.columns)
    role_offset = feature_count + len(targets)
    columns, frame = _parse_columns(
        source, sample, [*selection.columns, *targets, *role_columns.values()], log
    )
    return _ParsedRows(
        ColumnSelection(columns[:feature_count], selection.excluded_columns | reasons),
        column_names,
        columns,
        frame,
        target_indices=list(range(feature_count, role_offset)),
        role_indices={role: index for index, role in enumerate(role_columns, role_offset)},
    )


def _find_column_name(names: list[str], requested_name: str) -> str:
    return names[find_column_indices(names, [requested_name])[0]]


def _find_role_columns(
    roles: ColumnRoles, cells: Mapping[str, pl.Series], explicit_types: Mapping[str, str]
) -> dict[str, Column]:
    """Return the group, time, weight and exposure columns that `roles` names, by role."""
    columns: dict[str, Column] = {}
    for role in ("group", "time", "weight", "exposure"):
        if requested_name := getattr(roles, f"{role}_column"):
            name = _find_column_name(list(cells), requested_name)
            if role == "time":
                columns[role] = _infer_time_column(name, cells[name], explicit_types)
            else:
                columns[role] = Column(name, CATEGORY if role == "group" else NUMBER)
    return columns


def _set_classes(table: LabeledTable, labels: pl.Series, dtype: Any, is_text_file: bool) -> None:
    """Set the classes and `y` from the parsed `labels`. The rest is as in `restore_labels`."""
    classes = restore_labels(list(count_categories(labels)), dtype, is_text_file)
    table.classes = list(classes.values())
    table.y = CategoryLookup(list(classes), table.target).find_indices(labels)
    numbers = pl.Series(list(classes), dtype=pl.String).cast(pl.Float64, strict=False)
    if len(equal := list(compress(classes, numbers.is_duplicated() & numbers.is_not_null()))):
        table.warnings.append(
            f"The classes {format_list(equal)} are distinct as written, though some are equal as "
            "numbers. If they mean the same, write them alike."
        )


def _resolve_task(target_name: str, task: str | None, explicit_type: str | None) -> str | None:
    """A type that is given for the target selects the task."""
    if explicit_type is None:
        return task
    implied_task = REGRESSION if explicit_type == NUMBER else CLASSIFICATION
    if explicit_type in (IGNORE, DATE, TEXT) or task not in (None, implied_task):
        raise InputError(
            f"--{explicit_type} conflicts with the target {truncate_text(target_name)}"
        )
    return implied_task


def _parse_columns(
    source: Source, sample: Sample, columns: list[Column], log: ReadLog
) -> tuple[list[Column], pl.DataFrame]:
    """Infer the formats of `columns`, and parse every row.

    Returns the final columns, and a frame of their values that ends in the rows' locations.
    """
    indices = find_column_indices(source.column_names, [column.name for column in columns])
    columns = infer_formats(columns, [sample.rows[:, index] for index in indices], source)
    logs = [ReadLog() for _ in columns]  # so that no two threads write to one
    parsers = [
        ColumnParser(column, source.options, column_log, source.separator)
        for column, column_log in zip(columns, logs, strict=True)
    ]
    chunks = []
    with ProgressBar("reading", sample.row_count, enabled=source.separator is not None) as bar:
        for chunk in sample.complete_source.iterate_chunks(log):
            pairs = list(zip(parsers, map(chunk.to_series, indices), strict=True))
            parsed = map_columns(lambda pair: pair[0].parse(pair[1]), pairs, len(chunk))
            named = {str(position): series for position, series in enumerate(parsed)}
            chunks.append(pl.DataFrame(named).hstack(get_locations(chunk)))
            bar.update(sum(map(len, chunks)))
    frame = pl.concat(chunks)

    def finalize_column(index: int) -> tuple[Column, pl.Series]:
        column, series = parsers[index].column, frame.to_series(index)
        if column.column_type == DATE:
            _note_two_digit_years(column, sample.rows[:, indices[index]], source, logs[index])
            column = column._replace(century_pivot=fit_century_pivot(column.century_pivot, series))
        if column.column_type == CATEGORY:
            column, series = merge_spellings(column, series, source.options.match_case, logs[index])
        return column, series.alias(str(index))

    finalized = map_columns(finalize_column, range(len(columns)), len(frame))
    for column_log in logs:
        log.merge(column_log)
    frame = pl.DataFrame([series for _, series in finalized]).hstack(get_locations(frame))
    return [column for column, _ in finalized], frame


def _note_two_digit_years(column: Column, cells: pl.Series, source: Source, log: ReadLog) -> None:
    """Show how such dates are read, since no cell can prove which of its fields is the year."""
    text = drop_missing(cells)
    example = text.filter(~text.str.contains(r"\d{4}")).head(1)
    parser = ColumnParser(column, source.options, ReadLog(), source.separator)
    for days in parser.parse(example).drop_nulls():
        years = f"{1900 + column.century_pivot} to {1999 + column.century_pivot}"
        log.add_notes(
            f"{truncate_text(column.name)}: two-digit years are read as {years}, so "
            f"'{truncate_text(example[0])}' is {np.datetime64(int(days // 1), 'D')}."
        )


def _create_table(rows: _ParsedRows, targets: list[Column], log: ReadLog) -> LabeledTable:
    """Return the table without `y`."""
    series_by_name = {
        column.name: rows.frame[:, index] for index, column in enumerate(rows.selection.columns)
    }
    all_series = list(series_by_name.values())
    selection = rows.selection.exclude_uninformative(all_series)
    log.add_notes(*describe_constant_dates(rows.selection.columns, all_series))
    table = LabeledTable(
        columns=selection.columns,
        frame=pl.DataFrame([series_by_name[column.name] for column in selection.columns]),
        excluded_columns=selection.excluded_columns,
        column_names=rows.column_names,
        warnings=log.format_messages(),
        target=targets[0],
        other_targets=targets[1:],
        group_candidates=[item[0] for item in series_by_name.items() if is_group_candidate(*item)],
    )
    for role, index in rows.role_indices.items():
        column = rows.columns[index]
        values = rows.frame[:, index]
        if role == "group":
            table.group_column = column
            table.group_names = list(count_categories(values))
            table.groups = CategoryLookup(table.group_names, column).find_indices(values)
        elif role == "time":
            table.time_column = column
            table.times = values.to_numpy()
        elif role == "weight":
            table.weight_column = column
            table.sample_weights = values.to_numpy()
        else:
            table.has_exposure = True
            table.columns.append(column)
            table.frame = table.frame.hstack([values])
    return table


def _infer_time_column(name: str, cells: pl.Series, explicit_types: Mapping[str, str]) -> Column:
    explicit_type = explicit_types.get(name)
    column_type = explicit_type if explicit_type in (NUMBER, DATE) else infer_column_type(cells)
    distinct = drop_missing(cells).unique(maintain_order=True)
    if column_type not in (NUMBER, DATE) or len(distinct) < 2:
        raise InputError(
            f"the time column {truncate_text(name)} must contain at least 2 distinct dates or "
            f"numbers; got {format_list(distinct.head(3).to_list()) or 'no value'}"
        )
    return Column(name, column_type)


def _check_target(table: LabeledTable) -> LabeledTable:
    """Return `table` if its target is within the limits; add the warnings that depend on it."""
    if table.classes:
        table.warnings += check_classes(table.target.name, table.y, table.classes)
    if len(table.targets) > MAX_TARGET_COUNT:
        raise InputError(
            f"there are {len(table.targets):,} targets; the limit is {MAX_TARGET_COUNT:,}"
        )
    if not table.classes:
        for column, rates in zip(table.targets, table.rates.T, strict=True):
            check_magnitude(column.name, rates)
    table.warnings += describe_ambiguous_ages(table)
    return table
