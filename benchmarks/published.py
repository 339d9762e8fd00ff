"""Train the `large` networks of the three methods whose published AUROC needs them. Use a GPU.

    python benchmarks/published.py DATA [--seconds 500] [--run NAME ...]

Each run has its own process, and all share the GPU for --seconds. It prints each network's step
count and bits per dimension, and each method's AUROC on cifar10→svhn.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np
from images import load_images

from oddbits.core.model import FineTuningConfig, Model, Training
from oddbits.core.space import Array, Batch, Space
from oddbits.kinds.image.corruptions import mutate_pixels
from oddbits.models.flow import Flow
from oddbits.models.pixelcnn import PixelCnn
from oddbits.nn.checkpoint import TrainingState
from oddbits.numerics.ranking import auroc

type Statistics = dict[str, dict[str, Array]]
"""The statistics of the CIFAR-10 and then the SVHN test images, by network."""

SPACE = Space("image", (32, 32, 3))
TEST_COUNT = 2_000
MUTATION_RATES = (0.1, 0.3)
RUNS = ("gated", *(f"background={rate}" for rate in MUTATION_RATES), "flow", "general")
GENERAL_TIME_FRACTION = 0.2


def fit_model(model: Model, images: Batch, training: Training) -> Model:
    """Fit `model`, and print its step count, which a time limit or early stopping determines."""
    update = TrainingState.apply_gradients
    with patch.object(TrainingState, "apply_gradients", autospec=True, side_effect=update) as spy:
        fitted = model.fit(images, SPACE, training)
    print(f"{training.task}: {spy.call_count} steps on {len(images)} images", flush=True)
    return fitted


def execute_run(name: str, data_directory: Path, seconds: float) -> Statistics:
    images = load_images(data_directory, "cifar10_train")
    training, flow = Training(seconds=seconds, task=name), Flow(preset="large")
    if name == "general":
        general_images = load_images(data_directory, "cifar100_test")
        general_training = replace(training, seconds=GENERAL_TIME_FRACTION * seconds)
        models = {name: fit_model(flow, general_images, general_training)}
        for weight in (0, 1):
            tuning = Training(
                seconds=(1 - GENERAL_TIME_FRACTION) * seconds / 2,
                fine_tuning=FineTuningConfig(models[name], general_images, weight),
                task=f"tuned={weight}",
            )
            models[tuning.task] = fit_model(flow, images, tuning)
    else:
        if rate := name.partition("=")[2]:
            training = replace(training, perturb=partial(mutate_pixels, rate=float(rate)))
        model = flow if name == "flow" else PixelCnn(preset="large", architecture="gated")
        models = {name: fit_model(model, images, training)}
    tests = [load_images(data_directory, f"{x}_test")[:TEST_COUNT] for x in ("cifar10", "svhn")]
    return {
        key: model.statistics(
            np.concatenate(tests), ["log_prob", *(["scales"] if isinstance(model, Flow) else [])]
        )
        for key, model in models.items()
    }


def print_results(statistics: Statistics) -> None:
    log_probs = {name: values["log_prob"] for name, values in statistics.items()}
    for name, log_prob in log_probs.items():
        bits = log_prob.reshape(2, -1).mean(1) / -(np.prod(SPACE.shape) * np.log(2))
        scores = {"likelihood": -log_prob}
        if name.startswith("background") and "gated" in log_probs:
            scores["background-ratio"] = log_prob - log_probs["gated"]
        if "scales" in statistics[name]:
            scores["last-scale"] = -statistics[name]["scales"][:, -1]
            if name != "general" and "general" in log_probs:
                scores["general-ratio"] = log_probs["general"] - log_prob
        results = (f"{key} {auroc(*values.reshape(2, -1)):.3f}" for key, values in scores.items())
        print(f"{name}: {bits[0]:.2f} / {bits[1]:.2f} bits/dim", *results, sep=", ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=float, default=500)
    parser.add_argument("--run", nargs="+", choices=RUNS, default=RUNS)
    arguments = parser.parse_args()
    execute = partial(execute_run, data_directory=arguments.data, seconds=arguments.seconds)
    with ProcessPoolExecutor(len(arguments.run), get_context("spawn")) as pool:
        results = pool.map(execute, arguments.run)
        print_results({name: values for result in results for name, values in result.items()})


if __name__ == "__main__":
    main()
