"""Log sessions, on a simulated service whose requests overlap."""

import itertools
import json
from datetime import datetime, timedelta
from functools import cache

import numpy as np
import pytest
from contract import assert_model_contract
from hypothesis import given, settings
from hypothesis import strategies as st

from oddbits import Detector, OddbitsError, load
from oddbits.cli import run
from oddbits.core.model import MODELS, Training
from oddbits.core.options import ReadOptions
from oddbits.core.progress import WarningCollector, use_reporter
from oddbits.core.space import Space
from oddbits.io.sequences import streams
from oddbits.kinds.session import Session, tracker
from oddbits.kinds.session.encoding import BOUNDARY, UNKNOWN_EVENT, encode_session
from oddbits.kinds.session.records import SessionReader
from oddbits.kinds.session.templates import TemplateMatcher, mask_events, mine_templates
from oddbits.numerics.ragged import to_object_array

PATTERN = r"req-\d+"
USERS = ["ann", "bo", "cy", "di", "ed", "flo", "gus"]
FAULTS = {
    "no commit": (
        lambda events: [e for e in events if e != "commit"],
        'missing event "INFO 0 commit',
    ),
    "stopped": (lambda events: events[:2], "missing event"),
    "new event": (
        lambda events: [*events[:2], "disk full", *events[2:]],
        'extra event "INFO 0 disk full',
    ),
    "retries": (
        lambda events: [events[0], *events[1:2] * 5, *events[2:]],
        'extra event "INFO 0 auth',
    ),
    "lost ack": (lambda events: [*events[:2], "read", *events[2:]], 'missing event "INFO 0 ack'),
    "swapped": (lambda events: [*events[:-2], "close", "commit"], 'unusual order: "INFO 0 close'),
}


def simulate_records(count, seed, faults=(), has_rare_events=False):
    """Return (seconds, id, message) in time order. `faults` maps session indices to names."""
    rng, records = np.random.default_rng(seed), []
    for index in range(count):
        events = [
            "open",
            f"auth user {rng.choice(USERS)} ok",
            *["read", "ack"] * rng.integers(1, 5),
        ]
        if has_rare_events and rng.random() < 0.2:
            events.insert(rng.integers(1, len(events)), " step" * min(rng.geometric(0.04), 60))
        events += ["commit", "close"]
        if index in faults:
            events = FAULTS[faults[index]][0](events)
        times = 2 * index + rng.exponential(3, len(events)).cumsum()
        records += [(t, f"req-{seed}{index:05}", e) for t, e in zip(times, events, strict=True)]
    return sorted(records)


def format_time(seconds):
    return f"{datetime(2024, 1, 31, 23, 50) + timedelta(seconds=int(seconds))}"


def simulate_log(*arguments, **keywords):
    records = simulate_records(*arguments, **keywords)
    return [f"{format_time(seconds)} INFO {id_} {message}" for seconds, id_, message in records]


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


@cache
def get_detector():
    return Detector(kind="log", session=PATTERN).fit(simulate_log(400, 1))


def test_each_session_has_one_result_in_order_of_its_first_line():
    lines = simulate_log(100, 2)
    result = get_detector().assess([*lines[:9], "a line without an id", *lines[9:]])
    assert list(result.id) == list(dict.fromkeys(line.split()[3] for line in lines))
    assert set(result.status) == {"ok"} and not result.flagged.any()
    assert result.time[0] == np.datetime64(lines[0][:19])


@pytest.mark.parametrize("fault", FAULTS)
def test_the_reason_names_the_fault(fault):
    result = get_detector().assess(simulate_log(100, 2, {40: fault}))
    assert list(result.id[result.flagged]) == ["req-200040"]
    (event,) = result.events()
    assert event.reason.startswith(FAULTS[fault][1])


@pytest.mark.parametrize("has_times", [True, False])
def test_cut_sessions_are_incomplete_and_not_flagged(has_times):
    training_lines, lines = (
        [line if has_times else line[20:] for line in simulate_log(400, seed, faults)]
        for seed, faults in ((1, ()), (2, {200: "stopped"}))
    )
    detector = Detector(session=PATTERN).fit(training_lines[500:-500])
    assert detector.fitted_.kind.incomplete_count > 10
    result = detector.assess(lines[500:-500])
    outside = {line.split()[1 + 2 * has_times] for line in lines[:500] + lines[-500:]}
    assert set(result.id[result.status == "incomplete"]) == outside & set(result.id)
    assert list(result.id[result.flagged]) == ["req-200200"]
    assert "Incomplete sessions" in str(detector.tally(lines[500:-500]))


def test_an_extra_event_is_flagged_in_a_cut_session():
    lines = simulate_log(50, 2)
    start = lines[-1][:25]
    result = get_detector().assess([*lines, f"{start}req-7 open", f"{start}req-7 disk full"])
    assert list(result.id[result.flagged]) == ["req-7"]


