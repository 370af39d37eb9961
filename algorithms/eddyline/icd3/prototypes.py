"""Fine-grained prototypes: seeded at density peaks (Eqs. 3-5), placed by competition (Eqs. 6-8)."""

from typing import Any

import numpy as np

from eddyline.arrays import Floats, Ints, Singles
from eddyline.compiled import kernel, step, summing_kernel

MOST_PROTOTYPES = 48
NEAR = 100.0  # in units of the scale

FEWEST_ROWS = 8  # a smaller group is a few outliers, too few to describe
NEIGHBOURS = 6

PEAK_SEARCH_ROWS = 400

INITIAL_PROTOTYPES = 2  # κ0
LEARNING_RATE = 0.005  # α
RIVAL_PENALTY = 0.005
CONVERGED = 0.001
MOST_EPOCHS = 300


def nearest(Z: Floats, prototypes: Floats) -> Ints:
    """The winning prototype of each row (Eq. 6)."""
    halves, largest = _half_squares(np.ascontiguousarray(prototypes))
    # Single precision is twice as quick, and near the origin it errs by about 0.001 in a squared distance.
    kind: Any = np.float32 if largest < NEAR**2 / 2 else np.float64
    return _winners(prototypes.astype(kind) @ Z.astype(kind, copy=False).T, halves.astype(kind))


