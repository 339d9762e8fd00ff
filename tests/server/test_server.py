"""Each test calls a real server that it starts on a free port of 127.0.0.1."""

import base64
import io
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import samples
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from serving import get_metric, score, start_server, wait_for_metric, wait_until

from oddbits import Detector, OddbitsError
from oddbits.analysis.monitor.streams import MonitorSettings
from oddbits.server.settings import Settings
from oddbits.server.streams import ClientStreams

ROW = {"height": 170.0, "weight": 70.0, "visits": 3, "country": "US"}


@pytest.fixture(scope="module")
def detector():
    return Detector().fit(samples.generate_table(500))


@pytest.fixture(scope="module")
def client(detector, tmp_path_factory):
    with start_server(detector, tmp_path_factory.mktemp("server")) as client:
        yield client


@contextmanager
def block_scoring(monkeypatch):
    """Make the scoring thread wait until the end of the block."""
    is_released, score_items = threading.Event(), ClientStreams.score_items

    def wait_and_score(*arguments):
        is_released.wait(60)
        return score_items(*arguments)

    monkeypatch.setattr(ClientStreams, "score_items", wait_and_score)
    try:
        yield
    finally:
        is_released.set()


def encode_png(pixels):
    Image.fromarray(pixels.squeeze()).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def convert_to_items(data):
    if isinstance(data, pd.DataFrame):
        return json.loads(data.to_json(orient="records", date_format="iso", double_precision=15))
    if isinstance(data, np.ndarray) and data.ndim == 4:
        return [base64.b64encode(encode_png(pixels)).decode() for pixels in data]
    return data.tolist() if isinstance(data, np.ndarray) else data


@pytest.mark.parametrize("kind", samples.KINDS)
def test_every_kind_scores_as_assess_and_opens_no_path(kind, tmp_path):
    training = samples.generate_inliers(kind, 300)
    detector, data = (
        Detector(kind, alpha=0.05, steps=5).fit(training),
        samples.generate_outliers(kind, 40),
    )
    expected, items = detector.assess(data), convert_to_items(data)
    file = tmp_path / ("image.png" if kind == "image" else "rows.csv")
    file.write_bytes(encode_png(data[0]) if kind == "image" else b"canary\n" * 3)
    with start_server(detector, tmp_path) as client:
        rows = score(client, items[:25]) + score(client, items[25:])
        assert [row["score"] for row in rows] == pytest.approx(expected.score, rel=1e-5)
        assert [row["reason"] for row in rows] == expected.reason.tolist()
        assert all(item["text"] in row["reason"] for row in rows for item in row["findings"])
        assert [row["id"] for row in rows] == [*range(25), *range(15)]
        drift = client.post("/v1/drift", json={"items": items})
        assert drift.json()["shifted"]
        texts = [json.dumps(rows), drift.text]
        for reference in str(file), file.as_uri(), f"{client.base_url}/v1/model":
            row, invalid_row = score(client, [reference, None])
            assert (invalid_row["id"], invalid_row["status"]) == (1, "error")
            assert row["status"] == ("ok" if kind in ("text", "log") else "error")
            texts += [row["reason"], client.post("/v1/drift", json={"items": [reference]}).text]
        texts += [client.get(path).text for path in ("/v1/model", "/v1/monitor", "/metrics")]
        assert get_metric(client, "requests_total", path="/v1/model", status="200") == 1
    secrets = ["canary", *training] if isinstance(training, list) else ["canary"]
    assert [secret for secret in secrets if secret in "".join(texts)] == []


def test_responses_omit_the_identifying_cells_of_training_rows(tmp_path):
    names = [f"person{index}@example.org" for index in range(40)]
    detector = Detector().fit(samples.generate_table(300).assign(email=(names * 8)[:300]))
    items = convert_to_items(
        samples.generate_outliers("table", 50).assign(email="other@example.org")
    )
    with start_server(detector, tmp_path) as client:
        texts = [
            client.post(path, json={"items": items}).text for path in ("/v1/score", "/v1/drift")
        ]
        texts += [client.get(path).text for path in ("/v1/model", "/v1/monitor", "/openapi.json")]
    assert "other@example.org" in texts[0]
    assert "person" not in "".join(texts)


