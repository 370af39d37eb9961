"""Many dimensions, small clusters and badly behaved columns, each over ten seeds."""

import numpy as np

from benchmarks.clustering.data import ordered
from benchmarks.clustering.endless import own_id
from testkit.cluster_streams import HAZARDS, ari, blobs, grid, learned, log_normal

ROWS = 20_000
SEEDS = range(10)


def dimensions():
    def five(d, seed):
        X, y = blobs(ROWS, d, seed=seed)
        return ari(learned(X), X, y)

    def one(d, seed):
        X = np.random.default_rng(seed).normal(size=(ROWS, d))
        return np.bincount(learned(X).predict(X)).max() / ROWS

    def small(d, seed):
        X, y = blobs(ROWS, d, shares=(0.33, 0.33, 0.33, 0.01), seed=seed)
        return own_id(learned(X), X, y == 3)

    def hidden(d, seed):
        X, y = blobs(ROWS, 2, seed=seed)
        X = np.hstack([X, np.random.default_rng(seed + 1).normal(size=(ROWS, d - 2))])
        return ari(learned(X), X, y)

    cases = {
        "Five blobs: ARI": five,
        "One Gaussian: largest share": one,
        "1% cluster: rows with its own id": small,
        "Five blobs that differ in only 2 features: ARI": hidden,
    }
    yield ["After 20,000 rows: mean (lowest)", "2-D", "16-D", "64-D", "384-D"]
    for label, case in cases.items():
        results = [[case(d, seed) for seed in SEEDS] for d in (2, 16, 64, 384)]
        yield [label, *(f"{np.mean(values):.3f} ({min(values):.2f})" for values in results)]


def structure():
    def logged(seed):
        X, y = log_normal(ROWS, seed)
        return np.log(X), y

    cases = {
        "Four log-normal clusters in 3-D": lambda seed: log_normal(ROWS, seed),
        "The same after a log": logged,
        "100 blobs 8 apart on a grid, 60,000 rows": lambda seed: grid(3 * ROWS, 10, 10, 8, seed),
        "16 blobs 5 apart on a grid": lambda seed: grid(ROWS, 4, 4, 5, seed),
        "16 blobs 4 apart on a grid": lambda seed: grid(ROWS, 4, 4, 4, seed),
    }
    yield ["After 20,000 rows", "ARI: mean (lowest)"]
    for label, case in cases.items():
        scores = [ari(learned(X), X, y) for X, y in map(case, SEEDS)]
        yield [label, f"{np.mean(scores):.3f} ({min(scores):.2f})"]


def columns(folder):
    def score(hazard, X, y):
        X, tail = hazard(X), len(X) // 4
        return ari(learned(X), X[-tail:], y[-tail:])

    sets = [
        [blobs(ROWS, 8, seed=seed) for seed in SEEDS],
        *([ordered(folder, name, seed) for seed in SEEDS] for name in ("synthetic2d", "penbased")),
    ]
    yield ["ARI on the last quarter", "Five blobs, 8-D", "2-D set", "penbased"]
    for label, hazard in ({"Clean": np.asarray} | HAZARDS).items():
        yield [label, *(f"{np.mean([score(hazard, X, y) for X, y in runs]):.3f}" for runs in sets)]
