__lazy_modules__ = [
    "oddbits.cli.paths",
    "oddbits.io.feedback",
    "oddbits.io.files",
    "oddbits.io.sources",
    "oddbits.server.listener",
    "oddbits.server.review.app",
    "oddbits.server.review.refit",
    "oddbits.server.settings",
    "oddbits.store",
]

import logging
import os
from pathlib import Path
from typing import Any

import click

from oddbits.cli import options
from oddbits.cli.paths import validate_outputs
from oddbits.cli.terminal import Terminal
from oddbits.core.errors import OddbitsError, require_module
from oddbits.io.feedback import FeedbackFile
from oddbits.io.files import spool_pipe
from oddbits.io.sources import resolve_sources
from oddbits.server.listener import configure_server, open_listener, serve_until_signal
from oddbits.server.review.app import Review, create_app
from oddbits.server.review.refit import Refit
from oddbits.server.settings import Settings
from oddbits.store import load


@click.command("review")
@options.model_and_data
@click.option("--training", metavar="DATA", help="The training data, which enables the refit.")
@click.option(
    "--feedback",
    "feedback_path",
    type=options.FILE,
    default="feedback.jsonl",
    show_default=True,
    help="The file that holds the marks.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    default=8000,
    show_default=True,
    help="0 selects a free port.",
)
@options.alpha
@options.reading
@click.pass_obj
def command(
    terminal: Terminal,
    model: Path,
    data: str,
    training: str | None,
    feedback_path: Path,
    port: int,
    alpha: float | None,
    **values: Any,
) -> None:
    """Mark the flags of DATA as real or fine, on a local web page."""
    for module in ("fastapi", "httptools", "uvicorn", "prometheus_client"):
        require_module(module, "serve", "oddbits review")
    validate_outputs([model, data, training, values["mate"]], feedback_path)
    fitted, feedback, settings = load(model), FeedbackFile(feedback_path), Settings(model)
    if kinds := {mark.sample.kind for mark in feedback.get_marks()} - {fitted.kind.name}:
        raise OddbitsError(
            f"{feedback_path} has marks of {kinds.pop()} data; choose another file with --feedback"
        )
    if training:
        resolve_sources(training)  # A missing path must not wait for the refit.
    read_options = options.create_read_options(fitted, **values)
    threshold = fitted.resolve_alpha(alpha)
    try:
        listener = open_listener(settings.host, port)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise OddbitsError(f"cannot listen on port {port}: {cause}; set --port") from None
    logging.basicConfig(format="%(message)s")
    logging.getLogger("oddbits").setLevel(logging.INFO)
    with listener, spool_pipe(data) as source, spool_pipe(training) as training_source:
        refit = None
        if training:
            path = model if model.is_file() else Path(model.name)  # It may be a URL.
            refit = Refit(fitted, path, training_source, feedback_path, source, read_options, alpha)
        review = Review.from_data(
            fitted,
            source,
            read_options,
            threshold,
            data_name=str(data),
            feedback=feedback,
            refit=refit,
        )
        terminal.print_stderr(f"Marks are saved to {feedback_path}. Press Ctrl+C to stop.")
        serve_until_signal(configure_server(create_app(review, settings), settings), listener)
