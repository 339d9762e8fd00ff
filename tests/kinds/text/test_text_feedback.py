import numpy as np
from feedback_checks import check_feedback

from oddbits import Detector


def test_a_feedback_file_improves_both_error_rates(tmp_path):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdeimnorst"), 5)) for _ in range(150)]

    def create_lines(count, suffix=(), length=7):
        return [" ".join([*rng.choice(words, length), *suffix]) for _ in range(count)]

    training, normal = create_lines(400), create_lines(500)
    known, similar = (create_lines(count, words[:3], 4) for count in (6, 60))
    other = ["".join(rng.choice(list("XYZ#%& "), 40)) for _ in range(20)]
    accepted = ["quickly fax the juicy VIP voucher", "why would Kyiv help with luggage"]
    variants = [f"{line} now" for line in accepted]
    base = Detector(kind="text").fit(training)
    check_feedback(tmp_path, base, training, normal, known, similar, other, accepted, variants)
