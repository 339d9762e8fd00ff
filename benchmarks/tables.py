"""Accuracy and false alarms of the default table detector, beside PyOD's.

    python benchmarks/tables.py DATA [accuracy] [verdicts] [ablation] [alarms] [cells] [speed]

DATA holds ADBench's tables as adbench/*.npz, of which every third was kept aside while tuning, and
csv/{penguins,bike_day,winequality-red}.csv.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyod.models.ecod import ECOD
from pyod.models.iforest import IForest
from pyod.models.knn import KNN
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from oddbits import Detector
from oddbits.core.model import Model, Training
from oddbits.core.options import ReadOptions
from oddbits.core.space import Array
from oddbits.kinds.table import Table
from oddbits.models.kde import Kde
from oddbits.models.marginal import Marginal
from oddbits.models.mixture import Mixture
from oddbits.models.neighbours import NearestNeighbours
from oddbits.numerics.ranking import auroc

SEEDS = (0, 1, 2)
ALPHAS = (0.01, 0.05)
Scorers = Callable[[Array, Array, int], Iterator[tuple[str, Array]]]


def list_tables(data: Path) -> list[Path]:
    return sorted((data / "adbench").glob("*.npz"), key=lambda path: int(path.stem.split("_")[0]))


@cache
def load_rows(path: Path) -> tuple[Array, Array]:
    """Return the inliers and the outliers."""
    with np.load(path) as table:
        rows, outliers = table["X"].astype(np.float64), table["y"] == 1
    return rows[~outliers], rows[outliers]


def create_peers(seed: int) -> dict[str, Any]:
    knn = make_pipeline(StandardScaler(), KNN())
    return {"KNN": knn, "IForest": IForest(random_state=seed), "ECOD": ECOD()}


def score_detectors(
    training_rows: Array, test_rows: Array, seed: int
) -> Iterator[tuple[str, Array]]:
    yield "oddbits", Detector(random_state=seed).fit(training_rows).assess(test_rows).score
    for name, peer in create_peers(seed).items():
        yield name, peer.fit(training_rows).decision_function(test_rows)


def score_components(
    training_rows: Array, test_rows: Array, seed: int
) -> Iterator[tuple[str, Array]]:
    kind, training_set = Table.fit(training_rows, ReadOptions(seed=seed))
    batch = np.concatenate([chunk.batch for chunk in kind.read(test_rows, ReadOptions())])

    def compute_statistics(model: Model, *names: str) -> dict[str, Array]:
        return model.fit(training_set.batch, kind.space, Training(seed)).statistics(batch, names)

    yield from compute_statistics(NearestNeighbours(), "remoteness", "distance", "residual").items()
    yield (
        "no ranks",
        compute_statistics(NearestNeighbours(rank_weight=0), "remoteness")["remoteness"],
    )
    yield (
        "no whitening",
        compute_statistics(NearestNeighbours(whitened_weight=0), "remoteness")["remoteness"],
    )
    yield "extremity", compute_statistics(Marginal(), "extremity")["extremity"]
    for model in Mixture(), Kde():
        yield model.name, -compute_statistics(model, "log_prob")["log_prob"]


def split_rows(path: Path, seed: int) -> tuple[Array, Array, Array]:
    """Return the training rows, the test inliers and the test outliers."""
    rng = np.random.default_rng(seed)
    inliers, outliers = (rng.permutation(rows) for rows in load_rows(path))
    half = len(inliers) // 2
    return inliers[:half][:4_000], inliers[half:][:2_000], outliers[:1_000]


def measure_verdicts(data: Path) -> None:
    """Print the AUROC, false-alarm rate and recall at the default alpha, for the first seed."""
    records = {}
    for path in list_tables(data):
        training_rows, inliers, outliers = split_rows(path, SEEDS[0])
        detector = Detector(random_state=SEEDS[0]).fit(training_rows)
        result = detector.assess(np.concatenate([inliers, outliers]))
        rates = map(np.mean, np.split(result.flagged, [len(inliers)]))
        records[path.stem] = [auroc(*np.split(result.score, [len(inliers)])), *rates]
    frame = pd.DataFrame(records, index=["auroc", "false alarms", "recall"]).T
    print(pd.concat([frame, frame.agg(["mean"])]).round(3).to_string())


def compare_scorers(data: Path, scorers: Scorers) -> None:
    records = []
    for index, path in enumerate(list_tables(data)):
        for seed in SEEDS:
            training_rows, inliers, outliers = split_rows(path, seed)
            test_rows = np.concatenate([inliers, outliers])
            part = "kept aside" if index % 3 == 2 else "tuning"
            for name, scores in scorers(training_rows, test_rows, seed):
                records.append(
                    (path.stem, part, seed, name, auroc(*np.split(scores, [len(inliers)])))
                )
    frame = pd.DataFrame(records, columns=["table", "part", "seed", "score", "auroc"])
    print(frame.pivot_table("auroc", ["part", "table"], "score", sort=False).round(3).to_string())
    for part, rows in (("all", frame), *frame.groupby("part")):
        means = rows.pivot_table("auroc", "seed", "score", sort=False)
        print(f"\n{part}\n{means.agg(['mean', 'min', 'max']).round(4).to_string()}")


def measure_false_alarms(data: Path) -> None:
    """Print the fraction of held-out inliers that is flagged after a fit on 500."""
    rates = {}
    for path in list_tables(data):
        if len(inliers := load_rows(path)[0]) < 1_000:
            continue
        p_values = []
        for seed in range(8):
            rows = inliers[np.random.default_rng(seed).permutation(len(inliers))[:2_500]]
            p_values.append(Detector(random_state=seed).fit(rows[:500]).assess(rows[500:]).p_value)
        rates[path.stem] = [np.mean(np.concatenate(p_values) <= alpha) for alpha in ALPHAS]
    frame = pd.DataFrame(rates, index=ALPHAS).T
    print(pd.concat([frame, frame.agg(["mean", "sem", "min", "max"])]).round(4).to_string())


def measure_swapped_cells(data: Path) -> None:
    """Print the false-alarm rate, and the recall of rows with one cell from another row."""
    frames = {
        "penguins": pd.read_csv(data / "csv/penguins.csv").dropna(),
        "bike": pd.read_csv(data / "csv/bike_day.csv").drop(columns=["instant", "dteday"]),
        "wine": pd.read_csv(data / "csv/winequality-red.csv", sep=";").drop_duplicates(),
    }
    records = []
    for (table, frame), seed in product(frames.items(), SEEDS):
        frame = frame.sample(frac=1, random_state=seed, ignore_index=True)
        training_rows, test_rows = frame[: len(frame) * 2 // 3], frame[len(frame) * 2 // 3 :]
        swapped = [(name, np.roll(test_rows[name], 1)) for name in test_rows]
        corrupted = pd.concat(
            [
                test_rows.assign(**{name: values})[test_rows[name] != values]
                for name, values in swapped
            ]
        )
        detector = Detector(random_state=seed).fit(training_rows)
        rates = [detector.assess(rows).flagged.mean() for rows in (test_rows, corrupted)]
        records.append((table, *rates))
    frame = pd.DataFrame(records, columns=["table", "false alarms", "recall"])
    print(frame.groupby("table", sort=False).mean().round(3).to_string())


def measure_cpu_microseconds(function: Callable[[Array], object], rows: Array) -> float:
    """Return the CPU time per row of the fastest of three calls."""
    times = []
    for _ in range(3):
        start = time.process_time()
        function(rows)
        times.append(time.process_time() - start)
    return 1e6 * min(times) / len(rows)


def measure_scoring_cost(data: Path) -> None:
    """Print the CPU time per row of the large tables, and of rows that one cell makes outliers."""
    tables = {path.stem: load_rows(path)[0] for path in list_tables(data)}
    tables["Gaussian"] = np.random.default_rng(0).normal(size=(30_000, 39))
    records = {}
    for name, rows in tables.items():
        if len(rows) < 30_000:
            continue
        training_rows, rows = np.split(
            np.random.default_rng(0).permutation(rows)[:30_000], [10_000]
        )
        detector, peer = Detector().fit(training_rows), IForest(random_state=0).fit(training_rows)
        shifted = rows[:2_000] + 1e3 * np.ptp(rows[:, 0]) * np.eye(1, rows.shape[1])
        records[name] = {
            "columns": rows.shape[1],
            "oddbits": measure_cpu_microseconds(detector.assess, rows),
            "IForest": measure_cpu_microseconds(peer.decision_function, rows),
            "all flagged": measure_cpu_microseconds(detector.assess, shifted),
        }
    print(pd.DataFrame(records).T.round(1).to_string())


PARTS = {
    "accuracy": lambda data: compare_scorers(data, score_detectors),
    "verdicts": measure_verdicts,
    "ablation": lambda data: compare_scorers(data, score_components),
    "alarms": measure_false_alarms,
    "cells": measure_swapped_cells,
    "speed": measure_scoring_cost,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", choices=[*PARTS, []], metavar="PART")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # Small tables cannot attain the default alpha.
    for name in arguments.parts or PARTS:
        PARTS[name](arguments.data)
