"""The settings of the service, and the rule for who may call it."""

__lazy_modules__ = ["oddbits.analysis.monitor.streams"]

from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path

from oddbits.analysis.monitor.streams import MonitorSettings
from oddbits.core.errors import OddbitsError

TOKEN_VARIABLE = "ODDBITS_TOKEN"
MAX_QUEUED_BODY_COUNT = 8
"""The bodies of all pending requests total at most this multiple of `max_body_size`."""
PIXELS_PER_BYTE = 8
"""The images of one request have at most this multiple of `max_body_size` as pixels."""

type LazyMonitorSettings = MonitorSettings
"""A dataclass evaluates its annotations, which would import NumPy for `oddbits --help`."""


@dataclass(frozen=True)
class Settings:
    """The options of `oddbits serve`."""

    model_path: Path
    host: str = "127.0.0.1"
    token: str | None = field(default=None, repr=False)
    max_body_size: int = 16 * 2**20
    """In bytes."""
    max_item_count: int = 10_000
    max_queue_length: int = 256
    receive_timeout_seconds: float = 30.0
    """The limit on the time for the headers of a request, and on the time for its body."""
    reload_interval_seconds: float = 1.0
    keep_alive_seconds: int = 75
    """It exceeds the idle timeout of common load balancers, which is 60 seconds."""
    max_stream_count: int = 256
    monitor: LazyMonitorSettings = field(default_factory=lambda: MonitorSettings())

    def __post_init__(self) -> None:
        if not self.token and not is_loopback(self.host):
            raise OddbitsError(
                f"--host {self.host} accepts connections from other machines, so it requires a "
                f"token: set {TOKEN_VARIABLE}, or use --token-file"
            )


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or `localhost`. No name is resolved.

    >>> [is_loopback(host) for host in ("127.0.0.1", "::1", "localhost", "0.0.0.0", "")]
    [True, True, True, False, False]
    """
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
