"""Read-only queries of PostgreSQL and SQLite, streamed to a Parquet file."""

__lazy_modules__ = ["adbc_driver_postgresql.dbapi", "pyarrow", "pyarrow.parquet"]

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from adbc_driver_postgresql.dbapi import Error, connect
from pyarrow.parquet import ParquetWriter

from oddbits.core.errors import OddbitsError, require_module
from oddbits.core.progress import report_progress
from oddbits.io.urls import describe_server, remove_secrets, split_server_url

BATCH_BYTE_COUNT = 1 << 22
BATCH_CELL_COUNT = 1 << 17
MAX_EXACT_DIGIT_COUNT = 15
DEFAULT_PARAMETERS = "connect_timeout=30&keepalives_idle=60&keepalives_interval=10"
"""They bound the wait for a server that has become unreachable."""
_POSTGRESQL_CASTS = {
    **dict.fromkeys(["bool", "int2", "int4", "int8", "float8", "text", "varchar"], "{}"),
    **dict.fromkeys(["date", "timestamp", "timestamptz", "_float4", "_float8"], "{}"),
    "float4": "{}::text::float8",  # The decimal value, as in a CSV file.
    **dict.fromkeys(["numeric", "money"], "{}::numeric::float8"),
    "interval": "extract(epoch FROM {})::float8",
}
"""The expression that selects a column of each type. Any other type is selected as text."""


def export_postgresql(url: str, query: str, target: Path) -> str:
    """Write the result of `query` to `target`. Return the URL without its credentials."""
    parts = split_server_url("postgresql://" + url.partition("://")[2])
    require_module("adbc_driver_postgresql", "sql", "postgresql://")
    require_module("pyarrow", "sql", "postgresql://")
    name, query = describe_server(parts), query.strip().rstrip(";")
    # Of two equal parameters the last applies, so the user's replace the defaults.
    parameters = filter(None, [DEFAULT_PARAMETERS, parts.query])
    try:
        with (
            connect(f"postgresql://{parts.netloc}{parts.path}?{'&'.join(parameters)}") as database,
            database.cursor() as cursor,
        ):
            cursor.execute("SET TRANSACTION READ ONLY")
            fields = cursor.adbc_execute_schema(f"SELECT * FROM ({query}\n) AS query")
            _validate_names(fields.names, name)
            cursor.adbc_statement.set_options(
                **{"adbc.postgresql.batch_size_hint_bytes": str(BATCH_BYTE_COUNT)}
            )
            columns = ", ".join(map(_select_column, fields))
            batches = cursor.execute(f"SELECT {columns} FROM ({query}\n) AS query")
            reader = batches.fetch_record_batch()
            _write_batches(reader, reader.schema, target)
    except (Error, pa.ArrowException, OSError) as error:
        cause = " ".join(str(error).partition("\nLINE ")[0].partition("Query was:")[0].split())
        raise OddbitsError(f"cannot read {name}: {remove_secrets(cause, parts)}") from None
    return name


def _select_column(field: pa.Field) -> str:
    type_name = field.metadata[b"POSTGRESQL:type"].decode()
    precision, scale = divmod(int(field.metadata.get(b"POSTGRESQL:typmod", 4)) - 4, 1 << 16)
    if type_name == "numeric" and precision > MAX_EXACT_DIGIT_COUNT and not scale:
        type_name = "long integer"  # A float would round it, and it is probably an id.
    identifier = '"{}"'.format(field.name.replace('"', '""'))
    return f"{_POSTGRESQL_CASTS.get(type_name, '{}::text').format(identifier)} AS {identifier}"


def _write_batches(batches: Iterator[pa.RecordBatch], schema: pa.Schema, target: Path) -> None:
    row_count = 0
    with ParquetWriter(target, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            report_progress("downloading", row_count := row_count + len(batch))


def get_sqlite_path(url: str) -> Path:
    """Return the file of `sqlite:///RELATIVE`, `sqlite:////ABSOLUTE` or `sqlite://PATH`."""
    text = unquote(url.partition("://")[2])
    for path in Path(text.removeprefix("/")), Path(text):
        if path.is_file():
            return path.resolve()
    raise OddbitsError(f"there is no SQLite database at {text.removeprefix('/')}")


def export_sqlite(path: Path, query: str, target: Path) -> None:
    """Write the result of `query` to `target`.

    SQLite has a type for each cell instead of each column. The query therefore fills a temporary
    table, from which each column gets the narrowest type that holds all of its cells.
    """
    require_module("pyarrow", "sql", "sqlite://")
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            subquery = f"({query.strip().rstrip(';')}\n)"
            database.execute(f"CREATE TEMP TABLE oddbits_result AS SELECT * FROM {subquery}")
            names = [c[0] for c in database.execute("SELECT * FROM oddbits_result").description]
            columns = ['"{}"'.format(name.replace('"', '""')) for name in names]
            counts = ", ".join(f"group_concat(DISTINCT typeof({column}))" for column in columns)
            cell_types = database.execute(f"SELECT {counts} FROM oddbits_result").fetchone()
            selections, types = zip(
                *map(_convert_column, columns, cell_types, strict=True), strict=True
            )
            cursor = database.execute(f"SELECT {', '.join(selections)} FROM oddbits_result")
            schema = pa.schema(zip(names, types, strict=True))
            _write_batches(_fetch_batches(cursor, schema), schema, target)
    except sqlite3.Error as error:
        raise OddbitsError(f"cannot read {path}: {error}") from None


def _convert_column(column: str, cell_types: str | None) -> tuple[str, Any]:
    """Return the expression and the Arrow type of a column with the comma-separated types."""
    types = set((cell_types or "null").split(",")) - {"null"}
    if types == {"integer"}:
        return column, pa.int64()
    if types and types <= {"integer", "real"}:
        return f"CAST({column} AS REAL)", pa.float64()
    text = f"iif(typeof({column}) = 'blob', hex({column}), CAST({column} AS TEXT))"
    return text, pa.string()


def _fetch_batches(cursor: sqlite3.Cursor, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    while rows := cursor.fetchmany(max(BATCH_CELL_COUNT // len(schema), 256)):
        yield pa.record_batch(list(zip(*rows, strict=True)), schema)


def _validate_names(names: Sequence[str], source_name: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise OddbitsError(
                f"the query of {source_name} returns {count} columns named {name}; rename with AS"
            )
