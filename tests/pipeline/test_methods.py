"""Methods end to end: what is trained for them, and which pairings are accepted."""

import numpy as np
import pytest
import samples

from oddbits import Detector, OddbitsError, compare, load
from oddbits.analysis.catalog import Catalog
from oddbits.core.kind import KINDS
from oddbits.core.model import MODELS, Training
from oddbits.core.options import ReadOptions
from oddbits.core.score import METHODS
from oddbits.io.images.color import convert_channels
from oddbits.numerics.ranking import auroc
from oddbits.pipeline.models import Trainer
from oddbits.pipeline.plan import DetectorConfig, FitPlan
from oddbits.scores.likelihood import Ratio

EVERY_FORM = ["background-ratio", "complexity", "general-ratio", "typicality", "waic", "dose"]
CASES = [
    *((kind, method) for kind in ("image", "table", "text") for method in EVERY_FORM),
    *[("image", "gram"), ("image", "local-ratio"), ("text", "local-ratio")],
]


def generate_general_set(kind):
    """Generate data that covers both the inliers and the outliers."""
    if kind != "table":
        return samples.generate_outliers(kind, 80, seed=5)
    table = samples.generate_table(200, seed=5)
    return table.assign(weight=np.random.default_rng(0).uniform(0, 200, 200).round(1))


@pytest.mark.parametrize(("kind", "method"), CASES)
def test_a_method_detects_obvious_outliers_and_can_be_saved(kind, method, tmp_path):
    if kind == "image":
        pytest.importorskip("torch")
    general = generate_general_set(kind) if method == "general-ratio" else None
    detector = Detector(kind, method=method, alpha=0.1, general=general, steps=25)
    detector.fit(samples.generate_inliers(kind, 100)).save(tmp_path / "model")
    outliers = samples.generate_outliers(kind, 30, seed=2)
    if (kind, method) == (
        "table",
        "complexity",
    ):  # It detects unusual combinations, not unusual cells.
        outliers = samples.generate_table(30, seed=2).assign(weight=lambda rows: 140 - rows.weight)
    scores = detector.assess(outliers).score
    assert load(tmp_path / "model").assess(outliers).score == pytest.approx(scores)
    assert auroc(detector.assess(samples.generate_inliers(kind, 60, seed=1)).score, scores) > 0.7


def fit_models(kind_name, data, *models, model, general_batch=None):
    kind, training_set = KINDS[kind_name].fit(data, ReadOptions())
    trainer = Trainer(kind, Training(steps=20), general_batch)
    return training_set.batch, trainer.fit_models(dict.fromkeys(models, model), training_set.batch)


def test_the_background_of_independent_bases_is_the_mutated_distribution():
    names = "context", "context@background=0.0", "context@background=0.3"
    batch, models = fit_models(
        "dna", samples.generate_dna(600), *names, model=MODELS["context"](order=0)
    )
    plain, unmutated, background = (
        np.exp(models[name].statistics(batch[:1], ["terms"])["terms"][0]) for name in names
    )
    assert (plain == unmutated).all()
    assert background == pytest.approx(0.7 * plain + 0.3 * (1 - plain) / 3, abs=0.006)


def test_the_local_ratio_vanishes_for_a_chain_within_the_horizon_and_is_the_kl_beyond_it():
    rng = np.random.default_rng(0)
    steps = rng.choice(4, (1200, 100), p=[0.7, 0.1, 0.1, 0.1])
    gain = np.log(4) + 0.7 * np.log(0.7) + 0.3 * np.log(0.1)
    reads = ["".join(read) for read in np.array([*"ACGT"])[steps.cumsum(1) % 4]]
    for horizon, expected in [(1, 0), (0, -gain)]:
        options = {"order": 2, "horizon": horizon}
        detector = Detector("dna", "context", "local-ratio", options=options).fit(reads[:1000])
        assert detector.assess(reads[1000:]).score.mean() == pytest.approx(expected, abs=0.02)


def test_ensemble_members_differ_for_a_deterministic_model():
    names = "context", "context@2", "context@3"
    batch, models = fit_models("text", samples.generate_text(60), *names, model=MODELS["context"]())
    totals = {models[name].statistics(batch, ["log_prob"])["log_prob"].sum() for name in names}
    assert len(totals) == 3


def test_the_outlier_loss_lowers_the_likelihood_of_the_general_set():
    pytest.importorskip("torch")
    names, general_batch = (
        ("local@general", "local@tuned=0.0", "local@tuned=50.0"),
        generate_general_set("image") // 4,
    )
    _, models = fit_models(
        "image",
        samples.generate_images(60),
        *names,
        model=MODELS["local"](),
        general_batch=general_batch,
    )
    general, tuned, penalized = (
        models[name].statistics(general_batch, ["log_prob"])["log_prob"].mean() for name in names
    )
    assert general > tuned > penalized


@pytest.mark.parametrize("model", ["ebm", "injective-flow"])
def test_the_outlier_loss_is_refused_before_any_data_is_read(model):
    options = {"start": "general", "outlier_weight": 1}
    detector = Detector("image", model, "general-ratio", options=options, general="nowhere")
    with pytest.raises(OddbitsError, match="needs a normalised likelihood"):
        detector.fit("nowhere")


def test_the_penalty_shrinks_a_background_network():
    pytest.importorskip("torch")
    names = "local@background=0.1,0", "local@background=0.1,10"
    _, models = fit_models("image", samples.generate_images(60), *names, model=MODELS["local"]())
    free, penalised = (sum((w**2).sum() for w in models[n].weights.values()) for n in names)
    assert penalised < 0.9 * free


