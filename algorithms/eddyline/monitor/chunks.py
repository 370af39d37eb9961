"""The chunk being gathered: its rows' times and refs, and when it is due."""

from datetime import UTC, datetime
from typing import Any, Self

import numpy as np

from eddyline.arrays import Floats
from eddyline.compiled import kernel
from eddyline.icd3 import snapshot

LAST_SECOND = 253_402_300_799  # of the year 9999


class Chunk:
    def __init__(self) -> None:
        self.times = np.zeros(0)
        self.refs: list[Any] = []

    def __len__(self) -> int:
        return len(self.refs)

    def append(self, count: int, times: Floats | None, refs: Any) -> None:
        start = len(self.refs)
        if times is not None:
            if len(self.times) < start + count:
                self.times = np.concatenate(
                    [self.times, np.full(start + 2 * count - len(self.times), np.nan)]
                )
            self.times[start : start + count] = times
        self.refs.extend([None] * count if refs is None else refs)

    def clear(self) -> None:
        self.times.fill(np.nan)
        self.refs.clear()

    def rows_until_due(self, times: Floats, seconds: float) -> int | None:
        """How many of these rows the chunk takes before it has spanned so many seconds, if it does."""
        held = np.full(len(self), np.nan)
        held[: len(self.times)] = self.times[: len(self)]
        due = _first_due(np.concatenate([held, times]), len(self), seconds)
        return None if due < 0 else due - len(self) + 1

    def span(self) -> tuple[float, float]:
        """When it began and ended, or NaN. Each is the median of three rows, so one odd time is ignored."""
        return _span(self.times)

    def state(self) -> snapshot.State:
        known = np.flatnonzero(~np.isnan(self.times))
        return {"times": self.times[: known.max(initial=-1) + 1], "refs": self.refs}

    @classmethod
    def from_state(cls, state: snapshot.State, most: int) -> Self:
        chunk = cls()
        chunk.times, chunk.refs = snapshot.array(state, "times", np.float64, (None,)), state["refs"]
        snapshot.require(isinstance(chunk.refs, list) and len(chunk.times) <= len(chunk) <= most, "bad chunk")
        return chunk


def iso_time(seconds: float) -> str | None:
    if not 0 <= seconds <= LAST_SECOND:
        return None
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _span(times: Floats) -> tuple[float, float]:
    known = times[np.isfinite(times)]
    if not len(known):
        return np.nan, np.nan
    first, last = sorted(known[:3].tolist()), sorted(known[-3:].tolist())
    return first[(len(first) - 1) // 2], last[len(last) // 2]


@kernel
def _first_due(times: Floats, start: int, seconds: float) -> int:
    """The clock is the median of the last three known times, so a late or far-future one is ignored."""
    a = b = opened = np.nan
    for row in range(len(times)):
        c = times[row]
        if not abs(c) < np.inf:
            continue
        if a == a:
            now = max(min(a, b), min(max(a, b), c))
            opened = now if opened != opened else min(opened, now)
            if row >= start and now - opened >= seconds:
                return row
        a, b = b, c
    return -1
