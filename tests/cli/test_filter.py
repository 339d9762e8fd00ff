import gzip
import json

import pytest
import samples

from oddbits import Detector
from oddbits.cli import run

POLY_A = "A" * 100


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    for kind in ("dna", "log", "table"):
        Detector().fit(samples.generate_inliers(kind, 200)).save(directory / kind)
    return directory


@pytest.fixture
def run_filter(model_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda kind, line: run(["filter", str(model_directory / kind), *line.split()])


def format_fastq_record(name, read):
    return f"@{name} len=100\r\n{read}\r\n+{name} len=100\r\n{'F' * 100}\r\n".encode()


def test_mates_stay_together_and_records_are_unchanged(run_filter, tmp_path):
    reads = samples.generate_dna(6, seed=1)
    firsts = [
        format_fastq_record(f"r{index}/1", read.lower()) for index, read in enumerate(reads[:3])
    ]
    seconds = [
        format_fastq_record(f"r{index}/2", read)
        for index, read in enumerate([reads[3], POLY_A, reads[5]])
    ]
    (tmp_path / "1.fq").write_bytes(b"".join(firsts))
    (tmp_path / "2.fq.gz").write_bytes(gzip.compress(b"".join(seconds)))
    outputs = "-o k1.fq --kept-mate k2.fq.gz --flagged f1.fq --flagged-mate f2.fq"
    assert run_filter("dna", f"1.fq --mate 2.fq.gz {outputs}") == 0
    assert (tmp_path / "k1.fq").read_bytes() == firsts[0] + firsts[2]
    assert gzip.decompress((tmp_path / "k2.fq.gz").read_bytes()) == seconds[0] + seconds[2]
    assert [(tmp_path / f"f{index}.fq").read_bytes() for index in (1, 2)] == [firsts[1], seconds[1]]


def test_fasta_keeps_line_wrapping_and_unreadable_records_are_flagged(run_filter, tmp_path, capsys):
    (read,) = samples.generate_dna(1, seed=1)
    readable, unreadable = (
        f">good one\n{read[:60]}\n{read[60:]}\n\n",
        f">protein\nMEEPQ\n>tail\n{POLY_A}",
    )
    (tmp_path / "in.fa").write_text(f"# made today\n{readable}{unreadable}")
    assert run_filter("dna", "in.fa -o kept.fa --flagged flagged.fa --json") == 0
    assert [(tmp_path / f"{name}.fa").read_text() for name in ("kept", "flagged")] == [
        readable,
        unreadable,
    ]
    summary = json.loads(capsys.readouterr().out)
    assert (summary["items"], summary["flagged"], summary["errors"]) == (3, 1, 1)


def test_lines_keep_their_encoding_and_line_endings(run_filter, tmp_path):
    inlier, outlier = (
        "".join(f"{line} \r\n" for line in samples.generate_log(5, 1)),
        "kernel panic: café\r\n",
    )
    (tmp_path / "app.log").write_bytes(f"{inlier}\r\n{outlier}{inlier}".encode("utf-16"))
    assert run_filter("log", "app.log -o kept.log --flagged flagged.log") == 0
    assert (tmp_path / "kept.log").read_bytes() == (inlier * 2).encode("utf-16")
    assert (tmp_path / "flagged.log").read_bytes() == outlier.encode("utf-16")


def test_rows_keep_their_header(run_filter, tmp_path):
    header, inlier, outlier = (
        "height;weight;visits;country\n",
        "170.0;70.0;3;US\n",
        "170.0;700;3;US\n",
    )
    (tmp_path / "in.csv").write_text(header + inlier + outlier + inlier)
    assert run_filter("table", "in.csv --flagged flagged.csv") == 0
    assert (tmp_path / "flagged.csv").read_text() == header + outlier


def test_text_column_is_filtered_as_rows(run_filter, tmp_path):
    rows = ["host,line\n", f"a,{samples.generate_log(1)[0]}\n", "b,kernel panic\n"]
    (tmp_path / "in.csv").write_text("".join(rows))
    assert run_filter("log", "in.csv --column line -o kept.csv") == 0
    assert (tmp_path / "kept.csv").read_text() == rows[0] + rows[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1.fq", "name a file to write"),
        ("1.fq -o 1.fq", "also an input"),
        ("1.fq -o out --flagged out", "another output"),
        ("*.fq -o kept.fq", "would be read as part of"),
        (". -o kept.fq", "would be read as part of"),
        ("- -o out", "not a pipe"),
        ("1.fq --mate 2.fq -o out", "--kept-mate"),
        ("1.fq --mate 2.fq -o out --kept-mate out2", "mate file ends"),
    ],
)
def test_invalid_usage_writes_nothing(run_filter, tmp_path, capsys, line, message):
    (tmp_path / "1.fq").write_bytes(
        format_fastq_record("a", POLY_A) + format_fastq_record("b", POLY_A)
    )
    (tmp_path / "2.fq").write_bytes(format_fastq_record("a", POLY_A))
    assert run_filter("dna", line) == 2
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.fq", "2.fq"]


def test_reasons_align_with_the_flagged_records(run_filter, tmp_path):
    rows = samples.generate_table(6, seed=1)
    rows.loc[[1, 4], "visits"] = 500
    rows.to_csv("rows.csv", index=False)
    assert run_filter("table", "rows.csv --flagged flagged.csv --reasons reasons.jsonl") == 0
    results = list(map(json.loads, (tmp_path / "reasons.jsonl").read_text().splitlines()))
    assert [row["id"] for row in results] == [1, 4]
    assert len((tmp_path / "flagged.csv").read_text().splitlines()) == 3
    finding = results[0]["findings"][0]
    assert (finding["change"], finding["column"], finding["value"]) == ("high", "visits", 500)
