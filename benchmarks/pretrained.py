"""Accuracy and speed with pretrained networks, and on photographs with and without them.

    python benchmarks/pretrained.py DATA [PART ...] [--seeds N]

DATA holds images/*.npz, text/{clinc,rostd}_{train,test,ood}.txt and photos/CATEGORY/*.jpg.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from images import load_images
from meter import measure_seconds
from PIL import Image
from sequences import format_range, read_lines, shuffle_samples

from oddbits import Detector
from oddbits.core.options import ReadOptions
from oddbits.core.space import Array, Batch
from oddbits.models.pretrained import Pretrained
from oddbits.numerics.ranking import auroc

TEST_COUNTS = {"cifar10": 2_000, "cifar100": 2_000, "svhn": 2_000}
SMALL_COUNT = 300
EMBEDDING_CACHE: dict[bytes, Array] = {}
REENCODINGS = {
    "half size": lambda photo, path: photo.reduce(2).save(path, quality=95),
    "JPEG quality 50": lambda photo, path: photo.save(path, quality=50),
}
READ_SCRIPT = """
import sys, time
from oddbits.core.options import ReadOptions
from oddbits.kinds.image import Images
start = time.process_time()
Images.fit(sys.argv[1], ReadOptions(max_image_size=int(sys.argv[2])))
print(time.process_time() - start, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


class CachedPretrained(Pretrained):
    """The pretrained model, with each sample's embedding cached across seeds and tasks."""

    def embed(self, batch: Batch) -> Array:
        keys = [sha256(bytes(sample)).digest() for sample in batch]
        if rows := [row for row, key in enumerate(keys) if key not in EMBEDDING_CACHE]:
            embeddings = super().embed(batch[rows])
            EMBEDDING_CACHE.update(zip([keys[row] for row in rows], embeddings, strict=True))
        return np.array([EMBEDDING_CACHE[key] for key in keys])


def compute_scores(detector: Detector, data: Any) -> dict[str, Array]:
    """Return the detector's score, the score of each of its two members, and the p-values."""
    fitted = detector.fitted_
    batch = np.concatenate([chunk.batch for chunk in fitted.read(data, ReadOptions())])
    evidence = fitted.compute_evidence(batch)
    score = fitted.score(evidence)
    encoder, default = getattr(fitted.score, "score", fitted.score).members
    p_value = fitted.calibration.compute_p_values(score, evidence["dimensions"])
    return {"both": score, "encoder": encoder(evidence), "default": default(evidence), "p": p_value}


def evaluate_task(
    name: str, training: Any, inliers: Any, outlier_sets: Mapping[str, Any], seeds: range
) -> None:
    metrics = defaultdict(list)
    for seed in seeds:
        detector = Detector(model=CachedPretrained(), random_state=seed).fit(training)
        inlier_scores = compute_scores(detector, inliers)
        metrics["false alarms at 0.01"].append(np.mean(inlier_scores.pop("p") <= 0.01))
        for outlier_name, outliers in outlier_sets.items():
            outlier_scores = compute_scores(detector, outliers)
            metrics[f"{outlier_name}, recall at 0.01"].append(np.mean(outlier_scores["p"] <= 0.01))
            for member, scores in inlier_scores.items():
                metrics[f"{outlier_name}, {member}"].append(auroc(scores, outlier_scores[member]))
    for metric, values in metrics.items():
        print(f"{name}: {metric:28} {format_range(values)}", flush=True)


def measure_images(directory: Path, seeds: range) -> None:
    sets = {name: load_images(directory, f"{name}_test")[:n] for name, n in TEST_COUNTS.items()}
    inliers = sets.pop("cifar10")
    evaluate_task("cifar10", load_images(directory, "cifar10_train"), inliers, sets, seeds)


def measure_small(directory: Path, seeds: range) -> None:
    """Evaluate held-out tasks, with few images and one seed."""
    for name, outlier_name in ("svhn", "cifar10"), ("fashion", "mnist"):
        inliers, outliers = (
            load_images(directory, f"{dataset}_test")[: SMALL_COUNT // 3]
            for dataset in (name, outlier_name)
        )
        training = load_images(directory, f"{name}_train")[:SMALL_COUNT]
        evaluate_task(name, training, inliers, {outlier_name: outliers}, seeds[:1])


def read_text_splits(directory: Path, name: str) -> list[list[str]]:
    splits = "train", "test", "ood"
    return [read_lines(directory / "text" / f"{name}_{split}.txt") for split in splits]


def measure_text(directory: Path, seeds: range) -> None:
    for name in "clinc", "rostd":
        training, inliers, outliers = read_text_splits(directory, name)
        evaluate_task(name, training, inliers, {"out of scope": outliers}, seeds)


def measure_alarms(directory: Path, seeds: range) -> None:
    """Split CLINC150's training lines, because its test lines have a different distribution."""
    rates = []
    for seed in seeds:
        lines = shuffle_samples(read_text_splits(directory, "clinc")[0], seed)
        detector = Detector(model=CachedPretrained(), random_state=seed).fit(lines[3_000:])
        rates.append(detector.assess(lines[:3_000]).flagged.mean())
    print(f"clinc: false alarms at 0.01 on a random subset {format_range(rates)}", flush=True)


def measure_language(directory: Path, seeds: range) -> None:
    """Compare the ratio to a language model with raw likelihood, on subsamples of CLINC150."""
    rng, (training, *test_sets) = np.random.default_rng(0), read_text_splits(directory, "clinc")
    detector = Detector(method="general-ratio", options={"reference": "language"}).fit(training)
    inliers, outliers = (detector.assess(rng.permutation(x)[:SMALL_COUNT]) for x in test_sets)
    ratio_auroc = auroc(inliers.score, outliers.score)
    likelihood_auroc = auroc(inliers.model_bits, outliers.model_bits)
    print(f"clinc: ratio {ratio_auroc:.3f}, raw likelihood {likelihood_auroc:.3f}", flush=True)


def measure_photos(directory: Path, seeds: range) -> None:
    """Fit on 90 photos of each category, and use the other 30 as inliers."""
    photos = {path.name: sorted(path.glob("*.jpg")) for path in sorted(directory.glob("photos/*"))}
    for label, model in ("default", "auto"), ("pretrained", CachedPretrained()):
        for name, paths in photos.items():
            held_out = paths[::4]
            training = [path for path in paths if path not in held_out]
            detector = Detector(model=model, alpha=0.05).fit(training)
            inliers = detector.assess(held_out)
            print(f"{label}, {name}: flags {inliers.flagged.mean():.0%} of inliers")
            for outlier_name in sorted(photos.keys() - {name}):
                outliers = detector.assess(photos[outlier_name])
                area, recall = auroc(inliers.score, outliers.score), outliers.flagged.mean()
                print(f"  {outlier_name}: AUROC {area:.3f}, flags {recall:.0%}", flush=True)
            evaluate_reencodings(detector, held_out)
            print(" ", detector.check(held_out).verdict, flush=True)


def evaluate_reencodings(detector: Detector, paths: list[Path]) -> None:
    was_flagged = detector.assess(paths).flagged
    for name, save in REENCODINGS.items():
        with tempfile.TemporaryDirectory() as output_directory:
            for path in paths:
                save(Image.open(path), Path(output_directory) / path.name)
            result = detector.assess(output_directory)
        reasons = result.reason[result.flagged & ~was_flagged]
        explained_count = sum("training images" in reason for reason in reasons)
        print(
            f"  {name}: flags {result.flagged.mean():.0%}; "
            f"{explained_count} of {len(reasons)} new flags name the cause"
        )


def measure_large(directory: Path, seeds: range) -> None:
    """Measure the CPU time and memory of reading 12-megapixel files."""
    photo = np.asarray(Image.open(min(directory.glob("photos/*/*.jpg"))).convert("RGB"))
    noise = np.random.default_rng(0).integers(8, size=(3_000, 4_000, 3), dtype=np.uint8)
    image = Image.fromarray(np.tile(photo, (10, 14, 1))[:3_000, :4_000] ^ noise)
    for suffix, options in ("jpg", {"quality": 92}), ("png", {"compress_level": 1}):
        with tempfile.TemporaryDirectory() as output_directory:
            image.save(path := Path(output_directory) / f"0.{suffix}", **options)
            for index in range(1, 6):
                path.with_stem(str(index)).hardlink_to(path)
            for size in "64", str(Pretrained.max_image_size):
                command = [sys.executable, "-c", READ_SCRIPT, output_directory, size]
                cpu_time, peak = map(float, subprocess.check_output(command).split())
                print(f"{suffix} at {size}: {cpu_time / 6:.2f} s of CPU each, {peak / 1024:.0f} MB")


def measure_speed(directory: Path, seeds: range) -> None:
    datasets = {
        "images": load_images(directory, "cifar10_train")[:400],
        "lines": read_text_splits(directory, "clinc")[0][::4],
    }
    for name, samples in datasets.items():
        count, detector = len(samples) // 2, Detector(model="pretrained")
        fit_seconds = measure_seconds(detector.fit, samples[:count])
        throughput = count / measure_seconds(detector.assess, samples[count:])
        print(f"{count:,} {name}: fit {fit_seconds:.1f} s, scoring {throughput:,.0f} a second")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB")


if __name__ == "__main__":
    benchmarks = {
        "images": measure_images,
        "small": measure_small,
        "text": measure_text,
        "alarms": measure_alarms,
        "language": measure_language,
        "photos": measure_photos,
        "large": measure_large,
        "speed": measure_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("benchmarks", nargs="*", help=", ".join(benchmarks))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tested", type=int, nargs=3, help=f"images of {', '.join(TEST_COUNTS)}")
    arguments = parser.parse_args()
    TEST_COUNTS.update(zip(TEST_COUNTS, arguments.tested or (), strict=False))
    for name in arguments.benchmarks or benchmarks:
        benchmarks[name](arguments.data, range(arguments.seeds))
