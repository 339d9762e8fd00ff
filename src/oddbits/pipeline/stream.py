"""The scoring loop that every entry point calls."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from oddbits.core.device import get_device_name, use_device
from oddbits.core.kind import Chunk
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.numerics.threads import iter_parallel
from oddbits.pipeline.fitted import FittedDetector

MIN_OVERLAPPED_COUNT = 10_000
CONCURRENT_CHUNK_COUNT = 2
"""One chunk at a time would leave cores idle during its serial steps."""

type Summarizer = Callable[[FittedDetector, Chunk, Result], Any]
"""Reduces a scored chunk to a small value. It runs on the worker, so it must be picklable."""


class ChunkResult(NamedTuple):
    result: Result
    summary: Any
    """The value of the `Summarizer`, or None without one. With `localize`, the chunk's maps."""


@dataclass(frozen=True)
class ChunkScorer:
    """The picklable function that an executor applies to each chunk."""

    fitted: FittedDetector
    alpha: float
    preview_count: int = 0
    summarize: Summarizer | None = None
    localize: bool = False
    device: str = field(default_factory=get_device_name)
    """The caller's selection, which another thread or process does not inherit."""

    def __call__(self, chunk: Chunk) -> ChunkResult:
        with use_device(self.device):
            if self.localize:
                evidence = self.fitted.compute_evidence(chunk.batch) if len(chunk.batch) else {}
                result = self.fitted.score_chunk(chunk, self.alpha, self.preview_count, evidence)
                return ChunkResult(result, self.fitted.localize_chunk(chunk, evidence))
            result = self.fitted.score_chunk(chunk, self.alpha, self.preview_count)
            summary = self.summarize(self.fitted, chunk, result) if self.summarize else None
        return ChunkResult(result, summary)


type Executor = Callable[[ChunkScorer, Any, ReadOptions], Iterator[ChunkResult]]
"""Reads the data, applies the scorer to each chunk, and yields the results in input order."""


def run_locally(
    scorer: ChunkScorer,
    data: Any,
    options: ReadOptions,
    min_overlapped_count: int = MIN_OVERLAPPED_COUNT,
) -> Iterator[ChunkResult]:
    """Score in this process.

    For a file, or at least `min_overlapped_count` samples in memory, other threads score during
    reading. Reading ahead in a pipe would delay each result until the next line arrives.
    """
    fitted = scorer.fitted
    chunks = fitted.read(data, options)
    is_file = isinstance(data, str | os.PathLike) and Path(data).is_file()
    reads_ahead = is_file or _count_samples(data) >= min_overlapped_count
    first_chunks = list(islice(chunks, 2 if reads_ahead else 0))
    chunks = chain(first_chunks, chunks)
    if len(first_chunks) < 2:
        yield from map(scorer, chunks)
    else:
        # A model other than the default may be the user's, which need not be thread-safe.
        worker_count = CONCURRENT_CHUNK_COUNT if fitted.model == fitted.kind.model else 1
        yield from iter_parallel(scorer, chunks, worker_count)


def _count_samples(data: Any) -> int:
    """Return the length of a list, an array or a data frame in memory, and otherwise 0."""
    shape = (len(data),) if isinstance(data, list) else getattr(data, "shape", ())
    return shape[0] if shape and isinstance(shape[0], int) else 0


def score_stream(
    fitted: FittedDetector,
    data: Any,
    options: ReadOptions,
    alpha: float,
    *,
    preview_count: int = 0,
    summarize: Summarizer | None = None,
    localize: bool = False,
    executor: Executor = run_locally,
) -> Iterator[ChunkResult]:
    """Score `data` chunk by chunk, in input order and in constant memory.

    Args:
        fitted: The detector.
        data: Any input that the detector's kind can read.
        options: How to read it.
        alpha: Samples with p ≤ `alpha` are flagged and explained.
        preview_count: The maximum number of previews in each chunk.
        summarize: A function whose value accompanies each chunk's result.
        localize: Whether the result of `localize_chunk` accompanies it instead.
        executor: Where the chunks are scored.
    """
    return executor(ChunkScorer(fitted, alpha, preview_count, summarize, localize), data, options)


def score_all(fitted: FittedDetector, data: Any, options: ReadOptions, alpha: float) -> Result:
    """Return the concatenated results of `score_stream`, in input order."""
    results = [result for result, _ in score_stream(fitted, data, options, alpha)]
    return Result.concatenate(results).restore_input_order()
