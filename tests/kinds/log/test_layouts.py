"""One log has the same records, times and scores in every layout and wrapper."""

import io
import json
import os
import sys
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oddbits import Detector, OddbitsError
from oddbits.core.options import ReadOptions
from oddbits.io import pipes
from oddbits.io.sequences import partition, streams
from oddbits.kinds import detect_kind
from oddbits.kinds.log import Log
from oddbits.kinds.log.parser import LineParser
from oddbits.kinds.log.records import RecordReader

MESSAGES = ['opened "café" for order {}', "served in {} ms", "cache refreshed"]
TRACE = ["java.lang.IllegalStateException: pool closed", "\tat org.shop.Pool.take(Pool.java:41)"]


@dataclass
class Record:
    time: datetime
    level: str
    message: str
    user: str
    trace: tuple = ()

    @property
    def text(self):
        return f"{self.message} user={self.user}"

    @property
    def iso_time(self):
        return self.time.isoformat()

    @property
    def seconds(self):
        return int(self.time.timestamp())

    @property
    def severity(self):
        return {"INFO": 6, "ERROR": 3}[self.level]


def generate_records(count, seed, has_faults=False):
    rng, start = np.random.default_rng(seed), datetime(2026, 12, 31, 23, 59, tzinfo=UTC)
    records = [
        Record(
            start + timedelta(seconds=7 * index),
            "INFO",
            str(rng.choice(MESSAGES)).format(rng.integers(10, 99)),
            str(rng.choice(["ann", "bo"])),
        )
        for index in range(count)
    ]
    if has_faults:
        records[3].level, records[3].message = "ERROR", "disk quota exceeded"
        records[11].message = "served in 90000 ms"
    return records


def format_json(**fields):
    return json.dumps(fields)


def format_otlp(*records):
    entries = [
        {
            "timeUnixNano": f"{r.seconds}000000000",
            "severityNumber": 9,
            "severityText": r.level,
            "body": {"stringValue": r.message},
            "attributes": [{"key": "user", "value": {"stringValue": r.user}}],
        }
        for r in records
    ]
    return format_json(resourceLogs=[{"resource": {}, "scopeLogs": [{"logRecords": entries}]}])


