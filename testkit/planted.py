"""Planted drifts: how soon each is found, and whether the event describes it rightly."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from eddyline import Event, Monitor, streams
from eddyline.streams import Blobs, Schedule
from testkit import quiet

CHUNK = 500
ONSET = 20_000
SUDDEN = streams.sudden(ONSET)


class Case(NamedTuple):
    name: str
    source: Callable[[int], Blobs]  # from a seed. Its last cluster is the one that drifts.
    kind: str
    deadline: int  # in chunks
    schedule: Schedule = SUDDEN
    length: int = 60  # chunks watched after the onset
    dwell: int = 1


class Outcome(NamedTuple):
    delay: float  # in chunks
    described: bool  # the right cluster, kind and top feature
    alone: bool  # no other episode started
    events: list[Event]


def mixture(seed: int, share: float = 1 / 16) -> Blobs:
    """Two to four clusters in 2 to 16 dimensions, of which the last has this share."""
    large = ([1.0], [0.6, 0.4], [0.5, 0.4, 0.1])[seed % 3]
    return streams.blobs([w * (1 - share) for w in large] + [share], (2, 4, 8, 16)[seed % 4], seed=seed)


def moving(source: Blobs, by: float, seed: int) -> Blobs:
    rng = np.random.default_rng([seed, 2])
    return source.shifting(-1, by * rng.choice([-1, 1]), along=int(rng.integers(source.centres.shape[2])))


def newcomer(seed: int) -> Blobs:
    """Eight deviations from one cluster, in a random direction, and no nearer to any other."""
    source, rng = mixture(seed), np.random.default_rng([seed, 2])
    centres = source.centres[0]
    while True:
        direction = rng.standard_normal(centres.shape[1])
        centre = rng.choice(centres) + 8 * direction / np.linalg.norm(direction)
        if np.linalg.norm(centres - centre, axis=1).min() > 7.99:
            return source.gaining(centre, 0.01)


def sensors(correlation: float, by: float, seed: int) -> Blobs:
    return moving(streams.blobs([1], 8, correlation=correlation), by, seed)


def machine(seed: int) -> Blobs:
    return moving(streams.blobs([1, 1, 1], 8, seed=seed), 1, seed)


CREEP, REPLACEMENT = streams.incremental(ONSET, 200 * CHUNK), streams.gradual(ONSET, 50 * CHUNK)
CASES = [
    Case("1/16 cluster moves by 1", lambda s: moving(mixture(s), 1, s), "shifted", 4),
    Case("1/16 cluster doubles its spread", lambda s: mixture(s).widening(-1, 2), "spread", 4),
    Case("1/16 cluster vanishes", lambda s: mixture(s).reweighting(-1, 0), "vanished", 2),
    Case("1/16 cluster triples its share", lambda s: mixture(s).reweighting(-1, 3), "share", 2),
    Case("AR(0.9) sensor steps by 2", lambda s: sensors(0.9, 2, s), "shifted", 2),
    Case("1% cluster moves by 3", lambda s: moving(mixture(s, 0.01), 3, s), "shifted", 8),
    Case("New 1% cluster, 8 away", newcomer, "appeared", 8),
    Case("AR(0.99) sensor steps by 4", lambda s: sensors(0.99, 4, s), "shifted", 8),
    Case("Machine mode moves by 1", machine, "shifted", 8, dwell=200),
    Case("1/16 cluster creeps by 3", lambda s: moving(mixture(s), 3, s), "shifted", 60, CREEP, 220),
    Case(
        "1/16 cluster is gradually replaced",
        lambda s: moving(mixture(s), 3, s),
        "shifted",
        25,
        REPLACEMENT,
        120,
    ),
]


def run(case: Case, seed: int, false_event_rate: float = 0.1) -> Outcome:
    source = case.source(seed)
    X, truth = streams.stream(source, ONSET + case.length * CHUNK, case.schedule, dwell=case.dwell, seed=seed)
    result = Monitor(false_event_rate=false_event_rate).update(X)
    events = [event for event in result.events if event.window["last_seq"] >= ONSET]
    started = [event for event in events if event.status == "started"]
    if not started:
        return Outcome(np.inf, False, False, events)
    first, before = started[0], slice(ONSET - 4000, ONSET)
    labels = result.clusters[before][truth[before] == source.weights.shape[1] - 1]
    cluster = int(np.bincount(labels).argmax()) if len(labels) else None
    move = np.abs(source.centres[1, -1] - source.centres[0, -1])
    feature_is_right = not move.any() or [f["name"] for f in first.features[:1]] == [f"x{move.argmax()}"]
    # A sensor's trail may be cut into several clusters. Then a step in every row belongs to none of them.
    is_everywhere = source.weights.shape[1] == 1 and first.cluster is None and cluster in first.clusters
    described = (first.cluster == cluster or is_everywhere) and first.kind == case.kind and feature_is_right
    return Outcome((first.window["last_seq"] + 1 - ONSET) / CHUNK, described, len(started) == 1, events)


def table(effort: float) -> Iterator[list[object]]:
    yield ["Drift", "Deadline (chunks)", "Found in time", "Median delay", "Described rightly", "Only episode"]
    for case in CASES:
        delays, described, alone, _ = zip(
            *(run(case, seed) for seed in range(max(4, round(100 * effort)))), strict=True
        )
        in_time, right, only = (
            f"{np.mean(x):.0%}" for x in (np.array(delays) <= case.deadline, described, alone)
        )
        yield [case.name, case.deadline, in_time, f"{np.median(delays):g}", right, only]


def sensitivity(effort: float) -> Iterator[list[object]]:
    """What `false_event_rate` trades, on mixtures."""
    faint = Case("1/16 cluster moves by 0.5", lambda s: moving(mixture(s), 0.5, s), "shifted", 60)
    seeds = range(max(4, round(24 * effort)))
    yield ["`false_event_rate`", "False events per million rows", "Median delay (chunks)"]
    for rate in (0.001, 0.1, 10, 100):
        steady = (quiet.mixture((2, 4, 8, 16), 250_000, seed) for seed in seeds)
        false = sum(len(quiet.started(Monitor(false_event_rate=rate), X)) for X in steady)
        yield [
            rate,
            f"{false / (0.25 * len(seeds)):.2g}",
            f"{np.median([run(faint, s, rate).delay for s in seeds]):g}",
        ]
