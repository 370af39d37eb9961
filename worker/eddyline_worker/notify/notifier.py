"""The notifier's loop: read events, send the alerts, store what was done."""

import logging
import time
from contextlib import closing

from prometheus_client import CollectorRegistry, Gauge

from eddyline_worker.errors import EddylineError, TryLaterError
from eddyline_worker.kafka.client.admin import Admin, same_topic
from eddyline_worker.notify.alertmanager import Alertmanager, Status
from eddyline_worker.notify.alerts import Alerts
from eddyline_worker.notify.feed import EventFeed
from eddyline_worker.notify.store import Position, Store
from eddyline_worker.telemetry.health import Health
from eddyline_worker.telemetry.logs import log, log_throttled

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0  # between rounds, in seconds


class Notifier:
    def __init__(self, targets: list[Alertmanager], health: Health) -> None:
        """The targets are the members of one Alertmanager cluster, which each need every alert."""
        self.registry = registry = CollectorRegistry()
        self._targets, self._health, self._heartbeat = targets, health, health.heartbeat
        self._hold_seconds = 0.0
        self._firing = Gauge(
            "eddyline_notifier_firing_alerts", "Alerts last sent as firing", registry=registry
        )
        self._last_success = Gauge(
            "eddyline_notifier_last_success_timestamp_seconds",
            "When Kafka and Alertmanager last both answered, or the notifier started",
            registry=registry,
        )
        self._last_success.set_to_current_time()

    def run(self, admin: Admin, topic: str, group: str | None) -> None:
        while not self._heartbeat.stopping:
            try:
                if admin.describe(topic):
                    return self._resume(admin, topic, group)
                log_throttled("no events", logging.INFO, f"waiting for a worker to create the topic {topic}")
            except TryLaterError as error:
                _log_failure("starting", error)
            self._heartbeat.sleep(0.5)

    def _resume(self, admin: Admin, topic: str, group: str | None) -> None:
        store = Store(admin, topic)
        stored, position = store.load()
        resumes = position is not None and position.group == group and _is_intact(admin, topic, position)
        position = position if position and resumes else Position(group, "", {})
        alerts = Alerts(stored if resumes else ())
        with closing(EventFeed(admin, topic, position)) as feed:
            feed.check_topic()
            if not resumes:
                self._read_history(feed, alerts, admin, topic)
                alerts.unsaved |= {alert.key for alert in stored}
            names = ", ".join(target.name for target in self._targets)
            log.info("sending the episodes of %s to Alertmanager at %s", topic, names)
            self._follow(feed, alerts, store)

    def _read_history(self, feed: EventFeed, alerts: Alerts, admin: Admin, topic: str) -> None:
        ends = admin.stable_ends(topic, range(admin.require(topic).partitions))
        while not feed.has_reached(ends):
            self._heartbeat.beat()
            for event in feed.poll():
                alerts.apply(event, is_history=True)
        log.info("a first start: %d of the episodes on %s are still open", len(alerts.by_key), topic)

    def _follow(self, feed: EventFeed, alerts: Alerts, store: Store) -> None:
        last_round, has_news = 0.0, True
        while not self._heartbeat.stopping:
            self._heartbeat.beat()
            for event in feed.poll():
                alerts.apply(event)
                has_news = True
            pause = 0 if has_news else min(self._hold_seconds / 4, _LONGEST_PAUSE)
            if time.monotonic() - last_round >= max(pause, _SHORTEST_PAUSE):
                delivered, saved = self._deliver(alerts), self._save(feed, alerts, store)
                self._health.report(alertmanager=not delivered, kafka=not saved)
                if delivered and saved:
                    self._last_success.set_to_current_time()
                last_round, has_news = time.monotonic(), False

    def _deliver(self, alerts: Alerts) -> bool:
        """Whether any member of the cluster took every alert."""
        statuses: dict[Alertmanager, Status] = {}
        for target in self._targets:
            try:
                statuses[target] = target.status()
            except TryLaterError as error:
                _log_failure(target.name, error)
        if not statuses:
            return False
        self._hold_seconds = 1.05 * max(status.longest_wait for status in statuses.values()) + 1
        now, up_since = time.time(), min(status.up_since for status in statuses.values())
        outgoing, delivered = alerts.outgoing(now, up_since, self._hold_seconds), False
        for target in statuses:
            try:
                target.send(outgoing, now)
                delivered = True
            except TryLaterError as error:
                _log_failure(target.name, error)
        if delivered:
            alerts.confirm(outgoing, now)
            self._firing.set(sum(not resolved for _, resolved in outgoing))
        return delivered

    def _save(self, feed: EventFeed, alerts: Alerts, store: Store) -> bool:
        """A failure is not fatal: open alerts must go on being sent while Kafka is away."""
        try:
            feed.check_topic()
            store.save(alerts, feed.position)
        except (TryLaterError, EddylineError) as error:
            _log_failure("the notifier's state", error)
            return False
        return True


def _is_intact(admin: Admin, topic: str, position: Position) -> bool:
    """Whether every event since then is still there. If not, a stored alert's end may be lost."""
    info = admin.require(topic)
    starts = admin.starts(topic, range(info.partitions)) if same_topic(info.id, position.topic_id) else {}
    if any(start > position.offsets.get(partition, 0) for partition, start in starts.items()):
        log.warning("events expired from %s before they were read, so this counts as a first start", topic)
        return False
    return True


def _log_failure(subject: str, error: Exception) -> None:
    log_throttled(subject, logging.ERROR, f"{error}; trying again")
