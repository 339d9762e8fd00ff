"""An HTTP protocol that closes a connection whose request headers do not arrive in time."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class TimedHeaderProtocol(HttpToolsProtocol):
    """Uvicorn's only timeout ends at the first byte of a request, and `Gate` times the body."""

    def __init__(self, header_timeout_seconds: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._header_timeout_seconds = header_timeout_seconds
        self._header_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_header_timer()

    def data_received(self, data: bytes | memoryview) -> None:
        if self.cycle and self.cycle.response_complete:
            self._start_header_timer()
        super().data_received(data)

    def on_headers_complete(self) -> None:
        self._cancel_header_timer()
        super().on_headers_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_header_timer()
        super().connection_lost(exc)

    def _start_header_timer(self) -> None:
        self._header_timer = self._header_timer or self.loop.call_later(
            self._header_timeout_seconds, self.transport.close
        )

    def _cancel_header_timer(self) -> None:
        if self._header_timer:
            self._header_timer.cancel()
            self._header_timer = None
