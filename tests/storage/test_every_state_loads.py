"""Whatever a model has learned, its snapshot loads, and the loaded model goes on exactly as it would have."""

import numpy as np
import pytest

from eddyline import Monitor, storage
from eddyline.cae import Clusterer

LARGEST = np.finfo(float).max


def with_gaps(rng, X):
    """Scattered missing values, a feature that starts late, and a run of rows with no values at all."""
    X = np.where(rng.random(X.shape) < 0.2, np.nan, X)
    X[: len(X) // 2, 0] = X[-len(X) // 4 :][:60] = np.nan
    return X


def with_jumps_in_scale(rng, shape):
    return rng.normal(size=shape) * 10.0 ** rng.integers(-300, 300, 6).repeat(shape[0] // 6)[:, None]


COMPLETE = {
    "pareto": lambda rng, shape: rng.pareto(1.2, shape),
    "log-normal": lambda rng, shape: rng.lognormal(0, 2, shape),
    "cubed cauchy": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "counts": lambda rng, shape: rng.poisson(0.5, shape).astype(float),
    "mostly zero": lambda rng, shape: rng.pareto(0.5, shape) * (rng.random(shape) < 0.03),
    "constant": lambda rng, shape: np.full(shape, rng.normal()),
    "huge": lambda rng, shape: rng.uniform(-1, 1, shape) * LARGEST,
    "tiny": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-322, -295, shape[1]),
    "every size": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-320, 307, shape),
    "jumps in scale": with_jumps_in_scale,
}
GAPPY = {
    "gappy pareto": lambda rng, shape: with_gaps(rng, COMPLETE["pareto"](rng, shape)),
    "gappy counts": lambda rng, shape: with_gaps(rng, COMPLETE["counts"](rng, shape)),
    "gappy huge": lambda rng, shape: with_gaps(rng, COMPLETE["huge"](rng, shape)),
    "all missing": lambda rng, shape: np.full(shape, np.nan),
}
both_variants = pytest.mark.parametrize("variant", ["default", "paper"])


def batches(rng, X, count):
    """Cut after each of the first rows, and at random after that."""
    return np.split(X, np.unique([0, 1, 2, 31, 32, *rng.integers(len(X), size=count)]))


@both_variants
@pytest.mark.parametrize("stream", COMPLETE)
def test_every_state_of_a_clusterer_loads_and_goes_on_identically(variant, stream):
    for seed, width in enumerate([1, 2, 4, 4, 12] if variant == "default" else [1, 4]):
        rng = np.random.default_rng(seed)
        X = COMPLETE[stream](rng, (3000 if variant == "default" else 600, width))
        kept, reloaded = Clusterer(width, variant), Clusterer(width, variant)
        for batch in batches(rng, X, 40):
            np.testing.assert_equal(reloaded.learn(batch), kept.learn(batch))
            data = storage.pack(reloaded.state())
            assert data == storage.pack(kept.state())
            reloaded = Clusterer.from_state(storage.CLUSTERER.unpack(data))


@both_variants
@pytest.mark.parametrize("stream", COMPLETE | GAPPY)
def test_every_state_of_a_monitor_loads_and_goes_on_identically(variant, stream):
    for seed, width in enumerate([1, 4, 40] if variant == "default" else [3]):
        rng = np.random.default_rng(seed)
        X = (COMPLETE | GAPPY)[stream](rng, (1800 if variant == "default" else 900, width))
        kept, reloaded = (Monitor(chunk_size=50, reference_size=300, variant=variant) for _ in range(2))
        for batch in batches(rng, X, 15):
            times = 60.0 * (kept.rows_seen + np.arange(len(batch))) if seed % 2 else None
            expected, found = kept.update(batch, times), reloaded.update(batch, times)
            for field in "clusters", "distances", "novel":
                np.testing.assert_array_equal(getattr(found, field), getattr(expected, field))
            assert [event.to_dict() for event in found.events] == [e.to_dict() for e in expected.events]
            reloaded = Monitor.from_bytes(reloaded.to_bytes())
        assert (reloaded.rows_seen, reloaded.revision) == (len(X), kept.revision)


def test_a_new_node_is_stored_when_making_room_for_it_widened_its_winner():
    """This stream has such a node, whose gain would be negative if it came from the widened radius."""
    clusterer = Clusterer(4)
    for batch in np.split(np.random.default_rng(13).pareto(1.2, (3000, 4)), 100):
        clusterer.learn(batch)
        assert Clusterer.from_state(clusterer.state()).n_rows == clusterer.n_rows
