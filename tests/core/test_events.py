from dataclasses import replace
from datetime import datetime
from itertools import groupby, pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from oddbits.core import events
from oddbits.core.events import EventMerger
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


def test_flags_with_one_key_merge_across_other_samples():
    result = build_result([1, 1, 0, 1, 1], event_key=np.array(["a", "b", "", "b", "a"], object))
    assert [(e.key, e.start, e.end, e.count) for e in result.events()] == [
        ("a", 0, 4, 2),
        ("b", 1, 3, 2),
    ]


def test_the_least_recently_extended_key_is_closed_at_the_limit(monkeypatch):
    monkeypatch.setattr(events, "MAX_OPEN_EVENT_COUNT", 2)
    result = build_result([1] * 4, event_key=np.array(list("abac"), object))
    assert [event.key for event in EventMerger().add_result(result)] == ["b"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from(["", "", "a", "b"])), min_size=1),
    st.lists(st.integers(0, 20)),
)
def test_events_are_independent_of_chunking_and_cover_every_flag(samples, offsets):
    flags, keys = zip(*samples, strict=True)
    result, merger = build_result(flags, event_key=np.array(keys, object)), EventMerger()
    chunks = [result[start:stop] for start, stop in pairwise([0, *sorted(offsets), None])]
    streamed = [event for chunk in chunks for event in merger.add_result(chunk)]
    assert streamed + merger.close_events() == result.events()
    assert sum(event.count for event in result.events()) == sum(flags)
    run_lengths = [len(list(run)) for flagged, run in groupby(flags) if flagged]
    assert [event.count for event in build_result(flags).events()] == run_lengths
