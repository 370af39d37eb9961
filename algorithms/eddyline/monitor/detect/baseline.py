"""What the concepts' scores look like when nothing is wrong."""

from dataclasses import dataclass, field
from typing import Annotated, Self

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.icd3.ellipsoids import SHELLS, SLOW, Columns, lag_one_time
from eddyline.monitor.detect.comparison import Noise
from eddyline.monitor.detect.moments import WANDER, Moments
from eddyline.storage import Array, Count, require

# A rare value that the baseline has hardly seen must not look impossible, so no score is taken to vary
# much less than it would for a Gaussian.
MIN_OFFSET_VARIANCE = 0.9
MIN_SIZE_VARIANCE = 0.35
# Rows beyond the last shell do not come from a slow swing, so they count almost one by one.
FARTHEST_CORRELATION_TIME = 6.0
# In a stream that is slower than its shuffled training rows, at least this share of any variance is slow.
MIN_HIDDEN_SLOW_SHARE = 0.05
# Where some features wander, the rest are taken to have this slow share too, until more rows show otherwise.
UNSEEN_SLOW_SHARE = 0.5


@dataclass
class Baseline:
    scores: Moments  # by concept, in the columns that `Columns` names
    membership: Moments  # over the whole stream: 1, then whether the row is in each concept
    couplings: Annotated[Floats, Array("concepts", low=0, high=2**32)]  # see `coupling`
    # What shuffling hid, by feature: the least correlation time, and the share of the variance that is slow.
    hidden: Annotated[Floats, Array(2, "features", low=0, high=1e9)]
    wandering_rows: Count  # on a stream that is known to wander, the reference's length; otherwise 0
    rows: float = field(init=False)
    means: Floats = field(init=False)  # of each concept's scores, with its share in column 0
    noise: Noise = field(init=False)
    correlation_time: float = field(init=False)  # the stream's typical one

    def __post_init__(self) -> None:
        count, width = len(self.couplings), self.hidden.shape[1]
        require(
            self.scores.sums.shape == (count, Columns(width).outside + SHELLS), "its scores are malformed"
        )
        require(self.membership.sums.shape == (1, 1 + count), "its shares are malformed")
        self._refresh()

    @classmethod
    def learn(
        cls, scores: Floats, members: Ints, count: int, width: int, chunk_size: int, wanders: bool
    ) -> Self:
        offsets = scores[:, Columns(width).offsets]
        couplings = np.array([coupling(offsets[members == concept]) for concept in range(count)])
        moments = Moments.empty(count, scores.shape[1]), Moments.empty(1, 1 + count)
        _add(*moments, scores, members, chunk_size)
        return cls(*moments, couplings, np.zeros((2, width)), len(scores) * wanders)

    def absorb(self, scores: Floats, members: Ints, chunk_size: int) -> None:
        _add(self.scores, self.membership, scores, members, chunk_size)
        self._refresh()

    def allow_for_order(self, scores: Floats, members: Ints) -> None:
        """Shuffled training rows hide their serial correlation. A live chunk shows it."""
        offsets = Columns(self.hidden.shape[1]).offsets
        live = Moments.empty(*self.scores.sums.shape)
        live.add(scores, members, len(scores))
        rows = live.sums[:, :1] * (live.sums[:, :1] > 2)

        def pooled(values: Floats) -> Floats:
            return np.asarray((rows * values[:, offsets]).sum(axis=0) / max(rows.sum(), 1))

        variance, trained = pooled(self.scores.variation().variance), pooled(self.noise.correlation_time)
        times = lag_one_time(variance, pooled(live.squared_steps / np.maximum(rows, 1)))
        within = pooled(live.variation().variance)
        if ((times > SLOW * trained) & (within > 0)).any() and rows.sum() > 10 * SLOW:
            # Whatever variance one chunk lacks must lie between chunks.
            self.hidden[:] = times, np.clip(1 - within / (variance + 1e-9), MIN_HIDDEN_SLOW_SHARE, 1)
            self._refresh()

    def _refresh(self) -> None:
        columns, width = Columns(self.hidden.shape[1]), self.hidden.shape[1]
        offsets, sizes, overall = columns.offsets, columns.sizes, columns.mean_size
        variance, third_moment, times, freedom, wander = self.scores.variation()
        hidden_times, hidden_slow = self.hidden
        unseen = UNSEEN_SLOW_SHARE * self.wandering_rows / max(self.scores.sums[:, 0].sum(), 1)
        hidden_slow = np.maximum(hidden_slow, min(unseen, 1))
        for part in (offsets, sizes):
            wander[:, part] = np.maximum(wander[:, part], WANDER * hidden_slow)
        wander[:, overall:] = np.maximum(wander[:, overall:], WANDER * hidden_slow.mean())
        variance[:, offsets] = np.maximum(variance[:, offsets], MIN_OFFSET_VARIANCE)
        variance[:, sizes] = np.maximum(variance[:, sizes], MIN_SIZE_VARIANCE)
        variance[:, overall] = np.maximum(variance[:, overall], MIN_SIZE_VARIANCE / width)

        # A spread or a count of outliers forgets faster than the mean does, but not in its rare excursions.
        own = times[:, offsets] = np.maximum(times[:, offsets], hidden_times)
        slowest, typical = own.max(axis=1, keepdims=True), own.mean(axis=1, keepdims=True)
        times[:, sizes] = np.maximum(times[:, sizes], own)
        shells = (
            [np.maximum(typical, slowest / 2)] * (SHELLS - 1),
            np.minimum(typical, FARTHEST_CORRELATION_TIME),
        )
        times[:, overall:] = np.maximum(times[:, overall:], np.hstack([typical, *shells[0], shells[1]]))
        # Features that swing slowly may swing together, however little their rows correlate.
        slow = np.maximum(1 - 1.5 / own, 0)
        couplings = np.maximum(self.couplings, slow.sum(axis=1) ** 2 - (slow**2).sum(axis=1))

        # The first score counts the concept's rows, so its column describes the concept's share.
        share = self.membership.variation()
        times[:, 0], freedom[:, 0] = share.correlation_time[0, 1:], share.freedom[0, 1:]
        wander[:, 0] = np.maximum(share.wander[0, 1:], WANDER * hidden_slow.max())
        self.noise = Noise(variance, third_moment, times, freedom, wander, couplings)
        rows = np.maximum(self.scores.sums[:, :1], 0)
        self.rows = max(float(rows.sum()), 1.0)
        self.means = self.scores.sums / np.maximum(rows, 1)
        self.means[:, :1] = rows / self.rows
        self.correlation_time = max(float((rows * typical).sum()) / self.rows, 1.0)


def coupling(offsets: Floats) -> float:
    """The sum of the squared correlations between different features, less what chance may add to it."""
    rows, width = offsets.shape
    centred = offsets - np.ones(rows) @ offsets / max(rows, 1)
    norms = np.sqrt(np.einsum("ij,ij->j", centred, centred))
    unit, varying = centred / np.where(norms > 1e-9, norms, np.inf), np.count_nonzero(norms > 1e-9)
    gram = unit.T @ unit if varying < rows else unit @ unit.T
    excess = (gram**2).sum() - varying - varying * (varying + 2) / max(rows - 1, 1)
    return float(np.clip(excess, 0, width * width))


def _add(moments: Moments, membership: Moments, scores: Floats, members: Ints, chunk_size: int) -> None:
    moments.add(scores, members, chunk_size)
    belongs = members[:, None] == np.arange(len(moments.sums))
    membership.add(np.hstack([scores[:, :1], belongs]), np.zeros_like(members), chunk_size)