def test_the_false_alarm_rate_holds_when_new_events_keep_appearing():
    rates = []
    for seed in range(1, 7):
        detector = Detector(session=PATTERN).fit(simulate_log(500, seed, has_rare_events=True))
        result = detector.assess(simulate_log(500, 10 + seed, has_rare_events=True), 0.02)
        rates.append([np.mean(result.score > 0), result.flagged.mean()])
    violation_rate, false_alarm_rate = np.mean(rates, 0)
    assert false_alarm_rate <= 0.02 < violation_rate / 2


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(20, 5_000))
def test_results_do_not_depend_on_the_block_size(tmp_path_factory, block_size):
    lines = simulate_log(60, 2, {20: "no commit"})[30:-30]
    path = write_lines(tmp_path_factory.mktemp("blocks") / "new.log", lines)
    expected = get_detector().assess(lines).to_pandas()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BLOCK_LENGTH", block_size)
        assert get_detector().assess(path).to_pandas().equals(expected)


def test_a_stream_closes_idle_sessions_and_resumes_from_json(monkeypatch):
    lines, detector = simulate_log(600, 2, {20: "stopped"}), get_detector()
    expected = detector.assess(lines, stream_state={})
    state, ids, scores = {}, [], []
    for part in itertools.batched(lines, 700, strict=False):
        result = detector.assess(part, stream_state=state)
        state = json.loads(json.dumps(state, allow_nan=False))
        ids += list(result.id)
        scores += list(result.score)
    assert (ids, scores) == (list(expected.id), list(expected.score))
    assert list(expected.id[expected.flagged]) == ["req-200020"]
    assert 0 < len(state["open_sessions"]["sessions"]) == 600 - len(ids) < 300


def test_open_sessions_are_bounded(monkeypatch):
    detector, lines = get_detector(), simulate_log(200, 2)
    monkeypatch.setattr(tracker, "MAX_OPEN_SESSION_COUNT", 60)
    assert len(detector.assess(lines)) == 200
    monkeypatch.setattr(tracker, "MAX_OPEN_SESSION_COUNT", 8)
    state = {}
    with use_reporter(WarningCollector()) as collector:
        result = detector.assess(lines, stream_state=state)
    assert len(state["open_sessions"]["sessions"]) == 8
    assert "incomplete" in result.status and result.flagged.mean() < 0.02
    assert "least recently active" in collector.warnings[0]


@pytest.mark.parametrize("file_format", ["json", "logfmt"])
def test_sessions_by_field(file_format, tmp_path):
    def write_log(name, records):
        rows = [
            {"ts": format_time(t), "level": "info", "trace": i, "msg": m} for t, i, m in records
        ]
        if file_format == "json":
            return write_lines(tmp_path / f"{name}.jsonl", map(json.dumps, rows))
        lines = (" ".join(f'{key}="{value}"' for key, value in row.items()) for row in rows)
        return write_lines(tmp_path / f"{name}.log", lines)

    detector = Detector(session="trace").fit(write_log("train", simulate_records(300, 1)))
    result = detector.assess(write_log("new", simulate_records(80, 2, {30: "no commit"})))
    assert len(result) == 80 and list(result.id[result.flagged]) == ["req-200030"]
    assert result.reason[result.flagged][0] == 'missing event "INFO commit"'


def test_a_named_group_selects_the_id_and_a_line_can_have_several():
    detector = Detector(session=r"req-(?P<id>\d+)").fit(simulate_log(200, 1))
    assert list(detector.assess(["req-1 req-2 open", "req-2 close"]).id) == ["1", "2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"session": "job-[0-9"}, "neither a field nor a regular expression"),
        ({"session": "job-[0-9]+"}, "nothing matches the pattern"),
        ({"kind": "session"}, "session must be"),
    ],
)
def test_an_invalid_session_option_is_named(arguments, message):
    with pytest.raises(OddbitsError, match=message):
        Detector(**arguments).fit(simulate_log(20, 1))


def test_a_saved_detector_gives_the_same_results(tmp_path):
    lines = simulate_log(80, 2, {30: "swapped"})[:-20]
    get_detector().save(tmp_path / "model")
    expected = get_detector().assess(lines).to_pandas()
    assert load(tmp_path / "model").assess(lines).to_pandas().equals(expected)


def test_check_drift_and_audit():
    detector, lines = get_detector(), simulate_log(200, 2)
    assert "unknown event" in str(detector.check(lines))
    assert not detector.drift(lines).shifted
    assert detector.drift(
        simulate_log(200, 2, dict.fromkeys(range(0, 200, 4), "no commit"))
    ).shifted
    audit = Detector(session=PATTERN).audit(simulate_log(300, 2, {99: "no commit"}), top=1)
    assert audit.ranking.id[0] == "req-200099"


