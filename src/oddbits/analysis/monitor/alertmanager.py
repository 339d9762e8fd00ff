"""Delivery of incidents to the v2 API of Prometheus Alertmanager, at least once."""

import json
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import unquote, urlsplit

from oddbits.analysis.alarm import Alarm
from oddbits.core.errors import OddbitsError
from oddbits.core.events import Event

ALERT_NAME = "OddbitsIncident"
API_PATH = "/api/v2/alerts"
REQUEST_TIMEOUT_SECONDS = 10
RESEND_INTERVAL_SECONDS = 60
"""Alertmanager forgets its alerts when it restarts, so the firing ones are sent repeatedly."""
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.25, 15
RESOLVE_DELAY_SECONDS = 1
"""The time for Alertmanager to notify of a late alert before it receives the resolution."""
MIN_DURATION_SECONDS = 300
"""Alertmanager notifies at once of an alert that is older than its `group_wait`, and not at all of
one that ends sooner. A shorter incident is therefore sent again with an earlier start."""
MAX_BATCH_SIZE = 64


@dataclass
class Alert:
    """One incident, until Alertmanager has received its resolution. Times are Unix times."""

    stream: str
    event_number: int
    labels: dict[str, str]
    annotations: dict[str, str]
    start_time: float
    end_time: float | None = None
    sent_time: float | None = None
    """When Alertmanager last received it as firing."""

    @property
    def is_resolution_next(self) -> bool:
        """An alert that ended before it was delivered is first sent as firing."""
        return bool(self.sent_time and self.end_time)

    @property
    def due_time(self) -> float:
        if self.sent_time is None:
            return 0
        return self.sent_time + (
            RESOLVE_DELAY_SECONDS if self.end_time else RESEND_INTERVAL_SECONDS
        )