def test_uploads_are_named_and_a_damaged_one_is_one_error_row(tmp_path):
    detector, images = (
        Detector(alpha=0.05, steps=5).fit(samples.generate_images(60)),
        samples.generate_images(2, 1),
    )
    contents = {"a.png": encode_png(images[0]), "../b": b"\x89PNG", "c.png": encode_png(images[1])}
    large_files = [("items", ("large.png", encode_png(np.zeros((250, 250), np.uint8))))] * 2
    with start_server(detector, tmp_path, max_body_size=10_000) as client:
        response = client.post("/v1/score", files=[("items", item) for item in contents.items()])
        assert "80,000 pixels" in client.post("/v1/score", files=large_files).json()["detail"]
    first, damaged, last = response.json()["results"]
    assert [first["id"], damaged["id"], last["id"]] == list(contents)
    assert damaged["status"] == "error"
    assert [first["score"], last["score"]] == pytest.approx(detector.assess(images).score, rel=1e-5)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=9),
    lambda values: st.lists(values, max_size=5) | st.dictionaries(st.sampled_from([*ROW]), values),
    max_leaves=6,
)


@given(JSON_VALUES | JSON_VALUES.map(lambda value: ROW | {"weight": value}))
def test_one_bad_item_does_not_affect_the_others(client, detector, item):
    first, _, last = rows = score(client, [ROW, item, ROW], stream="false")
    assert [row["id"] for row in rows] == [0, 1, 2]
    assert [first["score"], last["score"]] == pytest.approx([detector.assess([ROW]).score[0]] * 2)


def test_batched_requests_get_the_results_of_separate_ones(client, monkeypatch):
    requests = [[row] for row in convert_to_items(samples.generate_outliers("table", 20))]
    requests += [[{"height": 170}], [ROW | {"weight": "70,500"}], [ROW | {"weight": "70,5"}]]
    requests += [["text", ROW], [[170, 70, 3, "US"]], [ROW | {"visits": 10**400}]]
    expected = [score(client, items) for items in requests]
    batch_count = get_metric(client, "batches_total")
    with ThreadPoolExecutor(len(requests)) as pool, block_scoring(monkeypatch):
        futures = [pool.submit(score, client, items) for items in requests]
        wait_for_metric(client, len(requests), "queue_length")
    for future, expected_rows in zip(futures, expected, strict=True):
        for row, expected_row in zip(future.result(), expected_rows, strict=True):
            assert len(row.pop("findings")) == len(expected_row.pop("findings"))
            assert row == pytest.approx(expected_row)
    assert get_metric(client, "batches_total") - batch_count < len(requests) - 5


def test_limits_are_enforced_and_released(detector, tmp_path, monkeypatch):
    limits = {"max_body_size": 1000, "max_item_count": 3, "max_queue_length": 2}
    limits["max_stream_count"] = 1
    with start_server(detector, tmp_path, receive_timeout_seconds=0.5, **limits) as client:
        for content in b" " * 1001, iter([b" " * 600] * 2), b'{"items": [1, 2, 3, 4]}':
            assert client.post("/v1/score", content=content).status_code == 413
        for content, status in (b"{", 400), (b"\xff", 400), (b"[]", 422), (b'{"items": 1}', 422):
            assert client.post("/v1/score", content=content).status_code == status
        with socket.create_connection(("127.0.0.1", client.base_url.port), 60) as connection:
            connection.sendall(
                b"POST /v1/score HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"
            )
            assert b" 408 " in connection.recv(100)
        with socket.create_connection(("127.0.0.1", client.base_url.port), 60) as connection:
            connection.sendall(b"POST /v1/score HTTP/1.1\r\nHost: local")
            assert connection.recv(100) == b""
        assert client.post("/v1/score", files=[("items", ("a", b"x"))] * 9).status_code == 413
        assert score(client, [ROW], stream="first")
        assert client.post("/v1/score?stream=second", json={"items": [ROW]}).status_code == 429
        client.delete("/v1/monitor?stream=first").raise_for_status()
        with ThreadPoolExecutor(2) as pool, block_scoring(monkeypatch):
            futures = [pool.submit(score, client, [ROW]) for _ in range(2)]
            wait_for_metric(client, 2, "queue_length")
            response = client.post("/v1/score", json={"items": [ROW]})
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert [future.result() for future in futures] == [score(client, [ROW])] * 2


