"""Photos of one subject: small defects, their maps and reasons, and harmless changes."""

import re
from functools import cache

import numpy as np
import pytest
import samples
from PIL import Image
from scipy.ndimage import gaussian_filter

from oddbits import Detector, OddbitsError, compare, load, report
from oddbits.cli import run
from oddbits.core.model import MODELS
from oddbits.core.options import ReadOptions
from oddbits.kinds.image import Images
from oddbits.kinds.image.explanations import describe_content

SHAPE = (80, 128)
PATTERN = gaussian_filter(np.random.default_rng(0).normal(size=(100, 148)), 3)


def create_photos(count, seed=0, shift=(0, 0)):
    """Return one pattern with small random changes in position and exposure, and noise."""
    rng, photos = np.random.default_rng(seed), []
    for top, left in rng.integers(9, 12, (count, 2)) - shift:
        photo = (120 + 250 * PATTERN[top : top + 80, left : left + 128]) * rng.uniform(0.99, 1.01)
        photos.append(photo + rng.normal(0, 2, SHAPE))
    return np.array(photos).round().clip(0, 255).astype(np.uint8)


def add_defect(photos, top=20, left=90):
    photos = photos.copy()
    photos[:, top : top + 6, left : left + 6] = 20
    return photos


@cache
def get_detector(count=19):
    return Detector(alpha=0.05, steps=5).fit(create_photos(count))


def find_peak(values):
    return np.array(np.unravel_index(values.argmax(), values.shape))


@pytest.mark.parametrize("count", [19, 44])
def test_all_photos_train_and_calibrate(count):
    summary = get_detector(count).summary().to_dict()
    assert (summary["model"], summary["calibration"]) == ("patches", "leave-one-out")
    assert summary["learned_from"] == summary["calibration_items"] == count


@pytest.mark.parametrize("count", [19, 44])
def test_a_small_defect_is_flagged_located_and_described(count):
    detector, photos = get_detector(count), add_defect(create_photos(3, 1))
    result, maps = detector.assess(photos), detector.localize(photos)
    assert result.flagged.all()
    assert np.isnan(result.model_bits).all()
    assert (maps.shape, maps.dtype) == ((3, *SHAPE), np.float32)
    for reason, values in zip(result.reason, maps, strict=True):
        width, height, x, y = map(int, re.findall(r"\d+", reason))
        assert abs(x - 93) <= 5 and abs(y - 23) <= 5 and 6 <= min(width, height) < 35
        assert reason.endswith("(upper right)")
        assert np.abs(find_peak(values) - (23, 93)).max() <= 5
        assert values.max() > 1 > values[:, :60].max()


@pytest.mark.parametrize("count", [19, 44])
def test_slightly_darker_or_shifted_photos_pass(count):
    photos = create_photos(12, 2)
    for changed in (0.95 * photos).round().astype(np.uint8), create_photos(12, 2, (2, -2)):
        assert get_detector(count).assess(changed).flagged.sum() <= 3


@pytest.mark.parametrize(
    ("gain", "shift", "pattern"),
    [
        (0.7, (0, 0), r"it is (29|30|31)% darker"),
        (1, (0, 9), r"it is shifted by about \d+ px right"),
    ],
)
def test_a_change_of_exposure_or_framing_is_named_and_hides_no_defect(gain, shift, pattern, caplog):
    photos = create_photos(10, 3, shift)
    good, defective = (
        (gain * item).round().astype(np.uint8) for item in (photos, add_defect(photos))
    )
    assert get_detector().assess(good).flagged.sum() <= 3
    assert re.search(pattern, caplog.text)
    for reason in get_detector().assess(defective).reason:
        assert re.match(pattern, reason) and reason.endswith("(upper right)")