class AlertSender:
    """Sends alerts from its own thread, and retries until they are accepted.

    Args:
        url: The base URL of Alertmanager. Its user and password are used for basic authentication.
        model_name: The value of the label `model`.
        lifetime: The seconds after which an alert that is not sent again expires. By default,
            Alertmanager's `resolve_timeout` applies.
        warn: Called with the cause when delivery starts to fail.

    Attributes:
        error: Why the latest attempt failed, or empty. It never quotes `url`.
    """

    def __init__(
        self, url: str, model_name: str, lifetime: float | None, warn: Callable[[str], Any]
    ) -> None:
        try:
            parts = urlsplit(url)
            connection_type = {"http": HTTPConnection, "https": HTTPSConnection}[parts.scheme]
            if not parts.hostname or parts.query or parts.fragment or "@" in parts.path:
                raise ValueError
            port = parts.port or (443 if parts.scheme == "https" else 80)
            self._connection = connection_type(
                parts.hostname, port, timeout=REQUEST_TIMEOUT_SECONDS
            )
            self._path = parts.path.rstrip("/").removesuffix(API_PATH) + API_PATH
        except KeyError, ValueError, HTTPException:
            raise OddbitsError(
                "--alertmanager must have the form http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH], "
                "with special characters percent-encoded"
            ) from None
        self._headers = {"Content-Type": "application/json"}
        if parts.username is not None:
            credentials = unquote(f"{parts.username}:{parts.password or ''}").encode()
            self._headers["Authorization"] = f"Basic {b64encode(credentials).decode()}"
        self._model_name, self._lifetime, self._warn = model_name, lifetime, warn
        self._alerts: list[Alert] = []
        self._condition, self._is_stopped, self.error = threading.Condition(), False, ""

    @property
    def pending_count(self) -> int:
        """The number of alerts whose start or resolution Alertmanager has not received."""
        with self._condition:
            return sum(bool(alert.end_time) or not alert.sent_time for alert in self._alerts)

    def get_alerts(self) -> list[Alert]:
        """Return a copy of the alerts, which `restore_alerts` accepts."""
        with self._condition:
            return list(map(replace, self._alerts))

    def restore_alerts(self, alerts: Sequence[Alert], resolve: bool) -> None:
        """Continue to deliver the `alerts` of an earlier process, as resolved if `resolve`."""
        with self._condition:
            self._alerts += [
                replace(alert, end_time=alert.end_time or time.time()) if resolve else alert
                for alert in alerts
            ]
            self._condition.notify_all()

    def add_incidents(self, stream: str, alarms: Sequence[Alarm], events: Sequence[Event]) -> None:
        """Fire an alert for each incident that raised `alarms`, and resolve the closed `events`."""
        with self._condition:
            now = time.time()
            firing = {
                a.event_number: a for a in self._alerts if a.stream == stream and not a.end_time
            }
            for alarm in alarms:
                if alarm.event_number not in firing:
                    firing[alarm.event_number] = self._create_alert(stream, alarm, now)
                    self._alerts.append(firing[alarm.event_number])
            for event in events:
                if event.state != "open" and (alert := firing.get(event.number)):
                    alert.end_time = now
                    if alert.start_time > now - MIN_DURATION_SECONDS:
                        alert.start_time, alert.sent_time = now - MIN_DURATION_SECONDS, None
                    alert.annotations = alert.annotations | {"state": event.state}
            self._condition.notify_all()

    def wait_for_delivery(self, timeout: float) -> bool:
        """Return whether all pending alerts are delivered within `timeout` seconds."""
        with self._condition:
            return self._condition.wait_for(lambda: not self.pending_count, timeout)

    @contextmanager
    def run(self) -> Iterator[None]:
        """Deliver alerts inside the block."""
        threading.Thread(target=self._deliver_alerts, daemon=True).start()
        try:
            yield
        finally:
            with self._condition:
                self._is_stopped = True
                self._condition.notify_all()

    def _create_alert(self, stream: str, alarm: Alarm, now: float) -> Alert:
        labels = {"alertname": ALERT_NAME, "model": self._model_name, "incident": alarm.id}
        annotations = {"summary": alarm.reason, "keys": ", ".join(alarm.keys), "state": "open"}
        if alarm.examples:
            annotations["description"] = alarm.examples[0]["reason"]
        if alarm.start_time is not None:
            annotations["start_time"] = str(alarm.start_time)
        labels |= {"stream": stream} if stream else {}
        labels |= {"segment": alarm.segment} if alarm.segment else {}
        return Alert(stream, alarm.event_number, labels, annotations, now)

    def _deliver_alerts(self) -> None:
        retry_seconds = MIN_RETRY_SECONDS
        while batch := self._wait_for_batch():
            with self._condition:
                copies = list(map(replace, batch))
            error = self._post_alerts(list(map(self._encode_alert, copies)))
            if error and not self.error:
                self._warn(f"Cannot send to Alertmanager, and will retry: {error}")
            with self._condition:
                self.error = error
                if error:
                    self._condition.wait_for(lambda: self._is_stopped, retry_seconds)
                    retry_seconds = min(2 * retry_seconds, MAX_RETRY_SECONDS)
                    continue
                retry_seconds = MIN_RETRY_SECONDS
                for alert, sent in zip(batch, copies, strict=True):
                    if sent.is_resolution_next:
                        self._alerts.remove(alert)
                    elif alert.start_time == sent.start_time:
                        alert.sent_time = time.time()
                self._condition.notify_all()

    def _wait_for_batch(self) -> list[Alert]:
        """Return the alerts that are due, or none once the sender is stopped."""
        with self._condition:
            while not self._is_stopped:
                now = time.time()
                if batch := [alert for alert in self._alerts if alert.due_time <= now]:
                    return batch[:MAX_BATCH_SIZE]
                self._condition.wait(min((a.due_time - now for a in self._alerts), default=None))
        return []

    def _encode_alert(self, alert: Alert) -> dict[str, Any]:
        is_resolved = alert.is_resolution_next
        annotations = alert.annotations | ({} if is_resolved else {"state": "open"})
        end_time = (
            alert.end_time if is_resolved else self._lifetime and time.time() + self._lifetime
        )
        times = {
            "startsAt": alert.start_time,
            "endsAt": end_time and max(end_time, alert.start_time),
        }
        return {"labels": alert.labels, "annotations": annotations} | {
            name: datetime.fromtimestamp(seconds, UTC).isoformat()
            for name, seconds in times.items()
            if seconds
        }

    def _post_alerts(self, alerts: list[dict[str, Any]]) -> str:
        """Return the cause of a failure, or an empty string. A redirect is not followed."""
        try:
            with closing(self._connection) as connection:
                connection.request("POST", self._path, json.dumps(alerts), self._headers)
                status = connection.getresponse().status
        except (OSError, ValueError, HTTPException) as error:
            return getattr(error, "strerror", None) or type(error).__name__
        return "" if 200 <= status < 300 else f"HTTP status {status}"
