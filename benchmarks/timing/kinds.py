"""Time and peak memory of every kind, through each interface and in each analysis."""

import base64
import io
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import polars as pl
from meter import measure_seconds
from PIL import Image
from service import HOST, start_oddbits

from timing.runner import Runner, format_duration, format_number, print_table
from timing.worker import read_peak_megabytes
from timing.workloads import repeat_samples

type Row = list[str]

MAX_REQUEST_ITEM_COUNT = 10_000


def print_interfaces(runners: Mapping[str, Runner]) -> None:
    """Print a table of the scoring interfaces, at one sample, the usual size and ten times that."""
    header = ["Data", "Interface", "N", "One sample", "N samples", "10 N", "Samples per second"]
    rows = [row for runner in runners.values() for row in _build_interface_rows(runner)]
    print_table("interfaces", header, rows)


def print_analyses(runners: Mapping[str, Runner]) -> None:
    """Print a table of `fit` and the analyses, each at two sizes."""
    header = ["Data", "Task", "Samples", "Smaller input", "Larger input"]
    rows = [row for runner in runners.values() for row in _build_analysis_rows(runner)]
    print_table("analyses", header, rows)


def _format_measurement(measurement: Mapping[str, float]) -> str:
    return f"{format_duration(measurement['seconds'])}, {measurement['megabytes']:,.0f} MB"


def _get_training_counts(runner: Runner) -> list[int]:
    return [runner.scale_training_count(runner.scale / 10), runner.training_count]


def _build_interface_rows(runner: Runner) -> list[Row]:
    runner.measure_fit(_get_training_counts(runner))
    count, rows = runner.usual_count, []
    interfaces: dict[str, tuple[int, Callable[[Sequence[int]], list[dict]]]] = {
        "Python": (count, partial(runner.measure_assess, repeat_counts=[30, 1, 1])),
        "Command": (count, partial(_measure_commands, runner, ())),
        "Dask": (count, partial(_measure_commands, runner, ("--jobs", 2))),
        "HTTP": (min(count, MAX_REQUEST_ITEM_COUNT // 10), partial(_measure_requests, runner)),
    }
    for name, (count, measure) in interfaces.items():
        results = runner.measure_once(name.lower(), partial(measure, [1, count, 10 * count]))
        rate = format_number(10 * count / results[-1]["seconds"])
        label = "" if rows else runner.workload.label
        rows.append([label, name, f"{count:,}", *map(_format_measurement, results), rate])
    return rows


def _measure_commands(runner: Runner, options: Sequence[Any], counts: Sequence[int]) -> list[dict]:
    return [runner.measure_score(runner.write_input("inliers", n), *options) for n in counts]


def _measure_requests(runner: Runner, counts: Sequence[int]) -> list[dict]:
    """Time requests of each size on a running server. The memory is the server's."""
    items, results = _convert_to_items(runner.workload.inliers[: max(counts)]), []
    with (
        start_oddbits(runner.get_model_path(), "--max-body-bytes", 2**28) as server,
        httpx.Client(
            base_url=f"http://{HOST}:{server.port}", trust_env=False, timeout=600
        ) as client,
    ):

        def send_request(body: bytes) -> None:
            headers = {"Content-Type": "application/json"}
            client.post("/v1/score", content=body, headers=headers).raise_for_status()

        for count, repeat_count in zip(counts, (30, 3, 1), strict=True):
            body = json.dumps({"items": repeat_samples(items, count)}).encode()
            seconds = measure_seconds(send_request, body, repeats=repeat_count)
            results.append({"seconds": seconds, "megabytes": read_peak_megabytes(server.pid)})
    return results


def _convert_to_items(samples: Any) -> list[Any]:
    if isinstance(samples, pl.DataFrame):
        return samples.to_dicts()
    if isinstance(samples, np.ndarray):
        if samples.ndim == 2:
            return samples.astype(float).round(5).tolist()
        return [base64.b64encode(_encode_png(pixels)).decode() for pixels in samples]
    if isinstance(samples[0], Path):
        return [base64.b64encode(path.read_bytes()).decode() for path in samples]
    return samples


def _encode_png(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def _build_analysis_rows(runner: Runner) -> list[Row]:
    training_counts = _get_training_counts(runner)
    counts = [runner.usual_count, 10 * runner.usual_count]
    tasks = {"`fit`": (training_counts, runner.measure_fit(training_counts))}
    if fractions := runner.workload.audit_fractions:
        sizes = [runner.scale_training_count(runner.scale * fraction) for fraction in fractions]
        tasks["`audit`"] = sizes, _measure_audit(runner, sizes)
    results = runner.measure_once("analyses", partial(_measure_analyses, runner, counts))
    flagged_fraction = results["outliers"][-1]["value"]
    tasks["`drift`"], tasks["Report"] = (counts, results["drift"]), (counts, results["report"])
    tasks[f"{flagged_fraction:.0%} flagged"] = counts, results["outliers"]
    rows = []
    for name, (sizes, measurements) in tasks.items():
        cells = [*map(_format_measurement, measurements), ""][:2]
        label, size_list = "" if rows else runner.workload.label, map("{:,}".format, sizes)
        rows.append([label, name, " and ".join(size_list), *cells])
    return rows


def _measure_audit(runner: Runner, counts: Sequence[int]) -> list[dict]:
    paths = (runner.write_input("training", count) for count in counts)
    return runner.measure_once(
        "audit", lambda: runner.call_worker("measure_audit", paths, settings=runner.settings)
    )


def _measure_analyses(runner: Runner, counts: Sequence[int]) -> dict[str, list[dict]]:
    parts, results = {"drift": "inliers", "report": "inliers", "outliers": "outliers"}, {}
    for analysis, part in parts.items():
        paths = (runner.write_input(part, count) for count in (counts[0] // 5 + 1, *counts))
        arguments = {"model": runner.get_model_path(), "analysis": analysis}
        results[analysis] = runner.call_worker("measure_analysis", paths, **arguments)
    return results
