"""Invariants of both variants: batching, saving, hostile snapshots and extreme values."""

import copy
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from eddyline import storage
from eddyline.cae import Clusterer
from eddyline.cae.clusterer import StoredClusterer
from eddyline.cae.default.state import StoredNetwork
from eddyline.cae.paper.state import Graph
from eddyline.cae.schedule import FIRST_REVIEW
from eddyline.storage import SnapshotError
from testkit.cluster_streams import blobs, learned, shapes

both_variants = pytest.mark.parametrize("variant", ["default", "paper"])


def saved(clusterer):
    return storage.pack(clusterer.state())


def restored(clusterer):
    return Clusterer.from_state(storage.unpack(saved(clusterer)).tree)


@both_variants
@pytest.mark.parametrize("seed", range(3))
def test_neither_batching_nor_saving_changes_anything(variant, seed):
    # The first stream is long enough to forget, and one of its classes goes quiet.
    X, y = shapes(100_000, seed) if seed == 0 else blobs(5000, 5 * seed, seed=seed)
    X = X[(y != 1) | (np.arange(len(y)) < 60_000)]
    X = np.exp(X / 2) if seed == 2 else X  # and the last is skewed
    rng = np.random.default_rng(seed)
    cuts = np.sort(np.concatenate([np.arange(40), np.geomspace(40, len(X), 60) * rng.random(60)]).astype(int))
    whole, parts, pieces = Clusterer(X.shape[1], variant), Clusterer(X.shape[1], variant), []
    seconds = rng.exponential(0.1, len(X))
    for batch, passed in zip(np.split(X, cuts), np.split(seconds, cuts), strict=True):
        parts = restored(parts)
        pieces.append(parts.learn(batch, passed))
        parts.predict(X[:3])
    for expected, found in zip(whole.learn(X, seconds), zip(*pieces, strict=True), strict=True):
        np.testing.assert_array_equal(np.concatenate(found), expected)
    assert saved(parts) == saved(whole)


@both_variants
def test_a_state_or_a_copy_does_not_follow_its_original(variant):
    X = blobs(2000, 4)[0]
    original = learned(X[:1000], variant)
    state, before = original.state(), saved(original)
    copies = [Clusterer.from_state(state), copy.deepcopy(original), pickle.loads(pickle.dumps(original))]
    for clusterer in [original, *copies]:
        clusterer.learn(X[1000:])
        assert saved(clusterer) == saved(original)
    assert storage.pack(state) == before


def extreme_streams():
    rng = np.random.default_rng(0)
    largest = np.finfo(float).max
    yield rng.choice([0, 5e-324, -1e-310, 1e-200, 1, 1e150, 1e300, largest, -largest], (1500, 3))
    yield rng.normal(size=(1500, 2)) * 10.0 ** rng.integers(-320, 307, (1500, 2))
    yield rng.normal(size=(1500, 1)) * np.logspace(-320, 307, 1500)[:, None]
    yield rng.normal(size=(1500, 2)) * np.logspace(307, -320, 1500)[:, None]
    yield rng.integers(3, size=(1500, 4)) * 5e-324
    yield np.vstack([rng.lognormal(-600, 20, (700, 2)), rng.choice([-largest, 0, largest], (800, 2))])
    yield rng.lognormal(0, 150, (1500, 2))
    yield np.zeros((1500, 1))
    yield np.arange(1500.0)[:, None]
    yield rng.normal(size=(100, 4096))


@both_variants
@pytest.mark.filterwarnings("error")
def test_any_finite_input_gets_real_labels_and_a_loadable_state(variant):
    for X in extreme_streams():
        clusterer = Clusterer(X.shape[1], variant)
        labels = clusterer.learn(X)
        assert (labels.clusters[:FIRST_REVIEW] == -1).all()
        assert (labels.clusters[FIRST_REVIEW:] >= 0).all()
        assert ((labels.distances >= 0) & (labels.distances <= 1)).all()
        assert np.isfinite(clusterer.nodes()).all()
        assert all(np.isfinite([summary.centre, summary.spread]).all() for summary in clusterer.summaries())
        np.testing.assert_array_equal(restored(clusterer).predict(X), clusterer.predict(X))


