"""The `--fail-on` option, which sets the exit code from a command's result."""

from collections.abc import Mapping
from contextlib import suppress

import click

from oddbits.cli.options import Decorator
from oddbits.cli.terminal import Terminal

THRESHOLD_EXIT_CODE = 1

type Thresholds = Mapping[str, float]
"""The maximum allowed fraction, by metric name."""


def create_fail_on_option(*metrics: str) -> Decorator:
    """Return an option that accepts these metric names, and passes `thresholds` to the command."""

    def parse_thresholds(_: click.Context, __: click.Parameter, values: list[str]) -> Thresholds:
        thresholds: dict[str, float] = {}
        for entry in (entry for value in values for entry in value.split(",")):
            metric, colon, fraction = entry.strip().partition(":")
            if metric not in metrics:
                raise click.BadParameter(f"{metric!r} is not one of {', '.join(metrics)}")
            threshold = _parse_fraction(fraction) if colon else 0.0
            thresholds[metric] = min(threshold, thresholds.get(metric, 1))
        return thresholds

    return click.option(
        "--fail-on",
        "thresholds",
        metavar="METRIC[:FRACTION]",
        multiple=True,
        callback=parse_thresholds,
        help=f"Exit with 1 on any of {', '.join(metrics)}; or above a fraction, as in flagged:5%.",
    )


def enforce_thresholds(
    terminal: Terminal, thresholds: Thresholds, fractions: Mapping[str, float]
) -> None:
    """Print each exceeded threshold, and exit with `THRESHOLD_EXIT_CODE` if there is one."""
    messages = [
        f"Failed on {metric}: {100 * fractions[metric]:.3g}% is above {100 * threshold:g}%."
        for metric, threshold in thresholds.items()
        if fractions[metric] > threshold
    ]
    if messages:
        terminal.print_stderr("\n".join(messages))
        raise click.exceptions.Exit(THRESHOLD_EXIT_CODE)


def _parse_fraction(text: str) -> float:
    with suppress(ValueError):
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if 0 <= fraction < 1:
            return fraction
    raise click.BadParameter(f"{text!r} is not a fraction below 1, such as 5% or 0.05")
