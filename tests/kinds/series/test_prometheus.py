"""Saved range responses, and a real Prometheus server, which one test starts."""

import json
import math
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import numpy as np
import programs
import pytest

from oddbits import Detector, OddbitsError, load
from oddbits.analysis.monitor import Monitor
from oddbits.cli import polling, run
from oddbits.core.options import ReadOptions
from oddbits.core.result import Result
from oddbits.io.remote import prometheus
from oddbits.io.tables import open_tables

STEP, POINT_COUNT, TRAINING_COUNT, DROP_INDEX = 10, 1200, 800, 1100
START = (int(datetime.now(UTC).timestamp()) // 3600 - 8) * 3600
NAMES = ['requests{code="200",host="a"}', 'requests{code="200",host="b"}']
VALUES = (np.random.default_rng(0).normal(1, 0.03, (2, POINT_COUNT)) * [[100], [900]]).round(2)
VALUES[1, DROP_INDEX:] *= 0.25


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_response(point_count=3, **members):
    result = [
        {
            "metric": {"__name__": "requests", "host": host, "code": "200"},
            "values": [[START + STEP * i, str(value)] for i, value in enumerate(row[:point_count])],
        }
        for host, row in zip("ab", VALUES, strict=True)
    ]
    return {"status": "success", "data": {"resultType": "matrix", "result": result}} | members


def read_rows(path, **options):
    (source,) = open_tables(path, ReadOptions(**options))
    chunks = source.read_chunks(range(len(source.names)))
    return source.names, [row for chunk in chunks for row in chunk.cells.rows()]


@pytest.mark.parametrize(
    ("name", "encoding", "style"),
    [("r.json", "utf-8", {}), ("r", "utf-8-sig", {"sort_keys": True}), ("r.json", "utf-16", {})],
)
def test_a_saved_response_has_one_row_for_each_point(name, encoding, style):
    response = create_response(2)
    response["data"]["result"][0]["values"] = [[START + 0.125, "NaN"], [START + 20, "+Inf"]]
    Path(name).write_text(json.dumps(response, indent=2, **style), encoding)
    names, rows = read_rows(name, segment=["host"])
    assert names == ["time", "series", "value", "host"]
    assert [(time.timestamp() - START, *cells) for time, *cells in rows] == [
        (0, NAMES[1], VALUES[1, 0], "b"),
        (0.125, NAMES[0], None, "a"),
        (10, NAMES[1], VALUES[1, 1], "b"),
        (20, NAMES[0], math.inf, "a"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(create_response())[:-40], "not a whole query_range response"),
        (json.dumps(create_response(warnings=["remote_read: refused"])), "partial response"),
        (json.dumps(create_response(isPartial=True)), "partial response"),
        (json.dumps(create_response()).replace("matrix", "vector"), "not a response of"),
        (json.dumps(create_response()).replace(f"[{START},", '["a",'), "not .time, value."),
        ('{"status":"error","errorType":"bad_data","error":"parse error"}', "parse error"),
    ],
)
def test_an_incomplete_response_is_an_error(text, cause):
    Path("r.json").write_text(text)
    with pytest.raises(OddbitsError, match=cause):
        read_rows("r.json")


@pytest.mark.parametrize("value", ["1d12h", timedelta(hours=36), "1970-01-01T13:00+01:00", 43_200])
def test_a_time_has_several_forms(value):
    assert prometheus.parse_time("start", value, now=48 * 3_600_000) == 12 * 3_600_000