TIME_FORMATS = [
    *("%Y-%m-%d %H:%M:%S,%f", "%Y-%m-%dT%H:%M:%S+00", "%b %e %H:%M:%S", "%y%m%d %H%M%S"),
    *("[%a %b %d %H:%M:%S %Y]", "[%d/%b/%Y:%H:%M:%S +0000]", "%b %d, %Y %I:%M:%S %p"),
]
PLAIN_LAYOUTS = {
    **{x: lambda r, x=x: f"{r.time:{x}} {r.level} {r.text}" for x in TIME_FORMATS},
    "unix": lambda r: f"{r.seconds}.000 {r.level} {r.text}",
    "colored": lambda r: f"\x1b[90m{r.iso_time}\x1b[0m \x1b[32m{r.level}\x1b[0m {r.text}",
    "syslog": lambda r: f"<{8 + r.severity}>1 {r.iso_time} {r.text}",
    "glog": lambda r: f"{r.level[0]}{r.time:%m%d %H:%M:%S.%f} {r.text}",
}
JSON_LAYOUTS = {
    "pino": lambda r: format_json(
        level=30 + 20 * (r.level == "ERROR"),
        time=1000 * r.seconds,
        pid=7,
        hostname="web",
        user=r.user,
        msg=r.message,
    ),
    "ecs": lambda r: format_json(
        **{"@timestamp": r.iso_time, "ecs.version": "8.1"},
        log={"level": r.level.lower()},
        message=r.message,
        user=r.user,
    ),
    "loguru": lambda r: format_json(
        text=f"{r.iso_time} | {r.level} | {r.message}\n",
        record={
            "elapsed": {"seconds": 0.5},
            "exception": None,
            "extra": {"user": r.user},
            "level": {"name": r.level, "no": 20},
            "message": r.message,
            "module": "shop",
            "time": {"repr": r.iso_time, "timestamp": r.seconds},
        },
    ),
    "gelf": lambda r: format_json(
        version="1.1",
        host="web",
        short_message=r.message,
        timestamp=r.seconds,
        level=r.severity,
        _user=r.user,
    ),
    "cloud-logging": lambda r: format_json(
        insertId="abcxyz",
        jsonPayload={"message": r.message, "user": r.user},
        severity=r.level,
        timestamp=r.iso_time,
    ),
    "cloudwatch": lambda r: format_json(
        timestamp=1000 * r.seconds, message=f"{r.level} {r.text}", ingestionTime=1000 * r.seconds
    ),
    "journald": lambda r: format_json(
        __REALTIME_TIMESTAMP=f"{r.seconds}000000",
        PRIORITY=str(r.severity),
        _PID="7",
        MESSAGE=r.text,
    ),
    "mongodb": lambda r: format_json(
        t={"$date": r.iso_time}, s=r.level[0], msg=r.message, attr={"user": r.user}
    ),
    "otlp": format_otlp,
}
LAYOUTS = {
    **PLAIN_LAYOUTS,
    **JSON_LAYOUTS,
    "logfmt": lambda r: f"user={r.user} msg={json.dumps(r.message)} level={r.level} ts={r.seconds}",
}
WRAPPER_TIME = "2027-01-01T00:00:00.123456789Z"
WRAPPERS = {
    "none": lambda line: line,
    "docker": lambda line: format_json(log=f"{line}\n", stream="stderr", time=WRAPPER_TIME),
    "cri": lambda line: f"{WRAPPER_TIME} stdout F {line}",
    "cri-fragments": lambda x: f"{WRAPPER_TIME} stdout P {x[:9]}\n{WRAPPER_TIME} stdout F {x[9:]}",
    "kubectl": lambda line: f"{WRAPPER_TIME} {line}",
    "fluent-bit": lambda line: format_json(date=1.5, log=line, kubernetes={"pod_name": "shop"}),
}


def write_log(path, records, layout, wrapper="none"):
    lines = (line for record in records for line in (LAYOUTS[layout](record), *record.trace))
    path.write_text("".join(f"{WRAPPERS[wrapper](line)}\n" for line in lines), "utf-8")
    return path


@cache
def get_detector():
    return Detector().fit(list(map(LAYOUTS["unix"], generate_records(400, 0))))


def read_samples(data):
    return [sample for chunk in Log().read(data, ReadOptions()) for sample in chunk.batch]


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=2, deadline=None, derandomize=True)
@given(seed=st.integers(1, 10_000), block_length=st.integers(1_000, 20_000))
def test_a_log_scores_alike_in_every_layout(tmp_path_factory, layout, seed, block_length):
    records, path = generate_records(20, seed, True), tmp_path_factory.getbasetemp() / "layout.log"
    records[3].trace = TRACE
    expected = get_detector().assess(write_log(path, records, "unix"))
    assert np.flatnonzero(expected.flagged).tolist() == [3, 11]
    for wrapper in WRAPPERS:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(streams, "BLOCK_LENGTH", block_length)
            result = get_detector().assess(write_log(path, records, layout, wrapper))
        np.testing.assert_allclose(result.score, expected.score, err_msg=wrapper)
        assert (np.diff(result.time) == np.timedelta64(7, "s")).all(), wrapper


@pytest.mark.parametrize("layout", JSON_LAYOUTS)
def test_json_layouts_are_detected_as_logs(tmp_path, layout):
    assert detect_kind(write_log(tmp_path / "a.jsonl", generate_records(5, 0), layout)) is Log


