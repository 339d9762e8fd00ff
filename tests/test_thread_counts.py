"""One thread and several threads give the same verdicts, for every kind."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest
import samples
from threadpoolctl import ThreadpoolController

from oddbits import Detector
from oddbits.core.kind import KINDS
from oddbits.numerics.threads import call_on_new_thread, use_threads

THREAD_COUNT = 3
TRAINING_COUNT = 600
PHOTO_OPTIONS = {"model": "patches", "alpha": 0.2}


@contextmanager
def use_threads_everywhere(thread_count):
    """Set the thread count of oddbits, BLAS and OpenMP, which torch uses."""
    controller = ThreadpoolController()
    limit_blas = partial(controller.select(user_api="blas").limit, limits=thread_count)
    blas_limit = call_on_new_thread(limit_blas)
    try:
        with (
            use_threads(thread_count),
            controller.select(user_api="openmp").limit(limits=thread_count),
        ):
            yield
    finally:
        call_on_new_thread(blas_limit.restore_original_limits)


def generate_sessions(count, seed, events=("open", "read", "read", "close")):
    lengths = np.random.default_rng(seed).integers(1, 4, count)
    return [
        f"INFO {event} file for job-{seed}{index:05}"
        for index, length in enumerate(lengths)
        for event in (events[0], *events[1:-1] * length, events[-1])
    ]


def generate_case(kind):
    """Return the options, the training data, and new data that ends with outliers."""
    if kind == "photo":
        photos = samples.generate_images(12, side=48)
        photos[-2:, 8:24, 8:24] = 255
        return PHOTO_OPTIONS, photos[:8], photos[8:]
    if kind == "series":
        rows = samples.generate_series(2 * TRAINING_COUNT)
        rows[-3:] += 9
        return {"kind": kind}, rows[:TRAINING_COUNT], rows[TRAINING_COUNT:]
    if kind == "session":
        new = generate_sessions(100, 2) + generate_sessions(2, 3, ("open", "crash", "abort"))
        return {"session": r"job-\d+"}, generate_sessions(200, 1), new
    count = 120 if kind == "image" else TRAINING_COUNT
    parts = samples.generate_inliers(kind, count, 1), samples.generate_outliers(kind, 3)
    join = pd.concat if isinstance(parts[0], pd.DataFrame) else np.concatenate
    new = [*parts[0], *parts[1]] if isinstance(parts[0], list) else join(parts)
    options = {"kind": kind} | ({"steps": 40, "alpha": 0.02} if kind == "image" else {})
    return options, samples.generate_inliers(kind, count), new


def assess_with_each_thread_count(options, training, new):
    """Return the results of each pair of a thread count for fitting and one for scoring."""
    detectors, results = [], []
    for thread_count in 1, THREAD_COUNT:
        with use_threads_everywhere(thread_count):
            detectors.append(Detector(**options).fit(training))
    for thread_count in 1, THREAD_COUNT:
        with use_threads_everywhere(thread_count):
            results += [detector.assess(new) for detector in detectors]
    return results


@pytest.mark.parametrize("kind", sorted({*KINDS, "photo"}))
def test_verdicts_do_not_depend_on_the_thread_count(kind):
    expected, *results = assess_with_each_thread_count(*generate_case(kind))
    assert expected.flagged[-1] and expected.flagged[:-3].mean() < 0.1
    for result in results:
        np.testing.assert_array_equal(result.flagged, expected.flagged)


@pytest.mark.parametrize(("side", "contrast"), [(16, 0), (70, 0), (70, 1)])
def test_a_copy_of_identical_training_photos_passes_with_any_thread_count(side, contrast):
    photo = 90 + contrast * samples.generate_images(1, side=side) // 2
    defective = photo.copy()
    defective[:, 4:10, 4:10] = 0
    training, new = photo.repeat(8, 0), np.r_[photo, defective]
    for result in assess_with_each_thread_count(PHOTO_OPTIONS, training, new):
        assert result.flagged.tolist() == [False, True]
