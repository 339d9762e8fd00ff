"""Defect detection in photos, on directories laid out as in MVTec AD.

    python benchmarks/inspection.py DATA accuracy [--model pretrained] [--shots 16] [CATEGORY ...]
    python benchmarks/inspection.py DATA tolerance [--model pretrained] [CATEGORY ...]
    python benchmarks/inspection.py DATA speed [CATEGORY]

DATA holds `inspection/CATEGORY/{train/good,test/*,ground_truth/*}`. Times are CPU seconds.
"""

import argparse
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from oddbits import Detector
from oddbits.numerics.ranking import auroc

CATEGORIES = ["bottle", "cable", "capsule", "grid", "screw"]
ALPHA = 0.05
PIXEL_STEP = 2
TOLERANCE_IMAGE_COUNT = 20
SPEED_IMAGE_COUNT = 12
CORESET_FRACTIONS = (0.1, 0.01)


def measure_seconds(function: Callable[[Any], Any], paths: list[Path]) -> tuple[Any, float]:
    start_time = time.process_time()
    return function(paths), time.process_time() - start_time


def fit_detector(directory: Path, arguments: Namespace) -> tuple[Detector, float]:
    paths = sorted((directory / "train/good").iterdir())
    if arguments.shots:
        rows = np.random.default_rng(arguments.seed).permutation(len(paths))[: arguments.shots]
        paths = [paths[row] for row in np.sort(rows)]
    alpha = max(ALPHA, 1 / (len(paths) + 1))
    detector = Detector(model=arguments.model, alpha=alpha, random_state=arguments.seed)
    return measure_seconds(detector.fit, paths)


def read_mask(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    directory = path.parents[2] / "ground_truth" / path.parent.name
    for mask_path in directory.glob(f"{path.stem}[._]*"):
        return np.asarray(Image.open(mask_path).convert("L").resize(shape[::-1])) > 127
    return np.zeros(shape, bool)


def compute_pixel_auroc(paths: list[Path], maps: list[np.ndarray]) -> float:
    pairs = [
        (values, read_mask(path, values.shape)) for path, values in zip(paths, maps, strict=True)
    ]
    values, masks = (
        np.concatenate([array[::PIXEL_STEP, ::PIXEL_STEP].ravel() for array in arrays])
        for arrays in zip(*pairs, strict=True)
    )
    return auroc(values[~masks], values[masks])


def measure_accuracy(directories: list[Path], arguments: Namespace) -> None:
    print("category      AUROC  pixel  defects flagged  good flagged  fit s  s/image")
    aurocs, counts = [], []
    for directory in directories:
        detector, fit_seconds = fit_detector(directory, arguments)
        paths = sorted(directory.glob("test/*/*"))
        is_good = np.array([path.parent.name == "good" for path in paths])
        result, seconds = measure_seconds(detector.assess, paths)
        pixel_auroc = compute_pixel_auroc(paths, detector.localize(paths))
        aurocs.append([auroc(result.score[is_good], result.score[~is_good]), pixel_auroc])
        counts.append([(result.flagged[rows].sum(), rows.sum()) for rows in (~is_good, is_good)])
        print_row(
            directory.name,
            aurocs[-1],
            counts[-1],
            f"{fit_seconds:5.0f} {seconds / len(paths):8.3f}",
        )
    print_row("mean, pooled", np.mean(aurocs, 0), np.sum(counts, 0), "")


def print_row(name: str, aurocs: Any, counts: Any, times: str) -> None:
    rates = [f"{flagged}/{total} {flagged / total:6.1%}".rjust(15) for flagged, total in counts]
    print(f"{name:12}", *(f"{value:.4f}" for value in aurocs), *rates, times, flush=True)


def measure_tolerance(directories: list[Path], arguments: Namespace) -> None:
    """Print the flags of good test images after a change, and one reason for each large change."""
    changes = {
        "unchanged": lambda pixels: pixels,
        "5% darker": lambda pixels: (0.95 * pixels).round().astype(np.uint8),
        "shifted 3 px": lambda pixels: np.roll(pixels, (3, 3), (0, 1)),
        "30% darker": lambda pixels: (0.7 * pixels).round().astype(np.uint8),
        "shifted 20 px": lambda pixels: np.roll(pixels, 20, 1),
    }
    for directory in directories:
        detector, _ = fit_detector(directory, arguments)
        paths = sorted(directory.glob("test/good/*"))[:TOLERANCE_IMAGE_COUNT]
        for name, change in changes.items():
            result = detector.assess([change(np.asarray(Image.open(path))) for path in paths])
            reason = next(filter(None, result.reason), "")
            print(f"{directory.name:12} {name:14} {result.flagged.sum():2}/{len(paths)} {reason}")


def build_patchcore(bank_size: int) -> Callable[[list[Path]], None]:
    """Return PatchCore's scoring with WRN-50 at 256 px. Random weights take the same time."""
    import timm
    import torch
    from torch.nn.functional import avg_pool2d, interpolate

    network = timm.create_model("wide_resnet50_2", features_only=True, out_indices=(2, 3)).eval()
    bank = torch.randn(bank_size, 1536)
    squared_norms = bank.square().sum(1)

    @torch.no_grad()
    def score_images(paths: list[Path]) -> None:
        for path in paths:
            pixels = torch.tensor(np.asarray(Image.open(path).convert("RGB").resize((256, 256))))
            layers = [avg_pool2d(x, 3, 1, 1) for x in network(pixels.permute(2, 0, 1)[None] / 255)]
            features = torch.cat([layers[0], interpolate(layers[1], 32, mode="bilinear")], 1)
            torch.addmm(squared_norms, features[0].flatten(1).T, bank.T, alpha=-2).min(1)

    return score_images


def measure_speed(directories: list[Path], arguments: Namespace) -> None:
    arguments.model, directory = "pretrained", directories[0]
    detector, fit_seconds = fit_detector(directory, arguments)
    print(f"fit: {fit_seconds:.0f} s")
    paths = sorted(directory.glob("test/*/*"))[:SPEED_IMAGE_COUNT]
    patch_count = 32**2 * len(list(directory.glob("train/good/*")))
    scorers = {"pretrained": detector.assess} | {
        f"PatchCore, {fraction:.0%} coreset": build_patchcore(int(fraction * patch_count))
        for fraction in CORESET_FRACTIONS
    }
    for name, score_images in scorers.items():
        score_images(paths[:1])
        print(f"{name}: {measure_seconds(score_images, paths)[1] / len(paths):.3f} s/image")


def main() -> None:
    tasks = {"accuracy": measure_accuracy, "tolerance": measure_tolerance, "speed": measure_speed}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("categories", nargs="*", default=CATEGORIES)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--shots", type=int, help="the number of training images")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_intermixed_args()
    directories = [arguments.data / "inspection" / name for name in arguments.categories]
    tasks[arguments.task](directories, arguments)


if __name__ == "__main__":
    main()
