"""The patch memory, its leave-one-out calibration, and the patch tokens of encoders."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import samples
from contract import assert_model_contract
from hypothesis import given
from hypothesis import strategies as st

from oddbits import Detector, load
from oddbits.core.device import use_device
from oddbits.core.errors import OddbitsError
from oddbits.core.kind import TrainingSet
from oddbits.core.model import Training
from oddbits.core.options import ReadOptions
from oddbits.kinds.image import Images
from oddbits.kinds.photo.gradients import GradientPatches
from oddbits.kinds.photo.memory import MemoryBuilder, MemoryConfig, compute_hull_distances
from oddbits.kinds.photo.pretrained import PretrainedPatches
from oddbits.numerics.resampling import blur_map, resize_map
from oddbits.pipeline.cross_fit import _select_exclusions

CONFIG = MemoryConfig(256, 8, 0.01, 1, corrects_entropy=True)


@dataclass(eq=False)
class CoarsePatches(GradientPatches, register=False):
    """A quick model with 25 patches an image, on which in-sample whitening would leak."""

    def _get_scaled_shape(self, scale):
        return [32, 32]


def build_memory(descriptors, config=CONFIG, mask=None):
    groups, rng = np.arange(len(descriptors)), np.random.default_rng(0)
    builder = MemoryBuilder.fit(descriptors.__getitem__, groups, config, rng)
    return builder.build_memory(groups >= 0 if mask is None else mask)


def test_hull_distances_match_least_squares():
    offsets = np.random.default_rng(0).normal(size=(1, 5, 30))
    basis = (offsets[0, 1:] - offsets[0, 0]).T
    expected = np.linalg.lstsq(basis, offsets[0, 0])[1] ** 0.5
    assert compute_hull_distances(offsets) == pytest.approx(expected, rel=0.01)


def test_a_region_of_high_entropy_is_not_anomalous_for_its_entropy():
    rng = np.random.default_rng(0)
    scales, centres = np.repeat([0.3, 1.0], 50)[:, None], np.repeat([0, 8], 50)[:, None]
    descriptors = (centres + scales * rng.normal(size=(41, 100, 8))).astype(np.float32)
    gaps = []
    for config in CONFIG, replace(CONFIG, corrects_entropy=False):
        memory = build_memory(descriptors[:40], config)
        gaps.append(np.diff(memory.score_patches(descriptors[40]).reshape(2, 50).mean(1))[0])
    assert len(memory.bank) <= CONFIG.bank_size
    assert abs(gaps[0]) < 0.25 * gaps[1]


def test_excluding_an_image_equals_fitting_without_it():
    descriptors = np.random.default_rng(0).normal(size=(6, 20, 8)).astype(np.float32)
    config = replace(CONFIG, neighbour_count=3, corrects_entropy=False)
    actual = build_memory(descriptors, config, np.arange(6) > 0).score_patches(descriptors[0])
    expected = build_memory(descriptors[1:], config).score_patches(descriptors[0])
    np.testing.assert_allclose(actual, expected, 1e-4)


def test_leave_one_out_calibration_holds_the_false_alarm_rate():
    p_values = []
    for seed in range(20):
        images = samples.generate_images(35, seed, side=32)
        detector = Detector(model=CoarsePatches(), alpha=0.25).fit(images[:15])
        p_values.append(detector.assess(images[15:]).p_value)
    # The standard errors over 20 fits are about 0.02 and 0.03.
    assert np.mean(np.array(p_values) <= 1 / 16) < 1 / 16 + 0.04
    assert 0.13 < np.mean(np.array(p_values) <= 0.25) < 0.31


@pytest.mark.parametrize("count", [12, 300])
@pytest.mark.parametrize("is_ordered", [False, True])
def test_exclusions_respect_groups_and_time(count, is_ordered):
    groups, times = np.arange(count) // 3, np.arange(count) if is_ordered else None
    rows, training_set = np.arange(count // 2, count), TrainingSet(groups, groups, count, times)
    splits = _select_exclusions(training_set, rows, np.random.default_rng(0))
    assert sorted(np.concatenate([np.flatnonzero(mask) for _, mask in splits])) == list(rows)
    for training, held_out in splits:
        assert not set(groups[training]) & set(groups[held_out])
        assert not is_ordered or groups[training].max() < groups[held_out].min()


def test_cross_fitting_excludes_duplicates_together():
    images, groups = samples.generate_images(6, side=32).repeat(2, 0), np.arange(12) // 2
    splits = [(groups > 0, groups == 0)]
    model, (held_out,) = CoarsePatches().cross_fit(images, groups, splits, Training())
    assert held_out["distance"].min() > 0 == model.statistics(images[:2], [])["distance"].max()


@given(st.integers(1, 9), st.integers(1, 40), st.floats(0, 0.4))
def test_resampling_keeps_a_constant_map_constant(length, output_length, margin):
    values = resize_map(np.full((length, 3), 2.0), (output_length, 5), (margin, 0))
    np.testing.assert_allclose(blur_map(values, 1.5), np.full((output_length, 5), 2), 1e-5)


def save_encoder(directory, name):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    torch.manual_seed(0)
    options = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    options |= {"intermediate_size": 16, "image_size": 64, "patch_size": 32}
    if name == "ResNet":
        options = {"embedding_size": 4, "hidden_sizes": [4, 8, 8], "depths": [1, 1, 1]}
    model_class = getattr(transformers, f"{name}Model")
    model_class(model_class.config_class(**options)).save_pretrained(directory)
    return str(directory)


@pytest.mark.parametrize("name", ["Dinov2", "ViT", "ResNet"])
def test_tiles_cover_a_wide_photo_and_keep_its_aspect_ratio(tmp_path, name):
    image = np.zeros((320, 960, 3), np.uint8)
    model = PretrainedPatches(encoder=save_encoder(tmp_path, name))
    model = model.fit(image[None], None, Training())
    changed = image.copy()
    changed[64:96, 800:832] = 255
    offsets = model.compute_descriptors(changed, 0) - model.compute_descriptors(image, 0)
    changes = np.linalg.norm(offsets, axis=2)
    row, column = np.unravel_index(changes.argmax(), changes.shape)
    assert changes.shape[1] == 3 * changes.shape[0]
    assert np.abs((np.array([row, column]) + 0.5) * 320 / len(changes) - (80, 816)).max() < 40
    assert not changes[:, : len(changes)].any()


def test_an_encoder_follows_the_selected_device(tmp_path):
    image = np.zeros((64, 64, 3), np.uint8)
    model = PretrainedPatches(encoder=save_encoder(tmp_path, "ViT"))
    model = model.fit(image[None], None, Training())
    model.compute_descriptors(image, 0)
    with use_device("cuda:99"), pytest.raises(OddbitsError, match="cuda:99 is unavailable"):
        model.compute_descriptors(image, 0)


def test_pretrained_patches_keep_the_contract_and_encode_each_photo_once(tmp_path, monkeypatch):
    encoder = save_encoder(tmp_path / "encoder", "Dinov2")
    kind, training_set = Images.fit(samples.generate_images(40, side=8), ReadOptions())
    assert_model_contract(PretrainedPatches(encoder=encoder), kind, training_set.batch)

    calls, compute_descriptors = [], PretrainedPatches.compute_descriptors
    monkeypatch.setattr(
        PretrainedPatches,
        "compute_descriptors",
        lambda *arguments: calls.append(1) or compute_descriptors(*arguments),
    )
    photos = samples.generate_images(10, side=128)[:, :48]
    photos[9, 18:30, 15:27] = 0
    detector = Detector(model="pretrained", options={"encoder": encoder}, alpha=0.2).fit(photos[:9])
    detector.save(tmp_path / "model")
    assert "(left)" in load(tmp_path / "model").assess(photos[9:]).reason[0]
    assert len(calls) == 10
