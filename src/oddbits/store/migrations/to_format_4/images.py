"""Migrations of the image kind and of photos, whose earlier forms become legacy classes."""

from oddbits.store.migrations.migration import Migration, State


def _select_kind(state: State) -> str | None:
    if state["detail_shape"]:
        return "legacy.photos.kind"
    return "legacy.images.kind" if state["has_legacy_decoding"] else None


def _convert_kind(state: State) -> State:
    obsolete_names = ["has_legacy_decoding"]
    if not state["working_shape"]:
        obsolete_names += ["working_shape", "normalizer"]
    return {name: value for name, value in state.items() if name not in obsolete_names}


MIGRATIONS = [
    Migration(
        "kind.image",
        "kind.image",
        renamed={"detail_shape": "working_shape"},
        convert=_convert_kind,
        select_tag=_select_kind,
    ),
    Migration("photo-normalizer", "legacy.photos.normalizer"),
    Migration("patch-memory", "legacy.photo_models.memory"),
    Migration("model.patches", "legacy.photo_models.gradients"),
    Migration("model.pretrained-patches", "legacy.photo_models.tokens"),
    Migration("score.patches", "legacy.photo_models.score"),
]
