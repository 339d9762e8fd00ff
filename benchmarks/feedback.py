"""The effect of known outliers and accepted samples on both error rates.

    python benchmarks/feedback.py DATA tables [SEED...]
    python benchmarks/feedback.py DATA accepted
    python benchmarks/feedback.py DATA photos [CATEGORY...]

DATA holds adbench/*.npz and inspection/CATEGORY/{train,test}. Of the tables that are large enough,
every third in order of their file names was kept aside while tuning.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from oddbits import Detector
from oddbits.core.space import Array
from oddbits.numerics.ranking import auroc

KNOWN_ROW_COUNT = 10
KNOWN_PHOTO_COUNT = 5
ALPHA = 0.01
PHOTO_ALPHA = 0.05


def split_tables(data: Path, seed: int) -> Iterator[tuple[str, Array, Array, Array, Array]]:
    """Yield a name, the training rows, the test inliers, and both parts of the outliers."""
    for path in sorted((data / "adbench").glob("*.npz")):
        rng = np.random.default_rng(seed)
        with np.load(path) as table:
            inliers, outliers = (rng.permutation(table["X"][table["y"] == y]) for y in (0, 1))
        half, outliers = len(inliers) // 2, outliers[:1_000]
        if half >= 200 and len(outliers) >= 30:
            parts = np.split(outliers, [max(len(outliers) // 2, 15)])
            yield path.stem, inliers[:half][:4_000], inliers[half:][:2_000], *parts


def measure_detector(detector: Detector, inliers: Array, outliers: Array) -> dict[str, float]:
    normal, faulty = detector.assess(inliers), detector.assess(outliers)
    return {
        "auroc": auroc(normal.score, faulty.score),
        "recall": faulty.flagged.mean(),
        "false alarms": normal.flagged.mean(),
    }


def measure_classifier(training: Array, known: Array, *test_sets: Array) -> dict[str, float]:
    """Its threshold is the 99th percentile of the test inliers, which favors it."""
    labels = np.repeat([0, 1], [len(training), len(known)])
    classifier = HistGradientBoostingClassifier(class_weight="balanced", random_state=0)
    classifier.fit(np.concatenate([training, known]), labels)
    normal, faulty = map(classifier.decision_function, test_sets)
    recall = np.mean(faulty > np.quantile(normal, 1 - ALPHA))
    return {"auroc": auroc(normal, faulty), "recall": recall, "false alarms": ALPHA}


def measure_tables(data: Path, seed: int) -> None:
    records = {}
    for name, training, inliers, pool, outliers in split_tables(data, seed):
        base = Detector(kind="table", random_state=seed).fit(training)
        top_rows = np.argsort(-base.assess(pool).score, kind="stable")[:KNOWN_ROW_COUNT]
        records[name, "none"] = measure_detector(base, inliers, outliers)
        for label, known in {"random": pool[:KNOWN_ROW_COUNT], "top": pool[top_rows]}.items():
            detector = Detector(kind="table", random_state=seed).fit(training, outliers=known)
            records[name, label] = measure_detector(detector, inliers, outliers)
        records[name, "boosting"] = measure_classifier(
            training, pool[:KNOWN_ROW_COUNT], inliers, outliers
        )
    frame = pd.DataFrame(records).T.unstack().reindex(dict.fromkeys(name for name, _ in records))
    print(frame.round(3).to_string())
    for label, part in {"all": frame, "kept aside": frame[2::3]}.items():
        print(f"\nSeed {seed}, {label}:", part.mean().unstack(0).round(4), sep="\n")
    changes = frame["auroc"].sub(frame["auroc", "none"], axis=0)
    print("The worst change in AUROC:", changes.min().round(3).to_dict())


def measure_accepted(data: Path) -> None:
    """Accept the false alarms. A variant has noise of 5% of a standard deviation in two cells."""
    records, rng = {}, np.random.default_rng(0)
    for name, training, inliers, _, outliers in split_tables(data, 0):
        base = Detector(kind="table").fit(training)
        if not len(accepted := inliers[base.assess(inliers).flagged]):
            continue
        variants = accepted.astype(np.float64)
        columns = np.flatnonzero([len(np.unique(column)) > 20 for column in training.T])
        for row in variants:
            cells = rng.permutation(columns)[:2]
            row[cells] += 0.05 * training[:, cells].std(0) * rng.normal(size=len(cells))
        detector = Detector(kind="table").fit(training, inliers=accepted)
        records[name] = {"count": len(accepted)} | {
            f"{label} {when}": model.assess(rows).flagged.mean()
            for label, rows in {
                "accepted": accepted,
                "variants": variants,
                "recall": outliers,
            }.items()
            for when, model in {"before": base, "after": detector}.items()
        }
    frame = pd.DataFrame(records).T
    print(pd.concat([frame, frame.agg(["mean"])]).round(3).to_string())


def measure_photos(directory: Path) -> dict[str, float]:
    """The known defects are drawn from every second type, or from all if there is only one."""
    types = sorted(path for path in (directory / "test").iterdir() if path.name != "good")
    seen, unseen = (
        [path for name in types[start::2] for path in sorted(name.iterdir())] for start in (0, 1)
    )
    seen = np.random.default_rng(0).permutation(np.array(seen, object)).tolist()
    known, seen = seen[:KNOWN_PHOTO_COUNT], seen[KNOWN_PHOTO_COUNT:]
    test_sets = {"false alarms": directory / "test" / "good", "seen": seen, "unseen": unseen}
    record = {}
    for when, outliers in {"before": None, "after": known}.items():
        detector = Detector(alpha=PHOTO_ALPHA).fit(directory / "train" / "good", outliers=outliers)
        for label, photos in test_sets.items():
            record[f"{label} {when}"] = detector.assess(photos).flagged.mean() if photos else np.nan
    return record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=["tables", "accepted", "photos"])
    parser.add_argument("values", nargs="*")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.part == "tables":
        for seed in map(int, arguments.values or range(3)):
            measure_tables(arguments.data, seed)
    elif arguments.part == "accepted":
        measure_accepted(arguments.data)
    else:
        root = arguments.data / "inspection"
        names = arguments.values or sorted(path.name for path in root.iterdir())
        frame = pd.DataFrame({name: measure_photos(root / name) for name in names}).T
        print(pd.concat([frame, frame.agg(["mean"])]).sort_index(axis=1).round(3).to_string())


if __name__ == "__main__":
    main()
