"""The Prometheus metrics that count and time. Those that describe the present are in `gauges`."""

import collections
import math
import time
from collections.abc import Callable, Iterable
from importlib.metadata import version
from itertools import product
from typing import get_args

import confluent_kafka
import prometheus_client as prometheus
from prometheus_client import Counter, Gauge, Histogram, Info
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from eddyline.monitor.events import Kind, Status
from eddyline_worker.engine.effects import Effects
from eddyline_worker.inputs.batch import Reason
from eddyline_worker.telemetry.gauges import Gauges, TopicView
from eddyline_worker.telemetry.health import REASONS, Health

KINDS = get_args(Kind)
STATUSES = get_args(Status)
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics(Collector):
    def __init__(self, group: str, topics: Iterable[str], health: Health, name_keys: bool = True) -> None:
        prometheus.disable_created_metrics()
        self.registry = registry = prometheus.CollectorRegistry()
        self.health, self._name_keys = health, name_keys
        self._gauges = Gauges([], 0)
        self._next_refresh = 0.0

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"eddyline_{name}", description, labels, registry=registry)

        def timer(name: str, description: str) -> Histogram:
            return Histogram(f"eddyline_{name}", description, buckets=_SECONDS, registry=registry)

        def timestamp(name: str, description: str) -> Gauge:
            return Gauge(f"eddyline_{name}_timestamp_seconds", description, registry=registry)

        self._records = counter("records", "Vectors whose assignments were committed", "topic")
        self._learned = counter("learned_records", "Vectors that models have learned and tested", "topic")
        self._rejects = counter("rejects", "Dead letters", "topic", "reason")
        self._skipped = counter("skipped_records", "Records skipped on purpose", "topic", "reason")
        self._chunks = counter("chunks_tested", "Chunks tested for drift", "topic")
        self._late = counter(
            "late_records", "Vectors whose times were well behind their model's clock", "topic"
        )
        self._events = counter("drift_events", "Drift events", "topic", "kind", "status")
        self.restores = counter("restores", "Partitions restored")
        self.rebalances = counter("rebalances", "Rebalances that this worker took part in")
        self.aborts = counter("transaction_aborts", "Transactions that failed")
        self.batch_seconds = timer("batch_duration_seconds", "Time to read, decode and learn a batch")
        self._commit_seconds = timer("commit_duration_seconds", "Time to publish and commit a batch")
        self._last_commit = timestamp(
            "last_commit", "When a transaction was last committed, or the worker started"
        )
        self._last_commit.set_to_current_time()
        timestamp("last_progress", "When the loop last moved").set_function(
            lambda: time.time() - health.heartbeat.silence
        )
        Info("eddyline_build", "Versions, and the consumer group", registry=registry).info(
            {"version": version("eddyline"), "librdkafka": confluent_kafka.libversion()[0], "group": group}
        )
        prometheus.ProcessCollector(registry=registry)
        registry.register(self)
        for topic in topics:
            self._start_at_zero(topic)

    def _start_at_zero(self, topic: str) -> None:
        """Otherwise increase() would miss the first of each."""
        self.count(topic, Effects())
        for reason in get_args(Reason):
            self._rejects.labels(topic, reason)
        for reason in ("tombstone", "filtered"):
            self._skipped.labels(topic, reason)
        for kind, status in product(KINDS, STATUSES):
            self._events.labels(topic, kind, status)

    def collect(self) -> Iterable[Metric]:
        unready = GaugeMetricFamily(
            "eddyline_unready", "1 while the worker is not ready for this reason", labels=["reason"]
        )
        reasons = self.health.reasons
        for reason in REASONS:  # always all of them, since an alert cannot fire on an absent series
            unready.add_metric([reason], reason in reasons)
        return [unready, *self._gauges.families.values()]

    def refresh_gauges(self, views: Callable[[], list[TopicView]], restoring: int) -> None:
        """Called from the loop, so that a scrape never reads a model that is changing."""
        began = time.monotonic()
        if began >= self._next_refresh:
            self._gauges = Gauges(views(), restoring, self._name_keys)
            # A large fleet is refreshed less often, so that this takes under 2% of the time.
            self._next_refresh = began + min(max(0.5, 50 * (time.monotonic() - began)), 15)

    def count_commit(self, seconds: float) -> None:
        self._commit_seconds.observe(seconds)
        self.health.commit_due = math.inf
        self._last_commit.set_to_current_time()

    def count(self, topic: str, effects: Effects) -> None:
        """Call once the effects are committed."""
        self._records.labels(topic).inc(len(effects.batch))
        self._learned.labels(topic).inc(sum(len(update.refs) for update in effects.updates))
        self._chunks.labels(topic).inc(effects.chunks_tested)
        self._late.labels(topic).inc(effects.late_rows)
        for reason, count in collections.Counter(reject.reason for reject in effects.batch.rejects).items():
            self._rejects.labels(topic, reason).inc(count)
        for why, count in effects.batch.skipped.items():
            self._skipped.labels(topic, why).inc(count)
        for _, _, event in effects.events:
            self._events.labels(topic, event.kind, event.status).inc()
