"""Range queries of a Prometheus server. Times and durations are integer milliseconds."""

__lazy_modules__ = ["httpx"]

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from numbers import Real
from typing import Any, Self
from urllib.parse import unquote

import httpx

from oddbits.core.errors import OddbitsError, require_module
from oddbits.core.progress import WarningCollector, use_reporter
from oddbits.io.tables.prometheus import decode_response
from oddbits.io.urls import describe_server, remove_secrets, split_server_url

TOKEN_VARIABLE = "ODDBITS_PROMETHEUS_TOKEN"
MAX_STEP_COUNT = 11_000
"""The server's limit on the points of one series in one query."""
MAX_POINT_COUNT = 500_000
"""The points of all series in one query, which bounds the memory of the server and the client."""
MIN_PROBED_STEP_COUNT = 16
INGESTION_DELAY = 15_000
"""A sample has the start time of its scrape, whose default timeout is 10 seconds."""
DEFAULT_START, DEFAULT_STEP = "14d", "1m"
TIMEOUT_SECONDS = 130
"""Slightly above the server's default query timeout."""
_UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_DURATION_TERM = re.compile(rf"(\d+(?:\.\d+)?)({'|'.join(_UNITS)})")


class PrometheusClient:
    """Evaluates one PromQL expression at regular times. It is a context manager.

    Attributes:
        name: The URL without its credentials.
        step: The interval between the times.
    """

    def __init__(self, url: str, query: str, step: Any) -> None:
        self._parts = parts = split_server_url(url)
        if parts.query or not parts.hostname:
            raise OddbitsError("the URL of a Prometheus server has a host and no parameters")
        require_module("httpx", "prometheus", "a Prometheus server")
        self.name = describe_server(parts).rstrip("/").removesuffix("/api/v1/query_range")
        self.query, self.step = query, parse_step(DEFAULT_STEP if step is None else step)
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise OddbitsError(f"{TOKEN_VARIABLE} must be one line of ASCII characters")
        credentials = unquote(parts.username or ""), unquote(parts.password or "")
        self._client = httpx.Client(
            auth=credentials if parts.username else None,
            headers={"Authorization": f"Bearer {self._token}"} if self._token else None,
            timeout=httpx.Timeout(TIMEOUT_SECONDS, connect=10),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def fetch_latest_time(self) -> int:
        """Return the latest time whose samples have all arrived, by the clock of the server."""
        response = self._post_query("query", query="time()")
        try:
            return round(1000 * response.json()["data"]["result"][0]) - INGESTION_DELAY
        except ValueError, LookupError, TypeError:
            raise OddbitsError(f"{self.name} does not have the query API of Prometheus") from None

    def resolve_start(self, start: Any, now: int) -> int:
        """Parse `start`. A relative time is rounded to a step, so that all runs share one grid."""
        time = parse_time("start", start, now)
        return time if time == parse_time("start", start, 0) else time - time % self.step

    def fetch_pages(self, start: int, end: int) -> Iterator[tuple[bytes, int]]:
        """Yield the responses for the times `start + i * step` up to `end`.

        Each response is one line, or is empty if it has no series. It is paired with the first
        time that it does not cover.
        """
        is_long = end - start > MIN_PROBED_STEP_COUNT * self.step
        series_count = self._fetch_page(end, end)[1] if is_long else 0
        while start <= end:
            step_count = min(max(MAX_POINT_COUNT // max(series_count, 1), 1), MAX_STEP_COUNT)
            stop = start + self.step * min(step_count, (end - start) // self.step + 1)
            content, count = self._fetch_page(start, stop - self.step)
            series_count, start = max(series_count, count), stop
            yield content.translate(None, b"\r\n") + b"\n" if count else b"", stop

    def _fetch_page(self, start: int, end: int) -> tuple[bytes, int]:
        """Return a validated response, and its number of series."""
        times = {"start": f"{start / 1000:.3f}", "end": f"{end / 1000:.3f}"}
        response = self._post_query("query_range", query=self.query, step=f"{self.step}ms", **times)
        with use_reporter(WarningCollector()):  # The reader repeats the warnings.
            return response.content, len(decode_response(response.content, self.name))

    def _post_query(self, endpoint: str, **parameters: str) -> httpx.Response:
        try:
            response = self._client.post(f"{self.name}/api/v1/{endpoint}", data=parameters)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = str(error) or type(error).__name__
        else:
            if response.is_success:
                return response
            cause = f"HTTP status {response.status_code}"
            with suppress(ValueError, LookupError, TypeError):
                cause += f": {response.json()['error']}"
        cause = cause.replace(self._token, "***") if self._token else cause
        raise OddbitsError(f"cannot read {self.name}: {remove_secrets(cause, self._parts)}")


def parse_duration(value: Any) -> int | None:
    """Convert a `timedelta` or a duration of Prometheus. Return None for any other value.

    >>> parse_duration("1m30s"), parse_duration("90")
    (90000, None)
    """
    if isinstance(value, timedelta):
        return round(value.total_seconds() * 1000)
    if isinstance(value, str) and value and not _DURATION_TERM.sub("", value):
        return round(sum(float(n) * _UNITS[unit] for n, unit in _DURATION_TERM.findall(value)))
    return None


def parse_step(value: Any) -> int:
    """Convert a duration or a number of seconds."""
    with suppress(ValueError, TypeError, OverflowError):
        if (step := parse_duration(value) or round(float(value) * 1000)) > 0:
            return step
    raise OddbitsError(f"step must be a positive duration such as 30s or 5m, not {value!r}")


def parse_time(name: str, value: Any, now: int) -> int:
    """Convert `now`, a duration before `now`, a Unix time, or a date and time, by default UTC.

    >>> [parse_time("start", value, 10**6) for value in ("now", "1m", 60, "1970-01-01T00:02")]
    [1000000, 940000, 60000, 120000]
    """
    if (age := 0 if value == "now" else parse_duration(value)) is not None:
        return now - age
    with suppress(ValueError, OverflowError):
        if isinstance(value, Real) or re.fullmatch(r"\d{9,10}(\.\d*)?", str(value)):
            return round(float(value) * 1000)
        moment = datetime.fromisoformat(str(value))
        return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
    raise OddbitsError(
        f"{name} must be an ISO 8601 time, a Unix time, 'now' or an age such as 7d, not {value!r}"
    )


def format_time(time: int) -> str:
    return (datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=time)).isoformat()
