"""Variational bounds on a likelihood, and per-sample optimisation of the posterior.

A `posterior` is N×2L: the means, then the log standard deviations, of L latents. `draws` are
N×K×L standard normal values.
"""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn

from oddbits.nn.noise import compute_normal_log_prob

type LogLikelihood = Callable[[Tensor], Tensor]
"""Maps N×K×L latents to log p(x | z), N×K."""

DRAW_CHUNK_SIZE = 4


def reparameterize_noise(posterior: Tensor, draws: Tensor) -> Tensor:
    """Return the latents z = μ + σ·`draws`, N×K×L."""
    means, log_stds = _split_posterior(posterior[:, None])
    return means + log_stds.exp() * draws


def compute_log_ratios(posterior: Tensor, draws: Tensor) -> Tensor:
    """Return log p(z) − log q(z | x), N×K."""
    log_q = compute_normal_log_prob(draws) - _split_posterior(posterior)[1].sum(1, keepdim=True)
    return compute_normal_log_prob(reparameterize_noise(posterior, draws)) - log_q


def compute_log_weights(log_likelihood: LogLikelihood, posterior: Tensor, draws: Tensor) -> Tensor:
    """Return log p(x | z) + log p(z) − log q(z | x), N×K."""
    chunks = reparameterize_noise(posterior, draws).split(DRAW_CHUNK_SIZE, 1)
    return torch.cat([*map(log_likelihood, chunks)], 1) + compute_log_ratios(posterior, draws)


def compute_iwae_bound(log_weights: Tensor) -> Tensor:
    """Return the importance-weighted bound (Burda, Grosse and Salakhutdinov, 2016), N."""
    return log_weights.logsumexp(1) - math.log(log_weights.shape[1])


def compute_entropy(posterior: Tensor) -> Tensor:
    """Return the entropy of q in nats, N."""
    return (_split_posterior(posterior)[1] + math.log(2 * math.pi * math.e) / 2).sum(1)


def compute_kl_divergence(posterior: Tensor) -> Tensor:
    """Return KL(q ‖ N(0, I)) in nats, N."""
    means, log_stds = _split_posterior(posterior)
    return ((means.square() + (2 * log_stds).exp() - 1) / 2 - log_stds).sum(1)


def compute_elbo(log_likelihood: LogLikelihood, posterior: Tensor, draws: Tensor) -> Tensor:
    """Return the evidence lower bound in nats, N."""
    latents = reparameterize_noise(posterior, draws)
    return log_likelihood(latents).mean(1) - compute_kl_divergence(posterior)


def adapt_posterior(
    log_likelihood: LogLikelihood, posterior: Tensor, draws: Tensor, learning_rate: float
) -> Tensor:
    """Return each sample's posterior after K Adam steps on its own ELBO, one for each draw."""
    parameter = posterior.detach().clone()
    return _maximize_elbo(log_likelihood, lambda: parameter, [parameter], draws, learning_rate)


def adapt_encoder(
    log_likelihood: LogLikelihood,
    encoder: nn.Module,
    inputs: Tensor,
    draws: Tensor,
    learning_rate: float,
) -> Tensor:
    """Like `adapt_posterior`, but optimise a separate copy of `encoder` for each of `inputs`."""
    copies = {
        name: value.detach().expand(len(inputs), *value.shape).contiguous().clone()
        for name, value in encoder.named_parameters()
    }
    # functional_call swaps the module's parameters in place, and other threads share `encoder`.
    encoder = deepcopy(encoder)

    @torch.vmap
    def encode_sample(weights: dict[str, Tensor], sample: Tensor) -> Tensor:
        return torch.func.functional_call(encoder, weights, sample[None])[0]

    get_posterior = partial(encode_sample, copies, inputs)
    return _maximize_elbo(log_likelihood, get_posterior, [*copies.values()], draws, learning_rate)


def _split_posterior(posterior: Tensor) -> tuple[Tensor, Tensor]:
    means, log_stds = posterior.chunk(2, -1)
    return means, log_stds.clamp(-9, 3)


def _maximize_elbo(
    log_likelihood: LogLikelihood,
    get_posterior: Callable[[], Tensor],
    parameters: list[Tensor],
    draws: Tensor,
    learning_rate: float,
) -> Tensor:
    """Adam is elementwise, so optimising the sum of the ELBOs keeps the samples independent."""
    optimiser = torch.optim.Adam([value.requires_grad_() for value in parameters], fused=True)
    for step, draw in enumerate(draws.split(1, 1)):
        optimiser.param_groups[0]["lr"] = learning_rate * (1 - step / draws.shape[1])
        optimiser.zero_grad()
        with torch.enable_grad():
            (-compute_elbo(log_likelihood, get_posterior(), draw).sum()).backward(inputs=parameters)
        optimiser.step()
    return get_posterior().detach()
