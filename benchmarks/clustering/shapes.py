"""Sets with known clusters, beside HDBSCAN: FCPS and SIPU from Gagolewski's suite, and generated families."""

import numpy as np
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score

from benchmarks.clustering.families import FAMILIES, generated
from eddyline import CAE

SHUFFLES = 5
REPEATED_ROWS = 100_000
# HDBSCAN is too slow for more, so every method is scored on these.
SCORED_ROWS = 8000
# The constants were fitted on seeds below 40. Fit nothing to these.
SET_ASIDE = range(1000, 1020)


def hdbscan(X):
    return HDBSCAN(min_cluster_size=int(np.clip(len(X) // 100, 5, 20)), copy=True).fit_predict(X)


def scores(X, y, seed):
    rng = np.random.default_rng([0, seed])
    order = rng.permutation(len(X))
    rows, labels = X[order[:SCORED_ROWS]], y[order[:SCORED_ROWS]]
    once, repeated = CAE().fit(X[order]), CAE().fit(X[rng.integers(len(X), size=REPEATED_ROWS)])
    found = once.predict(rows), repeated.predict(rows), hdbscan(rows)
    # Label 0 marks noise.
    return [adjusted_rand_score(labels[labels > 0], each[labels > 0]) for each in found]


def table(folder):
    yield ["ARI", "One pass", "Rows repeated", "HDBSCAN"]
    results = []
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as arrays:
            results.append(np.mean([scores(arrays["X"], arrays["y"], seed) for seed in range(SHUFFLES)], 0))
        yield [path.stem, *(f"{score:.2f}" for score in results[-1])]
    yield ["Mean", *(f"{score:.3f}" for score in np.mean(results, axis=0))]


def family_scores(X, y):
    """The ARI, or for a set of one cluster the share of its rows in the largest cluster found."""
    rows, labels = X[:SCORED_ROWS], y[:SCORED_ROWS]
    found = CAE().fit(X).predict(rows), hdbscan(rows)
    if not labels.any():
        return [np.bincount(each[each >= 0], minlength=1).max() / len(each) for each in found]
    return [adjusted_rand_score(labels[labels >= 0], each[labels >= 0]) for each in found]


def families():
    yield ["Family", "CAE", "HDBSCAN"]
    results = []
    for family in FAMILIES:
        results.append(np.mean([family_scores(*generated(family, seed)) for seed in SET_ASIDE], axis=0))
        yield [family.__name__, *(f"{score:.2f}" for score in results[-1])]
    yield ["Mean", *(f"{score:.3f}" for score in np.mean(results, axis=0))]
