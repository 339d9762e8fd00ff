"""Patch descriptors from an intermediate layer of a pretrained image encoder."""

import math
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array
from oddbits.models.pretrained.encoders import load_encoder, validate_determinism
from oddbits.models.pretrained.image_encoder import load_preprocessing
from oddbits.nn.isolation import isolate_torch

MAX_TILE_SIDE = 400
MAX_UNTILED_AREA = 300**2
TILE_OVERLAP = 4
"""In cells. Each tile discards half of it, so every cell has context on all sides."""
DEFAULT_CELL_SIDE = 16


class PatchEncoder:
    """Maps an H×W×C `uint8` image to rows × columns × F unit vectors, one for each cell.

    The aspect ratio is kept, and a large image is encoded in overlapping tiles.

    Args:
        directory: The files of the encoder.
        shape: The height and width of the images.
        side: The images are resized to the area of a square with this side.
        depth_fraction: The fraction of the layers after which the tokens are read.
    """

    def __init__(
        self, directory: Path, shape: tuple[int, ...], side: float, depth_fraction: float
    ) -> None:
        self.depth_fraction = depth_fraction
        self.network = load_encoder(directory, "images")
        self.weight, self.bias, _ = load_preprocessing(self.network, directory)
        timm_model = getattr(self.network, "timm_model", None)
        patch_source = getattr(timm_model, "patch_embed", self.network.config)
        patch_side = int(np.max(getattr(patch_source, "patch_size", 0) or 0))
        self.cell_side = patch_side if patch_side >= 8 else DEFAULT_CELL_SIDE
        scale = side / math.sqrt(shape[0] * shape[1]) / self.cell_side
        self.grid = [max(round(length * scale), 2) for length in shape[:2]]
        is_single_tile = side**2 < MAX_UNTILED_AREA
        max_tile_length = (
            max(*self.grid, MAX_TILE_SIDE) if is_single_tile else MAX_TILE_SIDE // self.cell_side
        )
        self.tiles = [split_axis(count, max_tile_length) for count in self.grid]
        if timm_model is not None and hasattr(timm_model, "set_input_size"):
            sides = [
                (tiles[0][0].stop - tiles[0][0].start) * self.cell_side for tiles in self.tiles
            ]
            timm_model.set_input_size(img_size=tuple(sides))
        self.options = {} if timm_model is not None else {"interpolate_pos_encoding": True}
        self.is_truncated = self.network.config.model_type in ("dinov2", "dinov2_with_registers")
        if self.is_truncated:
            layers = self.network.encoder.layer
            del layers[math.ceil(self.depth_fraction * len(layers)) :]
            self.network.layernorm = torch.nn.Identity()
            with suppress(ValueError):
                self.network.set_attn_implementation("sdpa")
        else:
            probe = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
            validate_determinism(self, probe, directory)

    @isolate_torch()
    @torch.no_grad()
    def __call__(self, image: Array) -> Array:
        planes = torch.tensor(image, device=self.network.device).permute(2, 0, 1)[None] / 255
        size = [count * self.cell_side for count in self.grid]
        planes = interpolate(planes, size, mode="bicubic", antialias=True).clamp(0, 1)
        pixels = torch.einsum("nchw,cd->ndhw", planes.expand(-1, 3, -1, -1), self.weight)
        cells = (pixels + self.bias[:, None, None]).unflatten(3, (-1, self.cell_side))
        cells = cells.unflatten(2, (-1, self.cell_side))
        parts = [
            self._encode_tile(cells[:, :, rows, :, columns])[kept_rows, kept_columns]
            for (rows, kept_rows), (columns, kept_columns) in product(*self.tiles)
        ]
        row_length = len(self.tiles[1])
        strips = [torch.cat(parts[i : i + row_length], 1) for i in range(0, len(parts), row_length)]
        return normalize(torch.cat(strips), dim=2).cpu().numpy()

    def _encode_tile(self, cells: Tensor) -> Tensor:
        grid, pixels = (cells.shape[2], cells.shape[4]), cells.flatten(4).flatten(2, 3).contiguous()
        output = self.network(pixels, output_hidden_states=not self.is_truncated, **self.options)
        states = output.last_hidden_state
        if not self.is_truncated:
            layers = getattr(output, "reshaped_hidden_states", None) or output.hidden_states
            states = layers[round(self.depth_fraction * (len(layers) - 1))]
        if states.ndim == 4:
            return interpolate(states, grid, mode="bilinear", antialias=True)[0].permute(1, 2, 0)
        if states.shape[1] < math.prod(grid):
            raise OddbitsError(f"a {type(self.network).__name__} gives no token for each patch")
        return states[0, -math.prod(grid) :].unflatten(0, grid)


def split_axis(cell_count: int, max_length: int) -> list[tuple[slice, slice]]:
    """Return equal tiles that cover an axis, each with the part of it that is kept.

    >>> split_axis(30, 20)
    [(slice(0, 17, None), slice(0, 15, None)), (slice(13, 30, None), slice(2, 17, None))]
    """
    count = max(math.ceil((cell_count - TILE_OVERLAP) / (max_length - TILE_OVERLAP)), 1)
    length = math.ceil((cell_count + (count - 1) * TILE_OVERLAP) / count)
    starts = np.linspace(0, cell_count - length, count).round().astype(int)
    bounds = [0, *((starts[1:] + starts[:-1] + length) // 2).tolist(), cell_count]
    return [
        (slice(start, start + length), slice(bounds[index] - start, bounds[index + 1] - start))
        for index, start in enumerate(starts.tolist())
    ]
