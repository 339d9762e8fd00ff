import json
from collections import Counter

import numpy as np
import pytest
import samples
from sklearn.metrics import average_precision_score, roc_auc_score

from oddbits import Detector, OddbitsError, compare
from oddbits.cli import run
from oddbits.models.context import Context

TRAIN, NORMAL = samples.generate_table(120), samples.generate_table(80, seed=1)
NEAR = samples.generate_table(60, seed=2).assign(weight=lambda rows: rows.weight + 6)


def test_metrics_match_separately_fitted_detectors():
    methods = ["auto", "likelihood", ("dose", {"variant": "svm"})]
    comparison = compare(
        TRAIN, NORMAL, NEAR, samples.generate_outliers("table", 9), methods=methods
    )
    by_method = {candidate.method: candidate for candidate in comparison.pairings}
    labels = np.arange(140) >= 80
    for label, candidate in by_method.items():
        options = {"variant": "svm"} if ":" in label else {}
        detector = Detector(method=label.partition(":")[0], options=options).fit(TRAIN)
        normal, near = detector.assess(NORMAL), detector.assess(NEAR)
        scores = np.concatenate([normal.score, near.score])
        assert candidate.foreign[0].auroc == pytest.approx(roc_auc_score(labels, scores))
        assert candidate.foreign[0].aupr == pytest.approx(average_precision_score(labels, scores))
        assert candidate.bits == pytest.approx(normal.model_bits.mean())
        assert candidate.foreign[0].bits == pytest.approx(near.model_bits.mean())
    assert set(by_method) == {"auto", "likelihood", "dose:variant=svm"}
    aurocs = [candidate.mean_auroc for candidate in comparison.pairings]
    assert aurocs == sorted(aurocs, reverse=True)


def test_methods_share_the_fits_and_runs_of_a_model(monkeypatch):
    call_counts, outliers = Counter(), samples.generate_outliers("text", 20)
    fit, statistics = Context.fit, Context.statistics

    def spy_fit(self, batch, space, training):
        call_counts[training.task] += 1
        return fit(self, batch, space, training)

    def spy_statistics(self, batch, names):
        call_counts["foreign"] += sum(b"q" in line or b"z" in line for line in batch)
        return statistics(self, batch, names)

    monkeypatch.setattr(Context, "fit", spy_fit)
    monkeypatch.setattr(Context, "statistics", spy_statistics)
    methods = ["likelihood", "complexity", "dose", "typicality", "general-ratio"]
    datasets = samples.generate_text(60), samples.generate_text(20, 1), outliers
    compare(*datasets, methods=["dose"], kind="text")
    expected = {"training context": call_counts["training context"], "training context@general": 1}
    call_counts.clear()
    compare(*datasets, methods=methods, kind="text", general=samples.generate_log(30))
    assert call_counts == expected | {"foreign": 2 * 20}


def test_default_methods_need_no_refit_and_skipped_candidates_are_noted():
    default_methods = {candidate.method for candidate in compare(TRAIN, NORMAL, NEAR).pairings}
    assert default_methods == {"auto", "likelihood", "complexity", "typicality", "dose"}
    comparison = compare(
        TRAIN, NORMAL, NEAR, models=["mixture", "marginal"], methods=["complexity", "dose"]
    )
    assert len(comparison.pairings) == 3
    assert comparison.notes == ["complexity does not work with marginal."]


@pytest.mark.parametrize(
    ("outliers", "settings", "message"),
    [
        ([], {}, "set of outliers"),
        ([NEAR[:1]], {}, "2 readable samples in foreign 1"),
        ([NEAR], {"methods": ["regret"]}, "regret works with vae"),
        ([NEAR], {"methods": ["general-ratio"]}, "--general"),
        ([NEAR], {"methods": [("dose", {"members": 2})]}, "no option 'members'"),
        ([NEAR], {"options": {"depth": 2}}, "'depth'"),
        ([NEAR], {"models": ["mixture", "auto"]}, "twice"),
        ([NEAR], {"models": ["mixture", "neighbours"], "methods": ["dose"]}, "with neighbours"),
    ],
)
def test_invalid_arguments_raise(outliers, settings, message):
    with pytest.raises(OddbitsError, match=message):
        compare(TRAIN, NORMAL, *outliers, **settings)


def test_command_prints_table_or_json_and_writes_report(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in {"train": TRAIN, "normal": NORMAL, "near": NEAR}.items():
        rows.to_csv(f"{name}.csv", index=False)
    command = ["compare", "train.csv", "normal.csv", "near.csv", "--method", "waic:members=2"]
    assert run([*command, "--json", "--tested", "50", "--report", "out.html"]) == 0
    comparison = json.loads(capsys.readouterr().out)
    (near,) = comparison["pairings"][0]["foreign"]
    assert comparison["foreign"] == [
        {"name": "near.csv", "measured": 50, "total": 60, "unreadable": 0}
    ]
    assert near["auroc_interval"][0] < near["auroc"] < near["auroc_interval"][1]
    assert "waic:members=2" in (tmp_path / "out.html").read_text(encoding="utf-8")
    assert run([*command, "--tested", "50"]) == 0
    assert f"waic:members=2  {near['auroc']:.3f}" in capsys.readouterr().out
    assert run([*command, "--report", "near.csv"]) == 2
