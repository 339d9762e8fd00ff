"""Measure the throughput of the neural models on a GPU and on the CPU, and their agreement.

python benchmarks/gpu.py DATA
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from images import load_images

from oddbits import Detector

MODEL_NAMES = ("local", "pixelcnn", "flow", "vae", "ebm", "injective-flow")
STEP_COUNT = 100
RUN_COUNT = 3


def measure_seconds(function: Callable[[], Any], run_count: int) -> float:
    """Return the median wall time of `function`."""
    durations = []
    for _ in range(run_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return float(np.median(durations))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    images = load_images(parser.parse_args().data, "cifar10_train")
    print(torch.cuda.get_device_name(), torch.__version__, torch.get_num_threads(), "CPU threads")
    for name in MODEL_NAMES:
        method = "auto" if name == "local" else "likelihood"
        detector, cells = Detector(model=name, method=method), []
        for device in ("cpu", "cuda"):
            detector.set_params(device=device, steps=2).fit(images[:200])  # Loads the libraries.
            fit = partial(detector.set_params(steps=STEP_COUNT).fit, images[:2000])
            cells.append(f"{device} fit {measure_seconds(fit, 1):.1f} s")
        scores = {}
        torch.cuda.reset_peak_memory_stats()
        for device in ("cpu", "cuda"):
            assess = partial(
                detector.set_params(device=device).assess,
                images[2000 : 2000 + (8000 if name == "local" else 2000)],
            )
            scores[device] = assess().score
            rate = len(scores[device]) / measure_seconds(assess, RUN_COUNT)
            cells.append(f"{device} {rate:,.0f} images/s")
        difference = abs(scores["cuda"] - scores["cpu"]).max() / scores["cpu"].std()
        cells.append(f"largest difference {difference:.1e} standard deviations")
        cells.append(f"{torch.cuda.max_memory_allocated() / 2**20:.0f} MiB")
        print(name, *cells, sep=", ", flush=True)


if __name__ == "__main__":
    main()
