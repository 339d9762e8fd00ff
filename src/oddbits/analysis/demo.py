"""A case where raw likelihood fails and the default detector works, on scikit-learn's images."""

__lazy_modules__ = ["sklearn.datasets"]

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import Any, ClassVar

import numpy as np
from sklearn.datasets import load_digits, load_sample_image

from oddbits.analysis.check import DetectionRates
from oddbits.analysis.diagnose import Diagnosis, diagnose_dataset
from oddbits.analysis.formatting import Summary, format_percent, format_table
from oddbits.analysis.summary import ScoreSummary
from oddbits.core.errors import require_module
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.core.space import Array
from oddbits.pipeline import DetectorConfig, fit_detector

PATCH_SIZE = 16
SKY_ROW_COUNT = 155
"""These top rows of the temple photograph are mostly blank, and simpler than any digit."""
HELD_OUT_COUNT = 150
OUTLIER_COUNT = 300
EXAMPLE_COUNT = 8
LINE_WIDTH = 80


@dataclass(frozen=True)
class DemoSet:
    """A set of test images, with its detection rates and highest-scoring flagged samples."""

    name: str
    examples: Array
    rates: DetectionRates
    top_samples: Result

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "items": len(self.rates.samples),
            "model_bits": float(self.rates.samples.model_bits.mean()),
            "flagged": self.rates.detector,
            "likelihood_flagged": self.rates.likelihood,
        }


@dataclass(frozen=True, repr=False)
class Demo(Summary):
    """The result of `oddbits demo`."""

    sets: Sequence[DemoSet]
    """The held-out inliers first, and the digits last."""
    diagnosis: Diagnosis
    """The diagnosis of the digits."""
    training_count: int
    alpha: float

    next_steps: ClassVar = {
        "oddbits fit train/ -o my.oddbits": "fit on your own data",
        "oddbits score my.oddbits new/ --report new.html": "flag the outliers",
        "oddbits check my.oddbits held-out/": "find undetected corruptions",
    }
    credit: ClassVar = (
        "The photographs (CC BY 2.0, by danielbuechele and vultilion on Flickr; here cut into "
        "patches) and the digits (E. Alpaydin and C. Kaynak) come with scikit-learn."
    )

    @property
    def introduction(self) -> str:
        return (
            f"The default detector was fitted on {self.training_count:,} patches of a photograph "
            f"of a temple, then scored new images at a significance level of {self.alpha:.3g}."
        )

    @property
    def verdict(self) -> str:
        return self.diagnosis.verdict.replace("This data", "The set of digits", 1)

    def to_dict(self) -> dict[str, Any]:
        return {
            "trusted": self.training_count,
            "alpha": self.alpha,
            "sets": [test_set.to_dict() for test_set in self.sets],
            "diagnosis": self.diagnosis.to_dict(),
        }

    def __str__(self) -> str:
        rows = [["", "bits/dim", "raw likelihood flags", "oddbits flags"]]
        for row in map(DemoSet.to_dict, self.sets):
            rates = map(format_percent, (row["likelihood_flagged"], row["flagged"]))
            rows.append([f"{row['items']:,} {row['name']}", f"{row['model_bits']:.2f}", *rates])
        paragraphs = [
            fill(self.introduction, LINE_WIDTH),
            format_table(*rows),
            fill(self.verdict, LINE_WIDTH),
            f"Next:\n{format_table(*self.next_steps.items())}",
        ]
        return "\n\n".join(paragraphs)


def run_demo() -> Demo:
    """Fit the default detector on patches of a photograph, and score simpler images."""
    require_module("torch", "torch", "the demo")
    training_images, test_images = load_images()
    options = ReadOptions()
    fitted = fit_detector(training_images, DetectorConfig(), options)
    alpha, sets = fitted.resolve_alpha(), []
    for name, images in test_images.items():
        rates = DetectionRates.compute(fitted, images, None, alpha, name)
        top = ScoreSummary.compute(fitted, images, options, alpha).most_foreign
        sets.append(DemoSet(name, images[:EXAMPLE_COUNT], rates, top[top.flagged][:EXAMPLE_COUNT]))
    diagnosis = diagnose_dataset(fitted, test_images[sets[-1].name], options)
    return Demo(sets, diagnosis, len(training_images), alpha)


def load_images() -> tuple[Array, dict[str, Array]]:
    """Return the training images, and test sets by name. All are N×H×W×3 and disjoint."""
    temple = extract_patches(load_sample_image("china.jpg")[SKY_ROW_COUNT:])
    flower = extract_patches(load_sample_image("flower.jpg"))
    digits = (load_digits().images[..., None] * 255 / 16).astype(np.uint8).repeat(3, 3)
    margin = ((PATCH_SIZE - digits.shape[1]) // 2,) * 2
    return temple[HELD_OUT_COUNT:], {
        "unseen temple patches": temple[:HELD_OUT_COUNT],
        "patches of another photo": flower[:OUTLIER_COUNT],
        "handwritten digits": np.pad(digits[:OUTLIER_COUNT], [(0, 0), margin, margin, (0, 0)]),
    }


def extract_patches(image: Array) -> Array:
    """Return the non-overlapping square patches of an H×W×3 image, shuffled."""
    shape = PATCH_SIZE, PATCH_SIZE, 3
    patches = np.lib.stride_tricks.sliding_window_view(image, shape)[::PATCH_SIZE, ::PATCH_SIZE]
    return np.random.default_rng(0).permutation(patches.reshape(-1, *shape))
