"""The photo kind of format 3, which corrects small changes of exposure and position."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oddbits.core.finding import Finding
from oddbits.core.kind import AnomalyMap, Chunk
from oddbits.core.model import Model
from oddbits.core.space import Array, Batch
from oddbits.core.stored import Stored
from oddbits.kinds.photo.explanations import describe_exposure, describe_shift
from oddbits.kinds.photo.kind import LargeImages
from oddbits.numerics.blocks import map_blocks
from oddbits.numerics.resampling import resize_map
from oddbits.store.legacy.photo_models import LegacyPatchModel

PHOTO_BLOCK_SIZE = 2
MAX_GAIN = 1.12
MAX_SHIFT_FRACTION = 0.03
"""The largest translation that is corrected, as a fraction of the longer side."""
MIN_TEMPLATE_MATCH = 0.5


@dataclass(eq=False)
class Normalizer(Stored, tag="legacy.photos.normalizer"):
    """Scales each image to the training brightness, and registers it to the training position."""

    brightness: float
    """The median of the training images' mean pixel values."""
    template: Array | None
    """The H×W mean of the registered images, or None if their content has no fixed position."""
    exemplar: Array | None = None
    """The border of a training image, which fills the strip that registration leaves empty."""

    def apply(self, batch: Batch) -> Batch:
        """Return the corrected images."""
        return map_blocks(self._correct_images, batch, PHOTO_BLOCK_SIZE)

    def _correct_images(self, batch: Batch) -> Batch:
        output = np.empty_like(batch)
        for index, image in enumerate(batch):
            down, right = shift = -self.estimate_correctable_shift(image)
            image = _translate_image(image, shift)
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

        The translation maximizes the correlation of the gradients. The match is that correlation
        as a multiple of the template's own, which is about 1 if the image shows the same object.
        """
        if self.template is None:
            return np.zeros(2, int), 0.0
        spectrum, self_correlation = self._matched_filter
        shape = np.array(self.template.shape)
        gray = np.moveaxis(image, 2, 0).astype(np.float32, order="C").mean(0)
        correlation = np.fft.irfft2(np.fft.rfft2(gray) * spectrum, self.template.shape)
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


def _translate_image(image: Array, shift: Array) -> Array:
    """Move the content by (down, right) pixels, repeating the edge values."""
    for axis, offset in enumerate(shift):
        if offset:
            image = image.take(np.arange(image.shape[axis]) - offset, axis, mode="clip")
    return image


@dataclass(eq=False, kw_only=True)
class LegacyPhotos(LargeImages, tag="legacy.photos.kind"):
    """Every model takes the output of `normalizer`."""

    normalizer: Normalizer

    def prepare_batch(self, batch: Batch, model: Model | None = None) -> Batch:
        if isinstance(model, LegacyPatchModel):
            return self.normalizer.apply(batch)
        if batch.shape[1:] == tuple(self.shape):
            return batch
        return super().prepare_batch(self.normalizer.apply(batch))

    def describe_capture(self, pixels: Array, shape: tuple[int, int]) -> list[Finding]:
        exposure = self.normalizer.estimate_exposure(pixels)
        findings = [] if 1 / MAX_GAIN < exposure < MAX_GAIN else [describe_exposure(exposure)]
        shift, match = self.normalizer.estimate_shift(pixels)
        is_corrected = (shift == self.normalizer.estimate_correctable_shift(pixels)).all()
        if match > MIN_TEMPLATE_MATCH and not is_corrected:
            findings.append(describe_shift(shift / pixels.shape[:2] * shape))
        return findings

    def align_maps(self, chunk: Chunk, rows: Array, maps: Array) -> list[AnomalyMap]:
        aligned = []
        for item in super().align_maps(chunk, rows, maps):
            shift = self.normalizer.estimate_correctable_shift(item.pixels) / self.working_shape
            values = resize_map(item.values, item.values.shape, offsets=shift)
            aligned.append(replace(item, values=values))
        return aligned
