"""What four workers find in a backlog of eight partitions, beside what one worker finds in it."""

import sys
from collections import defaultdict
from datetime import datetime
from itertools import islice, product
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks.drift.log_faults import FAULTS
from benchmarks.harness import new_trial
from eddyline import Monitor, streams
from testkit.planted import CASES, ONSET
from testkit.telemetry import MONDAY

PARTITIONS, WORKERS = 8, 4
TOPICS_AT_ONCE = 11
# At a high rate the drift starts once the burst allowance has been spent, and is watched for so long.
FAST_ONSET, FAST_SECONDS = 600_000, 8


class Stream(NamedTuple):
    name: str
    values: list[bytes]  # messages whose `id` is their place in the stream
    times: np.ndarray
    partitions: np.ndarray
    onset: int = 0
    field: str | None = None  # that an event must name first


class Outcome(NamedTuple):
    started: list[dict]
    clusters: np.ndarray  # by id


class _Assignment(msgspec.Struct, gc=False):
    model: str
    id: int
    cluster: int | None


def run_both(broker, many, flags=()):
    """For each stream: it, what one worker made of it, and what several did."""
    many = iter(many)
    while some := list(islice(many, TOPICS_AT_ONCE)):
        with new_trial(broker) as trial:
            topics = {f"{trial.topic}{k}": stream for k, stream in enumerate(some)}
            _publish(trial, topics)
            trial.environment["EDDYLINE_TOPIC"] = ",".join(topics)
            yield from zip(some, *(_run(trial, topics, n, flags) for n in (1, WORKERS)), strict=True)


def _publish(trial, topics):
    producer = trial.producer(compression_type="lz4", linger_ms=20, queue_buffering_max_messages=0)
    for topic, (_, values, times, partitions, *_) in topics.items():
        trial.create(PARTITIONS, topic)
        for value, at, partition in zip(values, times.tolist(), partitions.tolist(), strict=True):
            producer.produce(topic, value, partition=partition, timestamp=int(at * 1000))
        assert producer.flush(120) == 0


def _run(trial, topics, count, flags):
    trial.start_afresh("assignments_topic", "events_topic")
    workers = [trial.start(*flags, *["--parallel"] * (count > 1)) for _ in range(count)]
    for topic in topics:
        (trial.wait_until_learned if count > 1 else trial.wait_until_done)(workers[0], topic, 900)
    for worker in workers:
        worker.kill()
    started, clusters = defaultdict(list), {t: np.full(len(s.values), -1) for t, s in topics.items()}
    for event in trial.events():
        started[event["model"]] += [event] * (event["status"] == "started")
    decode = msgspec.json.Decoder(_Assignment).decode
    for one in (decode(message.value()) for message in trial.messages(trial.assignments_topic)):
        clusters[one.model][one.id] = -1 if one.cluster is None else one.cluster
    return [Outcome(started[topic], clusters[topic]) for topic in topics]


def compare(name, results):
    """A drift is found by an event that comes after its onset. Times are the records', to the second."""
    found, later, agreement, early = [], [], [], np.zeros(2, int)
    for stream, *outcomes in results:
        onset, ends = np.floor(stream.times[stream.onset]), []
        for k, outcome in enumerate(outcomes):
            events = [(_end(event), event) for event in outcome.started]
            early[k] += sum(end < onset for end, _ in events)
            ends.append([end for end, event in events if end >= onset and _names(event, stream.field)])
        found.append([bool(own) for own in ends])
        later += [ends[1][0] - ends[0][0]] if all(ends) else []
        agreement.append(adjusted_rand_score(*(outcome.clusters for outcome in outcomes)))
        print(f"  {stream.name}: found {found[-1]}, ARI {agreement[-1]:.3f}", file=sys.stderr)
    (alone, several), both = np.sum(found, axis=0), np.all(found, axis=1).sum()
    print(
        f"{name}, {len(found)} streams: one worker finds {alone}, and {WORKERS} find {several} ({both} the "
        f"same), later by a median of {np.median(later):g} s and at most {max(later):g} s. Events before the "
        f"onset: {early[0]} and {early[1]}. ARI between their labels: median {np.median(agreement):.3f}, "
        f"mean {np.mean(agreement):.3f}, lowest {min(agreement):.3f}",
        flush=True,
    )


def _end(event):
    return datetime.fromisoformat(event["window"]["end"]).timestamp()


def _names(event, field):
    return field is None or [feature["name"] for feature in event["features"][:1]] == [field]


def planted(broker, rate, seeds):
    """Each cluster has partitions of its own, so the partitions differ in their rows and in their rates."""

    def stream(case, seed):
        onset, length = (FAST_ONSET, FAST_SECONDS * rate) if rate > 4000 else (ONSET, case.length * 500)
        schedule = streams.sudden(onset) if rate > 4000 else case.schedule
        X, truth = streams.stream(case.source(seed), onset + length, schedule, dwell=case.dwell, seed=seed)
        values = [msgspec.json.encode({"id": i, "x": row}) for i, row in enumerate(X.round(4).tolist())]
        homes = (3 * truth + np.random.default_rng(seed).integers(3, size=len(X))) % PARTITIONS
        return Stream(case.name, values, MONDAY + np.arange(len(X)) / rate, homes, onset)

    cases = CASES if rate <= 4000 else [case for case in CASES if case.length == 60]
    many = (stream(case, seed + number) for seed, (number, case) in product(range(seeds), enumerate(cases)))
    compare(f"Planted drifts at {rate:,} rows a second", run_both(broker, many))


def agreement_by_order(flights, rng):
    """The ARI between two models that differ only in the order of rows that have the same time."""
    rows = flights[(at := rng.integers(len(flights) - 21_000)) : at + 21_000].reset_index(drop=True)
    times, labels = rows.pop("ts").map(pd.Timestamp.timestamp).to_numpy(), np.empty((2, len(rows)))
    for own in labels:
        order = np.lexsort((rng.random(len(rows)), times))
        own[order] = Monitor(watch=["score", "prediction"]).update(rows.iloc[order], times[order]).clusters
    return adjusted_rand_score(*labels)


def log(broker, path):
    """Each fault spoils the last 1,000 of 21,000 flights. The partition is chosen by the carrier."""
    flights, rng = pd.read_parquet(path).drop(columns="request_id"), np.random.default_rng(0)

    def stream(name, column, spoil):
        rows = flights[(at := rng.integers(len(flights) - 21_000)) : at + 21_000].reset_index(drop=True)
        homes = rows.carrier.factorize()[0] % PARTITIONS
        rows = pd.concat([rows[:20_000], rows[20_000:].assign(**{column: spoil(rows[20_000:], rng)})])
        times = rows.pop("ts").map(pd.Timestamp.timestamp).to_numpy()
        lines = rows.assign(id=rows.index).to_json(orient="records", lines=True).encode().splitlines()
        return Stream(name, lines, times, homes, 20_000, column)

    compare(
        "Faults in a request log", run_both(broker, (stream(name, *fault) for name, fault in FAULTS.items()))
    )
    ties = np.median([agreement_by_order(flights, rng) for _ in range(9)])
    print(f"ARI between two lone models, with rows of the same time in another order: median {ties:.3f}")
