"""librdkafka's embedded mock broker, for the demo. It has real sockets, and none of Kafka's guarantees."""

from collections.abc import Iterable

from confluent_kafka import Producer

from eddyline_worker.config.settings import Connection, OutputTopics
from eddyline_worker.engine import names
from eddyline_worker.kafka.client.admin import Admin, Committed, TopicInfo
from eddyline_worker.kafka.client.clients import Clients
from eddyline_worker.kafka.client.topics import Topics


class EmbeddedBroker(Admin):
    """The broker stops when this object is freed."""

    def __init__(self, group: str) -> None:
        self._host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self._host.list_topics(timeout=10).brokers.values()
        super().__init__(Clients(Connection(brokers=f"{broker.host}:{broker.port}"), group))

    def prepare(self, topic: str, outputs: OutputTopics) -> Topics:
        """The mock can neither be asked to create a topic nor about its settings. Topics appear when used."""
        every = [topic, names.snapshot_topic(self.clients.group, topic), *outputs.names]
        return Topics(outputs, {name: self.require(name) for name in every}, dict.fromkeys(every, 500_000))

    def describe(self, topic: str) -> TopicInfo:
        return TopicInfo(topic, len(self._host.list_topics(topic, timeout=10).topics[topic].partitions))

    def committed(self, topic: str, partitions: Iterable[int]) -> dict[int, Committed]:
        return {}  # it drops the offsets of a transaction
