"""Saving arrays of records as one plain array a field, and checking every value on the way back."""

from typing import Any

import numpy as np

from eddyline.compiled import Records
from eddyline.icd3 import snapshot
from eddyline.icd3.snapshot import State

# More than any stream can count to, with room to spare in an int64.
COUNT = 2**62


def save_records(records: Records) -> State:
    return {name: records[name].copy() for name in records.dtype.names or ()}


def load_records(state: State, dtype: np.dtype[Any], length: int, **limits: tuple[float, float]) -> Records:
    """Each field must lie within its limits, which are 0 and `COUNT` unless given."""
    fields = {
        name: snapshot.array(
            state, name, dtype[name].base, (length, *dtype[name].shape), *limits.get(name, (0, COUNT))
        )
        for name in dtype.names or ()
    }
    records = np.zeros(length, dtype)
    for name, values in fields.items():
        records[name] = values
    return records
