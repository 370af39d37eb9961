"""Reads a topic without joining a group."""

import math
import time
from collections.abc import Callable, Iterator

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from eddyline_worker.errors import TryLaterError
from eddyline_worker.kafka.client.clients import Clients, closing_soon, raise_if_permanent, tidy

_SILENT_SECONDS = 30  # longer than any transaction of ours stays open
_MOST_FETCHED_AHEAD = 50_000  # messages


def offset_of(message: Message) -> int:
    return message.offset() or 0


def consume(consumer: Consumer, most: int, seconds: float) -> list[Message]:
    """librdkafka looks up the group even for a reader that never joins it, and so needs no right to it."""
    return [
        message
        for message in consumer.consume(most, seconds)
        if not (error := message.error()) or error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED
    ]


def scan(
    clients: Clients, topic: str, spans: dict[int, range], beat: Callable[[], None] = lambda: None
) -> Iterator[Message]:
    """The committed records in a span of offsets of each partition. It waits for open transactions."""
    unread = {partition: span for partition, span in spans.items() if span}
    if not unread:
        return
    # The client does not know where the spans end, and would fetch far past a short one.
    ahead = min(sum(map(len, unread.values())), _MOST_FETCHED_AHEAD)
    tuning = {"fetch.wait.max.ms": 20, "queued.min.messages": ahead}
    # Starting from OFFSET_BEGINNING instead would cost a new client half a second.
    with closing_soon(clients.consumer(tuning, auto_offset_reset="earliest")) as consumer:
        consumer.assign([TopicPartition(topic, partition, span.start) for partition, span in unread.items()])
        heard_at = time.monotonic()
        while unread:
            beat()
            messages = consume(consumer, 100, 0.01)
            for message in messages:
                error, partition = message.error(), message.partition() or 0
                if error and error.code() != KafkaError._PARTITION_EOF:
                    raise_if_permanent(error, topic)
                    raise TryLaterError(f"cannot read {topic}: {tidy(error)}")
                # Markers and compaction leave gaps, so a span's last record may never come. An EOF
                # gives the stable offset, which proves nothing unless it has passed the span.
                if partition in unread and offset_of(message) >= unread[partition].stop:
                    del unread[partition]
                if partition in unread and not error:
                    yield message
                    heard_at = time.monotonic()
            if unread and time.monotonic() - heard_at > _SILENT_SECONDS:
                raise TryLaterError(f"{topic} partition {min(unread)} has an open transaction or no leader")


def follow(
    clients: Clients, topic: str, offsets: dict[int, int], seconds: float = math.inf
) -> Iterator[Message]:
    """The committed records from these offsets on, as they come."""
    deadline = time.monotonic() + seconds
    with closing_soon(clients.consumer(auto_offset_reset="earliest")) as consumer:
        consumer.assign([TopicPartition(topic, partition, offset) for partition, offset in offsets.items()])
        while time.monotonic() < deadline:
            for message in consume(consumer, 1000, 0.1):
                if error := message.error():
                    raise_if_permanent(error, topic)
                else:
                    yield message
