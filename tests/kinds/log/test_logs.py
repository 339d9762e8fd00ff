from datetime import datetime, timedelta

import numpy as np
import pytest
import samples

from oddbits import Detector, load
from oddbits.core.options import ReadOptions
from oddbits.kinds.log import Log

START_TIME = datetime(2024, 3, 30, 23, 50)


def generate_log(template, get_values, count=600):
    """Return a time-ordered log in which every third line is `template`."""
    rng, others = np.random.default_rng(0), ["cache refreshed", "heartbeat sent"]
    messages = (
        others[index % 3 - 1] if index % 3 else template.format(*get_values(rng, index))
        for index in range(count)
    )
    return [
        f"{START_TIME + timedelta(seconds=7 * index)} INFO {message}"
        for index, message in enumerate(messages)
    ]


def assess_messages(detector, *messages):
    return detector.assess([f"2031-11-02 04:05:06 INFO {message}" for message in messages])


def draw_name(rng):
    return "".join(rng.choice([*"ghijklmnop"], 5))


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("[Sun Dec 04 07:18:00 2005] child 6", "[Wed Mar 15 23:01:59 2031] child 31337"),
        ("Jul  6 18:00:56 h ftpd[97]: up", "déc. 28 08:10:00 h ftpd[12345]: up"),
        ("2024-01-01T10:00:00Z id=ab12", "2025-06-30T23:59:59.123+02:00 id=9f"),
        ("3:04:05 AM CET ok", "11:00:00 PM CEST ok"),
        ("from 10.0.0.1:22 blk_-123", "from fe80::ab:cd blk_77"),
        ("rhost=10.0.0.1 user=ann", "rhost=dsl-7.pool.example.net user=ann"),
        ("job 550e8400-e29b-41d4-a716-446655440000", "job abcdefab-cafe-4bad-beef-0123456789ab"),
        ("stored 900.0 B in 3 ms", "stored 1.2 MB in 2µs"),
    ],
)
def test_variables_are_not_part_of_the_template(earlier, later):
    (chunk,) = Log().read([earlier, later], ReadOptions())
    assert chunk.batch[0] == chunk.batch[1]


def test_sample_keys_distinguish_lines_with_the_same_template():
    first, second, third = Log.compute_sample_keys(Log().encode_lines(["n 1", "n 2", "n 1"]))
    assert first == third != second


@pytest.mark.parametrize("line", ["a decade", "org.apache.commons.io.Reader", "app.main.py", "UP?"])
def test_words_are_part_of_the_template(line):
    assert Log().encode_lines([line])[0] == f"{line}\n".encode()


@pytest.mark.parametrize(
    ("template", "get_values", "inlier", "outlier"),
    [
        ("job finished with exit code {}", lambda rng, _: [0], "0", "137"),
        ("job finished with exit code {}", lambda rng, _: [0], "0", "1"),
        ("job finished with exit code {}", lambda rng, _: [rng.integers(3)], "2", "-9"),
        ("query took {}", lambda rng, _: [f"{rng.integers(10, 99)} ms"], "104 ms", "90000 ms"),
        ("query took {}", lambda rng, _: [f"{rng.integers(10, 99)}ms"], "0.05s", "50s"),
        ("query took {}", lambda rng, index: [f"{10 + index % 90}ms"], "50ms", "1m30s"),
        ("latency={} ok", lambda rng, _: [f"{rng.uniform(0.01, 0.03):.4f}"], "0.0312", "0.9"),
        ("wrote {} rows", lambda rng, _: [rng.integers(900, 9_000)], "9,100", "0"),
        ("heap is {}", lambda rng, _: [f"{rng.integers(600, 999)} MB"], "1.1 GB", "64 GB"),
        ('"GET / HTTP/1.1" {} 512', lambda rng, _: [rng.choice([200, 304, 404])], "404", "500"),
        ('{{"status":{},"ok":true}}', lambda rng, _: [200], "200", "503"),
        ("| {} | GET /", lambda rng, _: [200], "200", "500"),
    ],
)
def test_an_unusual_number_is_flagged_and_named(template, get_values, inlier, outlier):
    detector = Detector().fit(generate_log(template, get_values))
    result = assess_messages(detector, template.format(inlier), template.format(outlier))
    assert result.flagged.tolist() == [False, True]
    assert result.reason[1].startswith(f"unusual number {outlier} in ")


@pytest.mark.parametrize(
    "template",
    ["user {} got status={} in {} ms", "GET /users/{} {} {}ms", "{} replied {} after {}ms"],
)
def test_numbers_are_modeled_in_templates_that_never_repeat(template):
    lines = generate_log(template, lambda rng, _: [draw_name(rng), 200, rng.integers(10, 99)])
    values = [(200, 50), (500, 50), (200, 90_000)]
    messages = [template.format("mongo", *pair) for pair in values]
    result = assess_messages(Detector().fit(lines), *messages)
    assert result.flagged.tolist() == [False, True, True]


