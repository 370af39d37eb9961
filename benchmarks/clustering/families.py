"""Generated families of data sets. Each seed draws a new size, geometry and rotation."""

import numpy as np


def rotation(rng, d):
    return np.linalg.qr(rng.normal(size=(d, d)))[0]


def labels(rng, n, k, evenness=8.0):
    return rng.choice(k, n, p=rng.dirichlet(np.full(k, evenness)))


def scattered(rng, sizes, d, apart):
    """Centres that are packed at random, each `apart` mean sizes from the nearest earlier one."""
    centres = np.zeros((1, d))
    while len(centres) < len(sizes):
        least = apart * (sizes[: len(centres)] + sizes[len(centres)]) / 2
        beside = rng.integers(len(centres))
        new = centres[beside] + rotation(rng, d)[0] * least[beside] * 1.001
        if (np.linalg.norm(centres - new, axis=1) >= least).all():
            centres = np.vstack([centres, new])
    return centres


def mixture(rng, n, k, d, apart, stretch=1.0, variety=1.0, evenness=8.0, draw=None):
    y, sizes = labels(rng, n, k, evenness), variety ** rng.random(k)
    X = (draw or rng.standard_normal)((n, d))
    for label in range(k):
        axes = stretch ** -rng.permutation(np.linspace(0, 1, d))
        X[y == label] = X[y == label] * axes * sizes[label] @ rotation(rng, d)
    return X + scattered(rng, sizes, d, apart)[y], y


def arc(turns, radius=1.0):
    return np.column_stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)]) * np.c_[radius]


def blurred(rng, X, y, low, high):
    X = X + rng.normal(size=X.shape) * rng.uniform(low, high)
    return X @ rotation(rng, X.shape[1]), y


def separate(rng, n):
    return mixture(rng, n, rng.integers(2, 9), 2, rng.uniform(6, 10), stretch=2)


def overlapping(rng, n):
    return mixture(rng, 2 * n, rng.integers(2, 6), 2, rng.uniform(3, 4.5), stretch=1.5)


def many(rng, n):
    k = rng.integers(12, 50)
    return mixture(rng, k * max(n // 10, 50), k, 2, rng.uniform(4, 6), evenness=30)


def uneven(rng, n):
    return mixture(rng, n, rng.integers(3, 7), rng.integers(2, 4), rng.uniform(5, 8), variety=6, evenness=2)


def several_features(rng, n):
    return mixture(rng, n, rng.integers(2, 9), rng.integers(4, 33), rng.uniform(4, 7), stretch=3)


def heavy_tails(rng, n):
    k, d = rng.integers(2, 7), rng.integers(2, 6)
    return mixture(rng, n, k, d, rng.uniform(6, 9), draw=lambda size: rng.standard_t(3, size))


def boxes(rng, n):
    k, d = rng.integers(2, 7), rng.integers(2, 4)
    return mixture(rng, n, k, d, rng.uniform(2.7, 3.5), stretch=2, draw=lambda size: rng.uniform(-1, 1, size))


def in_noise(rng, n):
    X, y = mixture(rng, n, rng.integers(2, 9), 2, rng.uniform(6, 10), stretch=3)
    noise = rng.random(n) < rng.uniform(0.05, 0.3)
    return np.where(noise[:, None], rng.uniform(X.min(0), X.max(0), X.shape), X), np.where(noise, -1, y)


def rings(rng, n):
    y = labels(rng, n, rng.integers(2, 4))
    return blurred(rng, arc(rng.random(n), y + rng.choice([0.2, 1.0])), y, 0.02, 0.1)


def moons(rng, n):
    y = labels(rng, n, 2)
    return blurred(rng, arc((rng.random(n) + y) / 2) + np.outer(y, [1, 0.5]), y, 0.03, 0.1)


def stripes(rng, n):
    y = labels(rng, n, rng.integers(2, 6))
    along = rng.random(n) * rng.uniform(3, 10)
    return blurred(rng, np.column_stack([along, y + rng.uniform(0, 0.4) * np.sin(2 * along)]), y, 0.03, 0.13)


def links(rng, n):
    y = labels(rng, n, rng.integers(2, 4))
    a, b = arc(rng.random(n)).T
    return blurred(rng, np.column_stack([a + 1.3 * y, b * (y % 2), b * (1 - y % 2)]), y, 0.02, 0.08)


def spirals(rng, n):
    k = rng.integers(2, 4)
    y, along = labels(rng, n, k, 30), np.sqrt(rng.uniform(0.05, 1, n))
    return blurred(rng, arc(along * rng.uniform(0.7, 1.4) + y / k, along), y, 0.005, 0.025)


def face(rng, n):
    y = labels(rng, n, 4)
    eyes = rng.normal(size=(n, 2)) * 0.06 + np.column_stack([0.7 * y - 0.35, np.full(n, 0.3)])
    parts = [eyes, eyes, arc(0.6 + 0.3 * rng.random(n), 0.55), arc(rng.random(n))]
    return blurred(rng, np.choose(y[:, None], parts), y, 0.01, 0.04)


def rounded(rng, n):
    X, y = mixture(rng, n, rng.integers(2, 7), rng.integers(2, 6), rng.uniform(5, 8), stretch=1.5)
    return np.round(X * rng.uniform(1, 3)), y


def skewed(rng, n):
    X, y = mixture(rng, n, rng.integers(2, 7), rng.integers(2, 6), rng.uniform(5, 8), stretch=1.5)
    return np.exp(X * rng.uniform(0.1, 0.6)), y


def one_cluster(rng, n):
    d, kind = rng.choice([1, 2, 2, 3, 5, 10, 30]), rng.integers(5)
    if kind == 4:
        return blurred(rng, arc(rng.random(n) * rng.choice([0.5, 1])), np.zeros(n, int), 0.02, 0.15)
    X = [rng.normal, rng.uniform, rng.exponential, rng.laplace][kind](size=(n, d))
    return X * 3 ** rng.random(d) @ rotation(rng, d), np.zeros(n, int)


FAMILIES = [
    *(separate, overlapping, many, uneven, several_features, heavy_tails, boxes, in_noise),
    *(rings, moons, stripes, links, spirals, face, rounded, skewed, one_cluster),
]


def generated(family, seed):
    """From 200 to 20,000 rows, with small sets the more common, as they are among public benchmarks."""
    rng = np.random.default_rng([FAMILIES.index(family), seed])
    return family(rng, int(200 * 100 ** (rng.random() ** 1.5)))
