"""The false-alarm rate, by simulation of whole fits."""

import numpy as np
import pandas as pd
import pytest
import samples
from scipy.signal import lfilter

from oddbits import Detector


def measure_flag_rate(generate, fit_count, alpha=0.05, **settings):
    """Return the mean flagged fraction. `generate` returns training data and test data."""
    pairs = (generate(np.random.default_rng(seed)) for seed in range(fit_count))
    detector = Detector(alpha=alpha, **settings)
    return np.mean([detector.fit(training).assess(new).flagged.mean() for training, new in pairs])


def test_cross_fitted_rows():
    assert (
        0.025
        < measure_flag_rate(lambda rng: np.split(rng.normal(size=(1_200, 8)), [200]), 12)
        < 0.06
    )


def test_held_out_images():
    def generate(rng):
        return np.split(samples.generate_images(500, rng.integers(999), side=8), [200])

    assert 0.04 < measure_flag_rate(generate, 4, alpha=0.1, steps=20) < 0.13


def test_duplicates_do_not_inflate_the_rate():
    def generate(rng):
        return rng.normal(size=(120, 6)).repeat(3, 0), rng.normal(size=(500, 6))

    assert measure_flag_rate(generate, 6) < 0.075


def test_a_heavily_oversampled_minority_does_not_inflate_the_rate():
    def generate(rng):
        rows = rng.normal(size=(700, 4))
        return rng.permutation(np.r_[rows[:200], rows[:10].repeat(40, 0)]), rows[200:]

    assert measure_flag_rate(generate, 4) < 0.075


def test_naturally_frequent_rows_are_not_flagged():
    def generate(rng):
        rows = pd.DataFrame({name: rng.choice([*"xyz"], 900, p=[0.5, 0.3, 0.2]) for name in "ab"})
        return rows[:400], rows[400:]

    assert measure_flag_rate(generate, 6, alpha=0.01) <= 0.01


@pytest.mark.parametrize("noise", [0.01, 0.1])
def test_shuffled_near_duplicates_do_not_inflate_the_rate(noise):
    def generate(rng):
        rows = rng.normal(size=(150, 6)).repeat(3, 0) + rng.normal(0, noise, (450, 6))
        return rng.permutation(rows), rng.normal(size=(500, 6))

    assert 0.02 < measure_flag_rate(generate, 4) < 0.075


def test_near_duplicate_images_do_not_inflate_the_rate():
    def generate(rng):
        frames = samples.generate_images(100, rng.integers(999), side=8).repeat(3, 0)
        frames = (frames + rng.integers(-2, 3, frames.shape)).clip(0, 255).astype(np.uint8)
        return rng.permutation(frames), samples.generate_images(300, 1_000, side=8)

    assert measure_flag_rate(generate, 3, model="kde", method="likelihood") < 0.08


def test_a_table_with_more_columns_than_rows_keeps_the_rate():
    def generate(rng):
        return np.split(rng.normal(size=(260, 100)), [60])

    assert 0.1 < measure_flag_rate(generate, 3, alpha=0.2, model="neighbours") < 0.3


def test_serially_correlated_rows_are_calibrated_forward():
    def generate(rng):
        return np.split(lfilter([1], [1, -0.9], rng.normal(size=(1_700, 6)), 0)[100:], [600])

    assert measure_flag_rate(generate, 4) < 0.075
    fitted = Detector().fit(generate(np.random.default_rng(0))[0]).fitted_
    assert fitted.calibration.scheme == "forward"


def test_independent_rows_sorted_by_class_are_not_treated_as_dependent():
    rows = np.random.default_rng(0).normal(size=(300, 4)) + 5 * np.arange(3).repeat(100)[:, None]
    fitted = Detector().fit(rows).fitted_
    assert (fitted.dependence, len(fitted.calibration)) == ([], 300)


def test_a_group_column_calibrates_for_new_groups():
    def generate_patients(rng, count):
        rows = rng.normal(size=(count, 4)).repeat(8, 0) + rng.normal(0, 0.3, (8 * count, 4))
        return pd.DataFrame(rows, columns=[*"abcd"]).assign(who=np.arange(count).repeat(8))

    def generate(rng):
        return generate_patients(rng, 60), generate_patients(rng, 100)

    assert measure_flag_rate(generate, 4, group="who") < 0.12


@pytest.mark.parametrize("kind", ["image", "table"])
def test_identical_samples_pass_and_any_other_is_flagged(kind):
    one, other = (np.asarray(samples.generate_images(1, seed)) for seed in (0, 1))
    if kind == "table":
        one, other = one[:, 0, :, 0], other[:, 0, :, 0]
    detector = Detector(alpha=0.05, steps=10).fit(one.repeat(60, 0))
    assert not detector.assess(one).flagged.any()
    assert detector.assess(np.concatenate([one.repeat(20, 0), other])).flagged.nonzero() == ([20],)


@pytest.mark.parametrize(("column_count", "scale"), [(1, 1.0), (2, 1.0), (3, 0.6)])
def test_rows_on_a_lattice_keep_the_rate_in_every_fit(column_count, scale):
    for seed in range(3):
        rows = np.random.default_rng(seed).normal(0, scale, (5_000, column_count)).round()
        detector = Detector(random_state=seed).fit(rows[:2_000])
        p_values = detector.assess(rows[2_000:]).p_value
        assert np.mean(p_values <= 0.01) < 0.018 and np.mean(p_values <= 0.05) < 0.07
        assert detector.assess(np.full((1, column_count), 7.0)).flagged.all()
