import json
import subprocess
import sys
from dataclasses import dataclass, fields, replace
from functools import cache

import numpy as np
import pytest
import samples
from PIL import Image
from scipy import stats

from oddbits import store
from oddbits.analysis import diagnose
from oddbits.analysis.diagnose import diagnose_dataset
from oddbits.cli import run
from oddbits.core.errors import OddbitsError
from oddbits.core.model import Likelihood, Training
from oddbits.core.options import ReadOptions
from oddbits.models.local import Local
from oddbits.models.mixture import Mixture
from oddbits.pipeline import DetectorConfig, fit_detector, score_all

STEPS = 30


@cache
def get_fitted(kind, model="auto", method="likelihood"):
    config = DetectorConfig(kind, model, method, training=Training(steps=STEPS))
    return fit_detector(samples.generate_inliers(kind, 300), config, ReadOptions())


def diagnose_to_json(detector, data, **read_options):
    """Return the diagnosis as parsed JSON, asserting that it prints and contains no NaN."""
    result = diagnose_dataset(detector, data, ReadOptions(**read_options), STEPS)
    assert result.verdict in str(result)
    return json.loads(json.dumps(result.to_dict(), allow_nan=False))


def draw_rounded_gaussian(scale, count, seed):
    return np.random.default_rng(seed).normal(0, scale, (count, 8)).round()


def test_bounds_are_valid_and_tight_for_known_entropy():
    detector = fit_detector(
        draw_rounded_gaussian(20, 2_000, 0), DetectorConfig(method="likelihood"), ReadOptions()
    )
    result = diagnose_to_json(detector, draw_rounded_gaussian(8, 2_000, 1))
    entropy = stats.norm(scale=8).entropy() / np.log(2)
    kl = (0.4**2 - 1 - 2 * np.log(0.4)) / 2 / np.log(2)
    other = result["other"]
    assert entropy <= other["entropy_upper"] <= 1.05 * entropy
    assert 0.8 * kl <= other["kl_lower_confident"] < other["kl_lower"]
    assert other["entropy_upper"] + other["kl_lower"] == pytest.approx(other["cross_entropy"])
    assert result["mu"] == pytest.approx(result["normal"]["cross_entropy"] - other["cross_entropy"])
    assert 0.3 < result["failure_lower_bound"] <= 1 - result["likelihood_auroc"]
    assert "bits/dim, yet raw likelihood prefers it" in result["verdict"]


@pytest.mark.parametrize("kind", [kind for kind in samples.KINDS if kind != "embedding"])
def test_outliers_have_positive_kl_under_every_model_with_a_code_length(kind):
    result = diagnose_to_json(get_fitted(kind), samples.generate_outliers(kind, 150))
    assert result["other"]["kl_lower_confident"] > 0.1
    assert result["other"]["entropy_upper"] < result["other"]["cross_entropy"]
    assert result["failure_lower_bound"] is None and result["mu"] < 0
    assert result["detector_auroc"] > 0.95


@pytest.mark.parametrize("kind", ["table", "text", "dna"])
@pytest.mark.parametrize("copy_count", [1, 8])
def test_inliers_have_no_kl_even_if_duplicated(kind, copy_count):
    data = samples.generate_inliers(kind, 60, seed=1)
    data = data.loc[data.index.repeat(copy_count)] if kind == "table" else data * copy_count
    result = diagnose_to_json(get_fitted(kind), data)
    assert result["other"]["kl_lower_confident"] == 0 <= result["other"]["kl_lower"] < 0.02
    assert "do not show a divergence" in result["verdict"]
    assert any("are distinct" in note for note in result["notes"]) == (copy_count > 1)


@pytest.mark.parametrize(("kind", "shuffle"), [("table", False), ("table", True), ("dna", False)])
def test_inliers_have_no_kl_with_near_duplicates(kind, shuffle):
    rng = np.random.default_rng(0)
    data = samples.generate_inliers(kind, 20, seed=1)
    if kind == "table":
        data = data.loc[data.index.repeat(30)].reset_index(drop=True)
        data[["height", "weight"]] += rng.normal(0, 0.2, (600, 2)).round(1)
        data = data.sample(frac=1, random_state=0) if shuffle else data
    else:
        data = [f"{read[:i]}A{read[i + 1 :]}" for read in data for i in rng.integers(100, size=30)]
    assert diagnose_to_json(get_fitted(kind), data)["other"]["kl_lower_confident"] == 0


@pytest.mark.parametrize("column_count", [1, 2, 4])
def test_sorting_changes_the_bound_by_under_ten_percent(column_count):
    columns = ["weight", "height", "visits", "country"][:column_count]
    detector = fit_detector(samples.generate_table(300)[columns], DetectorConfig(), ReadOptions())
    rows = samples.generate_outliers("table", 300)[columns]
    unordered, ordered = (
        diagnose_to_json(detector, data)["other"]["entropy_upper"]
        for data in (rows, rows.sort_values("weight"))
    )
    assert ordered == pytest.approx(unordered, rel=0.1)


def test_duplicates_of_evaluated_samples_are_excluded_from_the_fit(monkeypatch):
    monkeypatch.setattr(diagnose, "MAX_EVALUATION_COUNT", 30)
    result = diagnose_to_json(get_fitted("dna"), samples.generate_dna(400, seed=1) * 2, sample=600)
    assert (result["items"], result["other"]["items"]) == (800, 30)
    assert result["other"]["entropy_upper_confident"] > stats.entropy([3, 7, 7, 3], base=2)


