"""A seeded stream with recurring drift and a few bad records, and the check of what a worker made of it."""

import json
import threading
import time
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from eddyline import Monitor
from eddyline.monitor.hashing import hash_ids
from eddyline.table import Others, Table

FEATURES = [f"features[{j}]" for j in range(4)]
SHAPE = {"chunk_size": 200, "reference_size": 1000}
FLAGS = ["--chunk-size", "200", "--reference-size", "1000"]
BAD_EVERY = 997
TOMBSTONE_EVERY = 1009
FIRST_MILLISECOND = 1_700_000_000_000


class Workload:
    """Record number i has the id i, and goes to partition i % partitions."""

    def __init__(self, trial, rows, partitions=1, keys=8, drift_every=20_000, seed=0):
        rng = np.random.default_rng(seed)
        modes = rng.choice(3, rows, p=[0.6, 0.3, 0.1])
        self.X = rng.normal(size=(rows, 4)) + 10 * np.eye(4)[modes]
        # Each drift is in another feature or cluster, since one that keeps coming back is a single episode.
        drift, is_on = np.divmod(np.arange(rows) // drift_every, 2)
        self.X[np.arange(rows), (3 + drift) % 4] += 5 * is_on * (modes == (2 + drift // 4) % 3)
        self.X = self.X.round(4)
        self.trial, self.partitions, self.keys, self.sent = trial, partitions, keys * partitions, 0
        self.producer = trial.create(partitions).producer(compression_type="lz4", message_timeout_ms=0)

    def send(self, count=None):
        stop = min(len(self.X), self.sent + (count or len(self.X)))
        for i in range(self.sent, stop):
            self.produce(self.producer, i)
        self.sent = stop
        while self.producer.flush(1):
            pass

    def produce(self, producer, i):
        value = msgspec.json.encode({"id": i, "features": self.X[i].tolist()})
        value = b"bad %d" % i if i % BAD_EVERY == 5 else None if i % TOMBSTONE_EVERY == 7 else value
        while True:
            try:
                key, stamp = b"m%d" % (i % self.keys), FIRST_MILLISECOND + i
                return producer.produce(self.trial.topic, value, key, i % self.partitions, timestamp=stamp)
            except BufferError:
                producer.poll(0.05)

    def trickle(self, rate):
        """Send in the background until the function that is returned is called."""
        done = threading.Event()

        def run():
            while not done.is_set() and self.sent < len(self.X):
                began = time.monotonic()
                self.send(rate // 10)
                done.wait(began + 0.1 - time.monotonic())

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return lambda: (done.set(), thread.join())


class Assignment(msgspec.Struct, gc=False):
    model: str
    epoch: int
    seq: int
    partition: int
    offset: int
    id: int
    cluster: int | None
    distance: float
    novel: bool
    version: int | None = None


class Verdict(NamedTuple):
    lost: int
    duplicated: int
    gaps: int  # in a model's seq
    out_of_order: int
    different: int  # assignments that an offline run does not give
    different_events: int

    def __bool__(self):
        return not any(self)


def check(workload, policies=None):
    """Compare the committed output with an offline run. Also returns the number of events.

    `policies` maps a seq to the monitor's attributes that change there.
    """
    trial, decode = workload.trial, msgspec.json.Decoder(Assignment).decode
    by_model = defaultdict(list)
    for message in trial.messages(trial.assignments_topic):
        assignment = decode(message.value())
        by_model[assignment.model, assignment.epoch].append(assignment)
    ids = [a.id for assignments in by_model.values() for a in assignments]
    ids += [int(value.split()[1]) for value, _ in trial.dead_letters()]
    surplus = np.bincount(ids, minlength=workload.sent) - _answers_due(workload)

    faults, published, offline = Counter(), trial.events(), []
    for (model, epoch), assignments in by_model.items():
        faults["out_of_order"] += _count_out_of_order(assignments)
        weights = {}
        if assignments[0].version is not None:
            assignments, weights = _check_parallel(workload, assignments, faults)
        assignments.sort(key=lambda a: a.seq)
        faults["gaps"] += _count_gaps(assignments)
        different, events = _run_offline(workload, assignments, policies or {}, weights)
        faults["different"] += different
        offline += [
            _comparable(event.to_dict(), f"{trial.group}/{model}/{epoch}/{event.number}") for event in events
        ]
    balance = Counter(_comparable(event, event["id"]) for event in published)
    balance.subtract(offline)
    verdict = Verdict(
        lost=int(-surplus[surplus < 0].sum()),
        duplicated=int(surplus[surplus > 0].sum()),
        gaps=faults["gaps"],
        out_of_order=faults["out_of_order"],
        different=faults["different"],
        different_events=sum(map(abs, balance.values())),
    )
    return verdict, len(published)


def _answers_due(workload):
    """For each id, how many assignments or dead letters there should be."""
    trial, numbers = workload.trial, np.arange(workload.sent)
    copies = np.ones(workload.sent, int)
    # When the broker dies, even an idempotent producer may write a batch twice. Those are separate records.
    if sum(trial.ends().values()) != workload.sent:
        written = [message.timestamp()[1] - FIRST_MILLISECOND for message in trial.messages(trial.topic)]
        copies = np.bincount(written, minlength=workload.sent)
    return copies * ((numbers % BAD_EVERY == 5) | (numbers % TOMBSTONE_EVERY != 7))


def _check_parallel(workload, assignments, faults):
    """Label each row again by the version that it names. Returns what the owner learned, and the weights."""
    versions, by_version, by_partition = workload.trial.versions(), defaultdict(list), defaultdict(list)
    for a in assignments:
        by_version[a.epoch, a.version].append(a)
        by_partition[a.partition].append(a)
    faults["gaps"] += sum(map(_count_gaps, by_partition.values()))
    for name, part in by_version.items():
        table = Table(workload.X[[a.id for a in part]], Others.none(len(part)))
        faults["different"] += _count_different(part, versions[name].labeller.label(table, 0))
    learned, weights = [], {}
    for lines, weight in workload.trial.learned():
        weights[len(learned)] = weight
        learned += map(msgspec.json.Decoder(Assignment).decode, lines)
    faults["out_of_order"] += _count_out_of_order(learned)
    if set(weights.values()) == {1}:  # nothing was thinned
        faults["gaps"] += len(assignments) - len(learned)
    return learned, weights


def _count_gaps(assignments):
    return int(np.count_nonzero(np.diff([-1] + [a.seq for a in assignments]) != 1))


def _count_different(assignments, result):
    clusters = [-1 if a.cluster is None else a.cluster for a in assignments]
    same = (result.clusters == clusters) & (result.novel == [a.novel for a in assignments])
    return int((~same | (np.abs(result.distances - [a.distance for a in assignments]) > 1e-6)).sum())


def _count_out_of_order(assignments):
    latest, count = {}, 0
    for a in assignments:
        count += (a.offset, a.seq) <= latest.get(a.partition, (-1, -1))
        latest[a.partition] = a.offset, a.seq
    return count


def _run_offline(workload, assignments, policies, weights):
    monitor, different, events = Monitor(**SHAPE, feature_names=FEATURES), 0, []
    cuts = sorted({*range(0, len(assignments), 100_000), *policies, *weights, len(assignments)})
    weight = 1
    for start, stop in pairwise(cuts):
        for name, value in policies.get(start, {}).items():
            setattr(monitor, name, value)
        part, weight = assignments[start:stop], weights.get(start, weight)
        ids = np.array([a.id for a in part])
        refs = [{"partition": a.partition, "offset": a.offset, "id": a.id} for a in part]
        table = Table(workload.X[ids], Others.none(len(ids)), hash_ids(ids.tolist()))
        result = monitor.update(table, (FIRST_MILLISECOND + ids) / 1000, refs, weight)
        different += _count_different(part, result)
        events += result.events
    return different, events


def _comparable(event, identity):
    envelope = ("schema", "id", "group", "model", "epoch", "number")
    return identity, json.dumps({k: v for k, v in event.items() if k not in envelope}, sort_keys=True)
