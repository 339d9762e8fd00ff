"""The columns of the training table, by which every other table is read."""

__lazy_modules__ = ["polars"]

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np
import polars as pl

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Chunk
from oddbits.core.options import ReadOptions
from oddbits.core.progress import warn
from oddbits.core.space import Array, Batch, Space
from oddbits.core.stored import Stored
from oddbits.io.tables.excel import Workbook
from oddbits.io.tables.names import (
    format_list,
    locate_columns,
    match_columns,
    normalize_name,
    resolve_column,
)
from oddbits.io.tables.parsing import format_cell
from oddbits.io.tables.segments import format_segment_names
from oddbits.io.tables.source import CellChunk, Cells, TableSource, get_column, to_frame
from oddbits.kinds.table.batches import parse_batch_labels
from oddbits.kinds.table.cell_parser import (
    DECIMAL_PATTERNS,
    CellParser,
    ChunkReader,
    DateOrderVote,
    FormatVote,
)
from oddbits.kinds.table.columns import Column, DateColumn, Interval, NumericColumn
from oddbits.kinds.table.timeline import parse_times

ROUNDING_TOLERANCE = float(np.finfo(np.float32).eps)
CACHED_CELL_COUNT = 2**14


@dataclass(eq=False)
class Schema(Stored, tag="schema"):
    names: list[str]
    """All columns of the training table, in order."""
    has_header: bool
    columns: list[Column]
    excluded_columns: dict[str, str] = field(default_factory=dict)
    """For each column that is not modeled, the reason."""
    id: str | None = None
    decimal: str | None = None
    """The decimal separator, if it was given or if the numbers contained commas."""
    is_decimal_explicit: bool = False
    """Whether it was given as an option. It then decides whatever a later table leaves open."""
    dates: str | None = None
    """The order of day and month, if it was given or if the dates were ambiguous."""
    separator: str | None = None
    sheet: str | None = None
    """These two options of `fit` are the defaults for later files that they suit."""
    overridden_columns: list[str] = field(default_factory=list)
    """The columns whose type the `types` option set."""
    nullable_columns: list[str] = field(default_factory=list)
    """The columns that had missing cells."""
    time_column: Column | None = None
    """The column that orders the rows. If `--time` named it, it is validated but not modeled."""
    batch_column: Column | None = None
    """The column that labels the batches that `drift` compares."""
    discrete_features: list[int] = field(default_factory=list)
    """The numeric features with many tied values, whose rounding errors `encode` removes."""
    intervals: list[Interval] = field(default_factory=list)
    """The times between date columns, whose features follow those of `columns`."""

    @cached_property
    def features(self) -> list[tuple[Column, int]]:
        columns = [*self.columns, *self.intervals]
        return [(column, index) for column in columns for index in range(len(column.levels))]

    @cached_property
    def column_indices(self) -> dict[Column, int]:
        """The index of the cell of each column, and of the end of each interval."""
        indices = {column: index for index, column in enumerate(self.columns)}
        return indices | {item: self.modeled_names.index(item.end) for item in self.intervals}

    @cached_property
    def feature_offsets(self) -> list[int]:
        """The index in the batch of the first feature of each column and interval."""
        return [index for index, (_, feature) in enumerate(self.features) if not feature]

    @cached_property
    def space(self) -> Space:
        levels = [column.levels[index] for column, index in self.features]
        resolutions = [
            column.resolution if isinstance(column, NumericColumn) and not feature else 1.0
            for column, feature in self.features
        ]
        return Space("table", (len(levels),), np.array(levels, np.int64), np.array(resolutions))

    @cached_property
    def modeled_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def expected_names(self) -> list[str]:
        """The names to look for in a file's header."""
        return self.modeled_names if self.has_header else []

    @cached_property
    def is_numeric(self) -> bool:
        return all(isinstance(column, NumericColumn) for column in self.columns)

    def locate_columns(self, source: TableSource) -> tuple[list[str], list[int]]:
        """Return the names of the columns of `source`, and the indices of the modeled ones."""
        source.add_absent_columns(self.nullable_columns)
        names = align_names(source, self.names, self.has_header, self.modeled_names)
        return names, locate_columns(self.modeled_names, names, source.name)

    def read(self, source: TableSource, options: ReadOptions) -> Iterator[Chunk]:
        """Encode the rows of `source`. Integer ids start at 0 in each chunk."""
        names, indices = self.locate_columns(source)
        if source.is_first_partition:
            self._warn_of_unmatched_names(source, names, options)
        id_indices = self._locate_id(source, names, options)
        time_indices = self._locate_unmodeled_time(names)
        indices += time_indices
        parsed_columns = [*self.columns, *filter(None, [self.time_column] * len(time_indices))]
        batch_column = self.batch_column if options.batch else None
        if batch_column and batch_column.name not in (column.name for column in parsed_columns):
            batch_indices = match_columns([batch_column.name], names)[0][:1]
            indices += batch_indices
            parsed_columns += [batch_column] * len(batch_indices)
        types = {column.name: type(column) for column in parsed_columns}

        def read_columns() -> Iterator[dict[str, pl.Series]]:
            for cell_chunk in source.read_chunks(indices):
                yield dict(zip(types, to_frame(cell_chunk.cells), strict=True))

        parser = create_parser(source, options, types, read_columns, self)
        segment_indices = [resolve_column(name, names, source.name) for name in options.segment]
        cell_chunks = source.read_chunks(indices + segment_indices + id_indices)
        for chunk_index, cell_chunk in enumerate(cell_chunks):
            if time_indices:
                cell_chunk = self._reject_invalid_times(cell_chunk, parser)
            chunk = self._build_chunk(cell_chunk, parser, bool(id_indices))
            if segment_indices:
                offsets = range(len(indices), len(indices) + len(segment_indices))
                columns = (get_column(cell_chunk.cells, offset) for offset in offsets)
                chunk = replace(chunk, segments=format_segment_names(columns))
            if batch_column and batch_column.name in types:
                cells = chunk.raw_values[:, [list(types).index(batch_column.name)]]
                labels = parse_batch_labels(batch_column, to_frame(cells).to_series(), parser)
                chunk = replace(chunk, batch_labels=labels)
            if source.is_first_partition and not chunk_index:
                self._warn_of_invalid_columns(source.name, chunk.batch)
            yield chunk

    def encode(self, cells: Cells, parser: CellParser) -> Batch:
        """Encode `cells`, whose first columns are the modeled ones in order."""
        if isinstance(cells, np.ndarray) and cells.dtype == object:
            values = [
                column.parse_objects(column_cells, parser)
                for column, column_cells in zip(self.columns, cells.T.tolist(), strict=False)
            ]
        elif isinstance(cells, np.ndarray) and self.is_numeric:
            numbers = np.array(cells[:, : len(self.columns)], np.float64, order="C")
            if len(self.features) == len(self.columns):
                return self.remove_rounding_errors(_replace_negative_infinity(numbers))
            values = list(numbers.T)
        else:
            values = [
                column.parse_cells(column_cells, parser)
                for column, column_cells in zip(self.columns, to_frame(cells), strict=False)
            ]
        features = [
            feature
            for column, column_values in zip(self.columns, values, strict=True)
            for feature in column.compute_features(column_values)
        ]
        if self.intervals:
            times = {
                column.name: column.select_plausible_times(column_values)
                for column, column_values in zip(self.columns, values, strict=True)
                if isinstance(column, DateColumn)
            }
            features += [interval.compute_feature(times) for interval in self.intervals]
        batch = _replace_negative_infinity(np.ascontiguousarray(np.array(features).T))
        return self.remove_rounding_errors(batch)

    @np.errstate(over="ignore", invalid="ignore")
    def remove_rounding_errors(self, batch: Batch) -> Batch:
        """Round values that are within float32 error of a step, in place, so that ties remain."""
        if not self.discrete_features:
            return batch
        features, scales = self._discrete_scales
        block_size = max(1, CACHED_CELL_COUNT // len(features))
        for start in range(0, len(batch), block_size):
            block = batch[start : start + block_size]
            block += 0.0  # Replaces −0.0.
            values = block if len(features) == block.shape[1] else block.take(features, axis=1)
            steps = values * scales
            rounded = np.rint(steps)
            if ((restored := rounded / scales) != values).any():
                is_close = np.abs(steps - rounded) <= ROUNDING_TOLERANCE * (1 + np.abs(rounded))
                block[:, features] = np.where(is_close, restored + 0.0, values)
        return batch

    @cached_property
    def _discrete_scales(self) -> tuple[Array, Array]:
        """The indices of the discrete features in ascending order, and their steps per unit."""
        features = np.unique(self.discrete_features)
        return features, 1 / self.space.resolution[features]

    def _locate_unmodeled_time(self, names: Sequence[str]) -> list[int]:
        """Return the index of the `--time` column, if the table has it."""
        if not self.time_column or self.time_column.name in self.modeled_names:
            return []
        return match_columns([self.time_column.name], names)[0][:1]

    def _reject_invalid_times(self, cell_chunk: CellChunk, parser: CellParser) -> CellChunk:
        """Add an error for each row whose `--time` cell, after the modeled ones, is invalid."""
        assert self.time_column
        cells = to_frame(cell_chunk.cells[:, [len(self.columns)]]).to_series()
        rows = np.flatnonzero(np.isinf(parse_times(self.time_column, cells, parser))).tolist()
        errors = {row: self.time_column.explain_invalid(format_cell(cells[row])) for row in rows}
        return replace(cell_chunk, errors={**errors, **cell_chunk.errors})

    def _build_chunk(self, cell_chunk: CellChunk, parser: CellParser, has_ids: bool) -> Chunk:
        if has_ids:
            ids = np.array([format_cell(cell) for cell in get_column(cell_chunk.cells, -1)], object)
        else:
            ids = np.arange(len(cell_chunk.cells))
        cells = cell_chunk.get_readable_cells()
        return Chunk(ids, self.encode(cells, parser), cell_chunk.errors, cells)

    def _locate_id(
        self, source: TableSource, names: Sequence[str], options: ReadOptions
    ) -> list[int]:
        if options.id:
            return [resolve_column(options.id, names, source.name)]
        if self.id and not match_columns([self.id], names)[0]:
            if source.is_first_partition and source.has_header:
                warn(f"{source.name} has no column {self.id}: ids are positions")
            return []
        return locate_columns([self.id], names, source.name) if self.id else []

    def _warn_of_unmatched_names(
        self, source: TableSource, names: Sequence[str], options: ReadOptions
    ) -> None:
        if source.stores_numbers_as_text and source.has_header != self.has_header:
            header = f"the header {format_list(source.names, 3)}"
            header = header if source.has_header else "no header"
            warn(f"{source.name} has {header}; its columns are matched by position")
        if len(names) == len(self.columns):
            return
        expected = {*self.names, *map(str, options.ignore), options.id or ""}
        prefixes = tuple(f"{name}." for name in [*self.excluded_columns, *options.ignore])
        if others := [
            name for name in names if not (name in expected or name.startswith(prefixes))
        ]:
            keys = set(map(normalize_name, expected))
            if extra := [name for name in others if normalize_name(name) not in keys]:
                warn(f"ignoring columns that the model lacks: {format_list(extra)}")

    def _warn_of_invalid_columns(self, source_name: str, batch: Batch) -> None:
        if len(batch) >= 5 and (is_invalid := np.isinf(batch).mean(axis=0) > 0.5).any():
            invalid_names = (column.name for column, _ in compress(self.features, is_invalid))
            names = format_list(list(dict.fromkeys(invalid_names)))
            warn(
                f"in {source_name}, most cells of {names} are unlike any in the training data: "
                "check that they have the same format"
            )


def create_parser(
    source: TableSource,
    options: ReadOptions,
    types: Mapping[str, type[Column]],
    read_columns: ChunkReader,
    schema: Schema | None = None,
) -> CellParser:
    """Return the parser for `source`, whose columns have `types`. `schema` is None at fit."""
    decimal, dates = (schema.decimal, schema.dates) if schema else (None, None)
    numeric_names = {name for name in types if types[name] is NumericColumn}
    date_names = {name for name in types if issubclass(types[name], DateColumn)}
    return CellParser(
        source.name,
        options,
        FormatVote(DECIMAL_PATTERNS, read_columns, numeric_names, decimal),
        DateOrderVote(read_columns, date_names, dates),
        default_decimal=decimal if schema and schema.is_decimal_explicit else None,
        separator=getattr(source, "separator", None),
        is_spreadsheet=isinstance(source, Workbook),
    )


def align_names(
    source: TableSource, names: list[str], has_header: bool, modeled_names: list[str]
) -> list[str]:
    """Return the names of `source`, or the training names if either table has no header."""
    if source.has_header and has_header:
        return source.names
    for candidate in (names, modeled_names):
        if len(source.names) == len(candidate):
            return candidate
    raise OddbitsError(
        f"{source.name} has {len(source.names)} columns where {len(names)} are expected, "
        "and without names on both sides they are matched by position"
    )


def _replace_negative_infinity(batch: Array) -> Batch:
    batch[batch == -np.inf] = np.inf
    return batch
