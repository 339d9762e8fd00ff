__lazy_modules__ = [
    "oddbits.analysis.summary",
    "oddbits.calibration.decision",
    "oddbits.cli.events",
    "oddbits.cli.executor",
    "oddbits.cli.maps",
    "oddbits.cli.paths",
    "oddbits.cli.writers",
    "oddbits.io.files",
    "oddbits.pipeline",
    "oddbits.report",
    "oddbits.store",
]

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from oddbits.analysis.summary import TOP_SAMPLE_COUNT, ScoreSummary
from oddbits.calibration.decision import DecisionRule
from oddbits.cli import options
from oddbits.cli.events import open_event_file
from oddbits.cli.executor import open_executor
from oddbits.cli.fail_on import Thresholds, create_fail_on_option, enforce_thresholds
from oddbits.cli.maps import validate_map_directory, write_maps
from oddbits.cli.paths import validate_outputs
from oddbits.cli.terminal import Terminal
from oddbits.cli.writers import ResultWriter, open_result_file
from oddbits.io.files import is_pipe
from oddbits.pipeline import score_stream
from oddbits.report import write as write_report
from oddbits.store import load


@click.command("score")
@options.model_and_data
@options.results_output
@click.option("--events", type=options.FILE, help="Also write the flags merged into events.")
@options.alpha
@click.option("--fdr", type=float, help="Instead of --alpha, the false-discovery rate.")
@click.option("--confidence", type=float, help="The probability that the rate holds for MODEL.")
@create_fail_on_option("flagged", "errors")
@options.report
@click.option(
    "--maps",
    "map_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write each image's anomaly map to this directory, as .npy and .png.",
)
@options.workers
@options.reading
@options.as_json
@click.pass_obj
def command(
    terminal: Terminal,
    model: Path,
    data: str,
    output: Path | None,
    events: Path | None,
    alpha: float | None,
    fdr: float | None,
    confidence: float | None,
    thresholds: Thresholds,
    report: Path | None,
    map_directory: Path | None,
    scheduler: str | None,
    jobs: int | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Score each sample of DATA, and flag and explain the outliers.

    The results go to standard output as CSV, unless -o or --json is given. DATA may be - for
    standard input.
    """
    validate_outputs([model, data, values["mate"]], output, events, report=report)
    if map_directory:
        validate_map_directory(map_directory, data)
    fitted = load(model)
    rule = DecisionRule.build(fitted.calibration, fitted.alpha, alpha, fdr, confidence)
    summary, stdout_writer = ScoreSummary(fitted, rule.threshold, rule), None
    if not output and not as_json:
        terminal.shows_progress &= not terminal.is_interactive
        stdout_writer = ResultWriter(terminal.write_stdout, ",", terminal.is_interactive)
    with (
        open_result_file(output) if output else nullcontext(stdout_writer) as writer,
        open_event_file(events, is_pipe(data)) if events else nullcontext() as write_events,
        open_executor(scheduler, jobs) as executor,
    ):
        chunks = score_stream(
            fitted,
            data,
            options.create_read_options(fitted, **values),
            rule.threshold,
            preview_count=TOP_SAMPLE_COUNT if report else 0,
            localize=bool(map_directory),
            executor=executor,
        )
        if map_directory:
            chunks = write_maps(chunks, map_directory)
        for result in rule.apply(chunk.result for chunk in chunks):
            summary.add_result(result)
            if write_events:
                write_events(result)
            if writer:
                writer.write_result(result)
            if terminal.stdout_error and not (thresholds or report or events or map_directory):
                return
    if report:
        write_report(summary, report)
    if as_json:
        terminal.print_summary(summary, as_json)
    else:
        terminal.print_stderr(str(summary))
    enforce_thresholds(terminal, thresholds, summary.fractions)
