"""The monitors of a long-running command, with their clocks, state file and receivers."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oddbits.analysis.monitor import DEFAULT_RUN_LENGTH, Monitor, Update
from oddbits.analysis.monitor.alertmanager import AlertSender
from oddbits.analysis.monitor.fleet import create_monitor
from oddbits.analysis.monitor.state import SavedState, StateFile
from oddbits.core.errors import OddbitsError
from oddbits.pipeline import FittedDetector

RESUMABLE_ALERT_LIFETIME_SECONDS = 25 * 3_600
"""With a state file, an alert keeps firing between the daily runs of a scheduled command."""
MIN_SILENCE_SECONDS = 0.5
PAUSE_FACTOR = 3
DELIVERY_SECONDS = 10
"""Input that arrives within this time after a pause belongs to one delivery."""
INITIAL_PAUSE_SECONDS = 20


@dataclass(frozen=True)
class MonitorSettings:
    """The options that `oddbits monitor` and `oddbits serve` share."""

    run_length: int = DEFAULT_RUN_LENGTH
    adaptive: bool = False
    state_path: Path | None = None
    silence_timeout: float | None = None
    """In seconds, in place of the kind's. 0 disables the alarm."""
    alertmanager_url: str | None = field(default=None, repr=False)

    def create_monitor(self, fitted: FittedDetector) -> Monitor:
        monitor = create_monitor(fitted, self.run_length, self.adaptive)
        if self.silence_timeout is not None:
            monitor.silence_timeout = self.silence_timeout
        return monitor


@dataclass
class ArrivalClock:
    """Measures the silence of a stream whose producer may deliver its samples in batches."""

    arrival_time: float
    pause_seconds: float = INITIAL_PAUSE_SECONDS
    """The pause before the latest delivery."""
    delivery_time: float = -math.inf

    def record_arrival(self, now: float) -> None:
        pause_seconds, self.arrival_time = now - self.arrival_time, now
        if pause_seconds > self.pause_seconds or now - self.delivery_time > DELIVERY_SECONDS:
            self.pause_seconds, self.delivery_time = pause_seconds, now

    def measure_silence(self, now: float, ignores_pauses: bool) -> float:
        """Return the seconds since the last arrival, or 0 for a usual pause to ignore."""
        seconds = now - self.arrival_time
        return 0 if ignores_pauses and seconds <= PAUSE_FACTOR * self.pause_seconds else seconds


class StreamSet:
    """One monitor for each stream name. The caller serializes the calls.

    Args:
        prototype: The monitor whose model and settings each stream shares.
        settings: The settings that created it.
        model_name: The name of the model in alerts.
        report: Called with the stream name and each update, before the state is saved.
        warn: Called with each warning, from any thread.
    """

    def __init__(
        self,
        prototype: Monitor,
        settings: MonitorSettings,
        model_name: str,
        report: Callable[[str, Update], Any],
        warn: Callable[[str], Any],
    ) -> None:
        self.prototype, self.settings, self._report, self._warn = prototype, settings, report, warn
        self.monitors: dict[str, Monitor] = {}
        self.saved = SavedState(prototype.fingerprint, {})
        self.is_changed, self.sender = False, None
        self._clocks: dict[str, ArrivalClock] = {}
        self._file = StateFile(settings.state_path) if settings.state_path else None
        if settings.alertmanager_url is not None:
            lifetime = RESUMABLE_ALERT_LIFETIME_SECONDS if self._file else None
            self.sender = AlertSender(settings.alertmanager_url, model_name, lifetime, warn)

    @contextmanager
    def open(self, accepts_other_model: bool = False) -> Iterator[None]:
        """Lock and resume the state file, and deliver alerts inside the block.

        Raises:
            OddbitsError: If the file is in use or damaged, or belongs to another model and that is
                not accepted. If it is accepted, the streams start again.
        """
        with ExitStack() as stack:
            if self._file:
                stack.enter_context(self._file.lock())
                if saved := self._file.read():
                    self._restore(saved, self._file.path, accepts_other_model)
            if self.sender:
                stack.enter_context(self.sender.run())
            yield

    def get_monitor(self, name: str) -> Monitor:
        """Return the monitor of a stream, which is created if necessary."""
        if name not in self.monitors:
            self.monitors[name] = self.prototype.create_stream(name, self.saved.streams.get(name))
            self._clocks[name] = ArrivalClock(time.monotonic())
        return self.monitors[name]

    def add_update(self, name: str, update: Update) -> None:
        """Publish what the new input of a stream caused."""
        self._clocks[name].record_arrival(time.monotonic())
        self.publish(name, [update])

    def publish(self, name: str, updates: Iterable[Update]) -> None:
        """Pass `updates` to the receivers."""
        for update in updates:
            self.is_changed = True
            if self.sender and (update.alarms or update.events):
                self.sender.add_incidents(name, update.alarms, update.events)
            self._report(name, update)

    def check_timeouts(self) -> dict[str, list[Update]]:
        """Publish and return what the silence of each stream causes."""
        updates, ignores_pauses = {}, self.settings.silence_timeout is None
        for name, monitor in self.monitors.items():
            clock, now = self._clocks[name], time.monotonic()
            if now - clock.arrival_time >= MIN_SILENCE_SECONDS:
                updates[name] = list(
                    monitor.add_silence(clock.measure_silence(now, ignores_pauses))
                )
                self.publish(name, updates[name])
        return updates

    def end_stream(self, name: str) -> list[Update]:
        """Publish and return the last samples and incidents of a stream, and remove it."""
        self.publish(name, updates := list(self.monitors.pop(name).end_stream()))
        self.saved.streams.pop(name, None)
        del self._clocks[name]
        return updates

    def replace_model(self, prototype: Monitor) -> dict[str, list[Update]]:
        """Switch to the model of `prototype`. Unless it is equal, end and return each stream."""
        names, updates = list(self.monitors), {}
        if prototype.fingerprint == self.prototype.fingerprint:
            self.saved.streams = {name: self.monitors[name].state for name in names}
        else:
            updates = {name: self.end_stream(name) for name in names}
        self.prototype, self.monitors, self.saved.fingerprint = prototype, {}, prototype.fingerprint
        for name in names:  # Each stream still expects input, so its silence is still reported.
            self.get_monitor(name)
        self.is_changed = True
        return updates

    def save(self) -> None:
        """Write the state file, if there is one and the streams or the alerts have changed."""
        alerts = self.sender.get_alerts() if self.sender else self.saved.alerts
        self.is_changed |= alerts != self.saved.alerts
        if self._file and self.is_changed:
            self.saved.streams = {name: monitor.state for name, monitor in self.monitors.items()}
            self.saved.alerts = alerts
            self._file.write(self.saved)
            self.is_changed = False

    def _restore(self, saved: SavedState, path: Path, accepts_other_model: bool) -> None:
        try:
            self.prototype.validate_state(saved, path)
            self.saved = saved
        except OddbitsError:
            if not accepts_other_model:
                raise
            self._warn("The model or its settings changed, so each stream starts again.")
        if self.sender:
            self.sender.restore_alerts(saved.alerts, resolve=self.saved is not saved)
            self.saved.alerts = self.sender.get_alerts()
        for name in self.saved.streams:
            self.get_monitor(name)
