"""Commits outputs, state and offsets together, or none of them."""

import enum
import logging
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Producer

from eddyline_worker.kafka.client.clients import Clients, raise_if_permanent, tidy
from eddyline_worker.kafka.outbox import Outbox, Outgoing
from eddyline_worker.telemetry.heartbeat import Heartbeat
from eddyline_worker.telemetry.logs import log, log_throttled

_CALL_SECONDS = 1.0
_STUCK_SECONDS = 5
# Well below the session timeout, so that a dead worker's transaction is gone by the handover.
_TIMEOUT_MS = 10_000


class CommitResult(enum.Enum):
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
    def __init__(self, clients: Clients, heartbeat: Heartbeat, batch_bytes: int = 50_000) -> None:
        self._clients, self._heartbeat = clients, heartbeat
        self._defaults = {
            "transaction.timeout.ms": _TIMEOUT_MS,
            "batch.size": min(batch_bytes, 1_000_000),
            "retry.backoff.ms": 20,
        }
        self._timeout = int(clients.properties.get("transaction.timeout.ms", _TIMEOUT_MS)) / 1000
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
                self._retry(producer, producer.init_transactions)
                self._producer = producer
            except KafkaException as failure:
                _discard(producer)
                self._report(failure)
                self._heartbeat.sleep(0.5)
        return self._producer

    def commit(self, outboxes: Sequence[Outbox], fence: bytes) -> CommitResult:
        """`fence` is the group metadata under which the outboxes' partitions are owned."""
        offsets = [place for outbox in outboxes for place in outbox.offsets]
        assert offsets, "only the offsets are fenced, so a transaction without any would let a zombie through"
        producer = self.start()
        on_failure = CommitResult.ABORTED
        try:
            producer.begin_transaction()
            for outbox in outboxes:
                self._produce(producer, outbox)
            self._retry(producer, partial(producer.send_offsets_to_transaction, offsets, fence))
            on_failure = CommitResult.UNKNOWN
            self._retry(producer, producer.commit_transaction)
        except KafkaException as failure:
            self.close()
            topics = {topic for outbox in outboxes for topic in outbox.topics}
            self._report(failure, f"writing to {', '.join(sorted(topics))}")
            return on_failure
        return CommitResult.COMMITTED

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
        if outbox.assignments:
            topic, keys, values, partitions = outbox.assignments
            for key, value, partition in zip(keys, values, partitions, strict=True):
                try:
                    produce(topic, value, key, partition)  # keywords would triple the cost
                except BufferError:
                    self._produce_or_wait(producer, Outgoing(topic, key, value, partition))
        for message in outbox.records:
            self._produce_or_wait(producer, message)

    def _produce_or_wait(self, producer: Producer, message: Outgoing) -> None:
        topic, key, value, partition, headers = message
        while True:
            try:
                return producer.produce(topic, value, key, partition, headers=headers)
            except BufferError:
                self._heartbeat.beat()
                producer.poll(0.005)

    def _retry(self, producer: Producer, call: Callable[[float], None]) -> None:
        """Repeat a call that timed out, since it may have succeeded.

        Not for ever: after a broker's restart, a producer can go on timing out where a new one works.
        """
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                return self._call_or_abandon(call)
            except KafkaException as failure:
                if not failure.args[0].retriable() or time.monotonic() > deadline:
                    raise
                raise_if_permanent(failure.args[0])
                producer.poll(0.01)
                self._heartbeat.beat()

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
            self._heartbeat.beat()
        if error is not None:
            raise KafkaException(error)

    @staticmethod
    def _report(failure: KafkaException, subject: str = "") -> None:
        error = failure.args[0]
        raise_if_permanent(error, subject)
        if error.code() in (KafkaError.ILLEGAL_GENERATION, KafkaError.REBALANCE_IN_PROGRESS):
            log.debug("a transaction met a rebalance, and will be sent again")
        else:
            log_throttled("transaction", logging.WARNING, f"a transaction failed; recovering ({tidy(error)})")
