"""Detection of the categories that a detector without segments flags far more often than others."""

__lazy_modules__ = ["scipy.special"]

import numpy as np
from scipy.special import bdtrc

from oddbits.core.kind import DriftFeature
from oddbits.core.segments import format_segment
from oddbits.core.space import Array
from oddbits.pipeline.fitted import FittedDetector

ALPHA = 0.01
MIN_RATE_FACTOR = 3
NULL_RATE_FACTOR = 1.5
SIGNIFICANCE_LEVEL = 0.05
MAX_COLUMN_COUNT = 8
MAX_VALUE_COUNT = 5


def describe_unequal_rates(fitted: FittedDetector, features: Array) -> list[str]:
    """Return a sentence for each categorical drift feature that has values with a high rate.

    The false-alarm rate of such a value is `MIN_RATE_FACTOR` times alpha among the calibration
    samples, whose `features` are given, and significantly above `NULL_RATE_FACTOR` times alpha.
    """
    columns: dict[str, tuple[int, DriftFeature]] = {}
    for index, feature in enumerate(fitted.kind.drift_features):
        if feature.levels and not feature.is_calendar:
            columns.setdefault(feature.name, (index, feature))
    if fitted.segmentation or not columns or "segment" not in fitted.kind.option_names:
        return []
    statistics, alpha = fitted.calibration_statistics, fitted.calibration.clip_alpha(ALPHA)
    p_values = fitted.calibration.compute_p_values(statistics["score"], statistics["dimensions"])
    test_count = sum(feature.levels + 1 for _, feature in columns.values())
    notes = []
    for index, feature in columns.values():
        is_known = np.isfinite(features[:, index])
        codes, is_flagged = features[is_known, index].astype(np.int64), p_values[is_known] <= alpha
        counts = np.array([np.bincount(codes, mask, 1) for mask in (None, is_flagged)], np.int64)
        # The last entry joins all values but the most frequent, which may each be too rare to test.
        mode = int(counts[0].argmax())
        sizes, flag_counts = np.column_stack([counts, counts.sum(1) - counts[:, mode]])
        tails = bdtrc(flag_counts - 1, sizes, min(NULL_RATE_FACTOR * alpha, 1)) * test_count
        is_high = (tails <= SIGNIFICANCE_LEVEL) & (flag_counts >= MIN_RATE_FACTOR * alpha * sizes)
        is_high[-1] &= sizes[-1] > sizes[:-1][is_high[:-1]].sum()
        if not (rows := np.flatnonzero(is_high)).size:
            continue
        rates = ", ".join(
            f"{flag_counts[row] / sizes[row]:.1%} for "
            + "values other than " * (row == len(sizes) - 1)
            + format_segment(feature.format_value(mode if row == len(sizes) - 1 else row))
            for row in rows[np.argsort(tails[rows])][:MAX_VALUE_COUNT].tolist()
        )
        name = format_segment(feature.name)
        note = (
            f"At alpha {alpha:.3g}, the false-alarm rate depends on {name}: it is {rates}. "
            f"--segment {name} holds it for each value."
        )
        notes.append((tails[rows].min(), note))
    return [note for _, note in sorted(notes)[:MAX_COLUMN_COUNT]]
