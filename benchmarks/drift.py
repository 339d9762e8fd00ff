"""Benchmarks of `drift` on daily batches, for docs/benchmarks/drift.md.

    python benchmarks/drift.py DATA [PART ...]

The parts are flights, later, short and simulation. DATA holds csv/flights.csv.gz.
"""

from collections.abc import Callable
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from meter import RNG, run_parts

from oddbits import Detector


def replace_values(day: pl.DataFrame, column: str, fraction: float, value: object) -> pl.DataFrame:
    is_replaced = pl.Series(RNG.random(len(day)) < fraction)
    replaced = pl.when(is_replaced).then(pl.lit(value)).otherwise(pl.col(column))
    return day.with_columns(replaced.alias(column))


def blank_values(column: str) -> Callable[[pl.DataFrame], pl.DataFrame]:
    return partial(replace_values, column=column, fraction=0.3, value=None)


FAULTS: dict[str, tuple[Callable[[pl.DataFrame], pl.DataFrame], set[str]]] = {
    "miles to kilometres": (
        lambda day: day.with_columns((pl.col("distance") * 1.609).round()),
        {"distance"},
    ),
    "30% nulls in distance": (blank_values("distance"), {"distance"}),
    "30% nulls in arr_delay": (blank_values("arr_delay"), {"arr_delay"}),
    "a new carrier in 5% of rows": (
        partial(replace_values, column="carrier", fraction=0.05, value="ZZ"),
        {"carrier"},
    ),
    "10% of rows duplicated": (
        lambda day: pl.concat([day, day.sample(fraction=0.1, seed=0)]),
        {"duplicate rate"},
    ),
    "90% of rows lost": (lambda day: day.sample(fraction=0.1, seed=0), {"row count"}),
    "one airport missing": (lambda day: day.filter(pl.col("origin") != "LGA"), {"origin"}),
    "delay columns swapped": (
        lambda day: day.with_columns(dep_delay="arr_delay", arr_delay="dep_delay"),
        {"dep_delay", "arr_delay"},
    ),
}
"""Each fault, and the names that count as correct."""


def measure_flights(data_directory: Path, start: date, end: date) -> None:
    """Fit on the days from `start` up to `end`, and test each of the next 60 days."""
    flights = pl.read_csv(
        data_directory / "csv" / "flights.csv.gz", try_parse_dates=True, null_values=["NA", ""]
    )
    detector = Detector().fit(flights.filter(pl.col("date").is_between(start, end, "left")))
    later = flights.filter(pl.col("date").is_between(end, end + timedelta(60), "left"))
    days = later.partition_by("date")
    shifted = [drift for drift in map(detector.drift, days) if drift.shifted]
    print(f"  clean days shifted: {len(shifted)} of {len(days)}")
    for drift in shifted:
        print(f"    {drift.checks[0].batch}: {drift.checks[0]}")
    print(f"  all clean days in one input: shifted={detector.drift(later).shifted}")
    for name, (apply_fault, expected_names) in FAULTS.items():
        results = (detector.drift(apply_fault(day)) for day in days)
        count = sum(any(c.name in expected_names for c in drift.checks) for drift in results)
        print(f"  {name}: {count} of {len(days)}", flush=True)


def simulate_days(first_day: int, day_count: int, row_count: int = 200) -> pl.DataFrame:
    """Rows with heavy-tailed day effects on a mean, a null rate, category fractions and count."""
    frames = []
    for day in range(first_day, first_day + day_count):
        effects = RNG.standard_t(4, 4)
        count = RNG.poisson(row_count * (0.6 if day % 7 > 4 else 1) * np.exp(0.05 * effects[0]))
        is_null = RNG.random(count) < 0.02 * np.exp(0.5 * effects[1])
        weights = np.exp([0.2 * effects[2], 0, -1])
        columns = {
            "date": [date(2024, 1, 1) + timedelta(day)] * count,
            "amount": RNG.lognormal(3 + 0.1 * effects[3], 0.5, count).round(2),
            "weight": np.where(is_null, np.nan, RNG.normal(70, 8, count).round(1)),
            "city": RNG.choice(["Oslo", "Lima", "Pune"], count, p=weights / weights.sum()),
        }
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames)


def measure_simulation(data_directory: Path) -> None:
    """Count the clean days, and the clean weeks, that are rejected at level 0.05."""
    for past_count in (5, 10, 20, 60):
        days, weeks = [], []
        for _ in range(20):
            detector = Detector().fit(simulate_days(0, past_count))
            days += [detector.drift(simulate_days(past_count + i, 1)).shifted for i in range(21)]
            weeks += [detector.drift(simulate_days(past_count, 7)).shifted for _ in range(5)]
        print(
            f"  {past_count} past days: {sum(days)} of {len(days)} days, "
            f"{sum(weeks)} of {len(weeks)} weeks",
            flush=True,
        )


def main() -> None:
    parts = {
        "flights": partial(measure_flights, start=date(2013, 1, 1), end=date(2013, 4, 1)),
        "later": partial(measure_flights, start=date(2013, 2, 1), end=date(2013, 5, 1)),
        "short": partial(measure_flights, start=date(2013, 3, 22), end=date(2013, 4, 1)),
        "simulation": measure_simulation,
    }
    run_parts(__doc__, parts)


if __name__ == "__main__":
    main()
