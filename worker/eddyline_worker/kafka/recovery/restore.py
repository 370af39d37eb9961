"""Brings a shard back from Kafka on a thread of its own, while the others keep flowing."""

import logging
import threading
from collections.abc import Iterable
from concurrent.futures import Future

import msgspec

from eddyline_worker.config.settings import flag
from eddyline_worker.errors import TryLaterError, UsageError
from eddyline_worker.kafka.client.admin import Admin, TopicInfo
from eddyline_worker.kafka.client.topics import Topics
from eddyline_worker.kafka.job import Job
from eddyline_worker.kafka.reading.sampling import find_layout
from eddyline_worker.kafka.recovery.positions import Positions, StateError, recover_command
from eddyline_worker.kafka.recovery.snapshot_topic import SnapshotTopic
from eddyline_worker.kafka.shard import Shard
from eddyline_worker.state.blobs import BlobStore
from eddyline_worker.state.contents import Head, Manifest
from eddyline_worker.state.index import Index
from eddyline_worker.state.load import load_shard
from eddyline_worker.telemetry.heartbeat import Heartbeat, Stopped
from eddyline_worker.telemetry.logs import log, log_throttled

_LARGEST_PART = 512 << 10
# Each read holds a consumer, with its threads and buffers.
_reading = threading.Semaphore(2)


def read_positions(admin: Admin, topic: str, info: TopicInfo, partitions: Iterable[int]) -> Positions:
    partitions = list(partitions)
    # First: this waits until the last owner's transaction has ended, one way or the other.
    committed = admin.committed(topic, partitions)
    starts, ends = admin.starts(topic, partitions), admin.ends(topic, partitions)
    return Positions(admin.clients.group, topic, info, starts, ends, committed)


class Restore:
    """A topic's restores share `waiting_room`, so that only one at a time polls for the first manifest."""

    def __init__(
        self,
        admin: Admin,
        topics: Topics,
        job: Job,
        place: tuple[str, int],
        waiting_room: threading.Semaphore,
    ) -> None:
        self.shard: Future[Shard] = Future()
        self.waiting_for_input = False  # there is nothing to restore, and the features are not known yet
        self._admin, self._topics, self._job = admin, topics, job
        self._topic, self._number = place
        self._waiting_room = waiting_room
        self._heartbeat = Heartbeat()
        threading.Thread(target=self._run, name=f"restore-{place}", daemon=True).start()

    def cancel(self) -> None:
        self._heartbeat.stop(grace=0)

    def _run(self) -> None:
        try:
            self.shard.set_result(self._retry() or self._follow())
        except Stopped:
            pass
        except Exception as error:
            self.shard.set_exception(error)

    def _follow(self) -> Shard:
        with self._heartbeat.holding(self._waiting_room):
            while not (shard := self._retry()):
                self._heartbeat.sleep(0.25)
        return shard

    def _retry(self) -> Shard | None:
        """None while another shard has yet to choose the features."""
        doubted = False
        while True:
            try:
                return self._attempt()
            except TryLaterError as error:
                log_throttled("restore", logging.INFO, f"waiting to restore {self._topic}: {error}")
            except StateError:
                # A stalled worker may have read a new owner's writes. If so, this is about to be cancelled.
                if doubted:
                    raise
                doubted = True
                self._heartbeat.sleep(1)
            self._heartbeat.sleep(0.25)

    def _attempt(self) -> Shard | None:
        info = self._admin.require(self._topic)
        whole_topic = self._job.shape.model_per == "topic"
        partitions = range(info.partitions) if whole_topic else [self._number]
        positions = read_positions(self._admin, self._topic, info, partitions)
        stored = SnapshotTopic(self._admin, self._topic, self._heartbeat.beat)
        with stored.explaining():
            stored.wait_for_open_transactions(self._number)
            with self._heartbeat.holding(_reading):
                manifest, index = stored.index_for(self._number)
                if manifest:
                    return self._open(manifest, index, positions, stored)
            first_epoch = index.first_epoch()
        positions.for_new_shard(first_epoch)
        self.waiting_for_input = True
        # One shard chooses the features, so that workers cannot disagree. The others wait for it.
        if self._number != 0:
            return None
        shard = self._open(self._freeze(info, stored, first_epoch), index, positions, stored)
        shard.publish_manifest()
        return shard

    def _freeze(self, info: TopicInfo, stored: SnapshotTopic, first_epoch: int | None) -> Manifest:
        job = self._job
        everywhere = read_positions(self._admin, self._topic, info, range(info.partitions))
        offsets = everywhere.for_new_shard(first_epoch)
        layout = find_layout(self._admin.clients, self._topic, offsets, job, self._heartbeat)
        log.info("%s has %s", self._topic, layout.describe())
        return Manifest(
            group=job.group,
            topic=self._topic,
            shape=job.shape,
            inputs=job.inputs,
            layout=layout,
            first_epoch=first_epoch or 0,
            input_partitions=info.partitions,
            snapshot_partitions=stored.partitions,
        )

    def _open(self, manifest: Manifest, index: Index, positions: Positions, stored: SnapshotTopic) -> Shard:
        head = index.head(self._number)
        self._check(manifest, positions.info)
        offsets = positions.for_stored_shard(head) if head else positions.for_new_shard(manifest.first_epoch)
        head = head or Head(topic_id=positions.info.id, offsets={}, next_epoch=manifest.first_epoch)
        head.offsets = offsets
        blobs = BlobStore(min(_LARGEST_PART, self._topics.limits[stored.name]))
        records = stored.records(manifest.home_of(self._number), index.bulky_offsets(self._number))
        loaded = load_shard(records, manifest, self._number, head, blobs, self._heartbeat.beat)
        return Shard(self._job, self._topics, manifest, loaded)

    def _check(self, manifest: Manifest, info: TopicInfo) -> None:
        start_over = recover_command(self._job.group, self._topic, "start-over")
        if (manifest.group, manifest.topic) != (self._job.group, self._topic):
            raise UsageError(
                f"the group {manifest.group} has the same snapshot topic; choose another --group"
            )
        for before, now in ((manifest.shape, self._job.shape), (manifest.inputs, self._job.inputs)):
            for name, value in msgspec.structs.asdict(before).items():
                if value != getattr(now, name):
                    raise UsageError(
                        f"the models of {self._topic} were made with {flag(name)} {_show(value)}, not "
                        f"{_show(getattr(now, name))}; set it back, choose a new --group, or run {start_over}"
                    )
        if manifest.shape.model_per == "key" and info.partitions != manifest.input_partitions:
            raise StateError(
                f"{self._topic} went from {manifest.input_partitions} to {info.partitions} partitions, which "
                f"moves keys away from their models; run {start_over} to learn new ones"
            )


def _show(value: object) -> str:
    text = ",".join(value) if isinstance(value, tuple) else "" if value is None else str(value)
    return text or "unset"
