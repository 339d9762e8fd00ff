"""The feedback file: JSON Lines to which each mark and each undo is appended."""

import hashlib
import json
import os
import secrets
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

from oddbits.core.errors import OddbitsError
from oddbits.core.feedback import Record
from oddbits.io.urls import reject_url

Label = Literal["real", "fine"]


@dataclass(frozen=True, eq=False)
class Sample:
    """The content of a sample or an incident, in a form that does not depend on any model."""

    kind: str
    records: Sequence[Record]
    context: Sequence[Record] = ()
    """The records before an incident, which its encoding depends on."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """JSON values for a person who reads the file, such as the id and the reason."""

    @cached_property
    def key(self) -> str:
        """A digest of `records` that ignores the order of columns and the format of numbers."""
        return _compute_digest(self.records)

    @cached_property
    def lookup_keys(self) -> list[str]:
        """An incident also matches by any one record, because its bounds depend on the model."""
        if not self.context:
            return [self.key]
        pairs = zip([self.context[-1], *self.records], self.records, strict=False)
        return [self.key, *map(_compute_digest, pairs)]


@dataclass(frozen=True)
class Mark:
    sample: Sample
    label: Label
    action: str
    """The id of the call of `add_marks`, which is undone as a whole."""


class FeedbackFile:
    """The marks of a file, which need not exist yet. The methods are thread-safe.

    Raises:
        OddbitsError: If a line is neither a mark nor an undo.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        reject_url(path, "the feedback file")
        self.path, self._lock = Path(path), threading.Lock()
        self._actions: dict[str, list[Mark]] = {}
        self._labels: dict[str, Label] = {}
        lines = self.path.read_bytes().split(b"\n") if self.path.exists() else []
        for number, line in enumerate(lines, 1):
            if line.strip() and not (number == len(lines) and _is_truncated(line)):
                try:
                    self._apply_entry(json.loads(line), f"line {number}")
                except (ValueError, TypeError) as error:
                    raise OddbitsError(
                        f"line {number:,} of {self.path} is not a feedback entry: {error}"
                    ) from None
        self._rebuild_labels()

    def get_marks(self) -> list[Mark]:
        """Return the latest mark of each sample that is not undone."""
        with self._lock:
            marks = [mark for marks in self._actions.values() for mark in marks]
        return list({mark.sample.key: mark for mark in marks}.values())

    def get_label(self, sample: Sample) -> Label | None:
        """Return the label of the sample that has the same content, if there is one."""
        return next(filter(None, map(self._labels.get, sample.lookup_keys)), None)

    def add_marks(self, samples: Iterable[Sample], label: Label) -> None:
        """Append one mark for each sample, as one action."""
        if label not in get_args(Label):
            raise OddbitsError(f"label must be 'real' or 'fine', not {label!r}")
        action, time = secrets.token_hex(8), datetime.now(UTC).isoformat(timespec="seconds")
        if not (marks := [Mark(sample, label, action) for sample in samples]):
            return
        with self._lock:
            self._append_entries(_to_entry(mark, time) for mark in marks)
            self._actions[action] = marks
            self._labels |= {key: label for mark in marks for key in mark.sample.lookup_keys}

    def undo_last_action(self) -> list[Sample]:
        """Restore the labels from before the latest action, and return its samples, if any."""
        with self._lock:
            if not self._actions:
                return []
            self._append_entries([{"undo": next(reversed(self._actions))}])
            _, marks = self._actions.popitem()
            self._rebuild_labels()
        return [mark.sample for mark in marks]

    def _apply_entry(self, entry: Any, default_action: str) -> None:
        match entry:
            case {"undo": str(action)}:
                self._actions.pop(action, None)
            case {"label": "real" | "fine" as label, "kind": str(kind), "records": [_, *_]}:
                context, action = list(entry.get("context", ())), entry.get("action")
                sample = Sample(kind, entry["records"], context, entry.get("notes", {}))
                action = str(action or default_action)
                self._actions.setdefault(action, []).append(Mark(sample, label, action))
            case _:
                raise ValueError('it needs "label" ("real" or "fine"), "kind" and "records"')

    def _rebuild_labels(self) -> None:
        marks = (mark for marks in self._actions.values() for mark in marks)
        self._labels = {key: mark.label for mark in marks for key in mark.sample.lookup_keys}

    def _append_entries(self, entries: Iterable[Mapping[str, Any]]) -> None:
        lines = (json.dumps(entry, ensure_ascii=False, allow_nan=False) + "\n" for entry in entries)
        content = "".join(lines).encode(errors="backslashreplace")
        with self.path.open("a+b") as stream:
            if size := stream.tell():
                stream.seek(size - 1)
            if size and stream.read() != b"\n":  # An editor or a crash left the last line open.
                stream.seek(0)
                if _is_truncated(last_line := stream.read().rpartition(b"\n")[2]):
                    stream.truncate(size - len(last_line))
                else:
                    content = b"\n" + content
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())


def _to_entry(mark: Mark, time: str) -> dict[str, Any]:
    sample = mark.sample
    entry = {"action": mark.action, "label": mark.label, "time": time, "kind": sample.kind}
    parts = {"notes": sample.notes, "records": sample.records, "context": sample.context}
    return entry | {name: value for name, value in parts.items() if value}


def _is_truncated(line: bytes) -> bool:
    """Return whether `line` is the start of an entry whose write was interrupted."""
    try:
        json.loads(line)
    except ValueError:
        return any(line[: len(start)] == start[: len(line)] for start in (b'{"action"', b'{"undo"'))
    return False


def _compute_digest(records: Sequence[Record]) -> str:
    text = repr(list(map(_canonicalize, records)))
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=12).hexdigest()


def _canonicalize(record: Record) -> Any:
    if not isinstance(record, Mapping):
        return record
    if record.keys() == {"path", "sha256"}:
        return record["sha256"]
    return sorted((name, _format_value(x)) for name, x in record.items() if x not in (None, ""))


def _format_value(value: Any) -> str:
    with suppress(ValueError, TypeError, OverflowError):
        if abs(number := float(value)) < 2**53:
            return repr(number)
    return str(value)
