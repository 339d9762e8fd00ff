__lazy_modules__ = [
    "oddbits.analysis.monitor",
    "oddbits.analysis.monitor.streams",
    "oddbits.analysis.segments",
    "oddbits.cli.events",
    "oddbits.cli.paths",
    "oddbits.cli.polling",
    "oddbits.cli.resume",
    "oddbits.io.sources",
    "oddbits.store",
]

import json
import math
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

from oddbits.analysis.monitor import Update
from oddbits.analysis.monitor.streams import MonitorSettings, StreamSet
from oddbits.analysis.segments import describe_new_segments
from oddbits.cli import options
from oddbits.cli.events import open_event_journal
from oddbits.cli.paths import validate_outputs, validate_stdout
from oddbits.cli.polling import poll_server
from oddbits.cli.resume import ResumingReader
from oddbits.cli.terminal import Terminal
from oddbits.core.errors import OddbitsError
from oddbits.core.query import QueryOptions
from oddbits.io.sources import resolve_sources
from oddbits.io.urls import get_url
from oddbits.store import load

POLL_INTERVAL_SECONDS = 1
DELIVERY_TIMEOUT_SECONDS = 10


@click.command("monitor")
@options.model_and_data
@options.monitoring
@click.option(
    "--replay", is_flag=True, help="The pipe repeats the last one, so skip what --state has seen."
)
@options.polling
@click.pass_obj
def command(
    terminal: Terminal,
    model: Path,
    data: str,
    run_length: int,
    adaptive: bool,
    state: Path | None,
    silence: float | None,
    events: Path | None,
    alertmanager: str | None,
    replay: bool,
    query_options: QueryOptions,
    **values: Any,
) -> None:
    """Watch the stream DATA, and print an alarm as a line of JSON when an incident opens.

    DATA may be - for standard input. With --state, a later run continues the stream, and reads only
    what was added to each file. A Prometheus server is polled from --start, by default now, until
    --end or until the command is stopped.
    """
    validate_outputs([model, data, values["mate"]], state, events)
    validate_stdout([state, events])
    sources = None if get_url(data) else resolve_sources(data)
    if replay and not (state and sources and sources.is_pipe):
        raise OddbitsError("--replay needs --state, and a pipe or - as DATA")
    terminal.shows_progress &= not terminal.is_interactive
    settings = MonitorSettings(run_length, adaptive, state, silence, alertmanager)

    def report_update(name: str, update: Update) -> None:
        write_events(update.events, name)
        for message in describe_new_segments(update.new_segments):
            terminal.warn(message)
        if lines := "".join(f"{json.dumps(alarm.to_dict())}\n" for alarm in update.alarms):
            terminal.write_stdout(lines.encode())
            if terminal.stdout_error:  # The state is not saved, so the next run repeats the alarm.
                raise click.exceptions.Exit

    prototype = settings.create_monitor(load(model))
    streams = StreamSet(prototype, settings, model.name, report_update, terminal.warn)
    with streams.open(), open_event_journal(events) as write_events:
        monitor = streams.get_monitor("")
        # Without a stream state, the end of a file is the end of the stream.
        is_live = not sources or sources.is_pipe
        stream_state = monitor.state.stream_state if state or is_live else None
        read_options = options.create_read_options(
            monitor.fitted, stream_state=stream_state, **values
        )
        reader = ResumingReader(monitor, streams.saved.positions, read_options)
        if not sources:
            points = poll_server(
                data, query_options, monitor, streams.saved.positions, read_options
            )
            _add_chunks(streams, points, is_live=True)
        elif sources.is_pipe:
            _add_chunks(streams, reader.read_pipe(data, replay), is_live=True)
        else:
            chunks = reader.read_files(sources) if state else monitor.score(data, read_options)
            _add_chunks(streams, chunks, is_live=False)
        if not state:
            streams.publish("", monitor.flush_samples(math.inf))
            if not monitor.sample_count:
                raise OddbitsError("there are no samples in the data")
        streams.is_changed = True
        streams.save()
        _finish_delivery(streams, terminal)
    alarm_count = monitor.state.alarm_count
    terminal.print_stderr(
        f"{alarm_count:,} alarm{'s' * (alarm_count != 1)} in {monitor.sample_count:,} samples."
    )


def _add_chunks(streams: StreamSet, chunks: Iterable[Any], is_live: bool) -> None:
    """Add each chunk. Reading a pipe blocks this thread, so another one checks the timeouts."""
    monitor, save_time = streams.get_monitor(""), time.monotonic()
    lock, is_finished = threading.Lock(), threading.Event()

    def poll_timeouts() -> None:
        while not is_finished.wait(POLL_INTERVAL_SECONDS if is_live else None):
            with lock:
                if streams.is_changed and streams.settings.state_path:
                    return  # The other thread failed before it saved, so the state is incomplete.
                streams.check_timeouts()
                streams.save()

    with ThreadPoolExecutor(1) as pool:
        poller = pool.submit(poll_timeouts)
        try:
            for result, features in chunks:
                with lock:
                    if poller.done():
                        break
                    streams.add_update("", update := monitor.add_result(result, features))
                    # A file can be read again, so its progress need not be saved for each chunk.
                    is_due = time.monotonic() > save_time + POLL_INTERVAL_SECONDS
                    if is_live or is_due or update.alarms:
                        streams.save()
                        save_time = time.monotonic()
        finally:
            is_finished.set()
    poller.result()


def _finish_delivery(streams: StreamSet, terminal: Terminal) -> None:
    if not (sender := streams.sender):
        return
    is_delivered = sender.wait_for_delivery(DELIVERY_TIMEOUT_SECONDS)
    streams.save()
    if not is_delivered:
        message = f"Alertmanager has not received {sender.pending_count:,} of the alerts"
        if not streams.settings.state_path:
            raise OddbitsError(f"{message}; with --state, they are kept for the next run")
        terminal.warn(f"{message}, so the next run sends them.")
