__lazy_modules__ = [
    "oddbits.analysis.audit",
    "oddbits.cli.paths",
    "oddbits.cli.writers",
    "oddbits.report",
]

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from oddbits.analysis.audit import audit_dataset
from oddbits.cli import options
from oddbits.cli.paths import validate_outputs
from oddbits.cli.terminal import Terminal
from oddbits.cli.writers import open_result_file
from oddbits.report import write as write_report

ROWS_PER_WRITE = 50_000


@click.command("audit")
@click.argument("data")
@options.results_output
@click.option("--top", type=options.COUNT, metavar="N", help="Flag and explain N samples.")
@options.report
@options.detector
@options.fitting
@options.as_json
@click.pass_obj
def command(
    terminal: Terminal,
    data: str,
    output: Path | None,
    top: int | None,
    report: Path | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Rank the samples of an uncleaned dataset by anomaly score.

    Each sample is scored by a detector that was not fitted on it. No false-alarm rate is
    guaranteed.
    """
    config, read_options = options.create_fit_arguments(**values)
    validate_outputs([data, read_options.mate, config.general], output, report=report)
    with open_result_file(output) if output else nullcontext() as writer:
        audit = audit_dataset(data, config, read_options, top)
        if writer:
            for start in range(0, len(audit.ranking), ROWS_PER_WRITE):
                writer.write_result(audit.ranking[start : start + ROWS_PER_WRITE])
    if report:
        write_report(audit, report)
    terminal.print_summary(audit, as_json)
