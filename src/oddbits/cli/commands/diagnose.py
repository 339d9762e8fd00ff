__lazy_modules__ = [
    "oddbits.analysis.diagnose",
    "oddbits.cli.paths",
    "oddbits.report",
    "oddbits.store",
]

from pathlib import Path
from typing import Any

import click

from oddbits.analysis.diagnose import diagnose_dataset
from oddbits.cli import options
from oddbits.cli.paths import validate_outputs
from oddbits.cli.terminal import Terminal
from oddbits.report import write as write_report
from oddbits.store import load


@click.command("diagnose")
@options.model_and_data
@options.sampling
@click.option("--steps", type=options.COUNT, metavar="N", help="Training steps, for images.")
@options.report
@options.reading
@options.as_json
@click.pass_obj
def command(
    terminal: Terminal,
    model: Path,
    data: str,
    steps: int | None,
    report: Path | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Split the code length of DATA into entropy and KL divergence.

    Likelihood measures their sum, so simple outliers can appear typical. This fits a small model
    on DATA to bound each term, and compares the result with the calibration samples of MODEL.
    """
    validate_outputs([model, data, values["mate"]], report=report)
    fitted = load(model)
    diagnosis = diagnose_dataset(fitted, data, options.create_read_options(fitted, **values), steps)
    if report:
        write_report(diagnosis, report)
    terminal.print_summary(diagnosis, as_json)