def test_an_exposure_beyond_correction_is_flagged():
    for reason in get_detector().assess(create_photos(2, 3) // 4).reason:
        assert re.match(r"it is 7[456]% darker than usual", reason)


def test_a_thin_scratch_in_a_noisy_texture_is_flagged():
    photos, columns = np.random.default_rng(0).normal(128, 12, (39, *SHAPE)), np.arange(30, 70)
    photos[29:, 30 + columns // 3, columns] -= 36
    photos = photos.round().astype(np.uint8)
    flagged = Detector(alpha=0.1).fit(photos[:19]).assess(photos[19:]).flagged
    assert flagged[:10].sum() <= 3 and flagged[10:].sum() >= 9


def test_stray_training_photos_hide_no_defect():
    photos = create_photos(40)
    photos[5], photos[[15, 25]] = (
        (1.6 * photos[5]).clip(0, 255),
        add_defect(photos[[15, 25]], 50, 30),
    )
    detector, new = Detector(alpha=0.1).fit(photos), create_photos(10, 1)
    assert detector.assess(np.r_[add_defect(new), add_defect(new, 50, 30)]).flagged.mean() > 0.9
    assert detector.assess(new).flagged.sum() <= 3


def test_a_mask_restricts_the_inspected_region(tmp_path):
    mask = np.zeros(SHAPE, bool)
    mask[:, :70] = True
    Image.fromarray(mask).resize((256, 160)).save(tmp_path / "mask.png")
    Detector(alpha=0.1, mask=tmp_path / "mask.png").fit(create_photos(12)).save(tmp_path / "model")
    (tmp_path / "mask.png").unlink()
    detector, photos = load(tmp_path / "model"), create_photos(3, 1)
    scores = [detector.assess(item).score for item in (photos, add_defect(photos))]
    np.testing.assert_array_equal(*scores)
    assert detector.assess(add_defect(photos, left=30)).flagged.all()
    for invalid, message in (mask[:, :50], "aspect ratio"), (0 * mask, "selects no pixel"):
        with pytest.raises(OddbitsError, match=message):
            Detector(mask=invalid).fit(create_photos(12))


def test_a_preview_shows_the_nearest_patch_of_an_unchanged_training_file(tmp_path):
    for index, photo in enumerate(create_photos(9)):
        Image.fromarray(photo).save(tmp_path / f"{index}.png")
    Detector(alpha=0.1).fit(tmp_path).save(tmp_path / ".model")
    photos = add_defect(create_photos(1, 1))
    (preview,) = load(tmp_path / ".model").tally(photos).most_foreign.preview
    (_, defect), (caption, nearest) = preview.crops
    assert re.search(r"in \d\.png$", caption)
    assert defect.min() == 20 < nearest.min()
    assert np.median(np.abs(defect.astype(int) - nearest)) < 4
    for path in tmp_path.glob("*.png"):
        Image.fromarray(photos[0]).save(path)
    assert len(load(tmp_path / ".model").tally(photos).most_foreign.preview[0].crops) == 1


def test_maps_of_inliers_have_no_border_artifact():
    mean_map = get_detector().localize(create_photos(12, 4)).mean(0)
    border = np.r_[mean_map[[0, -1]].ravel(), mean_map[:, [0, -1]].ravel()]
    assert border.mean() < mean_map[12:-12, 12:-12].mean() + 0.2 < 1


def test_a_map_has_the_size_and_position_of_its_input():
    photo = add_defect(np.roll(create_photos(1, 5), 2, 2))[0]
    images = [Image.fromarray(photo).resize((384, 240)), np.full(SHAPE, np.nan)]
    enlarged, unreadable = get_detector().localize(images)
    assert (enlarged.shape, unreadable.shape) == ((240, 384), (0, 0))
    assert np.abs(find_peak(enlarged) - (69, 279)).max() <= 15


def test_color_is_flagged_after_grayscale_training():
    photos = create_photos(2, 6)[..., None].repeat(3, 3)
    photos[:, 30:50, 30:50, 0] //= 2
    assert all("color" in reason for reason in get_detector().assess(photos).reason)


def test_a_saved_detector_writes_maps_and_a_report(tmp_path):
    photos = add_defect(create_photos(2, 7))
    get_detector().save(tmp_path / "model")
    (tmp_path / "new/line").mkdir(parents=True)
    for index, photo in enumerate(photos):
        Image.fromarray(photo).save(tmp_path / f"new/line/{index}.png")
    Image.fromarray(photos[1]).save(tmp_path / "new/line/1.bmp")
    (tmp_path / "new/broken.png").write_text("not an image")
    arguments = ["score", str(tmp_path / "model"), str(tmp_path / "new"), "--maps"]
    assert run([*arguments, str(tmp_path / "new/maps")]) == 2
    assert run([*arguments, str(tmp_path / "maps")]) == 0
    expected = get_detector().localize(photos)
    np.testing.assert_allclose(np.load(tmp_path / "maps/line/1.map.npy"), expected[1], atol=1e-5)
    with Image.open(tmp_path / "maps/line/0.overlay.jpg") as image:
        chroma = np.ptp(np.asarray(image), axis=2)
    assert chroma.shape == SHAPE
    assert chroma[:45, 70:115].max() > 100 > 10 > chroma[:, :50].max()
    assert np.load(tmp_path / "maps/line/1.png.map.npy").shape == SHAPE
    assert "stay below 1 everywhere" in report.html(load(tmp_path / "model").tally(photos))


def test_analyses_take_photos():
    detector, photos = get_detector(), create_photos(20, 8)
    result = detector.check(photos[:3])
    assert not {"thin scratch", "small spot", "blank frame"} & set(result.blind_spots)
    assert "cannot show" in result.verdict
    assert not detector.drift(photos).shifted
    assert detector.diagnose(add_defect(photos), steps=2).detector_auroc == 1
    comparison = compare(photos[:10], photos[10:], add_defect(photos[10:]), models=["patches"])
    assert comparison.pairings[0].mean_auroc == 1


def test_only_large_images_are_photos():
    def fit_kind(images, model=Images.model, **options):
        options = ReadOptions(**options)
        return Images.select_variant(images, options, [MODELS[model]()]).fit(images, options)[0]

    photos = create_photos(10)
    gammas = np.geomspace(0.3, 4, 10)[:, None, None]
    assert fit_kind(photos).working_shape == SHAPE
    assert fit_kind(photos, size=512).working_shape == (320, 512)
    assert fit_kind(photos.repeat(16, 1).repeat(16, 2)[:2]).working_shape == (506, 810)
    assert fit_kind((255 * (photos / 255) ** gammas).astype(np.uint8)).working_shape == SHAPE
    assert type(fit_kind(photos, size=128)) is Images
    assert type(fit_kind(photos, model="flow")) is Images
    assert type(fit_kind(photos[:, :, :100])) is Images


def test_small_images_get_maps_of_code_lengths_and_tables_get_none():
    images = samples.generate_images(30, side=16)
    detector = Detector(alpha=0.1, steps=30).fit(images)
    images[0, 2:6, 10:14, 0] = np.indices((4, 4)).sum(0) % 2 * 255
    assert np.abs(find_peak(detector.localize(images[:1])[0]) - (4, 12)).max() <= 3
    samples.require_kind("table")
    with pytest.raises(OddbitsError, match="anomaly maps need images"):
        Detector(alpha=0.1).fit(samples.generate_table(30)).localize(samples.generate_table(2))


def test_identical_blank_photos_can_be_fitted():
    photos = np.zeros((8, 16, 16), np.uint8)
    detector = Detector(model="patches", alpha=0.2).fit(photos)
    assert list(detector.assess(np.r_[photos[:1], add_defect(photos[:1], 4, 4)]).flagged) == [0, 1]


def test_a_reason_never_quotes_a_value_inside_its_usual_range():
    for bits in np.linspace(3, 3.5, 51):
        reason = describe_content(bits, [3.18, 3.27], 1, [0, 2]).text
        if numbers := re.findall(r"\d\.\d+", reason):
            value, low, high = map(float, numbers)
            assert not low <= value <= high


def test_training_photos_are_not_flagged():
    images = samples.generate_images(20, side=24)
    mask = np.arange(24) < np.full((24, 1), 12)
    assert not Detector(alpha=0.05, mask=mask).fit(images).assess(images).flagged.any()
