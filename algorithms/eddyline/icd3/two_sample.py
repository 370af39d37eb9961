"""Permutation tests between a base and one chunk, computed without permuting. Each returns a p-value."""

import numpy as np
from scipy.special import chdtrc, expit, ndtr

from eddyline.arrays import Floats

TAIL = 7  # rows: about the fewest that can be significant by their ranks alone


def tail_weights(base: Floats, chunk: Floats) -> Floats:
    """For the rows of both, a weight that only the highest scores get much of. Ties share their rank."""
    pooled = np.concatenate([base, chunk])
    ordered = np.sort(pooled)
    below = np.searchsorted(ordered, pooled, "left") + np.searchsorted(ordered, pooled, "right")
    higher = len(pooled) - below / 2
    weights: Floats = 1 / (1 + (higher / TAIL) ** 2)
    return weights


def level_test(base: Floats, chunk: Floats, correlation_time: float) -> float:
    """The chunk scores higher on the whole. The extremes are pulled in, or they alone would count."""
    pooled = np.concatenate([base, chunk])
    return sum_test(np.clip(pooled, *np.quantile(pooled, [0.02, 0.98])), len(chunk), correlation_time)


def sum_test(values: Floats, rows: int, correlation_time: float) -> float:
    """The chance that so many values, picked at random, add up to as much as the last `rows` do.

    A saddlepoint approximation, which holds far into the tail, where a normal one does not.
    `correlation_time` is how many successive rows are worth one independent row.
    """
    if np.ptp(values) < 1e-9:
        return 0.5
    values = (values - values.mean()) / values.std()
    share, total = rows / len(values), values[-rows:].sum()
    deviate = total / np.sqrt(rows * (1 - share))
    if deviate > 0.5:
        odds, tilt = np.log(share / (1 - share)), 0.0
        for _ in range(12):
            picked = expit(odds + tilt * values)
            curvature = (picked * (1 - picked)) @ values**2 + 1e-9
            change = np.clip((total - picked @ values) / curvature, -0.3 - tilt / 2, 0.3 + tilt)
            tilt += change
            if abs(change) < 1e-3 * tilt:
                break
        cumulant = np.logaddexp(np.log1p(-share), np.log(share) + tilt * values).sum()
        root = np.sqrt(max(2 * (tilt * total - cumulant), 1e-9))
        deviate = root + np.clip(np.log(tilt * np.sqrt(curvature) / root) / root, -0.5, 0.5)
    return float(ndtr(-deviate / np.sqrt(correlation_time)))


def mean_test(base: Floats, chunk: Floats, correlation_time: float) -> float:
    """Hotelling's test. The ridge lets it work with more features than rows, and with constant ones."""
    pooled = np.vstack([base, chunk])
    pooled -= pooled.mean(axis=0)
    rows, width = pooled.shape
    gram = pooled.T @ pooled if width <= rows else pooled @ pooled.T
    variances, axes = np.linalg.eigh(gram / (rows - 1))
    variances = np.maximum(variances, 0)
    ridge = 0.05 + 2 * width / rows
    if width <= rows:
        gaps = (pooled[len(base) :].sum(axis=0) @ axes) ** 2
    else:
        gaps = axes[len(base) :].sum(axis=0) ** 2 * variances * (rows - 1)
    statistic = (gaps / (variances + ridge)).sum() * rows / (len(base) * len(chunk) * correlation_time)
    weights = variances / (variances + ridge)
    if weights.sum() < 1e-9:
        return 1.0
    # A chi-square with the same first three cumulants.
    scale = (weights**3).sum() / (weights**2).sum()
    freedom = (weights**2).sum() / scale**2
    return float(chdtrc(freedom, max(freedom + (statistic - weights.sum()) / scale, 0)))
