"""Both error rates, for every kind, after each type of benign change in the training data.

`ODDBITS_SWEEP=full` adds every training size and position of the change.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter

from oddbits import Detector

USUAL, NEW, STRAY, FAULT = range(4)
"""The sources of a sample. A stray is more extreme than a fault, and of another type."""
IS_FULL_SWEEP = os.environ.get("ODDBITS_SWEEP") == "full"
WORDS = [
    "please book cancel find my the next last train flight hotel table today",
    "bitte buche storniere finde mein den morgen zug flug tisch heute",
    "¤¤¤¤ ÆØÅÆØ ¿¿¡¡ ßßþþ ðð§§",
    "0x7ffe3a SIGSEGV kworker/3:1 BUG: RIP=0010 EFLAGS",
]


def generate_rows(sources, rng):
    quantity = rng.integers(1, 20, len(sources))
    weight = quantity * rng.normal(2, 0.1, len(sources)) * np.where(sources == STRAY, 1e6, 1)
    is_priced = (sources != FAULT) | (np.arange(len(sources)) % 2 == 0)
    return pd.DataFrame(
        {
            "site": np.where(sources == NEW, "west", rng.choice(["north", "south"], len(sources))),
            "payment": np.where(
                (sources == FAULT) & is_priced, "ca", rng.choice(["card", "cash"], len(sources))
            ),
            "quantity": quantity,
            "weight": (weight * np.where(is_priced, 1, 100)).round(2),
        }
    )


def generate_series(sources, rng):
    return (rng.normal(size=len(sources)) + np.array([0, 15, 1e4, -30])[sources]).round(3)[:, None]


def generate_vectors(sources, rng):
    centers = np.random.default_rng(0).normal(size=(7, 24))
    topics = np.where(sources == USUAL, rng.choice([0, 4, 5, 6], len(sources)), sources)
    return centers[topics] + rng.normal(0, 0.3, (len(sources), 24))


def generate_text(sources, rng):
    return [" ".join(rng.choice(WORDS[source].split(), 7)) for source in sources]


def generate_log(sources, rng):
    messages = [
        ["accepted key for user", "session opened by", "closed connection from host"],
        ["cache refreshed for tenant", "token issued to"],
        generate_text([STRAY] * 50, rng),
        ["segfault in allocator arena", "watchdog: CPU stuck, dumping core"],
    ]
    return [f"app[7]: {rng.choice(messages[source])} {rng.integers(99)}" for source in sources]


def generate_sessions(sources, rng):
    events = [
        ["open", "write", "close"],
        ["open", "verify", "write", "close"],
        ["open", *["panic"] * 9, "abort"],
        ["open", "close", "corrupt"],
    ]
    steps = ((index, event) for index, source in enumerate(sources) for event in events[source])
    return [f"job_{index} {event} now" for index, event in steps]


def generate_reads(sources, rng):
    gc_fractions = [0.7, 0.4, 0.0, 0.15]
    return [
        "".join(rng.choice([*"ATGC"], 100, p=np.repeat([1 - gc, gc], 2) / 2))
        for gc in np.take(gc_fractions, sources)
    ]


def generate_images(sources, rng):
    noise = rng.normal(size=(len(sources), 8, 8))
    images = 128 + 160 * gaussian_filter(noise, (0, 1, 1))
    images[sources == NEW] += np.linspace(-90, 90, 8)
    images[sources == STRAY] = 255 * (noise[sources == STRAY] > 0)
    images[sources == FAULT] = 128 + 60 * noise[sources == FAULT]
    return images.clip(0, 255).astype(np.uint8)


def generate_photos(sources, rng):
    photos = 100 + 20 * gaussian_filter(rng.normal(size=(len(sources), 128, 128)), (0, 1, 1))
    photos[sources == NEW] += 12 * np.sin(np.arange(128) / 2)
    photos[sources == STRAY] += rng.normal(0, 60, (128, 128))
    photos[sources == FAULT, 50:62, 40:70] -= 70
    return photos.clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class Case:
    generate: Callable
    sizes: list
    """The training sizes. The first is that of the small sweep."""
    settings: dict = field(default_factory=dict)
    test_count: int = 400
    stream_length: int = 0


CASES = {
    "table": Case(generate_rows, [400, 60, 150, 1_500, 6_000, 30_000], {"kind": "table"}),
    "series": Case(generate_series, [600, 300, 1_500, 6_000], {"kind": "series"}, 2_000, 200),
    "embedding": Case(generate_vectors, [400, 60, 150, 1_500, 6_000], {"kind": "embedding"}),
    "text": Case(generate_text, [400, 60, 150, 1_500, 6_000], {"kind": "text"}),
    "log": Case(generate_log, [400, 60, 150, 1_500, 6_000], {"kind": "log"}),
    "session": Case(generate_sessions, [400, 150, 1_500], {"session": r"job_\d+"}),
    "dna": Case(generate_reads, [400, 60, 150, 1_500, 6_000], {"kind": "dna"}),
    "image": Case(generate_images, [300, 100, 1_500], {"kind": "image", "steps": 40}, 200),
    "photo": Case(generate_photos, [40, 100], {"kind": "image"}, 30),
}
CHANGES = [("stray", 0.7), ("burst", 0.6), ("lasting", 0.6)]
if IS_FULL_SWEEP:
    CHANGES += [("none", 0), ("stray", 0.1), ("burst", 0.85), ("lasting", 0.4), ("lasting", 0.8)]


def build_sources(change, position, count, rng):
    """Return the source of each training sample, and the fraction of `NEW` ones afterward."""
    sources, start = np.full(count, USUAL), int(position * count)
    if change == "stray":
        sources[[start, -2]] = STRAY
    elif change == "burst":
        sources[start : start + count // 12] = STRAY
    elif change == "lasting":
        sources[start:] = rng.random(count - start) < 0.5
    return sources, 0.5 * (change == "lasting")


def measure_recall(detector, case, inliers, rng):
    """Each fault of a series ends its own stream, because a series adapts to recurring spikes."""
    if not case.stream_length:
        return detector.assess(case.generate(np.full_like(inliers, FAULT), rng)).flagged.mean()
    sources = np.append(inliers[: case.stream_length], FAULT)
    return np.mean([detector.assess(case.generate(sources, rng)).flagged[-1] for _ in range(10)])


@pytest.mark.filterwarnings("ignore:The significance level is")
@pytest.mark.parametrize(("change", "position"), CHANGES)
@pytest.mark.parametrize(
    ("kind", "count"),
    [
        (kind, count)
        for kind, case in CASES.items()
        if find_spec(f"oddbits.kinds.{kind}")
        for count in case.sizes[: None if IS_FULL_SWEEP else 1]
    ],
)
def test_both_error_rates_survive_a_benign_change(request, kind, count, change, position):
    if count == 60 and change != "stray" and kind in ("dna", "embedding", "log"):
        reason = "42 calibration samples may be too few to tell a change from chance"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=False))
    case, rng = CASES[kind], np.random.default_rng(count)
    sources, new_fraction = build_sources(change, position, count, rng)
    inliers = (rng.random(case.test_count) < new_fraction).astype(int)
    if kind == "series" and new_fraction:  # A level changes for every row.
        sources[int(position * count) :] = inliers[:] = NEW
    detector = Detector(time="order", **case.settings).fit(case.generate(sources, rng))
    result = detector.assess(case.generate(inliers, rng))
    # A fit's rate is Beta-distributed around alpha, and the test samples add binomial noise.
    alpha, summary = result.alpha, detector.summary().to_dict()
    deviation = np.sqrt(alpha / summary["calibration_items"] + alpha / case.test_count)
    assert result.flagged.mean() <= alpha + 4 * deviation
    assert measure_recall(detector, case, inliers, rng) >= 0.9
    assert summary["recall"] >= 0.7
