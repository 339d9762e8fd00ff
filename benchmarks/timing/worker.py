"""Time calls of the Python API in a new process: `python worker.py REQUEST`, with JSON in and out.

A baseline installation runs this file too, so it uses only the syntax of Python 3.11 and the public
API of oddbits 0.2.
"""

import json
import os
import re
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import oddbits

CACHE_VARIABLES = ("PYTHONPYCACHEPREFIX", "NUMBA_CACHE_DIR")
WARMUP_SAMPLE_COUNT = 300
PEERS = {
    "KNN": ("knn", {}),
    "IForest": ("iforest", {"random_state": 0}),
    "ECOD": ("ecod", {}),
    "AutoEncoder": ("auto_encoder", {"verbose": 0}),
    "LUNAR": ("lunar", {}),
}
"""The module and the arguments of each PyOD detector."""


def read_samples(path: str | Path) -> Any:
    """Read an input file as an array, a data frame, or a list of strings or image paths."""
    if (path := Path(path)).is_dir():
        return sorted(path.iterdir())
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".csv":
        return pl.read_csv(path)
    lines = path.read_text(encoding="utf-8").splitlines()
    return lines[1::4] if path.suffix == ".fastq" else lines


def read_peak_megabytes(pid: int | str = "self") -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def call_with_warm_caches(measure: Callable[[], Any]) -> Any:
    """Call `measure`, and call it again if it compiled any bytecode or Numba kernel."""
    file_count, result = _count_cache_files(), measure()
    return result if _count_cache_files() == file_count else measure()


def _count_cache_files() -> int:
    directories = {os.environ[name] for name in CACHE_VARIABLES}
    return sum(len(files) for directory in directories for _, _, files in os.walk(directory))


def measure_call(function: Callable[[], Any], repeat_count: int = 1) -> tuple[Any, dict]:
    """Return the function's value, its median times, and the peak RSS during the calls."""
    return call_with_warm_caches(partial(_measure_repeats, function, repeat_count))


def _measure_repeats(function: Callable[[], Any], repeat_count: int) -> tuple[Any, dict]:
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM to the current RSS.
    seconds, cpu_seconds = [], []
    for _ in range(repeat_count):
        value, start_time, start_cpu_time = None, time.perf_counter(), time.process_time()
        value = function()
        seconds.append(time.perf_counter() - start_time)
        cpu_seconds.append(time.process_time() - start_cpu_time)
    times = {"seconds": median(seconds), "cpu_seconds": median(cpu_seconds)}
    return value, times | {"megabytes": read_peak_megabytes()}


def measure_fit(paths: list[str], settings: dict, model: str) -> list[dict]:
    """Fit on each input, and save the last detector. A small fit first loads the libraries."""
    oddbits.Detector(**settings | {"steps": 1}).fit(_read_warmup_samples(paths[0]))
    measurements = []
    for path in paths:
        detector = oddbits.Detector(**settings)
        measurements.append(measure_call(partial(detector.fit, read_samples(path)))[1])
    detector.save(model)
    return measurements


def measure_audit(paths: list[str], settings: dict) -> list[dict]:
    oddbits.Detector(**settings | {"steps": 1}).fit(_read_warmup_samples(paths[0]))
    audit = oddbits.Detector(**settings).audit
    return [measure_call(partial(audit, read_samples(path)))[1] for path in paths]


def measure_assess(paths: list[str], model: str, repeat_counts: list[int]) -> list[dict]:
    """Score each input in memory, after an untimed call with its first samples."""
    detector, measurements = oddbits.load(model), []
    for path, repeat_count in zip(paths, repeat_counts, strict=True):
        samples = read_samples(path)
        detector.assess(samples[: min(len(samples) // 10 + 1, 2_000)])
        measurements.append(measure_call(partial(detector.assess, samples), repeat_count)[1])
    return measurements


def measure_analysis(paths: list[str], model: str, analysis: str) -> list[dict]:
    """Stream each file through an analysis. The first file only loads the libraries."""
    detector = oddbits.load(model)

    def write_report(path: Path) -> None:
        import_module("oddbits.report").write(detector.tally(path), f"{model}.html")

    def compute_flagged_fraction(path: Path) -> float:
        result = detector.assess(path)
        result.events()
        return float(result.flagged.mean())

    functions = {
        "drift": lambda path: detector.drift(path).shifted,
        "report": write_report,
        "outliers": compute_flagged_fraction,
    }
    calls = (measure_call(partial(functions[analysis], Path(path))) for path in paths)
    return [measurement | {"value": value} for value, measurement in calls][1:]


def measure_scoring(paths: list[str], model: str) -> dict[str, float]:
    """`paths` are one sample, a batch, and the inliers and outliers of the AUROC."""
    detector = oddbits.load(model)
    auroc = _compute_auroc(*(detector.assess(read_samples(path)).score for path in paths[2:]))
    one, batch = measure_assess(paths[:2], model, [100, 9])
    return {"latency": one["seconds"], "seconds": batch["seconds"], "auroc": auroc}


def measure_peer(paths: list[str], name: str, model: str, repeat_count: int) -> dict:
    """Fit a PyOD detector, and time it and oddbits alternately, since a machine's speed varies.

    `paths` are the training samples, the timed samples, and the inliers and outliers of the AUROC.
    """
    training, samples, inliers, outliers = map(read_samples, paths)
    module_name, arguments = PEERS[name]
    peer = getattr(import_module(f"pyod.models.{module_name}"), name)(**arguments)
    scaler = StandardScaler() if training.ndim == 2 else FunctionTransformer(_scale_pixels)
    pipeline = make_pipeline(scaler).fit(training)
    _, fit = measure_call(partial(peer.fit, pipeline.transform(training)))
    detector = oddbits.load(model)
    detector.assess(samples)  # A smaller batch would not load the kernels.
    scores = [peer.decision_function(pipeline.transform(part)) for part in (inliers, outliers)]
    calls = (
        partial(peer.decision_function, pipeline.transform(samples)),
        partial(detector.assess, samples),
    )
    rounds = [[measure_call(call)[1]["seconds"] for call in calls] for _ in range(repeat_count)]
    seconds, own_seconds = np.median(rounds, 0).tolist()
    times = {"fit_seconds": fit["seconds"], "seconds": seconds, "own_seconds": own_seconds}
    return times | {"auroc": _compute_auroc(*scores)}


def _scale_pixels(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1) / 255


def _compute_auroc(inlier_scores: np.ndarray, outlier_scores: np.ndarray) -> float:
    labels = np.repeat([0, 1], [len(inlier_scores), len(outlier_scores)])
    return float(roc_auc_score(labels, np.concatenate([inlier_scores, outlier_scores])))


def _read_warmup_samples(path: str) -> Any:
    samples = read_samples(path)
    if Path(path).is_dir():
        return samples[:8]
    return samples[: WARMUP_SAMPLE_COUNT * (10 if isinstance(samples, list) else 1)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    request = json.loads(sys.argv[1])
    print(json.dumps(globals()[request.pop("function")](**request)))
