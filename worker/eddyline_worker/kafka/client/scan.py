"""Reads a topic without joining a group."""

import math
import time
from collections.abc import Callable, Iterator

from confluent_kafka import KafkaError, Message, TopicPartition

from eddyline_worker.errors import TryLaterError
from eddyline_worker.kafka.client.clients import Clients, closing_soon, raise_if_permanent, tidy

_SILENT_POLLS = 600  # half a minute: longer than any transaction of ours stays open


def offset_of(message: Message) -> int:
    return message.offset() or 0


def scan(
    clients: Clients,
    topic: str,
    partition: int,
    end: int,
    beat: Callable[[], None] = lambda: None,
    start: int = 0,
) -> Iterator[Message]:
    """The committed records below `end`. It waits for an open transaction that stands in the way."""
    if end == 0:
        return
    # Starting from OFFSET_BEGINNING instead would cost a new client half a second.
    with closing_soon(clients.consumer(auto_offset_reset="earliest")) as consumer:
        consumer.assign([TopicPartition(topic, partition, start)])
        silent = 0
        while (silent := silent + 1) < _SILENT_POLLS:
            beat()
            for message in consumer.consume(100, 0.05):
                silent, error = 0, message.error()
                if error and error.code() != KafkaError._PARTITION_EOF:
                    raise_if_permanent(error, topic)
                    raise TryLaterError(f"cannot read {topic}: {tidy(error)}")
                # Markers and compaction leave gaps, so the record at end - 1 may never come. An EOF
                # gives the stable offset, which proves nothing unless it has reached the end.
                if offset_of(message) >= end:
                    return
                if not error:
                    yield message
    raise TryLaterError(f"{topic} partition {partition} has an open transaction or no leader")


def follow(
    clients: Clients, topic: str, offsets: dict[int, int], seconds: float = math.inf
) -> Iterator[Message]:
    """The committed records from these offsets on, as they come."""
    deadline = time.monotonic() + seconds
    with closing_soon(clients.consumer(auto_offset_reset="earliest")) as consumer:
        consumer.assign([TopicPartition(topic, partition, offset) for partition, offset in offsets.items()])
        while time.monotonic() < deadline:
            for message in consumer.consume(1000, 0.1):
                if error := message.error():
                    raise_if_permanent(error, topic)
                else:
                    yield message
