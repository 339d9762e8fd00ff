import gzip
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageFilter

from oddbits import Detector, OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.kinds.image import Images

PIXELS = samples.generate_images(12, side=16, channels=3)[:, :, :12]
GREY = PIXELS[..., 0]


def read_pixels(kind, data):
    return np.concatenate([chunk.batch for chunk in kind.read(data, ReadOptions())])


def fit_kind(data, **options):
    return Images.fit(data, ReadOptions(**options))


def write_images(path, images, suffix=".png"):
    path.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(path / f"{index:03}{suffix}")
    return path


@pytest.fixture(scope="module")
def detector():
    return Detector(alpha=0.05, steps=100).fit(samples.generate_images(200, side=16))


@pytest.mark.parametrize("size", [None, 8])
@pytest.mark.parametrize("pixels", [PIXELS, GREY], ids=["colour", "grey"])
def test_every_input_type_gives_the_same_pixels(pixels, size, tmp_path):
    kind, training_set = fit_kind(pixels, size=size)
    directory = write_images(tmp_path / "images", pixels)
    np.save(tmp_path / "a.npy", pixels)
    np.save(tmp_path / "columns.npy", np.asfortranarray(pixels))
    np.savez_compressed(tmp_path / "a.npz", y=np.arange(12), x=pixels)
    header = struct.pack(f">4B{pixels.ndim}I", 0, 0, 8, pixels.ndim, *pixels.shape)
    (tmp_path / "a-idx3-ubyte.gz").write_bytes(gzip.compress(header + pixels.tobytes()))
    inputs = [
        *tmp_path.iterdir(),
        sorted(map(str, directory.iterdir())),
        [Image.fromarray(image) for image in pixels],
        list(pixels),
        pixels / 255,
        pixels.astype(np.float32),
        pixels.astype(np.int64),
        pixels.astype(np.uint16) * 257,
        np.moveaxis(training_set.batch, 3, 1),
    ]
    for data in inputs:
        assert Images.match_input(data) == 3
        np.testing.assert_array_equal(read_pixels(kind, data), training_set.batch)


@given(arrays(np.uint8, st.tuples(st.just(2), *[st.integers(5, 9)] * 2, st.sampled_from([1, 3]))))
def test_unit_floats_round_trip(pixels):
    kind, training_set = fit_kind(pixels)
    np.testing.assert_array_equal(np.broadcast_to(training_set.batch, pixels.shape), pixels)
    np.testing.assert_array_equal(read_pixels(kind, pixels / np.float32(255)), training_set.batch)


def test_modes_and_formats_decode_to_the_same_pixels(tmp_path):
    kind, _ = fit_kind(PIXELS)
    image = Image.fromarray(PIXELS[0]).quantize().convert("RGB")
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save(tmp_path / "rotated.PNG", exif=exif)
    image.rotate(90, expand=True).save(tmp_path / "rotated.tiff", exif=exif)
    image.save(tmp_path / "plain.bmp")
    image.save(tmp_path / "plain.webp", lossless=True)
    image.convert("P", palette=Image.Palette.ADAPTIVE).save(tmp_path / "palette.png")
    image.convert("RGBA").save(tmp_path / "opaque.png")
    image.convert("CMYK").save(tmp_path / "cmyk.tif")
    np.testing.assert_array_equal(read_pixels(kind, tmp_path), [np.asarray(image)] * 7)


def test_16_bit_grey_is_not_clipped_and_transparency_is_white(tmp_path):
    kind, _ = fit_kind(GREY)
    Image.fromarray(GREY[0].astype(np.uint16) * 257).save(tmp_path / "a.png")
    Image.new("RGBA", (12, 16)).save(tmp_path / "b.png")
    deep, transparent = read_pixels(kind, tmp_path)
    np.testing.assert_array_equal(deep[..., 0], GREY[0])
    assert (transparent == 255).all()


def test_shape_is_the_median_shape_limited_to_64():
    photos = [Image.new("RGB", size, "red") for size in [(400, 300)] * 3 + [(90, 700)]]
    assert fit_kind(photos)[0].shape == (48, 64, 3)
    assert fit_kind(GREY[..., None].repeat(3, 3))[0].shape == (16, 12, 1)


def test_invalid_files_get_error_rows_and_skipped_files_are_counted(detector, tmp_path, caplog):
    write_images(tmp_path, samples.generate_images(2, side=16)[..., 0], ".JPG")
    (tmp_path / "damaged.jpg").write_bytes((tmp_path / "000.JPG").read_bytes()[:-60])
    for name in "empty.png", ".DS_Store", "labels.csv":
        (tmp_path / name).touch()
    result = detector.assess(tmp_path)
    assert result.id.tolist() == ["000.JPG", "001.JPG", "damaged.jpg", "empty.png"]
    assert result.status.tolist() == ["ok", "ok", "error", "error"]
    assert result.flagged[2:].all() and "truncated" in result.reason[2]
    assert "Skipped 2 files" in caplog.text


