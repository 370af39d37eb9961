"""The parts of `--parallel` that need no broker."""

from itertools import pairwise

import msgspec
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from eddyline import Monitor, storage, streams
from eddyline.monitor.labeller import Labeller
from eddyline.table import Column, Others, Table, encode_categories
from eddyline_worker.kafka.parallel.pool import Pool
from eddyline_worker.kafka.parallel.sampler import BURST_SECONDS, Sampler
from eddyline_worker.state.parallel import Sample
from testkit.telemetry import MONDAY


def stored(labeller):
    return storage.load(Labeller, storage.unpack(storage.pack(storage.save(labeller))).tree)


def numbers(X):
    return Table(X, Others.none(len(X)))


def test_a_version_gives_the_label_that_the_model_would_and_copes_with_missing_values():
    X, truth = streams.stream(streams.blobs([5, 3, 1], 8), 6000, seed=0)
    monitor = Monitor()
    assert stored(monitor.labeller()).label(numbers(X[:2]), 0).clusters.tolist() == [-1, -1]
    monitor.update(X[:5000])
    for row in X[5000:5200, None]:
        frozen, live = stored(monitor.labeller()).label(numbers(row), 0), monitor.update(row)
        assert [column.tolist() for column in frozen] == [column.tolist() for column in live[:3]]
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    X[0] = np.nan
    labels = monitor.labeller().label(numbers(X), 0)
    assert adjusted_rand_score(truth, labels.clusters) > 0.9 and np.isfinite(labels.distances).all()


def test_a_version_labels_rows_of_categories_as_the_model_does():
    kinds, texts = np.random.default_rng(0).integers(3, size=4000), {}
    codes = np.column_stack([encode_categories([f"{name}{k}" for k in kinds], texts) for name in "abc"])
    table = Table(np.zeros((4000, 0)), Others(tuple(Column(n, "category") for n in "abc"), codes, texts))
    monitor = Monitor()
    monitor.update(table.take(slice(3000)))
    frozen = stored(monitor.labeller()).label(table.take(slice(3000, None)), 3000).clusters
    assert len(set(frozen)) == 3
    assert np.mean(frozen == monitor.update(table.take(slice(3000, None))).clusters) > 0.99


def test_sampling_is_no_change_of_volume_and_hides_none():
    def volume_events(weights):
        monitor, rng, events = Monitor(), np.random.default_rng(0), []
        for minute, (rows, weight) in enumerate(weights):
            times = MONDAY + 60 * (minute + np.arange(rows) / rows)
            events += monitor.update(rng.normal(size=(rows, 2)), times, weight=weight).events
        return [event.summary for event in events]

    assert volume_events([(2000, 1)] * 20 + [(200, 10)] * 10) == []
    [summary] = volume_events([(200, 100)] * 20 + [(200, 10)] * 10)
    assert "the volume fell to 33" in summary


@pytest.mark.parametrize(("rate", "wall_rate"), [(90, 1e6), (1e4, 1e4), (1e4, 1e6), (np.inf, 1e4)])
def test_the_sample_is_whole_within_the_budget_and_keeps_to_it_beyond(rate, wall_rate):
    sampler, batch = Sampler(), np.arange(1000)
    shares = [sampler.update(MONDAY + (k + batch) / rate, k / wall_rate, 100) for k in range(0, 10**6, 1000)]
    assert min(shares[: BURST_SECONDS * 100 // 4000]) == 1
    assert shares[-100:] == pytest.approx([min(100 / min(rate, wall_rate), 1)] * 100, rel=0.05)


def samples_of(partition, times, rng, share=1.0):
    """A row's value is its time, and its offset is its place in the partition."""
    priorities, first = rng.random(len(times)), 0
    cuts = np.unique([0, *rng.integers(len(times) + 1, size=20), len(times)])
    for start, stop in pairwise(cuts):
        rows = start + np.flatnonzero(priorities[start:stop] < share)
        origins = np.frombuffer(msgspec.json.encode([[None] * len(rows)] * 2), np.uint8)
        columns = priorities[rows], times[rows, None], (), np.zeros((len(rows), 0)), times[rows], times[rows]
        yield Sample(partition, first, int(stop), False, share, *columns, rows, origins)
        first += len(rows)


def drain(pool, ends, most):
    while True:
        if pool.needs_ends:
            pool.extend_to(ends)
        if not (taken := pool.take(most)).rows:
            return
        yield taken


@pytest.mark.parametrize("seed", range(10))
def test_rows_leave_the_pool_once_and_in_order_however_they_arrive_and_across_restarts(seed):
    rng = np.random.default_rng(seed)
    times, homes = MONDAY + np.arange(3000) / 100, rng.choice(4, 3000, p=[0.6, 0.3, 0.1, 0])
    ends = dict(enumerate(np.bincount(homes, minlength=4).tolist()))
    unsent = [list(samples_of(p, times[homes == p], rng)) for p in range(3)]
    pool, topic, learned = Pool({}), [], []
    while any(unsent):
        topic.append(unsent[rng.choice(np.flatnonzero(list(map(len, unsent))))].pop(0))
        pool.add(topic[-1], len(topic) - 1)
        learned += [t for taken in drain(pool, ends, rng.integers(1, 400)) for t in taken.batch.times]
        if rng.random() < 0.2:
            pool, resume = Pool(pool.positions), min(pool.first_offsets, default=len(topic))
            for offset in range(resume, len(topic)):
                pool.add(topic[offset], offset)
    assert learned == times.tolist()


def test_partitions_that_were_sampled_unequally_are_thinned_to_one_share():
    rng, pool = np.random.default_rng(0), Pool({})
    times, homes = MONDAY + np.arange(200_000) / 10_000, rng.integers(2, size=200_000)
    for partition, share in enumerate([0.02, 0.5]):
        for sample in samples_of(partition, times[homes == partition], rng, share):
            pool.add(sample, 0)
    taken = list(drain(pool, dict(enumerate(np.bincount(homes).tolist())), 5000))
    volumes = sum(one.weight * np.bincount(one.batch.partitions, minlength=2) for one in taken)
    assert volumes == pytest.approx([100_000, 100_000], rel=0.1)
    assert np.concatenate([one.batch.partitions for one in taken]).mean() == pytest.approx(0.5, abs=0.03)
