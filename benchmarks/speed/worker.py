"""`eddyline run` beside a bare transactional loop and Quix Streams, on one real broker.

Quix Streams pins an older Kafka client, so it needs an environment of its own: QUIX_PYTHON names its Python.
"""

import os
import sys
import threading
import time
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import psutil
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from benchmarks.harness import new_trial, processor_seconds, publish, real_broker
from benchmarks.speed import messages
from testkit.trial import EDDYLINE

PEERS = str(Path(__file__).with_name("peers.py"))
PARTITIONS = 4
ROUNDS = 3  # of each contender in turn; the median counts


class Case(NamedTuple):
    values: object  # makes the distinct messages, which are repeated to fill the topic
    records: int
    warm_up: int  # records before the clock starts
    flags: tuple = ()
    keys: int = 0
    bare: str = "bare"


CASES = {
    "16-D JSON": Case(lambda: messages.arrays(500_000), 3_000_000, 500_000),
    "30 named fields": Case(lambda: messages.named_fields(300_000), 1_500_000, 300_000),
    "384-D float32": Case(
        lambda: messages.float32(100_000), 600_000, 100_000, ("--format", "float32"), bare="bare-float32"
    ),
    # The clock starts once every model has its reference, and runs for a whole cycle of snapshots.
    "2,000 keys": Case(lambda: messages.arrays(499_999), 7_700_000, 4_400_000, ("--model-per", "key"), 2000),
    "200 keys": Case(lambda: messages.arrays(499_999), 2_000_000, 500_000, ("--model-per", "key"), 200),
}


class Speed(NamedTuple):
    by_clock: float  # records per second
    by_processor: float  # records per second of the workers' own processor time
    traffic: float  # bytes to and from the broker, per record

    def against(self, other):
        return "{:.2f}x by the clock, {:.2f}x by processor time".format(*np.divide(self, other)[:2])

    def __str__(self):
        return f"{self.by_clock:9,.0f}/s by the clock, {self.by_processor:9,.0f}/s by processor time"


def network_bytes():
    """All that has passed over the loopback, so the machine must have no other work."""
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def contend(trial, program, flags=(), workers=1):
    """Start a contender in a new group, each process on one core."""
    trial.group = trial.environment["EDDYLINE_GROUP"] = f"{trial.group}x"
    started = [trial.start(*flags, program=program) for _ in range(workers)]
    for core, worker in zip(cycle(os.sched_getaffinity(0)), started):
        psutil.Process(worker.process.pid).cpu_affinity([core])
    return started


def measure(trial, case, program, flags=(), workers=1):
    """Between two commits: the first after the warm-up, and the last."""
    started, marks = contend(trial, program, flags, workers), []
    while not marks or marks[-1][0] < case.records:
        assert all(worker.alive for worker in started), started[0].log
        done = sum(trial.committed().values())
        if done >= case.warm_up and (not marks or done > marks[-1][0]):
            marks.append((done, time.monotonic(), sum(map(processor_seconds, started)), network_bytes()))
        time.sleep(0.03)
    for worker in started:
        worker.kill()
    records, clock, processor, traffic = np.subtract(marks[-1], marks[0])
    return Speed(records / clock, records / processor, traffic / records)


def throughput(broker, name):
    case = CASES[name]
    keys = [f"m-{key}".encode() for key in range(case.keys)] or [None] * PARTITIONS
    with new_trial(broker) as trial:
        trial.create(PARTITIONS).create(PARTITIONS, trial.assignments_topic)
        stream = zip(cycle(keys), cycle(case.values()), cycle(range(PARTITIONS)))
        before = network_bytes()
        publish(trial, islice(stream, case.records))
        read = (network_bytes() - before) / case.records
        contenders = [(case, [sys.executable, PEERS, case.bare]), (case, EDDYLINE, case.flags)]
        if name == "16-D JSON" and (python := os.environ.get("QUIX_PYTHON")):
            contenders.append((case._replace(warm_up=50_000, records=1_000_000), [python, PEERS, "quix"]))
        rounds = [[measure(trial, *contender) for contender in contenders] for _ in range(ROUNDS)]
        bare, ours, *quix = map(Speed._make, np.median(rounds, axis=0))
        print(f"{name}\n  bare loop  {bare}\n  Eddyline   {ours}: {ours.against(bare)}", flush=True)
        print(f"  for each record it reads {read:.0f} bytes and writes {ours.traffic - read:.0f}, compressed")
        ratios = (f"{own.by_processor / peer.by_processor:.2f}x" for peer, own, *_ in rounds)
        print(f"  by processor time, round by round: {', '.join(ratios)}")
        if name == "16-D JSON":
            _report_others(trial, case, ours, *quix)
    return ours


def _report_others(trial, case, ours, quix=None):
    if quix:
        print(f"  idle Quix  {quix}: Eddyline is {ours.against(quix)}")
    else:
        print("  idle Quix was not run: set QUIX_PYTHON")
    for workers in (1, 2):
        speed = measure(trial, case, EDDYLINE, ("--model-per", "partition"), workers)
        print(f"  a model per partition, {workers} worker(s)  {speed}", flush=True)


def latency(broker, program, rate, seconds=20):
    """Milliseconds from producing a record to reading its committed reply: the median and 99th percentile."""
    values, decode = cycle(messages.arrays(100_000)), msgspec.json.decode
    with new_trial(broker) as trial:
        trial.create(PARTITIONS).create(PARTITIONS, trial.assignments_topic)
        contend(trial, program)
        tick, sent_at, delays = rate // 100 // PARTITIONS, [], []  # records per partition per 10 ms

        def feed():
            producer, began = trial.producer(compression_type="lz4"), time.monotonic()
            for step in range(100 * (seconds + 10)):
                time.sleep(max(0, began + step / 100 - time.monotonic()))
                sent_at.append(time.monotonic())
                for partition in list(range(PARTITIONS)) * tick:
                    producer.produce(trial.topic, next(values), None, partition)
                producer.poll(0)
            producer.flush()

        reader = trial.kafka.clients.consumer()
        reader.assign([TopicPartition(trial.assignments_topic, 0, OFFSET_BEGINNING)])
        feeder = threading.Thread(target=feed)
        feeder.start()
        while feeder.is_alive():
            replies, now = reader.consume(10_000, 0.002), time.monotonic()
            steps = (decode(reply.value())["offset"] // tick for reply in replies[::20] if not reply.error())
            delays += [now - sent_at[step] for step in steps if step >= 1000]
        reader.close()
    return np.quantile(delays, [0.5, 0.99]) * 1000


def main(*names):
    with real_broker() as broker:
        speeds = {name: throughput(broker, name) for name in names or CASES}
        if "16-D JSON" in speeds:
            rate = int(speeds["16-D JSON"].by_clock / 5)
            bare, ours = (latency(broker, p, rate) for p in ([sys.executable, PEERS, "bare"], EDDYLINE))
            print(f"Latency at {rate:,} records/s, median and 99th percentile")
            print(f"  bare loop  {bare[0]:.0f} ms, {bare[1]:.0f} ms")
            print(f"  Eddyline   {ours[0]:.0f} ms, {ours[1]:.0f} ms: {ours[1] / bare[1]:.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