def default_prototypes(Z: Floats) -> Floats:
    """Seed every density peak at once, then let the prototypes compete in batches.

    The search for peaks is quadratic, so it is made in two small samples: an even one, and then the
    rows that the first peaks serve worst, which is where a small cluster's rows will be.
    """
    count = min(MOST_PROTOTYPES, max(1, len(Z) // (2 * FEWEST_ROWS)))
    stride = -(-len(Z) // PEAK_SEARCH_ROWS)
    prototypes = move_to_means(Z, _peaks(Z[::stride], count - count // 4), 1)
    offsets = Z - prototypes[nearest(Z, prototypes)]
    worst = np.argsort(-np.einsum("ij,ij->i", offsets, offsets), kind="stable")[: len(Z) // 6 + 1]
    prototypes = np.vstack([prototypes, _peaks(Z[worst[:: stride // 12 + 1]], count // 4)])
    for fewest in (1, FEWEST_ROWS // 2, FEWEST_ROWS, FEWEST_ROWS):
        prototypes = move_to_means(Z, prototypes, fewest)
    return prototypes


def _peaks(Z: Floats, count: int) -> Floats:
    rank = min(NEIGHBOURS, len(Z) - 1)  # a row is its own nearest
    reach = np.sqrt(np.partition(_all_squared_distances(_columns(Z)), rank)[:, rank], dtype=np.float64)
    # An outlier is far from denser rows too, but no farther than from its own neighbours.
    prominence = density_gaps(Z, -reach) - reach
    return Z[np.argsort(-prominence, kind="stable")[:count]]


def paper_prototypes(Z: Floats) -> Floats:
    """Algorithm 1, lines 1-20: add prototypes one by one until one of them wins nothing."""
    rng = np.random.default_rng(0)
    density = reverse_neighbour_density(Z)
    prototypes = Z[np.argsort(-density_gaps(Z, density), kind="stable")[:INITIAL_PROTOTYPES]]
    for _ in range(MOST_EPOCHS):
        previous = prototypes.copy()
        wins = _compete(Z[rng.permutation(len(Z))], prototypes)
        if ((prototypes - previous) ** 2).sum(axis=1)[wins > 0].max() > CONVERGED:
            continue
        if wins.min() == 0 or len(prototypes) == MOST_PROTOTYPES:
            break
        parent = prototypes[_most_divided(Z, prototypes, density)]
        prototypes = np.vstack([prototypes, parent + 1e-3 * rng.standard_normal(len(parent))])
    return prototypes


def reverse_neighbour_density(Z: Floats) -> Floats:
    """Eqs. 3 and 4: from the mean distance to the rows whose nearest neighbour a row is."""
    index, distance = (found[:, 0] for found in neighbours(Z, 1))
    counts = np.bincount(index, minlength=len(Z))
    totals = np.bincount(index, distance, len(Z))
    return np.where(counts > 0, np.exp(-totals / np.maximum(counts, 1)), 0.0)


def density_gaps(Z: Floats, density: Floats) -> Floats:
    """Eq. 5: each row's distance to the nearest denser one. Of equals, the earlier is denser."""
    order = np.argsort(-density, kind="stable")
    gaps = np.empty(len(Z))
    gaps[order] = _distances_to_earlier(_columns(Z[order]))
    gaps[order[0]] = np.linalg.norm(Z - Z[order[0]], axis=1).max()
    return gaps


def neighbours(Z: Floats, count: int) -> tuple[Ints, Floats]:
    """Each row's nearest other rows and their distances, nearest first."""
    index = np.zeros((len(Z), max(1, min(count, len(Z) - 1))), np.int64)
    squared = np.full(index.shape, 1e30, np.float32)
    _find_neighbours(_columns(Z), index, squared)
    return index, np.sqrt(squared, dtype=np.float64)


def group_sums(values: Floats, groups: Ints, count: int) -> Floats:
    sums = np.zeros((count, values.shape[1]))
    _add_by_group(np.ascontiguousarray(values), groups, sums)
    return sums


def move_to_means(Z: Floats, prototypes: Floats, fewest: int) -> Floats:
    """One batch of competition, which eliminates the prototypes that win too few rows."""
    winners = nearest(Z, prototypes)
    wins = np.bincount(winners, minlength=len(prototypes))
    kept = wins >= min(fewest, wins.max())
    means: Floats = group_sums(Z, winners, len(prototypes))[kept] / wins[kept, None]
    return means


def _most_divided(Z: Floats, prototypes: Floats, density: Floats) -> int:
    """The prototype to copy: many wins, and a wide gap between the dense rows among them."""
    winners = nearest(Z, prototypes)
    need = np.zeros(len(prototypes))
    for cell in np.unique(winners):
        inside = density[winners == cell]
        gaps = density_gaps(Z[winners == cell], inside)
        gaps[inside.argmax()] = 0
        need[cell] = len(inside) * gaps[inside >= inside.mean()].max(initial=0)
    return int(need.argmax())


def _columns(Z: Floats) -> Singles:
    """One feature per row, so that the distance loops run along memory."""
    return np.array(Z.T, np.float32, order="C")


@kernel
def _half_squares(prototypes: Floats) -> tuple[Floats, float]:
    """Also returns the largest."""
    halves, largest = np.zeros(len(prototypes)), 0.0
    for p in range(len(prototypes)):
        for j in range(prototypes.shape[1]):
            halves[p] += prototypes[p, j] ** 2 / 2
        largest = max(largest, halves[p])
    return halves, largest


@kernel
def _winners(products: Floats | Singles, halves: Floats | Singles) -> Ints:
    """The nearest prototype has the largest product with the row, less half its own square."""
    winners, best = np.zeros(products.shape[1], np.int64), np.empty(products.shape[1], products.dtype)
    for row in range(len(best)):
        best[row] = -np.inf
    for p in range(len(halves)):
        half_square = halves[p]
        for row in range(len(best)):
            closeness = products[p, row] - half_square
            winners[row] = p if closeness > best[row] else winners[row]
            best[row] = max(closeness, best[row])
    return winners


@summing_kernel
def _add_by_group(values: Floats, groups: Ints, sums: Floats) -> None:
    for row in range(len(values)):
        source, target = values[row], sums[groups[row]]
        for j in range(len(source)):
            target[j] += source[j]


@step
def _squared_distances(columns: Singles, row: int, out: Singles) -> None:
    """From one row to each of the first len(out)."""
    for other in range(len(out)):
        out[other] = 0
    for j in range(len(columns)):
        column, value = columns[j], columns[j, row]
        for other in range(len(out)):
            difference = column[other] - value
            out[other] += difference * difference


@kernel
def _all_squared_distances(columns: Singles) -> Singles:
    distances = np.empty((columns.shape[1], columns.shape[1]), np.float32)
    for row in range(len(distances)):
        _squared_distances(columns, row, distances[row])
    return distances


@kernel
def _find_neighbours(columns: Singles, index: Ints, squared: Singles) -> None:
    distances = np.empty(columns.shape[1], np.float32)
    last = index.shape[1] - 1
    for row in range(len(distances)):
        _squared_distances(columns, row, distances)
        worst = squared[row, last]
        for other in range(len(distances)):
            if distances[other] < worst and other != row:
                place = last
                while place > 0 and squared[row, place - 1] > distances[other]:
                    squared[row, place], index[row, place] = squared[row, place - 1], index[row, place - 1]
                    place -= 1
                squared[row, place], index[row, place] = distances[other], other
                worst = squared[row, last]


@kernel
def _distances_to_earlier(columns: Singles) -> Singles:
    distances = np.empty(columns.shape[1], np.float32)
    gaps = np.empty(columns.shape[1], np.float32)
    # Floats that are not negative sort as their bits do, and an integer minimum is vectorised.
    bits = distances.view(np.int32)
    for row in range(len(distances)):
        _squared_distances(columns, row, distances[:row])
        least = np.int32(0x7F000000)
        for other in range(row):
            least = min(least, bits[other])
        bits[row] = least
        gaps[row] = np.sqrt(distances[row])
    return gaps


@step
def squared_distance(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += (a[j] - b[j]) ** 2
    return total


@kernel
def _compete(Z: Floats, prototypes: Floats) -> Ints:
    """One epoch of Eqs. 6-8: the winner moves towards each row, and its rivals away."""
    count = len(prototypes)
    wins = np.zeros(count, np.int64)
    distances, steps = np.empty(count), np.empty(count)
    for x in Z:
        for p in range(count):
            distances[p] = squared_distance(x, prototypes[p])
        winner = distances.argmin()
        wins[winner] += 1
        for p in range(count):
            apart = max(squared_distance(prototypes[p], prototypes[winner]), 1e-300)
            steps[p] = -RIVAL_PENALTY * np.exp((distances[winner] - distances[p]) / apart)
        steps[winner] = 1
        for p in range(count):
            for j in range(len(x)):
                prototypes[p, j] += count * LEARNING_RATE * steps[p] * (x[j] - prototypes[p, j])
    return wins
