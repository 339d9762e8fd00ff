import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from oddbits.core.errors import OddbitsError
from oddbits.core.model import FineTuningConfig, Training
from oddbits.core.progress import WarningCollector, use_reporter
from oddbits.core.space import Space
from oddbits.models.ebm import Ebm
from oddbits.models.vae import Vae
from oddbits.nn import checkpoint
from oddbits.nn.network import Network
from oddbits.nn.training import compute_outlier_loss, train_network

SPACE = Space("table", (3,), np.zeros(3, int), np.full(3, 0.01))
ROWS = np.random.default_rng(0).normal(size=(100, 3)).round(2)


class StepRecorder(WarningCollector):
    def __init__(self, interrupt_at=None):
        super().__init__()
        self.interrupt_at, self.steps = interrupt_at, []

    def report_progress(self, task, completed, total=None):
        self.steps.append(completed)
        if completed == self.interrupt_at:
            raise KeyboardInterrupt


class ScalarNetwork(Network):
    """One parameter, with separate training and validation losses."""

    steps, learning_rate, batch_size = 100, 0.05, 4

    def __init__(self, training_loss, validation_loss=None):
        super().__init__()
        self.value = torch.nn.Parameter(torch.zeros(()))
        self.training_loss, self.validation_loss = training_loss, validation_loss or training_loss
        self.seen_samples, self.schedule = [], []

    def compute_loss(self, samples, generator):
        if not self.training:
            return self.validation_loss(self.value)
        self.seen_samples += samples.tolist()
        self.schedule.append(self.progress)
        return self.training_loss(self.value)


def create_quadratic_loss(target):
    return lambda value: (value - target).square()


def has_equal_weights(first, second):
    return all(np.array_equal(value, second.weights[key]) for key, value in first.weights.items())


def test_seed_determines_weights_without_using_global_generator():
    before = torch.get_rng_state()
    first, repeated, other = (Vae().fit(ROWS, SPACE, Training(seed, 5)) for seed in (1, 1, 2))
    assert has_equal_weights(first, repeated)
    assert not has_equal_weights(first, other)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("model", [Vae(), Ebm(langevin_steps=1)], ids=["best weights", "replay"])
def test_interrupted_run_resumes_to_same_weights(model, tmp_path):
    uninterrupted = model.fit(ROWS, SPACE, Training(steps=40))
    training = Training(steps=40, checkpoints=tmp_path / "new")
    with pytest.raises(KeyboardInterrupt), use_reporter(StepRecorder(interrupt_at=11)):
        model.fit(ROWS, SPACE, training)
    with use_reporter(StepRecorder()) as recorder:
        assert has_equal_weights(model.fit(ROWS, SPACE, training), uninterrupted)
    assert recorder.steps[:2] == [11, 12]


def test_only_identical_run_is_resumed(tmp_path):
    training = Training(steps=2, checkpoints=tmp_path)
    runs = [
        (Vae(), ROWS, training),
        (Vae(), ROWS[::-1], training),
        (Vae(samples=2), ROWS, training),
        (Vae(), ROWS, replace(training, seed=1)),
        (Vae(), ROWS, replace(training, steps=3)),
        (Vae(), ROWS, replace(training, penalty=0.1)),
        (Vae(), ROWS, replace(training, is_ensemble_member=True)),
        (Vae(), ROWS, replace(training, perturb=lambda rows, rng: rows + 1)),
        (Vae(), ROWS, replace(training, perturb=lambda rows, rng: rows + 2)),
    ]
    for expected in ([1], []):
        for model, rows, run_training in runs:
            with use_reporter(StepRecorder()) as recorder:
                model.fit(rows, SPACE, run_training)
            assert recorder.steps[:1] == expected


def test_corrupt_checkpoint_is_reported_and_ignored(tmp_path):
    training = Training(steps=3, checkpoints=tmp_path)
    first = Vae().fit(ROWS, SPACE, training)
    (path,) = tmp_path.iterdir()
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with use_reporter(StepRecorder()) as recorder:
        assert has_equal_weights(Vae().fit(ROWS, SPACE, training), first)
    assert "corrupt" in recorder.warnings[0]


def test_checkpoint_of_another_version_is_ignored(tmp_path, monkeypatch):
    training = Training(steps=3, checkpoints=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "CHECKPOINT_VERSION", 1)
        first = Vae().fit(ROWS, SPACE, training)
    with use_reporter(StepRecorder()) as recorder:
        assert has_equal_weights(Vae().fit(ROWS, SPACE, training), first)
    assert (recorder.steps, recorder.warnings) == ([1, 2, 3], [])


