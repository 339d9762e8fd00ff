__lazy_modules__ = [
    "oddbits.analysis.check",
    "oddbits.cli.paths",
    "oddbits.report",
    "oddbits.store",
]

from pathlib import Path
from typing import Any

import click

from oddbits.analysis.check import check_detector
from oddbits.cli import options
from oddbits.cli.paths import validate_outputs
from oddbits.cli.terminal import Terminal
from oddbits.report import write as write_report
from oddbits.store import load


@click.command("check")
@options.model_and_data
@options.alpha
@options.sampling
@options.report
@options.reading
@options.as_json
@click.pass_obj
def command(
    terminal: Terminal,
    model: Path,
    data: str,
    alpha: float | None,
    report: Path | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Measure false alarms and find undetected corruptions.

    DATA is trusted data that MODEL was not fitted on. The detector and raw likelihood each score
    it unmodified, and then under several corruptions.
    """
    validate_outputs([model, data, values["mate"]], report=report)
    fitted = load(model)
    result = check_detector(fitted, data, options.create_read_options(fitted, **values), alpha)
    if report:
        write_report(result, report)
    terminal.print_summary(result, as_json)
