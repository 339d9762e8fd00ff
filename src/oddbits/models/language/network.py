"""Log-probabilities of lines under a pretrained causal language model."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM

from oddbits.core.errors import OddbitsError
from oddbits.core.space import Array, Batch
from oddbits.nn.hub import load_network, load_tokenizer
from oddbits.nn.isolation import isolate_torch
from oddbits.nn.tokens import map_token_blocks

MAX_BYTE_COUNT = 1_000


class LanguageNetwork:
    def __init__(self, directory: Path) -> None:
        self.network = load_network(AutoModelForCausalLM, directory)
        self.tokenizer = load_tokenizer(directory)
        token_ids = self.tokenizer.bos_token_id, self.tokenizer.eos_token_id
        self.start_token_id: Any = next(
            (token_id for token_id in token_ids if token_id is not None), None
        )
        config = self.network.config
        # transformers can add a causal head to a masked model, which attends to its targets.
        if self.start_token_id is None or "Masked" in str(config.architectures):
            raise OddbitsError(f"{directory} holds no causal language model")
        # Every token has at least one byte, except the first and a tokenizer's leading space.
        self.max_byte_count = min(
            MAX_BYTE_COUNT, getattr(config, "max_position_embeddings", math.inf) - 2
        )

    @isolate_torch()
    def compute_log_prob(self, batch: Batch) -> Array:
        """Return each line's log-probability in nats. Bytes beyond the limit take 8 bits each."""
        prefixes = [line[: self.max_byte_count].decode(errors="ignore") for line in batch]
        remaining_counts = [
            len(line) - len(prefix.encode()) for line, prefix in zip(batch, prefixes, strict=True)
        ]
        encoding = self.tokenizer(prefixes, add_special_tokens=False, split_special_tokens=True)
        lines = [[self.start_token_id, *tokens] for tokens in encoding["input_ids"]]
        code_lengths = map_token_blocks(self._compute_code_lengths, lines, self.network.device)
        return -code_lengths - math.log(256) * np.array(remaining_counts)

    def _compute_code_lengths(self, tokens: Tensor) -> Tensor:
        if tokens.shape[1] == 1:
            return tokens.new_zeros(len(tokens)).double()
        logits = self.network(tokens[:, :-1], use_cache=False).logits
        losses = cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten(), reduction="none")
        return losses.view(len(tokens), -1).double().sum(1)
