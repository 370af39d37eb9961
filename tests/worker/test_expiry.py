"""Which keys expire, and what can move a partition's clock."""

import numpy as np
import pytest

from testkit.rig import Rig, batch_of

START, HOUR, MONTH = 1.7e9, 3600, 30 * 86_400


def report(rig, keys, time):
    """A row for each letter, with that letter as its key. Returns the keys that expired."""
    batch = batch_of(np.zeros((len(keys), 3)), [key.encode() for key in keys], np.zeros(len(keys)) + time)
    return [name[-1] for name in rig.process(batch).expired]


@pytest.mark.parametrize("seed", range(10))
def test_no_single_key_moves_the_clock(seed):
    rng, rig = np.random.default_rng(seed), Rig(expire_seconds=HOUR)
    report(rig, "abc" * 10, START)
    for _ in range(30):
        keys = "".join(rng.choice(["x", "a", "x" * 20], rng.integers(1, 12)))
        assert report(rig, keys, START + MONTH * (np.array(list(keys)) == "x")) == []
        rig.restore()
    assert rig.models.clock.now == START


def test_two_keys_that_agree_expire_an_idle_one():
    rig = Rig(expire_seconds=HOUR)
    report(rig, "abc" * 10, START)
    assert report(rig, "ab" * 10, START + HOUR) == []
    assert report(rig, "ab" * 10, START + HOUR + 1) == ["c"]


def test_a_key_that_reported_alone_does_not_expire_when_the_clock_catches_up():
    rig = Rig(expire_seconds=HOUR)
    report(rig, "abcd" * 10, START)
    assert report(rig, "a" * 100, START + MONTH) == []
    assert report(rig, "bc" * 10, START + MONTH) == ["d"]
