__lazy_modules__ = ["oddbits.analysis.catalog"]

import click

from oddbits.analysis.catalog import Catalog
from oddbits.cli import options
from oddbits.cli.terminal import Terminal


@click.command("list")
@options.as_json
@click.pass_obj
def command(terminal: Terminal, as_json: bool) -> None:
    """List the models and methods, and which are compatible."""
    terminal.print_summary(Catalog(), as_json)
