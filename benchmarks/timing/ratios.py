"""Speed ratios against another oddbits version, against other libraries, and between workers."""

import os
import subprocess
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import median

from PIL import Image

from oddbits.pipeline.cluster import start_local_cluster
from timing.runner import Runner, format_duration, format_number, print_table

type Runners = Mapping[str, Runner]
type Row = list[str]

PYTHON_WORKLOADS = ("fashion", "cifar10", "celeba", "clinc", "linux", "e-coli")
AUROC_SAMPLE_COUNT = 2_000
PEER_SAMPLE_COUNT = 10_000
DEEP_PEERS = ("LUNAR", "AutoEncoder")
DEEP_PEER_TRAINING_COUNT = 5_000
CLUSTER_BATCH_COUNT = 50
"""The input of the workers, as a multiple of the usual sample count."""


def print_ratios(runners: Runners) -> None:
    """Print the figures from Python on the reference datasets, and then the headline ratios."""
    fashion, cifar10, celeba, _, linux, e_coli = (runners[name] for name in PYTHON_WORKLOADS)
    header = ["Data", "Training samples", "Fit", "One sample", "Samples per second", "AUROC"]
    rows = [_build_python_row(runners[name]) for name in PYTHON_WORKLOADS]
    print_table("python", header, rows)

    rows = [
        _compare_peer("Grayscale images, over PyOD's KNN", fashion, "KNN"),
        _compare_peer("Table of 100,000 × 39, over PyOD's IForest", celeba, "IForest"),
    ]
    if fashion.baseline:
        fit_seconds = _fit_versions(fashion).values()
        rows += [
            _build_ratio_row(
                "Color images, over the baseline", *_measure_scoring(cifar10, "seconds")
            ),
            _build_ratio_row("Fit on 20,000 images, over the baseline", *fit_seconds),
            _compare_one_image(fashion),
            _build_ratio_row("Log lines, over the baseline", *_measure_scoring(linux, "seconds")),
            _compare_fastq(e_coli),
        ]
    rows += [
        _compare_workers("Images, two Dask workers over one", fashion),
        _compare_workers("CSV rows, two Dask workers over one", runners["celeba-csv"]),
    ]
    print_table("ratios", ["Comparison", "Time", "Time of the other", "Speedup"], rows)


def print_peers(runners: Runners, alibi_interpreter: str | None) -> None:
    header = ["Data", "Detector", "AUROC", "Fit", "Samples per second", "Speedup of oddbits"]
    rows = [row for name in ("fashion", "celeba") for row in _build_peer_rows(runners[name])]
    if alibi_interpreter:
        rows.append(_build_alibi_row(runners["fashion"], alibi_interpreter))
    print_table("peers", header, rows)


def _fit_versions(runner: Runner) -> dict[str, float]:
    """Return the seconds of the fit of each version."""
    versions = ["current", "baseline"] if runner.baseline else ["current"]
    return {version: _measure_fit(runner, version) for version in versions}


def _measure_fit(runner: Runner, version: str = "current") -> float:
    return runner.measure_fit([runner.training_count], version)[0]["seconds"]


def _write_auroc_inputs(runner: Runner) -> Iterator[Path]:
    for part in ("inliers", "outliers"):
        count = min(len(getattr(runner.workload, part)), AUROC_SAMPLE_COUNT, runner.usual_count)
        yield runner.write_input(part, count)


def _measure_scoring(runner: Runner, name: str) -> list[float]:
    """Return the `latency`, the batch's `seconds` or the `auroc` of each version."""

    def measure(version: str) -> dict[str, float]:
        paths = [runner.write_input("inliers", count) for count in (1, runner.usual_count)]
        paths += _write_auroc_inputs(runner)
        model = runner.get_model_path(version)
        return runner.call_worker("measure_scoring", paths, version, model=model)

    versions = _fit_versions(runner)
    return [runner.measure_once(f"scoring-{v}", partial(measure, v))[name] for v in versions]


def _build_python_row(runner: Runner) -> Row:
    """Each figure of the baseline follows that of this version, in parentheses."""
    columns = (
        [format_duration(seconds) for seconds in _fit_versions(runner).values()],
        [format_duration(seconds) for seconds in _measure_scoring(runner, "latency")],
        [format_number(runner.usual_count / s) for s in _measure_scoring(runner, "seconds")],
        [_format_auroc(value) for value in _measure_scoring(runner, "auroc")],
    )
    cells = ["{} ({})".format(*texts) if len(texts) > 1 else texts[0] for texts in columns]
    return [runner.workload.label, f"{runner.training_count:,}", *cells]


def _format_auroc(value: float) -> str:
    return f"{value:.3f}".lstrip("0")


