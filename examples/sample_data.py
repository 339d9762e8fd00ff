"""Write the small synthetic data files that the examples in the manual read.

    python examples/sample_data.py OUTPUT_DIRECTORY

`train` and `validation` files hold inliers only. `new` files end with 10% outliers.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator
from PIL import Image
from scipy.ndimage import gaussian_filter

# The numbers of inliers and outliers in each split.
SPLIT_COUNTS = {"train": (400, 0), "validation": (200, 0), "new": (180, 20)}
QUERY_PHRASES = [
    ["please", "can you", "i want to", "now", "could someone"],
    ["set", "cancel", "move", "show me", "repeat"],
    ["the alarm", "my reminder", "a timer", "the meeting"],
    ["for monday", "at noon", "tomorrow morning", "in ten minutes", "next week", "tonight"],
]
LOG_MESSAGES = ["accepted key for", "session opened by", "closed connection from"]


def generate_orders(rng: Generator, inlier_count: int, outlier_count: int) -> pd.DataFrame:
    """Generate orders whose weight follows their quantity. Outliers have the weight in grams."""
    row_count = inlier_count + outlier_count
    quantity = 1 + rng.poisson(4, row_count)
    weight = quantity * rng.normal(0.5, 0.05, row_count)
    weight[inlier_count:] *= 1000
    minutes = np.sort(rng.integers(90 * 24 * 60, size=row_count))
    return pd.DataFrame(
        {
            "order_id": [f"A{number}" for number in rng.choice(10**6, row_count, replace=False)],
            "created": pd.Timestamp("2026-01-01") + pd.to_timedelta(minutes, "min"),
            "store": [f"store-{number}" for number in rng.integers(40, size=row_count)],
            "country": rng.choice(["DE", "FR", "US"], row_count),
            "quantity": quantity,
            "weight": weight.round(2),
            "price": (quantity * rng.normal(12, 1, row_count)).round(2),
        }
    )


def generate_images(rng: Generator, inlier_count: int, outlier_count: int) -> np.ndarray:
    """Generate smooth 12×12 gray textures. Outliers are uniform noise."""
    textures = gaussian_filter(rng.normal(size=(inlier_count, 12, 12)), (0, 1, 1))
    noise = rng.integers(256, size=(outlier_count, 12, 12))
    return np.concatenate([128 + 160 * textures, noise]).clip(0, 255).astype(np.uint8)


def generate_queries(rng: Generator, inlier_count: int, outlier_count: int) -> list[str]:
    """Generate requests to a calendar assistant. Outliers are on another subject."""
    queries = [" ".join(map(rng.choice, QUERY_PHRASES)) for _ in range(inlier_count)]
    return queries + [f"how do I bake {count} loaves of rye" for count in range(outlier_count)]


def generate_log_lines(rng: Generator, inlier_count: int, outlier_count: int) -> list[str]:
    """Generate the log of a login service. Outliers are disk errors."""
    messages = [
        f"INFO {rng.choice(LOG_MESSAGES)} {rng.choice(['ann', 'bo', 'cy'])}"
        for _ in range(inlier_count)
    ] + ["ERROR write failed: no space left on device"] * outlier_count
    return [
        f"2026-03-02 10:{index // 60:02}:{index % 60:02} app[{rng.integers(9999)}] {message}"
        for index, message in enumerate(messages)
    ]


def generate_bases(rng: Generator, length: int, gc_fraction: float) -> str:
    probabilities = np.array([1 - gc_fraction, gc_fraction, gc_fraction, 1 - gc_fraction]) / 2
    return "".join(rng.choice([*"ACGT"], length, p=probabilities))


def write_dna_files(rng: Generator, output_directory: Path) -> None:
    """Write a GC-rich genome, and paired reads of which the last 10% are AT-rich."""
    genome = f">chromosome\n{generate_bases(rng, 300_000, 0.7)}\n"
    (output_directory / "genome.fasta.gz").write_bytes(gzip.compress(genome.encode()))
    for name in ("reads.fastq.gz", "mates.fastq.gz"):
        records = [
            f"@read{index}\n{generate_bases(rng, 100, gc_fraction)}\n+\n{'I' * 100}\n"
            for index, gc_fraction in enumerate([0.7] * 180 + [0.3] * 20)
        ]
        (output_directory / name).write_bytes(gzip.compress("".join(records).encode()))


def write_sample_data(output_directory: Path) -> None:
    """Write every sample file into `output_directory`, creating it if necessary."""
    rng = np.random.default_rng(0)
    for split, counts in SPLIT_COUNTS.items():
        image_directory = output_directory / "images" / split
        image_directory.mkdir(parents=True, exist_ok=True)
        for index, pixels in enumerate(generate_images(rng, *counts)):
            Image.fromarray(pixels).save(image_directory / f"{index:03}.png")
        stem = output_directory / split
        generate_orders(rng, *counts).to_csv(stem.with_suffix(".csv"), index=False)
        stem.with_suffix(".txt").write_text("\n".join(generate_queries(rng, *counts)) + "\n")
        stem.with_suffix(".log").write_text("\n".join(generate_log_lines(rng, *counts)) + "\n")
    generate_orders(rng, 0, 100).to_csv(output_directory / "outliers.csv", index=False)
    queries = pd.DataFrame({"query": generate_queries(rng, 400, 0), "channel": "voice"})
    queries.to_csv(output_directory / "queries.csv", index=False)
    write_dna_files(rng, output_directory)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write the sample data of the manual.")
    parser.add_argument("output_directory", type=Path)
    write_sample_data(parser.parse_args().output_directory)
