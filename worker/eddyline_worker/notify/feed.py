"""Follows the events topic from a stored position."""

import logging
from collections.abc import Iterator

from confluent_kafka import KafkaError, TopicPartition

from eddyline_worker.kafka.client.admin import Admin, same_topic
from eddyline_worker.kafka.client.clients import close_soon, raise_if_permanent
from eddyline_worker.kafka.client.scan import consume, offset_of
from eddyline_worker.notify.store import Position
from eddyline_worker.outputs.events import PublishedEvent, decode_event
from eddyline_worker.telemetry.logs import log_throttled


class EventFeed:
    def __init__(self, admin: Admin, topic: str, position: Position) -> None:
        self.position = position
        self._admin, self._topic = admin, topic
        self._consumer = admin.clients.consumer(auto_offset_reset="earliest")
        self._partitions = 0

    def check_topic(self) -> None:
        """Follow every partition, also of a topic that was made anew. Raises if Kafka does not answer."""
        info, position = self._admin.require(self._topic), self.position
        if not same_topic(info.id, position.topic_id):
            position.offsets, self._partitions = {}, 0
        position.topic_id = info.id
        if info.partitions != self._partitions:
            self._partitions = info.partitions
            offsets = dict.fromkeys(range(info.partitions), 0) | position.offsets
            self._consumer.assign([TopicPartition(self._topic, *place) for place in offsets.items()])

    def has_reached(self, ends: dict[int, int]) -> bool:
        return all(self.position.offsets.get(partition, 0) >= end for partition, end in ends.items())

    def poll(self) -> Iterator[PublishedEvent]:
        for message in consume(self._consumer, 10_000, 0.2):
            partition, error = message.partition() or 0, message.error()
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise_if_permanent(error, self._topic)
                continue
            # An EOF's offset is the next one, past any transaction marker.
            self.position.offsets[partition] = offset_of(message) + (not error)
            if error:
                continue
            if (event := decode_event(message.value())) is None:
                where = f"{self._topic} partition {partition} offset {offset_of(message)}"
                log_throttled("not an event", logging.WARNING, f"the message at {where} is not a drift event")
            elif self.position.group in (None, event.group):
                yield event

    def close(self) -> None:
        close_soon(self._consumer.close)
