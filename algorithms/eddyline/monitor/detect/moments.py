"""Running sums of scores, from which come their means and how far a mean strays by chance."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.compiled import summing_kernel
from eddyline.icd3.ellipsoids import lag_one_time
from eddyline.icd3.prototypes import group_sums
from eddyline.storage import Array

BATCHES_PER_CHUNK = 8
# Batch sums show more than lag 1 does only if they vary this many standard errors beyond it.
BEYOND_CHANCE = 2.5
# Short of that, their estimate gets half its weight at this many batches.
HALF_TRUST_BATCHES = 30
# This share of the variance that is slower than a batch is taken to be slower than any window.
WANDER = 0.3

_SUMS = Annotated[Floats, Array("groups", "scores", low=-1e18, high=1e18)]
_BATCH_SUMS = Annotated[Floats, Array(2, "groups", "scores", low=-1e30, high=1e30)]


class Variation(NamedTuple):
    """For each group and score."""

    variance: Floats
    third_moment: Floats
    correlation_time: Floats  # how many successive rows are worth one independent row
    freedom: Floats  # the degrees of freedom behind these estimates
    wander: Floats  # the share of the variance that no number of rows averages away


@dataclass
class Moments:
    """For each group of rows. The first score is always 1, so its sum counts the rows."""

    sums: _SUMS
    squares: _SUMS
    cubes: _SUMS
    squared_steps: _SUMS  # from one of the group's rows to the next
    # Over batches of an eighth of a chunk, and then over whole chunks:
    batch_squares: _BATCH_SUMS  # of each batch's sum
    batch_products: _BATCH_SUMS  # of its sum and its count
    batches: _BATCH_SUMS

    @classmethod
    def empty(cls, groups: int, scores: int) -> Self:
        return cls(
            *(np.zeros((groups, scores)) for _ in range(4)),
            *(np.zeros((2, groups, scores)) for _ in range(3)),
        )

    def add(self, scores: Floats, groups: Ints, chunk_size: int) -> None:
        """Take in successive rows."""
        count = len(self.sums)
        sums, steps = np.zeros_like(self.sums), np.zeros_like(self.sums)
        _add_powers(scores, groups, np.full(count, -1), (sums, self.squares, self.cubes, steps))
        self.sums += sums
        # As if a group's first row had a step too.
        self.squared_steps += steps * sums[:, :1] / np.maximum(sums[:, :1] - 1, 1)
        chunks = max(1, round(len(scores) / chunk_size))
        batch = np.arange(len(scores)) * (chunks * BATCHES_PER_CHUNK) // len(scores)
        batches = group_sums(scores, batch * count + groups, chunks * BATCHES_PER_CHUNK * count)
        batches = batches.reshape(chunks, BATCHES_PER_CHUNK, count, -1)
        for scale, totals in enumerate((batches.reshape(-1, *sums.shape), batches.sum(axis=1))):
            self.batch_squares[scale] += (totals * totals).sum(axis=0)
            self.batch_products[scale] += (totals * totals[..., :1]).sum(axis=0)
            self.batches[scale] += (totals[..., :1] > 0).sum(axis=0)

    def variation(self) -> Variation:
        rows = np.maximum(self.sums[:, :1], 1)
        mean = self.sums / rows
        variance = np.maximum(self.squares / rows - mean**2, 0)
        time = lag_one_time(variance, self.squared_steps / rows)
        freedom, slow = rows / (2 * time - 1), np.zeros_like(time)
        # Lag 1 misses a slow swing under fast noise. The sums of batches show it.
        for squares, products, batches in zip(
            self.batch_squares, self.batch_products, self.batches, strict=True
        ):
            scatter = squares - 2 * mean * products + mean**2 * squares[:, :1]
            seen = scatter / (np.maximum(rows - squares[:, :1] / rows, 1) * (variance + 1e-9))
            spare = np.maximum(batches - 1, 1)
            beyond_chance = seen > time * (1 + BEYOND_CHANCE * np.sqrt(2 / spare))
            freedom = np.where(beyond_chance, np.minimum(freedom, spare), freedom)
            slow += np.where(beyond_chance, seen - time, 0)
            trust = np.where(beyond_chance, 1, spare / (spare + HALF_TRUST_BATCHES))
            time = time + trust * np.maximum(seen - time, 0)
        wander = WANDER * slow * np.maximum(self.batches[1], 1) / rows
        third_moment = self.cubes / rows - 3 * mean * variance - mean**3
        return Variation(variance, third_moment, time, np.maximum(freedom, 1), wander)


@summing_kernel
def _add_powers(
    scores: Floats, groups: Ints, latest: Ints, out: tuple[Floats, Floats, Floats, Floats]
) -> None:
    """`latest` is scratch, for each group's latest row, and starts at -1."""
    for row in range(len(scores)):
        group = groups[row]
        now, before = scores[row], scores[row if latest[group] < 0 else latest[group]]
        sums, squares, cubes, steps = out[0][group], out[1][group], out[2][group], out[3][group]
        for j in range(len(now)):
            sums[j] += now[j]
            squares[j] += now[j] ** 2
            cubes[j] += now[j] ** 3
            steps[j] += (now[j] - before[j]) ** 2
        latest[group] = row
