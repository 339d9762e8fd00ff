"""No output replaces or joins an input, and no failed write goes unreported."""

import io
import os
import resource
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd
import pytest
import samples
from xopen import xopen

from oddbits import Detector
from oddbits.cli import run

COMMAND = [sys.executable, "-m", "oddbits"]
MAGIC_BYTES = {".gz": b"\x1f\x8b", ".bz2": b"BZh", ".xz": b"\xfd7zXZ", ".zst": b"\x28\xb5\x2f\xfd"}


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("output")
    Detector().fit(samples.generate_table(200)).save(directory / "model")
    Detector().fit(samples.generate_text(200)).save(directory / "text-model")
    (directory / "data/2024/01").mkdir(parents=True)
    (directory / "lines").mkdir()
    rows = samples.generate_outliers("table", 300)
    rows.to_csv(directory / "new.csv", index=False)
    rows.to_csv(directory / "data/2024/01/rows.csv", index=False)
    orders = rows.assign(id=range(300), status="paid")[["id", "status", *rows]]
    orders.to_csv(directory / "data/orders.csv", index=False)
    for name in "a.txt", "page.html":
        (directory / "lines" / name).write_text("\n".join(samples.generate_text(20, 1)))
    return directory


@pytest.fixture(autouse=True)
def working_directory(template_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template_directory, tmp_path / "copy"))


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def run_process(command_line, max_file_size=resource.RLIM_INFINITY, **options):
    return subprocess.run(
        [*COMMAND, *command_line.split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size,) * 2),
        text=True,
        **{"stderr": subprocess.PIPE} | options,
    )


@pytest.fixture
def closed_pipe():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    yield write_descriptor
    os.close(write_descriptor)


@pytest.mark.parametrize(
    "command_line",
    [
        "score model data -o data/orders.csv",
        "score model data/**/*.csv -o data/2024/01/rows.csv",
        "score model data/* -o data/2024/01/rows.csv",
        "score model - -o new.csv",
        "score model new.csv -o hard-link.csv",
        "score model symlink.csv -o new.csv",
        "score model linked -o new.csv",
        "score text-model lines --report lines/page.html",
        "score model new.csv -o out --report ./out",
        "fit data -o data/orders.csv",
        "fit - -o new.csv",
        "fit new.csv --general data -o data/orders.csv",
        "audit data -o data/orders.csv",
        "calibrate model - -o new.csv",
        "filter model new.csv --flagged hard-link.csv",
    ],
)
def test_input_is_never_replaced(command_line, monkeypatch, capsys):
    Path("hard-link.csv").hardlink_to("new.csv")
    Path("symlink.csv").symlink_to("new.csv")
    Path("linked").mkdir()
    Path("linked/rows.csv").symlink_to("../new.csv")
    before = read_all_files()
    with Path("new.csv").open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert run(command_line.split()) == 2
    assert "also an input" in capsys.readouterr().err
    assert read_all_files() == before


@pytest.mark.parametrize(
    ("command_line", "path"),
    [
        ("score model new.csv", "new.csv"),
        ("drift model new.csv", "model"),
        ("score text-model lines", "lines/results.txt"),
    ],
)
def test_stdout_is_never_appended_to_an_input(command_line, path, capsys):
    with Path(path).open("a") as stdout, redirect_stdout(stdout):
        before = read_all_files()
        assert run(command_line.split()) == 2
    assert "standard output is also an input" in capsys.readouterr().err
    assert read_all_files() == before


@pytest.mark.parametrize("option", ["-o", "--events", "--report"])
@pytest.mark.parametrize("inputs", ["text-model lines", "model data/2024", "model data/2024/**/*"])
def test_an_output_inside_the_input_is_refused(inputs, option, capsys):
    output = Path(inputs.split()[1].removesuffix("/**/*"), "out")
    assert run(["score", *inputs.split(), option, str(output)]) == 2
    assert "would be read as part of" in capsys.readouterr().err
    assert not output.exists()


@pytest.mark.parametrize("compression", ["", *MAGIC_BYTES])
@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".jsonl"])
def test_results_have_the_format_of_their_suffix(suffix, compression, capsys):
    path = Path(f"out{suffix}{compression}")
    assert run(["score", "model", "new.csv", "-o", str(path)]) == 0
    assert run(["score", "model", "new.csv"]) == 0
    expected = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert path.read_bytes().startswith(MAGIC_BYTES.get(compression, b""))
    with xopen(path, threads=0) as stream:
        if suffix == ".jsonl":
            results = pd.read_json(stream, lines=True)
            texts = [". ".join(item["text"] for item in row) for row in results.pop("findings")]
            assert texts == expected.reason.fillna("").tolist()
        else:
            results = pd.read_csv(stream, sep="," if suffix == ".csv" else "\t")
    pd.testing.assert_frame_equal(results, expected)


@pytest.mark.parametrize(
    "command_line",
    [
        "score model new.csv -o out.csv",
        "score model new.csv -o out.csv.gz",
        "filter model new.csv --flagged out.csv",
        "filter model new.parquet --flagged out.parquet",
        "filter model new.xlsx --flagged out.xlsx",
    ],
)
def test_full_disk_leaves_the_existing_output(command_line):
    rows = pd.read_csv("new.csv")
    rows.to_parquet("new.parquet")
    rows.to_excel("new.xlsx", index=False)
    Path(command_line.split()[-1]).write_text("earlier")
    before = read_all_files()
    process = run_process(command_line, max_file_size=1_000)
    assert (process.returncode, process.stderr.count("\n")) == (2, 1), process.stderr
    assert "too large" in process.stderr
    assert read_all_files() == before


@pytest.mark.parametrize(
    ("arguments", "unbuffered"), [("", ""), ("", "1"), ("--json", "1"), ("--fail-on flagged", "")]
)
def test_short_write_to_stdout_is_an_error(arguments, unbuffered):
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    with Path("out").open("wb") as stdout:
        process = run_process(
            f"score model new.csv {arguments}", 500, stdout=stdout, env=environment
        )
    assert process.returncode == 2
    assert process.stderr.endswith("cannot write to standard output: File too large\n")
    assert ("Failed on flagged" in process.stderr) == ("--fail-on" in arguments)


def test_closed_pipe_is_not_an_error(closed_pipe):
    process = run_process("score model new.csv", stdout=closed_pipe)
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.parametrize("command", ["score", "drift"])
def test_threshold_and_report_complete_after_both_pipes_close(command, closed_pipe):
    command_line = f"{command} model new.csv --fail-on flagged --report report.html"
    assert run_process(command_line, stdout=closed_pipe, stderr=closed_pipe).returncode == 1
    assert "300" in Path("report.html").read_text("utf-8")


def test_summary_prints_in_an_ascii_locale():
    with redirect_stdout(stdout := io.TextIOWrapper(io.BytesIO(), "ascii")):
        assert run(["diagnose", "model", "new.csv"]) == 0
    assert b"entropy ? " in stdout.buffer.getvalue()
