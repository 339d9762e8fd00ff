"""Log lines: a template of text, with times, identifiers and numbers as its variables."""

__lazy_modules__ = ["oddbits.kinds.log.masking"]

import io
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, Self

import numpy as np

from oddbits.core.errors import OddbitsError
from oddbits.core.events import EventPolicy
from oddbits.core.finding import Finding
from oddbits.core.kind import Chunk, Preview, TrainingSet
from oddbits.core.options import ReadOptions
from oddbits.core.score import Evidence
from oddbits.core.space import Array, Batch
from oddbits.io.sequences.sources import TextChunk, is_table, read_head
from oddbits.io.timestamps import to_datetimes
from oddbits.kinds.log.fields import is_structured_log
from oddbits.kinds.log.levels import LEVEL_REGEX
from oddbits.kinds.log.masking import (
    MAX_VARIABLE_COUNT,
    VARIABLE_SEPARATOR,
    MaskRules,
    find_variables,
    mask_lines,
)
from oddbits.kinds.log.numbers.fields import parse_quantity
from oddbits.kinds.log.parser import LineParser
from oddbits.kinds.log.records import Continuation, RecordChunk, RecordReader
from oddbits.kinds.sequence.duplicates import MAX_DUPLICATE_COUNT, group_equal_keys
from oddbits.kinds.sequence.lines import LineKind, escape_text
from oddbits.numerics.ragged import to_object_array

MIN_REPLICATED_COUNT = 8
MAX_EVENT_KEY_LENGTH = 300
FILE_NAME_PATTERN = re.compile(
    r"(\.log|^(syslog|messages|dmesg)|_log)([.-]\d+)?(\.(gz|bz2|xz|zst))?$"
)
HEADER_PATTERN = re.compile(rf"\d\d:\d\d:\d\d|^\d{{6}} \d{{6}}|^\[ *\d+\.\d+\]|\b{LEVEL_REGEX}\b")
TIMESTAMP_PATTERN = re.compile(
    r"""(?=.{,40}$) (?: [^.]* \d:\d\d .*                    # a time of day
      | \d{1,4} ([-/.]) \d\d? \1 \d{1,4} (?:[-T_].*)?       # a date
      | \d{6} | \d{8} | 1\d{9,18} (?:\.\d+)? | \d+\.\d{6}   # a compact form, Unix time or uptime
    )""",
    re.VERBOSE | re.ASCII,
)
MAX_TIMESTAMP_LINE_COUNT = 2_000


class LogLine(bytes):
    """An encoded template. Sequence models read its bytes, and `numbers` reads its variables."""

    timestamp: str = ""
    """The record's own timestamp. It is not part of the template, so its format has no effect."""
    joined_variables: str
    """Its line of `MaskedLines.variables`."""

    @property
    def variables(self) -> list[str]:
        """The text that each `MASK` replaced, up to `MAX_VARIABLE_COUNT` of them."""
        return self.joined_variables.split(VARIABLE_SEPARATOR)[:-1]


