__lazy_modules__ = [
    "oddbits.analysis.monitor",
    "oddbits.cli.paths",
    "oddbits.cli.resume",
    "oddbits.store",
]

import json
from pathlib import Path
from typing import Any

import click

from oddbits.analysis.monitor import Monitor
from oddbits.cli import options
from oddbits.cli.paths import validate_outputs, validate_outside_input, validate_stdout
from oddbits.cli.resume import commit_alarms, start_input
from oddbits.cli.terminal import Terminal
from oddbits.store import load


@click.command("monitor")
@options.model_and_data
@options.monitoring
@options.reading
@click.pass_obj
def command(
    terminal: Terminal,
    model: Path,
    data: str,
    run_length: int,
    adaptive: bool,
    state: Path | None,
    **values: Any,
) -> None:
    """Watch the stream DATA, and print an alarm as a line of JSON when it changes.

    DATA may be - for standard input. With --state, a later run continues the stream, and skips the
    samples that it has already seen.
    """
    validate_outputs([model, data, values["mate"]], state)
    validate_stdout([data, state])
    monitor, consumed_count = Monitor(load(model), run_length, adaptive), 0
    if state:
        validate_outside_input(data, [state])
        monitor.restore(state)
        if consumed_count := start_input(monitor, data):
            terminal.warn(f"Resuming after the first {consumed_count:,} samples of this input.")
    terminal.shows_progress &= not terminal.is_interactive
    # Without --state, the end of DATA is the end of the stream, so no sample is held back.
    stream_state = monitor.state.stream_state if state else None
    read_options = options.create_read_options(monitor.fitted, stream_state=stream_state, **values)
    for result, features in monitor.score(data, read_options):
        rows, consumed_count = slice(consumed_count, None), max(consumed_count - len(result), 0)
        if consumed_count:
            continue
        _, alarms = monitor.add_result(result[rows], features[rows])
        lines = "".join(f"{json.dumps(alarm.to_dict())}\n" for alarm in alarms).encode()
        if state and lines:
            commit_alarms(monitor, lines, state)
        elif state:
            monitor.save(state)
        elif lines:
            terminal.write_stdout(lines)
        if terminal.stdout_error:
            return
    alarm_count = monitor.state.alarm_count
    terminal.print_stderr(
        f"{alarm_count:,} alarm{'s' * (alarm_count != 1)} in {monitor.sample_count:,} samples."
    )
