"""Each test runs `oddbits review` in a thread, on a free port of 127.0.0.1."""

import shutil
import socket
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import httpx
import numpy as np
import pandas as pd
import pytest
import samples
import uvicorn
from html_parsing import Document
from serving import wait_until

from oddbits import Detector, load
from oddbits.cli import run
from oddbits.io.feedback import FeedbackFile

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    """`new.csv` has 6 heavy rows and 4 rows with an unseen country, among inliers."""
    samples.require_kind("table")
    directory, rows = tmp_path_factory.mktemp("review"), samples.generate_table(300)
    rows.to_csv(directory / "train.csv", index=False)
    (detector := Detector().fit(rows)).save(directory / "model.oddbits")
    inliers = samples.generate_table(60, 1)
    inliers = inliers[detector.assess(inliers).p_value > 0.3]
    inliers.to_csv(directory / "clean.csv", index=False)
    heavy = inliers[:6].assign(weight=1000.0 + 100 * np.arange(6))
    batch = pd.concat([heavy, inliers[6:10].assign(country=MARKUP), inliers])
    batch.to_csv(directory / "new.csv", index=False)
    return directory


@pytest.fixture(autouse=True)
def use_working_directory(source_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(source_directory, tmp_path / "data"))


@contextmanager
def start_review(*arguments):
    """Yield a client whose base URL includes the session, and the page."""
    servers = []

    def serve(config, listener):
        servers.append((uvicorn.Server(config), listener.getsockname()))
        servers[0][0].run([listener])

    with (
        patch("oddbits.cli.commands.review.serve_until_signal", serve),
        patch("oddbits.cli.commands.review.logging"),
    ):
        thread = threading.Thread(target=run, args=[["review", *map(str, arguments), "--port=0"]])
        thread.start()
        wait_until(lambda: servers or not thread.is_alive())
    ((server, (host, port)),) = servers
    assert host == "127.0.0.1"
    try:
        with httpx.Client(trust_env=False, timeout=60, verify=False) as client:
            page = client.get(url := f"http://{host}:{port}").raise_for_status().text
            (root,) = (x for x in Document(page).find_elements("div") if "data-prefix" in x)
            client.base_url = url + root["data-prefix"]
            yield client, page
    finally:
        server.should_exit = True
        thread.join(60)


def get_labels(client):
    return client.get("labels").raise_for_status().json()["labels"]


def mark_flags(client, start, stop, label):
    return client.post("marks", params={"start": start, "stop": stop, "label": label})


def get_groups(page):
    buttons = (x for x in Document(page).find_elements("button") if "data-start" in x)
    return [(int(button["data-start"]), int(button["data-stop"])) for button in buttons]


def test_flags_are_grouped_with_the_worst_first_and_text_stays_text():
    with start_review("model.oddbits", "new.csv") as (client, page):
        groups = get_groups(page)
        cards = [client.get("cards", params={"start": a, "stop": b}).text for a, b in groups]
    assert sorted(stop - start for start, stop in groups) == [4, 6]
    result = load("model.oddbits").assess("new.csv")
    worst_ids = result.id[np.lexsort((-result.score, result.p_value))]
    assert f"sample {worst_ids[0]}" in cards[0].split("</h3>")[0]
    text = "".join(cards)
    assert text.count('class="wrong"><dt><bdi>weight') == 6
    assert text.count('class="wrong"><dt><bdi>country') == 4
    assert "&lt;img" in text
    assert "<img" not in text + page


def test_marks_survive_a_restart_and_a_new_model_and_can_be_undone():
    with start_review("model.oddbits", "new.csv") as (client, page):
        (_, stop), _ = get_groups(page)
        mark_flags(client, 0, 1, "real")
        assert len(FeedbackFile("feedback.jsonl").get_marks()) == 1
        labels = mark_flags(client, 0, stop, "fine").json()["labels"]
        assert labels == ("r" + "f" * (stop - 1)).ljust(10, "-")
        old_prefix = client.base_url.path
    Detector(random_state=1).fit("train.csv").save("other.oddbits")
    with start_review("other.oddbits", "new.csv") as (client, _):
        assert sorted(get_labels(client).replace("-", "")) == sorted(labels.replace("-", ""))
        assert client.post("undo").json()["labels"].replace("-", "") == "r"
        assert client.post(client.base_url.join(f"{old_prefix}undo")).status_code == 404


def test_invalid_and_foreign_requests_change_nothing():
    with start_review("model.oddbits", "new.csv") as (client, _):
        for start, stop, label in (-1, 1, "real"), (0, 11, "real"), (1, 1, "fine"), (0, 1, "x"):
            assert mark_flags(client, start, stop, label).status_code == 422
        for headers in {"Host": "example.test"}, {"Origin": "http://example.test"}:
            path = "marks?start=0&stop=1&label=fine"
            assert client.post(path, headers=headers).status_code == 403
            assert client.get(client.base_url.join("/"), headers=headers).status_code == 403
        for path in "/train.csv", "/%2e%2e/data/train.csv", "/docs", "refit":
            assert client.get(client.base_url.join(path)).status_code == 404
        assert not Path("feedback.jsonl").exists()
        Path("feedback.jsonl").mkdir()
        assert "Cannot write" in mark_flags(client, 0, 1, "real").json()["detail"]
        assert get_labels(client) == "-" * 10


def test_data_without_flags_gives_the_empty_state():
    with start_review("model.oddbits", "clean.csv") as (client, page):
        assert "Nothing to review" in page
        assert get_labels(client) == ""


