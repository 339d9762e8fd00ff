"""Reading of vectors from any input, and their encoding as rounded unit vectors."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Chunk
from oddbits.core.options import ReadOptions
from oddbits.core.space import Array, Batch
from oddbits.io.files import is_path_input
from oddbits.io.tables import open_tables
from oddbits.io.tables.names import format_list, locate_columns, match_columns, resolve_column
from oddbits.io.tables.parsing import format_cell
from oddbits.io.tables.segments import format_segment_names
from oddbits.io.tables.source import MAX_LIST_ROW_COUNT, TableSource, get_column
from oddbits.io.tables.vectors import (
    Vectors,
    list_content_columns,
    parse_vector,
    parse_vectors,
    read_head_vectors,
    select_readable,
)
from oddbits.numerics.sphere import normalize_rows

RESOLUTION = 2.0**-16
"""Each coordinate of a unit vector is rounded to a multiple of this, so it has a code length."""
MIN_LABEL_ROW_COUNT = 8


class VectorChunk(NamedTuple):
    vectors: Vectors
    ids: list[str] | None = None
    groups: list[str] | None = None
    segments: Array | None = None


class VectorReader:
    """Reads the vectors of one input, with the columns of the training data as defaults."""

    def __init__(
        self, options: ReadOptions, columns: Sequence[str] = (), id_column: str | None = None
    ) -> None:
        self.options, self.columns, self.id_column = options, list(columns), id_column
        self.is_fitted = bool(columns)

    def read(self, data: Any, incremental: bool = False) -> Iterator[VectorChunk]:
        """Yield the vectors in chunks. With `incremental`, a pipe is read as its rows arrive."""
        options = self.options
        is_list = isinstance(data, list | tuple) or getattr(data, "ndim", 0) == 1
        if is_list and not is_path_input(data) and not all(isinstance(x, dict) for x in data):
            name = None if self.is_fitted else options.column or options.group
            if name := name or next(iter(options.segment), None):
                raise OddbitsError(f"a list of vectors has no column {name}")
            for cells in batched(data, MAX_LIST_ROW_COUNT, strict=False):
                yield VectorChunk(list(map(parse_vector, cells)))
            return
        for source in open_tables(data, options, self.columns, incremental):
            yield from self._read_source(source)

    def _read_source(self, source: TableSource) -> Iterator[VectorChunk]:
        source.keeps_lists = True
        labels = [self._locate_id(source), self._locate_label(self.options.group, source)]
        indices = self._locate_vector(source)
        columns = [*indices, *(index for index in labels if index is not None)]
        segment_indices = [
            resolve_column(name, source.names, source.name) for name in self.options.segment
        ]
        for chunk in source.read_chunks(columns + segment_indices):
            vectors = parse_vectors(chunk.cells[:, : len(indices)])
            if chunk.errors:
                vectors = [chunk.errors.get(row, vector) for row, vector in enumerate(vectors)]
            ids, groups = (
                None
                if index is None
                else list(map(format_cell, get_column(chunk.cells, columns.index(index))))
                for index in labels
            )
            cells = [get_column(chunk.cells, len(columns) + i) for i in range(len(segment_indices))]
            yield VectorChunk(vectors, ids, groups, format_segment_names(cells) if cells else None)

    def _locate_label(self, name: str | None, source: TableSource) -> int | None:
        """Locate the column of an option. A bare matrix lacks those of the training table."""
        if not name or (self.is_fitted and self._is_bare_matrix(source) and not name.isdecimal()):
            return None
        return resolve_column(name, source.names, source.name)

    def _is_bare_matrix(self, source: TableSource) -> bool:
        """Return whether the columns are unnamed, and not laid out like the training data."""
        return not (source.has_header or (self.columns and {*self.columns} <= {*source.names}))

    def _locate_id(self, source: TableSource) -> int | None:
        if not self.options.id and self.id_column:
            if self._is_bare_matrix(source):
                return None
            return next(iter(match_columns([self.id_column], source.names)[0]), None)
        if (index := self._locate_label(self.options.id, source)) is not None:
            self.id_column = source.names[index]
        return index

    def _locate_vector(self, source: TableSource) -> list[int]:
        """Return the index of the column of vectors, or the index of each coordinate."""
        indices = list_content_columns(source, self.options)
        if self.options.column and not (source.is_array and self.columns):
            indices = [resolve_column(self.options.column, source.names, source.name)]
        elif self._is_bare_matrix(source) and (self.columns or _is_matrix(source, indices)):
            return indices
        elif self.columns and any(match_columns(self.columns, source.names)):
            return locate_columns(self.columns, source.names, source.name)
        elif len(indices) > 1:
            indices = _select_vector_columns(source, indices)
        if not indices:
            raise OddbitsError(f"{source.name} has no column of vectors")
        self.columns = self.columns or [source.names[index] for index in indices]
        return indices


def encode_chunks(chunks: Iterable[VectorChunk], dimension_count: int) -> Iterator[Chunk]:
    """Encode each chunk. Its `raw_values` hold the group of each readable row."""
    offset = 0
    for vectors, ids, groups, segments in chunks:
        matrix, errors = _stack_vectors(vectors, dimension_count)
        for mask, message in [
            (~np.isfinite(matrix).all(1), "the vector has a NaN, infinite or missing value"),
            (~matrix.any(1), "the vector is zero, so it has no direction"),
        ]:
            errors |= dict.fromkeys(np.flatnonzero(mask).tolist(), message)
        yield Chunk(
            np.array(ids, object) if ids else np.arange(offset, offset + len(matrix)),
            encode_vectors(np.delete(matrix, list(errors), 0) if errors else matrix),
            dict(sorted(errors.items())),
            np.delete(
                np.array(groups, object) if groups else np.full(len(matrix), None), list(errors)
            ),
            segments=segments,
        )
        offset += len(matrix)


def _stack_vectors(vectors: Vectors, dimension_count: int) -> tuple[Array, dict[int, str]]:
    """Return an N×D matrix, and the errors of the rows that have no such vector."""
    if isinstance(vectors, np.ndarray) and vectors.shape[1] == dimension_count:
        return vectors, {}
    matrix, errors = np.ones((len(vectors), dimension_count)), {}
    for index, vector in enumerate(vectors):
        if isinstance(vector, str):
            errors[index] = vector
        elif len(vector) != dimension_count:
            errors[index] = f"the vector has {len(vector):,} values, not {dimension_count:,}"
        else:
            matrix[index] = vector
    return matrix, errors


def encode_vectors(vectors: Array) -> Batch:
    """Scale N×D finite vectors to unit length, and round them to multiples of `RESOLUTION`."""
    scales = np.abs(vectors).max(1, keepdims=True)  # The norm itself could overflow.
    directions = normalize_rows(vectors / np.where(scales > 0, scales, 1))
    return (directions / RESOLUTION).round() * RESOLUTION + 0.0  # −0.0 becomes 0.0.


def _is_matrix(source: TableSource, indices: list[int]) -> bool:
    """Return whether all columns of `source` together form the vectors."""
    is_whole = len(indices) == len(source.names)
    return is_whole and (
        source.is_array
        or len(indices) == 1
        or bool(select_readable(read_head_vectors(source, indices)))
    )


def _select_vector_columns(source: TableSource, indices: list[int]) -> list[int]:
    """Return `indices` if they are all coordinates, or else the only one that holds vectors."""
    names = np.array(source.names, object)[indices]
    vectors = read_head_vectors(source, indices)
    if head := select_readable(vectors):
        values = np.nan_to_num(head)
        is_integer = (values == values.round()).all(0) & (np.abs(values).max(0) > 0)
        if len(head) >= MIN_LABEL_ROW_COUNT and 0 < is_integer.mean() < 0.5:
            raise OddbitsError(
                f"{source.name} has columns of integers among its coordinates: "
                f"{format_list(names[is_integer].tolist())}; exclude them with --ignore or --id"
            )
        return indices
    candidates = [i for i in indices[:100] if select_readable(read_head_vectors(source, [i]))]
    if len(candidates) != 1:
        cause = vectors[0] if vectors else "there are no rows"
        raise OddbitsError(
            f"cannot select the vectors among the columns of {source.name} "
            f"({format_list(names.tolist())}); name a column of vectors with --column, or exclude "
            "the columns that are not plain numbers with --ignore"
            + f" (with all columns, {cause})"
            * (not candidates)
        )
    return candidates
