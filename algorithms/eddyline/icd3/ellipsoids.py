"""The default descriptor: nested ellipsoids around each concept, and the scores that a row gets from them."""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.compiled import kernel, step, summing_kernel
from eddyline.icd3.prototypes import squared_distance
from eddyline.icd3.scaling import FARTHEST, WIDE, winsorize
from eddyline.storage import Array, require

# Each ellipsoid's radius: the median's, plus this many times the step from there to the 90th percentile.
# The first is the boundary that θ is counted against. Rows beyond the second are called outliers.
SHELL_STEPS = np.array([1.0, 2.5, 5.0, 10.0])
SHELLS = len(SHELL_STEPS)
CLIP = 3.0
LEAST_SPREAD = 0.01

FOLDS = 4
BLOCK = 128  # rows whose radii are found together
SLOW = 3.0  # the correlation time, in rows, from which a stream counts as slowly varying


@dataclass(frozen=True)
class Ellipsoids:
    """One entry per concept, in scaled units."""

    centre: Annotated[Floats, Array("concepts", "features", low=-2 * FARTHEST, high=2 * FARTHEST)]
    spread: Annotated[Floats, Array("concepts", "features", low=LEAST_SPREAD, high=4 * FARTHEST)]
    whitening: Annotated[Floats, Array("concepts", "side", "side", low=-1e6, high=1e6)]  # empty for wide rows
    shells: Annotated[Floats, Array("concepts", SHELLS, low=0, high=1e18)]

    def check_loaded(self) -> None:
        require(self.whitening.shape[1] in (0, self.centre.shape[1]), "a whitening has the wrong size")

    @classmethod
    def fit(cls, Z: Floats, concepts: Ints, count: int) -> tuple[Self, Floats]:
        """Also returns each row's radius under a fit that left it out, as a later row's would be."""
        radii = np.zeros(len(Z))
        parts = []
        for concept in range(count):
            # Rounding can leave a concept with no rows; it then describes them all.
            members = concepts == concept
            rows = Z[members] if members.any() else Z
            # The folds are stretches of time, because a sensor's neighbouring rows are nearly copies.
            folds = np.arange(len(rows)) * FOLDS // len(rows)
            fits = _gaussians(winsorize(rows), folds)
            held_out = _radii(rows, folds, *fits)
            radii[members] = held_out[: members.sum()]
            median, high = np.sort(held_out)[[len(rows) // 2, len(rows) * 9 // 10]]
            parts.append((*(fit[-1] for fit in fits), median + SHELL_STEPS * max(high - median, 0.8)))
        return cls(*(np.array(part) for part in zip(*parts, strict=True))), radii

    def radii(self, Z: Floats, concepts: Ints) -> Floats:
        """Each row's Mahalanobis distance from its concept's centre."""
        return _radii(Z, concepts, self.centre, self.spread, self.whitening)

    def place(self, Z: Floats, concepts: Ints) -> tuple[Ints, Floats]:
        """Each row's concept and radius, once rows well outside their own have gone to one that fits better.

        A large concept's prototypes reach far out, and would take the rows of a small neighbour that moved.
        """
        concepts, radii = concepts.copy(), self.radii(Z, concepts)
        _rehome(Z, concepts, radii, self.centre, self.spread, self.whitening, self.shells)
        return concepts, radii

    def scores(self, Z: Floats, concepts: Ints, radii: Floats) -> Floats:
        """Bounded scores whose means show a drift, in the columns that `Columns` names."""
        scores = np.zeros((len(Z), 2 * Z.shape[1] + 2 + SHELLS))
        _add_scores(Z, concepts, radii, self.centre, self.spread, self.shells, np.arange(len(Z)), scores)
        return scores

    def tally(self, Z: Floats, concepts: Ints, radii: Floats, sums: Floats) -> None:
        """Add the rows' scores to their concepts' rows of `sums`."""
        _add_scores(Z, concepts, radii, self.centre, self.spread, self.shells, concepts, sums)

    def depth(self, concepts: Ints, radii: Floats) -> Ints:
        """How many of its concept's ellipsoids each row is outside."""
        depth: Ints = (radii[:, None] > self.shells[concepts]).sum(axis=1)
        return depth


class Columns:
    """Where each score is. Column 0 is always 1, so that a sum of scores starts with its row count."""

    def __init__(self, width: int) -> None:
        self.offsets = slice(1, 1 + width)  # from the centre, in deviations, clipped
        self.sizes = slice(1 + width, 1 + 2 * width)  # the same, unsigned
        self.mean_size = 1 + 2 * width
        self.outside = 2 + 2 * width  # the first of the shells: 1 if the row is outside it


def correlation_time(Z: Floats) -> Floats:
    """How many successive rows are worth one independent row, for each feature, from lag 1."""
    if len(Z) < 2:
        return np.ones(Z.shape[1])
    sums = np.zeros((3, Z.shape[1]))
    _add_moments(np.ascontiguousarray(Z), sums)
    mean, square = sums[:2] / len(Z)
    return lag_one_time(square - mean**2, sums[2] / (len(Z) - 1))


@summing_kernel
def _add_moments(Z: Floats, sums: Floats) -> None:
    """Of the offsets from the first row, their squares, and the squared steps from row to row."""
    for row in range(1, len(Z)):
        for j in range(Z.shape[1]):
            sums[0, j] += Z[row, j] - Z[0, j]
            sums[1, j] += (Z[row, j] - Z[0, j]) ** 2
            sums[2, j] += (Z[row, j] - Z[row - 1, j]) ** 2


def lag_one_time(variance: Floats, squared_step: Floats) -> Floats:
    """(1 + ρ) / (1 - ρ), from the mean squared step, which is 2(1 - ρ) variances."""
    return np.clip(4 * variance / (squared_step + 1e-12) - 1, 1, 1e9)


def _gaussians(rows: Floats, folds: Ints) -> tuple[Floats, Floats, Floats]:
    """A centre, spread and whitening without each fold in turn, and last with every row.

    Correlations are shrunk by the share of them that sampling noise would explain.
    """
    width, origin = rows.shape[1], rows.mean(axis=0)
    offsets = rows - origin
    kept = (folds != np.arange(FOLDS + 1)[:, None]).astype(np.float64)
    counts = np.maximum(kept.sum(axis=1), 1)[:, None]
    means = kept @ offsets / counts
    spreads = np.sqrt(np.maximum(kept @ offsets**2 / counts - means**2, LEAST_SPREAD**2))
    if width > WIDE:
        return origin + means, spreads, np.zeros((FOLDS + 1, 0, 0))
    left_out = np.array([part.T @ part for part in (offsets[folds == fold] for fold in range(FOLDS + 1))])
    covariances = (left_out.sum(axis=0) - left_out) / counts[..., None] - means[..., None] * means[:, None]
    correlations = covariances / (spreads[..., None] * spreads[:, None]) * (1 - np.eye(width))
    noise = width * (width - 1) * correlation_time(rows).mean() / counts[..., None]
    shrinkage = np.clip(noise / ((correlations**2).sum(axis=(1, 2), keepdims=True) + 1e-12), 0.01, 1)
    factors = np.linalg.cholesky((1 - shrinkage) * correlations + np.eye(width))
    return origin + means, spreads, np.linalg.inv(factors).transpose(0, 2, 1).copy()


@kernel
def _radii(Z: Floats, concepts: Ints, centre: Floats, spread: Floats, whitening: Floats) -> Floats:
    radii, members = np.empty(len(Z)), np.empty(len(Z) + 1, np.int64)
    block, white, total = np.zeros((Z.shape[1], BLOCK + 8)), np.empty(BLOCK), np.empty(BLOCK)
    for c in range(len(centre)):
        count = 0
        for row in range(len(Z)):
            members[count], count = row, count + (concepts[row] == c)
        for start in range(0, count, BLOCK):
            rows = members[start : min(start + BLOCK, count)]
            for k in range(len(rows)):
                row = rows[k]
                for j in range(len(block)):
                    block[j, k] = Z[row, j]
            padded = total[: (len(rows) + 31) // 32 * 32]  # whole vectors are quicker than a remainder
            _squared_radii(block, centre[c], spread[c], whitening[c], white, padded)
            for k in range(len(rows)):
                radii[rows[k]] = math.sqrt(total[k])
    return radii


@step
def _squared_radii(
    block: Floats, centre: Floats, spread: Floats, whitening: Floats, white: Floats, total: Floats
) -> None:
    """Of a block with one feature to a row, so that each loop runs along memory."""
    for k in range(len(total)):
        total[k] = 0
    for j in range(len(block)):
        offsets, middle, unit = block[j], centre[j], spread[j]
        own = whitening[j, j] if whitening.size else 1.0
        for k in range(len(total)):
            offsets[k] = (offsets[k] - middle) * (1 / unit)
            white[k] = own * offsets[k]
        for i in range(j if whitening.size else 0):  # it is triangular
            earlier, weight = block[i], whitening[i, j]
            for k in range(len(total)):
                white[k] += weight * earlier[k]
        for k in range(len(total)):
            total[k] += white[k] * white[k]


@kernel
def _rehome(
    Z: Floats,
    concepts: Ints,
    radii: Floats,
    centre: Floats,
    spread: Floats,
    whitening: Floats,
    shells: Floats,
) -> None:
    rivals, doubts = np.empty(len(Z), np.int64), 0
    for row in range(len(Z)):
        own = rival = concepts[row]
        if 2 * radii[row] > shells[own, 0] + shells[own, 1]:
            least = squared_distance(Z[row], centre[own])
            for c in range(len(centre)):
                distance = squared_distance(Z[row], centre[c])
                if distance < least:
                    rival, least = c, distance
        rivals[row], doubts = -1 if rival == own else rival, doubts + (rival != own)
    if doubts:
        elsewhere = _radii(Z, rivals, centre, spread, whitening)
        for row in range(len(Z)):
            if rivals[row] >= 0 and elsewhere[row] < radii[row]:
                concepts[row], radii[row] = rivals[row], elsewhere[row]


@summing_kernel
def _add_scores(
    Z: Floats,
    concepts: Ints,
    radii: Floats,
    centre: Floats,
    spread: Floats,
    shells: Floats,
    groups: Ints,
    sums: Floats,
) -> None:
    """Add each row's scores to its group's row of `sums`."""
    width = Z.shape[1]
    for row in range(len(Z)):
        c, out, total = concepts[row], sums[groups[row]], 0.0
        z, middle, unit, signed, unsigned = Z[row], centre[c], spread[c], out[1:], out[1 + width :]
        for j in range(width):
            offset = min(max((z[j] - middle[j]) / unit[j], -CLIP), CLIP)
            signed[j] += offset
            unsigned[j] += abs(offset)
            total += abs(offset)
        out[0] += 1
        out[1 + 2 * width] += total / width
        for shell in range(SHELLS):
            out[2 + 2 * width + shell] += radii[row] > shells[c, shell]
