__lazy_modules__ = [
    "numpy",
    "oddbits.analysis.audit",
    "oddbits.analysis.summary",
    "oddbits.cli.paths",
    "oddbits.cli.writers",
    "oddbits.io.formats",
    "oddbits.pipeline",
    "oddbits.store",
]

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
import numpy as np

from oddbits.analysis.audit import validate_rereadable
from oddbits.analysis.summary import ScoreSummary
from oddbits.cli import options
from oddbits.cli.paths import validate_outputs
from oddbits.cli.terminal import Terminal
from oddbits.cli.writers import open_result_file
from oddbits.core.errors import OddbitsError
from oddbits.io.formats import validate_subset_target
from oddbits.pipeline import score_stream
from oddbits.store import load


@click.command("filter")
@options.model_and_data
@click.option("-o", "--kept", type=options.FILE, help="The file for samples that are not flagged.")
@click.option("--flagged", type=options.FILE, help="The file for flagged and unreadable samples.")
@click.option("--kept-mate", type=options.FILE, help="With --mate, the file for kept mates.")
@click.option("--flagged-mate", type=options.FILE, help="With --mate, the file for flagged mates.")
@click.option(
    "--reasons", type=options.FILE, help="A .csv, .tsv or .jsonl file for the flagged results."
)
@options.alpha
@options.reading
@options.as_json
@click.pass_obj
def command(
    terminal: Terminal,
    model: Path,
    data: str,
    kept: Path | None,
    flagged: Path | None,
    kept_mate: Path | None,
    flagged_mate: Path | None,
    reasons: Path | None,
    alpha: float | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Split reads, lines or table rows into kept and flagged ones.

    Records are copied with their values unchanged. The two reads of a pair stay together.
    """
    kept_paths = _list_targets("kept", kept, kept_mate, values["mate"])
    flagged_paths = _list_targets("flagged", flagged, flagged_mate, values["mate"])
    if not (outputs := kept_paths + flagged_paths):
        raise OddbitsError("name a file to write with --kept, --flagged or both")
    validate_rereadable("filter", data, values["mate"])
    validate_outputs([model, data, values["mate"]], *outputs, reasons)
    for paths in kept_paths, flagged_paths:
        for source, target in zip((data, values["mate"]), paths, strict=False):
            validate_subset_target(source, target)
    fitted = load(model)
    read_options = options.create_read_options(fitted, **values)
    summary, masks = ScoreSummary(fitted, fitted.resolve_alpha(alpha)), []
    with open_result_file(reasons) if reasons else nullcontext() as writer:
        for result, _ in score_stream(fitted, data, read_options, summary.alpha):
            summary.add_result(result)
            masks.append(result.flagged)
            if writer:
                writer.write_result(result[result.flagged])
        is_flagged = np.concatenate(masks)
        for paths, mask in ((kept_paths, ~is_flagged), (flagged_paths, is_flagged)):
            if paths:
                fitted.kind.write_subset(data, fitted.resolve_options(read_options), mask, paths)
    if as_json:
        terminal.print_summary(summary, as_json)
    else:
        terminal.print_stderr(str(summary))


def _list_targets(
    name: str, first: Path | None, second: Path | None, mate: Path | None
) -> list[Path]:
    if bool(second) != bool(first and mate):
        raise OddbitsError(f"for paired reads, give --mate, --{name} and --{name}-mate together")
    return [path for path in (first, second) if path]
