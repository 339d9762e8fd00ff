"""Migrations of the trained neural density models."""

from typing import Any

from oddbits.store.migrations.migration import Migration

# The new name of each torch attribute, which is one segment of a key in `weights`.
RENAMED_ATTRIBUTES = {
    "along": "axis_stds",
    "blend": "mixing_weight",
    "coding": "dequantizer",
    "deviation": "std",
    "downward": "vertical_layers",
    "estimate": "log_z_estimate",
    "first": "input_layer",
    "gap": "missing_threshold",
    "inward": "coordinate_shifts",
    "last": "output_layer",
    "off": "residual_std",
    "outward": "residual_shifts",
    "principal": "ppca",
    "rightward": "horizontal_layers",
    "second": "hidden_layer",
    "side": "horizontal_input",
    "skip": "skip_weight",
    "step": "resolution",
    "told": "context_projection",
    "top": "vertical_input",
    "trim": "border_coupling",
}


def _rename_weights(state: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(state.get("weights"), dict):
        return state
    weights = {
        ".".join(RENAMED_ATTRIBUTES.get(segment, segment) for segment in key.split(".")): value
        for key, value in state["weights"].items()
    }
    return state | {"weights": weights}


ADDED_FIELDS: dict[str, dict[str, Any]] = {
    "model.ebm": {"architecture": "global"},
    "model.vae": {"regret_learning_rate": None, "architecture": "patch"},
}
MIGRATIONS = [
    Migration(
        f"oddbits.models.{path}", tag, added=ADDED_FIELDS.get(tag, {}), convert=_rename_weights
    )
    for path, tag in [
        ("local.Local", "model.local"),
        ("ebm.Ebm", "model.ebm"),
        ("flow.Flow", "model.flow"),
        ("injective_flow.InjectiveFlow", "model.injective-flow"),
        ("pixelcnn.PixelCnn", "model.pixelcnn"),
        ("vae.Vae", "model.vae"),
    ]
]
