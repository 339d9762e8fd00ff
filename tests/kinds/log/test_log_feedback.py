import numpy as np
from feedback_checks import check_feedback, compute_flag_rate

from oddbits import Detector

MESSAGES = ["request served in {} ms", "cache refreshed with {} keys", "user {} signed in"]


def test_a_feedback_file_improves_both_error_rates(tmp_path):
    rng = np.random.default_rng(0)

    def create_lines(count, messages=MESSAGES):
        return [
            f"2024-03-01 10:{index // 60:02}:{index % 60:02} INFO "
            + rng.choice(messages).format(rng.integers(100, 200))
            for index in range(count)
        ]

    training, normal = create_lines(600), create_lines(500)
    training[::150] = create_lines(4, ["retrying the upload of part {}"])
    known, similar = (create_lines(n, ["retrying the upload of part {}"]) for n in (2, 20))
    other = create_lines(10, ["kernel panic: segfault at {}"])
    accepted, variants = (create_lines(n, ["nightly backup wrote {} files"]) for n in (1, 20))
    base = Detector(kind="log", time="none", alpha=0.02).fit(training)
    detector = check_feedback(
        tmp_path, base, training, normal, known, similar, other, accepted, variants
    )
    assert compute_flag_rate(detector, create_lines(5, ["nightly backup crashed: no space"])) == 1
