"""Reads the targets and sample weights of rows, for a fitted model."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from glassnet.errors import InputError
from glassnet.io.frames import wrap_frame
from glassnet.io.parser import ColumnParser
from glassnet.io.source import ReadLog, Source
from glassnet.preprocessing.row_checks import (
    NamedValues,
    find_usable_rows,
    locate_line,
    log_unusable_rows,
)
from glassnet.preprocessing.target import Target
from glassnet.utils.formatting import truncate_text
from glassnet.utils.typing import Array


class Labels(NamedTuple):
    """The targets and weights of consecutive rows.

    y: class indices (rows,) with -1 for an unknown class, or values (rows,) or (rows, targets).
    has_target: (rows,), where `y` is valid and neither the weight nor the exposure is 0.
    """

    y: Array
    has_target: Array
    sample_weights: Array | None = None


class LabelReader:
    """Parses the labels of each chunk of `source`, in order.

    find_columns: returns the indices of names in `source`, or raises InputError.
    y: the targets of all rows, (rows,) or (rows, targets); None if they are in `source`.
    """

    def __init__(
        self,
        target: Target,
        source: Source,
        find_columns: Callable[[tuple[str, ...]], list[int]],
        log: ReadLog,
        y: Any = None,
    ) -> None:
        self._target = target
        self._log = log
        self._remaining_cells = None
        target_source = source
        if y is None:
            self._indices = find_columns(tuple(column.name for column in target.columns))
        else:
            target_source = wrap_frame(to_target_array(y, target))
            self._remaining_cells = pl.concat(target_source.iterate_chunks(log))
            self._indices = list(range(len(target.columns)))
        self._parsers = [
            ColumnParser(column, target_source.options, log, target_source.separator)
            for column in target.columns
        ]
        self._weight_parser = None
        if column := target.weight_column:
            try:
                (self._weight_index,) = find_columns((column.name,))
                self._weight_parser = ColumnParser(column, source.options, log, source.separator)
            except InputError:
                name = truncate_text(column.name)
                log.add_notes(f"There is no column {name}, so all rows have the same weight.")

    def read_labels(self, chunk: pl.DataFrame, exposures: NamedValues | None) -> Labels:
        """Return the labels of the next `chunk`; raise InputError for an invalid one."""
        target = self._target
        cells = chunk
        if self._remaining_cells is not None:
            cells = self._remaining_cells.head(len(chunk))
            self._remaining_cells = self._remaining_cells.slice(len(chunk))
        parsed = map(ColumnParser.parse, self._parsers, map(cells.to_series, self._indices))
        columns, masks = zip(*(target.to_numeric(item, self._log) for item in parsed), strict=True)
        has_target = np.any(masks, axis=0)
        weights = None
        if parser := self._weight_parser:
            values = parser.parse(chunk.to_series(self._weight_index)).to_numpy()
            weights = NamedValues(parser.column.name, values)
        names = [] if target.classes else [column.name for column in target.columns]
        is_usable = find_usable_rows(
            has_target,
            list(map(NamedValues, names, columns)),
            target.loss.name,
            weights,
            exposures,
            partial(locate_line, chunk),
        )
        log_unusable_rows(chunk, has_target, is_usable, target.column.name, self._log)
        y = np.column_stack(columns) if target.other_columns else columns[0]
        return Labels(y, is_usable, weights.values if weights else None)


def order_target_columns(y: Any, target: Target) -> Any:
    """Return a data frame of the model's targets in their order, and any other `y` unchanged."""
    names = [column.name for column in target.columns]
    return y[names] if len(names) > 1 and set(getattr(y, "columns", ())) == set(names) else y


def to_target_array(y: Any, target: Target) -> Array:
    """Return `y` as (rows, targets), with a data frame's columns in the model's order."""
    array = np.asarray(order_target_columns(y, target))
    array = array.reshape(len(array), -1)
    if array.shape[1] != (count := len(target.columns)):
        raise InputError(f"y has {array.shape[1]} column(s), but the model has {count}")
    return array
