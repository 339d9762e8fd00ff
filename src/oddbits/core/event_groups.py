"""Grouping of the events that start together in many series of a fleet."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np

from oddbits.core.events import MAX_KEY_COUNT, Event, EventPolicy


def group_events(events: Sequence[Event], policy: EventPolicy) -> list[Event]:
    """Merge the events that `policy` groups. Return all in order of their numbers."""
    grouped = [event for event in events if event.start_time is None or not policy.group_size]
    timed = [event for event in events if event.start_time is not None and policy.group_size]
    timed.sort(key=lambda event: (convert_time(event.start_time), event.number))
    starts, index = [convert_time(event.start_time) for event in timed], 0
    while index < len(timed):
        members = timed[index : bisect_right(starts, starts[index] + policy.group_window)]
        names = list(dict.fromkeys(str(event.segment) for event in members))
        if len(names) < policy.group_size:
            members = members[:1]
        grouped.append(merge_events(members, names) if len(members) > 1 else members[0])
        index += len(members)
    return sorted(grouped, key=lambda event: event.number)


def merge_events(events: Sequence[Event], names: Sequence[str]) -> Event:
    """Return one event that starts with the first of `events`. Its keys are the series' `names`."""
    last = max(events, key=lambda event: np.nan_to_num(convert_time(event.end_time)))
    reason, states = max(events, key=lambda event: event.count).reason, {x.state for x in events}
    return replace(
        events[0],
        end=last.end,
        end_time=last.end_time,
        count=sum(event.count for event in events),
        p_value=float(np.fmin.reduce([event.p_value for event in events])),
        reason=f"{len(names):,} series at once: {reason}",
        keys=tuple(names[:MAX_KEY_COUNT]),
        state=min(states, key=("open", "baseline", "resolved").index),
        segment=None,
    )


def convert_time(time: datetime | float | None) -> float:
    """Return the seconds since 1970 of a UTC timestamp, a numeric time as it is, or NaN."""
    if isinstance(time, datetime):
        return (time - datetime(1970, 1, 1)).total_seconds()
    return np.nan if time is None else time
