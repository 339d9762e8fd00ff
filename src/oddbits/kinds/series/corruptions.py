"""The synthetic changes that `check` injects into a series."""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np

from oddbits.core.kind import Corruption
from oddbits.core.space import Array, Batch
from oddbits.kinds.series.encoder import Encoder
from oddbits.kinds.series.layout import CHANGES as STATISTICS

SEGMENT_LENGTH = 64
WARM_UP_LENGTH = 256
TRIAL_COUNT = 12
GROSS_HEIGHT = 20.0
"""In standard deviations of the noise."""
SPIKE_THRESHOLD = 5.0
"""About the height of a spike whose novelty is 1, in Gaussian noise."""

type Change = Callable[[Array, Array, Array, np.random.Generator], Array]
"""Maps a segment, its channel's noise level and standard deviation, and a generator to values."""

EFFECTS: dict[str, Literal["simpler", "more complex", "rearranged"]] = {
    "flat line": "simpler",
    "level shift": "rearranged",
}
CHANGES: dict[str, Change] = {
    "spike": lambda values, noise, _, rng: values[:1] + 6 * noise * rng.choice([-1, 1]),
    "level shift": lambda values, noise, _, rng: values + 4 * noise * rng.choice([-1, 1]),
    "variance": lambda values, noise, _, rng: rng.normal(values, 3 * noise),
    "flat line": lambda values, *_: np.full_like(values, values[0]),
    "broken pattern": lambda values, _, scale, rng: (
        values + 2 * scale * np.sin(np.arange(len(values)) * rng.uniform(0.2, 0.6))
    ),
}


def add_gross_spikes(batch: Batch, rng: np.random.Generator) -> Batch:
    """Give one channel of each encoded row the errors of a spike. Its windows stay as they are."""
    batch, rows = batch.copy(), np.arange(len(batch))
    channels = rng.integers(batch["value"].shape[1], size=len(batch))
    for name in ("residual", "innovation"):
        batch["changes"][rows, list(STATISTICS).index(name), channels] = GROSS_HEIGHT
    batch["novelty"][rows, channels] = GROSS_HEIGHT / SPIKE_THRESHOLD
    return batch


GROSS_SPIKE = Corruption("gross spike", "more complex", add_gross_spikes, is_gross=True)


def corrupt_series(
    encoder: Encoder, times: Array, values: Array, rng: np.random.Generator
) -> Iterator[tuple[Corruption, Batch]]:
    """Apply each change to random segments of one channel, and encode the changed rows."""
    if len(values) < 2 * SEGMENT_LENGTH:
        return
    noise = encoder.scale * encoder.residual_scale
    first_start = min(WARM_UP_LENGTH, len(values) // 2)
    for name, change in CHANGES.items():
        batches = []
        for start in rng.integers(first_start, len(values) - SEGMENT_LENGTH + 1, TRIAL_COUNT):
            rows = slice(max(start - WARM_UP_LENGTH, 0), start + SEGMENT_LENGTH)
            window, channel = values[rows].copy(), rng.integers(values.shape[1])
            segment = window[-SEGMENT_LENGTH:, channel]
            changed = change(segment, noise[channel], encoder.scale[channel], rng)
            is_changed = np.abs(changed - segment[: len(changed)]) > 0
            segment[: len(changed)] = changed
            batch, _ = encoder.encode_rows(times[rows], window, encoder.create_state())
            batches.append(batch[-SEGMENT_LENGTH:][: len(changed)][is_changed])
        effect = EFFECTS.get(name, "more complex")
        yield Corruption(name, effect, lambda batch, _: batch), np.concatenate(batches)
