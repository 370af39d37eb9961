"""The worker's loop: read, learn, commit."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress

from eddyline_worker.engine import names
from eddyline_worker.errors import EddylineError
from eddyline_worker.kafka.budgets import Budgets
from eddyline_worker.kafka.client.admin import Admin, same_topic
from eddyline_worker.kafka.client.clients import close_soon
from eddyline_worker.kafka.client.topic_watcher import TopicWatcher
from eddyline_worker.kafka.client.topics import Topics
from eddyline_worker.kafka.committer import Committer
from eddyline_worker.kafka.group.membership import Membership, Place
from eddyline_worker.kafka.group.ownership import Ownership
from eddyline_worker.kafka.intake import Intake
from eddyline_worker.kafka.job import Job
from eddyline_worker.kafka.reading.command_feed import CommandFeed
from eddyline_worker.kafka.recovery.frozen import LateCheck
from eddyline_worker.kafka.shard import Shard
from eddyline_worker.kafka.transactions import Transactions
from eddyline_worker.telemetry.heartbeat import Heartbeat, Stopped
from eddyline_worker.telemetry.logs import log
from eddyline_worker.telemetry.metrics import Metrics

_HANDOVER_SECONDS = 1.5
_LONGEST_SECONDS_OUT = 60
# A worker that has had work for this many transaction timeouts, and committed none, is not ready.
_STUCK_TIMEOUTS = 3


class Runner:
    def __init__(
        self, admin: Admin, topics: Topics, job: Job, metrics: Metrics, heartbeat: Heartbeat
    ) -> None:
        self._job, self._metrics, self._heartbeat = job, metrics, heartbeat
        self._seen = dict(topics.found)
        self._command_topics = [names.command_topic(job.group, topic) for topic in job.service.topic]
        self._watcher = TopicWatcher(admin, [*self._command_topics, *topics.found])
        self._late_check = LateCheck(admin, job)
        self._commands = CommandFeed(admin.clients)
        self._transactions = Transactions(admin.clients, heartbeat, min(topics.limits.values()))
        self._owned = Ownership(admin, topics, job, metrics, heartbeat)
        budgets = Budgets(self._transactions.timeout)
        self._intake = Intake(self._owned, self._commands, budgets)
        self._committer = Committer(self._transactions, budgets, metrics, self._owned.restore_again)
        self._group = Membership(
            admin.clients, list(job.service.topic), self._gain, self._hand_over, self._lose
        )

    def run(self) -> None:
        """Returns when asked to stop, or after a long time out of the group.

        The caller then makes a new runner, whose clients start again from the bootstrap servers.
        """
        try:
            with suppress(Stopped):
                self._transactions.start()
                while not self._heartbeat.stopping and self._group.seconds_out < _LONGEST_SECONDS_OUT:
                    self._step()
                self._hand_over(self._owned.places)
        finally:
            self._close()

    def _step(self) -> None:
        began, shards = time.monotonic(), self._owned.shards.values()
        self._heartbeat.beat()
        self._group.poll()
        self._check_topics()
        self._late_check.raise_failure()
        self._owned.start_restored()
        self._commands.poll()
        learned = 0 if any(shard.unsent for shard in shards) else self._intake.learn()
        if learned:
            self._metrics.batch_seconds.observe(time.monotonic() - began)
        self._report_health()  # first, since a commit that fails can take long
        committed = self._committer.commit(shards, self._group.fence())
        if committed and self._has_work():
            self._heartbeat.sleep(0 if learned else 0.005)
        else:
            self._heartbeat.sleep(began + self._job.service.commit_interval - time.monotonic())

    def _has_work(self) -> bool:
        return self._intake.has_backlog or any(shard.unsent for shard in self._owned.shards.values())

    def _report_health(self) -> None:
        owned, health = self._owned, self._metrics.health
        if not (self._has_work() or owned.restoring or any(r.has_work() for r in owned.readers.values())):
            health.commit_due = math.inf
        elif health.commit_due == math.inf:
            health.commit_due = time.monotonic() + _STUCK_TIMEOUTS * self._transactions.timeout
        health.report(
            joining=not self._group.joined,
            restoring=owned.restoring > 0,
            choosing_features=any(restore.stage == "choosing_features" for restore in owned.restores),
            schema_registry=any(shard.retry_at for shard in owned.shards.values()),
            model_owner=any(shard.is_held_up and not shard.retry_at for shard in owned.shards.values()),
        )
        self._metrics.refresh_gauges(owned.views, owned.restoring)

    def _gain(self, places: list[Place]) -> None:
        self._metrics.rebalances.inc()
        self._owned.gain(places)

    def _lose(self, places: list[Place]) -> None:
        log.warning("the group has taken this worker's partitions away; joining it again")
        self._owned.drop(places)

    def _hand_over(self, places: list[Place]) -> None:
        """Spend a moment on snapshots. They only save the next owner work, so a failure does no harm."""
        deadline = time.monotonic() + _HANDOVER_SECONDS
        leaving = [self._owned.shards[place] for place in places if place in self._owned.shards]
        while time.monotonic() < deadline:
            busy = [shard for shard in leaving if shard.unsent or shard.checkpoint.needs_journal]
            if not busy or not self._committer.commit(_with_snapshots(busy), self._group.fence()):
                break
        self._owned.drop(places)

    def _check_topics(self) -> None:
        for topic, info in self._watcher.latest.items():
            if topic in self._command_topics:
                self._commands.follow(topic, info)
            elif info is None or not (
                topic in self._owned.readers or same_topic(info.id, self._seen[topic].id)
            ):
                raise EddylineError(f"the topic {topic} was deleted while in use; start the worker again")
            elif info != self._seen[topic] and topic in self._owned.readers:
                log.warning("%s has a new id, or more partitions; checking its models", topic)
                self._seen[topic] = info
                self._owned.restore_topic_again(topic)

    def _close(self) -> None:
        self._metrics.health.report(joining=True)
        self._watcher.stop()
        self._late_check.stop()
        self._owned.drop(self._owned.places)
        self._transactions.close()
        close_soon(self._close_consumers)

    def _close_consumers(self) -> None:
        self._group.leave()  # first, so that the next owner can start at once
        self._commands.close()
        for reader in self._owned.readers.values():
            reader.close()
        for feed in self._owned.versions.values():
            feed.close()


def _with_snapshots(shards: list[Shard]) -> Iterator[Shard]:
    """Queues each shard's snapshots only when the committer has room for them."""
    for shard in shards:
        shard.snapshot_more()
        yield shard
