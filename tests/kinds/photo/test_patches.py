"""The patch memory, its leave-one-out calibration, and the patch tokens of encoders."""

import numpy as np
import pytest
import samples
from contract import assert_model_contract
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import correlate
from scipy.spatial.distance import cdist

from oddbits import Detector, load
from oddbits.core.device import use_device
from oddbits.core.errors import OddbitsError
from oddbits.core.kind import TrainingSet
from oddbits.core.model import Training
from oddbits.core.options import ReadOptions
from oddbits.kinds.image import Images
from oddbits.kinds.photo.gradients import CELL_TAPS, GradientPatches
from oddbits.kinds.photo.kernel import filter_planes
from oddbits.kinds.photo.lines import SMOOTHING_TAPS
from oddbits.kinds.photo.memory import BANK_SIZE, METRIC_SHRINKAGE, MemoryBuilder
from oddbits.kinds.photo.pretrained import PretrainedPatches
from oddbits.kinds.photo.pretrained import memory as tokens
from oddbits.kinds.photo.products import View
from oddbits.numerics.resampling import blur_map, resize_map
from oddbits.pipeline.cross_fit import _select_exclusions


def create_builder(points, owners):
    centers = np.repeat(np.float32([[0], [30]]), 7, 1)
    return MemoryBuilder.fit(points, owners, centers, np.random.default_rng(0))


def create_points(count, seed=0):
    rng = np.random.default_rng(seed)
    offsets = rng.normal(size=(count, 7)) * np.geomspace(0.1, 2, 7)
    return (offsets + 30 * rng.integers(2, size=(count, 1))).astype(np.float32)


def test_the_search_matches_the_mahalanobis_distance_to_the_nearest_entry():
    points, queries = create_points(120), create_points(10, 1)
    memory = create_builder(points, np.zeros(120, int)).build_memory(np.ones(1, bool))
    for query, distance in zip(queries, memory.compute_distances(queries)[0], strict=True):
        members = points[np.linalg.norm(points - query, axis=1) < 30]
        covariance = np.cov(members.T)
        shrinkage = np.trace(covariance) / 7 * (METRIC_SHRINKAGE + 7 / len(members))
        precision = np.linalg.inv(np.eye(7) + covariance / shrinkage)
        expected = cdist([query], members, "mahalanobis", VI=precision).min()
        assert distance == pytest.approx(expected, rel=1e-3)


def test_excluding_an_image_equals_fitting_without_it():
    points, owners = create_points(120), np.arange(120) // 20
    actual = create_builder(points, owners).build_memory(np.arange(6) > 0)
    expected = create_builder(points[20:], owners[20:]).build_memory(np.ones(6, bool))
    distances = (memory.compute_distances(points[:20])[0] for memory in (actual, expected))
    np.testing.assert_allclose(*distances, 1e-3)


@pytest.mark.parametrize("shape", [(402, 402), (375, 500), (750, 1000)])
def test_a_large_photo_has_the_main_the_coarse_and_the_fine_map(shape):
    layers = GradientPatches().compute_layers(View.from_pixels(np.zeros((*shape, 1), np.uint8)))
    assert {layer.channel for layer in layers} == {0, 1, 2}


def test_hull_distances_match_least_squares():
    offsets = np.random.default_rng(0).normal(size=(1, 5, 30))
    basis = (offsets[0, 1:] - offsets[0, 0]).T
    expected = np.linalg.lstsq(basis, offsets[0, 0])[1] ** 0.5
    assert tokens.compute_hull_distances(offsets) == pytest.approx(expected, rel=0.01)


def test_excluding_the_tokens_of_an_image_equals_fitting_without_them():
    descriptors = np.random.default_rng(0).normal(size=(6, 20, 12)).astype(np.float32)
    actual, expected = (
        tokens.MemoryBuilder.fit(items.__getitem__, len(items), np.random.default_rng(0))
        .build_memory(mask)
        .score_patches(descriptors[0])
        for items, mask in [(descriptors, np.arange(6) > 0), (descriptors[1:], np.ones(5, bool))]
    )
    np.testing.assert_allclose(actual, expected, 1e-3)


