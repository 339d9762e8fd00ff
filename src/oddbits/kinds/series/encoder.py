"""The causal features of each row of a series."""

__lazy_modules__ = ["oddbits.kinds.series.kernel", "oddbits.numerics.masked_distances"]

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.space import Array, Batch
from oddbits.core.stored import Stored
from oddbits.kinds.series.clock import Clock, Ticks
from oddbits.kinds.series.differencing import Differencer
from oddbits.kinds.series.forecaster import (
    Forecaster,
    Forecasts,
    State,
    fit_autoregression,
    fit_seasons,
)
from oddbits.kinds.series.kernel import track_baseline, track_differences
from oddbits.kinds.series.layout import (
    CHANGES,
    SHAPE_LENGTHS,
    SHAPE_VIEWS,
    build_row_dtype,
)
from oddbits.kinds.series.profile import compute_quantile
from oddbits.kinds.series.scaling import (
    MIN_SCALE,
    average_observed,
    compress,
    expand,
    find_level_offsets,
    find_outliers,
    fit_standardization,
)
from oddbits.kinds.series.tracker import Tracker
from oddbits.kinds.series.windows import (
    MAX_LENGTH,
    average_windows,
    count_observed,
    reduce_windows,
    sum_windows,
)
from oddbits.numerics.masked_distances import compute_past_distances

SCALE_MARGIN = 1.04
"""Widens the error scales for new rows. Calibration rows are dependent, so the threshold varies
more between fits than their count suggests, and the margin keeps most fits below `alpha`."""
FLAT_FRACTION = 0.05
"""The tolerance of a flat line, as a fraction of the median nonzero difference."""
MAX_MAGNITUDE = 1e15
MAX_BAND = 1e37
MAX_ENERGY = 16.0
"""The limit on a squared innovation in a window, so that one spike is not a variance change."""
HISTORY_LENGTH = 256
SIGNALS = ("value", "seasonal", "residual", "innovation", "repeat_count", "mean", "variance")
"""The rows of a history. `mean` and `variance` are the slow moving ones of the residual."""
PAST_STRIDE, PAST_DELAY, PAST_COUNT = 16, 19, 128
"""Windows are compared with every 16th of the 2,048 that ended at least 304 rows earlier."""
BLOCK_VALUE_COUNT = 2**14


