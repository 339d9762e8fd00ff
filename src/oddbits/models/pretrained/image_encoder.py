"""A pretrained image encoder with its own preprocessing."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate
from transformers import AutoImageProcessor

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array, Batch
from oddbits.models.pretrained.encoders import load_encoder, read_config, validate_determinism
from oddbits.nn.isolation import isolate_torch

type Preprocessing = tuple[Tensor, Tensor, int]
"""The weight and bias to apply to RGB values in [0, 1], and the encoder's input size."""

BLOCK_PIXEL_COUNT = 2**18
DEFAULT_SIDE = 224
PROCESSOR_FILE_NAME = "preprocessor_config.json"


class ImageEncoder:
    """Maps N×H×W×C `uint8` images to N×F embeddings.

    An embedding is the last layer's mean over positions, or the pooled output of a timm model. The
    whole image is resized to a square, and is never cropped.

    Args:
        directory: The files of the encoder.
        side: The side of the square in pixels, or 0 for the size that the encoder's files give.
        preprocessing: Replaces that of the encoder's processor.
    """

    def __init__(
        self, directory: Path, side: int = 0, preprocessing: Preprocessing | None = None
    ) -> None:
        self.network = load_encoder(directory, "images")
        self.is_timm = hasattr(self.network, "timm_model")
        self.weight, self.bias, native_side = load_preprocessing(
            self.network, directory, preprocessing
        )
        self.side = side or native_side
        if self.is_timm and side and hasattr(self.network.timm_model, "set_input_size"):
            self.network.timm_model.set_input_size(img_size=(side, side))
        probe = np.random.default_rng(0).integers(256, size=(1, 16, 16, 3), dtype=np.uint8)
        validate_determinism(self, probe, directory)

    @isolate_torch()
    @torch.no_grad()
    def __call__(self, batch: Batch) -> Array:
        blocks = torch.tensor(batch).split(max(1, BLOCK_PIXEL_COUNT // self.side**2))
        return np.concatenate([self._embed_block(block).cpu().numpy() for block in blocks])

    def _embed_block(self, images: Tensor) -> Tensor:
        planes = images.to(self.network.device).permute(0, 3, 1, 2) / 255
        planes = interpolate(planes, self.side, mode="bicubic", antialias=True).clamp(0, 1)
        pixels = torch.einsum("nchw,cd->ndhw", planes.expand(-1, 3, -1, -1), self.weight)
        pixels = (pixels + self.bias[:, None, None]).contiguous()
        if self.is_timm:
            return self.network(pixels).pooler_output.flatten(1)
        states = self.network(pixels, interpolate_pos_encoding=True).last_hidden_state
        return states.mean((2, 3)) if states.ndim == 4 else states.mean(1)


def load_preprocessing(
    network: Any, directory: Path, preprocessing: Preprocessing | None = None
) -> Preprocessing:
    """Return `preprocessing`, or else the encoder's own, on the network's device."""
    has_processor = read_config(directory / PROCESSOR_FILE_NAME) or hasattr(network, "timm_model")
    load = _measure_preprocessing if has_processor else read_normalization
    weight, bias, side = preprocessing or load(directory)
    return weight.to(network.device), bias.to(network.device), side


def read_normalization(directory: Path) -> Preprocessing:
    """Return the preprocessing of `image_mean` and `image_std` alone, which are 0.5 by default."""
    config = read_config(directory / PROCESSOR_FILE_NAME)
    mean, std = (torch.tensor(config.get(x, 0.5)).expand(3) for x in ("image_mean", "image_std"))
    return torch.diag(1 / std), -mean / std, DEFAULT_SIDE


def _measure_preprocessing(directory: Path) -> Preprocessing:
    """Return the weight and bias that the encoder's processor applies to RGB values in [0, 1].

    Rescaling, normalisation and channel order form an affine map, so four uniform images determine
    it whatever options the processor has. The third result is the processor's output size.
    """
    processor = AutoImageProcessor.from_pretrained(
        directory, trust_remote_code=False, local_files_only=True
    )
    colours = "black", "red", "lime", "blue"
    images = [Image.new("RGB", (DEFAULT_SIDE, DEFAULT_SIDE), colour) for colour in colours]
    pixels = processor(images, return_tensors="pt")["pixel_values"].float()
    if pixels.ndim != 4:
        raise OddbitsError(f"the {type(processor).__name__} in {directory} is not supported")
    outputs = pixels[..., pixels.shape[2] // 2, pixels.shape[3] // 2]
    return outputs[1:] - outputs[0], outputs[0], min(pixels.shape[2:])