@dataclass(eq=False)
class Log(LineKind, tag="kind.log"):
    r"""A record is encoded as its template, in which every time, address and number is `MASK`.

    >>> line = "Dec 10 09:13:48 gate sshd[2452]: Failed from 10.2.3.4 port 6055"
    >>> next(Log().read([line], ReadOptions())).batch[0]
    b'gate sshd[0]: Failed from 0 port 0\n'
    """

    name = "log"
    option_names = (*LineKind.option_names, "dates", "ignore")
    span_penalty = 0.5
    event_policy = EventPolicy(gap=1_000, burst_gap=16, timeout=300)

    continuation: Continuation = "trace"
    """Which lines of a file continue the previous record."""
    ignored_fields: list[str] = field(default_factory=list)

    @classmethod
    def match_input(cls, data: Any) -> int:
        name, lines = read_head(data)
        if FILE_NAME_PATTERN.search(name) or is_structured_log(lines):
            return 3
        if not lines or is_table(data):
            return 0
        has_header = [HEADER_PATTERN.search(line[:100]) is not None for line in lines]
        if 2 * sum(has_header) <= len(lines):
            return 0
        # A table may have a column of times too, but it has a header row or few words.
        return 3 if has_header[0] and median(line.count(" ") for line in lines) >= 3 else 1

    @classmethod
    def create_reader(cls, data: Any, options: ReadOptions) -> Self:
        return replace(
            super().create_reader(data, options),
            continuation=RecordReader().fit_continuation(data, options),
            ignored_fields=list(options.ignore),
        )

    @classmethod
    def fit(cls, data: Any, options: ReadOptions) -> tuple[Self, TrainingSet]:
        kind, training_set = super().fit(data, options)
        if (segments := training_set.segments) is not None and not any(
            name.strip("/") for name in set(segments.tolist())
        ):
            raise OddbitsError(f"no record of the log has the field {options.segment[0]}")
        if not (direction := _detect_time_direction(training_set.batch)):
            return kind, training_set
        trend = "increase" if direction > 0 else "decrease"
        times = direction * np.arange(len(training_set.batch))
        time_source = f"The timestamps of the lines {trend}"
        return kind, replace(training_set, times=times, time_source=time_source)

    @classmethod
    def group_samples(cls, batch: Batch) -> Array:
        """Group equal lines, and also similar rare templates if the log was replicated.

        The templates of a natural log recur in new data, and many rare ones occur only once.
        """
        count, templates = len(batch), super().group_samples(batch)
        keys = cls.compute_sample_keys(batch)
        lines, sizes = group_equal_keys(batch, keys), np.bincount(templates)
        is_repeated = (sizes > 1) & (sizes <= MAX_DUPLICATE_COUNT)
        if is_repeated.sum() < max(MIN_REPLICATED_COUNT, 2 * np.sum(sizes[:count] == 1)):
            return lines
        return np.where(is_repeated[templates], 2 * count + templates, lines)

    @classmethod
    def compute_sample_keys(cls, batch: Batch) -> Sequence[Hashable]:
        """Include the variables and the timestamp, which the bytes of a line lack."""
        return [(sample, *getattr(sample, "__dict__", {}).values()) for sample in batch]

    @property
    def _reader(self) -> RecordReader:
        return RecordReader(LineParser(tuple(self.ignored_fields)), self.continuation)

    @property
    def _mask_rules(self) -> MaskRules:
        return MaskRules(masks_hosts=True, masks_statuses=True, masks_suffixes=True)

    def read_texts(self, data: Any, options: ReadOptions, is_training: bool) -> Iterator[TextChunk]:
        reader = self._reader
        if options.segment and not options.column:
            parser = replace(reader.parser, segment_fields=tuple(options.segment))
            reader = replace(reader, parser=parser)
        return reader.read(data, options)

    def _encode_chunk(self, texts: TextChunk) -> Chunk:
        assert isinstance(texts, RecordChunk)
        chunk = super()._encode_chunk(texts)
        timestamps = texts.timestamps[chunk.readable] if chunk.errors else texts.timestamps
        for sample, timestamp in zip(chunk.batch.tolist(), timestamps.tolist(), strict=True):
            sample.timestamp = timestamp
        return replace(chunk, times=to_datetimes(texts.seconds))

    def _split_records(self, lines: Iterator[str]) -> Iterator[Iterable[str]]:
        return self._reader.split_raw_records(lines)

    def _partition_file(self, path: Path) -> Sequence[Any]:
        return self._reader.partition_file(path)

    def encode_lines(self, lines: Sequence[str]) -> Batch:
        templates, variables = mask_lines(lines, self._mask_rules, MAX_VARIABLE_COUNT)
        samples = list(map(LogLine, io.BytesIO(templates)))
        for sample, joined_variables in zip(samples, variables.decode().split("\n"), strict=False):
            sample.joined_variables = joined_variables
        return to_object_array(samples)

    def unmask_indices(self, lines: Sequence[str], indices: Array) -> Array:
        spans, offsets = find_variables(lines, self._mask_rules)
        removed_counts = np.concatenate([[0], (spans[:, 1] - spans[:, 0] - 1).cumsum()])
        # These are indices into the concatenation of the templates.
        mask_indices = spans[:, 0] - removed_counts[:-1]
        earlier_counts = removed_counts[spans[:, 0].searchsorted(offsets[:-1])][:, None]
        template_indices = indices + offsets[:-1, None] - earlier_counts
        return (
            indices + removed_counts[mask_indices.searchsorted(template_indices)] - earlier_counts
        )

    def explain(
        self, chunk: Chunk, rows: Array, evidence: Evidence, baseline: Evidence
    ) -> list[Any]:
        findings = super().explain(chunk, rows, evidence, baseline)
        known_key = "templates.known" if "templates.known" in evidence else "context.routine"
        if "numbers.outlier" in evidence:
            for index in np.flatnonzero(evidence["numbers.surprisal"]):
                line = chunk.raw_values[rows[index]]
                finding = self._describe_number(line, *evidence["numbers.outlier"][index].tolist())
                is_known = evidence[known_key][index]
                findings[index] = finding if is_known else [finding, findings[index]]
        return findings

    def _describe_number(self, line: str, index: float, low: float, high: float) -> Finding:
        start, end = find_variables([line], self._mask_rules)[0][int(index)].tolist()
        *words, partial_word = line[max(0, start - 60) : start].split(" ")
        context = " ".join([*words[-(1 if partial_word else 2) :], partial_word])
        text, unit, value = line[start:end][:40], "", parse_quantity(line[start:end])
        if text[-1].isalpha():  # The model converts a value with a unit to seconds or bytes.
            unit = {"b": " B", "k": ""}.get(text[-1].lower(), " s")
        typical = "{low:.10g}" + " to {high:.10g}" * (high > low)
        return Finding(
            "high" if value > high else "low" if value < low else "unseen",
            f'unusual number {{value}} in "{{context}}"; usually {typical}{unit}',
            value=value,
            low=low,
            high=high,
            details={"value": text, "context": escape_text(context + text)},
        )

    def _build_preview(self, sample: bytes, line: str, terms: Array | None) -> Preview:
        preview = super()._build_preview(sample, line, terms)
        if timestamp := getattr(sample, "timestamp", ""):
            preview.parts[0] = f"{escape_text(timestamp[:40])} {preview.parts[0]}"
        return preview

    def compute_event_keys(self, chunk: Chunk, rows: Array) -> Sequence[str]:
        """Merge flagged lines by their template."""
        return [template[:MAX_EVENT_KEY_LENGTH] for template in self.decode(chunk.batch[rows])]

    def describe(self) -> dict[str, str]:
        return super().describe() | {"values": "times, identifiers and counters are not scored"}


def _detect_time_direction(batch: Batch) -> int:
    """Return 1 if the timestamps of the lines increase, −1 if they decrease, and otherwise 0.

    This is a sign test on consecutive lines, so it tolerates midnight, concatenated files and
    local reordering, and it needs no date format. A date and a time are tested separately.
    """
    timestamps = [
        [sample.timestamp]
        if sample.timestamp
        else list(filter(TIMESTAMP_PATTERN.fullmatch, sample.variables))
        for sample in batch[:: 1 + len(batch) // MAX_TIMESTAMP_LINE_COUNT]
        if isinstance(sample, LogLine)
    ]
    for index in range(3):
        texts = [texts[index] for texts in timestamps if index < len(texts)]
        keys = [list(map(int, re.findall("[0-9]+", text))) for text in texts]
        signs = [1 if left < right else -1 for left, right in pairwise(keys) if left != right]
        is_monotonic = abs(sum(signs)) == len(signs) >= 3 and len(keys) >= 20
        if is_monotonic or sum(signs) ** 2 > 9 * len(signs):
            return 1 if sum(signs) > 0 else -1
    return 0
