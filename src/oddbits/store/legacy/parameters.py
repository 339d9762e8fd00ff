"""Recovery of the fit parameters from a file of formats 1 to 3, which did not store them."""

from typing import Any

from oddbits.core.keys import ModelKey
from oddbits.core.model import MODELS
from oddbits.pipeline import FittedDetector

_COLUMN_TYPES = {"column.number": "number", "column.date": "date"}
_ROLES = {"the group": "group", "the time": "time", "the batch": "batch"}


def recover_parameters(tree: dict[str, Any], fitted: FittedDetector) -> dict[str, Any]:
    """Return the parameters that the JSON `tree` of the file shows. `fitted` is its content."""
    state = _flatten_fields(tree["fields"]["kind"])
    excluded = state.get("excluded_columns", state.get("unused", {"dict": {}}))["dict"]
    ignored = [name for name, cause in excluded.items() if cause == "ignored"]
    model = fitted.sources[fitted.model]
    parameters = {
        "kind": "image" if "shape" in state else fitted.kind.name,
        "model": fitted.model if fitted.model != fitted.kind.model else "auto",
        "method": fitted.method,
        "options": _recover_options(fitted),
        "encoding": fitted.encoding,
        "id": state.get("id") or state.get("id_column"),
        "ignore": ignored or state.get("ignored_fields"),
        "types": _recover_types(state, ignored),
        "decimal": state.get("is_decimal_explicit") and state["decimal"],
        **{name: state.get(name) for name in ("column", "session", "dates", "separator", "sheet")},
        **{_ROLES[cause]: name for name, cause in excluded.items() if cause in _ROLES},
    }
    if (time_index := state.get("time_index")) is not None:
        parameters["time"] = state["columns"][time_index]["fields"]["name"]
    if "exemplars" in state and len(state["columns"]) == 1:
        parameters["column"] = state["columns"][0]
    if "shape" in state and not state.get("detail_shape"):
        size = max(state["shape"]["tuple"][:2])
        input_size = max((state.get("typical_metadata") or state["usual_origin"])["tuple"][:2])
        parameters["size"] = size != min(input_size, model.max_image_size) and size
    return {name: value for name, value in parameters.items() if value}


def _flatten_fields(node: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a kind together with those of its reader and its schema."""
    state = dict(node["fields"])
    for name in state.keys() & {"reader", "table", "schema"}:
        state |= _flatten_fields(state[name])
    return state


def _recover_types(state: dict[str, Any], ignored: list[str]) -> dict[str, str]:
    names = [name for name in state.get("overridden_columns", ()) if name not in ignored]
    tags = {node["fields"]["name"]: node["class"] for node in state["columns"]} if names else {}
    return {
        name: _COLUMN_TYPES.get(tags[name], "category") if name in tags else "id" for name in names
    }


def _recover_options(fitted: FittedDetector) -> dict[str, Any]:
    model_names = MODELS[fitted.model].get_options() if fitted.model in MODELS else {}
    changed = fitted.sources[fitted.model].get_changed_options()
    options = {name: changed[name] for name in model_names if name in changed}
    return options | _recover_method_options(fitted.method, fitted.score)


def _recover_method_options(method: str, score: Any) -> dict[str, Any]:
    reference = ModelKey.parse(getattr(score, "reference", None) or "none")
    match method:
        case "dose":
            return {"variant": score.variant}
        case "regret" if score.key.endswith("encoder_regret"):
            return {"variant": "encoder"}
        case "waic":
            return {"members": len(score.members)}
        case "complexity":
            return {"codec": reference.name}
        case "local-ratio" if reference.argument:
            return {"horizon": int(reference.argument)}
        case "background-ratio":
            values = map(float, reference.argument.split(","))
            return dict(zip(("mutation", "penalty"), values, strict=False))
        case "general-ratio" if weight := ModelKey.parse(score.model).argument:
            return {"start": "general", "outlier_weight": float(weight)}
        case "general-ratio":
            return {"reference": reference.name}
    return {}
