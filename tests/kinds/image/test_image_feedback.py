import numpy as np
from feedback_checks import check_feedback

from oddbits import Detector


def test_a_feedback_file_improves_both_error_rates(tmp_path):
    rng = np.random.default_rng(0)

    def create_images(count, corner=0, noise=10):
        images = rng.normal(120, noise, (count, 12, 12)) + rng.normal(0, 10, (count, 1, 1))
        images[:, :4, :4] += corner
        return images.clip(0, 255).astype(np.uint8)

    training, normal = create_images(150), create_images(200)
    known, similar = create_images(6, corner=15), create_images(40, corner=15)
    other, accepted = create_images(10, noise=60), create_images(4, corner=-90, noise=25)
    base = Detector(model="adaptive", method="likelihood", alpha=0.05).fit(training)
    check_feedback(tmp_path, base, training, normal, known, similar, other, accepted, accepted + 1)
