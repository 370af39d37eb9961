"""The default variant's statistics: a baseline, the tallies of the latest chunks, and tests between them."""

from typing import NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats, Ints, Mask
from eddyline.compiled import kernel
from eddyline.icd3 import snapshot
from eddyline.icd3.ellipsoids import SHELLS, SLOW, Columns
from eddyline.monitor.baseline import Moments, coupling
from eddyline.monitor.episodes import Window
from eddyline.monitor.surprise import Noise, scan

WINDOWS = (1, 2, 4, 8, 16)  # in chunks
HISTORY = WINDOWS[-1]
MOSTLY = 0.5  # the missing rate from which a feature is not watched
_IN_WINDOW = (np.arange(HISTORY) < np.array(WINDOWS)[:, None]).astype(np.float64)

# A rare value that the baseline has hardly seen must not look impossible, so no score is taken to
# vary much less than it would for a Gaussian.
LEAST_OFFSET_VARIANCE = 0.9
LEAST_SIZE_VARIANCE = 0.35
# Rows this far out do not come from a slow swing, so they count almost one by one.
FARTHEST_MEMORY = 6.0


class Surprises(NamedTuple):
    """For each of several tallies."""

    concepts: Floats  # by concept and test
    missing: Floats  # by feature
    largest: float


class Tallies:
    def __init__(
        self, shapes: Moments, mix: Moments, couplings: Floats, history: Floats, starts: Floats
    ) -> None:
        self.shapes = shapes  # each concept's scores
        self.mix = mix  # over the whole stream: which concept a row is in, and which features it lacks
        self.couplings = couplings
        self.history = history  # newest first
        self.starts = starts  # the first seq and the first time of each of those chunks
        self.width = history.shape[2] - shapes.sums.shape[1]
        self.columns = Columns(self.width)
        self._refresh()

    @classmethod
    def learn(
        cls, scores: Floats, members: Ints, missing: Mask, count: int, chunk_size: int, next_seq: int
    ) -> Self:
        width = missing.shape[1]
        offsets = scores[:, Columns(width).offsets]
        couplings = np.array([coupling(offsets[members == concept]) for concept in range(count)])
        shapes, mix = Moments.empty(count, scores.shape[1]), Moments.empty(1, 1 + count + width)
        _absorb(shapes, mix, scores, members, missing, chunk_size)
        history = np.zeros((HISTORY, count, scores.shape[1] + width))
        return cls(shapes, mix, couplings, history, np.tile([next_seq, np.nan], (HISTORY, 1)))

    def absorb(self, scores: Floats, members: Ints, missing: Mask, chunk_size: int) -> None:
        """Add rows to the baseline."""
        _absorb(self.shapes, self.mix, scores, members, missing, chunk_size)
        self._refresh()

    def open_chunk(self, members: Ints, missing: Mask, first_seq: int, time: float) -> Floats:
        """Add a chunk to the history, and return its tally, to which the scores have yet to be added."""
        _open_chunk(self.history, self.starts, members, missing, first_seq, time)
        tally: Floats = self.history[0]
        return tally

    def windows(self) -> Floats:
        """The tally of each window."""
        return (_IN_WINDOW @ self.history.reshape(HISTORY, -1)).reshape(len(WINDOWS), *self.usual.shape)

    def window(self, chunks: int) -> Window:
        """What an event says of the latest chunks."""
        tally, (first_seq, start) = self.history[:chunks].sum(axis=0), self.starts[chunks - 1]
        counts = self.usual[:, 0], tally[:, 0], tally[:, self.columns.outside]
        return Window(int(first_seq), float(start), *(column.tolist() for column in counts))

    def compare(self, tallies: Floats, other: Floats, watched: Mask, peers: Mask) -> Surprises:
        noise = self.noise if other is self.usual else self._noise_around(other)
        return Surprises(*scan(tallies, other, watched, self.present, peers, *noise))

    def overwrite(self, concepts: list[int], features: list[int], normal: Floats) -> None:
        """Make the history look normal where an episode has ended, so that it is not found again."""
        others = np.ones(len(normal), np.bool_)
        others[concepts] = False
        basis = others if normal[others, 0].sum() >= 1 else np.ones_like(others)
        scale = self.history[:, basis, 0].sum(axis=1) / max(normal[basis, 0].sum(), 1)
        self.history[:, concepts, : -self.width] = scale[:, None, None] * normal[concepts, : -self.width]
        for feature in features:
            column = feature - self.width
            self.history[:, :, column] = (
                self.history[:, :, 0] * normal[:, column].sum() / max(normal[:, 0].sum(), 1)
            )

    def _noise_around(self, tally: Floats) -> Noise:
        """A concept that has widened is noisier than the baseline says."""
        return self.noise._replace(variance=_widened(self.noise.variance, tally, self.usual, self.width))

    def _refresh(self) -> None:
        count, rows = len(self.couplings), np.maximum(self.shapes.sums[:, :1], 0)
        self.rows = float(rows.sum())
        self.missing_rates = np.clip(self.mix.sums[0, 1 + count :] / max(self.mix.sums[0, 0], 1), 0, 1)
        self.present = self.missing_rates < MOSTLY  # the rest are mostly filling
        self.lacks_features = not self.present.all()
        self.usual = np.hstack([self.shapes.sums, rows * self.missing_rates])
        self.noise = _noise(self.shapes, self.mix, self.couplings, self.columns)
        memories = self.noise.memory[:, self.columns.offsets].mean(axis=1, keepdims=True)
        self.memory = max(float((rows * memories).sum()) / max(self.rows, 1), 1)  # the stream's typical one
        self.is_slow = self.memory > SLOW

    def state(self) -> snapshot.State:
        return {
            "shapes": vars(self.shapes),
            "mix": vars(self.mix),
            "couplings": self.couplings,
            "history": self.history,
            "starts": self.starts,
        }

    @classmethod
    def from_state(cls, state: snapshot.State, count: int, width: int, chunk_start: int) -> Self:
        starts = snapshot.array(state, "starts", np.float64, (HISTORY, 2))
        snapshot.require(
            ((starts[:, 0] >= 0) & (starts[:, 0] <= chunk_start)).all(), "a chunk starts out of range"
        )
        scores = Columns(width).outside + SHELLS
        return cls(
            Moments.from_state(state["shapes"], count, scores),
            Moments.from_state(state["mix"], 1, 1 + count + width),
            snapshot.array(state, "couplings", np.float64, (count,), 0, width * width),
            snapshot.array(state, "history", np.float64, (HISTORY, count, scores + width), -1e18, 1e18),
            starts,
        )


