"""Filling in missing values, so that every row can be clustered."""

from typing import NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats
from eddyline.compiled import kernel, step
from eddyline.icd3.scaling import LARGEST, cluster_width
from eddyline.monitor.hashing import noise
from eddyline.monitor.recent import Recent
from eddyline.monitor.rounding import round_rows

DONORS = 256
# With fewer recent donors than this, many rows would get the same few values, which would become clusters.
MIN_DONORS = 32
# So a spare row's value is blurred by this share of a cluster's width, unless the feature is discrete.
BLUR = 1.2


class Spare(NamedTuple):
    """Rows to borrow from when the recent ones lack a feature."""

    rows: Floats
    blur: Floats  # by feature

    @classmethod
    def of(cls, rows: Floats) -> Self:
        ordered = np.sort(rows, axis=0)
        is_discrete = (ordered[1:] > ordered[:-1]).sum(axis=0) < len(rows) / 8
        return cls(rows, BLUR * cluster_width(rows)[1] * ~is_discrete)


def choose_units(X: Floats) -> Floats:
    """What rows are compared in. It never changes, since that would move the rows that are filled in."""
    units = np.full(X.shape[1], LARGEST)
    present = ~np.isnan(X)
    whole = present.all(axis=0)
    units[whole] = cluster_width(X[:, whole])[1] if whole.any() else 0
    for j in np.flatnonzero(~whole & (2 * present.sum(axis=0) > len(X))).tolist():
        units[j] = cluster_width(X[present[:, j], j][:, None])[1][0]
    return units


def fill(X: Floats, recent: Recent, unit: Floats, spare: Spare | None) -> Floats:
    """Give each missing value that of the most similar recent row that had one.

    A mean would pile rows up between the clusters. A real neighbour's value keeps the row where rows
    already are.
    """
    donors = np.vstack([recent.latest(DONORS).raw, np.clip(X, -LARGEST, LARGEST)])
    if len(recent.steps):  # as they would be had they come in an earlier batch
        round_rows(donors[len(donors) - len(X) :], recent.steps)
    filled, reach = X.copy(), min(DONORS, recent.capacity)
    _fill(filled, donors, *(spare or (X[:0], unit)), unit, reach, recent.seen)
    return filled


@kernel
def count_unusual(X: Floats) -> tuple[int, int]:
    """How many values are missing, and how many infinite."""
    missing, infinite, values = 0, 0, X.reshape(X.size)
    for k in range(len(values)):  # iterating over the array itself is not vectorised
        missing += values[k] != values[k]
        infinite += abs(values[k]) == np.inf
    return missing, infinite


@step
def find_distances(known: Floats, donors: Floats, inverse_unit: Floats, distances: Floats) -> None:
    for donor in range(len(donors)):
        total = shared = 0.0
        for j in range(len(known)):
            gap = abs(known[j] - donors[donor, j]) * inverse_unit[j]
            total, shared = total + (min(gap, 1e6) ** 2 if gap == gap else 0.0), shared + (gap == gap)
        distances[donor] = total / shared if shared else 1e300


@step
def nearest_value(donors: Floats, j: int, distances: Floats) -> float:
    least, value = np.inf, np.nan
    for donor in range(len(donors)):
        if distances[donor] <= least and donors[donor, j] == donors[donor, j]:
            least, value = distances[donor], donors[donor, j]
    return value


@kernel
def _fill(X: Floats, donors: Floats, spare: Floats, blur: Floats, unit: Floats, reach: int, seq: int) -> None:
    """The last len(X) donors are X itself."""
    inverse_unit, to_recent, to_spare = 1 / unit, np.empty(reach), np.empty(len(spare))
    first, present = len(donors) - len(X), np.zeros(X.shape[1], np.int64)
    for at in range(len(donors)):
        recent, row, has_recent, has_spare = donors[max(0, at - reach) : at], at - first, False, False
        for j in range(X.shape[1] if row >= 0 else 0):
            if X[row, j] == X[row, j]:
                continue
            if present[j] >= (min(MIN_DONORS, reach // 8) if len(spare) else 1):
                if not has_recent:
                    find_distances(donors[at], recent, inverse_unit, to_recent)
                X[row, j], has_recent = nearest_value(recent, j, to_recent), True
            elif len(spare):
                if not has_spare:
                    find_distances(donors[at], spare, inverse_unit, to_spare)
                X[row, j], has_spare = nearest_value(spare, j, to_spare) + blur[j] * noise(seq + row, j), True
            X[row, j] = X[row, j] if X[row, j] == X[row, j] else 0.0
        for j in range(X.shape[1]):
            present[j] += donors[at, j] == donors[at, j]
            present[j] -= at >= reach and donors[at - reach, j] == donors[at - reach, j]
