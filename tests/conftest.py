import gc
import os
from pathlib import Path

# The libraries read these variables on import. Idle OpenMP and OpenBLAS threads must not spin. An
# xdist worker has one core, so a test that needs more threads sets their count itself.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("SOURCE_DATE_EPOCH", "1767225600")  # Model files record 2026-01-01.
os.environ.update({"OMP_NUM_THREADS": "1"} if "PYTEST_XDIST_WORKER" in os.environ else {})

import numpy as np
import pandas as pd
import pytest
import samples
from hypothesis import settings

from oddbits.core.options import ReadOptions

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Exclude the imported modules from garbage collection, which would scan them repeatedly."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared() -> Path:
    """Return the directory of benchmark data next to the checkout, or skip the test."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs the benchmark data directory")
    return directory


@pytest.fixture(scope="session")
def orders():
    """A table with every column type. The first 300 rows are the training data."""
    rng, count = np.random.default_rng(0), 340
    return pd.DataFrame(
        {
            "order_id": 1000 + np.arange(count),
            "placed": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(count) * 31_111, "s"),
            "city": rng.choice(["Zürich", "Paris, TX", "São Paulo"], count),
            "zip": rng.choice(["01234", "20095"], count),
            "price_usd": rng.lognormal(7, 1, count).round(2),
            "weight": np.where(rng.random(count) < 0.1, np.nan, rng.normal(5, 1, count).round(3)),
            "change": rng.integers(-3000, 3000, count),
            "paid": rng.random(count) < 0.5,
        }
    )


@pytest.fixture(scope="session")
def fit_table():
    table = samples.require_kind("table")
    return lambda data, **options: table.fit(data, ReadOptions(**options))[0]


@pytest.fixture(scope="session")
def encode():
    def encode(kind, data, **options):
        return np.concatenate([chunk.batch for chunk in kind.read(data, ReadOptions(**options))])

    return encode
