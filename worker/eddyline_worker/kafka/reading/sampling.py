"""Reads a topic's first messages, from all its partitions, to settle the features."""

import logging
import time

from confluent_kafka import Consumer, Message, TopicPartition

from eddyline_worker.inputs.infer import SAMPLE_SIZE, explain_wait, infer_layout
from eddyline_worker.inputs.layout import Layout
from eddyline_worker.kafka.client.clients import Clients, closing_soon, raise_if_permanent
from eddyline_worker.kafka.job import Job
from eddyline_worker.telemetry.heartbeat import Heartbeat
from eddyline_worker.telemetry.logs import log_throttled

# A slow stream is judged on what has arrived by then.
_SETTLE_SECONDS = 2.0


def find_layout(
    clients: Clients, topic: str, offsets: dict[int, int], job: Job, heartbeat: Heartbeat
) -> Layout:
    """Waits for as long as it takes. The sampled messages are read again afterwards, so none is lost."""
    heads: dict[int, list[Message]] = {partition: [] for partition in offsets}
    with closing_soon(clients.consumer(auto_offset_reset="earliest")) as consumer:
        consumer.assign([TopicPartition(topic, partition, offset) for partition, offset in offsets.items()])
        while True:
            _top_up(consumer, topic, heads, heartbeat)
            sample = _fair_sample(list(heads.values()))
            if layout := infer_layout(sample, job.inputs, job.registry, final=True):
                return layout
            why = explain_wait(sample, job.inputs, job.registry)
            log_throttled(
                f"layout {topic}", logging.WARNING, f"{topic}: cannot choose the features yet: {why}"
            )
            if len(sample) == SAMPLE_SIZE:  # perhaps later messages are better
                for head in heads.values():
                    del head[: (len(head) + 1) // 2]


def _top_up(consumer: Consumer, topic: str, heads: dict[int, list[Message]], heartbeat: Heartbeat) -> None:
    """Read until each partition could fill the sample or has no more, or the stream has had time enough."""
    since, at_end = time.monotonic(), set[int | None]()
    while time.monotonic() - since < _SETTLE_SECONDS:
        heartbeat.beat()
        full = {partition for partition, head in heads.items() if len(head) >= SAMPLE_SIZE}
        if heads.keys() <= full | at_end and sum(map(len, heads.values())) >= SAMPLE_SIZE:
            return
        consumer.pause([TopicPartition(topic, partition) for partition in full])
        consumer.resume([TopicPartition(topic, partition) for partition in heads.keys() - full])
        since = since if any(heads.values()) else time.monotonic()
        for message in consumer.consume(SAMPLE_SIZE, 0.1):
            if error := message.error():
                raise_if_permanent(error, topic)
                at_end.add(message.partition())
            else:
                heads[message.partition() or 0].append(message)


def _fair_sample(heads: list[list[Message]]) -> list[Message]:
    """As many from each partition as it can give, kept in their order so that counters still show."""
    turns = sorted((turn, partition) for partition, head in enumerate(heads) for turn in range(len(head)))
    return [
        heads[partition][turn]
        for turn, partition in sorted(turns[:SAMPLE_SIZE], key=lambda place: place[::-1])
    ]
