"""Real Dask clusters on loopback, against the same work in one process."""

import json
import os
import signal
import socket
import sys

import pandas as pd
import pytest
import samples
from PIL import Image

from oddbits import Detector, OddbitsError
from oddbits import dask as on_dask
from oddbits.cli import run
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.io.sequences import partition as parts
from oddbits.pipeline.stream import ChunkScorer, score_all

dd = pytest.importorskip("dask.dataframe")
cluster = pytest.importorskip("oddbits.pipeline.cluster")

ROWS = pd.concat(
    [samples.generate_table(1_800, 1), samples.generate_outliers("table", 200, 2)]
).sample(frac=1, random_state=0, ignore_index=True)


@pytest.fixture(scope="module")
def client():
    with cluster.start_local_cluster(2) as client:
        yield client


@pytest.fixture(scope="module")
def detector():
    return Detector().fit(samples.generate_table(400))


@pytest.fixture
def directory(detector, tmp_path, monkeypatch):
    """Write the rows as one file and as twenty, in a working directory unlike the workers'."""
    monkeypatch.chdir(tmp_path)
    detector.save("model")
    ROWS.to_csv("whole.csv.gz", index=False)
    (tmp_path / "split").mkdir()
    for index in range(20):
        text = ROWS[100 * index : 100 * (index + 1)].assign(extra=1).to_csv(index=False)
        (tmp_path / "split" / f"{index:02}.csv").write_text(text + "1,2\n" * (index == 7))
    return tmp_path


def run_command(capsys, line):
    return run(line.split()), *capsys.readouterr()


@pytest.mark.parametrize(
    "line",
    [
        "score model split",
        "score model split --id height",
        "score model split --fdr 0.1 --confidence 0.9",
        "score model whole.csv.gz",
        "drift model split --json --fail-on shifted",
        "score model absent.csv",
    ],
)
def test_a_cluster_gives_the_same_output_as_one_process(client, directory, capsys, line):
    local = run_command(capsys, line)
    distributed = run_command(capsys, f"{line} --scheduler {client.scheduler.address}")
    assert [str(output).replace(f"{directory}/", "") for output in distributed] == list(
        map(str, local)
    )
    assert not any(
        client.run(lambda dask_worker: "oddbits" in str([*dask_worker.plugins])).values()
    )


def test_lines_keep_their_numbers_and_images_their_names(client, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PARTITION_SIZE", 2_000)
    monkeypatch.setattr("oddbits.kinds.image.kind.PARTITION_SIZE", 4)
    (tmp_path / "lines.txt").write_text("\n\n".join(samples.generate_text(300, 1)))
    (tmp_path / "pictures").mkdir()
    for index, pixels in enumerate(samples.generate_images(10, 1, side=5)):
        Image.fromarray(pixels[..., 0]).save(tmp_path / "pictures" / f"{index}.png")
    for name, fitted in {
        "lines.txt": Detector().fit(samples.generate_text(150)).fitted_,
        "pictures": Detector(model="mixture", method="likelihood")
        .fit(samples.generate_images(100, side=5))
        .fitted_,
    }.items():
        chunk_results = list(
            cluster.run_on_cluster(client, ChunkScorer(fitted, 0.1), tmp_path / name, ReadOptions())
        )
        assert len(chunk_results) > 2
        pd.testing.assert_frame_equal(
            Result.concatenate([run.result for run in chunk_results]).to_pandas(),
            score_all(fitted, tmp_path / name, ReadOptions(), 0.1).to_pandas(),
        )


def test_an_invalid_partition_fails_with_its_cause_and_no_output(client, directory, capsys):
    (directory / "split" / "13.csv").write_text("height,weight\n1,2\n")
    line = f"score model split -o out.csv --scheduler {client.scheduler.address}"
    code, _, errors = run_command(capsys, line)
    assert (code, (directory / "out.csv").exists()) == (2, False)
    assert "visits" in errors.splitlines()[-1]


@pytest.mark.parametrize("rates", [{}, {"fdr": 0.1}, {"alpha": 0.05, "confidence": 0.9}])
def test_a_dask_data_frame(client, detector, rates):
    frame = dd.from_pandas(ROWS, npartitions=5)
    filtered = frame.query("index < 400 or index >= 800")  # one partition is left empty
    results = on_dask.assess(detector, filtered, **rates)
    expected = detector.assess(rows := ROWS.drop(range(400, 800)), **rates).to_pandas()
    assert results.divisions == filtered.divisions
    pd.testing.assert_frame_equal(
        results.compute(scheduler=client), expected.set_axis(rows.index), check_dtype=False
    )


def test_a_dask_data_frame_on_threads_with_named_rows(detector):
    frame = dd.from_pandas(ROWS.assign(name=[f"row {n}" for n in ROWS.index]), npartitions=3)
    results = on_dask.assess(detector, frame, id="name")
    assert results.id.compute().tolist() == frame.name.compute().tolist()
    assert len(frame[results.flagged].compute()) == detector.assess(ROWS).flagged.sum()
    with pytest.raises(OddbitsError, match="weight"):
        on_dask.assess(detector, frame.drop(columns="weight"))


def test_work_in_flight_is_bounded_and_survives_a_killed_worker(client, detector, directory):
    chunk_results = cluster.run_on_cluster(
        client, ChunkScorer(detector.fitted_, 0.01), directory / "split", ReadOptions()
    )
    results = [next(chunk_results).result]
    assert len(client.futures) <= 2 * cluster.MAX_PENDING_TASKS_PER_THREAD + 1
    worker_address = max(client.has_what().items(), key=lambda entry: len(entry[1]))[0]
    os.kill(client.run(os.getpid)[worker_address], signal.SIGKILL)
    results += [run.result for run in chunk_results]
    assert worker_address not in client.nthreads()
    expected = detector.assess(directory / "split").to_pandas()
    pd.testing.assert_frame_equal(
        Result.concatenate(results).to_pandas(), expected, check_exact=True
    )


def test_jobs_start_their_own_workers(directory, capsys):
    outputs = [run_command(capsys, f"score model split --json{jobs}") for jobs in ("", " --jobs 1")]
    assert outputs[0] == outputs[1]
    assert json.loads(outputs[1][1])["items"] == 2_001


@pytest.mark.parametrize("listening", [False, True])
def test_an_unreachable_scheduler_is_one_line(directory, capsys, monkeypatch, listening):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as silent_socket:
        silent_socket.bind(("127.0.0.1", 0))
        if listening:
            silent_socket.listen()
        address = f"tcp://127.0.0.1:{silent_socket.getsockname()[1]}"
        code, output, errors = run_command(capsys, f"score model split --scheduler {address}")
    assert (code, output, errors.count("\n")) == (2, "", 1)
    assert f"cannot reach a Dask scheduler at {address}" in errors


def test_a_missing_extra_gives_its_install_command(directory, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install 'oddbits[dask]'" in run_command(capsys, "score model split --jobs 2")[2]
