"""The methods that require a particular neural model."""

__lazy_modules__ = ["oddbits.nn.jacobian"]

import numpy as np
import pytest

from oddbits import Detector
from oddbits.core.errors import OddbitsError
from oddbits.core.score import Choice, Examples
from oddbits.nn.jacobian import Jacobian, compute_spectrum
from oddbits.scores.lid import NegativeLid, compute_lid, estimate_pca_dimension, lid
from oddbits.scores.regret import regret

CHOICE = Choice("image", "p", (), "adaptive")


def test_linear_flow_with_one_small_singular_value_has_dimension_two():
    torch = pytest.importorskip("torch")
    rotation = torch.linalg.qr(torch.arange(9.0).view(3, 3) ** 2).Q
    matrix = rotation * torch.tensor([1, 1, 0.001])
    with torch.no_grad():
        spectrum = compute_spectrum(Jacobian(lambda z: z @ matrix.T, 10 * torch.eye(3)))
    np.testing.assert_allclose(compute_lid(spectrum.numpy(), 0.1), 2, atol=1e-3)


def generate_evidence(count, rank, log_prob=0.0, seed=0):
    """Return points in a 3-D subspace of 10-D space, with `rank` large singular values."""
    rng = np.random.default_rng(seed)
    values = np.where(np.arange(10) < rank, 1.0, 0.01) * rng.lognormal(0, 0.3, (count, 10))
    return {
        "p.spectrum": np.stack([values, np.ones_like(values)], 1),
        "p.coordinates": rng.normal(size=(count, 3)) @ rng.normal(size=(3, 10)),
        "p.log_prob": log_prob + rng.normal(size=count),
        "dimensions": np.full(count, 10.0),
    }


def test_threshold_matches_inlier_dimension_to_local_pca():
    inliers = generate_evidence(300, rank=5)
    assert estimate_pca_dimension(inliers["p.coordinates"]) == 3
    assert NegativeLid("p").fit(Examples(inliers))(inliers).mean() == pytest.approx(-3, abs=1e-3)


def test_lid_flags_low_dimension_or_low_likelihood():
    score = lid(CHOICE).fit(Examples(generate_evidence(300, rank=3)))
    max_inlier_score = score(generate_evidence(100, rank=3, seed=1)).max()
    assert score(generate_evidence(20, rank=1, log_prob=9)).min() > max_inlier_score
    assert score(generate_evidence(20, rank=3, log_prob=-9)).min() > max_inlier_score


def test_regret_variant_selects_statistic():
    assert regret(CHOICE, "encoder").needs == ("p.encoder_regret",)
    with pytest.raises(OddbitsError, match="posterior, encoder"):
        regret(CHOICE, "decoder")


@pytest.mark.parametrize(
    ("model", "method"), [("injective-flow", "reconstruction"), ("flow", "lid")]
)
def test_rows_that_violate_correlation_score_high(model, method):
    pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(240, 1)) + 0.05 * rng.normal(size=(240, 4))
    detector = Detector(model=model, method=method, alpha=0.05, steps=30).fit(rows[:200])
    inlier_scores, outlier_scores = (
        detector.assess(rows[200:] * signs).score for signs in (1, [1, -1, 1, -1])
    )
    assert np.mean(outlier_scores[:, None] > inlier_scores) > 0.8
