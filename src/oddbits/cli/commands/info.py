__lazy_modules__ = ["oddbits.store", "oddbits.store.info"]

from pathlib import Path

import click

from oddbits.cli import options
from oddbits.cli.terminal import Terminal
from oddbits.store import load
from oddbits.store.info import ModelInfo


@click.command("info")
@click.argument("model", type=options.FILE)
@options.as_json
@click.pass_obj
def command(terminal: Terminal, model: Path, as_json: bool) -> None:
    """Show what MODEL was fitted on, how and when, and what it stores."""
    terminal.print_summary(ModelInfo(load(model)), as_json)
