"""Structured logs, multi-line records, severity and events."""

import io
import json
import sys
from datetime import datetime, timedelta
from functools import cache

import numpy as np
import pytest
import samples
from hypothesis import given, settings
from hypothesis import strategies as st

from oddbits import Detector, load
from oddbits.cli import run
from oddbits.core.errors import OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.io.sequences import partition
from oddbits.kinds import detect_kind
from oddbits.kinds.log.kind import Log
from oddbits.kinds.log.parser import LineParser
from oddbits.kinds.log.records import RecordReader

MESSAGES = ["accepted key for {}", "session opened by {}", "closed connection from {}"]
JAVA_TRACE = [
    "java.lang.IllegalStateException: pool is closed",
    "\tat com.example.Pool.take(Pool.java:41)",
    "Caused by: java.sql.SQLException: ERROR: timeout at 10:00:00",
    "\t... 12 more",
]
PYTHON_TRACE = [
    "Traceback (most recent call last):",
    '  File "app.py", line 3, in <module>',
    "",
    "During handling of the above exception, another exception occurred:",
    "pool.Closed: no connection",
]


def generate_records(count, seed=0):
    rng, start = np.random.default_rng(seed), datetime(2024, 3, 1)
    return [
        {
            "time": (start + timedelta(seconds=index)).isoformat(),
            "level": "info",
            "msg": rng.choice(MESSAGES).format(rng.choice(["ann", "bo", "cy"])),
            "took": int(rng.integers(10, 99)),
        }
        for index in range(count)
    ]


def format_plain(record):
    return "{} {} {} took={}".format(*(record | {"level": record["level"].upper()}).values())


def format_logfmt(record):
    return " ".join(f"{key}={json.dumps(value)}" for key, value in reversed(record.items()))


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


@cache
def get_detector():
    return Detector(kind="log").fit(list(map(format_plain, generate_records(600))))


def generate_traced_lines():
    lines = list(map(format_plain, generate_records(40, 1)))
    header = "2024-03-01T00:00:09 ERROR request failed"
    return [*lines[:10], header, *JAVA_TRACE, *lines[10:20], header, *PYTHON_TRACE, *lines[20:]]


@pytest.mark.parametrize(("suffix", "format_line"), [("jsonl", json.dumps), ("txt", format_logfmt)])
def test_a_structured_log_scores_like_its_plain_text(suffix, format_line, tmp_path, recwarn):
    records = generate_records(50, 1)
    records[7] |= {"level": "error", "msg": "out of memory"}
    records[9] |= {"took": 90_000}
    training_path = write_lines(tmp_path / f"a.{suffix}", map(format_line, generate_records(600)))
    detector = Detector().fit(training_path)
    result = detector.assess(write_lines(tmp_path / f"b.{suffix}", map(format_line, records)))
    assert detector.fitted_.kind.name == "log" and not recwarn.list
    assert list(result.id[result.flagged]) == [8, 10]
    expected = get_detector().assess(list(map(format_plain, records)))
    np.testing.assert_allclose(result.score, expected.score)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda children: (
        st.lists(children, max_size=3)
        | st.dictionaries(st.sampled_from(["msg", "Msg", "level", "ts", "a", "a.a"]), children)
    ),
    max_leaves=8,
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.dictionaries(st.sampled_from(["msg", "message", "a", "a.a", "b"]), JSON_VALUES), st.randoms()
)
def test_the_order_of_keys_does_not_matter(record, rng):
    def shuffle_keys(value):
        if isinstance(value, dict):
            return {key: shuffle_keys(value[key]) for key in rng.sample(list(value), len(value))}
        return list(map(shuffle_keys, value)) if isinstance(value, list) else value

    first, second = (
        LineParser().parse_lines([json.dumps(shuffle_keys(record)), json.dumps(record)]).texts
    )
    assert first == second


