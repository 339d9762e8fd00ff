"""Opening, partitioning and filtering of tables in any format."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.progress import warn
from oddbits.core.space import Array
from oddbits.io.files import is_path_input, is_pipe, open_output, spool_pipe
from oddbits.io.fork import require_polars_threads
from oddbits.io.formats import detect_storage_format, is_table_path, validate_subset_target
from oddbits.io.sources import resolve_sources
from oddbits.io.tables.arrays import ArrayFile
from oddbits.io.tables.delimited import DelimitedFile
from oddbits.io.tables.detection import match_table_input
from oddbits.io.tables.excel import Workbook
from oddbits.io.tables.file import TableFile, TablePartition
from oddbits.io.tables.frames import open_in_memory
from oddbits.io.tables.jsonl import JsonFile
from oddbits.io.tables.names import normalize_name
from oddbits.io.tables.nested import list_named_columns
from oddbits.io.tables.ordering import sort_by_time
from oddbits.io.tables.parquet import ParquetFile
from oddbits.io.tables.pipe import open_pipe
from oddbits.io.tables.prometheus import PrometheusFile, is_range_response
from oddbits.io.tables.source import TableSource, validate_column_count
from oddbits.io.tables.textfile import TextFile

__all__ = ["match_table_input", "open_tables", "partition_tables", "write_table_subset"]

MAX_PROBED_COUNT = 100
"""The number of text files whose first rows stay in memory between two uses."""
_READERS: dict[str | None, type[TableFile]] = {
    "JSON": JsonFile,
    "JSON Lines": JsonFile,
    "Parquet": ParquetFile,
    "workbook": Workbook,
    "NPY": ArrayFile,
    "NPZ": ArrayFile,
}
"""The reader of each format. All other files are read as delimited text."""


def open_tables(
    data: Any, options: ReadOptions, known_names: Sequence[str] = (), incremental: bool = False
) -> Iterator[TableSource]:
    """Yield the sources of a table in order. There is at least one.

    Args:
        data: In-memory data, a path, a glob, a list of these paths, `-`, or a partition.
        options: The read options.
        known_names: The columns that the table is expected to have. If it is empty, as at fit,
            a first JSON source has the keys of all JSON files as its `names`.
        incremental: Whether the rows of a pipe are yielded as they arrive, in many sources.
    """
    if not (isinstance(data, np.ndarray) and data.dtype.kind in "iuf"):
        require_polars_threads()
    if isinstance(data, TablePartition):
        yield _emit_warnings(_open_file(data, options, known_names))
    elif not is_path_input(data):
        source = open_in_memory(data, list_named_columns(known_names, options))
        validate_column_count(len(source.names), source.name)
        yield source
    elif is_pipe(data) and incremental:

        def open_head(path: Path) -> TableFile:
            return _open_file(TablePartition(path), options, known_names, path.name)

        yield from map(_emit_warnings, open_pipe(data, open_head, known_names))
    elif is_pipe(data):  # Layout detection reads the input twice.
        with spool_pipe(data) as path:
            yield _emit_warnings(_open_file(TablePartition(path), options, known_names, path.name))
    else:
        probed: dict[Path, TableFile] = {}
        later_files: Iterator[TableFile] = (
            probed.pop(partition.path)
            if partition.path in probed
            else _open_file(partition, options, known_names)
            for partition in _list_partitions(data, options, known_names, True, probed)
        )
        first = next(later_files)
        if first.is_sparse and not known_names:
            opened = list(later_files)
            keys = (key for file in opened if file.is_sparse for key in file.names)
            first.add_absent_columns(list(dict.fromkeys(keys)))
            validate_column_count(len(first.names), first.name)
            later_files = iter(opened)
        yield _emit_warnings(first)
        del first  # A workbook or an archive is held in memory.
        yield from map(_emit_warnings, later_files)


def partition_tables(data: Any, options: ReadOptions, known_names: Sequence[str]) -> list[Any]:
    """Split `data` into picklable partitions that `open_tables` accepts."""
    if not is_path_input(data) or is_pipe(data):
        return [data]
    partitions = []
    for partition in _list_partitions(data, options, known_names, warn_skipped=True):
        if detect_storage_format(partition.path) in ("workbook", "NPZ"):  # Opening reads all of it.
            partitions.append(partition)
        else:
            partitions += _open_file(partition, options, known_names).split()
    return partitions


def write_table_subset(
    data: Any, options: ReadOptions, known_names: Sequence[str], keep: Array, target: Path
) -> None:
    """Write the rows that the mask `keep` selects to `target`, in the format of `data`."""
    if not is_path_input(data) or is_pipe(data):
        raise OddbitsError("rows can be copied only from a file, which is read twice")
    validate_subset_target(data, target)
    files = [
        _open_file(p, options, known_names) for p in _list_partitions(data, options, known_names)
    ]
    first = files[0]
    for file in files:
        if type(file) is not type(first) or not (file.is_sparse or file.names == first.names):
            raise OddbitsError(
                f"{file.name} and {first.name} differ in format or columns, "
                "and cannot be written as one file"
            )
        file.validate_target(target)
    with open_output(target) as stream:
        first.write_subset(files, np.asarray(keep, bool), stream)


def _list_partitions(
    data: Any,
    options: ReadOptions,
    known_names: Sequence[str],
    warn_skipped: bool = False,
    probed: dict[Path, TableFile] | None = None,
) -> list[TablePartition]:
    """Return one partition for each table file that `data` names, in time order.

    `probed` receives the text files that were opened to find that order.
    """
    sources = resolve_sources(data)
    assert sources
    files = sources.select(lambda file: is_table_path(file.path), "tables" * warn_skipped)
    depth = len(Path(os.path.commonpath({file.root.absolute() for file in files})).parts)
    keys = set(map(normalize_name, known_names))
    partitions = [TablePartition(f.path, _parse_hive_values(f.path, depth, keys)) for f in files]
    if len(files) == 1 or (files[0].origin == "file" and not options.time_column):
        return partitions

    def probe_file(partition: TablePartition) -> TableFile:
        file = _open_file(partition, options, known_names)
        if probed is not None and len(probed) < MAX_PROBED_COUNT and isinstance(file, TextFile):
            probed[partition.path] = file
        return file

    return sort_by_time(partitions, probe_file, options)


def _parse_hive_values(path: Path, root_depth: int, known_keys: set[str]) -> dict[str, str | None]:
    """Parse `key=value` directories. Those above the input's root count only if they are known."""
    values = {}
    for depth, part in enumerate(path.absolute().parts[:-1]):
        key, equals, value = map(unquote, part.partition("="))
        if key and equals and (depth >= root_depth or normalize_name(key) in known_keys):
            values[key] = None if value == "__HIVE_DEFAULT_PARTITION__" else value
    return values


def _open_file(
    partition: TablePartition, options: ReadOptions, known_names: Sequence[str], name: str = ""
) -> TableFile:
    reader = _READERS.get(detect_storage_format(partition.path), DelimitedFile)
    if reader is JsonFile and is_range_response(partition.path):
        reader = PrometheusFile
    return reader(name or str(partition.path), partition, options, known_names)


def _emit_warnings(file: TableFile) -> TableFile:
    if file.is_first_partition:
        for message in file.warnings:
            warn(message)
    return file
