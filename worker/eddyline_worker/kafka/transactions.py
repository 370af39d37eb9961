"""Commits outputs, state and offsets together, or none of them.

Errors are returned here, not raised. If a client call fails while an exception is being handled,
confluent-kafka keeps that exception for ever, and with it every frame, model and producer on the stack.
"""

import enum
import logging
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from eddyline_worker.errors import EddylineError, TryLaterError
from eddyline_worker.kafka.client.clients import Clients, raise_if_permanent, tidy
from eddyline_worker.kafka.client.fence import stale_fence
from eddyline_worker.kafka.outbox import Outbox, Outgoing
from eddyline_worker.telemetry.heartbeat import Heartbeat
from eddyline_worker.telemetry.logs import log, log_throttled

_CALL_SECONDS = 1.0
_STUCK_SECONDS = 5.0
# Well below the session timeout, so that a dead worker's transaction is gone by the handover.
_TIMEOUT_MS = 10_000
_REBALANCE = (KafkaError.ILLEGAL_GENERATION, KafkaError.REBALANCE_IN_PROGRESS)
_FENCED = (*_REBALANCE, KafkaError.UNKNOWN_MEMBER_ID, KafkaError.GROUP_ID_NOT_FOUND)
_UNSUPPORTED = (KafkaError._UNSUPPORTED_FEATURE, KafkaError.UNSUPPORTED_VERSION)
_TOO_OLD = "the broker lacks something that Eddyline needs: Kafka 2.5 or later, with transactions"
_REFUSED_COMPRESSION = (KafkaError.UNSUPPORTED_FOR_MESSAGE_FORMAT, KafkaError.UNSUPPORTED_COMPRESSION_TYPE)


class CommitResult(enum.Enum):
    COMMITTED = enum.auto()
    ABORTED = enum.auto()  # the same outboxes may be sent again, if their shards never changed hands
    UNKNOWN = enum.auto()  # only a restore can tell


