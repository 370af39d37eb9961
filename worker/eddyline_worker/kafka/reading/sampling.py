"""Reads a topic's first messages, from all its partitions, to choose the features."""

import logging
import time
from collections.abc import Callable

from confluent_kafka import Consumer, Message, TopicPartition

from eddyline_worker.inputs.inference.infer import FEWEST_MESSAGES, SAMPLE_BYTES, SAMPLE_SIZE
from eddyline_worker.inputs.inference.probation import SETTLED, fit
from eddyline_worker.inputs.inference.sample import Unsettled
from eddyline_worker.inputs.layout import Layout
from eddyline_worker.kafka.client.clients import Clients, closing_soon, raise_if_permanent
from eddyline_worker.kafka.job import Job
from eddyline_worker.telemetry.heartbeat import Heartbeat
from eddyline_worker.telemetry.logs import log_throttled

# A slow stream is judged on what has arrived by then.
_SETTLE_SECONDS = 2.0

Firsts = dict[int, list[Message]]  # each partition's first messages


def find_layout(
    clients: Clients,
    topic: str,
    offsets: dict[int, int],
    job: Job,
    heartbeat: Heartbeat,
    on_sample: Callable[[], None],
) -> tuple[Layout, bool]:
    """The layout, and whether it is provisional. It waits for as long as that takes.

    The sampled messages are read again afterwards, so none is lost.
    """
    firsts: Firsts = {partition: [] for partition in offsets}
    with closing_soon(clients.consumer(auto_offset_reset="earliest")) as consumer:
        consumer.assign([TopicPartition(topic, partition, offset) for partition, offset in offsets.items()])
        while True:
            _top_up(consumer, topic, firsts, heartbeat)
            on_sample()
            sample = _fair_sample(list(firsts.values()))
            try:
                layout = job.infer_layout(sample)
                is_provisional = fit(job.decoder(layout), sample) < SETTLED
                if not job.shape.parallel:
                    return layout, is_provisional
                # Several workers cannot change their layout together, so it must be right at once.
                if not is_provisional or len(sample) == SAMPLE_SIZE or _full(firsts):
                    return layout, False
                raise Unsettled(f"--parallel needs {SETTLED} messages that fit them, and there are fewer")
            except Unsettled as why:
                log_throttled(
                    f"layout {topic}", logging.WARNING, f"{topic}: cannot choose the features yet: {why}"
                )
            if len(sample) == SAMPLE_SIZE or _full(firsts):  # later messages may be better
                for messages in firsts.values():
                    del messages[: (len(messages) + 1) // 2]


def _top_up(consumer: Consumer, topic: str, firsts: Firsts, heartbeat: Heartbeat) -> None:
    """Read until each partition is full or has no more, or a slow stream has had time enough."""
    since, at_end = time.monotonic(), set[int | None]()
    while time.monotonic() - since < _SETTLE_SECONDS:
        heartbeat.beat()
        full = _full(firsts)
        if firsts.keys() <= full | at_end and (full or sum(map(len, firsts.values())) >= SAMPLE_SIZE):
            return
        consumer.pause([TopicPartition(topic, partition) for partition in full])
        consumer.resume([TopicPartition(topic, partition) for partition in firsts.keys() - full])
        since = since if any(firsts.values()) else time.monotonic()
        # consume() waits out its timeout while the client refills its queue, so it is kept short.
        for message in consumer.consume(SAMPLE_SIZE, 0.02):
            if error := message.error():
                raise_if_permanent(error, topic)
                at_end.add(message.partition())
            else:
                firsts[message.partition() or 0].append(message)


def _full(firsts: Firsts) -> set[int]:
    """The partitions that could fill the sample alone, or have used their share of its bytes."""
    share = SAMPLE_BYTES / len(firsts)
    return {
        partition
        for partition, messages in firsts.items()
        if len(messages) >= SAMPLE_SIZE
        or (len(messages) >= FEWEST_MESSAGES and sum(map(len, messages)) > share)
    }


def _fair_sample(firsts: list[list[Message]]) -> list[Message]:
    """As many from each partition as it can give, kept in their order so that counters still show."""
    places = sorted(
        (index, partition) for partition, messages in enumerate(firsts) for index in range(len(messages))
    )
    return [
        firsts[partition][index] for partition, index in sorted(place[::-1] for place in places[:SAMPLE_SIZE])
    ]
