"""The verdicts that change between two detectors, in bounded memory."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from oddbits.analysis.formatting import Summary, format_table
from oddbits.analysis.reasons import name_groups
from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Kind
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.io.files import spool_pipe
from oddbits.pipeline import FittedDetector, score_stream

MAX_GROUP_COUNT = 1_000
OVERFLOW_GROUP = "all further reasons"
EXAMPLE_COUNT = 3
LISTED_GROUP_COUNT = 20


@dataclass
class ChangeGroup:
    """Changed verdicts with a similar reason, and the `id` and `reason` of the first few."""

    name: str
    count: int = 0
    examples: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Changes:
    """The samples that one detector flags and the other does not."""

    groups: dict[str, ChangeGroup] = field(default_factory=dict)

    def add_flags(self, flags: Result, kind: Kind) -> None:
        """Count each of `flags` in the group of its reason."""
        rows = zip(name_groups(flags, kind), flags.id.tolist(), flags.reason, strict=True)
        for name, sample_id, reason in rows:
            if name not in self.groups and len(self.groups) >= MAX_GROUP_COUNT:
                name = OVERFLOW_GROUP
            group = self.groups.setdefault(name, ChangeGroup(name))
            group.count += 1
            if len(group.examples) < EXAMPLE_COUNT:
                group.examples.append({"id": sample_id, "reason": reason})

    @property
    def count(self) -> int:
        return sum(group.count for group in self.groups.values())

    def get_groups(self) -> list[ChangeGroup]:
        """Return the groups, largest first."""
        return sorted(self.groups.values(), key=lambda group: -group.count)


@dataclass(repr=False)
class ModelDiff(Summary):
    """How the flags on one input change from an old detector to a new one."""

    old_model_id: str
    new_model_id: str
    old_alpha: float
    new_alpha: float
    sample_count: int = 0
    kept_count: int = 0
    """The number of samples that both detectors flag."""
    added: Changes = field(default_factory=Changes)
    """The samples that only the new detector flags, with its reasons."""
    removed: Changes = field(default_factory=Changes)
    """The samples that only the old detector flags, with its reasons."""

    @property
    def headline(self) -> str:
        added_count, removed_count = self.added.count, self.removed.count
        return (
            f"{added_count + removed_count:,} of {self.sample_count:,} verdicts change. The old "
            f"model flags {self.kept_count + removed_count:,} samples, and the new one flags "
            f"{self.kept_count + added_count:,}."
        )

    @property
    def sections(self) -> dict[str, Changes]:
        return {"No longer flagged": self.removed, "Newly flagged": self.added}

    def to_dict(self) -> dict[str, Any]:
        return {
            "old_model_id": self.old_model_id,
            "new_model_id": self.new_model_id,
            "old_alpha": self.old_alpha,
            "new_alpha": self.new_alpha,
            "items": self.sample_count,
            "still_flagged": self.kept_count,
            "newly_flagged": self.added.count,
            "no_longer_flagged": self.removed.count,
            "newly_flagged_groups": list(map(asdict, self.added.get_groups())),
            "no_longer_flagged_groups": list(map(asdict, self.removed.get_groups())),
        }

    def __str__(self) -> str:
        lines = [
            f"Old model {self.old_model_id} at alpha {self.old_alpha:.3g}; "
            f"new model {self.new_model_id} at alpha {self.new_alpha:.3g}.",
            self.headline,
        ]
        for title, changes in self.sections.items():
            if groups := changes.get_groups():
                rows = (
                    [f"{group.count:,}", group.name, "{id}: {reason}".format(**group.examples[0])]
                    for group in groups[:LISTED_GROUP_COUNT]
                )
                lines += [f"{title}: {changes.count:,}"]
                lines += [format_table(["count", "reason", "first sample"], *rows)]
                if len(groups) > LISTED_GROUP_COUNT:
                    lines += [f"  and {len(groups) - LISTED_GROUP_COUNT:,} more reasons"]
        return "\n".join(lines)


def diff_detectors(
    old: FittedDetector,
    new: FittedDetector,
    data: Any,
    options: ReadOptions,
    alpha: float | None = None,
) -> ModelDiff:
    """Score `data` with both detectors, each at its own default unless `alpha` is given.

    Raises:
        OddbitsError: If the detectors are of different kinds, or read different samples.
    """
    if old.kind.name != new.kind.name:
        raise OddbitsError(
            f"the old model is for {old.kind.name} data, and the new one for {new.kind.name} data"
        )
    alphas = old.resolve_alpha(alpha), new.resolve_alpha(alpha)
    diff = ModelDiff(old.model_id, new.model_id, *alphas)

    def score_data(fitted: FittedDetector, source: Any, threshold: float) -> Any:
        stream = score_stream(fitted, source, replace(options, seed=fitted.seed), threshold)
        return (result for result, _ in stream)

    with (
        spool_pipe(data) as source,
        closing(score_data(old, source, diff.old_alpha)) as old_results,
        closing(score_data(new, source, diff.new_alpha)) as new_results,
    ):
        for before, after in align_results(old_results, new_results, old.kind.merges_records):
            diff.sample_count += len(before)
            diff.kept_count += int(np.sum(before.flagged & after.flagged))
            diff.removed.add_flags(before[before.flagged & ~after.flagged], old.kind)
            diff.added.add_flags(after[after.flagged & ~before.flagged], new.kind)
    return diff


def align_results(
    first: Iterator[Result], second: Iterator[Result], matches_ids: bool
) -> Iterator[tuple[Result, Result]]:
    """Yield the same samples of two streams, whose chunks may have different lengths.

    Samples are matched by position, or by id if `matches_ids`, since the order and the bounds of
    sessions depend on the detector. A session of only one stream is unflagged in the other.
    """
    streams, buffers = [first, second], [next(first), next(second)]
    open_sides = [0, 1]
    while True:
        if matches_ids:
            indices = np.intersect1d(buffers[0].id, buffers[1].id, return_indices=True)[1:]
        else:
            indices = _match_positions(*buffers)
        if len(indices[0]):
            yield buffers[0][indices[0]], buffers[1][indices[1]]
            masks = (np.arange(len(buffer)) for buffer in buffers)
            rests = map(np.delete, masks, indices, strict=True)
            buffers = [buffer[rows] for buffer, rows in zip(buffers, rests, strict=True)]
        elif open_sides:
            side = min(open_sides, key=lambda side: len(buffers[side]))
            if (result := next(streams[side], None)) is None:
                open_sides.remove(side)
            else:
                buffers[side] = Result.concatenate([buffers[side], result])
        else:
            break
        if not matches_ids and any(len(buffers[1 - side]) for side in {0, 1} - {*open_sides}):
            raise OddbitsError("the two models read different numbers of samples from the data")
    passed = [replace(buffer, flagged=np.zeros(len(buffer), bool)) for buffer in buffers]
    yield from [(buffers[0], passed[0]), (passed[1], buffers[1])]


def _match_positions(first: Result, second: Result) -> Any:
    indices = np.arange(min(len(first), len(second)))
    if len(indices) and not np.array_equal(*(_get_order(x[indices]) for x in (first, second))):
        raise OddbitsError("the two models order the samples by different times")
    return indices, indices


def _get_order(result: Result) -> Any:
    return () if result.input_indices is None else result.input_indices
