"""The normal range of each concept's means and share. It is how the cluster tests learn a rhythm."""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.monitor.clock import DAY
from eddyline.monitor.detect.alarms import Chunk
from eddyline.monitor.detect.baseline import Baseline
from eddyline.monitor.detect.comparison import grow_ranges
from eddyline.storage import MAX_COUNT, Array, Bounds

# A range may grow by this many standard deviations, or its own widths, on the first day. That keeps up with
# a daily sine wave, whose steepest slope is π widths a day. The rate falls as the square of the age...
FIRST_DAY_GROWTH = 8.0
# ...until the weekly rhythm has been seen. From then on a creep is drift, and a pinned range stops growing.
LEARNING_DAYS = 8.0
DAILY_DECAY = 0.01
# Beyond any score. A low end that is above the baseline's mean counts as that mean, and likewise a high one.
_UNSET = 10.0

_ENDS = Annotated[Floats, Array(2, "concepts", "scores", low=-1e18, high=1e18)]


@dataclass
class Ranges:
    ends: _ENDS  # the low ones, and the high ones
    in_episode: _ENDS  # what they would be if the open episodes were normal
    following: Annotated[Ints, Array("concepts", "scores", low=0)]  # for so many more chunks, without limit
    age: Annotated[float, Bounds(0, MAX_COUNT)]  # in seconds of record time

    @classmethod
    def learn(cls, chunks: Floats, baseline: Baseline, age: float) -> Self:
        """From the sums of the reference's own chunks."""
        ends = no_ranges(chunks.shape[1:])
        for _ in range(2):  # a call stretches only one end
            _grow(chunks, ends, baseline, np.ones(chunks.shape[1:], np.bool_), math.inf)
        return cls(ends, ends.copy(), np.zeros(chunks.shape[1:], np.int64), age)

    def follow_adopted(self, windows: Floats, baseline: Baseline) -> None:
        """A change may be adopted before enough rows have shown how large it is."""
        if self.following.any():
            _grow(windows, self.ends, baseline, self.following > 0, math.inf)
            self.following -= self.following > 0

    def grow(self, windows: Floats, baseline: Baseline, chunk: Chunk, steady: Mask) -> None:
        """Learn from the steady concepts."""
        everything = np.ones(self.following.shape, np.bool_)
        if not steady.all():
            _grow(windows, self.in_episode, baseline, everything, math.inf)
        if most := allowed_growth(self.age, chunk):
            _grow(windows, self.ends, baseline, everything & steady[:, None], most)
        if (kept := share_kept(self.age, chunk)) < 1:
            self.ends[:] = baseline.means + (self.ends - baseline.means) * kept
        self.age += chunk.seconds

    def adopt(self, scores: Mask, chunks: int) -> None:
        low, high = self.ends
        low[scores] = np.minimum(low, self.in_episode[0])[scores]
        high[scores] = np.maximum(high, self.in_episode[1])[scores]
        self.following[scores] = chunks

    def forget_episode(self) -> None:
        self.in_episode[:] = self.ends


def allowed_growth(age: float, chunk: Chunk) -> float:
    """How far a range may grow in this chunk. Rows without times have no rhythm to learn."""
    days = LEARNING_DAYS if math.isnan(chunk.rows.times[-1]) else min(max(age / DAY, 1), LEARNING_DAYS)
    return 0.0 if chunk.pinned and days == LEARNING_DAYS else FIRST_DAY_GROWTH / days**2 * chunk.seconds / DAY


def share_kept(age: float, chunk: Chunk) -> float:
    """Of a range's width, after this chunk."""
    return 1.0 if chunk.pinned else float((1 - DAILY_DECAY) ** ((age + chunk.seconds) // DAY - age // DAY))


def no_ranges(shape: tuple[int, ...]) -> Floats:
    return np.stack([np.full(shape, _UNSET), np.full(shape, -_UNSET)])


def _grow(windows: Floats, ends: Floats, baseline: Baseline, chosen: Mask, most: float) -> None:
    grow_ranges(windows, (baseline.scores.sums, ends[0], ends[1]), tuple(baseline.noise), chosen, most)
