"""Migrations of the image kind, its reference models and pretrained networks."""

from typing import Any

from oddbits.store.migrations.migration import Migration

OUTLINE_WEIGHT_NAMES = {
    "upright": "rotation_classifier",
    "references": "training_points",
    "origin": "mean_grid",
    "axes": "projection",
    "centre": "channel_mean",
    "scale": "channel_std",
}
CODEC_FIELDS = {"lengths": "pattern_lengths"}


def _rename_outline_weights(state: dict[str, Any]) -> dict[str, Any]:
    weights = {}
    for key, value in state["weights"].items():
        name, separator, suffix = key.partition(".")
        weights[OUTLINE_WEIGHT_NAMES.get(name, name) + separator + suffix] = value
    return state | {"weights": weights}


MIGRATIONS = [
    Migration(
        "oddbits.kinds.image.Images",
        "kind.image",
        renamed={"usual_origin": "typical_metadata", "usual_sharpness": "sharpness_range"},
        added={
            "value_range": None,
            "has_legacy_decoding": True,
            "detail_shape": None,
            "normalizer": None,
        },
    ),
    Migration("oddbits.models.adaptive.Adaptive", "model.adaptive"),
    Migration("oddbits.models.codecs.Png", "model.png", CODEC_FIELDS),
    Migration("oddbits.models.codecs.Webp", "model.webp", CODEC_FIELDS),
    Migration("oddbits.models.codecs.JpegXl", "model.jpeg-xl", CODEC_FIELDS),
    Migration("oddbits.nn.hub.Pin", "weights-reference", added={"is_legacy": True}),
    Migration("oddbits.models.language.Language", "model.language", {"pin": "weights_reference"}),
    Migration(
        "oddbits.models.outline.Outline",
        "model.outline",
        renamed={"references": "point_count"},
        convert=_rename_outline_weights,
    ),
    Migration("oddbits.numerics.directions.Directions", "von-mises-fisher-mixture"),
    Migration(
        "oddbits.models.pretrained.Pretrained", "model.pretrained", {"pin": "weights_reference"}
    ),
]
