"""Filling in missing values, so that every row can be clustered."""

import numpy as np

from eddyline.arrays import Floats
from eddyline.compiled import kernel
from eddyline.icd3.scaling import LARGEST
from eddyline.monitor.recent import Recent

DONORS = 256


def fill(X: Floats, recent: Recent, unit: Floats, spare: Floats) -> Floats:
    """Give each missing value that of the most similar recent row that had one.

    A mean would pile rows up between the clusters. A real neighbour's value keeps the row where rows
    already are. The `spare` rows serve when no recent one had the feature.
    """
    donors = np.vstack([recent.latest(DONORS).raw, np.clip(X, -LARGEST, LARGEST)])
    filled = X.copy()
    _fill(filled, donors, spare, unit, min(DONORS, recent.capacity))
    return filled


@kernel
def count_unusual(X: Floats) -> tuple[int, int]:
    """How many values are missing, and how many infinite."""
    missing, infinite, values = 0, 0, X.reshape(X.size)
    for k in range(len(values)):  # iterating over the array itself is not vectorised
        missing += values[k] != values[k]
        infinite += abs(values[k]) == np.inf
    return missing, infinite


@kernel
def _borrow(row: Floats, known: Floats, donors: Floats, unit: Floats) -> None:
    """Fill what can be filled of `row` from the donors nearest to its `known` values."""
    distances = np.empty(len(donors))
    for donor in range(len(donors)):
        total = shared = 0.0
        for j in range(len(row)):
            gap = min(abs(known[j] - donors[donor, j]) / unit[j], 1e6)
            if known[j] == known[j] and donors[donor, j] == donors[donor, j]:
                total, shared = total + gap * gap, shared + 1
        distances[donor] = total / shared if shared else 1e300
    for j in range(len(row)):
        if row[j] != row[j]:
            least = np.inf
            for donor in range(len(donors)):
                if distances[donor] <= least and donors[donor, j] == donors[donor, j]:
                    least, row[j] = distances[donor], donors[donor, j]


@kernel
def _fill(X: Floats, donors: Floats, spare: Floats, unit: Floats, reach: int) -> None:
    """The last len(X) donors are X itself."""
    for row in range(len(X)):
        at = len(donors) - len(X) + row
        for pool in (donors[max(0, at - reach) : at], spare):
            if count_unusual(X[row : row + 1])[0]:
                _borrow(X[row], donors[at], pool, unit)
        for j in range(X.shape[1]):
            if X[row, j] != X[row, j]:
                X[row, j] = 0.0
