"""One result for each report, with markup in every string that comes from the user."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import samples
from html_parsing import MARKUP

from oddbits import Detector, report
from oddbits.analysis.compare.result import (
    CandidateResult,
    Comparison,
    DetectionMetrics,
    EvaluationSet,
)

collect_ignore = ["minimal_kind.py"]  # Importing it would register its kind for every test.


def add_markup(rows):
    names = [f"{MARKUP}{index}" for index in range(len(rows))]
    return rows.rename(columns={"weight": MARKUP}).assign(name=names)


@cache
def get_detector(kind):
    if kind == "table":
        return Detector(alpha=0.05, id="name").fit(add_markup(samples.generate_table(200)))
    if kind == "image":
        pytest.importorskip("torch")
    return Detector(kind, alpha=0.05, steps=20).fit(samples.generate_inliers(kind, 120))


def create_test_data(kind):
    inliers, outliers = (
        samples.generate_inliers(kind, 40, 1),
        samples.generate_outliers(kind, 20, 2),
    )
    if kind == "table":
        outliers.loc[0, "country"] = MARKUP
        return add_markup(pd.concat([inliers, outliers], ignore_index=True))
    if kind == "embedding":
        return pd.concat([inliers, outliers], ignore_index=True)
    if kind == "image":
        return np.concatenate([inliers, outliers])
    return [*inliers, *outliers, MARKUP]


def create_comparison():
    scores = np.arange(20.0)
    metrics = DetectionMetrics.from_scores(MARKUP, scores, scores + 10, 1.5, None)
    candidates = [CandidateResult("local", "auto", 3.0, 1.0, 0.1, [metrics])]
    candidates.append(
        CandidateResult("kde", "likelihood", None, 1.0, 0.1, [replace(metrics, bits=None)])
    )
    sets = EvaluationSet(MARKUP, 20, 20, 0), [EvaluationSet(MARKUP, 20, 30, 1)]
    return Comparison("image", 200, 100, *sets, candidates, [MARKUP])


RECORD_FACTORIES = {
    **{
        kind: lambda kind=kind: get_detector(kind).tally(
            create_test_data(kind), id="name" if kind == "table" else None
        )
        for kind in samples.KINDS
    },
    "diagnosis": lambda: get_detector("table").diagnose(create_test_data("table")),
    "check": lambda: get_detector("table").check(add_markup(samples.generate_table(60, 1))),
    "drift": lambda: get_detector("table").drift(create_test_data("table"), id="name"),
    "audit": lambda: Detector(id="name").audit(create_test_data("table")),
    "comparison": create_comparison,
}


@pytest.fixture(scope="session")
def get_record():
    """Return the score summary of a kind, or the result of another analysis of a table."""
    return cache(lambda name: RECORD_FACTORIES[name]())


@pytest.fixture(scope="session")
def get_html(get_record):
    return cache(lambda name: report.html(get_record(name)))


@pytest.fixture(params=RECORD_FACTORIES)
def any_html(request, get_html):
    return get_html(request.param)