def leaves(tree):
    for name, value in tree.items():
        yield from leaves(value) if isinstance(value, dict) else ()
        yield tree, name


def damage(state, rng):
    places = list(leaves(state))
    tree, name = places[rng.integers(len(places))]
    value = tree[name]
    if isinstance(value, np.ndarray) and value.size and rng.random() < 0.85:
        odd = rng.choice([0, 1, 2, -1, 255, 257, 1e-300, 1e9, 2.0**62, -(2.0**63), 1e300, np.inf, np.nan])
        value.flat[rng.integers(value.size, size=rng.choice([1, value.size]))] = np.array(odd).astype(
            value.dtype
        )
    else:
        shorter = value[:-1] if isinstance(value, np.ndarray) else None
        options = [shorter, -1, 0, 1, 33, 2**62, 2**70, 0.5, "paper", "default", [], {}]
        tree[name] = options[rng.integers(len(options))]


def fuzz(variant, rounds):
    rng, X = np.random.default_rng(0), blobs(900, 3)[0]
    snapshots, loaded = [saved(learned(X[:n], variant)) for n in (0, 20, 40, 700)], 0
    for turn in range(rounds):
        state = storage.unpack(snapshots[turn % len(snapshots)]).tree
        with np.errstate(all="ignore"):
            damage(state, rng)
            try:
                clusterer = Clusterer.from_state(state)
            except SnapshotError:
                continue
            loaded += 1
            clusterer.predict(X[:5]), clusterer.summaries(), clusterer.edges(), clusterer.current_id(0)
            assert clusterer.learn(X[:160]).clusters.min() >= -1
    assert 0 < loaded < rounds


@both_variants
def test_a_damaged_state_is_refused_or_harmless(variant):
    fuzz(variant, 2000)


def test_a_sensor_model_is_small():
    assert len(saved(learned(blobs(100_000, 8)[0]))) < 75_000


@both_variants
@pytest.mark.parametrize("n_rows", [1, 20, 100])
def test_memory_and_snapshots_follow_the_rows_held(variant, n_rows):
    X = blobs(n_rows, 384)[0]
    data = saved(learned(X, variant))
    assert len(data) < 15_000 + 1.5 * X.nbytes
    for make in lambda: learned(X, variant), lambda: Clusterer.from_state(storage.unpack(data).tree):
        make()  # so that nothing is compiled or imported while memory is traced
        tracemalloc.start()
        clusterer = make()
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert clusterer.n_rows == n_rows
        assert X.nbytes <= size < 20_000 + 3.5 * X.nbytes


def test_more_nodes_than_the_budget_are_refused():
    """The arrays are sized by the budget, so such a network would write past their ends."""
    state = learned(blobs(3000, 2)[0]).state()
    state["network"]["totals"]["budget"][0] = 32
    with pytest.raises(SnapshotError, match="count of nodes"):
        Clusterer.from_state(state)


def test_the_stored_form_is_the_recorded_one():
    """Once a format is released, a change to this file needs a new format and a migration."""
    parts = {"clusterer": StoredClusterer, "default network": StoredNetwork, "paper network": Graph}
    described = "".join(f"{name} {storage.describe(part)}\n" for name, part in parts.items())
    assert described == Path(__file__).with_name("stored_form.txt").read_text()


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="variant"):
        Clusterer(2, "other")
    with pytest.raises(ValueError, match="features"):
        Clusterer(0)
    with pytest.raises(ValueError, match="2 features"):
        Clusterer(2).learn(np.zeros((5, 3)))
    with pytest.raises(ValueError, match="seconds of 5 rows"):
        Clusterer(2).learn(np.zeros((5, 2)), np.zeros(4))


def test_importing_loads_neither_scikit_learn_nor_pandas():
    code = "import sys, eddyline.cae; sys.exit('sklearn' in sys.modules or 'pandas' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
