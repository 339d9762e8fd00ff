"""Detection of dependence between training samples, which a random split would leak."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from oddbits.calibration.segments import rank_in_segments
from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Kind, TrainingSet
from oddbits.core.options import ReadOptions
from oddbits.core.segments import factorize_segments
from oddbits.core.space import Array, Batch, Space
from oddbits.io.tables.names import format_list
from oddbits.numerics.column_encoder import ColumnEncoder
from oddbits.numerics.duplicates import find_distinct_points, find_near_duplicates, merge_groups

MIN_GROUP_COUNT = 4
MIN_CLUSTER_COUNT = 12
"""Fewer clusters are the modes of the distribution, to which new samples belong too."""
MAX_POINT_WIDTH = 64
MAX_ENCODER_ROW_COUNT = 2_000
BLOCK_VALUE_COUNT = 2**20
MAX_MODE_FRACTION = 0.2
"""A numeric column is continuous if no value is in a larger fraction of the rows."""
MIN_DISTINCT_FRACTION = 0.8
MIN_SERIES_LENGTH = 50
MAX_SERIES_LENGTH = 5_000
LONG_LAG = 10
MIN_SIGN_STATISTIC = 0.1
"""Pr(lag 1 is closer) − Pr(`LONG_LAG` is closer). AR(1) with coefficient 0.5 gives about 0.25."""
MIN_CORRELATED_FRACTION = 0.25
TREND_BLOCK_COUNT = 5
MIN_TREND_VARIANCE_FRACTION = 0.25


def resolve_dependence(kind: Kind, training_set: TrainingSet, options: ReadOptions) -> TrainingSet:
    """Decide the groups and the time order of the samples, and describe them in `dependence`.

    The options come first, then the duplicates and times that the kind supplies, and last what the
    values show. Forward calibration already accounts for near duplicates.
    """
    batch, count = kind.prepare_comparison(training_set.batch), len(training_set.batch)
    groups, times, cause = training_set.groups, training_set.times, training_set.time_source
    if options.time == "none" and not kind.is_stateful:
        times = None
    elif options.time == "order":
        times, cause = np.arange(count), "The samples are in time order"
    if times is None:
        groups, is_correlated = detect_dependence(batch, groups, kind.space)
        if is_correlated and options.time != "none":
            times, cause = np.arange(count), "Consecutive samples are correlated"
    notes, group_count = [], len(np.unique(groups))
    if group_count < MIN_GROUP_COUNT:
        if options.group:
            raise OddbitsError(
                f"grouping by {options.group} leaves fewer than {MIN_GROUP_COUNT} groups"
            )
        groups = np.arange(count)  # With so few distinct samples, duplicates are natural.
    elif group_count < count and not (options.group or kind.is_stateful):
        notes.append(
            f"Duplicates or near duplicates make up {count - group_count:,} of the {count:,} "
            "samples, so each set of duplicates stays in one fold."
        )
    if times is not None and cause:
        notes.append(f"{cause}, so calibration runs forward in time.")
    if times is not None and training_set.segments is not None:
        # Every segment then has samples in every fold, whenever it starts or ends.
        times = rank_in_segments(times, factorize_segments(training_set.segments)[1])
    dependence = [*training_set.dependence, *notes]
    return replace(training_set, groups=groups, times=times, dependence=dependence)


def detect_dependence(batch: Batch, groups: Array, space: Space) -> tuple[Array, bool]:
    """Return `groups` merged by near duplicates, and whether the samples are serially correlated.

    It applies to samples that are arrays of one shape.
    """
    if batch.ndim == 1:
        return groups, False
    points, continuous = _compute_points(batch, space)
    # If most samples recur by chance, they lie on a lattice, and new samples are as close to them.
    if len(find_distinct_points(points)) >= MIN_DISTINCT_FRACTION * len(np.unique(groups)):
        merged = merge_groups(groups, find_near_duplicates(points, continuous))
        groups = merged if merged.max() + 1 >= MIN_CLUSTER_COUNT else groups
    first_rows = np.sort(np.unique(groups, return_index=True)[1])[:MAX_SERIES_LENGTH]
    return groups, is_serially_correlated(points[first_rows])


def find_trends(kind: Kind, training_set: TrainingSet) -> tuple[TrainingSet, list[int]]:
    """Return the indices of the numeric drift features that trend, and name them in a note."""
    if (times := training_set.times) is None:
        return training_set, []
    features = kind.drift_features
    is_trending = find_trending_columns(kind.compute_drift_features(training_set.batch), times)
    indices = [
        index for index in np.flatnonzero(is_trending).tolist() if not features[index].levels
    ]
    if indices:
        names = format_list([features[index].name for index in indices])
        dependence = [*training_set.dependence, f"These values trend over time: {names}."]
        training_set = replace(training_set, dependence=dependence)
    return training_set, indices


def is_serially_correlated(points: Array) -> bool:
    """Return whether adjacent rows of N×D `points` are closer than rows `LONG_LAG` apart.

    Unlike the lag-1 autocorrelation, this is false for independent samples that are sorted by a
    class or by a measurement.

    >>> noise = np.random.default_rng(0).normal(size=(200, 3))
    >>> [is_serially_correlated(x) for x in (noise, np.sort(noise, 0), noise.cumsum(0))]
    [False, False, True]
    """
    if len(points) < MIN_SERIES_LENGTH:
        return False
    steps = np.diff(points, axis=0)
    long_steps = points[LONG_LAG:] - points[:-LONG_LAG]
    signs = np.sign(np.abs(long_steps) - np.abs(steps[: len(long_steps)]))
    # A sort key rarely changes direction, even if it is a secondary key.
    min_move_fraction = np.minimum((steps > 0).mean(0), (steps < 0).mean(0))
    is_candidate = min_move_fraction > 0.1
    # The mean sign has a standard error of about 1/√N on independent samples.
    is_correlated = signs.mean(0) > MIN_SIGN_STATISTIC + 2.5 / math.sqrt(len(signs))
    return bool(
        is_candidate.any() and is_correlated[is_candidate].mean() >= MIN_CORRELATED_FRACTION
    )


def find_trending_columns(values: Array, times: Array) -> Array:
    """Return a mask of the columns of N×F `values` whose level changes with `times`.

    The criterion is the fraction of a column's variance that lies between consecutive blocks.

    >>> noise = np.random.default_rng(0).normal(size=(100, 2))
    >>> find_trending_columns(noise + [0, 0.03] * np.arange(100)[:, None], np.arange(100))
    array([False,  True])
    """
    rows = np.argsort(times, kind="stable")[:: len(times) // MAX_SERIES_LENGTH + 1]
    levels = np.zeros(values.shape[1], np.int64)
    points = ColumnEncoder.fit(values[rows], levels).transform_clipped(values[rows])
    means = [block.mean(0) for block in np.array_split(points, TREND_BLOCK_COUNT)]
    chance_fraction = 2 * TREND_BLOCK_COUNT / len(rows)
    return np.var(means, 0) > (MIN_TREND_VARIANCE_FRACTION + chance_fraction) * points.var(0) + 1e-9


def _compute_points(batch: Array, space: Space) -> tuple[Array, Array | None]:
    """Return the samples as points, and the continuous part of those if a table has both types."""
    if batch.ndim > 2:
        return _project(batch, lambda block: block.reshape(len(block), -1)), None
    subsample = batch[:: len(batch) // MAX_ENCODER_ROW_COUNT + 1]
    encoder = ColumnEncoder.fit(subsample, space.levels)
    ordered, lag = np.sort(subsample, 0), math.ceil(MAX_MODE_FRACTION * len(subsample))
    is_continuous = (space.levels == 0) & ~(ordered[lag:] == ordered[:-lag]).any(0)
    mask = is_continuous[encoder.column]
    points = _project(batch, encoder.transform_clipped)
    if mask.all() or not mask.any():
        return points, None
    return points, _project(batch, lambda block: encoder.transform_clipped(block)[:, mask])


def _project(batch: Array, encode: Callable[[Array], Array]) -> Array:
    """Encode the batch in blocks, with a random projection if the points are wide."""
    width = encode(batch[:1]).shape[1]
    projection = np.random.default_rng(0).standard_normal((width, MAX_POINT_WIDTH), np.float32)
    block_count = min(len(batch) * width // BLOCK_VALUE_COUNT + 1, len(batch))
    blocks = (encode(block).astype(np.float32) for block in np.array_split(batch, block_count))
    return np.concatenate(
        [block @ projection if width > MAX_POINT_WIDTH else block for block in blocks]
    )
