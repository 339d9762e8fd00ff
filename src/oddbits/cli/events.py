"""Streaming of events to a file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import polars as pl

from oddbits.cli.writers import open_result_file
from oddbits.core.events import EVENT_COLUMNS, Event, EventMerger
from oddbits.core.result import Result


@contextmanager
def open_event_file(path: Path) -> Iterator[Callable[[Result], None]]:
    """Yield a function that takes each chunk of results, and writes the events that it closes."""
    merger = EventMerger()
    with open_result_file(path) as writer:
        yield lambda result: writer.write_frame(_build_frame(merger.add_result(result)))
        writer.write_frame(_build_frame(merger.close_events()))


def _build_frame(events: list[Event]) -> pl.DataFrame:
    columns = {name: [getattr(event, name) for event in events] for name in EVENT_COLUMNS}
    for name in ("start_time", "end_time"):
        columns[name] = [t.isoformat() if isinstance(t, datetime) else t for t in columns[name]]
    return pl.DataFrame(columns).fill_nan(None)
