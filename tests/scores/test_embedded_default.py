import numpy as np
import pytest

from oddbits.core.score import Choice, Examples
from oddbits.numerics.ranking import auroc
from oddbits.scores.embedded import build_embedding_score
from oddbits.scores.likelihood import Statistic

CHOICE = Choice("sequence", "pretrained", ("log_prob", "embedding"), "repeats")


def draw_evidence(seed, encoder_shift=0.0, other_shift=0.0, count=3_000):
    encoder, other = np.random.default_rng(seed).normal(size=(2, count))
    return {
        "dimensions": np.ones(count),
        "pretrained.log_prob": -encoder - encoder_shift,
        "other": other + other_shift,
    }


def test_either_member_detects_and_an_uninformative_one_costs_little():
    score = build_embedding_score(CHOICE, Statistic("other")).fit(Examples(draw_evidence(0)))
    inliers, outliers = draw_evidence(1), draw_evidence(2, encoder_shift=2.4)
    encoder_auroc = auroc(-inliers["pretrained.log_prob"], -outliers["pretrained.log_prob"])
    assert auroc(score(inliers), score(outliers)) > encoder_auroc - 0.005
    assert auroc(score(inliers), score(draw_evidence(3, other_shift=10))) > 0.99


def test_a_frequent_log_template_does_not_mask_its_numbers():
    kind_score = pytest.importorskip("oddbits.kinds.log.score").LogScore(
        Statistic("other"), "routine"
    )
    score = build_embedding_score(CHOICE, kind_score).fit(Examples(draw_evidence(0)))
    evidence = draw_evidence(1, count=2) | {
        "routine": np.ones(2),
        "numbers.surprisal": np.array([0.0, 9.0]),
        "severity.surprisal": np.zeros(2),
    }
    assert score(evidence).tolist() == [0, 9]
