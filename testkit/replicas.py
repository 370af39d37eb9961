"""Three real brokers that replicate everything, of which one at a time can be killed."""

from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from testkit.broker import JarBroker
from testkit.trial import wait_for

REPLICATED = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "transaction.state.log.num.partitions": 3,
    # So that leaders and coordinators also move back.
    "leader.imbalance.check.interval.seconds": 5,
}


class Replicas:
    def __init__(self):
        self.nodes = [JarBroker() for _ in range(3)]
        self.address = ",".join(node.address for node in self.nodes)
        self._victims = cycle(self.nodes)
        controllers = [node.properties["controller.quorum.voters"].split("@")[1] for node in self.nodes]
        voters = ",".join(f"{number}@{controller}" for number, controller in enumerate(controllers, 1))
        for number, node in enumerate(self.nodes, 1):
            node.properties |= REPLICATED | {"node.id": number, "controller.quorum.voters": voters}

    def outage(self, seconds):
        """Of the next broker in turn. Returns once it has caught up again."""
        next(self._victims).outage(seconds)
        wait_for(self._all_in_sync, "the replicas to catch up")

    def _all_in_sync(self):
        try:
            cluster = AdminClient({"bootstrap.servers": self.address, "log_level": 0}).list_topics(timeout=5)
        except KafkaException:
            return False
        return all(len(p.isrs) == 3 for topic in cluster.topics.values() for p in topic.partitions.values())

    def __enter__(self):
        try:
            with ThreadPoolExecutor() as pool:  # none is ready until a majority is
                list(pool.map(JarBroker.__enter__, self.nodes))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            if node.folder.exists():
                node.__exit__()