def test_reload_fails_no_request_and_keeps_the_model_if_the_file_is_damaged(detector, tmp_path):
    replacement = Detector().fit(samples.generate_table(400, 1))
    old_score, new_score = (model.assess([ROW]).score[0] for model in (detector, replacement))
    with start_server(detector, tmp_path) as client, ThreadPoolExecutor(4) as pool:
        (tmp_path / "model").write_bytes((tmp_path / "model").read_bytes()[:-1])
        wait_for_metric(client, 0, "model_current")
        assert score(client, [ROW])[0]["score"] == old_score
        futures = [pool.submit(score, client, [ROW]) for _ in range(100)]
        replacement.save(tmp_path / "model")
        wait_for_metric(client, 1, "model_current")
        assert {round(future.result()[0]["score"], 6) for future in futures} <= {
            round(old_score, 6),
            round(new_score, 6),
        }
        assert score(client, [ROW])[0]["score"] == new_score


def test_monitor_alarms_and_survives_a_restart(detector, tmp_path):
    with start_server(
        detector, tmp_path, monitor=MonitorSettings(state_path=tmp_path / "state")
    ) as client:
        items = convert_to_items(samples.generate_outliers("table", 10))
        score(client, items, stream="false")
        assert get_metric(client, "monitor_samples") == 0
        score(client, items, stream="shop")
        assert get_metric(client, "monitor_alarms_total") == 1
        status = client.get("/v1/monitor?stream=shop").json()
        assert "weight" in status["alarms"][0]["examples"][0]["reason"]
        assert [incident["state"] for incident in status["incidents"]] == ["open"]
        assert client.get("/v1/monitor").json()["alarms"] == []
    with start_server(
        detector, tmp_path, monitor=MonitorSettings(state_path=tmp_path / "state")
    ) as client:
        assert get_metric(client, "monitor_samples") == 10
        assert get_metric(client, "monitor_alarming") == 1


def test_a_service_that_cannot_save_its_state_is_unhealthy(detector, tmp_path, caplog):
    (directory := tmp_path / "state").mkdir()
    monitor = MonitorSettings(run_length=2, state_path=directory / "state")
    with start_server(detector, tmp_path, monitor=monitor) as client:
        assert caplog.messages == []  # The warm-up raises no alarm and no warning.
        directory.rename(tmp_path / "moved")
        score(client, [ROW])
        wait_until(lambda: client.get("/healthz").status_code == 503)
        (tmp_path / "moved").rename(directory)
        wait_until(lambda: client.get("/healthz").is_success)


def test_each_item_is_parsed_as_if_it_were_alone(client):
    cells = "70.025", "70,5", "70,025", "1.070,5", "70.5", "70 kg", "70000 g", 70, None
    items = [ROW | {"weight": cell} for cell in cells] + [{"height": 170}]
    expected = [score(client, [item], stream="false")[0] for item in items]
    for order in np.random.default_rng(0).integers(len(items), size=(5, 20)).tolist():
        rows = score(client, [items[index] for index in order], stream="false")
        expected_scores = [expected[index]["score"] for index in order]
        assert [row["score"] for row in rows] == pytest.approx(expected_scores)


def test_responses_carry_the_id_of_the_model(client, detector):
    responses = client.post("/v1/score", json={"items": [ROW]}), client.get("/v1/model")
    assert {response.json()["model_id"] for response in responses} == {detector.fitted_.model_id}


def test_token_protects_all_but_health_and_docs(detector, tmp_path):
    with start_server(detector, tmp_path, token="secret") as client:
        for path in "/v1/model", "/v1/monitor", "/metrics", "/v1/score", "/v1/drift":
            for header in "", "Bearer wrong", "Basic secret":
                assert client.post(path, headers={"Authorization": header}).status_code == 401
        assert client.get("/docs").is_success
        assert client.get("/openapi.json").json()["security"] == [{"token": []}]
        assert client.get("/v1/model", headers={"Authorization": "Bearer secret"}).is_success


def test_other_addresses_require_a_token(client, tmp_path):
    for host in "0.0.0.0", "::", "", "service.invalid":  # Settings binds and resolves nothing.
        with pytest.raises(OddbitsError, match="requires a token"):
            Settings(tmp_path, host)
        assert Settings(tmp_path, host, "secret").host == host
    for headers in {"Host": "service.invalid"}, {"Origin": "https://service.invalid"}:
        assert client.get("/v1/model", headers=headers).status_code == 403


@pytest.mark.parametrize("path", ["/v1/score", "/v1/drift"])
def test_requests_generated_from_the_openapi_document_cause_no_server_error(
    client, path, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    operation = schemathesis.openapi.from_dict(client.get("/openapi.json").json())[path]["POST"]

    @settings(max_examples=10)
    @given(operation.as_strategy())
    def send_request(case):
        response = case.call(base_url=str(client.base_url), allow_redirects=False)
        assert response.status_code < 500
        operation.validate_response(response)

    send_request()
