"""The latest rows of a stream."""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.compiled import kernel
from eddyline.icd3.scaling import LARGEST
from eddyline.monitor.clock import NOW, SECONDS
from eddyline.monitor.rounding import round_row
from eddyline.storage import Array, Bounds, Count, require


class Rows(NamedTuple):
    """Successive rows. They may be a view of the ring, so copy what must last."""

    first_seq: int
    values: Floats  # with missing values filled in
    missing: Mask
    labels: Ints  # the cluster that each was given on arrival
    times: Floats  # the clock's reading at each, or NaN
    others: Floats  # the fields that are not features, with NaN for a null

    @property
    def raw(self) -> Floats:
        """The values as they came, with NaN for a missing one. They may be a view too."""
        return np.where(self.missing, np.nan, self.values) if self.missing.any() else self.values

    def raw_column(self, field: int) -> Floats:
        if field >= self.values.shape[1]:
            return self.others[:, field - self.values.shape[1]]
        return np.where(self.missing[:, field], np.nan, self.values[:, field])

    def since(self, seq: int) -> "Rows":
        skip = max(seq - self.first_seq, 0)
        first_seq, values, missing, labels, times, others = self
        return Rows(
            first_seq + skip, values[skip:], missing[skip:], labels[skip:], times[skip:], others[skip:]
        )


def from_onset(rows: Rows, excess: Floats) -> Rows:
    """The last rows, as many as give the largest sum. Each `excess` is negative before the change."""
    return rows.since(rows.first_seq + len(excess) - 1 - int(np.cumsum(excess[::-1]).argmax()))


@dataclass
class Recent:
    """A ring of rows. It grows as they come, so a model that has seen few takes little memory."""

    capacity: Annotated[int, Bounds(1)]
    seen: Count
    values: Annotated[Floats, Array("held", "features", low=-LARGEST, high=LARGEST)]
    missing: Annotated[Mask, Array(None, "features")]  # stays empty until a value is
    labels: Annotated[Ints, Array("held", low=-1)]
    times: Annotated[Floats, Array("held")]
    others: Annotated[Floats, Array("held", None, low=-LARGEST, high=LARGEST, nan=True)]
    steps: Annotated[Floats, Array(None, low=0, high=LARGEST)]  # see `rounding`; empty if it rounds nothing

    @classmethod
    def empty(cls, width: int, capacity: int) -> Self:
        values, none = np.zeros((0, width)), np.zeros(0)
        return cls(
            capacity, 0, values, values.astype(np.bool_), none.astype(np.int64), none, values[:, :0], none
        )

    def check_loaded(self) -> None:
        held = len(self.labels)
        require(
            held == self._room(self.seen) and len(self.missing) in (0, held), "its ring is the wrong size"
        )
        require(len(self.steps) in (0, self.values.shape[1]), "it rounds the wrong number of features")

    def add_field(self) -> None:
        self.others = np.pad(self.others, ((0, 0), (0, 1)), constant_values=np.nan)

    def append(
        self, X: Floats, filled: Floats, others: Floats, labels: Ints, readings: Floats, seconds: float
    ) -> float:
        """`filled` is X itself if no value is missing. Returns `seconds` plus the time that the rows took."""
        if len(self.labels) < min(self.seen + len(X), self.capacity):
            self._grow(self._room(self.seen + len(X)))
        if filled is not X and not len(self.missing) and np.isnan(X).any():
            self.missing = np.zeros(self.values.shape, np.bool_)
        ring = self.values, self.missing, self.labels, self.times, self.others, self.steps
        self.seen += len(X)
        return _store(X, filled, others, labels, readings, self.seen - len(X), seconds, ring)

    def rows(self, first_seq: int, count: int | None = None) -> Rows:
        """From this row on, or from the oldest that is still held."""
        first_seq = min(max(first_seq, self.seen - self.capacity, 0), self.seen)
        start = first_seq % self.capacity
        stop = start + min(self.seen - first_seq, self.capacity if count is None else count)
        at = slice(start, stop) if stop <= self.capacity else np.arange(start, stop) % self.capacity
        values = self.values[at]
        missing = self.missing[at] if len(self.missing) else np.zeros(values.shape, np.bool_)
        return Rows(first_seq, values, missing, self.labels[at], self.times[at], self.others[at])

    @property
    def now(self) -> float:
        """The time of the latest row, or NaN."""
        return float(self.times[(self.seen - 1) % self.capacity]) if self.seen else math.nan

    def error(self, field: int) -> float:
        """The most that rounding moves one of a field's values."""
        return float(self.steps[field]) / 2 if field < len(self.steps) else 0.0

    def latest(self, count: int) -> Rows:
        return self.rows(self.seen - count)

    def _room(self, rows: int) -> int:
        """It depends on the count of rows alone, so that a snapshot does not depend on their batching."""
        return min(1 << (rows - 1).bit_length() if rows else 0, self.capacity)

    def _grow(self, length: int) -> None:
        extra = length - len(self.labels)
        self.values = np.pad(self.values, ((0, extra), (0, 0)))
        self.missing = np.pad(self.missing, ((0, extra if len(self.missing) else 0), (0, 0)))
        self.others = np.pad(self.others, ((0, extra), (0, 0)), constant_values=np.nan)
        self.labels, self.times = np.pad(self.labels, (0, extra)), np.pad(self.times, (0, extra))


@kernel
def _store(
    X: Floats,
    filled: Floats,
    beside: Floats,
    given: Ints,
    readings: Floats,
    seen: int,
    seconds: float,
    ring: tuple[Floats, Mask, Ints, Floats, Floats, Floats],
) -> float:
    values, missing, labels, times, others, steps = ring
    at = seen % len(labels)
    for row in range(len(X)):
        labels[at], times[at] = given[row], readings[row, NOW]
        for j in range(X.shape[1]):
            values[at, j] = min(max(filled[row, j], -LARGEST), LARGEST)
        round_row(values[at], steps)
        for j in range(X.shape[1] if len(missing) else 0):
            missing[at, j] = X[row, j] != X[row, j]
        for j in range(others.shape[1]):
            value = beside[row, j]
            others[at, j] = min(max(value, -LARGEST), LARGEST) if value == value else math.nan
        at, seconds = at + 1 if at + 1 < len(labels) else 0, seconds + readings[row, SECONDS]
    return seconds
