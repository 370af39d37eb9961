"""`eddyline run` beside a bare transactional loop, for each kind of message, on one real broker.

python -m benchmarks.speed.worker [CASE ...]
"""

import os
import sys
import time
from collections.abc import Callable
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.harness import new_trial, peak_megabytes, processor_seconds, publish, real_broker
from benchmarks.speed import messages, snapshots
from testkit.apicurio import running_registry
from testkit.trial import EDDYLINE

PARTITIONS = 4
# The topic goes on past the timed messages, so that the client is still fetching ahead when the clock stops.
TAIL = 0.15


class Case(NamedTuple):
    title: str
    values: Callable  # makes the distinct messages, which are repeated to fill the topic
    warm_up: int  # the clock starts after this many messages...
    stop: int  # ...and stops after this many
    loops: tuple = ("json",)  # see peers.py
    flags: tuple = ()
    keys: int = 0
    rounds: int = 2  # of each contender in turn
    needs_registry: bool = False


CASES = {
    "arrays": Case("JSON, an id and 16 numbers", lambda: messages.arrays(100_000), 150_000, 650_000),
    "json": Case("JSON, 20 numbers and a category", lambda: messages.json_records(100_000), 150_000, 550_000),
    "avro": Case(
        "The same as Avro, all nullable",
        lambda url: messages.avro_records(100_000, url),
        100_000,
        350_000,
        ("avro",),
        needs_registry=True,
    ),
    "protobuf": Case(
        "The same as Protobuf",
        lambda url: messages.protobuf_records(100_000, url),
        100_000,
        400_000,
        ("protobuf", "protobuf-unread"),
        needs_registry=True,
    ),
    "ten": Case(
        "Ten rows of 16 in a JSON message",
        lambda: messages.ten_arrays(20_000),
        50_000,
        170_000,
        ("json-each-row", "json"),
    ),
    "wide": Case("384-D JSON", lambda: messages.arrays(30_000, 384), 35_000, 110_000),
    "float32": Case(
        "384-D float32",
        lambda: messages.float32(50_000),
        50_000,
        220_000,
        ("float32",),
        ("--format", "float32"),
    ),
    # The clock starts once every model has its reference, and runs for a whole cycle of snapshots.
    "keys": Case(
        "16 numbers, 2,000 keys",
        lambda: messages.arrays(499_999),
        4_400_000,
        7_700_000,
        flags=("--model-per", "key"),
        keys=2000,
        rounds=1,
    ),
}
# A loop has no state to warm up, so it needs no more messages than this.
LOOP_WARM_UP, LOOP_STOP = 150_000, 1_500_000


class Speed(NamedTuple):
    by_processor: float  # messages a second of the process's own processor time
    by_clock: float
    megabytes: float  # at the peak


def loop(name):
    return [sys.executable, "-m", "benchmarks.speed.peers", name]


def contend(trial, program, flags=()):
    """Start a contender in a new group, on one core."""
    trial.start_afresh()
    worker = trial.start(*flags, program=program)
    psutil.Process(worker.process.pid).cpu_affinity([max(os.sched_getaffinity(0))])
    return worker


def measure(trial, program, flags, warm_up, stop):
    """Between two commits: the first after `warm_up` messages, and the first later one after `stop`."""
    worker, marks = contend(trial, program, flags), []
    while len(marks) < 2 or marks[-1][0] < stop:
        assert worker.alive, worker.log
        done = sum(trial.committed().values())
        if done >= warm_up and (not marks or done > marks[-1][0]):
            marks.append((done, processor_seconds(worker), time.monotonic()))
        time.sleep(0.03)
    megabytes = peak_megabytes(worker)
    worker.kill()
    count, processor, clock = np.subtract(marks[-1], marks[0])
    return Speed(count / processor, count / clock, megabytes)


def fill(trial, case, registry_url):
    keys = [f"m-{key}".encode() for key in range(case.keys)] or [None]
    values = case.values(registry_url) if case.needs_registry else case.values()
    trial.create(PARTITIONS).create(PARTITIONS, trial.assignments_topic)
    stream = zip(cycle(keys), cycle(values), cycle(range(PARTITIONS)))
    publish(trial, islice(stream, case.stop + int(TAIL * min(case.stop, LOOP_STOP))))


def compare(trial, case, registry_url):
    flags = (*case.flags, "--registry-url", registry_url) if case.needs_registry else case.flags
    span = min(case.warm_up, LOOP_WARM_UP), min(case.stop, LOOP_STOP)
    contenders = [(EDDYLINE, flags, case.warm_up, case.stop), *((loop(n), (), *span) for n in case.loops)]
    rounds = [[measure(trial, *contender) for contender in contenders] for _ in range(case.rounds)]
    ours, *loops = map(Speed._make, np.mean(rounds, axis=0))
    for name, bare in zip(case.loops, loops, strict=True):
        rates = f"{ours.by_processor:,.0f} | {name} | {bare.by_processor:,.0f}"
        ratios = f"{ours.by_processor / bare.by_processor:.2f} | {ours.by_clock / bare.by_clock:.2f}"
        print(f"| {case.title} | {rates} | {ratios} | {ours.megabytes:,.0f} MB |", flush=True)


def main(*names):
    print("| Messages | Eddyline | Loop | Its rate | Ratio | Ratio by the clock | Peak memory |")
    print("|---" * 7 + "|")
    with real_broker() as broker, running_registry() as registry_url:
        for name in names or CASES:
            with new_trial(broker) as trial:
                fill(trial, CASES[name], registry_url)
                compare(trial, CASES[name], registry_url)
    if not names:
        print()
        snapshots.main()


if __name__ == "__main__":
    main(*sys.argv[1:])
