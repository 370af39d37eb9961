"""The guard against a flood of repeated rows or ids, such as a retry loop or a replay sends."""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray

from eddyline.arrays import Floats, Ints
from eddyline.compiled import Record, Records, step
from eddyline.monitor.detect.alarms import Alarm, Ending
from eddyline.monitor.detect.guards import WINDOW
from eddyline.monitor.hashing import mixed
from eddyline.storage import MAX_COUNT, Array, Table

ROWS, IDS = range(2)
# A row is compared with about this many before it, by a fingerprint of up to so many fields.
REMEMBERED = 4096
MAX_FIELDS = 32
# An alarm takes this share of repeats, and this many times the usual share more. So a stream whose rows
# often repeat by nature is not guarded.
MIN_RATE, USUAL_FACTOR = 0.15, 6.0
USUAL_ROWS = 5000

_RATE = Array(low=0, high=1)
REPEAT = Table(
    2,
    count=Array(low=0, high=MAX_COUNT),  # in this tick
    rate=_RATE,  # over about `WINDOW` rows
    usual=_RATE,
    highest=_RATE,  # in the reference, or adopted
    learning=Array(low=0, high=MAX_COUNT),  # it only learns for so many more rows
    raised=Array(dtype=np.bool_),
    fresh=Array(dtype=np.bool_),
)
Fingerprints = NDArray[np.int16]


@step
def is_repeat(fingerprints: Fingerprints, bits: np.uint64) -> bool:
    bits = mixed(bits)
    place, fingerprint = bits % np.uint64(REMEMBERED), np.int16(bits >> np.uint64(48)) | np.int16(1)
    found = fingerprints[place] == fingerprint
    fingerprints[place] = fingerprint
    return bool(found)


@step
def add_row(
    guards: Records, fingerprints: Fingerprints, row: Floats, fields: Ints, code: float, timely: bool
) -> None:
    """`code` is the hash of the row's id, or NaN. Late rows are no flood by themselves."""
    bits = np.uint64(0)
    for k in range(len(fields)):
        own = np.float64(row[fields[k]]).view(np.uint64) if row[fields[k]] == row[fields[k]] else np.uint64(1)
        bits += (own ^ (own >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15 // 128 * (2 * k + 1) | 1)
    guards[ROWS].count += is_repeat(fingerprints, bits) and (timely or guards[ROWS].raised)
    if code == code:
        guards[IDS].count += is_repeat(fingerprints, np.uint64(code) + np.uint64(1))


@step
def guard_repeats(guard: Record, rows: float, seen: float, testing: bool) -> bool:
    """Take in a tick. Returns whether the alarm was raised or lowered."""
    rate, guard.count, was = min(guard.count / rows, 1.0), 0, guard.raised
    testing, guard.learning = testing and not guard.learning, max(guard.learning - rows, 0.0)
    guard.rate += (rate - guard.rate) * -math.expm1(-rows / WINDOW)
    limit = MIN_RATE + USUAL_FACTOR * max(guard.usual, guard.highest)
    guard.raised = testing and guard.rate > (limit / 3 if was else limit)
    guard.fresh |= guard.raised and not was
    if not testing:
        guard.highest = max(guard.highest, guard.rate)
    if guard.rate < limit / 2 or not testing:
        guard.usual += (rate - guard.usual) * rows / max(min(seen, USUAL_ROWS), rows)
    return bool(guard.raised != was)


@dataclass
class Repeats:
    """An alarm's key is `ROWS` or `IDS`."""

    guards: Annotated[Records, REPEAT]
    fingerprints: Annotated[Fingerprints, Array(REMEMBERED)]

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(2, REPEAT.dtype), np.zeros(REMEMBERED, np.int16))

    def take_alarms(self, next_seq: int, tick_rows: int) -> list[Alarm]:
        alarms, first_seq = [], max(next_seq - max(tick_rows, WINDOW), 0)
        for key in np.flatnonzero(self.guards["fresh"]).tolist():
            guard = self.guards[key]
            figures = np.array([[guard["usual"], guard["rate"], 1.0]])
            neg_log_p = WINDOW * guard["rate"] * math.log((guard["rate"] + 0.01) / (guard["usual"] + 0.01))
            alarms.append(
                Alarm("repeats", key, "repeats", neg_log_p, first_seq, absent_at=first_seq, figures=figures)
            )
        self.guards["fresh"] = False
        return alarms

    def is_raised(self, key: int) -> bool:
        return bool(self.guards["raised"][key])

    def end(self, keys: list[int], ending: Ending) -> None:
        if ending.adopted:
            self.guards["usual"][keys] = self.guards["rate"][keys]
        else:
            self.guards["rate"][keys] = self.guards["usual"][keys]
        self.guards["raised"][keys] = False
