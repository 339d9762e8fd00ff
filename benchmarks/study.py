"""Run the experiments of docs/benchmarks/study.md, and draw their figures.

    python benchmarks/study.py DATA [EXPERIMENT ...] [--figures DIRECTORY]

Only `representations` and `split` read DATA, which contains
images/{fashion,mnist,cifar10,svhn}_{train,test}.npz.
"""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from images import load_images
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats
from sklearn.mixture import GaussianMixture

from oddbits import Detector
from oddbits.core.space import Array
from oddbits.information import bound_terms, decompose, failure_bounds, ratio_identity
from oddbits.numerics.ranking import auroc

BLUE, ORANGE, GREY = "#2166ac", "#e08214", "#777777"
SAMPLE_COUNT = 20_000
SEEDS = range(3)
FIGURE_DIRECTORY = Path(__file__).parents[1] / "docs/figures"


def sample_gaussian(scale: float, dimension: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).normal(0, scale, (SAMPLE_COUNT, dimension))


def compute_log_prob(points: Array, mean: Array | float = 0, scale: Array | float = 1) -> Array:
    """Return the log-density of each row under a diagonal Gaussian."""
    return stats.norm.logpdf(points, mean, scale).sum(1)


def draw_histograms(axes: Axes, inliers: Array, outliers: Array) -> None:
    bins = np.linspace(*np.quantile([inliers, outliers], [0.001, 1]), 70)
    axes.hist(inliers, bins, density=True, color=BLUE, alpha=0.7, label="inliers")
    axes.hist(outliers, bins, density=True, color=ORANGE, alpha=0.7, label="outliers")
    axes.set(xlabel="log-likelihood (nats)", yticks=[])


def plot_perfect_model(axes: Axes, data_directory: Path) -> None:
    """A perfect model gives narrower data a higher likelihood"""
    inliers = compute_log_prob(sample_gaussian(1, 16))
    outliers = compute_log_prob(sample_gaussian(0.5, 16, 1))
    draw_histograms(axes, inliers, outliers)
    print(f"AUROC {auroc(-inliers, -outliers):.4f}, exactly {stats.f.cdf(0.25, 16, 16):.4f}")
    points = sample_gaussian(0.5, 2)
    print("2-D:", decompose(points, compute_log_prob(points)))


def plot_bounds(axes: Axes, data_directory: Path) -> None:
    """The failure rate approaches 1 as the dimension grows"""
    dimensions = 2 ** np.arange(10)
    bounds = [
        failure_bounds(
            compute_log_prob(sample_gaussian(1, dimension)),
            compute_log_prob(sample_gaussian(0.8, dimension, 1)),
        )
        for dimension in dimensions
    ]
    axes.plot(dimensions, stats.f.sf(0.64, dimensions, dimensions), color=GREY, label="exact rate")
    axes.plot(dimensions, [bound.observed for bound in bounds], "o", color=GREY, label="observed")
    axes.plot(dimensions, [bound.cantelli for bound in bounds], color=ORANGE, label="Cantelli")
    axes.plot(dimensions, [bound.chebyshev for bound in bounds], color=BLUE, label="Chebyshev")
    axes.set(xscale="log", xlabel="dimension", ylabel="pairs with a more likely outlier")
    for dimension, bound in zip(dimensions, bounds, strict=True):
        print(f"D={dimension}: {bound.chebyshev:.3f} ≤ {bound.cantelli:.3f} ≤ {bound.observed:.3f}")


def plot_ratio(axes: Axes, data_directory: Path) -> None:
    """A ratio cancels the entropy and keeps the divergence"""
    scales = np.geomspace(0.25, 2, 13)
    reference = stats.multivariate_t(np.zeros(16), df=0.5)
    inliers, *outlier_sets = (
        (compute_log_prob(points), reference.logpdf(points))
        for points in (sample_gaussian(1, 16, 1), *(sample_gaussian(scale, 16) for scale in scales))
    )
    entropies = 16 * stats.norm(scale=scales).entropy()
    results = [ratio_identity(inliers, *pair) for pair in zip(outlier_sets, entropies, strict=True)]
    likelihood_gaps = [log_prob.mean() - inliers[0].mean() for log_prob, _ in outlier_sets]
    ratio_gaps = [result.other.value - result.normal.value for result in results]
    axes.plot(scales, likelihood_gaps, color=BLUE, label="log-likelihood")
    axes.plot(scales, ratio_gaps, color=ORANGE, label="log ratio")
    axes.plot(scales, 8 * (1 + 2 * np.log(scales) - scales**2), ":", color=GREY, label="−KL")
    axes.set(xlabel="scale of the outliers", ylabel="outlier mean − inlier mean (nats)")
    for scale, result, (log_prob, _) in list(zip(scales, results, outlier_sets, strict=True))[::4]:
        raw_auroc = auroc(-inliers[0], -log_prob)
        print(f"s={scale:.2f}: AUROC {raw_auroc:.3f}, ratio {result.auroc:.3f}; {result.condition}")