def test_flags_beyond_the_limit_are_counted(monkeypatch):
    monkeypatch.setattr("oddbits.server.review.flags.MAX_FLAG_COUNT", 3)
    with start_review("model.oddbits", "new.csv") as (client, page):
        assert "the other 7" in page
        assert get_labels(client) == "---"


def test_a_failed_refit_names_its_cause_and_writes_no_model():
    Path("short.csv").write_text("".join(Path("train.csv").read_text().splitlines(True)[:3]))
    with start_review("model.oddbits", "new.csv", "--training=short.csv") as (client, _):
        assert client.post("refit").status_code == 409
        mark_flags(client, 0, 1, "real")
        client.post("refit")
        wait_until(lambda: "running" not in client.get("refit").text)
        assert "at least 8 readable samples" in client.get("refit").text
    assert [path.name for path in Path().glob("*.oddbits")] == ["model.oddbits"]


def test_invalid_arguments_are_rejected_before_serving(capsys):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for argument, message in {
            "--training=absent.csv": "absent.csv",
            "--feedback=new.csv": "also an input",
            "--feedback=clean.csv": "not a feedback entry",
            "--alpha=0.01": "set --port",
        }.items():
            port = f"--port={listener.getsockname()[1]}"
            assert run(["review", "model.oddbits", "new.csv", argument, port]) == 2
            assert message in capsys.readouterr().err


def test_the_rare_lines_of_a_burst_form_one_group():
    samples.require_kind("log")
    Detector("log").fit(samples.generate_log(300)).save("log.oddbits")
    burst = [f"WARN probing the {name} driver" for name in ("disk", "clock", "sound", "video")]
    lines = [*samples.generate_log(20, 1), *burst, *["ERROR no space left on device"] * 3]
    Path("new.log").write_text("\n".join(lines))
    with start_review("log.oddbits", "new.log") as (_, page):
        assert "burst of rare lines" in page
        assert sorted(stop - start for start, stop in get_groups(page))[-2:] == [3, 4]


def write_samples(data, kind):
    if kind == "image":
        np.save(path := "samples.npy", data)
    elif kind in ("series", "embedding"):
        pd.DataFrame(data).rename(columns=str).to_parquet(path := "samples.parquet")
    else:
        lines = [f">{i}\n{x}" for i, x in enumerate(data)] if kind == "dna" else data
        Path(path := "samples.fasta" if kind == "dna" else "samples.log").write_text(
            "\n".join(lines)
        )
    return path


@pytest.mark.parametrize(
    ("kind", "markup"),
    [
        ("image", "data:image/png"),
        ("series", "<polyline"),
        ("session", 'class="cells"'),
        *[(kind, "shade-") for kind in ("text", "log", "dna", "embedding")],
    ],
)
def test_every_kind_is_shown_and_marked(kind, markup):
    samples.require_kind(kind)
    parameters = samples.STATEFUL_PARAMETERS.get(kind, {"kind": kind})
    if kind == "image":  # These need no network.
        parameters = {"model": "kde", "method": "likelihood"}
    detector = Detector(**parameters, alpha=0.05)
    detector.fit(write_samples(samples.generate_inliers(kind, 150), kind)).save("kind.oddbits")
    path = write_samples(samples.generate_outliers(kind, 20), kind)
    with start_review("kind.oddbits", path) as (client, page):
        start, stop = get_groups(page)[0]
        assert markup in client.get("cards", params={"start": start, "stop": stop}).text
        assert mark_flags(client, start, stop, "real").json()["labels"][:stop] == "r" * stop


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome on PATH")
def test_keys_mark_and_undo_and_the_button_refits_in_a_browser():
    api = pytest.importorskip("playwright.sync_api")
    Path("model-v2.oddbits").write_text("an earlier model")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=["--disable-quic"])
        page, errors, urls = browser.new_page(viewport={"width": 360, "height": 700}), [], []
        api.expect.set_options(timeout=60_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        page.on("request", lambda request: urls.append(request.url))
        with start_review("model.oddbits", "new.csv", "--training=train.csv") as (client, _):
            page.goto(origin := str(client.base_url.join("/")))
            page.get_by_role("button", name="weight").click()
            for key in "r", "f", "u":
                page.keyboard.press(key)
            api.expect(page.locator("#message")).to_have_text("Undid the mark of 1 flag.")
            page.keyboard.press("Shift+R")
            page.get_by_role("button", name="country").click()
            api.expect(page.locator(".wrong dd").first).to_have_text(MARKUP)
            page.keyboard.press("Shift+F")
            api.expect(page.locator("#progress")).to_have_text("6 real · 4 fine · 0 left")
            page.reload()
            api.expect(page.locator("#progress")).to_have_text("6 real · 4 fine · 0 left")
            page.get_by_role("button", name="Refit").click()
            api.expect(page.locator("#refit h2")).to_have_text("Saved model-v3.oddbits")
            api.expect(page.locator("#refit h3").first).to_have_text("No longer flagged: 4")
            assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.keyboard.press("u")
        api.expect(page.locator("#message.error")).to_contain_text("does not answer")
    assert errors == []
    assert all(url.startswith(origin) for url in urls)
    assert Path("model-v2.oddbits").read_text() == "an earlier model"
    assert (
        load("model-v3.oddbits").assess("new.csv").flagged[:10].tolist() == [True] * 6 + [False] * 4
    )
