"""The cluster tests' statistics: how far windows' sums of scores lie from what is normal.

Sums have a row for each concept, in the columns that `Columns` names. What is normal is a range for each
mean, which is a single point until the stream has shown a rhythm. The tests must hold at p = 1e-8, so each
allows for serial correlation, for skew, and for the error in both samples and in their variance.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from eddyline.arrays import Floats, Mask
from eddyline.compiled import kernel, step
from eddyline.icd3.ellipsoids import SHELLS
from eddyline.icd3.significance import chi_square_tail, normal_tail, rate_test, student_to_normal

# A concept's tests: one for each feature's mean, one for each feature's spread, and then these.
JOINT_SHIFT, JOINT_SPREAD, OUTLIERS, SHARE = range(-4, 0)

# The standard error never falls below this share of a score's spread, or twice it of a rate, however many
# rows there are. Real streams wobble, and a change of a few hundredths is nothing to page on.
WOBBLE = 0.03
# Nor below this share of the normal range: a mean that has moved before will move a little farther.
RANGE_MARGIN = 0.08
# Bernstein's bound allows for the known skew. This allows for as much again that the baseline has not seen.
UNSEEN_SKEW = 0.05
# Among few rows, one odd row can raise many features at once. The joint test is halved at this many.
FEW_ROWS = 8.0
# A range grows only to within this many standard errors of a window's mean, so that noise leaves it a point.
GROWTH_ERRORS = 3.0
# A rarer rate than this may grow as fast as this one does.
MIN_GROWING_RATE = 0.02


class Noise(NamedTuple):
    """How scores vary by chance, as in `Variation`. Column 0 describes the concept's share."""

    variance: Floats
    third_moment: Floats
    correlation_time: Floats
    freedom: Floats
    wander: Floats
    coupling: Floats  # by concept: the sum of the squared correlations between its features


class Normal(NamedTuple):
    """The sums that windows are compared with, and the range of each mean. Column 0 has the share's."""

    sums: Floats
    low: Floats
    high: Floats


@step
def nearest_normal(normal: Normal, c: int, score: int, mean: float, centre: float) -> tuple[float, float]:
    """The normal mean that is nearest to this one, and the variance that the range's width adds."""
    low, high = min(normal.low[c, score], centre), max(normal.high[c, score], centre)
    return min(max(mean, low), high), (RANGE_MARGIN * (high - low)) ** 2


@step
def mean_gap(
    sums: Floats, normal: Normal, noise: Noise, c: int, score: int, inflation: float
) -> tuple[float, float]:
    """How far a score's mean lies beyond its normal range, and the variance of that by chance."""
    per_row, per_usual_row = 1 / sums[c, 0], 1 / normal.sums[c, 0]
    mean, variance = sums[c, score] * per_row, noise.variance[c, score] * inflation
    usual, margin = nearest_normal(normal, c, score, mean, normal.sums[c, score] * per_usual_row)
    gap = mean - usual
    # Bernstein's correction: a mean of few rows strays farther on the side of its long tail.
    skew = max(gap * noise.third_moment[c, score], 0.0) / (3 * variance) + UNSEEN_SKEW * abs(gap) * variance
    chance = (variance + skew) * noise.correlation_time[c, score] * (per_row + per_usual_row)
    chance += variance * (WOBBLE**2 + noise.wander[c, score]) + margin
    # The rows that a descriptor was fitted to look a little too tight.
    return gap, chance + (2 * per_usual_row) ** 2


@step
def squared_deviate(
    sums: Floats, normal: Normal, noise: Noise, c: int, score: int, inflation: float
) -> float:
    gap, chance = mean_gap(sums, normal, noise, c, score, inflation)
    return student_to_normal(gap * gap / chance, noise.freedom[c, score])


