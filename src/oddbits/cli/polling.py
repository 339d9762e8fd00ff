"""Polling of a Prometheus server, in which each point is scored exactly once."""

import hashlib
import math
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from oddbits.analysis.monitor import Monitor
from oddbits.analysis.monitor.state import Position
from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.core.progress import warn
from oddbits.core.query import QueryOptions
from oddbits.core.result import Result
from oddbits.io.remote import rename_in_messages
from oddbits.io.remote.prometheus import PrometheusClient, parse_time
from oddbits.pipeline.stream import ChunkResult

MIN_POLL_SECONDS = 0.2
RETRY_SECONDS = 5


def poll_server(
    url: str, query: QueryOptions, monitor: Monitor, positions: list[Position], options: ReadOptions
) -> Iterator[ChunkResult]:
    """Yield the scored points of each response, until `query.end` or indefinitely.

    The position in `positions` and the stream state include a response when it is yielded.
    """
    assert query.query
    step = monitor.fitted.kind.step_seconds if query.step is None else query.step
    with (
        PrometheusClient(url, query.query, step) as client,
        tempfile.TemporaryDirectory() as directory,
    ):
        now, path = client.fetch_latest_time(), Path(directory, "query.jsonl")
        end = math.inf if query.end is None else parse_time("end", query.end, now)
        # The digest identifies the stream, so that the server can move to another address.
        digest = hashlib.sha256(query.query.encode()).hexdigest()
        position = next((p for p in positions if p.digest == digest), None)
        if not position:
            start = client.resolve_start(query.start or "now", now)
            positions.append(position := Position(client.name, digest=digest, next_time=start))
        stream_state = monitor.state.stream_state
        for content, next_time in _fetch_responses(client, position.next_time, now, end):
            if not content:
                position.next_time = next_time
                continue
            path.write_bytes(content)
            # Another thread may save the state during scoring, so scoring updates a copy.
            new_state = dict(stream_state)
            with rename_in_messages(path, client.name):
                chunks = list(monitor.score(path, replace(options, stream_state=new_state)))
            stream_state.clear()
            stream_state.update(new_state)
            position.next_time = next_time
            if chunks:
                results, features = zip(*chunks, strict=True)
                yield ChunkResult(Result.concatenate(results), np.concatenate(features))


def _fetch_responses(
    client: PrometheusClient, start: int, now: int, end: float
) -> Iterator[tuple[bytes, int]]:
    """Yield `fetch_pages` as time passes. Without `end`, retry all but the first poll."""
    has_succeeded = is_failing = False
    while start <= end:
        try:
            if has_succeeded:
                seconds = RETRY_SECONDS if is_failing else (start - now) / 1000
                time.sleep(max(seconds, MIN_POLL_SECONDS))
                now = client.fetch_latest_time()
            for content, stop in client.fetch_pages(start, int(min(now, end))):
                yield content, (start := stop)
            has_succeeded, is_failing = True, False
        except OddbitsError as error:
            if not has_succeeded or end < math.inf:
                raise
            if not is_failing:
                warn(f"Polling failed, and will resume from the same point: {error}")
            is_failing = True
