"""Measure how much the energy-based model gains over its own Gaussian on held-out images.

    python benchmarks/energy.py DATA

The gain is −E(x) − log Z. Forward annealing underestimates log Z, so its gain is optimistic.
Reverse annealing from the test images gives a conservative gain.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from images import load_images

from oddbits.core.model import Training
from oddbits.core.space import Space
from oddbits.models.ebm import Ebm
from oddbits.models.ebm.langevin import run_annealing
from oddbits.nn.noise import Noise

TRAINING_COUNT, TEST_COUNT, CHAIN_COUNT, STAGE_COUNT = 5_600, 2_000, 32, 2_000


def measure_gain(data_directory: Path, dataset: str, architecture: str) -> list[str]:
    """Return one table row, with code lengths and gains in bits per dimension."""
    training, test = (
        images.reshape(*images.shape[:3], -1)
        for images in (
            load_images(data_directory, f"{dataset}_train")[:TRAINING_COUNT],
            load_images(data_directory, f"{dataset}_test")[:TEST_COUNT],
        )
    )
    space = Space("image", training.shape[1:])
    model = Ebm(architecture=architecture).fit(training, space, Training())
    log_prob, log_gaussian, energy = model.statistics(test, ["summary"])["summary"].mean(0)
    network = model.network
    samples = network.to_tensor(test[:CHAIN_COUNT])
    vectors, _ = network.dequantizer.encode(samples, Noise.from_content(samples))
    reverse = run_annealing(
        network.create_energy_function(),
        network.gaussian.whiten(vectors),
        STAGE_COUNT,
        torch.Generator().manual_seed(0),
        is_reversed=True,
    )
    nats = [-log_gaussian, reverse.log_weights.mean().item() - energy, log_prob - log_gaussian]
    bits = np.array(nats) / (math.prod(space.shape) * math.log(2))
    cells = [f"{value:.2f}" for value in bits]
    return [dataset, f"`{architecture}`", *cells, f"{model.effective_sample_size:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    data_directory = parser.parse_args().data
    print("| Data | Architecture | Gaussian | Conservative gain | Optimistic gain | Chains |")
    print("|---|---|---|---|---|---|")
    for architecture in ("local", "global"):
        for dataset in ("cifar10", "fashion"):
            row = measure_gain(data_directory, dataset, architecture)
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
