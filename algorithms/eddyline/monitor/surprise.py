"""The stream's two-sample tests. Each gives a surprise, -log p, for the gap between two tallies.

A tally has a row for each concept: the sums of its rows' scores, then its count of missing values
in each feature. The tests must hold at p = 1e-8, so each allows for serial correlation, for skew,
and for the error in both samples and in the estimate of their variance.
"""

import math
from typing import NamedTuple

import numpy as np

from eddyline.arrays import Floats, Mask
from eddyline.compiled import kernel, step
from eddyline.icd3.ellipsoids import SHELLS

SHIFT, SPREAD, STRAYS, SHARE = range(4)
TESTS = 4

# Chance never shrinks below this share of a score's spread, or of a rate, however many rows there
# are. Real streams wobble, and a change of a few hundredths is nothing to page on.
WOBBLE = 0.03


class Noise(NamedTuple):
    """How scores vary by chance. The first five are per concept and score, as in `Variation`."""

    variance: Floats
    third_moment: Floats
    memory: Floats
    freedom: Floats
    wander: Floats
    coupling: Floats  # per concept: the sum of squared correlations between its features
    mix_memory: Floats  # of each concept's share, then of each feature's missing rate
    mix_freedom: Floats
    mix_wander: Floats


@kernel
def normal_surprise(squared: float) -> float:
    """Of a standard normal this far from zero, squared, on either side."""
    return 0.5 * (squared + math.log1p(squared * math.pi / 2))


@kernel
def chi_square_surprise(value: float, freedom: float) -> float:
    if not value > freedom > 0:
        return 0.0
    return normal_surprise(max(value - freedom - freedom * math.log(value / freedom), 0.0))


@step
def _student(squared: float, freedom: float) -> float:
    """Turn Student's t, squared, into the normal deviate that is as rare."""
    ratio = squared / freedom
    if 0 < ratio < 0.01:  # as most are, and there the series is right to seven digits
        return squared * (1 - ratio * (1 / 2 - ratio * (1 / 3)))
    return freedom * math.log1p(ratio) if squared > 0 else 0.0


@step
def _mean_gap(a: Floats, b: Floats, noise: Noise, c: int, score: int) -> float:
    """The squared normal deviate of the gap between a score's two means."""
    per_a, per_b = 1 / a[c, 0], 1 / b[c, 0]
    gap = a[c, score] * per_a - b[c, score] * per_b
    variance = noise.variance[c, score]
    # Bernstein's correction: a mean of few rows strays further on the side of its long tail.
    skewed = (
        variance + max(gap * noise.third_moment[c, score], 0.0) / (3 * variance) + 0.05 * abs(gap) * variance
    )
    chance = skewed * noise.memory[c, score] * (per_a + per_b) + variance * (
        WOBBLE**2 + noise.wander[c, score]
    )
    chance += (2 * per_b) ** 2  # the rows that a descriptor was fitted to look a little too tight
    return _student(gap * gap / chance, noise.freedom[c, score])


@step
def _deviance(count: float, expected: float) -> float:
    return 2 * count * math.log(count / expected) if count > 0 and expected > 0 else 0.0


@kernel
def rate_surprise(
    hits: float, rows: float, usual: float, of: float, memory: float, freedom: float, wander: float
) -> float:
    """A G-test of two rates: positive when the first is the higher."""
    if rows < 1 or of < 1:
        return 0.0
    rate = (hits + usual) / (rows + of)
    deviance = _deviance(hits, rows * rate) + _deviance(rows - hits, rows * (1 - rate))
    deviance += _deviance(usual, of * rate) + _deviance(of - usual, of * (1 - rate))
    dispersion = memory + ((2 * WOBBLE) ** 2 * abs(rate * (1 - rate)) + wander) * rows * of / (rows + of)
    return math.copysign(normal_surprise(_student(deviance / dispersion, freedom)), hits / rows - rate)


@step
def _shift_surprise(a: Floats, b: Floats, noise: Noise, c: int, watched: Mask) -> float:
    """The stronger of two tests: one feature moved, or all of them moved a little."""
    width, largest, total = len(watched), 0.0, 0.0
    for j in range(width):
        squared = _mean_gap(a, b, noise, c, 1 + j) if watched[j] else 0.0
        largest, total = max(largest, squared), total + squared
    # The sum is bounded by a scaled chi-square, whose scale bounds the correlations' top eigenvalue.
    scale = 1 + math.sqrt(noise.coupling[c])
    freedom = (width + noise.coupling[c]) / scale**2
    # Among few rows, one odd row can raise many features at once.
    together = chi_square_surprise(freedom + (total - width) / (scale * (1 + 8 / a[c, 0])), freedom)
    return max(normal_surprise(largest) - math.log(width), together) - math.log(2)


