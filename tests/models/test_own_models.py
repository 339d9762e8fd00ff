"""External models: their input formats, the use of their outputs, and validation."""

import numpy as np
import pandas as pd
import pytest
import samples
from scipy import stats
from sklearn.ensemble import IsolationForest
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity

from oddbits import Classifier, Density, Detector, OddbitsError
from oddbits.numerics.ranking import auroc

torch = pytest.importorskip("torch")
nn, distributions = torch.nn, torch.distributions

TRAINING_ROWS = np.random.default_rng(0).normal(size=(400, 3))
TEST_ROWS = np.random.default_rng(1).normal(0, 2, (30, 3))


def compute_log_prob(rows):
    return stats.norm.logpdf(rows).sum(1)


class NormalModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.dropout = nn.Linear(3, 3, bias=False).double(), nn.Dropout(0.5)
        nn.init.eye_(self.hidden.weight)

    def forward(self, rows):
        return distributions.Normal(0.0, 1.0).log_prob(self.dropout(self.hidden(rows))).sum(1)


class Spy:
    def __call__(self, inputs):
        self.inputs = inputs
        return -np.arange(len(inputs), dtype=float)


def fit_detector(model, data=TRAINING_ROWS, method="likelihood", **options):
    return Detector(model=model, method=method, alpha=0.1, **options).fit(data)


@pytest.mark.parametrize(
    "factory",
    [
        lambda: compute_log_prob,
        lambda: stats.multivariate_normal(np.zeros(3)),
        lambda: KernelDensity().fit(np.zeros((1, 3))),
        lambda: distributions.MultivariateNormal(torch.zeros(3), torch.eye(3)),
        lambda: (
            distributions.MultivariateNormal(
                torch.zeros(3).double(), torch.eye(3).double()
            ).log_prob
        ),
        lambda: distributions.Normal(0.0, 1.0),
        NormalModule,
        lambda: Density(
            lambda rows: distributions.Normal(0.0, 1.0).log_prob(rows).sum(1), tensors=True
        ),
    ],
)
def test_every_gaussian_representation_gives_same_likelihood(factory):
    detector = fit_detector(factory())
    log_cell_volume = np.log(detector.fitted_.kind.space.resolution).sum()
    assert detector.assess(TEST_ROWS).score == pytest.approx(
        -(compute_log_prob(TEST_ROWS) + log_cell_volume) / 3, abs=1e-5
    )
    assert detector.assess(TEST_ROWS[:1]).score == pytest.approx(
        detector.assess(TEST_ROWS).score[:1]
    )
    assert len(detector.fitted_.calibration) == len(TRAINING_ROWS)


def test_zuko_flow_is_scored_by_its_distribution():
    flow = pytest.importorskip("oddbits.nn.splines").zuko.flows.MAF(
        3, transforms=1, hidden_features=[4]
    )
    expected = -flow().log_prob(torch.tensor(TEST_ROWS).float()).detach().numpy() / 3
    assert np.ptp(fit_detector(flow).assess(TEST_ROWS).score - expected) < 1e-4


@pytest.mark.parametrize("method", ["auto", "complexity", "typicality", "dose", "gram"])
def test_methods_work_with_available_statistics(method):
    detector = fit_detector(Density(NormalModule(), layers=["hidden"]), method=method)
    held_out = detector.assess(np.random.default_rng(2).normal(size=(1000, 3)))
    assert 0.03 < held_out.flagged.mean() < 0.16
    if method != "complexity":  # The ratio is uninformative for independent columns.
        assert detector.assess(TRAINING_ROWS[:20] + 8).flagged.all()


def test_diagnose_recovers_the_gaussian_decomposition():
    rng = np.random.default_rng(0)
    detector = fit_detector(compute_log_prob, rng.normal(size=(1500, 4)).round(2))
    result = detector.diagnose(rng.normal(0, 0.5, (1500, 4)).round(2)).to_dict()
    assert result["other"]["kl_lower"] == pytest.approx(
        (0.25 - 1 + np.log(4)) / np.log(4), abs=0.06
    )
    assert result["likelihood_auroc"] == pytest.approx(stats.f.cdf(0.25, 4, 4), abs=0.02)


def test_unnormalised_model_has_no_bits_or_kl():
    detector = fit_detector(IsolationForest(n_estimators=5, random_state=0).fit(TEST_ROWS))
    assert np.isnan(detector.assess(TEST_ROWS).model_bits).all()
    assert detector.diagnose(TEST_ROWS).to_dict()["other"]["kl_lower"] is None


def test_uniform_image_density_costs_8_bits_on_any_scale():
    images = samples.generate_images(40)
    for black, white in [(0, 1), (-1, 1)]:
        half_step = (white - black) / 510
        uniform = distributions.Uniform(black - half_step, white + half_step)
        detector = fit_detector(Density(uniform, scale=(black, white), discrete=False), images)
        assert detector.assess(images[:3]).model_bits == pytest.approx(8, abs=1e-4)
    assert np.isnan(fit_detector(uniform, images).assess(images[:3]).model_bits).all()


