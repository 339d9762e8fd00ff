"""The recurrences over rows. Each continues from a state array, which it updates in place."""

import numpy as np

from oddbits.core.space import Array
from oddbits.numerics.compiled import compiled, unchecked

LAG_COUNT = 6
AVERAGE_LENGTHS = (8.0, 32.0)
REGRESSOR_COUNT = LAG_COUNT + len(AVERAGE_LENGTHS)
BASELINE_LENGTH = 512
BASELINE_VARIANCE_LENGTH = 1024
REPEAT_LENGTH = 16
MAX_SHIFT_COST = 9.0
"""The limit on one squared error under a shift of the calendar, in noise variances."""
SHIFT_COST_RATIO = 0.5
"""Another shift is selected when its cost is below this fraction of the current shift's."""


@compiled
def advance_clock(positions: Array, gap_steps: float, state: Array) -> tuple[Array, Array, Array]:
    """Fill the missing positions. Return them with each row's interval and age."""
    intervals, ages = np.empty(len(positions)), np.empty(len(positions), np.int64)
    for row in range(len(positions)):
        if np.isnan(positions[row]):
            positions[row] = state[0] + 1
        intervals[row] = positions[row] - state[0] if state[2] else 1.0
        state[0] = positions[row]
        state[1] = state[1] + 1 if abs(intervals[row]) <= gap_steps else 0
        state[2] += 1
        state[3] += intervals[row] < 0
        ages[row] = state[1]
    return positions, intervals, ages


@compiled
def track_phase(
    values: Array,
    bins: Array,
    profile: Array,
    projection: Array,
    decay: float,
    max_cost: float,
    level_rate: float,
    costs: Array,
    level: Array,
) -> Array:
    """Shift each row's bin by the offset with the least discounted squared error before it.

    The errors exclude their moving mean, `level[0]`, so that a level shift does not move the phase.
    """
    bin_count, shifted = len(profile), np.empty_like(bins)
    signal = np.zeros(2 * bin_count, np.float32)
    for index in range(2 * bin_count):
        signal[index] = (profile[index % bin_count] * projection).sum()
    offset = int(costs.argmin())
    for row in range(len(values)):
        shifted[row] = (bins[row] + offset) % bin_count
        observed = 0.0
        for channel in range(len(projection)):
            value = values[row, channel]
            observed += projection[channel] * (
                profile[shifted[row], channel] if np.isnan(value) else value
            )
        observed -= level[0]
        level[0] += level_rate * (observed - signal[shifted[row]])
        candidates = signal[bins[row] : bins[row] + len(costs)]
        offset = _update_costs(costs, candidates, observed, decay, max_cost, offset)
    return shifted


@unchecked
def _update_costs(
    costs: Array, signal: Array, observed: float, decay: float, max_cost: float, offset: int
) -> int:
    """Add one row's errors to `costs`. Return the first index of their minimum."""
    for index in range(len(signal)):
        error = signal[index] - np.float32(observed)
        costs[index] = np.float32(decay) * costs[index] + min(error * error, np.float32(max_cost))
    # Counting vectorises, unlike `argmin`, and the minimum seldom moves.
    current, candidate_count = costs[offset], 0
    for index in range(len(costs)):
        candidate_count += costs[index] <= current
    return int(costs.argmin()) if candidate_count > 1 else offset


@compiled
def select_shifts(errors: Array, rate: float, state: Array) -> Array:
    """Return the shift of each row, given the S×N×C `errors` of the earlier rows under each shift.

    `state` holds the index of the current shift, and the moving mean cost of each shift.
    """
    shifts, costs = np.empty(errors.shape[1], np.int64), state[1:]
    for row in range(len(shifts)):
        shifts[row] = int(state[0])
        for shift in range(len(costs)):
            total = 0.0
            for error in errors[shift, row]:
                total += 1.0 if np.isnan(error) else min(error**2, MAX_SHIFT_COST)
            costs[shift] += rate * (total / errors.shape[2] - costs[shift])
        for shift in range(len(costs)):
            costs[shift] = min(costs[shift], costs[shifts[row]])  # Old evidence delays no switch.
            if costs[shift] < SHIFT_COST_RATIO * costs[shifts[row]]:
                state[0] = shift
    return shifts


