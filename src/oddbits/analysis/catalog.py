"""The available models and methods, and which of them are compatible."""

from textwrap import TextWrapper
from typing import Any

from oddbits.analysis.formatting import Summary
from oddbits.core.kind import KINDS
from oddbits.core.model import MODELS, Model
from oddbits.core.score import METHODS
from oddbits.pipeline.plan import get_method_options, list_methods, supports_kind

LINE_WIDTH = 100
NAME_WIDTH = 20
ROLE_HEADINGS = {
    "reference": "Reference models, whose code length measures complexity",
    "part": "Components of the default detectors, which have no likelihood",
}


class Catalog(Summary):
    """The registered kinds, models and methods, as `oddbits list` shows them."""

    def to_dict(self) -> dict[str, Any]:
        models = {name: _describe_model(model_type()) for name, model_type in MODELS.items()}
        return {
            "kinds": {name: {"default_model": kind.model} for name, kind in KINDS.items()},
            "models": models,
            "methods": {
                name: {
                    "description": _get_docstring_summary(method),
                    "options": get_method_options(method),
                    "models": [model for model in models if name in models[model]["methods"]],
                }
                for name, method in METHODS.items()
            },
        }

    def __str__(self) -> str:
        catalog, lines = self.to_dict(), ["Models (--model), and their methods for each kind"]
        for name, model in catalog["models"].items():
            if model["role"] == "model":
                lines += _format_entry(name, model, *_format_methods_by_kind(name, model))
        lines += ["", "Methods (--method)"]
        for name, method in catalog["methods"].items():
            lines += _format_entry(name, method)
        for role, heading in ROLE_HEADINGS.items():
            lines += ["", heading]
            for name, model in catalog["models"].items():
                if model["role"] == role:
                    description = f"{model['description']} ({', '.join(model['kinds'])})"
                    lines += _format_entry(name, model | {"description": description})
        return "\n".join([*lines, "", "Set an option with --option NAME=VALUE."])


def _describe_model(model: Model) -> dict[str, Any]:
    methods_by_kind = {
        name: list_methods(kind, model)
        for name, kind in KINDS.items()
        if supports_kind(model, kind)
    }
    return {
        "description": _get_docstring_summary(type(model)),
        "role": _get_role(model),
        "options": model.get_options(),
        "kinds": methods_by_kind,
        "methods": sorted(set().union(*methods_by_kind.values())),
    }


def _get_role(model: Model) -> str:
    references = {kind.reference for kind in KINDS.values()}
    if model.name in references or not any(map(model.requires_fit, model.forms)):
        return "reference"
    return "model" if any("log_prob" in model.gives(form) for form in model.forms) else "part"


def _get_docstring_summary(documented: object) -> str:
    return (documented.__doc__ or "").strip().partition("\n")[0]


def _format_methods_by_kind(name: str, model: dict[str, Any]) -> list[str]:
    """Return one line for each set of kinds that have the same methods."""
    kinds_by_methods: dict[str, list[str]] = {}
    for kind, methods in model["kinds"].items():
        label = f"{kind} (default)" if KINDS[kind].model == name else kind
        kinds_by_methods.setdefault(", ".join(methods), []).append(label)
    return [f"{', '.join(kinds)}: {methods}" for methods, kinds in kinds_by_methods.items()]


def _format_entry(name: str, entry: dict[str, Any], *details: str) -> list[str]:
    options = ", ".join(f"{option}={value}" for option, value in entry["options"].items())
    paragraphs = [entry["description"], *details, options and f"options: {options}"]
    wrapper = TextWrapper(LINE_WIDTH - NAME_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    lines = [line for paragraph in paragraphs for line in wrapper.wrap(paragraph)] or [""]
    return [f"  {'' if index else name:{NAME_WIDTH - 2}}{line}" for index, line in enumerate(lines)]
