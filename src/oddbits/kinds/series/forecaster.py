"""One-step forecasts: seasonal profiles plus a vector autoregression of the remainder."""

__lazy_modules__ = ["oddbits.kinds.series.kernel"]

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.series.calendar import HOUR, Calendar
from oddbits.kinds.series.clock import Ticks
from oddbits.kinds.series.kernel import REGRESSOR_COUNT, run_autoregression
from oddbits.kinds.series.season import Season, find_period

FOLD_COUNT = 5
MIN_RIDGE_PENALTY = 20.0
RIDGE_PENALTY_PER_CHANNEL = 2.5
MAX_LEVERAGE = 0.5
MAX_ERROR_RATIO = 0.9
"""A period replaces the calendar if it multiplies the absolute error by at most this."""
PHASE_SEARCH_LENGTH = 16
"""The number of rows that give no residual while the phase is unknown."""

type State = dict[str, Array]
"""The arrays that carry a stream from one chunk to the next."""


class Forecasts(NamedTuple):
    """N×C predictions of standardized values."""

    seasonal: Array
    """From the phase alone. NaN while the phase is unknown."""
    one_step: Array
    """From the phase and the earlier rows."""
    spreads: Array
    """The factors by which the noise at this phase exceeds its usual scale."""
    nearest: Array
    """Like `seasonal`. While the phase is unknown, the end of the season's range that the value
    exceeds, or NaN if it is within that range."""


@dataclass(eq=False)
class Forecaster(Stored, tag="series.forecaster"):
    """Predicts each row of a standardized series from earlier rows."""

    calendar: Calendar | None
    season: Season | None
    """It is fitted on the residuals of `calendar`."""
    weights: Array
    """R×C coefficients of the lags and the moving averages of every channel."""

    def create_state(self, is_phase_known: bool = False) -> State:
        """Return the state before the first row."""
        state = {"regressors": np.zeros((REGRESSOR_COUNT + 1, self.weights.shape[1]))}
        if self.calendar:
            state["calendar"] = self.calendar.create_state()
        if self.season:
            is_phase_known |= self.season.has_known_phase
            state |= self.season.create_state(is_phase_known)
            state["phase_countdown"] = np.array([0 if is_phase_known else PHASE_SEARCH_LENGTH])
        return state

    def predict_rows(self, values: Array, ticks: Ticks, state: State) -> Forecasts:
        """Predict the next rows, and update `state` in place."""
        forecasts = self.predict_seasons(values, ticks, state)
        no_design = np.zeros((0, len(self.weights)), np.float32)
        remainder = run_autoregression(
            values - forecasts.seasonal, ticks.ages, self.weights, state["regressors"], no_design
        )
        return forecasts._replace(one_step=forecasts.one_step + remainder)

    def predict_seasons(self, values: Array, ticks: Ticks, state: State) -> Forecasts:
        """Predict the next rows without the autoregression, and update `state` in place."""
        means, spreads = np.zeros_like(values), np.ones_like(values)
        if self.calendar:
            means, spreads = self.calendar.predict_rows(ticks, values, state["calendar"])
        if not self.season:
            return Forecasts(means, means, spreads, means)
        effects = self.season.predict_rows(ticks.positions, values - means, state)
        one_step, countdown = means + effects[0], state["phase_countdown"]
        seasonal, nearest, rows = one_step.copy(), one_step.copy(), slice(countdown[0])
        low, high = (means[rows] + end(self.season.profile, axis=0) for end in (np.min, np.max))
        clipped = values[rows].clip(low, high)
        seasonal[rows], nearest[rows] = np.nan, np.where(clipped == values[rows], np.nan, clipped)
        countdown[0] = max(countdown[0] - len(values), 0)
        return Forecasts(seasonal, one_step, np.maximum(spreads, effects[1]), nearest)


class SeasonalFit(NamedTuple):
    """A forecaster without an autoregression, and its predictions of the training rows."""

    forecaster: Forecaster
    forecasts: Forecasts
    leverage: Array
    """For each channel, the mean weight of a row in its own prediction."""


def fit_seasons(values: Array, ticks: Ticks, step_seconds: float | None) -> SeasonalFit:
    """Fit the calendar if the rows have timestamps, and another period to its residuals.

    A period close to a calendar cycle leaks into that cycle, so it is also tried alone.
    """

    def predict(calendar: Calendar | None, season: Season | None, leverage: Array) -> SeasonalFit:
        # Persistence fills in the missing regressors. It has weights only for the first lag.
        forecaster = Forecaster(calendar, season, np.eye(values.shape[1]))
        forecasts = forecaster.predict_seasons(values, ticks, forecaster.create_state(True))
        return SeasonalFit(forecaster, forecasts, leverage)

    def compute_error(fit: SeasonalFit) -> float:
        return np.nansum(np.abs(values - fit.forecasts.seasonal) / (1 - fit.leverage))

    def fit_alone() -> SeasonalFit:
        no_season = None, np.zeros(values.shape[1])
        return predict(None, *(Season.fit(ticks.positions, values, period) or no_season))

    period = find_period(ticks.positions, values)
    if not step_seconds or not (calendar_fit := Calendar.fit(ticks, values, step_seconds)):
        return fit_alone()
    calendar, leverage = calendar_fit
    fit = predict(calendar, None, leverage.clip(max=MAX_LEVERAGE))
    if period and round(step_seconds * period) % HOUR:
        alone = fit_alone()
        if alone.forecaster.season and compute_error(alone) < MAX_ERROR_RATIO * compute_error(fit):
            return alone
    residuals = values - fit.forecasts.seasonal
    if season_fit := Season.fit(
        ticks.positions, residuals, find_period(ticks.positions, residuals)
    ):
        return predict(calendar, season_fit[0], (leverage + season_fit[1]).clip(max=MAX_LEVERAGE))
    return fit


def fit_autoregression(
    values: Array, ticks: Ticks, fit: SeasonalFit
) -> tuple[Forecaster, Forecasts]:
    """Fit on all rows. Also predict each block of rows with weights that exclude that block."""
    channel_count, residuals = values.shape[1], values - fit.forecasts.seasonal
    design = np.empty((len(values), REGRESSOR_COUNT * channel_count), np.float32)
    state = fit.forecaster.create_state()["regressors"]
    run_autoregression(residuals, ticks.ages, fit.forecaster.weights, state, design)
    targets = np.where(np.isnan(residuals), design[:, :channel_count], residuals)
    blocks = np.array_split(design.astype(np.float64), FOLD_COUNT)
    pairs = zip(blocks, np.array_split(targets, FOLD_COUNT), strict=True)
    grams = [block.T @ block for block in blocks]
    products = [block.T @ block_targets for block, block_targets in pairs]
    penalty = max(MIN_RIDGE_PENALTY, RIDGE_PENALTY_PER_CHANNEL * channel_count)
    gram, product = sum(grams) + penalty * np.eye(design.shape[1]), sum(products)
    remainders = [
        block @ np.linalg.solve(gram - block_gram, product - block_product)
        for block, block_gram, block_product in zip(blocks, grams, products, strict=True)
    ]
    weights = np.ascontiguousarray(np.linalg.solve(gram, product))
    one_step = fit.forecasts.seasonal + np.concatenate(remainders)
    return replace(fit.forecaster, weights=weights), fit.forecasts._replace(one_step=one_step)
