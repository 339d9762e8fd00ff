"""The recurrence of `Tracker`, which runs for each channel separately. It imports Numba."""

from typing import Any

import numpy as np

from oddbits.core.space import Array
from oddbits.kinds.series.changes import (
    BROKEN_PATTERN,
    LEVEL_SHIFT,
    VARIANCE_INCREASE,
    classify_segment,
)
from oddbits.kinds.series.tracker_layout import (
    ADOPTION_LENGTH,
    ENERGY,
    FLATNESS,
    INNOVATION,
    LEVEL_4,
    LEVEL_16,
    MAGNITUDE,
    QUIETNESS,
    RESIDUAL,
    STATISTIC_CHANGES,
    STATISTIC_COUNT,
)
from oddbits.numerics.compiled import compiled

LEVEL_LENGTH = 128.0
"""The time constant of the baseline outside incidents. All lengths are in rows."""
PEAK_LENGTH = 2_500
"""The time constant with which a peak decays."""
MAX_PEAK_RATIO = 100.0
"""A peak above this multiple of the floor and of the latest maximum decays faster."""
FAST_DECAY = 0.92
BLOCK_LENGTH = 32
"""The maximum of a block raises the peak one block later, so a change cannot mask itself."""
MAX_PEAK_GROWTH = (1.5, 1.5, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0)
"""For each statistic, the limit on the factor by which an incident raises its peak."""
ADOPTED_FRACTION = 0.5
"""The fraction of an adopted change that enters the peaks. Its reversal still exceeds them."""
RESOLUTION_LENGTH = 16
"""An incident ends after this many rows within the thresholds."""
RESET_FRACTION = 0.7
"""The fraction of its threshold to which a moving average falls when its cause ends."""
ESTIMATION_LENGTH = 32
RETURN_LENGTH = 8
"""The baseline from before a lasting change is restored once it fits this many rows."""
MAX_RETURN_ERROR_RATIO = 0.5
"""Its squared error on them must be below this fraction of that of the current baseline."""
GAUSSIAN_PEAK = 3.25
MAX_TAIL_RATIO = 2.0
TAIL_EXPONENTS = (0.25, 0.25, 0.4, 0.4, 0.4, 0.0, 0.0, 0.0)
"""A margin grows with this power of the ratio of the innovations' peak to a Gaussian peak."""
MAX_FLATNESS = 128.0
MAX_MAGNITUDE_GAIN = 3.0
"""The novelty of the magnitude is at most this multiple of that of the error or its mean."""
WARMUP_LENGTHS = (60.0, 60.0, 350.0, 350.0, 60.0, 60.0, 0.0, 250.0)
"""After N rows, a margin is about 1 + this / N times as wide. A short history understates the
peaks, most of all those of the level, which has few independent values."""


@compiled
def track_rows(inputs: Array, states: Array, outputs: Array, statistics: Array) -> None:
    """Compare N rows with the baseline and the peaks of each channel, and update `states`.

    Args:
        inputs: 5×N×C values: the residual, the seasonal mean, the spread, the repeat count, and the
            steps since the previous row, which are NaN after a gap.
        states: C records of `STATE_DTYPE`.
        outputs: Receives N×C records of `OUTPUT_DTYPE`.
        statistics: Receives the N×C×K statistics, unless it has no rows.
    """
    values = np.zeros(STATISTIC_COUNT)
    for channel in range(len(states)):
        state = states[channel]
        _update_thresholds(state)
        for row in range(inputs.shape[1]):
            residual, seasonal = inputs[0, row, channel], inputs[1, row, channel]
            output, scale = outputs[row, channel], state.scale * inputs[2, row, channel]
            offset = 0.0 if np.isnan(seasonal) else seasonal - state.anchor
            variance = scale**2 + state.gain_variance * offset**2
            output.baseline = baseline = state.level + state.gain * offset
            output.tolerance = state.thresholds[RESIDUAL] * np.sqrt(variance)
            error = (residual - baseline) / np.sqrt(variance)
            steps = inputs[4, row, channel]
            innovation = (error - state.correlation * state.error) / state.innovation_scale
            innovation /= np.sqrt(steps)
            _compute_statistics(state, error, innovation, inputs[3, row, channel], values)
            values[MAGNITUDE] = 0.0 if np.isnan(error) else abs(residual + seasonal)
            novelty, cause = 0.0, 0
            for index in range(STATISTIC_COUNT):
                if len(statistics):
                    statistics[row, channel, index] = values[index]
                state.maxima[index] = max(state.maxima[index], values[index])
                ratio = values[index] / state.thresholds[index]
                ratio *= ratio if index in (ENERGY, QUIETNESS) else 1
                if index == MAGNITUDE and ratio > novelty:
                    ratio = min(ratio, MAX_MAGNITUDE_GAIN * _compute_error_novelty(state, values))
                if ratio > novelty:
                    novelty, cause = ratio, index
            state.error, output.novelty = error, novelty
            state.activity += (np.log1p(novelty**2) - state.activity) / LEVEL_LENGTH
            output.activity = state.activity
            if state.age or novelty > 1:
                for index, value in enumerate((seasonal, error, innovation, residual, scale)):
                    state.incident[index, state.age] = value
                state.age += 1
                state.calm_count = 0 if novelty > 1 else state.calm_count + 1
            elif not np.isnan(error):
                state.level += (residual - baseline) / LEVEL_LENGTH
                state.gain += state.gain_variance * offset * (residual - baseline) / variance
                forgetting = 1 + 1 / LEVEL_LENGTH
                state.gain_variance = min(forgetting * state.gain_variance * scale**2 / variance, 1)
            output.change = _classify_change(state, values, cause, error)
            is_fading = cause == LEVEL_16 and 2 * values[LEVEL_4] < state.maxima[LEVEL_16]
            output.is_baseline = state.age >= ADOPTION_LENGTH and novelty > 1 and not is_fading
            is_calm = state.age > 0 and state.calm_count >= RESOLUTION_LENGTH
            state.origin_lifetime -= 1
            if novelty > 1 and state.origin_lifetime > 0 and _restore_origin(state):
                output.is_baseline = True
            elif output.is_baseline:
                _adopt_baseline(state, values)
            elif is_calm or state.age == state.incident.shape[1]:
                _end_incident(state, 1.0)
            state.block_age += 1
            if state.block_age >= BLOCK_LENGTH and not state.age:
                _advance_peaks(state)


