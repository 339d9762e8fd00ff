"""The incidents of a monitor: events that only an alarm opens, so that the run length holds."""

from dataclasses import dataclass, field
from typing import NamedTuple

from oddbits.core.events import Event, EventMerger, Flag, OpenEvent

MAX_FLAG_COUNT = 128
MAX_CLOSED_COUNT = 100
MAX_BURST_LENGTH = 20
"""For this many samples after an alarm, another trigger joins its incident."""
REPEAT_WINDOW_LENGTH = 10
MIN_REPEAT_COUNT = 3
"""During an incident, a key opens another once it has this many flags in that many samples."""


class Trigger(NamedTuple):
    """Evidence of a fault that ends at one sample."""

    start: int
    """The estimated index of the first faulty sample."""
    hold_length: int
    """The number of further samples for which the incident stays open without more evidence."""
    keys: tuple[str, ...] = ()
    """What is missing or stalled. Empty for a rise of the scores."""
    reason: str = ""


@dataclass
class IncidentTracker:
    """Adds triggers to an `EventMerger`. Flags extend its events, but open none."""

    merger: EventMerger = field(default_factory=EventMerger)
    flags: list[Flag] = field(default_factory=list)
    """The latest flagged samples."""
    alarm_indices: dict[int, int] = field(default_factory=dict)
    """The index of the latest alarm of each open event, by its number."""
    closed_events: list[Event] = field(default_factory=list)

    def add_flag(self, flag: Flag) -> None:
        """Add a flagged sample."""
        self.flags.append(flag)
        del self.flags[:-MAX_FLAG_COUNT]
        merger, owners = self.merger, self.merger.numbers_by_key
        if event := merger.open_events.get(owners.get("", -1)):
            # A lasting rise of the scores must not hide a later fault with one of its earlier keys.
            is_idle = flag.position > event.end_position or merger.seconds > event.end_seconds
            for key in filter(None, flag.keys if is_idle else ()):
                if owners.get(key) == event.number:
                    del owners[key]
        if merger.open_events:
            merger.add_flag(flag, may_open=False)

    def add_trigger(self, trigger: Trigger, first: Flag, last: Flag) -> OpenEvent:
        """Return the event that `trigger` opens or extends, given its `first` and `last` sample."""
        merger, keys = self.merger, trigger.keys or self._find_repeated_keys(last) or ("",)
        owners = merger.numbers_by_key
        new_keys = [key for key in keys if key not in owners]
        if not new_keys:
            event = merger.open_events[owners[keys[0]]]
        elif not (trigger.hold_length and (event := merger.get_burst_event())):  # type: ignore[assignment]
            event = merger.open_event(first)
            for flag in self.flags:
                if flag.position >= trigger.start and not trigger.keys:
                    merger.add_keys(event, [key for key in flag.keys if key not in owners])
                    merger.extend_event(event, flag)
            event.burst_end_position = last.position + min(trigger.hold_length, MAX_BURST_LENGTH)
        if new_keys:
            merger.add_keys(event, new_keys)
        if not trigger.keys and owners.get("") != event.number:
            merger.add_keys(event, [""])  # Later evidence that names no key continues this event.
        event.hold_end_position = max(event.hold_end_position, last.position + trigger.hold_length)
        event.last = last
        return event

    def pop_transitions(self) -> list[Event]:
        """Return the events that opened or closed since the last call."""
        transitions = self.merger.pop_transitions()
        for event in transitions:
            if event.state != "open":
                del self.alarm_indices[event.number]
                self.closed_events = [*self.closed_events, event][-MAX_CLOSED_COUNT:]
        return transitions

    def _find_repeated_keys(self, last: Flag) -> tuple[str, ...]:
        recent_keys = [
            key
            for flag in self.flags[-REPEAT_WINDOW_LENGTH:]
            if flag.position > last.position - REPEAT_WINDOW_LENGTH
            for key in flag.keys
        ]
        return tuple(key for key in last.keys if recent_keys.count(key) >= MIN_REPEAT_COUNT)
