"""The stored types of numbers, arrays and arrays of records, and their bounds.

A bound that a healthy model can pass loses that model. So bound only what the code needs in order to be
safe, such as an index or a divisor, and test the bound on awkward streams.
"""

import copy
import math
import operator
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import DTypeLike

from eddyline.storage.errors import SnapshotError
from eddyline.storage.values import Sizes, describe_fields, load_fields, match_size

# More than any stream can count to, with room to spare in an int64.
MAX_COUNT = 2**62


@dataclass(frozen=True)
class Bounds:
    """Annotates an `int` or a `float`. A float without bounds may be anything, even NaN.

    `low` and `high` are inclusive. `below` names a size that the value indexes, which an earlier field must
    have set. NaN is out of bounds unless `nan` is true.
    """

    low: float = -math.inf
    high: float = math.inf
    below: str | None = None
    nan: bool = False

    def check(self, least: float, greatest: float, sizes: Sizes) -> None:
        low, high = self.low, self.high
        if self.below:
            low, high = max(low, 0), min(high, sizes[self.below] - 1)
        if not (low <= least and greatest <= high) and not (self.nan and math.isnan(least)):
            raise SnapshotError(f"out of the range from {low:g} to {high:g}")

    def describe(self) -> str:
        words = [
            f" from {self.low:g}" * (self.low > -math.inf),
            f" up to {self.high:g}" * (self.high < math.inf),
            f" indexing {self.below}" * bool(self.below),
            " or NaN" if self.nan else "",
        ]
        return "".join(words) or " but not NaN"


Count = Annotated[int, Bounds(0)]


@dataclass(frozen=True)
class Number:
    """An `int`, which always fits in an int64, or a `float`."""

    kind: type
    bounds: Bounds | None = None

    def save(self, value: Any) -> Any:
        return operator.index(value) if self.kind is int else float(value)

    def load(self, stored: Any, sizes: Sizes) -> Any:
        if not (abs(stored) <= MAX_COUNT if type(stored) is int else type(stored) is float is self.kind):
            raise SnapshotError("not an integer" if self.kind is int else "not a number")
        if self.bounds:
            self.bounds.check(stored, stored, sizes)
        return self.kind(stored)

    def describe(self) -> str:
        return self.kind.__name__ + (self.bounds.describe() if self.bounds else "")


class Array:
    """Annotates an array. Each axis has a fixed length, a named size, or None for any length.

    The bounds are as in `Bounds`. Without any, a float array may hold NaN and infinities. `dtype` is needed
    only in a `Table`; elsewhere it comes from the annotated type.
    """

    def __init__(
        self,
        *shape: int | str | None,
        low: float = -math.inf,
        high: float = math.inf,
        below: str | None = None,
        nan: bool = False,
        dtype: DTypeLike = np.float64,
    ) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        is_bounded = low > -math.inf or high < math.inf or below
        self.bounds = Bounds(low, high, below, nan) if is_bounded else None

    def of(self, dtype: DTypeLike, *first_axes: int | str | None) -> Self:
        """A copy with this type of element, and any more axes in front."""
        array = copy.copy(self)
        array.shape, array.dtype = (*first_axes, *self.shape), np.dtype(dtype)
        return array

    def save(self, value: Any) -> Any:
        return value if value.dtype == self.dtype else value.astype(self.dtype, casting="safe")

    def load(self, stored: Any, sizes: Sizes) -> Any:
        if not isinstance(stored, np.ndarray) or stored.dtype != self.dtype or stored.ndim != len(self.shape):
            raise SnapshotError(f"not an array of {self.dtype} with {len(self.shape)} axes")
        for size, length in zip(self.shape, stored.shape, strict=True):
            if size is not None:
                match_size(size, length, sizes)
        if self.bounds and stored.size == 1:  # a reduction is slow to start
            self.bounds.check(stored.item(), stored.item(), sizes)
        elif self.bounds and stored.size:
            # fmin and fmax pass over NaN, while minimum and maximum return it.
            least, greatest = (np.fmin, np.fmax) if self.bounds.nan else (np.minimum, np.maximum)
            self.bounds.check(least.reduce(stored, None).item(), greatest.reduce(stored, None).item(), sizes)
        return stored

    def describe(self) -> str:
        axes = ", ".join("any" if size is None else str(size) for size in self.shape)
        return f"{self.dtype}[{axes}]{self.bounds.describe() if self.bounds else ''}"


class Table:
    """Annotates an array of records, and gives its `dtype`. It is stored as one array for each column."""

    def __init__(self, length: int | str, /, **columns: Array) -> None:
        self.dtype = np.dtype([(key, column.dtype, column.shape) for key, column in columns.items()])
        self._columns = {key: column.of(column.dtype, length) for key, column in columns.items()}

    def save(self, value: Any) -> Any:
        return {key: value[key].copy() for key in self._columns}

    def load(self, stored: Any, sizes: Sizes) -> Any:
        columns = load_fields(self._columns, stored, sizes)
        records = np.empty(len(next(iter(columns.values()))), self.dtype)
        for key, column in columns.items():
            records[key] = column
        return records

    def describe(self) -> str:
        return describe_fields(self._columns)
