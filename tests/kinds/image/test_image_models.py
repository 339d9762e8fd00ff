import itertools

import numpy as np
import pytest
import samples

from oddbits.core.model import Training
from oddbits.core.space import Space
from oddbits.kinds.image.adaptive import Adaptive
from oddbits.kinds.image.outline import Outline
from oddbits.models.local import Local


def fit_model(model, images, steps=20):
    return model.fit(images, Space("image", images.shape[1:]), Training(steps=steps))


def compute_statistic(model, images, name):
    return model.statistics(images, [name])[name]


@pytest.mark.parametrize("model", [Adaptive(), Local()], ids=lambda model: model.name)
def test_probabilities_of_all_two_pixel_images_sum_to_one(model):
    all_images = np.array([*itertools.product(range(256), repeat=2)], np.uint8).reshape(-1, 1, 2, 1)
    log_prob = compute_statistic(fit_model(model, all_images[::97]), all_images, "log_prob")
    assert np.exp(log_prob).sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_local_model_is_causal_within_its_radius(channel_count):
    images = samples.generate_images(20, channels=channel_count)
    model, pair = fit_model(Local(radius=2), images), images[[0, 0]]
    pair[1, 5, 6, -1] += 9
    before, after = compute_statistic(model, pair, "terms")
    changed = np.abs(after - before) > 1e-5
    allowed = np.zeros_like(changed)
    allowed[5, 6, -1] = allowed[5, 7:9] = allowed[6:8, 4:9] = True
    assert changed[5, 6, -1] and changed[6, 6].any()
    assert not changed[~allowed].any()


def test_local_code_length_of_noise_is_near_its_entropy():
    rng = np.random.default_rng(0)
    images = rng.normal(128, 8, (400, 12, 12, 1)).round().astype(np.uint8)
    bits = -compute_statistic(
        fit_model(Local(), images[:300], 200), images[300:], "terms"
    ).mean() / np.log(2)
    entropy = np.log2(8 * np.sqrt(2 * np.pi * np.e))
    assert entropy - 0.02 < bits < entropy + 0.25


def test_adaptive_code_length_increases_with_complexity():
    flat, noise = np.full((1, 32, 32, 1), 90, np.uint8), samples.generate_outliers("image", 1)
    smooth = samples.generate_images(1, side=32)
    bits = [
        -compute_statistic(Adaptive(), x, "log_prob") / x.size / np.log(2)
        for x in (flat, smooth, noise)
    ]
    assert bits[0] < 0.3 < bits[1] < 7.5 < bits[2]


def test_outline_detects_flipped_images():
    shaded = samples.generate_images(300) // 2 + np.arange(120, 0, -10, np.int64)[:, None, None]
    images = shaded.astype(np.uint8)
    model, held_out = fit_model(Outline(), images[:250], 100), images[250:]
    for name in "distance", "turned":
        assert (
            compute_statistic(model, held_out[:, ::-1], name).min()
            > compute_statistic(model, held_out, name).max()
        )


@pytest.mark.parametrize("channel_count", [1, 3])
def test_training_images_have_zero_angle(channel_count):
    images = samples.generate_images(200, channels=channel_count)
    angles = compute_statistic(fit_model(Outline(), images[:120]), images, "angle")
    assert np.abs(angles[:120]).max() < 1e-3 < angles[120:].min()


def test_angle_is_robust_to_a_few_training_outliers():
    inliers, outlier = samples.generate_images(1_000), samples.generate_outliers("image", 1)
    clean, contaminated = (
        compute_statistic(fit_model(Outline(), batch), outlier, "angle")[0]
        for batch in (inliers, np.concatenate([inliers, outlier, outlier]))
    )
    assert contaminated > 0.7 * clean
