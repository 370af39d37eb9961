"""Turns counters into rates."""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.compiled import kernel
from eddyline.icd3.scaling import LARGEST
from eddyline.monitor.schema import Declared
from eddyline.storage import Array
from eddyline.table import Column, Table


@dataclass
class Counters:
    last: Annotated[Floats, Array(None, 2)]  # each counter's latest value and time, or NaN

    @classmethod
    def of(cls, declared: Declared) -> Self:
        return cls(np.full((len(declared.counters), 2), np.nan))

    def as_rates(self, table: Table, times: Floats, declared: Declared) -> Table:
        """A counter's first value has no rate, and nor has the one after a restart."""
        features, others = table.features.copy(), table.others._replace(values=table.others.values.copy())
        per_second = np.array([unit == "second" and len(times) > 0 for unit in declared.counters.values()])
        wanted = [Column(name, "number") for name in declared.counters]
        own = [Column(name, "number") for name in declared.features or ()]
        for values, columns in (
            (features, own),
            (others.values, [None if c in own else c for c in others.columns]),
        ):
            places = np.array([columns.index(column) if column in columns else -1 for column in wanted])
            _differentiate(values, times, places, per_second, self.last)
        return Table(features, others, table.ids)


@kernel
def _differentiate(values: Floats, times: Floats, places: Ints, per_second: Mask, last: Floats) -> None:
    for k in range(len(places)):
        for row in range(len(values) if places[k] >= 0 else 0):
            value, time = values[row, places[k]], times[row] if per_second[k] else 0.0
            rise, span = value - last[k, 0], time - last[k, 1] if per_second[k] else 1.0
            values[row, places[k]] = min(rise / span, LARGEST) if rise >= 0 and span > 0 else math.nan
            if value == value and time == time and span != 0:
                last[k, 0], last[k, 1] = value, time
