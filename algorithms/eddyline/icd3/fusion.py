"""Fuse the prototypes' sub-clusters (cells) into concepts. Both ways return each cell's concept."""

import math

import numpy as np

from eddyline.arrays import Floats, Ints
from eddyline.compiled import kernel, step
from eddyline.icd3.prototypes import group_sums, neighbours

# Distances between two groups' means, over the sum of their spreads along that line.
# The halves of a Gaussian give 1.3, those of a uniform 1.7, and Gaussians six deviations apart 3.
OVERLAPPING = 2.0
TOUCHING = 2.4
SAMPLING_SLACK = 3.0  # few rows look tighter than they are


def default_fusion(Z: Floats, cells: Ints, blur: Floats, labels: Ints) -> Ints:
    """Fuse the least separated pair until every pair is well separated, which may leave one concept.

    A pair must overlap as wholes, so that a thin bridge joins nothing, and have cells that touch,
    so that nested shapes stay apart. Cells with different `labels` never touch.
    `blur` is the variance that rounding took from each feature.
    """
    sizes, means, covariances = _gaussians(Z, cells, blur)
    return _join_walks(Z, cells, _renumber(_fuse(sizes, means, covariances, labels)))


def paper_fusion(Z: Floats, cells: Ints) -> Ints:
    """Algorithm 1, lines 23-29: fuse by single linkage on ζ, and keep the k* of Eq. 10."""
    count = cells.max() + 1
    if count < 3:
        return np.arange(count)
    log_zeta = log_separations(Z, cells)
    around = cells[neighbours(Z, 10)[0]]
    concept = np.arange(count)
    partitions, compactness, overlap = [], [], []
    for _ in range(count - 2):
        between = np.where(concept[:, None] == concept, np.inf, log_zeta)
        a, b = divmod(int(between.argmin()), count)
        concept = np.where(concept == concept[b], concept[a], concept)
        partitions.append(concept)
        compactness.append(between[a, b])
        outside = (concept[around] != concept[cells, None]).mean(axis=1)
        overlap.append(np.bincount(concept[cells], outside).max())
    com = np.exp(np.array(compactness) - max(compactness))
    sep = np.maximum.accumulate(overlap[::-1])[::-1]
    return _renumber(partitions[int(np.argmin(sep / max(sep.max(), 1e-300) + com))])


def log_separations(Z: Floats, cells: Ints) -> Floats:
    """log ζ (Eq. 9): how deep the valley is between each two cells, along the line through their means."""
    count = cells.max() + 1
    sizes = np.bincount(cells)
    means = group_sums(Z, cells, count) / sizes[:, None]
    variance = np.empty((count, count))
    for cell in range(count):
        lines = means - means[cell]
        along = Z[cells == cell] @ lines.T / np.maximum((lines**2).sum(axis=1), 1e-100)
        variance[cell] = np.maximum(along.var(axis=0), 1e-6)
    weight = np.log(sizes[:, None] / (sizes[:, None] + sizes)) - 0.5 * np.log(2 * np.pi * variance)
    own = weight[..., None] - np.linspace(0, 1, 101) ** 2 / (2 * variance[..., None])
    mixture: Floats = np.logaddexp(own, own.transpose(1, 0, 2)[..., ::-1]).min(axis=2)
    return -mixture


def _gaussians(Z: Floats, cells: Ints, blur: Floats) -> tuple[Floats, Floats, Floats]:
    sizes = np.bincount(cells).astype(np.float64)
    means = group_sums(Z, cells, len(sizes)) / sizes[:, None]
    offsets = np.split((Z - means[cells])[np.argsort(cells, kind="stable")], np.cumsum(sizes[:-1], dtype=int))
    return sizes, means, np.array([rows.T @ rows / len(rows) for rows in offsets]) + np.diag(blur)


@kernel
def _fuse(sizes: Floats, means: Floats, covariances: Floats, labels: Ints) -> Ints:
    count = len(sizes)
    concept, work = np.arange(count), np.empty((2, means.shape[1]))
    # Infinite between groups that do not touch, so that they are never picked.
    separation = np.full((count, count), np.inf)
    for a in range(count):
        for b in range(a):
            apart = _separation(a, b, sizes, means, covariances, work) if labels[a] == labels[b] else np.inf
            separation[a, b] = separation[b, a] = apart if apart < TOUCHING else np.inf
    while True:
        a = b = 0
        for i in range(count):
            for j in range(i):
                if separation[i, j] < separation[a, b]:
                    a, b = i, j
        if separation[a, b] >= OVERLAPPING:
            return concept
        _pool(a, b, sizes, means, covariances)
        for c in range(count):
            concept[c] = a if concept[c] == b else concept[c]
            touches = c != a and c != b and min(separation[a, c], separation[b, c]) < np.inf
            separation[a, c] = separation[c, a] = (
                _separation(a, c, sizes, means, covariances, work) if touches else np.inf
            )
            separation[b, c] = separation[c, b] = np.inf


@step
def _separation(a: int, b: int, sizes: Floats, means: Floats, covariances: Floats, work: Floats) -> float:
    line, image, length, spreads = work[0], work[1], 0.0, 1e-100
    for j in range(len(line)):
        line[j] = means[b, j] - means[a, j]
        length += line[j] * line[j]
    for group in (a, b):
        variance = 0.0
        for j in range(len(line)):
            image[j] = 0
        for i in range(len(line)):
            for j in range(len(line)):
                image[j] += covariances[group, i, j] * line[i]
        for j in range(len(line)):
            variance += image[j] * line[j]
        spreads += math.sqrt(abs(variance))
    return length / spreads - SAMPLING_SLACK / math.sqrt(min(sizes[a], sizes[b]))


@step
def _pool(a: int, b: int, sizes: Floats, means: Floats, covariances: Floats) -> None:
    """Make group a the union of groups a and b."""
    share, width = sizes[b] / (sizes[a] + sizes[b]), means.shape[1]
    for i in range(width):
        for j in range(width):
            between = (1 - share) * (means[b, i] - means[a, i]) * (means[b, j] - means[a, j])
            covariances[a, i, j] += share * (covariances[b, i, j] - covariances[a, i, j] + between)
    for j in range(width):
        means[a, j] += share * (means[b, j] - means[a, j])
    sizes[a] += sizes[b]


def _join_walks(Z: Floats, cells: Ints, concept: Ints) -> Ints:
    """Fuse concepts that the stream crosses between in small steps.

    A slowly varying sensor leaves a trail with clumps in it, to which it will not return.
    """
    rows, count = concept[cells], concept.max() + 1
    means = group_sums(Z, rows, count) / np.bincount(rows)[:, None]
    at = np.flatnonzero(rows[1:] != rows[:-1])
    a, b = np.minimum(rows[at], rows[at + 1]), np.maximum(rows[at], rows[at + 1])
    steps, apart = np.diff(Z, axis=0), ((means[:, None] - means) ** 2).sum(axis=2)
    small = np.einsum("ij,ij->i", steps, steps)[at] < 0.5**2 * apart[a, b]
    votes = np.bincount(a * count + b, np.where(small, 1, -1), count * count).reshape(count, count)
    joined = np.arange(count)
    for first, second in np.argwhere(votes > 0):
        joined[joined == joined[second]] = joined[first]
    return _renumber(joined[concept])


def _renumber(labels: Ints) -> Ints:
    return np.unique(labels, return_inverse=True)[1]
