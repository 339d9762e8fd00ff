"""The variational autoencoder."""

__lazy_modules__ = ["oddbits.models.vae.network"]

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from oddbits.core.model import Likelihood, Training
from oddbits.core.space import Batch, Form, Space
from oddbits.core.stored import learned
from oddbits.models.neural import PresetNeuralModel
from oddbits.models.vae.network import VaeNetwork

REGRET_LEARNING_RATES = tuple(0.25 / 2**halving_count for halving_count in range(6))
"""Candidate Adam learning rates for `regret`, in latent units, in decreasing order."""
DCGAN_LEARNING_RATES = REGRET_LEARNING_RATES[2:]
"""A DCGAN takes more steps by default, so they are smaller."""
REGRET_TOLERANCE = 0.1
"""How far below 0, in nats, the mean regret of training samples may be."""
REGRET_SAMPLE_SIZE = 128


@dataclass(eq=False)
class Vae(PresetNeuralModel, tag="model.vae"):
    """A variational autoencoder, scored by the importance-weighted bound.

    L_K = log mean_k p(x | z_k) p(z_k) / q(z_k | x) with z_k ~ q(z | x), whose mean rises with K to
    log p(x) (Burda, Grosse and Salakhutdinov, 2016). A difference of two bounds is no bound.

    `summary` is the posterior's entropy, its cross-entropy and KL divergence to the prior, the mean
    log p(x | z), and L_K. `regret` and `encoder_regret` are the increase in L_K when the
    posterior, or the encoder, is optimised for the single sample.
    """

    name = "vae"
    forms = ("image", "table")
    likelihood_type = Likelihood.LOWER_BOUND
    option_values: ClassVar = {
        "latents": range(4097),
        "samples": range(1, 5001),
        "regret_steps": range(1001),
        "architecture": ("auto", "dcgan", "patch"),
    }

    latents: int = 0
    """The latent dimension, at most the data's. 0 means 100 for a DCGAN, and otherwise 64."""
    samples: int = 8
    """K, the number of importance samples."""
    regret_steps: int = 0
    """The optimiser steps for each sample's regret. 0 means 50 for a DCGAN, and otherwise 20."""
    architecture: str = "auto"
    """For images. `auto` means `dcgan` for colour and `patch` for grey. `patch` conditions each
    channel on the previous one, which compresses better but lets colour bypass the latents."""
    regret_learning_rate: float | None = learned()
    """One of `REGRET_LEARNING_RATES`. None means the largest."""

    def fit(self, batch: Batch, space: Space, training: Training) -> Self:
        """Train, then select the largest learning rate at which adaptation does not overshoot.

        The optimal posterior has a regret of at least 0 in expectation. A negative mean regret on
        training samples means that Adam's steps are too large for the posterior's width.
        """
        fitted = super().fit(batch, space, training)
        subset = batch[:: math.ceil(len(batch) / REGRET_SAMPLE_SIZE)]
        for learning_rate in (
            DCGAN_LEARNING_RATES if self._is_dcgan(space) else REGRET_LEARNING_RATES
        ):
            fitted = replace(fitted, regret_learning_rate=learning_rate)
            if fitted.statistics(subset, ["regret"])["regret"].mean() > -REGRET_TOLERANCE:
                break
        return fitted

    def gives(self, form: Form) -> Collection[str]:
        names = ("log_prob", "terms", "summary", "gram", "regret", "encoder_regret")
        return (*names, "features") if form == "image" else names

    def build_network(self) -> VaeNetwork:
        is_dcgan = self._is_dcgan(self.space)
        return VaeNetwork(
            self.space,
            self.preset,
            is_dcgan,
            latent_dimension=self.latents or (100 if is_dcgan else 64),
            draw_count=self.samples,
            regret_steps=self.regret_steps or (50 if is_dcgan else 20),
            regret_learning_rate=self.regret_learning_rate or REGRET_LEARNING_RATES[0],
        )

    def _is_dcgan(self, space: Space) -> bool:
        if space.form != "image":
            return False
        return space.shape[2] > 1 if self.architecture == "auto" else self.architecture == "dcgan"