@kernel
def _open_chunk(
    history: Floats, starts: Floats, members: Ints, missing: Mask, first_seq: int, time: float
) -> None:
    flat = history.reshape(HISTORY, history.size // HISTORY)
    for age in range(HISTORY - 1, 0, -1):
        older, newer = flat[age], flat[age - 1]
        for k in range(len(older)):
            older[k] = newer[k]
        starts[age, 0], starts[age, 1] = starts[age - 1, 0], starts[age - 1, 1]
    flat[0], starts[0, 0], starts[0, 1] = 0, first_seq, time
    lacking, flags = 0, missing.reshape(missing.size)
    for k in range(len(flags)):
        lacking += flags[k]
    for row in range(len(members) if lacking else 0):
        counts = history[0, members[row], -missing.shape[1] :]
        for j in range(len(counts)):
            counts[j] += missing[row, j]


@kernel
def _widened(variance: Floats, tally: Floats, usual: Floats, width: int) -> Floats:
    variance, mean_size = variance.copy(), 1 + 2 * width
    for c in range(len(variance)):
        rows, of, total = max(tally[c, 0], 1.0), max(usual[c, 0], 1.0), 0.0
        for offset in range(1, 1 + width):
            # For a Gaussian, the mean square is π/2 times the squared mean size.
            now = np.pi / 2 * (tally[c, offset + width] / rows) ** 2 - (tally[c, offset] / rows) ** 2
            usually = np.pi / 2 * (usual[c, offset + width] / of) ** 2 - (usual[c, offset] / of) ** 2
            factor = max(now / max(usually, 1.0), 1.0)
            variance[c, offset] *= factor
            variance[c, offset + width] *= factor
            total += factor
        # If only some rows have changed, they raise all their features' sizes together.
        together = 2 * abs(tally[c, mean_size] / rows - usual[c, mean_size] / of)
        variance[c, mean_size] = variance[c, mean_size] * (total / width) + together
    return variance


def _absorb(
    shapes: Moments, mix: Moments, scores: Floats, members: Ints, missing: Mask, chunk_size: int
) -> None:
    shapes.add(scores, members, chunk_size)
    membership = members[:, None] == np.arange(len(shapes.sums))
    mix.add(np.hstack([scores[:, :1], membership, missing]), np.zeros_like(members), chunk_size)


def _noise(shapes: Moments, mix: Moments, couplings: Floats, columns: Columns) -> Noise:
    variance, third_moment, memory, freedom, wander = shapes.variation()
    offsets, sizes = columns.offsets, columns.sizes
    width = offsets.stop - offsets.start
    variance[:, offsets] = np.maximum(variance[:, offsets], LEAST_OFFSET_VARIANCE)
    variance[:, sizes] = np.maximum(variance[:, sizes], LEAST_SIZE_VARIANCE)
    variance[:, columns.mean_size] = np.maximum(variance[:, columns.mean_size], LEAST_SIZE_VARIANCE / width)
    # A spread or a count of outliers forgets faster than the mean does, but not in its rare excursions.
    slowest = memory[:, offsets].max(axis=1, keepdims=True)
    typical = memory[:, offsets].mean(axis=1, keepdims=True)
    memory[:, sizes] = np.maximum(memory[:, sizes], memory[:, offsets])
    rest = np.hstack(
        [typical, *[np.maximum(typical, slowest / 2)] * (SHELLS - 1), np.minimum(typical, FARTHEST_MEMORY)]
    )
    memory[:, columns.mean_size :] = np.maximum(memory[:, columns.mean_size :], rest)
    # Features that swing slowly may swing together, however little their rows correlate.
    slow = np.maximum(1 - 1.5 / memory[:, offsets], 0)
    together = slow.sum(axis=1) ** 2 - (slow**2).sum(axis=1)
    of_mix = (part[0, 1:].copy() for part in mix.variation()[2:])
    return Noise(variance, third_moment, memory, freedom, wander, np.maximum(couplings, together), *of_mix)
