"""Resolution of a configuration into the models to train and the score that reads them."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from oddbits.core.errors import OddbitsError
from oddbits.core.keys import ModelKey, group_by_model
from oddbits.core.kind import Kind
from oddbits.core.model import MODELS, NORMALISED, Likelihood, Model, Training
from oddbits.core.options import ReadOptions
from oddbits.core.score import METHODS, Choice, Method, Score
from oddbits.models.external import as_model
from oddbits.pipeline.models import Models
from oddbits.scores.likelihood import Ratio


class IncompatibleMethodError(OddbitsError):
    """The method cannot be used with the model."""


@dataclass(frozen=True)
class DetectorConfig:
    """The user's choice of detector."""

    kind: str = "auto"
    model: Any = "auto"
    """A model name, a `Model`, or an external trained density."""
    method: str = "auto"
    options: Mapping[str, Any] = field(default_factory=dict)
    """Options of the model and the method by name, and of any model as `MODEL.NAME`."""
    general: Any = None
    """A general dataset of the same kind, for `general-ratio`."""
    training: Training = field(default_factory=Training)


@dataclass(frozen=True)
class FitPlan:
    """The unfitted components of a detector."""

    model: str
    method: str
    models: Models
    score: Score
    uses_general_set: bool

    @classmethod
    def build(cls, kind: type[Kind], config: DetectorConfig) -> Self:
        """Resolve `config` for a kind, without training anything.

        Raises:
            IncompatibleMethodError: If the method needs a statistic or dataset that is unavailable.
            OddbitsError: If a name or an option is invalid.
        """
        method = METHODS.resolve(config.method)
        model, method_options = _split_options(resolve_model(kind, config.model), method, config)
        model = kind.adapt_model(model)
        try:
            score = _build_score(kind, model, method, method_options)
        except OddbitsError as error:
            if _is_compatible(kind, model, method):
                raise  # The cause is an option value.
            message = _describe_incompatibility(kind, model, config.method, error)
            raise IncompatibleMethodError(message) from None
        keys = {*score.needs, *get_code_length_keys(kind, model), *kind.explanation_statistics}
        created = {key: _create_model(key, model) for key in group_by_model(sorted(keys))}
        uses_general_set = any(
            key.role == "general" and created[key].requires_fit(kind.form) for key in created
        )
        if uses_general_set and config.general is None:
            raise IncompatibleMethodError(
                f"the {config.method} method needs a general dataset of {kind.name} data: "
                "give --general DATA, or general= in Python"
            )
        models = apply_qualified_options(
            {str(key): created[key] for key in created}, config.options
        )
        return cls(model.name, config.method, models, score, uses_general_set)


def select_variant(
    kind: type[Kind], data: Any, options: ReadOptions, configs: Sequence[DetectorConfig]
) -> type[Kind]:
    """Call `Kind.select_variant` with the models of the `configs` that use the default method."""
    models = []
    for config in configs:
        if config.method == "auto":
            model = resolve_model(kind, config.model)
            values = {key.removeprefix(f"{model.name}."): v for key, v in config.options.items()}
            names = values.keys() & model.get_options().keys()
            models.append(replace(model, **{name: values[name] for name in names}))
    return kind.select_variant(data, options, models)


def get_code_length_keys(kind: Kind | type[Kind], model: Model) -> list[str]:
    """Return the `log_prob` keys that are computed for every sample, whatever the score."""
    names = [model.name] if "log_prob" in model.gives(kind.form) else []
    return [f"{name}.log_prob" for name in (*names, kind.reference)]


def supports_kind(model: Model | type[Model], kind: type[Kind]) -> bool:
    """Return whether `model` accepts data of this kind."""
    return kind.form in model.forms and kind.name in (model.supported_kinds or [kind.name])


def resolve_model(kind: type[Kind], model: Any) -> Model:
    """Convert `DetectorConfig.model` to a `Model`, or raise if it does not support `kind`."""
    if isinstance(model, str):
        model = MODELS.resolve(kind.model if model == "auto" else model)()
    if not supports_kind(resolved := as_model(model), kind):
        names = ", ".join(name for name, other in MODELS.items() if supports_kind(other, kind))
        raise OddbitsError(f"the {resolved.name} model does not take {kind.name} data; use {names}")
    return resolved


def list_methods(kind: type[Kind], model: Model) -> list[str]:
    """Return the names of the methods that are compatible with `model` on this kind."""
    return [name for name, method in METHODS.items() if _is_compatible(kind, model, method)]


def get_method_options(method: Method) -> dict[str, Any]:
    """Return the options of `method` with their defaults."""
    _, *parameters = inspect.signature(method).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters}