def test_a_reason_gives_the_typical_values_and_survives_a_reload(tmp_path):
    template = "exit code {} after {} ms"
    lines = generate_log(template, lambda rng, _: [0, rng.choice([10, 20, 40])])
    Detector().fit(lines).save(tmp_path / "model")
    messages = template.format(137, 20), template.format(0, 90_000)
    assert assess_messages(load(tmp_path / "model"), *messages).reason.tolist() == [
        'unusual number 137 in "exit code 137"; usually 0',
        'unusual number 90000 ms in "0 after 90000 ms"; usually 0.01 to 0.04 s',
    ]


@pytest.mark.parametrize(
    ("template", "get_values", "later"),
    [
        ("sshd[{}]: ready", lambda rng, _: [7], 31_337),
        ("sshd(pam)[{}]: ready", lambda rng, _: [7], 31_337),
        ("pid={} ready", lambda rng, _: [1], 31_337),
        ('{{"workerId": {}}}', lambda rng, _: [1], 8),
        ("{} --- [main] ready", lambda rng, _: [7], 31_337),
        ("gateway sshd {} - ready", lambda rng, _: [4_321], 87),
        ("listening on port {}", lambda rng, _: [80], 51_000),
        ("from 10.0.0.{}", lambda rng, _: [1], 250),
        ("at handler.go:{}", lambda rng, _: [12], 340),
        ("GET /orders/{}", lambda rng, _: [rng.integers(9)], 77_000_123),
        ("sent {} messages so far", lambda rng, index: [index], 9_000_000),
        ("uptime is {} s", lambda rng, index: [index % 330], 9_000_000),
        ("starting epoch {}", lambda rng, index: [index // 100], 90),
        ("request {} done", lambda rng, index: [index // 3 * 77 % 200], 9_000_000),
        ("expires {}", lambda rng, index: [1_700_000_000 + rng.integers(999)], 1_950_000_000),
        ("due Jul {} 10:00:00 2005", lambda rng, _: [1], 31),
        ("commit {}", lambda rng, _: [rng.bytes(3).hex()], 999_999),
    ],
)
def test_identifiers_counters_and_times_are_not_flagged(template, get_values, later):
    detector = Detector().fit(generate_log(template, get_values))
    assert assess_messages(detector, template.format(later)).score.tolist() == [0]


@pytest.mark.parametrize("sigma", [0.1, 1.0, 3.0])
def test_measurements_keep_the_false_alarm_rate(sigma):
    lines = generate_log("took {:.3f} s", lambda rng, _: [rng.lognormal(0, sigma)], 4_000)
    assert Detector().fit(lines[:1_000]).assess(lines[1_000:]).flagged.mean() <= 0.01


def test_extreme_numbers_have_finite_scores():
    detector = Detector().fit(generate_log("took {} ms", lambda rng, _: [rng.integers(10, 99)]))
    result = assess_messages(detector, f"took {'9' * 5_000} ms", "took 1e99 ms", "took -5 ms")
    assert result.flagged.all() and result.score.max() < 1e4


def test_frequent_lines_pass_at_any_alpha_in_any_year():
    later = [line.replace("2024-03", "2031-11") for line in samples.generate_log(200, seed=1)]
    assert not Detector().fit(samples.generate_log(400)).assess(later, alpha=0.2).flagged.any()


@pytest.mark.parametrize(
    "time_format",
    [
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%b %d %H:%M:%S",
        "[%a %b %d %H:%M:%S %Y]",
        "10.0.0.1:443 - - [%d/%b/%Y:%H:%M:%S +0000]",
        "%y%m%d %H%M%S",
        "%d.%m.%Y %I:%M:%S %p",
        "%Y-%m-%d",
        '{"ts":%s.5}',
    ],
)
def test_time_order_is_detected_and_a_shuffled_log_has_none(time_format):
    times = [START_TIME + timedelta(minutes=47 * index) for index in range(200)]
    lines = [f"{time:{time_format}} request served" for time in times]
    forward, backward, shuffled = (
        Log.fit(ordered, ReadOptions())[1]
        for ordered in (lines, lines[::-1], np.random.default_rng(0).permutation(lines).tolist())
    )
    assert (np.diff(forward.times) > 0).all() and (np.diff(backward.times) < 0).all()
    assert forward.time_source == "The timestamps of the lines increase"
    assert shuffled.times is None


def test_bursts_of_new_templates_keep_the_false_alarm_rate():
    rates = []
    for seed in range(2):
        rng, messages = np.random.default_rng(seed), []
        while len(messages) < 2_000:
            messages += ["heartbeat sent"] * 30 + [f"{draw_name(rng)} restarted"] * 10
        lines = [
            f"{START_TIME + timedelta(seconds=index)} INFO {message}"
            for index, message in enumerate(messages)
        ]
        rates.append(Detector().fit(lines[:1_000]).assess(lines[1_000:]).flagged.mean())
    assert np.mean(rates) <= 0.03  # A quarter of the later lines have a new template.


def test_flagged_lines_merge_into_events_by_template():
    detector = Detector().fit(generate_log("exit code {}", lambda rng, _: [0]))
    inliers, restart = ["exit code 0"] * 20, ["stopping", "loading settings", "listening"]
    result = assess_messages(detector, "exit code 9", *inliers, *restart, *inliers, "exit code 137")
    events = [(event.start, event.end, len(event.keys)) for event in result.events()]
    assert events == [(0, 44, 1), (21, 23, 3)]
