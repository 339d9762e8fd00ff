"""The flags of an input, grouped by reason and ordered from the worst."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np

from oddbits.analysis.reasons import name_groups
from oddbits.core.kind import Preview
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.io.feedback import Sample
from oddbits.pipeline import FittedDetector, score_stream
from oddbits.pipeline.feedback.samples import extract_samples

MAX_FLAG_COUNT = 20_000
MAX_PREVIEW_SIZE = 512 * 2**20
"""The limit on the bytes of all previews, which lowers `MAX_FLAG_COUNT` for large photos."""
MAX_POOLED_COUNT = 2
"""A template with more flags than this keeps its own group."""
MIN_POOLED_KEY_COUNT = 4


class Flag(NamedTuple):
    """A flagged sample, or an incident of a series."""

    peak: int
    """The index in the result of its worst sample."""
    rows: Array
    """The indices of all of its samples."""


class Group(NamedTuple):
    name: str
    start: int
    stop: int
    """The group's flags are `flags[start:stop]`."""


@dataclass(frozen=True)
class FlagList:
    """The groups are ordered by their worst flag, and so are the flags within a group."""

    result: Result
    """All samples of the input, in the order of scoring."""
    flags: list[Flag]
    samples: list[Sample]
    """The content of each flag, as the feedback file holds it."""
    groups: list[Group]
    omitted_count: int
    """The number of further flags, which are less severe than any in `flags`."""

    @classmethod
    def from_result(
        cls, fitted: FittedDetector, data: Any, options: ReadOptions, result: Result
    ) -> Self:
        """Group the flags of `score_with_previews`, and read their content from `data`."""
        is_flagged = result.flagged & (result.status != "error")
        if result.values is None:
            rows = np.flatnonzero(result.preview.astype(bool))
            flags, total_count = [Flag(int(row[0]), row) for row in rows[:, None]], is_flagged.sum()
        else:
            flags = list(_find_incidents(replace(result, flagged=is_flagged)))
            total_count = len(flags)
        peaks = result[np.array([flag.peak for flag in flags], int)]
        names, members = name_groups(peaks, fitted.kind), defaultdict(list)
        if result.values is None and result.event_key is not None:
            names = _pool_bursts(names, result)
        for index in _sort_by_severity(peaks)[:MAX_FLAG_COUNT].tolist():
            members[names[index]].append(flags[index])
        flags = [flag for group in members.values() for flag in group]
        offsets = list(accumulate(map(len, members.values()), initial=0))
        samples = extract_samples(fitted, data, options, result, [flag.rows for flag in flags])
        groups = list(map(Group, members, offsets[:-1], offsets[1:], strict=True))
        return cls(result, flags, samples, groups, int(total_count) - len(flags))


def score_with_previews(
    fitted: FittedDetector, data: Any, options: ReadOptions, alpha: float
) -> Result:
    """Return the result of all of `data`, with previews of the worst flags within the limits."""
    results: list[Result] = []
    kept: list[tuple[float, float, int, Preview]] = []
    offset = size = 0
    for result, _ in score_stream(fitted, data, options, alpha, preview_count=MAX_FLAG_COUNT):
        for row in np.flatnonzero(result.preview.astype(bool)).tolist():
            preview = result.preview[row]
            heapq.heappush(kept, (-result.p_value[row], result.score[row], -offset - row, preview))
            size += preview.parts.nbytes
            while len(kept) > MAX_FLAG_COUNT or size > MAX_PREVIEW_SIZE:
                size -= heapq.heappop(kept)[-1].parts.nbytes
        results.append(replace(result, preview=np.full(len(result), None)))
        offset += len(result)
    result = Result.concatenate(results)
    for _, _, negative_index, preview in kept:
        result.preview[-negative_index] = preview
    return result


def _sort_by_severity(result: Result) -> Array:
    """Many flags have the minimum p-value, so the score breaks ties."""
    return np.lexsort((-result.score, result.p_value))


def _pool_bursts(names: list[str], result: Result) -> list[str]:
    """Give one name to the rare templates of each event that has many, such as a restart."""
    counts = Counter(names)
    pooled: dict[str, str] = {}
    for event in result.events():
        keys = [key for key in event.keys if 0 < counts[key] <= MAX_POOLED_COUNT]
        if len(keys) >= MIN_POOLED_KEY_COUNT:
            pooled |= dict.fromkeys(keys, f"burst of rare lines from sample {event.start}")
    return [pooled.get(name, name) for name in names]


def _find_incidents(result: Result) -> Iterator[Flag]:
    """Yield each event once. Events of different channels can have the same rows."""
    events = replace(result, id=np.arange(len(result)), input_indices=None).events()
    for start, end in dict.fromkeys((int(event.start), int(event.end)) for event in events):
        rows = np.arange(start, end + 1)
        if result.segment is not None:
            rows = rows[result.segment[rows] == result.segment[start]]
        flagged_rows = rows[result.flagged[rows]]
        yield Flag(int(flagged_rows[_sort_by_severity(result[flagged_rows])[0]]), rows)
