"""Arguments and options that several commands share.

A command names its own options as parameters, and passes the others to `create_read_options` or
`create_fit_arguments`.
"""

__lazy_modules__ = ["oddbits.pipeline", "oddbits.pipeline.parameters"]

import json
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

from oddbits.cli.remote import download_data
from oddbits.core.device import use_device
from oddbits.core.options import FitOptions, InputOptions, ReadOptions
from oddbits.core.query import QueryOptions
from oddbits.pipeline import DetectorConfig, FittedDetector
from oddbits.pipeline.parameters import build_fit_arguments

type Decorator = Callable[[Any], Any]

FILE = click.Path(dir_okay=False, path_type=Path)
COUNT = click.IntRange(min=1)
SEED = click.IntRange(min=0)


def create_read_options(
    fitted: FittedDetector, seed: int | None = None, **values: Any
) -> ReadOptions:
    """Return the options for new data. The seed defaults to that of the fit."""
    return ReadOptions(seed=fitted.seed if seed is None else seed, **values)


def create_fit_arguments(
    *,
    seed: int,
    model_options: Mapping[str, Any],
    like: FittedDetector | None = None,
    **values: Any,
) -> tuple[DetectorConfig, ReadOptions]:
    """Convert the `fitting` and `detector` options. Those not given default to those of `like`."""
    stored = like.get_parameters() if like else {}
    get_source = click.get_current_context().get_parameter_source
    given = {
        "random_state" if name == "seed" else name: value
        for name, value in (values | {"seed": seed}).items()
        if get_source(name) != click.core.ParameterSource.DEFAULT
    }
    options = {**stored.get("options", {}), **model_options}
    return build_fit_arguments(stored | given | {"options": options})


def parse_model_options(_: click.Context, __: click.Parameter, pairs: list[str]) -> dict[str, Any]:
    """Parse NAME=VALUE pairs. A value is JSON if it is valid as such, and otherwise a string."""
    values = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE")
        try:
            values[name.replace("-", "_")] = json.loads(value)
        except json.JSONDecodeError:
            values[name.replace("-", "_")] = value
    return values


def _parse_column_types(_: click.Context, __: click.Parameter, pairs: list[str]) -> dict[str, str]:
    types: dict[str, str] = {}
    for pair in pairs:
        column, equals, column_type = pair.rpartition("=")  # A column name may contain "=".
        if not equals:
            raise click.BadParameter(f"{pair!r} is not COLUMN=TYPE")
        if types.setdefault(column, column_type) != column_type:
            raise click.BadParameter(f"column {column!r} is given two types")
    return types


def _combine_options(*decorators: Decorator) -> Decorator:
    def apply_decorators(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def _derive_options(option_class: Any) -> Decorator:
    """Return a decorator that adds a command-line option for each field of `option_class`."""
    decorators = []
    for item in fields(option_class):
        value_type, flag = get_args(item.type)[0], "type" if item.name == "types" else item.name
        settings: dict[str, Any] = {"type": {int: COUNT, Path: FILE}.get(value_type, str)}
        if get_origin(value_type) is Literal:
            settings["type"] = click.Choice(get_args(value_type))
        settings |= {"multiple": item.default is not None, "callback": _CALLBACKS.get(item.name)}
        decorators.append(click.option(f"--{flag}", item.name, **settings, **item.metadata))
    return _combine_options(*decorators)


_CALLBACKS = {
    "types": _parse_column_types,
    "separator": lambda _, __, value: "\t" if value == r"\t" else value,
}

device = click.option(
    "--device",
    default="auto",
    expose_value=False,
    callback=lambda context, _, name: context.with_resource(use_device(name)),
    help="Where networks run: auto, cpu, cuda or cuda:INDEX.",
)
model_and_data = _combine_options(
    click.argument("model", type=FILE), click.argument("data"), device
)
model_output = click.option(
    "-o", "--output", type=FILE, required=True, help="The model file to write."
)
results_output = click.option(
    "-o", "--output", type=FILE, help="A .csv, .tsv or .jsonl file, optionally compressed."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
alpha = click.option("--alpha", type=float, help="The significance level.  [default: the model's]")
report = click.option("--report", type=FILE, help="Also write an HTML report.")
sample = click.option("--sample", type=COUNT, metavar="N", help="Use at most N random samples.")

sampling = _combine_options(
    sample,
    click.option("--seed", type=SEED, metavar="N", help="The random seed.  [default: the model's]"),
)

workers = _combine_options(
    click.option("--scheduler", metavar="ADDRESS", help="Score on a Dask cluster."),
    click.option("--jobs", type=COUNT, metavar="N", help="Score in N processes."),
)

monitoring = _combine_options(
    click.option(
        "--run-length",
        type=click.IntRange(min=2),
        metavar="N",
        default=1000,
        show_default=True,
        help="The mean number of inliers between false alarms.",
    ),
    click.option("--adaptive", is_flag=True, help="Let the threshold follow slow drift."),
    click.option("--state", type=FILE, help="Save the monitor's state here, and resume from it."),
    click.option(
        "--silence",
        type=click.FloatRange(min=0),
        metavar="SECONDS",
        help="Raise an alarm after this time without a sample; 0 never does. A series with "
        "timestamps has a default.",
    ),
    click.option("--events", type=FILE, help="Append each incident when it opens and closes."),
    click.option(
        "--alertmanager",
        metavar="URL",
        envvar="ODDBITS_ALERTMANAGER",
        show_envvar=True,
        help="Send each incident to Prometheus Alertmanager.",
    ),
)

_input_options = _combine_options(_derive_options(InputOptions), _derive_options(QueryOptions))
reading = _combine_options(_input_options, download_data)
polling = _combine_options(_input_options, partial(download_data, polls=True))

fitting = _combine_options(
    click.option(
        "--option",
        "model_options",
        metavar="NAME=VALUE",
        multiple=True,
        callback=parse_model_options,
        help="Set an option of the model or method. Repeatable.",
    ),
    click.option(
        "--kind", default="auto", help="image, table, series, embedding, text, log or dna."
    ),
    _derive_options(FitOptions),
    click.option("--seed", type=SEED, metavar="N", default=0, help="The random seed."),
    click.option("--general", metavar="DATA", help="A general dataset, for general-ratio."),
    click.option("--steps", type=COUNT, metavar="N", help="Training steps of a neural model."),
    click.option("--seconds", type=click.FloatRange(0, min_open=True), help="Its time limit."),
    click.option(
        "--checkpoints", type=Path, metavar="DIRECTORY", help="Resume training from here."
    ),
    device,
    reading,
)

detector = _combine_options(
    click.option("--model", default="auto", help="A model from `oddbits list`."),
    click.option("--method", default="auto", help="A method from `oddbits list`."),
)
