"""Finds the keys that have gone silent while the others of their partition go on reporting.

A gap is measured both in record time and in the partition's rows, so a pause of all keys is nobody's silence.
"""

from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.compiled import Records, kernel, step
from eddyline.monitor import wording
from eddyline.monitor.clock import CLOCK, SECONDS, WEEK, new_clock, read_clock
from eddyline.monitor.detect.guards import run_limit
from eddyline.storage import MAX_COUNT, Bounds, Count

# A key is judged once others have reported between its records this many times.
MIN_TURNS = 20
MIN_SECONDS = 60.0

Amount = Annotated[float, Bounds(0, MAX_COUNT)]


class Pace(NamedTuple):
    """How a key's records have come, on its partition's clock and count of rows."""

    last_age: Amount = 0.0
    last_row: Amount = 0.0  # counting from 1
    longest_seconds: Amount = 0.0
    longest_rows: Amount = 0.0
    silent_seconds: Amount = 0.0  # of its last silence
    silent_rows: Amount = 0.0
    turns: Amount = 0.0
    reported: Amount = 0.0  # 1 once its present silence has had an event


LAST_AGE, LAST_ROW, LONGEST_SECONDS, LONGEST_ROWS, SILENT_SECONDS, SILENT_ROWS, TURNS, REPORTED = range(8)


@dataclass
class Activity:
    """A partition's."""

    clock: Annotated[Records, CLOCK] = field(default_factory=new_clock)
    age: Amount = 0.0
    rows: Count = 0

    def advance(self, times: Floats, owners: Ints, paces: list[Pace]) -> tuple[list[Pace], dict[int, str]]:
        """Returns the keys' new paces, and the words for each row that ends an unreported silence."""
        table, resumed = np.array(paces).reshape(-1, len(Pace._fields)), np.zeros(len(owners))
        seconds = read_clock(self.clock, times, len(times))[:, SECONDS].copy()
        self.age = _follow(table, owners, seconds, self.age, self.rows, resumed)
        self.rows += len(owners)
        words = {row: _words(resumed[row]) for row in np.flatnonzero(resumed).tolist()}
        return list(map(Pace._make, table.tolist())), words

    def silent(self, paces: list[Pace]) -> dict[int, str]:
        """Which of these keys have just gone silent, with the words for it."""
        candidates = [
            k for k, pace in enumerate(paces) if self.age - pace.last_age > 3 * pace.longest_seconds
        ]
        table = np.array([paces[k] for k in candidates]).reshape(-1, len(Pace._fields))
        overdue = np.compress(_newly_silent(table, self.age, self.rows), candidates).tolist()
        return {k: _words(_limit(np.array(paces[k]))) for k in overdue}


def _words(limit: float) -> str:
    return f"no record has come for over {wording.duration(limit)}, while other keys go on reporting"


@kernel
def _limit(pace: Floats) -> float:
    """The rule for a run of one value suits a gap too: three times the longest, and more at first."""
    return max(run_limit(pace[LONGEST_SECONDS], pace[TURNS]), MIN_SECONDS)


@step
def is_silent(pace: Floats, age: float, rows: float) -> bool:
    has_missed_turns = rows - pace[LAST_ROW] > run_limit(pace[LONGEST_ROWS], pace[TURNS])
    return bool(pace[TURNS] >= MIN_TURNS and has_missed_turns and age - pace[LAST_AGE] > _limit(pace))


@kernel
def _newly_silent(paces: Floats, age: float, rows: int) -> Mask:
    found = np.zeros(len(paces), np.bool_)
    for k in range(len(paces)):
        found[k] = not paces[k, REPORTED] and is_silent(paces[k], age, rows)
    return found


@kernel
def _follow(paces: Floats, owners: Ints, seconds: Floats, age: float, rows: int, resumed: Floats) -> float:
    """Returns the new age. A row that ends an unreported silence gets its limit in `resumed`."""
    for row in range(len(owners)):
        before, age = age, age + seconds[row]
        if owners[row] < 0:
            continue
        pace = paces[owners[row]]
        gap_seconds, gap_rows = age - pace[LAST_AGE], rows + row - pace[LAST_ROW]
        if is_silent(pace, before, rows + row):
            resumed[row] = 0 if pace[REPORTED] else _limit(pace)
            # A second silence as long as the first is the key's habit, as when a machine is off at night.
            gap_seconds, pace[SILENT_SECONDS] = min(gap_seconds, pace[SILENT_SECONDS]), gap_seconds
            gap_rows, pace[SILENT_ROWS] = min(gap_rows, pace[SILENT_ROWS]), gap_rows
        elif pace[TURNS] >= MIN_TURNS and gap_seconds > _limit(pace) and gap_rows <= 2 * pace[LONGEST_ROWS]:
            gap_seconds = 0  # every key paused
        if pace[LAST_ROW] and gap_rows > 0:
            kept = max(1 - gap_seconds / (4 * WEEK), 0.9)
            pace[LONGEST_SECONDS] = max(kept * pace[LONGEST_SECONDS], gap_seconds)
            pace[LONGEST_ROWS], pace[TURNS] = max(kept * pace[LONGEST_ROWS], gap_rows), pace[TURNS] + 1
        pace[LAST_AGE], pace[LAST_ROW], pace[REPORTED] = age, rows + row + 1, 0
    return age
