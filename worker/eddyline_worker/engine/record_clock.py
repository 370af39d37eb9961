"""The stream's own sense of now, by which idle keys expire."""

import time
from typing import Annotated

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from eddyline.arrays import Floats

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e12)]

WINDOW = 15
_YEAR = 365 * 86_400


class RecordClock(msgspec.Struct):
    """The highest median so far of any 15 records in a row. A stray timestamp cannot move it."""

    now: Seconds = 0.0
    started: Seconds = 0.0  # its first reading; a key seen before that counts as seen then
    recent: list[Seconds] = msgspec.field(default_factory=list)

    def advance(self, times: Floats) -> Floats:
        """The reading after each of these records; 0 until there is one."""
        believable = (times > 0) & (times < time.time() + _YEAR)
        history = np.concatenate([self.recent, times[believable]])
        medians = np.zeros(len(history))
        if len(history) >= WINDOW:
            medians[WINDOW - 1 :] = np.median(sliding_window_view(history, WINDOW), axis=1)
            self.started = self.started or float(medians[WINDOW - 1])
        readings = np.full(len(times), self.now)
        readings[believable] = np.maximum(self.now, medians[len(self.recent) :])
        readings = np.maximum.accumulate(readings)
        self.recent = history[1 - WINDOW :].tolist()
        self.now = float(readings.max(initial=self.now))
        return readings
