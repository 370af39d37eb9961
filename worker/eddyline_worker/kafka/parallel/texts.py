"""Finds the text of a category's code in the input topic, since samples hold no text."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from confluent_kafka import Consumer, Message, TopicPartition

from eddyline_worker.errors import TryLaterError
from eddyline_worker.inputs.batch import Batch
from eddyline_worker.inputs.decoder import Decoder
from eddyline_worker.kafka.client.clients import Clients

_WAIT_SECONDS = 2
_MESSAGES_AT_ONCE = 200  # those after the wanted one often have other values that will be wanted
_MOST_TEXTS = 20_000


class Texts(dict[int, str]):
    """A model asks for a text only once many rows have shared its code. So it seldom has to be read."""

    def __init__(self, clients: Clients, topic: str, decoder: Decoder, beat: Callable[[], None]) -> None:
        self._clients, self._topic, self._decoder, self._beat = clients, topic, decoder, beat
        self._consumer: Consumer | None = None
        self._batch: Batch | None = None

    def lend_to(self, batch: Batch) -> None:
        if len(self) > _MOST_TEXTS:
            self.clear()
        self._batch, batch.others = batch, batch.others._replace(texts=self)

    def get(self, code: int, default: Any = None) -> Any:
        """If the text cannot be read now, the model asks again after more rows."""
        if code not in self and (batch := self._batch):
            places = [k for k, column in enumerate(batch.others.columns) if column.kind == "category"]
            for row in np.flatnonzero((batch.others.values[:, places] == code).any(axis=1))[-1:]:
                self._read(int(batch.partitions[row]), int(batch.offsets[row]))
                self._batch = batch if code in self else None  # one wait for each batch is enough
        return super().get(code, default)

    def close(self) -> None:
        if self._consumer:
            self._consumer.close()

    def _read(self, partition: int, offset: int) -> None:
        tuning = {"fetch.wait.max.ms": 10, "max.partition.fetch.bytes": 64 << 10, "queued.min.messages": 1}
        self._consumer = consumer = self._consumer or self._clients.consumer(tuning)
        consumer.assign([TopicPartition(self._topic, partition, offset)])
        deadline, found = time.monotonic() + _WAIT_SECONDS, list[Message]()
        while not found and time.monotonic() < deadline:
            self._beat()
            found = [message for message in consumer.consume(_MESSAGES_AT_ONCE, 0.005) if not message.error()]
        consumer.unassign()
        with suppress(TryLaterError):
            self.update(self._decoder.decode(found, _MESSAGES_AT_ONCE).others.texts if found else {})
