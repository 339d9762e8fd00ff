"""The default model of a series."""

__lazy_modules__ = ["oddbits.numerics.masked_distances"]

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oddbits.core.model import Likelihood, Model, Training
from oddbits.core.space import Array, Batch, Form, Space
from oddbits.core.stored import learned
from oddbits.kinds.series.layout import CHANGES, SHAPE_VIEWS
from oddbits.numerics.masked_distances import compute_nearest_distances
from oddbits.numerics.student import compute_bin_probabilities

SCALE_FACTORS = (0.75, 0.1)
"""The scales of the density's components, relative to the root mean square forecast error.

One more component has the scale of the recent differences.
"""
EM_ITERATION_COUNT = 12
MAX_EM_ROW_COUNT = 4_000
PROTOTYPE_VALUE_COUNT = 1_024
PROTOTYPE_COUNT_RANGE = (128, 512)
"""There are fewer prototypes for more channels, which bounds the time for each row."""
MAX_QUERY_COUNT = 1_000
EXTREME_QUANTILE = 0.999
SPIKE_QUANTILE = 0.95
MIN_SPIKE_LIMIT = 0.3
MIN_VARIANCE = 0.01
MIN_DISTANCE = 1e-4
INNOVATION, REPEATS, PEAK = map(list(CHANGES).index, ("innovation", "repeats", "peak"))
LEVELS = [i for i, name in enumerate(CHANGES) if name.startswith(("value", "residual", "level"))]
MIN_EFFECTIVE_COUNT = 30
MAX_RANGE_FACTOR = 10
TRACKED_NAMES = ("novelty", "novelty_squared", "activity")
DISTANCE_NAMES = tuple(f"{view}_distance" for view in SHAPE_VIEWS)