@pytest.mark.parametrize(
    ("record", "options", "expected"),
    [
        ({"@timestamp": "2024-03-01", "log": {"level": "warn"}, "message": "slow"}, {}, "log"),
        ({"time": 1709251200000, "level": 30, "msg": "listening"}, {}, "log"),
        ({"level": "info", "msg": "up", "host": "a"}, {"id": "host"}, "table"),
        ({"level": "info", "msg": "up"}, {"separator": ";"}, "table"),
        ({"time": "2024-03-01 10:00:00", "level": 3, "temperature": 20.5}, {}, "table"),
        ({"timestamp": "2024-03-01 10:00:00", "user": "bo", "message": "hi"}, {}, "table"),
        ({"time": "2024-03-01 10:00:00", "level": "warning", "pressure": 3}, {}, "table"),
    ],
)
def test_a_json_table_remains_a_table(record, options, expected, tmp_path):
    samples.require_kind(expected)
    path = write_lines(tmp_path / "data.jsonl", [json.dumps(record)] * 5)
    assert detect_kind(path, ReadOptions(**options)).name == expected


def test_a_damaged_record_is_scored_as_text():
    lines = ['{"level": "info", "msg": "cut o', "{" + '"a":{' * 100_000, "{}"]
    result = get_detector().assess(lines)
    assert result.flagged.all() and set(result.status) == {"ok"}


def test_an_ignored_field_is_not_scored(tmp_path):
    detector = Detector(ignore=["took"]).fit(list(map(json.dumps, generate_records(300))))
    assert not detector.assess([json.dumps(generate_records(1)[0] | {"took": "ages"})]).flagged[0]


@pytest.mark.parametrize("layout", ["{} {}", "{} [{}]"])
def test_severity_counts_as_evidence(layout):
    levels = ["DEBUG", "ERROR"] if "[" not in layout else ["debug", "fatal"]
    fitted = get_detector().fitted_
    lines = [layout.format("2024-03-01T00:00:09", level) + " new message" for level in levels]
    evidence = fitted.compute_evidence(next(fitted.read(lines, ReadOptions())).batch)
    np.testing.assert_allclose(evidence["severity.surprisal"], [0, np.log(1000)])
    assert fitted.score(evidence)[1] > fitted.score.score(evidence)[1] + 5


@pytest.mark.parametrize(
    "line",
    [
        '{"level": "info", "msg": "up"},',
        '\ufeff{"msg": "up", "level": "info"}',
        "\x1b[36mlevel\x1b[0m=info msg=up",
        'level=\x1b[32minfo\x1b[0m msg="up"',
    ],
)
def test_a_trailing_comma_and_invisible_codes_do_not_hide_the_fields(line):
    (chunk,) = Log().read([line], ReadOptions())
    assert chunk.batch.tolist() == [b"INFO up\n"]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_an_error_that_names_the_fix(tmp_path, indent):
    path = tmp_path / "app.log"
    path.write_text(json.dumps([{"level": "info", "msg": "up"}] * 3, indent=indent))
    with pytest.raises(OddbitsError, match="JSON array; write one record on each line"):
        list(Log().read(path, ReadOptions()))


def test_a_stack_trace_is_one_sample_and_filter_keeps_its_lines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = generate_traced_lines()
    result = get_detector().assess(write_lines(tmp_path / "new.log", lines))
    assert len(result) == 42 and list(result.id[result.flagged]) == [11, 26]
    get_detector().save("model")
    assert run(["filter", "model", "new.log", "-o", "kept.log", "--flagged", "flagged.log"]) == 0
    assert (tmp_path / "flagged.log").read_text().splitlines() == lines[10:15] + lines[25:31]
    assert len((tmp_path / "kept.log").read_text().splitlines()) == 40


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(["INFO up", "other", " ", *JAVA_TRACE, *PYTHON_TRACE])),
    st.integers(1, 100),
    st.sampled_from(["trace", "any"]),
)
def test_records_do_not_depend_on_the_block_size(lines, block_size, continuation):
    text = "\n".join(lines)
    blocks = [text[start : start + block_size] for start in range(0, len(text), block_size)]
    reader = RecordReader(continuation=continuation)
    texts = [text for chunk in reader.parse_blocks(blocks) for text in chunk.texts]
    raw_records = reader.split_raw_records(text.splitlines(keepends=True))
    assert texts == ["\n".join(filter(None, map(str.strip, record))) for record in raw_records]


