__lazy_modules__ = ["oddbits.analysis.diff", "oddbits.cli.paths", "oddbits.store"]

from pathlib import Path
from typing import Any

import click

from oddbits.analysis.diff import diff_detectors
from oddbits.cli import options
from oddbits.cli.paths import validate_stdout
from oddbits.cli.terminal import Terminal
from oddbits.store import load


@click.command("diff")
@click.argument("old", type=options.FILE)
@click.argument("new", type=options.FILE)
@click.argument("data")
@options.alpha
@options.device
@options.reading
@options.as_json
@click.pass_obj
def command(
    terminal: Terminal,
    old: Path,
    new: Path,
    data: str,
    alpha: float | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Show the verdicts on DATA that change from model OLD to model NEW, by reason."""
    validate_stdout([old, new, data, values["mate"]])
    old_fitted, new_fitted = load(old), load(new)
    read_options = options.create_read_options(old_fitted, **values)
    diff = diff_detectors(old_fitted, new_fitted, data, read_options, alpha)
    terminal.print_summary(diff, as_json)
