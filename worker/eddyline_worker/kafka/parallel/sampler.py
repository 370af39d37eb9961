"""How many of a partition's rows go to the owner, and how far a worker may run ahead of it."""

import math

import numpy as np

from eddyline.arrays import Floats
from eddyline.monitor.monitor import MAX_WEIGHT
from eddyline_worker.state.parallel import Version

# The owner's budget for each second of record time. A test's power depends on its rows, not on their share
# of the stream, and most drifts take a few thousand. Wide rows cost more, so they have fewer.
ROWS_PER_SECOND = 4000
VALUES_PER_SECOND = 400_000
FEWEST_ROWS_PER_SECOND = 250
# The budget of so many seconds may be spent at once, so that a burst is learned whole.
BURST_SECONDS = 100
# The share follows the rate of about this long. The owner thins every partition to the lowest share.
_SMOOTHING_SECONDS = 2

# A partition may always have this many rows waiting. The merge holds back half as many.
_LEAST_LEAD = 64
# Workers run ahead of the model by at most this share of its rows, and so many seconds of its budget.
_LEAD_SHARE, _LEAD_SECONDS = 1 / 8, 15
# While the owner is held up they go this many times as far, which outlasts a dead worker's session.
OUTAGE_FACTOR = 8


class Quota:
    """A topic's budget, shared among its partitions by their traffic."""

    def __init__(self, values_per_row: int) -> None:
        affordable = max(VALUES_PER_SECOND / max(values_per_row, 1), FEWEST_ROWS_PER_SECOND)
        self._rate = min(affordable, ROWS_PER_SECOND)

    def rows_per_second(self, version: Version, partition: int) -> float:
        return self._rate * _part(version, partition)

    def lead(self, version: Version, partition: int, factor: float = 1) -> float:
        """How many sampled rows of a partition the version may have yet to take in."""
        rows = min(_LEAD_SHARE * version.rows_learned, _LEAD_SECONDS * self._rate)
        return max(factor * rows * _part(version, partition), _LEAST_LEAD)


def _part(version: Version, partition: int) -> float:
    return max(version.traffic.get(partition, 0.0), 1 / max(len(version.traffic), 1))


class Sampler:
    """A token bucket for one partition. It is not stored, since a full one only costs the owner time."""

    def __init__(self) -> None:
        self.share = 1.0
        self._tokens, self._recent_rows = math.inf, 0.0
        self._record_time = self._clock_time = math.nan

    def update(self, times: Floats, clock_time: float, rows_per_second: float) -> float:
        """The share to pick from the next batch, whose rows have these record times."""
        # Medians, so that a stray time does not count. The clock takes over if record time stands still.
        first, last = np.median(times[:9]), np.median(times[-9:])
        since = first if math.isnan(self._record_time) else self._record_time
        seconds = float(np.fmax(np.fmax(last - since, clock_time - self._clock_time), 0.0))
        self._record_time, self._clock_time = float(np.fmax(since, last)), clock_time
        self._tokens = min(self._tokens, BURST_SECONDS * rows_per_second) + seconds * rows_per_second
        self._recent_rows = self._recent_rows * math.exp(-seconds / _SMOOTHING_SECONDS) + len(times)
        self.share = min(max(self._tokens / self._recent_rows, 1 / MAX_WEIGHT), 1.0)
        self._tokens = max(self._tokens - self.share * len(times), 0.0)
        return self.share
