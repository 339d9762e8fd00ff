import numpy as np
from feedback_checks import check_feedback, compute_flag_rate

from oddbits import Detector


def create_log(sessions):
    return [
        f"INFO job_{index} {event}" for index, events in enumerate(sessions) for event in events
    ]


def test_a_feedback_file_improves_both_error_rates(tmp_path):
    rng = np.random.default_rng(0)

    def create_sessions(count, *extra_events):
        events = ["read input", "write output", "check quota"]
        return [
            ["started", *rng.choice(events, rng.integers(6, 12)), *extra_events, "finished"]
            for _ in range(count)
        ]

    def create_similar(count):
        return create_log(
            ["started", *rng.permutation(["check quota"] * 6 + ["read input"]), "finished"]
            for _ in range(count)
        )

    training, normal = create_log(create_sessions(400)), create_log(create_sessions(300))
    other = create_log(create_sessions(10, "lost the lease"))
    sessions = create_sessions(4, "rotated keys")
    variants = create_log([events[0], "read input", *events[1:]] for events in sessions)
    base = Detector(session=r"job_\d+", alpha=0.03).fit(training)
    known, similar, accepted = create_similar(4), create_similar(20), create_log(sessions)
    detector = check_feedback(
        tmp_path, base, training, normal, known, similar, other, accepted, variants
    )
    unseen = [line.replace("rotated keys", "disk failed") for line in accepted]
    assert compute_flag_rate(detector, unseen) == 1
