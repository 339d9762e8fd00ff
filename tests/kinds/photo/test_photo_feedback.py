import numpy as np
import pytest
from feedback_checks import compute_flag_rate, write_marks
from PIL import Image
from scipy.ndimage import gaussian_filter

from oddbits import Detector, OddbitsError

PATTERN = 120 + 250 * gaussian_filter(np.random.default_rng(0).normal(size=(80, 128)), 3)


def create_photos(seed, count, depth=0, top=20, left=90):
    photos = PATTERN + np.random.default_rng(seed).normal(0, 2, (count, *PATTERN.shape))
    photos[:, top : top + 6, left : left + 6] -= depth
    return photos.round().clip(0, 255).astype(np.uint8)


def save_photos(directory, photos):
    directory.mkdir()
    for index, pixels in enumerate(photos):
        Image.fromarray(pixels).save(directory / f"{index}.png")
    return directory


def test_marked_files_improve_both_error_rates(tmp_path):
    training, path = create_photos(0, 20), tmp_path / "feedback.jsonl"
    known = save_photos(tmp_path / "known", create_photos(1, 3, 60))
    accepted = save_photos(tmp_path / "accepted", create_photos(2, 2, 60, 55, 15))
    base = Detector(alpha=0.05).fit(training)
    write_marks(path, base, known, "real")
    write_marks(path, base, accepted, "fine")
    detector = Detector(alpha=0.05).fit(training, feedback=path)

    assert compute_flag_rate(detector, create_photos(3, 12)) <= 0.25
    reasons = detector.assess(create_photos(4, 3, 60)).reason
    assert all(reason.startswith("resembles known outlier") for reason in reasons)
    assert compute_flag_rate(detector, create_photos(5, 3, 60, 60, 100)) == 1
    variants = create_photos(6, 3, 60, 55, 15)
    assert compute_flag_rate(base, variants) == 1
    assert compute_flag_rate(detector, variants) == compute_flag_rate(detector, accepted) == 0

    (known / "0.png").write_bytes((known / "1.png").read_bytes())
    with pytest.raises(OddbitsError, match=r"0\.png has changed"):
        Detector(alpha=0.05).fit(training, feedback=path)
