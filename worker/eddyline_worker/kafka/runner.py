"""The worker's loop: read, learn, commit."""

import logging
import time
from contextlib import suppress

from eddyline_worker.engine import names
from eddyline_worker.errors import EddylineError, TryLaterError
from eddyline_worker.kafka.client.admin import Admin
from eddyline_worker.kafka.client.clients import close_soon
from eddyline_worker.kafka.client.topic_watcher import TopicWatcher
from eddyline_worker.kafka.client.topics import Topics
from eddyline_worker.kafka.group.membership import Membership, Place
from eddyline_worker.kafka.group.ownership import Ownership
from eddyline_worker.kafka.job import Job
from eddyline_worker.kafka.reading.command_feed import CommandFeed
from eddyline_worker.kafka.shard import Shard
from eddyline_worker.kafka.transactions import CommitResult, Transactions
from eddyline_worker.outputs.events import describe_event, event_message
from eddyline_worker.telemetry.heartbeat import Heartbeat, Stopped
from eddyline_worker.telemetry.logs import log, log_throttled
from eddyline_worker.telemetry.metrics import Metrics

# A backlog is taken in batches of about this long: large enough to spread the cost of a commit.
_BATCH_SECONDS = 0.4
_FIRST_BATCH, _LARGEST_BATCH = 1000, 50_000
_SLOW_COMMIT_SECONDS = 5
_HANDOVER_SECONDS = 1.5
_LONGEST_SECONDS_OUT = 60


class Runner:
    def __init__(
        self, admin: Admin, topics: Topics, job: Job, metrics: Metrics, heartbeat: Heartbeat
    ) -> None:
        self._job, self._topics, self._metrics, self._heartbeat = job, topics, metrics, heartbeat
        self._seen = dict(topics.found)
        self._batch_size = _FIRST_BATCH
        self._command_topics = [names.command_topic(job.group, topic) for topic in job.service.topic]
        self._watcher = TopicWatcher(admin, [*self._command_topics, *topics.found])
        self._commands = CommandFeed(admin.clients)
        self._transactions = Transactions(admin.clients, heartbeat, min(topics.limits.values()))
        self._owned = Ownership(admin, topics, job, metrics, heartbeat)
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
                self._hand_over(list(self._owned.shards))
        finally:
            self._close()

    def _step(self) -> None:
        began = time.monotonic()
        self._heartbeat.beat()
        self._group.poll()
        self._check_topics()
        self._owned.start_restored()
        self._commands.poll()
        fetched = 0
        if not any(shard.unsent for shard in self._owned.shards.values()):
            fetched = max(self._learn(topic) for topic in self._owned.readers)
        learning, full = time.monotonic() - began, fetched >= self._batch_size
        if full or (fetched and learning > _BATCH_SECONDS):
            fits = int(fetched * _BATCH_SECONDS / learning)
            self._batch_size = max(1, min(fits, 4 * self._batch_size, _LARGEST_BATCH))
        settled = self._commit(list(self._owned.shards.values()))
        self._metrics.ready = self._group.joined and not self._owned.restoring
        self._metrics.refresh_gauges(self._owned.views, self._owned.restoring)
        backlog = full or any(r.lag() > fetched for r in self._owned.readers.values())
        if fetched:
            self._metrics.batch_seconds.observe(learning)
        if backlog and settled:
            self._heartbeat.sleep(0 if fetched else 0.005)
        else:
            self._heartbeat.sleep(began + self._job.service.commit_interval - time.monotonic())

    def _learn(self, topic: str) -> int:
        reader = self._owned.readers[topic]
        try:
            fetched = reader.fetch(self._batch_size)
        except TryLaterError as error:
            log.warning("%s", error)
            self._owned.restore_topic_again(topic)
            return 0
        for shard in self._owned.of_topic(topic):
            messages, issued = (
                reader.release(shard.partitions),
                self._commands.unanswered(shard.command_topic),
            )
            try:
                shard.process(messages, reader.next_offsets(shard.partitions), issued)
            except TryLaterError as error:
                log_throttled("registry", logging.WARNING, f"{error}; waiting")
                reader.rewind(shard.checkpoint.head.offsets)
                self._heartbeat.sleep(0.5)
        return fetched

    def _commit(self, shards: list[Shard]) -> bool:
        """Send what these shards have not sent. False if it is still not committed."""
        unsent = {shard: shard.unsent for shard in shards if shard.unsent}
        if not unsent:
            return True
        fence = self._group.fence()
        if fence is None:
            return False
        began = time.monotonic()
        outcome = self._transactions.commit([outbox for outbox, _ in unsent.values()], fence)
        if outcome is not CommitResult.COMMITTED:
            self._metrics.aborts.inc()
            # A transaction that is too large for its timeout would fail again, so it is made anew, smaller.
            if outcome is CommitResult.UNKNOWN or time.monotonic() - began > _SLOW_COMMIT_SECONDS:
                self._batch_size = max(1, min(self._batch_size, _FIRST_BATCH) // 4)
                self._owned.restore_again([(shard.topic, shard.number) for shard in unsent])
            return False
        self._metrics.count_commit(time.monotonic() - began)
        for shard, (_, effects) in unsent.items():
            shard.unsent = None
            self._metrics.count(shard.topic, effects)
            for event in effects.events:
                log.info("%s", describe_event(event_message(self._job.group, event)))
        return True

    def _gain(self, places: list[Place]) -> None:
        self._metrics.rebalances.inc()
        self._owned.gain(places)

    def _lose(self, places: list[Place]) -> None:
        log.warning("the group has taken this worker's partitions away; joining it again")
        self._owned.drop(places)

    def _hand_over(self, places: list[Place]) -> None:
        """Spend a moment on snapshots. They only save the next owner work, so a failure does no harm."""
        deadline = time.monotonic() + _HANDOVER_SECONDS
        for shard in [self._owned.shards[place] for place in places if place in self._owned.shards]:
            while time.monotonic() < deadline:
                shard.snapshot_more()
                if not shard.unsent or not self._commit([shard]):
                    break
        self._owned.drop(places)

    def _check_topics(self) -> None:
        for topic, info in self._watcher.latest.items():
            if topic in self._command_topics:
                self._commands.follow(topic, info)
            elif info is None or (info.id != self._seen[topic].id and topic not in self._owned.readers):
                raise EddylineError(f"the topic {topic} was deleted while in use; start the worker again")
            elif info != self._seen[topic] and topic in self._owned.readers:
                log.warning("%s was made anew, or has more partitions; checking its models", topic)
                self._seen[topic] = info
                self._owned.restore_topic_again(topic)

    def _close(self) -> None:
        self._metrics.ready = False
        self._watcher.stop()
        self._owned.drop_all()
        self._transactions.close()
        close_soon(self._close_consumers)

    def _close_consumers(self) -> None:
        self._group.leave()  # first, so that the next owner can start at once
        self._commands.close()
        for reader in self._owned.readers.values():
            reader.close()
