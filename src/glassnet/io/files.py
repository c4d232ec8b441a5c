"""Tables that span several files: a list of paths, a directory, or a glob pattern."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import polars as pl

from glassnet.errors import InputError
from glassnet.io.formats import open_file
from glassnet.io.frames import wrap_frame
from glassnet.io.layout import find_column_indices, normalize_text
from glassnet.io.source import FILE, LINE, ReadLog, ReadOptions, Source
from glassnet.utils.formatting import format_list
from glassnet.utils.prefetch import prefetch_iterator

_TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".pq", ".xlsx", ".xls")
_PREDICTION_HEADER = re.compile(rb'(.*,)?prediction(,lower,upper|,"?p_.*)?\n')


class TableFile(NamedTuple):
    """One file of a table.

    partition_values: by column name, the values in Hive-style directory names such as year=2024.
    size_and_mtime: bytes and nanoseconds; None unless `path` is a regular file.
    notes: about the files that were skipped when it was found.
    """

    path: Path
    partition_values: dict[str, str | None]
    size_and_mtime: tuple[int, int] | None
    notes: tuple[str, ...]


def find_files(paths: Sequence[Path]) -> list[TableFile]:
    """Expand the directories and glob patterns in `paths`, each in natural sort order."""
    roots: dict[Path, Path] = {}  # of each file
    other_files: list[Path] = []
    for path in paths:
        root, matches = path.parent, [path]
        if path.is_dir():
            root = path
            entries = list(filter(Path.is_file, path.rglob("*")))
            matches = [
                entry for entry in entries if _is_table(entry) and not _is_hidden(entry, root)
            ]
            other_files += [
                entry for entry in entries if _is_table(entry) == _is_hidden(entry, root)
            ]
        elif not path.exists() and (wildcard := re.search(r"[*?[]", str(path))):
            root = Path(str(path)[: wildcard.end()]).parent
            matches = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not (matches := [match for match in matches if not match.is_dir()]):
            raise InputError(f"there is no CSV or Parquet file in {path}")
        roots |= dict.fromkeys(sorted(matches, key=_get_natural_sort_key), root)
    tables = [path for path in roots if not _is_empty_or_marker(path)] or list(roots)
    inputs = [path for path in tables if not _has_predictions(path)] or tables
    skipped = {
        "are predictions": set(tables) - set(inputs),
        "are hidden or have another suffix": other_files,
    }
    notes = tuple(
        f"These files {reason}, and are skipped: {format_list(sorted(map(str, files)))}."
        for reason, files in skipped.items()
        if files
    )
    return [_create_table_file(path, roots[path], notes) for path in inputs]


@contextmanager
def open_files(files: Sequence[TableFile], options: ReadOptions) -> Iterator[Source]:
    """Yield one source that concatenates the rows of `files`."""

    def iterate_chunks(log: ReadLog) -> Iterator[pl.DataFrame]:
        for file in files:
            with _open_table_file(file, options) as source:
                yield from iterate_aligned_chunks(source, header, log, str(file.path))

    with _open_table_file(files[0], options) as header:
        if len(files) == 1:
            yield header
            return
    yield header._replace(iterate_chunks=iterate_chunks)


def open_table(table: Any, options: ReadOptions) -> AbstractContextManager[Source]:
    """Open a path, a `TableFile`, a data frame or an array as a source."""
    if isinstance(table, str | PathLike):
        return open_files(find_files([Path(table)]), options)
    if isinstance(table, TableFile):
        return _open_table_file(table, options)
    return nullcontext(wrap_frame(table, options))


def iterate_aligned_chunks(
    source: Source, header: Source, log: ReadLog, file_name: str
) -> Iterator[pl.DataFrame]:
    """Yield the chunks of one partition, `source`, with the columns in the order of `header`."""
    if source.separator != header.separator:
        raise InputError("its format or separator differs from that of the first file")
    actual, expected = ({*map(normalize_text, table.column_names)} for table in (source, header))
    if actual != expected:
        mismatches = format_list(sorted(actual ^ expected))
        raise InputError(f"it differs from the first file in the columns {mismatches}")
    indices = find_column_indices(source.column_names, header.column_names, header.column_names)
    columns = [pl.nth(index).alias(str(position)) for position, index in enumerate(indices)]
    file_log = ReadLog()
    for chunk in source.iterate_chunks(file_log):
        yield chunk.select(*columns, LINE, pl.lit(file_name, pl.Categorical).alias(FILE))
    log.merge(file_log, file_name)


@contextmanager
def _open_table_file(file: TableFile, options: ReadOptions) -> Iterator[Source]:
    """Yield a prefetching source, with a constant column for each partition value it lacks."""

    def iterate_chunks(log: ReadLog) -> Iterator[pl.DataFrame]:
        log.add_notes(*file.notes)
        for chunk in prefetch_iterator(source.iterate_chunks(log)):
            yield chunk.select(pl.exclude(LINE), *constants, LINE)

    with open_file(file.path, options) as source:
        names = [name for name in file.partition_values if name not in source.column_names]
        constants = [
            pl.lit(file.partition_values[name], pl.String).alias(str(index))
            for index, name in enumerate(names, start=len(source.column_names))
        ]
        yield source._replace(
            column_names=source.column_names + names, iterate_chunks=iterate_chunks
        )


def _create_table_file(path: Path, root: Path, notes: tuple[str, ...]) -> TableFile:
    outer = takewhile(lambda part: "=" in part, reversed(root.absolute().parts))
    parts = [*outer][::-1] + [part for part in path.parent.relative_to(root).parts if "=" in part]
    pairs = (unquote(part).split("=", 1) for part in parts)
    values = {name: None if text == "__HIVE_DEFAULT_PARTITION__" else text for name, text in pairs}
    stat = path.stat() if path.is_file() else None
    return TableFile(path, values, (stat.st_size, stat.st_mtime_ns) if stat else None, notes)


def _is_table(path: Path) -> bool:
    return path.name.lower().endswith(_TABLE_SUFFIXES)


def _is_hidden(path: Path, root: Path) -> bool:
    # Spark and similar tools prefix their auxiliary files with "_" or "."; Excel with "~$".
    return any(part.startswith(("_", ".", "~$")) for part in path.relative_to(root).parts)


def _is_empty_or_marker(path: Path) -> bool:
    """Partition writers create empty files, and markers such as _SUCCESS and _metadata."""
    is_marker = _is_hidden(path, path.parent) and not _is_table(path)
    return path.is_file() and (is_marker or not path.stat().st_size)


def _has_predictions(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return bool(_PREDICTION_HEADER.fullmatch(stream.readline(1 << 16)))


def _get_natural_sort_key(path: Path) -> list[Any]:
    """Compare digit runs as integers, so that part-2 sorts before part-10."""
    tokens = re.split(r"(\d+)", str(path))
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]
