"""`eddyline demo`: a planted drift in a small cluster, through the real worker on an embedded broker."""

import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from typing import Any

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Message

from eddyline.arrays import Mask
from eddyline_worker.cli.warm_up import compile_kernels
from eddyline_worker.config.input_settings import InputSettings, RegistrySettings
from eddyline_worker.config.settings import Connection, Demo, ModelPolicy, ModelShape, OutputTopics, Service
from eddyline_worker.errors import EddylineError
from eddyline_worker.kafka.client.admin import Admin, connect
from eddyline_worker.kafka.client.embedded import EmbeddedBroker
from eddyline_worker.kafka.client.publisher import Publisher
from eddyline_worker.kafka.client.scan import follow, scan
from eddyline_worker.kafka.job import Job
from eddyline_worker.kafka.runner import Runner
from eddyline_worker.outputs.events import describe_event
from eddyline_worker.telemetry.health import Health
from eddyline_worker.telemetry.heartbeat import Heartbeat
from eddyline_worker.telemetry.logs import log
from eddyline_worker.telemetry.metrics import Metrics

Json = dict[str, Any]

# A pump's three modes. The rarest runs hot during a drift.
FEATURES = ("temp", "pressure", "vibration", "flow")
SHARES = (0.64, 0.30, 0.06)
CENTRES = np.array([[55.0, 2.0, 0.30, 110.0], [88.0, 4.1, 0.55, 240.0], [71.0, 5.6, 1.10, 60.0]])
SPREADS = np.array([2.8, 0.15, 0.05, 9.0])
RARE, HEAT = 2, 7.0

ROWS, DRIFT_FROM = 24_000, 16_000
LIVE_RATE, LIVE_CALM_SECONDS, LIVE_DRIFT_SECONDS = 500, 50, 10


def demo(settings: Demo) -> None:
    if settings.brokers:
        _feed_for_ever(connect(Connection(brokers=settings.brokers, kafka=settings.kafka)), settings.topic)
    else:
        _show(settings.topic)


def readings(first: int, hot: Mask, rng: np.random.Generator) -> tuple[list[tuple[None, bytes]], list[int]]:
    """A record for each entry of `hot`, and the mode that each came from."""
    modes = rng.choice(len(SHARES), len(hot), p=SHARES)
    rows = rng.normal(CENTRES[modes], SPREADS)
    rows[hot & (modes == RARE), 0] += HEAT
    documents = (
        {"id": f"r{first + i}", **dict(zip(FEATURES, row, strict=True))}
        for i, row in enumerate(rows.round(3).tolist())
    )
    return [(None, msgspec.json.encode(document)) for document in documents], modes.tolist()


def _feed_for_ever(admin: Admin, topic: str) -> None:
    admin.ensure(topic, 3, {}, {"retention.ms": "86400000"})
    publisher, rng, heartbeat = Publisher(admin.clients, topic), np.random.default_rng(), Heartbeat()
    heartbeat.stop_on_signals()
    log.info("feeding %d rows a second to %s; its smallest cluster drifts once a minute", LIVE_RATE, topic)
    began = time.monotonic()
    for tenth in count():
        hot = tenth / 10 % (LIVE_CALM_SECONDS + LIVE_DRIFT_SECONDS) >= LIVE_CALM_SECONDS
        publisher.send(readings(publisher.sent, np.full(LIVE_RATE // 10, hot), rng)[0])
        heartbeat.sleep(began + (tenth + 1) / 10 - time.monotonic())
        if heartbeat.stopping:
            return publisher.flush()


def _show(topic: str) -> None:
    print(f"A pump sends {ROWS:,} unlabelled readings of {', '.join(FEATURES)}.")
    print(
        f"From row {DRIFT_FROM:,}, its rarest mode ({SHARES[RARE]:.0%}) runs {HEAT:g} degrees hotter, "
        f"which moves the overall mean by {HEAT * SHARES[RARE]:.1f}."
    )
    print("Starting the worker on an embedded broker (the first run compiles its kernels)...\n", flush=True)
    log.setLevel("WARNING")
    records, modes = readings(0, np.arange(ROWS) >= DRIFT_FROM, np.random.default_rng(0))
    assignments, events = _run_through_worker(topic, records)

    calm = [(a["cluster"], modes[a["offset"]]) for a in assignments[DRIFT_FROM // 2 : DRIFT_FROM]]
    shares = Counter(cluster for cluster, _ in calm).most_common()
    print(f"{len(assignments):,} assignments, such as:\n  {msgspec.json.encode(assignments[-1]).decode()}")
    print("Clusters: " + ", ".join(f"{cluster} ({rows / len(calm):.0%})" for cluster, rows in shares))
    print("\nDrift events:")
    for event in events:
        print(f"  {describe_event(event)}")
    ((planted, _),) = Counter(cluster for cluster, mode in calm if mode == RARE).most_common(1)
    if not any(e["cluster"] == planted and e["window"]["last_seq"] >= DRIFT_FROM for e in events):
        raise EddylineError("the planted drift was not found")
    print(f"\nCluster {planted} is the rare mode: the planted drift was found.")


def _run_through_worker(topic: str, records: list[tuple[None, bytes]]) -> tuple[list[Json], list[Json]]:
    service, outputs, heartbeat = Service(topic=(topic,)), OutputTopics(), Heartbeat()
    job = Job("eddyline", service, outputs, ModelShape(), ModelPolicy(), InputSettings(), RegistrySettings())
    admin = EmbeddedBroker(job.group)
    runner = Runner(
        admin, admin.prepare(topic, outputs), job, Metrics(job.group, [topic], Health(heartbeat)), heartbeat
    )
    compile_kernels(job.shape.variant)
    publisher = Publisher(admin.clients, topic, partition=0)
    publisher.send(records)
    publisher.flush()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(runner.run)
        try:
            arriving = follow(admin.clients, outputs.assignments_topic, {0: OFFSET_BEGINNING}, seconds=45)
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


def _decoded(stream: Iterable[Message]) -> list[Json]:
    return [msgspec.json.decode(message.value() or b"") for message in stream]
