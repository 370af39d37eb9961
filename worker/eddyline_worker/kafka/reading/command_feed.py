"""Follows the command topics of a worker's input topics."""

import logging
from collections import defaultdict
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, KafkaError, TopicPartition

from eddyline_worker.engine import steering
from eddyline_worker.kafka.client.admin import TopicInfo
from eddyline_worker.kafka.client.clients import Clients, tidy
from eddyline_worker.kafka.client.scan import offset_of
from eddyline_worker.telemetry.logs import log_throttled


class Issued(NamedTuple):
    command: steering.Command
    topic_id: str
    offset: int


class CommandFeed:
    def __init__(self, clients: Clients) -> None:
        self._consumer = clients.consumer(auto_offset_reset="earliest")
        self._topic_ids: dict[str, str] = {}
        self._unanswered: dict[str, dict[str, Issued]] = defaultdict(dict)

    def follow(self, topic: str, info: TopicInfo | None) -> None:
        """Start reading a command topic once it exists, and start again if it is made anew."""
        if self._topic_ids.get(topic) == (info and info.id):
            return
        place = [TopicPartition(topic, 0, OFFSET_BEGINNING)]
        if self._topic_ids.pop(topic, None):
            self._consumer.incremental_unassign(place)
            self._unanswered[topic].clear()
        if info:
            self._topic_ids[topic] = info.id
            self._consumer.incremental_assign(place)

    def close(self) -> None:
        self._consumer.close()

    def poll(self) -> None:
        for message in self._consumer.consume(1000, 0):
            topic = message.topic() or ""
            if error := message.error():
                if error.code() != KafkaError._PARTITION_EOF:
                    log_throttled(
                        "commands", logging.WARNING, f"cannot read commands from {topic}: {tidy(error)}"
                    )
                continue
            content = steering.decode(message.value())
            if isinstance(content, steering.Command):
                self._unanswered[topic][content.id] = Issued(
                    content, self._topic_ids[topic], offset_of(message)
                )
            elif content:
                self._unanswered[topic].pop(content.id, None)

    def unanswered(self, topic: str) -> list[Issued]:
        """Oldest first. Some may have been applied already; a shard's head says which."""
        return list(self._unanswered[topic].values())
