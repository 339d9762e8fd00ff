"""Small seeded in-distribution and OOD data of every kind."""

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter

from oddbits.core.kind import KINDS as REGISTERED_KINDS

KINDS = ("image", "table", "text", "log", "dna", "embedding")
"""The kinds whose samples are independent."""
STATEFUL_PARAMETERS = {"series": {"kind": "series"}, "session": {"session": r"job-\d+"}}
"""The parameters that select each other kind."""


def require_kind(name):
    """Return the class of another kind, or skip the test or module if its package was removed."""
    pytest.importorskip(f"oddbits.kinds.{name}")
    return REGISTERED_KINDS[name]


def generate_images(count, seed=0, side=12, channels=1):
    noise = np.random.default_rng(seed).normal(size=(count, side, side, channels))
    return (128 + 160 * gaussian_filter(noise, (0, 1, 1, 0))).clip(0, 255).astype(np.uint8)


def generate_table(count, seed=0):
    rng = np.random.default_rng(seed)
    height = rng.normal(170, 9, count)
    return pd.DataFrame(
        {
            "height": height.round(1),
            "weight": (height - 100 + rng.normal(0, 4, count)).round(1),
            "visits": rng.poisson(3, count),
            "country": rng.choice(["US", "DE", "NA"], count),
        }
    )


def generate_text(count, seed=0):
    rng = np.random.default_rng(seed)
    slots = [
        ["please", "can you", "i want to", "now", "could someone"],
        ["set", "cancel", "move", "show me", "repeat"],
        ["the alarm", "my reminder", "a timer", "the meeting"],
        ["for monday", "at noon", "tomorrow morning", "in ten minutes", "next week", "tonight"],
    ]
    return [" ".join(rng.choice(words) for words in slots) for _ in range(count)]


def generate_log(count, seed=0):
    rng = np.random.default_rng(seed)
    messages = ["accepted key for user", "session opened by", "closed connection from host"]
    return [
        f"2024-03-{rng.integers(1, 29):02} 10:{rng.integers(60):02}:{rng.integers(60):02} "
        f"INFO app[{rng.integers(9999)}]: {rng.choice(messages)} {rng.choice(['ann', 'bo', 'cy'])}"
        for _ in range(count)
    ]


def generate_dna(count, seed=0):
    bases = np.random.default_rng(seed).choice([*"ACGT"], (count, 100), p=[0.15, 0.35, 0.35, 0.15])
    return ["".join(read) for read in bases]


def generate_series(count, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.2, (count, 2))
    return (np.sin(np.arange(count) / 3)[:, None] + noise).round(3)


def generate_sessions(count, seed=0, skipped_step=None):
    rng, lines = np.random.default_rng(seed), []
    for index in range(count):
        steps = ["opened", *["read"] * rng.integers(1, 5), "committed", "closed"]
        lines += [f"INFO job-{index} {step}" for step in steps if step != skipped_step]
    return lines


def generate_vectors(count, seed=0, center_seed=0, width=24):
    centers = np.random.default_rng([center_seed, 1]).normal(size=(4, width))
    rng = np.random.default_rng(seed)
    return rng.choice(centers, count) + rng.normal(0, 0.3, (count, width))


def generate_inliers(kind, count, seed=0):
    if kind == "embedding":
        return pd.DataFrame({"vector": list(generate_vectors(count, seed))})
    generators = {
        "image": generate_images,
        "table": generate_table,
        "text": generate_text,
        "log": generate_log,
        "dna": generate_dna,
    }
    return (generators | {"series": generate_series, "session": generate_sessions})[kind](
        count, seed
    )


def generate_outliers(kind, count, seed=0):
    rng = np.random.default_rng(seed)
    if kind == "image":
        return rng.integers(256, size=(count, 12, 12, 1), dtype=np.uint8)
    if kind == "embedding":
        return pd.DataFrame({"vector": list(generate_vectors(count, seed, center_seed=1))})
    if kind == "series":
        return generate_series(count, seed) + rng.choice([-9, 9], (count, 2))
    if kind == "session":
        return generate_sessions(count, seed, skipped_step="committed")
    if kind == "table":
        return generate_table(count, seed).assign(weight=lambda rows: rows.weight + 70)
    letters = [*"AATTAATTCG"] if kind == "dna" else [*"qzxjkvw#% "]
    return ["".join(rng.choice(letters, 100 if kind == "dna" else 40)) for _ in range(count)]
