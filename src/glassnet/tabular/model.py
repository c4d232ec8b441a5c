"""The fitted table model: an encoder, ensembles of networks, and a target decoder."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from math import ceil
from os import PathLike
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from glassnet.cluster.partitions import supports_dask
from glassnet.engine.cpu.single_row import SingleRowForward, supports_architecture
from glassnet.engine.cpu.threads import map_on_cores
from glassnet.errors import InputError, warn_caller
from glassnet.io.files import TableFile, open_table
from glassnet.io.frame_parser import parse_frame
from glassnet.io.frames import Frame, open_frame
from glassnet.io.parser import ColumnParser, parse_columns
from glassnet.io.source import ReadLog, ReadOptions, Source, create_read_options
from glassnet.preprocessing.dataset import select_rows
from glassnet.preprocessing.row_checks import (
    NamedValues,
    check_nonnegative,
    locate_index,
    locate_line,
)
from glassnet.preprocessing.shift import (
    MIN_ROW_COUNT,
    ShiftDetector,
    compute_near_distances,
    sample_matrix_rows,
)
from glassnet.storage.model_file import TABLE_MODEL, FilePath, encode_model_file, write_file
from glassnet.tabular.background import BACKGROUND_KEY
from glassnet.tabular.column_matching import match_column_names
from glassnet.tabular.explanation import ExplainableTableModel
from glassnet.tabular.file_fields import serialize_parts
from glassnet.tabular.intervals import compute_binned_intervals
from glassnet.tabular.jacobian import compute_jacobian
from glassnet.tabular.label_reader import LabelReader, Labels
from glassnet.tabular.linear_network import (
    compute_linear_errors,
    is_linear_model,
    log_clipped_rows,
)
from glassnet.tabular.sklearn_protocol import FittedEstimatorProtocol
from glassnet.utils.formatting import format_list
from glassnet.utils.typing import Array

_SLICE_CELLS = 1_000_000  # bounds the size of a slice's input and output matrices
_CHUNK_CELLS = 4_000_000  # of a data frame, which are converted to numbers at a time
_BLOCK_ROWS = 4096  # that one core encodes and predicts at a time
_DEFAULT_OPTIONS = ReadOptions()


class Slice(NamedTuple):
    """Consecutive rows of a table.

    matrix: (columns, rows), the result of `Encoder.to_matrix`.
    y, has_target, sample_weights: as in `Labels`.
    """

    matrix: Array
    extra_cells: list[pl.Series]
    y: Array
    has_target: Array
    sample_weights: Array | None


class TableModel(FittedEstimatorProtocol, ExplainableTableModel):
    """A fitted model of a table, as returned by `glassnet.load`.

    The `table` of a prediction method is a data frame, a path, a dict of cells or of columns, or a
    list of dicts, whose columns are matched by name; or an array (rows, len(column_names)). A Dask
    collection gives a lazy Dask array. Its `options` are those of the commands, such as
    `decimal=","` or `header=False`.
    """

    @supports_dask
    def predict(self, table: Any, **options: Any) -> Array:
        """Return the predicted labels or values (rows,); (rows, outputs) if there are several.

        table: a data frame, a dict or list of dicts, an array (rows, columns), or a path.
        """
        outputs = self._map_table(self.compute_outputs, table, options)
        if self.target.classes:
            return np.asarray(self.classes[self.target.select_classes(outputs)])
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    @supports_dask
    def predict_proba(self, table: Any, **options: Any) -> Array:
        """Return class probabilities, shape (rows, classes), in the order of `classes`.

        Raise InputError for a regression model.

        table: a data frame, a dict or list of dicts, an array (rows, columns), or a path.
        """
        if not self.target.classes:
            raise InputError("a regression model has no probabilities; use predict_interval")
        return self._map_table(self.compute_outputs, table, options)

    @supports_dask
    def predict_interval(self, table: Any, coverage: float = 0.9, **options: Any) -> Array:
        """Return the (lower, upper) bounds of intervals: (rows, 2), or (rows, targets, 2).

        Raise InputError for a classifier, or if the model has too few validation residuals.

        table: a data frame, a dict or list of dicts, an array (rows, columns), or a path.
        coverage: the expected fraction of intervals that contain the true value; > 0 and < 1.
        """
        return self._map_table(partial(self.compute_intervals, coverage=coverage), table, options)

    def jacobian(self, table: Any, **options: Any) -> Array:
        """Return the derivatives (rows, outputs, columns of `table`) of values or probabilities.

        They are per unit of each column, or per day of a date. They are NaN for a missing cell and
        for a categorical, boolean or text column, and 0 for a column that the model does not use.

        table: a data frame, a dict or list of dicts, an array (rows, columns), or a path.
        """

        def compute_block_jacobian(matrix: Array) -> Array:
            x = self._encode_rows(matrix)
            return compute_jacobian(self, matrix, x, self.blend_network_outputs(x))

        compute = partial(self._map_blocks, compute_block_jacobian)
        derivatives, source = self._open_and_map_table(compute, table, options)
        jacobian = np.zeros((*derivatives.shape[:2], len(source.column_names)))
        jacobian[..., self._match_columns(source, self.encoder.column_names)] = derivatives
        return jacobian

    def save(self, path: FilePath) -> None:
        """Write the model file that `glassnet.load` and `glassnet predict` read to `path`."""
        write_file(path, encode_model_file(TABLE_MODEL, serialize_parts(self)))

    def to_onnx(self, path: FilePath) -> None:
        """Write the ONNX graph of `glassnet export` to `path`. It requires the onnx package."""
        from glassnet.tabular.onnx_export import to_onnx

        write_file(path, to_onnx(self).SerializeToString())

    def compute_outputs(self, matrix: Array) -> Array:
        """Return probabilities (rows, classes) or values (rows, outputs).

        matrix: the result of `Encoder.to_matrix`.
        """
        return self._map_blocks(self._compute_block_outputs, matrix)

    def compute_intervals(self, matrix: Array, coverage: float) -> Array:
        """Return the bounds of `predict_interval`, for `compute_outputs`' argument."""
        if self.target.classes:
            raise InputError("only regression has intervals; for classes, use the probabilities")

        def compute_block_bounds(matrix: Array) -> Array:
            x = self._encode_rows(matrix)
            member_outputs = list(self._run_networks(x))
            rates = self.target.decode(self._blend_outputs(member_outputs))
            if self.interval_model is None:
                return compute_binned_intervals(self.target.residuals, rates[:, 0], coverage)
            spreads = self._compute_spreads(member_outputs, rates)
            is_missing = self.encoder.find_missing_cells(matrix)
            errors = self.interval_model.novelty.compute_errors(matrix, is_missing)
            if is_linear_model(self):
                errors = np.hypot(errors, compute_linear_errors(self, matrix))
            bounds = self.interval_model.compute_bounds(
                self.target, errors, self.target.get_exposures(matrix), x, rates, spreads, coverage
            )
            return bounds if self.target.other_columns else bounds[:, 0]

        return self._map_blocks(compute_block_bounds, matrix)

    def blend_ensembles(self, x: Array) -> Array:
        """Return `compute_outputs`' result for x (rows, inputs), per unit of any exposure."""
        outputs: Array = self.target.decode(self.blend_network_outputs(x))
        return outputs / outputs.sum(axis=1, keepdims=True) if self.target.classes else outputs

    def blend_network_outputs(self, x: Array) -> Array:
        """Return the weighted mean (rows, outputs) of the networks' outputs, before decoding."""
        return self._blend_outputs(self._run_networks(x))

    def _blend_outputs(self, member_outputs: Iterable[Array]) -> Array:
        mean = self._blend_members(map(self.target.apply_link, member_outputs))
        return cast(Array, self.target.invert_link(mean))

    def _compute_spreads(self, member_outputs: list[Array], rates: Array) -> Array:
        """Return the standard deviation (rows, outputs) of the networks' rates around `rates`."""
        target = self.target
        if target.loss.has_log_link:  # to first order, so that no single network dominates
            center = target.apply_link(rates / target.scale)
            deviations = [rates * (target.apply_link(item) - center) for item in member_outputs]
        else:
            deviations = [target.decode(item) - rates for item in member_outputs]
        return np.sqrt(self._blend_members(map(np.square, deviations)))

    def _blend_members(self, values: Iterable[Array]) -> Array:
        """Return the weighted mean of `values`, an array (members, rows, outputs) per ensemble."""
        blended: Any = 0
        for ensemble, member_outputs in zip(self.ensembles, values, strict=True):
            mean = np.add.reduce(member_outputs, dtype=float) / len(member_outputs)
            blended = blended + ensemble.blend_weight * mean
        return cast(Array, blended)

    def complete_options(self, options: ReadOptions) -> ReadOptions:
        """Return `options` for a table to predict, whose rows of a known category are all data."""

        def is_category(text: str) -> bool:
            lookups = (*self.encoder.category_lookups, self.target.class_lookup)
            return any(lookup.find_index(text) >= 0 for lookup in lookups)

        return options._replace(is_category=is_category)

    def read_slices(
        self,
        source: Source,
        log: ReadLog,
        extra_names: Sequence[str] = (),
        include_target: bool = False,
        expects_missing: bool = False,
        y: Any = None,
    ) -> Iterator[Slice]:
        """Yield the rows of `source`, parsed by the stored schema. An empty table gives one slice.

        extra_names: the columns to return unparsed.
        expects_missing: as in `Encoder.to_matrix`.
        y: with `include_target`, as in `LabelReader`.
        """
        columns = self.encoder.columns_to_parse
        find_columns = partial(self._match_columns, source)
        indices = find_columns((*self.encoder.column_names, *extra_names))
        reader = LabelReader(self.target, source, find_columns, log, y) if include_target else None
        parsers = [
            ColumnParser(column, source.options, log, source.separator) for column in columns
        ]
        slice_size = self._count_slice_rows()
        for chunk in source.iterate_chunks(log):
            cells = [chunk.to_series(index) for index in indices]
            features = parse_columns(parsers, cells)
            exposures = self._get_exposures(features)
            if reader:
                labels = reader.read_labels(chunk, exposures)
            else:
                labels = Labels(y=np.zeros(len(chunk)), has_target=np.zeros(len(chunk), bool))
                if exposures:
                    check_nonnegative("an exposure", exposures, partial(locate_line, chunk), True)
            matrix = self.encoder.to_matrix(features, log, expects_missing)
            for start in range(0, max(len(chunk), 1), slice_size):
                rows = slice(start, start + slice_size)
                yield Slice(
                    matrix=matrix[:, rows],
                    extra_cells=[series[rows] for series in cells[len(columns) :]],
                    y=labels.y[rows],
                    has_target=labels.has_target[rows],
                    sample_weights=select_rows(labels.sample_weights, rows),
                )

    def log_shifts(self, slices: Iterator[Slice], log: ReadLog) -> Iterator[Slice]:
        """Yield `slices`, and then add the columns that have shifted from training to `log`."""
        detector = ShiftDetector(self.encoder, self.near_distances)
        for rows in slices:
            detector.add_rows(rows.matrix)
            log_clipped_rows(self, rows.matrix, log)
            yield rows
        self._add_shift_warnings(detector, log)

    @cached_property
    def near_distances(self) -> Array | None:
        """The result of `compute_near_distances`; None if the model stores no quantiles."""
        quantiles = self.training_record.get(BACKGROUND_KEY)
        return None if quantiles is None else compute_near_distances(self.encoder, quantiles)

    def _add_shift_warnings(self, detector: ShiftDetector, log: ReadLog) -> None:
        if training_row_count := self.training_record.get("rows"):
            log.add_notes(*detector.format_warnings(training_row_count))

    def _compute_block_outputs(self, matrix: Array) -> Array:
        outputs = self.blend_ensembles(self._encode_rows(matrix))
        exposures = self.target.get_exposures(matrix)
        return outputs if exposures is None else outputs * exposures[:, None]

    def _get_exposures(self, parsed: list[Any]) -> NamedValues | None:
        """`parsed` is as `Encoder.to_matrix` takes it."""
        if not self.target.has_exposure:
            return None
        return NamedValues(self.encoder.column_names[-1], np.array(parsed[-1], float))

    def _map_blocks(self, compute: Callable[[Array], Array], matrix: Array) -> Array:
        """Apply `compute` to blocks (columns, rows) of `matrix`, and join the results."""
        block_size = self._count_slice_rows()
        if self.device == "cpu":
            block_size = min(block_size, _BLOCK_ROWS)
        if matrix.shape[1] <= block_size:
            return compute(matrix)
        blocks = np.split(matrix, range(block_size, matrix.shape[1], block_size), axis=1)
        map_blocks = map_on_cores if self.device == "cpu" else map
        return np.concatenate([*map_blocks(compute, blocks)])

    def _run_networks(self, x: Array) -> Iterator[Array]:
        """Yield each ensemble's outputs (members, rows, outputs) for inputs x (rows, inputs)."""
        if len(x) == 1 and self.device == "cpu" and self._single_row_forward:
            outputs = self._single_row_forward.compute_outputs(x)
            for ensemble in self.ensembles:
                yield outputs[: len(ensemble.weights)]
                outputs = outputs[len(ensemble.weights) :]
        else:
            for ensemble in self.ensembles:
                yield ensemble.compute_outputs(x, self.device)

    @cached_property
    def _single_row_forward(self) -> SingleRowForward | None:
        populations = [
            (item.architecture, item.get_prediction_weights()) for item in self.ensembles
        ]
        is_supported = all(supports_architecture(architecture) for architecture, _ in populations)
        return SingleRowForward(populations) if is_supported else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_single_row_forward"}

    def _count_slice_rows(self) -> int:
        return 1 + _SLICE_CELLS // max(
            len(self.encoder.transforms), len(self.target.baseline_prediction)
        )

    def _match_columns(self, table: Source | Frame, names: tuple[str, ...]) -> list[int]:
        return match_column_names(
            tuple(self.column_names),
            tuple(column.name for column in self.target.columns),
            tuple(table.column_names),
            table.has_column_names,
            names,
        )

    def _map_table(
        self, compute: Callable[[Any], Array], table: Any, arguments: dict[str, Any]
    ) -> Array:
        """Apply `compute` to the numeric columns of `table`, and warn of irregular values."""
        return self._open_and_map_table(compute, table, arguments)[0]

    def _open_and_map_table(
        self, compute: Callable[[Any], Array], table: Any, arguments: dict[str, Any]
    ) -> tuple[Array, Source | Frame]:
        """Return the result of `_map_table`, and `table` as it was opened, for its column names."""
        source: Source | Frame
        log = ReadLog()
        options = create_read_options(arguments) if arguments else _DEFAULT_OPTIONS
        if isinstance(table, str | PathLike | TableFile):
            with open_table(table, self.complete_options(options)) as source:
                slices = self.read_slices(source, log, expects_missing=True)
                outputs = [compute(rows.matrix) for rows in self.log_shifts(slices, log)]
        else:
            source = open_frame(table)
            columns = self._parse_frame(source, options, log)
            is_judged = len(columns[0]) >= MIN_ROW_COUNT
            detector = ShiftDetector(self.encoder, self.near_distances) if is_judged else None
            outputs = []
            for parsed in _split_rows(columns):
                matrix = self.encoder.to_matrix(parsed, log, expects_missing=True)
                outputs.append(compute(matrix))
                log_clipped_rows(self, matrix, log)
                if detector:
                    detector.add_rows(sample_matrix_rows(matrix))
            if detector:
                self._add_shift_warnings(detector, log)
        for message in log.format_messages():
            warn_caller(message)
        return outputs[0] if len(outputs) == 1 else np.concatenate(outputs), source

    def _parse_frame(self, frame: Frame, options: ReadOptions, log: ReadLog) -> list[Any]:
        """Return the encoder's columns of `frame`, as `Encoder.to_matrix` takes them."""
        indices = self._match_columns(frame, self.encoder.column_names)
        parsed = parse_frame(frame, self.encoder.columns_to_parse, indices, options, log)
        if exposures := self._get_exposures(parsed):
            check_nonnegative("an exposure", exposures, locate_index, True)
        return parsed

    def __repr__(self) -> str:
        member_count = sum(len(ensemble.weights) for ensemble in self.ensembles)
        names = format_list([repr(column.name) for column in self.target.columns])
        return (
            f"TableModel({names} from {len(self.encoder.column_names)} columns, "
            f"{member_count} network(s))"
        )


def _split_rows(columns: list[Any]) -> list[list[Any]]:
    """Split equally long `columns` evenly, into chunks of at most about `_CHUNK_CELLS` cells."""
    row_count = len(columns[0])
    chunk_count = ceil(row_count * len(columns) / _CHUNK_CELLS)
    if chunk_count <= 1:
        return [columns]
    bounds = np.linspace(0, row_count, chunk_count + 1, dtype=int).tolist()
    return [[cells[start:end] for cells in columns] for start, end in pairwise(bounds)]
