"""Parts at any angle and position, and several products in one training set."""

import math
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from oddbits import Detector
from oddbits.kinds.photo.base import split_products
from oddbits.kinds.photo.products import Summary, View, create_view, fit_products


def draw_part(rng, angle=0.0, shift=(0, 0), color=(200, 150, 90), noise=3, has_defect=False):
    """Return an L-shaped part with a hole. The defect is a hole at another position."""
    draw = ImageDraw.Draw(image := Image.new("RGB", (128, 128), (40, 40, 40)))
    draw.polygon([(40, 36), (62, 36), (62, 70), (92, 70), (92, 90), (40, 90)], color)
    draw.circle((51, 47), 4, (40, 40, 40))
    if has_defect:
        draw.circle((80, 80), 3, (110, 90, 60))
    image = image.rotate(angle, Image.Resampling.BILINEAR, None, None, shift[::-1], (40, 40, 40))
    pixels = np.asarray(image.resize((64, 64))) + rng.normal(0, noise, (64, 64, 3))
    return pixels.clip(0, 255).astype(np.uint8)


def draw_moved_parts(count, rng, **options):
    poses = zip(rng.uniform(0, 360, count), rng.uniform(-20, 20, (count, 2)).tolist(), strict=True)
    return np.array([draw_part(rng, *pose, **options) for pose in poses])


def test_the_pose_of_a_part_is_recovered():
    rng = np.random.default_rng(0)
    products, _ = fit_products(list(map(Summary.compute, draw_moved_parts(12, rng))))
    first, turned, shifted = (
        create_view(products, draw_part(rng, *pose), None).pose
        for pose in [(0, (0, 0)), (133, (0, 0)), (0, (12, -6))]
    )
    assert math.degrees(turned.angle - first.angle) % 360 == pytest.approx(133, abs=2)
    np.testing.assert_allclose(np.subtract(shifted, first), (0, 6, -3), atol=0.3)


def test_a_defect_of_a_part_at_any_angle_and_position_is_flagged():
    rng = np.random.default_rng(1)
    detector = Detector(model="patches", alpha=0.1).fit(draw_moved_parts(29, rng))
    assert "at any angle" in str(detector.summary())
    assert detector.assess(draw_moved_parts(20, rng, has_defect=True)).flagged.sum() >= 18
    assert detector.assess(draw_moved_parts(20, rng)).flagged.sum() <= 5


def test_each_product_is_modeled_and_calibrated_as_itself():
    rng = np.random.default_rng(2)
    products = [{"noise": 1}, {"color": (60, 120, 220), "noise": 12, "angle": 90}]

    def draw_photos(count, **options):
        return np.array(
            [[draw_part(rng, **item, **options) for item in products] for _ in range(count)]
        )

    detector = Detector(model="patches", alpha=0.1).fit(np.concatenate(draw_photos(15)))
    assert str(detector.summary()).count("15 photos at a fixed angle") == 2
    assert detector.summary().to_dict()["calibration_items"] == 30
    for has_defect, (low, high) in (False, (0, 4)), (True, (10, 10)):
        flags = detector.assess(np.concatenate(draw_photos(10, has_defect=has_defect))).flagged
        assert all(low <= count <= high for count in flags.reshape(-1, 2).sum(0))


def test_a_product_that_lies_in_one_fold_is_still_evaluated_out_of_sample():
    rng = np.random.default_rng(3)
    views = [replace(View.from_pixels(draw_part(rng)), product_index=i // 6) for i in range(12)]
    is_first = np.arange(12) < 6
    splits = [(is_first, ~is_first), (~is_first, is_first)]
    for _, _, product_splits in split_products(views, is_first, splits):
        assert (sum(held_out for _, held_out in product_splits) == 1).all()
        assert all(mask.any() and not (mask & held_out).any() for mask, held_out in product_splits)
