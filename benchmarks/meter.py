"""What the benchmarks share: their command line, and the measurement of time and memory."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median

import numpy as np

RNG = np.random.default_rng(0)
"""`run_parts` resets it before each part, so that a part's result does not depend on the others."""

# A child process inherits its parent's peak RSS, so the command runs under a minimal parent.
PARENT_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
process = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
if process.returncode:
    sys.exit(process.stderr.decode())
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_seconds(function: Callable[..., object], *arguments: object, repeats: int = 1) -> float:
    """Return the median wall-clock time of `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return median(times)


def measure_command(
    *arguments: object, python: str = sys.executable, environment: Mapping[str, str] | None = None
) -> tuple[float, float]:
    """Run `oddbits`, and return its wall-clock seconds and the peak RSS of a process in MB."""
    command = [sys.executable, "-c", PARENT_SCRIPT, python, "-m", "oddbits", *map(str, arguments)]
    duration, kilobytes = map(float, subprocess.check_output(command, env=environment).split())
    return duration, kilobytes / 1024


def run_parts(description: str, parts: Mapping[str, Callable[[Path], object]]) -> None:
    """Parse `DATA [PART ...]`, and call those parts, or all of them, with the data directory."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", choices=parts, metavar="PART")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state
        function = getattr(parts[name], "func", parts[name])  # A partial has its own docstring.
        print(f"{name}: {function.__doc__ or ''}", flush=True)
        parts[name](arguments.data)
