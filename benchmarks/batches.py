"""Benchmarks of drift, error rates, audit and parallel scoring, for docs/benchmarks/.

    python benchmarks/batches.py DATA [PART ...]

The parts are validity, rates, power, images, audit and memory. DATA holds
images/*.npz, text/rostd_train.txt, logs/Linux_2k.log, csv/adult.data and adbench/33_skin.npz.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from images import load_images
from meter import RNG, measure_command, run_parts

from oddbits import Detector
from oddbits.core.space import Array
from oddbits.numerics.ranking import auroc


def simulate_rows(count: int) -> Array:
    """Two dependent measurements, and a count with many ties."""
    height = RNG.normal(170, 9, count)
    weight = height - 100 + RNG.normal(0, 4, count)
    return np.column_stack([height.round(1), weight.round(1), RNG.poisson(3, count)])


def read_lines(path: Path) -> Array:
    return np.array(path.read_text().splitlines(), object)


def draw_samples(pool: Array, count: int) -> Array:
    return pool[RNG.permutation(len(pool))[:count]]


def format_rate(outcomes: list[bool]) -> str:
    return f"{sum(outcomes)}/{len(outcomes)}"


def measure_validity(data_directory: Path) -> None:
    """Clean batches rejected at level .05"""
    repeat_counts = {10: 5, 100: 5, 1_000: 3, 10_000: 1, 100_000: 1}
    for training_count, fit_count in ((200, 30), (2_000, 10), (6_000, 10)):
        rejected: dict[int, list[bool]] = {size: [] for size in repeat_counts}
        for _ in range(fit_count):
            detector = Detector().fit(simulate_rows(training_count))
            for size, repeat_count in repeat_counts.items():
                rejected[size] += [
                    detector.drift(simulate_rows(size)).shifted for _ in range(repeat_count)
                ]
        print(
            f"{training_count:,} rows:",
            {size: format_rate(outcomes) for size, outcomes in rejected.items()},
        )
    pools = {
        "adult": pd.read_csv(data_directory / "csv" / "adult.data", header=None).to_numpy(),
        "skin": np.load(data_directory / "adbench" / "33_skin.npz")["X"],
        "rostd": read_lines(data_directory / "text" / "rostd_train.txt"),
        "Linux": read_lines(data_directory / "logs" / "Linux_2k.log"),
    }
    for name, pool in pools.items():
        splits = [np.split(draw_samples(pool, 5_500), [500]) for _ in range(15)]
        print(f"{name}:", format_rate([Detector().fit(a).drift(b).shifted for a, b in splits]))


def measure_rates(data_directory: Path) -> None:
    """The false-discovery rate at .1, and how often a model's false-alarm rate is above .02"""
    is_outlier = np.arange(2_000) < 200
    false_discovery_rates, recalls, exceedances = [], [], {None: [], 0.9: []}
    for _ in range(100):
        detector = Detector().fit(simulate_rows(500))
        flagged = detector.assess(
            simulate_rows(2_000) + np.outer(is_outlier, [0, 18, 0]), fdr=0.1
        ).flagged
        false_discovery_rates.append(flagged[~is_outlier].sum() / max(flagged.sum(), 1))
        recalls.append(flagged[is_outlier].mean())
        p_values = detector.assess(simulate_rows(20_000)).p_value
        for confidence, outcomes in exceedances.items():
            threshold = detector.assess(simulate_rows(1), 0.02, confidence=confidence).alpha
            outcomes.append(np.mean(p_values <= threshold) > 0.02)
    print(
        f"false discoveries {np.mean(false_discovery_rates):.3f}, "
        f"with {np.mean(recalls):.1%} of the outliers detected"
    )
    print(
        {
            f"confidence {confidence}": format_rate(outcomes)
            for confidence, outcomes in exceedances.items()
        }
    )


def measure_power(data_directory: Path) -> None:
    """Gaussian rows: detection of 300 scaled by 0.7, and the bound for 10% outliers in 2,000"""
    for column_count in (1, 5, 20):
        detections, bounds = [], []
        for _ in range(10):
            detector = Detector().fit(RNG.normal(size=(1_000, column_count)))
            detections += [
                detector.drift(RNG.normal(0, 0.7, (300, column_count))).shifted for _ in range(10)
            ]
            batch = RNG.normal(8 * (np.arange(2_000) < 200)[:, None], size=(2_000, column_count))
            bounds.append(detector.drift(batch).foreign_share_lower)
        print(
            f"{column_count} columns: {format_rate(detections)}; "
            f"bounds {min(bounds):.3f} to {max(bounds):.3f}"
        )


def measure_images(data_directory: Path) -> None:
    """Batches of images detected, and clean ones rejected"""
    for inlier_name, outlier_name, size, outlier_count, trial_count in (
        ("fashion", "mnist", 10, 10, 100),
        ("cifar10", "svhn", 1_000, 50, 20),
    ):
        detector = Detector().fit(load_images(data_directory, f"{inlier_name}_train"))
        inliers, outliers = (
            load_images(data_directory, f"{inlier_name}_test"),
            load_images(data_directory, f"{outlier_name}_test"),
        )
        for count in (outlier_count, 0):
            batches = (
                np.concatenate([draw_samples(inliers, size - count), draw_samples(outliers, count)])
                for _ in range(trial_count)
            )
            shifted = [detector.drift(batch).shifted for batch in batches]
            print(
                f"{inlier_name}, {count} of {size:,} from {outlier_name}: "
                f"{format_rate(shifted)} shifted"
            )


def measure_audit(data_directory: Path) -> None:
    """Fashion-MNIST with 2% MNIST mixed in"""
    inliers, outliers = (
        load_images(data_directory, "fashion_train")[:9_800],
        load_images(data_directory, "mnist_train")[:200],
    )
    order = RNG.permutation(10_000)
    dataset, start_time = np.concatenate([inliers, outliers])[order], time.process_time()
    ranking = Detector().audit(dataset).ranking
    is_outlier, audit_end_time = order[ranking.id] >= len(inliers), time.process_time()
    Detector().fit(dataset)
    cost_ratio = (audit_end_time - start_time) / (time.process_time() - audit_end_time)
    ranking_auroc = auroc(ranking.score[~is_outlier], ranking.score[is_outlier])
    print(
        f"AUROC {ranking_auroc:.4f}; {is_outlier[:200].sum()} of the top 200 are MNIST; "
        f"costs {cost_ratio:.1f} fits"
    )


def measure_memory(data_directory: Path) -> None:
    """Peak memory of the largest process while two workers score ten million rows under --fdr"""
    with tempfile.TemporaryDirectory() as directory:
        model, rows, results = (Path(directory, name) for name in ("model", "a.csv", "b.csv"))
        pl.DataFrame(simulate_rows(10_000_000)).write_csv(rows)
        Detector().fit(pl.DataFrame(simulate_rows(10_000))).save(model)
        options = "-o", results, "--fdr", 0.05, "--jobs", 2
        _, peak_megabytes = measure_command("score", model, rows, *options)
        row_count = pl.scan_csv(results).select(pl.len()).collect().item()
    print(f"{peak_megabytes:,.0f} MB, {row_count:,} results")


def main() -> None:
    parts = {
        "validity": measure_validity,
        "rates": measure_rates,
        "power": measure_power,
        "images": measure_images,
        "audit": measure_audit,
        "memory": measure_memory,
    }
    run_parts(__doc__, parts)


if __name__ == "__main__":
    main()
