"""Correction of small changes in exposure and position, which are not defects."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from oddbits.core.space import Array, Batch
from oddbits.core.stored import Stored
from oddbits.numerics.blocks import map_blocks
from oddbits.numerics.resampling import blur_map, resize_planes

PHOTO_BLOCK_SIZE = 2
MAX_GAIN = 1.12
MAX_SHIFT_FRACTION = 0.03
"""The largest translation that is corrected, as a fraction of the longer side."""
MAX_TEMPLATE_IMAGE_COUNT = 64
TEMPLATE_SIGMA = 1.5
"""In pixels. Without the blur, a training image would match its own noise in the template."""
MIN_ALIGNED_SIMILARITY = 0.3
"""The mean cosine between two images' coarse gradients above which the images are aligned."""


@dataclass(eq=False)
class Normalizer(Stored, tag="photo-normalizer"):
    """Scales each image to the training brightness, and registers it to the training position.

    Both corrections are bounded, so a larger change still reaches the models.
    """

    brightness: float
    """The median of the training images' mean pixel values."""
    template: Array | None
    """The H×W mean of the registered images, or None if their content has no fixed position."""
    exemplar: Array | None = None
    """The border of a training image, which fills the strip that registration leaves empty."""

    @classmethod
    def fit(cls, batch: Batch) -> Self:
        """Fit on N×H×W×C images."""
        images = batch[:: -(-len(batch) // MAX_TEMPLATE_IMAGE_COUNT)]
        normalizer = cls(float(np.median([image.mean() for image in images])), None)
        if _compute_gradient_similarity(images) > MIN_ALIGNED_SIMILARITY:
            for _ in range(2):
                template = normalizer.apply(images).mean((0, 3), np.float32)
                normalizer = replace(normalizer, template=blur_map(template, TEMPLATE_SIGMA))
            offsets = [np.abs(normalizer.estimate_shift(image)[0]).sum() for image in images]
            normalizer.exemplar = normalizer.apply(images[[np.argmin(offsets)]])[0]
            width = int(MAX_SHIFT_FRACTION * max(batch.shape[1:3])) + 1
            normalizer.exemplar[width:-width, width:-width] = 0  # Not stored in the model file.
        return normalizer

    def apply(self, batch: Batch) -> Batch:
        """Return the corrected images."""
        return map_blocks(self._correct_images, batch, PHOTO_BLOCK_SIZE)

    def _correct_images(self, batch: Batch) -> Batch:
        output = np.empty_like(batch)
        for index, image in enumerate(batch):
            down, right = shift = -self.estimate_correctable_shift(image)
            image = translate_image(image, shift)
            gain = np.clip(1 / self.estimate_exposure(image), 1 / MAX_GAIN, MAX_GAIN)
            levels = (np.arange(256) * gain).round().clip(max=255).astype(np.uint8)
            output[index] = levels.take(image)
            if self.exemplar is not None:
                rows, columns = (slice(n, None) if n < 0 else slice(n) for n in (down, right))
                output[index, rows] = self.exemplar[rows]
                output[index, :, columns] = self.exemplar[:, columns]
        return output

    def estimate_exposure(self, image: Array) -> float:
        """Return the image's brightness as a multiple of the training brightness."""
        return (float(image.mean()) + 0.1) / (self.brightness + 0.1)

    def estimate_shift(self, image: Array) -> tuple[Array, float]:
        """Return the (down, right) translation from the template in pixels, and the match.

        The translation maximises the correlation of the gradients. The match is that correlation
        as a multiple of the template's own, which is about 1 if the image shows the same object.
        """
        if self.template is None:
            return np.zeros(2, int), 0.0
        spectrum, self_correlation = self._matched_filter
        shape = np.array(self.template.shape)
        grey = np.moveaxis(image, 2, 0).astype(np.float32, order="C").mean(0)
        correlation = np.fft.irfft2(np.fft.rfft2(grey) * spectrum, self.template.shape)
        peak = np.array(np.unravel_index(correlation.argmax(), correlation.shape))
        match = correlation.max() / self_correlation / self.estimate_exposure(image)
        return (peak + shape // 2) % shape - shape // 2, float(match)

    def estimate_correctable_shift(self, image: Array) -> Array:
        """Return the translation that `apply` reverses, which is zero if it is too large."""
        shift, _ = self.estimate_shift(image)
        return shift * (np.abs(shift).max() <= MAX_SHIFT_FRACTION * max(image.shape[:2]))

    @cached_property
    def _matched_filter(self) -> tuple[Array, float]:
        """The conjugate spectrum of the template's negative Laplacian, without its border."""
        assert self.template is not None
        margins = np.ceil(MAX_SHIFT_FRACTION * np.array(self.template.shape)).astype(int) + 1
        mask = np.zeros_like(self.template)
        mask[margins[0] : -margins[0], margins[1] : -margins[1]] = 1
        kernel = -sum(
            np.gradient(mask * np.gradient(self.template, axis=axis), axis=axis) for axis in (0, 1)
        )
        return np.fft.rfft2(kernel).conj(), float((kernel * self.template).sum()) + 1e-6


def translate_image(image: Array, shift: Array) -> Array:
    """Move the content by (down, right) pixels, repeating the edge values."""
    for axis, offset in enumerate(shift):
        if offset:
            image = image.take(np.arange(image.shape[axis]) - offset, axis, mode="clip")
    return image


def _compute_gradient_similarity(images: Batch) -> float:
    """Return the mean cosine between the gradients of two different images, at 32×32 pixels."""
    planes = np.array([resize_planes(image, (32, 32)).mean(2) for image in images])
    gradients = np.hstack([np.diff(planes, axis=axis).reshape(len(images), -1) for axis in (1, 2)])
    gradients /= np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-6
    cosines = gradients @ gradients.T
    return float((cosines.sum() - cosines.trace()) / max(len(images) * (len(images) - 1), 1))
