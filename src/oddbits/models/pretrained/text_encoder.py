"""A pretrained text encoder, configured by its sentence-transformers files."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import gelu, linear, normalize

from oddbits.core.errors import OddbitsError, get_choice
from oddbits.core.space import Array, Batch
from oddbits.models.pretrained.encoders import load_encoder, read_config, validate_determinism
from oddbits.nn.hub import load_tokenizer
from oddbits.nn.isolation import isolate_torch
from oddbits.nn.tokens import map_token_blocks

type Layer = Callable[[Tensor], Tensor]

MAX_TOKEN_COUNT = 128
MAX_BYTE_COUNT = 16 * MAX_TOKEN_COUNT
POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
"""The flag that selects each `pooling_mode` in older files, in the order of concatenation."""
ACTIVATIONS: dict[str, Layer] = {
    "Identity": torch.clone,
    "Tanh": torch.tanh,
    "ReLU": torch.relu,
    "GELU": gelu,
    "Sigmoid": torch.sigmoid,
}


class TextConfig(NamedTuple):
    """The content of an encoder's sentence-transformers files."""

    pooling: dict[str, Any]
    options: dict[str, Any]
    modules: list[dict[str, str]]

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        options = read_config(directory / "sentence_bert_config.json")
        options |= read_config(directory / "config_sentence_transformers.json")
        pooling = read_config(directory / "1_Pooling/config.json")
        return cls(pooling, options, read_config(directory / "modules.json"))


class TextEncoder:
    """Maps N lines to N×F embeddings of their first tokens. The default pooling is the mean."""

    def __init__(self, directory: Path, text_config: TextConfig) -> None:
        self.network, self.tokenizer = load_encoder(directory, "text"), load_tokenizer(directory)
        pooling, config, modules = text_config
        self.layers = _load_layers(directory, modules, self.network.device)
        self.pooling_modes = _parse_pooling_modes(pooling)
        self.is_lowercase = bool(config.get("do_lower_case"))
        prompt_name = config.get("default_prompt_name")
        self.prompt = config["prompts"][prompt_name] if prompt_name else ""
        # Some encoders reserve two of their positions for padding.
        position_count = getattr(self.network.config, "max_position_embeddings", np.inf) - 2
        max_length = config.get("max_seq_length") or np.inf
        self.max_token_count = min(MAX_TOKEN_COUNT, position_count, max_length)
        self.pooling_start = 0
        if self.prompt and not pooling.get("include_prompt", True):
            (tokens,) = self._tokenize_lines([""])
            self.pooling_start = len(tokens) - (tokens[-1] in self.tokenizer.all_special_ids)
        validate_determinism(self, np.array([b"a line of text\n"], object), directory)

    @isolate_torch()
    @torch.no_grad()
    def __call__(self, batch: Batch) -> Array:
        lines = [line[:MAX_BYTE_COUNT].decode(errors="ignore") for line in batch]
        return map_token_blocks(self._embed_block, self._tokenize_lines(lines), self.network.device)

    def _tokenize_lines(self, lines: list[str]) -> list[list[int]]:
        lines = [self.prompt + line for line in lines]
        lines = [line.lower() for line in lines] if self.is_lowercase else lines
        return self.tokenizer(lines, truncation=True, max_length=self.max_token_count)["input_ids"]

    def _embed_block(self, tokens: Tensor) -> Tensor:
        states = self.network(tokens, attention_mask=torch.ones_like(tokens)).last_hidden_state
        start = min(self.pooling_start, tokens.shape[1] - 1)
        embeddings = torch.cat([_pool_tokens(states, m, start) for m in self.pooling_modes], 1)
        for layer in self.layers:
            embeddings = layer(embeddings)
        return embeddings


def _parse_pooling_modes(config: dict[str, Any]) -> list[str]:
    modes = config.get("pooling_mode") or [m for m, key in POOLING_FLAGS.items() if config.get(key)]
    modes = [modes] if isinstance(modes, str) else modes or ["mean"]
    for mode in modes:
        get_choice(mode, POOLING_FLAGS, "pooling mode")
    return modes


def _pool_tokens(states: Tensor, mode: str, start: int) -> Tensor:
    """Pool N×T×F states over the tokens from index `start`, which excludes a prompt."""
    included = states[:, start:]
    match mode:
        case "cls":
            return states[:, 0]
        case "lasttoken":
            return states[:, -1]
        case "max":
            return included.amax(1)
        case "mean_sqrt_len_tokens":
            return included.sum(1) / included.shape[1] ** 0.5
        case "weightedmean":
            weights = torch.arange(start + 1.0, states.shape[1] + 1, device=states.device)
            return weights @ included / weights.sum()
    return included.mean(1)


def _load_layers(
    directory: Path, modules: list[dict[str, str]], device: torch.device
) -> list[Layer]:
    """Return the layers that `modules.json` lists after the pooling."""
    layers: list[Layer] = []
    for module in modules:
        name, path = module["type"].rpartition(".")[2], module["path"]
        if name == "Normalize":
            layers.append(normalize)
        elif name == "Dense" and re.fullmatch(r"\d_Dense", path):
            config = read_config(directory / path / "config.json")
            activation = config.get("activation_function", "Tanh").rpartition(".")[2]
            weights = load_file(directory / path / "model.safetensors")
            weights = {key: value.to(device, torch.float32) for key, value in weights.items()}
            weight, bias = weights["linear.weight"], weights.get("linear.bias")
            layers.append(partial(linear, weight=weight, bias=bias))
            layers.append(get_choice(activation, ACTIVATIONS, "activation function"))
        elif (name, path) not in (("Transformer", ""), ("Pooling", "1_Pooling")):
            raise OddbitsError(f"{directory} needs a {name} module, which is not supported")
    return layers
