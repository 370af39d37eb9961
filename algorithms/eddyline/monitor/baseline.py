"""What the scores look like when nothing is wrong: their means, and how far a mean strays by chance."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.compiled import summing_kernel
from eddyline.icd3 import snapshot
from eddyline.icd3.ellipsoids import lag_one_time
from eddyline.icd3.prototypes import group_sums

WANDER = 0.3  # of a chunk's slow variance
BLOCKS = 8  # in a chunk


class Variation(NamedTuple):
    """For each group and score."""

    variance: Floats
    third_moment: Floats
    memory: Floats  # how many successive rows are worth one independent row
    freedom: Floats  # the degrees of freedom behind these estimates
    wander: Floats  # the share of the variance that no number of rows averages away


@dataclass
class Moments:
    """Running sums of scores, for each group of rows. The first score is always 1."""

    powers: Floats  # the scores, their squares, their cubes, and their squared steps from row to row
    batches: Floats  # for blocks, then chunks: a batch's sum squared, times its count, and the batches

    @classmethod
    def empty(cls, groups: int, scores: int) -> Self:
        return cls(np.zeros((4, groups, scores)), np.zeros((2, 3, groups, scores)))

    @property
    def sums(self) -> Floats:
        sums: Floats = self.powers[0]
        return sums

    def add(self, scores: Floats, groups: Ints, chunk_size: int) -> None:
        """Take in successive rows."""
        count, powers = len(self.sums), np.zeros_like(self.powers)
        _add_powers(scores, groups, np.full(count, -1), powers)
        rows = powers[0, :, :1]
        powers[3] *= rows / np.maximum(rows - 1, 1)  # as if a group's first row had a step too
        self.powers += powers
        chunks = max(1, round(len(scores) / chunk_size))
        block = np.arange(len(scores)) * (chunks * BLOCKS) // len(scores)
        blocks = group_sums(scores, block * count + groups, chunks * BLOCKS * count)
        blocks = blocks.reshape(chunks, BLOCKS, count, -1)
        for scale, sums in enumerate((blocks.reshape(chunks * BLOCKS, count, -1), blocks.sum(axis=1))):
            self.batches[scale, 0] += (sums * sums).sum(axis=0)
            self.batches[scale, 1] += (sums * sums[..., :1]).sum(axis=0)
            self.batches[scale, 2] += (sums[..., :1] > 0).sum(axis=0)

    def variation(self) -> Variation:
        rows = np.maximum(self.sums[:, :1], 1)
        mean, square, cube, squared_step = self.powers / rows
        variance = np.maximum(square - mean**2, 0)
        memory = lag_one_time(variance, squared_step)
        freedom, slow = rows / (2 * memory - 1), np.zeros_like(memory)
        # Lag 1 misses a slow swing under fast noise. The sums of blocks and chunks show it.
        for squares, products, batches in self.batches:
            scatter = squares - 2 * mean * products + mean**2 * squares[:, :1]
            seen = scatter / (np.maximum(rows - squares[:, :1] / rows, 1) * (variance + 1e-9))
            spare = np.maximum(batches - 1, 1)
            beyond_chance = seen > memory * (1 + 2.5 * np.sqrt(2 / spare))
            freedom = np.where(beyond_chance, np.minimum(freedom, spare), freedom)
            slow += np.where(beyond_chance, seen - memory, 0)
            trust = np.where(beyond_chance, 1, spare / (spare + 30))
            memory = memory + trust * np.maximum(seen - memory, 0)
        # A swing that outlasts a block may well outlast every window.
        wander = WANDER * slow * np.maximum(self.batches[1, 2], 1) / rows
        return Variation(
            variance, cube - 3 * mean * variance - mean**3, memory, np.maximum(freedom, 1), wander
        )

    @classmethod
    def from_state(cls, state: snapshot.State, groups: int, scores: int) -> Self:
        return cls(
            snapshot.array(state, "powers", np.float64, (4, groups, scores), -1e18, 1e18),
            snapshot.array(state, "batches", np.float64, (2, 3, groups, scores), -1e30, 1e30),
        )


def coupling(offsets: Floats) -> float:
    """The sum of the squared correlations between different features, less what chance may add to it."""
    rows, width = offsets.shape
    centred = offsets - np.ones(rows) @ offsets / max(rows, 1)
    norms = np.sqrt(np.einsum("ij,ij->j", centred, centred))
    unit, varying = centred / np.where(norms > 1e-9, norms, np.inf), np.count_nonzero(norms > 1e-9)
    gram = unit.T @ unit if varying < rows else unit @ unit.T
    excess = (gram**2).sum() - varying - varying * (varying + 2) / max(rows - 1, 1)
    return float(np.clip(excess, 0, width * width))


@summing_kernel
def _add_powers(scores: Floats, groups: Ints, latest: Ints, powers: Floats) -> None:
    """`latest` is scratch, for each group's latest row, and starts at -1."""
    for row in range(len(scores)):
        group = groups[row]
        now, before = scores[row], scores[row if latest[group] < 0 else latest[group]]
        sums, squares, cubes, steps = powers[0, group], powers[1, group], powers[2, group], powers[3, group]
        for j in range(len(now)):
            sums[j] += now[j]
            squares[j] += now[j] ** 2
            cubes[j] += now[j] ** 3
            steps[j] += (now[j] - before[j]) ** 2
        latest[group] = row
