"""Conversion between the parameters of `Detector` and the arguments of a fit."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oddbits.core.errors import validate_integer
from oddbits.core.model import Model, Training
from oddbits.core.options import OPTION_NAMES, ReadOptions
from oddbits.io.urls import reject_url
from oddbits.pipeline.plan import DetectorConfig


def build_fit_arguments(parameters: Mapping[str, Any]) -> tuple[DetectorConfig, ReadOptions]:
    """Convert parameters by name. One that is absent or None has its default."""
    values = {name: value for name, value in parameters.items() if value is not None}
    reject_url(values.get("checkpoints", ""), "the directory of the checkpoints")
    training = Training(
        seed=validate_integer("random_state", values.get("random_state", 0), 0),
        steps=validate_integer("steps", values["steps"], 1) if "steps" in values else None,
        seconds=values.get("seconds"),
        checkpoints=Path(values["checkpoints"]) if values.get("checkpoints") else None,
    )
    names = values.keys() & {"kind", "model", "method", "options", "general"}
    config = DetectorConfig(**{name: values[name] for name in names}, training=training)
    options = {name: values.get(name) for name in OPTION_NAMES}
    return config, ReadOptions.from_values(options | {"seed": training.seed})


def collect_parameters(config: DetectorConfig, options: ReadOptions) -> dict[str, Any]:
    """Return the parameters that a model file keeps: those that are set, except data and paths."""
    model, model_options = config.model, dict(config.options)
    if not isinstance(model, str):
        is_registered = isinstance(model, Model)
        model_options = (model.get_changed_options() if is_registered else {}) | model_options
        model = model.name if is_registered else None
    parameters = {
        "kind": config.kind,
        "model": model,
        "method": config.method,
        "options": model_options or None,
        "steps": config.training.steps,
        "seconds": config.training.seconds,
        **options.get_given_values(),
    }
    if len(options.segment) == 1:
        parameters["segment"] = options.segment[0]
    return {
        name: _to_plain_value(value)
        for name, value in parameters.items()
        if value is not None and name != "mate"
    }


def _to_plain_value(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _to_plain_value(entry) for key, entry in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value
