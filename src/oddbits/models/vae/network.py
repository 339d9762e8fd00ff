"""A variational autoencoder with a diagonal Gaussian posterior."""

import math
from collections.abc import Collection
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from oddbits.core.space import Batch, Space
from oddbits.models.vae.dcgan import DcganDecoder, build_dcgan_encoder
from oddbits.models.vae.decoders import ImageDecoder, PatchDecoder, TableDecoder
from oddbits.models.vae.variational import (
    adapt_encoder,
    adapt_posterior,
    compute_elbo,
    compute_entropy,
    compute_iwae_bound,
    compute_kl_divergence,
    compute_log_ratios,
    compute_log_weights,
    reparameterize_noise,
)
from oddbits.nn.density import DensityNetwork
from oddbits.nn.layers import Activations, build_encoder, build_mlp, summarize_activations
from oddbits.nn.network import Preset
from oddbits.nn.noise import Noise, draw_normal

MAX_MLP_DIMENSION = 1024
"""An MLP encoder increases the regret of outliers, but fits larger images worse."""
ENCODER_LEARNING_RATE = 2e-4
MAX_COPIED_WEIGHT_COUNT = 4_000_000
"""The limit on the total size of the per-sample encoder copies that exist at once."""


class VaeNetwork(DensityNetwork):
    """An encoder to the posterior's parameters, and a decoder to those of p(x | z)."""

    presets: ClassVar = {
        ("image", "small"): Preset(32, 1, 5000, 32, 4e-3, epochs=24),
        ("image", "large"): Preset(192, 3, 150_000, 64, 5e-4, epochs=200),
        ("table", "small"): Preset(64, 2, 3000, 128, 5e-3, epochs=200),
        ("table", "large"): Preset(512, 3, 50_000, 512, 1e-3, epochs=500),
        ("image", "small dcgan"): Preset(32, 3, 4400, 94, 2e-3, epochs=30),
        ("image", "large dcgan"): Preset(64, 3, 150_000, 94, 3e-4, epochs=200),
    }
    decoder: ImageDecoder | TableDecoder

    def __init__(
        self,
        space: Space,
        preset: str,
        is_dcgan: bool,
        latent_dimension: int,
        draw_count: int,
        regret_steps: int,
        regret_learning_rate: float,
    ) -> None:
        super().__init__(space, f"{preset} dcgan" if is_dcgan else preset)
        self.latent_dimension = min(latent_dimension, self.dimension)
        self.draw_count, self.regret_steps = draw_count, regret_steps
        self.regret_learning_rate = regret_learning_rate
        width, depth = self.preset.width, self.preset.depth
        if is_dcgan:
            self.encoder = build_dcgan_encoder(space, width, 2 * self.latent_dimension)
            self.decoder = DcganDecoder(space, self.latent_dimension, width)
            return
        if space.form == "image" and preset == "small" and self.dimension <= MAX_MLP_DIMENSION:
            self.encoder = build_mlp(self.dimension, 256, 256, 2 * self.latent_dimension)
        else:
            self.encoder = build_encoder(space, width, depth, 2 * self.latent_dimension)
        decoder_type = PatchDecoder if space.form == "image" else TableDecoder
        self.decoder = decoder_type(space, self.latent_dimension, width, depth)

    def initialize_from_data(self, batch: Batch, generator: torch.Generator) -> None:
        if isinstance(self.decoder, TableDecoder):
            self.decoder.dequantizer.fit(batch)

    def compute_log_prob(self, samples: Tensor, noise: Noise) -> Tensor:
        """Return the ELBO, estimated from one draw."""
        inputs, log_jacobian = self.decoder.preprocess_samples(samples, noise)
        log_likelihood = partial(self._compute_log_likelihood, inputs)
        draws = noise.draw_normal(1, self.latent_dimension, stream=1)
        return compute_elbo(log_likelihood, self.encoder(inputs), draws) + log_jacobian

    def statistics(self, samples: Tensor, names: Collection[str]) -> dict[str, Tensor]:
        activations: Activations = []
        noise = Noise.from_content(samples)
        inputs, log_jacobian = self.decoder.preprocess_samples(samples, noise)
        posterior = self.encoder(inputs, activations)
        log_likelihood = partial(self._compute_log_likelihood, inputs)
        draws = noise.draw_normal(self.draw_count, self.latent_dimension, stream=1)
        log_weights = compute_log_weights(log_likelihood, posterior, draws)
        bound = compute_iwae_bound(log_weights)
        log_prob = bound + log_jacobian
        reconstruction = (log_weights - compute_log_ratios(posterior, draws)).mean(1) + log_jacobian
        entropy, divergence = compute_entropy(posterior), compute_kl_divergence(posterior)
        summary = [entropy, entropy + divergence, divergence, reconstruction, log_prob]
        statistics = summarize_activations(activations, names)
        statistics |= {"log_prob": log_prob, "summary": torch.stack(summary, 1)}
        if "terms" in names:
            latents = reparameterize_noise(posterior, draws[:, :1])
            terms = self.decoder.compute_terms(inputs, latents)[:, 0]
            # The code length of the latents is divided equally among the values.
            offset = (log_prob - terms.sum(1, dtype=torch.float64)) / self.dimension
            statistics["terms"] = (terms + offset[:, None].float()).view(samples.shape)
        for name in {"regret", "encoder_regret"}.intersection(names):
            step_draws = noise.draw_normal(self.regret_steps, self.latent_dimension, stream=2)
            adapted = (
                adapt_posterior(log_likelihood, posterior, step_draws, self.regret_learning_rate)
                if name == "regret"
                else self._adapt_encoder(inputs, step_draws)
            )
            adapted_log_weights = compute_log_weights(log_likelihood, adapted, draws)
            statistics[name] = compute_iwae_bound(adapted_log_weights) - bound
        return statistics

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        latents = draw_normal((count, self.latent_dimension), generator, self.device)
        return self.decoder.sample(latents, generator)

    def _compute_log_likelihood(self, inputs: Tensor, latents: Tensor) -> Tensor:
        return self.decoder.compute_terms(inputs, latents).sum(2, dtype=torch.float64)

    def _adapt_encoder(self, inputs: Tensor, draws: Tensor) -> Tensor:
        weight_count = sum(parameter.numel() for parameter in self.encoder.parameters())
        size = math.ceil(MAX_COPIED_WEIGHT_COUNT / weight_count)
        posteriors = []
        for block, block_draws in zip(inputs.split(size), draws.split(size), strict=True):
            log_likelihood = partial(self._compute_log_likelihood, block)
            posteriors.append(
                adapt_encoder(
                    log_likelihood, self.encoder, block, block_draws, ENCODER_LEARNING_RATE
                )
            )
        return torch.cat(posteriors)
