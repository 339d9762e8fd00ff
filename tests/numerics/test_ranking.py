import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics

from oddbits.core.errors import OddbitsError
from oddbits.numerics.ranking import (
    auroc,
    compute_auroc_interval,
    compute_average_precision,
    compute_fpr_at_recall,
)

tied_scores = st.lists(st.integers(-4, 4), min_size=1, max_size=25)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(tied_scores, tied_scores, st.sampled_from([0.1, 0.5, 0.95, 1.0]))
def test_agrees_with_scikit_learn(inliers, outliers, recall):
    labelled = [0] * len(inliers) + [1] * len(outliers), inliers + outliers
    false_positives, true_positives, _ = metrics.roc_curve(*labelled, drop_intermediate=False)
    assert auroc(inliers, outliers) == pytest.approx(metrics.roc_auc_score(*labelled))
    assert compute_average_precision(inliers, outliers) == pytest.approx(
        metrics.average_precision_score(*labelled)
    )
    assert (
        compute_fpr_at_recall(inliers, outliers, recall)
        == false_positives[true_positives >= recall][0]
    )


def test_interval_uses_the_variance_over_all_pairs():
    rng = np.random.default_rng(0)
    inliers, outliers = rng.integers(0, 6, 30), rng.integers(2, 8, 20)
    wins = (np.sign(outliers[:, None] - inliers) + 1) / 2
    area = wins.mean()
    error = np.sqrt(wins.mean(0).var(ddof=1) / 30 + wins.mean(1).var(ddof=1) / 20)
    expected = stats.norm.interval(0.9, special.logit(area), error / (area * (1 - area)))
    assert compute_auroc_interval(inliers, outliers, 0.9) == pytest.approx(special.expit(expected))


@pytest.mark.parametrize("shift", [0.0, 2.5])
def test_interval_covers_the_true_area(shift):
    rng = np.random.default_rng(0)
    expected = stats.norm.cdf(shift / np.sqrt(2))
    intervals = [
        compute_auroc_interval(rng.normal(size=150), rng.normal(shift, size=80)) for _ in range(600)
    ]
    assert 0.92 < np.mean([low <= expected <= high for low, high in intervals]) < 0.98


def test_perfect_separation_of_few_samples_gives_a_wide_interval():
    assert compute_auroc_interval([0, 1], [2, np.inf]) == pytest.approx((0.025**0.5, 1))
    assert compute_auroc_interval([2, 3], [0, 1]) == pytest.approx((0, 1 - 0.025**0.5))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: auroc([], [1]), "empty"),
        (lambda: auroc([[1]], [1]), "1-D"),
        (lambda: compute_average_precision([0], [np.nan]), "outlier scores contain NaN"),
        (lambda: compute_auroc_interval([0], [1, 2]), "at least 2"),
        (lambda: compute_auroc_interval([0, 1], [1, 2], level=95), "level"),
        (lambda: compute_fpr_at_recall([0], [1], recall=0), "recall"),
    ],
)
def test_invalid_input_is_rejected(call, cause):
    with pytest.raises(OddbitsError, match=cause):
        call()
