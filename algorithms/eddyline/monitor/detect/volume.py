"""The guard on the stream's volume: rows are counted in bins of record time, and compared by the hour.

It only runs when a row comes, so it cannot see that a stream has stopped, and it says nothing of a pause
that is already over.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eddyline.compiled import Record, Records, step
from eddyline.monitor.clock import DAY, HOUR, LAST_SECOND
from eddyline.monitor.detect.alarms import Alarm, Ending
from eddyline.monitor.detect.ranges import LEARNING_DAYS
from eddyline.storage import MAX_COUNT, Array, Table

# A bin is a minute, doubled until it held this many of the stream's first `FIRST_ROWS`.
MINUTE, ROWS_PER_BIN, FIRST_ROWS = 60.0, 40, 200
MIN_BINS = 10
# A count is unusual below this share of the lowest that is normal, or above this many times the highest.
FALL, SURGE = 0.6, 1.8
# So many bins in a row must be, not counting empty ones. A pause has a short bin at each end.
UNUSUAL_BINS, NORMAL_BINS = 3, 2
# Each day, an hour's range closes in on that day's by this share. A weekend is still remembered after a week.
DAILY_DECAY = 0.04
LOW, HIGH = range(2)

_REAL = Array(low=0, high=MAX_COUNT)
VOLUME = Table(
    1,
    bin_seconds=Array(low=0, high=LAST_SECOND),  # 0 until it has been chosen
    seconds=_REAL,  # in this bin so far
    rows=_REAL,
    weight=_REAL,  # the rows of the stream that the latest row stood for
    age=_REAL,
    # Ranges of counts, which are empty while the low end is above the high one.
    by_hour=Array(24, 2, low=-1, high=MAX_COUNT),  # of earlier days
    latest=Array(2, 2, low=-1, high=MAX_COUNT),  # of this hour, and the one before
    hours=Array(2, dtype=np.int64, low=0, high=23),
    # The latest bins, for as long as they have been unusual in one direction.
    bins=_REAL,
    filled_bins=_REAL,
    count=_REAL,
    expected=_REAL,  # the sum of the nearer ends of their ranges
    extreme=_REAL,
    normal_bins=_REAL,
    raised=Array(dtype=np.bool_),
    fresh=Array(dtype=np.bool_),
)


@step
def include(span: Record, low: float, high: float) -> None:
    if low <= high:
        is_empty = span[LOW] > span[HIGH]
        span[LOW], span[HIGH] = low if is_empty else min(span[LOW], low), max(span[HIGH], high)


@step
def start_hour(volume: Record, hour: int) -> None:
    """An hour joins the earlier days' only two hours later, or a slow fall would lower its own limit."""
    past, done = volume.by_hour[volume.hours[1]], volume.latest[1]
    if past[LOW] <= past[HIGH] and done[LOW] <= done[HIGH]:
        for end in range(2):
            past[end] += DAILY_DECAY * (done[end] - past[end])
    include(past, done[LOW], done[HIGH])
    done[LOW], done[HIGH] = volume.latest[0, LOW], volume.latest[0, HIGH]
    volume.latest[0, LOW], volume.latest[0, HIGH] = 0, -1
    volume.hours[1], volume.hours[0] = volume.hours[0], hour


@step
def normal_range(volume: Record, hour: int) -> tuple[float, float]:
    """This hour counts too on the first day, and the one before until a week's rhythm is known."""
    low, high = math.inf, -1.0
    for k in range(5):
        span = volume.by_hour[(hour + k - 1) % 24] if k < 3 else volume.latest[4 - k]
        is_young = volume.age < (LEARNING_DAYS if k == 3 else 1) * DAY
        if span[LOW] <= span[HIGH] and (k < 3 or high < 0 or is_young):
            low, high = min(low, span[LOW]), max(high, span[HIGH])
    return low, high


