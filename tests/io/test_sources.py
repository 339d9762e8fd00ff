import gzip
import os
from pathlib import Path

import pytest

from oddbits import OddbitsError
from oddbits.io.sources import resolve_sources


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(exist_ok=True)
        content = name.encode()
        (directory / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


def list_names(data, *arguments, **options):
    return [source.name for source in resolve_sources(data).select(*arguments, **options)]


@pytest.mark.parametrize(
    "names",
    [
        ["app.log.10.gz", "app.log.2.gz", "app.log.1", "app.log", "db.log.1", "db.log"],
        ["syslog.1", "syslog.0", "syslog"],
        ["app.log.2", "app.log.1"],
        ["app.2.log", "app.1.log", "app.log"],
        ["app.log-20261231.gz", "app.log-20270101", "app.log"],
        ["app-2026-12-31.log", "app-2027-01-01.log", "app.log"],
        ["part.1", "part.2"],
        ["rows.csv.001", "rows.csv.002"],
    ],
)
def test_files_are_ordered_oldest_first(names, tmp_path):
    create_files(tmp_path, names)
    assert list_names(tmp_path) == list_names(tmp_path / "*") == names


def test_a_list_keeps_its_order_and_strings_may_be_samples(tmp_path):
    create_files(tmp_path, ["b", "a"])
    paths = [tmp_path / "b", tmp_path / "a"]
    sources = resolve_sources(paths, strings_are_samples=True)
    assert [source.path for source in sources.files] == paths
    assert resolve_sources(sources) is sources
    assert resolve_sources(list(map(str, paths)), strings_are_samples=True) is None
    with pytest.raises(OddbitsError, match="c does not exist"):
        resolve_sources([*paths, tmp_path / "c"])
    assert len(resolve_sources([*paths, tmp_path / "c"], keep_missing=True).files) == 3


def test_select_skips_auxiliary_and_unsupported_files(tmp_path, caplog):
    create_files(tmp_path, ["a.csv", "_x=1/b.csv", "_log/c.csv", "_SUCCESS", ".crc", "README"])
    names = list_names(tmp_path, lambda source: source.suffix == ".csv", "tables")
    assert names == ["_x=1/b.csv", "a.csv"]
    assert "Skipped 1 of 3 files" in caplog.text
    assert len(list_names(tmp_path, keep_auxiliary=True)) == 6


def test_the_head_is_decompressed_and_read_once(tmp_path):
    create_files(tmp_path, ["a.gz"])
    [source] = resolve_sources(tmp_path / "a.gz").files
    assert (source.head, source.head_lines) == (b"a.gz", ["a.gz"])
    Path(source).unlink()
    assert (source.head, source.head_lines) == (b"a.gz", ["a.gz"])


def test_the_head_of_a_pipe_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    sources = resolve_sources(tmp_path / "pipe")
    assert sources.is_pipe
    assert sources.files[0].head_lines == []
