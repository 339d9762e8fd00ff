import gzip
import io
import json
import os
import sys
from unicodedata import normalize

import numpy as np
import pandas as pd
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st

from oddbits import Detector, load
from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.io.sequences import partition as partitioning
from oddbits.io.sequences import sources, streams
from oddbits.kinds import detect_kind
from oddbits.kinds.text import Text

LINES = ["set the café alarm", "", "  what’s on today?", " \t", "last line"]
ENCODED_LINES = ["set the café alarm\n".encode(), "what’s on today\n".encode(), b"last line\n"]


def read_all(data, kind=Text, **options):
    chunks = list(kind().read(data, ReadOptions(**options)))
    return [id for chunk in chunks for id in chunk.ids], [
        sample for chunk in chunks for sample in chunk.batch
    ]


@pytest.fixture(scope="module")
def text_detector():
    return Detector().fit(samples.generate_text(400))


@pytest.fixture(scope="module")
def log_detector():
    samples.require_kind("log")
    return Detector().fit(samples.generate_log(400))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_line_numbers_count_blank_lines_in_every_encoding(tmp_path, end, encoding, compress):
    (path := tmp_path / "lines").write_bytes(compress(end.join(LINES).encode(encoding)))
    assert read_all(path) == ([1, 3, 5], ENCODED_LINES)


