"""Adaptation to the stream: the baseline of each channel, and the recent peaks of its errors."""

__lazy_modules__ = ["oddbits.kinds.series.tracker_kernel"]

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.series.profile import compute_quantile
from oddbits.kinds.series.scaling import MIN_SCALE, average_observed
from oddbits.kinds.series.tracker_kernel import track_rows
from oddbits.kinds.series.tracker_layout import (
    MAGNITUDE,
    OUTPUT_DTYPE,
    QUIETNESS,
    STATE_DTYPE,
    STATISTIC_COUNT,
)

MARGINS = (1.26, 1.45, 1.15, 1.15, 1.34, 1.2, 1.6, 1.3)
"""For each statistic, the factor by which it must exceed its peak in Gaussian noise."""
GAUSSIAN_Z_SCORE = 4.4
"""No threshold of an error or of its moving mean is below this many standard deviations."""
OTHER_FLOORS = (1.3, 2.5, 1.5, 3.3)
"""The least peaks of the energy, the quietness, the flatness and the magnitude."""
CHANNEL_MARGIN = 0.05
"""With C channels, a margin is 1 + this × log C times as wide."""
ROWS_PER_INCIDENT = 1_000
INCIDENT_BLOCK_LENGTH = 128
MAX_MARGIN_FACTOR = 2.5
FLOOR_QUANTILE = 0.94
"""A peak never decays below this quantile of the maxima of blocks of training rows."""
FLOOR_BLOCK_LENGTH = 32
NOVEL_P_VALUE = 0.01
"""The least p-value of a row whose novelty is 1."""
P_VALUE_EXPONENT = 5


@dataclass(eq=False)
class Tracker(Stored, tag="series.tracker"):
    """Measures how far each channel departs from the recent past of its stream.

    A statistic's threshold is a margin above its decaying peak. The *novelty* of a value is the
    largest ratio of a statistic to its threshold. An incident starts when that exceeds 1. The
    baseline and the peaks are frozen during it, and if it lasts, they are estimated again.
    """

    scale: Array
    """For each of C channels, the root mean square error of the baseline."""
    correlation: Array
    """The lag-1 autocorrelation of that error."""
    innovation_scale: Array
    floors: Array
    """C×K least peaks."""
    peaks: Array
    """C×K peaks at the end of the training data."""
    baselines: Array
    """The level, gain and anchor of each channel's baseline at the end of the training data."""
    margin_factors: Array
    """Widen each channel's margins if the training data has frequent incidents."""
    row_count: int
    """The number of training rows."""

    @classmethod
    def fit(cls, inputs: Array) -> tuple[Self, Array]:
        """Fit on the `inputs` of `track_rows` for the training rows. Also return their outputs."""
        residuals, ones = inputs[0], np.ones(inputs.shape[2])
        baselines = np.outer([1, 0, 0], np.nan_to_num(compute_quantile(residuals[:64], 0.5)))
        unlimited = np.full((len(ones), STATISTIC_COUNT), np.inf)
        tracker = cls(
            ones,
            0 * ones,
            ones,
            unlimited,
            np.zeros_like(unlimited),
            baselines,
            ones,
            len(residuals),
        )
        outputs = tracker.track_rows(inputs, tracker.create_state())
        errors = (residuals - outputs["baseline"]) / inputs[2]
        scale = np.sqrt(average_observed(errors**2)) + MIN_SCALE
        correlation = average_observed(errors[1:] * errors[:-1]) / scale**2
        innovations = (errors[1:] - correlation * errors[:-1]) / np.sqrt(inputs[4, 1:])
        innovation_scale = (np.sqrt(average_observed(innovations**2)) + MIN_SCALE) / scale
        tracker = replace(
            tracker, scale=scale, correlation=correlation, innovation_scale=innovation_scale
        )
        statistics = np.empty((*residuals.shape, STATISTIC_COUNT), np.float32)
        track_rows(inputs, tracker.create_state(), outputs, statistics)
        maxima = np.maximum.reduceat(statistics, range(0, len(statistics), FLOOR_BLOCK_LENGTH))
        floors = np.quantile(maxima, FLOOR_QUANTILE, axis=0, method="lower")
        tracker = replace(tracker, floors=np.maximum(floors, _compute_gaussian_floors(correlation)))
        state = tracker.create_state()
        state["row_count"] = np.inf
        novelty = tracker.track_rows(inputs, state)["novelty"]
        factors = _fit_margin_factors(novelty) * _fit_margin_factors(novelty.max(1, keepdims=True))
        tracker = replace(tracker, margin_factors=np.sqrt(factors))
        outputs = tracker.track_rows(inputs, state := tracker.create_state())
        baselines = np.array([state[name] for name in ("level", "gain", "anchor")])
        return replace(tracker, peaks=state["peaks"].copy(), baselines=baselines), outputs

    def create_state(self) -> Array:
        """Return the record of each channel before the first row of a stream."""
        state = np.zeros(len(self.scale), STATE_DTYPE)
        for name in ("scale", "correlation", "innovation_scale", "floors", "peaks"):
            state[name] = getattr(self, name)
        state["level"], state["gain"], state["anchor"] = self.baselines
        factor = 1 + CHANNEL_MARGIN * np.log(len(state))
        state["margins"], state["row_count"] = MARGINS, self.row_count
        state["margins"][:, :QUIETNESS] *= factor * self.margin_factors[:, None]
        state["margins"][:, MAGNITUDE] *= factor
        state["energies"], state["error"], state["activity"] = (1, 1, -1), np.nan, 0.1
        return state

    @staticmethod
    def track_rows(inputs: Array, state: Array) -> Array:
        """Return N×C records of `OUTPUT_DTYPE` for the next rows, and update `state` in place."""
        outputs = np.empty(inputs.shape[1:], OUTPUT_DTYPE)
        track_rows(inputs, state, outputs, np.empty((0, 0, 0), np.float32))
        return outputs


