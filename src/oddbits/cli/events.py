"""Streaming of events to a file."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import datetime
from pathlib import Path

import polars as pl

from oddbits.cli.writers import ResultWriter, open_journal, open_result_file
from oddbits.core.event_groups import group_events
from oddbits.core.events import EVENT_COLUMNS, Event, EventPolicy
from oddbits.core.result import Result
from oddbits.core.segment_events import SegmentEventMerger
from oddbits.io.files import is_pipe


@contextmanager
def open_event_file(path: Path, is_live: bool) -> Iterator[Callable[[Result], None]]:
    """Yield a function that takes each chunk of results, and writes its events to `path`.

    The finished file has one row for each event. Until then, if the input `is_live`, `path` is a
    journal with one row when an event opens and another when it closes.
    """
    merger, policy = SegmentEventMerger(), EventPolicy()
    closed: list[Event] = []
    with ExitStack() as stack:
        final = None if is_live and is_pipe(path) else stack.enter_context(open_result_file(path))
        journal = stack.enter_context(open_journal(path, append=False)) if is_live else None

        def write_result(result: Result) -> None:
            nonlocal policy
            transitions, policy = merger.track_result(result), result.event_policy
            if journal:
                write_events(journal, transitions)
            if final:
                closed.extend(event for event in transitions if event.state != "open")
                if not policy.group_size:  # Otherwise a later series may join any of them.
                    write_events(final, closed)
                    closed.clear()

        yield write_result
        if final:
            write_events(final, group_events(closed + merger.close_events(), policy))


@contextmanager
def open_event_journal(path: Path | None) -> Iterator[Callable[[Sequence[Event], str], None]]:
    """Yield a function that appends the events of a named stream to `path`, unless it is None."""
    with open_journal(path, append=True) if path else nullcontext() as journal:

        def append_events(events: Sequence[Event], stream: str) -> None:
            if journal and events:
                write_events(journal, events, stream=stream)

        yield append_events


def write_events(writer: ResultWriter, events: Sequence[Event], **constants: str) -> None:
    """Write a row for each event, followed by `constants`. In CSV, `keys` is a JSON array."""
    columns = {name: [getattr(event, name) for event in events] for name in EVENT_COLUMNS}
    for name in ("start_time", "end_time"):
        columns[name] = [t.isoformat() if isinstance(t, datetime) else t for t in columns[name]]
    columns["keys"] = [
        json.dumps(keys, ensure_ascii=False) if writer.separator else list(keys)
        for keys in columns["keys"]
    ]
    columns |= {name: [value] * len(events) for name, value in constants.items()}
    writer.write_frame(pl.DataFrame(columns, strict=False).fill_nan(None))