def test_inputs_follow_conventions_of_each_library():
    spy, grey, colour = (
        Spy(),
        samples.generate_images(20),
        samples.generate_images(20, side=70, channels=3),
    )
    fit_detector(spy, grey).assess(grey[:2])
    assert np.array_equal(spy.inputs, grey[:2, ..., 0])
    fit_detector(Density(spy, tensors=True), colour).assess(colour[:2])
    assert spy.inputs.numpy() == pytest.approx(colour[:2].transpose(0, 3, 1, 2) / 255)
    fit_detector(Density(spy, tensors=True, rgb=True), grey).assess(grey[:2])
    assert spy.inputs.shape == (2, 3, 12, 12)
    table = samples.generate_table(50)
    fit_detector(spy, table).assess(table[:4].iloc[:, ::-1])
    assert spy.inputs.to_dict("list") == table[:4].to_dict("list")
    lines = samples.generate_text(30)
    fit_detector(spy, lines, kind="text").assess(lines[:3])
    assert spy.inputs == lines[:3]
    fit_detector(spy, samples.generate_dna(30), kind="dna").assess(["AACCN" * 9])
    assert spy.inputs in (["AACCN" * 9], ["NGGTT" * 9])


def test_estimator_receives_its_training_columns():
    frame = pd.DataFrame(TRAINING_ROWS, columns=[*"abc"])
    estimator = GaussianMixture().fit(frame[["c", "a"]])
    result = fit_detector(estimator, frame).assess(frame[:9]).score
    assert np.ptp(result + estimator.score_samples(frame[["c", "a"]][:9]) / 3) < 1e-9
    fit_detector(GaussianMixture().fit(TRAINING_ROWS), frame)
    with pytest.raises(OddbitsError, match="requires column 'c'"):
        fit_detector(estimator, frame, ignore=["c"])


def test_invalid_and_out_of_support_rows_are_flagged():
    rows = np.array([[0, 0, 0], [np.nan, 0, 0], [np.inf, 0, 0], [0, 20, 0]])
    for model in (GaussianMixture().fit(TRAINING_ROWS), distributions.Uniform(-9.0, 9.0)):
        for method in ("likelihood", "dose"):
            assert fit_detector(model, method=method).assess(rows).flagged.tolist() == [0, 1, 1, 1]
    incomplete_rows = np.vstack([TRAINING_ROWS, rows[1:2]])
    with pytest.raises(OddbitsError, match="missing=True"):
        fit_detector(compute_log_prob, incomplete_rows)
    nan_model = Density(lambda rows: np.nansum(stats.norm.logpdf(rows), 1), missing=True)
    assert not fit_detector(nan_model, incomplete_rows).assess(rows[1:2]).flagged.any()


def test_extra_statistics_are_passed_to_methods():
    model = Density(compute_log_prob, extras={"summary": lambda rows: rows[:, :1]})
    assert fit_detector(model, method="dose").assess([[0, 9, 9], [9, 0, 0]]).flagged.tolist() == [
        0,
        1,
    ]


def test_module_training_flags_and_hooks_are_restored():
    module = NormalModule().train()
    module.hidden.eval()
    fit_detector(Density(module, layers=["hidden"]), method="gram")
    assert (module.training, module.dropout.training, module.hidden.training) == (1, 1, 0)
    assert not module.hidden._forward_hooks


def test_gram_uses_per_class_ranges_of_classifier():
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(400, 2)
    )
    with torch.no_grad():  # The class is whether the image is brighter than mid-grey.
        features = network[:3](
            torch.full((2, 1, 12, 12), 0.5) + torch.tensor([-0.01, 0.01]).view(2, 1, 1, 1)
        )
        network[3].weight.copy_(torch.stack([torch.zeros(400), features[1] - features[0]]))
        network[3].bias.copy_(-network[3].weight @ features.mean(0))
    images = (
        samples.generate_images(500) // 4 + np.arange(500).reshape(-1, 1, 1, 1) % 2 * 190
    ).astype(np.uint8)
    detector = fit_detector(Classifier(network), images[:400], "gram")
    assert detector.fitted_.score.ranges.class_labels.tolist() == [0, 1]
    intermediate = detector.assess(samples.generate_images(100, seed=1) // 4 + 96)
    assert auroc(detector.assess(images[400:]).score, intermediate.score) > 0.99
    assert detector.diagnose(images[:6]).likelihood_auroc is None


@pytest.mark.parametrize(
    ("factory", "method", "message"),
    [
        (lambda: 3, "auto", "model must be a name"),
        (lambda: nn.Linear(3, 3), "auto", "Classifier"),
        (lambda: compute_log_prob, "waic", "never trained.*works with auto, complexity"),
        (lambda: compute_log_prob, "gram", "gives no gram"),
        (lambda: Classifier(nn.Linear(3, 2)), "auto", "works with gram"),
        (lambda: Classifier(compute_log_prob), "gram", "torch module"),
        (lambda: Density(NormalModule(), layers=["nowhere"]), "gram", "no layer"),
        (lambda: Density(compute_log_prob, log_prob_is="rough"), "auto", "lower bound"),
        (lambda: lambda rows: torch.sum(rows, 1), "auto", "given no tensors.*TypeError"),
        (GaussianMixture, "auto", "not fitted"),
    ],
)
def test_incompatible_model_raises_with_cause(factory, method, message):
    with pytest.raises(OddbitsError, match=message):
        fit_detector(factory(), method=method)


def test_saving_raises_and_writes_no_file(tmp_path):
    with pytest.raises(OddbitsError, match="holds no code"):
        fit_detector(compute_log_prob).save(tmp_path / "own.oddbits")
    assert not list(tmp_path.iterdir())


def test_a_model_receives_placeholders_unchanged():
    rows = np.random.default_rng(0).integers(9000, size=(200, 2)).astype(float)
    rows[::20, 1] = 99999
    detector = Detector(model=lambda cells: -cells[:, 1], method="likelihood").fit(rows)
    result = detector.assess([[5, 99999], [5, 10], [5, np.nan]])
    assert result.score[0] > 100 * result.score[1]
    assert result.score[2] > 100 * result.score[0]
