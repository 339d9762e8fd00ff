"""Defect detection in photos, on directories laid out as in MVTec AD.

    python benchmarks/inspection.py DATA TASK [--model pretrained] [--shots N] [CATEGORY ...]

accuracy    AUROC, recall and false alarms of each category
tolerance   the same detector on test photos with another exposure or framing
mixed       one detector for all the categories
strays      a training set with a few defective photos
large       a 20-pixel spot in a photo that is enlarged to 12 megapixels
speed       `pretrained` against PatchCore's scoring

DATA holds `inspection/CATEGORY/{train/good,test/*,ground_truth/*}`. Times are CPU seconds.
"""

import argparse
import resource
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from oddbits import Detector
from oddbits.core.result import Result
from oddbits.numerics.ranking import auroc

TUNING_CATEGORIES = ["capsule", "elpv_mono", "kolektor_sdd", "metal_nut", "screw"]
HELD_OUT_CATEGORIES = ["bottle", "cable", "grid"]
ALPHA = 0.05
PIXEL_STEP = 2
TOLERANCE_IMAGE_COUNT = 20
SPEED_IMAGE_COUNT = 12
CORESET_FRACTION = 0.01
STRAY_COUNT = 4
LARGE_SIZE = (4_000, 3_000)
SPOT_SIZE = 20
SPOT_CONTRAST = 60


def measure_seconds(function: Callable[[Any], Any], paths: list[Path]) -> tuple[Any, float]:
    start_time = time.process_time()
    return function(paths), time.process_time() - start_time


def list_training_paths(directory: Path, arguments: Namespace) -> list[Path]:
    paths = sorted((directory / "train/good").iterdir())
    if arguments.shots:
        rows = np.random.default_rng(arguments.seed).permutation(len(paths))[: arguments.shots]
        paths = [paths[row] for row in np.sort(rows)]
    return paths


def list_test_paths(directory: Path) -> tuple[list[Path], np.ndarray]:
    """Return the paths, and the mask of the good photos."""
    paths = sorted(directory.glob("test/*/*"))
    return paths, np.array([path.parent.name == "good" for path in paths])


def fit_detector(paths: list[Path], arguments: Namespace) -> tuple[Detector, float]:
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


def compute_metrics(result: Result, is_good: np.ndarray) -> list[float]:
    rates = result.flagged[~is_good].mean(), result.flagged[is_good].mean()
    return [auroc(result.score[is_good], result.score[~is_good]), *rates]


def print_row(name: str, metrics: Any, note: str = "") -> None:
    values = "AUROC {:.3f}  recall {:.3f}  false alarms {:.3f}".format(*metrics)
    print(f"{name:28} {values}  {note}", flush=True)


def measure_accuracy(directories: list[Path], arguments: Namespace) -> None:
    rows = {}
    for directory in directories:
        detector, fit_seconds = fit_detector(list_training_paths(directory, arguments), arguments)
        paths, is_good = list_test_paths(directory)
        result, seconds = measure_seconds(detector.assess, paths)
        note = f"fit {fit_seconds:.1f} s  {1_000 * seconds / len(paths):.0f} ms/photo"
        if arguments.pixels and (directory / "ground_truth").is_dir():
            note += f"  pixel AUROC {compute_pixel_auroc(paths, detector.localize(paths)):.3f}"
        rows[directory.name] = compute_metrics(result, is_good)
        print_row(directory.name, rows[directory.name], note)
    for label, names in ("mean", rows), ("held-out mean", rows.keys() & HELD_OUT_CATEGORIES):
        if names:
            print_row(label, np.mean([rows[name] for name in names], 0))


def measure_tolerance(directories: list[Path], arguments: Namespace) -> None:
    """Also print the reason for one defective photo."""
    changes = {
        "unchanged": lambda pixels: pixels,
        "30% darker": lambda pixels: (0.7 * pixels).round().astype(np.uint8),
        "shifted 20 px": lambda pixels: np.roll(pixels, 20, 1),
    }
    for directory in directories:
        detector, _ = fit_detector(list_training_paths(directory, arguments), arguments)
        paths, is_good = list_test_paths(directory)
        rng = np.random.default_rng(arguments.seed)
        subsets = (rng.permutation(np.flatnonzero(mask)) for mask in (~is_good, is_good))
        rows = np.concatenate([subset[:TOLERANCE_IMAGE_COUNT] for subset in subsets])
        for name, change in changes.items():
            result = detector.assess([change(np.asarray(Image.open(paths[row]))) for row in rows])
            metrics = compute_metrics(result, is_good[rows])
            print_row(f"{directory.name}, {name}", metrics, result.reason[0])


