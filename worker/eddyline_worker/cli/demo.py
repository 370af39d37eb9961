"""`eddyline demo`: a planted drift in a small segment, through the real worker on an embedded broker."""

import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Message

from eddyline_worker.cli import demo_stream as stream
from eddyline_worker.cli.demo_stream import DAY, HOUR
from eddyline_worker.cli.warm_up import compile_kernels, second_compiler
from eddyline_worker.config.input_settings import InputSettings, RegistrySettings
from eddyline_worker.config.settings import Connection, Demo, ModelPolicy, ModelShape, OutputTopics, Service
from eddyline_worker.errors import EddylineError
from eddyline_worker.kafka.client.admin import Admin, connect
from eddyline_worker.kafka.client.embedded import EmbeddedBroker
from eddyline_worker.kafka.client.publisher import Publisher
from eddyline_worker.kafka.client.scan import follow, scan
from eddyline_worker.kafka.job import Job
from eddyline_worker.kafka.runner import Runner
from eddyline_worker.outputs.events import clock_time, describe_event
from eddyline_worker.telemetry.health import Health
from eddyline_worker.telemetry.heartbeat import Heartbeat
from eddyline_worker.telemetry.logs import log
from eddyline_worker.telemetry.metrics import Metrics

Json = dict[str, Any]

# The demo's orders end at an afternoon's peak, so that every run has the same rows.
HOURS, FAULT_HOURS, ORDERS_PER_SECOND, LAST_HOUR = 32, 5, 0.2, 15

# The feeder begins with a past, so that the worker knows the rhythm and has episodes to show at once.
LIVE_PAST_HOURS, LIVE_ORDERS_PER_SECOND = 26, 4
LIVE_FAULTS = (stream.renamed_app, stream.no_distance_from_the_web, stream.slow_kiosks)
# One starts every half hour. The third is under way as the feeder starts.
FAULT_EVERY, FAULT_LASTS, FIRST_FAULT = 30 * 60, 20 * 60, -76 * 60


def demo(settings: Demo) -> None:
    if settings.brokers:
        _feed_for_ever(connect(Connection(brokers=settings.brokers, kafka=settings.kafka)), settings.topic)
    else:
        _show(settings.topic)


def _feed_for_ever(admin: Admin, topic: str) -> None:
    # One partition keeps the past in order, however fast it is sent.
    info = admin.ensure(topic, 1, {}, {"retention.ms": str(3 * DAY * 1000)})
    earlier = sum(admin.ends(topic, range(info.partitions)).values())
    publisher, rng, heartbeat = Publisher(admin.clients, topic, 0), np.random.default_rng(), Heartbeat()
    heartbeat.stop_on_signals()
    log.info("feeding made-up orders to %s, with a fault every half hour", topic)
    began = time.time()
    sent_until = began if earlier else began - LIVE_PAST_HOURS * HOUR
    while not heartbeat.stopping:
        until = max(sent_until, min(time.time(), sent_until + HOUR))
        times = stream.order_times(sent_until, until, LIVE_ORDERS_PER_SECOND, rng)
        orders, (turns, into_turn) = (
            stream.orders_at(times, rng),
            divmod(times - began - FIRST_FAULT, FAULT_EVERY),
        )
        for number, fault in enumerate(LIVE_FAULTS):
            fault(orders, (turns >= 0) & (turns % len(LIVE_FAULTS) == number) & (into_turn < FAULT_LASTS))
        publisher.send(stream.as_messages(orders, earlier + publisher.sent), times.tolist())
        sent_until = until
        heartbeat.sleep(until + 0.5 - time.time())
    publisher.flush()


def _show(topic: str) -> None:
    end, rng = (time.time() // DAY - 1) * DAY + LAST_HOUR * HOUR, np.random.default_rng(0)
    times = stream.order_times(end - HOURS * HOUR, end, ORDERS_PER_SECOND, rng)
    orders, is_late = stream.orders_at(times, rng), times >= end - FAULT_HOURS * HOUR
    stream.slow_kiosks(orders, is_late)
    share = stream.APPS["kiosk"]
    print(
        f"A delivery service takes {len(times):,} orders in {HOURS} hours, with {', '.join(orders)}.\n"
        "Every afternoon there are more, and they wait 2 minutes longer than at night. That is normal.\n"
        f"From {clock_time(end - FAULT_HOURS * HOUR)}, orders from kiosks ({share:.0%}) wait "
        f"{stream.EXTRA_WAIT:g} minutes more, which moves the mean by {stream.EXTRA_WAIT * share:.2f}."
    )
    print("Starting the worker on an embedded broker (the first run compiles its kernels)...\n", flush=True)
    with second_compiler():
        compile_kernels("default")
    log.setLevel("WARNING")
    assignments, events = _run_through_worker(topic, stream.as_messages(orders, 0), times.tolist())

    print(f"{len(assignments):,} assignments, such as:\n  {msgspec.json.encode(assignments[-1]).decode()}")
    latest = Counter(assignment["cluster"] for assignment in assignments[-2000:])
    print("Clusters: " + ", ".join(f"{c} ({rows / latest.total():.0%})" for c, rows in latest.most_common()))
    print("\nDrift events:")
    for event in events:
        print(f"  {describe_event(event)}")
    if not any(e["segment"] == "app = kiosk" and is_late[e["window"]["last_seq"]] for e in events):
        raise EddylineError("the planted drift was not found")
    print("\nThe planted drift was found, with its field and its segment.")


def _run_through_worker(
    topic: str, records: list[tuple[None, bytes]], times: list[float]
) -> tuple[list[Json], list[Json]]:
    service, outputs, heartbeat = Service(topic=(topic,)), OutputTopics(), Heartbeat()
    job = Job("eddyline", service, outputs, ModelShape(), ModelPolicy(), InputSettings(), RegistrySettings())
    admin = EmbeddedBroker(job.group)
    runner = Runner(
        admin, admin.prepare(topic, outputs), job, Metrics(job.group, [topic], Health(heartbeat)), heartbeat
    )
    publisher = Publisher(admin.clients, topic, partition=0)
    publisher.send(records, times)
    publisher.flush()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(runner.run)
        try:
            arriving = follow(admin.clients, outputs.assignments_topic, {0: OFFSET_BEGINNING}, seconds=300)
            assignments = _decoded(islice(arriving, len(records)))
        finally:
            heartbeat.stop()
        running.result()
    if len(assignments) < len(records):
        raise EddylineError(f"only {len(assignments)} of {len(records)} assignments arrived in time")
    ends = admin.ends(outputs.events_topic, range(admin.require(outputs.events_topic).partitions))
    events = (
        m for p, end in ends.items() for m in scan(admin.clients, outputs.events_topic, {p: range(end)})
    )
    return assignments, _decoded(events)


def _decoded(messages: Iterable[Message]) -> list[Json]:
    return [msgspec.json.decode(message.value() or b"") for message in messages]
