"""Migration of the neural and pretrained models."""

from oddbits.store.migrations.migration import Migration, State

LEGACY_REFERENCE_TAG = "legacy.pretrained.weights-reference"


def _select_pretrained_model(state: State) -> str | None:
    is_legacy = getattr(state["weights_reference"], "type_tag", None) == LEGACY_REFERENCE_TAG
    return "legacy.pretrained.model" if is_legacy else None


MIGRATIONS = [
    Migration("model.pixelcnn", "model.pixelcnn", added={"architecture": "dilated"}),
    Migration("model.pretrained", "model.pretrained", select_tag=_select_pretrained_model),
    Migration(
        "weights-reference",
        "weights-reference",
        convert=lambda state: {name: state[name] for name in state if name != "is_legacy"},
        select_tag=lambda state: LEGACY_REFERENCE_TAG if state["is_legacy"] else None,
    ),
]
