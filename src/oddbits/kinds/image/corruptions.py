"""Image corruptions. Some lower the entropy and some raise it, so that both are detected."""

import io
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

from oddbits.core.kind import Corruption
from oddbits.core.space import Array, Batch
from oddbits.io.images.color import to_pil_image

type BatchTransform = Callable[[Batch, Generator], Batch]

MARK_CONTRAST = 50
"""The change in the pixel values of a scratch or a spot."""


def _apply_per_image(transform: Callable[[Image.Image, Generator], Image.Image]) -> BatchTransform:
    def apply(batch: Batch, rng: Generator) -> Batch:
        outputs = (np.asarray(transform(to_pil_image(pixels), rng)) for pixels in batch)
        return np.stack([np.atleast_3d(pixels) for pixels in outputs])

    return apply


def _sample_strengths(batch: Batch, rng: Generator, low: float, high: float) -> Array:
    return rng.uniform(low, high, (len(batch), 1, 1, 1)).astype(np.float32)


def _round_to_uint8(values: Array) -> Batch:
    return values.round().clip(0, 255).astype(np.uint8)


@_apply_per_image
def blur(image: Image.Image, rng: Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.6, 2.0)))


@_apply_per_image
def zoom(image: Image.Image, rng: Generator) -> Image.Image:
    size = np.array(image.size)
    crop_size = size / rng.uniform(1.3, 3.0)
    corner = rng.uniform(0, size - crop_size)
    return image.resize(image.size, Image.Resampling.BILINEAR, (*corner, *(corner + crop_size)))


@_apply_per_image
def compress_jpeg(image: Image.Image, rng: Generator) -> Image.Image:
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=int(rng.integers(5, 40)))
    return Image.open(encoded)


@_apply_per_image
def rotate(image: Image.Image, rng: Generator) -> Image.Image:
    return image.rotate(rng.uniform(25, 335), Image.Resampling.BILINEAR)


@_apply_per_image
def pixelate(image: Image.Image, rng: Generator) -> Image.Image:
    return image.reduce(int(rng.integers(2, 5))).resize(image.size, Image.Resampling.NEAREST)


@_apply_per_image
def sharpen(image: Image.Image, rng: Generator) -> Image.Image:
    radius, percent = rng.uniform(0.6, 2), int(rng.integers(80, 300))
    return image.filter(ImageFilter.UnsharpMask(radius, percent, 0))


@_apply_per_image
def _zoom_out(mosaic: Image.Image, rng: Generator) -> Image.Image:
    width, height = np.array(mosaic.size) * rng.uniform(0.65, 1)
    size = mosaic.width // 2, mosaic.height // 2
    return mosaic.resize(size, Image.Resampling.BICUBIC, (0, 0, width, height))


def build_mosaic(batch: Batch, rng: Generator) -> Batch:
    """Tile each image with three others in a 2×2 grid, then crop and scale to the input size."""
    rows = [np.concatenate([np.roll(batch, n, 0), np.roll(batch, n + 1, 0)], 2) for n in (0, 2)]
    return _zoom_out(np.concatenate(rows, 1), rng)


def increase_contrast(batch: Batch, rng: Generator) -> Batch:
    offset = batch.max((1, 2), keepdims=True) * _sample_strengths(batch, rng, 0.15, 0.35)
    pivot = batch.mean((1, 2), np.float32, keepdims=True) / 2 + offset
    return _round_to_uint8(pivot + (batch - pivot) * _sample_strengths(batch, rng, 1.8, 6))


def apply_mixup(batch: Batch, rng: Generator) -> Batch:
    weight = _sample_strengths(batch, rng, 0.3, 0.5)
    return _round_to_uint8(batch * (1 - weight) + np.roll(batch, 1, 0) * weight)


def posterise(batch: Batch, rng: Generator) -> Batch:
    step = 255 / _sample_strengths(batch, rng, 1, 12).round()
    return _round_to_uint8((batch / step).round() * step)


def reduce_contrast(batch: Batch, rng: Generator) -> Batch:
    mean = batch.mean((1, 2), np.float32, keepdims=True)
    return _round_to_uint8(mean + (batch - mean) * _sample_strengths(batch, rng, 0.15, 0.6))


def add_noise(batch: Batch, rng: Generator) -> Batch:
    noise = rng.standard_normal(batch.shape, np.float32)
    return _round_to_uint8(batch + noise * _sample_strengths(batch, rng, 4, 30))


