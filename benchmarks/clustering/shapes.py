"""The FCPS and SIPU sets of Gagolewski's clustering benchmark suite, where label 0 marks noise."""

import numpy as np
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score

from eddyline import CAE

SHUFFLES = 5
REPEATED_ROWS = 100_000
# HDBSCAN is too slow for more, so every method is scored on these.
SCORED_ROWS = 8000


def scores(X, y, seed):
    rng = np.random.default_rng([0, seed])
    order = rng.permutation(len(X))
    rows, labels = X[order[:SCORED_ROWS]], y[order[:SCORED_ROWS]]
    once, repeated = CAE().fit(X[order]), CAE().fit(X[rng.integers(len(X), size=REPEATED_ROWS)])
    peer = HDBSCAN(min_cluster_size=int(np.clip(len(rows) // 100, 5, 20)), copy=True)
    found = once.predict(rows), repeated.predict(rows), peer.fit_predict(rows)
    return [adjusted_rand_score(labels[labels > 0], each[labels > 0]) for each in found]


def table(folder):
    yield ["ARI", "One pass", "Rows repeated", "HDBSCAN"]
    results = []
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as arrays:
            results.append(np.mean([scores(arrays["X"], arrays["y"], seed) for seed in range(SHUFFLES)], 0))
        yield [path.stem, *(f"{score:.2f}" for score in results[-1])]
    yield ["Mean", *(f"{score:.3f}" for score in np.mean(results, axis=0))]
