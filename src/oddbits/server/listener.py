"""The socket and the Uvicorn server, which the service and the review page share."""

import signal
import socket
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from oddbits.server.protocol import TimedHeaderProtocol
from oddbits.server.scorer import logger
from oddbits.server.settings import Settings

SHUTDOWN_TIMEOUT_SECONDS = 30


def open_listener(host: str, port: int) -> socket.socket:
    """Return a listening socket. Port 0 is any free port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def serve_until_signal(config: uvicorn.Config, listener: socket.socket) -> None:
    """Log the URL, serve until SIGINT or SIGTERM, and then finish the pending requests."""
    server, (host, port, *_) = uvicorn.Server(config), listener.getsockname()
    # Uvicorn raises the signal again after its shutdown, which would change the exit code.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, server.handle_exit)
    logger.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    server.run([listener])


def configure_server(app: ASGIApp, settings: Settings, **options: Any) -> uvicorn.Config:
    """Return the configuration that serves `app` with the timeouts of `settings`."""
    protocol: Any = partial(TimedHeaderProtocol, settings.receive_timeout_seconds)
    return uvicorn.Config(
        app,
        http=protocol,
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=settings.keep_alive_seconds,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        **options,
    )
