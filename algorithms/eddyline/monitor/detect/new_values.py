"""Whether a value that has just been listed is new, and whether new values are usual in its field."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from eddyline.arrays import Mask
from eddyline.icd3.significance import rate_test
from eddyline.monitor.clock import WEEK
from eddyline.monitor.recent import Rows, from_onset
from eddyline.monitor.vocabulary import Value
from eddyline.storage import MAX_COUNT, Bounds, Count

# A value has arrived only if it is in this share of the rows, and this many times as many as before.
MIN_SHARE, MIN_RISE = 0.01, 10
# A category that has had more arrivals than this lately is like a batch number or a date. Its mix is not
# tested until they stop.
MAX_ARRIVALS, HALF_LIFE = 2.5, 2 * WEEK
# Values that arrive within this many rows of each other count once.
TOGETHER = 100


class Arrival(NamedTuple):
    first_seq: int
    next_seq: int
    rows: float  # since the first that are not null
    before: float  # the value's share
    after: float
    neg_log_p: float

    @property
    def is_abrupt(self) -> bool:
        return self.after >= max(MIN_SHARE, MIN_RISE * self.before)


def find_arrival(rows: Rows, value: Value, rare_share: float, baseline_rows: float, time: float) -> Arrival:
    """`time` is the field's correlation time."""
    codes = rows.raw_column(value.field)
    is_hit, present = codes == value.code, ~np.isnan(codes)
    # It came with its first row, unless it was one of the rare values long before.
    since_first = len(is_hit) - int(is_hit.argmax())
    count = len(from_onset(rows, is_hit - present * is_hit[-since_first:].mean() / 2).labels)
    if since_first < 2 * count or rare_share * baseline_rows <= is_hit[:-count].sum():
        count = since_first
    hits, since = float(is_hit[-count:].sum()), float(present[-count:].sum())
    earlier, before = float(is_hit[:-count].sum()), float(present[:-count].sum())
    # It was no commoner than it was in the earlier rows, nor than all the rare values together.
    found = max(
        rate_test(hits, since, earlier, before, time, 1e9, 0.0),
        rate_test(hits, since, min(max(rare_share, 0), 1) * baseline_rows, baseline_rows, time, 1e9, 0.0),
    )
    next_seq = rows.first_seq + len(codes)
    return Arrival(next_seq - count, next_seq, since, earlier / max(before, 1), hits / max(since, 1), found)


@dataclass
class Turnover:
    """By measure."""

    arrivals: dict[Count, Annotated[float, Bounds(0, MAX_COUNT)]]
    latest: dict[Count, Count]  # the seq at which the last was found

    def count(self, measure: int, arrival: Arrival) -> bool:
        """Returns whether new values were still unusual."""
        before = self.arrivals.get(measure, 0.0)
        self.arrivals[measure] = before + (
            not before or arrival.first_seq > self.latest.get(measure, 0) + TOGETHER
        )
        self.latest[measure] = arrival.next_seq
        return before <= MAX_ARRIVALS

    def fade(self, seconds: float) -> None:
        for measure in self.arrivals:
            self.arrivals[measure] *= 0.5 ** (seconds / HALF_LIFE)

    def is_high(self, measures: int) -> Mask:
        is_high = np.zeros(measures, np.bool_)
        is_high[[m for m, count in self.arrivals.items() if count > MAX_ARRIVALS and m < measures]] = True
        return is_high
