"""Record time: a clock that the rows' own times drive, and that stray or late times cannot upset."""

import math
from datetime import UTC, datetime

import numpy as np

from eddyline.arrays import Floats
from eddyline.compiled import Record, Records, kernel, step
from eddyline.storage import MAX_COUNT, Array, Table

HOUR = 3600.0
DAY = 24 * HOUR
WEEK = 7 * DAY
LAST_SECOND = 253_402_300_799  # of the year 9999

# Until a row has a time, each counts as this long, which makes a day 17,280 rows.
SECONDS_PER_UNTIMED_ROW = 5.0
# A time is believed at once if it is within this many seconds, or usual gaps, of the clock.
TOLERANCE_SECONDS = 300.0
TOLERANCE_GAPS = 4.0
# Otherwise this many rows in a row must agree. Late rows are common, so going back takes more.
ROWS_TO_JUMP_AHEAD = 3
ROWS_TO_JUMP_BACK = 200
# A jump may be a producer's mistake. Unless such jumps are usual, it counts as no longer than this.
LONGEST_PAUSE = 6 * HOUR

_COUNT, _SECONDS = Array(dtype=np.int64, low=0, high=MAX_COUNT), Array(low=0, high=LAST_SECOND)
CLOCK = Table(
    1,
    now=Array(low=0, high=LAST_SECOND, nan=True),  # NaN until a row has a time
    latest=_SECONDS,  # the farthest that it has been
    gap=_SECONDS,  # the usual step from one time to the next
    last_jump=_SECONDS,
    ahead=_COUNT,  # rows in a row that were too far ahead to be believed
    behind=_COUNT,
    late_rows=_COUNT,
)

# The columns of the clock's readings, which have a row for each row of the stream.
NOW, SECONDS, TIMING = range(3)  # `SECONDS` have passed since the row before
ON_TIME, LATE, AFTER_BREAK = range(3)  # the values of `TIMING`


def new_clock() -> Records:
    clock = np.zeros(1, CLOCK.dtype)
    clock["now"] = np.nan
    return clock


@kernel
def read_clock(clock: Records, times: Floats, count: int) -> Floats:
    """The readings after each of so many rows. `times` is empty if they have none."""
    readings = np.zeros((count, 3))
    for row in range(count):
        if len(times) and 0 <= times[row] <= LAST_SECOND:
            advance(clock[0], times[row], readings[row])
        elif math.isnan(clock[0].now):
            readings[row, SECONDS] = SECONDS_PER_UNTIMED_ROW
        readings[row, NOW] = clock[0].now
    return readings


@step
def advance(clock: Record, time: float, reading: Floats) -> None:
    lead, tolerance = time - clock.now, max(TOLERANCE_SECONDS, TOLERANCE_GAPS * clock.gap)
    clock.ahead = clock.ahead + 1 if lead > tolerance else 0
    clock.behind = clock.behind + 1 if lead < -tolerance else 0
    if math.isnan(lead) or clock.behind >= ROWS_TO_JUMP_BACK:
        clock.now, clock.behind, reading[TIMING] = time, 0, AFTER_BREAK
    elif clock.behind:
        clock.late_rows, reading[TIMING] = clock.late_rows + 1, LATE
    elif clock.ahead >= ROWS_TO_JUMP_AHEAD:
        # Time that the clock has covered before is not counted again.
        jump = max(time - clock.latest, 0.0)
        reading[SECONDS] = min(jump, max(LONGEST_PAUSE, 2 * clock.last_jump))
        clock.gap += (min(jump / ROWS_TO_JUMP_AHEAD, tolerance) - clock.gap) / 2
        clock.now, clock.ahead, clock.last_jump = time, 0, reading[SECONDS]
    elif lead > 0 and not clock.ahead:
        clock.now, reading[SECONDS] = time, lead
        clock.gap += (lead - clock.gap) / 8
    if lead > max(HOUR, tolerance) and clock.ahead < 2 and not reading[SECONDS]:
        reading[TIMING] = AFTER_BREAK
    clock.latest = max(clock.latest, clock.now)


def iso_time(seconds: float) -> str | None:
    if not 0 <= seconds <= LAST_SECOND:
        return None
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
