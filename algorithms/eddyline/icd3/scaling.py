"""Put features in different units on one scale, before any distance is taken."""

import numpy as np

from eddyline.arrays import Floats
from eddyline.compiled import kernel

LARGEST = 1e100  # values are clipped to this, so that their squares stay finite
SMALLEST = 1e-100
FARTHEST = 1e4  # in units of the scale; a row this far out says all that a farther one would
NARROW = 32  # concepts of wider rows are learned in a projection
PROJECTED = 16
QUANTILES = 200
WIDE_GAP = 8  # usual steps between quantiles
WIDE = 64  # wider rows have too many correlations to estimate


def rescale(X: Floats, origin: Floats, unit: Floats) -> Floats:
    """Rows, or a single one."""
    if X.ndim == 1:
        return rescale(X[None], origin, unit).ravel()
    return _rescale(np.ascontiguousarray(X), origin.copy(), 1 / unit)


@kernel
def _rescale(X: Floats, origin: Floats, factor: Floats) -> Floats:
    Z = np.empty(X.shape)
    for row in range(len(X)):
        for j in range(len(origin)):
            Z[row, j] = min(max((X[row, j] - origin[j]) * factor[j], -FARTHEST), FARTHEST)
    return Z


def sort_features(X: Floats) -> Floats:
    """Each column, laid out along memory: sorting and summing down short rows is several times slower."""
    ordered = np.array(X, order="F")
    ordered.sort(axis=0)
    return ordered


def min_max(X: Floats) -> tuple[Floats, Floats]:
    """The published scaling, as an origin and a unit."""
    low, span = X.min(axis=0), np.ptp(X, axis=0)
    return low, np.where(span > SMALLEST, span, 1.0)


def cluster_width(X: Floats) -> tuple[Floats, Floats]:
    """An origin, and a unit near the spread of one cluster.

    The overall spread would shrink the very features that tell clusters apart.
    """
    ordered = sort_features(X)
    origin = ordered[len(X) // 2].copy()
    stride = len(X) // QUANTILES + 1
    quantiles = winsorize(ordered[stride // 2 :: stride])
    unit = np.maximum(_spread_between_gaps(quantiles - origin), quantiles.std(axis=0) / 50)
    # A column that is constant but for a few rows takes its unit from those, or from its size.
    fallback = np.maximum((ordered[-1] - ordered[0]) / 4, 1e-3 * np.abs(origin))
    unit = np.where(unit > 1e-12 * np.abs(origin), unit, fallback)
    return origin, np.where(unit > SMALLEST, unit, 1.0)


def _spread_between_gaps(quantiles: Floats) -> Floats:
    """Cut each feature's sorted values at their wide gaps, and pool the pieces' standard deviations."""
    is_wide = np.diff(quantiles, axis=0, prepend=quantiles[:1]) > WIDE_GAP * _usual_step(quantiles)
    is_wide[0] = True
    pieces, values = np.cumsum(is_wide.T) - 1, quantiles.T.ravel()
    means = np.bincount(pieces, values) / np.bincount(pieces)
    spread: Floats = np.sqrt(((values - means[pieces]) ** 2).reshape(-1, len(quantiles)).mean(axis=1))
    return spread


def _usual_step(ordered: Floats) -> Floats:
    """The median step between each feature's distinct values, or 0 for a constant one."""
    steps = sort_features(np.diff(ordered, axis=0, prepend=ordered[:1]))
    middle: Floats = steps[-1 - (steps > 0).sum(axis=0) // 2, np.arange(ordered.shape[1])]
    return middle


def winsorize(X: Floats) -> Floats:
    """Pull in each feature's most extreme 0.5% at either end, so that a wild row sets no scale."""
    ordered = sort_features(X)
    cut = (len(X) + 150) // 200
    clipped: Floats = np.clip(X, ordered[cut], ordered[-1 - cut])
    return clipped


def resolution(Z: Floats) -> Floats:
    """The usual step between a feature's distinct values: 1 for counts, near 0 for measurements.

    A feature with two values has none: they are two states, with nothing in between.
    """
    ordered = sort_features(Z)
    return np.where((np.diff(ordered, axis=0) > 0).sum(axis=0) > 1, _usual_step(ordered), 0.0)


def principal_axes(Z: Floats, count: int = PROJECTED) -> Floats:
    """Orthonormal columns that span the directions of most variance, by subspace iteration."""
    centred = np.clip(Z - np.median(Z[:: len(Z) // 200 + 1], axis=0), -20, 20)
    centred -= centred.mean(axis=0)
    axes = np.random.default_rng(0).standard_normal((Z.shape[1], count))
    for _ in range(6):
        axes = np.linalg.qr(centred.T @ (centred @ axes))[0]
    return axes
