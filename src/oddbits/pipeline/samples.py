"""Bounded in-memory subsamples and their scores, for analyses of a whole dataset."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from oddbits.core.counting import SampleCounter
from oddbits.core.kind import Chunk
from oddbits.core.options import ReadOptions
from oddbits.core.score import Evidence, compute_bits
from oddbits.core.segments import attach_segments, detach_segments
from oddbits.core.space import Array, Batch
from oddbits.numerics.sampling import sample_reservoir
from oddbits.pipeline.fitted import FittedDetector, clip_scores
from oddbits.pipeline.models import map_chunks


@dataclass(frozen=True)
class Subsample:
    """Encoded samples, drawn uniformly from the readable samples of an input."""

    batch: Batch
    total_count: int
    """The number of readable samples in the input."""
    error_count: int
    segments: Array | None = None
    """The segment name of each sample, if the detector has segments."""

    @classmethod
    def read(
        cls, fitted: FittedDetector, data: Any, options: ReadOptions, default_count: int
    ) -> Self:
        """Draw at most `options.sample` samples from `data`, or `default_count` if that is None."""
        max_count = options.sample or fitted.kind.limit_sample_count(default_count)
        return cls.draw(fitted.read(data, options), max_count, options.seed)

    @classmethod
    def draw(cls, chunks: Iterable[Chunk], max_count: int, seed: int) -> Self:
        """Draw at most `max_count` samples. Raise `OddbitsError` if none is readable."""
        counter = SampleCounter()

        def iterate_records() -> Iterator[Array]:
            for chunk in chunks:
                counter.add_samples(chunk.ids, chunk.errors)
                if len(chunk.batch):
                    yield attach_segments(chunk.batch, chunk.readable_segments)
            counter.validate()

        records, total_count = sample_reservoir(iterate_records(), max_count, seed, np.concatenate)
        batch, segments = detach_segments(records)
        return cls(batch, total_count, counter.error_count, segments)


@dataclass(frozen=True, repr=False)
class SampleScores:
    """Scores and code lengths of N samples. Bits are per dimension, and NaN if undefined."""

    score: Array
    model_bits: Array
    reference_bits: Array
    surprisal: Array | None
    """−log₂ p per dimension, even if it is not a code length. None without a likelihood."""

    @classmethod
    def from_evidence(cls, fitted: FittedDetector, evidence: Evidence) -> Self:
        """Build from statistics that include `score`."""
        has_likelihood = f"{fitted.model}.log_prob" in evidence
        return cls(
            evidence["score"],
            fitted.compute_bits(evidence, fitted.model),
            fitted.compute_bits(evidence, fitted.kind.reference),
            clip_scores(compute_bits(evidence, fitted.model)) if has_likelihood else None,
        )

    def __len__(self) -> int:
        return len(self.score)


def score_batch(
    fitted: FittedDetector, batch: Batch, task: str, segments: Array | None = None
) -> Evidence:
    """Return the statistics of encoded samples and their `score`. Report progress as `task`."""
    evidence = map_chunks(fitted.compute_evidence, batch, task)
    return evidence | {"score": fitted.compute_scores(batch, evidence, segments)}
