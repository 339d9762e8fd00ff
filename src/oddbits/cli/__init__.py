"""The `oddbits` command. Each module of `commands` defines one `command`."""

import gc
import pkgutil
import signal
import sys
from contextlib import closing
from importlib import import_module
from typing import NoReturn

import click

from oddbits.cli import commands
from oddbits.cli.terminal import Terminal
from oddbits.core.errors import OddbitsError
from oddbits.core.progress import use_reporter
from oddbits.io.urls import remove_secrets

ERROR_EXIT_CODE = 2
GC_THRESHOLD = 100_000


class CommandGroup(click.Group):
    """Imports each command from the module of the same name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="oddbits")
def oddbits() -> None:
    """Detect samples that are unlike the data you trust.

    \b
      oddbits fit train/ -o model.oddbits
      oddbits score model.oddbits incoming/ -o results.csv

    Exit codes: 0 success, 1 a --fail-on threshold was exceeded, 2 invalid usage or input, or a
    failed write.
    """


def main() -> NoReturn:
    # SystemExit unwinds the stack, which removes incomplete output files.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    # Imports create most of the objects, and collecting among them takes a tenth of a short run.
    gc.set_threshold(GC_THRESHOLD)
    exit_code = run(sys.argv[1:])
    gc.freeze()  # The interpreter would otherwise traverse them again when it exits.
    sys.exit(exit_code)


def run(arguments: list[str]) -> int:
    """Run a command line in this process, and return its exit code."""
    terminal = Terminal()
    try:
        return _invoke_command(arguments or ["--help"], terminal)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except click.ClickException as error:
        message = error.format_message()
    except OSError as error:
        message = f"{error.strerror}: {error.filename}" if error.filename else str(error)
    except MemoryError:
        message = "out of memory; use --sample to fit on fewer samples"
    except OddbitsError as error:
        message = str(error)
    terminal.print_stderr(f"oddbits: {remove_secrets(' '.join(message.splitlines()))}")
    return ERROR_EXIT_CODE


def _invoke_command(arguments: list[str], terminal: Terminal) -> int:
    exit_code = 0
    try:
        with (
            closing(terminal),
            use_reporter(terminal),
            oddbits.make_context("oddbits", arguments, obj=terminal) as context,
        ):
            oddbits.invoke(context)
    except click.exceptions.Exit as exit_request:
        exit_code = exit_request.exit_code
    # A reader such as `head` may close the pipe. Any other failure loses output.
    if (error := terminal.stdout_error) and not isinstance(error, BrokenPipeError):
        raise OddbitsError(f"cannot write to standard output: {error.strerror}")
    return exit_code
