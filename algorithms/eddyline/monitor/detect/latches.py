"""A raised alarm of the cluster tests, and when it ends."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from eddyline.arrays import Floats, Mask
from eddyline.monitor.detect.baseline import Baseline
from eddyline.monitor.detect.comparison import SHARE, WOBBLE
from eddyline.monitor.detect.windows import LENGTHS, LONGEST
from eddyline.storage import Array, Bounds, Count

# An alarm starts at a -log p of about 18 and ends far lower, so that a marginal drift does not flap.
ALIKE = 3.0
# A short window may look normal by chance, so it must also differ this much from the drift.
UNLIKE = 12.0
# The drift's sums are those of about this many chunks.
DRIFT_CHUNKS = 32
# It is still growing if the longest window is this many standard errors farther out than they are.
GROWTH = 1.5


@dataclass
class Latch:
    key: Count
    tests: Annotated[Mask, Array("concepts", None)]  # those that it stands for
    concept: Annotated[int, Bounds(below="concepts")]
    drift: Annotated[Floats, Array("concepts", None, low=-1e18, high=1e18)]  # the sums since it began
    age: Count = 0  # in chunks
    growing: Count = 0  # the change counts as still growing for so many more chunks

    def normal_chunks(
        self,
        evidence: Floats,
        windows: Floats,
        baseline: Baseline,
        filled: int,
        between: Callable[[Floats, Floats], Floats],
    ) -> int:
        """The length of a window that shows the drift to be over, or else 0. `between` compares two sums."""
        self.age += 1
        own, normal = (
            evidence[:, self.tests].max(axis=1, initial=0),
            ALIKE + math.log(max(self.tests.sum(), 1)),
        )
        for w in np.flatnonzero(own < normal).tolist():
            length, rows = LENGTHS[w], windows[w, :, 0]
            # A window that merely holds few of the concept's rows shows nothing.
            has_rows = rows[self.concept] >= baseline.means[self.concept, 0] * rows.sum() / 3
            if length > min(self.age, filled) or not (has_rows or self.tests[self.concept, SHARE]):
                continue
            if length == LONGEST or between(self.drift, windows[w])[self.tests].max(initial=0) > UNLIKE:
                return length
        is_growing = self.age > LONGEST and self._growth(windows[-1], baseline) > GROWTH
        self.growing = LONGEST if is_growing else max(self.growing - 1, 0)
        self.drift += windows[0] - self.drift / DRIFT_CHUNKS
        return 0

    def _growth(self, longest: Floats, baseline: Baseline) -> float:
        """In the means and spreads that it stands for."""
        c, scores = self.concept, 1 + np.flatnonzero(self.tests[self.concept, :-4])
        rows, usual = max(longest[c, 0], 1), baseline.means[c, scores]
        now, before = longest[c, scores] / rows, self.drift[c, scores] / max(self.drift[c, 0], 1)
        errors = np.sqrt(
            baseline.noise.correlation_time[c, scores] / rows + WOBBLE**2 + baseline.noise.wander[c, scores]
        )
        return float(((np.abs(now - usual) - np.abs(before - usual)) / errors).max(initial=0))
