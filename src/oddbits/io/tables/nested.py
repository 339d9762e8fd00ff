"""Flattening of nested records and struct columns to one column with a dotted name per field."""

__lazy_modules__ = ["pandas", "polars"]

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl

from oddbits.core.options import ReadOptions
from oddbits.io.tables.names import locate_columns, match_columns
from oddbits.io.tables.source import validate_column_count

# A named tuple evaluates its annotations, which would import Polars without these aliases.
type Expression = pl.Expr
type DataType = pl.DataType


class Field(NamedTuple):
    """A column of a Polars schema, or a field of one of its structs."""

    name: str
    expression: Expression
    dtype: DataType


def list_named_columns(known_names: Sequence[str], options: ReadOptions) -> list[str]:
    """Return the names that a model or an option uses. Such a column is not flattened."""
    names = [*options.ignore, options.id, options.group, options.column, *options.types]
    return [*known_names, *(str(name) for name in names if name)]


class _DottedNames(dict[Any, str]):
    """The column name of each key of the records at one path. A look-up is faster than a join."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.children: dict[Any, _DottedNames] = {}

    def __missing__(self, key: Any) -> str:
        return self.setdefault(key, self.prefix + str(key).strip())

    def add_cells(self, cells: dict[str, Any], record: Mapping[Any, Any]) -> dict[str, Any]:
        for key, value in record.items():
            if not isinstance(value, dict):
                cells[self[key]] = value
                continue
            if key not in self.children:
                self.children[key] = _DottedNames(f"{self[key]}.")
            self.children[key].add_cells(cells, value)
        return cells


def flatten_records(records: Iterable[Mapping[Any, Any]]) -> list[dict[str, Any]]:
    """Return the cells of each record, with nested records flattened to dotted names.

    >>> flatten_records([{"a": {"b": 1, "c": {"d": 2}}, "e": [3]}])
    [{'a.b': 1, 'a.c.d': 2, 'e': [3]}]
    """
    names = _DottedNames("")
    return [names.add_cells({}, record) for record in records]


def list_fields(schema: Mapping[str, pl.DataType], named_columns: Sequence[str]) -> list[Field]:
    """Return the columns of `schema`, with each struct replaced by its fields."""

    def expand(name: str, expression: pl.Expr, dtype: Any) -> Iterator[Field]:
        if not isinstance(dtype, pl.Struct) or _is_named(name, named_columns):
            yield Field(name, expression, dtype)
            return
        for index, field in enumerate(dtype.fields):
            yield from expand(f"{name}.{field.name.strip()}", expression.struct[index], field.dtype)

    return [
        field
        for index, (name, dtype) in enumerate(schema.items())
        for field in expand(name.strip(), pl.nth(index), dtype)
    ]


def flatten_polars_frame(frame: pl.DataFrame, named_columns: Sequence[str]) -> pl.DataFrame:
    """Replace each struct column by its fields."""
    fields = list_fields(frame.schema, named_columns)
    names = [field.name for field in fields]
    locate_columns(names, names, "the data frame")  # Raises if a dotted name is repeated.
    return frame.select(field.expression.alias(field.name) for field in fields)


def flatten_pandas_frame(frame: pd.DataFrame, named_columns: Sequence[str]) -> pd.DataFrame:
    """Replace each column of dictionaries by its fields.

    These include the fields among `named_columns`, which every row of a small frame may lack.
    """
    parts, start = [], 0
    for index, (label, dtype) in enumerate(zip(frame.columns, frame.dtypes, strict=True)):
        name = str(label).strip()
        if dtype.type not in (dict, np.object_):
            continue
        known_fields = [other for other in named_columns if other.startswith(f"{name}.")]
        column = frame.iloc[:, index]
        present = np.flatnonzero(pd.notna(column.array))
        is_nested = isinstance(column.array[present[0]], dict) if len(present) else known_fields
        if not is_nested or _is_named(name, named_columns):
            continue
        cells = column.to_numpy(object, True, None)
        records = flatten_records({} if cell is None else {name: cell} for cell in cells)
        keys = list(dict.fromkeys(chain(*records, known_fields)))
        validate_column_count(len(keys) or 1, f"the column {name}")
        rows = [list(map(record.get, keys)) for record in records]
        parts += [frame.iloc[:, start:index], pd.DataFrame(rows, frame.index, keys, object)]
        start = index + 1
    return pd.concat([*parts, frame.iloc[:, start:]], axis=1) if parts else frame


def _is_named(name: str, named_columns: Sequence[str]) -> bool:
    return bool(match_columns([name], named_columns)[0])
