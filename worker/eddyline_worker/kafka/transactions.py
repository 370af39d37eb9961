"""Commits outputs, state and offsets together, or none of them."""

import enum
import logging
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from eddyline_worker.kafka.clients import Clients, raise_if_permanent, tidy
from eddyline_worker.logs import log, seldom
from eddyline_worker.pulse import Pulse

_CALL_SECONDS = 1.0
_STUCK_SECONDS = 5
# Well below the session timeout, so that a dead worker's transaction is gone by the handover.
_TIMEOUT_MS = 10_000


class Outgoing(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None
    partition: int = -1  # chosen by the key
    headers: list[tuple[str, str | bytes | None]] | None = None


class Bulk(NamedTuple):
    """Many messages for one topic, as columns: an object apiece would cost as much as sending it."""

    topic: str
    keys: list[bytes | None]
    values: list[bytes]
    partitions: list[int]


@dataclass
class Outbox:
    offsets: list[TopicPartition]
    bulks: list[Bulk] = field(default_factory=list)
    messages: list[Outgoing] = field(default_factory=list)

    @property
    def topics(self) -> set[str]:
        return {bulk.topic for bulk in self.bulks} | {message.topic for message in self.messages}


class Outcome(enum.Enum):
    COMMITTED = enum.auto()
    ABORTED = enum.auto()  # the same outboxes may be sent again, if their shards never changed hands
    UNKNOWN = enum.auto()  # only a restore can tell


def _discard(producer: Producer) -> None:
    """Destroying a producer that has undelivered messages can block, so another thread lets go of it last."""

    def let_go(producer: Producer) -> None:
        producer.purge()
        time.sleep(2)
        producer.poll(0)

    threading.Thread(target=let_go, args=(producer,), name="discard", daemon=True).start()


class Transactions:
    def __init__(self, clients: Clients, pulse: Pulse, batch_bytes: int = 50_000) -> None:
        self._clients, self._pulse = clients, pulse
        self._defaults = {
            "transaction.timeout.ms": _TIMEOUT_MS,
            "batch.size": min(batch_bytes, 1_000_000),
            "retry.backoff.ms": 20,
        }
        self._patience = int(clients.properties.get("transaction.timeout.ms", _TIMEOUT_MS)) / 1000
        # Two live workers must never share one. Zombies are fenced by the group instead.
        self._id = f"{clients.group}.{uuid.uuid4().hex}"
        self._producer: Producer | None = None

    def start(self) -> Producer:
        """A new producer also ends any transaction that the last one left open."""
        while self._producer is None:
            producer = self._clients.producer(
                self._defaults, transactional_id=self._id, allow_auto_create_topics=False
            )
            try:
                self._insist(producer, producer.init_transactions)
                self._producer = producer
            except KafkaException as failure:
                _discard(producer)
                self._report(failure)
                self._pulse.sleep(0.5)
        return self._producer

    def commit(self, outboxes: Sequence[Outbox], fence: bytes) -> Outcome:
        """`fence` is the group metadata under which the outboxes' partitions are owned."""
        offsets = [place for outbox in outboxes for place in outbox.offsets]
        assert offsets, "only the offsets are fenced, so a transaction without any would let a zombie through"
        producer = self.start()
        on_failure = Outcome.ABORTED
        try:
            producer.begin_transaction()
            for outbox in outboxes:
                self._produce(producer, outbox)
            self._insist(producer, partial(producer.send_offsets_to_transaction, offsets, fence))
            on_failure = Outcome.UNKNOWN
            self._insist(producer, producer.commit_transaction)
        except KafkaException as failure:
            self.close()
            topics = {topic for outbox in outboxes for topic in outbox.topics}
            self._report(failure, f"writing to {', '.join(sorted(topics))}")
            return on_failure
        return Outcome.COMMITTED

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            # An open transaction would hold up every reader until it timed out.
            with suppress(KafkaException):
                producer.abort_transaction(0.5)
            _discard(producer)

    def _produce(self, producer: Producer, outbox: Outbox) -> None:
        # A failed produce() does not abort the transaction, so a full queue must be waited out.
        produce = producer.produce
        for topic, keys, values, partitions in outbox.bulks:
            for key, value, partition in zip(keys, values, partitions, strict=True):
                try:
                    produce(topic, value, key, partition)  # keywords would triple the cost
                except BufferError:
                    self._produce_patiently(producer, Outgoing(topic, key, value, partition))
        for message in outbox.messages:
            self._produce_patiently(producer, message)

    def _produce_patiently(self, producer: Producer, message: Outgoing) -> None:
        topic, key, value, partition, headers = message
        while True:
            try:
                return producer.produce(topic, value, key, partition, headers=headers)
            except BufferError:
                self._pulse.beat()
                producer.poll(0.005)

    def _insist(self, producer: Producer, call: Callable[[float], None]) -> None:
        """Repeat a call that timed out, since it may have succeeded.

        Not for ever: after a broker's restart, a producer can go on timing out where a new one works.
        """
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return self._call_or_abandon(call)
            except KafkaException as failure:
                if not failure.args[0].retriable() or time.monotonic() > deadline:
                    raise
                raise_if_permanent(failure.args[0])
                producer.poll(0.01)
                self._pulse.beat()

    def _call_or_abandon(self, call: Callable[[float], None]) -> None:
        """If the group's coordinator dies, sending offsets can ignore its timeout and never return.

        The next producer fences this one, so a call that wakes up later can do no harm.
        """
        # Until the call returns, this stands. An exception would make a cycle, and keep the producer alive.
        error: KafkaError | None = KafkaError(KafkaError._TIMED_OUT, "the Kafka client is stuck")

        def run() -> None:
            nonlocal error
            try:
                call(_CALL_SECONDS)
                error = None
            except KafkaException as failure:
                error = failure.args[0]

        caller = threading.Thread(target=run, name="transaction", daemon=True)
        caller.start()
        for _ in range(10 * _STUCK_SECONDS):
            caller.join(0.1)
            if not caller.is_alive():
                break
            self._pulse.beat()
        if error is not None:
            raise KafkaException(error)

    @staticmethod
    def _report(failure: KafkaException, subject: str = "") -> None:
        error = failure.args[0]
        raise_if_permanent(error, subject)
        if error.code() in (KafkaError.ILLEGAL_GENERATION, KafkaError.REBALANCE_IN_PROGRESS):
            log.debug("a transaction met a rebalance, and will be sent again")
        else:
            seldom("transaction", logging.WARNING, f"a transaction failed; recovering ({tidy(error)})")
