"""Suffixes name formats and compressions, and directory listings omit the outputs of oddbits."""

import numpy as np
import pytest
import samples
from xopen import xopen

from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.io.formats import validate_subset_target
from oddbits.io.tables import write_table_subset

CONTENTS = {
    "csv": "n,msg\n1,hello\n2,bye\n",
    "tab": "n\tmsg\n1\thello\n2\tbye\n",
    "psv": "n|msg\n1|hello\n2|bye\n",
    "jsonl": '{"n": 1, "msg": "hello"}\n{"n": 2, "msg": "bye"}\n',
    "json": '[{"n": 1, "msg": "hello"},\n{"n": 2, "msg": "bye"}]\n',
}
SIGNATURES = {"gz": b"\x1f\x8b", "bz2": b"BZh", "xz": b"\xfd7zXZ", "zst": b"\x28\xb5\x2f\xfd"}


@pytest.mark.parametrize("suffix", CONTENTS)
@pytest.mark.parametrize("compression", SIGNATURES)
def test_compressed_tables_are_read_and_written(suffix, compression, tmp_path):
    source, target = (tmp_path / f"{stem}.{suffix}.{compression}" for stem in ("t", "kept"))
    with xopen(source, "w", threads=0) as stream:
        stream.write(CONTENTS[suffix])
    kind = samples.require_kind("text")(column="msg")
    (chunk,) = kind.read(source, ReadOptions())
    assert kind.decode(chunk.batch) == ["hello", "bye"]
    kind.write_subset(source, ReadOptions(), np.ones(2, bool), [target])
    assert target.read_bytes().startswith(SIGNATURES[compression])
    with xopen(target, threads=0) as stream:
        assert stream.read() == CONTENTS[suffix]


def test_a_json_subset_keeps_its_numbers(write_file, tmp_path):
    record = '{"a": 12345678901234567.89, "b": 1.10, "c": NaN, "d": "é"}'
    path = write_file(f'[ {record}, {{"a": 1}} ]', "t.json")
    write_table_subset(path, ReadOptions(), [], np.array([1, 0]), tmp_path / "kept.json")
    assert (tmp_path / "kept.json").read_text() == f"[{record}]\n"


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("t.csv", "kept.parquet"),
        ("t.csv", "kept.tsv.gz"),
        ("t.csv", "kept.csv.zip"),
        ("t.json", "kept.jsonl"),
        ("t.parquet", "kept.txt"),
        ("t.parquet", "kept.parquet.gz"),
        ("t.xls", "kept.xls"),
        ("t.fastq", "kept.fasta"),
        ("t.log", "kept.xlsx"),
    ],
)
def test_a_target_of_another_format_raises(source, target, write_file, tmp_path):
    with pytest.raises(OddbitsError, match="must end in"):
        validate_subset_target(write_file("a\n", source), tmp_path / target)


def test_the_content_decides_for_an_unknown_suffix(write_file, tmp_path):
    path, keep = write_file(CONTENTS["tab"], "t.txt"), np.ones(2, bool)
    write_table_subset(path, ReadOptions(), [], keep, tmp_path / "kept.tsv")
    with pytest.raises(OddbitsError, match="must end in"):
        write_table_subset(path, ReadOptions(), [], keep, tmp_path / "kept.csv")
    with pytest.raises(OddbitsError, match="must end in"):
        samples.require_kind("text")().write_subset(
            path, ReadOptions(), np.ones(3, bool), [tmp_path / "kept.fasta"]
        )
    assert sorted(file.name for file in tmp_path.iterdir()) == ["kept.tsv", "t.txt"]
