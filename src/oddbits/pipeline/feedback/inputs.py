"""Reading of known outliers and accepted samples, from data and from a feedback file."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.feedback import FeedbackAdapter
from oddbits.core.kind import Chunk, Kind
from oddbits.core.options import ReadOptions
from oddbits.core.progress import WarningCollector, use_reporter, warn
from oddbits.core.space import Array, Batch
from oddbits.io.feedback import FeedbackFile, Label, Sample
from oddbits.numerics.ragged import to_object_array


class LabeledSet(NamedTuple):
    """N encoded samples that have the same label."""

    batch: Batch
    names: Array
    """The id of each, as a string. The rows of an incident share one."""
    groups: Array
    """The index of the sample or incident that each belongs to."""
    unseen_values: Array
    """See `FeedbackAdapter.describe_unseen_values`."""
    segments: Array
    min_p_values: Array

    def select(self, rows: Array | slice) -> LabeledSet:
        return LabeledSet(*(column[rows] for column in self))


class EncodedFeedback(NamedTuple):
    """At least one of the sets is not None."""

    adapter: FeedbackAdapter
    outliers: LabeledSet | None
    inliers: LabeledSet | None
    trending_columns: Sequence[int]


@dataclass(frozen=True)
class Feedback:
    """The labeled inputs of a fit, in any form that the kind reads."""

    outliers: Any = None
    inliers: Any = None
    path: str | os.PathLike[str] | None = None
    """A feedback file."""

    def encode_samples(
        self, kind: Kind, fit_options: ReadOptions, trending_columns: Sequence[int]
    ) -> EncodedFeedback | None:
        """Read the samples as a fitted detector would. Return None if there are none."""
        if is_empty(self.outliers) and is_empty(self.inliers) and self.path is None:
            return None
        adapter = FeedbackAdapter.create(kind)
        options = ReadOptions(segment=fit_options.segment, training_encoding=fit_options.encoding)
        if self.path is not None and not Path(self.path).is_file():
            raise OddbitsError(f"the feedback file {self.path} does not exist")
        marks = [] if self.path is None else FeedbackFile(self.path).get_marks()
        if other_kinds := {mark.sample.kind for mark in marks} - {adapter.kind.name}:
            raise OddbitsError(
                f"{self.path} has marks of {other_kinds.pop()} data, not {adapter.kind.name} data"
            )

        def read_set(name: str, data: Any, label: Label) -> LabeledSet | None:
            samples = [mark.sample for mark in marks if mark.label == label]
            return _concatenate_sets(
                _label_errors(name, _read_data(adapter, data, options, name))
                + _label_errors(str(self.path), _read_samples(adapter, samples, options))
            )

        sets = (
            read_set("outliers", self.outliers, "real"),
            read_set("inliers", self.inliers, "fine"),
        )
        return EncodedFeedback(adapter, *sets, trending_columns) if any(sets) else None


def _label_errors(name: str, parts: Iterator[LabeledSet]) -> list[LabeledSet]:
    try:
        return list(parts)
    except OddbitsError as error:
        raise OddbitsError(f"cannot read {name}: {error}") from None


def _read_data(
    adapter: FeedbackAdapter, data: Any, options: ReadOptions, name: str
) -> Iterator[LabeledSet]:
    """A series is one excerpt or a list of them, each of which holds one incident."""
    if is_empty(data):
        return
    if not adapter.context_length:
        yield from _read_input(adapter, data, options, name)
        return
    is_list = isinstance(data, list | tuple) and (
        isinstance(data[0], str | os.PathLike)
        or hasattr(data[0], "columns")
        or np.ndim(data[0]) > 1
    )
    for index, excerpt in enumerate(data if is_list else [data]):
        if rows := _concatenate_sets(list(_read_input(adapter, excerpt, options, name))):
            yield _merge_rows(rows, str(index))


def _read_samples(
    adapter: FeedbackAdapter, samples: Sequence[Sample], options: ReadOptions
) -> Iterator[LabeledSet]:
    def read_records(records: Sequence[Any], names: Any = None) -> LabeledSet | None:
        data, label = adapter.convert_records(records), "marks"
        try:
            return _concatenate_sets(list(_read_input(adapter, data, options, label, names)))
        except OddbitsError:  # A line or a vector lacks the column of its segment.
            if not options.segment:
                raise
            parts = _read_input(adapter, data, replace(options, segment=()), label, names)
            return _concatenate_sets(list(parts))

    names = to_object_array(str(x.notes.get("id", index)) for index, x in enumerate(samples))
    if not adapter.kind.is_stateful:
        records = list(chain.from_iterable(sample.records for sample in samples))
        names = names.repeat([len(sample.records) for sample in samples])
        yield from filter(None, [records and read_records(records, names)])
        return
    for sample, name in zip(samples, names, strict=True):
        if not (rows := read_records([*sample.context, *sample.records])):
            continue
        if adapter.kind.merges_records:  # The lines of a session can also name other sessions.
            yield rows.select(np.argmax(list(map(len, rows.batch)), keepdims=True))
        else:
            yield _merge_rows(rows.select(slice(-len(sample.records), None)), name)


def _read_input(
    adapter: FeedbackAdapter, data: Any, options: ReadOptions, label: str, names: Any = None
) -> Iterator[LabeledSet]:
    with use_reporter(WarningCollector()):  # Those about unusual values are expected here.
        chunks: list[Chunk] = list(adapter.read_chunks(data, options))
    errors = [(x.ids[row], text) for x in chunks for row, text in x.errors.items()]
    if errors:
        cause = "the first is sample {}: {}".format(*errors[0])
        if not any(len(chunk.batch) for chunk in chunks):
            raise OddbitsError(f"no sample is readable; {cause}")
        warn(f"Skipped {len(errors):,} unreadable {label}; {cause}")
    offset = 0
    for chunk in chunks:
        ids = chunk.ids if names is None else names[offset : offset + len(chunk.ids)]
        offset, count, segments = offset + len(ids), len(chunk.batch), chunk.readable_segments
        if count:
            limits = chunk.min_p_values
            yield LabeledSet(
                np.asarray(chunk.batch),
                to_object_array(map(str, ids[chunk.readable].tolist())),
                np.arange(count),
                to_object_array(adapter.describe_unseen_values(chunk, np.arange(count))),
                np.full(count, "", object) if segments is None else segments,
                np.zeros(count) if limits is None else limits[chunk.readable],
            )


def _merge_rows(rows: LabeledSet, name: str) -> LabeledSet:
    return rows._replace(names=np.full_like(rows.names, name), groups=np.zeros_like(rows.groups))


def _concatenate_sets(parts: Sequence[LabeledSet]) -> LabeledSet | None:
    if not parts:
        return None
    offsets = np.cumsum([0, *(part.groups.max() + 1 for part in parts)])
    parts = [x._replace(groups=x.groups + start) for x, start in zip(parts, offsets, strict=False)]
    return LabeledSet(*map(np.concatenate, zip(*parts, strict=True)))


def is_empty(data: Any) -> bool:
    """Return whether `data` is None or an empty collection, as when no flag had some label."""
    return (
        data is None
        or (isinstance(data, list | tuple) and not data)
        or (getattr(data, "shape", ())[:1] == (0,))
    )