def fill_constant(batch: Batch, rng: Generator) -> Batch:
    return _round_to_uint8(np.broadcast_to(_sample_strengths(batch, rng, 0, 255), batch.shape))


def mutate_pixels(batch: Batch, rng: Generator, rate: float = 0.02) -> Batch:
    random_values = rng.integers(256, size=batch.shape, dtype=np.uint8)
    return np.where(rng.random(batch.shape, np.float32) < rate, random_values, batch)


def apply_cutout(batch: Batch, rng: Generator) -> Batch:
    output = batch.copy()
    half = np.maximum(np.array(batch.shape[1:3]) // 2, 1)
    for image in output:
        top, left = rng.integers(half + 1)
        image[top : top + half[0], left : left + half[1]] = rng.integers(256)
    return output


def swap_halves(batch: Batch, rng: Generator) -> Batch:
    return np.roll(batch, (batch.shape[1] // 2, batch.shape[2] // 2), (1, 2))


def _draw_mark(
    draw_shape: Callable[[ImageDraw.ImageDraw, Array, float, Generator], None],
) -> BatchTransform:
    """Turn a function that draws around a centre, given the image's side, into a corruption."""

    def apply(batch: Batch, rng: Generator) -> Batch:
        output, size = batch.copy(), np.array(batch.shape[2:0:-1])
        for image in output:
            mask = Image.new("1", tuple(size.tolist()))
            centre = (size * rng.uniform(0.25, 0.75, 2)).round()
            draw_shape(ImageDraw.Draw(mask), centre, np.sqrt(size.prod()), rng)
            values = image[np.asarray(mask)].astype(np.float32)
            change = MARK_CONTRAST if values.sum() < 128 * values.size else -MARK_CONTRAST
            image[np.asarray(mask)] = _round_to_uint8(values + change)
        return output

    return apply


@_draw_mark
def add_scratch(draw: ImageDraw.ImageDraw, centre: Array, side: float, rng: Generator) -> None:
    angle = rng.uniform(0, np.pi)
    offset = 0.06 * side * np.array([np.cos(angle), np.sin(angle)])
    draw.line([*(centre - offset), *(centre + offset)], 1, max(round(side / 200), 1))


@_draw_mark
def add_spot(draw: ImageDraw.ImageDraw, centre: Array, side: float, rng: Generator) -> None:
    draw.circle(centre.tolist(), max(0.015 * side, 0.5), 1)


def rotate_patch(batch: Batch, rng: Generator) -> Batch:
    """Rotate a small square by 90°: of eight random ones, that with the highest contrast."""
    output, shape = batch.copy(), np.array(batch.shape[1:3])
    side = max(round(0.06 * shape.min()), 2)
    for image in output:
        corners = rng.integers(shape - side + 1, size=(8, 2))
        patch = max((image[y : y + side, x : x + side] for y, x in corners), key=np.std)
        patch[:] = np.rot90(patch).copy()
    return output


CORRUPTIONS = (
    Corruption("blur", "simpler", blur, used_in_training=True),
    Corruption("zoom", "simpler", zoom, used_in_training=True),
    Corruption("posterise", "simpler", posterise, used_in_training=True),
    Corruption("fade", "simpler", reduce_contrast, used_in_training=True),
    Corruption("heavy JPEG", "simpler", compress_jpeg, used_in_training=True),
    Corruption("rotate", "rearranged", rotate, used_in_training=True),
    Corruption("noise", "more complex", add_noise, used_in_training=True),
    Corruption("sharpen", "more complex", sharpen, used_in_training=True),
    Corruption("crowd", "more complex", build_mosaic, used_in_training=True),
    Corruption("hard contrast", "simpler", increase_contrast, used_in_training=True),
    Corruption("double exposure", "rearranged", apply_mixup, used_in_training=True),
    Corruption("blank frame", "simpler", fill_constant, is_gross=True),
    Corruption("pixelate", "simpler", pixelate),
    Corruption("cover a quarter", "simpler", apply_cutout),
    Corruption("stray pixels", "more complex", mutate_pixels),
    Corruption("random pixels", "more complex", partial(mutate_pixels, rate=1), is_gross=True),
    Corruption("swap halves", "rearranged", swap_halves),
    Corruption("upside down", "rearranged", lambda batch, _: batch[:, ::-1].copy()),
    Corruption("negative", "rearranged", lambda batch, _: 255 - batch),
    Corruption("thin scratch", "more complex", add_scratch),
    Corruption("small spot", "more complex", add_spot),
    Corruption("rotated patch", "rearranged", rotate_patch),
)
