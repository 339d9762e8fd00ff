"""Files decode to the pixels that a viewer shows, and a failure affects only its own row."""

import io
import struct
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from oddbits.core.options import ReadOptions
from oddbits.io.images import decoding
from oddbits.io.images.decoding import DecodeOptions, decode_image
from oddbits.io.images.sources import decode_images
from oddbits.io.images.values import ValueRange
from oddbits.kinds.image import Images

PIXELS = np.random.default_rng(0).integers(256, size=(8, 16, 3), dtype=np.uint8)
FULL_SIZE = DecodeOptions()


def decode_pixels(source, options=FULL_SIZE):
    return decode_image(source, options)[0]


def create_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def write_tiff(path, bit_depth, photometric, content):
    tags = {256: 8, 257: 8, 258: bit_depth, 259: 1, 262: photometric, 273: 8, 279: len(content)}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(content))
    path.write_bytes(header + content + struct.pack("<H", len(tags)) + entries + bytes(4))
    return path


@pytest.mark.parametrize(
    ("bit_depth", "photometric", "byte", "expected", "legacy_expected"),
    [(8, 0, 0, 255, 255), (16, 0, 0, 255, 0), (16, 0, 255, 0, 255), (12, 1, 255, 255, 16)],
)
def test_tiff_sample_tags_apply(tmp_path, bit_depth, photometric, byte, expected, legacy_expected):
    path = write_tiff(tmp_path / "a.tif", bit_depth, photometric, bytes([byte]) * 8 * bit_depth)
    with Image.open(path) as image:
        assert (decode_pixels(path) == expected).all() and (decode_pixels(image) == expected).all()
    assert (decode_pixels(path, DecodeOptions(is_legacy=True)) == legacy_expected).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("mode", ["L", "RGB", "I;16"])
def test_orientation_applies_once_to_pixels_and_size(tmp_path, orientation, suffix, mode):
    grey = Image.fromarray(PIXELS[..., 0])
    is_deep = mode == "I;16" and suffix != "webp"
    image = (
        Image.fromarray(PIXELS[..., 0] * np.uint16(257))
        if is_deep
        else grey.convert("L" if mode == "L" else "RGB")
    )
    image.save(path := tmp_path / f"a.{suffix}", exif=create_exif(orientation), lossless=True)
    grey.info["exif"] = create_exif(orientation).tobytes()
    expected = np.asarray(ImageOps.exif_transpose(grey))
    pixels, metadata = decode_image(path, FULL_SIZE)
    np.testing.assert_array_equal(pixels[..., 0], expected)
    assert metadata[:2] == expected.shape


@given(st.integers(1, 8), st.integers(1, 150), st.integers(1, 150), st.integers(1, 2_000))
def test_strips_equal_resizing_the_whole_image(orientation, height, width, strip_pixel_count):
    rng = np.random.default_rng(0)
    image = Image.fromarray(rng.integers(256, size=(height, width, 4), dtype=np.uint8))
    image.info["exif"] = create_exif(orientation).tobytes()
    upright = ImageOps.exif_transpose(image)
    opaque = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    expected = opaque.resize((5, 4), reducing_gap=decoding.REDUCING_GAP)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "STRIP_PIXEL_COUNT", strip_pixel_count)
        np.testing.assert_array_equal(decode_pixels(image, DecodeOptions((4, 5))), expected)
        np.testing.assert_array_equal(decode_pixels(image), opaque)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_icc_profile_converts_to_srgb(tmp_path, mode, suffix):
    profile = pytest.importorskip("imagecodecs").cms_profile("adobergb")
    colour = (40, 200, 60)
    stored = ImageCms.profileToProfile(
        Image.new("RGB", (8, 8), colour), ImageCms.createProfile("sRGB"), io.BytesIO(profile)
    )
    path = tmp_path / f"a.{suffix}"
    stored.convert(mode, palette=Image.Palette.ADAPTIVE).save(path, icc_profile=profile)
    np.testing.assert_allclose(decode_pixels(path)[0, 0], colour, atol=3)
    np.testing.assert_array_equal(decode_pixels(path, DecodeOptions(is_legacy=True)), stored)


def test_linear_grey_profile_converts_to_srgb(tmp_path):
    profile = pytest.importorskip("imagecodecs").cms_profile("gray", gamma=1.0)
    Image.new("L", (8, 8), 128).save(tmp_path / "a.png", icc_profile=profile)
    np.testing.assert_allclose(decode_pixels(tmp_path / "a.png"), np.full((8, 8, 1), 188), atol=1)