@step
def compare_rate(
    hits: float, rows: float, usual: float, of: float, normal: Normal, noise: Noise, c: int, score: int
) -> float:
    rate, margin = nearest_normal(normal, c, score, hits / rows, usual / of)
    variance = abs(rate * (1 - rate))
    wander = ((2 * WOBBLE) ** 2 * variance + noise.wander[c, score]) * variance + margin
    return rate_test(
        hits, rows, rate * of, of, noise.correlation_time[c, score], noise.freedom[c, score], wander
    )


@step
def widening(sums: Floats, normal: Normal, c: int, offset: int, size: int) -> float:
    """The ratio of a feature's variance to its usual one, if that is over 1."""
    usual = normal.sums
    # For a Gaussian, the mean square is π/2 times the squared mean size.
    now = np.pi / 2 * (sums[c, size] / sums[c, 0]) ** 2 - (sums[c, offset] / sums[c, 0]) ** 2
    before = np.pi / 2 * (usual[c, size] / usual[c, 0]) ** 2 - (usual[c, offset] / usual[c, 0]) ** 2
    return float(max(now / max(before, 1.0), 1.0))


@step
def compare_shape(sums: Floats, normal: Normal, noise: Noise, c: int, drifting: bool, out: Floats) -> None:
    width, total, rows = (len(out) - 4) // 2, 0.0, sums[c, 0]
    # No split of the rows is rarer than one in the number of ways to split them.
    most = (
        math.lgamma(rows + normal.sums[c, 0] + 1) - math.lgamma(rows + 1) - math.lgamma(normal.sums[c, 0] + 1)
    )
    for j in range(width):
        # A concept that has already widened is noisier than the baseline says.
        inflation = widening(sums, normal, c, 1 + j, 1 + width + j) if drifting else 1.0
        for test in (j, width + j):
            squared = squared_deviate(sums, normal, noise, c, 1 + test, inflation)
            total += squared if test == j else 0.0
            out[test] = min(normal_tail(squared), most) if squared > 4 else squared / 2
    # The sum is bounded by a scaled chi-square, whose scale bounds the correlations' top eigenvalue.
    scale = 1 + math.sqrt(noise.coupling[c])
    freedom = (width + noise.coupling[c]) / scale**2
    joint = chi_square_tail(freedom + (total - width) / (scale * (1 + FEW_ROWS / rows)), freedom)
    out[JOINT_SHIFT] = min(joint, most)
    out[JOINT_SPREAD] = min(normal_tail(squared_deviate(sums, normal, noise, c, 1 + 2 * width, 1.0)), most)


@step
def compare_outliers(sums: Floats, normal: Normal, noise: Noise, c: int, rows: float, of: float) -> float:
    """More rows than usual lie outside one of the ellipsoids. `rows` and `of` are the totals of both."""
    largest, last, usual = 0.0, sums.shape[1] - 1, normal.sums
    for shell in range(last + 1 - SHELLS, last + 1):
        if sums[c, shell] * usual[c, 0] > usual[c, shell] * sums[c, 0]:
            found = compare_rate(
                sums[c, shell], sums[c, 0], usual[c, shell], usual[c, 0], normal, noise, c, shell
            )
            largest = max(largest, found)
    # A small concept has too few rows to show that the farthest shell is rare. The whole stream has enough.
    if sums[c, last] > 4 * max(usual[c, last] / usual[c, 0], normal.high[c, last]) * sums[c, 0]:
        everywhere, time = 0.0, noise.correlation_time[c, last]
        for other in range(len(sums)):
            everywhere += max(usual[other, last], normal.high[other, last] * usual[other, 0])
        largest = max(largest, rate_test(sums[c, last], rows, everywhere, of, time, max(of / time, 1.0), 0.0))
    return largest


@step
def count_rows(sums: Floats) -> float:
    rows = 0.0
    for c in range(len(sums)):
        rows += sums[c, 0]
    return rows