def _build_ratio_row(label: str, seconds: float, other_seconds: float) -> Row:
    ratio = f"{other_seconds / seconds:.2f}×"
    return [label, format_duration(seconds), format_duration(other_seconds), ratio]


def _get_peer_sample_count(runner: Runner, name: str) -> int:
    # IForest's overhead for each call would dominate a small batch.
    return runner.usual_count if name == "IForest" else min(runner.usual_count, PEER_SAMPLE_COUNT)


def _measure_peer(runner: Runner, name: str) -> dict[str, float]:
    def measure() -> dict[str, float]:
        max_count = DEEP_PEER_TRAINING_COUNT if name in DEEP_PEERS else runner.training_count
        paths = [
            runner.write_input("training", min(runner.training_count, max_count)),
            runner.write_input("inliers", _get_peer_sample_count(runner, name)),
            *_write_auroc_inputs(runner),
        ]
        repeat_count = 9 if name in ("KNN", "IForest") else 1
        model = runner.get_model_path()
        return runner.call_worker(
            "measure_peer", paths, name=name, model=model, repeat_count=repeat_count
        )

    _measure_fit(runner)
    return runner.measure_once(f"peer-{name}", measure)


def _compare_peer(label: str, runner: Runner, name: str) -> Row:
    result = _measure_peer(runner, name)
    return _build_ratio_row(label, result["own_seconds"], result["seconds"])


def _build_peer_rows(runner: Runner) -> Iterator[Row]:
    fit_time = format_duration(_measure_fit(runner))
    auroc = _format_auroc(_measure_scoring(runner, "auroc")[0])
    yield [runner.workload.label, "oddbits", auroc, fit_time, "", ""]
    for name in ("KNN", *DEEP_PEERS, "IForest", "ECOD"):
        result = _measure_peer(runner, name)
        yield [
            *("", name, _format_auroc(result["auroc"])),
            format_duration(result["fit_seconds"]),
            format_number(_get_peer_sample_count(runner, name) / result["seconds"]),
            f"{format_number(result['seconds'] / result['own_seconds'])}×",
        ]


def _build_alibi_row(runner: Runner, interpreter: str) -> Row:
    path = runner.write_input("inliers", runner.usual_count)
    command = [interpreter, Path(__file__).parents[1] / "llr.py", path]
    rate = runner.measure_once("llr", lambda: float(subprocess.check_output(command).split()[-1]))
    ratio = format_number(runner.usual_count / _measure_scoring(runner, "seconds")[0] / rate)
    return [runner.workload.label, "alibi-detect's LLR", "", "", format_number(rate), f"{ratio}×"]


def _compare_commands(label: str, runner: Runner, path: Path, round_count: int) -> Row:
    """Alternate between the versions, and compare their medians."""

    def measure() -> list[float]:
        versions = _fit_versions(runner)
        rounds = [
            [runner.measure_score(path, version=version)["seconds"] for version in versions]
            for _ in range(round_count)
        ]
        return [median(seconds) for seconds in zip(*rounds, strict=True)]

    return _build_ratio_row(label, *runner.measure_once("command", measure))


def _compare_one_image(runner: Runner) -> Row:
    Image.fromarray(runner.workload.inliers[0]).save(path := runner.directory / "image.png")
    return _compare_commands("One image by command, over the baseline", runner, path, 5)


def _compare_fastq(runner: Runner) -> Row:
    path = runner.write_input("inliers", count := 10 * runner.usual_count)
    return _compare_commands(f"{count:,} reads by command, over the baseline", runner, path, 3)


def _compare_workers(label: str, runner: Runner) -> Row:
    def measure() -> list[float]:
        _measure_fit(runner)
        path = runner.write_input("inliers", CLUSTER_BATCH_COUNT * runner.usual_count)
        return [_measure_pinned_workers(runner, path, count) for count in (2, 1)]

    return _build_ratio_row(label, *runner.measure_once("workers", measure))


def _measure_pinned_workers(runner: Runner, path: Path, worker_count: int) -> float:
    """Time the command on a running cluster, with each worker pinned to its own core."""
    with start_local_cluster(worker_count) as client:
        cores = sorted(os.sched_getaffinity(0))[:worker_count]
        for pid, core in zip(client.run(os.getpid).values(), cores, strict=True):
            for thread in Path(f"/proc/{pid}/task").iterdir():
                os.sched_setaffinity(int(thread.name), [core])
        options = "--scheduler", client.scheduler.address
        # The workers import their libraries during this run, which has several partitions.
        runner.measure_score(runner.write_input("inliers", 3 * runner.usual_count), *options)
        return runner.measure_score(path, *options)["seconds"]
