"""Mixes a topic's partitions by record time.

Kafka delivers a backlog a megabyte of one partition at a time. When keys make the partitions differ,
a model that saw them in that order would see drift. So would one that saw the first minutes of a
partition alone, because its producer's clock is behind.
"""

from collections.abc import Sequence
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from confluent_kafka import Message
from scipy.ndimage import median_filter

from eddyline.arrays import Floats, Ints
from eddyline_worker.inputs.batch import pick

# A lead of this many milliseconds, in a partition that has so many records within it, is a wrong clock.
_LEAST_SKEW, _MOST_SKEW = 2_000, 240_000
_SKEWED_RECORDS = 32


class Messages(NamedTuple):
    """Messages, with their partitions, offsets and Kafka timestamps (seconds; NaN for none) as arrays."""

    items: list[Message]
    partitions: Ints
    offsets: Ints
    timestamps: Floats

    @classmethod
    def of(cls, messages: list[Message]) -> "Messages":
        count = len(messages)
        millis = np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64, count)
        return cls(
            messages,
            np.fromiter(map(Message.partition, messages), np.int64, count),
            np.fromiter(map(Message.offset, messages), np.int64, count),
            np.where(millis > 0, millis / 1000, np.nan),
        )

    @classmethod
    def joined(cls, pieces: Sequence["Messages"]) -> "Messages":
        pieces = [piece for piece in pieces if piece.items]
        if len(pieces) < 2:
            return pieces[0] if pieces else NO_MESSAGES
        messages, *arrays = zip(*pieces, strict=True)
        return cls(list(chain(*messages)), *map(np.concatenate, arrays))

    def take(self, chosen: Ints) -> "Messages":
        messages, partitions, offsets, timestamps = self
        return Messages(pick(messages, chosen), partitions[chosen], offsets[chosen], timestamps[chosen])

    def cut(self, start: int, stop: int | None) -> "Messages":
        return Messages._make(column[start:stop] for column in self)


NO_MESSAGES = Messages.of([])


class Merger:
    """It remembers how far each partition has got, which tells a pause in it from a wrong clock."""

    def __init__(self) -> None:
        self._reached: dict[int, float] = {}

    def merge(self, waiting: dict[int, Messages], more_to_come: Sequence[bool]) -> Messages:
        """In time order, the waiting messages that no unread message of another partition should precede."""
        if len(waiting) == 1:
            return next(iter(waiting.values()))
        counts, order = self.order({p: piece.timestamps for p, piece in waiting.items()}, more_to_come)
        due = [piece.cut(0, count) for piece, count in zip(waiting.values(), counts, strict=True)]
        return Messages.joined(due).take(order)

    def order(self, timestamps: dict[int, Floats], more_to_come: Sequence[bool]) -> tuple[list[int], Ints]:
        """How many records of each partition are due, and the order of those when laid end to end."""
        reached = 1000 * np.array([self._reached.get(partition, np.nan) for partition in timestamps])
        times = _without_skew([_merge_times(own) for own in timestamps.values()], more_to_come, reached)
        horizons = [_horizon(t) for t, more in zip(times, more_to_come, strict=True) if more]
        counts = [int(np.searchsorted(t, min(horizons, default=np.inf), side="right")) for t in times]
        due = np.concatenate([t[:count] for t, count in zip(times, counts, strict=True)])
        return counts, np.argsort(due, kind="stable")

    def passed(self, taken: dict[int, Floats]) -> None:
        """The timestamps that were taken from each partition. One that has yet to start has paused too."""
        if latest := {partition: float(own[-1]) for partition, own in taken.items() if len(own)}:
            self._reached = dict.fromkeys(taken, -np.inf) | self._reached | latest


def _without_skew(times: list[Floats], more_to_come: Sequence[bool], reached: Floats) -> list[Floats]:
    """Make busy partitions start together. A quiet one's lead is only the gap between its records."""
    starts = np.array([t[0] if len(t) else np.nan for t in times])
    spans = np.array(
        [
            np.ptp(t[:_SKEWED_RECORDS]) if len(t) >= (1 if more else _SKEWED_RECORDS) else np.inf
            for t, more in zip(times, more_to_come, strict=True)
        ]
    )
    leads = starts - np.fmin.reduce(starts)
    ahead = (
        (np.maximum(spans, _LEAST_SKEW) <= leads) & (leads <= _MOST_SKEW) & ~(starts - reached > leads / 2)
    )
    lags = starts[ahead].max(initial=-np.inf) - starts
    behind = np.maximum(spans, _LEAST_SKEW) <= lags
    return [t + lag if is_behind else t for t, lag, is_behind in zip(times, lags, behind, strict=True)]


def _without_step_back(times: Floats) -> Floats:
    """Undo the setting back of a clock. Unlike a run of late records, it is not followed by a step ahead."""
    steps = np.diff(times)
    at = int(steps.argmin())
    if (
        _LEAST_SKEW <= -steps[at] <= _MOST_SKEW
        and np.abs(np.delete(steps, at)).max(initial=0) < -steps[at] / 2
    ):
        return np.concatenate([times[: at + 1], times[at + 1 :] - steps[at]])
    return times


def _horizon(times: Floats) -> float:
    """The time that a partition has surely reached. Its last few timestamps may yet prove to be outliers."""
    return float(times[max(0, len(times) - 32)]) if len(times) else -np.inf


def _merge_times(timestamps: Floats) -> Floats:
    """A rising time for each record of one partition, in milliseconds, with outliers smoothed over."""
    if not len(timestamps):
        return timestamps
    rising = np.round(np.nan_to_num(timestamps) * 1000)
    if (np.diff(rising) < 0).any():
        rising = _without_step_back(rising)
        # The median removes single outliers. A longer run is either too late or too early in time;
        # take whichever repair changes fewer records.
        smooth = median_filter(rising, size=9, mode="mirror") if len(rising) >= 9 else rising
        repairs = np.maximum.accumulate(smooth), np.minimum.accumulate(smooth[::-1])[::-1]
        rising = min(repairs, key=lambda repaired: np.count_nonzero(repaired != smooth))
    # Records that share a millisecond are spread across it, so that they interleave too.
    firsts = np.flatnonzero(np.diff(rising, prepend=-np.inf))
    sizes = np.diff(firsts, append=len(rising))
    places = np.arange(len(rising)) - np.repeat(firsts, sizes)
    spread: Floats = rising + (places + 0.5) / np.repeat(sizes, sizes)
    return spread
