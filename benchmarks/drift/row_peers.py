"""Detectors that judge each row as it comes. Each gives its alarms at a range of sensitivities."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from eddyline.arrays import Floats, Ints

Alarms = tuple[Ints, Ints]  # their rows, in order, and the column that each blames
Peer = Callable[[Floats, int], Iterator[Alarms]]  # given the rows, and how many are known to be normal


def standardised(X: Floats, training: int) -> Floats:
    return np.nan_to_num(StandardScaler().fit(X[:training]).transform(X))


def pca(X: Floats, training: int) -> Iterator[Alarms]:
    """Hotelling's T² and the squared prediction error, against multiples of their 99.9th percentiles."""
    Z = standardised(X, training)
    model = PCA(0.9, svd_solver="full").fit(Z[:training])
    scores = model.transform(Z)
    errors = (Z - model.inverse_transform(scores)) ** 2
    both = np.column_stack([(scores**2 / model.explained_variance_).sum(axis=1), errors.sum(axis=1)])
    excess = both / np.maximum(np.quantile(both[:training], 0.999, axis=0), 1e-9)
    blamed = np.where(excess[:, 1] > excess[:, 0], errors.argmax(axis=1), np.abs(Z).argmax(axis=1))
    for limit in np.geomspace(0.5, 500, 61):
        rows = np.flatnonzero(excess.max(axis=1) > limit)
        yield rows, blamed[rows]


def per_column(Z: Floats, new_detector: Callable[[], Any]) -> Alarms:
    found = []
    for j, column in enumerate(Z.T):
        detector = new_detector()
        for row, value in enumerate(column.tolist()):
            detector.update(value)
            if detector.drift_detected:
                found.append((row, j))
    rows, columns = np.array(sorted(found), np.int64).reshape(-1, 2).T
    return rows, columns


def adwin(X: Floats, training: int) -> Iterator[Alarms]:
    from river.drift import ADWIN

    Z = standardised(X, training)
    for delta in (2e-3, 1e-6, 1e-12, 1e-25, 1e-50, 1e-100, 1e-200, 1e-300):
        yield per_column(Z, lambda delta=delta: ADWIN(delta))


def page_hinkley(X: Floats, training: int) -> Iterator[Alarms]:
    from river.drift import PageHinkley

    Z = standardised(X, training)
    # The change that it ignores, in standard deviations, and its threshold. The first are its defaults.
    for delta, limit in ((0.005, 50), (0.005, 2000), (1, 50), (1, 200), (3, 20), (3, 100), (8, 20), (8, 100)):
        yield per_column(Z, lambda d=delta, t=limit: PageHinkley(delta=d, threshold=t))


PEERS: dict[str, Peer] = {"PCA": pca, "river ADWIN": adwin, "river Page-Hinkley": page_hinkley}
