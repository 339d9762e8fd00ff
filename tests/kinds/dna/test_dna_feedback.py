import numpy as np
from feedback_checks import check_feedback

from oddbits import Detector


def test_a_feedback_file_improves_both_error_rates(tmp_path):
    rng = np.random.default_rng(0)

    def create_reads(count, gc_fraction=0.5, length=100):
        probabilities = np.repeat([1 - gc_fraction, gc_fraction], 2) / 2
        return list(map("".join, rng.choice(list("ATGC"), (count, length), p=probabilities)))

    training, normal = create_reads(400, 0.35), create_reads(500, 0.35)
    (adapter,) = create_reads(1, 0.4, 50)
    known, similar = ([x + adapter for x in create_reads(n, 0.35, 50)] for n in (6, 60))
    other, accepted = create_reads(20, 0.9), create_reads(4, 0.65)
    variants = [read[:50] + "A" + read[51:] for read in accepted]
    base = Detector(kind="dna").fit(training)
    check_feedback(tmp_path, base, training, normal, known, similar, other, accepted, variants)
