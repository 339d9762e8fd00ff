"""False alarms in each segment and recall, with and without the `segment` option.

    python benchmarks/segments.py DATA [CASE ...]

DATA holds csv/adult.*, csv/winequality-*.csv, text/*.txt, logs/*_2k.log and images/*.npz.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from oddbits import Detector

ADULT_COLUMNS = """age workclass weight education years marital occupation relationship race sex
    gain loss hours country income""".split()  # noqa: SIM905
MIN_TEST_COUNT = 400
"""The rates of smaller segments are too noisy to compare, so they are reported together."""


class Case(NamedTuple):
    training: pd.DataFrame
    inliers: pd.DataFrame
    outliers: pd.DataFrame
    segment: str
    settings: dict[str, Any]


def load_adult(directory: Path, segment: str) -> Case:
    """The outliers have an age, a working time or years of education that is 3 times too high."""
    training, inliers = (
        pd.read_csv(path, names=ADULT_COLUMNS, skipinitialspace=True, comment="|").iloc[:, :-1]
        for path in (directory / "csv/adult.data", directory / "csv/adult.test")
    )
    if segment == "origin":
        for frame in (training, inliers):
            frame[segment] = np.where(frame.pop("country") == "United-States", "US", "other")
    outliers = inliers[:3_000].copy()
    for index, column in enumerate(["age", "hours", "years"]):
        outliers.loc[index::3, column] *= 3
    return Case(training, inliers, outliers, segment, {})


def split_sources(
    sources: dict[str, pd.DataFrame], outliers: pd.DataFrame, **settings: Any
) -> Case:
    """Each source is a segment, with a random half for training."""
    frame = pd.concat(frame.assign(source=name) for name, frame in sources.items())
    frame = frame.sample(frac=1, random_state=0, ignore_index=True)
    outliers = outliers.assign(source=frame["source"].to_numpy()[: len(outliers)])
    return Case(frame[::2], frame[1::2], outliers, "source", settings)


def load_wine(directory: Path) -> Case:
    """The outliers have shuffled columns."""
    sources = {
        color: pd.read_csv(directory / f"csv/winequality-{color}.csv", sep=None, engine="python")
        for color in ("red", "white")
    }
    rng = np.random.default_rng(0)
    outliers = pd.concat(sources.values(), ignore_index=True).apply(rng.permutation)[:1_000]
    return split_sources({k: frame.drop_duplicates() for k, frame in sources.items()}, outliers)


def read_lines(path: Path, count: int) -> pd.DataFrame:
    lines = pd.DataFrame({"text": path.read_text().splitlines()})
    return lines.sample(min(count, len(lines)), random_state=0)


def load_text(directory: Path) -> Case:
    sources = {
        name: read_lines(directory / f"text/{name}_train.txt", count)
        for name, count in (("rostd", 9_000), ("clinc", 2_000))
    }
    outliers = read_lines(directory / "text/rostd_ood.txt", 1_000)
    return split_sources(sources, outliers, column="text")


def load_logs(directory: Path) -> Case:
    sources = {
        name: read_lines(directory / f"logs/{name}_2k.log", 2_000)
        for name in ("Apache", "HDFS", "Linux", "OpenSSH", "Spark")
    }
    outliers = read_lines(directory / "logs/Zookeeper_2k.log", 1_000)
    return split_sources(sources, outliers, column="text", kind="log")


def load_vectors(directory: Path) -> Case:
    """The vectors are images at a quarter of their pixels."""

    def read_vectors(name: str, count: int) -> pd.DataFrame:
        pixels = np.load(directory / f"images/{name}_test.npz")["x"][:count, ::2, ::2]
        return pd.DataFrame({"vector": list(pixels.reshape(count, -1).astype(float))})

    sources = {"fashion": read_vectors("fashion", 5_000), "mnist": read_vectors("mnist", 1_000)}
    return split_sources(sources, read_vectors("kmnist", 1_000), column="vector")


def generate_hosts(_: Path) -> Case:
    """2,000 hosts with about 20 training rows each. An outlier has 4 times its host's noise."""
    rng = np.random.default_rng(0)
    scales = rng.lognormal(0, 0.4, 2_000)

    def generate_rows(count: int, factor: float = 1) -> pd.DataFrame:
        hosts = rng.integers(len(scales), size=count)
        values = rng.normal(size=(count, 4)) * factor * scales[hosts, None]
        return pd.DataFrame(values, columns=list("abcd")).assign(host=[f"h{i}" for i in hosts])

    return Case(generate_rows(40_000), generate_rows(20_000), generate_rows(2_000, 4), "host", {})


CASES: dict[str, Callable[[Path], Case]] = {
    **{
        f"adult-{segment}": partial(load_adult, segment=segment)
        for segment in ("origin", "race", "sex", "country")
    },
    "wine": load_wine,
    "text": load_text,
    "logs": load_logs,
    "vectors": load_vectors,
    "hosts": generate_hosts,
}


def measure_case(case: Case, is_segmented: bool) -> str:
    """A mislabeled sample is an inlier with the name of another segment."""
    start_time, names = time.process_time(), case.inliers[case.segment]
    detector = Detector(segment=case.segment if is_segmented else None, **case.settings)
    detector.fit(case.training)
    seconds = time.process_time() - start_time
    groups = names.where(names.map(names.value_counts()) >= MIN_TEST_COUNT, "small segments")
    rates = pd.Series(detector.assess(case.inliers).flagged).groupby(groups.to_numpy()).mean()
    mislabeled = case.inliers.assign(**{case.segment: np.roll(names, 1)})
    mislabeled = mislabeled[mislabeled[case.segment] != names][:2_000]
    recalls = [detector.assess(rows).flagged.mean() for rows in (case.outliers, mislabeled)]
    with tempfile.TemporaryDirectory() as directory:
        detector.save(path := Path(directory, "model"))
        megabytes = path.stat().st_size / 1e6
    return (
        ", ".join(f"{name} {rate:.2%}" for name, rate in rates.items())
        + "; recall {:.2f}, mislabeled {:.2f}".format(*recalls)
        + f"; {seconds:.1f} CPU s, {megabytes:.1f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", choices=list(CASES))
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        case = CASES[name](arguments.data)
        for label in ("unsegmented", "segmented"):
            print(f"{name}, {label}: {measure_case(case, label == 'segmented')}", flush=True)


if __name__ == "__main__":
    main()
