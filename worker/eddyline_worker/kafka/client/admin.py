"""Questions to the brokers about topics, offsets and groups."""

import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, NamedTuple

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec, ResourceType

from eddyline_worker.config.settings import Connection, Group
from eddyline_worker.errors import EddylineError, TryLaterError
from eddyline_worker.kafka.client.clients import Clients, closing_soon, raise_if_permanent, tidy

REQUEST_SECONDS = 10
# The controller answers a request for a new topic before every broker has heard of it.
_PROPAGATION_SECONDS = 2


# What Kafka before 2.8, and Redpanda before 25.2, give for every topic.
NO_TOPIC_ID = "AAAAAAAAAAAAAAAAAAAAAA"


def same_topic(one_id: str, other_id: str) -> bool:
    """Without ids there is no telling, and a broker's upgrade must not look like a new topic."""
    return one_id == other_id or NO_TOPIC_ID in (one_id, other_id)


class TopicInfo(NamedTuple):
    id: str  # changes when a topic is deleted and made again
    partitions: int


class Committed(NamedTuple):
    offset: int
    metadata: str


class Admin:
    def __init__(self, clients: Clients) -> None:
        self.clients = clients
        self._client = clients.admin()
        self._offset_readers = threading.Semaphore(8)  # each has threads of its own

    def connect(self) -> None:
        deadline = time.monotonic() + REQUEST_SECONDS
        while not self.clients.connected:
            try:
                self._client.list_topics(timeout=1)
                self.clients.connected = True
            except KafkaException as failure:
                self._client.poll(0)
                error = self.clients.last_error or failure.args[0]
                raise_if_permanent(error)
                if time.monotonic() > deadline:
                    raise EddylineError(
                        f"cannot reach Kafka at {self.clients.brokers}: {tidy(error)}"
                    ) from None

    def topic_names(self) -> list[str]:
        with self._asking("its topics") as client:
            return list(client.list_topics(timeout=REQUEST_SECONDS).topics)

    def describe(self, topic: str) -> TopicInfo | None:
        """None if there is no such topic."""
        with self._asking(topic) as client:
            try:
                futures = client.describe_topics(TopicCollection([topic]), request_timeout=REQUEST_SECONDS)
                description = _answer(futures[topic])
            except KafkaException as failure:
                if failure.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                    return None
                raise
        return TopicInfo(str(description.topic_id), len(description.partitions))

    def find(self, topic: str, seconds: float = _PROPAGATION_SECONDS) -> TopicInfo | None:
        """Like `describe`, but asks again for a while, since a broker may not know of a new topic yet."""
        deadline = time.monotonic() + seconds
        while not (info := self.describe(topic)) and time.monotonic() < deadline:
            time.sleep(0.2)
        return info

    def require(self, topic: str, seconds: float = _PROPAGATION_SECONDS) -> TopicInfo:
        info = self.find(topic, seconds)
        if info is None:
            raise EddylineError(f"the topic {topic} does not exist on {self.clients.brokers}")
        return info

    def ensure(
        self, topic: str, partitions: int, required: dict[str, str], preferred: dict[str, str]
    ) -> TopicInfo:
        """Create the topic if it is missing. Managed clusters may refuse the `preferred` settings."""
        if info := self.describe(topic):
            return info
        error = self._create(topic, partitions, required | preferred)
        if error and error.code() in (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG):
            error = self._create(topic, partitions, required)
        if error:
            how = "".join(f" with {name}={value}" for name, value in required.items())
            raise EddylineError(f"the topic {topic} is missing; create it{how}, as we cannot ({tidy(error)})")
        return self.require(topic, REQUEST_SECONDS)

    def _create(self, topic: str, partitions: int, config: dict[str, str]) -> KafkaError | None:
        client = self._client
        try:
            new = NewTopic(topic, partitions, config=config)
            _answer(client.create_topics([new], request_timeout=REQUEST_SECONDS)[topic])
        except KafkaException as failure:
            error: KafkaError = failure.args[0]
            return None if error.code() == KafkaError.TOPIC_ALREADY_EXISTS else error
        return None

    def config(self, topic: str) -> dict[str, str]:
        resource = ConfigResource(ResourceType.TOPIC, topic)
        with self._asking(f"the settings of {topic}") as client:
            entries = _answer(client.describe_configs([resource], request_timeout=REQUEST_SECONDS)[resource])
        return {name: entry.value for name, entry in entries.items() if entry.value is not None}

    def starts(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(topic, partitions, OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED)

    def ends(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        """The true ends, past any open transaction, which may hide newer committed records."""
        return self._offsets(topic, partitions, OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED)

    def stable_ends(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(topic, partitions, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)

    def offsets_at(self, topic: str, partitions: Iterable[int], seconds: float) -> dict[int, int]:
        """The first offset from this time on. A partition that has none is left out."""
        spec = OffsetSpec.for_timestamp(max(int(seconds * 1000), 0))
        offsets = self._offsets(topic, partitions, spec, IsolationLevel.READ_COMMITTED)
        return {partition: offset for partition, offset in offsets.items() if offset >= 0}

    def _offsets(self, topic: str, partitions: Iterable[int], spec: Any, level: Any) -> dict[int, int]:
        wanted = {TopicPartition(topic, partition): spec for partition in partitions}
        with self._asking(f"the offsets of {topic}") as client:
            futures = client.list_offsets(wanted, isolation_level=level, request_timeout=REQUEST_SECONDS)
            return {place.partition: _answer(future).offset for place, future in futures.items()}

    def committed(self, topic: str, partitions: Iterable[int]) -> dict[int, Committed]:
        """The group's offsets, once no transaction has any pending. Those that it lacks are left out."""
        wanted = [TopicPartition(topic, partition) for partition in partitions]
        # Not by the admin client, which crashes the process if the broker answers NOT_COORDINATOR.
        with (
            self._asking(f"the offsets of the group {self.clients.group}"),
            self._offset_readers,
            closing_soon(self.clients.consumer()) as consumer,
        ):
            places = consumer.committed(wanted, REQUEST_SECONDS)
            for place in places:
                if place.error:  # or a pending transaction would look like no offset
                    raise KafkaException(place.error)
        return {p.partition: Committed(p.offset, p.metadata or "") for p in places if p.offset >= 0}

    def members(self) -> int:
        group = self.clients.group
        with self._asking(f"the group {group}") as client:
            futures = client.describe_consumer_groups([group], request_timeout=REQUEST_SECONDS)
            return len(_answer(futures[group]).members)

    @contextmanager
    def _asking(self, subject: str) -> Iterator[AdminClient]:
        """Turns a Kafka error into an EddylineError if it is permanent, or else a TryLaterError."""
        client = self._client
        try:
            yield client
        except KafkaException as failure:
            raise_if_permanent(failure.args[0], subject)
            # After a broker's restart, a client can go on timing out where a new one works.
            if failure.args[0].code() == KafkaError._TIMED_OUT and client is self._client:
                self._client = self.clients.admin()
            raise TryLaterError(f"Kafka did not answer about {subject}: {tidy(failure.args[0])}") from failure
        finally:
            client.poll(0)  # or its log and error queues would grow for ever


def _answer(future: Future[Any]) -> Any:
    """The result, or a copy of the exception: raising its own makes a cycle that keeps the client alive."""
    if not wait([future], 2 * REQUEST_SECONDS).done:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
    if isinstance(failure := future.exception(), KafkaException):
        raise KafkaException(failure.args[0])
    return future.result()


def connect(connection: Connection, group: str = Group().group) -> Admin:
    admin = Admin(Clients(connection, group))
    admin.connect()
    return admin
