"""Replacement of the URLs among a command's data arguments by temporary local copies."""

__lazy_modules__ = ["oddbits.io.remote", "oddbits.io.sources", "oddbits.store"]

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from oddbits.core.query import QueryOptions
from oddbits.io.remote import open_downloads, validate_query
from oddbits.io.sources import RemoteSources
from oddbits.io.urls import HTTP_SCHEMES, get_scheme, get_url
from oddbits.store import load


def download_data(command: Callable[..., Any], polls: bool = False) -> Callable[..., Any]:
    """Decorate a command, whose data are its text arguments, its `DATA` options and `--mate`.

    Args:
        command: A function that does not take the fields of `QueryOptions`.
        polls: Whether it queries a Prometheus server itself. It then takes `query_options`.
    """

    @wraps(command)
    def run_command(*arguments: Any, **values: Any) -> Any:
        options = QueryOptions.pop_from(values)
        parameters = click.get_current_context().command.params
        inputs = {p.name: values[p.name] for p in parameters if p.name and _is_data(p)}
        locations = [x for v in inputs.values() for x in (v if isinstance(v, tuple) else [v])]
        urls = list(filter(None, map(get_url, locations)))
        values |= {"query_options": options} if polls else {}
        if urls or options != QueryOptions():
            validate_query(options, urls)
        if not urls or (polls and get_scheme(urls[0]) in HTTP_SCHEMES):
            return command(*arguments, **values)

        def get_model_step() -> float | None:
            paths = (values[p.name] for p in parameters if p.name in ("model", "old", "like"))
            path = next((path for path in paths if isinstance(path, Path)), None)
            return load(path).kind.step_seconds if path else None

        with open_downloads(options, get_model_step) as download:
            for name, value in inputs.items():
                is_tuple = isinstance(value, tuple)
                values[name] = tuple(map(download, value)) if is_tuple else download(value)
            if isinstance(mate := values.get("mate"), RemoteSources):
                values["mate"] = mate.local_path
            return command(*arguments, **values)

    return run_command


def _is_data(parameter: click.Parameter) -> bool:
    if isinstance(parameter, click.Argument):
        return parameter.type is click.STRING
    return parameter.metavar == "DATA" or parameter.name == "mate"
