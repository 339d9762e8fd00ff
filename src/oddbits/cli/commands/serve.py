__lazy_modules__ = [
    "oddbits.analysis.monitor.streams",
    "oddbits.cli.events",
    "oddbits.cli.paths",
    "oddbits.server.app",
]

import logging
import os
from pathlib import Path

import click

from oddbits.analysis.monitor.streams import MonitorSettings
from oddbits.cli import options
from oddbits.cli.events import open_event_journal
from oddbits.cli.paths import validate_outputs
from oddbits.core.errors import OddbitsError, require_module
from oddbits.server.app import run_server
from oddbits.server.settings import TOKEN_VARIABLE, Settings


@click.command("serve", context_settings={"show_default": True})
@click.argument("model", type=options.FILE)
@click.option("--host", default=Settings.host, help="Any but a loopback address requires a token.")
@click.option("--port", type=click.IntRange(0, 65_535), default=8000, help="0 selects a free port.")
@click.option(
    "--token-file", type=options.FILE, help=f"Holds the token, unless {TOKEN_VARIABLE} does."
)
@click.option(
    "--max-body-bytes",
    type=options.COUNT,
    metavar="N",
    default=Settings.max_body_size,
    help="The limit on the size of a request.",
)
@click.option(
    "--max-items",
    type=options.COUNT,
    metavar="N",
    default=Settings.max_item_count,
    help="The limit on the items of a request.",
)
@click.option(
    "--max-queue",
    type=options.COUNT,
    metavar="N",
    default=Settings.max_queue_length,
    help="The limit on pending requests.",
)
@click.option(
    "--max-streams",
    type=options.COUNT,
    metavar="N",
    default=Settings.max_stream_count,
    help="The limit on monitored streams.",
)
@click.option(
    "--keep-alive",
    type=options.COUNT,
    metavar="SECONDS",
    default=Settings.keep_alive_seconds,
    help="The idle timeout of a connection. Keep it above that of a load balancer.",
)
@options.monitoring
@options.device
def command(
    model: Path,
    host: str,
    port: int,
    token_file: Path | None,
    max_body_bytes: int,
    max_items: int,
    max_queue: int,
    max_streams: int,
    keep_alive: int,
    run_length: int,
    adaptive: bool,
    state: Path | None,
    silence: float | None,
    events: Path | None,
    alertmanager: str | None,
) -> None:
    """Score and monitor samples over HTTP. MODEL is reloaded when its file is replaced."""
    token = token_file.read_text("utf-8-sig") if token_file else os.environ.get(TOKEN_VARIABLE, "")
    if token_file and not token.strip():
        raise OddbitsError(f"{token_file} is empty")
    settings = Settings(
        model_path=model,
        host=host,
        token=token.strip(),
        max_body_size=max_body_bytes,
        max_item_count=max_items,
        max_queue_length=max_queue,
        max_stream_count=max_streams,
        keep_alive_seconds=keep_alive,
        monitor=MonitorSettings(run_length, adaptive, state, silence, alertmanager),
    )
    validate_outputs([model, token_file], state, events)
    for module in ("fastapi", "httptools", "uvicorn", "prometheus_client", "python_multipart"):
        require_module(module, "serve", "oddbits serve")
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("oddbits").setLevel(logging.INFO)
    with open_event_journal(events) as write_events:
        run_server(settings, port, write_events)
