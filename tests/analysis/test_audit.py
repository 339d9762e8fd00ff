import json
import os

import numpy as np
import pandas as pd
import pytest
import samples

from oddbits import Detector, OddbitsError
from oddbits.analysis import audit
from oddbits.numerics.ranking import auroc
from oddbits.pipeline import FittedDetector


def create_dataset(kind, inlier_count=200, outlier_count=1):
    parts = (
        samples.generate_inliers(kind, inlier_count),
        samples.generate_outliers(kind, outlier_count, seed=1),
    )
    if isinstance(parts[0], pd.DataFrame):
        return pd.concat(parts)
    return np.concatenate(parts) if kind == "image" else parts[0] + parts[1]


@pytest.mark.parametrize("kind", samples.KINDS)
def test_every_sample_is_ranked_once_with_the_outlier_first(kind):
    result = Detector(kind, steps=10).audit(create_dataset(kind), top=8)
    ranking = result.ranking
    assert sorted(ranking.id) == list(range(201))
    assert (np.diff(ranking.score) <= 0).all()
    assert ranking.id[0] == 200
    assert ranking.flagged.tolist() == [True] * 8 + [False] * 193
    assert all(ranking.reason[:8])
    assert all(preview is not None for preview in ranking.preview[:8])
    assert ranking.p_value[-1] == 1
    assert "No false-alarm rate is guaranteed" in json.dumps(result.to_dict(), allow_nan=False)


def test_trimming_improves_the_ranking_of_clustered_outliers(monkeypatch):
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(size=(600, 2)), rng.normal(3, 0.4, size=(18, 2))])

    def compute_auroc():
        ranking = Detector().audit(rows).ranking
        return auroc(ranking.score[ranking.id < 600], ranking.score[ranking.id >= 600])

    trimmed_auroc = compute_auroc()
    monkeypatch.setattr(audit, "TRIMMED_FRACTION", 0)
    assert trimmed_auroc > compute_auroc() + 0.01


def test_unreadable_and_unsampled_inputs_are_ranked():
    lines = [None, *create_dataset("text", 300, 4), None]
    result = Detector("text", sample=100).audit(lines)
    assert sorted(result.ranking.id) == list(range(306))
    assert set(result.ranking.id[:4]) == {301, 302, 303, 304}
    assert result.unreadable.id.tolist() == [0, 305]
    assert result.unreadable.flagged.all()
    assert "Could not read 2, first 0: no text" in str(result)


def test_too_few_samples_raise():
    with pytest.raises(OddbitsError, match="audit needs at least"):
        Detector().audit(samples.generate_table(12))


@pytest.fixture
def fit_log(monkeypatch):
    """Record the training set of each detector, and the chunks that each one scores."""
    training_sets, scored_chunks = {}, []
    prepare_fit, score_chunk = audit.prepare_fit, FittedDetector.score_chunk

    def spy_prepare_fit(*arguments):
        training_set, fit_rows = prepare_fit(*arguments)

        def spy_fit_rows(mask):
            fitted = fit_rows(mask)
            training_sets[fitted] = training_set[mask]
            return fitted

        return training_set, spy_fit_rows

    def spy_score_chunk(fitted, chunk, *arguments, **options):
        scored_chunks.append((training_sets[fitted], chunk))
        return score_chunk(fitted, chunk, *arguments, **options)

    monkeypatch.setattr(audit, "prepare_fit", spy_prepare_fit)
    monkeypatch.setattr(FittedDetector, "score_chunk", spy_score_chunk)
    return scored_chunks


def test_no_sample_is_scored_by_a_detector_fitted_on_it_or_a_duplicate(fit_log):
    rows = np.random.default_rng(0).normal(size=(120, 3))
    Detector().audit(np.vstack([rows, rows[:10]]))
    assert len({id_ for _, chunk in fit_log for id_ in chunk.ids}) == 130
    for training_set, chunk in fit_log:
        assert not set(map(bytes, training_set.batch)) & set(map(bytes, chunk.batch))


def write_fasta(path, record_count):
    records = ("".join(samples.generate_dna(50, seed)) for seed in range(record_count))
    path.write_text("".join(f">r{index}\n{bases}\n" for index, bases in enumerate(records)))
    return path


def test_no_fasta_record_is_scored_by_a_detector_fitted_on_its_fragments(fit_log, tmp_path):
    Detector().audit(write_fasta(tmp_path / "contigs.fa", 10))
    assert len({id_ for _, chunk in fit_log for id_ in chunk.ids}) == 10
    for training_set, chunk in fit_log:
        assert len(training_set.ids) > len(set(training_set.ids))
        assert not set(training_set.ids) & set(chunk.ids)


def test_one_fasta_record_cannot_be_split(tmp_path):
    with pytest.raises(OddbitsError, match="each record"):
        Detector().audit(write_fasta(tmp_path / "genome.fa", 1))


@pytest.mark.parametrize("top", [-5, 0, 2.5])
def test_invalid_top_raises(top):
    with pytest.raises(OddbitsError, match="top must be an integer of at least 1"):
        Detector().audit(samples.generate_table(100), top=top)


def test_named_pipe_raises_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "rows.csv")
    with pytest.raises(OddbitsError, match="not a pipe"):
        Detector().audit(tmp_path / "rows.csv")


@pytest.mark.parametrize("seed", range(3))
def test_an_unusual_number_is_scored_by_a_detector_that_excludes_its_line(seed):
    lines = [f"INFO worker {index} finished with exit code 0" for index in range(300)]
    lines[7] = "INFO worker 7 finished with exit code 137"
    ranking = Detector("log", random_state=seed).audit(lines).ranking
    assert ranking.id[0] == 7 and ranking.score[0] > ranking.score[1]


def test_a_repeated_default_value_outranks_a_heavy_tail():
    rng = np.random.default_rng(0)
    weights = rng.lognormal(5, 0.5, 1500).clip(50).round()
    rows = np.column_stack(
        [weights, weights / 4 + rng.normal(20, 2, 1500), rng.lognormal(size=1500)]
    )
    rows[:10, 0] = 0
    ranking = Detector().audit(rows.round(1), top=25).ranking
    assert np.sum(ranking.id[ranking.flagged] < 10) == 10