@compiled
def run_autoregression(
    residuals: Array, ages: Array, weights: Array, state: Array, design: Array
) -> Array:
    """Predict each row of N×C `residuals` from the rows before it.

    `state` holds the lags and moving averages of each channel, and then the count of its observed
    values. A missing value is replaced by its prediction. The regressors of each row are written
    to `design`, unless that has no rows.
    """
    row_count, channel_count = residuals.shape
    predictions = np.zeros((row_count, channel_count))
    regressors, counts = state[:REGRESSOR_COUNT].reshape(-1), state[REGRESSOR_COUNT]
    for row in range(row_count):
        if not ages[row]:
            state[:] = 0
        if len(design):
            design[row] = regressors
        _multiply_vector(regressors, weights, predictions[row])
        for channel in range(channel_count):
            value = residuals[row, channel]
            if np.isnan(value):
                value = predictions[row, channel]
                # The prediction is shrunk, so that a long run of them cannot diverge.
                value = 0.98 * np.sign(value) * min(abs(value), np.abs(state[:-1, channel]).max())
            elif not counts[channel]:
                state[:LAG_COUNT, channel] = value
            counts[channel] += not np.isnan(residuals[row, channel])
            for lag in range(LAG_COUNT - 1, 0, -1):
                state[lag, channel] = state[lag - 1, channel]
            state[0, channel] = value
            for index, length in enumerate(AVERAGE_LENGTHS):
                rate = 1 / min(length, max(counts[channel], 1))
                state[LAG_COUNT + index, channel] += rate * (
                    value - state[LAG_COUNT + index, channel]
                )
    return predictions


@unchecked
def _multiply_vector(vector: Array, matrix: Array, product: Array) -> None:
    """Add `vector @ matrix` to `product`. Unlike BLAS, it sums in an order that never varies."""
    for index in range(min(len(vector), len(matrix))):
        factor = vector[index]
        for column in range(min(len(product), matrix.shape[1])):
            product[column] += factor * matrix[index, column]


@compiled
def track_baseline(values: Array, state: Array) -> Array:
    """Return the 2×N×C slow moving mean and variance before each row."""
    output = np.empty((2, *values.shape), np.float32)
    for row in range(values.shape[0]):
        for channel in range(values.shape[1]):
            output[0, row, channel], output[1, row, channel] = state[0, channel], state[1, channel]
            error = values[row, channel] - state[0, channel]
            if not np.isnan(error):
                state[0, channel] += error / BASELINE_LENGTH
                state[1, channel] += (error * error - state[1, channel]) / BASELINE_VARIANCE_LENGTH
    return output


@compiled
def track_differences(values: Array, tolerance: Array, state: Array) -> Array:
    """Compare each value with the last observed one.

    Return 4×N×C values: the difference; before it, the moving mean of the nonzero absolute
    differences and the moving fraction of repeats; and the number of consecutive differences within
    `tolerance`. `state` holds the last value and the latter three.
    """
    output = np.empty((4, *values.shape))
    for row in range(values.shape[0]):
        for channel in range(values.shape[1]):
            output[0, row, channel] = difference = values[row, channel] - state[0, channel]
            output[1, row, channel], output[2, row, channel] = state[1, channel], state[2, channel]
            if not np.isnan(difference):
                is_repeat, state[0, channel] = difference == 0, values[row, channel]
                if not is_repeat:
                    state[1, channel] += (abs(difference) - state[1, channel]) / REPEAT_LENGTH
                state[2, channel] += (is_repeat - state[2, channel]) / REPEAT_LENGTH
                is_flat = abs(difference) <= tolerance[channel]
                state[3, channel] = (state[3, channel] + 1) * is_flat
            output[3, row, channel] = state[3, channel]
    return output