def apply_qualified_options(models: Models, options: Mapping[str, Any]) -> Models:
    """Apply each `MODEL.NAME` option to each copy of that model whose key does not set `NAME`."""
    models = dict(models)
    for option, value in options.items():
        model_name, separator, name = option.partition(".")
        targets = [
            model_key
            for model_key, model in models.items()
            if model.name == model_name
            and name in model.get_options()
            and ModelKey.parse(model_key).role != name
        ]
        if separator and not targets:
            raise OddbitsError(f"no model of this detector has the option {option!r}")
        models |= {model_key: replace(models[model_key], **{name: value}) for model_key in targets}
    return models


def _is_compatible(kind: type[Kind], model: Model, method: Method) -> bool:
    try:
        _build_score(kind, model, method, {})
    except OddbitsError:
        return False
    return True


def _build_score(
    kind: type[Kind],
    model: Model,
    method: Method,
    options: Mapping[str, Any],
) -> Score:
    """Build the method's score, and validate that every statistic it needs is available."""
    statistics = model.gives(kind.form)
    choice = Choice(
        kind.form,
        model.name,
        statistics,
        kind.reference,
        kind.variant or kind.name,
        kind.mutation_rate,
    )
    default = replace(choice, model=kind.model, gives=MODELS.resolve(kind.model)().gives(kind.form))
    is_comparable = not _describe_incomparable_density(model, kind)
    choice = replace(choice, default=default, is_comparable=is_comparable)
    score = method(choice, **options)
    requested = group_by_model(score.needs)
    for key, names in requested.items():
        _validate_statistics(kind, model, key, names)
    if all(key.name != model.name for key in requested):
        raise OddbitsError("the score would read no statistic of that model")
    if isinstance(score, Ratio) and len({key.name for key in requested}) > 1:
        for key in requested:
            _validate_ratio_term(_create_model(key, model), kind)
    return score


def _describe_incomparable_density(model: Model, kind: type[Kind]) -> str:
    is_manifold = model.likelihood(kind.form) == Likelihood.MANIFOLD
    return "a density on a manifold" if is_manifold else model.incomparable_density


def _validate_ratio_term(model: Model, kind: type[Kind]) -> None:
    """Raise if `model`'s log-likelihood cannot be subtracted from that of a different model."""
    if density := _describe_incomparable_density(model, kind):
        raise OddbitsError(
            f"{model.name} is {density}, so its ratio to another model is meaningless"
        )


def _validate_statistics(
    kind: type[Kind], main_model: Model, key: ModelKey, statistics: Collection[str]
) -> None:
    model, name = _create_model(key, main_model), key.name
    if not supports_kind(model, kind):
        raise OddbitsError(f"{name} does not take {kind.name} data")
    if missing := [item for item in statistics if item not in model.gives(kind.form)]:
        raise OddbitsError(f"{name} gives no {missing[0]}")
    if key.role and model is main_model and not model.requires_fit(kind.form):
        raise OddbitsError(f"it trains a second copy, and {name} is never trained")
    if key.role == "tuned" and not model.supports_fine_tuning:
        raise OddbitsError(f"{name} is not a neural model, so it cannot be fine-tuned")
    has_outlier_loss = key.role == "tuned" and float(key.argument) > 0
    if has_outlier_loss and model.likelihood(kind.form) not in NORMALISED:
        raise OddbitsError(f"the outlier loss needs a normalised likelihood, which {name} lacks")


def _describe_incompatibility(
    kind: type[Kind], model: Model, method: str, cause: OddbitsError
) -> str:
    candidates = (other() for other in MODELS.values() if supports_kind(other, kind))
    names = [other.name for other in candidates if _is_compatible(kind, other, METHODS[method])]
    return (
        f"the {method} method does not work with the {model.name} model on {kind.name} data "
        f"({cause}); that model works with {', '.join(list_methods(kind, model)) or 'no method'}"
        + (f"; {method} works with {', '.join(names)}" if names else "")
    )


def _create_model(key: ModelKey, main_model: Model) -> Model:
    model = main_model if key.name == main_model.name else MODELS.resolve(key.name)()
    if key.role in model.get_options():
        return replace(model, **{key.role: int(key.argument)})
    return model


def _split_options(
    model: Model, method: Method, config: DetectorConfig
) -> tuple[Model, dict[str, Any]]:
    """Apply the model's unqualified options. Return the model and the method's options."""
    method_defaults = get_method_options(method)
    valid_names = model.get_options() | method_defaults
    options = {name: value for name, value in config.options.items() if "." not in name}
    if unknown := [name for name in options if name not in valid_names]:
        raise OddbitsError(
            f"the {model.name} model and the {config.method} method have no option {unknown[0]!r}; "
            f"they have {', '.join(valid_names) or 'none'}"
        )
    method_options = {name: options.pop(name) for name in method_defaults if name in options}
    return replace(model, **options), method_options
