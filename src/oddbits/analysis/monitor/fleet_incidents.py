"""The incidents of a fleet: those of its series, grouped if they are detected together."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from oddbits.analysis.alarm import Alarm
from oddbits.analysis.monitor.incidents import MAX_CLOSED_COUNT
from oddbits.core.event_groups import merge_events
from oddbits.core.events import MAX_KEY_COUNT, Event

MIN_GROUP_SIZE = 3
MAX_ONSET_STEPS = 16
"""Alarms within this many rows of a series after the first one belong to one onset."""
MAX_ONSET_COUNT = 1_000


@dataclass
class Onset:
    """The series whose incidents were detected at about one time."""

    step: float
    is_silence: bool
    names: list[str] = field(default_factory=list)
    number: int = -1
    """The number of the group's incident, which the `MIN_GROUP_SIZE`-th series opens."""
    alarm_index: int = 0
    events: dict[str, Event] = field(default_factory=dict)
    """The latest state of the incident of that series and of each later one."""
    open_count: int = 0

    def to_event(self) -> Event:
        event = merge_events(list(self.events.values()), self.names)
        return replace(event, number=self.number, state="open" if self.open_count else event.state)


@dataclass
class FleetIncidents:
    """Renumbers the incidents of all series, and merges those of one onset."""

    event_count: int = 0
    numbers: dict[str, dict[int, int]] = field(default_factory=dict)
    """The number in the fleet of each open incident, by its series and its number there."""
    onsets: list[Onset] = field(default_factory=list)
    closed_events: list[Event] = field(default_factory=list)

    def add_alarm(
        self, alarm: Alarm, step: float, is_silence: bool, run_length: int
    ) -> Alarm | None:
        """Return the fleet's alarm for that of a series at `step`, unless its group has had one."""
        name = str(alarm.segment)
        numbers = self.numbers.setdefault(name, {})
        if alarm.event_number not in numbers:
            numbers[alarm.event_number] = self._join_onset(name, step, is_silence, alarm.index)
            is_due = numbers[alarm.event_number] == self.event_count
            self.event_count += is_due
        else:
            group = self._get_groups().get(numbers[alarm.event_number])
            is_due = not group or alarm.index - group.alarm_index >= run_length
        alarm = replace(alarm, event_number=numbers[alarm.event_number])
        if is_due and (group := self._get_groups().get(alarm.event_number)):
            group.alarm_index, keys = alarm.index, tuple(group.names[:MAX_KEY_COUNT])
            reason = f"{len(group.names):,} or more series at once: {alarm.reason}"
            return replace(alarm, reason=reason, keys=keys, segment=None)
        return alarm if is_due else None

    def add_transitions(self, events: Iterable[Event]) -> list[Event]:
        """Return the fleet's incidents that open or close, given those of the series."""
        groups, transitions = self._get_groups(), []
        were_open: dict[int, bool] = {}
        for event in events:
            name, is_open = str(event.segment), event.state == "open"
            numbers = self.numbers[name]
            number = numbers[event.number] if is_open else numbers.pop(event.number)
            if group := groups.get(number):
                were_open.setdefault(number, group.open_count > 0)
                group.events[name] = event
                group.open_count += 1 if is_open else -1
            else:
                transitions.append(event := replace(event, number=number))
                self.closed_events += [] if is_open else [event]
        for number, was_open in were_open.items():
            event = groups[number].to_event()
            transitions += [] if was_open else [replace(event, state="open")]
            transitions += [] if event.state == "open" else [event]
        del self.closed_events[:-MAX_CLOSED_COUNT]
        stale, recent = self.onsets[:-MAX_ONSET_COUNT], self.onsets[-MAX_ONSET_COUNT:]
        self.onsets = [onset for onset in stale if onset.open_count] + recent
        return sorted(transitions, key=lambda event: event.number)

    def get_events(self, open_events: Iterable[Event]) -> list[Event]:
        """Return the open and the latest closed incidents, given the open ones of the series."""
        groups = {n: replace(x, events=dict(x.events)) for n, x in self._get_groups().items()}
        events = list(self.closed_events)
        for event in open_events:
            if (number := self.numbers[name := str(event.segment)][event.number]) in groups:
                groups[number].events[name] = event
            else:
                events.append(replace(event, number=number))
        events += [group.to_event() for group in groups.values()]
        events.sort(key=lambda event: event.number)
        dropped = [event.number for event in events if event.state != "open"][:-MAX_CLOSED_COUNT]
        return [event for event in events if event.number not in dropped]

    def _get_groups(self) -> dict[int, Onset]:
        return {onset.number: onset for onset in self.onsets if onset.number >= 0}

    def _join_onset(self, name: str, step: float, is_silence: bool, index: int) -> int:
        """Add a series to the onset at `step`. Return the number of its incident in the fleet."""
        for onset in reversed(self.onsets):
            if onset.is_silence == is_silence and abs(step - onset.step) <= MAX_ONSET_STEPS:
                break
        else:
            self.onsets.append(onset := Onset(step, is_silence))
        if name in onset.names:
            return self.event_count
        onset.names.append(name)
        if len(onset.names) == MIN_GROUP_SIZE:
            onset.number, onset.alarm_index = self.event_count, index
        return onset.number if len(onset.names) >= MIN_GROUP_SIZE else self.event_count
