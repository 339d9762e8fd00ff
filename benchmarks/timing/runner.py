"""The files and the stored measurements of one run of the speed benchmark."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from meter import measure_command

from timing.worker import call_with_warm_caches
from timing.workloads import Loader, Workload, repeat_samples, write_samples

MIN_TRAINING_COUNT = 500
MIN_PHOTO_COUNT = 10
FULL_SCALE_STEP_COUNT = 1_000


@dataclass(frozen=True)
class Runner:
    """Measures one workload. Each input, model and measurement is created once, in `directory`."""

    loader: Loader
    data_directory: Path
    directory: Path
    scale: float
    baseline: str | None
    """The interpreter of another oddbits installation."""

    @cached_property
    def workload(self) -> Workload:
        self.directory.mkdir(parents=True, exist_ok=True)
        return self.loader(self.data_directory)

    @property
    def usual_count(self) -> int:
        return max(round(self.scale * self.workload.usual_count), 2)

    @property
    def training_count(self) -> int:
        return self.scale_training_count(self.scale)

    @property
    def settings(self) -> dict[str, Any]:
        steps = {"steps": round(self.scale * FULL_SCALE_STEP_COUNT)} if self.scale < 1 else {}
        return self.workload.settings | steps

    def scale_training_count(self, fraction: float) -> int:
        count = len(self.workload.training)
        min_count = MIN_TRAINING_COUNT if self.workload.suffix else MIN_PHOTO_COUNT
        return min(max(round(fraction * count), min_count), count)

    def write_input(self, part: str, count: int) -> Path:
        """Return a file with `count` samples of `training`, `inliers` or `outliers`."""
        path = self.directory / f"{part}-{count}{self.workload.suffix}"
        if not path.exists():
            samples = repeat_samples(getattr(self.workload, part), count)
            write_samples(partial_path := path.with_stem("partial"), samples)
            partial_path.rename(path)
        return path

    def get_model_path(self, version: str = "current") -> Path:
        return self.directory / f"{version}.oddbits"

    def get_interpreter(self, version: str) -> str:
        return self.baseline if version == "baseline" else sys.executable

    def measure_once(self, key: str, measure: Callable[[], Any]) -> Any:
        """Return the stored result of `key`, and call `measure` first if there is none."""
        path = self.directory / f"{key}.json"
        if not path.exists():
            start_time, result = time.monotonic(), measure()
            path.write_text(json.dumps(result))
            duration = time.monotonic() - start_time
            print(f"{self.directory.name} {key}: {duration:.0f} s", file=sys.stderr)
        return json.loads(path.read_text())

    def call_worker(
        self, function: str, paths: Iterable[Path], version: str = "current", **arguments: Any
    ) -> Any:
        """Call a function of `worker.py` in a new process."""
        request = json.dumps({"function": function, "paths": list(paths)} | arguments, default=str)
        command = [self.get_interpreter(version), Path(__file__).with_name("worker.py"), request]
        output = subprocess.check_output(command, env=_build_environment(version))
        return json.loads(output.splitlines()[-1])

    def measure_fit(self, counts: Sequence[int], version: str = "current") -> list[dict]:
        """Fit on each number of training samples. The last fit becomes the model of `version`."""
        paths = (self.write_input("training", count) for count in counts)
        arguments = {"settings": self.settings, "model": self.get_model_path(version)}
        return self.measure_once(
            f"fit-{version}", lambda: self.call_worker("measure_fit", paths, version, **arguments)
        )

    def measure_assess(
        self, counts: Sequence[int], repeat_counts: Sequence[int], version: str = "current"
    ) -> list[dict]:
        paths = (self.write_input("inliers", count) for count in counts)
        arguments = {"model": self.get_model_path(version), "repeat_counts": repeat_counts}
        return self.call_worker("measure_assess", paths, version, **arguments)

    def measure_score(self, path: Path, *options: object, version: str = "current") -> dict:
        """Run `oddbits score`, from the start of the process to a finished CSV file."""
        measure = partial(
            measure_command,
            *("score", self.get_model_path(version), path, *options),
            *("-o", self.directory / "results.csv"),
            python=self.get_interpreter(version),
            environment=_build_environment(version),
        )
        seconds, megabytes = call_with_warm_caches(measure)
        return {"seconds": seconds, "megabytes": megabytes}


def format_number(value: float) -> str:
    """Format a number with three significant digits, or two below 10."""
    return f"{float(f'{value:.3g}'):,.10g}" if value >= 9.95 else f"{value:#.2g}"


def format_duration(seconds: float) -> str:
    return f"{format_number(seconds)} s" if seconds >= 0.1 else f"{format_number(1e3 * seconds)} ms"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a Markdown table, after the comment that marks its position in the docs."""
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    print(f"<!-- table: {title} -->", *lines, "", sep="\n", flush=True)


def _build_environment(version: str) -> dict[str, str]:
    """Omit `PYTHONPATH` for the baseline, which could otherwise import this checkout."""
    is_baseline = version == "baseline"
    return {
        key: value for key, value in os.environ.items() if key != "PYTHONPATH" or not is_baseline
    }
