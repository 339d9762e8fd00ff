"""The energy-based model."""

__lazy_modules__ = ["oddbits.models.ebm.energies", "oddbits.models.ebm.network"]

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from oddbits.core.model import Likelihood
from oddbits.core.space import Form
from oddbits.models.ebm.energies import GlobalEnergyNetwork, LocalEnergyNetwork
from oddbits.models.ebm.network import EnergyNetwork
from oddbits.models.neural import PresetNeuralModel

MIN_EFFECTIVE_SAMPLE_SIZE = 8


@dataclass(eq=False)
class Ebm(PresetNeuralModel, tag="model.ebm"):
    """An energy-based model, trained by Langevin sampling with a replay buffer.

    log p(x) = log N(x; μ, Σ) − E(x) − log Z, for a Gaussian fitted to the data and a bounded
    network E (after Du and Mordatch, 2019). log Z is estimated by annealed importance sampling. It
    is biased low, which raises all likelihoods equally and keeps their ranking. `summary` is
    log p(x), the Gaussian's term and E(x).
    """

    name = "ebm"
    forms = ("image", "table")
    likelihood_type = Likelihood.UNNORMALISED
    option_values: ClassVar = {
        "langevin_steps": range(1, 1001),
        "architecture": ("local", "global"),
    }

    langevin_steps: int = 12
    """The number of Langevin updates of each chain in each training step."""
    architecture: str = "local"
    """For images. `local` sums one bounded energy per patch, so that E can grow with the image.
    `global` is one bounded, spectrally normalised energy of the whole sample, as for tables."""

    def gives(self, form: Form) -> Collection[str]:
        names = ("log_prob", "summary", "gram")
        return (*names, "features") if form == "image" else names

    def build_network(self) -> EnergyNetwork:
        is_local = self.space.form == "image" and self.architecture == "local"
        network_class = LocalEnergyNetwork if is_local else GlobalEnergyNetwork
        return network_class(self.space, self.preset, self.langevin_steps)

    @property
    def log_z(self) -> float:
        """The estimated log normalising constant, in nats, or NaN if too few chains support it."""
        is_reliable = self.effective_sample_size >= MIN_EFFECTIVE_SAMPLE_SIZE
        return float(self.weights["log_z_estimate"][0]) if is_reliable else math.nan

    @property
    def effective_sample_size(self) -> float:
        """The effective number of chains, out of 32. Below 8, `log_z` is withheld."""
        return float(self.weights["log_z_estimate"][1])
