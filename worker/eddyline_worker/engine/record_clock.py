"""A partition's own sense of now, by which idle keys expire."""

import time
import zlib
from dataclasses import dataclass, field
from operator import ne
from typing import Annotated

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from eddyline.arrays import Floats, Ints
from eddyline.storage import Bounds, Count
from eddyline_worker.inputs.batch import pick

Seconds = Annotated[float, Bounds(0, 1e12)]

# A key has at most every other turn, which is half of an even window. The clock needs more than half.
WINDOW = 16
_YEAR = 365 * 86_400


def believable(times: Floats) -> Floats:
    """The times, with 0 for those that are missing or over a year ahead."""
    return np.where((times > 0) & (times < time.time() + _YEAR), times, 0.0)


@dataclass
class RecordClock:
    """The latest time that most of any 16 turns in a row have reached. So no single key can move it.

    A turn is a run of records with one key, and has the time of its first record.
    """

    now: Seconds = 0.0
    started: Seconds = 0.0  # its first reading; a key seen before that counts as seen then
    recent: list[Seconds] = field(default_factory=list)  # the times of the latest turns
    last_key: Count | None = None  # a checksum of the key that had the latest turn

    def advance(self, times: Floats, keys: list[bytes | None]) -> Floats:
        """The reading after each of these records; 0 until there is one. `times` are from `believable`."""
        turns = self._turns(times, keys)
        history = np.concatenate([self.recent, times[turns]])
        medians = np.zeros(len(history))
        if len(history) >= WINDOW:
            medians[WINDOW - 1 :] = np.sort(sliding_window_view(history, WINDOW))[:, WINDOW // 2 - 1]
            self.started = self.started or float(medians[WINDOW - 1])
        readings = np.full(len(times), self.now)
        readings[turns] = np.maximum(self.now, medians[len(self.recent) :])
        readings = np.maximum.accumulate(readings)
        self.recent = history[1 - WINDOW :].tolist()
        self.now = float(readings.max(initial=self.now))
        return readings

    def _turns(self, times: Floats, keys: list[bytes | None]) -> Ints:
        """The rows that start a turn. A row with no time or no key takes no part."""
        voters = np.flatnonzero((times > 0) & np.fromiter(map(bool, keys), bool, len(keys)))
        if not len(voters):
            return voters
        keys = keys if len(voters) == len(keys) else pick(keys, voters)
        first_is_new = zlib.crc32(keys[0] or b"") != self.last_key
        self.last_key = zlib.crc32(keys[-1] or b"")
        return np.compress([first_is_new, *map(ne, keys[1:], keys)], voters)
