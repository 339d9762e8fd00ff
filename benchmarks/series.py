"""Accuracy, false alarms and speed of the series detector, beside baselines.

    python benchmarks/series.py DATA [accuracy] [synthetic] [integrated] [speed]

DATA holds series/*/*.parquet, with the columns `is_train` and `label`. The statistics were
selected on every second file. `speed` compares with STUMPY if it is installed.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl
from meter import run_parts
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors

from oddbits import Detector
from oddbits.core.space import Array

WINDOW_LENGTHS = (16, 64)
CHANGES = ("spike", "level shift", "variance", "flat line", "broken pattern")


def build_windows(values: Array, length: int) -> Array:
    """Return the trailing window of each row, padded with the first row."""
    padded = np.pad(values, ((length - 1, 0), (0, 0)), "edge")
    return sliding_window_view(padded, length, axis=0).reshape(len(values), -1)


def score_baselines(training: Array, test: Array) -> Iterator[tuple[str, Array]]:
    center, scale = training.mean(axis=0), training.std(axis=0)
    scale[scale < 1e-9] = 1
    training, test = (((x - center) / scale).astype(np.float32) for x in (training, test))
    for length in WINDOW_LENGTHS:
        known, new = build_windows(training, length)[length:], build_windows(test, length)
        neighbors = NearestNeighbors(n_neighbors=3, algorithm="brute").fit(known[::2])
        yield f"kNN, window {length}", neighbors.kneighbors(new)[0][:, -1]
        with np.errstate(invalid="ignore"):
            pca = PCA(8, random_state=0).fit(known)
        yield (
            f"PCA, window {length}",
            ((new - pca.inverse_transform(pca.transform(new))) ** 2).sum(1),
        )
    ridge = Ridge(10).fit(build_windows(training, 16)[:-1], training[1:])
    predictions = ridge.predict(build_windows(test, 16)[:-1]).reshape(test[1:].shape)
    errors = np.r_[0, ((test[1:] - predictions) ** 2).mean(axis=1)]
    for length in WINDOW_LENGTHS:
        yield (
            f"autoregression, window {length}",
            build_windows(errors[:, None], length).mean(axis=1),
        )


def measure_accuracy(data: Path) -> None:
    metrics: dict[str, dict[str, list[Array]]] = defaultdict(lambda: defaultdict(list))
    for directory in sorted(path for path in (data / "series").iterdir() if path.is_dir()):
        rates = []
        for index, path in enumerate(sorted(directory.glob("*.parquet"))):
            frame = pl.read_parquet(path)
            is_training, channels = frame["is_train"], frame.drop("is_train", "label")
            labels = frame.filter(~is_training)["label"].to_numpy() == 1
            training, test = channels.filter(is_training), channels.filter(~is_training)
            time_name = "timestamp" if "timestamp" in frame.columns else None
            result = Detector("series", time=time_name).fit(training).assess(test)
            rates.append([result.flagged[~labels].mean(), result.flagged[labels].mean()])
            arrays = (x.drop("timestamp", strict=False).to_numpy() * 1.0 for x in (training, test))
            scores = {"oddbits": result.score, **dict(score_baselines(*arrays))}
            if index % 2:
                scores["oddbits, other files"] = result.score
            for name, score in scores.items():
                pair = roc_auc_score(labels, score), average_precision_score(labels, score)
                metrics[name][directory.name].append(np.array(pair))
        (false_alarms, recall), median = np.mean(rates, axis=0), np.median(rates, axis=0)[0]
        print(f"{directory.name}: false alarms {false_alarms:.1%} (median {median:.1%})", end="")
        print(f", recall {recall:.1%}")
    for name, collections in metrics.items():
        means = [np.mean(pairs, axis=0) for pairs in collections.values()]
        cells = (
            f"{auroc:.3f} / {precision:.3f}" for auroc, precision in [*means, np.mean(means, 0)]
        )
        print(f"| {name} | {' | '.join(cells)} |")


def generate_series(start: int, count: int, channel_count: int, seed: int) -> tuple[Array, Array]:
    """Return a season of period 96, and AR(1) noise with coefficient 0.7 and deviation 0.2."""
    phases = 2 * np.pi * np.arange(start, start + count)[:, None] / 96 + np.arange(channel_count)
    innovations = np.random.default_rng(seed).normal(0, 0.2, (count + 100, channel_count))
    noise = lfilter([np.sqrt(1 - 0.7**2)], [1, -0.7], innovations, axis=0)[100:]
    return np.sin(phases) + 0.3 * np.sin(2 * phases), noise


def measure_synthetic(_: Path) -> None:
    for training_count, channel_count in ((2_000, 1), (5_000, 1), (5_000, 3), (20_000, 3)):
        rates, found_counts, named_counts = [], np.zeros(5, int), np.zeros(5, int)
        for seed in range(20):
            training = np.add(*generate_series(0, training_count, channel_count, seed))
            detector = Detector("series").fit(training)
            season, noise = generate_series(37 * seed, 20_000, channel_count, 100 + seed)
            rates.append(detector.assess(season + noise).flagged.mean())
            channel = seed % channel_count
            name, original = detector.fitted_.kind.drift_features[channel].name, season + noise
            differences = (1.2, 0.8, 2 * noise, original[999] - original, -2 * season)
            for index, (change, difference) in enumerate(zip(CHANGES, differences, strict=True)):
                values, rows = original[:1_500].copy(), slice(1_000, 1_150 if index else 1_001)
                values[rows, channel] = (original + difference)[rows, channel]
                events = detector.assess(values).events()
                if events := [e for e in events if e.start < rows.stop and e.end >= rows.start]:
                    reason = max(events, key=lambda event: event.count).reason
                    found_counts[index] += 1
                    named_counts[index] += reason.startswith(f"{name}: {change}")
        print(
            f"{training_count} rows, {channel_count} channels: flagged {np.mean(rates):.2%}, "
            f"at most {max(rates):.2%}, {np.sum(np.array(rates) > 0.015)} fits above 1.5%; found "
            f"{found_counts}, named {named_counts}"
        )


def measure_integrated(_: Path) -> None:
    steps = np.arange(9_000)
    generators = {
        "random walk": lambda rng: rng.normal(size=len(steps)).cumsum(),
        "counter": lambda rng: rng.poisson(5 + 3 * np.sin(steps / 20)).cumsum(),
        "trend": lambda rng: rng.normal(steps / 300 + 3 * np.sin(steps / 15)),
    }
    for name, generate in generators.items():
        splits = (np.split(generate(np.random.default_rng(seed)), [3_000]) for seed in range(20))
        rates = [Detector("series").fit(old).assess(new).flagged.mean() for old, new in splits]
        print(f"{name}: flagged {np.mean(rates):.2%}, at most {max(rates):.2%}")


def measure_rate(function: Callable[[Array], object], values: Array) -> float:
    """Return the best of three rates, in rows per second of CPU time."""
    function(values[:1_000])
    durations = []
    for _ in range(3):
        start_time = time.process_time()
        function(values)
        durations.append(time.process_time() - start_time)
    return len(values) / min(durations)


def measure_speed(_: Path) -> None:
    for channel_count, row_count in ((1, 500_000), (19, 100_000)):
        values = np.add(*generate_series(0, 5_000 + row_count, channel_count, 0)).round(4)
        detector = Detector("series").fit(values[:5_000])
        for label, offset in (("normal", 0), ("all flagged", 5)):
            rate = measure_rate(detector.assess, values[5_000:] + offset)
            print(f"{channel_count} channels, {label}: {rate:,.0f} rows/s")
    if find_spec("stumpy"):
        import stumpy

        series = np.add(*generate_series(0, 25_000, 1, 0))[:, 0]

        def update_profile(values: Array) -> None:
            stream = stumpy.stumpi(series[:2_048], 64)
            for value in values:
                stream.update(value)

        print(
            f"stumpi, last 2,048 rows: {measure_rate(update_profile, series[-2_000:]):,.0f} rows/s"
        )
        rate = measure_rate(lambda x: stumpy.stump(x, 64, series[:5_000], False), series[5_000:])
        print(f"stump, against 5,000 training rows: {rate:,.0f} rows/s")


if __name__ == "__main__":
    sections = {
        "accuracy": measure_accuracy,
        "synthetic": measure_synthetic,
        "integrated": measure_integrated,
        "speed": measure_speed,
    }
    run_parts(__doc__, sections)
