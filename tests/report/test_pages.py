import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import samples
from html_parsing import DISPLAYED_MARKUP, MARKUP, Document

from oddbits import Detector, OddbitsError, report, store
from oddbits.analysis.summary import TOP_SAMPLE_COUNT, ScoreSummary
from oddbits.cli import run
from oddbits.core.kind import Preview


def render_document(result):
    return Document(report.html(result))


def summarize_results(template, *results):
    summary = ScoreSummary(template.fitted, template.alpha)
    for result in results:
        summary.add_result(result)
    return summary


def test_report_has_no_scripts_or_external_resources(any_html):
    document = Document(any_html)
    assert len(document.find_elements("h1")) == 1
    assert not document.find_elements("script")
    for _, attributes in document.elements:
        assert not any(name.startswith("on") for name in attributes)
        assert all(attributes.get(link, "data:").startswith("data:") for link in ("src", "href"))
    assert not any(marker in document.text for marker in ("url(", "\x1b", "\u202e"))
    assert not {"nan", "None", "inf"} & set(document.text.split())


@pytest.mark.parametrize("name", ["table", "drift", "audit", "comparison"])
def test_user_text_is_escaped(get_html, name):
    assert DISPLAYED_MARKUP in Document(get_html(name)).text


@pytest.mark.parametrize("kind", samples.KINDS)
def test_flagged_samples_have_reasons_and_previews(get_record, get_html, kind):
    summary = get_record(kind)
    flagged, document = summary.most_foreign[summary.most_foreign.flagged], Document(get_html(kind))
    assert f"{summary.flagged} of {summary.items - summary.errors} samples flagged" in document.text
    assert len(document.find_elements("article")) == len(flagged) > 10
    assert flagged.reason[-1].replace(MARKUP, DISPLAYED_MARKUP) in document.text
    parts = flagged.preview[0].parts
    if kind == "image":
        assert np.array_equal(document.find_images("The image")[0], parts[..., 0])
        assert len(document.find_images("Where the image is unfamiliar")) == len(flagged)
    elif kind == "table":
        assert parts[0] in document.text
    else:
        assert "".join(parts) in document.text


def test_bounds_are_displayed_as_bounds(get_record, get_html):
    diagnosis = get_record("diagnosis")
    text = Document(get_html("diagnosis")).text
    assert diagnosis.verdict in text
    assert f"≤ {diagnosis.other.entropy.at_most:.3f}" in text
    assert f"≥ {diagnosis.other.kl.at_least:.3f}" in text


def test_undetected_corruptions_are_marked(get_record):
    result = get_record("check")
    first, second = result.corruptions[:2]
    corruptions = [
        replace(corruption, rates=replace(corruption.rates, detector=rate))
        for corruption, rate in ((first, 0), (second, 1))
    ]
    document = render_document(replace(result, corruptions=corruptions))
    assert "1 undetected corruption" in document.text
    assert document.find_elements("span").count({"class": "tag warning"}) == 1


def test_model_without_code_length_has_every_report():
    detector = Detector(model="kde", alpha=0.05).fit(samples.generate_table(100))
    outliers = samples.generate_outliers("table", 30)
    summary, diagnosis = detector.tally(outliers), detector.diagnose(outliers)
    assert np.isnan(summary.subsample.model_bits).all()
    documents = [
        render_document(result)
        for result in (summary, diagnosis, detector.check(samples.generate_table(40, 1)))
    ]
    assert "unavailable" in documents[1].text
    for document in documents:
        assert document.find_images("The detector’s score")
        assert not document.find_images("Model against reference")
        assert "nan" not in document.text.split()


def test_highest_scores_are_shown_if_nothing_is_flagged(get_record):
    summary = get_record("table")
    passed = replace(summary.subsample[~summary.subsample.flagged], alpha=0.0)
    text = render_document(summarize_results(summary, passed)).text
    assert f"None of {len(passed)} samples flagged" in text
    assert f"score {passed.score.max():.2f}" in text


def test_unreadable_samples_are_listed_even_without_others(get_record):
    text = render_document(summarize_results(get_record("dna"), get_record("dna").unreadable)).text
    assert "No sample could be read" in text
    assert "not DNA" in text


def test_report_of_a_million_rows_is_small(get_record):
    summary = get_record("table")
    chunk = summary.subsample[np.arange(100_000) % len(summary.subsample)]
    content = report.html(summarize_results(summary, *[chunk] * 10))
    assert "of 1,000,000 samples" in content
    assert len(content.encode()) < 1e6


RNG = np.random.default_rng(0)
LARGE_PREVIEWS = {
    "image": Preview(RNG.integers(256, size=(192, 192, 3), dtype=np.uint8), RNG.random((192, 192))),
    "row": Preview(np.full(5_000, "<" * 1_000), RNG.random(5_000), ["<" * 1_000] * 5_000),
    "text": Preview(np.full(400, "<" * 1_000), np.arange(400) % 2 * 9.0),
}


@pytest.mark.parametrize("layout", LARGE_PREVIEWS)
def test_report_of_large_previews_is_under_five_megabytes(get_record, layout):
    summary = get_record("table")
    top = summary.most_foreign[np.zeros(TOP_SAMPLE_COUNT, int)]
    long_texts, previews = (
        np.full(len(top), "\udc80<" * 100_000, object),
        np.full(len(top), LARGE_PREVIEWS[layout]),
    )
    content = report.html(
        summarize_results(summary, replace(top, id=long_texts, reason=long_texts, preview=previews))
    )
    assert len(content.encode()) < 5e6


def test_rendering_is_deterministic(get_record, get_html, tmp_path):
    report.write(get_record("table"), tmp_path / "a.html")
    assert (tmp_path / "a.html").read_bytes() == get_html("table").encode()


def test_failure_leaves_the_existing_file(get_record, tmp_path):
    (path := tmp_path / "a.html").write_text("old")
    with pytest.raises(OddbitsError, match="no report of a Result"):
        report.write(get_record("table").subsample, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_notebook_displays_the_report_in_a_frame(get_record):
    comparison = get_record("comparison")
    ((tag, frame),) = Document(report.show(comparison)._repr_html_()).elements
    assert (tag, frame["srcdoc"]) == ("iframe", report.html(comparison))


def test_notebook_displays_the_highest_scores_of_a_result(get_record):
    result = get_record("table").subsample
    document = Document(result._repr_html_())
    assert f"{result.flagged.sum()} of 60 flagged" in document.text
    assert f"{result.score.max():.3g}" in document.text
    assert "<script>" in document.text
    assert not document.find_elements("script")


@pytest.mark.parametrize("command", ["score", "diagnose", "check", "drift"])
def test_commands_write_reports(get_record, tmp_path, command):
    model, data, report_path = (tmp_path / name for name in ("m.oddbits", "new.txt", "r.html"))
    store.save(get_record("text").fitted, model)
    data.write_text("\n".join(samples.generate_text(30, 5)))
    assert run([command, str(model), str(data), "--report", str(report_path)]) == 0
    assert f"oddbits {command}" in Document(report_path.read_text("utf-8")).text


def test_subclass_of_a_result_uses_its_template(get_record):
    class CustomSummary(ScoreSummary):
        pass

    original = get_record("table")
    summary = CustomSummary(original.fitted, original.alpha)
    summary.add_result(original.subsample)
    assert "oddbits score" in render_document(summary).text


def test_third_party_kind_with_default_previews_has_every_report():
    # A subprocess keeps the kind out of the other tests' registry.
    subprocess.run([sys.executable, Path(__file__).with_name("minimal_kind.py")], check=True)
