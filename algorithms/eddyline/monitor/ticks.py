"""A tick's summary: sums, counts and extremes of each field over about a minute of rows.

The guards and the history tests read only this. On a slow stream a tick is one row, and on a fast one it
is a chunk, so their cost follows record time and not the rate of rows.
"""

import math

import numpy as np

from eddyline.arrays import Floats
from eddyline.compiled import Record, step
from eddyline.monitor.clock import LAST_SECOND, LATE, TIMING
from eddyline.storage import MAX_COUNT, Array, Table

# A little under a minute, so that rows which come once a minute each get a tick despite jitter.
TICK_SECONDS = 50.0
# An alarm is lowered after this many calm ticks, or after two that have many rows.
CALM_TICKS = 12
ROWS_PER_PACE = 80
# Values are clipped to this, so that they fit in a float32.
LARGEST = 1e30

# The rows of a summary, which has a column for each field.
(
    PRESENT,  # values that are not missing
    OUTSIDE,  # values beyond the fences
    LOWEST,
    HIGHEST,
    CHANGES,  # values that differ from the one before
    LONGEST_RUN,  # of equal values, among the runs that ended in this tick
    HITS,  # values that equal `CANDIDATE`
    SOUND,  # values within the fences, of rows that were not late. The next three count only these.
    SUM,
    SQUARED_STEPS,  # from one value to the next
    SQUARES,  # of offsets from `PIVOT`
    # The rest carry over from tick to tick.
    LAST,
    RUN,  # how many values in a row have equalled the last
    REPEATED,  # the latest value that came twice in a row
    CANDIDATE,  # an earlier such value, whose share is being measured
    PIVOT,  # the last tick's mean
    RUN_LIMIT,
    LOW_FENCE,
    HIGH_FENCE,
) = range(19)
STATISTICS = HIGH_FENCE + 1
SUMMARY = Array(STATISTICS, "fields", low=-1e100, high=1e100, nan=True)

_REAL = Array(low=0, high=MAX_COUNT)
TICK = Table(
    1,
    rows=_REAL,
    seconds=_REAL,
    now=Array(low=0, high=LAST_SECOND, nan=True),
    after_break=Array(dtype=np.int64, low=0, high=2),  # so many ticks do not follow on from the one before
    rows_seen=_REAL,  # in all ticks so far
    age=_REAL,  # their record time
)


def new_summary(width: int) -> Floats:
    summary = np.zeros((STATISTICS, width))
    summary[[LOWEST, HIGH_FENCE, RUN_LIMIT]], summary[[HIGHEST, LOW_FENCE]] = LARGEST, -LARGEST
    summary[[LAST, REPEATED, CANDIDATE]] = np.nan
    return summary


@step
def pace(rows: float) -> float:
    """How many ticks of a slow stream a tick counts for, since one of many rows says more."""
    return min(max(rows / ROWS_PER_PACE, 1.0), CALM_TICKS / 2)


@step
def add_rows(summary: Floats, X: Floats, readings: Floats) -> None:
    """A field at a time, so that its statistics stay in registers. That is three times as quick."""
    for j in range(X.shape[1]):
        low, high, pivot = summary[LOW_FENCE, j], summary[HIGH_FENCE, j], summary[PIVOT, j]
        lowest, highest, candidate = summary[LOWEST, j], summary[HIGHEST, j], summary[CANDIDATE, j]
        last, run, longest_run = summary[LAST, j], summary[RUN, j], summary[LONGEST_RUN, j]
        total, squares, squared_steps = summary[SUM, j], summary[SQUARES, j], summary[SQUARED_STEPS, j]
        present = changes = hits = sound = 0
        for row in range(len(X)):
            if math.isnan(X[row, j]):
                continue
            value = min(max(X[row, j], -LARGEST), LARGEST)
            present, hits = present + 1, hits + (value == candidate)
            lowest, highest = min(lowest, value), max(highest, value)
            if value == last:
                run, summary[REPEATED, j] = run + 1, value
            else:
                run, longest_run, changes = 1.0, max(longest_run, run), changes + 1
            if (value < low) | (value > high):
                summary[OUTSIDE, j] += 1
            elif readings[row, TIMING] != LATE:
                sound, total, squares = sound + 1, total + value, squares + (value - pivot) ** 2
                if (last >= low) & (last <= high):
                    squared_steps += (value - last) ** 2
            last = value
        summary[LOWEST, j], summary[HIGHEST, j] = lowest, highest
        summary[LAST, j], summary[RUN, j], summary[LONGEST_RUN, j] = last, run, longest_run
        summary[SUM, j], summary[SQUARES, j], summary[SQUARED_STEPS, j] = total, squares, squared_steps
        summary[PRESENT, j] += present
        summary[CHANGES, j] += changes
        summary[HITS, j] += hits
        summary[SOUND, j] += sound


@step
def variance(summary: Floats, j: int) -> float:
    """Of a field's sound values within the tick."""
    count = summary[SOUND, j]
    return float(max(summary[SQUARES, j] / count - (summary[SUM, j] / count - summary[PIVOT, j]) ** 2, 0.0))


@step
def has_long_run(summary: Floats) -> bool:
    found = False
    for j in range(summary.shape[1]):
        found |= summary[RUN, j] > summary[RUN_LIMIT, j]
    return found


@step
def open_tick(summary: Floats, tick: Record) -> None:
    tick.rows, tick.seconds, tick.after_break = 0, 0, max(tick.after_break - 1, 0)
    for j in range(summary.shape[1]):
        summary[PIVOT, j] = summary[SUM, j] / summary[SOUND, j] if summary[SOUND, j] else summary[PIVOT, j]
    for statistic in range(LAST):
        for j in range(summary.shape[1]):
            summary[statistic, j] = 0
    for j in range(summary.shape[1]):
        summary[LOWEST, j], summary[HIGHEST, j] = LARGEST, -LARGEST