@step
def close_bin(volume: Record, now: float, threshold: float) -> bool:
    """Returns whether the alarm was raised or lowered."""
    count, hour, was = volume.rows, int(now // HOUR) % 24, volume.raised
    volume.rows, volume.age = 0, min(volume.age + volume.bin_seconds, MAX_COUNT)
    if hour != volume.hours[0]:
        start_hour(volume, hour)
    low, high = normal_range(volume, hour)
    if high < 0 and was and volume.bins:  # a change has lasted into an hour that has never been seen
        low = high = volume.expected / volume.bins
    has_fallen = count < (math.sqrt(FALL) if was else FALL) * low
    has_risen = count > (math.sqrt(SURGE) if was else SURGE) * max(high, 1.0)
    is_unusual = (has_fallen or has_risen) and high >= 0 and volume.age > MIN_BINS * volume.bin_seconds
    if is_unusual and (was or not volume.bins or has_fallen == (volume.count < volume.expected)):
        farther = min(volume.extreme, count) if has_fallen else max(volume.extreme, count)
        volume.extreme, volume.normal_bins = farther if volume.bins else count, 0
        volume.bins, volume.filled_bins = volume.bins + 1, volume.filled_bins + (count > 0)
        volume.count, volume.expected = (
            volume.count + count,
            volume.expected + (low if has_fallen else max(high, 1.0)),
        )
        # Poisson's -log p.
        found = (
            volume.expected
            - volume.count
            + volume.count * math.log(max(volume.count, 1e-9) / volume.expected)
        )
        volume.raised = was or (volume.filled_bins >= UNUSUAL_BINS and count > 0 and found > threshold)
        volume.fresh |= volume.raised and not was
        return bool(volume.raised != was)
    volume.normal_bins += 1
    if was and volume.normal_bins < NORMAL_BINS:
        return False
    if not was:
        include(volume.latest[0], count, count)
        if volume.bins and volume.extreme > 0:  # it was too brief for an alarm, so it is normal
            include(volume.latest[0], volume.extreme, volume.extreme)
    volume.bins = volume.filled_bins = volume.count = volume.expected = 0
    volume.raised = False
    return bool(was)


@step
def add_row(volume: Record, weight: float, seconds: float, now: float, threshold: float) -> bool:
    """Returns whether the alarm was raised or lowered."""
    changed = False
    volume.seconds += seconds
    if not volume.bin_seconds and volume.rows >= FIRST_ROWS and volume.seconds >= MINUTE:
        doublings = math.ceil(math.log2(max(ROWS_PER_BIN * volume.seconds / volume.rows / MINUTE, 1.0)))
        volume.bin_seconds, volume.seconds, volume.rows = min(MINUTE * 2.0**doublings, LAST_SECOND), 0, 0
    if volume.bin_seconds and volume.seconds >= volume.bin_seconds:
        volume.seconds = min(volume.seconds, 1000 * volume.bin_seconds)
        while volume.seconds >= max(volume.bin_seconds, MINUTE):
            volume.seconds -= max(volume.bin_seconds, MINUTE)
            changed |= close_bin(volume, now - volume.seconds, threshold)
    volume.rows, volume.weight = min(volume.rows + weight, MAX_COUNT), weight
    return changed


@dataclass
class Volume:
    """It has one alarm, whose key is 0."""

    state: Annotated[Records, VOLUME]

    @classmethod
    def empty(cls) -> Self:
        state = np.zeros(1, VOLUME.dtype)
        state["by_hour"][..., HIGH] = state["latest"][..., HIGH] = -1
        return cls(state)

    def take_alarms(self, next_seq: int) -> list[Alarm]:
        state = self.state[0]
        is_fresh, state["fresh"] = state["fresh"] and state["raised"], False
        if not is_fresh:
            return []
        seconds = max(state["bins"] * state["bin_seconds"], 1.0)
        count, expected = float(state["count"]), float(state["expected"])
        figures = np.array([[expected, count, math.sqrt(expected)]]) / seconds
        first_seq = max(next_seq - round(count / max(state["weight"], 1.0)) - 1, 0)
        neg_log_p = (count - expected) ** 2 / (count + expected + 1)
        return [Alarm("volume", 0, "volume", neg_log_p, first_seq, absent_at=first_seq, figures=figures)]

    def is_raised(self, key: int) -> bool:
        return bool(self.state["raised"][0])

    def end(self, keys: list[int], ending: Ending) -> None:
        state = self.state[0]
        if not keys:
            return
        if ending.adopted and state["expected"]:
            ratio = state["count"] / state["expected"]
            state["latest"][0] = state["count"] / max(state["bins"], 1)
            ends = state["by_hour"][:, int(ratio > 1)]
            ends[ends > 0] = np.minimum(ends[ends > 0] * ratio, MAX_COUNT)
        for name in ("bins", "filled_bins", "count", "expected", "raised"):
            state[name] = 0
