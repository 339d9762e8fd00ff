"""Accuracy, false alarms and speed of the series detector, beside baselines.

    python benchmarks/series.py DATA [accuracy] [baselines] [synthetic] [integrated] [speed]

DATA holds series/*/*.parquet, with the columns `is_train` and `label`. The constants were
selected on all four collections. `speed` compares with STUMPY if it is installed.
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
EVENT_TOLERANCE = 32
"""An event that starts within this many rows after an incident belongs to it."""
SEED_COUNT = 10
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


def read_files(data: Path) -> Iterator[tuple[str, pl.DataFrame, pl.DataFrame, Array]]:
    """Yield the collection, the training rows, the test rows and the test labels of each file."""
    for path in sorted(data.glob("series/*/*.parquet")):
        frame = pl.read_parquet(path)
        is_training, channels = frame["is_train"], frame.drop("is_train", "label")
        labels = frame.filter(~is_training)["label"].to_numpy() == 1
        yield path.parent.name, channels.filter(is_training), channels.filter(~is_training), labels


def print_rankings(name: str, metrics: dict[str, list[tuple[float, float]]]) -> None:
    means = [np.mean(pairs, axis=0) for pairs in metrics.values()]
    cells = (f"{auroc:.3f} / {precision:.3f}" for auroc, precision in [*means, np.mean(means, 0)])
    print(f"| {name} | {' | '.join(cells)} |")


def measure_ranking(labels: Array, score: Array) -> tuple[float, float]:
    return roc_auc_score(labels, score), average_precision_score(labels, score)


def measure_accuracy(data: Path) -> None:
    rankings, rates, counts = defaultdict(list), defaultdict(list), defaultdict(list)
    for collection, training, test, labels in read_files(data):
        time_name = "timestamp" if "timestamp" in test.columns else None
        result = Detector("series", time=time_name).fit(training).assess(test)
        rankings[collection].append(measure_ranking(labels, result.score))
        rates[collection].append(result.flagged[~labels].mean())
        starts = np.array([event.start for event in result.events()], int)[:, None]
        firsts, stops = np.flatnonzero(np.diff(np.r_[0, labels, 0])).reshape(-1, 2).T
        is_match = (firsts <= starts) & (starts < stops + EVENT_TOLERANCE)
        false_count, found_count = (~is_match.any(axis=1)).sum(), is_match.any(axis=0).sum()
        counts[collection].append([false_count, (~labels).sum(), found_count, len(firsts)])
    print_rankings("oddbits", rankings)
    for collection, rows in counts.items():
        false_count, normal_count, found_count, incident_count = np.sum(rows, axis=0)
        print(
            f"{collection}: normal rows flagged {np.mean(rates[collection]):.1%}, false events "
            f"{1_000 * false_count / normal_count:.2f}, recall {found_count / incident_count:.3f}"
        )


def measure_baselines(data: Path) -> None:
    rankings: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(dict)
    for collection, training, test, labels in read_files(data):
        arrays = (x.drop("timestamp", strict=False).to_numpy() * 1.0 for x in (training, test))
        for name, score in score_baselines(*arrays):
            rankings[name].setdefault(collection, []).append(measure_ranking(labels, score))
    for name, metrics in rankings.items():
        print_rankings(name, metrics)


def generate_series(start: int, count: int, channel_count: int, seed: int) -> tuple[Array, Array]:
    """Return a season of period 96, and AR(1) noise with coefficient 0.7 and deviation 0.2."""
    phases = 2 * np.pi * np.arange(start, start + count)[:, None] / 96 + np.arange(channel_count)
    innovations = np.random.default_rng(seed).normal(0, 0.2, (count + 100, channel_count))
    noise = lfilter([np.sqrt(1 - 0.7**2)], [1, -0.7], innovations, axis=0)[100:]
    return np.sin(phases) + 0.3 * np.sin(2 * phases), noise


def measure_synthetic(_: Path) -> None:
    for training_count, channel_count in ((2_000, 1), (5_000, 3)):
        rates, found_counts, named_counts = [], np.zeros(5, int), np.zeros(5, int)
        for seed in range(SEED_COUNT):
            training = np.add(*generate_series(0, training_count, channel_count, seed))
            detector = Detector("series").fit(training)
            season, noise = generate_series(37 * seed, 20_000, channel_count, 100 + seed)
            result = detector.assess(season + noise)
            shifted = detector.assess(
                season[:2_000] + noise[:2_000] + 0.8 * (np.arange(2_000) >= 1_000)[:, None]
            )
            rates.append(
                [result.flagged.mean(), len(result.events()) / 20, shifted.flagged[1_000:].mean()]
            )
            channel = seed % channel_count
            name, original = detector.fitted_.kind.drift_features[channel].name, season + noise
            differences = (1.2, 0.8, 2 * noise, original[999] - original, -2 * season)
            for index, (change, difference) in enumerate(zip(CHANGES, differences, strict=True)):
                values, rows = original[:1_500].copy(), slice(1_000, 1_150 if index else 1_001)
                values[rows, channel] = (original + difference)[rows, channel]
                events = detector.assess(values).events()
                if events := [e for e in events if e.start < rows.stop and e.end >= rows.start]:
                    reason = events[0].reason
                    found_counts[index] += 1
                    named_counts[index] += reason.startswith(f"{name}: {change}")
        rate, event_rate, shifted_rate = np.mean(rates, axis=0)
        print(
            f"{training_count} rows, {channel_count} channels: flagged {rate:.2%}, false events "
            f"{event_rate:.2f}, flagged after a shift {shifted_rate:.1%}; found {found_counts}, "
            f"named {named_counts}"
        )


def measure_integrated(_: Path) -> None:
    steps = np.arange(9_000)
    generators = {
        "random walk": lambda rng: rng.normal(size=len(steps)).cumsum(),
        "counter": lambda rng: rng.poisson(5 + 3 * np.sin(steps / 20)).cumsum(),
        "trend": lambda rng: rng.normal(steps / 300 + 3 * np.sin(steps / 15)),
    }
    for name, generate in generators.items():
        splits = (
            np.split(generate(np.random.default_rng(seed)), [3_000]) for seed in range(SEED_COUNT)
        )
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
        for label, offset in (("normal", 0), ("shifted", 5)):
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
        "baselines": measure_baselines,
        "synthetic": measure_synthetic,
        "integrated": measure_integrated,
        "speed": measure_speed,
    }
    run_parts(__doc__, sections)
