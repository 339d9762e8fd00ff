import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from oddbits.calibration.conformal import Calibration
from oddbits.calibration.splits import select_holdout, split_folds, split_forward

SCORES = st.lists(st.integers(-5, 5) | st.floats(-1e6, 1e6), min_size=2, max_size=60)
GROUPS = st.lists(st.integers(0, 9), min_size=2, max_size=80).filter(lambda g: len(set(g)) > 1)


def build_calibration(scores):
    return Calibration.from_scores(np.asarray(scores, float), np.ones(len(scores)), "held-out")


@given(SCORES, st.floats(0.001, 0.999))
def test_at_most_alpha_is_flagged_whichever_sample_is_new(scores, alpha):
    scores, one = np.array(scores, float), np.ones(1)
    p_values = [
        build_calibration(np.delete(scores, new)).compute_p_values(scores[[new]], one)[0]
        for new in range(len(scores))
    ]
    assert np.mean(np.array(p_values) <= alpha) <= alpha


@given(SCORES, SCORES, st.floats(0.001, 0.999))
def test_thresholds_agree_with_p_values(scores, new, alpha):
    calibration, new = build_calibration(scores), np.array(new + scores, float)
    flagged = calibration.compute_p_values(new, np.ones(len(new))) <= calibration.clip_alpha(alpha)
    np.testing.assert_array_equal(flagged, new > calibration.compute_thresholds(alpha)[0])


def test_the_realised_rate_has_a_beta_distribution():
    rng = np.random.default_rng(0)
    rates = [
        1 - build_calibration(rng.random(99)).compute_thresholds(0.05)[0] for _ in range(1_000)
    ]
    assert stats.kstest(rates, stats.beta(5, 95).cdf).pvalue > 0.01


def test_alpha_holds_separately_for_short_and_long_samples():
    rng = np.random.default_rng(0)
    sizes = rng.choice([10.0, 1_000.0], 40_000)
    scores = rng.normal(size=len(sizes)) / np.sqrt(sizes)
    calibration = Calibration.from_scores(scores[:8_000], sizes[:8_000], "held-out")
    flagged = calibration.compute_p_values(scores, sizes) <= 0.05
    for size in 10, 1_000:
        assert flagged[sizes == size].mean() == pytest.approx(0.05, abs=0.012)


@given(GROUPS, st.integers(1, 80), st.integers(2, 10))
def test_splits_keep_groups_whole(groups, count, fold_count):
    groups, rng = np.array(groups), np.random.default_rng(0)
    masks = split_folds(groups, fold_count, rng)
    assert (np.sum(masks, 0) == 1).all()
    for mask in [select_holdout(groups, count, rng), *masks]:
        assert mask.any() and not mask.all()
        assert not set(groups[mask]) & set(groups[~mask])


def test_the_latest_samples_are_held_out():
    times = np.random.default_rng(0).permutation(100)
    holdout = select_holdout(np.arange(100), 30, np.random.default_rng(1), times)
    np.testing.assert_array_equal(holdout, times >= 70)


@given(GROUPS, st.integers(1, 80), st.integers(1, 5))
def test_forward_splits_train_only_on_earlier_groups(groups, count, fold_count):
    groups = np.array(groups)
    splits = split_forward(groups, groups, count, fold_count)
    assert np.sum([split.held_out for split in splits], 0).max() == 1
    assert splits[-1].held_out[groups.argmax()]
    for training, held_out in splits:
        assert groups[training].max() < groups[held_out].min()