@step
def _spread_surprise(a: Floats, b: Floats, noise: Noise, c: int, watched: Mask) -> float:
    width, largest, all_watched = len(watched), 0.0, True
    for j in range(width):
        all_watched &= watched[j]
        if watched[j]:
            largest = max(largest, _mean_gap(a, b, noise, c, 1 + width + j))
    together = normal_surprise(_mean_gap(a, b, noise, c, 1 + 2 * width)) if all_watched else 0.0
    return max(normal_surprise(largest) - math.log(width), together) - math.log(2)


@step
def _stray_surprise(a: Floats, b: Floats, noise: Noise, c: int) -> float:
    """More rows than usual lie outside one of the ellipsoids."""
    largest, scores = 0.0, noise.memory.shape[1]
    for s in range(scores - SHELLS, scores):
        found = rate_surprise(
            a[c, s], a[c, 0], b[c, s], b[c, 0], noise.memory[c, s], noise.freedom[c, s], noise.wander[c, s]
        )
        largest = max(largest, found)
    # A small concept has too few rows to show that the farthest shell is rare. The whole stream has enough.
    last = scores - 1
    if a[c, last] * b[c, 0] > 4 * b[c, last] * a[c, 0]:
        rows = usual = of = 0.0
        for other in range(len(a)):
            rows, usual, of = rows + a[other, 0], usual + b[other, last], of + b[other, 0]
        memory = noise.memory[c, last]
        largest = max(largest, rate_surprise(a[c, last], rows, usual, of, memory, max(of / memory, 1.0), 0.0))
    return largest - math.log(SHELLS / 2)


@step
def compare(a: Floats, b: Floats, noise: Noise, watched: Mask, peers: Mask, out: Floats) -> None:
    """Fill in each concept's four surprises. Its share is judged among the concepts marked as peers."""
    peers_a = peers_b = 0.0
    for c in range(len(a)):
        peers_a, peers_b = peers_a + peers[c] * a[c, 0], peers_b + peers[c] * b[c, 0]
    for c in range(len(a)):
        if a[c, 0] >= 1 and b[c, 0] >= 1:
            # No split of the rows is rarer than one in the number of ways to split them.
            most = math.lgamma(a[c, 0] + b[c, 0] + 1) - math.lgamma(a[c, 0] + 1) - math.lgamma(b[c, 0] + 1)
            out[c, SHIFT] = min(_shift_surprise(a, b, noise, c, watched), most)
            out[c, SPREAD] = min(_spread_surprise(a, b, noise, c, watched), most)
            out[c, STRAYS] = _stray_surprise(a, b, noise, c)
        rows, of = peers_a + (1 - peers[c]) * a[c, 0], peers_b + (1 - peers[c]) * b[c, 0]
        out[c, SHARE] = abs(
            rate_surprise(
                a[c, 0], rows, b[c, 0], of, noise.mix_memory[c], noise.mix_freedom[c], noise.mix_wander[c]
            )
        )


@step
def compare_missing(a: Floats, b: Floats, noise: Noise, out: Floats) -> None:
    """Fill in the surprise at a rise in each feature's missing rate."""
    count, first = noise.memory.shape
    for j in range(len(out)):
        hits = rows = usual = of = 0.0
        for c in range(count):
            hits, rows = hits + a[c, first + j], rows + a[c, 0]
            usual, of = usual + b[c, first + j], of + b[c, 0]
        if hits > 0:
            memory, freedom = noise.mix_memory[count + j], noise.mix_freedom[count + j]
            out[j] = rate_surprise(
                hits, rows, usual, of, memory, freedom, noise.mix_wander[count + j]
            ) - math.log(len(out))


@kernel
def scan(
    windows: Floats, usual: Floats, watched: Mask, present: Mask, peers: Mask, *parts: Floats
) -> tuple[Floats, Floats, float]:
    """Both comparisons, for each of several tallies, and the largest of all those surprises.

    `parts` are those of a `Noise`, which takes longer to pass whole than a small scan does to run.
    """
    concepts, missing = np.zeros((len(windows), len(usual), TESTS)), np.zeros((len(windows), len(watched)))
    noise, tested, is_filled = Noise(*parts), present.copy(), False
    for j in range(len(watched)):
        tested[j], is_filled = present[j] & watched[j], is_filled | (not watched[j])
    largest = -math.inf
    for w in range(len(windows)):
        compare(windows[w], usual, noise, tested, peers, concepts[w])
        compare_missing(windows[w], usual, noise, missing[w])
        for c in range(len(usual)):
            for test in range(TESTS):
                if is_filled and test >= STRAYS:
                    concepts[w, c, test] = 0  # a filled value can send a row astray, or to another concept
                largest = max(largest, concepts[w, c, test])
        for j in range(len(watched)):
            largest = max(largest, missing[w, j])
    return concepts, missing, largest
