__lazy_modules__ = [
    "oddbits.analysis.summary",
    "oddbits.cli.paths",
    "oddbits.pipeline",
    "oddbits.pipeline.feedback.inputs",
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
from oddbits.core.progress import warn
from oddbits.pipeline import fit_detector
from oddbits.pipeline.feedback.inputs import Feedback
from oddbits.store import load, save


@click.command("fit")
@click.argument("data")
@options.model_output
@click.option(
    "--like", type=options.FILE, metavar="MODEL", help="Use this model's options as the defaults."
)
@click.option("--outliers", metavar="DATA", help="Known outliers, to find similar samples.")
@click.option("--inliers", metavar="DATA", help="Flagged samples that are fine.")
@click.option("--feedback", type=options.FILE, help="A file of marks, as review writes it.")
@options.detector
@options.fitting
@options.as_json
@click.pass_obj
def command(
    terminal: Terminal,
    data: str,
    output: Path,
    like: Path | None,
    outliers: str | None,
    inliers: str | None,
    feedback: Path | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Fit and calibrate a detector on trusted DATA."""
    template = load(like) if like else None
    config, read_options = options.create_fit_arguments(like=template, **values)
    validate_outputs([data, read_options.mate, config.general, outliers, inliers, feedback], output)
    if template and template.feedback and not (outliers or inliers or feedback):
        warn(f"{like} learned from feedback, which --like does not copy; pass it again.")
    fitted = fit_detector(data, config, read_options, Feedback(outliers, inliers, feedback))
    if template:
        fitted = replace(fitted, alpha=template.alpha)
    save(fitted, output)
    terminal.print_summary(FitSummary(fitted), as_json)
