import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from oddbits import Detector

PERIOD = 48
TRAINING_COUNT = 4_000


def build_season(count, start=TRAINING_COUNT):
    phases = 2 * np.pi * np.arange(start, start + count)[:, None] / PERIOD + np.arange(2)
    return np.sin(phases) + 0.3 * np.sin(2 * phases)


def build_frame(count, seed=1, start=TRAINING_COUNT):
    """Two channels with a daily season, and AR(1) noise of standard deviation 0.2."""
    innovations = np.random.default_rng(seed).normal(0, 0.16, (count + 50, 2))
    values = build_season(count, start) + lfilter([1], [1, -0.6], innovations, axis=0)[50:]
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta(30 * (start + np.arange(count)), "min")
    return pd.DataFrame({"time": times, "load": values[:, 0], "flow": values[:, 1]}).round(
        {"load": 3, "flow": 3}
    )


@pytest.fixture(scope="session", name="build_frame")
def get_frame_builder():
    return build_frame


@pytest.fixture(scope="session", name="build_season")
def get_season_builder():
    return build_season


@pytest.fixture(scope="session")
def detector():
    return Detector("series", time="time").fit(build_frame(TRAINING_COUNT, seed=0, start=0))


@pytest.fixture(scope="session")
def untimed_detector():
    return Detector("series").fit(build_frame(TRAINING_COUNT, seed=0, start=0).drop(columns="time"))
