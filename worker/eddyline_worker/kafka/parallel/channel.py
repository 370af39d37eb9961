"""Sends values of any size through a topic of one partition, which many workers may write to at once.

A record's key is `TOKEN/SENDER/PART/PARTS`. The token is the manifest's, so that whatever is left in the
topic from earlier models is passed over.
"""

import logging
import re
from collections.abc import Iterator
from typing import NamedTuple

from confluent_kafka import KafkaError, TopicPartition

from eddyline_worker.kafka.client.clients import Clients, raise_if_permanent, tidy
from eddyline_worker.kafka.client.scan import offset_of
from eddyline_worker.kafka.outbox import Outgoing
from eddyline_worker.telemetry.logs import log_throttled

_KEY = re.compile(rb"(\w*)/(\d{1,10})/(\d{1,6})/(\d{1,6})")


class Received(NamedTuple):
    token: str
    offset: int  # of its first part
    value: bytes


def split(topic: str, limit: int, token: str, sender: int, value: bytes) -> list[Outgoing]:
    """The records must go in one transaction."""
    starts = range(0, len(value), limit)
    return [
        Outgoing(topic, f"{token}/{sender}/{part}/{len(starts)}".encode(), value[at : at + limit], 0)
        for part, at in enumerate(starts)
    ]


class Receiver:
    def __init__(self, clients: Clients, topic: str, offset: int) -> None:
        self._topic, self._next_offset = topic, offset
        self._unfinished: dict[bytes, tuple[int, list[bytes]]] = {}  # by sender
        self._consumer = clients.consumer(auto_offset_reset="earliest")
        self._consumer.assign([TopicPartition(topic, 0, offset)])

    @property
    def next_offset(self) -> int:
        """Reading from here gives every value that has not been given yet."""
        return min((offset for offset, _ in self._unfinished.values()), default=self._next_offset)

    def receive(self) -> Iterator[Received]:
        """Without waiting."""
        for message in self._consumer.consume(2000, 0):
            if error := message.error():
                if error.code() != KafkaError._PARTITION_EOF:
                    raise_if_permanent(error, self._topic)
                    log_throttled(self._topic, logging.WARNING, f"reading {self._topic}: {tidy(error)}")
                continue
            self._next_offset = offset_of(message) + 1
            if key := _KEY.fullmatch(message.key() or b""):
                token, sender, part, count = key.groups()
                earlier = self._unfinished.pop(sender, None) if int(part) else (offset_of(message), [])
                if earlier is None or len(earlier[1]) != int(part):
                    continue  # reading began in the middle of this value
                earlier[1].append(message.value() or b"")
                if len(earlier[1]) == int(count):
                    yield Received(token.decode(), earlier[0], b"".join(earlier[1]))
                else:
                    self._unfinished[sender] = earlier

    def close(self) -> None:
        self._consumer.close()
