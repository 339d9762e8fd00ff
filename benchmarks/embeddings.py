"""Accuracy and false alarms of the embedding kind, on MiniLM embeddings of text.

    python benchmarks/embeddings.py DATA CACHE [NAME ...] [--seeds N]

DATA holds text/NAME_{train,test,ood}.txt. Their embeddings are computed once, and saved as
CACHE/NAME_{train,test,ood}.npy. Any other embeddings can be evaluated by saving them there.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from sequences import format_range, read_lines

from oddbits import Detector
from oddbits.core.space import Array, Space
from oddbits.models.pretrained.model import DEFAULT_ENCODERS, Pretrained
from oddbits.nn.hub import WeightsReference
from oddbits.numerics.ranking import auroc
from oddbits.numerics.sphere import normalize_rows

SUBSAMPLE_COUNTS = {"rostd_train": 5_000, "rostd_test": 1_500, "rostd_ood": 1_000}


def load_embeddings(data_directory: Path, cache_directory: Path, name: str) -> Array:
    if not (path := cache_directory / f"{name}.npy").exists():
        weights = WeightsReference.from_name(DEFAULT_ENCODERS["sequence"])
        model = Pretrained(space=Space("sequence"), weights_reference=weights)
        lines = read_lines(data_directory / "text" / f"{name}.txt")
        if count := SUBSAMPLE_COUNTS.get(name):
            lines = [lines[row] for row in np.random.default_rng(0).permutation(len(lines))[:count]]
        cache_directory.mkdir(parents=True, exist_ok=True)
        np.save(path, model.embed(np.array([line.encode() for line in lines], object)))
    return np.load(path)


def compute_neighbor_scores(training: Array, vectors: Array) -> Array:
    """The baseline: the cosine distance to the nearest training vector."""
    training, blocks = normalize_rows(training), np.array_split(normalize_rows(vectors), 10)
    return np.concatenate([1 - (block @ training.T).max(1) for block in blocks])


def evaluate_task(
    name: str, training: Array, inliers: Array, outliers: Array, seeds: range
) -> None:
    metrics = defaultdict(list)
    for seed in seeds:
        start_time = time.process_time()
        detector = Detector("embedding", random_state=seed).fit(training)
        metrics["fit, CPU seconds"].append(time.process_time() - start_time)
        inlier_result, outlier_result = detector.assess(inliers), detector.assess(outliers)
        metrics["AUROC"].append(auroc(inlier_result.score, outlier_result.score))
        metrics["recall"].append(outlier_result.flagged.mean())
        metrics["test inliers flagged"].append(inlier_result.flagged.mean())
        shuffled, count = np.random.default_rng(seed).permutation(training), len(training) // 4
        held_out = detector.fit(shuffled[count:]).assess(shuffled[:count])
        metrics["random quarter flagged"].append(held_out.flagged.mean())
    scores = (compute_neighbor_scores(training, vectors) for vectors in (inliers, outliers))
    metrics["cosine 1-NN AUROC"].append(auroc(*scores))
    for metric, values in metrics.items():
        print(f"{name}: {metric:24} {format_range(values)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("names", nargs="*", default=["clinc", "rostd"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.names:
        training, inliers, outliers = (
            load_embeddings(arguments.data, arguments.cache, f"{name}_{split}")
            for split in ("train", "test", "ood")
        )
        evaluate_task(name, training, inliers, outliers, range(arguments.seeds))
