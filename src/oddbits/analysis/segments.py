"""Counts of a stream's samples by segment, and the segments that are new, absent or anomalous."""

__lazy_modules__ = ["scipy.special"]

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import bdtrc

from oddbits.analysis.formatting import format_percent, format_table
from oddbits.core.progress import warn
from oddbits.core.result import Result
from oddbits.core.segments import format_segment
from oddbits.pipeline.segments import Segmentation

MAX_NEW_COUNT = 10_000
"""The number of new segments that are counted by name."""
LISTED_COUNT = 10
OTHER_NAME = "(other)"
MAX_VANISHED_P_VALUE = 0.001
NULL_RATE_FACTOR = 3
"""A fitted segment's true rate may be this far from the estimate, so a test allows for that."""


class SegmentCount(NamedTuple):
    """The readable samples of one segment. The field names are the public JSON keys."""

    name: str
    items: int
    flagged: int


class SegmentChange(NamedTuple):
    """A difference from the training data. `p_value` assumes independent samples."""

    name: str
    change: Literal["is new", "has vanished", "is flagged"]
    share: float
    """The segment's fraction of the data, or the fraction of its samples that is flagged."""
    usual_share: float
    size: float
    """The fraction of the data that the change concerns."""
    p_value: float

    def __str__(self) -> str:
        shares = f"{format_percent(self.share)} against {format_percent(self.usual_share)}"
        return f"segment {format_segment(self.name)} {self.change} ({shares})"


class SegmentCounter:
    """Counts readable and flagged samples by segment, in bounded memory."""

    def __init__(self, segmentation: Segmentation) -> None:
        self.segmentation, self.sample_count, self.flag_count = segmentation, 0, 0
        self._counts = np.zeros((2, len(segmentation.names)), np.int64)
        self._new_counts: Counter[str] = Counter()
        self._new_flag_counts: Counter[str] = Counter()

    @property
    def new_names(self) -> list[str]:
        """The segments that the training data lacks, in order of appearance."""
        return list(self._new_counts)

    def add_result(self, result: Result) -> list[str]:
        """Include the next chunk of results. Return the new segments that first appear in it."""
        if result.segment is None:
            return []
        is_readable = result.status != "error"
        names, is_flagged = result.segment[is_readable], result.flagged[is_readable]
        codes, known_count = self.segmentation.encode(names), len(self._new_counts)
        is_new, self.sample_count = codes < 0, self.sample_count + len(names)
        self.flag_count += int(is_flagged.sum())
        np.add.at(self._counts[0], codes[~is_new], 1)
        np.add.at(self._counts[1], codes[~is_new & is_flagged], 1)
        flag_counts = Counter(names[is_new & is_flagged].tolist())
        for name, count in Counter(names[is_new].tolist()).items():
            if name in self._new_counts or len(self._new_counts) < MAX_NEW_COUNT:
                self._new_counts[name] += count
                self._new_flag_counts[name] += flag_counts[name]
        return list(islice(reversed(self._new_counts), len(self._new_counts) - known_count))[::-1]

    def get_counts(self) -> list[SegmentCount]:
        """Return the segments that have samples, by descending number of flags."""
        counts = [
            *map(SegmentCount, self.segmentation.names, *self._counts.tolist(), strict=True),
            *(SegmentCount(k, n, self._new_flag_counts[k]) for k, n in self._new_counts.items()),
        ]
        return sorted((count for count in counts if count.items), key=lambda count: -count.flagged)

    def get_bounded_counts(self, max_count: int) -> list[SegmentCount]:
        """Return the counts of the `max_count` largest training segments, and of all others."""
        codes = np.argsort(-self.segmentation.sample_counts, kind="stable")[:max_count].tolist()
        names, counts = self.segmentation.names, self._counts[:, codes]
        rest = np.array([self.sample_count, self.flag_count]) - counts.sum(1)
        return [
            *map(SegmentCount, (names[code] for code in codes), *counts.tolist(), strict=True),
            SegmentCount(OTHER_NAME, *rest.tolist()),
        ]

    def find_vanished(self) -> list[SegmentChange]:
        """Return the segments that have no sample, although one was all but certain."""
        sizes = self.segmentation.sample_counts
        # This is the probability that none of a segment's samples falls into this data by chance.
        p_values = len(sizes) * (sizes.sum() / (sizes.sum() + self.sample_count)) ** sizes
        rows = np.flatnonzero((self._counts[0] == 0) & (p_values <= MAX_VANISHED_P_VALUE)).tolist()
        names, shares = self.segmentation.names, (sizes / sizes.sum()).tolist()
        return [
            SegmentChange(names[i], "has vanished", 0, shares[i], shares[i], float(p_values[i]))
            for i in rows
        ]

    def find_changes(self, alpha: float, level: float) -> list[SegmentChange]:
        """Return the changes that are significant at `level` after Bonferroni's correction."""
        sizes, counts = self.segmentation.sample_counts, self.get_counts()
        new_share = (np.sum(sizes == 1) + 1) / sizes.sum()  # The Good–Turing estimate.
        changes = self.find_vanished()
        for name, count in self._new_counts.items():
            p_value = len(counts) * _compute_tail(count, self.sample_count, new_share)
            share = count / self.sample_count
            changes.append(SegmentChange(name, "is new", share, 0, share, p_value))
        for name, count, flag_count in counts:
            p_value = len(counts) * _compute_tail(flag_count, count, alpha)
            rate, size = flag_count / count, flag_count / self.sample_count
            changes.append(SegmentChange(name, "is flagged", rate, alpha, size, p_value))
        return sorted((x for x in changes if x.p_value <= level), key=lambda x: x.p_value)

    def describe_changes(self) -> list[str]:
        """Return a sentence about the new segments and one about the vanished ones, if any."""
        vanished = [change.name for change in self.find_vanished()]
        return [*describe_new_segments(self.new_names), *describe_vanished_segments(vanished)]

    def to_dict(self) -> dict[str, Any]:
        """Return the keys that a segmented detector adds to a JSON summary."""
        return {
            "segments": [count._asdict() for count in self.get_counts()],
            "new_segments": self.new_names,
            "vanished_segments": [change.name for change in self.find_vanished()],
        }

    def format_counts(self) -> str:
        """Format the segments with the most flags as a table. It is empty without flags."""
        rows = [
            [format_segment(name), f"{flagged:,} of {count:,}", format_percent(flagged / count)]
            for name, count, flagged in self.get_counts()[:LISTED_COUNT]
            if flagged
        ]
        return format_table(["segment", "flagged", ""], *rows) if rows else ""