def test_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "train.log", simulate_log(300, 1))
    write_lines(tmp_path / "new.log", simulate_log(80, 2, {30: "new event"})[:-20])

    def run_command(*arguments):
        return run(list(arguments))

    assert run_command("fit", "train.log", "--session", PATTERN, "-o", "model") == 0
    assert run_command("score", "model", "new.log", "-o", "a.csv", "--report", "a.html") == 0
    assert "disk full" in (tmp_path / "a.html").read_text()
    assert ",incomplete," in (tmp_path / "a.csv").read_text()
    assert run_command("score", "model", "new.log", "-o", "b.csv", "--jobs", "2") == 0
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()
    assert run_command("filter", "model", "new.log", "-o", "kept.log") == 2
    assert "cannot split a log by session" in capsys.readouterr().err
    assert not (tmp_path / "kept.log").exists()


def test_variable_words_merge_but_events_of_one_session_do_not():
    lines = {f"0 login by {user} done": range(i, 70, 7) for i, user in enumerate(USERS)}
    steps = [f"0 {word}" for word in ("open", "auth", "read", "write", "sync", "close")]
    templates = mine_templates(lines | dict.fromkeys(steps, range(70)))
    assert sorted(templates) == sorted(["0 login by * done", *steps])
    find_symbol = TemplateMatcher(templates).find_symbol
    assert find_symbol("0 login by zed done") != UNKNOWN_EVENT == find_symbol("0 crash")


def test_a_variable_word_before_the_message_merges():
    messages = ["job started", "file opened", "lock taken"]
    lines = {
        f"{user} {messages[(i + j) % 3]}": [i] for i, user in enumerate(USERS) for j in range(3)
    }
    assert sorted(mine_templates(lines)) == sorted(f"* {message}" for message in messages)


def test_an_event_keeps_its_http_status_but_not_its_host():
    assert (
        mask_events(['www.example.com "GET /" 503 120'], SessionReader("").mask_rules)[0]
        == '0 "GET /" 503 0'
    )


@pytest.mark.parametrize("name", ["invariants", "event-counts"])
class TestModel:
    def test_contract(self, name):
        kind, training_set = Session.fit(simulate_log(40, 1), ReadOptions(session=PATTERN))
        assert_model_contract(MODELS[name](), kind, training_set.batch)

    def test_probabilities_sum_to_one(self, name):
        """The sessions of up to 5 events and the cut ones of 6 events cover every outcome."""
        samples = [
            encode_session([BOUNDARY, *events, int(length == 6)])
            for length in range(7)
            for events in itertools.product([2, 3], repeat=length)
        ]
        batch, space = to_object_array(samples), Space("session", levels=np.array([4]))
        model = MODELS[name]().fit(batch[1:9], space, Training())
        assert np.exp(model.statistics(batch, ["log_prob"])["log_prob"]).sum() == pytest.approx(1)


def test_rotated_wrapped_files_across_new_year_give_the_same_sessions(tmp_path):
    faults = dict.fromkeys(range(30, 170, 20), "no commit")
    start = datetime(2026, 12, 31, 23, 57)
    lines = [
        json.dumps({"log": f"{start + timedelta(seconds=int(t)):%b %e %H:%M:%S} INFO {id_} {x}\n"})
        for t, id_, x in simulate_records(200, 2, faults)
    ]
    for name, part in zip(["a.log.2", "a.log.1", "a.log"], np.array_split(lines, 3), strict=True):
        write_lines(tmp_path / name, part)
    result, expected = map(get_detector().assess, (tmp_path, simulate_log(200, 2, faults)))
    assert result.flagged.sum() == len(faults)
    columns = ["id", "status", "score", "reason"]
    assert result.to_pandas()[columns].equals(expected.to_pandas()[columns])


def test_the_model_holds_no_rare_word_but_recognizes_it(tmp_path):
    lines = simulate_log(400, 1)
    rare_line = " ".join([*lines[900].split()[:4], "password canary rejected"])
    Detector(session=PATTERN).fit([*lines[:901], rare_line, *lines[901:]]).save(tmp_path / "model")
    assert b"canary" not in (tmp_path / "model").read_bytes()
    result = load(tmp_path / "model").assess([*lines[:901], rare_line, *lines[901:]], alpha=0.1)
    assert 'extra event "INFO 0 password canary rejected": rare in training' in result.reason


def test_a_log_that_starts_with_its_newest_record_is_reordered():
    lines = simulate_log(100, 2, {40: "swapped"})
    expected = get_detector().assess(lines).to_pandas()
    assert expected.flagged.sum() == 1
    assert get_detector().assess(lines[::-1]).to_pandas().equals(expected)