def _fit_margin_factors(novelty: Array) -> Array:
    """Return the factors that leave one incident in `ROWS_PER_INCIDENT` rows of each column.

    `Tracker` uses the geometric mean of a channel's own factor and that of all channels together.
    The first alone multiplies the incidents by C, and the second lets a bursty channel mask others.
    """
    maxima = np.maximum.reduceat(novelty, range(0, len(novelty), INCIDENT_BLOCK_LENGTH))
    kept = np.sort(maxima, axis=0)[: -max(len(novelty) // ROWS_PER_INCIDENT, 1)]
    return kept.max(axis=0, initial=1).clip(max=MAX_MARGIN_FACTOR).astype(np.float64)


def _compute_gaussian_floors(correlation: Array) -> Array:
    """Return C×K least peaks for AR(1) errors with unit variance and coefficient ρ.

    Their moving mean with rate a has the variance a (1 + q) / ((2 − a)(1 − q)), for q = ρ(1 − a).
    """
    rates = 1 / np.array([1, 1, 4, 16])
    products = np.outer(correlation.clip(-1, 1), 1 - rates)
    deviations = np.sqrt(rates * (1 + products) / ((2 - rates) * (1 - products)))
    floors = GAUSSIAN_Z_SCORE * deviations / MARGINS[: len(rates)]
    return np.column_stack([floors, np.tile(OTHER_FLOORS, (len(floors), 1))])


def compute_min_p_values(novelty: Array) -> Array:
    """Return the least p-value of each row, given its N×C `novelty`.

    >>> compute_min_p_values(np.array([[0.1, 0.0], [0.5, 1.0]]))
    array([1.  , 0.01])
    """
    largest = novelty.max(axis=1).astype(np.float64).clip(1e-3, 1e3)
    return (NOVEL_P_VALUE / largest**P_VALUE_EXPONENT).clip(max=1)
