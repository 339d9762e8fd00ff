__lazy_modules__ = [
    "oddbits.analysis.summary",
    "oddbits.cli.paths",
    "oddbits.pipeline",
    "oddbits.store",
]

from pathlib import Path
from typing import Any

import click

from oddbits.analysis.summary import FitSummary
from oddbits.cli import options
from oddbits.cli.paths import validate_outputs
from oddbits.cli.terminal import Terminal
from oddbits.pipeline import recalibrate
from oddbits.store import load, save


@click.command("calibrate")
@options.model_and_data
@options.model_output
@options.sampling
@options.reading
@options.as_json
@click.pass_obj
def command(
    terminal: Terminal, model: Path, data: str, output: Path, as_json: bool, **values: Any
) -> None:
    """Replace the calibration set with DATA, without retraining.

    DATA must be trusted, and must not overlap the data that MODEL was fitted on.
    """
    validate_outputs([model, data, values["mate"]], output)
    fitted = load(model)
    fitted = recalibrate(fitted, data, options.create_read_options(fitted, **values))
    save(fitted, output)
    terminal.print_summary(FitSummary(fitted), as_json)
