"""The distribution of one numeric field of a log."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.log.numbers.fields import parse_quantity

MIN_NUMERIC_FRACTION = 0.9
MAX_CODE_COUNT = 16
MAX_SINGLETON_FRACTION = 0.05
MAX_STATUS_CODE = 599
TAIL_PROBABILITY = 0.005
MARGIN_FRACTION = 0.5
MIN_MARGIN = 0.4
"""A measurement may exceed its interval by a factor of at least e^0.4 = 1.5."""


@dataclass(eq=False)
class FieldRange(Stored, tag="field-range"):
    """The typical values of a field: a set of codes, or an interval on an asinh scale.

    A value outside them has the surprisal `base_surprisal` + distance / `margin`, which is that of
    a tail that decays as a power of the value.
    """

    minimum: float = 0.0
    maximum: float = 0.0
    codes: list[float] = field(default_factory=list)
    """The recurring values of a categorical field, such as an exit code."""
    scale: float = 1.0
    """The magnitude at which the asinh scale changes from linear to logarithmic."""
    margin: float = 1.0
    """The distance by which a measurement may exceed its interval, on the asinh scale."""
    base_surprisal: float = 0.0
    """−log of the estimated probability of an atypical value, or 0 if the field is ignored."""

    @property
    def is_modeled(self) -> bool:
        return self.base_surprisal > 0

    @classmethod
    def fit(cls, texts: Sequence[str], is_in_header: bool) -> Self:
        """Fit the values of a field, which are in input order."""
        if np.isnan(list(map(parse_quantity, texts[:: 1 + len(texts) // 20]))).all():
            return cls()  # Most fields are times or addresses, so they are rejected early.
        values = np.fromiter(map(parse_quantity, texts), float, len(texts))
        values = values[np.isfinite(values)]
        if len(values) < MIN_NUMERIC_FRACTION * len(texts) or _is_counter(values):
            return cls()
        distinct, counts = np.unique(values, return_counts=True)
        if all(text.lstrip("+-").isdigit() for text in set(texts)):
            is_http_status = distinct[counts.argmax()] == 200
            if (is_in_header and not is_http_status) or _is_identifier(distinct, counts):
                return cls()
            codes, singleton_count = distinct[counts > 1].tolist(), int(np.sum(counts == 1))
            max_singleton_count = max(1, MAX_SINGLETON_FRACTION * len(values))
            is_closed_set = len(codes) <= MAX_CODE_COUNT and singleton_count <= max_singleton_count
            is_dense = len(distinct) > 2 and np.median(np.diff(distinct)) <= 2  # As in a count.
            if is_closed_set and (is_http_status or not is_dense):
                # The Good–Turing estimate of the probability of an unseen code.
                surprisal = -math.log((singleton_count + 0.5) / (len(values) + 1))
                return cls(codes[0], codes[-1], codes, base_surprisal=surprisal)
        bounds = np.quantile(values, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY], method="nearest")
        scale = float(np.quantile(np.abs(values[values != 0]), 0.1)) if values.any() else 1.0
        scale /= 10 if bounds[0] > 0 else 1  # If every value is positive, 0 is far from them.
        margin = max(MARGIN_FRACTION * float(np.ptp(np.arcsinh(bounds / scale))), MIN_MARGIN)
        surprisal = math.log(min(len(values), 1 / TAIL_PROBABILITY))
        # Rounding keeps an exact value, such as an account number, out of the model file.
        minimum, maximum, scale, margin = (float(f"{x:.3g}") for x in (*bounds, scale, margin))
        return cls(minimum, maximum, [], scale, margin, surprisal)

    def compute_surprisal(self, value: float) -> float:
        """Return the surprisal of `value` in nats, or 0 if it is typical or NaN."""
        is_typical = value in self.codes if self.codes else self.minimum <= value <= self.maximum
        if is_typical or math.isnan(value) or not self.is_modeled:
            return 0.0
        nearest = min(max(value, self.minimum), self.maximum)
        distance = abs(math.asinh(value / self.scale) - math.asinh(nearest / self.scale))
        if self.codes or distance > self.margin:
            return self.base_surprisal + distance / self.margin
        return 0.0


def _is_counter(values: Array) -> bool:
    """Return whether `values` are monotonic, apart from two resets or local reordering."""
    steps = np.diff(values)
    reset_count, step_count = sorted([int(np.sum(steps < 0)), int(np.sum(steps > 0))])
    if not step_count:
        return False
    if reset_count <= 2 and step_count >= max(2, 10 * reset_count):
        return True
    ranks = np.searchsorted(np.sort(values), values)
    return bool(abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > 0.9)


def _is_identifier(distinct: Array, counts: Array) -> bool:
    """Return whether integers are serial numbers, or a few arbitrary constants such as pids."""
    if counts.max() == 1:  # Random measurements this dense would have about 10 ties.
        return bool(len(distinct) ** 2 / 2 > 10 * np.ptp(distinct))
    is_round = (distinct % 100 == 0) | (distinct % 256 == 0)
    is_arbitrary = (distinct > MAX_STATUS_CODE) & ~is_round
    is_constant = len(distinct) <= min(MAX_CODE_COUNT, counts.sum() / 4)
    return bool(is_constant and counts[is_arbitrary].sum() > counts.sum() / 2)