def test_srgb_and_invalid_profiles_change_nothing(tmp_path):
    for profile in ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"invalid":
        Image.fromarray(PIXELS).save(tmp_path / "a.png", icc_profile=profile)
        np.testing.assert_array_equal(decode_pixels(tmp_path / "a.png"), PIXELS)


@pytest.mark.parametrize(
    ("name", "options"),
    [("png", {}), ("tiff", {}), ("tiff", {"compression": "lzw"}), ("tiff", {"byteorder": ">"})],
)
def test_16_bit_colour_file_keeps_its_low_byte(tmp_path, name, options):
    encode = getattr(pytest.importorskip("imagecodecs"), f"{name}_encode")
    options = options | {"photometric": "rgb"} if name == "tiff" else options
    (path := tmp_path / f"a.{name}").write_bytes(encode(PIXELS + np.uint16(1_000), **options))
    decode_options = DecodeOptions(value_range=ValueRange(1_000, 1_255, 65_535))
    np.testing.assert_array_equal(decode_pixels(path, decode_options), PIXELS)


@pytest.mark.parametrize(
    ("exif", "expected_shape"),
    [
        # Orientation 6, then a ResolutionUnit with the wrong type.
        (struct.pack("<IHHHIHHHHI4sI", 8, 2, 274, 3, 1, 6, 0, 296, 2, 2, b"2", 0), (16, 8, 3)),
        (struct.pack("<IHHHI4sI", 8, 1, 274, 2, 2, b"x", 0), (8, 16, 3)),
        (struct.pack("<IHHHIHHI", 8, 1, 274, 3, 1, 9, 0, 0), (8, 16, 3)),
        (struct.pack("<IH", 8, 40), (8, 16, 3)),
        (b"", (8, 16, 3)),
    ],
)
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_damaged_exif_does_not_prevent_decoding(tmp_path, exif, expected_shape, suffix):
    Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}", exif=b"Exif\0\0II*\0" + exif)
    ((pixels, metadata),) = decode_images([path], FULL_SIZE)
    assert pixels.shape == expected_shape == (*metadata[:2], 3)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "bmp", "gif", "avif", "jp2"])
def test_truncated_file_gets_an_error_row(tmp_path, suffix):
    Image.fromarray(PIXELS).save(path := tmp_path / f"intact.{suffix}")
    kind, _ = Images.fit(path, ReadOptions())
    content = path.read_bytes()
    for tenth in range(8):
        (tmp_path / f"{tenth}.{suffix}").write_bytes(content[: len(content) * tenth // 10])
    (chunk,) = kind.read(tmp_path, ReadOptions())
    assert chunk.readable.tolist() == [False] * 8 + [True]


@pytest.mark.parametrize("error", [RuntimeError("no frame"), struct.error(), MemoryError()])
def test_any_decoder_exception_is_an_error_message(tmp_path, monkeypatch, error):
    def fail(self):
        raise error

    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load_prepare", fail)
    message, (pixels, _) = decode_images([tmp_path / "a.png", PIXELS], FULL_SIZE)
    assert message == f"unreadable image: {str(error) or type(error).__name__}"
    np.testing.assert_array_equal(pixels, PIXELS)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_image_above_the_pillow_warning_size_decodes_silently(tmp_path, monkeypatch, suffix):
    Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    np.testing.assert_array_equal(Images.fit(path, ReadOptions())[1].batch, [PIXELS])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_large_images_are_held_once_and_one_at_a_time(tmp_path):
    Image.new("RGBA", (5_000, 5_000)).save(
        tmp_path / "a.png", exif=create_exif(6), compress_level=1
    )
    script = """
import pathlib, sys
from oddbits.io.images.sources import DecodeOptions, decode_images
from oddbits.numerics.threads import use_threads
def get_peak_bytes():
    return 1024 * int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
baseline = get_peak_bytes()
with use_threads(4):
    results = decode_images([pathlib.Path(sys.argv[1])] * 3, DecodeOptions((16, 16)))
assert all((pixels == 255).all() for pixels, _ in results)
print(get_peak_bytes() - baseline)
"""
    peak_bytes = int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.png"]))
    assert peak_bytes < 1.9 * 4 * 5_000**2


def test_legacy_decoding_scales_integer_modes_by_65535():
    image = Image.fromarray(np.full((8, 8), 257 * 40, np.int32))
    assert (decode_pixels(image, DecodeOptions(is_legacy=True)) == 40).all()