@given(
    lines=st.lists(st.text("ab é\t語\x0c", max_size=9), max_size=8), block_size=st.integers(1, 20)
)
def test_lines_do_not_depend_on_block_boundaries(tmp_path_factory, lines, block_size):
    (path := tmp_path_factory.getbasetemp() / "blocks").write_bytes("\r\n".join(lines).encode())
    expected = {
        index: " ".join(line.split()) for index, line in enumerate(lines, 1) if line.strip()
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BLOCK_LENGTH", block_size)
        ids, batch = read_all(path, encoding="utf-8")
    assert dict(zip(ids, Text().decode(batch), strict=True)) == expected


def test_entry_points_and_unicode_forms_agree(text_detector):
    lines = ["set the café alarm", "明天下雨吗"]
    expected = text_detector.assess(lines).score
    spaced = [normalize("NFD", line).replace(" ", "\xa0 ") + "\n" for line in lines]
    colored = [f"\x1b[1;32m{line}\x1b[0m\0" for line in lines]
    for data in (spaced, colored, tuple(lines), np.array(lines), pd.Series(lines), iter(lines)):
        np.testing.assert_array_equal(text_detector.assess(data).score, expected)


def test_a_column_is_stored_and_other_columns_give_ids_and_groups(tmp_path):
    frame = pd.DataFrame({"key": [f"k{index}" for index in range(60)], "user": [*"abcdef"] * 10})
    frame["query"] = samples.generate_text(60)
    frame.to_csv(path := tmp_path / "queries.csv", index=False)
    kind, training_set = Text.fit(path, ReadOptions(column="query", group="user"))
    assert training_set.groups.tolist() == [*range(6)] * 10
    (chunk,) = kind.read(frame, ReadOptions(id="key"))
    assert chunk.ids.tolist() == frame.key.tolist()
    assert kind.decode(chunk.batch) == frame["query"].tolist()
    with pytest.raises(OddbitsError, match="name the column"):
        read_all(frame)


def test_the_id_column_is_stored_and_used_where_it_exists(tmp_path):
    frame = pd.DataFrame(
        {"key": [f"k{index}" for index in range(120)], "query": samples.generate_text(120)}
    )
    detector = Detector(alpha=0.05, column="query", id="key").fit(frame)
    detector.save(tmp_path / "model")
    for fitted in (detector, load(tmp_path / "model")):
        result = fitted.assess(frame)
        assert result.id.tolist() == frame.key.tolist()
        for data in (frame[["query"]], frame["query"].tolist()):
            assert fitted.assess(data).id.tolist() == list(range(120))
            np.testing.assert_array_equal(fitted.assess(data).score, result.score)


def test_a_directory_prefixes_each_id_with_its_file(tmp_path):
    (tmp_path / "b.txt").write_text("\nthird\n")
    (tmp_path / "a.txt").write_text("first\nsecond")
    assert read_all(tmp_path)[0] == ["a.txt:1", "a.txt:2", "b.txt:2"]


def test_standard_input_is_read_line_by_line(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    with (
        os.fdopen(read_descriptor, "rb") as stream,
        os.fdopen(write_descriptor, "wb", buffering=0) as writer,
    ):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
        chunks = Text().read("-", ReadOptions())
        writer.write(b"one\r\n\ncaf\xc3")
        assert next(chunks).batch.tolist() == [b"one\n"]
        writer.write(b"\xa9\nbad \xff\n")
        chunk = next(chunks)
    assert (chunk.ids.tolist(), chunk.batch.tolist()) == ([3, 4], ["café\n".encode()])
    assert "--encoding" in chunk.errors[1]


def test_a_line_above_the_limit_is_an_error_and_is_not_buffered(
    text_detector, tmp_path, monkeypatch
):
    monkeypatch.setattr(streams, "BLOCK_LENGTH", 64)
    for module in (streams, sources):
        monkeypatch.setattr(module, "MAX_LINE_LENGTH", 1_000)
    (path := tmp_path / "long.txt").write_text(f"{'x' * 1_000}\n{'x' * 50_000}\nnow set a timer")
    assert (
        max(len(chunk[0]) for chunk in streams.split_lines(streams.read_blocks(path, None))) < 1_200
    )
    result = text_detector.assess(path)
    assert result.status.tolist() == ["ok", "error", "ok"]
    assert result.reason[1] == "longer than the limit of 1,000 characters"


def test_partitions_keep_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(partitioning, "PARTITION_SIZE", 40)
    (path := tmp_path / "lines.txt").write_bytes("\r\n".join(LINES * 9).encode())
    ids = []
    for partition in (partitions := Text().partition(path, ReadOptions())):
        ids += [len(ids) + id for id in read_all(partition)[0]]
    assert len(partitions) > 5
    assert ids == read_all(path)[0]


def test_a_large_stream_is_sampled_uniformly():
    _, training_set = Text.fit(
        (f"line {index}" for index in range(30_000)), ReadOptions(sample=600)
    )
    numbers = [int(sample.split()[1]) for sample in training_set.batch]
    assert (training_set.total_count, len(numbers)) == (30_000, 600) and numbers == sorted(numbers)
    assert np.histogram(numbers, 3, (0, 30_000))[0].min() > 160


@pytest.mark.parametrize(
    "transform",
    [
        str.upper,
        str.title,
        "{}?".format,
        "{} !?".format,
        "{}...".format,
        "¿{}?".format,
        "{}。".format,
    ],
)
def test_case_and_final_punctuation_do_not_change_a_score(text_detector, transform):
    lines = [*samples.generate_text(20, seed=1), "réveille-moi à midi", "будильник"]
    result = text_detector.assess(list(map(transform, lines)))
    np.testing.assert_array_equal(result.score, text_detector.assess(lines).score)


def test_a_long_run_of_punctuation_is_flagged(text_detector):
    assert text_detector.assess(["please set the alarm at noon" + "!" * 40, "???"]).flagged.all()


def test_a_reason_keeps_the_case_of_the_line(text_detector):
    (reason,) = text_detector.assess(["¿PLEASE SET A TIMER FOR İZMİR ŞUBESİ AT NOON?"]).reason
    assert reason.startswith('most surprising: "İZMİR ŞUBESİ')


def test_a_reason_quotes_the_original_line(log_detector, text_detector):
    (reason,) = log_detector.assess(
        ["2024-03-09 10:01:02 INFO app[7]: accepted key for user r00t x'9 zq"]
    ).reason
    assert reason == 'most surprising: "r00t x\'9 zq"'
    lines = ["please set a timer for 明天 at noon", "now \x1b[2Jcancel", "a" * 30, "ha " * 20, ""]
    reasons = text_detector.assess(lines).reason
    assert "明天" in reasons[0] and "please" not in reasons[0]
    assert "\\x1b[2J" in reasons[1]
    assert [reason[:18] for reason in reasons[2:]] == ["simpler than usual"] * 2 + ["empty"]


@pytest.mark.parametrize("name", ["text", "log"])
@given(st.text("aB 12.?¿İé語", max_size=40).filter(str.strip))
def test_a_preview_holds_the_line_and_all_of_its_bits(name, line):
    kind = samples.require_kind(name)
    (chunk,) = kind().read([line], ReadOptions())
    terms = np.full(len(chunk.batch[0]), -np.log(2))
    (preview,) = kind().build_previews(chunk, np.array([0]), [terms])
    assert "".join(preview.parts) == " ".join(line.split())
    assert len(preview.bits) == len(preview.parts)
    assert preview.bits.sum() == pytest.approx(len(terms))


def test_mutation_draws_words_by_the_square_root_of_their_count():
    batch = np.array([b"a a a a b\n"] * 2_000, object)
    mutated = Text().decode(Text().mutate(batch, np.random.default_rng(0), 0.5))
    assert {len(line) for line in mutated} == {9}
    assert np.mean([line[0] == "b" for line in mutated]) == pytest.approx(0.5 / 3, abs=0.03)


@pytest.mark.parametrize("name", ["text", "log", "dna"])
def test_corruptions_give_new_readable_samples(name):
    kind = samples.require_kind(name)
    (chunk,) = kind().read(samples.generate_inliers(kind.name, 30), ReadOptions())
    for corruption in kind().get_corruptions():
        corrupted = corruption.apply(chunk.batch, np.random.default_rng(0))
        assert np.mean(corrupted != chunk.batch) > 0.5
        (decoded,) = kind().read(kind().decode(corrupted), ReadOptions())
        assert len(decoded.batch) == 30


@pytest.mark.parametrize(
    ("name", "lines", "kind"),
    [
        ("a.txt", samples.generate_text(20), "text"),
        ("a.txt", ["@ann hello", "at 10:30:00 sharp", "GATTACA"], "text"),
        ("a.txt", samples.generate_log(20), "log"),
        ("app.log.1", samples.generate_text(20), "log"),
        ("a.txt", ["2015-07-30 23:44:58,183 - WARN [x] - Cannot open channel"] * 9, "log"),
        ("a.txt", samples.generate_dna(20), "dna"),
        ("a.csv", ["time,message", *(f"10:00:0{index},a b c d e" for index in range(9))], "table"),
        ("a.txt", [f"2020-01-01 10:00:0{index},3.{index},4" for index in range(9)], "table"),
    ],
)
def test_kinds_are_detected(tmp_path, name, lines, kind):
    (tmp_path / name).write_text("\n".join(lines))
    expected = samples.require_kind(kind)
    assert detect_kind(tmp_path / name) is expected


def test_other_data_matches_no_sequence_kind(tmp_path):
    kinds = list(map(samples.require_kind, ["dna", "log", "text"]))
    (tmp_path / "noise").write_bytes(np.random.default_rng(0).bytes(3_000))
    others = [None, 3, [], {}, [[1]], "-", "*.csv", "x" * 9_999, "\0", tmp_path, np.zeros(3)]
    for data in [*others, samples.generate_images(2), samples.generate_table(2)]:
        assert [kind.match_input(data) for kind in kinds] == [0, 0, 0]


@pytest.mark.parametrize(
    ("kind", "lines", "outlier"),
    [
        ("text", ["the same line"] * 30, "another line"),
        ("text", ["!!", "?", "", "--"] * 8, "a word"),
        ("log", [f"tick {index}" for index in range(30)], "tock 1"),
        ("dna", ["NNNNNNNN", "NNNN"] * 15, "ACGTTGCA"),
        ("dna", ["A", "C", "AC"] * 10, "NNNNNNNNN"),
    ],
)
def test_degenerate_training_data_gives_finite_scores(kind, lines, outlier):
    samples.require_kind(kind)
    scores = Detector(kind=kind, alpha=0.05).fit(lines).assess([*lines[:4], outlier]).score
    assert max(scores[:4]) < scores[4] < 1e29


def test_the_model_file_is_small_and_holds_no_line(text_detector, tmp_path):
    text_detector.save(path := tmp_path / "model")
    assert path.stat().st_size < 100_000
    assert b"reminder" not in path.read_bytes()


def test_an_empty_line_is_flagged_unless_it_is_frequent_in_training():
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice([*"abcdefghij"], rng.integers(1, 4))) for _ in range(50)]
    lines = [" ".join(rng.choice(words, rng.integers(1, 12))) for _ in range(600)]
    result = Detector().fit(lines[:400]).assess(["", " ", *lines[400:]])
    assert result.flagged[:2].all() and result.flagged[2:].mean() < 0.04
    assert result.findings[0][0].change == "missing"
    assert not Detector().fit(lines[:400] + [""] * 20).assess([""]).flagged[0]


def test_chat_transcripts_are_scored_by_their_messages(text_detector, tmp_path):
    def write_transcripts(lines):
        halves = (line.split(" ", 1) for line in lines)
        transcripts = (
            [{"role": "user", "content": start}, {"role": "assistant", "content": [{"text": end}]}]
            for start, end in halves
        )
        records = (json.dumps({"id": i, "messages": x}) for i, x in enumerate(transcripts))
        (tmp_path / "chat.jsonl").write_text("\n".join(records))
        return tmp_path / "chat.jsonl"

    detector = Detector().fit(write_transcripts(samples.generate_text(400)))
    lines = [*samples.generate_text(20, seed=1), "wie spät ist es"]
    result = detector.assess(write_transcripts(lines))
    np.testing.assert_allclose(result.score, text_detector.assess(lines).score)
    assert result.flagged[-1]
