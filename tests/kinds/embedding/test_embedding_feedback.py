import numpy as np
from feedback_checks import check_feedback

from oddbits import Detector


def test_a_feedback_file_improves_both_error_rates(tmp_path):
    rng, axes = np.random.default_rng(0), np.eye(16)

    def create_vectors(count, center):
        return rng.normal(size=(count, 16)) + center

    training, normal = (create_vectors(count, 8 * axes[0]) for count in (400, 800))
    known, similar = (create_vectors(count, 8 * axes[0] + 3.5 * axes[1]) for count in (8, 100))
    other, accepted = create_vectors(30, 8 * axes[2]), create_vectors(10, -8 * axes[0])
    variants = accepted + rng.normal(scale=0.2, size=accepted.shape)
    base = Detector(kind="embedding").fit(training)
    check_feedback(tmp_path, base, training, normal, known, similar, other, accepted, variants)
