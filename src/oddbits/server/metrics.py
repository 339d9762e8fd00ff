"""The Prometheus metrics of the service."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from oddbits.analysis.segments import SegmentCounter
from oddbits.core.segments import format_segment
from oddbits.server.service import Service

DURATION_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
MAX_SEGMENT_LABEL_COUNT = 1_000
MAX_LABEL_LENGTH = 1_024


class Metrics:
    """Counts requests as they finish, and reads the other values from the service on a scrape."""

    def __init__(self, service: Service) -> None:
        self._service, self.registry = service, CollectorRegistry()
        registry = self.registry
        self.requests = Counter(
            "oddbits_requests", "Finished requests.", ["path", "status"], registry=registry
        )
        self.durations = Histogram(
            "oddbits_request_duration_seconds",
            "The time to answer a request.",
            ["path"],
            registry=registry,
            buckets=DURATION_BUCKETS,
        )
        self.queue_length = Gauge("oddbits_queue_length", "Pending requests.", registry=registry)
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        service = self._service
        counts, streams = service.clients.counts, service.streams
        monitors = list(streams.monitors.values()) or [streams.prototype]
        sample_counts = {name: counts[name] for name in ("accepted", "flagged", "error")}
        for name, text, values in (
            ("samples", "Scored samples.", sample_counts),
            ("model_reloads", "Attempts to load a replaced model file.", service.reload_counts),
        ):
            family = CounterMetricFamily(f"oddbits_{name}", text, labels=["outcome"])
            for outcome, count in values.items():
                family.add_metric([outcome], count)
            yield family
        if segments := service.clients.segments:
            yield from _collect_segments(segments)
        yield CounterMetricFamily("oddbits_batches", "Scored micro-batches.", counts["batches"])
        yield CounterMetricFamily("oddbits_monitor_alarms", "Alarms.", counts["alarms"])
        for name, text, value in (
            (
                "model_current",
                "1 if the model file's latest version is in use.",
                service.is_model_current,
            ),
            ("model_load_time_seconds", "The Unix time of the last load.", service.load_time),
            (
                "model_alpha",
                "The expected fraction of inliers that are flagged.",
                monitors[0].alpha,
            ),
            (
                "monitor_alarming",
                "1 while an incident is open.",
                any(m.is_alarming for m in monitors),
            ),
            ("monitor_statistic", "The evidence of a change.", max(m.statistic for m in monitors)),
            ("monitor_run_length", "The statistic that raises an alarm.", monitors[0].run_length),
            (
                "monitor_block_length",
                "Samples per independent observation.",
                max(m.block_length for m in monitors),
            ),
            ("monitor_samples", "Samples in the streams.", sum(m.sample_count for m in monitors)),
            ("monitor_streams", "Monitored streams.", len(streams.monitors)),
            (
                "alerts_pending",
                "Alerts that Alertmanager has not received.",
                streams.sender.pending_count if streams.sender else 0,
            ),
        ):
            yield GaugeMetricFamily(f"oddbits_{name}", text, float(value))


def _collect_segments(segments: SegmentCounter) -> Iterator[Metric]:
    """Only the training data's segments are labels, so that no request can add a time series."""
    family = CounterMetricFamily(
        "oddbits_segment_samples", "Scored samples by segment.", labels=["segment", "outcome"]
    )
    for name, count, flag_count in segments.get_bounded_counts(MAX_SEGMENT_LABEL_COUNT):
        label = format_segment(name, MAX_LABEL_LENGTH)
        family.add_metric([label, "accepted"], count - flag_count)
        family.add_metric([label, "flagged"], flag_count)
    yield family
    text = "Segments that the training data lacks."
    yield GaugeMetricFamily("oddbits_new_segments", text, len(segments.new_names))
