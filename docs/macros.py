"""Zensical macros that generate the command reference from the click group at build time."""

import inspect
import re
from html import escape
from typing import Any

import click

from oddbits.cli import oddbits


def format_text(text: str) -> str:
    """Escape help text for Markdown, leaving code spans unchanged."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    parts[::2] = [re.sub(r"([\[\]|*_])", r"\\\1", escape(part, quote=False)) for part in parts[::2]]
    return "".join(parts)


def format_paragraph(paragraph: str) -> str:
    """Render a help paragraph. click marks preformatted paragraphs with a backspace character."""
    if paragraph.startswith("\b"):
        return f"```text\n{inspect.cleandoc(paragraph[1:])}\n```"
    return format_text(paragraph)


def format_command(context: click.Context) -> str:
    """Render the usage line, description and options of `context.command` as Markdown."""
    command = context.command
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    paragraphs = inspect.cleandoc(command.help or "").split("\n\n")
    records = [
        option.get_help_record(context)
        for option in command.params
        if isinstance(option, click.Option)
    ]
    rows = [f"| `{name}` | {format_text(text)} |" for name, text in filter(None, records)]
    table = ["| Option | Description |", "|---|---|", *rows] if rows else []
    return "\n\n".join(
        [
            f"## {context.command_path}",
            f"```text\n{usage}\n```",
            *map(format_paragraph, paragraphs),
            "\n".join(table),
        ]
    )


def format_command_reference() -> str:
    """Render the `oddbits` group and each of its commands as Markdown."""
    root = click.Context(oddbits, info_name="oddbits")
    contexts = [
        click.Context(oddbits.get_command(root, name), info_name=name, parent=root)
        for name in oddbits.list_commands(root)
    ]
    return "\n\n".join(map(format_command, [root, *contexts]))


def define_env(env: Any) -> None:
    """Register the macros. Zensical calls this hook."""
    env.macro(format_command_reference)
