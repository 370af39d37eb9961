"""Runs the tests of whole fields, the guards and the history tests, over each tick of the stream."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import numpy as np

from eddyline.arrays import Floats, Mask
from eddyline.compiled import Records, kernel
from eddyline.monitor import clock, ticks
from eddyline.monitor.detect import guards, signals
from eddyline.monitor.detect.alarms import Alarm, threshold
from eddyline.monitor.detect.guards import Guards
from eddyline.monitor.detect.history import History, is_block_due
from eddyline.monitor.detect.ranges import LEARNING_DAYS

# Why a scan stopped. They are bits, since it may have had both reasons.
ATTENTION, BLOCK_DUE = 1, 2


@dataclass
class FieldTests:
    summary: Annotated[Floats, ticks.SUMMARY]
    tick: Annotated[Records, ticks.TICK]
    guards: Guards
    history: History
    _arrays: tuple[Any, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        history = self.history
        own = self.summary, self.tick, self.guards.fields
        self._arrays = *own, (history.fields, history.totals, history.hourly, history.regression)

    @classmethod
    def learn(cls, X: Floats, times: Floats, ordered: bool, chunk_size: int, false_event_rate: float) -> Self:
        """From rows that are taken as normal. Unless they are in order, they teach only ranges and rates."""
        width, tick = X.shape[1], np.zeros(1, ticks.TICK.dtype)
        self = cls(
            ticks.new_summary(width),
            tick,
            Guards.empty(width),
            History.empty(width),
        )
        readings = clock.read_clock(clock.new_clock(), times, len(X))
        start = 0
        while start < len(X):
            stop = min(start - start % chunk_size + chunk_size, len(X))
            start, reasons = _scan(X, readings, start, stop, True, math.inf, math.inf, *self._arrays)
            if reasons & BLOCK_DUE:
                self.history.close_block()
        if not ordered:
            self.guards.allow_for_order(X)
            self.tick["age"] = 0
            self = cls(self.summary, self.tick, self.guards, History.empty(width))
        self.refresh(false_event_rate)
        return self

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
        self, X: Floats, readings: Floats, start: int, stop: int, closes: bool, rate: float, wake_at: float
    ) -> tuple[int, bool]:
        """Test rows until an alarm is raised or lowered, or the age is `wake_at`.

        `closes` says that the last row ends a chunk. Returns the next row, and whether it stopped for either.
        """
        limit = threshold(rate, guards.WINDOW, math.inf) + math.log(len(self.guards.fields))
        while True:
            start, reasons = _scan(X, readings, start, stop, closes, limit, wake_at, *self._arrays)
            if reasons & BLOCK_DUE:
                self.history.close_block()
                self.refresh(rate)
            if reasons & ATTENTION or start == stop:
                return start, bool(reasons & ATTENTION)

    def take_alarms(self, next_seq: int) -> list[Alarm]:
        alarms = []
        if self.guards.fields["fresh"].any():
            rows = round(float(self.history.totals["rows_per_tick"][0]))
            alarms = self.guards.take_alarms(next_seq, rows, self.history.deviations)
        return alarms + self.history.take_alarms(next_seq)

    def hold(self, fields: list[int]) -> None:
        self.held[:] = False
        self.held[fields] = True

    def pin(self, pinned: bool) -> None:
        """A pinned model stops learning levels and residuals, once it has seen a week's rhythm."""
        self.history.totals[0]["frozen"] = pinned and self.age >= LEARNING_DAYS * clock.DAY

    def refresh(self, false_event_rate: float) -> None:
        """Work out the limits and fences from what has been learned."""
        self.history.set_limits(false_event_rate, self.age / max(float(self.tick["rows_seen"][0]), 1))
        _set_fences(self.guards.fields, self.summary)


@kernel
def _scan(
    X: Floats,
    readings: Floats,
    start: int,
    stop: int,
    closes: bool,
    limit: float,
    wake_at: float,
    summary: Floats,
    all_ticks: Records,
    guarded: Records,
    arrays: tuple[Any, ...],
) -> tuple[int, int]:
    """With an infinite limit it only learns."""
    tick, history, scratch = all_ticks[0], signals.HistoryArrays(*arrays), np.empty((2, X.shape[1]))
    held = history.fields["held"]
    for row in range(start, stop):
        timing, tick.now = readings[row, clock.TIMING], readings[row, clock.NOW]
        ticks.add_row(summary, X[row], timing != clock.LATE)
        tick.rows, tick.seconds = tick.rows + 1, tick.seconds + readings[row, clock.SECONDS]
        tick.after_break |= timing == clock.AFTER_BREAK
        is_due = tick.seconds >= ticks.TICK_SECONDS and not math.isnan(tick.now)
        if not (is_due or (closes and row == stop - 1)):
            continue
        tick.rows_seen, tick.age = tick.rows_seen + tick.rows, tick.age + tick.seconds
        changed = guards.guard_fields(guarded, summary, tick, limit, held)
        signals.update_signals(history, summary, tick, scratch)
        if limit < math.inf:
            changed |= signals.judge_fields(history, summary, tick)
        signals.learn_fields(history, summary, tick)
        ticks.open_tick(summary, tick)
        reasons = ATTENTION * (changed or tick.age >= wake_at) + BLOCK_DUE * is_block_due(history.totals[0])
        if reasons:
            return row + 1, reasons
    return stop, 0


@kernel
def _set_fences(fields: Records, summary: Floats) -> None:
    for j in range(len(fields)):
        guards.set_fences(fields[j], summary, j, True)
