"""False-alarm rates of the default table detector on dependent, wide and time-ordered data.

    python benchmarks/dependence.py DATA

DATA holds csv/bike_day.csv. The other data is simulated.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.stats import sem

from oddbits import Detector
from oddbits.core.space import Array

SEED_COUNT = 20
type Generator = Callable[[np.random.Generator], tuple[Array, Array]]


def generate_subjects(rng: np.random.Generator, noise: float) -> tuple[Array, Array]:
    """Generate three shuffled rows for each of 200 subjects, and rows of new subjects."""
    rows = rng.normal(size=(200, 5)).repeat(3, 0) + rng.normal(0, noise, (600, 5))
    return rng.permutation(rows), rng.normal(size=(1_000, 5)) + rng.normal(0, noise, (1_000, 5))


def generate_oversampled(rng: np.random.Generator) -> tuple[Array, Array]:
    """Generate 500 rows, of which 25 are repeated 500 more times in total."""
    rows = rng.normal(size=(1_500, 5))
    return rng.permutation(np.r_[rows[:500], rows[rng.integers(25, size=500)]]), rows[500:]


def generate_independent(rng: np.random.Generator, count: int, width: int) -> tuple[Array, Array]:
    return rng.normal(size=(count, width)), rng.normal(size=(500, width))


def generate_autoregression(rng: np.random.Generator) -> tuple[Array, Array]:
    rows = lfilter([1], [1, -0.9], rng.normal(size=(2_100, 5)), axis=0)[100:]
    return rows[:1_000], rows[1_000:]


GENERATORS: dict[str, Generator] = {
    "near duplicates, noise 0.01": partial(generate_subjects, noise=0.01),
    "near duplicates, noise 0.1": partial(generate_subjects, noise=0.1),
    "near duplicates, noise 0.3": partial(generate_subjects, noise=0.3),
    "oversampled": generate_oversampled,
    "AR(1) at 0.9": generate_autoregression,
    "400 × 500": partial(generate_independent, count=400, width=500),
    "150 × 2,000": partial(generate_independent, count=150, width=2_000),
}


def measure_simulations() -> None:
    for name, generate in GENERATORS.items():
        rates = []
        for seed in range(SEED_COUNT):
            training_rows, test_rows = generate(np.random.default_rng(seed))
            detector = Detector(random_state=seed).fit(training_rows)
            rates.append(np.mean(detector.predict(test_rows) < 0))
        print(f"{name}: {np.mean(rates):.4f} ± {sem(rates):.4f}", flush=True)


def measure_bike_rentals(data_directory: Path) -> None:
    days = pd.read_csv(data_directory / "csv/bike_day.csv")
    training_days, test_days = days[days.yr == 0], days[days.yr == 1]
    swapped = test_days.assign(hum=test_days.windspeed, windspeed=test_days.hum)
    for seed in range(3):
        detector = Detector(random_state=seed).fit(training_days)
        rates = [detector.assess(rows).flagged.mean() for rows in (test_days, swapped)]
        print("bike, seed {}: {:.3f} of 2012, {:.3f} with a swap".format(seed, *rates), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    measure_bike_rentals(parser.parse_args().data)
    measure_simulations()
