import pytest

from oddbits.core.options import ReadOptions
from oddbits.core.progress import WarningCollector, use_reporter
from oddbits.io.tables import open_tables
from oddbits.io.tables.parsing import format_cell
from oddbits.io.tables.source import to_frame


@pytest.fixture
def warnings():
    with use_reporter(WarningCollector()) as collector:
        yield collector.warnings


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture(scope="session")
def read_rows():
    """Return the column names, then each row as a list of strings or as its error message."""

    def read_rows(data, known_names=(), **options):
        rows = []
        for source in open_tables(data, ReadOptions(**options), known_names):
            rows = rows or [source.names]
            for chunk in source.read_chunks(range(len(source.names))):
                for index, row in enumerate(to_frame(chunk.cells).rows()):
                    rows.append(chunk.errors.get(index) or list(map(format_cell, row)))
        return rows

    return read_rows


@pytest.fixture(scope="session")
def orders_kind(fit_table, orders):
    return fit_table(orders[:300])
