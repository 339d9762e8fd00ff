"""Corruptions of table rows: simplification, noise, and permutation of cells between rows."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.random import Generator

from oddbits.core.kind import Corruption
from oddbits.core.space import Array, Batch, Space


def _select_cells(batch: Batch, rng: Generator, allowed: Array, fraction: float = 0.0) -> Array:
    """Return a mask of one `allowed` cell in each row, plus a random `fraction` of the others."""
    draws = np.where(allowed, rng.random(batch.shape), 2.0)
    return allowed & ((draws < fraction) | (draws == draws.min(axis=1, keepdims=True)))


def _compute_quantiles(batch: Batch, fractions: Array) -> Array:
    """Return the quantiles of the finite cells of each column."""
    finite = np.isfinite(batch)
    sorted_values = np.sort(np.where(finite, batch, np.nan), axis=0)
    return np.take_along_axis(sorted_values, (fractions * finite.sum(axis=0)).astype(int), axis=0)


def _round_to_resolution(space: Space, batch: Batch, changed: Batch) -> Batch:
    """Round each change to a multiple of the resolution, so that digits do not reveal it."""
    rounded = batch + np.rint((changed - batch) / space.resolution) * space.resolution
    return np.where(np.isfinite(batch) & np.isfinite(rounded) & (space.levels == 0), rounded, batch)


@np.errstate(invalid="ignore", over="ignore")
def mutate(space: Space, batch: Batch, rng: Generator, rate: float) -> Batch:
    """Replace a fraction `rate` of cells by uniform categories and Cauchy-distributed numbers.

    If the background had the model's own tails, extreme cells would cancel out of the ratio.
    """
    low, median, high = _compute_quantiles(batch, np.array([[0.1], [0.5], [0.9]]))
    heavy_tailed = median + np.maximum(high - low, space.resolution) * rng.standard_cauchy(
        batch.shape
    )
    categories = np.floor(rng.random(batch.shape) * space.levels)
    drawn = np.where(space.levels > 0, categories, _round_to_resolution(space, batch, heavy_tailed))
    return np.where(rng.random(batch.shape) < rate, drawn, batch)


def shuffle_cells(space: Space, batch: Batch, rng: Generator, fraction: float) -> Batch:
    selected = _select_cells(batch, rng, space.levels != 1, fraction)
    return np.where(selected, rng.permuted(batch, axis=0), batch)


def join_wrong_rows(column_offsets: Sequence[int], batch: Batch, rng: Generator) -> Batch:
    """Take the columns after a random one from another row, as a join on the wrong key does."""
    splits = rng.choice(column_offsets[1:], (len(batch), 1))
    return np.where(np.arange(batch.shape[1]) >= splits, rng.permutation(batch), batch)


@np.errstate(invalid="ignore", over="ignore")
def shrink_to_median(space: Space, batch: Batch, rng: Generator) -> Batch:
    median = _compute_quantiles(batch, np.full((1, 1), 0.5))
    return _round_to_resolution(
        space, batch, median + (batch - median) * rng.uniform(0, 0.3, (len(batch), 1))
    )


@np.errstate(invalid="ignore", over="ignore")
def add_noise(space: Space, batch: Batch, rng: Generator) -> Batch:
    low, high = _compute_quantiles(batch, np.array([[0.1], [0.9]]))
    spread = np.maximum(high - low, space.resolution) * rng.uniform(0.2, 0.8, (len(batch), 1))
    return _round_to_resolution(space, batch, batch + spread * rng.normal(size=batch.shape))


@np.errstate(invalid="ignore", over="ignore")
def rescale_cell(space: Space, batch: Batch, rng: Generator) -> Batch:
    selected = _select_cells(batch, rng, (space.levels == 0) & np.isfinite(batch) & (batch != 0))
    factors = rng.choice([1e-3, 0.1, 10, 1e3], (len(batch), 1))
    return _round_to_resolution(space, batch, np.where(selected, batch * factors, batch))


@np.errstate(invalid="ignore", over="ignore")
def inflate_cell(space: Space, batch: Batch, rng: Generator) -> Batch:
    low, high = _compute_quantiles(batch, np.array([[0.0], [0.999]]))
    extreme = high + 1e3 * np.maximum(high - low, np.maximum(np.abs(high), space.resolution))
    selected = _select_cells(batch, rng, (space.levels == 0) & np.isfinite(batch))
    return _round_to_resolution(space, batch, np.where(selected, extreme, batch))


def zero_cells(space: Space, batch: Batch, rng: Generator) -> Batch:
    return np.where(_select_cells(batch, rng, space.levels == 0, 0.5), 0.0, batch)


def remove_cells(space: Space, batch: Batch, rng: Generator) -> Batch:
    return np.where(_select_cells(batch, rng, ~np.isnan(batch), 0.2), np.nan, batch)


def invalidate_category(space: Space, batch: Batch, rng: Generator) -> Batch:
    return np.where(_select_cells(batch, rng, space.levels > 0), np.inf, batch)


def build_corruptions(space: Space, column_offsets: Sequence[int]) -> list[Corruption]:
    """Return the corruptions that apply to `space`, given each column's first feature."""
    corruptions = [Corruption("missing cells", "simpler", partial(remove_cells, space))]
    if (space.levels == 0).any():
        corruptions += [
            Corruption("shrunk to the median", "simpler", partial(shrink_to_median, space)),
            Corruption("zeroed cells", "simpler", partial(zero_cells, space)),
            Corruption("noise", "more complex", partial(add_noise, space), used_in_training=True),
            Corruption("unit slip", "more complex", partial(rescale_cell, space)),
            Corruption("extreme cell", "more complex", partial(inflate_cell, space), is_gross=True),
        ]
    if (space.levels > 0).any():
        corruptions += [
            Corruption(
                "unseen category",
                "more complex",
                partial(invalidate_category, space),
                is_gross=True,
            )
        ]
    if (space.levels != 1).sum() > 1:
        corruptions += [
            Corruption("one cell swapped", "rearranged", partial(shuffle_cells, space, fraction=0)),
            Corruption(
                "columns shuffled", "rearranged", partial(shuffle_cells, space, fraction=1), True
            ),
        ]
    if len(column_offsets) > 1:
        join = partial(join_wrong_rows, column_offsets)
        corruptions += [Corruption("wrong join", "rearranged", join)]
    return corruptions
