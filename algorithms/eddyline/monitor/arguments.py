"""Check what callers hand to a monitor, before anything is changed."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eddyline.arrays import Floats
from eddyline.monitor.imputation import count_unusual

MOST_FEATURES = 65_536


def as_rows(X: ArrayLike, width: int | None) -> tuple[Floats, bool]:
    """The rows as the kernels want them, and whether any value is missing."""
    try:
        rows = np.ascontiguousarray(X, np.float64)
    except (TypeError, OverflowError) as error:
        raise ValueError(f"X must hold numbers: {error}") from error
    if rows.shape == (0,):
        return rows.reshape(0, 0), False
    if rows.ndim != 2 or not 0 < rows.shape[1] <= MOST_FEATURES:
        raise ValueError(f"X must be a table of rows and features, not of shape {rows.shape}")
    if width is not None and width != rows.shape[1]:
        raise ValueError(f"X has {rows.shape[1]} features, but this model has {width}")
    rows = rows if rows.flags.writeable else rows.copy()  # or each kernel would be compiled again
    missing, infinite = count_unusual(rows)
    if infinite:
        raise ValueError("X holds an infinity; a missing value must be NaN")
    return rows, missing > 0


def as_refs(refs: Any, count: int) -> Sequence[Any]:
    listed: Sequence[Any] = refs.tolist() if hasattr(refs, "tolist") else refs
    if len(listed) != count:
        raise ValueError(f"refs must have one entry for each of the {count} rows")
    return listed


def as_names(names: Sequence[str]) -> list[str]:
    if isinstance(names, str) or not len(names) or not all(isinstance(name, str) for name in names):
        raise ValueError("feature_names must be a list of strings, one for each feature")
    return [str(name) for name in names]


def as_seconds(times: Any, count: int) -> Floats:
    """Seconds since 1970, from numbers, datetime64 or datetimes. A datetime with no zone is in UTC."""
    values = np.asarray(times)
    if values.shape != (count,):
        raise ValueError(f"times must have one entry for each of the {count} rows")
    if values.dtype.kind == "M":
        values = (values.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    elif values.dtype.kind == "O":
        values = np.array([_seconds(value) for value in values])
    elif values.dtype.kind not in "fiu":
        raise ValueError("times must be seconds since 1970, or datetimes")
    return np.array(values, np.float64) if not values.flags.carray else values.astype(np.float64, copy=False)


def _seconds(value: Any) -> float:
    if value is None or value != value:
        return np.nan
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    if isinstance(value, int | float):
        return float(value)
    raise ValueError(f"times must be seconds since 1970, or datetimes, not {type(value).__name__}")