@compiled
def _compute_statistics(
    state: Any, error: float, innovation: float, repeat_count: float, values: Array
) -> None:
    """Update the moving averages, and write the statistics of a row to `values`."""
    for index in range(STATISTIC_COUNT):
        values[index] = 0
    if not np.isnan(error):
        limit, means = 2 * state.thresholds[RESIDUAL], state.means
        clipped = min(max(error, -limit), limit)
        for index, length in enumerate((2, 4, 16)):
            means[index] += (clipped - means[index]) / length
        values[RESIDUAL] = abs(error)
        means[1] = _limit_average(means[1], 2 * clipped, state.thresholds[LEVEL_4])
        means[2] = _limit_average(means[2], 2 * means[0], state.thresholds[LEVEL_16])
        values[LEVEL_4], values[LEVEL_16] = abs(means[1]), abs(means[2])
        values[FLATNESS] = np.sqrt(min(repeat_count, MAX_FLATNESS))
    if not np.isnan(innovation):
        energy, energies = min(abs(innovation), state.thresholds[INNOVATION]) ** 2, state.energies
        energies[0] += (energy - energies[0]) / 3
        energies[1] += (energy - energies[1]) / 16
        if not repeat_count:  # Repeats are usual in a coarse channel, and the flatness tests them.
            energies[2] += (np.log(energy + 0.01) - energies[2]) / 16
        values[INNOVATION] = abs(innovation)
        energies[1] = _limit_average(energies[1], 3 * energies[0], state.thresholds[ENERGY] ** 2)
        values[ENERGY] = np.sqrt(energies[1])
        values[QUIETNESS] = max(1 - energies[2], 0)


@compiled
def _compute_error_novelty(state: Any, values: Array) -> float:
    thresholds = state.thresholds
    return max(values[RESIDUAL] / thresholds[RESIDUAL], values[LEVEL_16] / thresholds[LEVEL_16])


@compiled
def _limit_average(average: float, limit: float, threshold: float) -> float:
    """Limit an average near `threshold` by a faster one, so that it falls when its cause ends."""
    sign = np.sign(average)
    return sign * min(abs(average), max(sign * limit, RESET_FRACTION * threshold))


@compiled
def _classify_change(state: Any, values: Array, cause: int, error: float) -> int:
    """Return an index into `DESCRIPTIONS`."""
    if values[FLATNESS] > state.thresholds[FLATNESS]:
        return STATISTIC_CHANGES[FLATNESS]
    if state.age and cause != QUIETNESS:
        change = classify_segment(state.incident[:3, : state.age])
        is_rough = cause == ENERGY and values[LEVEL_4] < state.thresholds[LEVEL_4]
        return VARIANCE_INCREASE if is_rough and change == BROKEN_PATTERN else change
    return STATISTIC_CHANGES[cause] + (STATISTIC_CHANGES[cause] <= LEVEL_SHIFT and error < 0)


@compiled
def _restore_origin(state: Any) -> bool:
    """Restore `state.origin` if the latest rows have returned to it. Return whether they have."""
    if state.age < RETURN_LENGTH:
        return False
    level, gain, anchor = state.origin[0], state.origin[1], state.origin[2]
    rows, total, squares, current_squares = state.incident, 0.0, 0.0, 0.0
    for row in range(state.age - RETURN_LENGTH, state.age):
        error = rows[3, row] - level - gain * (rows[0, row] - anchor)
        total, squares = total + error, squares + (error / rows[4, row]) ** 2
        current_squares += rows[1, row] ** 2
    limit = RETURN_LENGTH * state.thresholds[RESIDUAL] ** 2
    if not squares < min(MAX_RETURN_ERROR_RATIO * current_squares, limit):
        return False
    state.level, state.gain, state.anchor = level + total / (2 * RETURN_LENGTH), gain, anchor
    state.error, state.origin_lifetime = np.nan, 0
    _reset_averages(state, 1.0)
    return True


