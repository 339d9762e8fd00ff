__lazy_modules__ = ["oddbits.analysis.demo", "oddbits.cli.paths", "oddbits.report"]

from pathlib import Path

import click

from oddbits.analysis.demo import run_demo
from oddbits.cli import options
from oddbits.cli.paths import validate_outputs
from oddbits.cli.terminal import Terminal
from oddbits.report import write as write_report


@click.command("demo")
@click.option(
    "--report",
    type=options.FILE,
    default="oddbits-demo.html",
    show_default=True,
    help="The HTML report to write.",
)
@options.as_json
@click.pass_obj
def command(terminal: Terminal, report: Path, as_json: bool) -> None:
    """Show outliers that raw likelihood misses and oddbits flags.

    The images come with scikit-learn, so nothing is downloaded.
    """
    validate_outputs([], report=report)
    demo = run_demo()
    write_report(demo, report)
    terminal.print_summary(demo, as_json)
    terminal.print_stderr(f"\nOpen {report} to see the images, the plots and the reasons.")