@kernel
def compare(
    windows: Floats, normal_arrays: tuple[Any, ...], noise_arrays: tuple[Any, ...], drifting: Mask
) -> Floats:
    """The -log p of each window, concept and test, with no allowance for how many tests there are."""
    normal, noise = Normal(*normal_arrays), Noise(*noise_arrays)
    out, of = np.zeros((len(windows), len(drifting), windows.shape[2] - SHELLS + 2)), count_rows(normal.sums)
    for w in range(len(windows)):
        sums, rows = windows[w], count_rows(windows[w])
        for c in range(len(drifting) if rows >= 1 and of >= 1 else 0):
            if sums[c, 0] >= 1 and normal.sums[c, 0] >= 1:
                compare_shape(sums, normal, noise, c, drifting[c], out[w, c])
                out[w, c, OUTLIERS] = compare_outliers(sums, normal, noise, c, rows, of)
            out[w, c, SHARE] = abs(compare_rate(sums[c, 0], rows, normal.sums[c, 0], of, normal, noise, c, 0))
    return out


@kernel
def gaps(
    sums: Floats, normal_arrays: tuple[Any, ...], noise_arrays: tuple[Any, ...]
) -> tuple[Floats, Floats]:
    """How far each mean and share lies beyond its normal range, and the standard error of that."""
    normal, noise = Normal(*normal_arrays), Noise(*noise_arrays)
    beyond, errors = np.zeros(sums.shape), np.full(sums.shape, np.inf)
    fill_gaps(sums, normal, noise, beyond, errors)
    return beyond, errors


@step
def fill_gaps(sums: Floats, normal: Normal, noise: Noise, beyond: Floats, errors: Floats) -> None:
    rows, of, shells = count_rows(sums), count_rows(normal.sums), sums.shape[1] - SHELLS
    for c in range(len(sums) if rows >= 1 else 0):
        for score in range(sums.shape[1] if sums[c, 0] >= 1 and normal.sums[c, 0] >= 1 else 1):
            if 0 < score < shells:
                beyond[c, score], chance = mean_gap(sums, normal, noise, c, score, 1.0)
            else:
                count, usual_count = (rows, of) if score == 0 else (sums[c, 0], normal.sums[c, 0])
                rate = sums[c, score] / count
                usual, _ = nearest_normal(normal, c, score, rate, normal.sums[c, score] / usual_count)
                beyond[c, score] = rate - usual
                chance = max(usual * (1 - usual), 1 / count) * noise.correlation_time[c, score] / count
            errors[c, score] = math.sqrt(chance)


@kernel
def grow_ranges(
    windows: Floats, normal_arrays: tuple[Any, ...], noise_arrays: tuple[Any, ...], chosen: Mask, most: float
) -> None:
    """Stretch the chosen scores' ranges towards the windows' means.

    `most` limits each stretch, in standard deviations or in the range's own width if that is more. For a
    rate or a share it is a ratio.
    """
    normal, noise = Normal(*normal_arrays), Noise(*noise_arrays)
    shape, of = normal.sums.shape, count_rows(normal.sums)
    beyond, errors, wanted = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    for w in range(len(windows)):
        beyond[:] = 0
        fill_gaps(windows[w], normal, noise, beyond, errors)
        for c in range(shape[0]):
            for score in range(shape[1]):
                size = abs(beyond[c, score]) - GROWTH_ERRORS * errors[c, score]
                if chosen[c, score] and size > abs(wanted[c, score]):
                    wanted[c, score] = math.copysign(size, beyond[c, score])
    for c in range(shape[0]):
        for score in range(shape[1]):
            if wanted[c, score]:
                centre = normal.sums[c, score] / (normal.sums[c, 0] if score else of)
                low, high = min(normal.low[c, score], centre), max(normal.high[c, score], centre)
                unit = 1.0 if 0 < score < shape[1] - SHELLS else max(centre, MIN_GROWING_RATE)
                stretch = min(abs(wanted[c, score]), most * max(unit, high - low))
                if wanted[c, score] > 0:
                    normal.high[c, score] = high + stretch
                else:
                    normal.low[c, score] = low - stretch
