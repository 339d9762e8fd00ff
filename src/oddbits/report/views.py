"""The template and the plots of each type of result."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from oddbits.analysis.audit import Audit
from oddbits.analysis.check import CheckResult
from oddbits.analysis.compare import Comparison
from oddbits.analysis.demo import Demo
from oddbits.analysis.diagnose import Diagnosis
from oddbits.analysis.drift import Drift
from oddbits.analysis.summary import ScoreSummary
from oddbits.core.errors import OddbitsError
from oddbits.core.result import Result
from oddbits.pipeline.samples import SampleScores
from oddbits.report.drift import plot_histories
from oddbits.report.plots import Plot, code_lengths, histograms, stacked_terms
from oddbits.report.timeline import plot_series

MAX_POINT_COUNT = 4_000

type Plots = dict[str, Plot]
type SampleSets = Mapping[str, SampleScores | Result]


class View(NamedTuple):
    template: str
    create_plots: Callable[[Any], Plots]


def figures(record: Any) -> Plots:
    """Return the plots of a report as matplotlib figures by name.

    `score` and `likelihood` are histograms, `bits` plots model against reference code lengths, and
    `terms` stacks entropy and KL. `series` draws a series with its events shaded. A plot is omitted
    if the model does not have its values.

    Args:
        record: The result of `tally`, `diagnose`, `check`, `drift`, `audit` or `compare`.
    """
    return get_view(record).create_plots(record)


def get_view(record: Any) -> View:
    """Return the view of a result, or raise `OddbitsError` if its type has none."""
    for record_type, view in VIEWS.items():
        if isinstance(record, record_type):
            return view
    raise OddbitsError(
        f"there is no report of a {type(record).__name__}; pass the result of `tally`, "
        "`diagnose`, `check`, `drift`, `audit` or `compare`"
    )


def _plot_score_summary(summary: ScoreSummary) -> Plots:
    fitted, subsample = summary.fitted, summary.subsample
    baseline = SampleScores.from_evidence(fitted, fitted.calibration_statistics)
    # There is one threshold for each length stratum, and none if `fdr` selects nothing.
    has_threshold = summary.alpha > 0 and not len(fitted.calibration.edges)
    threshold = fitted.calibration.compute_thresholds(summary.alpha)[0] if has_threshold else None
    plots = _plot_sets({"calibration": baseline, "this data": subsample}, threshold)
    if "bits" in plots:
        # A uniform subsample of a large batch may contain none of the outliers.
        top = summary.most_foreign
        added = top[top.flagged & ~np.isin(top.id, subsample.id)]
        flagged = Result.concatenate([subsample[subsample.flagged], added])
        plots["bits"] = _plot_code_lengths(
            {"calibration": baseline, "passed": subsample[~subsample.flagged], "flagged": flagged}
        )
    if summary.trace.row_count:
        names = [feature.name for feature in fitted.kind.drift_features]
        plots["series"] = plot_series(summary.trace, names)
    return plots


def _plot_drift(drift: Drift) -> Plots:
    return plot_histories(drift) | _plot_score_summary(drift.summary)


def _plot_diagnosis(diagnosis: Diagnosis, label: str = "this data") -> Plots:
    sets = {"calibration": diagnosis.normal, label: diagnosis.other}
    bounds = {
        name: (terms.entropy.at_most, terms.kl.at_least if terms.kl else None)
        for name, terms in sets.items()
    }
    samples = {name: terms.samples for name, terms in sets.items()}
    return {"terms": stacked_terms(bounds)} | _plot_sets(samples)


def _plot_audit(audit: Audit) -> Plots:
    ranking = audit.readable
    return _plot_sets(
        {"not flagged": ranking[~ranking.flagged], "flagged": ranking[ranking.flagged]}
    )


def _plot_check(result: CheckResult) -> Plots:
    by_effect = {"unmodified": [result.false_alarms.samples]}
    for corruption in result.corruptions:
        by_effect.setdefault(corruption.effect, []).append(corruption.rates.samples)
    return _plot_sets({effect: _concatenate_scores(parts) for effect, parts in by_effect.items()})


def _plot_sets(sets: SampleSets, threshold: float | None = None) -> Plots:
    """Compare sets of samples, of which the first holds the inliers."""
    scores = {name: samples.score for name, samples in sets.items()}
    plots = {"score": histograms(scores, "score (more anomalous →)", threshold)}
    surprisals = {
        name: samples.surprisal
        for name, samples in sets.items()
        if isinstance(samples, SampleScores) and samples.surprisal is not None
    }
    if np.isfinite(next(iter(sets.values())).model_bits).any():
        bits = {name: samples.model_bits for name, samples in sets.items()}
        plots["likelihood"] = histograms(bits, "model, bits/dim (less likely →)")
        plots["bits"] = _plot_code_lengths(sets)
    elif len(surprisals) == len(sets):
        plots["likelihood"] = histograms(surprisals, "−log₂ likelihood per dim (less likely →)")
    return plots


def _plot_code_lengths(sets: SampleSets) -> Plot:
    pairs = {}
    for name, samples in sets.items():
        stride = len(samples) // MAX_POINT_COUNT + 1
        pairs[name] = samples.model_bits[::stride], samples.reference_bits[::stride]
    return code_lengths(pairs)


def _concatenate_scores(parts: list[SampleScores]) -> SampleScores:
    surprisals = [part.surprisal for part in parts if part.surprisal is not None]
    columns = [[part.score, part.model_bits, part.reference_bits] for part in parts]
    score, model_bits, reference_bits = np.hstack(columns)
    surprisal = np.concatenate(surprisals) if surprisals else None
    return SampleScores(score, model_bits, reference_bits, surprisal)


VIEWS: dict[type, View] = {
    ScoreSummary: View("score.html", _plot_score_summary),
    Diagnosis: View("diagnose.html", _plot_diagnosis),
    CheckResult: View("check.html", _plot_check),
    Audit: View("audit.html", _plot_audit),
    Drift: View("drift.html", _plot_drift),
    Demo: View("demo.html", lambda demo: _plot_diagnosis(demo.diagnosis, "digits")),
    Comparison: View("compare.html", lambda _: {}),
}
