"""Loading and validation that the image and text encoders share."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoModel

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array, Batch
from oddbits.nn.hub import load_network
from oddbits.nn.isolation import SeededRandom

INPUT_NAMES = {"images": "pixel_values", "text": "input_ids"}


def load_encoder(directory: Path, modality: str) -> Any:
    """Load a network, and raise `OddbitsError` unless it encodes `modality`: images or text."""
    network = load_network(AutoModel, directory)
    if network.main_input_name != INPUT_NAMES[modality] or network.config.is_encoder_decoder:
        name = type(network).__name__
        raise OddbitsError(f"{directory} holds a {name}, not an encoder of {modality}")
    return network


def validate_determinism(encode: Callable[[Batch], Array], batch: Batch, directory: Path) -> None:
    """Raise `OddbitsError` if two evaluations of `batch` differ by more than rounding."""
    with SeededRandom(0):
        first, second = encode(batch), encode(batch)
    if np.linalg.norm(first - second) > 1e-4 * np.linalg.norm(first):
        raise OddbitsError(
            f"{directory} holds a nondeterministic encoder, such as a masked autoencoder: "
            "it gives different embeddings for the same input"
        )


def read_config(path: Path) -> Any:
    """Return the content of a JSON file, or an empty dictionary if it does not exist."""
    return json.loads(path.read_bytes()) if path.is_file() else {}
