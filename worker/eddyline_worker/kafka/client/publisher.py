"""Publishes outside any transaction, and raises if a message is not delivered."""

from collections.abc import Iterable
from itertools import repeat

from confluent_kafka import KafkaError, KafkaException, Message

from eddyline_worker.errors import EddylineError
from eddyline_worker.kafka.client.clients import Clients, raise_if_permanent, tidy


class Publisher:
    def __init__(self, clients: Clients, topic: str, partition: int = -1) -> None:
        self.sent = 0
        self._topic, self._partition = topic, partition
        self._failure: KafkaError | None = None
        # Without stickiness, keyless rows are spread evenly over the partitions.
        # Some brokers refuse compression, and here a refused message cannot be sent again in order.
        defaults = {
            "message.timeout.ms": 60_000,
            "sticky.partitioning.linger.ms": 0,
            "compression.type": "none",
        }
        self._producer = clients.producer(defaults, on_delivery=self._on_failure)

    def send(
        self, records: Iterable[tuple[bytes | None, bytes | None]], times: Iterable[float] | None = None
    ) -> None:
        """`times` are the records' timestamps, in seconds. Without them each gets the present."""
        for (key, value), seconds in zip(records, repeat(0.0) if times is None else times, strict=False):
            while not self._try(key, value, int(seconds * 1000)):
                self._producer.poll(0.05)
                self._check()
            self.sent += 1
        self._producer.poll(0)
        self._check()

    def flush(self) -> None:
        while self._producer.flush(0.5):
            self._check()
        self._check()

    def _try(self, key: bytes | None, value: bytes | None, timestamp: int) -> bool:
        try:
            self._producer.produce(self._topic, value, key, self._partition, timestamp=timestamp)
        except BufferError:
            return False
        except KafkaException as failure:
            self._failure = failure.args[0]
            return False
        return True

    def _on_failure(self, error: KafkaError | None, _: Message) -> None:
        self._failure = self._failure or error

    def _check(self) -> None:
        if self._failure:
            self._producer.purge()
            raise_if_permanent(self._failure, self._topic)
            raise EddylineError(f"not every row reached {self._topic}: {tidy(self._failure)}")
