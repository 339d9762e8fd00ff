"""Sampling from p(x) ∝ N(x; 0, I)·exp(−E(x)), and estimation of its normalising constant."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from oddbits.nn.noise import draw_normal

type EnergyFunction = Callable[[Tensor], Tensor]
"""Maps N×D points to N energies."""

TARGET_ACCEPTANCE_RATE = 0.6


class AnnealingResult(NamedTuple):
    """The final points (N×D) of N chains, and their log importance weights."""

    points: Tensor
    log_weights: Tensor

    @property
    def log_z(self) -> Tensor:
        """The log of an unbiased estimate of Z, which is biased low."""
        return self.log_weights.logsumexp(0) - math.log(len(self.points))

    @property
    def effective_sample_size(self) -> Tensor:
        return 1 / self.log_weights.softmax(0).square().sum()


def run_langevin(
    compute_energy: EnergyFunction,
    points: Tensor,
    step_size: float,
    step_count: int,
    generator: torch.Generator,
) -> Tensor:
    """Repeat x ← x − η(x + ∇E) + √(2η)ξ. With no Metropolis step, the bias grows with η."""
    for _ in range(step_count):
        _, gradient = _differentiate_energy(compute_energy, points)
        points = _propose_points(points, points + gradient, step_size, generator)
    return points


def run_annealing(
    compute_energy: EnergyFunction,
    points: Tensor,
    stage_count: int,
    generator: torch.Generator,
    is_reversed: bool = False,
) -> AnnealingResult:
    """Run annealed importance sampling (Neal, 2001) from standard normal `points`.

    The energy's weight rises to 1 in `stage_count` stages. Each takes one Metropolis-adjusted
    Langevin step, whose size adapts to the acceptance rate of the earlier stages.

    If `is_reversed`, the weight falls from 1 to 0, and the `points` are samples of the model or of
    its data. Each log weight then estimates −log Z, and is biased low (Burda et al., 2015).
    """
    log_weights = points.new_zeros(len(points), dtype=torch.float64)
    energy, gradient = _differentiate_energy(compute_energy, points)
    step_size = points.shape[1] ** (-1 / 3)
    for stage in range(1, stage_count + 1):
        log_weights += (energy if is_reversed else -energy) / stage_count
        beta = 1 - stage / stage_count if is_reversed else stage / stage_count
        total_gradient = points + beta * gradient
        proposal = _propose_points(points, total_gradient, step_size, generator)
        new_energy, new_gradient = _differentiate_energy(compute_energy, proposal)
        forward = _sum_squares(proposal - points + step_size * total_gradient)
        backward = _sum_squares(points - proposal + step_size * (proposal + beta * new_gradient))
        log_base_ratio = (_sum_squares(points) - _sum_squares(proposal)) / 2
        log_ratio = log_base_ratio + beta * (energy - new_energy)
        uniform = torch.rand(len(points), generator=generator).to(points.device)
        accepted = uniform.log() < log_ratio + (forward - backward) / (4 * step_size)
        points = proposal.where(accepted[:, None], points)
        gradient = new_gradient.where(accepted[:, None], gradient)
        energy = new_energy.where(accepted, energy)
        step_size *= math.exp(0.2 * (accepted.float().mean().item() - TARGET_ACCEPTANCE_RATE))
    return AnnealingResult(points, log_weights)


def _propose_points(
    points: Tensor, gradient: Tensor, step_size: float, generator: torch.Generator
) -> Tensor:
    noise = draw_normal(points.shape, generator, points.device)
    return points.add(gradient, alpha=-step_size).add_(noise, alpha=math.sqrt(2 * step_size))


def _differentiate_energy(compute_energy: EnergyFunction, points: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        points = points.detach().requires_grad_()
        energy = compute_energy(points)
        return energy.detach(), torch.autograd.grad(energy.sum(), points)[0]


def _sum_squares(values: Tensor) -> Tensor:
    return values.square().sum(1, dtype=torch.float64)
