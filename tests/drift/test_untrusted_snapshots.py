"""A damaged snapshot, even with a right checksum, is refused or gives a monitor that works."""

import json

import numpy as np
import pytest

from eddyline import Monitor, SnapshotError, storage, streams
from eddyline.table import Column, Others, Table, encode_categories

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    7,
    10**6,
    2**62,
    10**400,
    0.5,
    np.nan,
    np.inf,
    "text",
    [],
    [10**9],
    {},
    np.zeros(3),
]


def places(tree, path=()):
    """The path to every value, but for the many that are the user's refs."""
    children = (
        tree.items() if isinstance(tree, dict) else enumerate(tree[:2]) if isinstance(tree, list) else ()
    )
    for key, child in children:
        if key != "refs":
            yield from places(child, (*path, key))
        yield (*path, key)


def damaged(value, rng):
    if not isinstance(value, np.ndarray) or not value.size or rng.random() < 0.1:
        return ODD_VALUES[rng.integers(len(ODD_VALUES))]
    if rng.random() < 0.2:
        return [value[1:], value[..., :0], np.concatenate([value, value]), value[None]][rng.integers(4)]
    extremes = [np.nan, np.inf, -1e9, 1e9, 1e17, -1, 0] if value.dtype.kind == "f" else [-1, 0, 1, 90, 2**40]
    chosen = rng.random(value.shape) < rng.choice([1, 0.3, 1 / value.size])
    return np.where(chosen, np.array(rng.choice(extremes)).astype(value.dtype), value)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("variant", "width"), [("default", 3), ("default", 40), ("paper", 2), ("default", 2)]
)
def test_fuzzed_snapshots(variant, width, rounds=500):
    source = streams.blobs([2, 1], width).shifting(1, by=5)
    X, _ = streams.stream(source, 1700, streams.sudden(1100, 300))
    X[1150::9, 0] = np.nan
    X = Table(X, Others.none(len(X)))
    if (variant, width) == ("default", 2):  # with a category and a watched number
        rng, texts = np.random.default_rng(1), {}
        modes = encode_categories([*rng.choice(["a", "b"], 1150), *rng.choice(["a", "c"], 550)], texts)
        columns = Column("mode", "category"), Column("score", "number")
        X = Table(X.features, Others(columns, np.column_stack([modes, rng.random(1700)]), texts))
    monitor = Monitor(chunk_size=50, reference_size=400, variant=variant)
    monitor.pin()
    monitor.update(X.take(slice(1230)), times=np.arange(1230), refs=list(range(1230)))
    assert monitor.status().open_episodes
    data, rng, refused = monitor.to_bytes(), np.random.default_rng(0), 0
    paths = [path for path in places(storage.unpack(data).tree) if path[0] != "clusterer" or len(path) < 3]
    for _ in range(rounds):
        state = parent = storage.unpack(data).tree
        *route, key = paths[rng.integers(len(paths))]
        for part in route:
            parent = parent[part]
        parent[key] = damaged(parent[key], rng)
        try:
            loaded = Monitor.from_bytes(storage.pack(state))
        except SnapshotError:
            refused += 1
            continue
        events = loaded.update(X.take(slice(1230, None))).events + loaded.drop()
        json.dumps([loaded.status().clusters, [event.to_dict() for event in events]], allow_nan=False)
    assert rounds / 2 < refused < rounds


@pytest.mark.parametrize("data", [b"", b"EDDY", storage.pack({}), Monitor().to_bytes()[:-1]])
def test_other_bytes_are_refused(data):
    with pytest.raises(SnapshotError):
        Monitor.from_bytes(data)
