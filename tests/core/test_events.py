from dataclasses import replace
from datetime import datetime
from itertools import groupby, pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oddbits.cli.events import open_event_file
from oddbits.core import events
from oddbits.core.events import EventMerger, EventPolicy
from oddbits.core.result import Result


def build_result(flags, **columns):
    flagged, count = np.array(flags, bool), len(flags)
    zeros, score = np.zeros(count), np.arange(count) % 7.0
    reason = np.array([f"reason {index}" for index in range(count)], object)
    numbers = score, 1 / (100 + score), flagged, zeros, zeros
    result = Result(np.arange(count), np.full(count, "ok"), *numbers, reason, zeros, zeros, 0.01)
    return replace(result, **columns)


def test_consecutive_flags_merge_with_their_times():
    times = np.datetime64("2026-01-01", "us") + np.arange(6).astype("timedelta64[h]")
    first, second = build_result([0, 1, 1, 1, 0, 1], time=times).events()
    assert (first.start, first.end, first.count, first.reason) == (1, 3, 3, "reason 3")
    assert (first.start_time, first.end_time) == (datetime(2026, 1, 1, 1), datetime(2026, 1, 1, 3))
    assert first.p_value == 1 / 103
    assert (second.start, second.end, second.count) == (5, 5, 1)


def test_a_repeated_reason_wins_over_that_of_the_highest_score():
    (event,) = build_result([1, 1, 1], reason=np.array(["a", "a", "b"], object)).events()
    assert event.reason == "a"


def test_filtering_a_result_does_not_join_its_events():
    result = build_result([1, 1, 0, 1])
    assert result[result.flagged].events() == result.events()


def build_keyed_result(keys, policy, **columns):
    """Flag each sample whose key is not a period."""
    flags = [key != "." for key in keys]
    return build_result(flags, event_key=np.fromiter(keys, object), event_policy=policy, **columns)


def list_events(result):
    return [(event.start, event.end, "".join(event.keys), event.state) for event in result.events()]


def test_new_keys_within_the_burst_gap_are_one_event():
    result = build_keyed_result("ab.c..d.a....", EventPolicy(gap=8, burst_gap=2))
    assert list_events(result) == [(0, 8, "abc", "open"), (6, 6, "d", "open")]


def test_an_event_is_resolved_after_the_gap():
    result = build_keyed_result("a..a...a..", EventPolicy(gap=2))
    assert list_events(result) == [(0, 3, "a", "resolved"), (7, 7, "a", "open")]


def test_the_timeout_replaces_the_gap_if_there_are_timestamps():
    times = np.array([0, 1, 2, 3, 4, 100], "datetime64[s]").astype("datetime64[us]")
    result = build_keyed_result("a...aa", EventPolicy(gap=1, timeout=60), time=times)
    assert list_events(result) == [(0, 4, "a", "resolved"), (5, 5, "a", "open")]


def test_a_later_channel_opens_its_own_event():
    keys = [("a",), ("a",), ("a",), ("a", "b"), ("b",)]
    result = build_keyed_result(keys, EventPolicy(gap=4, burst_gap=2))
    assert list_events(result) == [(0, 3, "a", "open"), (3, 4, "b", "open")]
    assert [event.key for event in result.events()] == ["", ""]


def test_a_flag_after_a_new_baseline_opens_another_event():
    result = build_keyed_result("aaa.a....", EventPolicy(3, 8), is_baseline=np.arange(9) == 2)
    assert list_events(result) == [(0, 2, "a", "baseline"), (4, 4, "a", "resolved")]


def test_an_event_is_reported_when_it_opens_and_when_it_closes():
    result, merger = build_result([0, 1, 1, 0]), EventMerger()
    transitions = [merger.track_result(result[row : row + 1]) for row in range(4)]
    states = [[(event.state, event.count) for event in events] for events in transitions]
    assert states == [[], [("open", 1)], [], [("resolved", 2)]]


@pytest.mark.parametrize("name", ["events.csv", "events.tsv.gz"])
def test_a_live_event_file_is_a_journal_until_the_input_ends(name, tmp_path):
    def read_states():
        return pd.read_csv(tmp_path / name, sep=None, engine="python").state.tolist()

    result = build_result([1, 0, 1])
    with open_event_file(tmp_path / name, is_live=True) as write_result:
        write_result(result[:1])
        assert read_states() == ["open"]
        write_result(result[1:])
        assert read_states() == ["open", "resolved", "open"]
    assert read_states() == ["resolved", "open"]


def test_flags_with_one_key_merge_across_other_samples():
    result = build_keyed_result("ab.ba", EventPolicy(gap=10))
    assert [(e.key, e.start, e.end, e.count) for e in result.events()] == [
        ("a", 0, 4, 2),
        ("b", 1, 3, 2),
    ]


def test_the_least_recently_extended_key_is_closed_at_the_limit(monkeypatch):
    monkeypatch.setattr(events, "MAX_OPEN_EVENT_COUNT", 2)
    result = build_keyed_result("abac", EventPolicy(gap=10))
    assert [event.key for event in EventMerger().add_result(result)] == ["b"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from(["", "", "a", "b"])), min_size=1),
    st.lists(st.integers(0, 20)),
    st.tuples(st.integers(0, 4), st.integers(0, 3), st.sampled_from([1.5, np.inf])).map(
        lambda gaps: EventPolicy(*gaps)
    ),
)
def test_events_are_independent_of_chunking_and_cover_every_flag(samples, offsets, policy):
    flags, keys = zip(*samples, strict=True)
    times = (np.arange(len(flags)) ** 2 // 10).astype("datetime64[s]")
    result = build_result(flags, event_key=np.array(keys, object), event_policy=policy, time=times)
    merger = EventMerger()
    chunks = [result[start:stop] for start, stop in pairwise([0, *sorted(offsets), None])]
    streamed = [event for chunk in chunks for event in merger.add_result(chunk)]
    streamed += merger.close_events()
    assert sorted(streamed, key=lambda event: event.number) == result.events()
    assert sum(event.count for event in result.events()) == sum(flags)
    run_lengths = [len(list(run)) for flagged, run in groupby(flags) if flagged]
    assert [event.count for event in build_result(flags).events()] == run_lengths
