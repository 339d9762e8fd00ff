"""The learned range of images of more than 8 bits, and colour under a greyscale model."""

import numpy as np
import pytest
import samples
from PIL import Image

from oddbits import Detector, OddbitsError, load
from oddbits.core.options import ReadOptions
from oddbits.kinds.image import Images
from oddbits.store.legacy.images import LegacyImages

GREY = samples.generate_images(12)[..., 0]


def read_pixels(kind, data):
    return np.concatenate([chunk.batch for chunk in kind.read(data, ReadOptions())])


def fit_kind(data):
    return Images.fit(data, ReadOptions())[0]


def write_images(directory, images, suffix):
    directory.mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"{index:03}.{suffix}")
    return directory


def generate_thermal_frames(count, seed, patch_offset=0):
    rng = np.random.default_rng(seed)
    signal = 150 * np.sin(np.arange(24) / 6 + rng.uniform(0, 6, (count, 1, 1)))
    frames = 51_600 + signal + rng.normal(0, 10, (count, 24, 24))
    frames[:, 8:14, 8:14] += patch_offset
    return frames.round().astype(np.uint16)


def test_saved_model_flags_a_small_change_in_narrow_range_frames(tmp_path):
    Detector(alpha=0.02, steps=60).fit(generate_thermal_frames(250, 0)).save(tmp_path / "model")
    detector = load(tmp_path / "model")
    assert detector.assess(generate_thermal_frames(80, 1, patch_offset=100)).flagged.sum() >= 72
    assert detector.assess(generate_thermal_frames(80, 2)).flagged.sum() <= 6


@pytest.mark.parametrize(
    ("dtype", "scale", "offset", "suffix"),
    [
        (np.uint16, 2, 51_000, "png"),
        (np.uint16, 2, 51_000, "pgm"),
        (np.uint16, 16, 0, "tif"),
        (np.uint16, 1, 0, "png"),
        (np.int32, 1, 0, "tif"),
        (np.int32, 8, -1_000, "tif"),
        (np.float32, 1, 0, "tif"),
        (np.float32, 1 / 255, 0, "tif"),
        (np.float32, 1e-4, 0.5, "tif"),
        (np.float32, 0.01, 36.5, "tif"),
    ],
)
def test_files_arrays_and_pil_images_get_the_same_contrast(tmp_path, dtype, scale, offset, suffix):
    frames = (GREY.astype(float) * scale + offset).astype(dtype)
    directory = write_images(tmp_path / "images", frames, suffix)
    inputs = frames, directory, list(frames), [Image.fromarray(frame) for frame in frames]
    expected = read_pixels(fit_kind(frames), frames)
    assert expected.std() > 0.6 * GREY.std()
    assert np.corrcoef(expected.ravel(), GREY.ravel())[0, 1] > 0.999
    for kind in map(fit_kind, inputs):
        for data in inputs:
            np.testing.assert_array_equal(read_pixels(kind, data), expected)


def test_learned_range_applies_to_other_types_and_to_single_images():
    frames = generate_thermal_frames(20, 0)
    kind = fit_kind(frames)
    expected = read_pixels(kind, frames).astype(int)
    for data in frames.astype(np.int64), frames.astype(np.float32), frames / 65_535:
        np.testing.assert_allclose(read_pixels(kind, data), expected, atol=1)
    np.testing.assert_array_equal(read_pixels(kind, frames[3:4]), expected[3:4])
    assert (read_pixels(kind, frames + 5_000) == 255).all()


def test_defective_pixels_and_a_blank_frame_do_not_widen_the_range():
    frames = generate_thermal_frames(50, 0)
    frames[:, 3, 3], frames[:, 5, 5], frames[7] = 0, 65_535, 0
    black, white, _ = fit_kind(frames).value_range
    assert 51_200 < black < 51_450 and 51_750 < white < 52_000


def test_alpha_is_not_mapped_by_the_learned_range():
    frames = generate_thermal_frames(20, 0) // 2
    with_alpha = np.stack([frames, np.full_like(frames, 65_535)], 3)
    expected = read_pixels(fit_kind(frames), frames)
    np.testing.assert_array_equal(read_pixels(fit_kind(with_alpha), with_alpha), expected)


def test_values_of_unknown_scale_get_an_error_row():
    (chunk,) = fit_kind(GREY / 127.5 - 1).read([GREY[0], GREY[0] / 127.5 - 1], ReadOptions())
    assert list(chunk.errors) == [0] and "8-bit values" in chunk.errors[0]
    images = [Image.fromarray(GREY[0].astype(np.int32) * factor) for factor in (1, 9)]
    (chunk,) = fit_kind(GREY).read(images, ReadOptions())
    assert list(chunk.errors) == [1] and "outside the expected range [0, 255]" in chunk.errors[1]
    with pytest.raises(OddbitsError, match="cannot infer the pixel range"):
        read_pixels(fit_kind(GREY.astype(np.float32)), GREY / 127.5 - 1)


@pytest.mark.parametrize("options", [{"steps": 40}, {"model": "kde", "method": "likelihood"}])
def test_greyscale_model_flags_colour_of_equal_luma(options):
    images = samples.generate_images(240) // 2 + 32
    detector = Detector(alpha=0.05, **options).fit(images[:200])
    result = detector.assess((images[200:] * [1.3, 0.95, 0.47]).round().astype(np.uint8))
    assert result.flagged.all() and (result.status == "ok").all()
    assert set(result.reason) == {"it has color, where training images are grayscale"}


def test_compression_noise_is_not_colour():
    grey = GREY[..., None] // 2 + 32
    noisy = (grey + np.array([2, -1, 0])).astype(np.uint8)
    np.testing.assert_array_equal(read_pixels(fit_kind(grey), noisy), grey)


def test_legacy_greyscale_model_scores_the_luma_and_warns(caplog):
    kind, colour = (
        LegacyImages(**vars(fit_kind(GREY))),
        samples.generate_images(1, channels=3),
    )
    expected = np.asarray(Image.fromarray(colour[0]).convert("L"))
    np.testing.assert_array_equal(read_pixels(kind, colour)[0, ..., 0], expected)
    assert "fit it again to flag color" in caplog.text