class Transactions:
    def __init__(self, clients: Clients, heartbeat: Heartbeat, batch_bytes: int = 50_000) -> None:
        self.timeout = int(clients.properties.get("transaction.timeout.ms", _TIMEOUT_MS)) / 1000
        self._clients, self._heartbeat = clients, heartbeat
        self._defaults = {
            "transaction.timeout.ms": _TIMEOUT_MS,
            "batch.size": min(batch_bytes, 1_000_000),
            "retry.backoff.ms": 20,
        }
        # Two live workers must never share one. Zombies are fenced by the group instead.
        self._id = f"{clients.group}.{uuid.uuid4().hex}"
        self._producer: Producer | None = None

    def start(self, first_time: bool = False) -> Producer:
        """A new producer also ends any transaction that the last one left open."""
        while self._producer is None:
            producer = self._clients.producer(
                self._defaults, transactional_id=self._id, allow_auto_create_topics=False
            )
            if error := self._retry(producer, producer.init_transactions):
                _discard(producer)
                # Later on, this error may only mean that a broker is restarting.
                if first_time and error.code() in _UNSUPPORTED:
                    raise EddylineError(f"{_TOO_OLD} ({tidy(error)})")
                self._report(error)
                self._heartbeat.sleep(0.5)
            else:
                self._producer = producer
        return self._producer

    def commit(self, outboxes: Sequence[Outbox], fence: bytes) -> CommitResult:
        """`fence` is the group metadata under which the outboxes' partitions are owned."""
        offsets = [place for outbox in outboxes for place in outbox.offsets]
        assert offsets, "only the offsets are fenced, so a transaction without any would let a zombie through"
        producer = self.start()
        result, error = CommitResult.ABORTED, self._send(producer, outboxes, offsets, fence)
        if error is None:
            result, error = CommitResult.UNKNOWN, self._retry(producer, producer.commit_transaction)
        if error is None:
            return CommitResult.COMMITTED
        self.close()
        topics = {topic for outbox in outboxes for topic in outbox.topics}
        self._report(error, f"writing to {', '.join(sorted(topics))}")
        return result

    def require_fencing(self, topic: str) -> None:
        """Refuse a broker that takes offsets from a stranger to the group. Nothing is committed."""
        error = self._send(
            self.start(first_time=True), [], [TopicPartition(topic, 0, 0)], stale_fence(self._clients.group)
        )
        self.close()
        if error is None:
            raise EddylineError(f"{_TOO_OLD} (it would let a replaced worker commit)")
        if error.code() not in _FENCED:
            raise_if_permanent(error, topic)
            raise TryLaterError(f"cannot try a transaction: {tidy(error)}")

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            # An open transaction would hold up every reader until it timed out.
            _call_or_abandon(partial(producer.abort_transaction, 0.5), lambda: None)
            _discard(producer)

    def _send(
        self, producer: Producer, outboxes: Sequence[Outbox], offsets: list[TopicPartition], fence: bytes
    ) -> KafkaError | None:
        """Every step of a transaction but the commit."""
        try:
            producer.begin_transaction()
            for outbox in outboxes:
                self._produce(producer, outbox)
        except KafkaException as failure:
            error: KafkaError = failure.args[0]
            return error
        return self._retry(producer, partial(producer.send_offsets_to_transaction, offsets, fence))

    def _produce(self, producer: Producer, outbox: Outbox) -> None:
        if outbox.assignments:
            produce, (topic, keys, values, partitions, _) = producer.produce, outbox.assignments
            for key, value, partition in zip(keys, values, partitions, strict=True):
                try:
                    produce(topic, value, key, partition)  # keywords would triple the cost
                    continue
                except BufferError:
                    pass
                self._produce_or_wait(producer, Outgoing(topic, key, value, partition))
        for record in outbox.records:
            self._produce_or_wait(producer, record)

    def _produce_or_wait(self, producer: Producer, record: Outgoing) -> None:
        """A produce() that fails does not abort the transaction, so a full queue must be waited out."""
        topic, key, value, partition, headers = record
        while True:
            try:
                return producer.produce(topic, value, key, partition, headers=headers)
            except BufferError:
                self._heartbeat.beat()
            producer.poll(0.005)

    def _retry(self, producer: Producer, call: Callable[[float], None]) -> KafkaError | None:
        """Repeat a call that timed out, since it may have succeeded.

        Not for ever: after a broker's restart, a producer can go on timing out where a new one works.
        """
        deadline = time.monotonic() + self.timeout
        while True:
            error = _call_or_abandon(partial(call, _CALL_SECONDS), self._heartbeat.beat)
            if error is None or not error.retriable() or time.monotonic() > deadline:
                return error
            raise_if_permanent(error)
            producer.poll(0.01)
            self._heartbeat.beat()

    def _report(self, error: KafkaError, subject: str = "") -> None:
        raise_if_permanent(error, subject)
        if error.code() in _REFUSED_COMPRESSION:
            chosen = {"compression.type", "compression.codec"} & self._clients.properties.keys()
            if chosen or self._clients.compression == "none":
                raise EddylineError(f"the broker refuses transactions, or this compression ({tidy(error)})")
            log.info("the broker refuses %s; sending without compression", self._clients.compression)
            self._clients.compression = "none"
        elif error.code() in _REBALANCE:
            log.debug("a transaction met a rebalance, and will be sent again")
        else:
            log_throttled("transaction", logging.WARNING, f"a transaction failed; recovering ({tidy(error)})")


def _call_or_abandon(call: Callable[[], None], beat: Callable[[], None]) -> KafkaError | None:
    """Call on another thread: if the group's coordinator dies, sending offsets may never return.

    The next producer fences this one, so a call that wakes up later can do no harm.
    """
    error: KafkaError | None = KafkaError(KafkaError._TIMED_OUT, "the Kafka client is stuck")

    def run() -> None:
        nonlocal error
        try:
            call()
            error = None
        except KafkaException as failure:
            error = failure.args[0]

    caller = threading.Thread(target=run, name="transaction", daemon=True)
    caller.start()
    deadline = time.monotonic() + _STUCK_SECONDS
    caller.join(0.1)
    while caller.is_alive() and time.monotonic() < deadline:
        beat()
        caller.join(0.1)
    return error


def _discard(producer: Producer) -> None:
    """Destroying a producer that has undelivered messages can block, so another thread lets go of it last."""

    def let_go(producer: Producer) -> None:
        with suppress(KafkaException):  # a producer that has been fenced says so again
            producer.purge()
            time.sleep(2)
            producer.poll(0)

    threading.Thread(target=let_go, args=(producer,), name="discard", daemon=True).start()
