"""Reads the input partitions of one topic, from offsets that the shards choose."""

import logging
import time
from dataclasses import dataclass, field

import numpy as np
from confluent_kafka import KafkaError, Message, TopicPartition

from eddyline.arrays import Ints
from eddyline_worker.errors import TryLaterError
from eddyline_worker.kafka.client.clients import Clients, raise_if_permanent, tidy
from eddyline_worker.kafka.reading.merge import NO_MESSAGES, Merger, Messages
from eddyline_worker.telemetry.logs import log_throttled

# How long others wait for a partition that has records but sends none: it may be offline.
_SILENT_SECONDS = 5.0
# A partition that is held back stops being fetched once it has its share of this waiting.
_WAITING_BYTES = 64 << 20
_LEAST_WAITING_BYTES = 1 << 20
_BYTES_PER_MESSAGE = 300


@dataclass
class _Queue:
    """One partition's messages that have been fetched and not yet processed."""

    fetch_from: int
    waiting: Messages = NO_MESSAGES
    fetching: bool = False
    end: int | None = None  # the high watermark, as of the last fetch
    read_up_to: float = field(default_factory=time.time)
    waited_since: float = field(default_factory=time.monotonic)

    @property
    def next_offset(self) -> int:
        return int(self.waiting.offsets[0]) if self.waiting.items else self.fetch_from

    @property
    def lag(self) -> int:
        return max(0, (self.end or 0) - self.next_offset)

    @property
    def waiting_bytes(self) -> float:
        messages = self.waiting.items
        sample = messages[:: len(messages) // 50 + 1]
        return len(messages) * (_BYTES_PER_MESSAGE + sum(map(len, sample)) / max(len(sample), 1))


class Reader:
    def __init__(self, clients: Clients, topic: str) -> None:
        self.topic = topic
        self._consumer = clients.consumer()
        self._queues: dict[int, _Queue] = {}
        self._merger = Merger()

    def add(self, offsets: dict[int, int]) -> None:
        self._merger = Merger()
        for partition, offset in offsets.items():
            self._queues[partition] = _Queue(offset)
            self._set_fetching(partition, True)

    def remove(self, partitions: list[int]) -> None:
        for partition in partitions:
            self._set_fetching(partition, False)
            del self._queues[partition]

    def close(self) -> None:
        self._consumer.close()

    def fetch(self, most: int) -> int:
        """Take up to `most` messages from the client, without waiting. Returns how many there were."""
        messages = self._consumer.consume(most, 0)
        errors = list(filter(Message.error, messages))
        fetched = Messages.of([m for m in messages if not m.error()] if errors else messages)
        # The client delivers each partition in long runs.
        cuts = [0, *(np.flatnonzero(np.diff(fetched.partitions)) + 1).tolist(), len(fetched.items)]
        runs: dict[int, list[Messages]] = {}
        for start, stop in zip(cuts, cuts[1:] if fetched.items else [], strict=False):
            runs.setdefault(int(fetched.partitions[start]), []).append(fetched.cut(start, stop))
        for partition, pieces in runs.items():
            self._receive(partition, Messages.joined(pieces))
        for message in errors:
            self._on_error(message)
        return len(messages)

    def peek(self, partitions: list[int]) -> Messages:
        """The next messages of the shard that has these partitions. They stay queued until `advance`."""
        more_to_come = [self._has_more(partition) for partition in partitions]
        return self._merger.merge({p: self._queues[p].waiting for p in partitions}, more_to_come)

    def advance(self, partitions: list[int], taken: Ints) -> None:
        """Drop the first messages that `peek` gave. `taken` has the partition of each."""
        counts = np.bincount(taken, minlength=max(partitions) + 1)
        if len(partitions) > 1:
            self._merger.passed({p: self._queues[p].waiting.timestamps[: counts[p]] for p in partitions})
        room = max(_LEAST_WAITING_BYTES, _WAITING_BYTES / len(self._queues))
        for partition in partitions:
            queue = self._queues[partition]
            if counts[partition]:
                queue.waiting = queue.waiting.cut(counts[partition], None)
            if not queue.lag:
                queue.read_up_to = time.time()
            self._set_fetching(partition, queue.waiting_bytes < (room if queue.fetching else room / 2))

    def next_offsets(self, partitions: list[int]) -> dict[int, int]:
        return {partition: self._queues[partition].next_offset for partition in partitions}

    def lag(self) -> int:
        return sum(queue.lag for queue in self._queues.values())

    def has_work(self) -> bool:
        """Whether any partition has records to read, or has yet to say."""
        return any(queue.lag or queue.end is None for queue in self._queues.values())

    def seconds_behind(self) -> float:
        """The age of the oldest unread record, estimated from the timestamps read so far."""
        now = time.time()
        return now - min((queue.read_up_to for queue in self._queues.values() if queue.lag), default=now)

    def _receive(self, partition: int, fetched: Messages) -> None:
        queue = self._queues.get(partition)
        if queue and queue.fetching:
            queue.waiting = Messages.joined([queue.waiting, fetched])
            queue.fetch_from, queue.waited_since = int(fetched.offsets[-1]) + 1, time.monotonic()
            queue.read_up_to = float(np.fmin(fetched.timestamps[-1], time.time()))

    def _on_error(self, message: Message) -> None:
        error, queue = message.error(), self._queues.get(message.partition() or 0)
        assert error
        if error.code() == KafkaError._PARTITION_EOF:
            # Move past trailing transaction markers. Otherwise their deletion would look like lost input.
            if queue and queue.fetching:
                queue.fetch_from = max(queue.fetch_from, message.offset() or 0)
        elif error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE):
            raise TryLaterError(f"{self.topic} no longer has the next offset: {tidy(error)}")
        else:
            raise_if_permanent(error, self.topic)
            log_throttled("input", logging.WARNING, f"reading {self.topic}: {tidy(error)}")

    def _has_more(self, partition: int) -> bool:
        queue, place, now = self._queues[partition], TopicPartition(self.topic, partition), time.monotonic()
        _, end = self._consumer.get_watermark_offsets(place, cached=True)
        queue.end = end if end >= 0 else queue.end
        # The client's position is ahead of ours when it has skipped markers or aborted records.
        read = max(queue.fetch_from, self._consumer.position([place])[0].offset)
        behind = queue.end is None or queue.end > read
        if not behind or not queue.fetching:
            queue.waited_since = now
        return behind and now - queue.waited_since < _SILENT_SECONDS

    def _set_fetching(self, partition: int, wanted: bool) -> None:
        # Assigning again, unlike resuming, restarts the fetch from an offset that we choose.
        queue = self._queues[partition]
        if wanted != queue.fetching:
            change = self._consumer.incremental_assign if wanted else self._consumer.incremental_unassign
            change([TopicPartition(self.topic, partition, queue.fetch_from)])
            queue.fetching = wanted
