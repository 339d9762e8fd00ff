"""One-step forecasts: a seasonal profile plus a vector autoregression of the remainder."""

__lazy_modules__ = ["oddbits.kinds.series.kernel"]

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oddbits.core.space import Array
from oddbits.core.stored import Stored
from oddbits.kinds.series.clock import Ticks
from oddbits.kinds.series.kernel import REGRESSOR_COUNT, run_autoregression
from oddbits.kinds.series.season import Season

FOLD_COUNT = 5
MIN_RIDGE_PENALTY = 20.0
RIDGE_PENALTY_PER_CHANNEL = 2.5
PHASE_SEARCH_LENGTH = 16
"""The number of rows that give no residual while the phase is unknown."""

type State = dict[str, Array]
"""The arrays that carry a stream from one chunk to the next."""


class Forecasts(NamedTuple):
    """N×C predictions of standardised values."""

    seasonal: Array
    """From the phase alone. NaN while the phase is unknown."""
    one_step: Array
    """From the phase and the earlier rows."""


@dataclass(eq=False)
class Forecaster(Stored, tag="series.forecaster"):
    """Predicts each row of a standardised series from earlier rows."""

    season: Season | None
    weights: Array
    """R×C coefficients of the lags and the moving averages of every channel."""

    def create_state(self, is_phase_known: bool = False) -> State:
        """Return the state before the first row."""
        state = {"regressors": np.zeros((REGRESSOR_COUNT + 1, self.weights.shape[1]))}
        if self.season:
            is_phase_known |= self.season.is_calendar
            state["phase_costs"] = self.season.create_state(is_phase_known)
            state["phase_countdown"] = np.array([0 if is_phase_known else PHASE_SEARCH_LENGTH])
        return state

    def predict_rows(self, values: Array, ticks: Ticks, state: State) -> Forecasts:
        """Predict the next rows, and update `state` in place."""
        seasonal, means = self._predict_season(values, ticks, state)
        no_design = np.zeros((0, len(self.weights)), np.float32)
        remainder = run_autoregression(
            values - seasonal, ticks.ages, self.weights, state["regressors"], no_design
        )
        return Forecasts(seasonal, means + remainder)

    def _predict_season(self, values: Array, ticks: Ticks, state: State) -> tuple[Array, Array]:
        if not self.season:
            return np.zeros_like(values), np.zeros_like(values)
        means = self.season.predict_rows(ticks.positions, values, state["phase_costs"])
        seasonal, countdown = means.copy(), state["phase_countdown"]
        seasonal[: countdown[0]] = np.nan
        countdown[0] = max(countdown[0] - len(values), 0)
        return seasonal, means


def fit_forecaster(
    values: Array, ticks: Ticks, period: float | None, is_calendar: bool
) -> tuple[Forecaster, Forecasts]:
    """Fit on all rows. Also predict each block of rows with a fit that excludes that block."""
    folds = np.arange(len(values)) * FOLD_COUNT // len(values)
    held_out = Forecasts(np.empty_like(values), np.empty_like(values))
    for fold in np.unique(folds):
        forecaster = _fit_rows(values, ticks, folds != fold, period, is_calendar)
        start, stop = folds.searchsorted([fold, fold + 1])
        past_ticks, state = Ticks(*(array[:stop] for array in ticks)), forecaster.create_state(True)
        forecasts = forecaster.predict_rows(values[:stop], past_ticks, state)
        for target, source in zip(held_out, forecasts, strict=True):
            target[start:stop] = source[start:]
    return _fit_rows(values, ticks, folds >= 0, period, is_calendar), held_out


def _fit_rows(
    values: Array, ticks: Ticks, mask: Array, period: float | None, is_calendar: bool
) -> Forecaster:
    season = None
    if period:
        season = Season.fit(ticks.positions[mask], values[mask], period, is_calendar)
    channel_count = values.shape[1]
    # Persistence fills in the missing regressors. It has weights only for the first lag.
    forecaster = Forecaster(season, np.eye(channel_count))
    state = forecaster.create_state(True)
    residuals = values - forecaster._predict_season(values, ticks, state)[0]
    design = np.empty((len(values), REGRESSOR_COUNT * channel_count), np.float32)
    run_autoregression(residuals, ticks.ages, forecaster.weights, state["regressors"], design)
    rows = mask & (ticks.ages > 0)
    regressors, targets = design[rows].astype(np.float64), residuals[rows]
    targets = np.where(np.isnan(targets), regressors[:, :channel_count], targets)
    penalty = max(MIN_RIDGE_PENALTY, RIDGE_PENALTY_PER_CHANNEL * channel_count)
    gram = regressors.T @ regressors + penalty * np.eye(design.shape[1])
    return Forecaster(season, np.ascontiguousarray(np.linalg.solve(gram, regressors.T @ targets)))
