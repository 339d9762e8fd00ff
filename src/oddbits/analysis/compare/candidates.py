"""Selection of the combinations of model and method to compare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from oddbits.core.errors import OddbitsError
from oddbits.core.keys import group_by_model
from oddbits.core.kind import Kind
from oddbits.core.model import Model
from oddbits.core.score import METHODS
from oddbits.pipeline.plan import (
    DetectorConfig,
    FitPlan,
    IncompatibleMethodError,
    get_method_options,
    resolve_model,
)

type MethodSpec = str | tuple[str, Mapping[str, Any]]
"""A method name, `all`, or a pair of a method name and options that apply to it alone."""


@dataclass(frozen=True)
class Candidate:
    """One combination of a model and a method."""

    method: str
    """The method's name and its own options, as in `dose:variant=svm`."""
    plan: FitPlan
    training_seconds: float = 0.0

    @property
    def name(self) -> str:
        return f"{self.plan.model} {self.method}"


def list_default_configs(
    config: DetectorConfig, models: Sequence[Any], methods: Sequence[MethodSpec]
) -> list[DetectorConfig]:
    """Return a configuration for each model that is compared with the default method."""
    if isinstance(models, str) or isinstance(methods, str):
        raise OddbitsError("models and methods must be lists, not strings")
    names = {name for name, _ in _label_methods(methods or [config.method]).values()}
    if not names & {"auto", "all"}:
        return []
    return [replace(config, model=model, method="auto") for model in models or [config.model]]


def build_candidates(
    kind: type[Kind],
    config: DetectorConfig,
    models: Sequence[Any],
    methods: Sequence[MethodSpec],
) -> tuple[list[Candidate], list[str]]:
    """Return the compatible combinations, and notes on the requested ones that are skipped."""
    models = _resolve_models(kind, models or [config.model])
    if not methods and config.method != "auto":
        methods = [config.method]
    requested = _label_methods([method for method in methods if method != "all"])
    specs = (_label_methods(list(METHODS)) if "all" in methods or not methods else {}) | requested
    _validate_options(config, models, [name for name, _ in specs.values()])
    candidates, notes = [], []
    for label, (method, options) in specs.items():
        plans, errors = _build_plans(kind, replace(config, method=method), models, options)
        if label in requested and not plans:
            raise next(iter(errors.values()))
        if label in requested and errors:
            notes.append(f"{label} does not work with {', '.join(errors)}.")
        candidates += [
            Candidate(label, plan)
            for plan in plans
            if methods or plan.uses_general_set or not _refits_model(plan)
        ]
    used_names = {candidate.plan.model for candidate in candidates}
    if unused := [model.name for model in models if model.name not in used_names]:
        raise OddbitsError(f"none of these methods works with {unused[0]}; see `oddbits list`")
    return candidates, notes


def _build_plans(
    kind: type[Kind],
    config: DetectorConfig,
    models: Sequence[Model],
    method_options: Mapping[str, Any],
) -> tuple[list[FitPlan], dict[str, IncompatibleMethodError]]:
    """Plan one method with each model. A shared option applies wherever it is defined."""
    defaults = _get_default_options(config.method)
    if unknown := [name for name in method_options if name not in defaults]:
        raise OddbitsError(f"the {config.method} method has no option {unknown[0]!r}")
    plans, errors = [], {}
    for model in models:
        known = model.get_options() | defaults
        options = {name: value for name, value in config.options.items() if name in known}
        options.update(method_options)
        try:
            plans.append(FitPlan.build(kind, replace(config, model=model, options=options)))
        except IncompatibleMethodError as error:
            errors[model.name] = error
    return plans, errors


def _resolve_models(kind: type[Kind], models: Sequence[Any]) -> list[Model]:
    resolved = [resolve_model(kind, model) for model in models]
    names = [model.name for model in resolved]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise OddbitsError(f"the {duplicates[0]} model is given twice; compare each separately")
    return resolved


def _label_methods(methods: Sequence[MethodSpec]) -> dict[str, tuple[str, Mapping[str, Any]]]:
    pairs = [(method, {}) if isinstance(method, str) else method for method in methods]
    return {
        ":".join([name, *(f"{key}={value}" for key, value in options.items())]): (name, options)
        for name, options in pairs
    }


def _validate_options(
    config: DetectorConfig, models: Sequence[Model], methods: Sequence[str]
) -> None:
    defaults = [*(model.get_options() for model in models), *map(_get_default_options, methods)]
    known = set().union(*defaults)
    if unknown := [name for name in config.options if name not in known and "." not in name]:
        raise OddbitsError(f"none of these models and methods has the option {unknown[0]!r}")


def _get_default_options(method: str) -> dict[str, Any]:
    return get_method_options(METHODS.resolve(method))


def _refits_model(plan: FitPlan) -> bool:
    """Return whether the score needs a second fit of the selected model."""
    return any(key.role and key.name == plan.model for key in group_by_model(plan.score.needs))
