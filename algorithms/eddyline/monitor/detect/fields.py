"""Runs the tests that follow each row and tick of the stream: the guards and the history tests."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.compiled import Records, kernel
from eddyline.monitor import clock, ticks
from eddyline.monitor.detect import excesses, extremes, guards, repeats, signals, volume
from eddyline.monitor.detect.alarms import Alarm, threshold
from eddyline.monitor.detect.guards import Guards
from eddyline.monitor.detect.history import History, is_block_due
from eddyline.monitor.detect.ranges import LEARNING_DAYS
from eddyline.monitor.detect.repeats import Repeats
from eddyline.monitor.detect.volume import Volume
from eddyline.monitor.schema import LEFT_OUT, NUMBER

# Why a scan stopped. They are bits, since it may have had both reasons.
ATTENTION, BLOCK_DUE = 1, 2
# A long tick looks for stuck fields this often.
RUN_CHECK_ROWS = 32


class Scanned(NamedTuple):
    """Rows as the scan reads them."""

    values: Floats  # of every field
    ids: Floats  # their codes; empty if there are none
    readings: Floats  # the clock's
    weight: float = 1.0  # the rows of the stream that each stands for


@dataclass
class FieldTests:
    summary: Annotated[Floats, ticks.SUMMARY]
    tick: Annotated[Records, ticks.TICK]
    guards: Guards
    history: History
    repeats: Repeats
    volume: Volume
    _arrays: tuple[Any, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        history, watched = self.history, np.flatnonzero(self.guards.fields["role"] != LEFT_OUT)
        compared = watched[:: -(-max(len(watched), 1) // repeats.MAX_FIELDS)].copy()
        self._arrays = (
            (self.summary, self.tick, self.guards.fields, self.volume.state),
            (history.fields, history.totals, history.hourly, history.regression),
            (self.repeats.guards, self.repeats.fingerprints, compared),
        )

    @classmethod
    def learn(cls, rows: Scanned, roles: Ints, width: int, ordered: bool, chunk_size: int) -> Self:
        """From rows that are taken as normal. Unless they are in order, they teach only ranges and rates.

        The first `width` fields are the features. Call `refresh` next.
        """
        parts = Guards.of(roles), _new_history(width, len(roles)), Repeats.empty(), Volume.empty()
        self, start = cls(ticks.new_summary(len(roles)), np.zeros(1, ticks.TICK.dtype), *parts), 0
        _set_fences(self.guards.fields, self.summary, False)
        while start < len(rows.values):
            stop = min(start - start % chunk_size + chunk_size, len(rows.values))
            start, reasons = _scan(*rows, start, stop, True, math.inf, math.inf, *self._arrays)
            if reasons & BLOCK_DUE:
                self.history.close_block()
        # The rows of a reference have no ids, and shuffled ones may hide their repeats.
        self.repeats.guards["learning"] = 0 if ordered else chunk_size, chunk_size
        if not ordered:
            self.guards.allow_for_order(rows.values)
            self.tick["age"], self.history = 0, _new_history(width, len(roles))
            self.__post_init__()
        return self

    def add_field(self, role: int, is_news: bool) -> None:
        new = Guards.of(np.array([role])).fields
        new["is_news"] = is_news
        self.summary = np.hstack([self.summary, ticks.new_summary(1)])
        self.guards, self.history = Guards(np.concatenate([self.guards.fields, new])), self.history.widened()
        _set_fences(self.guards.fields, self.summary, True)
        self.__post_init__()

    def leave_out(self, fields: list[int]) -> None:
        for j in fields:
            self.guards.fields["role"][j], self.guards.fields["raised"][j, : guards.NEW] = LEFT_OUT, 0
            self.summary[ticks.RUN_LIMIT, j] = ticks.LARGEST
            self.history.forget_field(j)
        _set_fences(self.guards.fields, self.summary, True)
        self.__post_init__()

    def forget_stream(self) -> None:
        """Training rows say nothing of how many rows the stream has, and it may send the same ones."""
        self.volume, self.repeats.fingerprints[:] = Volume.empty(), 0
        self.__post_init__()

    @property
    def age(self) -> float:
        """The record time that the tests have seen, in seconds."""
        return float(self.tick["age"][0])

    @property
    def held(self) -> Mask:
        """The fields in open episodes, from which nothing is learned. A view, so it can be set."""
        held: Mask = self.history.fields["held"]
        return held

    def scan(
        self, rows: Scanned, start: int, stop: int, closes: bool, rate: float, wake_at: float
    ) -> tuple[int, bool]:
        """Test rows until an alarm is raised or lowered, or the age is `wake_at`.

        `closes` says that the last row ends a chunk. Returns the next row, and whether it stopped for either.
        """
        limit = threshold(rate, guards.WINDOW, math.inf) + math.log(len(self.guards.fields))
        while True:
            start, reasons = _scan(*rows, start, stop, closes, limit, wake_at, *self._arrays)
            if reasons & BLOCK_DUE:
                self.history.close_block()
                self.refresh(rate)
            if reasons & ATTENTION or start == stop:
                return start, bool(reasons & ATTENTION)

    def take_alarms(self, next_seq: int) -> list[Alarm]:
        rows = round(float(self.history.totals["rows_per_tick"][0]))
        return [
            *self.guards.take_alarms(next_seq, rows, self.history.deviations),
            *self.repeats.take_alarms(next_seq, rows),
            *self.history.take_alarms(next_seq),
            *self.volume.take_alarms(next_seq),
        ]

    def hold(self, fields: list[int]) -> None:
        self.held[:] = False
        self.held[fields] = True

    def pin(self, pinned: bool) -> None:
        """A pinned model stops learning levels and residuals, once it has seen a week's rhythm."""
        self.history.totals[0]["frozen"] = pinned and self.age >= LEARNING_DAYS * clock.DAY

    def refresh(self, false_event_rate: float) -> None:
        """Work out the limits and fences from what has been learned."""
        numbers = max(int(np.count_nonzero(self.guards.fields["role"] == NUMBER)), 1)
        self.history.set_limits(
            false_event_rate, self.age / max(float(self.tick["rows_seen"][0]), 1), numbers
        )
        _set_fences(self.guards.fields, self.summary, True)


