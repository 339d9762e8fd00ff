from threading import Event, get_ident

import numpy as np
import pytest
import samples

from oddbits import Detector
from oddbits.core.options import ReadOptions
from oddbits.io.sequences import streams
from oddbits.io.tables import source
from oddbits.numerics import blocks, ragged
from oddbits.pipeline import score_stream, stream

TIMEOUT_SECONDS = 60


@pytest.mark.parametrize("generate", [samples.generate_dna, samples.generate_text])
def test_concurrent_chunks_keep_their_order_and_scores(generate, tmp_path, monkeypatch):
    detector, lines = Detector().fit(generate(200)), generate(300, seed=1)
    expected = detector.assess(lines).score
    path, is_second_scored = tmp_path / "lines", Event()
    path.write_text("\n".join(lines))
    monkeypatch.setattr(streams, "BLOCK_LENGTH", 1_000)
    monkeypatch.setattr(ragged, "BLOCK_SIZE", 3)
    for module in stream, blocks:
        monkeypatch.setattr(module, "CPU_COUNT", 2)

    def delay_first_chunk(fitted, chunk, result):
        if chunk.ids[0] == 1:
            assert is_second_scored.wait(TIMEOUT_SECONDS)
        is_second_scored.set()

    results = score_stream(detector._fitted, path, ReadOptions(), 0.01, summarize=delay_first_chunk)
    np.testing.assert_array_equal(np.concatenate([result.score for result, _ in results]), expected)


def test_a_long_table_in_memory_is_scored_on_other_threads(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(700, 3))
    detector = Detector().fit(rows[:100])
    expected = detector.assess(rows).score
    monkeypatch.setattr(source, "CHUNK_CELL_COUNT", 1)
    monkeypatch.setattr(stream, "MIN_OVERLAPPED_COUNT", len(rows))
    results, threads = zip(
        *score_stream(
            detector._fitted, rows, ReadOptions(), 0.01, summarize=lambda *_: get_ident()
        ),
        strict=True,
    )
    assert len(threads) == 3 and get_ident() not in threads
    np.testing.assert_allclose(np.concatenate([result.score for result in results]), expected, 1e-9)


def test_a_serial_call_keeps_its_blocks_on_its_own_thread(monkeypatch):
    monkeypatch.setattr(blocks, "CPU_COUNT", 2)

    def list_threads(rows):
        return set(blocks.map_blocks(lambda block: np.full(len(block), get_ident()), rows, 2))

    assert blocks.call_serially(list_threads, np.arange(8)) == {get_ident()}
    assert get_ident() not in list_threads(np.arange(8))