def measure_mixed(directories: list[Path], arguments: Namespace) -> None:
    paths = [path for item in directories for path in list_training_paths(item, arguments)]
    detector, _ = fit_detector(paths, arguments)
    print(detector.fitted_.kind.describe()["products"])
    for directory in directories:
        paths, is_good = list_test_paths(directory)
        print_row(directory.name, compute_metrics(detector.assess(paths), is_good))


def measure_strays(directories: list[Path], arguments: Namespace) -> None:
    """Move `STRAY_COUNT` defective photos from the test set to the training set."""
    for directory in directories:
        paths, is_good = list_test_paths(directory)
        rng = np.random.default_rng(arguments.seed)
        strays = rng.permutation(np.flatnonzero(~is_good))[:STRAY_COUNT]
        training = list_training_paths(directory, arguments) + [paths[row] for row in strays]
        rows = np.delete(np.arange(len(paths)), strays)
        result = fit_detector(training, arguments)[0].assess([paths[row] for row in rows])
        print_row(directory.name, compute_metrics(result, is_good[rows]))


def measure_large(directories: list[Path], arguments: Namespace) -> None:
    """Score the same good photos with and without a spot, in the central half of each side."""
    rng = np.random.default_rng(arguments.seed)

    def enlarge_photo(path: Path, target: Path, has_spot: bool) -> Path:
        image = Image.open(path).resize(LARGE_SIZE, Image.Resampling.BILINEAR)
        if has_spot:
            corner = (rng.uniform(0.25, 0.75, 2) * LARGE_SIZE).astype(int)
            box = (*corner.tolist(), *(corner + SPOT_SIZE).tolist())
            change = SPOT_CONTRAST * (1 if np.mean(image.crop(box)) < 128 else -1)
            image.paste(image.crop(box).point(lambda value: value + change), box)
        image.save(target, quality=90)
        return target

    for directory in directories:
        with tempfile.TemporaryDirectory() as name:
            training = list_training_paths(directory, arguments)
            good = sorted(directory.glob("test/good/*"))[:SPEED_IMAGE_COUNT]
            paths = [
                enlarge_photo(path, Path(name, f"{index}.jpg"), index < len(good))
                for index, path in enumerate([*good, *good, *training])
            ]
            detector, fit_seconds = fit_detector(paths[2 * len(good) :], arguments)
            result, seconds = measure_seconds(detector.assess, paths[: 2 * len(good)])
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1_024
        note = f"fit {fit_seconds:.0f} s  {seconds / len(result):.2f} s/photo  {megabytes:.0f} MB"
        print_row(
            directory.name, compute_metrics(result, np.arange(len(result)) >= len(good)), note
        )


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
    detector, fit_seconds = fit_detector(list_training_paths(directory, arguments), arguments)
    print(f"fit: {fit_seconds:.0f} s")
    paths = sorted(directory.glob("test/*/*"))[:SPEED_IMAGE_COUNT]
    patch_count = 32**2 * len(list(directory.glob("train/good/*")))
    patchcore = build_patchcore(int(CORESET_FRACTION * patch_count))
    scorers = {"pretrained": detector.assess, "PatchCore": patchcore}
    for name, score_images in scorers.items():
        score_images(paths[:1])
        print(f"{name}: {measure_seconds(score_images, paths)[1] / len(paths):.3f} s/image")


def main() -> None:
    tasks = {
        "accuracy": measure_accuracy,
        "tolerance": measure_tolerance,
        "mixed": measure_mixed,
        "strays": measure_strays,
        "large": measure_large,
        "speed": measure_speed,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("categories", nargs="*", default=TUNING_CATEGORIES + HELD_OUT_CATEGORIES)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--shots", type=int, help="the number of training images")
    parser.add_argument("--pixels", action="store_true", help="also measure the pixel AUROC")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_intermixed_args()
    directories = [arguments.data / "inspection" / name for name in arguments.categories]
    tasks[arguments.task](directories, arguments)


if __name__ == "__main__":
    main()
