"""Detection of a sample that is usual in other segments, but not in its own.

The models are shared and do not see the segment, so they accept such a sample.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from oddbits.calibration.splits import split_folds
from oddbits.core.finding import Finding
from oddbits.core.kind import Kind, TrainingSet
from oddbits.core.segments import format_segment
from oddbits.core.space import Array, Batch
from oddbits.core.stored import Stored, learned

MAX_TERM_COUNT = 2**21
"""The limit on segments × tokens, which is the size of the table in bytes."""
MAX_TOKEN_COUNT = 2**15
MIN_BIN_COUNT = 4
MAX_BIN_COUNT = 32
MAX_FEATURE_COUNT = 128
MAX_EDGE_SAMPLE_COUNT = 10_000
PSEUDOCOUNT = 0.5
NEIGHBOR_WEIGHT = 0.3
"""A count adds this fraction to the adjacent bins of a numeric feature, and so on outward."""
STEPS_PER_NAT = 16
FOLD_COUNT = 5
MIN_NAMED_FRACTION = 0.3
"""A reason names a feature if it contributes this fraction of the squared norm."""


@dataclass(eq=False)
class SegmentProfiles(Stored, tag="segment-profiles"):
    """For each segment and token, log(expected count / observed count).

    The expected count is what the token's frequency in all segments implies. A sample's statistic
    adds the Euclidean norm of its positive terms, which finds one misplaced value, to the positive
    part of their sum, which is the naive Bayes log-ratio. Tokens come from `Kind.compute_tokens`,
    or else they are the categories and the quantile bins of the drift features.
    """

    features: list[int]
    """The indices of the drift features. Empty if the kind has its own tokens."""
    edges: list[Array]
    """The upper bounds of each feature's bins. Two more bins hold higher and missing values."""
    terms: Array = learned()
    """S×T `int8` values, in steps of 1 / `STEPS_PER_NAT`."""

    @classmethod
    def cross_fit(
        cls, kind: Kind, training_set: TrainingSet, codes: Array, rows: Array
    ) -> tuple[Self, Array]:
        """Fit on samples with the segment `codes`. Also return held-out statistics of `rows`."""
        sizes = np.bincount(codes)
        max_token_count = max(MAX_TERM_COUNT // len(sizes), 1)
        profiles = cls._fit_bins(kind, training_set.batch, max_token_count)
        samples, tokens = profiles._compute_tokens(kind, training_set.batch)
        token_count = int(profiles._get_offsets()[-1]) or min(MAX_TOKEN_COUNT, max_token_count)
        cells = codes[samples] * token_count + tokens % token_count

        def fit_terms(mask: Array) -> Array:
            counts = np.bincount(cells[mask[samples]], minlength=len(sizes) * token_count)
            fold_sizes = np.bincount(codes[mask], minlength=len(sizes))
            return profiles._compute_terms(kind, counts.reshape(len(sizes), -1), fold_sizes, sizes)

        statistics = np.zeros(len(codes))
        for training_mask, fold in _split_samples(training_set, rows):
            terms = fit_terms(training_mask).ravel()[cells]
            statistics[fold] = _sum_terms(samples, terms, len(codes))[fold]
        profiles.terms = fit_terms(np.ones(len(codes), bool))
        return profiles, statistics[rows]

    def compute_statistics(self, kind: Kind, batch: Batch, codes: Array) -> Array:
        """Return each sample's statistic in nats. It is 0 in a segment without a profile."""
        return _sum_terms(*self._find_terms(kind, batch, codes), len(batch))

    def explain(self, kind: Kind, batch: Batch, codes: Array, names: Array) -> Iterator[Finding]:
        """Yield the finding of each sample, given the code and the name of its segment."""
        general = "it is usual in other segments, but rare in {segment}"
        specific = "{column} is {value}, which is usual in other segments but rare in {segment}"
        squares = np.zeros((len(batch), 1))
        if self.features:
            terms = self._find_terms(kind, batch, codes)[1].clip(0).astype(float)
            squares = terms.reshape(len(batch), -1) ** 2
        values, features = kind.compute_drift_features(batch), kind.drift_features
        for row, name in enumerate(names.tolist()):
            details = {"segment": format_segment(name)}
            if squares[row].max() <= MIN_NAMED_FRACTION * squares[row].sum():
                yield Finding("segment", general, details=details)
                continue
            index = self.features[squares[row].argmax()]
            feature, value = features[index], float(values[row, index])
            details["value"] = feature.format_value(value) if np.isfinite(value) else "missing"
            observed = details["value"] if feature.levels else value
            yield Finding("segment", specific, feature.name, observed, details=details)

    @classmethod
    def _fit_bins(cls, kind: Kind, batch: Batch, max_token_count: int) -> Self:
        if kind.compute_tokens(batch[:1]) is not None:
            return cls([], [])
        features = kind.drift_features
        indices = [index for index, feature in enumerate(features) if not feature.is_calendar]
        indices = indices[: np.clip(max_token_count // (MIN_BIN_COUNT + 1), 1, MAX_FEATURE_COUNT)]
        bin_count = np.clip(max_token_count // max(len(indices), 1), MIN_BIN_COUNT, MAX_BIN_COUNT)
        values = kind.compute_drift_features(batch[:: len(batch) // MAX_EDGE_SAMPLE_COUNT + 1])
        edges = []
        for index in indices:
            if levels := features[index].levels:
                edges.append(np.arange(min(levels, max_token_count // len(indices)), dtype=float))
            else:
                edges.append(_compute_edges(values[:, index], bin_count))
        return cls(indices, edges)

    def _get_offsets(self) -> Array:
        return np.cumsum([0, *(len(edges) + 2 for edges in self.edges)])

    def _compute_tokens(self, kind: Kind, batch: Batch) -> tuple[Array, Array]:
        """Return the sample index and the value of every token."""
        if not self.features:
            return kind.compute_tokens(batch) or (np.zeros(0, np.int64), np.zeros(0, np.int64))
        columns = kind.compute_drift_features(batch).T[self.features]
        bins = [
            np.where(np.isnan(column), len(edges) + 1, edges.searchsorted(column))
            for column, edges in zip(columns, self.edges, strict=True)
        ]
        tokens = np.column_stack(bins) + self._get_offsets()[:-1]
        return np.arange(len(batch)).repeat(len(bins)), tokens.ravel()

    def _find_terms(self, kind: Kind, batch: Batch, codes: Array) -> tuple[Array, Array]:
        samples, tokens = self._compute_tokens(kind, batch)
        segment_count, token_count = self.terms.shape
        has_profile = ((codes >= 0) & (codes < segment_count))[samples]
        return samples, self.terms[codes[samples] * has_profile, tokens % token_count] * has_profile

    def _compute_terms(self, kind: Kind, counts: Array, sizes: Array, final_sizes: Array) -> Array:
        """Scale the counts of a fold to the `final_sizes`, so that all fits have the same range."""
        counts, features = counts.astype(np.float32), kind.drift_features
        for index, (start, stop) in zip(self.features, pairwise(self._get_offsets()), strict=True):
            if not features[index].levels:
                bins = np.arange(start, stop - 1)
                counts[:, bins] = counts[:, bins] @ NEIGHBOR_WEIGHT ** abs(bins - bins[:, None])
        expected = np.outer(final_sizes * (sizes > 0), counts.sum(0) / max(sizes.sum(), 1))
        observed = counts * (final_sizes / sizes.clip(1))[:, None]
        ratios = np.log((expected + PSEUDOCOUNT) / (observed + PSEUDOCOUNT))
        return np.rint(STEPS_PER_NAT * ratios).clip(-127, 127).astype(np.int8)


def _compute_edges(values: Array, bin_count: int) -> Array:
    """Return quantiles, and points in the widest gaps, so that no bin joins two distant modes."""
    ordered = np.sort(values[np.isfinite(values)]).astype(float)
    count, ranks = len(ordered), np.arange(1, len(ordered))
    quantiles = ordered[np.arange(1, bin_count) * count // bin_count] if count else ordered
    gaps = np.diff(ordered / 2)
    rows = np.argsort(-gaps / count * np.minimum(ranks, count - ranks))[: bin_count // 16]
    points = ordered[rows, None] + gaps[rows, None] * np.array([0.5, 1, 1.5])
    return np.unique(np.r_[quantiles, points.ravel()])


def _sum_terms(samples: Array, terms: Array, sample_count: int) -> Array:
    nats = terms / STEPS_PER_NAT
    norms = np.sqrt(np.bincount(samples, nats.clip(0) ** 2, sample_count))
    return norms + np.bincount(samples, nats, sample_count).clip(0)


def _split_samples(training_set: TrainingSet, rows: Array) -> list[tuple[Array, Array]]:
    """Return pairs of a training mask and a held-out mask. The second ones cover `rows`."""
    if (times := training_set.times) is None:
        folds = split_folds(training_set.groups, FOLD_COUNT, np.random.default_rng(0))
        return [(~fold, fold) for fold in folds]
    starts = np.quantile(times[rows], np.arange(FOLD_COUNT) / FOLD_COUNT, method="lower")
    return [
        (times < start, (start <= times) & (times < stop))
        for start, stop in pairwise([*starts, np.inf])
    ]