def test_slow_model_is_fitted_once_on_disjoint_samples(monkeypatch):
    detector, training_batches, fit_local = get_fitted("image"), [], Local.fit

    def spy_fit(model, batch, *rest):
        training_batches.append(batch)
        return fit_local(model, batch, *rest)

    monkeypatch.setattr(Local, "fit", spy_fit)
    result = diagnose_dataset(detector, samples.generate_images(400, seed=1), ReadOptions(), STEPS)
    (training_batch,) = training_batches
    bits = score_all(detector, training_batch, ReadOptions(), 0).model_bits
    assert len(bits) == len(result.other.samples) == 200
    assert len(np.unique([*bits, *result.other.samples.model_bits])) > 390


def test_sequences_are_weighted_by_length():
    reads = ["A" * 900, *samples.generate_dna(9, seed=1)]
    result = diagnose_dataset(get_fitted("dna"), reads, ReadOptions()).other
    bits = np.average(result.samples.model_bits, weights=[len(read) for read in reads])
    assert result.cross_entropy.value == pytest.approx(bits)


@pytest.mark.parametrize("count", [1, 200])
def test_one_distinct_sample_gives_no_confidence_bound(count):
    result = diagnose_to_json(get_fitted("dna"), ["A" * 100] * count)
    assert result["other"]["kl_lower_confident"] == 0 < result["other"]["kl_lower"]
    assert result["other"]["cross_entropy_interval"] == [None, None]
    assert "too few distinct samples" in result["notes"][0]


def test_extreme_cells_give_finite_values():
    rows = samples.generate_outliers("table", 100)
    rows.loc[:2, "height"], rows.loc[3, "country"] = [1e300, np.inf, np.nan], "FR"
    assert diagnose_to_json(get_fitted("table"), rows)["other"]["kl_lower_confident"] > 0.1


@dataclass(eq=False)
class InexactMixture(Mixture):
    likelihood_type: str = "exact"

    def likelihood(self, form):
        return Likelihood(self.likelihood_type)


@pytest.mark.parametrize("likelihood_type", ["lower bound", "unnormalised", "manifold"])
def test_inexact_likelihood_omits_kl(likelihood_type):
    exact, rows = get_fitted("table"), samples.generate_outliers("table", 100)
    inexact = InexactMixture(
        **{item.name: getattr(exact.sources["mixture"], item.name) for item in fields(Mixture)}
    )
    sources = exact.sources | {"mixture": replace(inexact, likelihood_type=likelihood_type)}
    expected, result = (
        diagnose_to_json(exact, rows),
        diagnose_to_json(replace(exact, sources=sources), rows),
    )
    other = result["other"]
    assert other["kl_lower"] is other["cross_entropy"] is result["ratio"] is None
    bound = expected["other"]["cross_entropy"] if likelihood_type == "lower bound" else None
    assert other["cross_entropy_upper"] == bound
    assert other["entropy_upper"] == expected["other"]["entropy_upper"]
    assert result["likelihood_auroc"] == expected["likelihood_auroc"]
    assert "KL is unavailable" in result["notes"][0] and "divergence" not in result["verdict"]


def test_model_without_likelihood_gives_entropy_and_auroc():
    result = diagnose_to_json(
        get_fitted("table", "neighbours", "auto"), samples.generate_outliers("table", 100)
    )
    assert result["mu"] is result["likelihood_auroc"] is result["other"]["kl_lower"] is None
    assert result["other"]["entropy_upper"] > 0 and result["detector_auroc"] > 0.9


def test_unreadable_samples_are_counted_and_raise_if_all(tmp_path):
    (tmp_path / "broken.png").write_bytes(b"not an image")
    with pytest.raises(OddbitsError, match="could be read"):
        diagnose_to_json(get_fitted("image"), tmp_path)
    Image.fromarray(samples.generate_images(1)[0, ..., 0]).save(tmp_path / "valid.png")
    result = diagnose_to_json(get_fitted("image"), tmp_path)
    assert (result["items"], result["errors"]) == (1, 1)


@pytest.fixture
def input_paths(tmp_path):
    store.save(get_fitted("table"), tmp_path / "model.oddbits")
    samples.generate_outliers("table", 100).to_csv(tmp_path / "rows.csv", index=False)
    return [str(tmp_path / "model.oddbits"), str(tmp_path / "rows.csv")]


def test_command_matches_the_function_and_writes_a_report(input_paths, tmp_path, capsys):
    assert run(["diagnose", *input_paths, "--json", "--report", str(tmp_path / "page.html")]) == 0
    assert json.loads(capsys.readouterr().out) == diagnose_to_json(
        get_fitted("table"), input_paths[1]
    )
    assert "KL divergence from the model is at least" in (tmp_path / "page.html").read_text(
        encoding="utf-8"
    )
    assert run(["diagnose", *input_paths, "--report", input_paths[1]]) == 2


def test_tables_do_not_import_torch(input_paths):
    code = (
        "import sys; from oddbits.cli import run;"
        "sys.exit(any(run([c, *sys.argv[1:]]) for c in ('diagnose', 'check'))"
        " or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, *input_paths], check=True, capture_output=True)
