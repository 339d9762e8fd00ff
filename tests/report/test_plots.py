import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

from oddbits import report
from oddbits.report.plots import code_lengths, histograms, stacked_terms

VALUES = st.lists(st.floats(-1e30, 1e30) | st.just(np.nan), max_size=20)


@settings(max_examples=20)
@given(VALUES, VALUES)
def test_histogram_counts_every_finite_value(inliers, other):
    plot = histograms({"normal": inliers, "other": other}, "x")
    for values, bars in zip((inliers, other), plot.axes[0].patches, strict=True):
        assert bars.get_data().values.sum() == pytest.approx(100 * np.isfinite(values).any())


def test_extreme_value_does_not_collapse_the_histogram():
    inliers = np.random.default_rng(0).normal(size=500)
    axes = histograms({"a": inliers, "b": [0, 1e30]}, "x").axes[0]
    first, second = axes.patches
    assert "reaches 1e+30" in axes.get_xlabel()
    assert np.count_nonzero(first.get_data().values) > 6
    assert second.get_data().values[-1] == 50


def test_kl_is_stacked_on_entropy_and_both_are_labelled_as_bounds():
    axes = stacked_terms({"a": (3.0, 0.0), "b": (1.2, 0.3), "c": (1.0, None)}).axes[0]
    kl = axes.containers[1][1]
    assert (kl.get_x(), kl.get_width()) == pytest.approx((1.2, 0.3))
    labels = [text.get_text() for text in axes.texts]
    assert labels[1:] == ["b:  entropy ≤ 1.20,  KL ≥ 0.30", "c:  entropy ≤ 1.00,  KL unavailable"]


def test_reference_bits_are_x_and_model_bits_are_y():
    axes = code_lengths({"a": ([1, 2], [5, 7])}).axes[0]
    assert axes.collections[0].get_offsets().tolist() == [[5, 1], [7, 2]]


def test_names_are_not_parsed_as_math():
    name = "$x^$"
    plots = histograms({name: [1]}, name), stacked_terms({name: (1, 1)})
    assert all(plot._repr_png_().startswith(b"\x89PNG") for plot in plots)


def test_threshold_separates_flagged_samples(get_record):
    summary = get_record("table")
    (line,) = report.figures(summary)["score"].axes[0].lines
    assert np.array_equal(summary.subsample.score > line.get_xdata()[0], summary.subsample.flagged)


def test_diagnosis_has_four_figures(get_record):
    plots = report.figures(get_record("diagnosis"))
    assert set(plots) == {"terms", "likelihood", "score", "bits"}
    assert all(isinstance(plot, Figure) for plot in plots.values())


def test_plotting_changes_no_global_state():
    script = """
import sys, matplotlib
before = dict(dict.items(matplotlib.rcParams))
from oddbits.report.plots import histograms
histograms({"a": [1, 2]}, "x").to_png()
assert dict(dict.items(matplotlib.rcParams)) == before and "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