def test_a_prometheus_server(subtests, monkeypatch, capsys, tmp_path):
    lines = (
        f"{name} {value} {START + STEP * index}\n"
        for name, row in zip(NAMES, VALUES, strict=True)
        for index, value in enumerate(row)
    )
    programs.disable_proxies(monkeypatch)
    results, add_result = [], Monitor.add_result

    def record_result(monitor, result, *arguments):
        results.append(result)
        return add_result(monitor, result, *arguments)

    def pop_monitored_points():
        """Return the Unix times and the scores that the monitors received, by time and series."""
        result = Result.concatenate(results)
        results.clear()
        seconds = result.time.astype("datetime64[ms]").astype(np.int64) / 1000
        order = np.lexsort([result.segment.astype(str), seconds])
        return seconds[order], result.score[order]

    def format_range(start_index, stop_index):
        return [f"--start={START + STEP * start_index}", f"--end={START + STEP * stop_index - 1}"]

    monkeypatch.setattr(Monitor, "add_result", record_result)
    with programs.start_prometheus(tmp_path, "".join(lines)) as port:
        url = f"http://user:{programs.ENCODED_PASSWORD}@127.0.0.1:{port}"
        source = [url, "--query=requests"]
        training_range = [*format_range(0, TRAINING_COUNT), "--step=10s"]
        assert run(["fit", *source, *training_range, "-o", "model"]) == 0

        with subtests.test("each label set is a segment, as in the saved response"):
            Path("saved.json").write_text(json.dumps(create_response(TRAINING_COUNT)))
            keywords = {"query": "requests", "start": START + STEP * TRAINING_COUNT}
            keywords["end"] = START + STEP * (POINT_COUNT - 1)
            result = load("model").assess(url, **keywords)
            expected = Detector().fit("saved.json").assess(url, **keywords)
            assert np.array_equal(result.score, expected.score)
            assert result.segment.tolist() == NAMES * (POINT_COUNT - TRAINING_COUNT)
            is_flagged = result.flagged.reshape(-1, 2)
            assert is_flagged[DROP_INDEX - TRAINING_COUNT :, 1][:10].mean() >= 0.9
            assert is_flagged[:, 0].mean() < 0.05

        with subtests.test("a range above the limit of the server is split"):
            times = {"start": START, "end": START + 11_500, "step": 1}
            parameters = {"query": "requests", **times}
            response = httpx.get(f"http://127.0.0.1:{port}/api/v1/query_range", params=parameters)
            assert "11,000 points" in response.text
            with prometheus.PrometheusClient(url, NAMES[0], 1) as client:
                pages = client.fetch_pages(1000 * times["start"], 1000 * times["end"])
                Path("pages.jsonl").write_bytes(b"".join(content for content, _ in pages))
            seconds = [row[0].timestamp() for row in read_rows("pages.jsonl")[1]]
            assert seconds == list(range(times["start"], times["end"] + 1))

        with subtests.test("runs that share a state score each point once"):
            monkeypatch.setattr(prometheus, "MAX_POINT_COUNT", 140)
            capsys.readouterr()
            for stop_index in 900, 900, POINT_COUNT:
                arguments = [*source, *format_range(TRAINING_COUNT, stop_index), "--state=state"]
                assert run(["monitor", "model", *arguments]) == 0
            seconds, scores = pop_monitored_points()
            assert np.allclose(scores, result.score)
            expected_seconds = START + STEP * np.arange(TRAINING_COUNT, POINT_COUNT).repeat(2)
            assert np.array_equal(seconds, expected_seconds)
            output = capsys.readouterr()
            alarms = map(json.loads, output.out.splitlines())
            alarm_times = [alarm["time"] for alarm in alarms if alarm["segment"] == NAMES[1]]
            seconds = np.array(alarm_times, "datetime64[s]").astype(int) - START
            assert any(DROP_INDEX <= index < DROP_INDEX + 20 for index in seconds / STEP)
            assert "s3cr" not in output.out + output.err + Path("state").read_text()
            assert b"s3cr" not in Path("model").read_bytes()

        with subtests.test("polling resumes after a failed request"):
            post, request_counts = httpx.Client.post, iter(range(10**6))

            def post_or_fail(client, *arguments, **keywords):
                if next(request_counts) in (3, 4):
                    raise httpx.ReadError("connection reset")
                if len(results) >= 8:
                    raise KeyboardInterrupt
                return post(client, *arguments, **keywords)

            with monkeypatch.context() as patch:
                patch.setattr(httpx.Client, "post", post_or_fail)
                patch.setattr(polling, "RETRY_SECONDS", 0)
                query = f"--query=vector(1) * on() group_right requests @ {START}"
                assert run(["monitor", "model", url, query, "--step=100ms"]) == 130
            assert capsys.readouterr().err.count("connection reset") == 1
            seconds, _ = pop_monitored_points()
            assert len(seconds) >= 8
            assert np.allclose(seconds - seconds[0], np.arange(len(seconds)) // 2 / 10, atol=1e-4)

        with subtests.test("errors"), programs.start_dropping_proxy(port, 9_000) as proxy_port:
            monkeypatch.setattr(prometheus, "MAX_POINT_COUNT", 10**6)
            for arguments, cause in [
                ([url, "--query=rate("], "parse error"),
                ([url, "--query=missing"], "has no series"),
                ([f"{url}/prefix", "--query=requests"], "HTTP status 404"),
                ([*source, "--start=yesterday"], "start must be"),
                ([*source, "--start=1h", "--end=2h"], "is after end"),
                ([*source, "--step=0"], "step must be"),
                ([url.replace(str(port), str(proxy_port)), source[1], "--start=9h"], "cannot read"),
            ]:
                assert run(["score", "model", *arguments]) == 2
                output = capsys.readouterr()
                assert cause in output.err
                assert "s3cr" not in output.err
                assert not output.out
