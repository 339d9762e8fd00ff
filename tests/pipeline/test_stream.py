from functools import partial
from threading import Event

import numpy as np
import pytest
import samples

from oddbits import Detector
from oddbits.core.kind import Chunk
from oddbits.core.options import ReadOptions
from oddbits.numerics.threads import get_thread_count, use_threads
from oddbits.pipeline import score_stream
from oddbits.pipeline.stream import run_locally

TIMEOUT_SECONDS = 60
CHUNK_COUNT = 3


def score_in_chunks(detector, data, summarize, monkeypatch):
    """Return the scores and summaries of `data`, read as `CHUNK_COUNT` chunks with two threads."""
    fitted = detector._fitted
    [chunk] = fitted.read(data, ReadOptions())
    parts = np.array_split(np.arange(len(data)), CHUNK_COUNT)
    chunks = [Chunk(rows, chunk.batch[rows]) for rows in parts]
    monkeypatch.setattr(type(fitted.kind), "read", lambda *_: iter(chunks))
    executor = partial(run_locally, min_overlapped_count=len(data))
    with use_threads(2):
        stream = score_stream(
            fitted, data, ReadOptions(), 0, summarize=summarize, executor=executor
        )
        results, summaries = zip(*stream, strict=True)
    return np.concatenate([result.score for result in results]), summaries


@pytest.mark.parametrize("kind", ["dna", "text", "table"])
def test_concurrent_chunks_keep_their_order_and_scores(kind, monkeypatch):
    detector = Detector().fit(samples.generate_inliers(kind, 200))
    data, is_second_scored = samples.generate_inliers(kind, 300, seed=1), Event()
    expected = detector.assess(data).score

    def delay_first_chunk(fitted, chunk, result):
        if chunk.ids[0] == 0:
            assert is_second_scored.wait(TIMEOUT_SECONDS)
        is_second_scored.set()
        return get_thread_count()

    scores, thread_counts = score_in_chunks(detector, data, delay_first_chunk, monkeypatch)
    np.testing.assert_allclose(scores, expected, 1e-9 if kind == "table" else 0)
    assert thread_counts == (1,) * CHUNK_COUNT


def test_another_model_scores_one_chunk_at_a_time_with_all_threads(monkeypatch):
    rows = samples.generate_table(200)
    detector = Detector(model="kde").fit(rows)
    _, thread_counts = score_in_chunks(detector, rows, lambda *_: get_thread_count(), monkeypatch)
    assert thread_counts == (2,) * CHUNK_COUNT
