"""Accuracy and speed of the entropy estimators, on sources of known entropy.

python benchmarks/entropy.py [accuracy | speed]
"""

import argparse
import time

import numpy as np
from scipy import stats

from oddbits.information import bound_terms, entropy, kl_divergence

SEEDS = range(3)
GAUSSIANS = {
    "5-D, scales 0.1 to 10": np.diag([0.1, 0.5, 1, 3, 10]) ** 2,
    "5-D, correlation 0.99": 0.99 + 0.01 * np.eye(5),
    "5-D, correlation 0.9999": 0.9999 + 0.0001 * np.eye(5),
    "10-D, correlation 0.999": 0.999 + 0.001 * np.eye(10),
}


def format_range(values: list[float]) -> str:
    return f"{np.mean(values):+.3f} ({min(values):+.3f} to {max(values):+.3f})"


def measure_accuracy() -> None:
    print("Error in nats on 10,000 points: mean (range) over three seeds")
    for name, covariance in GAUSSIANS.items():
        distribution = stats.multivariate_normal(cov=covariance)
        samples = [distribution.rvs(10_000, random_state=seed) for seed in SEEDS]
        for method in ("knn", "kpn"):
            print(
                f"  {name:26}{method}",
                format_range([entropy(x, method) - distribution.entropy() for x in samples]),
            )
    pairs = [np.random.default_rng(seed).normal(size=(2, 10_000, 5)) for seed in SEEDS]
    errors = [kl_divergence(x + 0.5, y) - 5 * 0.5**2 / 2 for x, y in pairs]
    print(f"  {'5-D, means 0.5 apart':26}KL ", format_range(errors))
    print("256-D, bounds from a Gaussian fitted to 10,000 points: slack in % of the exact value")
    slack = np.array([measure_bound_slack(seed) for seed in SEEDS])
    print("  entropy", format_range(list(slack[:, 0])), " KL", format_range(list(slack[:, 1])))


def measure_bound_slack(seed: int, dimensions: int = 256) -> tuple[float, float]:
    lags = np.abs(np.subtract.outer(np.arange(dimensions), np.arange(dimensions)))
    source, model = (stats.multivariate_normal(cov=rho**lags) for rho in (0.8, 0.0))
    training, test = source.rvs((2, 10_000), random_state=seed)
    fitted = stats.multivariate_normal(training.mean(0), np.cov(training.T))
    terms = bound_terms(model.logpdf(test), fitted.logpdf(test))
    kl = model.entropy() - source.entropy()  # the two distributions have the same variances
    return 100 * (terms.entropy.at_most / source.entropy() - 1), 100 * (terms.kl.at_least / kl - 1)


def measure_speed() -> None:
    entropy(np.random.default_rng(0).normal(size=(100, 5)))
    print("k-NN entropy of n × 5 points")
    for count in (25_000, 100_000, 400_000):
        x = np.random.default_rng(0).normal(size=(count, 5))
        wall, cpu = time.perf_counter(), time.process_time()
        entropy(x)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        unit = 1e9 * cpu / (count * np.log2(count))
        print(f"  n = {count:>7,}: {wall:.2f} s, {cpu:.2f} s of CPU, {unit:.0f} ns per n log₂ n")


if __name__ == "__main__":
    parts = {"accuracy": measure_accuracy, "speed": measure_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    selected = parser.parse_args().part
    for part in [selected] if selected else parts:
        parts[part]()
