"""The shards that this worker owns: being restored, or at work."""

import threading
import time
from collections.abc import Iterable

from eddyline_worker.kafka.client.admin import Admin
from eddyline_worker.kafka.client.topics import Topics
from eddyline_worker.kafka.group.membership import Place
from eddyline_worker.kafka.job import Job
from eddyline_worker.kafka.reading.reader import Reader
from eddyline_worker.kafka.recovery.restore import Restore
from eddyline_worker.kafka.shard import Shard
from eddyline_worker.telemetry.gauges import TopicView
from eddyline_worker.telemetry.heartbeat import Heartbeat
from eddyline_worker.telemetry.logs import log
from eddyline_worker.telemetry.metrics import Metrics


class Ownership:
    def __init__(
        self, admin: Admin, topics: Topics, job: Job, metrics: Metrics, heartbeat: Heartbeat
    ) -> None:
        self.shards: dict[Place, Shard] = {}
        self.readers = {topic: Reader(admin.clients, topic) for topic in job.service.topic}
        self._restores: dict[Place, tuple[Restore, float]] = {}
        self._waiting_rooms = {topic: threading.Semaphore() for topic in job.service.topic}
        self._admin, self._topics, self._job = admin, topics, job
        self._metrics, self._heartbeat = metrics, heartbeat

    @property
    def restoring(self) -> int:
        return sum(not restore.waiting_for_input for restore, _ in self._restores.values())

    def of_topic(self, topic: str) -> list[Shard]:
        return [shard for shard in self.shards.values() if shard.topic == topic]

    def views(self) -> list[TopicView]:
        one_model = self._job.shape.model_per == "topic"
        return [
            TopicView(topic, one_model, [s.checkpoint for s in shards], reader.lag(), reader.seconds_behind())
            for topic, reader in self.readers.items()
            if (shards := self.of_topic(topic))
        ]

    def gain(self, places: Iterable[Place]) -> None:
        for topic, partition in places:
            # With one model for the topic, the owner of partition 0 reads them all.
            if partition == 0 or self._job.shape.model_per != "topic":
                place, waiting_room = (topic, partition), self._waiting_rooms[topic]
                restore = Restore(self._admin, self._topics, self._job, place, waiting_room)
                self._restores[place] = restore, time.monotonic()

    def drop(self, places: Iterable[Place]) -> None:
        """Forget shards, with whatever they had not committed."""
        for place in places:
            if place in self._restores:
                self._restores.pop(place)[0].cancel()
            if shard := self.shards.pop(place, None):
                self.readers[shard.topic].remove(shard.partitions)

    def drop_all(self) -> None:
        self.drop([*self._restores, *self.shards])

    def restore_again(self, places: Iterable[Place]) -> None:
        """For when memory and Kafka may disagree. The restore's checks then say how."""
        owned = [place for place in places if place in self.shards or place in self._restores]
        self.drop(owned)
        self.gain(owned)

    def restore_topic_again(self, topic: str) -> None:
        self.restore_again([place for place in (*self.shards, *self._restores) if place[0] == topic])

    def start_restored(self) -> None:
        """Raises the error of a restore that cannot succeed."""
        for place, (restore, since) in list(self._restores.items()):
            if restore.shard.done():
                del self._restores[place]
                self._start(place, restore.shard.result(), time.monotonic() - since)

    def _start(self, place: Place, shard: Shard, seconds: float) -> None:
        shard.engine.on_update = lambda _: self._heartbeat.beat()
        shard.engine.held_elsewhere = lambda name: any(name in s.models.by_name for s in self.shards.values())
        self.shards[place] = shard
        self.readers[shard.topic].add(shard.checkpoint.head.offsets)
        self._metrics.restores.inc()
        offsets = ", ".join(f"{p} at {offset}" for p, offset in shard.checkpoint.head.offsets.items())
        count = len(shard.models.by_name)
        log.info(
            "reading %s partition %s (models restored: %d, in %.1f s)", shard.topic, offsets, count, seconds
        )