def test_partitions_and_standard_input_give_the_same_records(tmp_path, monkeypatch):
    path = write_lines(tmp_path / "new.log", generate_traced_lines() * 3)
    kind, options = get_detector().fitted_.kind, ReadOptions()
    expected = get_detector().assess(path).id.tolist()
    monkeypatch.setattr(partition, "PARTITION_SIZE", 70)
    partitions, ids = kind.partition(path, options), []
    for item in partitions:
        ids += [id_ + len(ids) for chunk in kind.read(item, options) for id_ in chunk.ids]
    assert len(partitions) > 20 and ids == expected
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert [id_ for chunk in kind.read("-", options) for id_ in chunk.ids] == expected


def test_unindented_lines_continue_a_record_only_if_they_did_in_training(tmp_path):
    lines = list(map(format_plain, generate_records(200)))
    lines[::10] = [f"{line}\nselect name\nfrom users" for line in lines[::10]]
    path = write_lines(tmp_path / "train.log", lines)
    Detector().fit(path).save(tmp_path / "model")
    assert len(load(tmp_path / "model").assess(path)) == 200
    assert len(get_detector().assess(path)) == 240


def test_a_right_aligned_header_starts_a_record():
    text = "ERROR a\n INFO b\n 9 Jan 10:00:00 c\n  d\n"
    assert [id_ for chunk in RecordReader().parse_blocks([text]) for id_ in chunk.ids] == [1, 2, 3]


def test_flags_merge_into_one_event_for_each_template():
    records = generate_records(60, 1)
    for index in (3, 20, 41):
        records[index] |= {"level": "error", "msg": f"disk {index} is full"}
    records[30] |= {"msg": "license expired"}
    events = get_detector().assess(list(map(json.dumps, records))).events()
    assert sorted((event.start, event.end, event.count) for event in events) == [
        (3, 41, 3),
        (30, 30, 1),
    ]
    event = max(events, key=lambda event: event.count)
    assert event.key == "ERROR disk 0 is full took=0" and event.reason
    assert event.end_time - event.start_time == timedelta(seconds=38)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("2024-03-04 05:06:07,250 INFO", "2024-03-04T05:06:07.25"),
        ("2024-03-04T05:06:07-01:30 INFO", "2024-03-04T06:36:07"),
        ("24/03/04 05:06:07 INFO", "2024-03-04T05:06:07"),
        ("240304 050607 148 INFO", "2024-03-04T05:06:07"),
        ("Mar  4 05:06:07 gate sshd[1]:", "2000-03-04T05:06:07"),
        ("[Mon Mar 04 05:06:07 2024] [notice]", "2024-03-04T05:06:07"),
        ('10.0.0.1 - - [04/Mar/2024:05:06:07 +0100] "GET', "2024-03-04T04:06:07"),
        ("Mar 04, 2024 05:06:07 PM", "2024-03-04T17:06:07"),
        ("04.03.2024 05:06:07", "2024-03-04T05:06:07"),
        ("1709528767250 INFO", "2024-03-04T05:06:07.25"),
        ("04/03/2024 05:06:07", "NaT"),
        ("2024-13-04 05:06:07", "NaT"),
        ("no time, but a size of 1709528767", "NaT"),
    ],
)
def test_timestamps(header, expected):
    actual = next(Log().read([header], ReadOptions())).times
    np.testing.assert_array_equal(actual, np.array([expected], "datetime64[us]"))
