"""Measure whether manifold models avoid the entropy effect, and time the neural models.

    python benchmarks/manifold.py DATA [synthetic] [images] [speed] [--seed N]

DATA contains images/{fashion,mnist}_{train,test}.npz.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from images import load_images

from oddbits import compare
from oddbits.core.model import MODELS, Training
from oddbits.core.space import Space
from oddbits.models.injective_flow import InjectiveFlow

OBJECTIVES = ("exact", "conjugate-gradient", "two-step")
METHODS = ("likelihood", "reconstruction")
AMBIENT_DIMENSION, NOISE_STD = 12, 0.05
TRAINING_COUNT, TEST_COUNT = 8_000, 2_000
OUTLIER_OPTIONS = {
    "narrower along it": {"spread": 0.5},
    "wider along it": {"spread": 2.0},
    "closer to it": {"noise": NOISE_STD / 2},
    "another surface, narrower": {"spread": 0.5, "warp": 0.3},
}


def sample_surface(
    rng: np.random.Generator,
    count: int,
    spread: float = 1,
    noise: float = NOISE_STD,
    warp: float = 0,
) -> np.ndarray:
    """Return noisy points of a curved two-dimensional surface with Gaussian coordinates."""
    basis, frequencies, warp_frequencies = np.random.default_rng(0).normal(
        size=(3, 2, AMBIENT_DIMENSION)
    )
    latents = spread * rng.normal(size=(count, 2))
    points = latents @ basis + 0.5 * np.sin(latents @ frequencies)
    points += warp * np.sin(latents @ warp_frequencies)
    return points + noise * rng.normal(size=points.shape)


def print_rows(
    label: str, model: object, methods: tuple[str, ...], datasets: list, seed: int
) -> None:
    comparison = compare(*datasets, models=[model], methods=methods, random_state=seed)
    for result in sorted(comparison.pairings, key=lambda result: result.method):
        aurocs = " | ".join(f"{metrics.auroc:.3f}" for metrics in result.foreign)
        print(f"| {label} | {result.method} | {aurocs} |", flush=True)


def benchmark_synthetic(data_directory: Path, seed: int) -> None:
    rng = np.random.default_rng(seed)
    datasets = [sample_surface(rng, count) for count in (TRAINING_COUNT // 2, TEST_COUNT)]
    datasets += [sample_surface(rng, TEST_COUNT, **options) for options in OUTLIER_OPTIONS.values()]
    print("| Model | Method |", " | ".join(OUTLIER_OPTIONS), "|")
    print_rows("flow", "flow", METHODS[:1], datasets, seed)
    for objective in OBJECTIVES:
        print_rows(
            objective, InjectiveFlow(latents=2, objective=objective), METHODS, datasets, seed
        )


def benchmark_images(data_directory: Path, seed: int) -> None:
    for inliers, outliers in (("fashion", "mnist"), ("mnist", "fashion")):
        datasets = [load_images(data_directory, f"{inliers}_train")[:TRAINING_COUNT]]
        datasets += [
            load_images(data_directory, f"{name}_test")[:TEST_COUNT] for name in (inliers, outliers)
        ]
        print(f"| Objective | Method | {inliers}→{outliers} |")
        for objective in ("exact", "two-step"):
            print_rows(objective, InjectiveFlow(objective=objective), METHODS, datasets, seed)


def benchmark_speed(data_directory: Path, seed: int, steps: int = 50) -> None:
    """Extrapolate from a short run of each model, since the cost per step is constant."""
    batch = load_images(data_directory, "fashion_train")[:TRAINING_COUNT][..., None]
    slow_statistics = {"flow": ["spectrum"], "vae": ["regret", "encoder_regret"]}
    for name in ("pixelcnn", "flow", "vae", "ebm", "injective-flow"):
        space = Space("image", batch.shape[1:])
        MODELS[name]().fit(batch[:64], space, Training(seed, steps=2))  # Warm up the imports.
        start = time.perf_counter()
        model = MODELS[name]().fit(batch[:64], space, Training(seed, steps))
        step_seconds = (time.perf_counter() - start) / steps
        training_seconds = step_seconds * model.network.get_step_count(len(batch))
        throughputs = []
        for statistic in ["log_prob", *slow_statistics.get(name, [])]:
            count, start = 1024 if statistic == "log_prob" else 64, time.perf_counter()
            model.statistics(batch[:count], [statistic])
            throughputs.append(f"{statistic} {count / (time.perf_counter() - start):,.0f} images/s")
        print(
            f"{name}: at most about {training_seconds:.0f} s to train;",
            ", ".join(throughputs),
            flush=True,
        )


if __name__ == "__main__":
    benchmarks = {
        "synthetic": benchmark_synthetic,
        "images": benchmark_images,
        "speed": benchmark_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sections", nargs="*", help=", ".join(benchmarks))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in arguments.sections or ("synthetic", "images"):
        benchmarks[name](arguments.data, arguments.seed)
