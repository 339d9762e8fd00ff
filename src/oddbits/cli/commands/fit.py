__lazy_modules__ = [
    "oddbits.analysis.summary",
    "oddbits.cli.paths",
    "oddbits.pipeline",
    "oddbits.store",
]

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from oddbits.analysis.summary import FitSummary
from oddbits.cli import options
from oddbits.cli.paths import validate_outputs
from oddbits.cli.terminal import Terminal
from oddbits.pipeline import fit_detector
from oddbits.store import load, save


@click.command("fit")
@click.argument("data")
@options.model_output
@click.option(
    "--like", type=options.FILE, metavar="MODEL", help="Use this model's options as the defaults."
)
@options.detector
@options.fitting
@options.as_json
@click.pass_obj
def command(
    terminal: Terminal, data: str, output: Path, like: Path | None, as_json: bool, **values: Any
) -> None:
    """Fit and calibrate a detector on trusted DATA."""
    template = load(like) if like else None
    config, read_options = options.create_fit_arguments(like=template, **values)
    validate_outputs([data, read_options.mate, config.general], output)
    fitted = fit_detector(data, config, read_options)
    if template:
        fitted = replace(fitted, alpha=template.alpha)
    save(fitted, output)
    terminal.print_summary(FitSummary(fitted), as_json)