def warn_of_segment_changes(segmentation: Segmentation | None, result: Result) -> None:
    """Warn once about the new segments of a complete result, and once about the vanished ones."""
    if segmentation:
        counter = SegmentCounter(segmentation)
        counter.add_result(result)
        for message in counter.describe_changes():
            warn(message)


def describe_segments(segmentation: Segmentation, alpha: float) -> list[str]:
    """Return the sentences of the fit summary."""
    count, columns = len(segmentation.names), format_segments(segmentation.columns)
    names = format_segments(segmentation.names)
    lines = [f"The false-alarm rate holds in each of {count:,} segments, by {columns}: {names}."]
    if len(small := np.flatnonzero(alpha * (segmentation.calibration_counts + 1) < 1)):
        names = format_segments(segmentation.names[code] for code in small)
        lines.append(
            "These have too few calibration samples for a threshold of their own, and extrapolate "
            f"one with the shape of all scores: {names}."
        )
    return lines


def describe_new_segments(names: Sequence[str]) -> list[str]:
    """Return a sentence about the new segments, if there are any."""
    text = "Their samples are compared with all segments together; refit to give them thresholds."
    return [f"New segments: {format_segments(names)}. {text}"] if names else []


def describe_vanished_segments(names: Sequence[str]) -> list[str]:
    """Return a sentence about the vanished segments, if there are any."""
    return [f"Vanished segments, which have no samples: {format_segments(names)}."] if names else []


def format_segments(names: Iterable[str]) -> str:
    """Join the first `LISTED_COUNT` names for a message, and count the others."""
    names = list(names)
    rest = f" and {len(names) - LISTED_COUNT:,} more" if len(names) > LISTED_COUNT else ""
    return ", ".join(map(format_segment, names[:LISTED_COUNT])) + rest


def _compute_tail(count: int, trial_count: int, rate: float) -> float:
    return float(bdtrc(count - 1, trial_count, min(NULL_RATE_FACTOR * rate, 1)))
