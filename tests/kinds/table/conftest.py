import pytest

from oddbits.core.progress import WarningCollector, use_reporter


@pytest.fixture
def warnings():
    with use_reporter(WarningCollector()) as collector:
        yield collector.warnings


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(scope="session")
def kind(fit_table, orders):
    return fit_table(orders[:300])
