"""Seeded streams for the clustering tests."""

import numpy as np
from sklearn.metrics import adjusted_rand_score

from eddyline.cae import Clusterer


def blobs(n, d, shares=(0.2,) * 5, apart=10.0, seed=0, rows_seed=None):
    """Unit Gaussians whose neighbouring centres are `apart` from each other, in a random direction."""
    rng, k = np.random.default_rng(seed), len(shares)
    if d >= k:
        centres = np.linalg.qr(rng.normal(size=(d, k)))[0].T * apart / np.sqrt(2)
    else:
        turns = np.arange(k) * 2 * np.pi / k
        centres = np.zeros((k, d))
        centres[:, :2] = np.column_stack([np.cos(turns), np.sin(turns)]) * apart / 2 / np.sin(np.pi / k)
    rng = rng if rows_seed is None else np.random.default_rng([seed, rows_seed])
    y = rng.choice(k, n, p=shares)
    return centres[y] + rng.normal(size=(n, d)), y


def grid(n, columns, rows, apart, seed=0):
    """Unit Gaussians at the points of a square grid."""
    rng = np.random.default_rng(seed)
    y = rng.integers(columns * rows, size=n)
    return np.column_stack(np.divmod(y, rows)) * apart + rng.normal(size=(n, 2)), y


def log_normal(n, seed=0):
    """Four clusters in three features, whose logs are blobs with a standard deviation of 0.7."""
    rng = np.random.default_rng(seed)
    corners = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) * np.sqrt(8)
    centres, y = corners @ np.linalg.qr(rng.normal(size=(3, 3)))[0], rng.integers(4, size=n)
    return np.exp(0.7 * (centres[y] + rng.normal(size=(n, 3)))), y


def shapes(n, seed=0):
    """Two nested rings, two parallel waves and a blob, under 10% uniform noise that is labelled -1."""
    rng = np.random.default_rng(seed)
    y = rng.choice(6, n, p=[0.1] + [0.18] * 5) - 1
    along, across = rng.random(n), rng.uniform(-0.02, 0.02, n)
    circle = np.column_stack([np.cos(2 * np.pi * along), np.sin(2 * np.pi * along)])
    wave = np.column_stack([along, 0.06 * np.sin(8 * along) + across])
    choices = [
        rng.random((n, 2)),
        0.73 + circle * (0.22 + across[:, None]),
        0.73 + circle * (0.08 + across[:, None]),
        np.add(wave, (0, 0.12)),
        np.add(wave, (0, 0.3)),
        rng.normal((0.22, 0.72), 0.06, (n, 2)),
    ]
    return np.choose(y[:, None] + 1, choices), y


def with_outliers(X):
    X = X.copy()
    X[3::1000, 0] = 1e12
    return X


def with_waking_column(X):
    noise = np.random.default_rng(0).normal(size=len(X))
    return np.column_stack([X, np.where(np.arange(len(X)) < len(X) // 2, 5, 5 + noise)])


HAZARDS = {
    "Columns rescaled by 1e-6 to 1e6": lambda X: X * np.logspace(-6, 6, X.shape[1]),
    "Offset by 1e9": lambda X: X + 1e9,
    "Three columns in four constant": lambda X: np.hstack([X, np.full((len(X), 3 * X.shape[1]), 0.1)]),
    "First 1,000 rows identical": lambda X: np.vstack([np.tile(X[0], (1000, 1)), X]),
    "1e12 in one row of 1,000": with_outliers,
    "An extra constant column turns to noise halfway": with_waking_column,
}


def learned(X, variant="default"):
    clusterer = Clusterer(X.shape[1], variant)
    clusterer.learn(X)
    return clusterer


def ari(clusterer, X, y):
    return adjusted_rand_score(y[y >= 0], clusterer.predict(X[y >= 0]))


def usual_id(clusterer, X):
    return np.bincount(clusterer.predict(X)).argmax()
