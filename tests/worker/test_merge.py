"""Mixing partitions by record time."""

import numpy as np
import pytest

from eddyline_worker.kafka.reading.merge import NO_MESSAGES, Merger, Messages


def merged(stamps, rng):
    """Deliver each partition in large blocks, as a consumer does, and return the records as released."""
    unread = [
        Messages([(p, i) for i in range(len(s))], np.full(len(s), p), np.arange(len(s)), s)
        for p, s in enumerate(stamps)
    ]
    waiting, released, merger = [NO_MESSAGES] * len(stamps), [], Merger()
    while any(piece.items for piece in unread + waiting):
        p, size = rng.integers(len(stamps)), rng.integers(200, 2000)
        waiting[p], unread[p] = (
            Messages.joined([waiting[p], unread[p].cut(0, size)]),
            unread[p].cut(size, None),
        )
        batch = merger.merge(dict(enumerate(waiting)), [bool(piece.items) for piece in unread])
        merger.passed({p: batch.timestamps[batch.partitions == p] for p in range(len(stamps))})
        waiting = [piece.cut((batch.partitions == p).sum(), None) for p, piece in enumerate(waiting)]
        released += batch.items
    for p, s in enumerate(stamps):
        assert [i for partition, i in released if partition == p] == list(range(len(s)))
    return released


@pytest.mark.parametrize("seed", range(20))
def test_records_come_out_near_time_order_despite_stray_stamps(seed):
    rng = np.random.default_rng(seed)
    true = [1.7e9 + np.sort(rng.uniform(0, 1000, count)) for count in (9000, 3000, 500, 0)]
    stamps = [times.copy() for times in true]
    for s in stamps[:3]:
        s[rng.integers(len(s), size=len(s) // 100)] = rng.choice([1.0, 4e9, np.nan], len(s) // 100)
    stamps[0][4000:4020], stamps[1][1000:1020] = 1e9, 4e9
    times = np.array([true[p][i] for p, i in merged(stamps, rng)])
    assert np.quantile(np.abs(times - np.sort(times)), 0.99) < 10


def test_records_that_share_a_millisecond_are_interleaved():
    stamps = [1.7e9 + np.arange(6000) // 200 / 1000] * 3
    partitions = [p for p, _ in merged(stamps, np.random.default_rng(0))]
    assert np.mean(np.diff(partitions) != 0) > 0.8


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("skew", [-120, 120])
def test_a_partition_with_a_wrong_clock_keeps_its_share_throughout(skew, seed):
    rng = np.random.default_rng(seed)
    stamps = [1.7e9 + np.sort(rng.uniform(0, 600, 12_000)) for _ in range(3)]
    stamps[1] += skew
    stamps[2][6000:] -= 100
    partitions = np.array([p for p, _ in merged(stamps, rng)]).reshape(-1, 500)
    shares = np.array([(partitions == p).mean(axis=1) for p in range(3)])
    assert np.abs(shares[:, :-1] - 1 / 3).max() < 0.12


@pytest.mark.parametrize("seed", range(5))
def test_a_partition_that_pauses_or_starts_late_is_not_taken_for_a_wrong_clock(seed):
    rng = np.random.default_rng(seed)
    steady, bursty, late = 1.7e9 + np.sort(rng.uniform(0, 900, (3, 30_000)))
    stamps = [steady, bursty[(bursty - 1.7e9) % 60 < 20], late[late > 1.7e9 + 400]]
    times = np.array([stamps[p][i] for p, i in merged(stamps, rng)])
    assert np.abs(times - np.sort(times)).max() < 2
