"""Batching of tokenised lines for pretrained networks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oddbits.core.space import Array

BLOCK_TOKEN_COUNT = 512


def map_token_blocks(
    function: Callable[[Tensor], Tensor], lines: Sequence[list[int]], device: Any
) -> Array:
    """Apply `function` to N×T blocks of token ids on `device`, and return a row for each line.

    A block holds lines of one length, so nothing is padded. Duplicates are evaluated once.
    """
    lines_by_length = defaultdict(list)
    for line in dict.fromkeys(map(tuple, lines)):
        lines_by_length[len(line)].append(line)
    outputs: dict[tuple[int, ...], Array] = {}
    for length, group in lines_by_length.items():
        block_size = max(1, BLOCK_TOKEN_COUNT // length)
        for block in (
            group[start : start + block_size] for start in range(0, len(group), block_size)
        ):
            rows = function(torch.tensor(block, device=device)).cpu().numpy()
            outputs.update(zip(block, rows, strict=True))
    return np.array([outputs[tuple(line)] for line in lines])