def test_an_untrained_reference_needs_no_general_set():
    lines, options = samples.generate_text(60), {"reference": "repeats"}
    general = Detector("text", method="general-ratio", alpha=0.1, options=options).fit(lines)
    complexity = Detector("text", method="complexity", alpha=0.1).fit(lines)
    assert (general.assess(lines).score == complexity.assess(lines).score).all()


@pytest.mark.parametrize(
    ("kind", "model", "method", "options", "message"),
    [
        ("image", "local", "general-ratio", {}, "--general"),
        ("image", "local", "regret", {}, "no regret.*works with auto, .*; regret works with vae$"),
        ("image", "png", "waic", {}, "never trained"),
        ("image", "kde", "complexity", {}, "kernel estimate.*works with auto, .*likelihood"),
        ("table", "kde", "complexity", {}, "kernel estimate.*complexity works with .*mixture"),
        ("image", "injective-flow", "local-ratio", {}, "manifold.*works with .*reconstruction"),
        ("image", "pretrained", "complexity", {}, "density of embeddings"),
        ("image", "local", "general-ratio", {"reference": "kde"}, "^kde is a kernel estimate"),
        ("table", "mixture", "local-ratio", {}, "no neighbours"),
        ("table", "mixture", "complexity", {"codec": "png"}, "^png does not take table"),
        ("table", "mixture", "general-ratio", {"start": "general"}, "fine-tuned"),
        ("text", "codon", "auto", {}, "does not take text data; use context"),
        ("text", "context", "waic", {"size": 3}, "no option 'size'; they have order, members"),
    ],
)
def test_an_incompatible_pairing_names_its_cause(kind, model, method, options, message):
    with pytest.raises(OddbitsError, match=message):
        FitPlan.build(KINDS[kind], DetectorConfig(kind, model, method, options))


def test_a_stored_detector_with_a_refused_ratio_keeps_its_scores(tmp_path, monkeypatch):
    rows = samples.generate_table(100)
    with monkeypatch.context() as patch:
        patch.setattr("oddbits.models.kde.Kde.incomparable_density", "")
        detector = Detector(model="kde", method="complexity", alpha=0.1).fit(rows)
    detector.save(tmp_path / "model")
    assert (load(tmp_path / "model").assess(rows).score == detector.assess(rows).score).all()


def test_compare_reports_the_entropy_gap_that_each_reference_cancels():
    training, inliers, outliers = (
        samples.generate_text(80),
        samples.generate_text(30, 1),
        samples.generate_outliers("text", 30),
    )
    comparison = compare(training, inliers, outliers, methods=["complexity", "dose"], kind="text")
    gaps = {result.method: result.foreign[0].entropy_gap for result in comparison.pairings}
    detector = Detector("text", method="complexity", alpha=0.1).fit(training)
    first, second = detector.assess(inliers), detector.assess(outliers)
    for name, gap in vars(gaps["complexity"]).items():
        assert gap == pytest.approx(getattr(first, name).mean() - getattr(second, name).mean())
    assert gaps["dose"] is None
    assert "cancelled" in str(comparison)


def test_a_secondary_model_takes_qualified_options():
    def plan(**options):
        return FitPlan.build(
            KINDS["image"], DetectorConfig("image", "flow", "local-ratio", options)
        )

    assert plan(**{"local.width": 8}).models["local"].width == 8
    with pytest.raises(OddbitsError, match=r"vae\.latents"):
        plan(**{"vae.latents": 8})


def test_a_qualified_option_does_not_overwrite_the_reference_model():
    config = DetectorConfig("text", "context", "local-ratio", {"context.order": 4})
    models = FitPlan.build(KINDS["text"], config).models
    assert (models["context"].order, models["context@order=1"].order) == (4, 1)


def test_the_list_holds_exactly_the_pairings_that_can_be_planned():
    catalog = Catalog().to_dict()["models"]
    for name in ("local", "vae", "mixture", "codon", "context", "png", "topics"):
        for kind in KINDS.values():
            planned = []
            for method in METHODS:
                try:
                    planned.append(
                        FitPlan.build(
                            kind, DetectorConfig(model=name, method=method, general=[])
                        ).method
                    )
                except OddbitsError:
                    continue
            assert planned == catalog[name]["kinds"].get(kind.name, [])
    roles = [catalog[name]["role"] for name in ("local", "adaptive", "marginal", "webp", "topics")]
    assert roles == ["model", "reference", "reference", "reference", "part"]


def test_a_greyscale_model_reads_a_colour_general_set_as_luma():
    images = samples.generate_images(120, side=8)
    general = samples.generate_images(120, seed=1, side=8, channels=3)
    scores = [
        Detector(model="mixture", method="general-ratio", general=data, alpha=0.05)
        .fit(images)
        .assess(images[:5])
        .score
        for data in (general, convert_channels(general, 1))
    ]
    np.testing.assert_allclose(*scores)


@pytest.mark.parametrize(
    ("model", "has_ratio"), [("mixture", True), ("kde", False), ("injective-flow", False)]
)
def test_the_image_default_has_a_ratio_only_between_comparable_models(model, has_ratio):
    score = FitPlan.build(KINDS["image"], DetectorConfig(model=model)).score
    assert [bool(m.reference) for m in score.members if isinstance(m, Ratio)] == [has_ratio]
