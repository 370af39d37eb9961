"""Check what callers hand to a monitor, before anything is changed."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eddyline.arrays import Floats
from eddyline.monitor.imputation import count_unusual
from eddyline.monitor.schema import Declared
from eddyline.table import Others, Table

MOST_FEATURES = 65_536


def as_table(X: Any, declared: Declared) -> tuple[Table, bool, Declared]:
    """The rows as the kernels want them, whether any feature is missing, and what is declared now."""
    if hasattr(X, "columns"):
        from eddyline.monitor.frames import read_frame  # pyarrow is slow to import

        X, declared = read_frame(X, declared)
    features, others, ids = X if isinstance(X, Table) else (X, None, None)
    rows = _as_floats(features)
    if rows.shape == (0,):
        rows = rows.reshape(0, len(declared.features or ()))
    if rows.ndim != 2 or rows.shape[1] > MOST_FEATURES or not (rows.shape[1] or others or not len(rows)):
        raise ValueError(f"X must be a table of rows and features, not of shape {rows.shape}")
    if declared.features is not None and len(declared.features) != rows.shape[1]:
        raise ValueError(f"X has {rows.shape[1]} features, but this model has {len(declared.features)}")
    missing, infinite = count_unusual(rows)
    if others and others.columns:
        others = others._replace(values=_as_floats(others.values))
        if others.values.shape != (len(rows), len(others.columns)):
            raise ValueError("the other fields must have a value for each row and column")
        infinite += count_unusual(others.values)[1]
    if ids is not None and (ids := _as_floats(ids)).shape != (len(rows),):
        raise ValueError("ids must have one entry for each row")
    if infinite:
        raise ValueError("X holds an infinity; a missing value must be NaN")
    return Table(rows, others or Others.none(len(rows)), ids), missing > 0, declared


def _as_floats(X: ArrayLike) -> Floats:
    try:
        rows = np.ascontiguousarray(X, np.float64)
    except (TypeError, OverflowError) as error:
        raise ValueError(f"X must hold numbers: {error}") from error
    return rows if rows.flags.writeable else rows.copy()  # or each kernel would be compiled again


def as_refs(refs: Any, count: int) -> Sequence[Any]:
    listed: Sequence[Any] = refs.tolist() if hasattr(refs, "tolist") else refs
    if len(listed) != count:
        raise ValueError(f"refs must have one entry for each of the {count} rows")
    return listed


def as_names(what: str, names: Sequence[str]) -> list[str]:
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{what} must be a list of strings, one for each field")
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
