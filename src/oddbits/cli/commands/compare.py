__lazy_modules__ = ["oddbits.analysis.compare", "oddbits.cli.paths", "oddbits.report"]

from pathlib import Path
from typing import Any

import click

from oddbits.analysis.compare import compare_methods
from oddbits.cli import options
from oddbits.cli.paths import validate_outputs
from oddbits.cli.terminal import Terminal
from oddbits.report import write as write_report


def _parse_methods(context: click.Context, option: click.Parameter, specs: list[str]) -> list[Any]:
    return [
        (name, options.parse_model_options(context, option, pairs)) if pairs else name
        for name, *pairs in (spec.split(":") for spec in specs)
    ]


@click.command("compare")
@click.argument("train")
@click.argument("normal")
@click.argument("foreign", nargs=-1, required=True)
@click.option("--model", "models", metavar="NAME", multiple=True, help="A model. Repeatable.")
@click.option(
    "--method",
    "methods",
    metavar="NAME[:OPTION=VALUE]",
    multiple=True,
    callback=_parse_methods,
    help="A method, or 'all'. Repeatable.",
)
@click.option(
    "--tested",
    type=click.IntRange(min=2),
    default=5_000,
    show_default=True,
    metavar="N",
    help="Score at most N samples of each set.",
)
@options.report
@options.fitting
@options.as_json
@click.pass_obj
def command(
    terminal: Terminal,
    train: str,
    normal: str,
    foreign: tuple[str, ...],
    models: tuple[str, ...],
    methods: list[Any],
    tested: int,
    report: Path | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Rank models and methods on known inliers and outliers.

    Each model is fitted once on TRAIN. NORMAL holds inliers that are not in TRAIN, and each
    FOREIGN is a set of outliers. By default, the kind's default model is combined with every
    method that needs no second fit of it.
    """
    config, read_options = options.create_fit_arguments(**values)
    test_sets = [normal, *foreign]
    validate_outputs([train, *test_sets, config.general], report=report)
    comparison = compare_methods(train, test_sets, config, read_options, models, methods, tested)
    if report:
        write_report(comparison, report)
    terminal.print_summary(comparison, as_json)