@dataclass(eq=False)
class Forecast(Model, tag="model.forecast"):
    """A predictive density of each row of a series, and the training range of its recent windows.

    The density of a value, given the earlier rows, is a mixture of t distributions around its
    forecast and a point mass on the previous value, discretized to the recorded resolution. The
    other statistics are:

    - `moments_distance`, `range_distance`: the squared distance from the recent windows to the
      nearest ones in the training data or in the stream's past. About 1 is typical.
    - each name in `CHANGES`: that statistic's squared z-score, averaged over the channels.
    - `channel_extremity` (N×C): the largest deviation of a channel's statistics, where 1 is the
      99.9th percentile of the training rows. `extremity` is its maximum over the channels.
    - `spike`: the largest innovation of any channel, where 1 is the mean of the top 5% in training.
    - `flatness`: the extremity of the longest run of repeats in any channel.
    - `channel_peak` (N×C): the same for the largest innovation of the last 128 rows.
    - `novelty`, `novelty_squared`: the largest novelty of any channel, as `Tracker` defines it.
    - `activity`: about the geometric mean of the squared novelty over channels and recent rows.
    """

    name = "forecast"
    forms = ("series",)
    quick = True
    likelihood_type = Likelihood.EXACT
    max_holdout_count = 200_000

    resolution: Array = learned()
    error_scale: Array = learned()
    component_weights: Array = learned()
    """K×C mixture weights. The last component is the point mass."""
    change_means: Array = learned()
    change_variances: Array = learned()
    change_limits: Array = learned()
    spike_limit: float = learned()
    prototypes: Array = learned()
    """V×D×M shapes of M training rows, for each of V views."""
    distance_scales: Array = learned()

    def gives(self, form: Form) -> Collection[str]:
        extremities = "spike", "flatness", "extremity", "channel_extremity", "channel_peak"
        return ("log_prob", "terms", *DISTANCE_NAMES, *CHANGES, *extremities, *TRACKED_NAMES)

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        errors = np.ma.masked_invalid(batch["error"].astype(np.float64))
        error_scale = np.sqrt((errors**2).mean(axis=0).filled(1))
        changes = np.ma.masked_invalid(batch["changes"])
        means = changes.mean(axis=0, dtype=np.float64).filled(0).astype(np.float32)
        means[[REPEATS, PEAK]] = 0  # Only large values of these are anomalous.
        deviations = _compute_deviations(batch, means)
        limits = np.quantile(deviations, EXTREME_QUANTILE, axis=0)
        variances = (deviations**2).mean(axis=0)
        limits = np.maximum(limits, np.array([*CHANGES.values()], np.float32)[:, None])
        limits[LEVELS] *= _compute_range_factors(batch)
        spikes = (deviations[:, INNOVATION] / limits[INNOVATION]).max(axis=1)
        top_spikes = np.sort(spikes)[int(SPIKE_QUANTILE * len(spikes)) :]
        split = max(len(batch) * 3 // 5, 1)
        later = _select_evenly(batch[min(split, len(batch) - 1) :], MAX_QUERY_COUNT)
        distances = _compute_distances(later, _select_prototypes(batch[:split]))
        return replace(
            self,
            resolution=space.resolution,
            error_scale=np.maximum(error_scale, 0.01 * space.resolution),
            change_means=means,
            change_variances=variances + MIN_VARIANCE,
            change_limits=limits,
            spike_limit=max(float(top_spikes.mean()), MIN_SPIKE_LIMIT),
            prototypes=_select_prototypes(batch),
            distance_scales=distances.mean(axis=1) + MIN_DISTANCE,
        )._fit_weights(_select_evenly(batch, MAX_EM_ROW_COUNT))

    def statistics(self, batch: Batch, names: Collection[str]) -> dict[str, Array]:
        statistics: dict[str, Array] = {}
        if not {"log_prob", "terms"}.isdisjoint(names):
            components = self.component_weights[:, None] * self._compute_components(batch)
            terms = np.log(components.sum(axis=0))
            terms[np.isnan(batch["error"])] = 0
            statistics |= {"log_prob": terms.sum(axis=1), "terms": terms}
        if not set(DISTANCE_NAMES).isdisjoint(names):
            distances = _compute_distances(batch, self.prototypes) / self.distance_scales[:, None]
            statistics |= dict(zip(DISTANCE_NAMES, distances, strict=True))
        deviations = _compute_deviations(batch, self.change_means)
        for index, name in enumerate(CHANGES):
            if name in names:
                squares = deviations[:, index] ** 2 / self.change_variances[index]
                statistics[name] = squares.mean(axis=1, dtype=np.float64)
        ratios = deviations / self.change_limits
        statistics["spike"] = ratios[:, INNOVATION].max(axis=1) / np.float64(self.spike_limit)
        statistics["flatness"] = ratios[:, REPEATS].max(axis=1).astype(np.float64)
        statistics["novelty"] = novelty = batch["novelty"].max(axis=1).astype(np.float64)
        statistics["novelty_squared"] = novelty**2
        statistics["activity"] = np.expm1(batch["activity"].mean(axis=1, dtype=np.float64))
        statistics["channel_peak"] = ratios[:, PEAK]
        statistics["channel_extremity"] = extremity = ratios[:, :PEAK].max(axis=1)
        return statistics | {"extremity": extremity.max(axis=1).astype(np.float64)}

    def _compute_components(self, batch: Batch) -> Array:
        """Return K×N×C probabilities of the recorded values."""
        scales = [factor * self.error_scale for factor in SCALE_FACTORS]
        scales.append(np.maximum(0.75 * batch["difference_scale"], self.resolution / 4))
        densities = [
            compute_bin_probabilities(batch["error"] / scale, self.resolution / scale)
            for scale in scales
        ]
        return np.array([*densities, batch["difference"] == 0])

    def _fit_weights(self, batch: Batch) -> Self:
        """Fit the mixture weights by EM, with one pseudo-count for each component."""
        components = np.nan_to_num(self._compute_components(batch))
        weights = np.full((len(components), components.shape[2]), 1 / len(components))
        for _ in range(EM_ITERATION_COUNT):
            joint = weights[:, None] * components
            counts = 1 + (joint / joint.sum(axis=0).clip(min=1e-300)).sum(axis=1)
            weights = counts / counts.sum(axis=0)
        return replace(self, component_weights=weights)


def _compute_deviations(batch: Batch, means: Array) -> Array:
    """Return the absolute deviation of each change statistic, or 0 where it is unavailable."""
    return np.fmax(np.abs(batch["changes"] - means), 0)


def _compute_range_factors(batch: Batch) -> Array:
    """Return the factor by which the range of each channel's level is widened.

    A slow channel has few effectively independent rows, so the training data understates its range.
    With lag-1 autocorrelation ρ, N rows count as N(1 − ρ) / 2.
    """
    residuals = np.nan_to_num(batch["changes"][:, list(CHANGES).index("residual")]).astype(float)
    roughness = (np.diff(residuals, axis=0) ** 2).sum(axis=0) + 1e-9
    effective_counts = roughness / (4 * residuals.var(axis=0) + 1e-12)
    return (1 + (MIN_EFFECTIVE_COUNT / effective_counts) ** 2).clip(max=MAX_RANGE_FACTOR)


def _select_evenly(batch: Batch, count: int) -> Batch:
    return batch[np.linspace(0, len(batch) - 1, min(count, len(batch))).astype(int)]


def _select_prototypes(batch: Batch) -> Array:
    """Return the shapes of evenly spaced rows, with the mean for each missing coordinate."""
    count = np.clip(PROTOTYPE_VALUE_COUNT // batch["value"].shape[1], *PROTOTYPE_COUNT_RANGE)
    shapes = np.ma.masked_invalid(_select_evenly(batch, count)["shapes"])
    filled = np.where(shapes.mask, shapes.mean(axis=0).filled(0), shapes.data)
    flat = filled.reshape(len(shapes), len(SHAPE_VIEWS), -1)
    return np.ascontiguousarray(flat.transpose(1, 2, 0), np.float32)


def _compute_distances(batch: Batch, prototypes: Array) -> Array:
    """Return V×N squared distances to the nearest prototype or earlier window."""
    distances = [
        compute_nearest_distances(
            np.ascontiguousarray(batch["shapes"][:, view]).reshape(len(batch), len(points)), points
        )
        for view, points in enumerate(prototypes)
    ]
    return np.minimum(distances, batch["past_distances"].T, dtype=np.float64)