def test_a_bounded_bank_keeps_a_rare_point():
    points = create_points(4_000)
    points[-1, 0] += 3
    memory = create_builder(points, np.zeros(4_000, int)).build_memory(np.ones(1, bool))
    assert memory.banks.shape == (2, 7, BANK_SIZE)
    assert memory.compute_distances(points[-1:])[0] < 1e-3


def test_a_region_of_high_entropy_is_not_anomalous_for_its_entropy():
    scales = np.repeat([2, 25], 32)[:, None]
    images = (128 + scales * np.random.default_rng(0).normal(size=(20, 64, 64, 1))).astype(np.uint8)
    model = GradientPatches().fit(images[:16], None, Training())
    maps = model.statistics(images[16:], [])["maps"]
    images[16:, 24:40, 6:22] = images[16:, 24:40, 42:58]
    assert model.statistics(images[16:], [])["maps"][:, 0, :, :8].max() > 2 * maps[:, 0].max()


@pytest.mark.parametrize(("taps", "step"), [(CELL_TAPS, 2), (SMOOTHING_TAPS, 1)])
def test_the_filter_matches_scipy(taps, step):
    planes = np.random.default_rng(0).random((2, 9, 12), np.float32)
    expected = correlate(planes, np.outer(taps, taps)[None], mode="nearest")
    start = step - 1
    actual = filter_planes(planes, taps, step)
    np.testing.assert_allclose(actual, expected[:, start::step, start::step], 1e-5)


def test_leave_one_out_calibration_holds_the_false_alarm_rate():
    p_values = []
    for seed in range(20):
        images = samples.generate_images(35, seed, side=32)
        detector = Detector(model=GradientPatches(), alpha=0.25).fit(images[:15])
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
    model, (held_out,) = GradientPatches().cross_fit(images, groups, splits, Training())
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
    image = np.zeros((366, 1098, 3), np.uint8)
    model = PretrainedPatches(encoder=save_encoder(tmp_path, name))
    model = model.fit(image[None], None, Training())
    changed = image.copy()
    changed[73:110, 915:952] = 255
    first, second = (model.compute_layers(View.from_pixels(item))[0] for item in (changed, image))
    offsets = first.descriptors.astype(float) - second.descriptors
    changes = np.linalg.norm(offsets, axis=2)
    row, column = np.unravel_index(changes.argmax(), changes.shape)
    assert changes.shape[1] == 3 * changes.shape[0]
    assert np.abs((np.array([row, column]) + 0.5) * 366 / len(changes) - (91, 933)).max() < 40
    assert not changes[:, : len(changes)].any()


def test_an_encoder_follows_the_selected_device(tmp_path):
    image = np.zeros((64, 64, 3), np.uint8)
    model = PretrainedPatches(encoder=save_encoder(tmp_path, "ViT"))
    model = model.fit(image[None], None, Training())
    model.compute_layers(View.from_pixels(image))
    with use_device("cuda:99"), pytest.raises(OddbitsError, match="cuda:99 is unavailable"):
        model.compute_layers(View.from_pixels(image))


def test_pretrained_patches_keep_the_contract_and_encode_each_photo_once(tmp_path, monkeypatch):
    encoder = save_encoder(tmp_path / "encoder", "Dinov2")
    kind, training_set = Images.fit(samples.generate_images(40, side=8), ReadOptions())
    assert_model_contract(PretrainedPatches(encoder=encoder), kind, training_set.batch)

    calls, compute_layers = [], PretrainedPatches.compute_layers
    monkeypatch.setattr(
        PretrainedPatches,
        "compute_layers",
        lambda *arguments: calls.append(1) or compute_layers(*arguments),
    )
    noise = np.random.default_rng(0).integers(8, size=(10, 48, 128, 1), dtype=np.uint8)
    photos = samples.generate_images(1, side=128)[:, :48] // 2 + 100 + noise
    photos[9, 18:30, 15:27] = 0
    detector = Detector(model="pretrained", options={"encoder": encoder}, alpha=0.2).fit(photos[:9])
    detector.save(tmp_path / "model")
    assert "(left)" in load(tmp_path / "model").assess(photos[9:]).reason[0]
    planted_count = sum(map(len, detector.fitted_.planted_p_values.values()))
    assert len(calls) == 10 + planted_count
