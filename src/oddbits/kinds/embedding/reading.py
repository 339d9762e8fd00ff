"""Reading of vectors from any input, and their encoding as rounded unit vectors."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from typing import Any

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Chunk
from oddbits.core.options import ReadOptions
from oddbits.core.space import Array, Batch
from oddbits.io.files import is_path_input
from oddbits.io.tables import open_tables
from oddbits.io.tables.names import format_list, locate_columns, match_columns, resolve_column
from oddbits.io.tables.parsing import format_cell
from oddbits.io.tables.source import TableSource
from oddbits.io.tables.vectors import (
    VectorRow,
    list_content_columns,
    parse_vector,
    read_head_vectors,
    read_vector_rows,
)
from oddbits.numerics.sphere import normalize_rows

RESOLUTION = 2.0**-16
"""Each coordinate of a unit vector is rounded to a multiple of this, so it has a code length."""
CHUNK_VALUE_COUNT = 1 << 19
MIN_LABEL_ROW_COUNT = 8


class VectorReader:
    """Reads the vectors of one input, with the columns of the training data as defaults."""

    def __init__(
        self, options: ReadOptions, columns: Sequence[str] = (), id_column: str | None = None
    ) -> None:
        self.options, self.columns, self.id_column = options, list(columns), id_column

    def read_rows(self, data: Any) -> Iterator[VectorRow]:
        """Yield each vector. Its labels are its id and its group, each as text or None."""
        return chain.from_iterable(self.read_sources(data))

    def read_sources(self, data: Any, incremental: bool = False) -> Iterator[Iterator[VectorRow]]:
        """Yield the rows of each file, or with `incremental`, of each burst on a pipe."""
        options = self.options
        is_list = isinstance(data, list | tuple) or getattr(data, "ndim", 0) == 1
        if is_list and not is_path_input(data) and not all(isinstance(x, dict) for x in data):
            if name := options.column or options.group:
                raise OddbitsError(f"a list of vectors has no column {name}")
            yield (VectorRow(parse_vector(cell), (None, None)) for cell in data)
            return
        yield from map(self._read_source, open_tables(data, options, self.columns, incremental))

    def _read_source(self, source: TableSource) -> Iterator[VectorRow]:
        label_indices = self._locate_id(source), _locate_option(self.options.group, source)
        requested = [index for index in label_indices if index is not None]
        for vector, cells in read_vector_rows(source, self._locate_vector(source), requested):
            texts = map(format_cell, cells)
            labels = [None if index is None else next(texts) for index in label_indices]
            yield VectorRow(vector, labels)

    def _is_bare_matrix(self, source: TableSource) -> bool:
        """Return whether the columns are unnamed, and not laid out like the training data."""
        return not (source.has_header or (self.columns and {*self.columns} <= {*source.names}))

    def _locate_id(self, source: TableSource) -> int | None:
        if not self.options.id and self.id_column:
            if self._is_bare_matrix(source):
                return None
            return next(iter(match_columns([self.id_column], source.names)[0]), None)
        if (index := _locate_option(self.options.id, source)) is not None:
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


def encode_chunks(sources: Iterable[Iterator[VectorRow]], dimension_count: int) -> Iterator[Chunk]:
    """Encode each source in chunks, whose `raw_values` hold the group of each readable row."""
    offset, size = 0, CHUNK_VALUE_COUNT // dimension_count
    for block in chain.from_iterable(batched(rows, size, strict=False) for rows in sources):
        vectors, errors = np.ones((len(block), dimension_count)), {}
        for index, (vector, _) in enumerate(block):
            if isinstance(vector, str):
                errors[index] = vector
            elif len(vector) != dimension_count:
                errors[index] = f"the vector has {len(vector):,} values, not {dimension_count:,}"
            else:
                vectors[index] = vector
        for mask, message in [
            (~np.isfinite(vectors).all(1), "the vector has a NaN, infinite or missing value"),
            (~vectors.any(1), "the vector is zero, so it has no direction"),
        ]:
            errors |= dict.fromkeys(np.flatnonzero(mask).tolist(), message)
        ids, groups = np.array([row.labels for row in block], object).T
        yield Chunk(
            _fill_ids(ids, np.arange(offset, offset + len(block))),
            encode_vectors(np.delete(vectors, list(errors), 0)),
            dict(sorted(errors.items())),
            np.delete(groups, list(errors)),
        )
        offset += len(block)


def encode_vectors(vectors: Array) -> Batch:
    """Scale N×D finite vectors to unit length, and round them to multiples of `RESOLUTION`."""
    scales = np.abs(vectors).max(1, keepdims=True)  # The norm itself could overflow.
    directions = normalize_rows(vectors / np.where(scales > 0, scales, 1))
    return (directions / RESOLUTION).round() * RESOLUTION + 0.0  # −0.0 becomes 0.0.


def _fill_ids(names: Array, positions: Array) -> Array:
    """Return `names`, with the position in place of each None."""
    is_unnamed = np.array([name is None for name in names])
    return positions if is_unnamed.all() else np.where(is_unnamed, positions.astype(str), names)


def _locate_option(name: str | None, source: TableSource) -> int | None:
    return resolve_column(name, source.names, source.name) if name else None


def _is_matrix(source: TableSource, indices: list[int]) -> bool:
    """Return whether all columns of `source` together form the vectors."""
    is_whole = len(indices) == len(source.names)
    return is_whole and (
        source.is_array or len(indices) == 1 or bool(read_head_vectors(source, indices))
    )


def _select_vector_columns(source: TableSource, indices: list[int]) -> list[int]:
    """Return `indices` if they are all coordinates, or else the only one that holds vectors."""
    names = np.array(source.names, object)[indices]
    if head := read_head_vectors(source, indices):
        values = np.nan_to_num(head)
        is_integer = (values == values.round()).all(0) & (np.abs(values).max(0) > 0)
        if len(head) >= MIN_LABEL_ROW_COUNT and 0 < is_integer.mean() < 0.5:
            raise OddbitsError(
                f"{source.name} has columns of integers among its coordinates: "
                f"{format_list(names[is_integer].tolist())}; exclude them with --ignore or --id"
            )
        return indices
    candidates = [index for index in indices[:100] if read_head_vectors(source, [index])]
    if len(candidates) != 1:
        cause = next((row.vector for row in read_vector_rows(source, indices)), "there are no rows")
        raise OddbitsError(
            f"cannot select the vectors among the columns of {source.name} "
            f"({format_list(names.tolist())}); name a column of vectors with --column, or exclude "
            "the columns that are not plain numbers with --ignore"
            + f" (with all columns, {cause})"
            * (not candidates)
        )
    return candidates
