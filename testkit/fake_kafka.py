"""A Kafka in memory whose every call can be made to fail, under the real restore, shard and committer.

It proves nothing about Kafka itself. The tests in tests/broker do that.
"""

import json
import time
from collections import defaultdict

import numpy as np
from confluent_kafka import KafkaError, KafkaException, Message

from eddyline_worker.config.input_settings import InputSettings, RegistrySettings
from eddyline_worker.config.settings import ModelPolicy, ModelShape, OutputTopics, Service
from eddyline_worker.inputs.layout import Field, Layout
from eddyline_worker.kafka.client.admin import Committed, TopicInfo
from eddyline_worker.kafka.client.topics import Topics
from eddyline_worker.kafka.job import Job
from eddyline_worker.kafka.reading.merge import Messages
from eddyline_worker.kafka.recovery import restore, snapshot_topic
from eddyline_worker.kafka.shard import Shard

SNAPSHOTS = "g.t.snapshots"
LAYOUT = Layout(fields=(Field(("features",), 3),))


def error(code, retriable=False):
    return KafkaException(KafkaError(code, retriable=retriable))


def job(scope="topic", **shape):
    shape = ModelShape(model_per=scope, chunk_size=50, reference_size=200, **shape)
    return Job(
        "g", Service(topic=("t",)), OutputTopics(), shape, ModelPolicy(), InputSettings(), RegistrySettings()
    )


class FakeKafka:
    """Stands in for `Admin` and `Clients`. The input topic is t, and the group g."""

    def __init__(self, monkeypatch, partitions=1):
        self.clients, self.group, self.properties, self.compression = self, "g", {}, "lz4"
        self.info, self.start, self.end = TopicInfo("id-1", partitions), 0, 1_000_000
        self.logs = defaultdict(list)  # the committed (key, value) pairs of each topic and partition
        self.offsets = {}
        self.open_transactions = set()  # in these partitions of the snapshot topic
        self.faults = defaultdict(list)  # for each call's name: exceptions to raise, or functions to run
        self.calls = []
        outputs = OutputTopics()
        every = dict.fromkeys([SNAPSHOTS, *outputs.names], self.info)
        self.topics = Topics(outputs, every, dict.fromkeys(every, 20_000))
        monkeypatch.setattr(snapshot_topic, "scan", self._scan)
        monkeypatch.setattr(restore, "find_layout", lambda *_: (LAYOUT, False))
        monkeypatch.setattr(restore, "_RETRY_SECONDS", 0.001)
        monkeypatch.setattr(restore, "_SECOND_LOOK_SECONDS", 0.001)

    def reach(self, call):
        self.calls.append(call)
        if self.faults[call] and (fault := self.faults[call].pop(0)):
            if isinstance(fault, BaseException):
                raise fault
            fault()

    def producer(self, *_, **__):
        self.reach("producer")
        return _Producer(self)

    def require(self, topic):
        self.reach("require")
        return self.info

    def committed(self, topic, partitions):
        self.reach("committed")
        return {p: at for p, at in self.offsets.items() if p in partitions}

    def starts(self, topic, partitions):
        self.reach("starts")
        return dict.fromkeys(partitions, self.start)

    def ends(self, topic, partitions):
        self.reach("ends")
        if topic != SNAPSHOTS:
            return dict.fromkeys(partitions, self.end)
        return {p: len(self.logs[topic, p]) + (p in self.open_transactions) for p in partitions}

    def stable_ends(self, topic, partitions):
        self.reach("stable_ends")
        return {p: len(self.logs[topic, p]) + (p not in self.open_transactions) for p in partitions}

    def _scan(self, clients, topic, spans, beat):
        self.reach("scan")
        for partition, span in spans.items():
            for offset, (key, value) in list(enumerate(self.logs[topic, partition]))[span.start : span.stop]:
                yield Message(topic=topic, partition=partition, offset=offset, key=key, value=value)

    def start_restore(self, job, numbers):
        return restore.Restore(
            self, self.topics, job, "t", numbers, lambda loaded, _: Shard(job, self.topics, loaded)
        )

    def restore(self, job, numbers=(0,)):
        """The restored shards, by number."""
        running = self.start_restore(job, numbers)
        try:
            return take(running, len(numbers))
        finally:
            running.cancel()

    def assignments(self):
        return [json.loads(value) for _, value in self.logs["cluster-assignments", 0]]


def take(running, count):
    shards, deadline = {}, time.monotonic() + 60
    while len(shards) < count:
        assert time.monotonic() < deadline, "the restore did not finish"
        shards |= {shard.number: shard for shard in running.take_restored()}
        time.sleep(0.001)
    return shards


def feed(shard, count):
    """Let a shard learn its next `count` messages, which are the same on every try."""
    ((partition, first),) = shard.checkpoint.head.offsets.items()
    offsets = np.arange(first, first + count)
    rows = (np.random.default_rng(offset).normal(size=3).tolist() for offset in offsets)
    items = [Message(topic="t", value=json.dumps(row).encode()) for row in rows]
    messages = Messages(items, np.full(count, partition), offsets, np.full(count, np.nan))
    batch, _ = shard.decode(messages, 1 << 30)
    shard.process(messages, batch, {partition: first + count}, [])


class _Producer:
    def __init__(self, kafka):
        self._kafka, self._records, self._offsets = kafka, [], {}

    def init_transactions(self, timeout):
        self._kafka.reach("init")

    def begin_transaction(self):
        self._kafka.reach("begin")
        self._records, self._offsets = [], {}

    def produce(self, topic, value, key, partition, headers=None):
        self._kafka.reach("produce")
        self._records.append(((topic, max(partition, 0)), (key, value)))

    def send_offsets_to_transaction(self, offsets, fence, timeout):
        self._kafka.reach("send_offsets")
        self._offsets = {place.partition: Committed(place.offset, place.metadata) for place in offsets}

    def commit_transaction(self, timeout):
        self._kafka.reach("commit")
        for place, record in self._records:
            self._kafka.logs[place].append(record)
        self._kafka.offsets |= self._offsets
        self._records = []
        self._kafka.reach("after_commit")

    def abort_transaction(self, timeout):
        self._kafka.reach("abort")

    def poll(self, timeout):
        pass

    def purge(self):
        pass
