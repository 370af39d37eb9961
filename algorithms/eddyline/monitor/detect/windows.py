"""The sums of the latest chunks, which add up into the windows that are tested."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.compiled import kernel
from eddyline.monitor.recent import Rows
from eddyline.storage import MAX_COUNT, Array, Bounds, Count

LENGTHS = (1, 2, 4, 8, 16)  # in chunks
LONGEST = LENGTHS[-1]
# A sum of even one row's scores varies by about 1, so steps of this size lose nothing that a test could see.
STEP = 1 / 16


@dataclass
class Windows:
    chunks: Annotated[Floats, Array(LONGEST, "concepts", "scores", low=-1e18, high=1e18)]  # newest first
    first_seqs: Annotated[Ints, Array(LONGEST, low=0, high=MAX_COUNT)]
    first_times: Annotated[Floats, Array(LONGEST)]
    filled: Annotated[int, Bounds(0, LONGEST)]
    skip_before: Count  # earlier rows were in an episode that has ended

    @classmethod
    def empty(cls, shape: tuple[int, ...], next_seq: int) -> Self:
        return cls(np.zeros((LONGEST, *shape)), np.full(LONGEST, next_seq), np.full(LONGEST, np.nan), 0, 0)

    def open_chunk(self, rows: Rows) -> Floats:
        """Make room for a chunk, and return its sums, to which the scores have yet to be added."""
        _shift(self.chunks, self.first_seqs, self.first_times, rows.first_seq, rows.times[0])
        self.filled = min(self.filled + 1, LONGEST)
        sums: Floats = self.chunks[0]
        return sums

    def round_chunk(self, scores: slice) -> None:
        """Round some of the newest chunk's sums, so that a snapshot can pack them."""
        sums = self.chunks[0, :, scores]
        sums[:] = np.rint(sums / STEP) * STEP + 0.0  # the sum turns -0 into 0

    def sums(self) -> Floats:
        """Of each window."""
        return _add_up(self.chunks)

    def start(self, length: int) -> tuple[int, float]:
        """The first seq and time of the window of so many chunks."""
        oldest = max(min(length, self.filled) - 1, 0)
        return int(self.first_seqs[oldest]), float(self.first_times[oldest])

    def keep(self, chunks: int) -> None:
        """Forget the older ones, or a change that has ended would be found again in them."""
        self.chunks[chunks:], self.filled = 0, min(self.filled, chunks)


@kernel
def _shift(chunks: Floats, first_seqs: Ints, first_times: Floats, first_seq: int, time: float) -> None:
    flat = chunks.reshape(LONGEST, chunks.size // LONGEST)
    for age in range(LONGEST - 1, 0, -1):
        older, newer = flat[age], flat[age - 1]
        for k in range(len(older)):
            older[k] = newer[k]
        first_seqs[age], first_times[age] = first_seqs[age - 1], first_times[age - 1]
    flat[0], first_seqs[0], first_times[0] = 0, first_seq, time


@kernel
def _add_up(chunks: Floats) -> Floats:
    flat = chunks.reshape(LONGEST, chunks.size // LONGEST)
    sums, total, w = np.empty((len(LENGTHS), flat.shape[1])), np.zeros(flat.shape[1]), 0
    for age in range(LONGEST):
        for k in range(len(total)):
            total[k] += flat[age, k]
        if age + 1 == LENGTHS[w]:
            for k in range(len(total)):
                sums[w, k] = total[k]
            w += 1
    return sums.reshape(len(LENGTHS), chunks.shape[1], chunks.shape[2])