@dataclass(eq=False)
class Encoder(Stored, tag="series.encoder"):
    """Turns rows into the records of `layout`. Each array has one entry per channel."""

    clock: Clock
    forecaster: Forecaster
    differencer: Differencer
    relative_units: Array
    """1% of the median of a channel whose changes are relative, and otherwise 1."""
    center: Array
    scale: Array
    residual_scale: Array
    """The root mean square of the standardized value minus the seasonal profile."""
    innovation_scale: Array
    """The root mean square error of the one-step forecast."""
    level_weight: Array
    """The weight of a channel's level in window distances. It is low for a slow channel, whose
    range the training data covers poorly."""
    flat_tolerance: Array
    """The largest difference between consecutive values of a flat line."""
    tracker: Tracker | None = None

    @classmethod
    def fit(
        cls, times: Array, values: Array, resolution: Array, has_timestamps: bool
    ) -> tuple[Self, Batch]:
        """Fit on N×2 times and N×C values. Also encode them, with held-out forecasts."""
        clock = Clock.fit(times[:, 0])
        ticks = clock.advance(times, clock.create_state())
        if clock.step is None:  # New rows are first assumed to follow the training rows.
            ticks = ticks._replace(positions=ticks.positions - len(times))
        step_seconds = clock.step if has_timestamps else None
        center, scale, standard = fit_standardization(values, resolution)
        fit = fit_seasons(standard, ticks, step_seconds)
        differencer = Differencer.fit(values, values - scale * expand(fit.forecasts.seasonal))
        units = np.where(differencer.is_relative, compute_quantile(values, 0.5) / 100, 1)
        residuals = expand(standard) - expand(fit.forecasts.seasonal)
        residuals[find_outliers(residuals) | differencer.is_differenced] = np.nan
        offsets = np.column_stack([find_level_offsets(channel) for channel in residuals.T])
        if differencer.is_differenced.any() or offsets.any():
            values = differencer.transform_rows(values - scale * offsets, ticks, np.nan * center)
            center, scale, standard = fit_standardization(values, resolution / units)
            fit = fit_seasons(standard, ticks, step_seconds)
        is_outlier = find_outliers((standard - fit.forecasts.seasonal) / fit.forecasts.spreads)
        values, standard = (np.where(is_outlier, np.nan, array) for array in (values, standard))
        forecaster, forecasts = fit_autoregression(standard, ticks, fit)
        ones = np.ones(values.shape[1])
        roughness = average_observed(np.diff(standard, axis=0) ** 2) / 2
        level_weight = np.sqrt(np.minimum(roughness + 0.003, 1))
        level_weight /= level_weight.max()
        moves = np.ma.masked_equal(
            np.nan_to_num(np.abs(np.diff(values, axis=0, prepend=np.nan))), 0
        )
        tolerance = FLAT_FRACTION * np.ma.median(moves, axis=0).filled(0)
        encoder = cls(
            clock,
            forecaster,
            differencer,
            units,
            center,
            scale,
            ones,
            ones,
            level_weight,
            tolerance,
        )
        residual_scale, innovation_scale = (
            np.sqrt(average_observed(errors**2)) + MIN_SCALE
            for errors in encoder._compute_errors(standard, ticks, forecasts, np.nan * ones)
        )
        encoder = replace(encoder, residual_scale=residual_scale, innovation_scale=innovation_scale)
        state, batches, inputs = encoder.create_state(), [], []
        for start in range(0, len(values), encoder.block_length):
            rows = slice(start, start + encoder.block_length)
            block_ticks = Ticks(*(array[rows] for array in ticks))
            block_forecasts = Forecasts(*(array[rows] for array in forecasts))
            batch, history = encoder._encode(values[rows], block_ticks, block_forecasts, state)
            batches.append(batch)
            inputs.append(
                _stack_tracker_inputs(standard[rows], block_ticks, block_forecasts, history)
            )
        tracker, outputs = Tracker.fit(np.concatenate(inputs, axis=1))
        encoder._write_tracking(batch := np.concatenate(batches), forecasts, outputs)
        margin = SCALE_MARGIN / (1 - fit.leverage)
        encoder = replace(
            encoder,
            residual_scale=margin * residual_scale,
            innovation_scale=margin * innovation_scale,
            tracker=replace(tracker, floors=tracker.floors / (1 - fit.leverage[:, None])),
        )
        return encoder, batch

    @property
    def block_length(self) -> int:
        """The number of rows to encode at once, so that their features stay in the cache."""
        return max(BLOCK_VALUE_COUNT // len(self.center), 4 * HISTORY_LENGTH)

    def create_state(self) -> State:
        """Return the state before the first row of a stream."""
        zeros, ones = np.zeros(len(self.center)), np.ones(len(self.center))
        shape = len(SHAPE_VIEWS), 2 * len(SHAPE_LENGTHS) * len(zeros)
        tracking = {"tracker": self.tracker.create_state()} if self.tracker else {}
        return {
            **self.forecaster.create_state(),
            **tracking,
            "clock": self.clock.create_state(),
            "last_values": np.nan * ones,
            "row_count": np.zeros(1, np.int64),
            "history": np.full((len(SIGNALS), HISTORY_LENGTH, len(zeros)), np.nan, np.float32),
            "baseline": np.array([zeros, ones]),
            "differences": np.array([self.center, self.scale, 0.1 * ones, zeros]),
            "past": np.full((*shape, PAST_COUNT), np.inf, np.float32),
            "pending": np.full((*shape, PAST_DELAY), np.inf, np.float32),
        }

    def encode_rows(self, times: Array, values: Array, state: State) -> tuple[Batch, Array]:
        """Encode the next N rows of a stream, and update `state` in place.

        Returns:
            N records, and the `SIGNALS` of the `HISTORY_LENGTH` earlier rows and of these N.
        """
        ticks = self.clock.advance(times, state["clock"])
        values = self.differencer.transform_rows(values, ticks, state["last_values"])
        forecasts = self.forecaster.predict_rows(
            standard := self._standardize(values), ticks, state
        )
        batch, history = self._encode(values, ticks, forecasts, state)
        if self.tracker:
            inputs = _stack_tracker_inputs(standard, ticks, forecasts, history)
            self._write_tracking(
                batch, forecasts, self.tracker.track_rows(inputs, state["tracker"])
            )
        return batch, history

    def _write_tracking(self, batch: Batch, forecasts: Forecasts, outputs: Array) -> None:
        for name in ("novelty", "activity", "change", "is_baseline"):
            batch[name] = outputs[name]
        expected = expand(forecasts.nearest) + outputs["baseline"]
        for index, sign in enumerate((-1, 0, 1)):
            band = self.center + self.scale * (expected + sign * outputs["tolerance"].astype(float))
            batch["band"][:, index] = band.clip(-MAX_BAND, MAX_BAND)

    def _standardize(self, values: Array) -> Array:
        return compress((values - self.center) / self.scale)

    def _compute_errors(
        self, standard: Array, ticks: Ticks, forecasts: Forecasts, last_residual: Array
    ) -> tuple[Array, Array]:
        """Return the scaled residuals and innovations. An innovation needs the previous value."""
        residuals = (standard - forecasts.seasonal) / (self.residual_scale * forecasts.spreads)
        scales = self.innovation_scale * np.sqrt(ticks.intervals.clip(min=1))[:, None]
        scales *= forecasts.spreads
        is_known = ~np.isnan(np.vstack([last_residual, residuals[:-1]])) & (ticks.ages > 0)[:, None]
        return residuals, np.where(is_known, (standard - forecasts.one_step) / scales, np.nan)

    def _encode(
        self, values: Array, ticks: Ticks, forecasts: Forecasts, state: State
    ) -> tuple[Batch, Array]:
        standard, batch = self._standardize(values), np.zeros(len(values), self._dtype)
        last_residual = state["history"][SIGNALS.index("residual"), -1]
        residuals, innovations = self._compute_errors(standard, ticks, forecasts, last_residual)
        difference, difference_scale, batch["repeat_rate"], repeat_counts = track_differences(
            values, self.flat_tolerance, state["differences"]
        )
        error = (values - self.center) / self.scale - expand(forecasts.one_step)
        batch["value"] = values
        batch["error"] = error.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        batch["difference"] = (difference / self.scale).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        batch["difference_scale"] = (difference_scale / self.scale).clip(max=MAX_MAGNITUDE)
        baseline = track_baseline(residuals, state["baseline"])
        signals = [standard, forecasts.seasonal, residuals, innovations, repeat_counts, *baseline]
        history = np.concatenate([state["history"], np.array(signals, np.float32)], axis=1)
        state["history"] = history[:, -HISTORY_LENGTH:].copy()
        recent = dict(zip(SIGNALS, history[:, HISTORY_LENGTH - MAX_LENGTH :], strict=True))
        _write_changes(batch["changes"], recent, ticks.ages)
        self._write_shapes(batch["shapes"], recent, ticks.ages)
        for view, (past, pending) in enumerate(zip(state["past"], state["pending"], strict=True)):
            queries = np.ascontiguousarray(batch["shapes"][:, view]).reshape(len(batch), -1)
            batch["past_distances"][:, view] = compute_past_distances(
                queries, state["row_count"][0], PAST_STRIDE, past, pending
            )
        state["row_count"] += len(batch)
        return batch, history

    @property
    def _dtype(self) -> np.dtype:
        return build_row_dtype(len(self.center))

    def _write_shapes(self, shapes: Array, signals: State, ages: Array) -> None:
        """Write the mean and standard deviation, and the minimum and maximum, of each window."""
        values, weight = signals["value"], self.level_weight.astype(np.float32)
        counts = count_observed(values, ages, SHAPE_LENGTHS)
        precise = values.astype(np.float64)
        sums, squares = sum_windows(precise, MAX_LENGTH), sum_windows(precise**2, MAX_LENGTH)
        minima, maxima = (
            reduce_windows(op, values * weight, MAX_LENGTH) for op in (np.fmin, np.fmax)
        )
        for index, (length, count) in enumerate(counts.items()):
            mean, nan_mask = sums[length] / count, 0 * count
            shapes[:, 0, index, 0] = mean * weight
            shapes[:, 0, index, 1] = np.sqrt((squares[length] / count - mean**2).clip(min=0))
            shapes[:, 1, index, 0] = minima[length] + nan_mask
            shapes[:, 1, index, 1] = maxima[length] + nan_mask


def _stack_tracker_inputs(
    standard: Array, ticks: Ticks, forecasts: Forecasts, history: Array
) -> Array:
    inputs = np.empty((5, *standard.shape))
    seasonal = expand(forecasts.nearest)
    residuals = (expand(standard) - seasonal).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    inputs[:3] = residuals, seasonal, forecasts.spreads
    inputs[3] = history[SIGNALS.index("repeat_count"), HISTORY_LENGTH:]
    inputs[4] = np.where(ticks.ages > 0, ticks.intervals.clip(min=1), np.nan)[:, None]
    return inputs


def _write_changes(changes: Array, signals: State, ages: Array) -> None:
    """Write the statistics that `CHANGES` describes, or NaN if their window is incomplete."""
    innovations, row_count = signals["innovation"], len(changes)
    levels = average_windows(signals["residual"], ages, (16, 64))
    energies = average_windows((innovations**2).clip(max=MAX_ENERGY), ages, (16, 64))
    mean, variance = (signals[name][-row_count - 16 : -16] for name in ("mean", "variance"))
    statistics = {
        "value": signals["value"][-row_count:],
        "residual": signals["residual"][-row_count:],
        "innovation": innovations[-row_count:],
        "innovation_4": sum_windows(innovations, 4)[4] / 2,
        "level_16": levels[16],
        "level_64": levels[64],
        "level_change": (levels[16] - mean) / np.sqrt(variance + 0.01),
        "log_energy_16": np.log(energies[16] + 0.01),
        "log_energy_64": np.log(energies[64] + 0.01),
        "repeats": np.sqrt(signals["repeat_count"][-row_count:].clip(max=MAX_LENGTH)),
        "peak": reduce_windows(np.fmax, np.abs(innovations), MAX_LENGTH)[MAX_LENGTH],
    }
    for index, name in enumerate(CHANGES):
        changes[:, index] = statistics[name]
