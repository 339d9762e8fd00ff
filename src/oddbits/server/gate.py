"""ASGI middleware that authorizes, limits and counts each request before a route sees it."""

import asyncio
import hmac
import time
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from oddbits.server.metrics import Metrics
from oddbits.server.settings import MAX_QUEUED_BODY_COUNT, Settings, is_loopback

PUBLIC_PATHS = frozenset({"/healthz", "/openapi.json", "/docs"})
RETRY_HEADERS = {"Retry-After": "1"}


class Gate:
    """Rejects a request from its headers if possible, and bounds the memory of pending ones."""

    def __init__(
        self,
        app: ASGIApp,
        settings: Settings,
        metrics: Metrics | None = None,
        paths: Collection[str] = (),
    ) -> None:
        self._app, self._settings, self._metrics, self._paths = app, settings, metrics, paths
        self._pending_count = self._pending_size = 0
        if metrics:
            metrics.queue_length.set_function(lambda: self._pending_count)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start_time, status = time.perf_counter(), 500

        async def send_and_record(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            headers = Headers(scope=scope)
            if scope["path"] not in PUBLIC_PATHS:
                self._authorize(headers)
            if scope["method"] == "POST":
                await self._call_with_limits(scope, receive, send_and_record, headers)
            else:
                await self._app(scope, receive, send_and_record)
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            await response(scope, receive, send_and_record)
        finally:
            if self._metrics:
                path = scope["path"] if scope["path"] in self._paths else "other"
                self._metrics.requests.labels(path, status).inc()
                self._metrics.durations.labels(path).observe(time.perf_counter() - start_time)

    def _authorize(self, headers: Headers) -> None:
        if token := self._settings.token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_valid = hmac.compare_digest(given.strip().encode("latin-1"), token.encode())
            if scheme.lower() != "bearer" or not is_valid:
                message = "send the token in the header 'Authorization: Bearer TOKEN'"
                raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
            return
        # A web page can make a browser call the loopback interface, directly or by DNS rebinding.
        host = headers.get("host", "localhost")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not is_loopback(name) or headers.get("origin", f"http://{host}") != f"http://{host}":
            raise HTTPException(403, "a request with another Host or Origin requires a token")

    async def _call_with_limits(
        self, scope: Scope, receive: Receive, send: Send, headers: Headers
    ) -> None:
        settings, size = self._settings, 0
        self._validate_body_size(int(headers.get("content-length", 0)))
        if self._pending_count >= settings.max_queue_length:
            message = f"the queue is at its limit of {settings.max_queue_length:,} requests"
            raise HTTPException(503, message, RETRY_HEADERS)
        deadline = asyncio.get_running_loop().time() + settings.receive_timeout_seconds

        async def receive_with_limits() -> Message:
            nonlocal size
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                detail = f"the body took more than {settings.receive_timeout_seconds:g} seconds"
                raise HTTPException(408, detail, {"Connection": "close"}) from None
            length = len(message.get("body", b""))
            size, self._pending_size = size + length, self._pending_size + length
            self._validate_body_size(size)
            if self._pending_size > (limit := MAX_QUEUED_BODY_COUNT * settings.max_body_size):
                detail = f"the queue is at its limit of {limit:,} bytes"
                raise HTTPException(503, detail, RETRY_HEADERS)
            return message

        self._pending_count += 1
        try:
            await self._app(scope, receive_with_limits, send)
        finally:
            self._pending_count -= 1
            self._pending_size -= size

    def _validate_body_size(self, size: int) -> None:
        if size > (limit := self._settings.max_body_size):
            raise HTTPException(413, f"the body exceeds the limit of {limit:,} bytes")
