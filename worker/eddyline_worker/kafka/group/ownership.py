"""The shards that this worker owns: being restored, or at work."""

import time
from collections import defaultdict
from collections.abc import Iterable

from eddyline_worker.engine import names
from eddyline_worker.kafka.client.admin import Admin
from eddyline_worker.kafka.client.topics import Topics
from eddyline_worker.kafka.group.membership import Place
from eddyline_worker.kafka.job import Job
from eddyline_worker.kafka.parallel.shard import ParallelShard
from eddyline_worker.kafka.parallel.version_feed import VersionFeed
from eddyline_worker.kafka.reading.reader import Reader
from eddyline_worker.kafka.recovery.restore import Restore
from eddyline_worker.kafka.shard import Shard
from eddyline_worker.state.load import Loaded
from eddyline_worker.telemetry.gauges import TopicView
from eddyline_worker.telemetry.heartbeat import Heartbeat
from eddyline_worker.telemetry.logs import log
from eddyline_worker.telemetry.memory import release_free_memory
from eddyline_worker.telemetry.metrics import Metrics


class Ownership:
    def __init__(
        self, admin: Admin, topics: Topics, job: Job, metrics: Metrics, heartbeat: Heartbeat
    ) -> None:
        self.shards: dict[Place, Shard] = {}
        self.readers = {topic: Reader(admin.clients, topic) for topic in job.service.topic}
        self.versions = {
            topic: VersionFeed(admin.clients, names.version_topic(job.group, topic))
            for topic in job.service.topic
            if job.shape.parallel
        }
        self.restores: dict[Restore, float] = {}  # and when each began
        self._admin, self._topics, self._job = admin, topics, job
        self._metrics, self._heartbeat = metrics, heartbeat

    @property
    def restoring(self) -> int:
        return sum(len(restore.pending) for restore in self.restores if restore.stage == "restoring")

    @property
    def places(self) -> list[Place]:
        return [*self.shards, *((r.topic, number) for r in self.restores for number in r.pending)]

    def views(self) -> list[TopicView]:
        one_model = self._job.shape.model_per == "topic"
        return [
            TopicView(topic, one_model, checkpoints, reader.lag(), reader.seconds_behind())
            for topic, reader in self.readers.items()
            if (checkpoints := [shard.checkpoint for shard in self.shards.values() if shard.topic == topic])
        ]

    def gain(self, places: Iterable[Place]) -> None:
        by_topic = defaultdict(list)
        for topic, partition in places:
            # With one model for the topic, the owner of partition 0 reads them all.
            if partition == 0 or self._job.shape.splits_partitions:
                by_topic[topic].append(partition)
        for topic, numbers in by_topic.items():
            restore = Restore(self._admin, self._topics, self._job, topic, numbers, self._new_shard)
            self.restores[restore] = time.monotonic()

    def drop(self, places: Iterable[Place]) -> None:
        """Forget shards, with whatever they had not committed."""
        places = set(places)
        for restore in list(self.restores):
            pending = {(restore.topic, number) for number in restore.pending}
            if pending & places:
                # It may now read a new owner's writes, so the shards that stay get a restore of their own.
                restore.cancel()
                del self.restores[restore]
                self.gain(pending - places)
        for place in places & self.shards.keys():
            shard = self.shards.pop(place)
            self.readers[shard.topic].remove(shard.partitions)
            shard.close()

    def restore_again(self, places: Iterable[Place]) -> None:
        """For when memory and Kafka may disagree. The restore's checks then say how."""
        owned = set(places).intersection(self.places)
        self.drop(owned)
        self.gain(owned)

    def restore_topic_again(self, topic: str) -> None:
        self.restore_again(place for place in self.places if place[0] == topic)

    def start_restored(self) -> None:
        """Raises the error of a restore that cannot succeed."""
        for restore, since in list(self.restores.items()):
            for shard in restore.take_restored():
                self._start(shard, time.monotonic() - since)
            if not restore.pending:
                del self.restores[restore]
                release_free_memory()

    def _new_shard(self, loaded: Loaded, partitions: int) -> Shard:
        if feed := self.versions.get(loaded.manifest.topic):
            return ParallelShard(self._admin, feed, self._job, self._topics, loaded, partitions)
        return Shard(self._job, self._topics, loaded)

    def _start(self, shard: Shard, seconds: float) -> None:
        shard.beat = self._heartbeat.beat
        shard.engine.held_elsewhere = lambda name: any(name in s.models.by_name for s in self.shards.values())
        self.shards[shard.topic, shard.number] = shard
        self.readers[shard.topic].add(shard.checkpoint.head.offsets)
        self._metrics.restores.inc()
        offsets = ", ".join(f"{p} at {offset}" for p, offset in shard.checkpoint.head.offsets.items())
        count = len(shard.models.by_name)
        log.info(
            "reading %s partition %s (models restored: %d, in %.1f s)", shard.topic, offsets, count, seconds
        )
