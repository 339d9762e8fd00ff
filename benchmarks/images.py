"""Accuracy, false-positive rate and ablation of the default image detector.

    python benchmarks/images.py DATA [accuracy] [alarms] [--seeds N]

DATA holds images/NAME_train.npz and images/NAME_test.npz, each with `uint8` images under `x`.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from oddbits import Detector
from oddbits.core.space import Array
from oddbits.numerics.ranking import auroc

TEST_COUNT = 2_000
ALPHAS = (0.01, 0.05)
TUNING_TASKS = {
    "fashion": ["mnist", "kmnist"],
    "mnist": ["fashion", "omniglot"],
    "cifar10": ["svhn", "cifar100"],
    "svhn": ["cifar10"],
}
HELD_OUT_TASKS = {"fashion": ["omniglot"], "mnist": ["kmnist"], "svhn": ["cifar100"]}
MEMBER_NAMES = ["corruption", "feature density", "outline distance", "angle", "rotation", "ratio"]


def load_images(directory: Path, name: str) -> Array:
    with np.load(directory / "images" / f"{name}.npz") as archive:
        return archive["x"]


def compute_ablation_scores(detector: Detector, batch: Array) -> dict[str, Array]:
    """Return the flags, the default score, the likelihood, and each member alone and left out."""
    fitted, result = detector.fitted_, detector.assess(batch)
    evidence = fitted.compute_evidence(batch.reshape(-1, *fitted.kind.shape))
    surprisals = fitted.score.compute_surprisals(evidence) * fitted.score.weights
    scores = {
        "flagged": result.flagged,
        "default": result.score,
        "raw likelihood": result.model_bits,
    }
    for name, member in zip(MEMBER_NAMES, surprisals.T, strict=True):
        scores |= {f"{name} alone": member, f"without {name}": surprisals.sum(1) - member}
    return scores


def measure_accuracy(directory: Path, seed_count: int) -> None:
    for inlier_name, outlier_names in TUNING_TASKS.items():
        metrics: dict[tuple[str, str], list[float]] = defaultdict(list)
        for seed in range(seed_count):
            detector = Detector(random_state=seed).fit(
                load_images(directory, f"{inlier_name}_train")
            )
            inliers = load_images(directory, f"{inlier_name}_test")[:TEST_COUNT]
            inlier_scores = compute_ablation_scores(detector, inliers)
            false_alarm_rate = inlier_scores.pop("flagged").mean()
            for outlier_name in outlier_names + HELD_OUT_TASKS.get(inlier_name, []):
                outliers = load_images(directory, f"{outlier_name}_test")[:TEST_COUNT]
                task = f"{inlier_name}→{outlier_name}"
                outlier_scores = compute_ablation_scores(detector, outliers)
                metrics[task, "recall"].append(outlier_scores.pop("flagged").mean())
                metrics[task, "false alarms"].append(false_alarm_rate)
                for name, scores in outlier_scores.items():
                    metrics[task, name].append(auroc(inlier_scores[name], scores))
        for (task, name), values in metrics.items():
            value_range = f"{min(values):.4f}–{max(values):.4f}"
            print(f"{task:18} {name:26} {np.mean(values):.4f} ({value_range})", flush=True)


def measure_false_positives(directory: Path, seed_count: int) -> None:
    """Fit a random subset of Fashion-MNIST, and print the flagged fraction of the rest."""
    dataset = np.concatenate(
        [load_images(directory, f"fashion_{name}") for name in ("train", "test")]
    )
    for count, split_count in (20_000, 2 * seed_count), (200, 5 * seed_count):
        rates = []
        for seed in range(split_count):
            shuffled = np.random.default_rng(seed).permutation(dataset)
            detector = Detector(random_state=seed).fit(shuffled[:count])
            p_values = detector.assess(shuffled[count:][: min(10 * count, 5_000)]).p_value
            rates.append([np.mean(p_values <= alpha) for alpha in ALPHAS])
        errors = np.std(rates, 0, ddof=1) / np.sqrt(split_count)
        for alpha, rate, error in zip(ALPHAS, np.mean(rates, 0), errors, strict=True):
            print(f"{count:,} images, {split_count} splits, at {alpha}: {rate:.4f} ± {error:.4f}")


if __name__ == "__main__":
    benchmarks = {"accuracy": measure_accuracy, "alarms": measure_false_positives}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("benchmarks", nargs="*", default=list(benchmarks))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.benchmarks:
        benchmarks[name](arguments.data, arguments.seeds)
