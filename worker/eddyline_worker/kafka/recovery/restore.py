"""Brings shards back from Kafka on a thread of its own, while the others keep working."""

import logging
import queue
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Literal

from eddyline_worker.errors import TryLaterError
from eddyline_worker.kafka.client.admin import Admin, TopicInfo
from eddyline_worker.kafka.client.topics import Topics
from eddyline_worker.kafka.job import Job
from eddyline_worker.kafka.reading.sampling import find_layout
from eddyline_worker.kafka.recovery.frozen import check_manifest
from eddyline_worker.kafka.recovery.positions import Positions, StateError
from eddyline_worker.kafka.recovery.snapshot_topic import SnapshotTopic
from eddyline_worker.kafka.shard import Shard
from eddyline_worker.state.contents import Head, Manifest
from eddyline_worker.state.index import Index
from eddyline_worker.state.load import Loaded
from eddyline_worker.telemetry.heartbeat import Heartbeat, Stopped
from eddyline_worker.telemetry.logs import log, log_throttled

_RETRY_SECONDS = 0.25
_SECOND_LOOK_SECONDS = 1


class Restore:
    """Restores some shards of one topic together, since a request costs the same for one as for many."""

    def __init__(
        self,
        admin: Admin,
        topics: Topics,
        job: Job,
        topic: str,
        numbers: Iterable[int],
        new_shard: Callable[[Loaded, int], Shard],
    ) -> None:
        """`new_shard` takes what was loaded, and the topic's number of partitions."""
        self.topic, self.pending = topic, set(numbers)  # the shards that `take_restored` has yet to give
        # With nothing stored, it waits for the first messages, and then chooses the features from them.
        self.stage: Literal["restoring", "waiting_for_input", "choosing_features"] = "restoring"
        self._admin, self._topics, self._job, self._new_shard = admin, topics, job, new_shard
        self._results: queue.SimpleQueue[Shard | Exception] = queue.SimpleQueue()
        self._heartbeat = Heartbeat()
        threading.Thread(
            target=self._run, args=(set(self.pending),), name=f"restore-{topic}", daemon=True
        ).start()

    def take_restored(self) -> Iterator[Shard]:
        """The shards that are ready. Raises the error of a restore that cannot succeed."""
        while not self._results.empty():
            result = self._results.get()
            if isinstance(result, Exception):
                raise result
            self.pending.remove(result.number)
            yield result

    def cancel(self) -> None:
        self._heartbeat.stop(grace=0)

    def _run(self, numbers: set[int]) -> None:
        try:
            self._retry(numbers)
        except Stopped:
            pass
        except Exception as error:
            self._results.put(error)

    def _retry(self, numbers: set[int]) -> None:
        refused_before = False
        while numbers:
            pause = _RETRY_SECONDS
            try:
                for shard in self._attempt(sorted(numbers)):
                    numbers.remove(shard.number)
                    self._results.put(shard)
            except TryLaterError as error:
                log_throttled("restore", logging.INFO, f"waiting to restore {self.topic}: {error}")
            except StateError:
                # A stalled worker may have read a new owner's writes. If so, this is about to be cancelled.
                if refused_before:
                    raise
                refused_before, pause = True, _SECOND_LOOK_SECONDS
            self._heartbeat.sleep(pause if numbers else 0)

    def _attempt(self, numbers: list[int]) -> Iterator[Shard]:
        """Yields each shard as it is ready, but not those that wait for shard 0 to choose the features."""
        info, whole_topic = self._admin.require(self.topic), not self._job.shape.splits_partitions
        positions = Positions.read(
            self._admin, self.topic, info, range(info.partitions) if whole_topic else numbers
        )
        snapshots = SnapshotTopic(self._admin, self.topic, self._heartbeat.beat)
        unfrozen: dict[int, Index] = {}
        with snapshots.explaining():
            for number, manifest, index in _find(snapshots, numbers):
                own = positions if whole_topic else positions.only(number)
                if manifest:
                    self.stage = "restoring"
                    yield self._open(number, manifest, index, own, snapshots)
                else:
                    own.for_new_shard(index.first_epoch())
                    unfrozen[number] = index
            if unfrozen and self.stage == "restoring":
                self.stage = "waiting_for_input"
            # One shard chooses the features, so that workers cannot disagree.
            if 0 in unfrozen:
                manifest = self._freeze(info, snapshots, unfrozen[0].first_epoch())
                shard = self._open(
                    0, manifest, unfrozen[0], positions if whole_topic else positions.only(0), snapshots
                )
                shard.publish_manifest()
                self.stage = "restoring"
                yield shard

    def _freeze(self, info: TopicInfo, snapshots: SnapshotTopic, first_epoch: int | None) -> Manifest:
        def on_sample() -> None:
            self.stage = "choosing_features"

        job = self._job
        offsets = Positions.read(self._admin, self.topic, info, range(info.partitions)).for_new_shard(
            first_epoch
        )
        layout, provisional = find_layout(
            self._admin.clients, self.topic, offsets, job, self._heartbeat, on_sample
        )
        log.info("%s has %s", self.topic, layout.describe())
        return Manifest(
            group=job.group,
            topic=self.topic,
            shape=job.shape,
            inputs=job.inputs,
            layout=layout,
            provisional=provisional,
            first_epoch=first_epoch or 0,
            input_partitions=info.partitions,
            snapshot_partitions=snapshots.partitions,
            token=uuid.uuid4().hex,
        )

    def _open(
        self, number: int, manifest: Manifest, index: Index, positions: Positions, snapshots: SnapshotTopic
    ) -> Shard:
        head = index.head(number)
        check_manifest(manifest, self._job, self.topic, positions.info)
        self._job.checked_topics.add(self.topic)
        offsets = positions.for_stored_shard(head) if head else positions.for_new_shard(manifest.first_epoch)
        head = head or Head(topic_id="", offsets={}, next_epoch=manifest.first_epoch)
        head.topic_id, head.offsets = positions.info.id, offsets
        loaded = snapshots.load(index, manifest, number, head, self._topics.limits[snapshots.name])
        snapshots.require_readable(loaded)
        return self._new_shard(loaded, positions.info.partitions)


def _find(snapshots: SnapshotTopic, numbers: list[int]) -> Iterator[tuple[int, Manifest | None, Index]]:
    """Each shard with the manifest, if there is one yet, and the index of the partition that holds it."""
    first_manifest = cache(lambda: snapshots.index(0).manifest())
    for ends in snapshots.settled_ends({number % snapshots.partitions for number in numbers}):
        for partition, index in snapshots.indexes(ends):
            own = index.manifest()
            # A partition that was added to the snapshot topic later has no manifest, and holds no shard.
            manifest = own or (first_manifest() if partition else None)
            for number in (number for number in numbers if number % snapshots.partitions == partition):
                if manifest and (own is None or manifest.home_of(number) != partition):
                    yield (
                        number,
                        manifest,
                        snapshots.index(min(manifest.home_of(number), snapshots.partitions - 1)),
                    )
                else:
                    yield number, manifest, index
