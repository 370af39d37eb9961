"""The latest rows of a stream, and the filling of missing values from them."""

from typing import NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.compiled import kernel
from eddyline.icd3 import snapshot
from eddyline.icd3.scaling import LARGEST

DONORS = 256


class Rows(NamedTuple):
    """Successive rows. They may be a view of the ring, so copy what must last."""

    first_seq: int
    values: Floats  # with missing values filled in
    missing: Mask
    labels: Ints  # the cluster that each was given on arrival


class Recent:
    """A ring of rows. It grows as they come, so a model that has seen few takes little memory."""

    def __init__(self, width: int, capacity: int) -> None:
        self.capacity = capacity
        self.seen = 0
        self.values = np.zeros((0, width))
        self.missing = np.zeros((0, width), np.bool_)  # stays empty until a value is
        self.labels = np.zeros(0, np.int64)

    @property
    def oldest(self) -> int:
        return max(0, self.seen - self.capacity)

    def append(self, X: Floats, filled: Floats, labels: Ints) -> None:
        """`filled` is X itself if no value is missing."""
        if len(self.labels) < min(self.seen + len(X), self.capacity):
            self._grow(min(2 * (self.seen + len(X)), self.capacity))
        if filled is not X and not len(self.missing):
            self.missing = np.zeros(self.values.shape, np.bool_)
        _store(X, filled, labels, self.seen, self.values, self.missing, self.labels)
        self.seen += len(X)

    def rows(self, first_seq: int, count: int | None = None) -> Rows:
        """From this row on, or from the oldest that is still held."""
        first_seq = max(first_seq, self.oldest)
        start = first_seq % self.capacity
        stop = start + (self.seen - first_seq if count is None else count)
        at = slice(start, stop) if stop <= self.capacity else np.arange(start, stop) % self.capacity
        values = self.values[at]
        missing = self.missing[at] if len(self.missing) else np.zeros(values.shape, np.bool_)
        return Rows(first_seq, values, missing, self.labels[at])

    def fill(self, X: Floats, unit: Floats, spare: Floats) -> Floats:
        """Give each missing value that of the most similar recent row that had one.

        A mean would pile rows up between the clusters. A real neighbour's value keeps the row
        where rows already are. The `spare` rows serve when no recent one had the feature.
        """
        before = self.rows(self.seen - DONORS)
        donors = np.vstack([np.where(before.missing, np.nan, before.values), np.clip(X, -LARGEST, LARGEST)])
        filled = X.copy()
        _fill(filled, donors, spare, unit, min(DONORS, self.capacity))
        return filled

    def _grow(self, length: int) -> None:
        extra = length - len(self.labels)
        self.values = np.pad(self.values, ((0, extra), (0, 0)))
        self.missing = np.pad(self.missing, ((0, extra if len(self.missing) else 0), (0, 0)))
        self.labels = np.pad(self.labels, (0, extra))

    def state(self) -> snapshot.State:
        held = min(self.seen, self.capacity)
        return {
            "seen": self.seen,
            "values": self.values[:held],
            "missing": np.packbits(self.missing[:held] if self.missing.any() else self.missing[:0]),
            "labels": self.labels[:held],
        }

    @classmethod
    def from_state(cls, state: snapshot.State, width: int, capacity: int) -> Self:
        recent = cls(width, capacity)
        recent.seen = snapshot.integer(state, "seen")
        held = min(recent.seen, capacity)
        recent.values = snapshot.array(state, "values", np.float64, (held, width), -LARGEST, LARGEST)
        if len(bits := snapshot.array(state, "missing", np.uint8, (None,))):
            recent.missing = np.unpackbits(bits, count=held * width).reshape(held, width).astype(np.bool_)
        recent.labels = snapshot.array(state, "labels", np.int64, (held,), -1)
        return recent


@kernel
def count_unusual(X: Floats) -> tuple[int, int]:
    """How many values are missing, and how many infinite."""
    missing, infinite, values = 0, 0, X.reshape(X.size)
    for k in range(len(values)):  # iterating over the array itself is not vectorised
        missing += values[k] != values[k]
        infinite += abs(values[k]) == np.inf
    return missing, infinite


@kernel
def _store(
    X: Floats, filled: Floats, given: Ints, seen: int, values: Floats, missing: Mask, labels: Ints
) -> None:
    at = seen % len(labels)
    for row in range(len(X)):
        labels[at] = given[row]
        for j in range(X.shape[1]):
            values[at, j] = min(max(filled[row, j], -LARGEST), LARGEST)
        for j in range(X.shape[1] if len(missing) else 0):
            missing[at, j] = X[row, j] != X[row, j]
        at = at + 1 if at + 1 < len(labels) else 0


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
