"""What a model file holds of the training data, by the tags of its objects."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from oddbits.core.stored import Stored

PATCHES = "Descriptors of training patches, and a vector for each training photo."
EMBEDDINGS = "The encoder's name and hash, and a density of the training embeddings."
DESCRIPTIONS = {
    "detector": "The score, the size and a few statistics of each calibration sample, with no id.",
    "drift-baseline": "Cut points of each column or feature.",
    "batch-history": "The date, counts, rounded means and checksum of each past batch.",
    "segmentation": "The name, sample count and score quantiles of each segment.",
    "schema": "Column names and ranges, frequent categories as written, and salted hashes of "
    "rare categories.",
    "model.neighbours": "The modeled cells of a subset of the training rows.",
    "model.relationships": "Formulas between columns, and the range for each key of a lookup.",
    "model.kde": "A subset of whole training samples.",
    "model.context": "Hashes of short contexts with their counts, from which phrases of the "
    "training data can be recovered.",
    "model.topics": "Hashes of word stems, with their frequencies.",
    "model.templates": "A CRC-32 of each log template.",
    "model.numbers": "The recurring codes and the rounded range of each numeric field.",
    "kind.session": "Templates with their frequent words as text, and counts of events.",
    "kind.series": "The range and the seasonal means of each channel.",
    "kind.image": "Network weights.",
    "model.outline": "A summary of each training image, from which a 5×5 thumbnail can be "
    "recovered.",
    "embedding-exemplars": "A subset of the training vectors, at one byte per dimension.",
    "model.patches": PATCHES,
    "model.pretrained-patches": PATCHES,
    "legacy.photo_models.memory": PATCHES,
    "legacy.photos.normalizer": "A blurred mean photo and the border of one training photo, if "
    "the subject has a fixed position.",
    "photo-product": "A 64-pixel mean of the edges of each product, and the absolute paths and "
    "hashes of a few training files.",
    "model.pretrained": EMBEDDINGS,
    "feedback.resemblance": "The id and the numeric features of each known outlier, and the "
    "features of up to 4,000 training samples. For a table, they are its rows in other units.",
    "feedback.acceptance": "The numeric features of each accepted sample, and a CRC-32 of its "
    "values that are absent from the training data.",
}
"""A sentence for each tag whose objects are derived from training samples."""


def describe_contents(root: Stored) -> list[str]:
    """Return the description of each object below `root`, and name any class of the user's."""
    types = {base for item in _iterate_objects(root) for base in type(item).__mro__}
    tags = {getattr(base, "type_tag", ""): base.__module__ for base in types}
    custom_tags = sorted(tag for tag in tags if tag and not tags[tag].startswith("oddbits."))
    descriptions = dict.fromkeys(text for tag, text in DESCRIPTIONS.items() if tag in tags)
    return [*descriptions, *(f"The fields of the custom class {tag}." for tag in custom_tags)]


def _iterate_objects(value: Any) -> Iterator[Stored]:
    if isinstance(value, Stored):
        yield value
        value = [getattr(value, item.name) for item in fields(value)]
    if isinstance(value, list | tuple | dict):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _iterate_objects(entry)
