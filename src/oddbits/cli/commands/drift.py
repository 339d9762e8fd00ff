__lazy_modules__ = [
    "oddbits.analysis.drift",
    "oddbits.analysis.summary",
    "oddbits.cli.executor",
    "oddbits.cli.paths",
    "oddbits.report",
    "oddbits.store",
]

from pathlib import Path
from typing import Any

import click

from oddbits.analysis.drift import detect_drift
from oddbits.analysis.summary import TOP_SAMPLE_COUNT
from oddbits.cli import options
from oddbits.cli.executor import open_executor
from oddbits.cli.fail_on import Thresholds, create_fail_on_option, enforce_thresholds
from oddbits.cli.paths import validate_outputs
from oddbits.cli.terminal import Terminal
from oddbits.core.errors import OddbitsError
from oddbits.report import write as write_report
from oddbits.store import load

HISTORY_METRICS = ("rows", "duplicates", "stale")


@click.command("drift")
@options.model_and_data
@click.option("--alpha", default=0.05, show_default=True, help="The test's significance level.")
@create_fail_on_option("shifted", "foreign", "flagged", "errors", "columns", *HISTORY_METRICS)
@options.report
@options.workers
@options.reading
@options.as_json
@click.pass_obj
def command(
    terminal: Terminal,
    model: Path,
    data: str,
    alpha: float,
    thresholds: Thresholds,
    report: Path | None,
    scheduler: str | None,
    jobs: int | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Test whether the distribution of DATA has shifted, and where."""
    validate_outputs([model, data, values["mate"]], report=report)
    fitted = load(model)
    if fitted.batch_history is None and (metrics := thresholds.keys() & HISTORY_METRICS):
        raise OddbitsError(
            f"--fail-on {min(metrics)} needs a model that was fitted on past batches; see --batch"
        )
    read_options = options.create_read_options(fitted, **values)
    preview_count = TOP_SAMPLE_COUNT if report else 0
    with open_executor(scheduler, jobs) as executor:
        drift = detect_drift(fitted, data, read_options, alpha, preview_count, executor)
    if report:
        write_report(drift, report)
    terminal.print_summary(drift, as_json)
    enforce_thresholds(terminal, thresholds, drift.fractions)