def _new_history(features: int, fields: int) -> History:
    """The features alone decide whether it has a regression."""
    history = History.empty(features)
    for _ in range(fields - features):
        history = history.widened()
    return history


@kernel
def _scan(
    X: Floats,
    ids: Floats,
    readings: Floats,
    weight: float,
    start: int,
    stop: int,
    closes: bool,
    limit: float,
    wake_at: float,
    own_arrays: tuple[Any, ...],
    history_arrays: tuple[Any, ...],
    repeat_arrays: tuple[Any, ...],
) -> tuple[int, int]:
    """With an infinite limit it only learns."""
    summary, all_ticks, guarded, volumes = own_arrays
    repeat_guards, fingerprints, compared = repeat_arrays
    tick, history, scratch = all_ticks[0], signals.HistoryArrays(*history_arrays), np.empty((2, X.shape[1]))
    held, summed = history.fields["held"], start
    for row in range(start, stop):
        timing, tick.now, seconds = (
            readings[row, clock.TIMING],
            readings[row, clock.NOW],
            readings[row, clock.SECONDS],
        )
        code = ids[row] if len(ids) else math.nan
        repeats.add_row(repeat_guards, fingerprints, X[row], compared, code, timing != clock.LATE)
        tick.rows, tick.seconds = tick.rows + 1, tick.seconds + seconds
        if timing == clock.AFTER_BREAK:  # this tick may have rows from both sides, so the next restarts too
            tick.after_break = 2
        is_timed = not math.isnan(tick.now)
        changed = is_timed and volume.add_row(volumes[0], weight, seconds, tick.now, limit)
        is_due = (is_timed and tick.seconds >= ticks.TICK_SECONDS) or (closes and row == stop - 1)
        checks_runs = int(tick.rows) % RUN_CHECK_ROWS == 0
        if is_due or checks_runs or changed or row == stop - 1:  # the summary is about to be read
            ticks.add_rows(summary, X[summed : row + 1], readings[summed : row + 1])
            summed = row + 1
        if not (is_due or (checks_runs and ticks.has_long_run(summary))):
            if changed:
                return row + 1, ATTENTION
            continue
        tick.rows_seen, tick.age = tick.rows_seen + tick.rows, tick.age + tick.seconds
        changed |= guards.guard_fields(guarded, summary, tick, limit, held)
        for k in range(len(repeat_guards)):
            changed |= repeats.guard_repeats(repeat_guards[k], tick.rows, tick.rows_seen, limit < math.inf)
        signals.update_signals(history, summary, tick, scratch)
        if limit < math.inf:
            changed |= excesses.judge_fields(history, summary, tick)
        extremes.learn_fields(history, summary, tick)
        ticks.open_tick(summary, tick)
        reasons = ATTENTION * (changed or tick.age >= wake_at) + BLOCK_DUE * is_block_due(history.totals[0])
        if reasons:
            return row + 1, reasons
    return stop, 0


@kernel
def _set_fences(fields: Records, summary: Floats, testing: bool) -> None:
    for j in range(len(fields)):
        guards.set_fences(fields[j], summary, j, testing)
