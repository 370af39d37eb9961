"""Builds Kafka clients: our defaults, then the user's properties, then those that exactly-once needs."""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from eddyline_worker.config.settings import Connection
from eddyline_worker.errors import EddylineError, UsageError
from eddyline_worker.kafka.client.oauth import token_source
from eddyline_worker.telemetry.logs import log, log_throttled

_DEFAULTS = {
    "client.id": "eddyline",
    "reconnect.backoff.max.ms": 2000,
    # In an outage, librdkafka's own re-bootstrap retries with no backoff, and can leave a client stuck.
    # The worker makes new clients instead.
    "metadata.recovery.strategy": "none",
}
_CONSUMER_DEFAULTS = {
    "session.timeout.ms": 30_000,
    # A handover waits for two heartbeats, and a change of partitions for one fetch.
    "heartbeat.interval.ms": 500,
    "fetch.wait.max.ms": 100,
    # The default, a second, stalls a consumer whose local queue has filled.
    "fetch.queue.backoff.ms": 10,
    # Enough for the next batch to be waiting. Each queued message costs several times its own size.
    "queued.min.messages": 100_000,
    "queued.max.messages.kbytes": 32_768,
    "max.partition.fetch.bytes": 512 << 10,
    "fetch.max.bytes": 16 << 20,
    "topic.metadata.refresh.interval.ms": 10_000,
}
_CONSUMER_RULES = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "group.protocol": "classic",
    "partition.assignment.strategy": "cooperative-sticky",
    "allow.auto.create.topics": False,
}
_PRODUCER_DEFAULTS = {
    "partitioner": "murmur2_random",  # as Java clients do
    "message.max.bytes": 64 << 20,  # leaves the limit to each topic
    "queue.buffering.max.kbytes": 32_768,
}
_PRODUCER_RULES = {"enable.idempotence": True, "acks": "all", "delivery.report.only.error": True}
_RESERVED = {
    *_CONSUMER_RULES,
    *_PRODUCER_RULES,
    *("group.id", "transactional.id", "bootstrap.servers", "test.mock.num.brokers"),
    *("auto.commit.enable", "request.required.acks", "metadata.broker.list", "default.topic.config"),
}

_GRANT = "grant the permissions in docs/guarantees.md"
# Trying again cannot help with these.
_PERMANENT = {
    KafkaError._AUTHENTICATION: "Kafka refused the login; check the sasl.* properties",
    KafkaError.SASL_AUTHENTICATION_FAILED: "Kafka refused the login; check the sasl.* properties",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: f"no permission for a topic; {_GRANT}",
    KafkaError.GROUP_AUTHORIZATION_FAILED: f"no permission for the consumer group; {_GRANT}",
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: f"no permission for the transactional id; {_GRANT}",
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: f"no permission on the cluster; {_GRANT}",
    KafkaError.MSG_SIZE_TOO_LARGE: "a topic refused a message as too large; raise its max.message.bytes",
    KafkaError.INVALID_RECORD: "a topic refused a message; output topics must not be compacted",
    KafkaError.INVALID_TRANSACTION_TIMEOUT: "the broker allows no such transaction.timeout.ms",
    KafkaError.INVALID_SESSION_TIMEOUT: "the broker allows no such session.timeout.ms",
    KafkaError.FENCED_INSTANCE_ID: "another worker has the same group.instance.id",
}


def raise_if_permanent(error: KafkaError, subject: str = "") -> None:
    if error.code() in _PERMANENT:
        raise EddylineError(f"{_PERMANENT[error.code()]} ({subject and subject + ': '}{tidy(error)})")


def tidy(error: KafkaError) -> str:
    """The error's text, without librdkafka's account of its own state."""
    return re.sub(r" \(after \d+ms in state.*", "", error.str())


def close_soon(close: Callable[[], None]) -> None:
    """Close a client, but wait only a second: closing can block for as long as the broker is away."""
    closing = threading.Thread(target=close, name="closing", daemon=True)
    closing.start()
    closing.join(1)


@contextmanager
def closing_soon(consumer: Consumer) -> Iterator[Consumer]:
    try:
        yield consumer
    finally:
        close_soon(consumer.close)


class Clients:
    def __init__(self, connection: Connection, group: str) -> None:
        for name in connection.kafka:
            if name in _RESERVED or name.removeprefix("topic.") in _RESERVED:
                raise UsageError(f"the Kafka property {name} cannot be set: Eddyline's guarantees rest on it")
        self.brokers, self.group = connection.brokers, group
        self.properties = connection.kafka
        self.compression = "lz4"  # until the broker refuses it
        self._login: dict[str, Any] = {}
        if tokens := token_source(connection):
            self._login = {
                "security.protocol": "SASL_SSL",
                "sasl.mechanism": "OAUTHBEARER",
                "oauth_cb": tokens,
            }
        self.last_error: KafkaError | None = None
        self.connected = False  # until then errors are collected, to be explained in one line

    def admin(self) -> AdminClient:
        client: AdminClient = self._build(AdminClient, {}, {"allow.auto.create.topics": False})
        return client

    def consumer(self, defaults: dict[str, Any] | None = None, **rules: Any) -> Consumer:
        # librdkafka wants a group id even of a consumer that never joins or commits.
        rules = _CONSUMER_RULES | {"group.id": self.group} | _dotted(rules)
        client: Consumer = self._build(Consumer, _CONSUMER_DEFAULTS | (defaults or {}), rules)
        return client

    def producer(self, defaults: dict[str, Any] | None = None, **rules: Any) -> Producer:
        client: Producer = self._build(
            Producer,
            _PRODUCER_DEFAULTS | {"compression.type": self.compression} | (defaults or {}),
            _PRODUCER_RULES | _dotted(rules),
        )
        return client

    def _build(self, kind: Any, defaults: dict[str, Any], rules: dict[str, Any]) -> Any:
        hooks = {"bootstrap.servers": self.brokers, "error_cb": self._on_error, "logger": _LIBRDKAFKA_LOG}
        try:
            return kind(_DEFAULTS | self._login | defaults | self.properties | hooks | rules)
        except KafkaException as error:
            raise UsageError(f"bad Kafka property: {error.args[0].str()}") from error
        except (TypeError, ValueError) as error:
            raise UsageError(f"bad Kafka property: {error}") from error

    def _on_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            return  # the error before it gave the cause
        self.last_error = error
        if self.connected:
            log_throttled("connection", logging.WARNING, f"Kafka: {tidy(error)}; trying again")


def _dotted(properties: dict[str, Any]) -> dict[str, Any]:
    return {name if callable(value) else name.replace("_", "."): value for name, value in properties.items()}


class _AtDebugLevel(logging.Handler):
    """librdkafka logs every retry, and the errors that matter reach us by other ways too."""

    def emit(self, record: logging.LogRecord) -> None:
        log.debug("librdkafka: %s", record.getMessage())


_LIBRDKAFKA_LOG = logging.Logger("librdkafka")
_LIBRDKAFKA_LOG.addHandler(_AtDebugLevel())
