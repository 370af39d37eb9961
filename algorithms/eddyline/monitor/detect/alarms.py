"""What a detector is given, and what it says."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.monitor.clock import DAY
from eddyline.monitor.recent import Rows

Source = Literal["guards", "history", "clusters", "directions", "paper", "segments", "repeats", "volume"]
Test = Literal[
    "range", "stuck", "missing", "spike", "new_field",  # the guards'
    "jump", "step", "volatility", "level", "residual",  # the history tests'
    "shift", "spread", "outliers", "share", "direction",  # on concepts
    "new_value", "mix", "mean", "deviation", "nulls",  # the segment tests'
    "repeats", "volume",  # on the stream itself
]  # fmt: skip

# From this -log p, nothing is learned from the rows, so as not to take in the start of a drift.
SUSPICIOUS = 9.0
# Faster streams are held to the same false event rate, since rows that share a time tell nothing of theirs.
MAX_ROWS_PER_SECOND = 100_000


class Chunk(NamedTuple):
    """A chunk that has just closed."""

    rows: Rows
    seconds: float  # of record time
    threshold: float  # the -log p at which it may raise an alarm
    pinned: bool
    in_episodes: Mask  # the concepts that nothing may be learned from


def threshold(false_event_rate: float, rows: float, seconds: float) -> float:
    """-log of the chance of a false event that is allowed in so many rows, which took so long.

    The rate is per million rows or per day, whichever allows fewer.
    """
    spans = min(rows / 1e6, max(seconds, rows / MAX_ROWS_PER_SECOND) / DAY)
    return max(-math.log(false_event_rate) - math.log(spans), 1.0)


class ConceptWindow(NamedTuple):
    """What the tests compared, with an entry for each concept. They may have seen more rows than are held."""

    baseline_rows: float
    usual_shares: Floats  # the normal ones that are nearest to the window's
    counts: Floats
    outside: Floats  # rows outside the concept's descriptor
    usual_outliers: Floats  # the share of its rows that normally are outliers
    # The rest also have a column for each feature, and are in the concept's standard deviations.
    usual_offsets: Floats  # from the reference's mean to the nearest normal one
    shifts: Floats  # from that to the window's
    shift_errors: Floats  # their standard errors
    widenings: Floats  # likewise, of the mean absolute offset


class Placement(NamedTuple):
    """Where rows lie among the concepts."""

    members: Ints
    depth: Ints  # 0 inside the concept's descriptor, 1 outside it, and 2 or more for an outlier


class Cell(NamedTuple):
    """What a segment test compared. With no concept and no segment, it is the whole stream."""

    concept: int | None
    segment: int | None  # a slot of the vocabulary
    value: int | None  # the slot whose share changed
    baseline_rows: float
    rows: float


@dataclass
class Alarm:
    """A test that has just fired, with the comparison that made it fire."""

    source: Source
    key: int  # names it to its detector for as long as it stays raised
    test: Test
    neg_log_p: float
    first_seq: int  # of the rows that were tested
    start: float = math.nan  # their first time, if that row may no longer be held
    # The change was still absent at this row. None if it came too gradually to tell.
    absent_at: int | None = None
    size: float = 0.0  # in standard deviations
    fields: list[int] = field(default_factory=list)  # the most changed first
    # For a test of whole fields: each one's normal value, its value now and its standard deviation.
    figures: Floats = field(default_factory=lambda: np.zeros((0, 3)))
    bounds: tuple[float, float] = (math.nan, math.nan)  # for a guard: the least and most that are normal
    # For a test on concepts:
    concept: int | None = None
    window: ConceptWindow | None = None
    cell: Cell | None = None  # for a segment test
    # For a direction: given rows, how far each lies beyond the level that marks the new group.
    beyond: Callable[[Floats], Floats] | None = None


class Ending(NamedTuple):
    """How an episode ended."""

    adopted: bool  # its change is normal from now on
    fields: list[int]
    concepts: list[int] | None  # None for the whole stream, and none if no feature has changed
    settled_from: int  # the first row known to come after the change
    next_seq: int


class Detector(Protocol):
    def is_raised(self, key: int) -> bool:
        """Whether the change that raised this alarm is still there."""

    def end(self, keys: list[int], ending: Ending) -> None:
        """An episode is over. `keys` are those of this detector's alarms that were part of it, if any."""