def plot_typicality(axes: Axes, data_directory: Path) -> None:
    """Different distributions with the same mean log-likelihood"""
    inliers = compute_log_prob(sample_gaussian(1, 16))
    training, test = (sample_gaussian(0.5, 16, seed) + np.sqrt(0.75) for seed in (1, 2))
    outliers = compute_log_prob(test)
    draw_histograms(axes, inliers, outliers)
    mean = inliers.mean()
    print(f"means {mean:.2f} and {outliers.mean():.2f}")
    print(f"typicality AUROC {auroc(abs(inliers - mean), abs(outliers - mean)):.3f}")
    print(bound_terms(outliers, compute_log_prob(test, training.mean(0), training.std(0))))


def plot_reparametrisation(axes: Axes, data_directory: Path) -> None:
    """A change of variable reorders likelihoods, but not ratios"""
    datasets = sample_gaussian(1, 1)[:, 0], sample_gaussian(0.4, 1, 1)[:, 0] - 1.5
    log_jacobians = {"x": np.zeros_like, "exp(x)": lambda x: x, "Φ(x)": stats.norm.logpdf}
    raw_aurocs, ratio_aurocs = [], []
    for name, log_jacobian in log_jacobians.items():
        model, reference = (
            [stats.norm.logpdf(x, scale=scale) - log_jacobian(x) for x in datasets]
            for scale in (1, 2)
        )
        raw_aurocs.append(auroc(-model[0], -model[1]))
        ratio_aurocs.append(ratio_identity(*zip(model, reference, strict=True)).auroc)
        print(f"{name}: AUROC {raw_aurocs[-1]:.3f}, ratio {ratio_aurocs[-1]:.3f}")
    positions = np.arange(len(log_jacobians))
    axes.bar(positions - 0.2, raw_aurocs, 0.4, color=BLUE, label="raw likelihood")
    axes.bar(positions + 0.2, ratio_aurocs, 0.4, color=ORANGE, label="ratio")
    axes.set_xticks(positions, list(log_jacobians))
    axes.set(ylim=(0, 1.15), ylabel="AUROC")


def plot_misfit(axes: Axes, data_directory: Path) -> None:
    """With disjoint supports, a finite KL is due to model error"""
    rng = np.random.default_rng(0)

    def sample_annulus(inner_radius: float, outer_radius: float) -> Array:
        radii = np.sqrt(rng.uniform(inner_radius**2, outer_radius**2, (5_000, 1)))
        angles = rng.uniform(0, 2 * np.pi, 5_000)
        return radii * np.column_stack([np.cos(angles), np.sin(angles)])

    training, inliers = sample_annulus(0.9, 1.1), sample_annulus(0.9, 1.1)
    outliers = sample_annulus(0, 0.3)
    component_counts, inlier_kls, outlier_kls = [1, 2, 3, 4, 6, 8, 16], [], []
    for count in component_counts:
        log_prob = GaussianMixture(count, random_state=0).fit(training).score_samples
        inlier_kls.append(decompose(inliers, log_prob(inliers)).kl.value)
        outlier_kls.append(decompose(outliers, log_prob(outliers)).kl.value)
        print(
            f"{count} Gaussians: KL {inlier_kls[-1]:.2f} and {outlier_kls[-1]:.1f},",
            f"AUROC {auroc(-log_prob(inliers), -log_prob(outliers)):.3f}",
        )
    axes.plot(component_counts, outlier_kls, "o-", color=ORANGE, label="outliers: an inner disc")
    axes.plot(component_counts, inlier_kls, "o-", color=BLUE, label="inliers: a ring")
    axes.set(yscale="log", xlabel="Gaussians in the model", ylabel="KL to the model (nats)")