def test_early_stopping_restores_best_weights_and_excludes_validation_samples():
    network = ScalarNetwork(create_quadratic_loss(10), create_quadratic_loss(0.5))
    network.validation_start, network.batch_size = 0.0, 64
    with use_reporter(StepRecorder()) as recorder:
        train_network(network, np.arange(100), Training())
    assert network.value.item() == pytest.approx(0.5, abs=0.15)
    assert len(network.schedule) < 60
    assert len(set(network.seen_samples)) == 90
    assert recorder.steps[-1] == 100


def test_fine_tuning_outlasts_a_rise_in_the_validation_loss():
    # The validation loss is low at the start, high on the way, and lowest at the end.
    network = ScalarNetwork(create_quadratic_loss(4), lambda v: 0.1 * v * (3.5 - v))
    network.validation_start, network.learning_rate = 0.0, 0.1
    fine_tuning = FineTuningConfig(Vae(), np.arange(1))
    train_network(network, np.arange(100), Training(fine_tuning=fine_tuning))
    assert network.value.item() > 3.5


@pytest.mark.parametrize(("is_member", "integral"), [(False, 100 * 0.5), (True, 15 * 0.925)])
def test_a_constant_gradient_moves_by_the_integral_of_the_schedule(is_member, integral):
    network = ScalarNetwork(lambda value: -value)
    train_network(network, np.arange(10), Training(is_ensemble_member=is_member))
    assert network.value.item() == pytest.approx(0.05 * integral, abs=0.05 / 8)


def test_time_limit_compresses_schedule(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr("time.monotonic", lambda: next(ticks))
    network = ScalarNetwork(create_quadratic_loss(1))
    train_network(network, np.arange(10), Training(steps=10**6, seconds=20))
    assert len(network.schedule) <= 20
    assert network.schedule[-1] > 0.9


def test_penalty_is_l2_regularisation():
    network = ScalarNetwork(create_quadratic_loss(0.5))
    train_network(network, np.arange(10), Training(penalty=2.0))
    assert network.value.item() == pytest.approx(0.25, abs=0.01)


def test_small_dataset_reduces_step_count():
    network = ScalarNetwork(create_quadratic_loss(1))
    network.steps, network.epochs = 5000, 10
    assert [network.get_step_count(count) for count in (5, 400, 10**6)] == [200, 1000, 5000]


def test_perturbation_is_redrawn_at_every_step():
    network = ScalarNetwork(create_quadratic_loss(1))
    training = Training(steps=5, perturb=lambda samples, rng: samples + rng.random(len(samples)))
    train_network(network, np.zeros(3), training)
    assert len(set(network.seen_samples)) == 20


@pytest.mark.parametrize(
    "network",
    [
        ScalarNetwork(lambda value: value * math.nan, create_quadratic_loss(0)),
        ScalarNetwork(create_quadratic_loss(100), create_quadratic_loss(0)),
    ],
    ids=["not finite", "worse than untrained"],
)
def test_divergence_raises(network):
    with pytest.raises(OddbitsError, match="diverged"):
        train_network(network, np.arange(10), Training())


def test_non_finite_gradient_is_skipped():
    calls = itertools.count()
    network = ScalarNetwork(
        lambda v: (v - 1).square() * (math.nan if next(calls) == 9 else 1), create_quadratic_loss(1)
    )
    train_network(network, np.arange(10), Training())
    assert network.value.item() == pytest.approx(1, abs=0.05)


@pytest.fixture(scope="module")
def fine_tuning():
    general_rows = 4 * np.random.default_rng(1).normal(size=(70, 3))
    return FineTuningConfig(
        Vae().fit(general_rows, SPACE, Training(steps=30)), general_rows, outlier_weight=1.0
    )


def test_outlier_loss_of_equal_models_is_lambda_log_2(fine_tuning):
    network = fine_tuning.model.network
    loss = compute_outlier_loss(network, network, fine_tuning, torch.Generator())
    assert 3072 * loss.item() == pytest.approx(6000 * math.log(2))


def test_fine_tuning_starts_from_general_model_and_lowers_its_likelihood(fine_tuning):
    def fit_mean_log_prob(steps, weight):
        training = Training(steps=steps, fine_tuning=replace(fine_tuning, outlier_weight=weight))
        fitted = Vae().fit(fine_tuning.batch / 1.5, SPACE, training)
        return fitted.statistics(fine_tuning.batch, ["log_prob"])["log_prob"].mean()

    initial_log_prob = fine_tuning.model.statistics(fine_tuning.batch, ["log_prob"])[
        "log_prob"
    ].mean()
    assert fit_mean_log_prob(1, 0.0) == pytest.approx(initial_log_prob, abs=0.05)
    assert fit_mean_log_prob(30, 3.0) < fit_mean_log_prob(30, 0.0) - 0.1


def test_fine_tuning_from_different_architecture_raises(fine_tuning):
    with pytest.raises(OddbitsError, match="fine-tuning needs"):
        Vae(latents=1).fit(ROWS, SPACE, Training(steps=1, fine_tuning=fine_tuning))