@compiled
def _reset_averages(state: Any, energy: float) -> None:
    """End an incident whose change is now the baseline."""
    for index in range(3):
        state.means[index] = 0
    state.energies[0] = state.energies[1] = energy
    _end_incident(state, ADOPTED_FRACTION)


@compiled
def _adopt_baseline(state: Any, values: Array) -> None:
    """Regress the latest residuals on the seasonal mean, and raise the peaks to their noise.

    The gain covers a change that scales the season, such as doubled traffic. Its prior has unit
    variance, and later rows refine it.
    """
    if state.origin_lifetime <= 0:  # A change in several steps keeps its first origin.
        state.origin[0], state.origin[1], state.origin[2] = state.level, state.gain, state.anchor
    state.origin_lifetime = PEAK_LENGTH
    rows = state.incident[:, state.age - ESTIMATION_LENGTH : state.age]
    weight = seasonal_total = total = 0.0
    for row in range(ESTIMATION_LENGTH):
        if not np.isnan(rows[3, row]):
            weight += rows[4, row] ** -2
            seasonal_total += rows[0, row] / rows[4, row] ** 2
            total += rows[3, row] / rows[4, row] ** 2
    state.anchor, state.level = seasonal_total / weight, total / weight
    precision, product = 1.0, 0.0
    for row in range(ESTIMATION_LENGTH):
        if not np.isnan(rows[3, row]):
            offset = (rows[0, row] - state.anchor) / rows[4, row]
            precision += offset**2
            product += offset * (rows[3, row] - state.level) / rows[4, row]
    state.gain, state.gain_variance = product / precision, 1 / precision
    largest = second = largest_innovation = second_innovation = energy = 0.0
    state.error = np.nan
    for row in range(ESTIMATION_LENGTH):
        baseline = state.level + state.gain * (rows[0, row] - state.anchor)
        error = (rows[3, row] - baseline) / rows[4, row]
        innovation = abs(error - state.correlation * state.error) / state.innovation_scale
        if not np.isnan(error):
            second, largest = max(second, min(largest, abs(error))), max(largest, abs(error))
        if not np.isnan(innovation):
            second_innovation = max(second_innovation, min(largest_innovation, innovation))
            largest_innovation = max(largest_innovation, innovation)
            energy += innovation**2 / ESTIMATION_LENGTH
        state.error = error
    flatness = np.sqrt(MAX_FLATNESS) * (values[FLATNESS] > state.thresholds[FLATNESS])
    noise = (
        1.3 * second_innovation,
        1.3 * second,
        0.7 * second,
        0.4 * second,
        1.3 * np.sqrt(energy),
        values[QUIETNESS],
        flatness,
        state.maxima[MAGNITUDE],
    )
    for index in range(STATISTIC_COUNT):
        state.peaks[index] = max(state.peaks[index], noise[index])
        state.previous_maxima[index] = max(state.previous_maxima[index], noise[index])
    _reset_averages(state, energy)


@compiled
def _end_incident(state: Any, fraction: float) -> None:
    """Raise the peaks toward a `fraction` of the maxima of the incident."""
    for index in range(STATISTIC_COUNT):
        limit = MAX_PEAK_GROWTH[index] * max(state.peaks[index], state.floors[index])
        state.peaks[index] = max(state.peaks[index], min(fraction * state.maxima[index], limit))
        state.maxima[index] = 0
    state.age = 0
    _update_thresholds(state)


@compiled
def _advance_peaks(state: Any) -> None:
    """End a block: decay each peak, and raise it to the maximum of the previous block."""
    for index in range(STATISTIC_COUNT):
        recent, decay = state.previous_maxima[index], np.exp(-BLOCK_LENGTH / PEAK_LENGTH)
        if state.peaks[index] > MAX_PEAK_RATIO * max(state.floors[index], recent):
            decay = FAST_DECAY
        state.peaks[index] = max(decay * state.peaks[index], recent)
        state.previous_maxima[index], state.maxima[index] = state.maxima[index], 0
    state.row_count, state.block_age = state.row_count + state.block_age, 0
    _update_thresholds(state)


@compiled
def _update_thresholds(state: Any) -> None:
    """Multiply each peak by its margin, which is wider for heavy tails and a short history."""
    peak = max(state.peaks[INNOVATION], state.floors[INNOVATION])
    tail_ratio = min(max(peak / GAUSSIAN_PEAK, 1), MAX_TAIL_RATIO)
    for index in range(STATISTIC_COUNT):
        peak = max(state.peaks[index], state.floors[index])
        margin = state.margins[index] * tail_ratio ** TAIL_EXPONENTS[index]
        margin *= 1 + WARMUP_LENGTHS[index] / (state.row_count + BLOCK_LENGTH)
        state.thresholds[index] = margin * peak