def downsample_images(images: Array, factor: int) -> Array:
    count, height, width = images.shape[:3]
    blocks = images.reshape(count, height // factor, factor, width // factor, factor, -1)
    return blocks.mean((2, 4)).round().astype(np.uint8)


def plot_representations(axes: Axes, data_directory: Path) -> None:
    """Raw likelihood with fewer bits or pixels"""
    transforms: dict[str, Callable[[Array], Array]] = {
        "original": lambda images: images,
        "4 bits": lambda images: images >> 4,
        "2 bits": lambda images: images >> 6,
        "1 bit": lambda images: images >> 7,
        "½ side": lambda images: downsample_images(images, 2),
        "¼ side": lambda images: downsample_images(images, 4),
    }
    positions = np.arange(len(transforms))
    for task, shift, color in [("fashion→mnist", -0.2, BLUE), ("cifar10→svhn", 0.2, ORANGE)]:
        names = task.split("→")
        training = load_images(data_directory, f"{names[0]}_train")[:10_000]
        test_sets = [load_images(data_directory, f"{name}_test")[:2_000] for name in names]
        aurocs = []
        for name, transform in transforms.items():
            detector = Detector(method="likelihood", steps=600).fit(transform(training))
            inliers, outliers = (detector.assess(transform(test)).model_bits for test in test_sets)
            aurocs.append(auroc(inliers, outliers))
            print(
                f"{task} {name}: {inliers.mean():.2f} and {outliers.mean():.2f} bits/dim,",
                f"AUROC {aurocs[-1]:.3f}",
            )
        axes.bar(positions + shift, aurocs, 0.4, color=color, label=task)
    axes.axhline(0.5, color=GREY, linestyle=":", label="chance")
    axes.set_xticks(positions, list(transforms))
    axes.set(ylim=(0, 1), ylabel="AUROC of raw likelihood")


def plot_split(axes: Axes, data_directory: Path) -> None:
    """The outliers' code length as entropy plus KL divergence"""
    tasks = ["fashion→mnist", "mnist→fashion", "cifar10→svhn", "svhn→cifar10"]
    means = np.array([measure_decomposition(data_directory, task) for task in tasks])
    inlier_bits, entropy, kl = means.T[:3]
    axes.barh(tasks, entropy, 0.6, color=BLUE, label="entropy, at most")
    axes.barh(tasks, kl, 0.6, entropy, color=ORANGE, label="KL, at least")
    axes.plot(inlier_bits, tasks, "k|", markersize=30, label="inliers")
    axes.invert_yaxis()
    axes.set(xlabel="bits per dimension", xlim=(0, 6))


def measure_decomposition(data_directory: Path, task: str) -> Array:
    """Print the figures of `diagnose` over `SEEDS`, and return their means."""
    inlier_name, outlier_name = task.split("→")
    training = load_images(data_directory, f"{inlier_name}_train")
    outliers = load_images(data_directory, f"{outlier_name}_test")
    runs = []
    for seed in SEEDS:
        detector = Detector(method="likelihood", random_state=seed).fit(training)
        diagnosis = detector.diagnose(outliers).to_dict()
        runs.append(
            {"inliers": diagnosis["normal"]["cross_entropy"]}
            | {key: diagnosis["other"][key] for key in ("entropy_upper", "kl_lower")}
            | {key: diagnosis[key] for key in ("failure_lower_bound", "likelihood_auroc")}
        )
    values = np.array([list(run.values()) for run in runs], float)
    print(task, "condition", diagnosis["ratio"]["condition"])
    for name, column in zip(runs[0], values.T, strict=True):
        print(f"  {name} {column.mean():.3f} ({column.min():.3f} to {column.max():.3f})")
    return values.mean(0)


EXPERIMENTS = {
    "perfect-model": plot_perfect_model,
    "bounds": plot_bounds,
    "ratio": plot_ratio,
    "typicality": plot_typicality,
    "reparametrisation": plot_reparametrisation,
    "misfit": plot_misfit,
    "representations": plot_representations,
    "split": plot_split,
}


def run_experiments(names: Iterable[str], data_directory: Path, figure_directory: Path) -> None:
    """Print each experiment's figures and save its plot, whose title is its docstring."""
    figure_directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        print(f"== {name}", flush=True)
        figure = Figure((6, 3.3), dpi=100, layout="constrained")
        axes = figure.subplots()
        EXPERIMENTS[name](axes, data_directory)
        axes.set_title(EXPERIMENTS[name].__doc__, loc="left", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, markerscale=0.5)
        figure.savefig(figure_directory / f"study-{name}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("experiments", nargs="*", choices=EXPERIMENTS)
    parser.add_argument("--figures", type=Path, default=FIGURE_DIRECTORY)
    arguments = parser.parse_args()
    run_experiments(arguments.experiments or EXPERIMENTS, arguments.data, arguments.figures)
