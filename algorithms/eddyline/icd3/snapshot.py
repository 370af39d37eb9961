"""Hand-written checks for the parts of the drift engine whose stored form is not declared."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from eddyline.storage import SnapshotError, loading, require
from eddyline.storage import Tree as State

__all__ = ["SnapshotError", "State", "array", "integer", "loading", "number", "require"]


def array(
    state: State,
    name: str,
    dtype: DTypeLike,
    shape: tuple[int | None, ...],
    low: float | None = None,
    high: float | None = None,
) -> NDArray[Any]:
    """An array of this type and shape (None is any length), within inclusive bounds. NaN fails a bound."""
    values = state.get(name)
    if not isinstance(values, np.ndarray) or values.dtype != dtype or values.ndim != len(shape):
        raise SnapshotError(f"{name} is not the array that it should be")
    fits = all(wanted in (None, length) for wanted, length in zip(shape, values.shape, strict=True))
    require(fits, f"{name} has the wrong shape")
    if values.size:
        require(low is None or values.min() >= low, f"{name} is out of range")
        require(high is None or values.max() <= high, f"{name} is out of range")
    return values


def integer(state: State, name: str, low: int = 0, high: int = 2**62) -> int:
    value = state.get(name)
    if type(value) is not int or not low <= value <= high:
        raise SnapshotError(f"{name} is not an integer from {low} to {high}")
    return value


def number(state: State, name: str, low: float = -math.inf, high: float = math.inf) -> float:
    value = state.get(name)
    if not isinstance(value, int | float) or not low <= value <= high:
        raise SnapshotError(f"{name} is not a number from {low} to {high}")
    return float(value)