@pytest.mark.parametrize("wrapper", ["none", "docker", "cri"])
@pytest.mark.parametrize("layout", ["pino", "loguru", "gelf", "cloud-logging", "otlp", "logfmt"])
def test_a_field_is_found_at_any_depth(layout, wrapper):
    (record,) = generate_records(1, 0)
    lines = [WRAPPERS[wrapper](LAYOUTS[layout](record))]
    parsed = LineParser(session_field="user").parse_lines(lines)
    assert (parsed.session_ids[0], parsed.texts[0]) == (record.user, f"INFO {record.message}")
    assert LineParser(("user",)).parse_lines(lines).texts[0] == f"INFO {record.message}"


def test_each_record_of_a_batch_is_a_sample(tmp_path):
    records = generate_records(20, 1, True)
    (path := tmp_path / "a.log").write_text(f"{format_otlp(*records[:9])}\n{format_otlp(*records)}")
    result = get_detector().assess(path)
    assert result.id.tolist() == [1] * 9 + [2] * 20 and result.flagged.sum() == 3
    with pytest.raises(OddbitsError, match="line 1 holds a batch"):
        list(RecordReader().split_raw_records(path.read_text().splitlines(keepends=True)))


def test_a_line_that_docker_cut_is_joined(tmp_path):
    line = format_json(level="info", msg="word " * 4_000)
    parts = line[:16_384], line[16_384:] + "\n", "INFO up\n"
    wrapped = (json.dumps({"log": x, "stream": "stdout"}, separators=(",", ":")) for x in parts)
    (path := tmp_path / "a.log").write_text("\n".join(wrapped))
    assert read_samples(path) == read_samples([line, "INFO up"])


@pytest.mark.parametrize("wrapper", ["docker", "cri-fragments"])
def test_partitions_and_filter_keep_a_wrapped_stack_trace_whole(tmp_path, monkeypatch, wrapper):
    records = generate_records(12, 1)
    for record in records[::2]:
        record.trace = TRACE
    path = write_log(tmp_path / "a.log", records, "unix", wrapper)
    monkeypatch.setattr(partition, "PARTITION_SIZE", 50)
    partitions = Log().partition(path, ReadOptions())
    assert len(partitions) > 5
    assert [sample for item in partitions for sample in read_samples(item)] == read_samples(path)
    Log().write_subset(path, ReadOptions(), np.arange(12) % 2 == 0, [tmp_path / "b.log"])
    expected = write_log(tmp_path / "c.log", records[::2], "unix", wrapper).read_text()
    assert (tmp_path / "b.log").read_text() == expected


@pytest.mark.parametrize("line", ["SEVERE disk is full", "<8>disk is full", "[error] disk is full"])
def test_a_level_ends_a_stack_trace(line):
    chunks = RecordReader().parse_blocks(["\n".join(["INFO retry", *TRACE, line])])
    assert [id_ for chunk in chunks for id_ in chunk.ids] == [1, 4]


def test_a_stack_trace_does_not_absorb_a_log_without_headers():
    chunks = RecordReader().parse_blocks(["\n".join(["started", *TRACE, "served", "served"])])
    assert [id_ for chunk in chunks for id_ in chunk.ids] == [1, 2, 4, 5]


def test_a_generated_name_needs_no_digit():
    names = ["shop-7d9f8c6b5-x2k4q", "shop-5c8b7f9d4-qwzrt", "shop-qwzrt", "shop-admin"]
    first, second, third, other = read_samples([f"[pod/{name}] up" for name in names])
    assert first == second == third != other


def test_a_stack_trace_on_a_windows_pipe_is_one_record(monkeypatch):
    monkeypatch.setattr(pipes, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(pipes, "MAX_BURST_SIZE", 20)
    monkeypatch.setattr(pipes, "PIPE_READ_SIZE", 20)
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb") as stream, os.fdopen(write_descriptor, "wb", 0) as writer:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
        text = "\n".join(["ERROR failed", *TRACE, ""])
        writer.write(text.encode())
        assert next(Log().read("-", ReadOptions())).batch.tolist() == read_samples([text])