def test_nan_pixels_get_an_error_row(detector):
    images = samples.generate_images(3, 1, side=16) / 255
    images[1, 2, 2] = np.nan
    for data in images, list(images):
        assert detector.assess(data).status.tolist() == ["ok", "error", "ok"]


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_oversized_image_is_rejected_before_decoding(detector, side, tmp_path):
    Image.new("L", (8, 8)).save(path := tmp_path / "huge.png")
    header = b"IHDR" + struct.pack(">II5B", side, side, 8, 0, 0, 0, 0)
    content = path.read_bytes()
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    (reason,) = detector.assess(path).reason
    assert "pixels" in reason and reason.startswith("unreadable")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (GREY / 127.5 - 1, "cannot infer the pixel range"),
        (PIXELS[0], "put a single image in a list"),
        (np.zeros((2, 7, 7, 7), np.uint8), "1 to 4 channels"),
        (GREY[:0], "no samples|0 sample"),
    ],
)
def test_ambiguous_arrays_are_rejected(detector, data, message):
    with pytest.raises(ValueError, match=message):
        detector.assess(data)


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_truncated_array_file_is_rejected(detector, name, tmp_path):
    (np.save if name == "a.npy" else np.savez)(path := tmp_path / name, GREY)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(OddbitsError, match=f"cannot read .*{name}"):
        detector.assess(path)


def test_array_file_is_read_in_constant_memory(tmp_path):
    kind, _ = fit_kind(GREY)
    peaks = []
    for count in 5_000, 50_000:
        np.save(tmp_path / "a.npy", np.zeros((count, 16, 12), np.uint8))
        tracemalloc.start()
        assert (
            sum(len(chunk.ids) for chunk in kind.read(tmp_path / "a.npy", ReadOptions())) == count
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_partitions_concatenate_to_the_input(tmp_path):
    kind, _ = fit_kind(GREY)
    np.savez(tmp_path / "a.npz", x=(pixels := samples.generate_images(9_000, side=16)[:, :, :12]))
    partitions = kind.partition(tmp_path / "a.npz", ReadOptions())
    assert len(partitions) == 3
    np.testing.assert_array_equal(
        np.concatenate([read_pixels(kind, partition) for partition in partitions]), pixels
    )


def test_directory_symlinks_are_followed_without_cycles(tmp_path):
    for name in "photos/inner", "elsewhere":
        (tmp_path / name).mkdir(parents=True)
        Image.new("L", (8, 8)).save(tmp_path / name / "a.png")
    (tmp_path / "photos/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos/inner/up").symlink_to("..")
    kind, _ = Images.fit(tmp_path / "photos", ReadOptions())
    (chunk,) = kind.read(tmp_path / "photos", ReadOptions())
    assert chunk.ids.tolist() == ["inner/a.png", "linked/a.png"]


def test_duplicates_and_directories_form_groups(tmp_path):
    groups = fit_kind(GREY[[0, 1, 0, 2]])[1].groups
    assert groups[0] == groups[2] and len(set(groups)) == 3
    for site in range(3):
        write_images(tmp_path / f"site{site}", GREY[4 * site : 4 * site + 4])
    assert fit_kind(tmp_path, group="folder")[1].groups.tolist() == [0] * 4 + [1] * 4 + [2] * 4


def test_subsample_is_uniform():
    ramp = np.arange(250, dtype=np.uint8).repeat(40)[:, None, None] * np.ones((5, 5), np.uint8)
    _, training_set = fit_kind(ramp, sample=500)
    assert (len(training_set.batch), training_set.total_count) == (500, 10_000)
    assert training_set.batch.mean() == pytest.approx(124.5, abs=10)


def test_blank_frame_is_flagged_with_a_small_varied_training_set():
    rng = np.random.default_rng(0)
    stripes = rng.integers(256, size=(30, 1, 3, 1), dtype=np.uint8).repeat(12, 1).repeat(4, 2)
    varied = np.concatenate(
        [stripes, samples.generate_images(15), samples.generate_outliers("image", 15)]
    )
    blank = np.arange(0, 256, 51, dtype=np.uint8)[:, None, None] * np.ones((12, 12), np.uint8)
    assert Detector(alpha=0.05, steps=20).fit(varied).assess(blank).flagged.all()
    with_blanks = Detector(alpha=0.05, steps=20).fit(
        np.concatenate([varied, *[blank[:1, ..., None]] * 30])
    )
    assert not with_blanks.assess(blank[:1]).flagged.any()


def test_reasons_name_complexity_and_size(detector):
    inlier = Image.fromarray(samples.generate_images(1, 5, side=16)[0, ..., 0])
    noise = np.random.default_rng(0).integers(256, size=(16, 16), dtype=np.uint8)
    outliers = [inlier.point(lambda _: 0), inlier.filter(ImageFilter.GaussianBlur(2)), noise]
    black, blurred, noisy, small = detector.assess([*outliers, inlier.resize((5, 5))]).reason
    assert black.startswith("simpler than usual") and blurred.startswith("simpler than usual")
    assert noisy.startswith("noisier than usual")
    assert "it is 5×5, where training images are about 16×16" in small
